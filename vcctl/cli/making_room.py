"""What `preempt`, `reserve` and `defrag` share: their options, and plan, confirm, carry out, plan again."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from vcctl.cli import evicting, options, upstream
from vcctl.cli.completion import names
from vcctl.cli.env import Env

if TYPE_CHECKING:
    from vcctl.actions.eviction.preemption import Attempt
    from vcctl.analysis.eviction.protection import Rules
    from vcctl.analysis.preemption.entitlement import Reach
    from vcctl.analysis.preemption.planner import Method
    from vcctl.analysis.preemption.preemption import Preemption


def _hours(text: str) -> float:
    if not 0 <= (hours := float(text)) < math.inf:
        raise ValueError(text)
    return hours


Timeout = Annotated[
    float | None,
    typer.Option(metavar="DURATION", parser=options.seconds, help="Default: 5m more than the longest grace period."),
]
SolverTimeout = Annotated[
    float, typer.Option(metavar="DURATION", parser=options.seconds, help="How long to search for the least loss.")
]
Preemptable = Annotated[
    bool, typer.Option("--ignore-preemptable", help="Also evict pods marked volcano.sh/preemptable=false.")
]
MaxGpuHours = Annotated[
    float | None, typer.Option(metavar="HOURS", parser=_hours, help="Make no plan that loses more GPU-hours than this.")
]
Spare = Annotated[
    list[str] | None,
    typer.Option(
        metavar="TARGET",
        autocompletion=names.targets,
        help="Never evict this job, queue/NAME, namespace/NAME or label selector. May be repeated.",
    ),
]
Unmodelled = Annotated[
    bool, typer.Option("--allow-unmodelled", help="Act even if the model cannot tell that the job then starts.")
]
PassHigher = Annotated[
    bool, typer.Option("--any-priority", help="Act even if that delays waiting jobs of higher priority.")
]
AboveShare = Annotated[bool, typer.Option("--any-queue", help="Act even if the job's queue then exceeds its share.")]


class Options(NamedTuple):
    dry_run: bool
    yes: bool
    reason: str
    timeout: float | None
    grace: int | None = None


def rules(overrides: "evicting.Overrides | None", allow_unmodelled: bool) -> "Rules":
    from msgspec.structs import replace

    from vcctl.analysis.preemption import planner

    given = overrides.rules(preempting=True) if overrides else planner.DEFAULT_RULES
    return replace(given, lifted=given.lifted | {planner.UNMODELLED}) if allow_unmodelled else given


def reach(any_priority: bool, any_queue: bool, hours: float | None = None, spare: list[str] | None = None) -> "Reach":
    from vcctl.analysis.preemption.entitlement import Reach

    return Reach(any_priority, any_queue, math.inf if hours is None else hours, tuple(spare or ()))


def for_target(
    env: Env, target: str, namespace: str | None, rules: "Rules", reach: "Reach", seconds: float, method: "Method"
) -> Callable[[], "Preemption"]:
    from vcctl.analysis.preemption import planner
    from vcctl.sources import reading

    def make() -> "Preemption":
        space = upstream.one_namespace(env, namespace)
        with env.terminal.progress("Planning"):
            snapshot = reading.read_cluster(env.source, space)
            return planner.for_target(snapshot, target, space, rules, reach, seconds, env.volcano_version, method)

    return make


def run(env: Env, make: Callable[[], "Preemption"], given: Options) -> None:
    from vcctl.cli import second_look
    from vcctl.views import preemption as views

    def checked() -> "Preemption":
        return second_look.taken(env, lambda: ((made := make()).snapshot, made))[1]

    view = partial(views.view, timeout=given.timeout)
    agree = partial(evicting.agree, env, checked, dry_run=given.dry_run, yes=given.yes, view=view)
    if not (plan := agree()):
        return
    from vcctl.actions.eviction import replanning

    how = replanning.Options(reason=given.reason, grace=given.grace, timeout=given.timeout)
    done = replanning.carry_out(env.cluster, plan, how, env.terminal, replan=agree, report=partial(_report, env))
    if done and not env.terminal.is_structured:
        env.terminal.say(views.success(done))


def _report(env: Env, attempt: "Attempt") -> None:
    from vcctl.actions.eviction.moving import Moving
    from vcctl.views import holds

    more: dict[str, object] = {"started": attempt.started}
    more["released"] = [holds.data(each) for each in attempt.eviction.released if each.outcome != "gone"]
    moves = list(attempt.moves.values()) if isinstance(attempt, Moving) else []
    if moves:
        more["moved"] = [
            {"target": m.victim.work.label, "namespace": m.victim.work.namespace, "nodes": m.nodes, "running": m.runs}
            for m in moves
        ]
    evicting.report(env, attempt.eviction, **more)
    for move in () if env.terminal.is_structured else moves:
        if move.runs:
            env.terminal.say(f"{move.name} runs again on {', '.join(move.nodes)}")

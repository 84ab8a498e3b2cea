"""`vcctl preempt`."""

import math
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from vcctl.cli import evicting, options, upstream
from vcctl.cli.completion import names
from vcctl.cli.env import Env

if TYPE_CHECKING:
    from vcctl.actions.eviction.preemption import Attempt
    from vcctl.analysis.preemption.planner import Preemption


def _hours(text: str) -> float:
    if not 0 <= (hours := float(text)) < math.inf:
        raise ValueError(text)
    return hours


def run(
    ctx: typer.Context,
    target: Annotated[str, typer.Argument(metavar="TARGET", autocompletion=names.targets)],
    namespace: options.Namespace = None,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    reason: evicting.Reason = "",
    timeout: Annotated[
        float | None,
        typer.Option(
            metavar="DURATION", parser=options.seconds, help="Default: 5m more than the longest grace period."
        ),
    ] = None,
    grace_period: evicting.Grace = None,
    solver_timeout: Annotated[
        float, typer.Option(metavar="DURATION", parser=options.seconds, help="How long to search for the least loss.")
    ] = 10,
    any_priority: Annotated[
        bool, typer.Option("--any-priority", help="Choose by the loss alone, whatever the priorities.")
    ] = False,
    any_queue: Annotated[
        bool, typer.Option("--any-queue", help="Also evict from queues within their share, and pods in no queue.")
    ] = False,
    ignore_preemptable: Annotated[
        bool, typer.Option("--ignore-preemptable", help="Also evict pods marked volcano.sh/preemptable=false.")
    ] = False,
    max_gpu_hours: Annotated[
        float | None,
        typer.Option(metavar="HOURS", parser=_hours, help="Make no plan that loses more GPU-hours than this."),
    ] = None,
    spare: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TARGET",
            autocompletion=names.targets,
            help="Never evict this job, queue/NAME, namespace/NAME or label selector. May be repeated.",
        ),
    ] = None,
    allow_unmodelled: Annotated[
        bool, typer.Option("--allow-unmodelled", help="Evict even if the model cannot tell that the job then starts.")
    ] = False,
    force: evicting.Force = False,
    emptydir: evicting.EmptyDir = False,
    do_not_disrupt: evicting.DoNotDisrupt = False,
    critical: evicting.Critical = False,
    node_manager: evicting.NodeManager = False,
    job_end: evicting.JobEnd = False,
    unchecked: evicting.Unchecked = False,
) -> None:
    """Start a pending job by evicting others, with the least loss.

    Evicts jobs of lower priority in the job's queue, and jobs of other queues above their share. It first reserves
    the nodes and the queue's share, so that the job gets what is freed. After a crash, `vcctl release` undoes that.

    \b
    Examples:
      vcctl preempt job/train -n ml --dry-run
      vcctl preempt pytorchjob/bert --reason "paper deadline" --timeout 10m
      vcctl preempt job/train --max-gpu-hours 50 --spare job/demo --spare queue/prod
    """
    from msgspec.structs import replace

    from vcctl.analysis.preemption import planner
    from vcctl.analysis.preemption.entitlement import Reach
    from vcctl.sources import reading

    env = Env.of(ctx)
    overrides = evicting.Overrides(
        force, emptydir, do_not_disrupt, critical, job_end, unchecked, node_manager, preemptable=ignore_preemptable
    )
    rules = overrides.rules(preempting=True)
    rules = replace(rules, lifted=rules.lifted | {planner.UNMODELLED}) if allow_unmodelled else rules
    reach = Reach(any_priority, any_queue, math.inf if max_gpu_hours is None else max_gpu_hours, tuple(spare or ()))

    def make() -> "Preemption":
        space = upstream.one_namespace(env, namespace)
        with env.terminal.progress("Planning"):
            snapshot = reading.read_cluster(env.source, space)
            return planner.for_target(snapshot, target, space, rules, reach, solver_timeout, env.volcano_version)

    agree = partial(evicting.agree, env, make, dry_run=dry_run, yes=yes)
    if not (plan := agree()):
        return
    from vcctl.actions.eviction import replanning

    how = replanning.Options(reason=reason, grace=grace_period, timeout=timeout)
    placed = replanning.preempt(env.cluster, plan, how, env.terminal, replan=agree, report=partial(_report, env))
    if placed and not env.terminal.is_structured:
        env.terminal.say(f"{placed.target} is placed, and every hold is released.")


def _report(env: Env, attempt: "Attempt") -> None:
    from vcctl.views import holds

    released = [holds.data(each) for each in attempt.eviction.released if each.outcome != "gone"]
    evicting.report(env, attempt.eviction, started=attempt.started, released=released)

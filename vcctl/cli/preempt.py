"""`vcctl preempt`."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from vcctl.cli import evicting, names, options, upstream
from vcctl.cli.env import Env

if TYPE_CHECKING:
    from vcctl.analysis.preemption.planner import Preemption


@evicting.overrides(but="allow_daemonset")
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
        bool, typer.Option("--any-priority", help="Also take work of equal or higher priority in the same queue.")
    ] = False,
    any_queue: Annotated[
        bool, typer.Option("--any-queue", help="Also take work of other queues whatever their share, and of no queue.")
    ] = False,
    ignore_preemptable: Annotated[
        bool, typer.Option("--ignore-preemptable", help="Also evict pods marked volcano.sh/preemptable=false.")
    ] = False,
    **_: bool,
) -> None:
    """Make room for a pending job with the least harm.

    Takes work of lower priority in the job's queue, and work of other queues above their share. It keeps the victims
    away until the job is placed, and then lets them queue again. After a crash, `vcctl release` does that.

    \b
    Examples:
      vcctl preempt job/train -n ml --dry-run
      vcctl preempt pytorchjob/bert --reason "paper deadline" --timeout 10m
    """
    from vcctl.analysis.preemption import planner
    from vcctl.analysis.preemption.entitlement import Reach
    from vcctl.sources import survey

    env = Env.of(ctx)
    rules, reach = evicting.rules(ctx, preempting=True), Reach(any_priority, any_queue)

    def make() -> "Preemption":
        space = upstream.one_namespace(env, namespace)
        with env.terminal.progress("Planning"):
            snapshot = survey.survey(env.source, space)
            return planner.for_target(snapshot, target, space, rules, reach, solver_timeout, env.volcano_version)

    if plan := evicting.agree(env, make, dry_run=dry_run, yes=yes):
        _carry_out(env, plan, reason, grace_period, timeout)


def _carry_out(env: Env, plan: "Preemption", reason: str, grace: int | None, timeout: float | None) -> None:
    from vcctl.actions import events
    from vcctl.actions.preemption import Attempt
    from vcctl.views import holds

    def say(sentence: str) -> None:
        with suppress(OSError):  # a terminal that has hung up must not stop the undoing
            env.terminal.note(sentence)

    user = events.whoami(env.cluster)
    with evicting.orderly_stop() as stop:
        attempt = Attempt(env.cluster, plan, user, reason, grace=grace, stop=stop, say=say)
        try:
            attempt.carry_out(timeout)
        finally:
            released = [holds.data(each) for each in attempt.released if each.outcome != "gone"]
            evicting.report(env, attempt.eviction, started=attempt.started, released=released)
    if not env.terminal.is_structured:
        env.terminal.say(f"{plan.target} is placed, and every hold is lifted.")

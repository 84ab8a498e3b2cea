"""`vcctl reserve`."""

from typing import Annotated

import typer

from vcctl.cli import making_room, options
from vcctl.cli.completion import names
from vcctl.cli.env import Env


def run(
    ctx: typer.Context,
    target: Annotated[str, typer.Argument(metavar="TARGET", autocompletion=names.targets)],
    namespace: options.Namespace = None,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    reason: Annotated[str, typer.Option("--reason", metavar="TEXT", help="Why, for those who see the holds.")] = "",
    timeout: Annotated[
        float | None,
        typer.Option(
            metavar="DURATION",
            parser=options.seconds,
            help="When to give up. Default: a little after the declared run times, or else 12h.",
        ),
    ] = None,
    any_priority: making_room.PassHigher = False,
    any_queue: making_room.AboveShare = False,
    allow_unmodelled: making_room.Unmodelled = False,
) -> None:
    """Start a pending job by keeping nodes for it, and evict nothing.

    Picks the nodes that will be free soonest, keeps new pods off them while their jobs end, and hands them to the
    job. The command must keep running until then. Ctrl-C undoes everything; after a crash, `vcctl release` does.

    \b
    Examples:
      vcctl reserve job/train -n ml --dry-run
      vcctl reserve pytorchjob/bert --reason "starved since Monday" --timeout 6h
    """
    from vcctl.analysis.preemption import waiting

    env = Env.of(ctx)
    rules, reach = making_room.rules(None, allow_unmodelled), making_room.reach(any_priority, any_queue)
    make = making_room.for_target(env, target, namespace, rules, reach, 0, waiting.METHOD)
    making_room.run(env, make, making_room.Options(dry_run, yes, reason, timeout))

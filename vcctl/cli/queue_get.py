from typing import TYPE_CHECKING, Annotated

import typer

from vcctl.cli import names
from vcctl.cli.env import Env
from vcctl.errors import UsageError, VcctlError

if TYPE_CHECKING:
    from vcctl.analysis.census import QueueCount
    from vcctl.views.view import View


def run(
    ctx: typer.Context,
    given: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="The queues.", autocompletion=names.queues)
    ] = None,
    name: Annotated[
        str, typer.Option("-n", "--name", metavar="NAME", help="The queue.", autocompletion=names.queues)
    ] = "",
) -> None:
    """Show one queue's podgroups and GPUs.

    \b
    Examples:
      vcctl queue get research
      vcctl queue get -n research -o json
    """
    wanted = [each.removeprefix("queue/") for each in (name, *(given or ())) if each.removeprefix("queue/")]
    if not wanted:
        raise UsageError("a queue name is needed", hint="Try 'vcctl queue get NAME'; 'vcctl queue list' shows them.")
    env = Env.of(ctx)
    env.terminal.show(view(env, *wanted))


def view(env: Env, *wanted: str) -> "View[QueueCount]":
    from vcctl.objects.snapshot import Want
    from vcctl.objects.volcano import QUEUE
    from vcctl.sources import tables
    from vcctl.views import queues

    snapshot, tally = tables.read_with_tally(env.source, *(Want(QUEUE, name=name, required=True) for name in wanted))
    for name in wanted:
        if not snapshot.get(QUEUE, name):
            if (gap := snapshot.gaps.get(QUEUE)) and gap.why == "malformed":
                raise VcctlError(f"no queue named {name!r} could be read", hint=gap.message)
            env.source.read(Want(QUEUE)).require(QUEUE, name)
    return queues.listing(snapshot, tally, every_queue=False)

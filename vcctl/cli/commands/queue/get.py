from typing import TYPE_CHECKING

import typer

from vcctl.cli import upstream
from vcctl.cli.env import Env
from vcctl.errors import VcctlError

if TYPE_CHECKING:
    from vcctl.analysis.queues.census import QueueCount
    from vcctl.views.render.view import View


def run(ctx: typer.Context, queues: upstream.Queues = None, name: upstream.QueueFlag = None) -> None:
    """Show one queue's podgroups and GPUs.

    \b
    Examples:
      vcctl queue get research
      vcctl queue get -n research -o json
    """
    if not (wanted := upstream.all_names("queue", queues, name)):
        raise upstream.unnamed("queue")
    env = Env.of(ctx)
    env.terminal.show(view(env, *wanted))


def view(env: Env, *wanted: str) -> "View[QueueCount]":
    from vcctl.objects.snapshot import Want
    from vcctl.objects.volcano.scheduling import QUEUE
    from vcctl.sources.cluster import tables
    from vcctl.views.queues import listing as queues

    snapshot, tally = tables.read_with_tally(env.source, *(Want(QUEUE, name=name, required=True) for name in wanted))
    for name in wanted:
        if not snapshot.get(QUEUE, name):
            if (gap := snapshot.gaps.get(QUEUE)) and gap.why == "malformed":
                raise VcctlError(f"no queue named {name!r} could be read", hint=gap.message)
            env.source.read(Want(QUEUE)).require(QUEUE, name)
    return queues.listing(snapshot, tally, every_queue=False)

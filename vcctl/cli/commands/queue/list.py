from typing import Any

import typer

from vcctl.cli import following, options
from vcctl.cli.env import Env


def run(ctx: typer.Context, labels: options.Labels = "", watch: options.Watch = False) -> None:
    """List queues with their podgroups and GPUs.

    Each queue counts its own podgroups, not its children's. GPUs reads 12/16 when 12 are allocated, to it or its
    children, and its capability allows 16.

    \b
    Examples:
      vcctl queue list
      vcctl queue list -o wide --watch
      vcctl queue list -o json --from snapshot.json.gz
    """
    from vcctl.objects.snapshot import Want
    from vcctl.objects.volcano.scheduling import QUEUE
    from vcctl.sources.cluster import tables
    from vcctl.sources.source import Source
    from vcctl.views.queues import listing as queues
    from vcctl.views.render.view import View

    def view(source: Source) -> View[Any]:
        snapshot, tally = tables.read_with_tally(source, Want(QUEUE, labels=labels, required=True))
        return queues.listing(snapshot, tally, every_queue=not labels)

    following.show(Env.of(ctx), view, watch=watch)

import sys
from enum import StrEnum
from typing import Annotated

import typer

from vcctl.cli import gpu_options, options
from vcctl.cli.env import Env


class Colouring(StrEnum):
    QUEUE = "queue"
    USE = "use"


def run(
    ctx: typer.Context,
    nodes: gpu_options.Nodes = None,
    labels: options.Labels = "",
    by: Annotated[Colouring, typer.Option("--by", help="What the map's colours show.")] = Colouring.QUEUE,
    no_usage: gpu_options.NoUsage = False,
    scrape_timeout: gpu_options.ScrapeTimeout = gpu_options.SCRAPE_SECONDS,
) -> None:
    """Show each node's allocated, free and usable cards.

    It counts physical cards, however a node advertises them. A free card has no holder. A usable one is also healthy,
    on a node that takes pods and has a core and 1Gi of memory left. A terminal also gets a map of the cluster.

    \b
    Examples:
      vcctl gpu nodes
      vcctl gpu nodes --by use
      vcctl gpu nodes -l nvidia.com/gpu.product=Tesla-T4 -o wide
    """
    from vcctl.sources import gpus
    from vcctl.views import gpu_nodes

    env = Env.of(ctx)
    mapped = by == Colouring.QUEUE and sys.stdout.isatty() and not env.terminal.is_structured
    timeout = None if no_usage else scrape_timeout
    snapshot = gpus.for_nodes(env.source, names=nodes or [], labels=labels, queues=mapped, timeout=timeout)
    env.terminal.show(gpu_nodes.view(snapshot, by_use=by == Colouring.USE))

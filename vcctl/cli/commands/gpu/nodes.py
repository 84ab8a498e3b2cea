import sys
from enum import StrEnum
from typing import Annotated, Any

import typer

from vcctl.cli import following, options
from vcctl.cli.commands.gpu import options as gpu_options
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
    watch: options.Watch = False,
) -> None:
    """Show each node's allocated, free and usable cards.

    It counts physical cards, however a node advertises them. No pod has a free card. A usable one is also healthy,
    on a node that takes pods, is not a bad node, and has a core and 1Gi of memory left. A terminal also gets a map of
    the cluster.

    \b
    Examples:
      vcctl gpu nodes
      vcctl gpu nodes --by use --watch
      vcctl gpu nodes -l nvidia.com/gpu.product=Tesla-T4 -o wide
    """
    from vcctl.analysis.failures import bad_nodes
    from vcctl.objects.kubernetes.nodes import NODE
    from vcctl.objects.snapshot import Snapshot
    from vcctl.sources.exporters import gpus, scraping
    from vcctl.sources.source import Source
    from vcctl.views.gpu import nodes as gpu_nodes
    from vcctl.views.render.view import View

    env = Env.of(ctx)
    mapped = by == Colouring.QUEUE and sys.stdout.isatty() and not env.terminal.is_structured

    def view(source: Source) -> View[Any]:
        timeout = None if no_usage or watch else scrape_timeout
        snapshot = gpus.for_nodes(
            source, names=nodes or [], labels=labels, queues=mapped, timeout=timeout, compares=bad_nodes.has_suspects
        )
        return gpu_nodes.view(snapshot, by_use=by == Colouring.USE)

    def scraped(snapshot: Snapshot) -> Snapshot:
        """A watch asks the exporters at intervals, not at every change."""
        chosen = {*(nodes or (node.name for node in snapshot.all(NODE)))}
        return scraping.with_readings(env.cluster, snapshot, timeout=scrape_timeout, nodes=chosen)

    following.show(env, view, watch=watch, extras=None if no_usage else scraped)

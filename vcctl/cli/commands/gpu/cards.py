import typer

from vcctl.cli import options
from vcctl.cli.commands.gpu import options as gpu_options
from vcctl.cli.env import Env


def run(
    ctx: typer.Context,
    nodes: gpu_options.Nodes = None,
    labels: options.Labels = "",
    no_usage: gpu_options.NoUsage = False,
    scrape_timeout: gpu_options.ScrapeTimeout = gpu_options.SCRAPE_SECONDS,
) -> None:
    """Show each card's health, allocation and real use.

    Alloc is allocated memory, and Cores the allocated compute quota in percent of the card. Used (memory) and Util
    (utilization) are what exporters measure. A ? is not known.

    \b
    Examples:
      vcctl gpu cards
      vcctl gpu cards gpu-0 gpu-1 -o wide
    """
    from vcctl.sources.exporters import gpus
    from vcctl.views.gpu import cards as gpu_cards

    env = Env.of(ctx)
    timeout = None if no_usage else scrape_timeout
    snapshot = gpus.for_nodes(env.source, names=nodes or [], labels=labels, queues=False, timeout=timeout)
    env.terminal.show(gpu_cards.view(snapshot))

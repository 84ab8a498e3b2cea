from typing import Annotated

import typer

from vcctl.cli import options
from vcctl.cli.commands.gpu import options as gpu_options
from vcctl.cli.env import Env
from vcctl.errors import UsageError


def run(
    ctx: typer.Context,
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
    labels: options.Labels = "",
    queue: options.InQueue = "",
    idle: Annotated[bool, typer.Option("--idle", help="Only GPUs that are allocated and not used.")] = False,
    idle_for: Annotated[
        float | None,
        typer.Option(
            "--idle-for",
            metavar="DURATION",
            parser=options.seconds,
            help="Only those that ran no kernel for this long.",
        ),
    ] = None,
    no_usage: gpu_options.NoUsage = False,
    scrape_timeout: gpu_options.ScrapeTimeout = gpu_options.SCRAPE_SECONDS,
) -> None:
    """Compare what containers asked for with what they use.

    GPUs is in physical cards, so half a card is 0.5. Memory and Cores (compute quota, in percent of a card) were
    requested; Used (memory) and Util (utilization) are what exporters measure. A ? is not known.

    \b
    Examples:
      vcctl gpu pods -n ml
      vcctl gpu pods -A --idle
      vcctl gpu pods -A --idle-for 1h -o json
    """
    from vcctl.sources.exporters import gpus
    from vcctl.views.gpu import pods as gpu_pods

    idle = idle or idle_for is not None
    if idle and no_usage:
        raise UsageError("--idle needs the exporters that --no-usage leaves out")
    env = Env.of(ctx)
    scope = env.scope(namespace, all_namespaces)
    snapshot = gpus.for_pods(env.source, scope, labels=labels, timeout=None if no_usage else scrape_timeout)
    if idle:
        env.terminal.show(gpu_pods.idle_view(snapshot, namespaces=scope is None, queue=queue, longer_than=idle_for))
    else:
        env.terminal.show(gpu_pods.view(snapshot, namespaces=scope is None, queue=queue))

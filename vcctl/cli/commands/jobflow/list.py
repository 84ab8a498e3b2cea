import typer

from vcctl.cli import flows, options
from vcctl.cli.env import Env


def run(
    ctx: typer.Context,
    namespace: options.Namespace = None,
    everywhere: options.AllNamespaces = False,
    labels: options.Labels = "",
) -> None:
    """List JobFlows.

    \b
    Examples:
      vcctl jobflow list -A
    """
    env = Env.of(ctx)
    flows.listing(env, "jobflow", env.scope(namespace, everywhere), labels)

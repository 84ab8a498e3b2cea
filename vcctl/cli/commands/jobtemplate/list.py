import typer

from vcctl.cli import flows, options
from vcctl.cli.env import Env


def run(
    ctx: typer.Context,
    namespace: options.Namespace = None,
    everywhere: options.AllNamespaces = False,
    labels: options.Labels = "",
) -> None:
    """List JobTemplates.

    \b
    Examples:
      vcctl jobtemplate list -A
    """
    env = Env.of(ctx)
    flows.listing(env, "jobtemplate", env.scope(namespace, everywhere), labels)

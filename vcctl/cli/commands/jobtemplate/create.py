import typer

from vcctl.cli import flows, options
from vcctl.cli.env import Env


def run(
    ctx: typer.Context, files: flows.Files = None, namespace: options.Namespace = None, dry_run: options.DryRun = False
) -> None:
    """Create JobTemplates from a file.

    \b
    Examples:
      vcctl jobtemplate create -f prepare.yaml
    """
    flows.create(Env.of(ctx), "jobtemplate", files, namespace, dry_run)

import typer

from vcctl.cli import flows, options
from vcctl.cli.env import Env


def run(
    ctx: typer.Context, files: flows.Files = None, namespace: options.Namespace = None, dry_run: options.DryRun = False
) -> None:
    """Create JobFlows from a file.

    \b
    Examples:
      vcctl jobflow create -f nightly.yaml
    """
    flows.create(Env.of(ctx), "jobflow", files, namespace, dry_run)

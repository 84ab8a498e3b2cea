import typer

from vcctl.cli import flows, options, upstream
from vcctl.cli.env import Env


def run(
    ctx: typer.Context,
    jobflow: flows.Flow = None,
    name: flows.FlowFlag = None,
    namespace: options.Namespace = None,
    files: flows.Files = None,
    dry_run: options.DryRun = False,
) -> None:
    """Delete JobFlows.

    \b
    Examples:
      vcctl jobflow delete nightly -n ml
      vcctl jobflow delete -f nightly.yaml
    """
    named = upstream.all_names("jobflow", [jobflow], name)
    flows.delete(Env.of(ctx), "jobflow", named, files, namespace, dry_run)

import typer

from vcctl.cli import flows, options, upstream
from vcctl.cli.env import Env


def run(
    ctx: typer.Context,
    jobtemplate: flows.Template = None,
    name: flows.TemplateFlag = None,
    namespace: options.Namespace = None,
    files: flows.Files = None,
    dry_run: options.DryRun = False,
) -> None:
    """Delete JobTemplates.

    \b
    Examples:
      vcctl jobtemplate delete prepare -n ml
      vcctl jobtemplate delete -f prepare.yaml
    """
    named = upstream.all_names("jobtemplate", [jobtemplate], name)
    flows.delete(Env.of(ctx), "jobtemplate", named, files, namespace, dry_run)

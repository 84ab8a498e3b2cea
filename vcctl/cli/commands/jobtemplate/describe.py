import typer

from vcctl.cli import flows, options, upstream
from vcctl.cli.env import Env


def run(
    ctx: typer.Context,
    jobtemplate: flows.Template = None,
    name: flows.TemplateFlag = None,
    namespace: options.Namespace = None,
    everywhere: options.AllNamespaces = False,
    format: flows.Format = "yaml",
) -> None:
    """Print JobTemplates in full.

    With no name it prints all of the namespace's, as a YAML stream or a JSON List.

    \b
    Examples:
      vcctl jobtemplate describe prepare -o json
    """
    named = upstream.all_names("jobtemplate", [jobtemplate], name)
    flows.describe(Env.of(ctx), "jobtemplate", named, namespace, everywhere, format)

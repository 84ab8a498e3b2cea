import typer

from vcctl.cli import flows, options, upstream
from vcctl.cli.env import Env


def run(
    ctx: typer.Context,
    jobtemplate: flows.Template = None,
    name: flows.TemplateFlag = None,
    namespace: options.Namespace = None,
) -> None:
    """Show one JobTemplate.

    \b
    Examples:
      vcctl jobtemplate get prepare -n ml
    """
    flows.get(Env.of(ctx), "jobtemplate", upstream.one_name("jobtemplate", jobtemplate, name), namespace)

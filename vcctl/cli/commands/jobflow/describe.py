import typer

from vcctl.cli import flows, options, upstream
from vcctl.cli.env import Env


def run(
    ctx: typer.Context,
    jobflow: flows.Flow = None,
    name: flows.FlowFlag = None,
    namespace: options.Namespace = None,
    everywhere: options.AllNamespaces = False,
    format: flows.Format = "yaml",
) -> None:
    """Print JobFlows in full.

    With no name it prints all of the namespace's, as a YAML stream or a JSON List.

    \b
    Examples:
      vcctl jobflow describe nightly -o json
    """
    named = upstream.all_names("jobflow", [jobflow], name)
    flows.describe(Env.of(ctx), "jobflow", named, namespace, everywhere, format)

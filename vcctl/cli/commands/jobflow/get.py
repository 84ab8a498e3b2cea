import typer

from vcctl.cli import flows, options, upstream
from vcctl.cli.env import Env


def run(
    ctx: typer.Context, jobflow: flows.Flow = None, name: flows.FlowFlag = None, namespace: options.Namespace = None
) -> None:
    """Show one JobFlow.

    \b
    Examples:
      vcctl jobflow get nightly -n ml
    """
    flows.get(Env.of(ctx), "jobflow", upstream.one_name("jobflow", jobflow, name), namespace)

import typer

from vcctl.cli import options, selecting, upstream
from vcctl.cli.commands.job import delete
from vcctl.cli.env import Env


def run(
    ctx: typer.Context,
    jobs: delete.Jobs = None,
    name: upstream.ShortName = None,
    namespace: upstream.ShortNamespace = None,
    dry_run: options.DryRun = False,
) -> None:
    """Delete a job.

    Like vcctl job delete, except that -n is the name and -N the namespace.

    \b
    Examples:
      vcancel -n train -N ml
    """
    env = Env.of(ctx)
    delete.delete(env, selecting.of(env, jobs, name, namespace), "cancel", dry_run=dry_run)

import typer

from vcctl.cli import options, upstream
from vcctl.cli.commands.job import suspend


def run(
    ctx: typer.Context,
    job: upstream.Job = None,
    name: upstream.ShortName = None,
    namespace: upstream.ShortNamespace = None,
    wait: upstream.Wait = False,
    timeout: upstream.WaitTimeout = 300,
    dry_run: options.DryRun = False,
) -> None:
    """Stop a job's pods until it is resumed.

    Like vcctl job suspend, except that -n is the name and -N the namespace.

    \b
    Examples:
      vsuspend -n train -N ml
    """
    suspend.run(ctx, None if job is None else [job], name, namespace, wait=wait, timeout=timeout, dry_run=dry_run)

import typer

from vcctl.cli import options, upstream
from vcctl.cli.commands.job import resume


def run(
    ctx: typer.Context,
    job: upstream.Job = None,
    name: upstream.ShortName = None,
    namespace: upstream.ShortNamespace = None,
    force: resume.Force = False,
    wait: upstream.Wait = False,
    timeout: resume.Timeout = 300,
    dry_run: options.DryRun = False,
) -> None:
    """Start a suspended job again.

    Like vcctl job resume, except that -n is the name and -N the namespace.

    \b
    Examples:
      vresume -n train -N ml
    """
    resume.run(
        ctx, None if job is None else [job], name, namespace, force=force, wait=wait, timeout=timeout, dry_run=dry_run
    )

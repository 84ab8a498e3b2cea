from typing import Annotated

import typer

from vcctl.cli import options, upstream
from vcctl.cli.completion import names
from vcctl.cli.env import Env

Jobs = Annotated[list[str] | None, typer.Argument(metavar="NAME...", autocompletion=names.jobs)]


def run(
    ctx: typer.Context,
    jobs: Jobs = None,
    name: upstream.JobFlag = None,
    namespace: options.Namespace = None,
    dry_run: options.DryRun = False,
) -> None:
    """Delete a job.

    Its pods are deleted too, and it is listed until they are gone. There is no prompt.

    \b
    Examples:
      vcctl job delete train -n ml
      vcctl job list --phase Completed -o name | xargs vcctl job delete
    """
    delete(Env.of(ctx), upstream.all_names("job", jobs, name), namespace, "delete", dry_run=dry_run)


def delete(env: Env, jobs: list[str], namespace: str | None, verb: str, *, dry_run: bool) -> None:
    from vcctl.actions.jobs import removal
    from vcctl.actions.writes import Write
    from vcctl.objects.volcano.jobs import JOB

    if not jobs:
        raise upstream.unnamed("job")
    planned = [Write("delete", JOB, upstream.one_namespace(env, namespace), name) for name in jobs]
    upstream.apply(
        env, planned, lambda write: f"{verb} job {write.name} successfully", dry_run=dry_run, act=removal.delete
    )

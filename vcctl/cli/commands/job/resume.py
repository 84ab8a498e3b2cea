from functools import partial
from typing import Annotated

import typer

from vcctl.cli import options, upstream
from vcctl.cli.env import Env

Force = Annotated[bool, typer.Option("--force", help="Even if that fails the job, or vcctl holds it.")]


def run(
    ctx: typer.Context,
    job: upstream.Job = None,
    name: upstream.JobFlag = None,
    namespace: options.Namespace = None,
    force: Force = False,
    wait: upstream.Wait = False,
    timeout: upstream.WaitTimeout = 300,
    dry_run: options.DryRun = False,
) -> None:
    """Start a suspended job again.

    A resume uses one of the job's retries. The one that would reach maxRetry, and so fail the job, is refused.

    \b
    Examples:
      vcctl job resume train -n ml --wait
    """
    from vcctl.actions import commands
    from vcctl.actions.jobs import lifecycle
    from vcctl.actions.writes import Write
    from vcctl.objects.volcano.jobs import JOB
    from vcctl.sources.cluster import lookup

    env = Env.of(ctx)
    name = upstream.one_name("job", job, name)
    found = lookup.require(env.source, JOB, name, upstream.one_namespace(env, namespace))
    check = partial(lifecycle.check_resume, force=force)
    check(found)
    if not dry_run:
        commands.send(env.cluster, JOB, found, "ResumeJob", check=check)
    if found.restarts_left == 1:
        env.terminal.warn(f"this spends the last retry of job {found.name!r}: its next restart or resume fails it")
    upstream.report(env, [Write("resume", JOB, *found.key, "planned" if dry_run else "done")])
    if wait and not dry_run:
        lifecycle.await_resumption(env.cluster, found, timeout)

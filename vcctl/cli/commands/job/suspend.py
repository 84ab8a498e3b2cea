import typer

from vcctl.cli import options, upstream
from vcctl.cli.env import Env


def run(
    ctx: typer.Context,
    job: upstream.Job = None,
    name: upstream.JobFlag = None,
    namespace: options.Namespace = None,
    wait: upstream.Wait = False,
    timeout: upstream.WaitTimeout = 300,
    dry_run: options.DryRun = False,
) -> None:
    """Stop a job's pods until it is resumed.

    Pods are not paused: Volcano deletes the unfinished pods, and resuming uses one of the job's retries.

    \b
    Examples:
      vcctl job suspend train -n ml --wait
    """
    from vcctl.actions import commands
    from vcctl.actions.jobs import lifecycle
    from vcctl.actions.writes import Write
    from vcctl.objects.volcano.jobs import ABORTED, JOB
    from vcctl.sources.cluster import lookup

    env = Env.of(ctx)
    name = upstream.one_name("job", job, name)
    found = lookup.require(env.source, JOB, name, upstream.one_namespace(env, namespace))
    write = Write("suspend", JOB, *found.key)
    lifecycle.check_suspend(found)
    if found.phase in ABORTED:
        write.outcome = "unchanged"
    elif not dry_run:
        commands.send(env.cluster, JOB, found, "AbortJob", check=lifecycle.check_suspend)
        write.outcome = "done"
    if not found.restarts_left:
        env.terminal.warn(
            f"job {found.name!r} has no retry left to resume with; start it again with "
            + lifecycle.resubmit_hint(found)
        )
    upstream.report(env, [write])
    if wait and not dry_run:
        lifecycle.await_suspension(env.cluster, found, timeout)

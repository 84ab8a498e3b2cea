import typer

from vcctl.cli import options, selecting, upstream
from vcctl.cli.env import Env


def run(
    ctx: typer.Context,
    jobs: selecting.Jobs = None,
    name: upstream.JobFlag = None,
    namespace: options.Namespace = None,
    labels: options.Labels = "",
    everything: selecting.All = False,
    kind: selecting.Kind = None,
    wait: upstream.Wait = False,
    timeout: upstream.WaitTimeout = 300,
    dry_run: options.DryRun = False,
) -> None:
    """Stop a job's pods until it is resumed.

    Pods are not paused: the unfinished ones are deleted, and resuming a Volcano Job uses one of its retries. -l and
    --all skip jobs that have ended.

    \b
    Examples:
      vcctl job suspend train -n ml --wait
      vcctl job suspend pytorchjob/bert rayjob/tune
      vcctl job suspend -l sweep=lr
    """
    from vcctl.actions import commands
    from vcctl.actions.jobs import lifecycle, switching
    from vcctl.actions.writes import Write
    from vcctl.objects.volcano.jobs import ABORTED, JOB
    from vcctl.objects.workloads import phases
    from vcctl.sources.cluster.jobs import Found

    env = Env.of(ctx)
    selection = selecting.of(env, jobs, name, namespace, labels, everything, kind)
    suspended: list[Found] = []

    def suspend(found: Found) -> Write:
        job, is_volcanos = found.job, found.kind == JOB
        if is_volcanos:
            lifecycle.check_suspend(job)
        else:
            switching.check_suspend(found)
        write = Write("suspend", found.kind, *job.key)
        if job.phase in ABORTED if is_volcanos else job.is_suspended:
            write.outcome = "unchanged"
        elif not dry_run:
            if is_volcanos:
                commands.send(env.cluster, JOB, job, "AbortJob", check=lifecycle.check_suspend)
            else:
                switching.suspend(env.cluster, found)
            write.outcome = "done"
        if is_volcanos and not job.restarts_left:
            env.terminal.warn(
                f"job {job.name!r} has no retry left to resume with; start it again with "
                + lifecycle.resubmit_hint(job)
            )
        if not found.entry.hold_saves and write.outcome != "unchanged":
            env.terminal.warn(f"the jobs that run on {found.label} end with its pods, and must be submitted again")
        suspended.append(found)
        return write

    def is_unfinished(found: Found) -> bool:
        return not (found.job.is_terminating or phases.is_finished(found.job))

    upstream.report(env, selecting.each(env, selection, "suspend", suspend, is_unfinished))
    left = selecting.left_of(timeout)
    for found in suspended if wait and not dry_run else ():
        if found.kind == JOB:
            lifecycle.await_suspension(env.cluster, found.job, left())
        else:
            switching.await_suspension(env.cluster, found, left())

from functools import partial
from typing import Annotated

import typer

from vcctl.cli import options, selecting, upstream
from vcctl.cli.env import Env

Force = Annotated[bool, typer.Option("--force", help="Even if that fails the job, or vcctl holds it.")]
Timeout = Annotated[
    float,
    typer.Option(
        "--timeout", metavar="DURATION", parser=options.seconds, help="For old pods to terminate, and for --wait."
    ),
]


def run(
    ctx: typer.Context,
    jobs: selecting.Jobs = None,
    name: upstream.JobFlag = None,
    namespace: options.Namespace = None,
    labels: options.Labels = "",
    everything: selecting.All = False,
    kind: selecting.Kind = None,
    force: Force = False,
    wait: upstream.Wait = False,
    timeout: Timeout = 300,
    dry_run: options.DryRun = False,
) -> None:
    """Start a suspended job again.

    A resume uses one of a Volcano Job's retries. The one that would reach maxRetry, and so fail the job, is refused.
    A job of another kind is resumed only after its last old pod is gone. -l and --all take the jobs that are suspended.

    \b
    Examples:
      vcctl job resume train -n ml --wait
      vcctl job resume -l sweep=lr
    """
    from vcctl.actions import commands
    from vcctl.actions.jobs import lifecycle, switching
    from vcctl.actions.writes import Write
    from vcctl.objects.volcano.jobs import ABORTED, JOB
    from vcctl.objects.workloads import phases
    from vcctl.sources.cluster.jobs import Found

    env = Env.of(ctx)
    selection = selecting.of(env, jobs, name, namespace, labels, everything, kind)
    check, left = partial(lifecycle.check_resume, force=force), selecting.left_of(timeout)
    resumed: list[Found] = []

    def resume(found: Found) -> Write:
        job = found.job
        if found.kind == JOB:
            check(job)
            if not dry_run:
                commands.send(env.cluster, JOB, job, "ResumeJob", check=check)
            if job.restarts_left == 1:
                env.terminal.warn(
                    f"this spends the last retry of job {job.name!r}: its next restart or resume fails it"
                )
        else:
            switching.check_resume(found, force=force)
            if not dry_run:
                switching.resume(env.cluster, found, left(), force=force, tell=env.terminal.note)
        resumed.append(found)
        return Write("resume", found.kind, job.namespace, job.name, "planned" if dry_run else "done")

    def is_suspended(found: Found) -> bool:
        return phases.of(found.job) in (*ABORTED, "Suspended") and not found.job.is_terminating

    upstream.report(env, selecting.each(env, selection, "resume", resume, is_suspended))
    left = selecting.left_of(timeout)
    for found in resumed if wait and not dry_run else ():
        if found.kind == JOB:
            lifecycle.await_resumption(env.cluster, found.job, left())
        else:
            switching.await_resumption(env.cluster, found, left())

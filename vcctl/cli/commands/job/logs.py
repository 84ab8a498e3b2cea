import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from vcctl.cli import options, upstream
from vcctl.cli.env import Env
from vcctl.errors import UsageError, VcctlError

if TYPE_CHECKING:
    from vcctl.sources.cluster.logs import Entry


def run(
    ctx: typer.Context,
    job: upstream.Job = None,
    name: upstream.JobFlag = None,
    namespace: options.Namespace = None,
    follow: Annotated[bool, typer.Option("-f", "--follow", help="Keep printing until the job ends.")] = False,
    task: Annotated[str, typer.Option("--task", metavar="NAME", help="Only this task's or role's pods.")] = "",
    container: Annotated[
        str, typer.Option("-c", "--container", metavar="NAME", help="Default: each pod's main container.")
    ] = "",
    tail: Annotated[
        int, typer.Option("--tail", metavar="N", show_default=False, help="Only the last lines of each pod.")
    ] = -1,
    since: Annotated[
        float,
        typer.Option(
            "--since", metavar="DURATION", parser=options.seconds, show_default=False, help="Only newer lines."
        ),
    ] = 0,
    timestamps: Annotated[bool, typer.Option("--timestamps", help="Start each line with its time.")] = False,
    previous: Annotated[bool, typer.Option("-p", "--previous", help="From before the container restarted.")] = False,
    raw: Annotated[bool, typer.Option("--raw", help="The bytes as they are: no prefix, and controls intact.")] = False,
) -> None:
    """Print the logs of a job's pods.

    Each line starts with its pod's name. With -f it also picks up pods that start later.

    \b
    Examples:
      vcctl job logs train -f --tail 20
      vcctl job logs train --task master --raw
      vcctl job logs pytorchjob/bert --task worker
    """
    from vcctl.objects.volcano.jobs import JOB
    from vcctl.objects.workloads import phases
    from vcctl.sources.cluster import jobs, logs

    env = Env.of(ctx)
    if follow and previous:
        raise UsageError("--follow and --previous cannot be combined")
    if env.terminal.is_structured:
        raise UsageError(f"logs cannot be printed as {env.output}")
    name = upstream.one_name("job", job, name)
    found = jobs.find(env.cluster, name, upstream.one_namespace(env, namespace))
    phase = found.job.phase if found.kind == JOB else phases.of(found.job)
    choice = logs.Choice(
        task=task, container=container, tail=tail, since=since, timestamps=timestamps, previous=previous, follow=follow
    )
    runs = logs.runs(env.cluster, found, choice)
    started = [run for run in runs if run.has_log]
    if not started and (not follow or phases.is_finished(found.job) or phase in logs.OVER):
        raise VcctlError(
            f"job {name!r} is {phase or 'new'} and has no pod that has started",
            hint="Wait for one with -f." if phase in ("", "Pending") else "",
        )
    if not started:
        env.terminal.note(f"Waiting for the pods of job {name} to start.")
    elif len(started) < len(runs) and not follow:
        env.terminal.warn(f"{len(runs) - len(started)} of {len(runs)} pods have not started.")
    _print(env, logs.follow(env.cluster, found, choice) if follow else logs.read(env.cluster, started, choice), raw)


def _print(env: Env, entries: Iterable["Entry | None"], raw: bool) -> None:
    from vcctl.views.jobs import logs

    unread = 0
    for entry in entries:
        if entry is None:
            sys.stdout.flush()
        elif entry.error:
            unread += 1
            env.terminal.warn(f"cannot read the log of pod {entry.pod}: {entry.error.message}")
        elif raw:
            sys.stdout.buffer.write(entry.line + b"\n")
        else:
            sys.stdout.write(logs.rows(entry.pod, entry.line))
    if unread:
        raise VcctlError(f"the log of {unread} pod{'s' * (unread > 1)} could not be read")

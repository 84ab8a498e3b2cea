import time
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from vcctl.cli import options, upstream
from vcctl.cli.env import Env
from vcctl.errors import Refused, VcctlError

if TYPE_CHECKING:
    from vcctl.analysis.holds.status import HoldStatus
    from vcctl.objects.volcano.jobs import Job


def run(
    ctx: typer.Context,
    job: upstream.Job = None,
    name: upstream.JobFlag = None,
    namespace: options.Namespace = None,
    goal: Annotated[
        Literal["running", "completed"],
        typer.Option("--for", metavar="STATE", case_sensitive=False, help="running or completed."),
    ] = "completed",
    timeout: Annotated[
        float,
        typer.Option(
            "--timeout", metavar="DURATION", parser=options.seconds, show_default=False, help="Default: for ever."
        ),
    ] = 0,
) -> None:
    """Wait until a job runs or completes.

    Exits 0 when it does; 3 if it fails or is terminated, suspended or deleted instead; 1 if the time runs out.
    It waits through a temporary hold. One that stays until it is released counts as suspended.

    \b
    Examples:
      vcctl job wait train --for running --timeout 10m
      vcctl job wait train && echo done
    """
    from vcctl.actions.jobs import lifecycle
    from vcctl.analysis import job_progress
    from vcctl.objects.volcano.jobs import JOB
    from vcctl.sources.cluster import lookup
    from vcctl.views.jobs import listing as jobs

    env = Env.of(ctx)
    name = upstream.one_name("job", job, name)
    found = lookup.require(env.cluster, JOB, name, upstream.one_namespace(env, namespace))
    is_there = job_progress.has_started if goal == "running" else lifecycle.has_completed
    latest, told = found, None

    def reached(now: "Job") -> bool:
        nonlocal latest, told
        latest, hold = now, _stopped_by(now)
        if hold and hold.status in ("deliberate", "damaged"):
            raise Refused(f"job {name!r} is held: {hold.summary}", hint=hold.outlook)
        if hold and hold.status != told:
            env.terminal.note(f"job/{name} is held: {hold.summary}. " + hold.outlook)
        told = hold.status if hold else None
        return not hold and is_there(now)

    try:
        with env.terminal.progress(f"Waiting until job {name} is {goal}"):
            found = lifecycle.await_goal(env.cluster, found, reached, timeout)
    except VcctlError as error:
        late = f"timed out after {timeout:g}s; job {name!r}"
        if type(error) is VcctlError and (hold := _stopped_by(latest)):
            raise VcctlError(f"{late} is held: {hold.summary}", hint=hold.outlook) from error
        if type(error) is VcctlError and latest.phase == "Running" and not job_progress.runs(latest):
            raise VcctlError(f"{late} has too few running pods, although Volcano calls it Running") from error
        raise
    if env.terminal.is_structured:
        env.terminal.show(jobs.listing([found], jobs.holds_on([found], time.time())))
    else:
        env.terminal.say(f"job/{name} is {found.phase}")


def _stopped_by(job: "Job") -> "HoldStatus | None":
    from vcctl.analysis.holds import status as hold_status
    from vcctl.objects.volcano.jobs import JOB

    hold = hold_status.on(JOB, [job], time.time()).get(job.key)
    return hold if hold and hold_status.stops(hold.found) else None

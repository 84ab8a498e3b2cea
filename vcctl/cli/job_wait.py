from typing import Annotated, Literal

import typer

from vcctl.cli import options, upstream
from vcctl.cli.env import Env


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

    \b
    Examples:
      vcctl job wait train --for running --timeout 10m
      vcctl job wait train && echo done
    """
    from vcctl.actions import lifecycle
    from vcctl.objects.jobs import JOB
    from vcctl.sources import lookup
    from vcctl.views import jobs

    env = Env.of(ctx)
    name = upstream.one_name("job", job, name)
    found = lookup.require(env.cluster, JOB, name, upstream.one_namespace(env, namespace))
    reached = lifecycle.has_started if goal == "running" else lifecycle.has_completed
    with env.terminal.progress(f"Waiting until job {name} is {goal}"):
        found = lifecycle.await_goal(env.cluster, found, reached, timeout)
    if env.terminal.is_structured:
        env.terminal.show(jobs.listing([found]))
    else:
        env.terminal.say(f"job/{name} is {found.phase}")

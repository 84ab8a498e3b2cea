from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from vcctl import sentences
from vcctl.cli import options, selecting, upstream
from vcctl.cli.env import Env
from vcctl.errors import Refused, VcctlError
from vcctl.objects import clock

if TYPE_CHECKING:
    from vcctl.actions.jobs.waiting import Goal, Outcome
    from vcctl.objects.meta import AnyKind, Object
    from vcctl.sources.cluster.jobs import Found


def run(
    ctx: typer.Context,
    jobs: selecting.Jobs = None,
    name: upstream.JobFlag = None,
    namespace: options.Namespace = None,
    labels: options.Labels = "",
    everything: selecting.All = False,
    kind: selecting.Kind = None,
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
    With several jobs it waits for all, and exits 0 only if each of them does.

    \b
    Examples:
      vcctl job wait train --for running --timeout 10m
      vcctl job wait train && echo done
      vcctl job wait -l sweep=lr
    """
    from vcctl.objects.workloads import phases
    from vcctl.sources.cluster import jobs as job_names
    from vcctl.views.jobs import listing

    env = Env.of(ctx)
    selection = selecting.of(env, jobs, name, namespace, labels, everything, kind)
    chosen = [job_names.find(env.cluster, text, selection.namespace) for text in selection.names]
    if not (chosen := chosen or selecting.matching(env, selection)):
        raise VcctlError(f"no job in namespace {selection.namespace!r} matches, so there is nothing to wait for")
    seen = list(_outcomes(env, chosen, goal, timeout, may_list=not selection.names))
    errors = [error for _, error in seen if error]
    if len(seen) == 1 and errors:
        raise errors[0]
    if env.terminal.is_structured:
        env.terminal.show(listing.of_jobs([(found.kind, found.job) for found, _ in seen], clock.now()))
    for found, error in seen:
        if error:
            env.terminal.note(sentences.join(". ", [error.sentence, error.hint]))
        elif not env.terminal.is_structured:
            env.terminal.say(f"{found.label} is {phases.of(found.job)}")
    if errors:
        failure = Refused if any(isinstance(error, Refused) for error in errors) else VcctlError
        raise failure(f"{len(errors)} of {len(seen)} jobs are not {goal}")


def until(
    env: Env, kind: "AnyKind", name: str, namespace: str, goal: "Goal" = "completed", timeout: float = 0
) -> "Object":
    """For one job, as it is when it gets there. Raises as the command does, and prints nothing on stdout."""
    from vcctl.sources.cluster import jobs, lookup

    found = jobs.Found(kind, lookup.require(env.cluster, kind, name, namespace))
    ((found, error),) = _outcomes(env, [found], goal, timeout, may_list=False)
    if error:
        raise error
    job: Object = found.job
    return job


def _outcomes(
    env: Env, jobs: "Sequence[Found]", goal: "Goal", timeout: float, *, may_list: bool
) -> "Iterator[Outcome]":
    from vcctl.actions.jobs import waiting

    subject = f"{jobs[0].label} is" if len(jobs) == 1 else f"{len(jobs)} jobs are"
    with env.terminal.progress(f"Waiting until {subject} {goal}"):
        for found, error in waiting.outcomes(
            env.cluster, jobs, goal, timeout, may_list=may_list, tell=env.terminal.note
        ):
            yield found, error and _with_reason(env, found, error)


def _with_reason(env: Env, found: "Found", error: VcctlError) -> VcctlError:
    """Also for a time-out, behind which may be a crash loop."""
    from vcctl.cli import failures
    from vcctl.views.failures import more

    try:
        failure, _ = failures.of_job(env.cluster, found.kind, found.job)
    except VcctlError:
        return error
    if error.hint or not (failure.is_failing and failure.summary):
        return error
    return type(error)(sentences.unstopped(error.sentence) + f"; {failure.summary}", hint=more(failure))

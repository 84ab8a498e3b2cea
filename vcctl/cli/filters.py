"""Choosing podgroups and pods, for the commands that list them."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vcctl import errors
from vcctl.cli.completion import names
from vcctl.cli.env import Env

if TYPE_CHECKING:
    from vcctl.objects.snapshot import Snapshot
    from vcctl.objects.volcano.scheduling import PodGroup


def _job_name(text: str) -> str:
    """A Volcano Job's name, or a bare one, as it is; another kind's as `pytorchjob/NAME`."""
    prefix, name = "", text.removeprefix("job/")
    if "/" in name:
        from vcctl.sources.cluster import jobs

        noun, _, name = name.partition("/")
        try:
            prefix = f"{jobs.noun(jobs.kind_named(noun))}/"
        except errors.UsageError as error:
            raise typer.BadParameter(f"{text!r} cannot be the name of a job: {error.message}") from error
    if name or prefix:
        from vcctl.sources.cluster.queue_pods import LABEL_VALUE

        if not LABEL_VALUE.fullmatch(name):
            raise typer.BadParameter(f"{name!r} cannot be the name of a job")
    return (prefix + name).removeprefix("job/")


def _phase_option(*phases: str) -> Any:
    """Any case is accepted, and several phases with commas between."""

    def parse(given: str) -> str:
        chosen = [word.strip().title() for word in given.split(",") if word.strip()]
        if wrong := next((word for word in chosen if word not in phases), None):
            raise typer.BadParameter(f"{wrong!r} is not one of {', '.join(phases)}")
        return ",".join(chosen)

    help = f"Only in these phases, with commas between: {', '.join(phases)}."
    complete: Callable[[], Sequence[str]] = lambda: phases  # noqa: E731
    return typer.Option("--phase", metavar="PHASE", parser=parse, help=help, autocompletion=complete)


OfJob = Annotated[
    str,
    typer.Option("-j", "--job", metavar="NAME", parser=_job_name, help="Only this job's.", autocompletion=names.jobs),
]
GroupPhases = Annotated[str, _phase_option("Pending", "Inqueue", "Running", "Unknown", "Completed")]
PodPhases = Annotated[str, _phase_option("Pending", "Running", "Succeeded", "Failed", "Unknown")]


def podgroups(snapshot: "Snapshot", *, queue: str = "", job: str = "", phases: str = "") -> list["PodGroup"]:
    """A job is any owner of that name, so that a PyTorchJob's podgroup is found as well as a Volcano Job's."""
    from vcctl.analysis.queues import census
    from vcctl.objects.volcano.scheduling import PODGROUP

    return [
        group
        for group in snapshot.all(PODGROUP)
        if (not queue or census.queue_of(group) == queue)
        and (not phases or group.status.phase in phases.split(","))
        and (not job or _is_owned_by(snapshot, group, job))
    ]


def _is_owned_by(snapshot: "Snapshot", group: "PodGroup", job: str) -> bool:
    if "/" not in job:
        return any(owner.name == job for owner in group.metadata.owner_references)
    from vcctl.objects import job_members

    return any(claim.label == job for claim in job_members.claims(snapshot, group))


def nothing_found(env: Env, namespace: str | None, *, queue: str = "", job: str = "") -> str:
    """The note for an empty list, which points out a misspelt filter."""
    from vcctl.objects.snapshot import Want
    from vcctl.objects.volcano.scheduling import QUEUE

    note = "No resources found" + (f" in namespace {namespace!r}; -A looks in all." if namespace else "")
    known: dict[tuple[str, str], set[str]] = {}
    if queue:
        known["queue", queue] = {each.name for each in env.source.read(Want(QUEUE)).all(QUEUE)}
    if job:
        from vcctl.sources.cluster import job_lists

        known["job", job.rpartition("/")[2]] = {name for _, name in job_lists.names(env.source, namespace)}
    for (noun, name), there in known.items():
        if there and name not in there and (near := errors.nearest(name, there)):
            return f"No resources found: there is no {noun} named {name!r}. Did you mean {near!r}?"
    return note

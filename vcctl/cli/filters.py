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


def _job_name(name: str) -> str:
    if name := name.removeprefix("job/"):
        from vcctl.sources.cluster.queue_pods import LABEL_VALUE

        if not LABEL_VALUE.fullmatch(name):
            raise typer.BadParameter(f"{name!r} cannot be the name of a job")
    return name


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
        and (not job or any(owner.name == job for owner in group.metadata.owner_references))
    ]


def nothing_found(env: Env, namespace: str | None, *, queue: str = "", job: str = "") -> str:
    """The note for an empty list, which points out a misspelt filter."""
    from vcctl.objects.snapshot import Want
    from vcctl.objects.volcano.jobs import JOB
    from vcctl.objects.volcano.scheduling import QUEUE

    note = "No resources found" + (f" in namespace {namespace!r}; -A looks in all." if namespace else "")
    for name, want in ((queue, Want(QUEUE)), (job, Want(JOB, namespace))):
        known = {each.name for each in env.source.read(want).all(want.kind)} if name else set()
        if name not in known and (near := errors.nearest(name, known) if known else None):
            return f"No resources found: there is no {want.kind.name.lower()} named {name!r}. Did you mean {near!r}?"
    return note

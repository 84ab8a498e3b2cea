"""The list of Jobs."""

import time
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from operator import attrgetter
from typing import NamedTuple

from vcctl.analysis import job_progress
from vcctl.objects import clock, keys, quantity, resources
from vcctl.objects.kubernetes import pods
from vcctl.objects.volcano.jobs import JOB, Job
from vcctl.sentences import Text
from vcctl.views.render.view import Column, View

Causes = Mapping[tuple[str, str], str]
"""The code of the first cause, by a job's namespace and name."""
_STYLES = {"Running": "green", "Pending": "yellow", "Restarting": "yellow", "Failed": "red", "Terminated": "red"}
HELD = "Held"
"""Shown in place of the phase of a job that a hold has stopped. Volcano calls one with no replicas Running."""
_HOLD = keys.OURS + "hold"


class ShownHold(NamedTuple):
    stops: bool
    cell: str
    outlook: Text
    item: dict[str, object]


Holds = Mapping[tuple[str, str], ShownHold]


def holds_on(jobs: Sequence[Job], now: float) -> Holds:
    if not (marked := [job for job in jobs if _HOLD in job.metadata.annotations]):
        return {}
    from vcctl.analysis.holds import status as hold_status  # late: most lists have no hold, and start faster without it
    from vcctl.views import hold_cells

    return {
        key: ShownHold(hold_status.stops(hold.found), hold_cells.cell(hold), hold.outlook, hold_cells.item(hold))
        for key, hold in hold_status.on(JOB, marked, now).items()
    }


def phase(job: Job, holds: Holds) -> str:
    return HELD if (hold := holds.get(job.key)) and hold.stops else job.phase


def is_pending(job: Job, holds: Holds) -> bool:
    """Whether there is a cause to look for."""
    return phase(job, holds) in ("", "Pending", HELD) or (job.phase == "Running" and not job_progress.runs(job))


def job_type(job: Job) -> str:
    return job.metadata.labels.get("volcano.sh/job-type") or "Batch"


def gpus(job: Job) -> int | float:
    """What all its replicas ask for."""
    asked = (resources.gpus(pods.requests(task.template.spec)) * task.replicas for task in job.spec.tasks)
    return quantity.number(sum(asked))


@lru_cache(maxsize=4096)
def _local_date(minute: str) -> str | None:
    moment = clock.moment(minute + ":00Z")
    return None if moment is None else time.strftime("%Y-%m-%d", time.localtime(moment))


def _creation(job: Job) -> str | None:
    return _local_date((job.metadata.creation_timestamp or "")[:16])


def item(job: Job, holds: Holds, cause: str | None = None) -> dict[str, object]:
    status = job.status
    return {
        "name": job.name,
        "namespace": job.namespace,
        "created": job.metadata.creation_timestamp,
        "phase": job.phase or None,
        "type": job_type(job),
        "queue": job.spec.queue,
        "scheduler": job.spec.scheduler_name or None,
        "replicas": job.replicas,
        "minAvailable": job.spec.min_available or sum(task.minimum for task in job.spec.tasks),
        "pods": {key: getattr(status, key) for key in ("pending", "running", "succeeded", "failed", "unknown")},
        "retryCount": status.retry_count,
        "gpus": gpus(job),
        "cause": cause,
        "hold": holds[job.key].item if job.key in holds else None,
    }


def listing(
    jobs: Sequence[Job],
    holds: Holds,
    *,
    namespaces: bool = False,
    causes: Causes | None = None,
    warnings: Sequence[Text] = (),
) -> View[Job]:
    """Go vcctl's columns, in its order. Its `Min` is the controller's copy, and so 0 until that has seen the job."""
    cause_of = (causes or {}).get
    phase_of = partial(phase, holds=holds) if holds else attrgetter("status.state.phase")
    columns: list[Column[Job]] = [
        Column("Namespace", attrgetter("metadata.namespace")),
        Column("Name", attrgetter("metadata.name")),
        Column("Creation", _creation),
        Column("Phase", phase_of, style=lambda job: _STYLES.get(phase_of(job), "")),
        Column("JobType", job_type),
        Column("Replicas", attrgetter("replicas")),
        Column("Min", attrgetter("status.min_available")),
        Column("Pending", attrgetter("status.pending")),
        Column("Running", attrgetter("status.running")),
        Column("Succeeded", attrgetter("status.succeeded")),
        Column("Failed", attrgetter("status.failed")),
        Column("Unknown", attrgetter("status.unknown")),
        Column("RetryCount", attrgetter("status.retry_count")),
        Column("Queue", lambda job: job.spec.queue, wide=True),
        Column("GPUs", gpus, wide=True),
        Column("Cause", lambda job: cause_of(job.key), wide=causes is None),
    ]
    if holds:
        columns.append(Column("Hold", lambda job: holds[job.key].cell if job.key in holds else None))
    return View(
        rows=jobs,
        columns=columns if namespaces else columns[1:],
        name=lambda job: f"job/{job.name}",
        data=lambda: {"items": [item(job, holds, cause_of(job.key)) for job in jobs]},
        warnings=warnings,
    )

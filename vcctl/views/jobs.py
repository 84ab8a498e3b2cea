"""The list of Jobs."""

import time
from collections.abc import Mapping, Sequence
from functools import lru_cache
from operator import attrgetter

from vcctl.objects import clock, pods, quantity, resources
from vcctl.objects.jobs import Job
from vcctl.views.view import Column, View

Causes = Mapping[tuple[str, str], str]
"""The code of the first cause, by a job's namespace and name."""
_STYLES = {"Running": "green", "Pending": "yellow", "Restarting": "yellow", "Failed": "red", "Terminated": "red"}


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


def item(job: Job, cause: str | None = None) -> dict[str, object]:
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
    }


def listing(
    jobs: Sequence[Job], *, namespaces: bool = False, causes: Causes | None = None, warnings: Sequence[str] = ()
) -> View[Job]:
    """Go vcctl's columns, in its order. Its `Min` is the controller's copy, and so 0 until that has seen the job."""
    cause_of = (causes or {}).get
    columns: list[Column[Job]] = [
        Column("Namespace", attrgetter("metadata.namespace")),
        Column("Name", attrgetter("metadata.name")),
        Column("Creation", _creation),
        Column("Phase", attrgetter("status.state.phase"), style=lambda job: _STYLES.get(job.phase, "")),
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
    return View(
        rows=jobs,
        columns=columns if namespaces else columns[1:],
        name=lambda job: f"job/{job.name}",
        data=lambda: {"items": [item(job, cause_of(job.key)) for job in jobs]},
        warnings=warnings,
    )

"""The list of jobs."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, partial
from operator import attrgetter
from typing import NamedTuple

from msgspec import to_builtins

from vcctl.analysis import job_progress, job_summary
from vcctl.analysis.job_summary import POD_PHASES, Summary
from vcctl.objects import clock, keys
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB, Job
from vcctl.sentences import Text
from vcctl.views.render import cells
from vcctl.views.render.view import Column, View

Causes = Mapping[tuple[str, str], str]
"""The code of the first cause, by a job's namespace and label."""
Brief = Mapping[str, object]
"""A failure's `reason`, `cause` and `pod`."""
_STYLES = {"Running": "green", "Pending": "yellow", "Restarting": "yellow", "Failed": "red", "Terminated": "red"}
HELD = "Held"
"""Shown in place of the phase of a job that a hold has stopped. Volcano calls one with no replicas Running."""
_HOLD = keys.OURS + "hold"


class ShownHold(NamedTuple):
    stops: bool
    cell: str
    outlook: Text
    item: dict[str, object]


Holds = Mapping[tuple[AnyKind, tuple[str, str]], ShownHold]
"""By a job's kind, and its namespace and name."""


def holds_on(rows: Iterable[Summary], now: float) -> Holds:
    marked = defaultdict[AnyKind, list[Object]](list)
    for row in rows:
        if _HOLD in row.job.metadata.annotations:
            marked[row.kind].append(row.job)
    if not marked:
        return {}
    from vcctl.analysis.holds import status as hold_status  # late: most lists have no hold, and start faster without it
    from vcctl.views import hold_cells

    return {
        (kind, key): ShownHold(
            hold_status.stops(hold.found), hold_cells.cell(hold), hold.outlook, hold_cells.item(hold)
        )
        for kind, jobs in marked.items()
        for key, hold in hold_status.on(kind, jobs, now).items()
    }


def hold_on(row: Summary, holds: Holds) -> ShownHold | None:
    return holds.get((row.kind, row.job.key)) if holds else None


def phase(row: Summary, holds: Holds) -> str:
    return HELD if (hold := hold_on(row, holds)) and hold.stops else row.phase


def is_pending(row: Summary, holds: Holds) -> bool:
    """Whether there is a cause to look for."""
    if phase(row, holds) in ("", "Pending", HELD):
        return True
    if isinstance(row.job, Job):
        return row.phase == "Running" and not job_progress.runs(row.job)
    # An operator calls a job Running for one pod, and does not take that back when the pods are gone.
    return row.phase in ("Running", "Restarting") and bool(row.pending or row.running == 0)


def shows_failure(row: Summary) -> bool:
    """Whether the row alone gives a reason to look for one. A crash loop does not show in it."""
    return row.phase in ("Failed", "Restarting", "Terminated") or bool(row.failed and row.phase != "Completed")


def may_crash_loop(row: Summary) -> bool:
    """Only its pods can tell."""
    tasks = row.job.spec.tasks if isinstance(row.job, Job) else None
    return row.phase == "Running" and (tasks is None or any(t.template.spec.restart_policy != "Never" for t in tasks))


def label(row: Summary) -> str:
    if row.kind is JOB:
        return f"job/{row.job.name}"
    from vcctl.objects import ownership  # late, as it loads the table of workloads

    return ownership.label(row.kind, row.job.name)


def kind_name(kind: AnyKind) -> str:
    """Two kinds are named Job. This is also a spelling that `--kind` takes."""
    return "Job.batch" if kind.group == "batch" else kind.name


@lru_cache(maxsize=4096)
def _local_date(minute: str) -> str | None:
    moment = clock.moment(minute + ":00Z")
    return None if moment is None else time.strftime("%Y-%m-%d", time.localtime(moment))


def _creation(row: Summary) -> str | None:
    return _local_date((row.job.metadata.creation_timestamp or "")[:16])


def item(row: Summary, holds: Holds, cause: str | None = None, failure: Brief | None = None) -> dict[str, object]:
    job, minimum = row.job, row.minimum
    if isinstance(job, Job):
        minimum = job.spec.min_available or sum(task.minimum for task in job.spec.tasks)
    return {
        "name": job.name,
        "namespace": job.namespace,
        "kind": row.kind.name,
        "apiVersion": row.kind.api_version,
        "created": job.metadata.creation_timestamp,
        "phase": row.phase or None,
        "type": row.type,
        "queue": row.queue,
        "scheduler": row.scheduler,
        "replicas": row.replicas,
        "minAvailable": minimum,
        "pods": {key: getattr(row, key) for key in POD_PHASES},
        "retryCount": row.retries,
        "gpus": row.gpus,
        "cause": cause,
        "failure": failure,
        "hold": hold.item if (hold := hold_on(row, holds)) else None,
    }


def of_jobs(jobs: Iterable[tuple[AnyKind, Object]], now: float) -> View[Summary]:
    """As far as the jobs alone tell."""
    rows = [job_summary.of(kind, job, to_builtins(job), Snapshot({}, now=now)) for kind, job in jobs]
    return listing(rows, holds_on(rows, now), now)


def listing(
    rows: Sequence[Summary],
    holds: Holds,
    now: float,
    *,
    namespaces: bool = False,
    causes: Causes | None = None,
    failures: Mapping[tuple[str, str], Brief] | None = None,
    warnings: Sequence[Text] = (),
) -> View[Summary]:
    """Go vcctl's columns, in its order, and then ours. Hold is last, as its cell has spaces."""
    has_others = any(row.kind is not JOB for row in rows)

    def cause_of(row: Summary) -> str | None:
        waits = causes.get((row.job.namespace, label(row))) if causes else None
        return waits or (str(failure["cause"]) if causes is not None and (failure := failure_of(row)) else None)

    def failure_of(row: Summary) -> Brief | None:
        return failures.get((row.job.namespace, label(row))) if failures else None

    def figure(header: str, field: str, *, wide: bool = False) -> Column[Summary]:
        value = attrgetter(field)
        is_dropped = field in ("succeeded", "failed")  # by every Job that ends, so a long word would widen each list
        lacking = "?" if is_dropped else cells.UNKNOWN
        cell = (lambda row: lacking if (known := value(row)) is None else known) if has_others or is_dropped else value
        return Column(header, cell, wide=wide, order=value)

    @lru_cache(maxsize=4096)
    def age(stamp: str | None) -> str:
        return cells.age(clock.moment(stamp), now)

    phase_of = partial(phase, holds=holds) if holds else attrgetter("phase")
    columns: list[Column[Summary]] = [
        Column("Namespace", attrgetter("job.metadata.namespace")),
        Column("Name", attrgetter("job.metadata.name")),
        Column("Creation", _creation, order=attrgetter("job.created")),
        Column("Phase", phase_of, style=lambda row: _STYLES.get(phase_of(row), "")),
        Column("JobType", attrgetter("type")),
        figure("Replicas", "replicas"),
        Column("Min", attrgetter("minimum")),
        *(figure(each.title(), each) for each in POD_PHASES),
        Column("RetryCount", attrgetter("retries")),
        Column("Queue", attrgetter("queue"), wide=True),
        figure("GPUs", "gpus", wide=True),
        Column("Cause", cause_of, wide=causes is None),
        Column(
            "Age",
            lambda row: age(row.job.metadata.creation_timestamp),
            order=lambda row: cells.seconds(row.job.created, now),
        ),
        Column("Kind", lambda row: kind_name(row.kind)),
    ]
    if failures:
        columns.append(Column("Reason", lambda row: (failure_of(row) or {}).get("reason"), wide=causes is not None))
    if holds:
        columns.append(Column("Hold", lambda row: hold.cell if (hold := hold_on(row, holds)) else None))
    return View(
        rows=rows,
        columns=columns if namespaces else columns[1:],
        name=label,
        data=lambda: {"items": [item(row, holds, cause_of(row), failure_of(row)) for row in rows]},
        warnings=warnings,
    )

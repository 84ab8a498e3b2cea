"""GPU-hours that jobs have lately lost to evictions and failures."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from vcctl.analysis.eviction import aftermath, history, incidents
from vcctl.analysis.eviction import work as works
from vcctl.analysis.eviction.aftermath import REACTION_SECONDS
from vcctl.analysis.eviction.incidents import CYCLE_SECONDS, SAME_SECONDS
from vcctl.analysis.eviction.work import Work
from vcctl.analysis.usage import jobs
from vcctl.analysis.usage.jobs import Identity
from vcctl.objects import clock
from vcctl.objects.kubernetes.core import EVENT
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.quantity import UNIT
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored.series import EVICTION, FAILURE
from vcctl.objects.volcano.jobs import JOB

KEPT_SECONDS = 900.0
"""For how long a loss is served: longer than any scrape interval, and shorter than an Event's life."""


class Loss(Struct):
    job: Identity
    reason: str
    time: float
    gpu_hours: float | None


class Ledger:
    """Remembers losses, since a pod that would tell their cost is often gone before the next scrape."""

    def __init__(self, keys: Sequence[str] = ()) -> None:
        self._keys, self._losses = keys, list[Loss]()

    def recent(self, snapshot: Snapshot) -> list[Loss]:
        seen = [*self._losses, *_evictions(snapshot, self._keys), *_failures(snapshot, self._keys)]
        self._losses = distinct(each for each in seen if each.time >= snapshot.now - KEPT_SECONDS)
        return self._losses


def distinct(losses: Iterable[Loss]) -> list[Loss]:
    """Each loss once, with its largest cost. Its traces differ in time, and an evicted job's other pods fail too."""
    latest, found = dict[tuple[str, str], Loss](), list[Loss]()
    for loss in sorted(losses, key=lambda each: (each.time - CYCLE_SECONDS * (each.reason == EVICTION), each.reason)):
        old = latest.get((loss.job.namespace, loss.job.workload))
        if old and loss.reason == EVICTION:
            is_same = old.reason == EVICTION and loss.time - old.time <= CYCLE_SECONDS
        else:
            is_same = old is not None and loss.time - old.time <= (
                REACTION_SECONDS if old.reason == EVICTION else SAME_SECONDS
            )
        if not (old and is_same):
            found.append(new := Loss(loss.job, loss.reason, loss.time, loss.gpu_hours))
            latest[loss.job.namespace, loss.job.workload] = new
        elif loss.gpu_hours is not None:
            old.gpu_hours = max(old.gpu_hours or 0, loss.gpu_hours)
    return found


def _evictions(snapshot: Snapshot, keys: Sequence[str]) -> Iterator[Loss]:
    for found in snapshot.derived(history.every):
        job = jobs.identity(snapshot, found.work, keys)
        yield from (Loss(job, EVICTION, each.time, each.gpu_hours) for each in found.incidents if each.time)


def _failures(snapshot: Snapshot, keys: Sequence[str]) -> Iterator[Loss]:
    """A job that stops loses the work of all its pods. Otherwise only the runs that failed are lost."""
    runs = defaultdict[Work, list[tuple[float, float]]](list)
    for pod in snapshot.all(POD):
        for start, end in _failed_runs(pod):
            if end >= snapshot.now - KEPT_SECONDS and (gpus := works.gpus(snapshot, pod) / UNIT):
                work = works.of(snapshot, pod)
                runs[work].append((end, gpus * max(end - max(start, work.checkpoint(end) or 0), 0) / 3600))
    for work, ended in runs.items():
        job, losses = jobs.identity(snapshot, work, keys), list[Loss]()
        for end, hours in sorted(ended):
            if not losses or end - losses[-1].time > SAME_SECONDS:
                losses.append(Loss(job, FAILURE, end, 0))
            losses[-1].gpu_hours = (losses[-1].gpu_hours or 0) + hours
        yield from losses
    # Without Events, a restart after an eviction would look the same.
    troubled = (job for job in snapshot.all(JOB) if job.status.retry_count or job.phase == "Failed")
    for work in dict.fromkeys([*runs, *(works.of(snapshot, j) for j in troubled if snapshot.sees(EVENT, j.namespace))]):
        yield from _stops(snapshot, work, keys)


def _stops(snapshot: Snapshot, work: Work, keys: Sequence[str]) -> Iterator[Loss]:
    changes, policies = aftermath.phases(work), [*work.job.spec.policies] if work.job else []
    policies += (policy for task in (work.job.spec.tasks if work.job else ()) for policy in task.policies)
    is_narrow = any(each.action in aftermath.NARROW_RESTARTS for each in policies)
    for at, phase in changes:
        is_stop = phase == "Failed" or (phase == "Restarting" and not is_narrow and work.job is not None)
        if is_stop and at >= snapshot.now - KEPT_SECONDS and (since := aftermath.running_since(work, at)):
            hours = aftermath.whole_gpus(work) * max(at - max(since, work.checkpoint(at) or 0), 0) / 3600
            yield from [Loss(jobs.identity(snapshot, work, keys), FAILURE, at, hours)] if hours else ()


def _failed_runs(pod: Pod) -> Iterator[tuple[float, float]]:
    """The start and end of its last run that ended in an error, unless the pod was stopped from outside."""
    if pod.status.phase != "Failed" and not any(each.restart_count for each in pod.status.container_statuses):
        return
    ends = (c.state.terminated or c.last_state.terminated for c in pod.status.container_statuses)
    times = [
        (clock.moment(end.finished_at) or 0, clock.moment(end.started_at) or 0) for end in ends if end and end.exit_code
    ]
    if times and not incidents.from_pod(pod):
        end, start = max(times)
        deleted = clock.moment(pod.metadata.deletion_timestamp)
        if start and not (deleted and end >= deleted - pod.spec.termination_grace_period_seconds):
            yield start, end

"""What the objects themselves record about a wait: since when, for what, and the scheduler's last word."""

from collections import Counter
from collections.abc import Iterable, Sequence

from vcctl.objects import clock, ownership
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.meta import Object
from vcctl.objects.quantity import Amounts
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import waited
from vcctl.objects.volcano.jobs import Job
from vcctl.objects.volcano.scheduling import PodGroup
from vcctl.scheduler.api.gangs import PENDING, RELEASING, Gang

_RAN = ("Running", "Aborted")
_COMING_BACK = 120.0
"""Seconds after a release within which a controller is taken to have made the job's podgroup and pods again."""


def of_job(job: Job) -> float | None:
    return _across_hold(job, _of_job(job))


def of_gang(gang: Gang, snapshot: Snapshot | None = None) -> float | None:
    """Only with the `snapshot` is the wait of an operator's job followed across a hold."""
    since = _of_gang(gang)
    if gang.has_started:
        return since
    if gang.job:
        return _across_hold(gang.job, since)
    for link in ownership.chain(snapshot, gang.group) if snapshot else ():
        since = _across_hold(link.found, since) if link.found else since
    return since


def last_ran(job: Job) -> str:
    """The controller stamps the condition of a Job's phase anew whenever its status changes."""
    return max((c.last_transition_time or "" for c in job.status.conditions if c.status in _RAN), default="")


def _across_hold(owner: Object, since: float | None) -> float | None:
    """A wait that a hold interrupted goes on from where it was, unless the job has run since. Time held is left out."""
    record = waited.on(owner)
    if not record or not (released := clock.moment(record.released)):
        return since
    has_not_run = isinstance(owner, Job) and record.last_ran and last_ran(owner) == record.last_ran
    return released - record.seconds if has_not_run or (since or 0) <= released + _COMING_BACK else since


def _of_job(job: Job) -> float | None:
    """When it last left the phase Running, or else its creation. A restart or a new pod does not reset that."""
    since = job.created
    for earlier, later in zip(job.status.conditions, job.status.conditions[1:], strict=False):
        if earlier.status in _RAN:
            since = clock.moment(later.last_transition_time) or since
    return since


def _of_gang(gang: Gang) -> float | None:
    """A gang that has never run has waited since its podgroup was created, however often its pods were replaced."""
    if gang.job and gang.job.phase != "Running":
        return _of_job(gang.job)
    conditions = {condition.type: condition for condition in gang.group.status.conditions}
    leaving = [task.pod for task in gang.having(RELEASING) if task.pod.node]
    if "Scheduled" not in conditions and not gang.bound and not leaving:
        return gang.group.created
    times = [task.pod.created for task in gang.having(PENDING)]
    if not gang.has_started and "Unschedulable" in conditions:
        lost, ran = (
            clock.moment(conditions[k].last_transition_time) if k in conditions else 0
            for k in ("Unschedulable", "Scheduled")
        )
        times += [lost] if (lost or 0) >= (ran or 0) else []
    return min(filter(None, times), default=_stopped(gang, leaving))


def _stopped(gang: Gang, leaving: Iterable[Pod]) -> float | None:
    """When a gang that has no new pods yet lost its old ones. Its podgroup may be days older."""
    told = (
        (clock.moment(p.metadata.deletion_timestamp) or 0) - p.spec.termination_grace_period_seconds for p in leaving
    )
    ran = clock.moment(last_ran(gang.job)) if gang.job else None
    return max(filter(None, (*told, ran, gang.group.created)), default=None)


def message(pods: Iterable[Pod], group: PodGroup | None = None) -> str | None:
    """The most telling thing that a scheduler wrote: a pod's fit error if there is one."""
    said = [c.message for pod in pods if (c := pod.condition("PodScheduled")) and c.status == "False" and c.message]
    said += (c.message for c in (group.status.conditions if group else ()) if c.type == "Unschedulable" and c.message)
    return min(said, key=lambda text: not text.startswith("0/"), default=None)


def shapes(requests: Sequence[Amounts]) -> list[tuple[int, Amounts]]:
    counts = Counter(tuple(sorted(request.items())) for request in requests)
    return [(count, dict(request)) for request, count in counts.items()]

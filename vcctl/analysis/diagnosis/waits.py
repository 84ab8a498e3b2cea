"""What the objects themselves record about a wait: since when, for what, and the scheduler's last word."""

from collections import Counter
from collections.abc import Iterable, Sequence

from vcctl.objects import clock
from vcctl.objects.jobs import Job
from vcctl.objects.pods import Pod
from vcctl.objects.quantity import Amounts
from vcctl.objects.volcano import PodGroup
from vcctl.scheduler.gangs import PENDING, Gang


def of_job(job: Job) -> float | None:
    """When it last left the phase Running, or else its creation. A restart or a new pod does not reset that."""
    since = job.created
    for earlier, later in zip(job.status.conditions, job.status.conditions[1:], strict=False):
        if earlier.status in ("Running", "Aborted"):
            since = clock.moment(later.last_transition_time) or since
    return since


def of_gang(gang: Gang) -> float | None:
    """A gang that has never run has waited since its podgroup was created, however often its pods were replaced."""
    if gang.job and gang.job.phase != "Running":
        return of_job(gang.job)
    conditions = {condition.type: condition for condition in gang.group.status.conditions}
    if "Scheduled" not in conditions and not gang.bound:
        return gang.group.created
    times = [task.pod.created for task in gang.having(PENDING)]
    if not gang.has_started and "Unschedulable" in conditions:
        lost, ran = (
            clock.moment(conditions[k].last_transition_time) if k in conditions else 0
            for k in ("Unschedulable", "Scheduled")
        )
        times += [lost] if (lost or 0) >= (ran or 0) else []
    return min(filter(None, times), default=gang.group.created)


def message(pods: Iterable[Pod], group: PodGroup | None = None) -> str | None:
    """The most telling thing that a scheduler wrote: a pod's fit error if there is one."""
    said = [c.message for pod in pods if (c := pod.condition("PodScheduled")) and c.status == "False" and c.message]
    said += (c.message for c in (group.status.conditions if group else ()) if c.type == "Unschedulable" and c.message)
    return min(said, key=lambda text: not text.startswith("0/"), default=None)


def shapes(requests: Sequence[Amounts]) -> list[tuple[int, Amounts]]:
    counts = Counter(tuple(sorted(request.items())) for request in requests)
    return [(count, dict(request)) for request, count in counts.items()]

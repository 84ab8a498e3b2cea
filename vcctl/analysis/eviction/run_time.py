"""Whether a job ends by itself, and when it says that it will."""

from contextlib import suppress

from vcctl.analysis.eviction import protection
from vcctl.analysis.eviction.work import Work
from vcctl.objects import clock
from vcctl.objects.kubernetes.owners import Owner
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.meta import Object
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import Job
from vcctl.scheduler.controllers import operators


def never_ends(snapshot: Snapshot, work: Work, pod: Pod) -> bool:
    """Beside services, that is a job whose containers are all restarted whenever they exit."""
    if protection.belongs_to_node(pod) or operators.never_ends(snapshot, pod):
        return True
    is_ended_from_outside = bool(work.entry and work.entry.parts) or _declared(work, pod) is not None
    return not is_ended_from_outside and all(each.spec.restart_policy == "Always" for each in work.placed or [pod])


def elapsed(snapshot: Snapshot, pod: Pod) -> float:
    return max(snapshot.now - (pod.started or snapshot.now), 0.0) if pod.node else 0.0


def remaining(snapshot: Snapshot, work: Work, pod: Pod) -> float | None:
    """Seconds until the pod's declared end. None if it has none, or has outlived it."""
    limit = _declared(work, pod)
    return left if limit is not None and (left := limit - elapsed(snapshot, pod)) > 0 else None


def _declared(work: Work, pod: Pod) -> float | None:
    return declared(work.owner.found if work.owner else None, pod)


def declared(owner: Object | None, pod: Pod) -> float | None:
    """The shortest run time that the pod or its job states."""
    limits: list[float | None] = [pod.spec.active_deadline_seconds]
    if isinstance(owner, Owner):
        limits.append(owner.deadline)
    elif isinstance(owner, Job) and owner.spec.running_estimate:
        with suppress(ValueError):
            limits.append(clock.duration(owner.spec.running_estimate))
    return min(filter(None, limits), default=None)

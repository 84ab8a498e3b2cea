"""One eviction, and how to read it from the traces that it leaves: Events, pod conditions and pod statuses."""

from collections.abc import Collection, Sequence

from msgspec import Struct

from vcctl.objects import clock
from vcctl.objects.kubernetes.core import Event
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.quantity import Amounts
from vcctl.objects.stored import evictions
from vcctl.objects.volcano.jobs import JOB

SAME_SECONDS = 60.0
CYCLE_SECONDS = 3.0
"""A scheduler carries out the decisions of one cycle within this time."""
VOLCANO, _KUBERNETES = "Volcano's scheduler", "Kubernetes' scheduler"
_BY_EVENT = {
    "Evict": VOLCANO,
    "Preempted": _KUBERNETES,
    "TaintManagerEviction": "a NoExecute taint",
    "ScaleDown": "the cluster autoscaler",
    "Descheduled": "the descheduler",
    "evictPodSuccess": "Koordinator",
    "Evicted": "the kubelet",
}
_BY_CONDITION = {
    "EvictionByEvictionAPI": "a client of the Eviction API, such as kubectl drain",
    "PreemptionByScheduler": "a scheduler",
    "DeletionByTaintManager": "a NoExecute taint",
    "DeletionByPodGC": "Kubernetes, as its node was gone",
    "TerminationByKubelet": "the kubelet",
}
PREEMPTED = "preempted for a job of higher priority in its queue"
RECLAIMED = "its resources were reclaimed for another queue"
_VOLCANO_WHY = {"preempt": PREEMPTED, "reclaim": RECLAIMED}


class Remark(Struct, frozen=True):
    code: str
    message: str


class Incident(Struct, kw_only=True, eq=False):
    time: float | None
    by: str
    through: str = ""
    reason: str = ""
    beneficiary: str = ""
    """As vcctl recorded it."""
    likely_for: Sequence[tuple[str, str]] = ()
    """The namespace and target of the jobs to which Volcano promised a node at that moment."""
    pods: dict[str, str] = {}
    """Their names and UIDs."""
    nodes: Collection[str] = ()
    taken: Amounts = {}
    """What the job lost, as far as that is known. After a restart it is all that the job had."""
    gpu_hours: float | None = None
    estimated: bool = False
    consequence: str = ""
    remarks: list[Remark] = []


def noted(event: Event, note: evictions.Note) -> Incident:
    return Incident(
        time=event.time,
        by=note.by,
        through="vcctl preempt" if note.beneficiary else "vcctl",
        reason=note.reason,
        beneficiary=note.beneficiary,
        gpu_hours=note.gpu_hours,
        consequence=note.consequence,
    )


def from_event(event: Event) -> Incident | None:
    if event.reason == "CommandIssued" and any(action in event.message for action in ("AbortJob", "RestartJob")):
        return Incident(time=event.time, by="a Volcano Command, whose sender is not recorded", reason=event.message)
    by, reason, subject = _BY_EVENT.get(event.reason), event.message, event.involved_object
    if not by or reason.startswith("Cancelling") or subject.kind not in ("Pod", "PodGroup"):
        return None
    if by == VOLCANO:
        reason = _volcano_why(reason)
    elif event.reason == "Evicted" and (source := event.source.component or event.reporting_component) != "kubelet":
        by = source or "an unnamed component"
    if subject.kind == "Pod":  # a pod is evicted once, however often that is reported
        return Incident(time=first_time(event), by=by, reason=reason, pods={subject.name: subject.uid})
    return Incident(time=event.time, by=by, reason=reason)


def from_pod(pod: Pod) -> Incident | None:
    if not (pod.is_terminating or pod.status.phase in ("Succeeded", "Failed") or pod.status.reason):
        return None
    pods, ready = {pod.name: pod.uid}, pod.condition("Ready")
    if ready and ready.reason == "Evict":
        time = clock.moment(ready.last_transition_time)
        return Incident(time=time, by=VOLCANO, reason=_volcano_why(ready.message), pods=pods)
    mark = pod.condition("DisruptionTarget")
    if mark and mark.status == "True" and (pod.is_terminating or pod.is_finished):
        by = VOLCANO if mark.message.startswith("volcano:") else _BY_CONDITION.get(mark.reason, mark.reason)
        reason = pod.status.message or mark.message
        return Incident(time=clock.moment(mark.last_transition_time), by=by, reason=reason, pods=pods)
    if pod.status.reason == "Evicted":
        ends = (state.state.terminated for state in pod.status.container_statuses)
        time = max(filter(None, (clock.moment(end.finished_at) for end in ends if end)), default=None)
        return Incident(time=time, by="the kubelet", reason=pod.status.message, pods=pods)
    return None


def _volcano_why(message: str) -> str:
    return next((said for action, said in _VOLCANO_WHY.items() if message.endswith(action)), message)


def first_time(event: Event) -> float:
    return min(clock.moment(event.first_timestamp) or event.time, event.time)


def joined(traces: Sequence[Incident]) -> list[Incident]:
    """One decision leaves a trace on each pod. A pod's name that comes again belongs to a further decision."""
    found, latest = list[Incident](), dict[tuple[str, str], Incident]()
    for new in sorted(traces, key=lambda each: (each.time or 0.0, not each.pods)):
        old = latest.get((new.by, new.reason))
        within = CYCLE_SECONDS if new.by in (VOLCANO, _KUBERNETES) else SAME_SECONDS
        if old and (new.time or 0) - (old.time or 0) <= within and old.pods.keys().isdisjoint(new.pods):
            old.pods |= new.pods
        else:
            found.append(new)
            latest[new.by, new.reason] = new
    return found


def without_own_aborts(events: Sequence[Event]) -> list[Event]:
    """Volcano's controller reports every Command, so an abort by vcctl leaves a second Event that names nobody."""
    aborts = [event for event in events if event.reason == "CommandIssued" and "AbortJob" in event.message]
    own = set()
    for event in events if aborts else ():
        if event.involved_object.kind == JOB.name and (note := evictions.note_on(event)) and note.lever == "abort":
            apart, name = min((abs(each.time - event.time), each.name) for each in aborts)
            if apart <= SAME_SECONDS:
                own.add(name)
    return [event for event in events if event.name not in own]

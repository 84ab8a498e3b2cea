"""Who evicted a job, from the traces that evictions leave: Events, pod conditions and pod statuses.

No object records an eviction for good. Events expire, by default after an hour, and a plain delete leaves none.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence

from msgspec import Struct

from vcctl.errors import NotFound
from vcctl.objects import clock, ownership, resources
from vcctl.objects.kubernetes import pods
from vcctl.objects.kubernetes.core import EVENT, Event
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.ownership import Target
from vcctl.objects.quantity import UNIT
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import evictions, holds
from vcctl.objects.stored.holds import Found
from vcctl.objects.volcano.jobs import JOB, Job

_SAME_SECONDS = 60.0
_VOLCANO = "Volcano's scheduler"
_BY_EVENT = {
    "Evict": _VOLCANO,
    "Preempted": "Kubernetes' scheduler",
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
_VOLCANO_WHY = {
    "preempt": "preempted for a job of higher priority in its queue; Volcano does not record which",
    "reclaim": "its resources were reclaimed for another queue; Volcano does not record which",
}
_STOPS = ("Restarting", "Aborting", "Terminating", "Failed")


class Incident(Struct, kw_only=True):
    time: float | None
    by: str
    through: str = ""
    reason: str = ""
    beneficiary: str = ""
    pods: list[str] = []
    gpu_hours: float | None = None
    estimated: bool = False
    consequence: str = ""


class History(Struct):
    label: str
    namespace: str
    incidents: Sequence[Incident]
    """The newest first."""
    job: Job | None
    holds: Sequence[Found]
    warnings: Sequence[str]


def of(snapshot: Snapshot, text: str, namespace: str) -> History:
    events = sorted((e for e in snapshot.all(EVENT) if e.namespace == namespace), key=lambda event: event.time)
    target = _resolve(snapshot, text, namespace, events)
    job, concerns = next(iter(target.jobs), None), _concerns(snapshot, target)
    ours, others, told = dict[str, Incident](), list[Incident](), set[str]()
    cancelled = {(n.run, e.involved_object.uid) for e in events if (n := evictions.note_on(e)) and n.cancelled}
    for event in _without_own_aborts(list(filter(concerns, events)), cancelled):
        subject, note = event.involved_object, evictions.note_on(event)
        names = [subject.name] if subject.kind == "Pod" else []
        if note and (note.run, subject.uid) in cancelled:
            continue
        if note:
            ours.setdefault(note.run, _noted(event, note)).pods += names
        elif subject.uid not in told and (incident := _from_event(event, names)):
            _add(others, incident)
        else:
            continue
        if names and subject.uid:
            told.add(subject.uid)
    for pod in target.pods:
        if pod.uid not in told and (incident := _from_pod(pod)):
            _add(others, incident)
    for incident in others:
        _price(incident, target, job)
    incidents = sorted([*ours.values(), *others], key=lambda each: -(each.time or 0.0))
    held = [hold for hold in holds.found(snapshot) if (hold.subject.namespace, hold.label) == (namespace, target.label)]
    return History(target.label, namespace, incidents, job, held, snapshot.warnings(EVENT, POD, JOB))


def _resolve(snapshot: Snapshot, text: str, namespace: str, events: Sequence[Event]) -> Target:
    """What was evicted may be gone, and known only from its Events."""
    try:
        return ownership.resolve(snapshot, text, namespace)
    except NotFound:
        for event in events:
            note, subject = evictions.note_on(event), event.involved_object
            for label in (f"{subject.kind.lower()}/{subject.name}", note.target if note else ""):
                if label and text in (label, label.partition("/")[2]):
                    return Target(label, namespace)
        raise


def _concerns(snapshot: Snapshot, target: Target) -> Callable[[Event], bool]:
    members = [*target.pods, *(p for g in target.groups if not target.pods for p in ownership.members(snapshot, g))]
    labels = {target.label, *(f"pod/{pod.name}" for pod in members)}
    groups = {group.name for group in target.groups} | {name for job in target.jobs for name in job.group_names}
    single = target.label.startswith("pod/")
    if not single:
        labels |= {f"podgroup/{name}" for name in groups}
    # Pods that are gone are recognised by how their controller names them.
    stems = [rf"{re.escape(job.name)}-{re.escape(task.name)}-\d+" for job in target.jobs for task in job.spec.tasks]
    owners = {pod.controller.name for pod in members if pod.controller and pod.controller.kind == "ReplicaSet"}
    pattern = re.compile("|".join(stems + [rf"{re.escape(name)}-[a-z0-9]{{5}}" for name in owners if not single]))
    born = min((job.created or 0.0 for job in target.jobs), default=0.0)

    def concerns(event: Event) -> bool:
        subject, note = event.involved_object, evictions.note_on(event)
        named = f"{subject.kind.lower()}/{subject.name}" in labels or (note is not None and note.target == target.label)
        return event.time >= born and (named or (subject.kind == "Pod" and bool(pattern.fullmatch(subject.name))))

    return concerns


def _without_own_aborts(events: Sequence[Event], cancelled: Collection[tuple[str, str]]) -> list[Event]:
    """Volcano's controller reports every Command, so an abort by vcctl leaves a second Event that names nobody."""
    aborts = [event for event in events if event.reason == "CommandIssued" and "AbortJob" in event.message]
    notes = ((event, evictions.note_on(event)) for event in events if event.involved_object.kind == JOB.name)
    own = set()
    for event, note in notes:
        if aborts and note and note.lever == "abort" and (note.run, event.involved_object.uid) not in cancelled:
            apart, name = min((abs(each.time - event.time), each.name) for each in aborts)
            if apart <= _SAME_SECONDS:
                own.add(name)
    return [event for event in events if event.name not in own]


def _noted(event: Event, note: evictions.Note) -> Incident:
    return Incident(
        time=event.time,
        by=note.by,
        through="vcctl preempt" if note.beneficiary else "vcctl",
        reason=note.reason,
        beneficiary=note.beneficiary,
        gpu_hours=note.gpu_hours,
        consequence=note.consequence,
    )


def _from_event(event: Event, names: list[str]) -> Incident | None:
    if event.reason == "CommandIssued" and any(action in event.message for action in ("AbortJob", "RestartJob")):
        return Incident(time=event.time, by="a Volcano Command, whose sender is not recorded", reason=event.message)
    by, reason = _BY_EVENT.get(event.reason), event.message
    if not by or reason.startswith("Cancelling") or event.involved_object.kind not in ("Pod", "PodGroup"):
        return None
    if by == _VOLCANO:
        reason = next((said for action, said in _VOLCANO_WHY.items() if reason.endswith(action)), reason)
    elif event.reason == "Evicted" and (source := event.source.component or event.reporting_component) != "kubelet":
        by = source or "an unnamed component"
    return Incident(time=event.time, by=by, reason=reason, pods=names)


def _from_pod(pod: Pod) -> Incident | None:
    mark = pod.condition("DisruptionTarget")
    if mark and mark.status == "True" and (pod.is_terminating or pod.is_finished):
        by = _VOLCANO if mark.message.startswith("volcano:") else _BY_CONDITION.get(mark.reason, mark.reason)
        reason = pod.status.message or mark.message
        return Incident(time=clock.moment(mark.last_transition_time), by=by, reason=reason, pods=[pod.name])
    if pod.status.reason == "Evicted":
        ends = (state.state.terminated for state in pod.status.container_statuses)
        time = max(filter(None, (clock.moment(end.finished_at) for end in ends if end)), default=None)
        return Incident(time=time, by="the kubelet", reason=pod.status.message, pods=[pod.name])
    return None


def _add(incidents: list[Incident], new: Incident) -> None:
    """One decision leaves a trace on each pod."""
    for old in incidents[-8:]:
        if (old.by, old.reason) == (new.by, new.reason) and abs((old.time or 0) - (new.time or 0)) <= _SAME_SECONDS:
            old.pods += [name for name in new.pods if name not in old.pods]
            return
    incidents.append(new)


def _price(incident: Incident, target: Target, job: Job | None) -> None:
    """Exactly, while the evicted pods are still there. Else from when the Job last began to run."""
    if (time := incident.time) is None:
        return
    evicted = [p for p in target.pods if p.name in incident.pods and p.started and p.started <= time]
    phases = [(clock.moment(c.last_transition_time) or 0.0, c.status) for c in job.status.conditions] if job else []
    stop = next((phase for at, phase in phases if phase in _STOPS and -1 <= at - time <= 2 * _SAME_SECONDS), "")
    incident.consequence = f"the job's phase became {stop}" if stop else ""
    if evicted and len(evicted) == len(incident.pods) and not stop:
        incident.gpu_hours = sum(_gpus(pod) * (time - (pod.started or time)) for pod in evicted) / 3600
    elif job and (stop or incident.pods) and (since := _running_since(phases, time)) is not None:
        gpus = sum(each for name, each in _pods_of(job) if stop or name in incident.pods)
        incident.gpu_hours, incident.estimated = gpus * (time - since) / 3600, True


def _gpus(pod: Pod) -> float:
    return resources.gpus(pod.requests) / UNIT


def _pods_of(job: Job) -> Iterator[tuple[str, float]]:
    for task in job.spec.tasks:
        gpus = resources.gpus(pods.requests(task.template.spec)) / UNIT
        yield from ((f"{job.name}-{task.name}-{index}", gpus) for index in range(task.replicas))


def _running_since(phases: Sequence[tuple[float, str]], time: float) -> float | None:
    since = None
    for at, phase in phases:
        if at < time - 1:
            since = (since or at) if phase == "Running" else None
    return since

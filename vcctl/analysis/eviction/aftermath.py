"""What a past eviction did to its job: the policy that fired, and the GPU-hours that were lost."""

from collections.abc import Iterator, Mapping, Sequence

from vcctl.analysis.eviction import attribution
from vcctl.analysis.eviction import work as works
from vcctl.analysis.eviction.incidents import SAME_SECONDS, Incident
from vcctl.analysis.eviction.work import Work
from vcctl.objects import clock, quantity, resources
from vcctl.objects.kubernetes import pods
from vcctl.objects.kubernetes.core import EVENT
from vcctl.objects.kubernetes.owners import Owner
from vcctl.objects.quantity import UNIT, Amounts
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import Job, Policy

REACTION_SECONDS = 2 * SAME_SECONDS
"""A controller reacts when the pod has ended, which takes its grace period."""
NARROW_RESTARTS = ("RestartTask", "RestartPartition", "RestartPod")
_ACTIONS = {
    "Restarting": ("RestartJob", *NARROW_RESTARTS),
    "Aborting": ("AbortJob",),
    "Terminating": ("TerminateJob",),
    "Completing": ("CompleteJob",),
    "Failed": (),
}
"""The phases in which a job has stopped, and the actions of a Volcano Job's policies that lead to each."""
_TRIGGERS = {
    "PodFailed": "exited with an error",
    "TaskFailed": "exited with an error",
    "TaskCompleted": "exited with 0",
}


def fill(snapshot: Snapshot, work: Work, incident: Incident, until: float) -> None:
    """What happened from `until` on belongs to the next eviction."""
    if (time := incident.time) is None:
        return
    placed = snapshot.derived(_placements)
    present = {pod.uid: pod for pod in work.pods if pod.uid in incident.pods.values()}
    incident.nodes = {pod.node for pod in present.values()} | {
        placed[u][1] for u in incident.pods.values() if u in placed
    }
    if incident.through:  # vcctl has recorded the rest
        return
    changes = phases(work)
    stop = next(
        (phase for at, phase in changes if phase in _ACTIONS and -1 <= at - time <= REACTION_SECONDS and at < until), ""
    )
    fired = _fired(work.job, incident, stop) if work.job and incident.pods else None
    if stop:
        became = f"the job's phase became {stop}"
        incident.consequence = f"{became}: {_why(work.job, incident, fired)}" if work.job and fired else became
    is_whole = bool(stop) and not (fired and fired.action in NARROW_RESTARTS)
    sizes = dict(_sizes(work))
    names = (sizes.keys() | incident.pods.keys()) if is_whole else incident.pods.keys()
    since, checkpoint = running_since(changes, time), work.checkpoint(time) or 0.0
    hours, is_known = 0.0, bool(names)
    for name in names:
        uid = incident.pods.get(name, "")
        model = present.get(uid) or attribution.like(work, name)
        size = model.requests if model else sizes.get(name)
        started = (present[uid].started if uid in present else None) or (placed[uid][0] if uid in placed else since)
        incident.estimated |= uid not in present
        incident.taken = quantity.total([incident.taken, size or {}])
        gpus = works.gpus(snapshot, model) if model else resources.gpus(size or {})
        is_known &= size is not None and (started is not None or not gpus)
        hours += gpus / UNIT * max(time - max(started or time, checkpoint), 0) / 3600
    incident.gpu_hours, incident.estimated = hours if is_known else None, incident.estimated and is_known


def phases(work: Work) -> list[tuple[float, str]]:
    """When the job entered which phase, as far as its conditions tell. The oldest first."""
    job = work.owner.found if work.owner else None
    if isinstance(job, Job):
        return [(clock.moment(c.last_transition_time) or 0.0, c.status) for c in job.status.conditions]
    conditions = job.status.conditions if isinstance(job, Owner) else ()
    true = (c for c in conditions if c.status == "True" and c.type in ("Running", "Restarting", "Failed"))
    return sorted((clock.moment(c.last_transition_time) or 0.0, c.type) for c in true)


def running_since(changes: Sequence[tuple[float, str]], time: float) -> float | None:
    since = None
    for at, phase in changes:
        if at < time - 1:
            since = (since or at) if phase == "Running" else None
    return since


def whole_gpus(work: Work) -> float:
    return sum(resources.gpus(size) for _, size in _sizes(work)) / UNIT


def _sizes(work: Work) -> Iterator[tuple[str, Amounts]]:
    """The names and requests of all its pods."""
    if not (job := work.job):
        yield from ((pod.name, pod.requests) for pod in work.pods if pod.status.phase != "Succeeded")
        return
    for task in job.spec.tasks:
        size = pods.requests(task.template.spec)
        yield from ((f"{job.name}-{task.name}-{index}", size) for index in range(min(task.replicas, 100_000)))


def _placements(snapshot: Snapshot) -> Mapping[str, tuple[float, str]]:
    """By a pod's UID, when and where it was bound."""
    events = (e for e in snapshot.all(EVENT) if e.reason == "Scheduled" and e.involved_object.kind == "Pod")
    return {e.involved_object.uid: (e.time, e.message.rpartition(" ")[2]) for e in events if e.involved_object.uid}


def _policies(job: Job, incident: Incident) -> list[Policy]:
    """Those that hold for the evicted pods, in the order in which the controller tries them."""
    stems = {name.rpartition("-")[0] for name in incident.pods}
    tasks = (task for task in job.spec.tasks if f"{job.name}-{task.name}" in stems)
    return [*(policy for task in tasks for policy in task.policies), *job.spec.policies]


def _events(policy: Policy) -> list[str]:
    return [f"exit code {policy.exit_code}"] if policy.exit_code else list(filter(None, [policy.event, *policy.events]))


def _on_eviction(job: Job, incident: Incident) -> Policy | None:
    return next((each for each in _policies(job, incident) if {"PodEvicted", "*"} & {*_events(each)}), None)


def _fired(job: Job, incident: Incident, stop: str) -> Policy | None:
    """The policy that explains the phase, if only one does."""
    actions, own = _ACTIONS.get(stop, ()), _on_eviction(job, incident)
    if own and own.action in actions:
        return own
    fitting = [
        p for p in _policies(job, incident) if p.action in actions and (p.exit_code or _TRIGGERS.keys() & _events(p))
    ]
    return fitting[0] if len(fitting) == 1 else None


def _why(job: Job, incident: Incident, fired: Policy) -> str:
    def spelt(policy: Policy) -> str:
        return f"{', '.join(_events(policy))} -> {policy.action}"

    own = _on_eviction(job, incident)
    if fired is own:
        return f"its policy {spelt(fired)} fired"
    how = next((_TRIGGERS[event] for event in _events(fired) if event in _TRIGGERS), f"exited with {fired.exit_code}")
    first = f" before {spelt(own)} could" if own else ""
    return f"a pod {how} as it was stopped, so the policy {spelt(fired)} fired{first}"

"""What a past eviction did to its job: the policy that fired, and the GPU-hours that were lost."""

from collections.abc import Iterator, Mapping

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
from vcctl.objects.workloads import volcano
from vcctl.objects.workloads.base import KILLED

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
_EXITS = [*(("PodFailed", code, "an error") for code in KILLED), ("TaskCompleted", None, "0")]
"""The events that a container can raise as it is stopped."""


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
    stop = next(
        (
            phase
            for at, phase in phases(work)
            if phase in _ACTIONS and -1 <= at - time <= REACTION_SECONDS and at < until
        ),
        "",
    )
    action, why = _fired(work.job, incident, stop) if work.job else ("", "")
    if stop:
        incident.consequence = f"the job's phase became {stop}" + (f": {why}" if why else "")
    is_whole = bool(stop) and action not in NARROW_RESTARTS
    sizes = dict(_sizes(work))
    names = (sizes.keys() | incident.pods.keys()) if is_whole else incident.pods.keys()
    bound = [placed[uid][0] for uid in incident.pods.values() if uid in placed]
    since, checkpoint = running_since(work, time) or max(bound, default=None), work.checkpoint(time) or 0.0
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


def running_since(work: Work, time: float) -> float | None:
    """When the run that lasted until `time` began.

    Its pods know best, since Volcano's controller stamps the condition Running anew when a pod begins to leave.
    """
    if starts := [pod.started for pod in work.pods if pod.started and pod.started < time - 1 and not pod.is_finished]:
        return max(starts)
    since = None
    for at, phase in phases(work):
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
    events = (
        e for e in snapshot.all(EVENT) if e.reason == "Scheduled" and e.message.startswith("Successfully assigned")
    )
    return {e.involved_object.uid: (e.time, e.message.rpartition(" ")[2]) for e in events if e.involved_object.uid}


def _raised(job: Job, incident: Incident, event: str, code: int | None = None) -> Iterator[Policy]:
    """The policy that the event fires, for each task that lost a pod."""
    stems = {name.rpartition("-")[0] for name in incident.pods}
    roles = (task.name for task in job.spec.tasks if f"{job.name}-{task.name}" in stems)
    return filter(None, (volcano.policy_for(job, role, event, code) for role in roles))


def _fired(job: Job, incident: Incident, stop: str) -> tuple[str, str]:
    """The action that explains the phase, and why it was taken. Both are empty unless just one policy fits."""
    actions, own = _ACTIONS.get(stop, ()), next(_raised(job, incident, "PodEvicted"), None)
    if own and own.action in actions:
        return own.action, f"its policy PodEvicted -> {own.action} fired"
    fitting = {
        (policy.action, f"exitCode {policy.exit_code}" if policy.exit_code else event, how)
        for event, code, how in _EXITS
        for policy in _raised(job, incident, event, code)
        if policy.action in actions
    }
    if len(fitting) != 1:
        return "", ""
    ((action, trigger, how),) = fitting
    first = f" before PodEvicted -> {own.action} could" if own else ""
    return action, f"a pod exited with {how} as it was stopped, so the policy {trigger} -> {action} fired{first}"

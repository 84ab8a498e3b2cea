"""Running an elastic job with fewer workers, and giving them back.

A Volcano Job loses replicas. A Kubeflow job only has its minimum lowered, and its other workers join as room appears.
"""

from bisect import bisect_left
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from vcctl.analysis.eviction import levers, plans, work
from vcctl.analysis.eviction.protection import Rules
from vcctl.analysis.fixes import changes, whatif
from vcctl.analysis.recovery.cases import GROW, Case, Proposal
from vcctl.analysis.recovery.simulation import RecoverySimulation
from vcctl.analysis.words import count
from vcctl.objects import workloads
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import holds, recovery
from vcctl.objects.stored.holds import Change, Found, Hold
from vcctl.objects.volcano.jobs import JOB, Job, Task
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.objects.workloads.base import WorkloadKind, at
from vcctl.scheduler.controllers import what_if
from vcctl.scheduler.installation import Scheduler
from vcctl.sentences import Text

SHRUNK = f"{recovery.REASON}, shrink"


def is_marked(case: Case) -> bool:
    return bool(case.subject and _stated_floor(*case.subject) is not None)


def shrink(snapshot: Snapshot, scheduler: Scheduler, case: Case) -> Proposal:
    job, group = case.finding.job, case.finding.group
    assert case.subject and group
    if (entry := workloads.of(case.subject[0])) and entry.minimum:
        return _lower_minimum(snapshot, scheduler, case, entry)
    if not job:
        return Proposal("shrink", case, obstacle=f"vcctl knows no way to shrink its kind, {case.subject[0].name}")
    own = work.of(snapshot, job)
    try:
        task, floor = _workers(job)
    except ValueError as error:
        return Proposal("shrink", case, obstacle=str(error))
    if isinstance(obstacle := levers.keep_away(snapshot, own), Text):
        return Proposal("shrink", case, obstacle=obstacle)

    def is_too_many(workers: int) -> bool:
        edited = _edited(snapshot, job, _lowered(job, task, workers))
        return not RecoverySimulation(edited, scheduler).is_placed(group.key)

    if is_too_many(floor):
        return Proposal("shrink", case, obstacle=f"it would not start even at its minimum of {count(floor, 'worker')}")
    workers = floor + bisect_left(range(floor + 1, task.replicas), True, key=is_too_many)
    hold = Hold(JOB, job, "scale", _lowered(job, task, workers))
    names = {f"{job.name}-{task.name}-{index}" for index in range(workers, task.replicas)}
    going = [pod for pod in own.pods if pod.name in names and not pod.is_terminating]
    plan = plans.plan(snapshot, [plans.victim(snapshot, own, going, hold)], Rules())
    summary = f"lower task {task.name} from {task.replicas} to {count(workers, 'worker')}, with which it starts"
    return Proposal("shrink", case, summary, plan=plan, serves=frozenset({group.key}))


def _lower_minimum(snapshot: Snapshot, scheduler: Scheduler, case: Case, entry: WorkloadKind) -> Proposal:
    assert case.subject and case.finding.group and entry.minimum
    kind, owner, group = case.subject[0], case.subject[1], case.finding.group
    own = work.of(snapshot, group)
    try:
        floor = _floor(kind, owner)
    except ValueError as error:
        return Proposal("shrink", case, obstacle=str(error))
    if isinstance(obstacle := levers.keep_away(snapshot, own), Text):
        return Proposal("shrink", case, obstacle=obstacle)
    if at(msgspec.to_builtins(owner), entry.minimum) is not None:
        return Proposal("shrink", case, obstacle="it sets its own schedulingPolicy.minAvailable")
    if len(own.pods) < group.spec.min_member:
        return Proposal("shrink", case, obstacle="its operator has yet to create its pods, so their fit is not known")
    leaders = {pod.name for pod in own.pods if entry.role(pod) != "worker"}
    if (minimum := floor + len(leaders)) >= group.spec.min_member:
        return Proposal("shrink", case, obstacle="it is at its minimum already")
    lowered = replace(group, spec=replace(group.spec, min_member=minimum))
    at_rest = RecoverySimulation(what_if.updated(snapshot, PODGROUP, lowered), scheduler)
    left = {task.pod.name for task in at_rest.simulation.unplaced(at_rest.simulation.gangs[group.key])}
    if not at_rest.is_placed(group.key, whole=False) or left & leaders:
        return Proposal("shrink", case, obstacle=f"it would not start even at its minimum of {count(floor, 'worker')}")
    hold = Hold(kind, owner, "scale", (Change(entry.minimum, None, minimum),))
    plan = plans.plan(snapshot, [plans.victim(snapshot, own, [], hold)], Rules())
    workers = count(len(own.pods) - len(leaders) - len(left), "worker")
    summary = f"lower its minimum from {group.spec.min_member} to {count(minimum, 'pod')}, so it starts with {workers}"
    return Proposal("shrink", case, summary, plan=plan, serves=frozenset({group.key}))


def shrunk(kind: AnyKind, subject: Object) -> Found | None:
    """The hold by which recover has shrunk it."""
    found = holds.on(kind, subject)
    ours = found and found.record and found.record.lever == "scale" and found.record.reason.startswith(SHRUNK)
    return found if ours and not getattr(subject, "is_finished", True) and not subject.is_terminating else None


def grow(snapshot: Snapshot, scheduler: Scheduler, case: Case) -> Proposal:
    """The workers come back first and the minimum after them, so a running gang is never below its minimum."""
    job, group = case.finding.job, case.finding.group
    assert group
    if not job or not (raised := _raised(job)):
        own = work.of(snapshot, job or group)
        whole = len(own.placed) >= (job.replicas if job else len(own.pods)) > 0
        obstacle = "" if whole else "its minimum is restored once all of its pods have nodes"
        return Proposal(GROW, case, "restore its minimum, now that its workers are back", obstacle, finishes=True)
    if not RecoverySimulation(_edited(snapshot, job, raised), scheduler).is_placed(group.key):
        return Proposal(GROW, case, obstacle=f"{raised[0].held} workers do not fit yet")
    summary = f"raise task {raised[0].path[2]} from {raised[0].before} back to {raised[0].held} workers"
    return Proposal(GROW, case, summary, hold=Hold(JOB, job, "scale", raised))


def is_growing(subject: Object) -> bool:
    """Whether a shrunk job has all its replicas, and lacks only its minimum."""
    return not (isinstance(subject, Job) and _raised(subject))


def _raised(job: Job) -> tuple[Change, ...]:
    found, replicas = shrunk(JOB, job), {task.name: task.replicas for task in job.spec.tasks}
    lowered = [c for c in found.record.changes if c.path[-1] == "replicas"] if found and found.record else []
    return tuple(Change(c.path, c.held, c.before) for c in lowered if replicas.get(c.path[2]) == c.held)


def _stated_floor(kind: AnyKind, subject: Object) -> str | None:
    fewest = entry.fewest_workers(subject) if (entry := workloads.of(kind)) else None
    return subject.mark(recovery.FLOOR) or (str(fewest) if fewest else None)


def _floor(kind: AnyKind, subject: Object) -> int:
    text = (_stated_floor(kind, subject) or "").strip()
    if not text.isdecimal() or len(text) > 9 or int(text) < 1:
        raise ValueError(f"{recovery.FLOOR} must be a whole number, 1 or more")
    return int(text)


def _workers(job: Job) -> tuple[Task, int]:
    """The task that may shrink, and its floor. Raises ValueError."""
    floor, name = _floor(JOB, job), job.mark(recovery.ELASTIC_TASK)
    tasks = [task for task in job.spec.tasks if (task.name == name if name else task.replicas > 1)]
    if len(tasks) != 1:
        raise ValueError(f"{recovery.ELASTIC_TASK} must name the task that may shrink")
    if tasks[0].partition_policy:
        raise ValueError("Volcano does not let a task with a partitionPolicy change its replicas")
    if tasks[0].replicas <= floor:
        raise ValueError("it is at its minimum already")
    return tasks[0], floor


def _lowered(job: Job, task: Task, workers: int) -> tuple[Change, ...]:
    where, minimum = ("spec", "tasks", task.name), job.spec.min_available
    least = min(task.minimum, workers)
    if minimum == sum(each.minimum for each in job.spec.tasks):
        overall = minimum - task.minimum + least
    else:
        overall = min(minimum, job.replicas - task.replicas + workers)
    wanted = [Change((*where, "replicas"), task.replicas, workers), Change(("spec", "minAvailable"), minimum, overall)]
    if task.min_available is not None:
        wanted.append(Change((*where, "minAvailable"), task.minimum, least))
    return tuple(each for each in wanted if each.before != each.held)


def _edited(snapshot: Snapshot, job: Job, wanted: Sequence[Change]) -> Snapshot:
    spec = msgspec.to_builtins(job.spec)
    for change in wanted:
        tasks = (task for task in spec["tasks"] if change.path[2:3] == (task.get("name"),))
        next(tasks, spec)[change.path[-1]] = change.held
    return whatif.applied(snapshot, [changes.patch(JOB, job, {"spec": spec})])

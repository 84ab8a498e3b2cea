"""Running an elastic Job with fewer workers, and giving them back."""

from bisect import bisect_left
from collections.abc import Sequence

import msgspec

from vcctl.analysis.diagnosis.words import count
from vcctl.analysis.eviction import levers, plans, work
from vcctl.analysis.eviction.protection import Rules
from vcctl.analysis.fixes import changes, whatif
from vcctl.analysis.recovery.bench import Bench
from vcctl.analysis.recovery.cases import GROW, Case, Proposal
from vcctl.objects import holds, recovery
from vcctl.objects.holds import Change, Found, Hold
from vcctl.objects.jobs import JOB, Job, Task
from vcctl.objects.snapshot import Snapshot
from vcctl.scheduler.installation import Scheduler

SHRUNK = f"{recovery.REASON}, shrink"


def is_marked(case: Case) -> bool:
    return bool(case.subject and case.subject[1].mark(recovery.FLOOR) is not None)


def shrink(snapshot: Snapshot, scheduler: Scheduler, case: Case) -> Proposal:
    job, group = case.finding.job, case.finding.group
    if not (job and group):
        return Proposal("shrink", case, obstacle="only a Volcano Job can be shrunk, once it has a podgroup")
    own = work.of(snapshot, job)
    try:
        task, floor = _workers(job)
    except ValueError as error:
        return Proposal("shrink", case, obstacle=str(error))
    if isinstance(obstacle := levers.keep_away(snapshot, own), str):
        return Proposal("shrink", case, obstacle=obstacle)

    def is_too_many(workers: int) -> bool:
        edited = _edited(snapshot, job, _lowered(job, task, workers))
        return not Bench(edited, scheduler).is_placed(group.key)

    if is_too_many(floor):
        return Proposal("shrink", case, obstacle=f"it would not start even at its floor of {count(floor, 'worker')}")
    workers = floor + bisect_left(range(floor + 1, task.replicas), True, key=is_too_many)
    hold = Hold(JOB, job, "scale", _lowered(job, task, workers))
    names = {f"{job.name}-{task.name}-{index}" for index in range(workers, task.replicas)}
    going = [pod for pod in own.pods if pod.name in names and not pod.is_terminating]
    plan = plans.plan(snapshot, [plans.victim(snapshot, own, going, hold)], Rules())
    summary = f"lower task {task.name} from {task.replicas} to {count(workers, 'worker')}, with which it starts"
    return Proposal("shrink", case, summary, plan=plan, serves=frozenset({group.key}))


def shrunk(job: Job) -> Found | None:
    """The hold by which recover has shrunk it."""
    found = holds.on(JOB, job)
    ours = found and found.record and found.record.lever == "scale" and found.record.reason.startswith(SHRUNK)
    return found if ours and not job.is_finished and not job.is_terminating else None


def grow(snapshot: Snapshot, scheduler: Scheduler, case: Case) -> Proposal:
    """The workers come back first and the minimum after them, so a running gang is never below its minimum."""
    job, group = case.finding.job, case.finding.group
    assert job and group
    if not (raised := _raised(job)):
        whole = len(work.of(snapshot, job).placed) >= job.replicas > 0
        obstacle = "" if whole else "its minimum is restored once all of its pods have nodes"
        return Proposal(GROW, case, "restore its minimum, now that its workers are back", obstacle, finishes=True)
    if not Bench(_edited(snapshot, job, raised), scheduler).is_placed(group.key):
        return Proposal(GROW, case, obstacle=f"there is no room yet for {raised[0].held} workers")
    summary = f"raise task {raised[0].path[2]} from {raised[0].before} back to {raised[0].held} workers"
    return Proposal(GROW, case, summary, hold=Hold(JOB, job, "scale", raised))


def is_growing(job: Job) -> bool:
    """Whether a shrunk Job has its replicas back, and not yet its minimum."""
    return not _raised(job)


def _raised(job: Job) -> tuple[Change, ...]:
    found, replicas = shrunk(job), {task.name: task.replicas for task in job.spec.tasks}
    lowered = [c for c in found.record.changes if c.path[-1] == "replicas"] if found and found.record else []
    return tuple(Change(c.path, c.held, c.before) for c in lowered if replicas.get(c.path[2]) == c.held)


def _workers(job: Job) -> tuple[Task, int]:
    """The task that may shrink, and its floor. Raises ValueError."""
    floor, name = (job.mark(recovery.FLOOR) or "").strip(), job.mark(recovery.ELASTIC_TASK)
    if not floor.isdecimal() or len(floor) > 9 or int(floor) < 1:
        raise ValueError(f"{recovery.FLOOR} must be a whole number, 1 or more")
    tasks = [task for task in job.spec.tasks if (task.name == name if name else task.replicas > 1)]
    if len(tasks) != 1:
        raise ValueError(f"{recovery.ELASTIC_TASK} must name the task that may shrink")
    if tasks[0].partition_policy:
        raise ValueError("Volcano does not let a task with a partitionPolicy change its replicas")
    if tasks[0].replicas <= int(floor):
        raise ValueError("it is at its floor already")
    return tasks[0], int(floor)


def _lowered(job: Job, task: Task, workers: int) -> tuple[Change, ...]:
    where, minimum = ("spec", "tasks", task.name), job.spec.min_available
    least = min(task.minimum, workers)
    if minimum == sum(each.minimum for each in job.spec.tasks):
        overall = minimum - task.minimum + least
    else:
        overall = min(minimum, job.replicas - task.replicas + workers)
    wanted = [Change((*where, "replicas"), task.replicas, workers), Change(("spec", "minAvailable"), minimum, overall)]
    wanted += [Change((*where, "minAvailable"), task.minimum, least)] * (task.min_available is not None)
    return tuple(each for each in wanted if each.before != each.held)


def _edited(snapshot: Snapshot, job: Job, wanted: Sequence[Change]) -> Snapshot:
    spec = msgspec.to_builtins(job.spec)
    for change in wanted:
        tasks = (task for task in spec["tasks"] if change.path[2:3] == (task.get("name"),))
        next(tasks, spec)[change.path[-1]] = change.held
    return whatif.applied(snapshot, [changes.patch(JOB, job, {"spec": spec})])

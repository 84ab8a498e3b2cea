"""Running the scheduler's cycles until nothing moves, with the controllers doing their part in between."""

from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from vcctl.objects.pods import PodStatus
from vcctl.scheduler import allocate, controllers, enqueue, victims
from vcctl.scheduler.gangs import (
    ALLOCATED,
    BOUND,
    PENDING,
    PIPELINED,
    RELEASING,
    RUNNING,
    SUCCEEDED,
    UNBORN,
    Gang,
    Task,
)
from vcctl.scheduler.session import Session

_MOST_CYCLES = 60
_ACTIONS: dict[str, Callable[[Session], None]] = {
    "enqueue": enqueue.run,
    "allocate": allocate.run,
    "backfill": allocate.backfill,
    **victims.ACTIONS,
}


def settle(session: Session, until: Callable[[], bool] = lambda: False) -> None:
    """Run cycles until one changes nothing. Pods that were terminating already stay; the scheduler's victims leave."""
    for gang in session.changed:
        create_pods(session, gang)
    for _ in range(0 if session.scheduler.is_down else _MOST_CYCLES):
        if not cycle(session) or until() or session.is_late:
            return
    session.timed_out = not session.scheduler.is_down


def cycle(session: Session) -> bool:
    """One pass of the configured actions. Says whether anything changed."""
    stale, session.changed = session.changed, {}
    earlier = len(session.evicted)
    session.queues.refresh()
    for action in session.config.actions:
        if action in _ACTIONS:
            _ACTIONS[action](session)
    for gang in session.promised:
        for task in gang.having(PIPELINED, BOUND):
            if task.state == PIPELINED or (not task.pod.node and gang not in session.changed):
                session.move(task, PENDING)
    session.promised.clear()
    for task, _, _ in session.evicted[earlier:]:
        _replace_victim(session, task)
    moved = bool(session.changed)
    gang_plugin = session.config.plugin("gang") is not None
    for gang in stale | session.changed:
        for task in gang.having(BOUND):
            if not task.pod.node:
                session.move(task, RUNNING, task.node)
        phase = gang.closing_phase(gang_plugin=gang_plugin) if gang.account else gang.phase
        if phase != gang.phase or gang in session.changed:
            gang.phase, moved = phase, True
            session.rebook(gang)
            create_pods(session, gang)
    session.changed = {}
    session.queues.refresh()
    return moved


def create_pods(session: Session, gang: Gang) -> None:
    """Once a podgroup is past `Pending`, its controller creates the pods that it can."""
    if not gang.states[UNBORN] or gang.phase == "Pending" or (gang.job and session.controller_is_down):
        return
    leaving, blocked = {task.pod.name for task in gang.having(RELEASING)}, awaiting_others(gang)
    for task in gang.having(UNBORN):
        if task.role in blocked or task.pod.name in leaving or session.admission.exceeds_quota(task.pod):
            continue
        if not (gang.job and session.admission.refusal(gang.job, task.pod)):
            session.admission.count(task.pod, 1)
            session.move(task, PENDING)
    session.rebook(gang)


def awaiting_others(gang: Gang) -> set[str]:
    """The roles of a Job whose pods are not created until other roles run."""
    tasks = gang.job.spec.tasks if gang.job else []
    if not any(task.depends_on for task in tasks):
        return set()
    running = Counter(task.role for task in gang.having(*ALLOCATED, SUCCEEDED))
    met = {task.name for task in tasks if running[task.name] >= task.minimum}
    return {
        task.name
        for task in tasks
        if (wait := task.depends_on)
        and wait.name
        and not (any if wait.iteration == "any" else all)(n in met for n in wait.name)
    }


def _replace_victim(session: Session, task: Task) -> None:
    """The pod goes, and its controller, if it has one, wants another."""
    session.discard(task)
    if task.gang:
        session.changed[task.gang] = None
        if task.pod.controller and (not task.gang.job or controllers.is_active(task.gang.job)):
            fresh = replace(task.pod, spec=replace(task.pod.spec, node_name=""), status=PodStatus())
            task.gang.adopt(successor := Task(fresh, task.request, task.gang))
            session.move(successor, UNBORN)

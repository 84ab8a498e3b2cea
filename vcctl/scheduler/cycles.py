"""Running the scheduler's cycles until nothing moves, with the controllers doing their part in between.

Mirrors runOnce in pkg/scheduler/scheduler.go.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from vcctl.scheduler.actions import allocate, enqueue, evicting
from vcctl.scheduler.api.gangs import BOUND, PENDING, PIPELINED, RELEASING, UNBORN, Gang, Task
from vcctl.scheduler.controllers import job_controller
from vcctl.scheduler.framework import order
from vcctl.scheduler.framework.session import Session

_MOST_CYCLES = 60
_REPEATS = 3
_STEPS_OF_A_CYCLE = 20
_ACTIONS: dict[str, Callable[[Session], None]] = {
    "enqueue": enqueue.run,
    "allocate": allocate.run,
    "backfill": allocate.backfill,
    **evicting.ACTIONS,
}
Leave = Callable[[Session, Sequence[Task]], None]
"""What becomes of the pods that a cycle has evicted."""


def leave_at_once(session: Session, victims: Sequence[Task]) -> None:
    for task in victims:
        session.discard(task)
        session.replace(task)


def settle(session: Session, until: Callable[[], bool] = lambda: False, leave: Leave = leave_at_once) -> None:
    """Run cycles until one changes nothing. Pods that were terminating already stay; the scheduler's victims leave."""
    _create_side_by_side(session, session.active_gangs)
    evictions, looked_at = Counter[tuple[tuple[str, str], Gang]](), len(session.evicted)
    for _ in range(0 if session.scheduler.is_down else _MOST_CYCLES):
        if not cycle(session, leave) or until() or session.is_late:
            break
        _watch_evictions(session, session.evicted[looked_at:], evictions)
        looked_at = len(session.evicted)
    else:
        session.timed_out |= not session.scheduler.is_down
    session.nominated.clear()
    session.barred.clear()


def checkpoint(session: Session) -> Callable[[], None]:
    """A function that takes back all that happens from now on, whole cycles too."""
    mark, evicted, unsure = session.mark(), len(session.evicted), dict(session.unsure)
    session.assign(session, "changed", dict(session.changed))
    session.assign(session, "now", session.now)
    session.assign(session.inter_pod, "watched", session.inter_pod.watched)

    def undo() -> None:
        session.rollback(mark)
        del session.evicted[evicted:]
        session.unsure.clear()
        session.unsure.update(unsure)
        session.queues.refresh()

    return undo


def _watch_evictions(
    session: Session, latest: list[tuple[Task, Gang, str]], counts: Counter[tuple[tuple[str, str], Gang]]
) -> None:
    """Volcano can evict for ever, as when the room is of no use to the beneficiary and the victim takes it back."""
    for task, gang, action in latest:
        counts[task.pod.key, gang] += 1
        if task.gang and not task.pod.node and not task.gang.has_started:
            session.unsure.setdefault(task.gang, f"It would be placed and then evicted by the {action} action.")
        if task.gang and counts[task.pod.key, gang] >= _REPEATS:
            session.barred.add(gang)
            session.unsure[gang] = f"The {action} action would evict the same pods for it again and again."
            session.unsure[task.gang] = f"The {action} action would evict its pods again and again."


def cycle(session: Session, leave: Leave = leave_at_once) -> bool:
    """One pass of the configured actions. Says whether anything changed."""
    stale, session.changed = session.changed, {}
    earlier = len(session.evicted)
    session.steps_left -= _STEPS_OF_A_CYCLE + len(session.active_gangs)
    session.queues.refresh()
    session.inter_pod.look()
    for action in session.config.actions:
        if action in _ACTIONS:
            _ACTIONS[action](session)
    for task in session.pipelined:
        if task.state in (BOUND, PIPELINED):
            session.move(task, PENDING)
    session.pipelined.clear()
    leave(session, [task for task, _, _ in session.evicted[earlier:]])
    moved, touched = bool(session.changed), []
    gang_plugin = session.config.plugin("gang") is not None
    for gang in stale | session.changed:
        for task in gang.having(BOUND):
            if not task.pod.node:
                session.start(task, gang)
        phase = gang.closing_phase(gang_plugin=gang_plugin) if gang.queue_state else gang.phase
        if phase != gang.phase or gang in session.changed:
            moved = True
            session.set_phase(gang, phase)
            session.recharge(gang)
            touched.append(gang)
    _create_side_by_side(session, touched)
    session.changed = {}
    session.queues.refresh()
    session.inter_pod.look()
    return moved


def _create_side_by_side(session: Session, candidates: Iterable[Gang]) -> None:
    """Controllers work on all of them at once, so which gets the last of a namespace's quota is luck."""
    served: dict[str, list[Gang]] = {}
    refused: dict[str, list[Gang]] = {}
    quotas = session.admission.quotas
    for gang in sorted(
        (g for g in candidates if g.states[UNBORN] and g.phase != "Pending"), key=order.gang_key(session)
    ):
        before = gang.states[UNBORN]
        create_pods(session, gang)
        if gang.key[0] in quotas:
            served.setdefault(gang.key[0], []).extend([gang] * (gang.states[UNBORN] < before))
            short = any(session.admission.exceeds_quota(task.pod) for task in gang.having(UNBORN))
            refused.setdefault(gang.key[0], []).extend([gang] * short)
            if (
                short
                and gang.states[UNBORN] < before
                and gang.is_valid
                and (gang.policies or len(gang.role_minimums) > 1)
            ):
                session.unsure.setdefault(
                    gang, "The quota allows only some of its pods, and which ones depends on timing."
                )
    for namespace, losers in refused.items():
        if losers and served[namespace] and len(rivals := {*losers, *served[namespace]}) > 1:
            for gang in rivals:
                session.unsure.setdefault(gang, "Its pods race those of other jobs for the namespace's quota.")


def create_pods(session: Session, gang: Gang) -> None:
    """Once a podgroup is past `Pending`, its controller creates the pods that it can."""
    if not gang.states[UNBORN] or gang.phase == "Pending" or (gang.job and session.controller_is_down):
        return
    leaving, blocked = {task.pod.name for task in gang.having(RELEASING)}, job_controller.awaiting_others(gang)
    for task in gang.having(UNBORN):
        if task.role in blocked or task.pod.name in leaving or session.admission.exceeds_quota(task.pod):
            continue
        if not (gang.job and session.admission.refusal(gang.job, task.pod)):
            session.create(task)
    session.recharge(gang)

"""The allocate and backfill actions. Mirrors allocate/allocate.go and backfill/backfill.go."""

import heapq
from collections import deque

from vcctl.scheduler.actions.placement import Placement
from vcctl.scheduler.api.filters import NO, NOW
from vcctl.scheduler.api.gangs import BOUND, PENDING, PIPELINED, Gang, Task
from vcctl.scheduler.api.node_table import Ints
from vcctl.scheduler.framework import order
from vcctl.scheduler.framework.session import Session


def is_considered(session: Session, gang: Gang) -> bool:
    """Whether the actions after enqueue look at a gang at all."""
    if gang.phase == "Pending" or not gang.states[PENDING] or not gang.queue_state or session.queues.fatal_guarantee:
        return False
    if session.config.plugin("gang") and not gang.is_valid:
        return False
    return not (gang.has_topology and session.network.broken)


def is_barred(session: Session, gang: Gang) -> bool:
    """Whether its queue gives out nothing, whatever is asked."""
    plugin = session.queues.plugin
    return not gang.queue_state or bool(
        plugin and plugin.on("enabledAllocatable") and session.queues.is_shut(gang.queue_state)
    )


def placeable(session: Session, gang: Gang, *, best_effort: bool = False) -> deque[Task]:
    tasks = (t for t in gang.having(PENDING) if t.is_best_effort == best_effort and not session.is_gated(t))
    return deque(order.tasks(session, tasks))


def run(session: Session) -> None:
    """Serve the queue that is furthest below its share until one of its gangs starts, then choose again."""
    if "enqueue" not in session.config.actions:
        for gang in session.active_gangs:
            if gang.phase == "Pending" and gang.queue_state:
                session.set_phase(gang, "Inqueue")
                session.changed[gang] = None
    opening, known = session.node_table.future.copy(), session.no_fit_cache
    if session.now != known.now or (opening > known.room).any():
        known.gangs.clear()
    hopeful = (gang for gang in session.active_gangs if gang not in known.gangs)
    considered = (gang for gang in hopeful if is_considered(session, gang) and not is_barred(session, gang))
    waiting = {gang: tasks for gang in considered if (tasks := placeable(session, gang))}
    key, lags = order.gang_key(session), not session.scheduler.has("chooses-queue-after-placing")
    # v1.9 picks the next queue before it tries a gang, so a queue gets one turn too many. Any gang can use that up.
    served = {gang.queue_state for gang in waiting}
    takers = [g for g in session.gangs.values() if g.queue_state in served and _takes_a_turn(g)] if lags else ()
    lines = {
        queue_state: [(key(gang), gang) for gang in line]
        for queue_state, line in order.lines(session, dict.fromkeys((*waiting, *takers))).items()
    }
    turns = [(session.queues.order(queue_state), queue_state) for queue_state in lines]
    while turns:
        _, queue_state = heapq.heappop(turns)
        line = [] if session.queues.is_overused(queue_state) else lines[queue_state]
        while line and not session.is_late:
            _, gang = heapq.heappop(line)
            is_last = lags and bool(turns) and turns[0] < (session.queues.order(queue_state), queue_state)
            outcome = _try(session, gang, waiting[gang], opening) if gang in waiting else NO
            if outcome == NOW and waiting[gang]:
                heapq.heappush(line, (key(gang), gang))
            if is_last or (outcome and not lags):  # as in Volcano, the heap is not sorted when an ancestor moves
                heapq.heappush(turns, (session.queues.order(queue_state), queue_state))
                break
    known.room, known.now = session.node_table.future.copy(), session.now


def _takes_a_turn(gang: Gang) -> bool:
    return gang.phase != "Pending" and gang.is_valid


def _try(session: Session, gang: Gang, waiting: deque[Task], opening: Ints) -> int:
    attempt = Placement(session, gang, opening=opening)
    if outcome := attempt.place(waiting):
        _conclude(attempt, binds=outcome == NOW)
    elif attempt.lacks_room:
        session.no_fit_cache.gangs.add(gang)
    return outcome


def _conclude(attempt: Placement, *, binds: bool) -> None:
    """Only a gang that is ready binds its pods, and only those that found idle room."""
    for task, _ in attempt.done:
        if binds and task.state != PIPELINED:
            attempt.session.changed[attempt.gang] = None
        else:
            attempt.session.pipelined.append(task)


def backfill(session: Session) -> None:
    """Pods with no requests skip the queue's limits. Before v1.12, the first that finds no node ends the action."""
    considered = (gang for gang in session.active_gangs if gang.occupied > gang.bound and is_considered(session, gang))
    pipelined, goes_on, is_over = set(session.pipelined), session.scheduler.has("backfill-goes-on"), False
    for line in order.lines(session, considered).values():
        for gang in line:
            attempt = Placement(session, gang, queue=False)
            for task in placeable(session, gang, best_effort=True):
                if not (session.is_late or is_over):
                    is_over = not attempt.put(task, session.node_table.everywhere) and not goes_on
            tentative = not pipelined.isdisjoint(gang.having(BOUND))
            _conclude(attempt, binds=(gang.is_ready() and not tentative) or not session.all_or_nothing)

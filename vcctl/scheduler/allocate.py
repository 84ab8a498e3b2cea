"""The allocate and backfill actions."""

import heapq
from collections import deque

from vcctl.scheduler import order, placement
from vcctl.scheduler.gangs import BOUND, PENDING, PIPELINED, Gang, Task
from vcctl.scheduler.placement import NOW, Placement
from vcctl.scheduler.session import Session

_FEW_QUEUES = 64
"""Volcano does not sort its heap of queues again when an ancestor's share moves. With few, it hardly matters."""


def is_considered(session: Session, gang: Gang) -> bool:
    """Whether the actions after enqueue look at a gang at all."""
    if gang.phase == "Pending" or not gang.states[PENDING] or not gang.account:
        return False
    if session.config.plugin("gang") and not gang.is_valid:
        return False
    return not (placement.has_topology(gang) and session.network.broken)


def is_barred(session: Session, gang: Gang) -> bool:
    """Whether its queue gives out nothing, whatever is asked."""
    plugin = session.queues.plugin
    return not gang.account or bool(plugin and plugin.on("enabledAllocatable") and session.queues.is_shut(gang.account))


def placeable(session: Session, gang: Gang, *, best_effort: bool = False) -> deque[Task]:
    tasks = (t for t in gang.having(PENDING) if t.is_best_effort == best_effort and not session.is_gated(t))
    return deque(order.tasks(session, tasks))


def run(session: Session) -> None:
    """Serve the queue that is furthest below its share until one of its gangs starts, then choose again."""
    if "enqueue" not in session.config.actions:
        for gang in session.astir:
            if gang.phase == "Pending" and gang.account:
                gang.phase, session.changed[gang] = "Inqueue", None
    opening, known = session.fleet.future.copy(), session.crowded_out
    if session.now != known.now or (opening > known.room).any():
        known.gangs.clear()
    hopeful = (gang for gang in session.astir if gang not in known.gangs)
    considered = (gang for gang in hopeful if is_considered(session, gang) and not is_barred(session, gang))
    waiting = {gang: tasks for gang in considered if (tasks := placeable(session, gang))}
    key = order.gang_key(session)
    lines = {account: [(key(gang), gang) for gang in line] for account, line in order.lines(session, waiting).items()}
    turns = [(session.queues.order(account), account) for account in lines]
    while turns:
        _, account = heapq.heappop(turns)
        line = [] if session.queues.is_overused(account) else lines[account]
        while line and not session.is_late:
            _, gang = heapq.heappop(line)
            attempt = Placement(session, gang, opening=opening)
            if outcome := attempt.place(waiting[gang]):
                _conclude(attempt, binds=outcome == NOW)
                if outcome == NOW and waiting[gang]:
                    heapq.heappush(line, (key(gang), gang))
                heapq.heappush(turns, (session.queues.order(account), account))
                if session.queues.is_tree and len(turns) <= _FEW_QUEUES:
                    heapq.heapify(turns)
                break
            if attempt.lacks_room:
                known.gangs.add(gang)
    known.room, known.now = session.fleet.future.copy(), session.now


def _conclude(attempt: Placement, *, binds: bool) -> None:
    """Only a gang that is ready binds its pods, and only those that found idle room."""
    for task, _ in attempt.done:
        if binds and task.state != PIPELINED:
            attempt.session.changed[attempt.gang] = None
        else:
            attempt.session.promised.append(task)


def backfill(session: Session) -> None:
    """Pods with no requests skip the queue's limits."""
    considered = (gang for gang in session.astir if gang.occupied > gang.bound and is_considered(session, gang))
    promised = set(session.promised)
    for line in order.lines(session, considered).values():
        for gang in line:
            attempt = Placement(session, gang, queue=False)
            for task in placeable(session, gang, best_effort=True):
                if not session.is_late:
                    attempt.put(task, session.fleet.everywhere)
            tentative = not promised.isdisjoint(gang.having(BOUND))
            _conclude(attempt, binds=(gang.is_ready() and not tentative) or not session.all_or_nothing)

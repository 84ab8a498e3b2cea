"""The allocate and backfill actions."""

import heapq
from collections import deque

from vcctl.scheduler import order, placement
from vcctl.scheduler.gangs import PENDING, Gang, Task
from vcctl.scheduler.placement import NOW, Placement
from vcctl.scheduler.session import Session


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
        for gang in session.gangs.values():
            if gang.phase == "Pending" and gang.account:
                gang.phase, session.changed[gang] = "Inqueue", None
    considered = (g for g in session.gangs.values() if is_considered(session, g) and not is_barred(session, g))
    waiting = {gang: tasks for gang in considered if (tasks := placeable(session, gang))}
    key = order.gang_key(session)
    lines = {account: [(key(gang), gang) for gang in line] for account, line in order.lines(session, waiting).items()}
    turns = [(session.queues.order(account), account) for account in lines]
    while turns and not session.is_late:
        _, account = turn = heapq.heappop(turns)
        line = lines[account]
        while line:
            _, gang = heapq.heappop(line)
            if outcome := Placement(session, gang).place(waiting[gang]):
                if outcome == NOW:
                    session.changed[gang] = None
                    if waiting[gang]:
                        heapq.heappush(line, (key(gang), gang))
                else:
                    session.promised.append(gang)
                session.queues.update_share(account)
                heapq.heappush(turns, turn)
                if session.queues.is_tree:
                    heapq.heapify(turns)
                break


def backfill(session: Session) -> None:
    """Pods with no requests skip the queue's limits."""
    considered = (
        gang for gang in session.gangs.values() if gang.occupied > gang.bound and is_considered(session, gang)
    )
    for line in order.lines(session, considered).values():
        for gang in line:
            attempt = Placement(session, gang, queue=False)
            for task in placeable(session, gang, best_effort=True):
                attempt.put(task, session.fleet.everywhere)
            if attempt.done and (gang.is_ready() or not session.all_or_nothing) and not gang.promised:
                session.changed[gang] = None
            else:
                attempt.undo()

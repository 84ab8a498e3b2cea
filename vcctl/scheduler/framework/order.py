"""The order in which the scheduler takes queues, gangs and tasks."""

from collections.abc import Callable, Iterable
from itertools import groupby
from operator import attrgetter
from typing import Any

from vcctl.scheduler import plugins
from vcctl.scheduler.api.gangs import Gang, Task
from vcctl.scheduler.api.queues import QueueState
from vcctl.scheduler.framework.session import Session

_TURN = attrgetter("turn")


def gang_rank(session: Session) -> Callable[[Gang], list[Any]]:
    """What the plugins order a queue's gangs by."""
    used = [key for _, key in plugins.enabled(session.config, "enableJobOrder", lambda hooks: hooks.job_order)]
    return lambda gang: [key(session, gang) for key in used]


def gang_key(session: Session) -> Callable[[Gang], tuple[Any, ...]]:
    """A sort key: within a queue, the least is tried first."""
    rank = gang_rank(session)
    return lambda gang: (*rank(gang), gang.seniority)


def tasks(session: Session, members: Iterable[Task]) -> list[Task]:
    """Where no UID settles a tie, the tie-breaker does."""
    listed = list(members)
    if len(listed) > 1:
        for task in listed:
            if not task.turn:
                index, created, uid = task.rank
                task.turn = (
                    -task.priority * session.orders_tasks,
                    index,
                    created,
                    "" if is_drawn(session, task) else uid,
                    session.tie_breaker(task.pod.metadata.name),
                )
        listed.sort(key=_TURN)
    return listed


def is_drawn(session: Session, task: Task) -> bool:
    """Whether its place among equals is chance: it has no UID yet, or v1.9 takes such pods as they come."""
    return not (task.pod.metadata.uid and session.scheduler.has("orders-pods-by-uid"))


def ties(session: Session, members: Iterable[Task]) -> list[list[Task]]:
    """The runs of unlike tasks that only the tie-breaker has put in order."""
    drawn = tasks(session, (task for task in members if is_drawn(session, task)))
    runs = (list(run) for _, run in groupby(drawn, lambda task: task.turn[:-1]))
    return [run for run in runs if len(run) > 1 and len(session.shapes(run)) > 1]


def lines(session: Session, gangs: Iterable[Gang]) -> dict[QueueState, list[Gang]]:
    """These gangs by queue: the queues in the order that they are served now, and each one's gangs in theirs."""
    waiting: dict[QueueState, list[Gang]] = {}
    for gang in sorted(gangs, key=gang_key(session)):
        if gang.queue_state:
            waiting.setdefault(gang.queue_state, []).append(gang)
    return {queue_state: waiting[queue_state] for queue_state in sorted(waiting, key=session.queues.order)}

"""The order in which the scheduler takes queues, gangs and tasks."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

from vcctl.objects import clock
from vcctl.scheduler.gangs import Gang, Task
from vcctl.scheduler.queues import Account
from vcctl.scheduler.session import Session

_SLA_KEYS = ("volcano.sh/sla-waiting-time", "sla-waiting-time")
_TURN = attrgetter("turn")


def deadline(session: Session, gang: Gang) -> float:
    """When the sla plugin lets a gang through enqueue regardless; infinity if it never does."""
    sla = session.config.plugin("sla")
    wishes = (*map(gang.group.annotations.get, _SLA_KEYS), sla and sla.arguments.get("sla-waiting-time"))
    for wish in wishes if sla else ():
        try:
            if isinstance(wish, str) and wish[-1:] in "smh" and (seconds := clock.duration(wish)) > 0:
                return (gang.group.created or session.snapshot.now) + seconds
        except ValueError:
            continue
    return float("inf")


def dominant_share(session: Session, held: dict[str, int]) -> float:
    total = session.fleet.total
    return max((amount / total[resource] for resource, amount in held.items() if total.get(resource)), default=0.0)


def gang_rank(session: Session) -> Callable[[Gang], list[Any]]:
    """What the plugins order a queue's gangs by."""
    measures: dict[str, Callable[[Gang], Any]] = {
        "priority": lambda gang: -gang.priority,
        "gang": lambda gang: gang.occupied >= gang.minimum,
        "drf": lambda gang: dominant_share(session, gang.allocated) if gang.allocated else 0.0,
        "sla": lambda gang: deadline(session, gang),
    }
    used = [measures[p.name] for tier in session.config.voters("enableJobOrder", *measures) for p in tier]
    return lambda gang: [measure(gang) for measure in used]


def gang_key(session: Session) -> Callable[[Gang], tuple[Any, ...]]:
    """A sort key: within a queue, the least is tried first."""
    rank = gang_rank(session)
    return lambda gang: (*rank(gang), gang.seniority)


def tasks(session: Session, members: Iterable[Task]) -> list[Task]:
    """Pods that do not exist yet have no UID to settle a tie, so the lot does."""
    listed = list(members)
    if len(listed) > 1:
        for task in listed:
            if not task.turn:
                task.turn = -task.priority * session.orders_tasks, *task.rank, session.lot(task.pod.metadata.name)
        listed.sort(key=_TURN)
    return listed


def lines(session: Session, gangs: Iterable[Gang]) -> dict[Account, list[Gang]]:
    """These gangs by queue: the queues in the order that they are served now, and each one's gangs in theirs."""
    waiting: dict[Account, list[Gang]] = {}
    for gang in sorted(gangs, key=gang_key(session)):
        if gang.account:
            waiting.setdefault(gang.account, []).append(gang)
    return {account: waiting[account] for account in sorted(waiting, key=session.queues.order)}

"""How the plugins' votes on victims combine. Mirrors Preemptable and Reclaimable in session_plugins.go."""

from collections.abc import Collection, Sequence
from itertools import compress

from vcctl.scheduler import plugins
from vcctl.scheduler.api.gangs import Task
from vcctl.scheduler.api.queues import QueueState, kinship
from vcctl.scheduler.config import Plugin
from vcctl.scheduler.framework import order
from vcctl.scheduler.framework.session import Session

_SWITCHES = {"preempt": "enablePreemptable", "reclaim": "enableReclaimable"}


def voters(session: Session, action: str) -> list[list[Plugin]]:
    return session.config.voters(_SWITCHES.get(action, ""), *plugins.VOTERS[action])


def victims(session: Session, claimant: Task, offered: Sequence[Task], action: str) -> list[Task]:
    """The first tier that ends with any victims decides alone."""
    answered: list[bool] = []
    for tier in voters(session, action) if offered else ():
        if chosen := agreed(session, tier, claimant, offered, action, answered):
            return chosen
    return []


def agreed(
    session: Session, tier: list[Plugin], claimant: Task, offered: Sequence[Task], action: str, answered: list[bool]
) -> list[Task]:
    """A tier's answers are intersected, but a voter that finds the set empty starts afresh.

    Before v1.11 it did so only until some voter had named victims, which `answered` keeps track of across tiers.
    """
    chosen: list[Task] = []
    for plugin in tier:
        if not (allowed := dict.fromkeys(allowed_by(session, plugin.name, claimant, offered, action))):
            return []
        afresh = not chosen if session.scheduler.has("empty-vote-starts-afresh") else not answered
        chosen = list(allowed) if afresh else [task for task in chosen if task in allowed]
        answered.append(True)
    return chosen


def conceivable(session: Session, claimant: Task, pool: Sequence[Task], action: str) -> set[Task]:
    """All of the pool that a vote on its node could let go, and perhaps more.

    A voter is never more lenient than towards a pod that is offered alone, and it judges a gang's alike pods alike.
    """
    found: set[Task] = set()
    for tier in filter(None, voters(session, action)):
        passing, answers = pool, [_alone(session, tier[0].name, claimant, pool, action)]
        for plugin in tier[1:]:
            nodes = {task.node for task in answers[-1]}
            passing = [task for task in passing if task.node in nodes] if nodes else []
            answers.append(_alone(session, plugin.name, claimant, passing, action))
        # With three voters or more, the last may start afresh.
        found |= set(answers[-1]).intersection(*answers[:-1] if len(tier) <= 2 else ())
    return found


def _alone(session: Session, plugin: str, claimant: Task, pool: Sequence[Task], action: str) -> Sequence[Task]:
    if alone := plugins.VOTERS[action][plugin].alone:
        return list(alone(session, claimant, pool))
    kinds = [(task.gang and task.gang.queue_state, id(task.request)) for task in pool]
    allowed = {
        kind
        for kind, task in dict(zip(kinds, pool, strict=True)).items()
        if allowed_by(session, plugin, claimant, [task], action)
    }
    return list(compress(pool, map(allowed.__contains__, kinds)))


def allowed_by(session: Session, plugin: str, claimant: Task, offered: Sequence[Task], action: str) -> list[Task]:
    vote = plugins.VOTERS[action][plugin]
    return list(vote.victims(session, claimant, in_order(session, claimant, offered) if vote.in_order else offered))


def in_order(session: Session, claimant: Task, tasks: Sequence[Task]) -> list[Task]:
    """The first to go comes first: the reverse of the order in which they would be placed.

    From v1.15, a gang's age does not count.
    """
    if len(tasks) < 2:
        return list(tasks)
    queue_states = giving_order(session, claimant, {task.queue_state for task in tasks})
    by_queue, has_age = session.scheduler.has("victims-by-queue"), not session.scheduler.has("victims-ignore-gang-age")
    place = {queue_state: -i * by_queue for i, queue_state in enumerate(queue_states)}
    rank = order.gang_key(session) if has_age else order.gang_rank(session)
    return sorted(order.tasks(session, tasks), key=lambda t: (place[t.queue_state], rank(t.member_of)))[::-1]


def giving_order(session: Session, claimant: Task, queue_states: Collection[QueueState]) -> list[QueueState]:
    """The queue that is served last gives first; under a hierarchy, the claimant's closest relatives before it."""
    if len(queue_states) < 2:
        return list(queue_states)
    named = sorted(queue_states, key=lambda queue_state: queue_state.name) if session.queues.is_tree else queue_states
    ranked = sorted(named, key=session.queues.order, reverse=True)
    own = claimant.queue_state
    return sorted(ranked, key=lambda queue_state: -kinship(queue_state, own)) if session.queues.is_tree else ranked

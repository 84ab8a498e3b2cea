"""Replays of the next cycles with a choice made the other way, where the snapshot cannot show which way it will go."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial

import numpy as np

from vcctl.scheduler import cycles
from vcctl.scheduler.actions.placement import Placement
from vcctl.scheduler.api.gangs import ALLOCATED, PENDING, Gang, Task
from vcctl.scheduler.api.ties import tie_breaker
from vcctl.scheduler.framework import order
from vcctl.scheduler.framework.session import Session

POD_ORDER = "The outcome depends on which of a gang's pods Volcano places first, which is chance among equal indexes."
HYPERNODES = "The outcome depends on which HyperNode the scheduler chooses. Before v1.14, that choice is not modelled."
VICTIMS = "The outcome depends on which pods Volcano evicts, and it draws them at random among equals."
LATE_PODS = "The outcome depends on how soon the scheduler's victims are created again."
_DRAWS = 6


def replays(session: Session, victims: Collection[Task]) -> Iterator[tuple[str, Callable[[Session], None]]]:
    """For a session that has just come to rest. Each replay starts from where those cycles began."""
    admitted = [gang for gang in session.active_gangs if gang.phase != "Pending"]
    if ties := [tie for gang in admitted for tie in _ties(session, gang)]:
        yield POD_ORDER, partial(_with_pods_reversed, ties=ties)
    if not session.scheduler.has("topology-is-a-plugin") and any(g.has_topology and _placed(g) for g in admitted):
        yield from ((HYPERNODES, partial(_with_other_hypernodes, draw=draw)) for draw in range(_DRAWS))
    if victims and session.tie_breaker is tie_breaker(0):  # a session with another draw is itself a replay
        yield from ((VICTIMS, partial(_with_other_victims, draw=draw, ties=ties)) for draw in range(_DRAWS))
        yield LATE_PODS, _with_late_replacements


def _placed(gang: Gang) -> list[Task]:
    return [task for task in gang.having(*ALLOCATED) if not task.pod.node]


def _ties(session: Session, gang: Gang) -> list[list[Task]]:
    """Sets of unlike pods that come in no fixed order, if the gang was placed or the nodes might take it."""
    placed, waiting = _placed(gang), gang.having(PENDING)
    ties = order.ties(session, [*placed, *waiting])
    if not ties or placed:
        return ties
    has_room = Placement(session, gang).room_for(waiting, session.node_table.future) >= gang.minimum - gang.occupied
    return ties if has_room else []


def _with_pods_reversed(session: Session, ties: list[list[Task]]) -> None:
    for tie in ties:
        for task, turn in zip(tie, [each.turn for each in reversed(tie)], strict=True):
            session.assign(task, "turn", turn)
    cycles.settle(session)


def _with_other_victims(session: Session, draw: int, ties: list[list[Task]]) -> None:
    """reclaim takes the nodes in another order, and each action the pods on them."""
    session.assign(session, "tie_breaker", tie_breaker(2 + draw))
    session.assign(session, "reclaim_order", np.random.default_rng(draw).permutation(session.node_table.size))
    _with_pods_reversed(session, ties if draw % 2 else [])


def _with_late_replacements(session: Session) -> None:
    """A cycle can run after a victim has gone, and before its controller has made the next pod."""
    gone: list[Task] = []

    def leave(session: Session, evicted: Sequence[Task]) -> None:
        for task in gone:
            session.replace(task)
        for task in evicted:
            session.discard(task)
            session.changed[task.member_of] = None  # so that another cycle follows
        gone[:] = evicted

    cycles.settle(session, leave=leave)


def _with_other_hypernodes(session: Session, draw: int) -> None:
    """v1.12 and v1.13 add up the pods' node scores. A pod with one choice of node scores 0, so ties are common."""
    session.assign(session.network, "lots", np.random.default_rng(draw))
    cycles.settle(session)

"""Where the model leaves something out, the cycles are replayed as they might go with it.

A gang that starts in one replay and not in another has no firm verdict. On a cluster at rest nothing is placed or
evicted, so nothing is replayed.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial

import numpy as np

from vcctl.objects import ownership
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.workloads.base import Consequence, Loss
from vcctl.scheduler import config, cycles, reorderings
from vcctl.scheduler.api.gangs import ALLOCATED, Gang, Task
from vcctl.scheduler.api.node_table import Floats
from vcctl.scheduler.framework.session import Session

_DRAWS = 2
POINTS = 200
"""The most that one of the scores that are left out gives to a node, at its default weight."""
_SPREAD_BY_DEFAULT = ("ReplicaSet", "StatefulSet", "ReplicationController")
SCORES = "The outcome depends on which nodes the scheduler chooses, by scores that are not modelled."
_STAGGERED = "The outcome depends on the order in which the scheduler's victims leave."
_RESTARTED = "The outcome depends on what the scheduler's victims do when they lose a pod."

Replay = Callable[[Session], None]


def settle(session: Session, watched: Collection[Gang]) -> dict[Gang, str]:
    """Run cycles until nothing moves. Returns the watched gangs whose start is in doubt, and why."""
    undo, earlier = cycles.checkpoint(session), len(session.evicted)
    cycles.settle(session)
    replays = list(_replays(session, [task for task, _, _ in session.evicted[earlier:]]))
    if not replays or session.timed_out:
        return {}
    usual, doubted = {gang for gang in watched if gang.has_started}, dict[Gang, str]()
    for why, replay in replays:
        undo()
        undo = cycles.checkpoint(session)
        replay(session)
        doubted = {gang: why for gang in watched if gang.has_started != (gang in usual)} | doubted
    undo()
    cycles.settle(session)
    return doubted


def has_unknown_scores(session: Session, pods: Collection[Pod]) -> bool:
    """Whether scores that the model lacks may move these pods.

    Services are not read. But every kubelet lists its images, so on a real cluster the answer is yes anyway.
    """
    if not pods or any(session.config.plugin(name, "enableNodeOrder") for name in config.ONLY_SCORING):
        return bool(pods)
    return session.config.plugin("nodeorder", "enableNodeOrder") is not None and (
        any(node.status.images for node in session.node_table.nodes)
        or any(pod.controller and pod.controller.kind in _SPREAD_BY_DEFAULT for pod in pods)
        or any(_has_preferences(task.pod) for tasks in session.residents for task in tasks)
    )


def noise(session: Session, draw: int) -> Floats:
    """By node, a number from 0 to 1. The second draw of each pair is the opposite of the first."""
    drawn = np.random.default_rng(draw // 2).random(session.node_table.size)
    return 1 - drawn if draw % 2 else drawn


def _has_preferences(pod: Pod) -> bool:
    affinity = pod.spec.affinity
    return bool(
        affinity and any(each and each.preferred for each in (affinity.pod_affinity, affinity.pod_anti_affinity))
    )


def _replays(session: Session, victims: Sequence[Task]) -> Iterator[tuple[str, Replay]]:
    placed = [task.pod for gang in session.active_gangs for task in gang.having(*ALLOCATED) if not task.pod.node]
    if has_unknown_scores(session, placed):
        yield from ((SCORES, partial(_with_other_scores, draw=draw)) for draw in range(_DRAWS))
    if len(set(map(_grace, victims))) > 1:
        yield _STAGGERED, _with_slow_victims
    if any(each.also or each.ends or each.stops for each in _consequences(session.snapshot, victims).values()):
        yield _RESTARTED, _with_policies
    yield from reorderings.replays(session, victims)


def _with_other_scores(session: Session, draw: int) -> None:
    session.assign(session.scoring, "noise", POINTS * noise(session, draw))
    cycles.settle(session)


def _grace(task: Task) -> int:
    return task.pod.spec.termination_grace_period_seconds


def _with_slow_victims(session: Session) -> None:
    """In each cycle, only those with the shortest grace period leave."""
    leaving: list[Task] = []

    def leave(session: Session, evicted: Sequence[Task]) -> None:
        leaving.extend(evicted)
        least = min(map(_grace, leaving), default=0)
        cycles.leave_at_once(session, [task for task in leaving if _grace(task) == least])
        leaving[:] = [task for task in leaving if _grace(task) != least]

    cycles.settle(session, leave=leave)


def _with_policies(session: Session) -> None:
    def leave(session: Session, evicted: Sequence[Task]) -> None:
        cycles.leave_at_once(session, evicted)
        for gang, consequence in _consequences(session.snapshot, evicted).items():
            also = {pod.key for pod in consequence.also}
            if consequence.ends or consequence.stops:
                session.remove(gang)
                session.assign(gang, "queue_state", None)  # so that the end of the cycle does not charge it again
            else:
                cycles.leave_at_once(session, [task for task in gang.having(*ALLOCATED) if task.pod.key in also])

    cycles.settle(session, leave=leave)


def _consequences(snapshot: Snapshot, victims: Sequence[Task]) -> dict[Gang, Consequence]:
    """What each victim's controller does, by the table of workload kinds."""
    lost: dict[Gang, list[Pod]] = {}
    for task in victims:
        lost.setdefault(task.member_of, []).append(task.pod)
    found = {}
    for gang, pods in lost.items():
        link, entry = ownership.owner_of(snapshot, pods[0]), ownership.workload_of(snapshot, pods[0])
        if link and entry:
            placed = [task.pod for task in gang.tasks if task.pod.holds_room]
            found[gang] = entry.evicted(Loss(snapshot=snapshot, owner=link.found, pods=pods, placed=placed))
    return found

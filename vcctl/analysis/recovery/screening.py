"""Ruling out a way to make room without searching for it, in a hundredth of the time that a search takes.

Each test relaxes the search's problem. So it may let a hopeless gang through, but never stops one that has a plan.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial, reduce
from operator import or_
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from vcctl.analysis.eviction import consequences, protection, work
from vcctl.analysis.preemption import joining, planner, refusals, waiting
from vcctl.analysis.preemption.search import VictimSearch
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.workloads.base import Consequence
from vcctl.scheduler.api.filters import NOW
from vcctl.scheduler.api.gangs import ALLOCATED, LOST, Gang, Task
from vcctl.scheduler.api.node_table import Mask
from vcctl.scheduler.api.queues import QueueState
from vcctl.scheduler.simulation import Simulation

Verdict = Literal["open", "no-plan", "too-dear"]
_Test = Callable[[QueueState | None, int], bool]
"""Whether work of this queue and priority may go."""
_Rank = tuple[QueueState | None, int]
_Flags = NDArray[np.bool_]
_SLACK = 1e-6


class _Holders:
    """The running pods that request one resource, in the order of GPU-hours lost for each unit that they free."""

    def __init__(self, simulation: Simulation, resource: str) -> None:
        running = (task for tasks in simulation.residents for task in tasks if task.state in (*ALLOCATED, LOST))
        tasks = [task for task in running if task.pod.spec.node_name and task.request.get(resource, 0) > 0]
        losses = {pod.key: both for pod, *both in _losses(simulation.snapshot, (task.pod for task in tasks))}
        hours = {task: losses[task.pod.key] for task in tasks if task.pod.key in losses}
        tasks = sorted(hours, key=lambda task: (hours[task][0] / task.request[resource], task.pod.key))
        self._ranks: dict[_Rank, int] = {}
        self._rank = np.array([self._ranks.setdefault(_rank(task), len(self._ranks)) for task in tasks], dtype=int)
        self.node = np.array([task.node for task in tasks], dtype=int)
        self.amount = np.array([task.request[resource] for task in tasks], dtype=float)
        self._own, self._whole = np.array([hours[task] for task in tasks], dtype=float).reshape(-1, 2).T

    def where(self, may_go: _Test, most: float) -> _Flags:
        ranks = np.array([may_go(*rank) for rank in self._ranks], dtype=bool)
        flags: _Flags = ranks[self._rank] & (self._whole <= most + _SLACK)
        return flags

    def least_loss(self, among: _Flags, amount: float) -> float:
        """Of freeing so much, if parts of pods could go."""
        if amount <= 0:
            return 0.0
        freed = np.cumsum(self.amount[among])
        if not len(freed) or freed[-1] < amount * (1 - _SLACK):
            return math.inf
        return float(np.interp(amount, np.append(0, freed), np.append(0, np.cumsum(self._own[among]))))


class _Need:
    """What one gang lacks. `holders` gives those of a resource."""

    def __init__(self, simulation: Simulation, gang: Gang, holders: Callable[[str], _Holders]) -> None:
        self.search = VictimSearch(simulation, gang, planner.DEFAULT_REACH, 0)
        self._simulation, self._holders, self._table = simulation, holders, simulation.node_table
        self.limits = refusals.worst(self.search)
        self._fits = simulation.fits(gang) == NOW
        self._is_allowed: _Test = cache(lambda *rank: not self.search.rights.against(*rank))

    def by_moving(self, most: float) -> float:
        """The least loss without the victims that alone lose more than `most`; infinite if they are too few."""
        return math.inf if self.limits else self._on_nodes(lambda *_: True, most)

    def by_evicting(self, most: float) -> float:
        """Likewise. To take from other queues, its own must first come down to its share."""
        rights, own, is_allowed = self.search.rights, self.search.gang.queue_state, self._is_allowed

        def is_ours(queue_state: QueueState | None, priority: int) -> bool:
            return queue_state is own and is_allowed(queue_state, priority)

        down = self._freeing(self.search.resource, rights.excess, is_ours, most)
        anywhere = math.inf if math.isinf(down) else max(down, self._taking(is_allowed, most))
        return min(anywhere, self._taking(is_ours, most)) if rights.excess else anywhere

    def _taking(self, may_go: _Test, most: float) -> float:
        least = 0.0
        for limit in self.limits:
            if limit.queue_state and limit.resource in self._table.row:
                least = max(least, self._freeing(limit.resource, limit.gap, _under(limit.queue_state, may_go), most))
        return least if math.isinf(least) else max(least, self._on_nodes(may_go, most))

    def _freeing(self, resource: str, amount: int, may_go: _Test, most: float) -> float:
        if amount <= 0:
            return 0.0
        holders = self._holders(resource)
        return holders.least_loss(holders.where(may_go, most), amount)

    def _on_nodes(self, may_go: _Test, most: float) -> float:
        """Each kind of pod by itself, in the scarcest resource."""
        table, resource, least = self._table, self.search.resource, 0.0
        if resource not in table.row or self._fits:
            return 0.0
        holders, idle = self._holders(resource), table.idle[table.row[resource]].astype(float)
        going = holders.where(may_go, most)
        room = idle + np.bincount(holders.node[going], holders.amount[going], table.size)
        for shape, count in self.search.counts.items():
            if want := shape.request.get(resource, 0):
                places = np.where(shape.eligible(), np.clip(room * (1 + _SLACK) // want, 0, count), 0).astype(int)
                if places.sum() < count:
                    return math.inf
                nodes = np.repeat(np.arange(table.size), places)
                nth = np.arange(1, len(nodes) + 1) - np.repeat(np.cumsum(places) - places, places)
                lacking = np.sort(np.clip(want * nth - idle[nodes], 0, want))[:count].sum()
                least = max(least, holders.least_loss(going & (places > 0)[holders.node], lacking))
        return least


class Screening:
    """For a simulation that is at rest, and stays so."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._need = cache(partial(_Need, simulation, holders=cache(partial(_Holders, simulation))))
        self._contested: dict[int, Mask] = {}

    def verdict(self, action: str, gang: Gang, most: float) -> Verdict:
        """`most` is the GPU-hours that a plan may lose."""
        simulation = self._simulation
        if gang.has_started or joining.around(simulation.snapshot, gang.group):
            return "open"
        if simulation.is_barred(gang) or not gang.queue_state or not simulation.needed(gang):
            return "no-plan"
        if action == "reserve":
            return "open" if self._may_wait(gang) else "no-plan"
        loss = self._need(gang).by_moving if action == "defrag" else self._need(gang).by_evicting
        if math.isfinite(least := loss(most)) and least <= most + _SLACK:
            return "open"
        return "too-dear" if math.isfinite(least) or math.isfinite(loss(math.inf)) else "no-plan"

    def _may_wait(self, gang: Gang) -> bool:
        simulation, table = self._simulation, self._simulation.node_table
        if gang.priority not in self._contested:
            contested = waiting.contested_nodes(simulation, gang, table.everywhere)
            wanted = (nodes for other, nodes in contested.items() if waiting.lacks_nodes(simulation, other))
            self._contested[gang.priority] = reduce(or_, wanted, table.nowhere)
        left, shapes = ~self._contested[gang.priority], simulation.shapes(simulation.needed(gang))
        if not any(table.fitting(shape.request, table.allocatable, left & shape.eligible()).any() for shape in shapes):
            return False
        search = self._need(gang).search
        return not waiting.own_limits(search) and all(search.need[r] <= share for r, share in search.shares.items())


def _under(above: QueueState, may_go: _Test) -> _Test:
    return lambda own, priority: own is not None and above in own.chain and may_go(own, priority)


def _rank(task: Task) -> _Rank:
    """The lowest that the search may give it."""
    return (task.gang.queue_state, task.gang.priority) if task.gang else (None, task.pod.spec.priority or 0)


def _losses(snapshot: Snapshot, pods: Iterable[Pod]) -> Iterator[tuple[Pod, float, float]]:
    """For each that nothing protects, the least that is lost by itself, and by all that must go with it."""
    for each, own in work.by_work(snapshot, pods).items():
        group, since = next(iter(each.groups.values()), None), each.checkpoint(snapshot.now)
        is_one_gang = (each.job or not each.owner) and group and all(pod.group == group.name for pod in each.placed)
        is_rigid = is_one_gang and group and len(consequences.occupying(snapshot, group)) <= group.spec.min_member
        for named, going in [(own, each.placed)] if is_rigid else [([pod], [pod]) for pod in own]:
            objections = protection.objections(snapshot, going, Consequence(""), planner.DEFAULT_RULES)
            if not objections and not protection.overspent(snapshot, going):
                hours = {pod.key: work.loss(snapshot, [pod], since)[0] for pod in going if not pod.is_terminating}
                yield from ((pod, hours.get(pod.key, 0.0), sum(hours.values())) for pod in named)

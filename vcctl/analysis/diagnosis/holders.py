"""Who holds a resource in a queue or on some nodes. Many gangs ask the same question, so answers are kept."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from vcctl.analysis.diagnosis import placed
from vcctl.analysis.diagnosis.findings import Holder
from vcctl.objects import ownership
from vcctl.objects.kubernetes.pods import Pod
from vcctl.scheduler.api.gangs import ALLOCATED, PENDING, RELEASING, Gang, Task
from vcctl.scheduler.api.node_table import Floats, Ints, Mask
from vcctl.scheduler.api.queues import QueueState
from vcctl.scheduler.controllers import admission
from vcctl.scheduler.simulation import Simulation

MOST = 10
Unit = Gang | Task


class Holders:
    """Valid while nothing in the session moves."""

    def __init__(self, simulation: Simulation) -> None:
        self.simulation = simulation
        self._answers: dict[object, list[Holder]] = {}
        self._tables: dict[str, tuple[list[Unit], Ints, Ints, Floats]] = {}
        self._names: dict[Unit, tuple[str, tuple[str, str], int | None, str]] = {}

    def in_queue(self, queue_state: QueueState, resource: str) -> list[Holder]:
        return self._kept(
            ("held", queue_state, resource),
            lambda: ((g, g.allocated.get(resource, 0)) for g in self._under[queue_state]),
        )

    def reserving(self, queue_state: QueueState | None, resource: str) -> list[Holder]:
        """Admitted gangs that do not run: in a queue, or in the cluster as the overcommit plugin counts them."""
        charges = self.simulation.charges

        def amounts() -> Iterable[tuple[Unit, int]]:
            if queue_state:
                return ((g, charges[g].reserved.get(resource, 0)) for g in self._under[queue_state] if g in charges)
            return ((gang, charge.admitted.get(resource, 0)) for gang, charge in charges.items())

        return self._kept(("reserved", queue_state, resource), amounts)

    def on_nodes(self, nodes: Mask, resource: str) -> list[Holder]:
        def amounts() -> Iterable[tuple[Unit, int]]:
            units, owner, node, amount = self._table(resource)
            sums = np.bincount(owner, amount * nodes[node], len(units))
            floor = np.partition(sums, -MOST)[-MOST] if len(sums) > MOST else 0
            largest = [*(sums > floor).nonzero()[0], *(sums == floor).nonzero()[0][:MOST]]
            return ((units[i], round(sums[i])) for i in largest)

        return self._kept((nodes.tobytes(), resource), amounts)

    def of_quota(self, namespace: str, name: str) -> list[Holder]:
        """A ResourceQuota counts every pod that exists and has not ended, whether or not it has a node."""

        def amounts() -> Iterable[tuple[Unit, int]]:
            sums = Counter[Unit]()
            for task in self._by_namespace.get(namespace, ()):
                sums[task.gang or task] += admission.quota_usage(task.pod.spec).get(name, 0)
            return sums.items()

        return self._kept(("quota", namespace, name), amounts)

    def holder(self, unit: Unit, amount: int) -> Holder:
        if unit not in self._names:
            snapshot = self.simulation.snapshot
            subject = unit.group if isinstance(unit, Gang) else unit.pod
            running = unit.having(*ALLOCATED) if isinstance(unit, Gang) else [unit]
            starts = [(task.pod.started or task.pod.created) if task.pod.node else snapshot.now for task in running]
            since = min(filter(None, starts), default=subject.created)
            seconds = None if since is None else max(int(snapshot.now - since), 0)
            self._names[unit] = ownership.label_of(snapshot, subject), subject.key, seconds, self._state(unit, running)
        target, key, seconds, state = self._names[unit]
        gang = unit if isinstance(unit, Gang) else unit.gang
        return Holder(target, key[0], amount, seconds, key, gang.queue if gang else "", state)

    def _state(self, unit: Unit, with_nodes: list[Task]) -> str:
        if not with_nodes:
            return "has no node" if isinstance(unit, Gang) and unit.states[PENDING] else ""
        return not_started([task.pod for task in with_nodes], self.simulation.snapshot.now)

    def _kept(self, question: object, amounts: Callable[[], Iterable[tuple[Unit, int]]]) -> list[Holder]:
        if question not in self._answers:
            largest = heapq.nsmallest(MOST, (p for p in amounts() if p[1] > 0), key=lambda p: (-p[1], _key(p[0])))
            self._answers[question] = [self.holder(unit, amount) for unit, amount in largest]
        return self._answers[question]

    @cached_property
    def _under(self) -> dict[QueueState, list[Gang]]:
        index: dict[QueueState, list[Gang]] = {
            queue_state: [] for queue_state in self.simulation.queues.queue_states.values()
        }
        for gang in self.simulation.gangs.values():
            for queue_state in gang.queue_state.chain if gang.queue_state else ():
                index[queue_state].append(gang)
        return index

    @cached_property
    def _by_namespace(self) -> dict[str, list[Task]]:
        index: dict[str, list[Task]] = {}
        members = (task for gang in self.simulation.gangs.values() for task in gang.tasks)
        for task in (*members, *self.simulation.ungrouped_tasks):
            if task.state in (PENDING, RELEASING, *ALLOCATED):
                index.setdefault(task.pod.namespace, []).append(task)
        return index

    def _table(self, resource: str) -> tuple[list[Unit], Ints, Ints, Floats]:
        if resource not in self._tables:
            everyone = (task for residents in self.simulation.residents for task in residents)
            tasks = [task for task in everyone if resource in task.request and task.state != RELEASING]
            units = sorted({task.gang or task for task in tasks}, key=_key)
            number = {unit: i for i, unit in enumerate(units)}
            self._tables[resource] = (
                units,
                np.array([number[task.gang or task] for task in tasks], np.int64),
                np.array([task.node for task in tasks], np.int64),
                np.array([task.request[resource] for task in tasks], float),
            )
        return self._tables[resource]


def not_started(pods: list[Pod], now: float) -> str:
    """For pods that have nodes. Empty if any of them runs, or if they may just be starting."""
    if not all(pod.node and pod.status.phase == "Pending" for pod in pods):
        return ""
    if placed.not_started(pods, now)[1] == "starting":
        return ""
    statuses = (status for pod in pods for status in pod.status.init_container_statuses + pod.status.container_statuses)
    reason = next((status.state.waiting.reason for status in statuses if status.state.waiting), "")
    return f"not started: {reason}" if reason else "not started"


def _key(unit: Unit) -> tuple[str, str]:
    return unit.key if isinstance(unit, Gang) else unit.pod.key

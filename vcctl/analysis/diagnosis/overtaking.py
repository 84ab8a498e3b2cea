"""Younger jobs that run where a waiting gang could. Volcano keeps no node for a gang, so small jobs can starve it."""

from collections.abc import Iterable

import numpy as np

from vcctl.analysis.diagnosis.findings import Finding
from vcctl.objects import clock, resources
from vcctl.scheduler.api.filters import Shape
from vcctl.scheduler.api.gangs import Gang
from vcctl.scheduler.api.node_table import Floats, Ints
from vcctl.scheduler.simulation import Simulation

_ON_NODES = {"insufficient-free-resources", "fragmentation", "gpu-card-unavailable", "network-topology-unsatisfied"}
"""Causes that reserved nodes would end."""
_MOST_KEPT = 256


class Overtaking:
    def __init__(self, simulation: Simulation, since: float) -> None:
        """For gangs that have waited no longer than `since`."""
        self._simulation, stamp = simulation, clock.stamp(max(since, 0))
        recent = (g for g in simulation.gangs.values() if (g.group.metadata.creation_timestamp or "") >= stamp)
        self._running = [(g, tasks) for g in recent if g.bound and (tasks := [t for t in g.tasks if t.pod.holds_room])]
        self._running.sort(key=lambda pair: pair[0].group.created or 0)
        self._created = np.array([gang.group.created or 0 for gang, _ in self._running], float)
        self._priority = np.array([gang.priority for gang, _ in self._running])
        self._by_resource: dict[str, tuple[Ints, Ints, Ints]] = {}
        self._on_nodes: dict[tuple[str, bytes], Ints] = {}
        self._answers: dict[object, tuple[Floats, Floats, float]] = {}

    def count(self, gang: Gang, finding: Finding) -> tuple[int | None, bool]:
        """How many have overtaken it, and whether it starves: smaller jobs of no higher priority take its nodes."""
        lacks_job = not gang.job and finding.target.startswith("job/")
        if not gang.tasks or lacks_job:  # its pods say which nodes it could use, and its Job since when it waits
            return None, False
        has_waited = finding.since and self._simulation.snapshot.now - finding.since >= 1
        if not (finding.since and has_waited and finding.needs and self._running):
            return 0, False
        resource = min(finding.needs, key=resources.importance)
        usable = self._usable(self._simulation.shapes(self._simulation.needed(gang)))
        every, smaller, latest = self._rivals(usable, resource, finding.needs[resource], gang.priority)
        later = len(every) - every.searchsorted(finding.since, "right")
        # Times are whole seconds. Of those from the same second, the smaller ones count.
        same = smaller.searchsorted(finding.since, "right") - smaller.searchsorted(finding.since)
        return int(later + same), latest >= finding.since and any(cause.code in _ON_NODES for cause in finding.causes)

    def _usable(self, shapes: Iterable[Shape]) -> bytes:
        """The mask of the nodes that one of these pods could have."""
        table = self._simulation.node_table
        usable = table.nowhere
        for shape in shapes:
            usable = usable | table.fitting(shape.wants(()), table.allocatable, shape.eligible(()))
        return usable.tobytes()

    def _rivals(self, usable: bytes, resource: str, need: int, priority: int) -> tuple[Floats, Floats, float]:
        """When the gangs that use the resource on these nodes were created, in order.

        All of them, those that hold less than `need`, and the latest of these that has no higher priority.
        """
        if (question := (usable, resource, need, priority)) not in self._answers:
            if len(self._answers) == _MOST_KEPT:
                self._answers.clear()
            owners, nodes, held = self._holdings(resource)
            if (resource, usable) not in self._on_nodes:
                self._on_nodes[resource, usable] = np.bincount(owners[np.frombuffer(usable, bool)[nodes]]).nonzero()[0]
            rivals = self._on_nodes[resource, usable]
            smaller = rivals[held[rivals] < min(need, 2**62)]
            latest = self._created[smaller[self._priority[smaller] <= priority]].max(initial=-np.inf)
            self._answers[question] = self._created[rivals], self._created[smaller], float(latest)
        return self._answers[question]

    def _holdings(self, resource: str) -> tuple[Ints, Ints, Ints]:
        """The gang and the node of each pod that uses the resource, and how much each gang uses."""
        if resource not in self._by_resource:
            position = self._simulation.node_table.position
            pods = [
                (number, position[node], min(task.request[resource], 2**52))
                for number, (_, tasks) in enumerate(self._running)
                for task in tasks
                if resource in task.request and (node := task.pod.spec.node_name) in position
            ]
            owners, nodes, amounts = np.array(pods, np.int64).reshape(-1, 3).T
            self._by_resource[resource] = (
                owners,
                nodes,
                np.bincount(owners, amounts, len(self._running)).astype(np.int64),
            )
        return self._by_resource[resource]

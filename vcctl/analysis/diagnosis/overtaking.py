"""Younger jobs that run where a waiting gang could. Volcano keeps no node for a gang, so small jobs can starve it."""

import numpy as np

from vcctl.analysis.diagnosis.findings import Finding
from vcctl.objects import clock, resources
from vcctl.scheduler.api.gangs import Gang, Task
from vcctl.scheduler.api.node_table import Ints
from vcctl.scheduler.simulation import Simulation

_ON_NODES = {"insufficient-free-resources", "fragmentation", "gpu-card-unavailable", "network-topology-unsatisfied"}
"""Causes that reserved nodes would end."""


class Overtaking:
    def __init__(self, simulation: Simulation, since: float) -> None:
        """For gangs that have waited no longer than `since`."""
        self._simulation, stamp = simulation, clock.stamp(max(since, 0))
        recent = (g for g in simulation.gangs.values() if (g.group.metadata.creation_timestamp or "") >= stamp)
        self._running = [(g, tasks) for g in recent if g.bound and (tasks := [t for t in g.tasks if t.pod.holds_room])]
        self._created = np.array([gang.group.created or 0 for gang, _ in self._running])
        self._priority = np.array([gang.priority for gang, _ in self._running])
        self._by_resource: dict[str, tuple[Ints, Ints, Ints]] = {}
        self._on_nodes: dict[tuple[str, bytes], Ints] = {}

    def count(self, gang: Gang, finding: Finding) -> tuple[int, bool]:
        """How many have overtaken it, and whether it starves: smaller jobs of no higher priority take its nodes."""
        if not finding.since or not finding.needs or not self._running:
            return 0, False
        resource = min(finding.needs, key=resources.importance)
        rivals, held = self._rivals(self._simulation.needed(gang), resource), self._holdings(resource)[2]
        created, is_smaller = self._created[rivals], held[rivals] < min(finding.needs[resource], 2**62)
        younger = (created > finding.since) | ((created == finding.since) & is_smaller)  # times are whole seconds
        is_starving = any(cause.code in _ON_NODES for cause in finding.causes) and bool(
            (younger & is_smaller & (self._priority[rivals] <= gang.priority)).any()
        )
        return int(younger.sum()), is_starving

    def _rivals(self, needed: list[Task], resource: str) -> Ints:
        """The running gangs that use the resource on a node that one of these pods could have."""
        table = self._simulation.node_table
        usable = table.nowhere
        for shape in self._simulation.shapes(needed):
            usable = usable | table.fitting(shape.wants(()), table.allocatable, shape.eligible(()))
        if (question := (resource, usable.tobytes())) not in self._on_nodes:
            owners, nodes, _ = self._holdings(resource)
            self._on_nodes[question] = np.bincount(owners[usable[nodes]]).nonzero()[0]
        return self._on_nodes[question]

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

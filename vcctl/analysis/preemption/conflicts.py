"""Host ports and anti-affinity in the solver's terms, learnt by experiment in the scheduler model.

A node that some pods close to the gang is given a made-up resource, of which it has enough only once they all go.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from vcctl.objects.kubernetes.pods import Pod
from vcctl.scheduler.api import filters
from vcctl.scheduler.api.gangs import Task
from vcctl.scheduler.api.node_table import Mask
from vcctl.scheduler.simulation import Simulation

FILTERS = (filters.PORTS, filters.ANTI_AFFINITY)


class Conflicts:
    """Of `count` pods like `task`, which could otherwise use the nodes `usable`."""

    def __init__(self, simulation: Simulation, task: Task, count: int, usable: Mask, resource: str) -> None:
        self.resource, self._count = resource, count
        self.closes: dict[tuple[str, str], list[str]] = {}
        """By pod, the nodes that it closes."""
        self.is_solitary = False
        """Whether one such pod closes its node to the next."""
        self._simulation, self._task = simulation, task
        self._filters = [name for name in simulation.inter_pod_constraints(task) if name in FILTERS]
        if self._filters and usable.any():
            with simulation.supposing():
                self._experiment(usable)
        self._closers = Counter(node for nodes in self.closes.values() for node in nodes)

    def free(self, node: str) -> int:
        return self._count * (1 - self._closers[node])

    def freed_by(self, pods: Sequence[Pod]) -> dict[str, int]:
        freed = defaultdict[str, int](int)
        for pod in pods:
            for node in self.closes.get(pod.key, ()):
                freed[node] += self._count
        return freed

    def _experiment(self, usable: Mask) -> None:
        simulation, by_ports = self._simulation, self._filters == [filters.PORTS]
        residents = (each for node in self._closed().nonzero()[0].tolist() for each in simulation.residents[node])
        suspects = {each: each.node for each in residents if not by_ports or filters.host_ports(each.pod)}
        simulation.remove(list(suspects))
        for each, node in suspects.items():
            simulation.put(each, node)
            if closed := simulation.node_table.named(self._closed() & usable):
                self.closes[each.pod.key] = [node.name for node in closed]
            simulation.put(each, None)
        simulation.put(self._task, first := int(usable.argmax()))
        self.is_solitary = bool(self._closed()[first])

    def _closed(self) -> Mask:
        simulation, mask = self._simulation, self._simulation.node_table.everywhere
        for name in self._filters:
            mask = mask & simulation.inter_pod.passing(name, self._task.pod, simulation.shape(self._task))
        return ~mask

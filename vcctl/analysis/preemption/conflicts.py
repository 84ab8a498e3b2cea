"""Host ports and anti-affinity in the solver's terms, learnt by experiment in the scheduler model.

A node that some pods close to the gang is given a made-up resource, of which it has enough only once they all go.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from vcctl.analysis.eviction.rehearsal import Rehearsal
from vcctl.objects.pods import Pod
from vcctl.scheduler import filters, neighbours
from vcctl.scheduler.fleet import Mask
from vcctl.scheduler.gangs import BOUND, GONE, Task

FILTERS = (filters.PORTS, filters.ANTI_AFFINITY)


class Conflicts:
    """Of `count` pods like `task`, which could otherwise use the nodes `usable`."""

    def __init__(self, stage: Rehearsal, task: Task, count: int, usable: Mask, resource: str) -> None:
        self.resource, self._count = resource, count
        self.closes: dict[tuple[str, str], list[str]] = {}
        """By pod, the nodes that it closes."""
        self.is_solitary = False
        """Whether one such pod closes its node to the next."""
        self._session, self._task = stage.session, task
        self._filters = [name for name in self._session.constraints(task) if name in FILTERS]
        if self._filters and usable.any():
            with stage.supposing():
                self._experiment(stage, usable)
        self._closers = Counter(node for nodes in self.closes.values() for node in nodes)

    def free(self, node: str) -> int:
        return self._count * (1 - self._closers[node])

    def freed_by(self, pods: Sequence[Pod]) -> dict[str, int]:
        freed = defaultdict[str, int](int)
        for pod in pods:
            for node in self.closes.get(pod.key, ()):
                freed[node] += self._count
        return freed

    def _experiment(self, stage: Rehearsal, usable: Mask) -> None:
        session, by_ports = self._session, self._filters == [filters.PORTS]
        residents = (each for node in self._closed().nonzero()[0].tolist() for each in session.residents[node])
        suspects = {each: each.node for each in residents if not by_ports or neighbours.host_ports(each.pod)}
        stage.remove(list(suspects))
        for each, node in suspects.items():
            session.move(each, BOUND, node)
            if closed := session.fleet.named(self._closed() & usable):
                self.closes[each.pod.key] = [node.name for node in closed]
            session.move(each, GONE)
        session.move(self._task, BOUND, first := int(usable.argmax()))
        self.is_solitary = bool(self._closed()[first])

    def _closed(self) -> Mask:
        session, mask = self._session, self._session.fleet.everywhere
        for name in self._filters:
            mask = mask & session.neighbours.passing(name, self._task.pod, session.shape(self._task))
        return ~mask

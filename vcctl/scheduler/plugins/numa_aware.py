"""Guaranteed pods get whole cores on few NUMA nodes. Mirrors pkg/scheduler/plugins/numaaware/numaaware.go."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, combinations, islice
from typing import TYPE_CHECKING

from vcctl.objects import keys, quantity
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.quantity import CPU, MEMORY, UNIT
from vcctl.objects.volcano.numa import NUMATOPOLOGY, Numatopology
from vcctl.scheduler.api.filters import NUMA_CORES, NUMA_POLICY, NodeFilter, Refusal, Shape
from vcctl.scheduler.api.gangs import Task
from vcctl.scheduler.api.node_table import Mask
from vcctl.scheduler.config import Plugin
from vcctl.scheduler.plugins.hooks import Hooks

if TYPE_CHECKING:
    from vcctl.scheduler.framework.session import Session

Cores = tuple[int, ...]
"""By container, or by NUMA node."""
_SINGLE, _RESTRICTED = "single-numa-node", "restricted"
_MOST_SETS = 1000
"""The kubelet takes at most 8 NUMA nodes by default, which make at most 70 sets of one size."""


def _whole_cores(pod: Pod) -> Cores | None:
    """What its containers get for themselves; None unless the pod's class is Guaranteed."""
    spec = pod.spec
    for stated in [spec.resources] if spec.resources else (c.resources for c in spec.containers + spec.init_containers):
        requests, limits = quantity.amounts(stated.effective), quantity.amounts(stated.limits)
        if not all(0 < limits.get(resource, 0) == requests[resource] for resource in (CPU, MEMORY)):
            return None
    asked = (quantity.amounts(container.resources.effective).get(CPU, 0) for container in spec.containers)
    return tuple(amount // UNIT for amount in asked if amount and not amount % UNIT)


def _policy_of(pod: Pod) -> str:
    policy = pod.annotations.get(keys.NUMA_POLICY, "")
    return "" if policy == "none" else policy


def _width(topology: Numatopology, cores: int) -> int:
    """Over how many NUMA nodes the node's policy lets a container spread."""
    sums = list(accumulate(sorted(topology.cores.total, reverse=True)))
    if topology.spec.policies.topology_manager == _SINGLE:
        return 1
    return next((width for width, total in enumerate(sums, 1) if total >= cores), len(sums))


def _take(topology: Numatopology, free: list[int], cores: int) -> bool:
    """Take a container's cores from the lowest NUMA nodes that suit. If none do, take them anywhere, and say so."""
    sets = islice(combinations(range(len(free)), _width(topology, cores)), _MOST_SETS)
    chosen = min((each for each in sets if sum(free[i] for i in each) >= cores), key=lambda s: s[::-1], default=None)
    for numa in chosen or range(len(free)):
        taken = min(cores, free[numa])
        free[numa], cores = free[numa] - taken, cores - taken
    return chosen is not None


def _takes(topology: Numatopology, free: Sequence[int], containers: Cores) -> bool:
    left = list(free)
    return all(_take(topology, left, cores) for cores in containers)


class _Topologies(NodeFilter):
    def __init__(self, session: "Session") -> None:
        self.snapshot, self.table = session.snapshot, session.node_table
        position = self.table.position
        self.topologies = {position[t.name]: t for t in self.snapshot.all(NUMATOPOLOGY) if t.name in position}


class _Policy(_Topologies):
    name = NUMA_POLICY

    def trait(self, pod: Pod) -> object:
        cores = _whole_cores(pod)
        return cores is not None and (bool(cores), _policy_of(pod))

    def passing(self, pod: Pod, shape: Shape) -> Mask:
        if not _policy_of(pod) or not self.snapshot.sees(NUMATOPOLOGY):
            return self.table.everywhere
        return self.table.only(node for node in self.topologies if not self._mismatch(pod, node))

    def refusal(self, pod: Pod, shape: Shape, node: int) -> Refusal:
        topology = self.topologies.get(node)
        offered = topology.spec.policies.topology_manager if topology else ""
        return Refusal(
            f"it asks for the NUMA policy {_policy_of(pod)}, and {self._mismatch(pod, node)}", subject=offered
        )

    def doubt(self, pod: Pod) -> str:
        if self.snapshot.sees(NUMATOPOLOGY) or not (_whole_cores(pod) or _policy_of(pod)):
            return ""
        return "The numatopologies could not be read, so the numa-aware plugin may turn nodes down."

    def _mismatch(self, pod: Pod, node: int) -> str:
        if not (topology := self.topologies.get(node)):
            return "there is no Numatopology, which Volcano's resource exporter writes"
        policies = topology.spec.policies
        if policies.cpu_manager != "static":
            return "the kubelet's CPU manager policy is not static"
        if policies.topology_manager != _policy_of(pod):
            return f"the kubelet's topology manager policy is {policies.topology_manager or 'none'}"
        return "" if (cores := topology.spec.numares.cpu) and cores.allocatable else "its Numatopology lists no core"


class _Cores(_Topologies):
    """A node's free cores follow from its Numatopology and the pods on it, so a rollback restores them."""

    name = NUMA_CORES

    def __init__(self, session: "Session") -> None:
        super().__init__(session)
        self.topologies = {
            node: each
            for node, each in self.topologies.items()
            if each.spec.policies.cpu_manager == "static" and each.spec.numares.cpu
            if each.spec.policies.topology_manager in (_SINGLE, _RESTRICTED)
        }
        self._cores: dict[int, tuple[Pod, Cores]] = {}
        self._present = defaultdict[int, dict[Task, None]](dict)
        self._first = defaultdict[int, dict[Task, None]](dict)
        """The tasks that the snapshot has on each node."""
        self._held: dict[int, dict[Task, Cores]] = {}
        self._masks: dict[Cores, tuple[Mask, set[int]]] = {}
        """For each kind of pod, the nodes that take it, and those that have changed since."""

    def trait(self, pod: Pod) -> Cores:
        if id(pod) not in self._cores:
            self._cores[id(pod)] = pod, (self.topologies and _whole_cores(pod)) or ()
        return self._cores[id(pod)][1]

    def enter(self, task: Task, node: int, sign: int) -> None:
        if node not in self.topologies or not self.trait(task.pod):
            return
        if sign < 0:
            del self._present[node][task]
        else:
            self._present[node][task] = None
            if task.pod.node:
                self._first[node][task] = None
        for _, changed in self._masks.values():
            changed.add(node)

    def passing(self, pod: Pod, shape: Shape) -> Mask:
        if (cores := self.trait(pod)) not in self._masks:
            self._masks[cores] = self.table.everywhere.copy(), set(self.topologies)
        mask, changed = self._masks[cores]
        for node in changed:
            mask[node] = _takes(self.topologies[node], self._free(node), cores)
        changed.clear()
        return mask.copy()

    def refusal(self, pod: Pod, shape: Shape, node: int) -> Refusal:
        if not (topology := self.topologies.get(node)):
            return Refusal("")
        containers, free = self.trait(pod), self._free(node)
        cores = max(containers)
        width = _width(topology, cores)
        most, most_free = (sum(sorted(counts)[-width:]) for counts in (topology.cores.usable, free))
        place = "one NUMA node" if width == 1 else f"{width} NUMA nodes"
        reason = f"a container needs {cores} cores on {place}"
        if most < cores:
            reason += f", and even when empty the most there is {most}"
        else:
            reason += f", and the NUMA nodes have {' + '.join(map(str, free))} free"
            reason += f" for its {len(containers)} containers" if len(containers) > 1 else ""
            if stale := self._unexplained(node):
                reason += f". Its Numatopology lacks {stale} cores that no pod there has, so it may be out of date"
        return Refusal(reason, CPU, cores * UNIT, (most if most < cores else most_free) * UNIT)

    def _unexplained(self, node: int) -> int:
        counts, held = self.topologies[node].cores, self._holders(node).values()
        return max(sum(counts.usable) - sum(counts.free) - sum(map(sum, held)), 0) if self.snapshot.sees(POD) else 0

    def _free(self, node: int) -> list[int]:
        topology, held, present = self.topologies[node], self._holders(node), self._present[node]
        free = list(topology.cores.free)
        for cores in (cores for task, cores in held.items() if task not in present):
            free = [min(a + b, most) for a, b, most in zip(free, cores, topology.cores.usable, strict=True)]
        for task in present:
            for count in () if task in held else self.trait(task.pod):
                _take(topology, free, count)
        return free

    def _holders(self, node: int) -> dict[Task, Cores]:
        """Nothing records which pod has which cores, so the largest are fitted first to those that are in use.

        A pod that fits none is newer than the Numatopology, and takes free cores as a pod does that the model places.
        """
        if node not in self._held:
            used, self._held[node] = list(self.topologies[node].cores.taken), {}
            for task in sorted(self._first[node], key=lambda task: (-sum(self.trait(task.pod)), task.pod.key)):
                if sum(self.trait(task.pod)) <= sum(used):
                    before = list(used)
                    for count in self.trait(task.pod):
                        _take(self.topologies[node], used, count)
                    self._held[node][task] = tuple(a - b for a, b in zip(before, used, strict=True))
        return self._held[node]


def _filters(session: "Session", plugin: Plugin) -> Iterator[NodeFilter]:
    yield _Policy(session)
    yield _Cores(session)


HOOKS = Hooks(filters=_filters)

"""Numatopologies, in which Volcano's resource exporter reports a node's cores and its kubelet's policies."""

import re
from functools import cached_property

from msgspec import field

from vcctl.objects import quantity
from vcctl.objects.integers import Int32
from vcctl.objects.meta import Kind, Object, Part
from vcctl.objects.quantity import CPU, UNIT, Quantity

_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")


class Policies(Part):
    cpu_manager: str = field(default="", name="CPUManagerPolicy")
    topology_manager: str = field(default="", name="TopologyManagerPolicy")


class Core(Part):
    numa: Int32 = 0
    socket: Int32 = 0
    core: Int32 = 0


class CoreSet(Part):
    allocatable: str = ""
    """The cores that no container has for itself, such as `0,9-20`."""


class NumaResources(Part):
    cpu: CoreSet | None = None


class NumatopologySpec(Part):
    policies: Policies = field(default_factory=Policies)
    numares: NumaResources = field(default_factory=NumaResources)
    cpu_detail: dict[str, Core] = {}
    res_reserved: dict[str, Quantity] = {}


class Numatopology(Object):
    spec: NumatopologySpec = field(default_factory=NumatopologySpec)

    @cached_property
    def cores(self) -> tuple[list[int], list[int], list[int]]:
        """For each NUMA node, how many cores it has, how many are not the system's, and how many of those are free."""
        detail = {int(key): core for key, core in self.spec.cpu_detail.items() if key.isdecimal() and len(key) < 10}
        listed = (self.spec.numares.cpu or CoreSet()).allocatable
        ranges = [(int(first), int(last or first)) for first, last in _RANGE.findall(listed)]
        reserved = -(-quantity.amounts(self.spec.res_reserved).get(CPU, 0) // UNIT)
        place = {numa: i for i, numa in enumerate(sorted({core.numa for core in detail.values()}))}
        total, usable, free = ([0] * len(place) for _ in range(3))
        for rank, number in enumerate(sorted(detail, key=lambda n: (detail[n].socket, detail[n].core, n))):
            numa = place[detail[number].numa]
            total[numa] += 1
            if rank >= reserved:
                usable[numa] += 1
                free[numa] += any(first <= number <= last for first, last in ranges)
        return total, usable, free

    def check(self) -> object:
        return quantity.amounts(self.spec.res_reserved)


NUMATOPOLOGY = Kind(
    "nodeinfo.volcano.sh/v1alpha1", "Numatopology", Numatopology, plural="numatopologies", namespaced=False
)

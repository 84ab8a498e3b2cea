"""Numatopologies, in which Volcano's resource exporter reports a node's cores and its kubelet's policies."""

import re
from functools import cached_property

from msgspec import Struct, field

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


class Counts(Struct):
    """Numbers of cores, by NUMA node."""

    total: list[int]
    usable: list[int]
    """Without those that are reserved for the system."""
    taken: list[int]
    """Those that containers have."""
    free: list[int]


class Numatopology(Object):
    spec: NumatopologySpec = field(default_factory=NumatopologySpec)

    @cached_property
    def cores(self) -> Counts:
        detail = {int(key): core for key, core in self.spec.cpu_detail.items() if key.isdecimal() and len(key) < 10}
        listed = (self.spec.numares.cpu or CoreSet()).allocatable
        ranges = [(int(first), int(last or first)) for first, last in _RANGE.findall(listed)]
        reserved = _reserved(detail, -(-quantity.amounts(self.spec.res_reserved).get(CPU, 0) // UNIT))
        place = {numa: i for i, numa in enumerate(sorted({core.numa for core in detail.values()}))}
        counts = Counts(*([0] * len(place) for _ in range(4)))
        for number, core in detail.items():
            numa, is_listed = place[core.numa], any(first <= number <= last for first, last in ranges)
            counts.total[numa] += 1
            counts.usable[numa] += number not in reserved
            counts.taken[numa] += not is_listed
            counts.free[numa] += is_listed and number not in reserved
        return counts

    def check(self) -> object:
        return quantity.amounts(self.spec.res_reserved)


def _reserved(detail: dict[int, Core], count: int) -> set[int]:
    """As takeByTopology picks them. It takes a physical core by its number, and so on every socket at once."""
    threads = len(detail) // max(len({(each.socket, each.core) for each in detail.values()}), 1)
    left, chosen = sorted(detail, key=lambda number: (detail[number].core, number)), set[int]()
    while left and count - len(chosen) >= threads:
        chosen.update(number for number in left if detail[number].core == detail[left[0]].core)
        left = [number for number in left if number not in chosen]
    return chosen.union(left[: max(count - len(chosen), 0)])


NUMATOPOLOGY = Kind(
    "nodeinfo.volcano.sh/v1alpha1", "Numatopology", Numatopology, plural="numatopologies", namespaced=False
)

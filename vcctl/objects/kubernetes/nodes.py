"""Nodes."""

from functools import cached_property

from msgspec import field

from vcctl.objects import quantity
from vcctl.objects.kubernetes.placement import Taint
from vcctl.objects.meta import Condition, Kind, Object, Part
from vcctl.objects.quantity import Amounts, Quantity


class NodeSpec(Part):
    unschedulable: bool = False
    taints: list[Taint] = []


class NodeStatus(Part):
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    conditions: list[Condition] = []
    images: list[Part] = []
    """Only whether there are any is read."""


class Node(Object):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)

    @cached_property
    def allocatable(self) -> Amounts:
        return quantity.amounts(self.status.allocatable)

    @cached_property
    def capacity(self) -> Amounts:
        return quantity.amounts(self.status.capacity)

    @property
    def is_ready(self) -> bool:
        return not any(c.type == "Ready" and c.status != "True" for c in self.status.conditions)

    def check(self) -> object:
        return self.allocatable, self.capacity


NODE = Kind("v1", "Node", Node, namespaced=False)

"""Idle devices keep cores and memory from pods that ask for no device.

Mirrors proportional.go, which is part of the predicates plugin up to v1.12, and of resource-strategy-fit from v1.13.
"""

from collections.abc import Iterator, Mapping
from math import ceil, floor
from typing import TYPE_CHECKING, Any

from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.quantity import CPU, MEMORY, UNIT
from vcctl.objects.resources import phrase
from vcctl.scheduler import arguments
from vcctl.scheduler.api.filters import PROPORTIONAL, NodeFilter, Refusal, Shape
from vcctl.scheduler.api.node_table import PLENTY, Floats, Mask, NodeTable
from vcctl.scheduler.config import Plugin
from vcctl.scheduler.plugins.hooks import Hooks

if TYPE_CHECKING:
    from vcctl.scheduler.framework.session import Session

_SCALE = {CPU: 1, MEMORY: 10**9}
"""A rate is in cores, or in decimal gigabytes, for each device."""


class _Reserve(NodeFilter):
    name = PROPORTIONAL

    def __init__(self, node_table: NodeTable, devices: object, stated: Mapping[str, Any], prefix: str = "") -> None:
        self._node_table = node_table
        self._devices = [name.strip() for name in devices.split(",")] if isinstance(devices, str) else []
        self._rates: dict[tuple[str, str], float] = {}
        for device in filter(node_table.row.__contains__, self._devices):
            for resource in _SCALE:
                rate = stated.get(f"{prefix}{device}.{resource}")
                self._rates[device, resource] = min(rate, 1e9) if isinstance(rate, int | float) and rate >= 0 else 1

    def trait(self, pod: Pod) -> object:
        return bool(self._rates) and pod.requests.keys().isdisjoint(self._devices)

    def passing(self, pod: Pod, shape: Shape) -> Mask:
        table, mask = self._node_table, self._node_table.everywhere
        for device, resource in self._rates:
            lacks_device = table.allocatable[table.row[device]] == 0
            mask = mask & (lacks_device | (self._left(device, resource) >= min(shape.request.get(resource, 0), PLENTY)))
        return mask

    def refusal(self, pod: Pod, shape: Shape, node: int) -> Refusal:
        table = self._node_table

        def margin(pair: tuple[str, str]) -> tuple[bool, bool, float]:
            left = self._left(*pair)[node] - shape.request.get(pair[1], 0)
            return not table.allocatable[table.row[pair[0]], node], left >= 0, pair[1] != CPU

        device, resource = min(self._rates, key=margin)
        idle, free = (int(table.idle[table.row[each], node]) for each in (device, resource))
        each, left = self._rates[device, resource] * _SCALE[resource], max(int(self._left(device, resource)[node]), 0)
        needed = shape.request.get(resource, 0)
        reason = (
            f"each idle device keeps {phrase(resource, round(each * UNIT))} from pods that ask for none. With "
            f"{phrase(device, idle)} idle, that is {phrase(resource, ceil(each * idle), ceil)}, and "
            f"{phrase(resource, free, floor)} are free; a pod needs {phrase(resource, needed, ceil)} beyond that"
        )
        return Refusal(reason, resource, needed, left, device)

    def _left(self, device: str, resource: str) -> Floats:
        idle, row = self._node_table.idle, self._node_table.row
        left: Floats = idle[row[resource]] - idle[row[device]] * float(self._rates[device, resource] * _SCALE[resource])
        return left


def _of_predicates(session: "Session", plugin: Plugin) -> Iterator[NodeFilter]:
    switch = "predicate.ProportionalEnable"
    if plugin.flag(switch, False) and arguments.is_read(session.scheduler.release, plugin.name, switch):
        devices = plugin.arguments.get("predicate.resources")
        yield _Reserve(session.node_table, devices, plugin.arguments, "predicate.resources.")


def _of_strategy(session: "Session", plugin: Plugin) -> Iterator[NodeFilter]:
    stated = plugin.arguments.get("proportional")
    if isinstance(stated, dict) and arguments.is_read(session.scheduler.release, plugin.name, "proportional"):
        fields = {str(key).lower(): value for key, value in stated.items()}  # mapstructure ignores case
        rates = fields.get("resourceproportion")
        if fields.get("enable") is True:
            yield _Reserve(session.node_table, fields.get("resources"), rates if isinstance(rates, dict) else {})


PREDICATES_HOOKS, STRATEGY_HOOKS = Hooks(filters=_of_predicates), Hooks(filters=_of_strategy)

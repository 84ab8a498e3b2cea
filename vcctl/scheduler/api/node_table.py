"""The nodes that a scheduler sees, as arrays: a set of nodes is a boolean mask, so one test covers them all."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from vcctl.objects import quantity
from vcctl.objects.kubernetes.nodes import Node
from vcctl.objects.kubernetes.placement import NodeSelector, NodeSelectorTerm, Taint
from vcctl.objects.kubernetes.selectors import Requirement
from vcctl.objects.quantity import CPU, MEMORY, PODS, Amounts
from vcctl.scheduler.api.ties import TieBreaker

Mask = NDArray[np.bool_]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
PLENTY = 2**61
"""Amounts are held to this, 2 PiB, so that their sums and differences stay within 64 bits."""
_OVERSUBSCRIBED = {CPU: ("volcano.sh/oversubscription-cpu", 1), MEMORY: ("volcano.sh/oversubscription-memory", 1000)}
_NAME = "metadata.name"
_NO_VALUE = "\0"
"""Stands for every value that a requirement does not name."""
_FEW = 24


class NodeTable:
    def __init__(
        self, nodes: Iterable[Node], extra: Mapping[str, Mapping[str, int]], tie_breaker: TieBreaker = str
    ) -> None:
        """`extra` gives further limits by resource and node name; nodes that it leaves out have none."""
        self.nodes = sorted(nodes, key=lambda node: tie_breaker(node.name))
        self.size = len(self.nodes)
        self.position = {node.name: i for i, node in enumerate(self.nodes)}
        offers = [_allocatable(node) for node in self.nodes]
        self.total = quantity.total(offers)
        self.resources = sorted({CPU, MEMORY, PODS, *self.total, *extra})
        self.row = {resource: i for i, resource in enumerate(self.resources)}
        table = [
            [extra[r].get(n.name, PLENTY) for n in self.nodes] if r in extra else [o.get(r, 0) for o in offers]
            for r in self.resources
        ]
        self.allocatable: Ints = np.array([[min(max(a, 0), PLENTY) for a in row] for row in table], np.int64)
        self.everywhere: Mask = np.ones(self.size, bool)
        self.nowhere: Mask = ~self.everywhere
        self._unbounded = [[-(2**63)] * len(self.row), [PLENTY] * len(self.row)]
        self._idle, self._future = self.allocatable.copy(), self.allocatable.copy()
        self._owed: list[tuple[int, Amounts, int, int]] = []
        self._domains: dict[str, tuple[Ints, dict[str, int]]] = {}
        self._asked = 0
        """How many questions `fitting` has had since the room last changed."""
        self._extremes: dict[int, list[list[int]]] = {}
        self._sums: dict[tuple[int, str, bytes], tuple[int, int]] = {}

    def charge(self, node: int, request: Amounts, idle: int, future: int) -> None:
        """Take `request` that many times from a node's idle and future idle room. It is applied when next read."""
        self._owed.append((node, request, idle, future))

    @property
    def idle(self) -> Ints:
        """Room by resource and node, with terminating pods still counted."""
        if self._owed:
            self._pay()
        return self._idle

    @property
    def future(self) -> Ints:
        """Room once terminating pods are gone and pipelined ones have come."""
        if self._owed:
            self._pay()
        return self._future

    def _pay(self) -> None:
        owed, self._owed = self._owed, []
        self._asked, self._extremes, self._sums = 0, {}, {}
        if len(owed) > _FEW:
            nodes, requests, idle, future = zip(*owed, strict=True)
            self._idle -= self.spread(nodes, requests, idle)
            self._future -= self.spread(nodes, requests, future)
            return
        for node, request, times_idle, times_future in owed:
            for resource, amount in request.items():
                if (row := self.row.get(resource)) is not None:
                    self._idle[row, node] -= min(amount, PLENTY) * times_idle
                    self._future[row, node] -= min(amount, PLENTY) * times_future

    def spread(self, nodes: Sequence[int], requests: Sequence[Amounts], times: Sequence[int] | int = 1) -> Ints:
        """By resource and node, the sum of the requests that are made of each node."""
        distinct = {id(request): request for request in requests}
        number = {key: i for i, key in enumerate(distinct)}
        which = np.fromiter(map(number.__getitem__, map(id, requests)), np.intp, len(requests))
        sums, where, factor = np.zeros_like(self.allocatable), np.array(nodes, np.intp), np.array(times, np.int64)
        for resource in self.row.keys() & set().union(*distinct.values()):
            amounts = np.array([min(request.get(resource, 0), PLENTY) for request in distinct.values()], np.int64)
            np.add.at(sums[self.row[resource]], where, amounts[which] * factor)
        return sums

    def summed(self, room: Ints, resource: str, within: Mask) -> int:
        """The room that these nodes have together. One that is overfull has none."""
        return self._figures(room, resource, within)[0]

    def largest(self, room: Ints, resource: str, within: Mask) -> int:
        """The most room that one of these nodes has."""
        return self._figures(room, resource, within)[1]

    def _figures(self, room: Ints, resource: str, within: Mask) -> tuple[int, int]:
        if resource not in self.row:
            return 0, 0
        kept, question = self._sums if self._is_own(room) else {}, (id(room), resource, np.packbits(within).tobytes())
        if question not in kept:
            values = np.maximum(room[self.row[resource]][within], 0)
            total = (int((values >> 31).sum()) << 31) + int((values & (2**31 - 1)).sum())
            kept[question] = total, int(values.max(initial=0))
        return kept[question]

    def _is_own(self, room: Ints) -> bool:
        """Whether the table knows when these amounts change, and so may keep answers about it."""
        return room is self._future or room is self._idle or room is self.allocatable

    def fitting(self, request: Amounts, room: Ints, within: Mask) -> Mask:
        """Those of the nodes that have room for the request."""
        least, most = self._range(room)
        tests = [(self.row.get(resource, -1), min(amount, PLENTY)) for resource, amount in request.items()]
        for row, amount in tests:
            if row < 0 or amount > most[row]:
                return self.nowhere
        for row, amount in tests:
            if amount > least[row]:
                within = within & (room[row] >= amount)
        return within

    def _range(self, room: Ints) -> list[list[int]]:
        """By resource, bounds on what one node has. They settle most questions, so they pay while nothing moves."""
        self._asked += 1
        if self._asked < _FEW or not self._is_own(room):
            return self._unbounded
        if id(room) not in self._extremes:
            self._extremes[id(room)] = [room.min(1, initial=PLENTY).tolist(), room.max(1, initial=0).tolist()]
        return self._extremes[id(room)]

    def slots(self, request: Amounts, room: Ints, within: Mask) -> Ints:
        """For each node of `within` that has room for one such pod, how many it has room for."""
        return self._slots(request, room, self.fitting(request, room, within).nonzero()[0])

    def takes(self, request: Amounts, room: Ints, within: Mask, count: int) -> int:
        """How many of `count` such pods the nodes have room for."""
        nodes = self.fitting(request, room, within)
        found = 0 if nodes is self.nowhere else np.count_nonzero(nodes)
        if 0 < found < count:
            found = self._slots(request, room, nodes.nonzero()[0]).sum()
        return min(count, int(found))

    def _slots(self, request: Amounts, room: Ints, nodes: Ints) -> Ints:
        counts = np.full(len(nodes), 2**20, np.int64)
        for resource, amount in request.items() if len(nodes) else ():
            np.minimum(counts, room[self.row[resource]][nodes] // min(amount, PLENTY), out=counts)
        return counts

    def dominant_share(self, held: Amounts) -> float:
        return max((amount / self.total[r] for r, amount in held.items() if self.total.get(r)), default=0.0)

    def only(self, nodes: Iterable[int]) -> Mask:
        mask = np.zeros(self.size, bool)
        mask[list(nodes)] = True
        return mask

    def named(self, mask: Mask) -> list[Node]:
        return [self.nodes[i] for i in mask.nonzero()[0]]

    def domains(self, key: str) -> tuple[Ints, dict[str, int]]:
        """A number for each node's value of a label, and the numbering. Nodes without the label get the last, -1."""
        if key not in self._domains:
            numbers: dict[str, int] = {}
            values = (node.name if key == _NAME else node.labels.get(key) for node in self.nodes)
            codes = [-1 if value is None else numbers.setdefault(value, len(numbers)) for value in values]
            self._domains[key] = np.array(codes, np.int64), numbers
        return self._domains[key]

    def domains_without(self, key: str, nodes: Mask) -> list[str]:
        """The values of a label that none of these nodes has."""
        codes, numbers = self.domains(key)
        present = set(codes[nodes].tolist())
        return [value for value, code in numbers.items() if code not in present]

    def meeting(self, requirements: Sequence[Requirement]) -> Mask:
        mask = self.everywhere
        for need in requirements:
            codes, numbers = self.domains(need.key)
            answers = np.full(len(numbers) + 1, need.matches({need.key: _NO_VALUE}))
            answers[-1] = need.matches({})
            for value in numbers if need.operator in ("Gt", "Lt") else need.values:
                if value in numbers:
                    answers[numbers[value]] = need.matches({need.key: value})
            mask = mask & answers[codes]
        return mask

    def matching(self, term: NodeSelectorTerm) -> Mask:
        needs = term.match_expressions + term.match_fields
        return self.meeting(needs) if needs else self.nowhere

    def selected(self, selector: NodeSelector) -> Mask:
        mask = self.nowhere
        for term in selector.node_selector_terms:
            mask = mask | self.matching(term)
        return mask

    @cached_property
    def taints(self) -> list[tuple[Taint, Mask]]:
        """Each distinct taint, and the nodes that have it."""
        having: dict[tuple[str, str, str], list[int]] = {}
        for i, node in enumerate(self.nodes):
            for taint in node.spec.taints:
                having.setdefault((taint.key, taint.value, taint.effect), []).append(i)
        return [(Taint(*taint), self.only(nodes)) for taint, nodes in sorted(having.items())]

    @cached_property
    def cordoned(self) -> Mask:
        return self.only(i for i, node in enumerate(self.nodes) if node.spec.unschedulable)


def exactly(labels: Mapping[str, str]) -> list[Requirement]:
    """A node selector or `matchLabels` as requirements."""
    return [Requirement(key, "In", [value]) for key, value in labels.items()]


def _allocatable(node: Node) -> Amounts:
    offer = node.allocatable
    for resource, (key, scale) in _OVERSUBSCRIBED.items():
        if (more := node.annotations.get(key, "")).isdecimal() and len(more) < 19:
            offer = offer | {resource: offer.get(resource, 0) + int(more) * scale}
    return offer

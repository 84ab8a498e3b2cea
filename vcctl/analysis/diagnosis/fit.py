"""Causes that lie in the nodes. A filter is a cause when the gang would fit without it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import reduce
from math import ceil, floor
from operator import or_

import numpy as np

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.diagnosis import filter_words, partial_view
from vcctl.analysis.diagnosis.findings import Cause, Stage
from vcctl.analysis.diagnosis.holders import Holders
from vcctl.objects import quantity, resources
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.quantity import MEMORY, PODS
from vcctl.objects.resources import figure, phrase
from vcctl.scheduler.api import filters, gangs, packing
from vcctl.scheduler.api.filters import ATTACH, DYNAMIC, FAULTS, POD_SLOTS, SOON, STATIC, TOPOLOGY
from vcctl.scheduler.api.gangs import ALLOCATED, NOWHERE, RELEASING, Gang, Task
from vcctl.scheduler.api.node_table import Ints, Mask
from vcctl.scheduler.simulation import Simulation


class Fit:
    """Questions about one gang's needed pods, on the nodes as they are."""

    def __init__(
        self, simulation: Simulation, holders: Holders, gang: Gang, needed: Sequence[Task], *, is_partial: bool = False
    ) -> None:
        """With `is_partial`, hidden pods may use what seems free."""
        self.is_partial = is_partial
        self.simulation, self.holders, self.gang, self.needed, self.node_table = (
            simulation,
            holders,
            gang,
            needed,
            simulation.node_table,
        )
        self.shapes = simulation.shapes(needed)
        self._asks = {shape: shape.wants((POD_SLOTS, ATTACH)) for shape in self.shapes}
        self.applying = simulation.constraints(gang, needed)

    @property
    def likeness(self) -> object:
        """Equal for gangs that must have the same causes; None if this one's depend on who it is."""
        if self.applying or self.gang.bound or self.gang.policies or len(self.needed) != len(self.gang.tasks):
            return None
        return tuple(self.shapes.items()) if len(self.shapes) == 1 else tuple((t.shape, t.role) for t in self.needed)

    def causes(self, lifted: frozenset[str] = frozenset({FAULTS})) -> Iterator[Cause]:
        if not self.node_table.size:
            scope = " within its --node-selector" if self.simulation.scheduler.node_labels else ""
            yield Cause("no-nodes-in-scope", f"The scheduler sees no node{scope}.")
            return
        if self.is_partial and self._packs(lifted, self._empty):
            yield from self._despite_hidden_pods(lifted)
            return
        outcome = self._fits(lifted)
        if outcome == SOON:
            yield self._terminating(lifted)
        if outcome:
            return
        static = [name for name in STATIC if name not in lifted and any(name in shape.passes for shape in self.shapes)]
        if all(shape.passes.get(filters.SELECTOR, self.node_table.everywhere).any() for shape in self.shapes):
            static.sort(key=filters.SELECTOR.__eq__)  # a selector that matches nodes is most likely meant
        if self._packs(lifted, self.node_table.future):
            yield from self._obstructions(lifted)
        elif self._packs(lifted, self._empty):
            yield self._crowded(lifted)
            yield from self._cards_too(lifted)
        else:
            blamed = _culprits(static, lambda more: self._packs(lifted | more, self._empty))
            yield from (filter_words.static(self.simulation, name, self.needed, lifted) for name in blamed)
            yield from self._too_large(lifted, explained=bool(blamed))
            if blamed:
                yield from self.causes(lifted | set(blamed))
            return
        for name in static:
            if self._fits(lifted | {name}):
                yield filter_words.static(self.simulation, name, self.needed, lifted)

    def funnel(self) -> Iterator[Stage]:
        """For each kind of pod, the nodes that are left after each constraint in turn."""
        node_table, inter_pod = self.node_table, self.simulation.inter_pod
        for task in list({self.simulation.shape(task): task for task in reversed(self.needed)}.values())[::-1][:4]:
            shape, name = self.simulation.shape(task), task.role or task.pod.name
            now = empty = node_table.everywhere
            steps: list[tuple[str, Mask, Mask]] = [("all nodes", now, empty)]
            steps += ((filter_words.LABELS[each], mask, mask) for each, mask in shape.passes.items() if each)
            for resource in sorted(shape.request, key=resources.importance):
                one = {resource: shape.request[resource]}
                label = "a pod slot" if resource == PODS else phrase(resource, one[resource])
                steps.append(
                    (label, node_table.fitting(one, node_table.future, now), node_table.fitting(one, self._empty, now))
                )
            for each in self.simulation.inter_pod_constraints(task):
                steps.append((filter_words.LABELS[each], inter_pod.passing(each, task.pod, shape), empty))
            for label, open_now, open_empty in steps:
                now, empty = now & open_now, empty & open_empty
                yield Stage(name, label, None if self.is_partial else int(now.sum()), int(empty.sum()))
            if shape.cards:
                left = None if self.is_partial else self.simulation.with_cards_for(self.gang, task, now)
                yield Stage(name, filter_words.LABELS[filters.CARDS], left, int(empty.sum()))

    @property
    def _empty(self) -> Ints:
        """The room if all other pods were gone."""
        own = [task for task in self.gang.having(*ALLOCATED) if task.node != NOWHERE]
        if not own:
            return self.node_table.allocatable
        return self.node_table.allocatable - self.node_table.spread(
            [task.node for task in own], [task.request for task in own]
        )

    def _fits(self, lifted: Collection[str]) -> int:
        return self.simulation.fits(self.gang, lifted)

    def _pod_sets(self, lifted: Collection[str]) -> list[packing.PodSet]:
        return [
            packing.PodSet(count, self._asks[shape], shape.eligible(lifted)) for shape, count in self.shapes.items()
        ]

    def _packs(self, lifted: Collection[str], room: Ints) -> bool:
        """Counting requested resources only."""
        return self.simulation.packs(self._pod_sets(lifted), room)

    def _eligible(self, lifted: Collection[str]) -> Mask:
        return reduce(or_, (shape.eligible(lifted) for shape in self.shapes))

    def _despite_hidden_pods(self, lifted: frozenset[str]) -> Iterator[Cause]:
        """It would fit on empty nodes. The pods that can be read and the queues' status give the least that is used."""
        node_table, eligible, wanted = self.node_table, self._eligible(lifted), gangs.demand(self.needed)
        tops = [each for each in self.simulation.queues.queue_states.values() if len(each.chain) == 1]
        for resource in sorted(wanted.keys() - {PODS}, key=resources.importance):
            if not (total := node_table.summed(node_table.allocatable, resource, eligible)):
                continue
            unused = sum(node.allocatable.get(resource, 0) for node in self.simulation.snapshot.all(NODE))
            unused -= sum(each.allocated.get(resource, 0) for each in tops)
            free = min(node_table.summed(node_table.future, resource, eligible), max(unused, 0))
            if free < (need := wanted[resource]):
                message = f"It needs {phrase(resource, need, ceil)}, and at most {figure(resource, free, floor)} of "
                message += f"{figure(resource, total, floor)} are free in {_where(eligible)}."
                yield Cause("insufficient-free-resources", message, resource, need, free)
                return
        if self._packs(lifted, node_table.future) and not self._fits(lifted):
            yield from (cause for cause in self._obstructions(lifted) if cause.code in partial_view.CONFLICTS)

    def _obstructions(self, lifted: frozenset[str]) -> Iterator[Cause]:
        """The resources suffice, so something else is in the way."""
        suspects = [name for name in DYNAMIC if name in {*self.applying, POD_SLOTS, ATTACH}]
        if not self._fits(lifted | set(suspects)):
            first = self.needed[0].pod.name
            message = f"All its pods could fit, but the scheduler places {first} first, and then the rest do not."
            yield Cause("greedy-placement-failed", message)
            return
        for name in _culprits(suspects, lambda more: bool(self._fits(lifted | more))):
            cause = filter_words.dynamic(self.simulation, self.gang, name, self.needed, lifted)
            if name in (POD_SLOTS, TOPOLOGY, filters.CARDS):
                wanted = gangs.demand(self.needed)
                memory = [r for r in wanted if name == filters.CARDS and "mem" in r and r != MEMORY]
                cause.resource = PODS if name == POD_SLOTS else min(memory or wanted, key=resources.importance)
                cause.holders = self.holders.on_nodes(self._eligible(lifted), cause.resource)
            yield cause

    def _cards_too(self, lifted: Collection[str]) -> Iterator[Cause]:
        """On shared GPUs a node's totals say less than its cards do."""
        for shape, count in self.shapes.items():
            if shape.cards and any("mem" in resource and resource != MEMORY for resource in shape.request):
                nodes = self.node_table.named(
                    self.node_table.fitting(shape.request, self.node_table.allocatable, shape.eligible(lifted))
                )
                if self.simulation.devices.tally(shape.pod, (node.name for node in nodes), count)[0] < count:
                    yield filter_words.dynamic(self.simulation, self.gang, filters.CARDS, self.needed, lifted)
                    return

    def _tightest(self, lifted: Collection[str], room: Ints) -> tuple[packing.PodSet, str]:
        """The kind of pod and the resource that the room serves worst."""
        counts = [
            (self.node_table.takes({resource: lot.request[resource]}, room, lot.nodes, lot.count), lot, resource)
            for lot in self._pod_sets(lifted)
            for resource in sorted(lot.request, key=resources.importance)
        ]
        _, lot, resource = min(counts, key=lambda each: (each[0] > 0, each[0] >= each[1].count))
        return lot, resource

    def _crowded(self, lifted: Collection[str]) -> Cause:
        node_table, anywhere = self.node_table, self._eligible(lifted)
        asks = [(anywhere, gangs.demand(self.needed))]
        asks += ((lot.nodes, quantity.add({}, lot.request, lot.count)) for lot in self._pod_sets(lifted))
        for nodes, wanted in asks:
            for resource in sorted(wanted.keys() - {PODS}, key=resources.importance):
                if (free := node_table.summed(node_table.future, resource, nodes)) < (need := wanted[resource]):
                    total = node_table.summed(node_table.allocatable, resource, nodes)
                    holders = [h for h in self.holders.on_nodes(nodes, resource) if h.key != self.gang.key]
                    message = f"It needs {phrase(resource, need - free, ceil)} more than is free in {_where(nodes)}."
                    detail = f"{phrase(resource, total, floor)}: {figure(resource, total - free, ceil)} used, "
                    detail += f"{figure(resource, free, floor)} free; the job needs {phrase(resource, need, ceil)}"
                    return Cause("insufficient-free-resources", message, resource, need, free, holders, detail)
        nodes, wanted = asks[0]
        lot, resource = self._tightest(lifted, node_table.future)
        free, size = node_table.summed(node_table.future, resource, nodes), lot.request[resource]
        slots = int(node_table.slots(lot.request, node_table.future, lot.nodes).sum())
        largest = node_table.largest(node_table.future, resource, lot.nodes)
        each = phrase(resource, size, ceil)
        if slots >= lot.count:
            but = "its pods of different sizes do not all fit together"
        elif slots:
            but = f"only {slots} of its {lot.count} pods would fit"
        else:
            but = f"no node has {each} free" if largest < size else "no node has all that one pod requests"
        message = f"There is enough in {_where(nodes)} ({phrase(resource, free, floor)} free), but {but}."
        detail = f"{words.count(lot.count, 'pod')} x {each}; "
        detail += f"the most free on one node is {phrase(resource, largest, floor)}"
        holders = [h for h in self.holders.on_nodes(nodes, resource) if h.key != self.gang.key]
        return Cause("fragmentation", message, resource, wanted[resource], free, holders, detail)

    def _too_large(self, lifted: Collection[str], *, explained: bool) -> Iterator[Cause]:
        """When a filter is to blame, the nodes that it leaves are worth a word only if they are of some use."""
        node_table, room = self.node_table, self._empty
        if all(task.is_best_effort for task in self.needed):
            yield from () if explained else self._all_filters(lifted)
            return
        lot, resource = self._tightest(lifted, node_table.allocatable)
        size, nodes = lot.request[resource], _eligible_nodes(lot.nodes)
        largest = node_table.largest(node_table.allocatable, resource, lot.nodes)
        each = phrase(resource, size, ceil)
        if not node_table.total.get(resource) or (explained and not largest):
            return
        if not lot.nodes.any():
            yield from self._all_filters(lifted)
            yield from self._too_large(STATIC, explained=False)
        elif not node_table.fitting(lot.request, node_table.allocatable, lot.nodes).any():
            message = f"One pod requests {each}; its largest eligible node has {phrase(resource, largest, floor)}."
            if largest >= size:
                message = f"None of its {nodes} has all that one pod requests."
            yield Cause("pod-larger-than-any-node", message, resource, size, largest)
        elif self.gang.has_started:
            if not explained:
                cause = self._crowded(lifted)
                cause.message += f" Its own pods use {phrase(resource, self.gang.allocated.get(resource, 0))}."
                yield cause
        else:
            slots, wanted = (
                int(node_table.slots(lot.request, room, lot.nodes).sum()),
                gangs.demand(self.needed)[resource],
            )
            message = (
                f"Even when empty, its {nodes} would fit {slots} of its {words.count(lot.count, 'pod')} ({each} each)."
            )
            if slots >= lot.count:
                message = f"Even when empty, its {nodes} would not fit all of its {len(self.needed)} pods."
            if own := len(self.gang.having(*ALLOCATED)):
                message = f"Beside its {words.count(own, 'pod')} with a node, its {nodes} would fit "
                message += (
                    f"{min(slots, len(self.needed) - 1)} of the other {len(self.needed)}, even with no other job."
                )
            total = node_table.summed(room, resource, self._eligible(lifted))
            yield Cause("gang-larger-than-eligible-nodes", message, resource, wanted, total)

    def _all_filters(self, lifted: Collection[str]) -> Iterator[Cause]:
        for name in STATIC:
            if name not in lifted and any(name in shape.passes for shape in self.shapes):
                yield filter_words.static(self.simulation, name, self.needed, lifted)

    def _terminating(self, lifted: Collection[str]) -> Cause:
        resource = min(gangs.demand(self.needed), key=resources.importance)
        node_table = self.node_table
        nodes = (self._eligible(lifted) & (node_table.future != node_table.idle).any(axis=0)).nonzero()[0]
        leaving = [task for node in nodes for task in self.simulation.residents[node] if task.state == RELEASING]
        leaving.sort(key=lambda task: (-task.request.get(resource, 0), task.pod.key))
        holders = [self.holders.holder(task, task.request.get(resource, 0)) for task in leaving[:10]]
        names = words.several(
            sentences.work("/".join(task.pod.key), task.pod.namespace, task.gang.queue if task.gang else "")
            for task in leaving
        )
        return Cause(
            "waiting-for-terminating-pods",
            "It fits once terminating pods are gone: " + names + ".",
            resource,
            holders=holders,
        )


def _where(nodes: Mask) -> str:
    return "the cluster" if nodes.all() else f"its {_eligible_nodes(nodes)}"


def _eligible_nodes(nodes: Mask) -> str:
    return words.count(int(np.count_nonzero(nodes)), "eligible node")


def _culprits(suspects: Sequence[str], passes: Callable[[frozenset[str]], bool]) -> list[str]:
    """Each suspect whose lifting alone is enough; failing that, a least set that is enough together."""
    alone = [name for name in suspects if passes(frozenset({name}))]
    if alone or len(suspects) < 2 or not passes(kept := frozenset(suspects)):
        return alone
    for name in reversed(suspects):
        if passes(kept - {name}):
            kept -= {name}
    return [name for name in suspects if name in kept]

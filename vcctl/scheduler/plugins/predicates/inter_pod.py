"""The node filters that depend on where other pods are: host ports, pod affinity and topology spread.

Mirrors the NodePorts, InterPodAffinity and PodTopologySpread filters that the predicates plugin wraps. Other plugins'
filters of this kind are asked through it too.
"""

import functools
import operator
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

import msgspec
import numpy as np

from vcctl.objects.kubernetes.core import NAMESPACE
from vcctl.objects.kubernetes.placement import PodTerm, Spread
from vcctl.objects.kubernetes.pods import Pod, PodSpec
from vcctl.objects.kubernetes.selectors import LabelSelector, Requirement
from vcctl.objects.snapshot import Snapshot
from vcctl.scheduler.api import filters
from vcctl.scheduler.api.filters import AFFINITY, ALL_ADDRESSES, ANTI_AFFINITY, PORTS, SPREAD, NodeFilter, Shape
from vcctl.scheduler.api.gangs import RUNNING, Task
from vcctl.scheduler.api.node_table import Floats, Mask, NodeTable, exactly

Label = tuple[str, str]
Tally = dict[int, int]
"""How many pods are on each node that has any."""
Ports = dict[tuple[str, int], dict[str, Tally]]
"""The host ports in use, by protocol and number, and then by address."""
_ANY: Label = ("", "")


class PodSelection:
    """The pods that one selector picks out in some namespaces."""

    __slots__ = ("living", "namespaces", "nodes", "repelled_by", "selector")

    def __init__(self, namespaces: Collection[str] | None, selector: LabelSelector, *, living: bool) -> None:
        """If `living`, terminating pods are left out."""
        self.namespaces, self.selector, self.living = namespaces, selector, living
        self.nodes: Tally | None = None
        """Where its members are. Gathered when first asked for."""
        self.repelled_by: dict[str, Tally] = {}
        """By topology key, the nodes of placed pods whose anti-affinity names this crowd."""

    def includes(self, pod: Pod) -> bool:
        meta = pod.metadata
        in_scope = self.namespaces is None or meta.namespace in self.namespaces
        return in_scope and not (self.living and meta.deletion_timestamp) and self.selector.matches(meta.labels)

    @property
    def anchors(self) -> list[list[Label]]:
        """Sets of labels. Every member has a label of each set, so only pods that have one need testing."""
        found = [[label] for label in self.selector.match_labels.items()]
        found += ([(r.key, v) for v in set(r.values)] for r in self.selector.match_expressions if r.operator == "In")
        return found or [[_ANY]]


def _has_ports(spec: PodSpec) -> bool:
    return len(spec.containers) != 1 or bool(spec.containers[0].ports or spec.init_containers)


class InterPodFilters:
    def __init__(self, snapshot: Snapshot, node_table: NodeTable, of_plugins: Mapping[str, NodeFilter] = {}) -> None:
        self.snapshot, self.node_table, self.of_plugins = snapshot, node_table, of_plugins
        self._moving = [each for each in of_plugins.values() if each.name in filters.DYNAMIC]
        self.doubt = ""
        self._placed: dict[Task, int] = {}
        self._by_label: dict[str, dict[str, dict[Task, None]]] = {}
        """For the keys asked about, by value, the tasks that are or were placed."""
        self._repelling: Tally = {}
        self.watched: set[int] = set()
        self._selections: dict[bytes, PodSelection] = {}
        self._anchored: dict[Label, list[PodSelection]] = {}
        self._ports: Ports | None = None
        """Gathered when first asked for."""

    def look(self) -> None:
        """Volcano lists the nodes that have pods with anti-affinity once for each cycle, and heeds it only there.

        So a pod's anti-affinity does not keep off those that follow it in the same cycle, unless they have their own.
        """
        self.watched = set(self._repelling)

    def enter(self, task: Task, node: int, sign: int) -> None:
        """Put a task on a node, or with -1 take it off."""
        pod = task.pod
        spec = pod.spec
        for each in self._moving:
            each.enter(task, node, sign)
        if sign < 0:
            del self._placed[task]
        else:
            self._placed[task] = node
            for key, index in self._by_label.items():
                if key in pod.labels:
                    index[pod.labels[key]][task] = None
        if spec.affinity:
            for term in filters.repulsions(pod):
                _tally(self._named_by(term, pod).repelled_by.setdefault(term.topology_key, {}), node, sign)
                _tally(self._repelling, node, sign)
                if spec.node_name or task.state == RUNNING:
                    self.watched.add(node)
        if self._by_label:
            for selection in self._including(pod):
                if selection.nodes is not None:
                    _tally(selection.nodes, node, sign)
        if self._ports is not None:
            _listen(self._ports, pod, node, sign)

    def constraints(self, pod: Pod) -> list[str]:
        """Which of these filters apply to a pod."""
        spec, further = pod.spec, [each.name for each in self._moving if each.trait(pod)] if self._moving else []
        if not (spec.affinity or self._selections or spec.topology_spread_constraints or _has_ports(spec)):
            return further
        repelled = filters.repulsions(pod) or any(
            any(selection.repelled_by.values()) for selection in self._including(pod)
        )
        found = {
            PORTS: filters.host_ports(pod),
            AFFINITY: filters.attractions(pod),
            ANTI_AFFINITY: repelled,
            SPREAD: filters.spreads(pod),
        }
        return [name for name, applies in found.items() if applies] + further

    def passing(self, name: str, pod: Pod, shape: Shape, lifted: Collection[str] = ()) -> Mask:
        """The nodes that one of these filters leaves to a pod."""
        mask = self.node_table.everywhere
        if name in self.of_plugins:
            mask = self.of_plugins[name].passing(pod, shape)
        elif name == PORTS:
            for protocol, number, address in filters.host_ports(pod):
                for other, nodes in self._listening().get((protocol, number), {}).items():
                    if other == address or ALL_ADDRESSES in (other, address):
                        mask = mask & ~self.node_table.only(nodes)
        elif name == AFFINITY:
            mask = self._attracting(pod)
        elif name == ANTI_AFFINITY:
            for term in filters.repulsions(pod):
                mask = mask & ~self._beside(self._members(self._named_by(term, pod)), term.topology_key)
            for selection in self._including(pod):
                for key, nodes in selection.repelled_by.items():
                    mask = mask & ~self._beside(dict.fromkeys(nodes.keys() & self.watched, 1), key)
        else:
            for rule in filters.spreads(pod):
                mask = mask & self._within_skew(rule, pod, shape, lifted)
        return mask

    def liking(self, pod: Pod) -> tuple[Floats | None, Floats | None]:
        """By node, the raw scores of the pod's preferred affinity and of its soft spread; None where it has none."""
        affinity, closeness, emptiness = pod.spec.affinity, None, None
        for rules, sign in ((affinity.pod_affinity, 1), (affinity.pod_anti_affinity, -1)) if affinity else ():
            for wish in rules.preferred if rules else ():
                term = wish.pod_affinity_term
                counts = self._per_domain(self._members(self._named_by(term, pod)), term.topology_key)
                closeness = counts * float(sign * wish.weight) + (0 if closeness is None else closeness)
        for rule in pod.spec.topology_spread_constraints:
            if rule.when_unsatisfiable != "DoNotSchedule":
                counts = self._per_domain(self._members(self._spread_over(rule, pod)), rule.topology_key)
                emptiness = counts * -1.0 + (0 if emptiness is None else emptiness)
        return closeness, emptiness

    def peers(self, pod: Pod) -> PodSelection:
        """For a pod with required affinity. A peer counts only if it matches every term."""
        return functools.reduce(self._both, (self._named_by(term, pod) for term in filters.attractions(pod)))

    def _listening(self) -> Ports:
        if self._ports is None:
            self._ports = {}
            for task, node in self._placed.items():
                _listen(self._ports, task.pod, node, 1)
        return self._ports

    def _attracting(self, pod: Pod) -> Mask:
        """The first of a series that names itself may go anywhere."""
        terms, selection = filters.attractions(pod), self.peers(pod)
        peers = self._members(selection)
        labelled = self.node_table.meeting([Requirement(term.topology_key, "Exists") for term in terms])
        near = [self._beside(peers, term.topology_key) for term in terms]
        if not any(mask.any() for mask in near) and selection.includes(pod):
            return labelled
        return functools.reduce(operator.and_, near, labelled)

    def _within_skew(self, rule: Spread, pod: Pod, shape: Shape, lifted: Collection[str]) -> Mask:
        counted = self.node_table.meeting([Requirement(each.topology_key, "Exists") for each in filters.spreads(pod)])
        honoured = [filters.SELECTOR] if rule.node_affinity_policy != "Ignore" else []
        honoured += [filters.TAINT, filters.CORDON, filters.NOT_READY] if rule.node_taints_policy == "Honor" else []
        counted = counted & shape.eligible([*lifted, *(name for name in filters.STATIC if name not in honoured)])
        selection, (codes, _) = self._spread_over(rule, pod), self.node_table.domains(rule.topology_key)
        counts = self._per_domain(self._members(selection), rule.topology_key, counted)
        enough = counted.any() and (not rule.min_domains or len(np.unique(codes[counted])) >= rule.min_domains)
        fewest = int(counts[counted].min()) if enough else 0
        return (codes >= 0) & (counts + selection.includes(pod) - fewest <= rule.max_skew)

    def _per_domain(self, pods: Tally, key: str, counted: Mask | None = None) -> Floats:
        """For each node, how many of the pods share its value of the label."""
        codes, numbers = self.node_table.domains(key)
        nodes, counts = np.fromiter(pods, np.intp, len(pods)), np.fromiter(pods.values(), float, len(pods))
        sums = np.zeros(len(numbers) + 1)
        np.add.at(sums, codes[nodes], counts if counted is None else counts * counted[nodes])
        sums[-1] = 0
        return sums[codes]

    def _beside(self, pods: Tally, key: str) -> Mask:
        return self._per_domain(pods, key) > 0 if pods else self.node_table.nowhere

    def _named_by(self, term: PodTerm, pod: Pod) -> PodSelection:
        namespaces: list[str] | None = term.namespaces or [pod.namespace]
        if chooser := term.namespace_selector:
            chosen = [space.name for space in self.snapshot.all(NAMESPACE) if chooser.matches(space.labels)]
            namespaces = None if chooser == LabelSelector() else term.namespaces + chosen
            if namespaces is not None and not self.snapshot.sees(NAMESPACE):
                self.doubt = "Namespaces could not be read, and a pod affinity term selects them by label."
        if term.label_selector is None:
            return self._selection([], LabelSelector())
        return self._selection(
            namespaces, _narrowed(term.label_selector, pod, term.match_label_keys, term.mismatch_label_keys)
        )

    def _spread_over(self, rule: Spread, pod: Pod) -> PodSelection:
        if rule.label_selector is None:
            return self._selection([], LabelSelector())
        return self._selection(
            [pod.namespace], _narrowed(rule.label_selector, pod, rule.match_label_keys, []), living=True
        )

    def _both(self, one: PodSelection, other: PodSelection) -> PodSelection:
        scopes = [set(selection.namespaces) for selection in (one, other) if selection.namespaces is not None]
        needs = one.selector.match_expressions + other.selector.match_expressions + exactly(other.selector.match_labels)
        return self._selection(
            sorted(scopes[0] & scopes[-1]) if scopes else None, LabelSelector(one.selector.match_labels, needs)
        )

    def _selection(
        self, namespaces: list[str] | None, selector: LabelSelector, *, living: bool = False
    ) -> PodSelection:
        key = msgspec.msgpack.encode((namespaces, selector, living))
        if key not in self._selections:
            selection = self._selections[key] = PodSelection(namespaces, selector, living=living)
            for label in min(selection.anchors, key=lambda labels: sum(len(self._anchored.get(a, ())) for a in labels)):
                self._anchored.setdefault(label, []).append(selection)
        return self._selections[key]

    def _including(self, pod: Pod) -> Iterator[PodSelection]:
        for label in (_ANY, *pod.labels.items()) if self._selections else ():
            for selection in self._anchored.get(label, ()):
                if selection.includes(pod):
                    yield selection

    def _members(self, selection: PodSelection) -> Tally:
        if selection.nodes is None:
            selection.nodes = {}
            choices = ([self._labelled(*label) for label in labels] for labels in selection.anchors)
            for tasks in min(choices, key=lambda lists: sum(map(len, lists))):
                for task in tasks:
                    if task in self._placed and selection.includes(task.pod):
                        _tally(selection.nodes, self._placed[task], 1)
        return selection.nodes

    def _labelled(self, key: str, value: str) -> Collection[Task]:
        if key not in self._by_label:
            index = self._by_label[key] = defaultdict(dict)
            for task in self._placed:
                if key in (labels := task.pod.metadata.labels):
                    index[labels[key]][task] = None
        return self._by_label[key][value] if key else self._placed


def _narrowed(selector: LabelSelector, pod: Pod, same: list[str], other: list[str]) -> LabelSelector:
    """With `matchLabelKeys` and `mismatchLabelKeys` filled in from the pod."""
    if not same and not other:
        return selector
    named = [(key, "In") for key in same] + [(key, "NotIn") for key in other]
    more = [Requirement(key, test, [pod.labels[key]]) for key, test in named if key in pod.labels]
    return LabelSelector(selector.match_labels, selector.match_expressions + more)


def _listen(ports: Ports, pod: Pod, node: int, sign: int) -> None:
    for protocol, number, address in filters.host_ports(pod) if _has_ports(pod.spec) else ():
        _tally(ports.setdefault((protocol, number), {}).setdefault(address, {}), node, sign)


def _tally(counts: Tally, node: int, sign: int) -> None:
    if count := counts.get(node, 0) + sign:
        counts[node] = count
    else:
        del counts[node]

"""The node filters that depend on where other pods are: host ports, pod affinity and topology spread."""

import functools
import operator
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import msgspec
import numpy as np

from vcctl.objects.core import NAMESPACE
from vcctl.objects.placement import PodTerm, Spread
from vcctl.objects.pods import Pod, PodSpec
from vcctl.objects.selectors import LabelSelector, Requirement
from vcctl.objects.snapshot import Snapshot
from vcctl.scheduler import filters
from vcctl.scheduler.filters import AFFINITY, ANTI_AFFINITY, PORTS, SPREAD, Shape
from vcctl.scheduler.fleet import Fleet, Floats, Mask, exactly
from vcctl.scheduler.gangs import RUNNING, Task

Label = tuple[str, str]
Tally = dict[int, int]
"""How many pods are on each node that has any."""
Ports = dict[tuple[str, int], dict[str, Tally]]
"""The host ports in use, by protocol and number, and then by address."""
_ANY: Label = ("", "")
_ALL_ADDRESSES = "0.0.0.0"


class Crowd:
    """The pods that one selector picks out in some namespaces."""

    __slots__ = ("living", "namespaces", "nodes", "selector", "shunned_by")

    def __init__(self, namespaces: Collection[str] | None, selector: LabelSelector, *, living: bool) -> None:
        """If `living`, terminating pods are left out."""
        self.namespaces, self.selector, self.living = namespaces, selector, living
        self.nodes: Tally | None = None
        """Where its members are. Gathered when first asked for."""
        self.shunned_by: dict[str, Tally] = {}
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


def host_ports(pod: Pod) -> list[tuple[str, int, str]]:
    spec = pod.spec
    return [
        (port.protocol, number, port.host_ip or _ALL_ADDRESSES)
        for container in (*spec.containers, *(c for c in spec.init_containers if c.is_sidecar))
        for port in container.ports
        if (number := port.host_port or (port.container_port if spec.host_network else 0))
    ]


def _has_ports(spec: PodSpec) -> bool:
    return len(spec.containers) != 1 or bool(spec.containers[0].ports or spec.init_containers)


def attractions(pod: Pod) -> Sequence[PodTerm]:
    affinity = pod.spec.affinity
    return affinity.pod_affinity.required if affinity and affinity.pod_affinity else ()


def repulsions(pod: Pod) -> Sequence[PodTerm]:
    affinity = pod.spec.affinity
    return affinity.pod_anti_affinity.required if affinity and affinity.pod_anti_affinity else ()


def spreads(pod: Pod) -> list[Spread]:
    return [rule for rule in pod.spec.topology_spread_constraints if rule.when_unsatisfiable == "DoNotSchedule"]


class Neighbours:
    def __init__(self, snapshot: Snapshot, fleet: Fleet) -> None:
        self.snapshot, self.fleet = snapshot, fleet
        self.doubt = ""
        self._placed: dict[Task, int] = {}
        self._by_label: dict[str, dict[str, dict[Task, None]]] = {}
        """For the keys asked about, by value, the tasks that are or were placed."""
        self._repelling: Tally = {}
        self._watched: set[int] = set()
        self._crowds: dict[bytes, Crowd] = {}
        self._anchored: dict[Label, list[Crowd]] = {}
        self._ports: Ports | None = None
        """Gathered when first asked for."""

    def look(self) -> None:
        """Volcano lists the nodes that have pods with anti-affinity once for each cycle, and heeds it only there.

        So a pod's anti-affinity does not keep off those that follow it in the same cycle, unless they have their own.
        """
        self._watched = set(self._repelling)

    def enter(self, task: Task, node: int, sign: int) -> None:
        """Put a task on a node, or with -1 take it off."""
        pod = task.pod
        spec = pod.spec
        if sign < 0:
            del self._placed[task]
        else:
            self._placed[task] = node
            for key, index in self._by_label.items():
                if key in pod.labels:
                    index[pod.labels[key]][task] = None
        if spec.affinity:
            for term in repulsions(pod):
                _tally(self._named_by(term, pod).shunned_by.setdefault(term.topology_key, {}), node, sign)
                _tally(self._repelling, node, sign)
                if spec.node_name or task.state == RUNNING:
                    self._watched.add(node)
        if self._by_label:
            for crowd in self._including(pod):
                if crowd.nodes is not None:
                    _tally(crowd.nodes, node, sign)
        if self._ports is not None:
            _listen(self._ports, pod, node, sign)

    def constraints(self, pod: Pod) -> list[str]:
        """Which of these filters apply to a pod."""
        spec = pod.spec
        if not (spec.affinity or self._crowds or spec.topology_spread_constraints or _has_ports(spec)):
            return []
        repelled = repulsions(pod) or any(any(crowd.shunned_by.values()) for crowd in self._including(pod))
        found = {PORTS: host_ports(pod), AFFINITY: attractions(pod), ANTI_AFFINITY: repelled, SPREAD: spreads(pod)}
        return [name for name, applies in found.items() if applies]

    def passing(self, name: str, pod: Pod, shape: Shape, lifted: Collection[str] = ()) -> Mask:
        """The nodes that one of these filters leaves to a pod."""
        mask = self.fleet.everywhere
        if name == PORTS:
            for protocol, number, address in host_ports(pod):
                for other, nodes in self._listening().get((protocol, number), {}).items():
                    if other == address or _ALL_ADDRESSES in (other, address):
                        mask = mask & ~self.fleet.only(nodes)
        elif name == AFFINITY:
            mask = self._attracting(pod)
        elif name == ANTI_AFFINITY:
            for term in repulsions(pod):
                mask = mask & ~self._beside(self._members(self._named_by(term, pod)), term.topology_key)
            for crowd in self._including(pod):
                for key, nodes in crowd.shunned_by.items():
                    mask = mask & ~self._beside(dict.fromkeys(nodes.keys() & self._watched, 1), key)
        else:
            for rule in spreads(pod):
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

    def _listening(self) -> Ports:
        if self._ports is None:
            self._ports = {}
            for task, node in self._placed.items():
                _listen(self._ports, task.pod, node, 1)
        return self._ports

    def _attracting(self, pod: Pod) -> Mask:
        """A peer counts only if it matches every term. The first of a series that names itself may go anywhere."""
        terms = attractions(pod)
        crowds = [self._named_by(term, pod) for term in terms]
        peers = self._members(functools.reduce(self._both, crowds))
        labelled = self.fleet.meeting([Requirement(term.topology_key, "Exists") for term in terms])
        near = [self._beside(peers, term.topology_key) for term in terms]
        if not any(mask.any() for mask in near) and all(crowd.includes(pod) for crowd in crowds):
            return labelled
        return functools.reduce(operator.and_, near, labelled)

    def _within_skew(self, rule: Spread, pod: Pod, shape: Shape, lifted: Collection[str]) -> Mask:
        counted = self.fleet.meeting([Requirement(each.topology_key, "Exists") for each in spreads(pod)])
        honoured = [filters.SELECTOR] if rule.node_affinity_policy != "Ignore" else []
        honoured += [filters.TAINT, filters.CORDON, filters.NOT_READY] if rule.node_taints_policy == "Honor" else []
        counted = counted & shape.eligible([*lifted, *(name for name in filters.STATIC if name not in honoured)])
        crowd, (codes, _) = self._spread_over(rule, pod), self.fleet.domains(rule.topology_key)
        counts = self._per_domain(self._members(crowd), rule.topology_key, counted)
        enough = counted.any() and (not rule.min_domains or len(np.unique(codes[counted])) >= rule.min_domains)
        fewest = int(counts[counted].min()) if enough else 0
        return (codes >= 0) & (counts + crowd.includes(pod) - fewest <= rule.max_skew)

    def _per_domain(self, pods: Tally, key: str, counted: Mask | None = None) -> Floats:
        """For each node, how many of the pods share its value of the label."""
        codes, numbers = self.fleet.domains(key)
        nodes, counts = np.fromiter(pods, np.intp, len(pods)), np.fromiter(pods.values(), float, len(pods))
        sums = np.zeros(len(numbers) + 1)
        np.add.at(sums, codes[nodes], counts if counted is None else counts * counted[nodes])
        sums[-1] = 0
        return sums[codes]

    def _beside(self, pods: Tally, key: str) -> Mask:
        return self._per_domain(pods, key) > 0 if pods else self.fleet.nowhere

    def _named_by(self, term: PodTerm, pod: Pod) -> Crowd:
        namespaces: list[str] | None = term.namespaces or [pod.namespace]
        if chooser := term.namespace_selector:
            chosen = [space.name for space in self.snapshot.all(NAMESPACE) if chooser.matches(space.labels)]
            namespaces = None if chooser == LabelSelector() else term.namespaces + chosen
            if namespaces is not None and not self.snapshot.sees(NAMESPACE):
                self.doubt = "Namespaces could not be read, and a pod affinity term selects them by label."
        if term.label_selector is None:
            return self._crowd([], LabelSelector())
        return self._crowd(
            namespaces, _narrowed(term.label_selector, pod, term.match_label_keys, term.mismatch_label_keys)
        )

    def _spread_over(self, rule: Spread, pod: Pod) -> Crowd:
        if rule.label_selector is None:
            return self._crowd([], LabelSelector())
        return self._crowd([pod.namespace], _narrowed(rule.label_selector, pod, rule.match_label_keys, []), living=True)

    def _both(self, one: Crowd, other: Crowd) -> Crowd:
        scopes = [set(crowd.namespaces) for crowd in (one, other) if crowd.namespaces is not None]
        needs = one.selector.match_expressions + other.selector.match_expressions + exactly(other.selector.match_labels)
        return self._crowd(
            sorted(scopes[0] & scopes[-1]) if scopes else None, LabelSelector(one.selector.match_labels, needs)
        )

    def _crowd(self, namespaces: list[str] | None, selector: LabelSelector, *, living: bool = False) -> Crowd:
        key = msgspec.msgpack.encode((namespaces, selector, living))
        if key not in self._crowds:
            crowd = self._crowds[key] = Crowd(namespaces, selector, living=living)
            for label in min(crowd.anchors, key=lambda labels: sum(len(self._anchored.get(a, ())) for a in labels)):
                self._anchored.setdefault(label, []).append(crowd)
        return self._crowds[key]

    def _including(self, pod: Pod) -> Iterator[Crowd]:
        for label in (_ANY, *pod.labels.items()) if self._crowds else ():
            for crowd in self._anchored.get(label, ()):
                if crowd.includes(pod):
                    yield crowd

    def _members(self, crowd: Crowd) -> Tally:
        if crowd.nodes is None:
            crowd.nodes = {}
            choices = ([self._labelled(*label) for label in labels] for labels in crowd.anchors)
            for tasks in min(choices, key=lambda lists: sum(map(len, lists))):
                for task in tasks:
                    if task in self._placed and crowd.includes(task.pod):
                        _tally(crowd.nodes, self._placed[task], 1)
        return crowd.nodes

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
    for protocol, number, address in host_ports(pod) if _has_ports(pod.spec) else ():
        _tally(ports.setdefault((protocol, number), {}).setdefault(address, {}), node, sign)


def _tally(counts: Tally, node: int, sign: int) -> None:
    if count := counts.get(node, 0) + sign:
        counts[node] = count
    else:
        del counts[node]

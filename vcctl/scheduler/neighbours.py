"""The node filters that depend on where other pods are: host ports, pod affinity and topology spread."""

import functools
import operator
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

import msgspec
import numpy as np

from vcctl.objects.core import NAMESPACE
from vcctl.objects.placement import PodTerm, Spread
from vcctl.objects.pods import Pod
from vcctl.objects.selectors import LabelSelector, Requirement
from vcctl.objects.snapshot import Snapshot
from vcctl.scheduler import filters
from vcctl.scheduler.filters import AFFINITY, ANTI_AFFINITY, PORTS, SPREAD, Shape
from vcctl.scheduler.fleet import Fleet, Floats, Ints, Mask
from vcctl.scheduler.gangs import Task

Label = tuple[str, str]
_ANY: Label = ("", "")
_ALL_ADDRESSES = "0.0.0.0"


class Crowd:
    """The pods that one selector picks out in some namespaces."""

    def __init__(self, namespaces: Collection[str] | None, selector: LabelSelector) -> None:
        self.namespaces, self.selector = namespaces, selector
        self.members: dict[Task, int] | None = None
        """The node of each placed one. Gathered when first asked for."""
        self.shunned_by: dict[str, Counter[int]] = {}
        """By topology key, the nodes of placed pods whose anti-affinity names this crowd."""

    def includes(self, pod: Pod) -> bool:
        return (self.namespaces is None or pod.namespace in self.namespaces) and self.selector.matches(pod.labels)

    @property
    def anchors(self) -> list[Label]:
        """Labels of which every member has one, so that only pods with one of them need testing."""
        for label in self.selector.match_labels.items():
            return [label]
        for need in self.selector.match_expressions:
            if need.operator == "In":
                return [(need.key, value) for value in set(need.values)]
        return [_ANY]


def host_ports(pod: Pod) -> list[tuple[str, int, str]]:
    spec = pod.spec
    return [
        (port.protocol, number, port.host_ip or _ALL_ADDRESSES)
        for container in (*spec.containers, *(c for c in spec.init_containers if c.is_sidecar))
        for port in container.ports
        if (number := port.host_port or (port.container_port if spec.host_network else 0))
    ]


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
        self._by_label: dict[str, dict[str, set[Task]]] = {}
        self._crowds: dict[bytes, Crowd] = {}
        self._anchored: dict[Label, list[Crowd]] = defaultdict(list)
        self._ports: dict[tuple[str, int], dict[str, Counter[int]]] = {}

    def enter(self, task: Task, node: int, sign: int) -> None:
        """Put a task on a node, or with -1 take it off."""
        pod = task.pod
        _keep(self._placed, task, node, sign)
        for key, index in self._by_label.items():
            if key in pod.labels:
                (set.add if sign > 0 else set.discard)(index[pod.labels[key]], task)
        if pod.spec.affinity:
            for term in repulsions(pod):
                _tally(self._named_by(term, pod).shunned_by.setdefault(term.topology_key, Counter()), node, sign)
        if self._by_label:
            for crowd in self._including(pod):
                if crowd.members is not None:
                    _keep(crowd.members, task, node, sign)
        if pod.spec.init_containers or any(container.ports for container in pod.spec.containers):
            for protocol, number, address in host_ports(pod):
                _tally(self._ports.setdefault((protocol, number), {}).setdefault(address, Counter()), node, sign)

    def constraints(self, pod: Pod) -> list[str]:
        """Which of these filters apply to a pod."""
        repelled = repulsions(pod) or any(any(crowd.shunned_by.values()) for crowd in self._including(pod))
        found = {PORTS: host_ports(pod), AFFINITY: attractions(pod), ANTI_AFFINITY: repelled, SPREAD: spreads(pod)}
        return [name for name, applies in found.items() if applies]

    def passing(self, name: str, pod: Pod, shape: Shape, lifted: Collection[str] = ()) -> Mask:
        """The nodes that one of these filters leaves to a pod."""
        mask = self.fleet.everywhere
        if name == PORTS:
            for protocol, number, address in host_ports(pod):
                for other, nodes in self._ports.get((protocol, number), {}).items():
                    if other == address or _ALL_ADDRESSES in (other, address):
                        mask = mask & ~self.fleet.only(nodes)
        elif name == AFFINITY:
            mask = self._attracting(pod)
        elif name == ANTI_AFFINITY:
            for term in repulsions(pod):
                mask = mask & ~self._beside(self._members(self._named_by(term, pod)).values(), term.topology_key)
            for crowd in self._including(pod):
                for key, nodes in crowd.shunned_by.items():
                    mask = mask & ~self._beside(nodes, key)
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
                counts = self._per_domain(self._members(self._named_by(term, pod)).values(), term.topology_key)
                closeness = counts * float(sign * wish.weight) + (0 if closeness is None else closeness)
        for rule in pod.spec.topology_spread_constraints:
            if rule.when_unsatisfiable != "DoNotSchedule":
                counts = self._per_domain(self._members(self._spread_over(rule, pod)).values(), rule.topology_key)
                emptiness = counts * -1.0 + (0 if emptiness is None else emptiness)
        return closeness, emptiness

    def _attracting(self, pod: Pod) -> Mask:
        """A peer counts only if it matches every term. The first of a series that names itself may go anywhere."""
        terms = attractions(pod)
        first, *others = crowds = [self._named_by(term, pod) for term in terms]
        peers = [n for task, n in self._members(first).items() if all(crowd.includes(task.pod) for crowd in others)]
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
        peers = [n for task, n in self._members(crowd).items() if counted[n] and not task.pod.is_terminating]
        counts = self._per_domain(peers, rule.topology_key)
        enough = counted.any() and (not rule.min_domains or len(set(codes[counted].tolist())) >= rule.min_domains)
        fewest = int(counts[counted].min()) if enough else 0
        return (codes >= 0) & (counts + crowd.includes(pod) - fewest <= rule.max_skew)

    def _per_domain(self, nodes: Collection[int], key: str) -> Ints:
        """For each node, how many of `nodes` share its value of the label."""
        codes, numbers = self.fleet.domains(key)
        counts = np.bincount(codes[list(nodes)] + 1, minlength=len(numbers) + 1)
        counts[0] = 0
        return counts[codes + 1]

    def _beside(self, nodes: Collection[int], key: str) -> Mask:
        return self._per_domain(nodes, key) > 0 if nodes else ~self.fleet.everywhere

    def _named_by(self, term: PodTerm, pod: Pod) -> Crowd:
        namespaces: list[str] | None = term.namespaces or [pod.namespace]
        if chooser := term.namespace_selector:
            chosen = [space.name for space in self.snapshot.all(NAMESPACE) if chooser.matches(space.labels)]
            namespaces = None if chooser == LabelSelector() else term.namespaces + chosen
            if namespaces is not None and not self.snapshot.sees(NAMESPACE):
                self.doubt = "Namespaces could not be read, and a pod affinity term selects them by label."
        return self._crowd(namespaces, term.label_selector, pod, term.match_label_keys, term.mismatch_label_keys)

    def _spread_over(self, rule: Spread, pod: Pod) -> Crowd:
        return self._crowd([pod.namespace], rule.label_selector, pod, rule.match_label_keys, [])

    def _crowd(
        self, namespaces: list[str] | None, selector: LabelSelector | None, pod: Pod, same: list[str], other: list[str]
    ) -> Crowd:
        if selector is None:
            namespaces, selector = [], LabelSelector()
        if same or other:
            named = [(key, "In") for key in same] + [(key, "NotIn") for key in other]
            more = [Requirement(key, test, [pod.labels[key]]) for key, test in named if key in pod.labels]
            selector = LabelSelector(selector.match_labels, selector.match_expressions + more)
        key = msgspec.msgpack.encode((namespaces, selector))
        if key not in self._crowds:
            crowd = self._crowds[key] = Crowd(namespaces, selector)
            for anchor in crowd.anchors:
                self._anchored[anchor].append(crowd)
        return self._crowds[key]

    def _including(self, pod: Pod) -> Iterator[Crowd]:
        for label in (_ANY, *pod.labels.items()) if self._crowds else ():
            for crowd in self._anchored.get(label, ()):
                if crowd.includes(pod):
                    yield crowd

    def _members(self, crowd: Crowd) -> dict[Task, int]:
        if crowd.members is None:
            crowd.members = {}
            for key, value in crowd.anchors:
                if key not in self._by_label:
                    self._by_label[key] = defaultdict(set)
                    for task in self._placed:
                        if key in task.pod.labels:
                            self._by_label[key][task.pod.labels[key]].add(task)
                tasks = self._by_label[key][value] if key else self._placed
                crowd.members.update((task, self._placed[task]) for task in tasks if crowd.includes(task.pod))
        return crowd.members


def _keep(places: dict[Task, int], task: Task, node: int, sign: int) -> None:
    if sign > 0:
        places[task] = node
    else:
        del places[task]


def _tally(counts: Counter[int], node: int, sign: int) -> None:
    counts[node] += sign
    if not counts[node]:
        del counts[node]

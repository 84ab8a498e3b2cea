"""The node filters that do not depend on other pods. Alike pods share one evaluation, their shape."""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

import msgspec

from vcctl.objects import holds, keys
from vcctl.objects.placement import NodeSelector, Taint
from vcctl.objects.pods import Pod, PodSpec
from vcctl.objects.quantity import PODS, Amounts
from vcctl.objects.selectors import Requirement
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano import QUEUE, ROOT, NodeGroups, QueueAffinity
from vcctl.scheduler import volumes
from vcctl.scheduler.devices import Demand, Devices
from vcctl.scheduler.fleet import Fleet, Mask, exactly
from vcctl.scheduler.installation import Scheduler

if TYPE_CHECKING:
    from vcctl.scheduler.gangs import Gang

SELECTOR, CORDON, NOT_READY = "node-selector-mismatch", "nodes-cordoned", "nodes-not-ready"
TAINT, NODE_GROUP, VOLUME = "taint-not-tolerated", "nodegroup-mismatch", "volume-topology-conflict"
STATIC = (SELECTOR, CORDON, NOT_READY, TAINT, NODE_GROUP, VOLUME)
"""The filters that make a node eligible, each named by the cause that it gives."""
POD_SLOTS, ATTACH, PORTS = "node-pod-limit", "volume-attach-limit", "host-port-conflict"
AFFINITY, ANTI_AFFINITY = "pod-affinity-unsatisfied", "pod-anti-affinity-conflict"
SPREAD, TOPOLOGY, CARDS = "topology-spread-unsatisfied", "network-topology-unsatisfied", "gpu-card-unavailable"
DYNAMIC = (CARDS, POD_SLOTS, ATTACH, PORTS, AFFINITY, ANTI_AFFINITY, SPREAD, TOPOLOGY)
CURABLE = (PORTS, ANTI_AFFINITY, SPREAD)
"""Volcano takes it that eviction cures these, and does not check that it has."""

GROUP_LABEL = "volcano.sh/nodegroup-name"
CORDON_TAINT = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")
NOT_READY_KEYS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_ARGUMENTS = {
    SELECTOR: "NodeAffinity",
    TAINT: "TaintToleration",
    NOT_READY: "TaintToleration",
    VOLUME: "VolumeBinding",
    ATTACH: "NodeVolumeLimits",
    PORTS: "NodePorts",
    AFFINITY: "PodAffinity",
    ANTI_AFFINITY: "PodAffinity",
    SPREAD: "PodTopologySpread",
}


class Shape:
    """What the scheduler needs to know about a pod in order to choose among nodes."""

    def __init__(
        self,
        pod: Pod,
        queue: str,
        request: Amounts,
        passes: dict[str, Mask],
        reach: volumes.Reach,
        eligible: dict[tuple[str, ...], Mask],
    ) -> None:
        self.pod, self.queue, self.request, self.passes = pod, queue, request, passes
        self.faults, self.doubt = reach.faults, reach.doubt
        self.cards: Demand | None = None
        self._eligible = eligible

    def eligible(self, lifted: Collection[str] = ()) -> Mask:
        """The nodes that pass every static filter but those lifted."""
        kept = tuple([name for name in self.passes if name not in lifted])
        if kept not in self._eligible:
            mask = self.passes[""]
            for name in kept:
                mask = mask & self.passes[name]
            self._eligible[kept] = mask
        return self._eligible[kept]

    def wants(self, lifted: Collection[str] = ()) -> Amounts:
        """What it needs of a node's room, without the counts that are lifted."""
        if POD_SLOTS not in lifted and ATTACH not in lifted:
            return self.request
        return {
            resource: amount
            for resource, amount in self.request.items()
            if not (resource == PODS and POD_SLOTS in lifted)
            and not (resource.startswith(volumes.ATTACHED) and ATTACH in lifted)
        }


class Reserved(msgspec.Struct):
    """Nodes that are tainted for one gang. If `confined`, it may use no others."""

    gang: "Gang"
    nodes: Mask
    confined: bool = False

    def open_to(self, gang: "Gang", pod: Pod, within: Mask) -> Mask:
        if gang is self.gang:
            return within & self.nodes if self.confined else within
        return within if ignores_reservations(pod) else within & ~self.nodes


def ignores_reservations(pod: Pod) -> bool:
    """As a pod does that tolerates every taint."""
    return any(toleration.tolerates(holds.taint("any")) for toleration in pod.spec.tolerations)


class Filters:
    def __init__(self, snapshot: Snapshot, scheduler: Scheduler, fleet: Fleet, devices: Devices) -> None:
        self.snapshot, self.scheduler, self.fleet, self.devices = snapshot, scheduler, fleet, devices
        predicates = scheduler.config.plugin("predicates", "enablePredicate")
        self.off = {
            name
            for name in (CORDON, *_ARGUMENTS)
            if not predicates or not predicates.flag(f"predicate.{_ARGUMENTS.get(name)}Enable", True)
        }
        """The checks that the configuration switches off."""
        self.reserved: Reserved | None = None
        self._node_groups = scheduler.config.plugin("nodegroup", "enablePredicate")
        self._shapes: dict[object, Shape] = {}
        self._masks: dict[bytes, tuple[dict[str, Mask], volumes.Reach, dict[tuple[str, ...], Mask]]] = {}
        """Shapes that differ only in size share these."""

    def shape(self, pod: Pod, queue: str, request: Amounts) -> Shape:
        spec, cards, fault = pod.spec, self.devices.demand(pod), self.devices.fault(pod)
        claims = volumes.claims(pod)
        constraints = spec.node_selector, spec.affinity and spec.affinity.node_affinity, spec.tolerations, claims
        scope = pod.namespace if claims else "", queue if self._node_groups else ""
        wishes = msgspec.msgpack.encode((constraints, scope))
        key = wishes, tuple(request.items()), cards, fault
        if key not in self._shapes:
            if wishes not in self._masks:
                reach = volumes.Reach(self.fleet.everywhere)
                if claims and VOLUME not in self.off:
                    reach = volumes.reach(self.snapshot, self.fleet, pod)
                masks = {n: mask for n, mask in self._static(pod, queue, reach) if n not in self.off and not mask.all()}
                self._masks[wishes] = {"": self.fleet.everywhere, **masks}, reach, {}
            shape = self._shapes[key] = Shape(pod, queue, request, *self._masks[wishes])
            shape.cards, shape.faults = cards, [*shape.faults, *([fault] if fault else [])]
            shape.doubt = shape.doubt or (cards.undecidable if cards else "")
        return self._shapes[key]

    def untolerated(self, pod: Pod, *effects: str) -> Iterator[tuple[Taint, Mask]]:
        for taint, nodes in self.fleet.taints:
            if taint.effect in effects and not any(t.tolerates(taint) for t in pod.spec.tolerations):
                yield taint, nodes

    def _static(self, pod: Pod, queue: str, reach: volumes.Reach) -> Iterator[tuple[str, Mask]]:
        fleet, spec = self.fleet, pod.spec
        chosen = fleet.meeting(exactly(spec.node_selector))
        if required := node_affinity(spec):
            chosen = chosen & fleet.selected(required)
        yield SELECTOR, chosen
        shut = dict.fromkeys((CORDON, NOT_READY, TAINT), fleet.nowhere)
        if not any(toleration.tolerates(CORDON_TAINT) for toleration in spec.tolerations):
            shut[CORDON] = fleet.cordoned
        for taint, nodes in self.untolerated(pod, "NoSchedule", "NoExecute"):
            shut[kind_of(taint)] = shut[kind_of(taint)] | nodes
        yield from ((name, ~nodes) for name, nodes in shut.items())
        # Before v1.13 the plugin took the queue from the pod, and let one that names none go anywhere.
        if self._node_groups and (self.scheduler.since(13) or pod.mark(keys.QUEUE) or pod.mark(keys.QUEUE_OF_POD)):
            yield NODE_GROUP, self._in_node_groups(queue, strict=self._node_groups.flag("strict", True))
        yield VOLUME, reach.nodes

    def node_groups(self, name: str) -> tuple[NodeGroups, NodeGroups]:
        """A queue's affinity and anti-affinity; under a hierarchy, those of the nearest ancestor that has any."""
        inherits, seen = self._node_groups and self._node_groups.on("enableHierarchy"), {name}
        queue = self.snapshot.get(QUEUE, name)
        while inherits and queue and not queue.spec.affinity and (name := queue.spec.parent or ROOT) not in seen:
            seen.add(name)
            queue = self.snapshot.get(QUEUE, name)
        affinity = (queue and queue.spec.affinity) or QueueAffinity()
        return affinity.node_group_affinity or NodeGroups(), affinity.node_group_anti_affinity or NodeGroups()

    def _in_node_groups(self, queue: str, *, strict: bool) -> Mask:
        likes, dislikes = self.node_groups(queue)
        if likes == dislikes == NodeGroups():
            lenient = not strict and self.scheduler.since(13)
            return self.fleet.meeting([Requirement(GROUP_LABEL, "DoesNotExist")]) if lenient else self.fleet.nowhere
        allowed = {*likes.required, *likes.preferred} - {*dislikes.required} | {*dislikes.preferred}
        return self.fleet.meeting([Requirement(GROUP_LABEL, "In", sorted(allowed))])


def node_affinity(spec: PodSpec) -> NodeSelector | None:
    """The part that is required."""
    return spec.affinity.node_affinity.required if spec.affinity and spec.affinity.node_affinity else None


def kind_of(taint: Taint) -> str:
    """A cordon or NotReady counts together with the taint that Kubernetes adds for it."""
    return CORDON if taint.key == CORDON_TAINT.key else NOT_READY if taint.key in NOT_READY_KEYS else TAINT

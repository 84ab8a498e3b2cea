"""The node filters by name, and what they read of a pod. Alike pods share one evaluation, their shape."""

from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from vcctl.objects.kubernetes.placement import NodeSelector, PodTerm, Spread, Taint
from vcctl.objects.kubernetes.pods import Pod, PodSpec
from vcctl.objects.quantity import PODS, Amounts
from vcctl.objects.stored import holds
from vcctl.scheduler.api.devices.state import Demand
from vcctl.scheduler.api.node_table import Mask, NodeTable
from vcctl.sentences import Text

if TYPE_CHECKING:
    from vcctl.scheduler.api.gangs import Gang, Task

SELECTOR, CORDON, NOT_READY = "node-selector-mismatch", "nodes-cordoned", "nodes-not-ready"
TAINT, NODE_GROUP, VOLUME = "taint-not-tolerated", "nodegroup-mismatch", "volume-topology-conflict"
REVOCABLE, NUMA_POLICY, EXTENDER = "revocable-node", "numa-policy-mismatch", "plugin-filter-rejected"
STATIC = (SELECTOR, CORDON, NOT_READY, TAINT, NODE_GROUP, VOLUME, REVOCABLE, NUMA_POLICY)
"""The filters that make a node eligible, each named by the cause that it gives."""
POD_SLOTS, ATTACH, PORTS = "node-pod-limit", "volume-attach-limit", "host-port-conflict"
AFFINITY, ANTI_AFFINITY = "pod-affinity-unsatisfied", "pod-anti-affinity-conflict"
SPREAD, TOPOLOGY, CARDS = "topology-spread-unsatisfied", "network-topology-unsatisfied", "gpu-card-unavailable"
ZONE_CLOSED, NUMA_CORES, PROPORTIONAL = "revocable-zone-closed", "numa-cores-unavailable", "proportional-reserve"
GROUP_LIMIT = "nodegroup-limit-reached"
OF_PLUGINS = (GROUP_LIMIT, ZONE_CLOSED, NUMA_CORES, PROPORTIONAL)
DYNAMIC = (CARDS, POD_SLOTS, ATTACH, PORTS, AFFINITY, ANTI_AFFINITY, SPREAD, TOPOLOGY, *OF_PLUGINS)
CURABLE = (PORTS, ANTI_AFFINITY, SPREAD)
"""Volcano takes it that eviction cures these, and does not check that it has."""

GROUP_LABEL = "volcano.sh/nodegroup-name"
CORDON_TAINT = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")
NOT_READY_KEYS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


NO, SOON, NOW = range(3)
"""Whether a gang fits: not at all, once terminating pods are gone, or at once."""
FAULTS = "faults"
"""Lift this to place pods in spite of a missing or unbound claim."""
ATTACHED = "attachable-volumes-csi-"
ALL_ADDRESSES = "0.0.0.0"


class Reach(Struct):
    nodes: Mask
    faults: list[tuple[str, str]] = []
    """Cause code and claim, for each claim that keeps the pod off every node."""
    doubt: str = ""


class Shape:
    """What the scheduler needs to know about a pod in order to choose among nodes."""

    def __init__(
        self,
        pod: Pod,
        queue: str,
        request: Amounts,
        passes: dict[str, Mask],
        reach: Reach,
        eligible: dict[tuple[str, ...], Mask],
    ) -> None:
        self.pod, self.queue, self.request, self.passes = pod, queue, request, passes
        self.faults = reach.faults
        self.doubt: Text = reach.doubt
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
            and not (resource.startswith(ATTACHED) and ATTACH in lifted)
        }


class Refusal(Struct, frozen=True):
    """Why a node does not take a pod, or takes no more of its kind."""

    reason: str
    resource: str | None = None
    needed: int | None = None
    available: int | None = None
    subject: str = ""


class NodeFilter:
    """A plugin's filter that reads more of a pod than its shape. Those in `DYNAMIC` change as pods move."""

    name = ""

    def trait(self, pod: Pod) -> object:
        """What it reads of the pod, as plain data. For a false value it is not asked anything else."""
        raise NotImplementedError

    def passing(self, pod: Pod, shape: Shape) -> Mask:
        return shape.passes[""]

    def refusal(self, pod: Pod, shape: Shape, node: int) -> Refusal:
        raise NotImplementedError

    def doubt(self, pod: Pod) -> str:
        """A sentence, if it may refuse nodes that `passing` allows."""
        return ""

    def enter(self, task: "Task", node: int, sign: int) -> None:
        """A task comes to a node, or with -1 leaves it."""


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


def node_affinity(spec: PodSpec) -> NodeSelector | None:
    """The part that is required."""
    return spec.affinity.node_affinity.required if spec.affinity and spec.affinity.node_affinity else None


def kind_of(taint: Taint) -> str:
    """A cordon or NotReady counts together with the taint that Kubernetes adds for it."""
    return CORDON if taint.key == CORDON_TAINT.key else NOT_READY if taint.key in NOT_READY_KEYS else TAINT


def host_ports(pod: Pod) -> list[tuple[str, int, str]]:
    spec = pod.spec
    return [
        (port.protocol, number, port.host_ip or ALL_ADDRESSES)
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


def claims(pod: Pod) -> list[str]:
    return [v.persistent_volume_claim.claim_name for v in pod.spec.volumes if v.persistent_volume_claim]


def untolerated(node_table: NodeTable, pod: Pod, *effects: str) -> Iterator[tuple[Taint, Mask]]:
    for taint, nodes in node_table.taints:
        if taint.effect in effects and not any(t.tolerates(taint) for t in pod.spec.tolerations):
            yield taint, nodes

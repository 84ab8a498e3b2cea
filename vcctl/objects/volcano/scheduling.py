"""Volcano's scheduling objects: queues, podgroups and network topology."""

from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import ClassVar

from msgspec import field

from vcctl.objects import quantity
from vcctl.objects.integers import Int32
from vcctl.objects.kubernetes.selectors import LabelSelector
from vcctl.objects.meta import Condition, Evolving, Kind, Object, Part
from vcctl.objects.quantity import Amounts, Quantity
from vcctl.objects.sharing import Pool

ROOT = "root"
PHASES = ("Pending", "Inqueue", "Running", "Unknown", "Completed")


class Guarantee(Part):
    resource: dict[str, Quantity] = {}


class NodeGroups(Part):
    required: list[str] = field(default_factory=list, name="requiredDuringSchedulingIgnoredDuringExecution")
    preferred: list[str] = field(default_factory=list, name="preferredDuringSchedulingIgnoredDuringExecution")


class QueueAffinity(Part):
    node_group_affinity: NodeGroups | None = None
    node_group_anti_affinity: NodeGroups | None = None


class QueueSpec(Part):
    weight: Int32 = 1
    parent: str = ""
    priority: Int32 = 0
    reclaimable: bool = True
    capability: dict[str, Quantity] = {}
    deserved: dict[str, Quantity] = {}
    guarantee: Guarantee = field(default_factory=Guarantee)
    affinity: QueueAffinity | None = None


class QueueStatus(Part):
    state: str = ""
    allocated: dict[str, Quantity] = {}


class Queue(Evolving):
    UNREAD: ClassVar = {"type": None, "extendClusters": None, "dequeueStrategy": "traverse"}

    spec: QueueSpec = field(default_factory=QueueSpec)
    status: QueueStatus = field(default_factory=QueueStatus)

    @cached_property
    def capability(self) -> Amounts:
        """The limits that are set. For cpu and memory, Volcano reads 0 as no limit."""
        limits = quantity.amounts(self.spec.capability)
        return {r: amount for r, amount in limits.items() if amount or r not in (quantity.CPU, quantity.MEMORY)}

    @cached_property
    def deserved(self) -> Amounts:
        return quantity.amounts(self.spec.deserved)

    @cached_property
    def guarantee(self) -> Amounts:
        return quantity.amounts(self.spec.guarantee.resource)

    @cached_property
    def allocated(self) -> Amounts:
        """As the scheduler last wrote it, descendants included."""
        return quantity.amounts(self.status.allocated)

    @property
    def is_open(self) -> bool:
        return self.status.state == "Open"

    def check(self) -> object:
        return self.capability, self.deserved, self.guarantee, self.allocated


class NetworkTopology(Part):
    mode: str = "hard"
    highest_tier_allowed: Int32 | None = None
    highest_tier_name: str = ""


class SubGroupPolicy(Part):
    name: str = ""
    label_selector: LabelSelector | None = None
    match_label_keys: list[str] = []
    sub_group_size: Int32 = 1
    min_sub_groups: Int32 = 0
    network_topology: NetworkTopology | None = None


class PodGroupSpec(Part):
    min_member: Int32 = 0
    min_task_member: dict[str, Int32] = {}
    min_resources: dict[str, Quantity] | None = None
    queue: str = ""
    priority_class_name: str = ""
    network_topology: NetworkTopology | None = None
    sub_group_policy: list[SubGroupPolicy] = []


class PodGroupStatus(Part):
    phase: str = ""
    conditions: list[Condition] = []
    running: Int32 = 0
    succeeded: Int32 = 0
    failed: Int32 = 0


class PodGroup(Evolving):
    spec: PodGroupSpec = field(default_factory=PodGroupSpec)
    status: PodGroupStatus = field(default_factory=PodGroupStatus)

    @property
    def min_resources(self) -> Amounts:
        """With quota-style keys such as `requests.cpu`, where the job controller wrote them."""
        return _amounts(tuple((self.spec.min_resources or {}).items()))

    def check(self) -> object:
        return self.min_resources

    def share(self) -> None:
        self.metadata.share()
        self.spec, self.status = _SPECS.one(self.spec), _STATUSES.one(self.status)


_SPECS, _STATUSES = Pool[PodGroupSpec](), Pool[PodGroupStatus]()


@lru_cache(maxsize=16384)
def _amounts(stated: tuple[tuple[str, Quantity], ...]) -> Amounts:
    return quantity.amounts(dict(stated))


class ExactMatch(Part):
    name: str = ""


class RegexMatch(Part):
    pattern: str = ""

    def among(self, names: Iterable[str]) -> list[str]:
        """The names that it matches; none if it is invalid. RE2 has Go's syntax and, like Go, never backtracks."""
        import re2

        quiet = re2.Options()
        quiet.log_errors = False
        try:
            return list(filter(re2.compile(self.pattern, quiet).search, names))
        except re2.error:
            return []


class MemberSelector(Part):
    exact_match: ExactMatch | None = None
    regex_match: RegexMatch | None = None
    label_match: LabelSelector | None = None


class Member(Part):
    type: str = ""
    selector: MemberSelector = field(default_factory=MemberSelector)


class HyperNodeSpec(Part):
    tier: Int32 = 0
    tier_name: str = ""
    members: list[Member] = []


class HyperNode(Object):
    spec: HyperNodeSpec = field(default_factory=HyperNodeSpec)


QUEUE = Kind("scheduling.volcano.sh/v1beta1", "Queue", Queue, namespaced=False)
PODGROUP = Kind("scheduling.volcano.sh/v1beta1", "PodGroup", PodGroup)
HYPERNODE = Kind("topology.volcano.sh/v1alpha1", "HyperNode", HyperNode, namespaced=False)

"""Small Kubernetes kinds: namespaces, priority classes, quotas, budgets, ConfigMaps and Events."""

from functools import cached_property

from msgspec import field

from vcctl.objects import clock, quantity
from vcctl.objects.integers import Int32, Int64
from vcctl.objects.kubernetes.placement import Toleration
from vcctl.objects.kubernetes.selectors import LabelSelector
from vcctl.objects.meta import Kind, Meta, Object, Part
from vcctl.objects.quantity import Amounts, Quantity


class PriorityClass(Object):
    value: Int32 = 0
    global_default: bool = False
    preemption_policy: str = ""


class QuotaSpec(Part):
    hard: dict[str, Quantity] = {}
    scopes: list[str] = []
    scope_selector: Part | None = None


class QuotaStatus(Part):
    hard: dict[str, Quantity] = {}
    used: dict[str, Quantity] = {}


class Quota(Object):
    spec: QuotaSpec = field(default_factory=QuotaSpec)
    status: QuotaStatus = field(default_factory=QuotaStatus)

    @cached_property
    def hard(self) -> Amounts:
        return quantity.amounts(self.status.hard)

    @cached_property
    def used(self) -> Amounts:
        return quantity.amounts(self.status.used)

    def check(self) -> object:
        return self.hard, self.used


class Limit(Part):
    type: str = ""
    min: dict[str, Quantity] = {}
    max: dict[str, Quantity] = {}
    default: dict[str, Quantity] = {}
    default_request: dict[str, Quantity] = {}
    max_limit_request_ratio: dict[str, Quantity] = {}


class LimitRangeSpec(Part):
    limits: list[Limit] = []


class LimitRange(Object):
    spec: LimitRangeSpec = field(default_factory=LimitRangeSpec)

    def check(self) -> object:
        lists = ((x.min, x.max, x.default, x.default_request, x.max_limit_request_ratio) for x in self.spec.limits)
        return [quantity.amounts(each) for listed in lists for each in listed]


class Overhead(Part):
    pod_fixed: dict[str, Quantity] = {}


class RuntimeScheduling(Part):
    node_selector: dict[str, str] = {}
    tolerations: list[Toleration] = []


class RuntimeClass(Object):
    overhead: Overhead = field(default_factory=Overhead)
    scheduling: RuntimeScheduling = field(default_factory=RuntimeScheduling)

    def check(self) -> object:
        return quantity.amounts(self.overhead.pod_fixed)


class BudgetSpec(Part):
    selector: LabelSelector | None = None
    unhealthy_pod_eviction_policy: str = ""


class BudgetStatus(Part):
    observed_generation: Int64 = 0
    disruptions_allowed: Int32 = 0
    current_healthy: Int32 = 0
    desired_healthy: Int32 = 0
    disrupted_pods: dict[str, str] = {}


class Budget(Object):
    spec: BudgetSpec = field(default_factory=BudgetSpec)
    status: BudgetStatus = field(default_factory=BudgetStatus)


class Write(Part):
    time: str | None = None


class WrittenMeta(Meta):
    managed_fields: list[Write] = []


class ConfigMap(Object):
    metadata: WrittenMeta = field(default_factory=WrittenMeta)
    data: dict[str, str] = {}

    @property
    def edited(self) -> float | None:
        """When it was last changed after its creation, if that is known. kubectl's dumps lack managedFields."""
        times = (clock.moment(each.time) or 0 for each in self.metadata.managed_fields)
        return max((time for time in times if time > (self.created or 0)), default=None)


class Subject(Part):
    api_version: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""


class EventSource(Part):
    component: str = ""


class Event(Object):
    involved_object: Subject = field(default_factory=Subject)
    type: str = ""
    reason: str = ""
    message: str = ""
    count: Int32 = 1
    source: EventSource = field(default_factory=EventSource)
    reporting_component: str = ""
    first_timestamp: str | None = None
    last_timestamp: str | None = None
    event_time: str | None = None

    @property
    def time(self) -> float:
        """When it last happened."""
        return clock.moment(self.last_timestamp or self.event_time) or self.created or 0.0


NAMESPACE = Kind("v1", "Namespace", Object, namespaced=False)
PRIORITY_CLASS = Kind("scheduling.k8s.io/v1", "PriorityClass", PriorityClass, namespaced=False)
QUOTA = Kind("v1", "ResourceQuota", Quota)
LIMIT_RANGE = Kind("v1", "LimitRange", LimitRange)
RUNTIME_CLASS = Kind("node.k8s.io/v1", "RuntimeClass", RuntimeClass, namespaced=False)
BUDGET = Kind("policy/v1", "PodDisruptionBudget", Budget)
CONFIG_MAP = Kind("v1", "ConfigMap", ConfigMap)
EVENT = Kind("v1", "Event", Event)

"""Where Koordinator and Volcano's agent keep their eviction settings, and how they mark best-effort work."""

from msgspec import field

from vcctl.objects.integers import Int32
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.kubernetes.selectors import LabelSelector
from vcctl.objects.meta import Kind, Object, Part

KOORDINATOR_QOS, VOLCANO_QOS = "koordinator.sh/qosClass", "volcano.sh/qos-level"
EVICTION_POLICY = "koordinator.sh/eviction-policy"
EVICTION_ENABLED = "koordinator.sh/eviction-enabled"
OVERSUBSCRIBED = "volcano.sh/oversubscription"
KOORDINATOR_KEY, VOLCANO_KEY = "resource-threshold-config", "colocation-config"
KOORDINATOR_MAP = ("koordinator-system", "slo-controller-config")
VOLCANO_MAPS = (("volcano-system", "volcano-agent-configuration"), ("kube-system", "volcano-agent-configuration"))
"""Only these namespaces are trusted: anywhere else, a tenant could plant marks that evict others' work."""


class Thresholds(Part):
    enable: bool | None = None
    memory_evict_threshold_percent: Int32 | None = None
    memory_evict_lower_percent: Int32 | None = None
    cpu_evict_threshold_percent: Int32 | None = None
    cpu_evict_lower_percent: Int32 | None = None
    satisfaction_lower: Int32 | None = field(default=None, name="cpuEvictBESatisfactionLowerPercent")
    satisfaction_upper: Int32 | None = field(default=None, name="cpuEvictBESatisfactionUpperPercent")
    satisfaction_busy: Int32 | None = field(default=None, name="cpuEvictBEUsageThresholdPercent")
    cpu_evict_policy: str | None = None
    memory_allocatable_evict_threshold_percent: Int32 | None = None
    memory_allocatable_evict_lower_percent: Int32 | None = None
    cpu_allocatable_evict_threshold_percent: Int32 | None = None
    cpu_allocatable_evict_lower_percent: Int32 | None = None
    allocatable_evict_priority_threshold: Int32 | None = None


class NodeStrategy(Thresholds):
    node_selector: LabelSelector | None = None


class KoordinatorSettings(Part):
    cluster_strategy: Thresholds | None = None
    node_strategies: list[NodeStrategy] | None = None


class NodeSloSpec(Part):
    thresholds: Thresholds = field(default_factory=Thresholds, name="resourceUsedThresholdWithBE")


class NodeSlo(Object):
    spec: NodeSloSpec = field(default_factory=NodeSloSpec)


class Watermarks(Part):
    cpu_high: Int32 | None = field(default=None, name="evictingCPUHighWatermark")
    cpu_low: Int32 | None = field(default=None, name="evictingCPULowWatermark")
    memory_high: Int32 | None = field(default=None, name="evictingMemoryHighWatermark")
    memory_low: Int32 | None = field(default=None, name="evictingMemoryLowWatermark")


class AgentSection(Part):
    selector: LabelSelector | None = None
    evicting_config: Watermarks | None = None


class VolcanoSettings(Part):
    global_config: AgentSection | None = None
    nodes_config: list[AgentSection] | None = None


NODE_SLO = Kind("slo.koordinator.sh/v1alpha1", "NodeSLO", NodeSlo, namespaced=False)


def is_best_effort(pod: Pod) -> bool:
    """Kubernetes' own BestEffort class does not count: it only means that someone left out the requests."""
    meta = pod.metadata
    return meta.labels.get(KOORDINATOR_QOS) == "BE" or meta.annotations.get(VOLCANO_QOS) == "BE"

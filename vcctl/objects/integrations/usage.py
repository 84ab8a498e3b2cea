"""What nodes and pods really use, as Koordinator, metrics.k8s.io and the kubelet report it."""

from msgspec import field

from vcctl.objects import keys
from vcctl.objects.integers import Int64
from vcctl.objects.meta import Kind, Object, Part
from vcctl.objects.quantity import Quantity

RELIEVED = "PressureRelieved"
"""The reason of the Event on a node that says when work was last shed from it."""
RELIEF_NOTE = f"{keys.OURS}relief"


class ReliefNote(Part):
    """That Event's annotation."""

    version: int
    short: bool = False
    """What was shed was less than the node needed."""


class Usage(Part):
    resources: dict[str, Quantity] = {}


class NodeFigures(Part):
    node_usage: Usage = field(default_factory=Usage)


class PodFigures(Part):
    namespace: str = ""
    name: str = ""
    pod_usage: Usage = field(default_factory=Usage)


class CollectPolicy(Part):
    aggregate_duration_seconds: Int64 = 0


class NodeMetricSpec(Part):
    metric_collect_policy: CollectPolicy = field(default_factory=CollectPolicy)


class NodeMetricStatus(Part):
    update_time: str | None = None
    node_metric: NodeFigures = field(default_factory=NodeFigures)
    pods_metric: list[PodFigures] = []


class NodeMetric(Object):
    """Koordinator's."""

    spec: NodeMetricSpec = field(default_factory=NodeMetricSpec)
    status: NodeMetricStatus = field(default_factory=NodeMetricStatus)


class ContainerUsage(Part):
    usage: dict[str, Quantity] = {}


class Metrics(Object):
    """From metrics.k8s.io. A node's has `usage`, and a pod's has `containers`."""

    timestamp: str | None = None
    window: str = ""
    usage: dict[str, Quantity] = {}
    containers: list[ContainerUsage] = []


class Stats(Part):
    time: str | None = None
    usage_nano_cores: Int64 | None = None
    working_set_bytes: Int64 | None = None


class PodReference(Part):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class Consumer(Part):
    pod_ref: PodReference = field(default_factory=PodReference)
    cpu: Stats = field(default_factory=Stats)
    memory: Stats = field(default_factory=Stats)


class Summary(Object):
    """A kubelet's /stats/summary under its node's name, so that a snapshot holds it. No API server serves this kind."""

    node: Consumer = field(default_factory=Consumer)
    pods: list[Consumer] = []
    error: str = ""
    """Why there are no figures; empty if the kubelet answered."""


NODE_METRIC = Kind("slo.koordinator.sh/v1alpha1", "NodeMetric", NodeMetric, namespaced=False)
NODE_USAGE = Kind("metrics.k8s.io/v1beta1", "NodeMetrics", Metrics, plural="nodes", namespaced=False)
POD_USAGE = Kind("metrics.k8s.io/v1beta1", "PodMetrics", Metrics, plural="pods")
SUMMARY = Kind(f"{keys.OURS}v1", "KubeletSummary", Summary, plural="kubeletsummaries", namespaced=False)

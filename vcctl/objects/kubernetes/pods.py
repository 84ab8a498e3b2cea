"""Pods, and what they ask for."""

from functools import cached_property, lru_cache

from msgspec import field
from msgspec.structs import replace

from vcctl.objects import clock, keys, quantity
from vcctl.objects.integers import Int32, Int64
from vcctl.objects.kubernetes.placement import Affinity, Spread, Toleration
from vcctl.objects.meta import Condition, Kind, Meta, Object, Part
from vcctl.objects.quantity import CPU, MEMORY, PODS, UNIT, Amounts, Quantity
from vcctl.objects.sharing import Pool, word


class Requirements(Part):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}

    @property
    def effective(self) -> dict[str, Quantity]:
        """The requests once the API server has filled in missing ones from the limits."""
        return self.limits | self.requests


class Port(Part):
    name: str = ""
    container_port: Int32 = 0
    host_port: Int32 = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = "TCP"


class Container(Part):
    name: str = ""
    resources: Requirements = field(default_factory=Requirements)
    ports: list[Port] = []
    restart_policy: str = ""
    image: str = ""

    @property
    def is_sidecar(self) -> bool:
        """For an init container: whether it keeps running beside the others."""
        return self.restart_policy == "Always"


class EmptyDir(Part):
    medium: str = ""


class ClaimSource(Part):
    claim_name: str = ""


class Volume(Part):
    name: str = ""
    empty_dir: EmptyDir | None = None
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Part | None = None


class Gate(Part):
    name: str = ""


class PodClaim(Part):
    name: str = ""
    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


class PodSpec(Part):
    containers: list[Container] = []
    init_containers: list[Container] = []
    resources: Requirements | None = None
    overhead: dict[str, Quantity] = {}
    node_name: str = ""
    scheduler_name: str = ""
    priority: Int32 | None = None
    priority_class_name: str = ""
    preemption_policy: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: list[Toleration] = []
    topology_spread_constraints: list[Spread] = []
    scheduling_gates: list[Gate] = []
    resource_claims: list[PodClaim] = []
    volumes: list[Volume] = []
    host_network: bool = False
    runtime_class_name: str = ""
    restart_policy: str = ""
    termination_grace_period_seconds: Int64 = 30
    active_deadline_seconds: Int64 | None = None

    def shared(self) -> "PodSpec":
        """Takes this one apart. Alike pods differ in their node, and in the name of their token's volume."""
        node, volumes = self.node_name, self.volumes
        self.node_name, self.volumes = "", _NO_VOLUMES
        common = _SPECS.one(self)
        return replace(common, node_name=word(node), volumes=volumes or _NO_VOLUMES) if node or volumes else common


class ContainerPhase(Part):
    reason: str = ""
    exit_code: Int32 = 0
    signal: Int32 = 0
    started_at: str | None = None
    finished_at: str | None = None


class ContainerState(Part):
    waiting: ContainerPhase | None = None
    running: ContainerPhase | None = None
    terminated: ContainerPhase | None = None


class ContainerStatus(Part):
    name: str = ""
    ready: bool = False
    started: bool | None = None
    restart_count: Int32 = 0
    state: ContainerState = field(default_factory=ContainerState)
    last_state: ContainerState = field(default_factory=ContainerState)
    resources: Requirements | None = None
    allocated_resources: dict[str, Quantity] = {}


class PodStatus(Part):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    start_time: str | None = None
    pod_ip: str = field(default="", name="podIP")
    nominated_node_name: str = ""
    conditions: list[Condition] = []
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []
    resource_claim_statuses: list[PodClaim] = []
    extended_resource_claim_status: PodClaim | None = None


class PodTemplate(Part):
    metadata: Meta = field(default_factory=Meta)
    spec: PodSpec = field(default_factory=PodSpec)


class Pod(Object):
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)

    @cached_property
    def requests(self) -> Amounts:
        """What the pod takes from a node, one of `pods` included."""
        return requests(self.spec, self.status)

    @property
    def group(self) -> str:
        """The name of its PodGroup; empty if it names none."""
        return self.metadata.annotations.get(keys.GROUP, "")

    @property
    def role(self) -> str:
        return self.mark(keys.ROLE) or ""

    @property
    def node(self) -> str:
        return self.spec.node_name

    @property
    def is_finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def holds_room(self) -> bool:
        """Bound and unfinished. A terminating pod holds its room until it is gone."""
        return bool(self.spec.node_name) and not self.is_finished

    @property
    def is_unscheduled(self) -> bool:
        return not self.spec.node_name and self.status.phase == "Pending" and not self.is_terminating

    @property
    def is_foreseen(self) -> bool:
        """Whether it only stands for a pod that an operator would create."""
        return keys.FORESEEN in self.metadata.annotations and not self.metadata.resource_version

    @property
    def is_ready(self) -> bool:
        return any(c.type == "Ready" and c.status == "True" for c in self.status.conditions)

    @property
    def started(self) -> float | None:
        return clock.moment(self.status.start_time)

    def condition(self, type: str) -> Condition | None:
        return next((c for c in self.status.conditions if c.type == type), None)

    def check(self) -> object:
        self.requests = requests(self.spec, self.status)  # cached_property takes a lock before Python 3.12
        return self.requests

    def share(self) -> None:
        self.metadata.share()
        self.spec, status = self.spec.shared(), self.status
        status.phase = word(status.phase)
        status.conditions = _CONDITIONS.one(status.conditions)
        status.container_statuses = _STATUSES.one(status.container_statuses)
        status.init_container_statuses = _STATUSES.one(status.init_container_statuses)


_NO_VOLUMES: list[Volume] = []
_SPECS, _CONDITIONS, _STATUSES = Pool[PodSpec](), Pool[list[Condition]](), Pool[list[ContainerStatus]]()

POD = Kind("v1", "Pod", Pod)


def requests(spec: PodSpec, status: PodStatus | None = None, *, sidecars: bool = True) -> Amounts:
    """The larger of what a pod needs when running and while starting. Without `sidecars`, as Volcano before v1.10."""
    resizing = status is not None and any(c.type.startswith("PodResize") for c in status.conditions)
    if len(spec.containers) == 1 and not (spec.init_containers or spec.resources or spec.overhead or resizing):
        return _single(tuple(spec.containers[0].resources.effective.items()))

    def asked(container: Container) -> Amounts:
        wanted = quantity.amounts(container.resources.effective)
        return _while_resizing(wanted, container.name, status) if status and resizing else wanted

    steady, beside, startup = quantity.total(map(asked, spec.containers)), Amounts(), Amounts()
    for container in spec.init_containers:
        if sidecars and container.is_sidecar:
            quantity.add(beside, asked(container))
        else:
            startup = _larger(startup, quantity.total([beside, asked(container)]))
    result = _larger(quantity.add(steady, beside), startup)
    if spec.resources:
        whole = quantity.amounts(spec.resources.limits) | result | quantity.amounts(spec.resources.requests)
        result |= {r: amount for r, amount in whole.items() if r in (CPU, MEMORY) or r.startswith("hugepages-")}
    return _as_request(quantity.add(result, quantity.amounts(spec.overhead)))


@lru_cache(maxsize=16384)
def _single(quantities: tuple[tuple[str, Quantity], ...]) -> Amounts:
    return _as_request(quantity.amounts(dict(quantities)))


def _as_request(wanted: Amounts) -> Amounts:
    return {resource: amount for resource, amount in wanted.items() if amount > 0} | {PODS: UNIT}


def _larger(one: Amounts, other: Amounts) -> Amounts:
    return one | {resource: amount for resource, amount in other.items() if amount > one.get(resource, 0)}


def _while_resizing(wanted: Amounts, container: str, status: PodStatus) -> Amounts:
    for state in status.container_statuses + status.init_container_statuses:
        if state.name == container and state.resources:
            held = _larger(quantity.amounts(state.resources.requests), quantity.amounts(state.allocated_resources))
            return held if any(c.reason == "Infeasible" for c in status.conditions) else _larger(wanted, held)
    return wanted

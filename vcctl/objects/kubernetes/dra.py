"""Dynamic resource allocation: the devices that drivers publish, and the claims on them. Reads v1 and both betas."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import field
from msgspec.structs import replace

from vcctl.objects import quantity
from vcctl.objects.integers import Int64
from vcctl.objects.kubernetes.placement import NodeSelector, Taint, Toleration
from vcctl.objects.meta import Kind, Object, Part
from vcctl.objects.quantity import Quantity

Scalar = str | int | bool
DeviceId = tuple[str, str, str]
"""Driver, pool and name. A name alone repeats on every node."""


class Attribute(Part):
    string: str | None = None
    number: Int64 | None = field(default=None, name="int")
    truth: bool | None = field(default=None, name="bool")
    version: str | None = None

    @property
    def value(self) -> Scalar | None:
        return next((v for v in (self.string, self.number, self.truth, self.version) if v is not None), None)


class Capacity(Part):
    value: Quantity = 0


class Traits(Part):
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, Capacity] = {}
    taints: list[Taint] = []
    allow_multiple_allocations: bool = False
    consumes_counters: list[Part] = []

    def text(self, name: str) -> str:
        found = self.attributes.get(name)
        return (found and found.string) or ""

    def amount(self, name: str) -> int | None:
        """A capacity in base units."""
        found = self.capacity.get(name)
        return quantity.parse(found.value) // quantity.UNIT if found else None

    @property
    def barring(self) -> list[Taint]:
        """Taints of any other effect only inform."""
        return [taint for taint in self.taints if taint.effect in ("NoSchedule", "NoExecute")]


class Device(Traits):
    name: str = ""
    basic: Traits | None = None

    @property
    def traits(self) -> Traits:
        return self.basic or self


class Pool(Part):
    name: str = ""
    generation: Int64 = 0


class SliceSpec(Part):
    driver: str = ""
    node_name: str = ""
    pool: Pool = field(default_factory=Pool)
    devices: list[Device] = []


class Slice(Object):
    spec: SliceSpec = field(default_factory=SliceSpec)

    def devices(self, rules: Sequence["TaintRule"] = ()) -> Iterator[tuple[DeviceId, Traits]]:
        """With the taints that `rules` add to the driver's own."""
        for each in self.spec.devices:
            device = self.spec.driver, self.spec.pool.name, each.name
            added = [rule.spec.taint for rule in rules if rule.selects(device)]
            yield device, replace(each.traits, taints=each.traits.taints + added) if added else each.traits

    def check(self) -> object:
        return [traits.amount(name) for _, traits in self.devices() for name in traits.capacity]


class TaintSelector(Part):
    driver: str | None = None
    pool: str | None = None
    device: str | None = None


class TaintRuleSpec(Part):
    device_selector: TaintSelector | None = None
    taint: Taint = field(default_factory=Taint)


class TaintRule(Object):
    """An administrator's taint on devices."""

    spec: TaintRuleSpec = field(default_factory=TaintRuleSpec)

    def selects(self, device: DeviceId) -> bool:
        """An empty selector matches every device, and a missing one none."""
        if (selector := self.spec.device_selector) is None:
            return False
        stated = selector.driver, selector.pool, selector.device
        return all(wanted in (None, actual) for wanted, actual in zip(stated, device, strict=True))


class Expression(Part):
    expression: str = ""


class DeviceSelector(Part):
    cel: Expression = field(default_factory=Expression)


class Exactly(Part):
    device_class_name: str = ""
    selectors: list[DeviceSelector] = []
    allocation_mode: str = "ExactCount"
    count: Int64 = 1
    admin_access: bool = False
    tolerations: list[Toleration] = []


class Request(Exactly):
    name: str = ""
    exactly: Exactly | None = None
    first_available: list[Exactly] = []

    @property
    def terms(self) -> Exactly:
        return self.exactly or self


class Requests(Part):
    requests: list[Request] = []
    constraints: list[Part] = []


class ClaimSpec(Part):
    devices: Requests = field(default_factory=Requests)


class Result(Part):
    request: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False
    consumed_capacity: dict[str, Quantity] = {}

    @property
    def id(self) -> DeviceId:
        return self.driver, self.pool, self.device

    def consumed(self, name: str) -> int | None:
        found = self.consumed_capacity.get(name)
        return None if found is None else quantity.parse(found) // quantity.UNIT


class Results(Part):
    results: list[Result] = []


class Allocation(Part):
    devices: Results = field(default_factory=Results)
    node_selector: NodeSelector | None = None


class Consumer(Part):
    resource: str = ""
    name: str = ""
    uid: str = ""


class ClaimStatus(Part):
    allocation: Allocation | None = None
    reserved_for: list[Consumer] = []


class DeviceClaim(Object):
    spec: ClaimSpec = field(default_factory=ClaimSpec)
    status: ClaimStatus = field(default_factory=ClaimStatus)

    @property
    def held(self) -> list[Result]:
        """The devices that it keeps from others, which administrative access does not."""
        allocation = self.status.allocation
        return [result for result in allocation.devices.results if not result.admin_access] if allocation else []

    def check(self) -> object:
        return [result.consumed(name) for result in self.held for name in result.consumed_capacity]


class TemplateSpec(Part):
    spec: ClaimSpec = field(default_factory=ClaimSpec)


class ClaimTemplate(Object):
    spec: TemplateSpec = field(default_factory=TemplateSpec)


class ClassSpec(Part):
    selectors: list[DeviceSelector] = []


class DeviceClass(Object):
    spec: ClassSpec = field(default_factory=ClassSpec)


_V1, _BETAS = "resource.k8s.io/v1", ("resource.k8s.io/v1beta2", "resource.k8s.io/v1beta1")
SLICE = Kind(_V1, "ResourceSlice", Slice, namespaced=False, older=_BETAS)
DEVICE_CLAIM = Kind(_V1, "ResourceClaim", DeviceClaim, older=_BETAS)
CLAIM_TEMPLATE = Kind(_V1, "ResourceClaimTemplate", ClaimTemplate, older=_BETAS)
DEVICE_CLASS = Kind(_V1, "DeviceClass", DeviceClass, namespaced=False, older=_BETAS)
TAINT_RULE = Kind(_V1, "DeviceTaintRule", TaintRule, namespaced=False, older=(_BETAS[0], "resource.k8s.io/v1alpha3"))


def current(slices: Iterable[Slice]) -> list[Slice]:
    """Without the slices that a later generation of their pool replaces."""
    pools: dict[tuple[str, str], list[Slice]] = {}
    for each in sorted(slices, key=lambda each: (-each.spec.pool.generation, each.name)):
        pool = pools.setdefault((each.spec.driver, each.spec.pool.name), [])
        if not pool or pool[0].spec.pool.generation == each.spec.pool.generation:
            pool.append(each)
    return [each for pool in pools.values() for each in pool]


def is_gpu_driver(driver: str) -> bool:
    return "gpu" in driver.partition(".")[0]

"""The pods of a SparkApplication, which Spark and the operator's webhook build from its fields and settings.

Mirrors the operator's internal/webhook/sparkpod_defaulter.go and internal/scheduler (v2.5).
"""

import re
from contextlib import suppress

import msgspec
from msgspec import field
from msgspec.structs import replace

from vcctl.objects import quantity
from vcctl.objects.integers import Int32, Int64
from vcctl.objects.kubernetes.placement import Affinity, Toleration
from vcctl.objects.kubernetes.pods import Container, PodTemplate, Requirements, Volume
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import Part
from vcctl.objects.quantity import CPU, MEMORY, Amounts, Quantity
from vcctl.objects.workloads.base import at
from vcctl.objects.workloads.forecast import PodSet

_SIZE = re.compile(r"(\d{1,15})(?:([kmgtp])b?|(b))?")
_LEAST_OVERHEAD = 384
"""In MiB."""


class Named(Part):
    name: str = ""


class Gpu(Named):
    quantity: Int64 = 0


class Side(Part):
    """`spec.driver` or `spec.executor`."""

    template: PodTemplate = field(default_factory=PodTemplate)
    instances: Int32 | None = None
    cores: Int32 | None = None
    core_request: Quantity = ""
    core_limit: Quantity = ""
    memory: str = ""
    memory_overhead: str = ""
    gpu: Gpu | None = None
    labels: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: list[Toleration] = []
    scheduler_name: str = ""
    priority_class_name: str = ""
    sidecars: list[Container] = []
    init_containers: list[Container] = []
    volume_mounts: list[Named] = []


class BatchOptions(Part):
    queue: str = ""
    priority_class_name: str = ""
    resources: dict[str, Quantity] = {}


class DynamicAllocation(Part):
    enabled: bool = False
    initial_executors: Int32 = 0
    min_executors: Int32 = 0


class Application(Part):
    type: str = ""
    mode: str = ""
    driver: Side = field(default_factory=Side)
    executor: Side = field(default_factory=Side)
    spark_conf: dict[str, str] = {}
    memory_overhead_factor: str = ""
    node_selector: dict[str, str] = {}
    volumes: list[Volume] = []
    batch_scheduler: str = ""
    batch_scheduler_options: BatchOptions = field(default_factory=BatchOptions)
    dynamic_allocation: DynamicAllocation = field(default_factory=DynamicAllocation)

    @classmethod
    def of(cls, manifest: Manifest) -> "Application":
        return msgspec.convert(at(manifest, ("spec",), {}), cls)

    def setting(self, *names: str) -> str:
        """The first of these that is set."""
        return next(filter(None, (self.spark_conf.get(f"spark.{name}") for name in names)), "")

    @property
    def executors(self) -> int:
        """How many the driver asks for at first. With none, it asks for one as soon as it has work."""
        dynamic = self.dynamic_allocation
        counts = [self.executor.instances or int(self.setting("executor.instances") or 1)]
        if dynamic.enabled or self.setting("dynamicAllocation.enabled") == "true":
            counts += [dynamic.initial_executors, dynamic.min_executors]
            counts += (int(self.setting(f"dynamicAllocation.{n}Executors") or 0) for n in ("initial", "min"))
        return max(1, *counts)

    def pods(self) -> list[PodSet]:
        executors = self._pods("executor", self.executor, self.executors)
        return [executors] if self.mode == "client" else [self._pods("driver", self.driver, 1), executors]

    def min_resources(self) -> Amounts:
        """The operator reads Spark's sizes as Kubernetes' quantities, so `512m` is half a byte and `1g` is nothing."""
        if stated := self.batch_scheduler_options.resources:
            return quantity.amounts(stated)
        total, driver, executor = Amounts(), self.driver, self.executor
        for side, cores, count in (
            (driver, driver.cores, int(self.mode != "client")),
            (executor, executor.core_request or executor.cores, self.executors),
        ):
            quantity.add(total, {CPU: quantity.parse(cores or 1)}, count)
            with suppress(ValueError):
                for size in (side.memory, side.memory_overhead):
                    quantity.add(total, {MEMORY: quantity.parse(size)}, count)
        return total

    def _pods(self, role: str, side: Side, count: int) -> PodSet:
        if self.setting(f"kubernetes.{role}.podTemplateFile"):
            raise ValueError(f"the template of its {role} is in a file that only Spark reads")
        spec, mounted = side.template.spec, {mount.name for mount in side.volume_mounts}
        own = next((c for c in spec.containers if c.name == f"spark-kubernetes-{role}"), None)
        own = own or next(iter(spec.containers), Container(f"spark-kubernetes-{role}"))
        main = replace(own, resources=self._resources(role, side, own.resources))
        selected = {
            key.removeprefix(start): value
            for start in ("spark.kubernetes.node.selector.", f"spark.kubernetes.{role}.node.selector.")
            for key, value in self.spark_conf.items()
            if key.startswith(start)
        }
        configured = self.setting(f"kubernetes.{role}.scheduler.name", "kubernetes.scheduler.name")
        found = PodSet(role, count, side.template).labelled(side.labels)
        return found.having(
            containers=[main, *(each for each in spec.containers if each is not own), *side.sidecars],
            init_containers=spec.init_containers + side.init_containers,
            node_selector=spec.node_selector | selected | self.node_selector | side.node_selector,
            affinity=side.affinity or spec.affinity,
            tolerations=spec.tolerations + side.tolerations,
            volumes=spec.volumes + [volume for volume in self.volumes if volume.name in mounted],
            scheduler_name=self.batch_scheduler or side.scheduler_name or configured or spec.scheduler_name,
            priority_class_name=side.priority_class_name or spec.priority_class_name,
        )

    def _resources(self, role: str, side: Side, own: Requirements) -> Requirements:
        cores = side.core_request or self.setting(f"kubernetes.{role}.request.cores")
        memory = f"{self._memory(role, side)}Mi"
        requests: dict[str, Quantity] = {CPU: cores or side.cores or self.setting(f"{role}.cores") or 1, MEMORY: memory}
        limits: dict[str, Quantity] = {MEMORY: memory}
        if side.core_limit:
            limits[CPU] = side.core_limit
        if side.gpu and side.gpu.name and side.gpu.quantity > 0:
            limits[side.gpu.name] = side.gpu.quantity
        elif (gpus := self.setting(f"{role}.resource.gpu.amount")) and (
            vendor := self.setting(f"{role}.resource.gpu.vendor")
        ):
            limits[f"{vendor}/gpu"] = gpus
        return Requirements(own.requests | requests, own.limits | limits)

    def _memory(self, role: str, side: Side) -> int:
        """In MiB: the heap and its overhead, and for an executor what Python and off-heap storage take."""
        heap = _mebibytes(side.memory or self.setting(f"{role}.memory") or "1g")
        factor = self.setting(f"{role}.memoryOverheadFactor") or self.memory_overhead_factor
        factor = factor or self.setting("kubernetes.memoryOverheadFactor")
        factor = factor or ("0.4" if self.type in ("Python", "R") else "0.1")
        if stated := side.memory_overhead or self.setting(f"{role}.memoryOverhead"):
            total = heap + _mebibytes(stated)
        elif 0 <= float(factor) < 1000:
            total = heap + max(int(heap * float(factor)), _LEAST_OVERHEAD)
        else:
            raise ValueError(f"{factor!r} is no memory overhead factor")
        if role == "executor" and self.type == "Python":
            total += _mebibytes(self.setting("executor.pyspark.memory") or "0")
        if role == "executor" and self.setting("memory.offHeap.enabled") == "true":
            total += _mebibytes(self.setting("memory.offHeap.size") or "0", bare="b")
        return total


def _mebibytes(size: str, bare: str = "m") -> int:
    """Of a size as the JVM writes it. `bare` is the unit of a plain number."""
    if not (match := _SIZE.fullmatch(size.strip().lower())):
        raise ValueError(f"Spark does not take {size!r} for a size; write it like 512m or 4g")
    return int(match[1]) << 10 * "bkmgtp".index(match[2] or match[3] or bare) >> 20

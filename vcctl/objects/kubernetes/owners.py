"""Whatever owns pods, of any kind: the few fields by which operators commonly suspend, scale and finish."""

from msgspec import field

from vcctl.objects.integers import Int32, Int64
from vcctl.objects.meta import Condition, Kind, Object, OwnerReference, Part

_PHASES = {
    "Failed": "Failed",
    "Succeeded": "Completed",
    "Complete": "Completed",
    "Completed": "Completed",
    "Restarting": "Restarting",
    "Running": "Running",
    "Available": "Running",
}
"""By the type of a condition that is true. The first one decides."""


class OwnerSpec(Part):
    replicas: Int32 | None = None
    suspend: bool | None = None
    active_deadline_seconds: Int64 | None = None


class OwnerStatus(Part):
    ready_replicas: Int32 = 0
    conditions: list[Condition] = []


class Owner(Object):
    spec: OwnerSpec = field(default_factory=OwnerSpec)
    status: OwnerStatus = field(default_factory=OwnerStatus)

    @property
    def phase(self) -> str:
        """Pending, Running, Restarting, Suspended, Completed or Failed."""
        return "Suspended" if self.is_suspended and not self.is_finished else self._reported_phase()

    @property
    def is_suspended(self) -> bool:
        return bool(self.spec.suspend)

    @property
    def deadline(self) -> int | None:
        """For how many seconds it may run."""
        return self.spec.active_deadline_seconds

    @property
    def is_finished(self) -> bool:
        return self._reported_phase() in ("Completed", "Failed")

    def _reported_phase(self) -> str:
        true = {condition.type for condition in self.status.conditions if condition.status == "True"}
        otherwise = "Running" if self.status.ready_replicas else "Pending"
        return next((phase for type, phase in _PHASES.items() if type in true), otherwise)


class AutoscalerSpec(Part):
    scale_target_ref: OwnerReference = field(default_factory=OwnerReference)


class Autoscaler(Object):
    spec: AutoscalerSpec = field(default_factory=AutoscalerSpec)


AUTOSCALER = Kind("autoscaling/v2", "HorizontalPodAutoscaler", Autoscaler)

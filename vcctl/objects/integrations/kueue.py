"""Kueue's Workloads, which hold work back before Volcano sees it."""

from msgspec import field

from vcctl.objects.meta import Condition, Kind, Object, Part


class WorkloadSpec(Part):
    queue_name: str = ""


class WorkloadStatus(Part):
    conditions: list[Condition] = []


class Workload(Object):
    spec: WorkloadSpec = field(default_factory=WorkloadSpec)
    status: WorkloadStatus = field(default_factory=WorkloadStatus)

    @property
    def is_held(self) -> bool:
        return not any(c.type in ("Admitted", "Finished") and c.status == "True" for c in self.status.conditions)


WORKLOAD = Kind("kueue.x-k8s.io/v1beta2", "Workload", Workload, older=("kueue.x-k8s.io/v1beta1",))

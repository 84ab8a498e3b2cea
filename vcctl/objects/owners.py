"""Whatever owns pods, of any kind: the few fields by which operators commonly suspend, scale and finish."""

from msgspec import field

from vcctl.objects.meta import Condition, Object, Part


class RunPolicy(Part):
    suspend: bool | None = None
    backoff_limit: int | None = None


class OwnerSpec(Part):
    replicas: int | None = None
    suspend: bool | None = None
    run_policy: RunPolicy | None = None
    backoff_limit: int | None = None


class OwnerStatus(Part):
    ready_replicas: int = 0
    conditions: list[Condition] = []
    job_status: str = ""


class Owner(Object):
    spec: OwnerSpec = field(default_factory=OwnerSpec)
    status: OwnerStatus = field(default_factory=OwnerStatus)

    @property
    def is_suspended(self) -> bool:
        return bool(self.spec.suspend or (self.spec.run_policy and self.spec.run_policy.suspend))

    @property
    def is_finished(self) -> bool:
        ends = ("Complete", "Completed", "Succeeded", "Failed")
        return self.status.job_status in ("SUCCEEDED", "FAILED", "STOPPED") or any(
            c.type in ends and c.status == "True" for c in self.status.conditions
        )

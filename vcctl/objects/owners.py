"""Whatever owns pods, of any kind: the few fields by which operators commonly suspend, scale and finish."""

from msgspec import field

from vcctl.objects.integers import Int32
from vcctl.objects.meta import AnyKind, Condition, Kind, Object, OwnerReference, Part


class SchedulingPolicy(Part):
    min_available: Int32 | None = None


class RunPolicy(Part):
    suspend: bool | None = None
    backoff_limit: Int32 | None = None
    scheduling_policy: SchedulingPolicy | None = None


class ElasticPolicy(Part):
    min_replicas: Int32 | None = None


class ExitCodes(Part):
    operator: str = ""
    values: list[Int32] = []


class FailureRule(Part):
    action: str = ""
    on_exit_codes: ExitCodes | None = None
    on_pod_conditions: list[Condition] = []


class PodFailurePolicy(Part):
    rules: list[FailureRule] = []


class RestartLimit(Part):
    max_restarts: Int32 = 0


class ClaimRetention(Part):
    when_scaled: str = ""


class OwnerSpec(Part):
    replicas: Int32 | None = None
    suspend: bool | None = None
    run_policy: RunPolicy | None = None
    backoff_limit: Int32 | None = None
    backoff_limit_per_index: Int32 | None = None
    pod_failure_policy: PodFailurePolicy | None = None
    failure_policy: RestartLimit | str | None = None
    persistent_volume_claim_retention_policy: ClaimRetention | None = None
    shutdown_after_job_finishes: bool = False
    cluster_selector: dict[str, str] = {}
    elastic_policy: ElasticPolicy | None = None


class OwnerStatus(Part):
    ready_replicas: Int32 = 0
    conditions: list[Condition] = []
    job_status: str = ""
    failed: Int32 = 0
    restarts: Int32 = 0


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


class AutoscalerSpec(Part):
    scale_target_ref: OwnerReference = field(default_factory=OwnerReference)


class Autoscaler(Object):
    spec: AutoscalerSpec = field(default_factory=AutoscalerSpec)


AUTOSCALER = Kind("autoscaling/v2", "HorizontalPodAutoscaler", Autoscaler)

REPLICAS, SUSPEND, RUN_POLICY = ("spec", "replicas"), ("spec", "suspend"), ("spec", "runPolicy", "suspend")
MINIMUM = ("spec", "runPolicy", "schedulingPolicy", "minAvailable")
"""From which Kubeflow's operators take their podgroup's minMember. Unset, that is every pod."""

SWITCHES: dict[AnyKind, tuple[str, ...]] = {
    **{Kind("apps/v1", name, Owner): REPLICAS for name in ("Deployment", "ReplicaSet", "StatefulSet")},
    Kind("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", Owner): REPLICAS,
    Kind("batch/v1", "Job", Owner): SUSPEND,
    Kind("jobset.x-k8s.io/v1alpha2", "JobSet", Owner): SUSPEND,
    Kind("trainer.kubeflow.org/v1alpha1", "TrainJob", Owner): SUSPEND,
    Kind("ray.io/v1", "RayCluster", Owner): SUSPEND,
    Kind("ray.io/v1", "RayJob", Owner): SUSPEND,
    Kind("sparkoperator.k8s.io/v1beta2", "SparkApplication", Owner): SUSPEND,
    Kind("kubeflow.org/v2beta1", "MPIJob", Owner, older=("kubeflow.org/v1",)): RUN_POLICY,
    **{
        Kind("kubeflow.org/v1", name, Owner): RUN_POLICY
        for name in ("PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob")
    },
}
"""The field that makes each kind of owner remove its pods and keep them away.

DLRover's ElasticJob is absent because its `suspend` leaves running pods alone.
"""

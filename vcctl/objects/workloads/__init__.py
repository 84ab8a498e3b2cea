"""The table of workload kinds: the only place that knows how an operator treats its pods.

`base.WorkloadKind` describes the columns. Each other module holds the entries of one operator, read from its source.
"""

from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.meta import AnyKind
from vcctl.objects.workloads import apps, batch, dlrover, jobset, kthena, kubeflow, lws, ray, spark, volcano
from vcctl.objects.workloads.base import Path, WorkloadKind

MINIMUM = kubeflow.MINIMUM

TABLE: tuple[WorkloadKind, ...] = (
    volcano.VolcanoJobs(),
    kubeflow.PyTorchJobs(),
    kubeflow.TFJobs(),
    kubeflow.MPIJobs(),
    kubeflow.XGBoostJobs(),
    kubeflow.PaddleJobs(),
    kubeflow.JAXJobs(),
    jobset.TrainJobs(),
    jobset.JobSets(),
    batch.BatchJobs(),
    ray.RayJobs(),
    ray.RayClusters(),
    spark.SparkApplications(),
    lws.LeaderWorkerSets(),
    kthena.ModelServings(),
    dlrover.ElasticJobs(),
    apps.Deployments(),
    apps.ReplicaSets(),
    apps.StatefulSets(),
    apps.DaemonSets(),
    apps.ReplicationControllers(),
)
_BY_KIND = {entry.kind: entry for entry in TABLE}
_SPARK_DRIVERS = spark.SparkDrivers()


def of(kind: AnyKind) -> WorkloadKind | None:
    """None for a kind that is not in the table."""
    return _BY_KIND.get(kind)


def of_pod(pod: Pod, owner: AnyKind | None) -> WorkloadKind | None:
    """The entry for a pod whose job is of kind `owner`. Spark's pods follow its rules whatever started the driver."""
    entry = _BY_KIND.get(owner) if owner else None
    return _SPARK_DRIVERS if spark.ROLE in pod.labels and not isinstance(entry, spark.SparkDrivers) else entry


def holdable() -> list[AnyKind]:
    """The kinds that can be suspended or scaled."""
    return [entry.kind for entry in TABLE if entry.is_holdable]


def may_hold(kind: AnyKind, path: Path) -> bool:
    """Whether a hold on a workload of this kind ever sets this field."""
    entry = of(kind)
    return entry is not None and entry.may_hold(path)


def resumed(kind: AnyKind, path: Path, before: bool | int | str | None) -> bool | int | str | None:
    """What a release writes into a field that held `before`. A switch is turned off, and never removed."""
    entry = of(kind)
    return False if before is None and entry and entry.lever == "suspend" and path == entry.switch else before

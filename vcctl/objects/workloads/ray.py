"""KubeRay's RayCluster and RayJob. Mirrors ray-operator/controllers/ray."""

from collections.abc import Sequence

import msgspec
from msgspec import field

from vcctl.objects import keys, quantity
from vcctl.objects.integers import Int32
from vcctl.objects.kubernetes.owners import Owner, OwnerSpec, OwnerStatus
from vcctl.objects.kubernetes.pods import Container, Pod, PodTemplate, Requirements
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import AnyKind, Kind, Part
from vcctl.objects.quantity import Amounts
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import NetworkTopology
from vcctl.objects.workloads.base import (
    SUSPEND,
    Consequence,
    Group,
    Loss,
    Path,
    Retries,
    Role,
    WorkloadKind,
    at,
    entries,
    label,
    name_of,
    number,
    total,
)
from vcctl.objects.workloads.batch import BATCH_JOB
from vcctl.objects.workloads.forecast import (
    GANG_SCHEDULING,
    VOLCANO,
    Forecast,
    Unit,
    container,
    group_spec,
    needs,
    size,
)

_DEPLOYMENT_PHASES = {
    "Running": "Running",
    "Retrying": "Restarting",
    "Complete": "Completed",
    "Failed": "Failed",
    "ValidationFailed": "Failed",
}
_SUBMITTER = container("ray-job-submitter", cpu="500m", memory="200Mi")
_JOB_PHASES = {"RUNNING": "Running", "SUCCEEDED": "Completed", "STOPPED": "Completed", "FAILED": "Failed"}


class HeadGroup(Part):
    template: PodTemplate | None = None


class WorkerGroup(HeadGroup):
    group_name: str = ""
    replicas: Int32 | None = None
    min_replicas: Int32 | None = None
    max_replicas: Int32 | None = None
    num_of_hosts: Int32 | None = None
    suspend: bool = False


class AutoscalerOptions(Part):
    resources: Requirements | None = None


class RayClusterSpec(OwnerSpec):
    head_group_spec: HeadGroup | None = None
    worker_group_specs: list[WorkerGroup] = []
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: AutoscalerOptions | None = None


class RayClusterStatus(OwnerStatus):
    state: str = ""


class RayCluster(Owner):
    spec: RayClusterSpec = field(default_factory=RayClusterSpec)
    status: RayClusterStatus = field(default_factory=RayClusterStatus)

    def _reported_phase(self) -> str:
        return "Running" if self.status.state == "ready" else "Pending"


class RayJobSpec(OwnerSpec):
    ray_cluster_spec: RayClusterSpec | None = None
    backoff_limit: Int32 = 0
    shutdown_after_job_finishes: bool = False
    cluster_selector: dict[str, str] = {}


class RayJobStatus(OwnerStatus):
    job_status: str = ""
    job_deployment_status: str = ""
    failed: Int32 = 0


class RayJob(Owner):
    spec: RayJobSpec = field(default_factory=RayJobSpec)
    status: RayJobStatus = field(default_factory=RayJobStatus)

    def _reported_phase(self) -> str:
        if stage := self.status.job_deployment_status:
            return _DEPLOYMENT_PHASES.get(stage, "Pending")
        return _JOB_PHASES.get(self.status.job_status, "Pending")


RAY_CLUSTER = Kind("ray.io/v1", "RayCluster", RayCluster)


class RayClusters(WorkloadKind):
    kind: AnyKind = RAY_CLUSTER
    ends = hold_saves = False
    switch = SUSPEND
    scratch = ("ray-logs",)
    cluster: Path = ("spec",)
    """Where the cluster's spec is."""

    def roles(self, manifest: Manifest) -> list[Role]:
        if not at(manifest, self.cluster):
            return []
        workers = (
            Role(str(at(manifest, (*group, "groupName"), "")), _workers(manifest, group), (*group, "template"))
            for group in entries(manifest, (*self.cluster, "workerGroupSpecs"))
        )
        return [Role("headgroup", 1, (*self.cluster, "headGroupSpec", "template")), *workers]

    def podgroup(self, manifest: Manifest) -> Group | None:
        if not (minimum := total(self.roles(manifest))):
            return None
        if at(manifest, (*self.cluster, "enableInTreeAutoscaling")):
            groups = entries(manifest, (*self.cluster, "workerGroupSpecs"))
            minimum = 1 + sum(_workers(manifest, group, "minReplicas") for group in groups)
        return Group(f"ray-{name_of(manifest)}-pg", minimum)

    def forecast(self, manifest: Manifest, snapshot: Snapshot) -> Forecast:
        if not at(manifest, self.cluster):
            raise ValueError(f"it has no {'.'.join(map(str, self.cluster))}, so it brings no Ray cluster of its own")
        name, (head, *workers) = name_of(manifest), self.pod_sets(manifest)
        least, (sidecars, reserved) = [head, *workers], self._submitter(manifest)
        if at(manifest, (*self.cluster, "enableInTreeAutoscaling")):
            least = [head]
            for role, group in zip(
                self.roles(manifest)[1:], entries(manifest, (*self.cluster, "workerGroupSpecs")), strict=True
            ):
                if count := _workers(manifest, group, "minReplicas"):
                    least.append(Role(role.name, count, role.path).pods(manifest))
            autoscaler = container("autoscaler", cpu="500m", memory="512Mi")
            if (stated := at(manifest, (*self.cluster, "autoscalerOptions", "resources"))) is not None:
                autoscaler.resources = msgspec.convert(stated, Requirements)
            sidecars.append(autoscaler)
        queue, rank = label(manifest, keys.QUEUE), label(manifest, "ray.io/priority-class-name")
        spec = group_spec(size(least), quantity.add(needs(least), reserved), queue, rank)
        if mode := label(manifest, "volcano.sh/network-topology-mode"):
            tier = label(manifest, "volcano.sh/network-topology-highest-tier-allowed")
            spec.network_topology = NetworkTopology(mode, int(tier) if tier else None)
        waits = container("wait-gcs-ready", cpu="200m", memory="256Mi")
        sets = [
            head.having(containers=head.template.spec.containers + sidecars),
            *(each.having(init_containers=[*each.template.spec.init_containers, waits]) for each in workers),
        ]
        sets = [
            each.having(scheduler_name=VOLCANO).labelled(
                {"ray.io/cluster": name, "ray.io/group": each.role, "ray.io/node-type": "worker" if n else "head"}
            )
            for n, each in enumerate(sets)
        ]
        return Forecast([Unit(name, sets, f"ray-{name}-pg", spec)], [GANG_SCHEDULING])

    def _submitter(self, manifest: Manifest) -> tuple[list[Container], Amounts]:
        """What it adds to the head pod, and to minResources."""
        return [], {}

    def leads(self, pod: Pod) -> bool:
        return pod.labels.get("ray.io/node-type") == "head"

    def evicted(self, loss: Loss) -> Consequence:
        if any(self.leads(pod) and pod.status.phase == "Running" for pod in loss.pods):
            return Consequence("the Ray jobs on it may all end with its Ray head", ends=True)
        return Consequence("is re-created; Ray retries or fails the tasks that ran on it")

    def held(self, loss: Loss) -> Consequence:
        return Consequence(f"{loss.after_hold}; Ray jobs that run on it must be submitted again")


class RayJobs(RayClusters):
    kind = Kind("ray.io/v1", "RayJob", RayJob)
    parts = frozenset({RAY_CLUSTER, BATCH_JOB})
    ends = hold_saves = True
    cluster = ("spec", "rayClusterSpec")
    reserves_ahead = True

    def _submitter(self, manifest: Manifest) -> tuple[list[Container], Amounts]:
        mode, own = at(manifest, ("spec", "submissionMode"), "K8sJobMode"), ("spec", "submitterPodTemplate")
        if mode not in ("K8sJobMode", "SidecarMode"):
            return [], {}
        if mode == "K8sJobMode" and at(manifest, own):
            return [], needs([Role("submitter", 1, own).pods(manifest)])
        return [_SUBMITTER] if mode == "SidecarMode" else [], quantity.amounts(_SUBMITTER.resources.requests)

    def leads(self, pod: Pod) -> bool:
        """So does the submitter, which is the pod of a Job."""
        return super().leads(pod) or bool(pod.controller and pod.controller.kind == BATCH_JOB.name)

    def obstacle(self, owner: RayJob) -> str:
        if owner.spec.cluster_selector or not owner.spec.shutdown_after_job_finishes:
            return "a RayJob can be suspended only with shutdownAfterJobFinishes and no clusterSelector"
        return ""

    def retries(self, owner: RayJob, pods: Sequence[Pod]) -> Retries:
        limit, failed = owner.spec.backoff_limit, owner.status.failed
        return Retries(min(failed, limit), max(limit - failed, 0), f"backoffLimit {limit}")

    def evicted(self, loss: Loss) -> Consequence:
        job: RayJob | None = loss.owner
        if not any(pod.node or self.leads(pod) for pod in loss.pods):
            return Consequence("is re-created")
        if not job:
            return self.unread()
        if any(map(self.leads, loss.pods)):
            return Consequence("the whole job may end with its Ray head or submitter", ends=True)
        if job.status.failed < job.spec.backoff_limit:
            retry = f"retry {job.status.failed + 1} of {job.spec.backoff_limit} allowed"
            return Consequence(f"is re-created; if its program fails for that, the job restarts, as {retry}", 1)
        return Consequence("the job fails permanently unless its program survives the loss of a worker", ends=True)

    def held(self, loss: Loss) -> Consequence:
        return Consequence(loss.after_hold)


def _workers(manifest: Manifest, group: Path, count: str = "replicas") -> int:
    if at(manifest, (*group, "suspend")):
        return 0
    wanted = max(number(manifest, (*group, count), 0), number(manifest, (*group, "minReplicas"), 0))
    return min(wanted, number(manifest, (*group, "maxReplicas"), wanted)) * number(manifest, (*group, "numOfHosts"))

"""The jobs of Kubeflow's training operator (v1.9), and of the MPI operator.

Mirrors pkg/controller.v1. The operator counts a running pod that is being deleted as a failed replica (pkg/core/
status.go), and each kind has its own rule for failed replicas. A suspended job counts none.
"""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec import field

from vcctl.objects import keys, quantity
from vcctl.objects.integers import Int32, Int64
from vcctl.objects.kubernetes.core import PRIORITY_CLASS
from vcctl.objects.kubernetes.owners import Owner, OwnerSpec
from vcctl.objects.kubernetes.pods import Pod, PodTemplate
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import Kind, Part
from vcctl.objects.quantity import Quantity
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import PodGroupSpec
from vcctl.objects.workloads.base import (
    Consequence,
    Group,
    Loss,
    Retries,
    Role,
    WorkloadKind,
    annotation,
    at,
    entries,
    name_of,
    number,
    total,
)
from vcctl.objects.workloads.batch import BATCH_JOB
from vcctl.objects.workloads.forecast import (
    GANG_SCHEDULING,
    VOLCANO,
    Forecast,
    PodSet,
    Unit,
    container,
    group_spec,
    needs,
    size,
)

MINIMUM = ("spec", "runPolicy", "schedulingPolicy", "minAvailable")
"""From which the operators take their podgroup's minMember. Unset, that is every pod."""

_GROUP_FIELDS: Mapping[str, tuple[str, ...]] = {
    "minMember": MINIMUM,
    "minResources": (*MINIMUM[:-1], "minResources"),
    "queue": (*MINIMUM[:-1], "queue"),
    "priorityClassName": (*MINIMUM[:-1], "priorityClass"),
}
_PREFIX = "training.kubeflow.org/"
_TYPE, _JOB_ROLE = _PREFIX + "replica-type", _PREFIX + "job-role"
_RESTARTING = ("OnFailure", "Always")


class SchedulingPolicy(Part):
    min_available: Int32 | None = None
    min_resources: dict[str, Quantity] | None = None
    queue: str = ""
    priority_class: str = ""


class RunPolicy(Part):
    suspend: bool | None = None
    backoff_limit: Int32 | None = None
    active_deadline_seconds: Int64 | None = None
    scheduling_policy: SchedulingPolicy | None = None


class ElasticPolicy(Part):
    min_replicas: Int32 | None = None


class ReplicaSpec(Part):
    replicas: Int32 | None = None
    restart_policy: str = ""
    template: PodTemplate | None = None


class TrainingSpec(OwnerSpec):
    run_policy: RunPolicy = field(default_factory=RunPolicy)
    elastic_policy: ElasticPolicy | None = None
    enable_dynamic_worker: bool = False
    pytorch_replica_specs: dict[str, ReplicaSpec] = {}
    tf_replica_specs: dict[str, ReplicaSpec] = {}
    mpi_replica_specs: dict[str, ReplicaSpec] = {}
    xgb_replica_specs: dict[str, ReplicaSpec] = {}
    paddle_replica_specs: dict[str, ReplicaSpec] = {}
    jax_replica_specs: dict[str, ReplicaSpec] = {}


class TrainingJob(Owner):
    spec: TrainingSpec = field(default_factory=TrainingSpec)

    @property
    def deadline(self) -> int | None:
        return self.spec.run_policy.active_deadline_seconds

    @property
    def is_suspended(self) -> bool:
        return bool(self.spec.run_policy.suspend)


class _TrainingJobs(WorkloadKind):
    switch = ("spec", "runPolicy", "suspend")
    minimum = MINIMUM
    group_fields = _GROUP_FIELDS
    keeps_names = awaits_admission = True
    framework: str
    """How the field that holds its roles begins."""
    restart_policy = "Never"
    """Of a role that sets none."""
    survives: tuple[str, ...] = ("ExitCode",)
    """The restart policies under which a failed replica does not fail the job at once."""

    def roles(self, manifest: Manifest) -> list[Role]:
        return [
            Role(str(role[-1]).lower(), number(manifest, (*role, "replicas")), (*role, "template"))
            for role in entries(manifest, ("spec", f"{self.framework}ReplicaSpecs"))
        ]

    def podgroup(self, manifest: Manifest) -> Group:
        return Group(name_of(manifest), number(manifest, MINIMUM, total(self.roles(manifest))))

    def forecast(self, manifest: Manifest, snapshot: Snapshot) -> Forecast:
        name, sets = name_of(manifest), self.pod_sets(manifest)
        return Forecast([Unit(name, sets, name, self._group_spec(manifest, snapshot, sets))], [GANG_SCHEDULING])

    def pod_sets(self, manifest: Manifest) -> list[PodSet]:
        return [
            PodSet(each.role, each.count, each.template, _PREFIX + "replica-index")
            .labelled({_PREFIX + "job-name": name_of(manifest), _TYPE: each.role})
            .having(scheduler_name=each.template.spec.scheduler_name or VOLCANO)
            for each in super().pod_sets(manifest)
        ]

    def _group_spec(self, manifest: Manifest, snapshot: Snapshot, sets: list[PodSet]) -> PodGroupSpec:
        """minResources is summed over the pods of the highest priority."""

        def rank(each: PodSet) -> tuple[int, bool]:
            found = snapshot.get(PRIORITY_CLASS, each.template.spec.priority_class_name)
            return -found.value if found else 0, each.role == "worker"

        policy, minimum = MINIMUM[:-1], number(manifest, MINIMUM, size(sets))
        amounts = needs(sorted(sets, key=rank), minimum)
        if (stated := at(manifest, (*policy, "minResources"))) is not None:
            amounts = quantity.amounts(msgspec.convert(stated, dict[str, Quantity]))
        return group_spec(minimum, amounts, at(manifest, (*policy, "queue")), at(manifest, (*policy, "priorityClass")))

    def role(self, pod: Pod) -> str:
        return (pod.labels.get(_TYPE) or pod.labels.get(_JOB_ROLE) or pod.role).lower()

    def leads(self, pod: Pod) -> bool:
        """Where a job has no master or chief, the operator labels worker 0 as one."""
        return super().leads(pod) or pod.labels.get(_JOB_ROLE) == "master"

    def retries(self, owner: TrainingJob, pods: Sequence[Pod]) -> Retries | None:
        """The operator adds up the restarts of running pods' containers, and fails the job at the limit."""
        if (limit := owner.spec.run_policy.backoff_limit) is None or not pods:
            return None
        used = sum(each.restart_count for pod in pods for each in pod.status.container_statuses)
        return Retries(used, max(limit - used - 1, 0), f"backoffLimit {limit}")

    def fewest_workers(self, owner: TrainingJob) -> int | None:
        return owner.spec.elastic_policy.min_replicas if owner.spec.elastic_policy else None

    def evicted(self, loss: Loss) -> Consequence:
        job: TrainingJob | None = loss.owner
        if not (pods := [pod for pod in loss.pods if pod.node]):
            return Consequence("is re-created")
        if not job:
            return self.unread()
        specs: dict[str, ReplicaSpec] = getattr(job.spec, f"{self.framework}_replica_specs")
        policies = {role.lower(): spec.restart_policy or self.restart_policy for role, spec in specs.items()}
        for role in sorted({self.role(pod) for pod in pods}):
            if role not in policies:
                return Consequence("its operator counts the pod as failed, which may end the job", ends=True)
            if fatal := self._fatal(job, role, policies[role]):
                return Consequence(fatal, ends=True)
        if leader := next((pod for pod in pods if self.leads(pod)), None):
            return Consequence(f"the whole job may end with its {self.role(leader)} {leader.name}", ends=True)
        # Pods that lose a peer usually exit with 1, which only these policies restart.
        if strict := next((role for role, policy in policies.items() if policy not in _RESTARTING), None):
            why = f"its {strict} exits with an error, under restartPolicy {policies[strict]}"
            return Consequence(f"the job fails permanently if {why}", ends=True)
        if (limit := job.spec.run_policy.backoff_limit) is not None:
            return Consequence(f"the restarts of its pods may use up backoffLimit {limit}, and fail it", ends=True)
        return Consequence("is re-created")

    def _fatal(self, job: TrainingJob, role: str, policy: str) -> str:
        """Why a failed replica of this role fails the job; empty if it does not."""
        if policy in self.survives:
            return ""
        return f"its operator counts the pod as failed, which fails the job permanently under restartPolicy {policy}"


class PyTorchJobs(_TrainingJobs):
    kind = Kind("kubeflow.org/v1", "PyTorchJob", TrainingJob)
    framework, restart_policy, survives = "pytorch", "OnFailure", (*_RESTARTING, "ExitCode")

    def pod_sets(self, manifest: Manifest) -> list[PodSet]:
        """Workers wait for a master in an init container."""
        sets, waits = super().pod_sets(manifest), container("init-pytorch", cpu="50m", memory="10Mi")
        if all(each.role != "master" for each in sets):
            return sets
        return [
            each.having(init_containers=[*each.template.spec.init_containers, waits]) if each.role == "worker" else each
            for each in sets
        ]


class PaddleJobs(_TrainingJobs):
    kind = Kind("kubeflow.org/v1", "PaddleJob", TrainingJob)
    framework, restart_policy, survives = "paddle", "OnFailure", (*_RESTARTING, "ExitCode")


class JAXJobs(_TrainingJobs):
    kind = Kind("kubeflow.org/v1", "JAXJob", TrainingJob)
    framework, survives = "jax", (*_RESTARTING, "ExitCode")


class XGBoostJobs(_TrainingJobs):
    kind = Kind("kubeflow.org/v1", "XGBoostJob", TrainingJob)
    framework = "xgb"


class TFJobs(_TrainingJobs):
    kind = Kind("kubeflow.org/v1", "TFJob", TrainingJob)
    framework = "tf"

    def _fatal(self, job: TrainingJob, role: str, policy: str) -> str:
        if job.spec.enable_dynamic_worker and role == "worker":
            return ""
        return "its operator counts the pod as failed, which fails a TFJob permanently under any restartPolicy"


class MPIJobs(_TrainingJobs):
    """Of both operators: the training operator serves v1, and the MPI operator v2beta1, whose launcher is a Job."""

    kind = Kind("kubeflow.org/v2beta1", "MPIJob", TrainingJob, older=("kubeflow.org/v1",))
    parts = frozenset({BATCH_JOB})
    scratch = ("mpi-job-kubectl",)
    framework = "mpi"

    def forecast(self, manifest: Manifest, snapshot: Snapshot) -> Forecast:
        if manifest.get("apiVersion") != self.kind.api_version:
            return super().forecast(manifest, snapshot)
        name, sets = name_of(manifest), list[PodSet]()
        for each in sorted(self.pod_sets(manifest), key=lambda each: each.role):
            if each.role == "launcher" or at(manifest, ("spec", "mpiReplicaSpecs", "Worker", "replicas")):
                sets.append(each.labelled({_JOB_ROLE: each.role}).having(scheduler_name=VOLCANO))
        spec, notes = self._group_spec(manifest, snapshot, sets), [GANG_SCHEDULING]
        if not at(manifest, (*MINIMUM[:-1], "queue")):
            spec.queue = annotation(manifest, keys.QUEUE_OF_POD) or spec.queue
        ranks = (spec.priority_class_name, *(each.template.spec.priority_class_name for each in sets))
        spec.priority_class_name = next(filter(None, ranks), "")
        if at(manifest, ("spec", "launcherCreationPolicy")) == "WaitForWorkersReady" and len(sets) > 1:
            sets = [each for each in sets if each.role != "launcher"]
            notes.append("Its launcher is created only once its workers are ready, and is not counted.")
        return Forecast([Unit(name, sets, name, spec)], notes)

    def _fatal(self, job: TrainingJob, role: str, policy: str) -> str:
        return f"mpirun fails without this {role}, which may end the job"

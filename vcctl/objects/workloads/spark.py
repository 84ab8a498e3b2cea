"""Spark's own driver pods, and the Spark operator's SparkApplication. Mirrors its pkg/util/sparkapplication.go."""

from collections.abc import Sequence

from msgspec import field

from vcctl.objects.integers import Int32
from vcctl.objects.kubernetes.owners import Owner, OwnerSpec, OwnerStatus
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import AnyKind, Kind, Part
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.workloads.base import (
    SUSPEND,
    Consequence,
    Group,
    Loss,
    Retries,
    Role,
    WorkloadKind,
    at,
    name_of,
    number,
)
from vcctl.objects.workloads.forecast import GANG_SCHEDULING, VOLCANO, Forecast, Unit, group_spec
from vcctl.objects.workloads.spark_pods import Application

ROLE = "spark-role"
_PHASES = {
    **dict.fromkeys(("RUNNING", "SUCCEEDING", "FAILING"), "Running"),
    **dict.fromkeys(("PENDING_RERUN", "INVALIDATING"), "Restarting"),
    "COMPLETED": "Completed",
    "FAILED": "Failed",
}


class RestartPolicy(Part):
    type: str = ""
    on_failure_retries: Int32 = 0


class BatchSchedulerOptions(Part):
    queue: str = ""


class SparkSpec(OwnerSpec):
    batch_scheduler_options: BatchSchedulerOptions | None = None
    restart_policy: RestartPolicy = field(default_factory=RestartPolicy)


class ApplicationState(Part):
    state: str = ""


class SparkStatus(OwnerStatus):
    application_state: ApplicationState = field(default_factory=ApplicationState)
    execution_attempts: Int32 = 0


class SparkApplication(Owner):
    spec: SparkSpec = field(default_factory=SparkSpec)
    status: SparkStatus = field(default_factory=SparkStatus)

    def _reported_phase(self) -> str:
        return _PHASES.get(self.status.application_state.state, "Pending")


class SparkDrivers(WorkloadKind):
    """A driver that spark-submit started. It owns its executors."""

    kind: AnyKind = POD
    scratch = ("spark-local-dir-",)
    reserves_ahead = True

    def role(self, pod: Pod) -> str:
        return pod.labels.get(ROLE, "")

    def evicted(self, loss: Loss) -> Consequence:
        if drivers := {pod.name for pod in loss.pods if self.leads(pod)}:
            executors = [pod for pod in loss.others if pod.controller and pod.controller.name in drivers]
            return self._without_driver(loss, executors)
        return Consequence("is replaced by its driver, which runs the lost tasks again")

    def _without_driver(self, loss: Loss, executors: list[Pod]) -> Consequence:
        return Consequence("the whole job ends with its Spark driver", ends=True, also=executors)


class SparkApplications(SparkDrivers):
    kind = Kind("sparkoperator.k8s.io/v1beta2", "SparkApplication", SparkApplication)
    switch = SUSPEND

    def retries(self, owner: SparkApplication, pods: Sequence[Pod]) -> Retries | None:
        policy, used = owner.spec.restart_policy, max(owner.status.execution_attempts - 1, 0)
        if policy.type != "OnFailure":
            return None
        return Retries(used, max(policy.on_failure_retries - used, 0), f"onFailureRetries {policy.on_failure_retries}")

    def roles(self, manifest: Manifest) -> list[Role]:
        executors = Role("executor", number(manifest, ("spec", "executor", "instances")), None)
        return [executors] if at(manifest, ("spec", "mode")) == "client" else [Role("driver", 1, None), executors]

    def podgroup(self, manifest: Manifest) -> Group:
        """The driver must run before it can ask for executors."""
        return Group(f"spark-{name_of(manifest)}-pg", 1)

    def forecast(self, manifest: Manifest, snapshot: Snapshot) -> Forecast:
        """The real minMember is 1. A driver does nothing alone, so this one is the driver and one executor."""
        name, application = name_of(manifest), Application.of(manifest)
        sets = [each.labelled({ROLE: each.role}) for each in application.pods()]
        if application.batch_scheduler != VOLCANO:
            return Forecast([Unit(name, sets)], ["Without batchScheduler: volcano, it has no podgroup of its own."])
        options, least = application.batch_scheduler_options, {each.role: 1 for each in sets}
        spec = group_spec(
            len(least), application.min_resources(), options.queue, options.priority_class_name, min_task_member=least
        )
        return Forecast([Unit(name, sets, self.podgroup(manifest).name, spec)], [GANG_SCHEDULING])

    def _without_driver(self, loss: Loss, executors: list[Pod]) -> Consequence:
        if job := loss.owner:
            policy, attempts = job.spec.restart_policy, max(job.status.execution_attempts, 1)
            if policy.type == "Always":
                return Consequence("the job is submitted again", also=executors)
            if policy.type == "OnFailure" and attempts <= policy.on_failure_retries:
                text = f"the job is submitted again, as retry {attempts} of {policy.on_failure_retries} allowed"
                return Consequence(text, 1, also=executors)
        return super()._without_driver(loss, executors)

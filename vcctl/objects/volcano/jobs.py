"""Volcano Jobs."""

from typing import Any

from msgspec import field

from vcctl.objects.integers import Int32
from vcctl.objects.kubernetes import pods
from vcctl.objects.kubernetes.pods import PodTemplate
from vcctl.objects.meta import Condition, Kind, Object, Part
from vcctl.objects.sharing import Pool, word
from vcctl.objects.volcano.scheduling import NetworkTopology

ABORTED = ("Aborting", "Aborted")
"""The phases of a Job that is stopped until someone resumes it."""
FINAL_PHASES = ("Completing", "Completed", "Terminating", "Terminated", "Failed")


class Policy(Part):
    action: str = ""
    event: str = ""
    events: list[str] = []
    exit_code: Int32 | None = None
    timeout: str = ""


class DependsOn(Part):
    name: list[str] = []
    iteration: str = ""


class PartitionPolicy(Part):
    total_partitions: Int32 = 0
    partition_size: Int32 = 0
    min_partitions: Int32 = 0
    network_topology: NetworkTopology | None = None


class Task(Part):
    name: str = ""
    replicas: Int32 = 0
    min_available: Int32 | None = None
    template: PodTemplate = field(default_factory=PodTemplate)
    policies: list[Policy] = []
    depends_on: DependsOn | None = None
    partition_policy: PartitionPolicy | None = None
    topology_policy: str = ""

    @property
    def minimum(self) -> int:
        if self.min_available is not None:
            return self.min_available
        parts = self.partition_policy
        return parts.min_partitions * parts.partition_size if parts and parts.min_partitions else self.replicas

    def share(self) -> None:
        self.name, self.policies = word(self.name), _POLICIES.one(self.policies)
        self.template.metadata.share()
        self.template.spec = self.template.spec.shared()


class JobVolume(Part):
    volume_claim_name: str = ""
    volume_claim: Part | None = None


class JobSpec(Part):
    queue: str = "default"
    scheduler_name: str = ""
    min_available: Int32 = 0
    max_retry: Int32 = 3
    priority_class_name: str = ""
    tasks: list[Task] = []
    policies: list[Policy] = []
    volumes: list[JobVolume] = []
    running_estimate: str = ""
    network_topology: NetworkTopology | None = None


class JobState(Part):
    phase: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class JobStatus(Part):
    state: JobState = field(default_factory=JobState)
    conditions: list[Condition] = []
    min_available: Int32 = 0
    pending: Int32 = 0
    running: Int32 = 0
    succeeded: Int32 = 0
    failed: Int32 = 0
    terminating: Int32 = 0
    unknown: Int32 = 0
    retry_count: Int32 = 0
    version: Int32 = 0
    task_status_count: dict[str, Any] = {}


class Job(Object):
    spec: JobSpec = field(default_factory=JobSpec)
    status: JobStatus = field(default_factory=JobStatus)

    @property
    def phase(self) -> str:
        return self.status.state.phase

    @property
    def is_finished(self) -> bool:
        return self.phase in FINAL_PHASES

    @property
    def replicas(self) -> int:
        return sum(task.replicas for task in self.spec.tasks)

    @property
    def restarts_left(self) -> int:
        """Restarts or resumes that it would survive: the one that brings `retryCount` to `maxRetry` fails it."""
        return max((self.spec.max_retry or 3) - self.status.retry_count - 1, 0)

    @property
    def group_names(self) -> tuple[str, str]:
        """The name that the controller gives its PodGroup, then the one that releases before v1.5 gave."""
        return f"{self.name}-{self.uid}", self.name

    def check(self) -> object:
        return [pods.requests(task.template.spec) for task in self.spec.tasks]

    def share(self) -> None:
        self.metadata.share()
        spec, self.status = self.spec, _STATUSES.one(self.status)
        spec.queue, spec.scheduler_name = word(spec.queue), word(spec.scheduler_name)
        spec.policies = _POLICIES.one(spec.policies)
        for task in spec.tasks:
            task.share()


_STATUSES, _POLICIES = Pool[JobStatus](), Pool[list[Policy]]()

JOB = Kind("batch.volcano.sh/v1alpha1", "Job", Job)

"""JobSet, and Kubeflow's TrainJob, which runs as one. Mirrors JobSet's pkg/controllers/failure_policy.go."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec import field

from vcctl.objects import keys, quantity
from vcctl.objects.integers import Int32
from vcctl.objects.integrations.training_runtimes import JobSetTemplate, ReplicatedJob
from vcctl.objects.kubernetes import pods
from vcctl.objects.kubernetes.owners import Owner, OwnerSpec, OwnerStatus
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import AnyKind, Kind, Meta, Part
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.workloads import batch, trainer
from vcctl.objects.workloads.base import Consequence, Group, Loss, Retries, Role, at, entries, name_of, number, worst
from vcctl.objects.workloads.batch import BATCH_JOB, BatchJobs, Failure
from vcctl.objects.workloads.forecast import Forecast, PodSet, Unit, copies, group_spec, size

_REPLICATED_JOB = "jobset.sigs.k8s.io/replicatedjob-name"
_RANKS = ("jobset.sigs.k8s.io/job-index", "batch.kubernetes.io/job-completion-index")
_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_FREE = "AndIgnoreMaxRestarts"
_RESTARTS = ("RestartJobSet", "RestartJob")


class Rule(Part):
    action: str = ""
    on_job_failure_reasons: list[str] = []
    on_job_failure_message_patterns: list[str] = []
    target_replicated_jobs: list[str] = []


class FailurePolicy(Part):
    max_restarts: Int32 = 0
    rules: list[Rule] = []


class JobSetSpec(OwnerSpec):
    replicated_jobs: list[ReplicatedJob] = []
    failure_policy: FailurePolicy | None = None


class JobsStatus(Part):
    ready: Int32 = 0
    job_restarts_count_towards_max: list[Int32] = []


class JobSetStatus(OwnerStatus):
    restarts: Int32 = 0
    restarts_count_towards_max: Int32 = 0
    replicated_jobs_status: list[JobsStatus] = []


class JobSet(Owner):
    spec: JobSetSpec = field(default_factory=JobSetSpec)
    status: JobSetStatus = field(default_factory=JobSetStatus)

    def _reported_phase(self) -> str:
        return _with_jobs(super()._reported_phase(), self.status.replicated_jobs_status)


class TrainJobStatus(OwnerStatus):
    jobs_status: list[JobsStatus] = []


class TrainJob(Owner):
    status: TrainJobStatus = field(default_factory=TrainJobStatus)

    def _reported_phase(self) -> str:
        return _with_jobs(super()._reported_phase(), self.status.jobs_status)


JOB_SET = Kind("jobset.x-k8s.io/v1alpha2", "JobSet", JobSet)


class JobSets(BatchJobs):
    kind: AnyKind = JOB_SET
    parts = frozenset({BATCH_JOB})
    needs_all_pods = fixed_templates = True

    def roles(self, manifest: Manifest) -> list[Role]:
        return [
            Role(
                str(at(manifest, (*job, "name"), "")),
                number(manifest, (*job, "replicas")) * batch.parallelism(manifest, (*job, "template", "spec")),
                (*job, "template", "spec", "template"),
            )
            for job in entries(manifest, ("spec", "replicatedJobs"))
        ]

    def forecast(self, manifest: Manifest, snapshot: Snapshot) -> Forecast:
        return _forecast(name_of(manifest), msgspec.convert(manifest, JobSetTemplate), [])

    def role(self, pod: Pod) -> str:
        return pod.labels.get(_REPLICATED_JOB, pod.role)

    def leads(self, pod: Pod) -> bool:
        """The others meet at rank 0."""
        return super().leads(pod) or all(pod.labels.get(key) == "0" for key in _RANKS)

    def retries(self, owner: Owner, pods: Sequence[Pod]) -> Retries | None:
        if not isinstance(owner, JobSet):
            return None  # a TrainJob's are in its JobSet
        policy = owner.spec.failure_policy or FailurePolicy()
        used = _restarts_used(owner, policy)
        return Retries(used, max(policy.max_restarts - used, 0), f"maxRestarts {policy.max_restarts}")

    def failed(self, loss: Loss, failures: Sequence[Failure]) -> Consequence:
        parent = failures[0].job.controller
        owner = loss.snapshot.get(JOB_SET, parent.name if parent else "", failures[0].job.namespace)
        if not owner:
            return Consequence("its Job fails, and its JobSet could not be read, so that may end it", ends=True)
        if not (policy := owner.spec.failure_policy):
            return super().failed(loss, failures)
        actions = {action for failure in failures for action in _actions(owner, policy, failure)}
        return worst(_outcome(loss, owner, policy, failures, action) for action in sorted(actions))


class TrainJobs(JobSets):
    kind = Kind("trainer.kubeflow.org/v1alpha1", "TrainJob", TrainJob)
    parts = frozenset({JOB_SET})
    scratch = ("flux-install", "spack-install")

    def roles(self, manifest: Manifest) -> list[Role]:
        return []  # they are in its TrainingRuntime

    def podgroup(self, manifest: Manifest) -> Group:
        return Group(name_of(manifest), None)

    def forecast(self, manifest: Manifest, snapshot: Snapshot) -> Forecast:
        name, runtime = name_of(manifest), trainer.runtime_of(manifest, snapshot)
        made, policy = trainer.job_set(manifest, runtime), runtime.pod_group_policy
        separate = _forecast(name, made, [(JOB_SET, Meta(name))])
        if not (policy and policy.volcano):
            return separate
        jobs = made.spec.replicated_jobs
        sets = [_pods(name, job, 0) for job in jobs]
        needs = quantity.Amounts()
        for each in sets:
            quantity.add(needs, pods.requests(each.template.spec) | {quantity.PODS: 0}, each.count)
        rank = next(filter(None, (each.template.spec.priority_class_name for each in reversed(sets))), "")
        queue = made.metadata.annotations.get(keys.QUEUE_OF_POD)
        spec = group_spec(size(sets), needs, queue, rank, network_topology=policy.volcano.network_topology)
        first = [_pods(name, job, index) for job in jobs if not job.depends_on for index in copies(job.replicas)]
        later = ", ".join(job.name for job in jobs if job.depends_on)
        notes = [f"Its podgroup's minimum includes {later}, which dependsOn holds back."] if later else []
        return Forecast([Unit(name, first, name, spec)], notes)


def _forecast(name: str, made: JobSetTemplate, above: list[tuple[AnyKind, Meta]]) -> Forecast:
    """Jobs that must complete before another begins never run beside it."""
    jobs = made.spec.replicated_jobs
    if any(_EXCLUSIVE in each.annotations for each in (made.metadata, *(job.template.metadata for job in jobs))):
        raise ValueError(f"the placement that {_EXCLUSIVE} asks for is not modelled")
    earlier = sorted({each.name for job in jobs for each in job.depends_on if each.status == "Complete"})
    units = []
    for job in jobs:
        for index in copies(0 if job.name in earlier else job.replicas):
            meta = Meta(f"{name}-{job.name}-{index}", annotations=job.template.metadata.annotations)
            units.append(Unit(meta.name, [_pods(name, job, index)], through=[*above, (BATCH_JOB, meta)]))
    return Forecast(units, [f"The answer is for the Jobs that run after {', '.join(earlier)}."] if earlier else [])


def _pods(name: str, job: ReplicatedJob, index: int) -> PodSet:
    spec = job.template.spec
    count = batch.parallelism(msgspec.to_builtins(spec), ())
    if not spec.template.spec.containers:
        raise ValueError(f"the template of replicated job {job.name} is missing or has no containers")
    labels = {"jobset.sigs.k8s.io/jobset-name": name, _REPLICATED_JOB: job.name, _RANKS[0]: str(index)}
    found = PodSet(f"{job.name}-{index}", count, spec.template, _RANKS[1])
    return found.labelled(labels | batch.job_labels(f"{name}-{job.name}-{index}"))


def _with_jobs(phase: str, jobs: Sequence[JobsStatus]) -> str:
    return "Running" if phase == "Pending" and any(each.ready for each in jobs) else phase


def _actions(owner: JobSet, policy: FailurePolicy, failure: Failure) -> Iterator[str]:
    """Those that may be taken: of each rule that might match, up to the first that surely does."""
    job = failure.job
    target = job.labels.get(_REPLICATED_JOB) or job.name.removeprefix(f"{owner.name}-").rpartition("-")[0]
    for rule in policy.rules:
        matches = [reason in (rule.on_job_failure_reasons or failure.reasons) for reason in failure.reasons]
        if any(matches) and target in (rule.target_replicated_jobs or [target]):
            yield rule.action
            if all(matches) and not rule.on_job_failure_message_patterns:
                return
    yield "RestartJobSet"


def _outcome(loss: Loss, owner: JobSet, policy: FailurePolicy, failures: Sequence[Failure], action: str) -> Consequence:
    why, restart = failures[0].why, action.removesuffix(_FREE)
    if restart not in _RESTARTS:
        return Consequence(f"its Job fails ({why}), and rule {action} ends the set", ends=True, also=loss.others)
    what, also, spent = "the whole set restarts", loss.others, 1
    if restart == "RestartJob":
        failed = [failure.pods[0].controller for failure in failures]
        what, also, spent = "its Job restarts", [pod for pod in also if pod.controller in failed], len(failed)
    if restart != action:
        return Consequence(f"{what}, which does not count against maxRestarts", also=also)
    used = _restarts_used(owner, policy) + spent
    if used > policy.max_restarts:
        text = f"the job fails permanently ({why}, and maxRestarts {policy.max_restarts} is used up)"
        return Consequence(text, spent, ends=True, also=loss.others)
    return Consequence(f"{what} (restart {used} of {policy.max_restarts})", spent, also=also)


def _restarts_used(owner: JobSet, policy: FailurePolicy) -> int:
    """Releases that know no rules have only `restarts`."""
    status = owner.status
    of_set = status.restarts_count_towards_max if policy.rules else status.restarts
    return of_set + sum(sum(each.job_restarts_count_towards_max) for each in status.replicated_jobs_status)

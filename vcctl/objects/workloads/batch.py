"""Kubernetes' own Job. Mirrors pkg/controller/job."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct, field

from vcctl.objects.integers import Int32
from vcctl.objects.kubernetes.owners import Owner, OwnerSpec, OwnerStatus
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import AnyKind, Condition, Kind, Part
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.workloads.base import (
    KILLED,
    SUSPEND,
    Consequence,
    Loss,
    Path,
    Retries,
    Role,
    WorkloadKind,
    name_of,
    number,
    worst,
)
from vcctl.objects.workloads.forecast import Forecast, Unit

_INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"


class ExitCodes(Part):
    operator: str = ""
    values: list[Int32] = []


class PodFailureRule(Part):
    action: str = ""
    on_exit_codes: ExitCodes | None = None
    on_pod_conditions: list[Condition] = []


class PodFailurePolicy(Part):
    rules: list[PodFailureRule] = []


class BatchJobSpec(OwnerSpec):
    backoff_limit: Int32 | None = None
    backoff_limit_per_index: Int32 | None = None
    pod_failure_policy: PodFailurePolicy | None = None


class BatchJobStatus(OwnerStatus):
    ready: Int32 = 0
    failed: Int32 = 0


class BatchJob(Owner):
    spec: BatchJobSpec = field(default_factory=BatchJobSpec)
    status: BatchJobStatus = field(default_factory=BatchJobStatus)

    def _reported_phase(self) -> str:
        phase = super()._reported_phase()
        return "Running" if phase == "Pending" and self.status.ready else phase


BATCH_JOB = Kind("batch/v1", "Job", BatchJob)


class Failure(Struct):
    """A Job fails because it loses some pods."""

    job: BatchJob
    pods: Sequence[Pod]
    why: str
    reasons: tuple[str, ...]
    """Those that its Failed condition may have."""


class BatchJobs(WorkloadKind):
    kind: AnyKind = BATCH_JOB
    switch = SUSPEND

    def roles(self, manifest: Manifest) -> list[Role]:
        return [Role("", parallelism(manifest, ("spec",)), ("spec", "template"))]

    def forecast(self, manifest: Manifest, snapshot: Snapshot) -> Forecast:
        name = name_of(manifest)
        return Forecast([Unit(name, [each.labelled(job_labels(name)) for each in self.pod_sets(manifest)])])

    def retries(self, owner: Any, pods: Sequence[Pod]) -> Retries | None:
        if not isinstance(owner, BatchJob) or owner.spec.backoff_limit_per_index is not None:
            return None
        limit, failed = _backoff_limit(owner), owner.status.failed
        return Retries(min(failed, limit), max(limit - failed, 0), f"backoffLimit {limit}")

    def evicted(self, loss: Loss) -> Consequence:
        return worst(self._outcomes(loss))

    def failed(self, loss: Loss, failures: Sequence[Failure]) -> Consequence:
        return Consequence(
            f"the job fails permanently ({failures[0].why})", len(loss.pods), ends=True, also=loss.others
        )

    def _outcomes(self, loss: Loss) -> Iterator[Consequence]:
        by_job, failures = defaultdict[str, list[Pod]](list), []
        for pod in loss.pods:
            by_job[pod.controller.name if pod.controller else ""].append(pod)
        for name, pods in by_job.items():
            if not (job := loss.snapshot.get(BATCH_JOB, name, pods[0].namespace)):
                yield Consequence("unknown, as its Job's backoffLimit could not be read", unread=BATCH_JOB)
            elif isinstance(outcome := _outcome(job, pods), Failure):
                failures.append(outcome)
            else:
                yield outcome
        if failures:
            yield self.failed(loss, failures)


def job_labels(name: str) -> dict[str, str]:
    return {"job-name": name, "batch.kubernetes.io/job-name": name}


def parallelism(manifest: Manifest, spec: Path) -> int:
    """How many pods a Job runs at once."""
    most = number(manifest, (*spec, "parallelism"))
    return min(most, number(manifest, (*spec, "completions"), most))


def _backoff_limit(job: BatchJob) -> int:
    return 6 if job.spec.backoff_limit is None else job.spec.backoff_limit


def _outcome(job: BatchJob, pods: Sequence[Pod]) -> Consequence | Failure:
    action = _action(job)
    if action == "Ignore":
        return Consequence("is re-created; its Job ignores disruptions")
    limit, failed = _backoff_limit(job), job.status.failed + len(pods)
    reasons: tuple[str, ...] = ("BackoffLimitExceeded",)
    if job.spec.backoff_limit_per_index is not None:
        earlier = (pod.annotations.get(_INDEX_FAILURES, "0") for pod in pods)
        limit = job.spec.backoff_limit_per_index
        failed = 1 + max(int(n) if n.isdecimal() and len(n) < 10 else 0 for n in earlier)
        reasons = ("FailedIndexes", "MaxFailedIndexesExceeded")
    if action != "Count":
        return Failure(
            job, pods, f"podFailurePolicy says {action}", ("PodFailurePolicy",) if action == "FailJob" else reasons
        )
    if failed > limit:
        return Failure(job, pods, f"failure {failed} exceeds backoffLimit {limit}", reasons)
    return Consequence(f"is re-created, and counts as failure {failed} of {limit} allowed", len(pods))


def _action(job: BatchJob) -> str:
    """What podFailurePolicy makes of an evicted pod. The first rule that matches decides."""
    for rule in job.spec.pod_failure_policy.rules if job.spec.pod_failure_policy else ():
        if any(each.type == "DisruptionTarget" and each.status in ("", "True") for each in rule.on_pod_conditions):
            return rule.action
        if codes := rule.on_exit_codes:
            hits = [(code in codes.values) == (codes.operator == "In") for code in KILLED]
            if all(hits) or (any(hits) and rule.action != "Ignore"):
                return rule.action
    return "Count"

"""A job of any kind in the same few figures. What is not known is None."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from vcctl.objects import keys, quantity, resources
from vcctl.objects.kubernetes import pods
from vcctl.objects.kubernetes.pods import POD, PodTemplate
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB, Job

if TYPE_CHECKING:
    from vcctl.objects.manifest import Manifest
    from vcctl.objects.workloads.base import WorkloadKind

POD_PHASES = ("pending", "running", "succeeded", "failed", "unknown")
_TYPE = "volcano.sh/job-type"
_QUEUE_FIELDS = (("spec", "runPolicy", "schedulingPolicy", "queue"), ("spec", "batchSchedulerOptions", "queue"))
_RETRY_FIELDS = {"JobSet": "restarts", "RayJob": "failed", "Job": "failed"}


class Summary(Struct, gc=False):
    kind: AnyKind
    job: Object
    phase: str
    """Empty for a Volcano Job that its controller has not seen."""
    type: str
    queue: str | None
    scheduler: str | None
    replicas: int | None
    minimum: int | None
    """A Volcano Job's is the controller's copy, and so 0 until that has seen the job."""
    retries: int | None
    pending: int | None
    running: int | None
    succeeded: int | None
    failed: int | None
    unknown: int | None
    templates: Sequence[tuple[int, PodTemplate]] | None = None
    """With their replicas. A Volcano Job's are left in the job."""

    @property
    def gpus(self) -> int | float | None:
        """What all its replicas ask for."""
        job = self.job
        roles = [(task.replicas, task.template) for task in job.spec.tasks] if isinstance(job, Job) else self.templates
        if roles is None:
            return None
        return quantity.number(sum(resources.gpus(pods.requests(each.spec)) * count for count, each in roles))


def of_volcano_job(job: Job) -> Summary:
    """Volcano's controller sets the counts to 0 when a job ends, though it keeps the finished pods."""
    spec, status = job.spec, job.status
    is_counted = status.succeeded or status.failed or not job.is_finished
    return Summary(
        JOB,
        job,
        status.state.phase,
        job.metadata.labels.get(_TYPE) or "Batch",
        spec.queue,
        spec.scheduler_name or None,
        job.replicas,
        status.min_available,
        status.retry_count,
        status.pending,
        status.running,
        status.succeeded if is_counted else None,
        status.failed if is_counted else None,
        status.unknown,
    )


def of(kind: AnyKind, job: Object, manifest: "Manifest", around: Snapshot) -> Summary:
    """`around` has its pods and podgroups, where they could be read."""
    if isinstance(job, Job):
        return of_volcano_job(job)
    from vcctl.objects import job_members, workloads  # late: a list of Volcano Jobs starts faster without the table
    from vcctl.objects.workloads import phases
    from vcctl.objects.workloads.base import at

    entry = workloads.of(kind)
    members, groups = job_members.pods(around, kind, job), job_members.podgroups(around, kind, job)
    replicas, minimum, templates = _sizes(entry, manifest)
    planned = [template for _, template in templates or ()]
    schedulers = [*(pod.spec.scheduler_name for pod in members), *(each.spec.scheduler_name for each in planned)]
    scheduler = _first([*schedulers, at(manifest, ("spec", "batchScheduler")), "volcano" if groups else None])
    marks = [job.metadata, *(pod.metadata for pod in members[:1]), *(each.metadata for each in planned)]
    queues = [
        *(group.spec.queue or "default" for group in groups),
        *(at(manifest, path) for path in _QUEUE_FIELDS),
        *(each.annotations.get(keys.QUEUE_OF_POD) or each.labels.get(keys.QUEUE) for each in marks),
        "default" if scheduler == "volcano" else None,
    ]
    retries = at(manifest, ("status", _RETRY_FIELDS[kind.name]), 0) if kind.name in _RETRY_FIELDS else None
    counts = Counter((pod.status.phase or "Pending").lower() for pod in members if not pod.is_terminating)
    is_counted = around.sees(POD, job.namespace) or (POD in around.objects and around.gaps[POD].why == "malformed")
    pending, running, succeeded, failed, unknown = (counts[phase] if is_counted else None for phase in POD_PHASES)
    return Summary(
        kind,
        job,
        phases.of(job),
        job.labels.get(_TYPE) or ("Service" if entry and not entry.ends else "Batch"),
        _first(queues),
        scheduler,
        replicas,
        minimum,
        retries if type(retries) is int else None,
        pending,
        running,
        succeeded,
        failed,
        unknown,
        templates,
    )


def _first(values: Sequence[object]) -> str | None:
    return next((value for value in values if value and isinstance(value, str)), None)


def _sizes(
    entry: "WorkloadKind | None", manifest: "Manifest"
) -> tuple[int | None, int | None, list[tuple[int, PodTemplate]] | None]:
    """Its replicas, its gang's minimum and its templates, as far as its own spec gives them."""
    if entry is None:
        return None, None, None
    try:
        roles = entry.roles(manifest)
        templates = [(role.replicas, each) for role in roles if (each := role.template(manifest))]
        if not roles or (not templates and any(role.path for role in roles)):
            return None, None, None  # they are in another object, or a snapshot has dropped them
        for _, template in templates:
            pods.requests(template.spec)
        group = entry.podgroup(manifest)
    except ValueError:
        return None, None, None
    is_whole = len(templates) == sum(1 for role in roles if role.replicas or role.template(manifest))
    return sum(role.replicas for role in roles), group.minimum if group else None, templates if is_whole else None

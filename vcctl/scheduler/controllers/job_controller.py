"""The podgroup and pods of a Volcano Job. Mirrors pkg/controllers/job/job_controller_actions.go."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from vcctl.objects import clock, keys, quantity
from vcctl.objects.kubernetes.pods import ClaimSource, Pod, PodSpec, Volume
from vcctl.objects.kubernetes.selectors import LabelSelector
from vcctl.objects.kubernetes.storage import CLAIM
from vcctl.objects.meta import Meta, OwnerReference
from vcctl.objects.quantity import Amounts
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB, Job, Task
from vcctl.objects.volcano.scheduling import PodGroup, PodGroupSpec, SubGroupPolicy
from vcctl.scheduler.api.gangs import ALLOCATED, SUCCEEDED, Gang
from vcctl.scheduler.controllers import admission

MOST_REPLICAS = 50_000
"""The model makes no more pods than this for one Job."""


def is_active(job: Job) -> bool:
    """Whether the controller keeps a podgroup and pods for it."""
    return job.phase in ("", "Pending", "Running") and not job.is_terminating


def missing_claims(snapshot: Snapshot, job: Job) -> list[str]:
    if not snapshot.sees(CLAIM, job.namespace):
        return []
    named = (v.volume_claim_name for v in job.spec.volumes if v.volume_claim_name and not v.volume_claim)
    return [name for name in named if not snapshot.get(CLAIM, name, job.namespace)]


def podgroup_spec(snapshot: Snapshot, job: Job, *, by_task: bool = True) -> PodGroupSpec:
    """The spec that the job controller writes on a Job's podgroup at every sync.

    If `by_task`, minResources counts the minimum of each task before any surplus.
    """
    minimum = job.spec.min_available or sum(task.minimum for task in job.spec.tasks)
    tasks = sorted(
        job.spec.tasks, key=lambda task: -admission.priority(snapshot, task.template.spec.priority_class_name)
    )
    wishes = [(task, task.replicas) for task in tasks]
    if by_task and minimum >= sum(task.minimum for task in tasks):
        wishes = [(task, task.minimum) for task in tasks] + [(task, task.replicas - task.minimum) for task in tasks]
    needs, left = Amounts(), minimum
    for task, count in wishes:
        quantity.add(needs, admission.quota_usage(task.template.spec, admitted=False), min(count, left))
        left -= min(count, left)
    return PodGroupSpec(
        min_member=minimum,
        min_task_member={task.name: task.minimum for task in job.spec.tasks},
        min_resources=quantity.rendered(needs),
        queue=job.spec.queue,
        priority_class_name=job.spec.priority_class_name,
        network_topology=job.spec.network_topology,
        sub_group_policy=[
            SubGroupPolicy(
                task.name,
                LabelSelector({keys.ROLE: task.name}),
                [keys.PARTITION],
                parts.partition_size,
                parts.min_partitions,
                parts.network_topology,
            )
            for task in job.spec.tasks
            if (parts := task.partition_policy)
        ],
    )


def podgroup_for_job(snapshot: Snapshot, job: Job, *, by_task: bool = True) -> PodGroup:
    meta = _child_of(job, job.group_names[0], clock.stamp(snapshot.now), job.labels, job.annotations)
    return PodGroup(meta, podgroup_spec(snapshot, job, by_task=by_task))


def missing_pods(
    snapshot: Snapshot, job: Job, group: str, existing: Sequence[Pod], *, ranked: bool = True
) -> Iterator[Pod]:
    """The pods that the job controller has yet to create, or will create again once a terminating one is gone.

    If `ranked`, they inherit the Job's priority class.
    """
    most = MOST_REPLICAS if job.replicas <= MOST_REPLICAS else MOST_REPLICAS // len(job.spec.tasks)
    born = clock.stamp(snapshot.now)
    taken = {pod.metadata.name for pod in existing if not pod.is_terminating}
    for position, task in enumerate(job.spec.tasks):
        role, spec = task.name or f"default{position}", None
        for index in range(min(task.replicas, most)):
            if (name := f"{job.name}-{role}-{index}") not in taken:
                spec = spec or _pod_spec(snapshot, job, task, job.spec.priority_class_name if ranked else "")
                marks = {keys.JOB: job.name, keys.ROLE: role, keys.QUEUE: job.spec.queue, keys.TASK_INDEX: str(index)}
                if task.partition_policy and task.partition_policy.partition_size > 0:
                    marks[keys.PARTITION] = str(index // task.partition_policy.partition_size)
                labels = task.template.metadata.labels | marks | {"volcano.sh/job-namespace": job.namespace}
                notes = task.template.metadata.annotations | marks | {keys.GROUP: group}
                notes |= {
                    k: job.annotations[k] for k in (keys.PREEMPTABLE, keys.REVOCABLE_ZONE) if k in job.annotations
                }
                if task.topology_policy:
                    notes[keys.NUMA_POLICY] = task.topology_policy
                yield Pod(_child_of(job, name, born, labels, notes), spec)


def _pod_spec(snapshot: Snapshot, job: Job, task: Task, inherited: str) -> PodSpec:
    spec = admission.admitted_spec(
        snapshot, task.template.spec, job.spec.scheduler_name, inherited, namespace=job.namespace
    )
    claims = (v.volume_claim_name for v in job.spec.volumes if v.volume_claim_name)
    return replace(spec, volumes=spec.volumes + [Volume(claim, None, ClaimSource(claim)) for claim in claims])


def _child_of(job: Job, name: str, born: str, labels: dict[str, str], annotations: dict[str, str]) -> Meta:
    return Meta(
        name,
        job.namespace,
        creation_timestamp=born,
        labels=labels,
        annotations=annotations,
        owner_references=[OwnerReference(JOB.api_version, JOB.name, job.name, job.uid, True)],
    )


def awaiting_others(gang: Gang) -> set[str]:
    """The roles of a Job whose pods are not created until other roles run."""
    tasks = gang.job.spec.tasks if gang.job else []
    if not any(task.depends_on for task in tasks):
        return set()
    running = Counter(task.role for task in gang.having(*ALLOCATED, SUCCEEDED))
    met = {task.name for task in tasks if running[task.name] >= task.minimum}
    return {
        task.name
        for task in tasks
        if (wait := task.depends_on)
        and wait.name
        and not (any if wait.iteration == "any" else all)(n in met for n in wait.name)
    }

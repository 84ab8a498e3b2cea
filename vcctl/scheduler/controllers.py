"""What Volcano's controllers and other operators will make of jobs and of pods without a group: podgroups and pods."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from vcctl.objects import clock, keys, ownership, pods, quantity, workloads
from vcctl.objects.core import PRIORITY_CLASS
from vcctl.objects.jobs import JOB, Job, Task
from vcctl.objects.meta import Meta, OwnerReference
from vcctl.objects.owners import Owner
from vcctl.objects.placement import Toleration
from vcctl.objects.pods import ClaimSource, Pod, PodSpec, Volume
from vcctl.objects.quantity import CPU, MEMORY, PODS, UNIT, Amounts
from vcctl.objects.selectors import LabelSelector
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.storage import CLAIM
from vcctl.objects.volcano import NetworkTopology, PodGroup, PodGroupSpec, SubGroupPolicy

MOST_REPLICAS = 50_000
"""The model makes no more pods than this for one Job."""
_ADMITTED = [Toleration(f"node.kubernetes.io/{k}", "Exists", "", "NoExecute") for k in ("not-ready", "unreachable")]


def never_ends(snapshot: Snapshot, pod: Pod) -> bool:
    """Whether it belongs to a service or to its node. An owner that was not read may be a part of a job that ends."""
    if not (link := ownership.owner_of(snapshot, pod)):
        return bool(pod.metadata.owner_references)
    entry = workloads.of(link.kind)
    if entry is None or entry.ends:
        return False
    return bool(link.found) or not any(each.ends and link.kind in each.parts for each in workloads.TABLE)


def is_active(job: Job) -> bool:
    """Whether the controller keeps a podgroup and pods for it."""
    return job.phase in ("", "Pending", "Running") and not job.is_terminating


def missing_claims(snapshot: Snapshot, job: Job) -> list[str]:
    if not snapshot.sees(CLAIM, job.namespace):
        return []
    named = (v.volume_claim_name for v in job.spec.volumes if v.volume_claim_name and not v.volume_claim)
    return [name for name in named if not snapshot.get(CLAIM, name, job.namespace)]


def quota_usage(spec: PodSpec, *, admitted: bool = True) -> Amounts:
    """What a pod counts against a ResourceQuota. Before admission, limits do not yet stand in for requests."""

    def summed(side: str) -> Amounts:
        def only(containers: list[pods.Container]) -> list[pods.Container]:
            return [replace(c, resources=pods.Requirements(getattr(c.resources, side))) for c in containers]

        both = replace(spec, containers=only(spec.containers), init_containers=only(spec.init_containers))
        return pods.requests(both)

    usage = {"count/pods": UNIT, PODS: UNIT}
    for resource, amount in (pods.requests(spec) if admitted else summed("requests")).items():
        if resource != PODS:
            usage[resource] = usage[f"requests.{resource}"] = amount
    limits = summed("limits")
    return usage | {f"limits.{r}": limits[r] for r in (CPU, MEMORY, "ephemeral-storage") if r in limits}


def podgroup_spec(snapshot: Snapshot, job: Job) -> PodGroupSpec:
    """The spec that the job controller writes on a Job's podgroup at every sync."""
    minimum = job.spec.min_available or sum(task.minimum for task in job.spec.tasks)
    tasks = sorted(job.spec.tasks, key=lambda task: -_priority(snapshot, task.template.spec.priority_class_name))
    wishes = [(task, task.replicas) for task in tasks]
    if minimum >= sum(task.minimum for task in tasks):
        wishes = [(task, task.minimum) for task in tasks] + [(task, task.replicas - task.minimum) for task in tasks]
    needs, left = Amounts(), minimum
    for task, count in wishes:
        quantity.add(needs, quota_usage(task.template.spec, admitted=False), min(count, left))
        left -= min(count, left)
    return PodGroupSpec(
        min_member=minimum,
        min_task_member={task.name: task.minimum for task in job.spec.tasks},
        min_resources=quantities(needs),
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


def podgroup_for_job(snapshot: Snapshot, job: Job) -> PodGroup:
    meta = _child_of(job, job.group_names[0], clock.stamp(snapshot.now), job.labels, job.annotations)
    return PodGroup(meta, podgroup_spec(snapshot, job))


def implied_group(pod: Pod) -> str:
    """The podgroup that the podgroup controller gives a pod that names none."""
    owner = pod.controller
    return f"podgroup-{(owner.uid or owner.name) if owner else (pod.uid or pod.name)}"


def podgroup_for_pod(snapshot: Snapshot, pod: Pod) -> PodGroup:
    link = next(ownership.chain(snapshot, pod), None)
    wish = link.found.annotations.get("scheduling.volcano.sh/group-min-member", "") if link and link.found else ""
    minimum = int(wish) if wish.isdecimal() and len(wish) < 10 else 1
    owner = pod.controller or OwnerReference("v1", "Pod", pod.name, pod.uid, True)
    meta = Meta(implied_group(pod), pod.namespace, creation_timestamp=clock.stamp(snapshot.now))
    spec = PodGroupSpec(
        min_member=minimum,
        min_resources=quantities(quantity.add({}, quota_usage(pod.spec), minimum)),
        queue=pod.annotations.get(keys.QUEUE_OF_POD, "default"),
        priority_class_name=pod.spec.priority_class_name,
        network_topology=_topology_of(pod),
    )
    return PodGroup(replace(meta, owner_references=[owner]), spec)


def _topology_of(pod: Pod) -> NetworkTopology | None:
    mode, tier = (pod.annotations.get(f"volcano.sh/network-topology-{key}") for key in ("mode", "highest-tier"))
    if mode is None and tier is None:
        return None
    highest = int(tier) if tier and tier.isdecimal() and len(tier) < 10 else None
    return NetworkTopology("soft" if (mode or "").lower() == "soft" else "hard", highest)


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
                if keys.PREEMPTABLE in job.annotations:
                    notes[keys.PREEMPTABLE] = job.annotations[keys.PREEMPTABLE]
                yield Pod(_child_of(job, name, born, labels, notes), spec)


def operators_pods(snapshot: Snapshot, group: PodGroup) -> list[Pod]:
    """The pods that an operator will create once this podgroup is admitted; none unless they can all be foreseen."""
    link = next(ownership.chain(snapshot, group), None)
    entry, owner = (workloads.of(link.kind), link.found) if link else (None, None)
    if not (link and entry and entry.awaits_admission and isinstance(owner, Owner)):
        return []
    if owner.is_suspended or owner.is_finished or owner.is_terminating:
        return []
    manifest, born, foreseen = msgspec.to_builtins(owner), clock.stamp(snapshot.now), list[Pod]()
    try:
        for role in entry.roles(manifest):
            if not (template := role.template(manifest)) or len(foreseen) + role.replicas > MOST_REPLICAS:
                return []
            pods.requests(template.spec)  # to meet a bad quantity here
            spec = _as_admitted(snapshot, template.spec)
            notes = template.metadata.annotations | {keys.GROUP: group.name, keys.ROLE: role.name}
            for index in range(role.replicas):
                meta = Meta(f"{owner.name}-{role.name}-{index}", owner.namespace, creation_timestamp=born)
                meta.labels = template.metadata.labels | entry.pod_labels(owner, role.name, index)
                meta.annotations, meta.owner_references = notes, [link.reference]
                foreseen.append(Pod(meta, spec))
    except ValueError:
        return []
    return foreseen


def _pod_spec(snapshot: Snapshot, job: Job, task: Task, inherited: str) -> PodSpec:
    spec = _as_admitted(snapshot, task.template.spec, job.spec.scheduler_name, inherited)
    claims = (v.volume_claim_name for v in job.spec.volumes if v.volume_claim_name)
    return replace(spec, volumes=spec.volumes + [Volume(claim, None, ClaimSource(claim)) for claim in claims])


def _as_admitted(snapshot: Snapshot, spec: PodSpec, scheduler: str = "", priority_class: str = "") -> PodSpec:
    """A template's spec as the API server stores it. The scheduler and priority class apply if it names none."""
    rank = spec.priority_class_name or priority_class
    found = snapshot.get(PRIORITY_CLASS, rank)
    return replace(
        spec,
        scheduler_name=spec.scheduler_name or scheduler or "volcano",
        priority_class_name=rank,
        priority=_priority(snapshot, rank),
        preemption_policy=found.preemption_policy if found else spec.preemption_policy,
        tolerations=spec.tolerations + _ADMITTED,
    )


def _priority(snapshot: Snapshot, name: str) -> int:
    found = snapshot.get(PRIORITY_CLASS, name)
    return found.value if found else 0


def quantities(needs: Amounts) -> dict[str, quantity.Quantity]:
    return {resource: quantity.render(resource, amount) for resource, amount in needs.items() if amount}


def _child_of(job: Job, name: str, born: str, labels: dict[str, str], annotations: dict[str, str]) -> Meta:
    return Meta(
        name,
        job.namespace,
        creation_timestamp=born,
        labels=labels,
        annotations=annotations,
        owner_references=[OwnerReference(JOB.api_version, JOB.name, job.name, job.uid, True)],
    )

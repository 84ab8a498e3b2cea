"""The pods of other kinds of job, going by the table of workload kinds."""

import msgspec
from msgspec.structs import replace

from vcctl.objects import clock, keys, ownership, workloads
from vcctl.objects.kubernetes import pods
from vcctl.objects.kubernetes.owners import Owner
from vcctl.objects.kubernetes.pods import Pod, PodStatus
from vcctl.objects.meta import Meta
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import PodGroup
from vcctl.scheduler.api.gangs import RELEASING, Task
from vcctl.scheduler.controllers import admission, job_controller


def never_ends(snapshot: Snapshot, pod: Pod) -> bool:
    """Whether it belongs to a service or to its node. An owner that was not read may be a part of a job that ends."""
    if not (link := ownership.owner_of(snapshot, pod)):
        return bool(pod.metadata.owner_references)
    entry = workloads.of(link.kind)
    if entry is None or entry.ends:
        return False
    return bool(link.found) or not any(each.ends and link.kind in each.parts for each in workloads.TABLE)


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
            if (
                not (template := role.template(manifest))
                or len(foreseen) + role.replicas > job_controller.MOST_REPLICAS
            ):
                return []
            pods.requests(template.spec)  # to meet a bad quantity here
            spec = admission.admitted_spec(snapshot, template.spec)
            notes = template.metadata.annotations | {keys.GROUP: group.name, keys.ROLE: role.name}
            for index in range(role.replicas):
                meta = Meta(f"{owner.name}-{role.name}-{index}", owner.namespace, creation_timestamp=born)
                meta.labels = template.metadata.labels | entry.pod_labels(owner, role.name, index)
                meta.annotations, meta.owner_references = notes, [link.reference]
                foreseen.append(Pod(meta, spec))
    except ValueError:
        return []
    return foreseen


def replacement(snapshot: Snapshot, task: Task) -> Task | None:
    """The pod that its controller wants for one that is leaving or gone. One of the same name waits for the old."""
    gang, pod = task.gang, task.pod
    if not (gang and pod.controller) or (gang.job and not job_controller.is_active(gang.job)):
        return None
    entry = ownership.workload_of(snapshot, pod)
    is_renamed = task.state == RELEASING and not (gang.job or (entry and entry.keeps_names))
    metadata = replace(pod.metadata, name=f"{pod.name}x") if is_renamed else pod.metadata
    successor = Task(Pod(metadata, replace(pod.spec, node_name=""), PodStatus()), task.request, gang)
    successor.is_best_effort = task.is_best_effort
    return successor

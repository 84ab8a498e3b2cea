"""The pods of other kinds of job, going by the table of workload kinds."""

from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace

from vcctl.objects import clock, keys, ownership, workloads
from vcctl.objects.kubernetes import pods
from vcctl.objects.kubernetes.owners import Owner
from vcctl.objects.kubernetes.pods import POD, Pod, PodStatus
from vcctl.objects.meta import AnyKind, Meta, Object, OwnerReference
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import PODGROUP, PodGroup, PodGroupSpec
from vcctl.objects.workloads.forecast import Forecast, PodSet, Unit, size
from vcctl.scheduler.api.gangs import RELEASING, Gang, Task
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
    """The pods that an operator will create for this podgroup; none unless they can all be foreseen."""
    link = next(ownership.chain(snapshot, group), None)
    entry, owner = (workloads.of(link.kind), link.found) if link else (None, None)
    if not (link and entry and isinstance(owner, Owner)):
        return []
    if owner.is_suspended or owner.is_finished or owner.is_terminating:
        return []
    try:
        units = entry.forecast(msgspec.to_builtins(owner), snapshot).units
        unit = next((unit for unit in units if entry.awaits_admission or unit.group == group.name), None)
        return (
            list(_pods(snapshot, replace(unit, group=group.name), owner.namespace, link.reference, {})) if unit else []
        )
    except ValueError:
        return []


def lateness(snapshot: Snapshot, gang: Gang) -> str:
    """A sentence if its pods are only foreseen, though its operator does not wait for admission to create them."""
    if gang.job or not gang.tasks or any(snapshot.get(POD, task.pod.name, gang.key[0]) for task in gang.tasks):
        return ""
    entry = ownership.workload_of(snapshot, gang.tasks[0].pod)
    if not entry or entry.awaits_admission:
        return ""
    return "Its operator creates pods without waiting for Volcano, yet there are none. It may be down or refused."


def synced(snapshot: Snapshot, kind: AnyKind, old: Object, new: Object) -> PodGroup | None:
    """The podgroup of an edited job, where its operator keeps that in step with the job."""
    entry, group = workloads.of(kind), snapshot.get(PODGROUP, old.name, old.namespace)
    if not (entry and entry.group_fields and group and group.controller and group.controller.kind == kind.name):
        return None
    try:
        before, after = (entry.forecast(msgspec.to_builtins(each), snapshot).units[0].spec for each in (old, new))
    except ValueError:
        return None
    fields = PodGroupSpec.__struct_fields__
    changed = {name: getattr(after, name) for name in fields if getattr(after, name) != getattr(before, name)}
    return replace(group, spec=replace(group.spec, **changed))


def created(snapshot: Snapshot, kind: AnyKind, job: Object, forecast: Forecast) -> list[tuple[AnyKind, Object]]:
    """The objects that follow from a new job, whose pods are marked as foreseen. Raises ValueError."""
    _check_size(each for unit in forecast.units for each in unit.pods)
    found, born = list[tuple[AnyKind, Object]](), clock.stamp(snapshot.now)
    for unit in forecast.units:
        parent = OwnerReference(kind.api_version, kind.name, job.name, job.uid, True)
        if not size(unit.pods):
            continue
        if unit.spec:
            meta = Meta(unit.group, job.namespace, creation_timestamp=born, owner_references=[parent])
            found.append((PODGROUP, PodGroup(meta, unit.spec)))
        for part, meta in unit.through:
            meta = replace(meta, namespace=job.namespace, creation_timestamp=born, owner_references=[parent])
            found.append((part, part.struct(meta)))
            parent = OwnerReference(part.api_version, part.name, meta.name, "", True)
        found += ((POD, pod) for pod in _pods(snapshot, unit, job.namespace, parent, {keys.FORESEEN: "true"}))
    return found


def _pods(
    snapshot: Snapshot, unit: Unit, namespace: str, parent: OwnerReference, marks: dict[str, str]
) -> Iterator[Pod]:
    _check_size(unit.pods)
    born = clock.stamp(snapshot.now)
    for each in unit.pods:
        template = each.template
        pods.requests(template.spec)  # to meet a bad quantity here
        spec = admission.admitted_spec(snapshot, template.spec, "default-scheduler", namespace=namespace)
        notes = template.metadata.annotations | marks
        if unit.spec:
            notes |= {keys.GROUP: unit.group, keys.ROLE: each.role}
        for index in range(each.count):
            meta = Meta("-".join(filter(None, (unit.name, each.role, str(index)))), namespace, creation_timestamp=born)
            meta.labels = template.metadata.labels | ({each.index_label: str(index)} if each.index_label else {})
            meta.annotations, meta.owner_references = notes, [parent]
            yield Pod(meta, spec)


def _check_size(sets: Iterable[PodSet]) -> None:
    if size(sets) > job_controller.MOST_REPLICAS:
        raise ValueError(f"it has more than {job_controller.MOST_REPLICAS} pods")


def reserves_ahead(snapshot: Snapshot, gang: Gang) -> bool:
    """Whether its minResources rightly covers pods that do not exist yet, such as a Spark driver's executors."""
    entry = ownership.workload_of(snapshot, gang.tasks[0].pod) if gang.tasks else None
    return bool(entry and entry.reserves_ahead)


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

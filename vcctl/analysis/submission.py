"""A snapshot with objects that have not been submitted yet, as they would be once the API server had admitted them."""

from collections.abc import Iterator, Sequence

from msgspec import field
from msgspec.structs import replace

from vcctl.analysis import words
from vcctl.analysis.diagnosis.scope import Scope
from vcctl.analysis.preemption import joining
from vcctl.errors import VcctlError
from vcctl.objects import clock, decoding, keys, ownership, workloads
from vcctl.objects.integrations.training_runtimes import CLUSTER_RUNTIME, RUNTIME
from vcctl.objects.kubernetes.core import PRIORITY_CLASS
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.kubernetes.storage import CLAIM, STORAGE_CLASS, VOLUME, Claim, ClaimSpec, Phase
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import AnyKind, Meta, Object
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.volcano.jobs import JOB, Job, JobStatus
from vcctl.objects.volcano.scheduling import PODGROUP, QUEUE, PodGroup, Queue
from vcctl.objects.workloads import jobset, trainer
from vcctl.objects.workloads.base import SUSPEND, WorkloadKind, at
from vcctl.objects.workloads.forecast import GANG_SCHEDULING, Forecast
from vcctl.scheduler import installation
from vcctl.scheduler.controllers import operators, podgroup_controller
from vcctl.scheduler.controllers.what_if import WhatIf

_OPERATORS = {entry.kind: entry for entry in workloads.TABLE if entry.is_listed and entry.kind != JOB}
KINDS: tuple[AnyKind, ...] = (JOB, PODGROUP, POD, *_OPERATORS)
"""The kinds that are work. Objects of any other kind only bear on the answer."""
RUNTIMES: tuple[AnyKind, ...] = (RUNTIME, CLUSTER_RUNTIME)
_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"

Objects = Sequence[tuple[AnyKind, Object]]


class Unsent(Object):
    """An operator's job with its whole manifest, since the kind's own type leaves out the templates."""

    manifest: Manifest = field(default_factory=dict)


def decoded(kind: AnyKind, manifest: Manifest) -> Object:
    """A manifest as `submitted` takes it. Raises ValueError."""
    item: Object = decoding.convert(kind, manifest)
    return Unsent(item.metadata, decoding.without_nulls(manifest)) if kind in _OPERATORS else item


def wants(objects: Objects) -> list[Want]:
    """What must be read besides the usual: the runtimes of TrainJobs."""
    named = {
        (*trainer.runtime_ref(item.manifest), item.namespace)
        for kind, item in objects
        if isinstance(item, Unsent) and kind == jobset.TrainJobs.kind
    }
    return [Want(kind, fallback=namespace) for kind, _, namespace in sorted(named, key=repr)]


def submitted(snapshot: Snapshot, objects: Objects) -> tuple[Snapshot, Scope, list[str]]:
    """Also the scope that picks the new work, and notes on what the answer assumes or leaves out.

    Raises VcctlError if there is no work but jobs whose pods cannot be foreseen.
    """
    work = [(kind, item) for kind, item in objects if kind in KINDS]
    snapshot, notes = _without_namesakes(snapshot, work)
    beside = [(kind, item) for kind, item in objects if kind not in KINDS and not _stays(snapshot, kind, item)]
    snapshot = snapshot.edited(put=[(kind, _admitted(snapshot, item)) for kind, item in beside])
    claims = [_provisioned(snapshot, item) for _, item in beside if isinstance(item, Claim)]
    snapshot = snapshot.edited(put=[(CLAIM, claim) for claim in claims])
    notes += (f"It is assumed that the new claim {c.name} gets a volume." for c in claims if c.status.phase == "Bound")
    own = [(kind, _admitted(snapshot, item)) for kind, item in work if not isinstance(item, Unsent)]
    snapshot, unknown = snapshot.edited(put=own), list[str]()
    has_jobs = any(kind.group != "apps" for kind, _ in work)
    for kind, item in work:
        if not isinstance(item, Unsent):
            continue
        entry, name = _OPERATORS[kind], ownership.label(kind, item.name)
        try:
            after, made, remarks = _foreseen(snapshot, kind, entry, item)
        except ValueError as error:
            unknown.append(f"the pods of {name} cannot be foreseen: {error}")
            continue
        # A service beside the job, which Volcano does not schedule, is not what the question is about.
        if kind.group != "apps" or not has_jobs or any(each == PODGROUP for each, _ in made):
            snapshot, own = after, own + made
            notes += (f"{name}: {remark}" for remark in remarks)
    if unknown and not own:
        raise VcctlError(unknown[0])
    notes += (f"No answer, as {each}." for each in unknown)
    jobs, groups, pods = (frozenset(item.key for kind, item in own if kind == each) for each in (JOB, PODGROUP, POD))
    return snapshot, Scope(label="the file", jobs=jobs, groups=groups, pods=pods), notes


def admitted_job(snapshot: Snapshot, job: Job) -> Job:
    """With what the server and Volcano's webhook fill in, and without a status."""
    tasks = [replace(task, name=task.name or f"default{number}") for number, task in enumerate(job.spec.tasks)]
    return replace(job, metadata=_born(snapshot, job), spec=replace(job.spec, tasks=tasks), status=JobStatus())


def _without_namesakes(snapshot: Snapshot, work: Objects) -> tuple[Snapshot, list[str]]:
    what_if, notes = WhatIf(snapshot), []
    for kind, new in work:
        found = [(kind, old)] if (old := snapshot.get(kind, new.name, new.namespace)) else []
        found += _dependents(snapshot, kind, new) if kind in _OPERATORS else ()
        for each in found:
            what_if.delete(*each)
        if found:
            notes.append(f"{ownership.label(kind, new.name)} exists already; the answer is for replacing it.")
    return what_if.result(), notes


def _dependents(snapshot: Snapshot, kind: AnyKind, job: Object) -> Iterator[tuple[AnyKind, Object]]:
    for part in (PODGROUP, POD):
        for item in snapshot.all(part):
            links = ownership.chain(snapshot, item) if item.namespace == job.namespace else ()
            if any(link.kind == kind and link.reference.name == job.name for link in links):
                yield part, item


def _stays(snapshot: Snapshot, kind: AnyKind, item: Object) -> bool:
    """Whether the cluster's own object counts, since it has a state that the file's lacks."""
    return kind in (CLAIM, QUEUE) and snapshot.get(kind, item.name, item.namespace) is not None


def _provisioned(snapshot: Snapshot, claim: Claim) -> Claim:
    """A new claim gets the default class. It is bound unless it waits for its pod or can get no volume."""
    name = claim.spec.storage_class_name
    if name is None:
        defaults = (each for each in snapshot.all(STORAGE_CLASS) if each.annotations.get(_DEFAULT_CLASS) == "true")
        name = max(defaults, key=lambda each: each.created or 0, default=Object()).name
    store = snapshot.get(STORAGE_CLASS, name)
    waits = store and store.volume_binding_mode == "WaitForFirstConsumer" and not claim.spec.volume_name
    has_spare = any(each.status.phase in ("", "Available") for each in snapshot.all(VOLUME))
    if waits or not (store or has_spare or not (snapshot.sees(STORAGE_CLASS) and snapshot.sees(VOLUME))):
        return Claim(claim.metadata, ClaimSpec(claim.spec.volume_name, name))
    return Claim(claim.metadata, ClaimSpec(claim.spec.volume_name or f"for {claim.name}", name), Phase("Bound"))


def _foreseen(
    snapshot: Snapshot, kind: AnyKind, entry: WorkloadKind, item: Unsent
) -> tuple[Snapshot, list[tuple[AnyKind, Object]], list[str]]:
    """The snapshot with an operator's job, its podgroups and pods, and notes."""
    named = at(item.manifest, ("metadata",), {}) | {"name": item.name, "namespace": item.namespace}
    forecast = _as_served(snapshot, entry.forecast(item.manifest | {"metadata": named}, snapshot))
    job = kind.struct(replace(_born(snapshot, item), uid="", owner_references=[]))
    made = operators.created(snapshot, kind, job, forecast)
    if not made:
        return snapshot, [], ["It has no pods."]
    snapshot, notes = snapshot.edited(put=[(kind, job), *made]), list(forecast.notes)
    pods = [pod for _, pod in made if isinstance(pod, Pod)]
    snapshot, pods, groups = _grouped(snapshot, pods)
    if groups and (joined := joining.of(snapshot, groups)):
        snapshot = joined.view(snapshot)
        groups = [now for group in groups if (now := snapshot.get(PODGROUP, group.name, group.namespace))]
        notes.append(f"The answer is for all its {len(pods)} pods, though Volcano would start a part of them.")
    elif 0 < (minimum := sum(group.spec.min_member for group in groups)) < len(pods):
        notes.append(f"The answer is for its minimum, {minimum} of {words.count(len(pods), 'pod')}.")
    if keys.KUEUE_QUEUE in item.labels:
        notes.append("The answer is for when Kueue has admitted it.")
    elif entry.switch and entry.switch[-1] == SUSPEND[-1] and at(item.manifest, entry.switch):
        notes.append("It is suspended; the answer is for when it is resumed.")
    return snapshot, [*((PODGROUP, group) for group in groups), *((POD, pod) for pod in pods)], notes


def _served(snapshot: Snapshot) -> set[str]:
    return {name for scheduler in installation.schedulers(snapshot) for name in scheduler.names}


def _as_served(snapshot: Snapshot, forecast: Forecast) -> Forecast:
    """A podgroup means nothing to pods that another scheduler places."""
    names = {each.template.spec.scheduler_name or "default-scheduler" for unit in forecast.units for each in unit.pods}
    if not names.isdisjoint(_served(snapshot)):
        return forecast
    notes = [note for note in forecast.notes if note != GANG_SCHEDULING]
    return Forecast([replace(unit, spec=None) for unit in forecast.units], notes)


def _grouped(snapshot: Snapshot, pods: Sequence[Pod]) -> tuple[Snapshot, list[Pod], list[PodGroup]]:
    """With the podgroups that Volcano's controller makes for those of its pods that name none."""
    served = _served(snapshot)
    groups, members = dict[str, PodGroup](), list[Pod]()
    for pod in pods:
        if not pod.group and pod.spec.scheduler_name in served and not installation.controller_is_down(snapshot):
            if (name := podgroup_controller.implied_group(pod)) not in groups:
                groups[name] = podgroup_controller.podgroup_for_pod(snapshot, pod)
            pod = replace(pod, metadata=replace(pod.metadata, annotations=pod.annotations | {keys.GROUP: name}))
        elif group := snapshot.get(PODGROUP, pod.group, pod.namespace):
            groups[group.name] = group
        members.append(pod)
    put: Objects = [*((PODGROUP, group) for group in groups.values()), *((POD, pod) for pod in members)]
    return snapshot.edited(put=put), members, list(groups.values())


def _admitted(snapshot: Snapshot, item: Object) -> Object:
    if isinstance(item, Job):
        return admitted_job(snapshot, item)
    if isinstance(item, Pod):
        rank = snapshot.get(PRIORITY_CLASS, item.spec.priority_class_name)
        return Pod(_born(snapshot, item), replace(item.spec, node_name="", priority=rank.value if rank else 0))
    if isinstance(item, Queue):
        return replace(item, status=replace(item.status, state="Open"))
    return PodGroup(_born(snapshot, item), item.spec) if isinstance(item, PodGroup) else item


def _born(snapshot: Snapshot, item: Object) -> Meta:
    return replace(item.metadata, creation_timestamp=clock.stamp(snapshot.now))

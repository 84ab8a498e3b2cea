"""A snapshot with objects that have not been submitted yet, as they would be once the API server had admitted them."""

from collections.abc import Sequence

from msgspec.structs import replace

from vcctl.analysis.diagnosis.scope import Scope
from vcctl.objects import clock, ownership
from vcctl.objects.kubernetes.core import PRIORITY_CLASS
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.meta import AnyKind, Meta, Object
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB, Job, JobStatus
from vcctl.objects.volcano.scheduling import PODGROUP, PodGroup
from vcctl.scheduler.controllers.what_if import WhatIf

KINDS: tuple[AnyKind, ...] = (JOB, PODGROUP, POD)


def submitted(snapshot: Snapshot, objects: Sequence[tuple[AnyKind, Object]]) -> tuple[Snapshot, Scope, list[str]]:
    """Also the scope that picks the new work, and a note for each object that takes the place of one that exists."""
    existing = [(kind, old) for kind, new in objects if (old := snapshot.get(kind, new.name, new.namespace))]
    notes = [
        f"{ownership.label(kind, old.name)} exists already; the answer is for replacing it." for kind, old in existing
    ]
    what_if = WhatIf(snapshot)
    for kind, old in existing:
        what_if.delete(kind, old)
    snapshot = what_if.result()
    jobs, groups, pods = (frozenset(item.key for kind, item in objects if kind == each) for each in KINDS)
    snapshot = snapshot.edited(put=[(kind, _admitted(snapshot, item)) for kind, item in objects])
    return snapshot, Scope(label="the file", jobs=jobs, groups=groups, pods=pods), notes


def admitted_job(snapshot: Snapshot, job: Job) -> Job:
    """With what the server and Volcano's webhook fill in, and without a status."""
    tasks = [replace(task, name=task.name or f"default{number}") for number, task in enumerate(job.spec.tasks)]
    return replace(job, metadata=_born(snapshot, job), spec=replace(job.spec, tasks=tasks), status=JobStatus())


def _admitted(snapshot: Snapshot, item: Object) -> Object:
    if isinstance(item, Job):
        return admitted_job(snapshot, item)
    if isinstance(item, Pod):
        rank = snapshot.get(PRIORITY_CLASS, item.spec.priority_class_name)
        return Pod(_born(snapshot, item), replace(item.spec, node_name="", priority=rank.value if rank else 0))
    return PodGroup(_born(snapshot, item), item.spec) if isinstance(item, PodGroup) else item


def _born(snapshot: Snapshot, item: Object) -> Meta:
    return replace(item.metadata, creation_timestamp=clock.stamp(snapshot.now))

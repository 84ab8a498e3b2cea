"""A snapshot with objects that have not been submitted yet, as they would be once the API server had admitted them."""

from collections.abc import Sequence

from msgspec.structs import replace

from vcctl.analysis.diagnosis.scope import Scope
from vcctl.analysis.fixes import changes, whatif
from vcctl.objects import clock, ownership
from vcctl.objects.core import PRIORITY_CLASS
from vcctl.objects.jobs import JOB, Job, JobStatus
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.pods import POD, Pod, PodStatus
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano import PODGROUP, PodGroup, PodGroupStatus

KINDS: tuple[AnyKind, ...] = (JOB, PODGROUP, POD)


def submitted(snapshot: Snapshot, objects: Sequence[tuple[AnyKind, Object]]) -> tuple[Snapshot, Scope, list[str]]:
    """Also the scope that picks the new work, and a note for each object that takes the place of one that exists."""
    existing = [(kind, old) for kind, new in objects if (old := snapshot.get(kind, new.name, new.namespace))]
    notes = [
        f"{ownership.label(kind, old.name)} exists already; the answer is for replacing it." for kind, old in existing
    ]
    snapshot = whatif.applied(snapshot, (changes.delete(kind, old) for kind, old in existing))
    jobs, groups, pods = (frozenset(item.key for kind, item in objects if kind == each) for each in KINDS)
    snapshot = snapshot.edited(put=[(kind, admitted(snapshot, item)) for kind, item in objects])
    return snapshot, Scope(label="the file", jobs=jobs, groups=groups, pods=pods), notes


def admitted(snapshot: Snapshot, item: Object) -> Object:
    """With what the server and Volcano's webhook fill in, and without a status."""
    item = replace(item, metadata=replace(item.metadata, creation_timestamp=clock.stamp(snapshot.now)))
    if isinstance(item, Job):
        tasks = [replace(task, name=task.name or f"default{number}") for number, task in enumerate(item.spec.tasks)]
        return replace(item, spec=replace(item.spec, tasks=tasks), status=JobStatus())
    if isinstance(item, Pod):
        rank = snapshot.get(PRIORITY_CLASS, item.spec.priority_class_name)
        spec = replace(item.spec, node_name="", priority=rank.value if rank else 0)
        return replace(item, spec=spec, status=PodStatus())
    return replace(item, status=PodGroupStatus()) if isinstance(item, PodGroup) else item

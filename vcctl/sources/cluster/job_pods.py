"""Reading the pods of jobs of any kind, with the objects through which they are owned."""

from collections import defaultdict
from collections.abc import Iterable

from vcctl.objects import job_members, keys, workloads
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.meta import AnyKind, Kind, Object
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.volcano.jobs import JOB
from vcctl.sources.source import Source

NOT_OF_VOLCANO_JOBS = f"!{keys.JOB}"
_FEW_NAMESPACES = 4
_PARTS = {(part.group, part.name) for entry in workloads.TABLE for part in entry.parts if part != POD}


def read(source: Source, kind: AnyKind, job: Object, *more: Want, required: bool = False) -> Snapshot:
    """At least the job's pods, and `more` in the same round. `pods_of` chooses among them."""
    if kind == JOB:
        return source.read(Want(POD, job.namespace, f"{keys.JOB}={job.name}", required=required), *more)
    snapshot = source.read(Want(POD, job.namespace, NOT_OF_VOLCANO_JOBS, required=required), *more)
    return with_parts(source, snapshot) if (entry := workloads.of(kind)) and entry.parts else snapshot


def pods_of(snapshot: Snapshot, kind: AnyKind, job: Object) -> list[Pod]:
    if kind == JOB:
        return [pod for pod in snapshot.all(POD) if not pod.controller or pod.controller.uid == job.uid]
    return job_members.pods(snapshot, kind, job)


def wants(jobs: Iterable[tuple[AnyKind, Object]], namespace: str | None) -> list[Want]:
    """For at least the pods of these jobs. Across namespaces, labels keep out the cluster's many other pods."""
    if namespace:
        return [Want(POD, namespace, NOT_OF_VOLCANO_JOBS)]
    places = defaultdict[str, set[str]](set)
    for kind, job in jobs:
        for label in job_members.LABELS.get(job_members.noun(kind), (NOT_OF_VOLCANO_JOBS,)):
            places[label].add(job.namespace)
    return [Want(POD, space, label) for label, spaces in places.items() for space in narrowed(spaces)]


def narrowed(namespaces: Iterable[str]) -> list[str | None]:
    """Each of a few namespaces, else all at once."""
    return [*sorted(few)] if len(few := set(namespaces)) <= _FEW_NAMESPACES else [None]


def with_parts(source: Source, snapshot: Snapshot) -> Snapshot:
    """With the Jobs, ReplicaSets and the like between its pods and their jobs. One that is hidden is no gap."""
    tried, fresh = set[AnyKind](), snapshot
    while True:
        places = defaultdict[AnyKind, set[str]](set)
        for item in (item for items in fresh.objects.values() for item in items):
            for owner in item.metadata.owner_references:
                if (owner.api_version.rpartition("/")[0], owner.kind) in _PARTS:
                    places[Kind(owner.api_version, owner.kind, Object)].add(item.namespace)
        further = [Want(kind, space) for kind in places.keys() - tried for space in narrowed(places[kind])]
        if not further:
            return snapshot
        tried.update(places)
        fresh = source.read(*further)
        snapshot = snapshot.merged(Snapshot(fresh.objects, now=fresh.now))

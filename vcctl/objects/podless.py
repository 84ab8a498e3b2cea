"""Jobs of other kinds than Volcano's that lack pods, and what their controllers have said about that."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct

from vcctl.objects import ownership, workloads
from vcctl.objects.kubernetes.core import Event
from vcctl.objects.kubernetes.owners import Owner
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.meta import AnyKind, Condition, Meta, Object, OwnerReference
from vcctl.objects.ownership import Link
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import PODGROUP, PodGroup

REPLICA_FAILURE = "ReplicaFailure"
"""The condition that a Deployment, ReplicaSet or RayCluster has while its pods are refused."""
POD_REFUSED = re.compile(r"FailedCreate|Failed(To)?Create(Head|Worker)?Pod")
"""The reason of an event or condition that reports a refused pod."""
_SETUP_FAILED = re.compile(
    r"Failed(To)?Create.*|.*(Creation|Submission)Failed|.*FailedValidation|ValidationError|InvalidRay.*(Spec|Metadata)"
    r"|(RayCluster|ServiceAccount)NotFound|AutoscalerServiceAccountNotFound|TrainingRuntimeNotSupported"
)


class Workload(Struct):
    """A job that has not ended and does not run whole."""

    kind: AnyKind
    owner: Owner
    parts: list[tuple[AnyKind, Owner]] = []
    """The owner and its parts, such as a Deployment's ReplicaSet, as far as they do not run."""
    pods: list[Pod] = []
    groups: list[PodGroup] = []
    sees_pods: bool = True

    @property
    def label(self) -> str:
        return ownership.label(self.kind, self.owner.name)

    @property
    def is_suspended(self) -> bool:
        entry = workloads.of(self.kind)
        return self.owner.is_suspended and entry is not None and entry.is_holdable

    @property
    def lacks_pods(self) -> bool:
        """Whether pods that should exist by now do not. Some operators rightly wait until the podgroup is admitted."""
        live = sum(not (pod.is_finished or pod.is_terminating) for pod in self.pods)
        if self.is_suspended or not self.sees_pods:
            return False
        entry = workloads.of(self.kind)
        waits = entry is not None and entry.awaits_admission
        due = [group for group in self.groups if not (waits and group.status.phase in ("", "Pending"))]
        return live < max(group.spec.min_member for group in due) if due else not (live or self.groups)

    @property
    def failure(self) -> Condition | None:
        return next(filter(None, (_failure(part) for _, part in self.parts)), None)


def reports_failure(event: Event) -> bool:
    """Whether a controller says in it that it could not create something for a job."""
    return event.type == "Warning" and bool(_SETUP_FAILED.fullmatch(event.reason))


def stand_in(kind: AnyKind, owner: Object) -> PodGroup:
    """A podgroup as this object would own it, under a name that no real one can have."""
    reference = OwnerReference(kind.api_version, kind.name, owner.name, owner.uid, True)
    return PodGroup(Meta(f"of {ownership.label(kind, owner.name)}", owner.namespace, owner_references=[reference]))


def owners(snapshot: Snapshot, namespace: str | None = None) -> Iterator[tuple[AnyKind, Owner]]:
    """The objects of every kind in the table but Volcano's Job. No namespace means all."""
    for entry in workloads.TABLE:
        for owner in snapshot.all(entry.kind) if entry.is_listed else ():
            if isinstance(owner, Owner) and namespace in (None, owner.metadata.namespace):
                yield entry.kind, owner


def not_running(snapshot: Snapshot, namespace: str | None = None) -> Sequence[Workload]:
    """No namespace means all, which is worked out once."""
    return _not_running(snapshot, namespace) if namespace else snapshot.derived(_not_running)


def _not_running(snapshot: Snapshot, namespace: str | None = None) -> Sequence[Workload]:
    found: dict[tuple[str, str], Workload] = {}
    for kind, part in owners(snapshot, namespace):
        if part.spec.replicas == 0 or (part.phase == "Running" and not _failure(part)) or not _is_wanted(part):
            continue
        link = ownership.owner_of(snapshot, stand_in(kind, part))
        if link and isinstance(link.found, Owner) and _is_wanted(link.found):
            job = found.setdefault(_key(part, link), Workload(link.kind, link.found))
            job.parts.append((kind, part))
    if found:
        _add_members(snapshot, found)
    return list(found.values())


def _add_members(snapshot: Snapshot, found: dict[tuple[str, str], Workload]) -> None:
    spaces, unsure = {namespace for namespace, _ in found}, set[str]()
    siblings: dict[tuple[str, str, str], list[Pod | PodGroup]] = defaultdict(list)
    parts = {kind for entry in workloads.TABLE for kind in entry.parts}
    parents = {kind.name for job in found.values() for kind in _levels(job.kind)}
    members: Sequence[Pod | PodGroup] = (*snapshot.all(POD), *snapshot.all(PODGROUP))
    for member in members:
        meta = member.metadata
        if meta.namespace in spaces and meta.owner_references:
            references = meta.owner_references
            parent = references[0] if len(references) == 1 else member.controller or references[0]
            if parent.kind in parents:
                siblings[meta.namespace, parent.kind, parent.uid or parent.name].append(member)
    for each in siblings.values():
        if not (link := ownership.owner_of(snapshot, each[0])):
            continue
        if job := found.get(_key(each[0], link)):
            is_own = link.found is job.owner  # and not left by an earlier job of this name
            job.pods += (member for member in each if is_own and isinstance(member, Pod))
            job.groups += (member for member in each if is_own and isinstance(member, PodGroup))
        elif not link.found and link.kind in parts and not snapshot.sees(link.kind, each[0].namespace):
            unsure.add(each[0].namespace)
    for (namespace, _), job in found.items():
        entry = workloads.of(job.kind)
        is_indirect = namespace in unsure and entry is not None and bool(entry.parts)
        job.sees_pods = snapshot.sees(POD, namespace) and snapshot.sees(PODGROUP, namespace) and not is_indirect


def _levels(kind: AnyKind) -> set[AnyKind]:
    """The kinds that may directly own a pod of such a job. A Spark driver is a pod that does."""
    entry = workloads.of(kind)
    return {kind, POD}.union(*map(_levels, entry.parts if entry else ()))


def _key(member: Object, link: Link) -> tuple[str, str]:
    return member.namespace, ownership.label(link.kind, link.reference.name)


def _is_wanted(owner: Owner) -> bool:
    return owner.spec.replicas != 0 and not (owner.is_terminating or owner.is_finished)


def _failure(owner: Owner) -> Condition | None:
    for condition in owner.status.conditions:
        if condition.type == REPLICA_FAILURE and condition.status == "True" and POD_REFUSED.fullmatch(condition.reason):
            return condition
    return None

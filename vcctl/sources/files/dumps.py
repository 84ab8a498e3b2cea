"""Whether a kind that a kubectl dump lacks was left out, or has no objects. kubectl prints the same for both."""

from collections.abc import Sequence
from typing import Protocol

from vcctl.objects.kubernetes.core import CONFIG_MAP, PRIORITY_CLASS
from vcctl.objects.kubernetes.deployments import DEPLOYMENT
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.kubernetes.storage import CLAIM, VOLUME
from vcctl.objects.meta import AnyKind, Kind, T
from vcctl.objects.volcano.scheduling import PODGROUP, QUEUE


class Dump(Protocol):
    def __call__(self, kind: Kind[T], owner: str = "") -> Sequence[T]:
        """Its objects. Given the name of an `owner`'s kind, it may leave out those that have none such."""


def is_whole(dump: Dump) -> bool:
    """Whoever saved the scheduler's own settings beside nodes and queues set out to save everything."""
    return any(d.scheduler for d in dump(DEPLOYMENT)) and all(dump(kind) for kind in (CONFIG_MAP, QUEUE, NODE))


def implies(dump: Dump, kind: AnyKind) -> bool:
    """Whether the dump's other objects show that the cluster has some of this kind."""
    if kind == POD:
        return any(group.status.phase == "Running" and group.status.running for group in dump(PODGROUP))
    if kind == VOLUME:
        return any(claim.status.phase == "Bound" for claim in dump(CLAIM))
    if kind == CLAIM:
        return any(volume.persistent_volume_claim for pod in _running(dump) for volume in pod.spec.volumes)
    if kind == PODGROUP:
        return any(pod.group for pod in _running(dump))
    if kind == PRIORITY_CLASS:
        return any(pod.spec.priority_class_name for pod in dump(POD))
    return any(
        owner.kind == kind.name
        and owner.api_version.rpartition("/")[0] == kind.group
        and not (pod.is_finished or pod.is_terminating)
        for pod in dump(POD, kind.name)
        for owner in pod.metadata.owner_references
    )


def _running(dump: Dump) -> list[Pod]:
    return [pod for pod in dump(POD) if pod.status.phase == "Running"]

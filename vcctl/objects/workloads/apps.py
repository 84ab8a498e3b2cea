"""Kubernetes' own controllers that keep pods running."""

from msgspec import field

from vcctl.objects import keys
from vcctl.objects.kubernetes.daemon_sets import DAEMON_SET
from vcctl.objects.kubernetes.deployments import DEPLOYMENT
from vcctl.objects.kubernetes.owners import Owner, OwnerSpec
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import AnyKind, Kind, Part
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.workloads.base import REPLICAS, Consequence, Loss, Role, WorkloadKind, annotation, at, number
from vcctl.objects.workloads.forecast import Forecast

DELETES_CLAIMS = "scaling it down would delete its volume claims"


class ClaimRetention(Part):
    when_scaled: str = ""
    when_deleted: str = ""


class StatefulSetSpec(OwnerSpec):
    persistent_volume_claim_retention_policy: ClaimRetention = field(default_factory=ClaimRetention)


class StatefulSet(Owner):
    spec: StatefulSetSpec = field(default_factory=StatefulSetSpec)


REPLICA_SET = Kind("apps/v1", "ReplicaSet", Owner)
STATEFUL_SET = Kind("apps/v1", "StatefulSet", StatefulSet)


class _Replicated(WorkloadKind):
    ends = False

    def roles(self, manifest: Manifest) -> list[Role]:
        return [Role("", number(manifest, REPLICAS), ("spec", "template"))]

    def leads(self, pod: Pod) -> bool:
        return False

    def evicted(self, loss: Loss) -> Consequence:
        return Consequence("is re-created")


class ReplicaSets(_Replicated):
    kind: AnyKind = REPLICA_SET
    switch = REPLICAS
    scales_down = "any"  # the pods are evicted first, and their unready replacements are then removed before any other
    evicted_under_hold = True


class Deployments(ReplicaSets):
    kind = DEPLOYMENT
    parts = frozenset({REPLICA_SET})
    replaces_pods = True


class StatefulSets(_Replicated):
    kind = STATEFUL_SET
    switch = REPLICAS
    scales_down = "highest"
    evicted_under_hold = keeps_names = replaces_pods = True

    def forecast(self, manifest: Manifest, snapshot: Snapshot) -> Forecast:
        in_turn, wish = (
            at(manifest, ("spec", "podManagementPolicy")) != "Parallel",
            annotation(manifest, keys.MIN_MEMBER),
        )
        if in_turn and wish not in ("", "0", "1"):
            raise ValueError(
                f"it creates one pod at a time, though {keys.MIN_MEMBER} is {wish}; use podManagementPolicy Parallel"
            )
        notes = (
            ["The claims of its volumeClaimTemplates are not checked."]
            if at(manifest, ("spec", "volumeClaimTemplates"))
            else []
        )
        return Forecast(super().forecast(manifest, snapshot).units, notes)

    def obstacle(self, owner: StatefulSet) -> str:
        return DELETES_CLAIMS if owner.spec.persistent_volume_claim_retention_policy.when_scaled == "Delete" else ""


class DaemonSets(_Replicated):
    kind = DAEMON_SET
    replaces_pods, is_listed = True, False


class ReplicationControllers(_Replicated):
    kind = Kind("v1", "ReplicationController", Owner)
    is_listed = False

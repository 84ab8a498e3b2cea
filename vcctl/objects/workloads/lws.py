"""LeaderWorkerSet. Mirrors pkg/controllers/pod_controller.go.

One StatefulSet runs the leaders. Each leader pod owns a further StatefulSet for its workers, which goes with it.
"""

from collections.abc import Sequence

import msgspec
from msgspec import field

from vcctl.objects import keys
from vcctl.objects.integers import Int32
from vcctl.objects.kubernetes.owners import Owner, OwnerSpec
from vcctl.objects.kubernetes.pods import POD, Pod, PodTemplate
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import Kind, Part
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.workloads.apps import DELETES_CLAIMS, STATEFUL_SET, ClaimRetention
from vcctl.objects.workloads.base import (
    REPLICAS,
    Consequence,
    Group,
    Loss,
    Role,
    WorkloadKind,
    annotation,
    at,
    name_of,
    number,
)
from vcctl.objects.workloads.forecast import GANG_SCHEDULING, Forecast, Unit, copies, group_spec, needs

_GROUP, _WORKER = "leaderworkerset.sigs.k8s.io/group-index", "leaderworkerset.sigs.k8s.io/worker-index"
_NAME = "leaderworkerset.sigs.k8s.io/name"
_EXCLUSIVE = [f"leaderworkerset.sigs.k8s.io/{each}exclusive-topology" for each in ("", "subgroup-")]
_TEMPLATE = ("spec", "leaderWorkerTemplate")


class GroupTemplate(Part):
    leader_template: PodTemplate | None = None
    worker_template: PodTemplate | None = None
    size: Int32 = 1
    restart_policy: str = ""
    persistent_volume_claim_retention_policy: ClaimRetention = field(default_factory=ClaimRetention)


class LeaderWorkerSpec(OwnerSpec):
    startup_policy: str = ""
    leader_worker_template: GroupTemplate = field(default_factory=GroupTemplate)


class LeaderWorkerSet(Owner):
    spec: LeaderWorkerSpec = field(default_factory=LeaderWorkerSpec)


class LeaderWorkerSets(WorkloadKind):
    kind = Kind("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", LeaderWorkerSet)
    parts = frozenset({STATEFUL_SET, POD})
    ends = False
    needs_all_pods = True
    switch = REPLICAS
    keeps_names = replaces_pods = True

    def roles(self, manifest: Manifest) -> list[Role]:
        groups, workers = number(manifest, REPLICAS), (*_TEMPLATE, "workerTemplate")
        leader = (*_TEMPLATE, "leaderTemplate")
        return [
            Role("leader", groups, leader if at(manifest, leader) else workers),
            Role("worker", groups * max(number(manifest, (*_TEMPLATE, "size")) - 1, 0), workers),
        ]

    def podgroup(self, manifest: Manifest) -> Group:
        leader_first = at(manifest, ("spec", "startupPolicy")) == "LeaderReady"
        return Group(f"{name_of(manifest)}-0-*", 1 if leader_first else number(manifest, (*_TEMPLATE, "size")))

    def forecast(self, manifest: Manifest, snapshot: Snapshot) -> Forecast:
        if key := next((key for key in _EXCLUSIVE if annotation(manifest, key)), None):
            raise ValueError(f"the placement that {key} asks for is not modelled")
        name, groups = name_of(manifest), copies(number(manifest, REPLICAS))
        sets = [
            msgspec.structs.replace(each, count=each.count // len(groups)).labelled(
                {_NAME: name} | ({_WORKER: "0"} if each.role == "leader" else {})
            )
            for each in self.pod_sets(manifest)
        ]
        spec = group_spec(self.podgroup(manifest).minimum or 1, needs(sets), annotation(manifest, keys.QUEUE_OF_POD))
        units = [
            Unit(f"{name}-{n}", [each.labelled({_GROUP: str(n)}) for each in sets], f"{name}-{n}", spec) for n in groups
        ]
        return Forecast(units, [GANG_SCHEDULING])

    def leads(self, pod: Pod) -> bool:
        if _WORKER in pod.labels:
            return pod.labels[_WORKER] == "0"
        return pod.name.endswith(f"-{pod.labels.get(_GROUP)}")

    def later_pods(self, owner: LeaderWorkerSet, waiting: Sequence[Pod]) -> str:
        has_workers = owner.spec.leader_worker_template.size > 1
        if has_workers and owner.spec.startup_policy == "LeaderReady" and any(map(self.leads, waiting)):
            return "Its workers are created only once their leader is ready, so no nodes can be reserved for them."
        return ""

    def obstacle(self, owner: LeaderWorkerSet) -> str:
        claims = owner.spec.leader_worker_template.persistent_volume_claim_retention_policy
        return DELETES_CLAIMS if "Delete" in (claims.when_scaled, claims.when_deleted) else ""

    def evicted(self, loss: Loss) -> Consequence:
        template: GroupTemplate = loss.owner.spec.leader_worker_template if loss.owner else GroupTemplate()
        alone = template.restart_policy in ("None", "Default")
        if not (groups := {pod.labels.get(_GROUP) for pod in loss.pods if self.leads(pod) or not alone}):
            return Consequence("is re-created")
        text, peers = "its leader and workers are all re-created", loss.others
        result = Consequence(text, also=[pod for pod in peers if pod.labels.get(_GROUP) in groups])
        if template.persistent_volume_claim_retention_policy.when_deleted == "Delete":
            result.text, result.deletes_claims = f"{text}, which deletes the workers' volume claims", True
        result.unread = None if loss.owner else self.kind
        return result

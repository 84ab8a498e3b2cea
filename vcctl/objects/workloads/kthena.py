"""Kthena's ModelServing. Mirrors pkg/model-serving-controller."""

import msgspec
from msgspec import field

from vcctl.objects import keys
from vcctl.objects.integers import Int32
from vcctl.objects.kubernetes.owners import Owner, OwnerSpec
from vcctl.objects.kubernetes.pods import Pod, PodTemplate
from vcctl.objects.kubernetes.selectors import LabelSelector
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import Kind, Part
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import NetworkTopology, SubGroupPolicy
from vcctl.objects.workloads.base import (
    REPLICAS,
    Consequence,
    Group,
    Loss,
    Path,
    Role,
    WorkloadKind,
    annotation,
    at,
    entries,
    name_of,
    number,
)
from vcctl.objects.workloads.forecast import VOLCANO, Forecast, PodSet, Unit, copies, group_spec, needs, size

_GROUP, _ROLE, _ROLE_ID, _ENTRY = (
    f"modelserving.volcano.sh/{key}" for key in ("group-name", "role", "role-id", "entry")
)
_NAME = "modelserving.volcano.sh/name"
_ROLES = ("spec", "template", "roles")


class ServingRole(Part):
    name: str = ""
    replicas: Int32 | None = None
    worker_replicas: Int32 = 0
    entry_template: PodTemplate | None = None
    worker_template: PodTemplate | None = None


class ServingGroup(Part):
    roles: list[ServingRole] = []


class ModelServingSpec(OwnerSpec):
    scheduler_name: str = ""
    template: ServingGroup | None = None
    recovery_policy: str = ""


class ModelServing(Owner):
    spec: ModelServingSpec = field(default_factory=ModelServingSpec)


class ModelServings(WorkloadKind):
    kind = Kind("workload.serving.volcano.sh/v1alpha1", "ModelServing", ModelServing)
    ends = False
    switch = REPLICAS
    keeps_names = replaces_pods = True

    def roles(self, manifest: Manifest) -> list[Role]:
        found = []
        for role in entries(manifest, _ROLES):
            name, copies = _name(manifest, role), number(manifest, REPLICAS) * number(manifest, (*role, "replicas"))
            found.append(Role(name, copies, (*role, "entryTemplate")))
            if workers := number(manifest, (*role, "workerReplicas"), 0):
                found.append(Role(f"{name}-worker", copies * workers, (*role, "workerTemplate")))
        return found

    def podgroup(self, manifest: Manifest) -> Group:
        minimum, fewest = 0, ("spec", "template", "gangPolicy", "minRoleReplicas")
        for role in entries(manifest, _ROLES):
            copies = number(manifest, (*fewest, _name(manifest, role)), number(manifest, (*role, "replicas")))
            minimum += copies * (1 + number(manifest, (*role, "workerReplicas"), 0))
        return Group(f"{name_of(manifest)}-0", minimum)

    def forecast(self, manifest: Manifest, snapshot: Snapshot) -> Forecast:
        name, scheduler = name_of(manifest), str(at(manifest, ("spec", "schedulerName"), VOLCANO))
        whole, of_role = (_topology(manifest, key) for key in ("groupPolicy", "rolePolicy"))
        sets, least, policies = list[PodSet](), list[PodSet](), list[SubGroupPolicy]()
        for role in entries(manifest, _ROLES):
            own, count = _name(manifest, role), number(manifest, (*role, "replicas"))
            fewest = min(count, number(manifest, ("spec", "template", "gangPolicy", "minRoleReplicas", own), count))
            labels, workers = {_NAME: name, _ROLE: own}, number(manifest, (*role, "workerReplicas"), 0)
            one = [Role("0", 1, (*role, "entryTemplate")).pods(manifest).labelled({_ENTRY: "true"})]
            one += [Role("worker", workers, (*role, "workerTemplate")).pods(manifest)] if workers else []
            for index in copies(count):
                for each in one:
                    each = each.labelled(labels | {_ROLE_ID: f"{own}-{index}"}).having(scheduler_name=scheduler)
                    sets.append(msgspec.structs.replace(each, role=f"{own}-{index}-{each.role}"))
            least += one * fewest
            policies.append(SubGroupPolicy(own, LabelSelector(labels), [_ROLE_ID], size(one), fewest, of_role))
        queue = annotation(manifest, keys.QUEUE_OF_POD)
        spec = group_spec(
            size(least), needs(least, limits=False), queue, network_topology=whole, sub_group_policy=policies
        )
        groups = (f"{name}-{index}" for index in copies(number(manifest, REPLICAS)))
        return Forecast(
            [Unit(group, [each.labelled({_GROUP: group}) for each in sets], group, spec) for group in groups]
        )

    def role(self, pod: Pod) -> str:
        return pod.labels.get(_ROLE, pod.role)

    def leads(self, pod: Pod) -> bool:
        return pod.labels.get(_ENTRY) == "true"

    def evicted(self, loss: Loss) -> Consequence:
        match loss.owner.spec.recovery_policy if loss.owner else "ServingGroupRecreate":
            case "None":
                return Consequence("is re-created")
            case "ServingGroupRecreate":
                return Consequence("its whole serving group is re-created", also=loss.sharing(_group))
        peers = loss.sharing(lambda pod: (_group(pod), pod.labels.get(_ROLE), pod.labels.get(_ROLE_ID)))
        return Consequence("its role's entry pod and workers are all re-created", also=peers)


def _group(pod: Pod) -> str:
    return pod.labels.get(_GROUP, pod.group)


def _name(manifest: Manifest, role: Path) -> str:
    return str(at(manifest, (*role, "name"), ""))


def _topology(manifest: Manifest, policy: str) -> NetworkTopology | None:
    found = at(manifest, ("spec", "template", "networkTopology", policy))
    return None if found is None else msgspec.convert(found, NetworkTopology)

"""Kthena's ModelServing. Mirrors pkg/model-serving-controller."""

from msgspec import field

from vcctl.objects.kubernetes.owners import Owner, OwnerSpec
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import Kind
from vcctl.objects.workloads.base import (
    REPLICAS,
    Consequence,
    Group,
    Loss,
    Path,
    Role,
    WorkloadKind,
    at,
    entries,
    name_of,
    number,
)

_GROUP, _ROLE, _ROLE_ID, _ENTRY = (
    f"modelserving.volcano.sh/{key}" for key in ("group-name", "role", "role-id", "entry")
)
_ROLES = ("spec", "template", "roles")


class ModelServingSpec(OwnerSpec):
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

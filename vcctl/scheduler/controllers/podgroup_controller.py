"""The podgroup of pods that name none. Mirrors pkg/controllers/podgroup/pg_controller_handler.go."""

from msgspec.structs import replace

from vcctl.objects import clock, keys, ownership, quantity
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.meta import Meta, OwnerReference
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import NetworkTopology, PodGroup, PodGroupSpec
from vcctl.scheduler.controllers import admission


def implied_group(pod: Pod) -> str:
    """The podgroup that the podgroup controller gives a pod that names none."""
    owner = pod.controller
    return f"podgroup-{(owner.uid or owner.name) if owner else (pod.uid or pod.name)}"


def podgroup_for_pod(snapshot: Snapshot, pod: Pod) -> PodGroup:
    link = next(ownership.chain(snapshot, pod), None)
    wish = link.found.annotations.get(keys.MIN_MEMBER, "") if link and link.found else ""
    minimum = int(wish) if wish.isdecimal() and len(wish) < 10 else 1
    owner = pod.controller or OwnerReference("v1", "Pod", pod.name, pod.uid, True)
    meta = Meta(implied_group(pod), pod.namespace, creation_timestamp=clock.stamp(snapshot.now))
    spec = PodGroupSpec(
        min_member=minimum,
        min_resources=quantity.rendered(quantity.add({}, admission.quota_usage(pod.spec), minimum)),
        queue=pod.annotations.get(keys.QUEUE_OF_POD, "default"),
        priority_class_name=pod.spec.priority_class_name,
        network_topology=_topology_of(pod),
    )
    return PodGroup(replace(meta, owner_references=[owner]), spec)


def _topology_of(pod: Pod) -> NetworkTopology | None:
    mode, tier = (pod.annotations.get(f"volcano.sh/network-topology-{key}") for key in ("mode", "highest-tier"))
    if mode is None and tier is None:
        return None
    highest = int(tier) if tier and tier.isdecimal() and len(tier) < 10 else None
    return NetworkTopology("soft" if (mode or "").lower() == "soft" else "hard", highest)

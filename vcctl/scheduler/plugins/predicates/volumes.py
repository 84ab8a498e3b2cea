"""How a pod's claims narrow its nodes."""

from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.kubernetes.selectors import Requirement
from vcctl.objects.kubernetes.storage import CLAIM, CSI_NODE, STORAGE_CLASS, VOLUME, Claim, PersistentVolume
from vcctl.objects.quantity import UNIT, Amounts
from vcctl.objects.snapshot import Snapshot
from vcctl.scheduler.api import filters
from vcctl.scheduler.api.filters import ATTACHED, Reach
from vcctl.scheduler.api.node_table import Mask, NodeTable

_ZONES = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")
_SELECTED_NODE = "volume.kubernetes.io/selected-node"


def attach_limits(snapshot: Snapshot) -> dict[str, dict[str, int]]:
    """By pseudo-resource and node, how many volumes of a driver can be attached."""
    limits: dict[str, dict[str, int]] = {}
    for node in snapshot.all(CSI_NODE):
        for driver in node.spec.drivers:
            if driver.allocatable.count is not None:
                limits.setdefault(ATTACHED + driver.name, {})[node.name] = driver.allocatable.count * UNIT
    return limits


def attachments(snapshot: Snapshot, pod: Pod) -> Amounts:
    counts: Amounts = {}
    for name in filters.claims(pod):
        if claim := snapshot.get(CLAIM, name, pod.namespace):
            volume = snapshot.get(VOLUME, claim.spec.volume_name)
            store = snapshot.get(STORAGE_CLASS, claim.spec.storage_class_name or "")
            driver = volume.spec.csi.driver if volume and volume.spec.csi else store.provisioner if store else ""
            counts[ATTACHED + driver] = counts.get(ATTACHED + driver, 0) + UNIT
    return counts


def reach(snapshot: Snapshot, node_table: NodeTable, pod: Pod) -> Reach:
    result = Reach(node_table.everywhere)
    for name in filters.claims(pod):
        claim = snapshot.get(CLAIM, name, pod.namespace)
        if claim is None and not snapshot.sees(CLAIM, pod.namespace):
            result.doubt = "Its claims could not be read."
        elif claim is None or claim.is_terminating:
            result.faults.append(("pvc-missing", name))
        elif not claim.spec.volume_name or claim.status.phase != "Bound":
            _unbound(snapshot, node_table, claim, result)
        elif volume := snapshot.get(VOLUME, claim.spec.volume_name):
            result.nodes = result.nodes & _near(node_table, volume)
        elif not snapshot.sees(VOLUME):
            result.doubt = "The volumes behind its claims could not be read, and they may be tied to a zone."
    return result


def _unbound(snapshot: Snapshot, node_table: NodeTable, claim: Claim, result: Reach) -> None:
    name = claim.spec.storage_class_name or ""
    store = snapshot.get(STORAGE_CLASS, name)
    if name and not store and not snapshot.sees(STORAGE_CLASS):
        result.doubt = "Storage classes could not be read, so it is not known when its claim binds."
    elif not store or store.volume_binding_mode != "WaitForFirstConsumer" or claim.spec.volume_name:
        result.faults.append(("pvc-unbound", claim.name))
    elif node := claim.annotations.get(_SELECTED_NODE):
        result.nodes = result.nodes & node_table.meeting([Requirement("metadata.name", "In", [node])])
    elif store.provisioner == "kubernetes.io/no-provisioner":
        spare = node_table.nowhere
        for volume in snapshot.all(VOLUME):
            if volume.spec.storage_class_name == name and volume.status.phase == "Available":
                spare = spare | _near(node_table, volume)
        if spare.any() or not snapshot.sees(VOLUME):
            result.nodes = result.nodes & spare if spare.any() else result.nodes
            result.doubt = f"Whether a spare volume suits claim {claim.name} is not modelled."
        else:
            result.faults.append(("pvc-unbound", claim.name))
    elif store.allowed_topologies:
        allowed = node_table.nowhere
        for term in store.allowed_topologies:
            allowed = allowed | node_table.meeting(
                [Requirement(r.key, "In", r.values) for r in term.match_label_expressions]
            )
        result.nodes = result.nodes & allowed


def _near(node_table: NodeTable, volume: PersistentVolume) -> Mask:
    required = volume.spec.node_affinity.required
    nodes = node_table.selected(required) if required else node_table.everywhere
    zones = [Requirement(key, "In", volume.labels[key].split("__")) for key in _ZONES if key in volume.labels]
    if zones:
        nodes = nodes & (
            node_table.meeting(zones) | node_table.meeting([Requirement(key, "DoesNotExist") for key in _ZONES])
        )
    return nodes

"""What each release of Volcano makes of vGPU and vNPU nodes: whose cards it reads, and which resources it skips."""

from msgspec.structs import replace

from vcctl.objects.integrations import device_settings, gpu_marks
from vcctl.objects.integrations.device_settings import VGPU_DEFAULTS, Settings
from vcctl.objects.kubernetes.nodes import NODE, Node
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.scheduler.api.devices import mig
from vcctl.scheduler.api.devices.ledger import VGPU, Share, SharedGpuNode
from vcctl.scheduler.releases import Release, has

PERCENTAGE = "volcano.sh/vgpu-memory-percentage"
_BUILT_IN = replace(VGPU_DEFAULTS, resource_memory_percentage_name=PERCENTAGE)


def names(snapshot: Snapshot, release: Release) -> Settings:
    """The resources by which a pod asks for a share."""
    return snapshot.derived(device_settings.vgpu) if has(release, "vgpu-names-from-config") else _BUILT_IN


def skipped(snapshot: Snapshot, release: Release, *, ascend: bool) -> frozenset[str]:
    """Resources that Volcano drops from every request, so that no node, queue or gate counts them."""
    found = set[str]()
    if not has(release, "counts-vgpu-memory"):
        found |= {VGPU_DEFAULTS.resource_memory_name, VGPU_DEFAULTS.resource_core_name, PERCENTAGE}
    for chip in _ascend_chips(snapshot) if ascend and has(release, "ascend-vnpu") else ():
        found.add(chip.resource_memory_name)
        if has(release, "skips-ascend-cores"):
            found.add(f"{chip.resource_name}-core")
    return frozenset(found)


def _ascend_chips(snapshot: Snapshot) -> set[device_settings.Chip]:
    """The configured chips that some node registers. If the ConfigMap is not at hand, the scheduler's words decide."""
    configured, is_certain = device_settings.vnpus(snapshot)
    chips = set()
    for node in snapshot.all(NODE):
        for key in node.annotations:
            if key.startswith(gpu_marks.ASCEND_REGISTER):
                word = key.removeprefix(gpu_marks.ASCEND_REGISTER)
                chip = configured.get(word) or (None if is_certain else device_settings.usual_chip(word))
                if chip and node.allocatable.get(chip.resource_name):
                    chips.add(chip)
    return {chip for chip in chips if chip.common_word in configured or not said(snapshot, chip.resource_memory_name)}


def unread(snapshot: Snapshot, release: Release, node: Node, shared: SharedGpuNode | None) -> str:
    """Why the scheduler sees no vGPU cards on the node; empty if it does."""
    if shared is None or shared.sharing != VGPU or shared.cards == []:
        return "no vGPU device plugin has registered its cards"
    if has(release, "vgpu-modes") and not all(card.mode for card in shared.cards or ()):
        return "its vGPU device plugin is older than Volcano v1.12, which rejects that list of cards"
    if has(release, "vgpu-without-handshake") and not has(release, "vgpu-handshake-again"):
        needed = VGPU_DEFAULTS.resource_count_name, VGPU_DEFAULTS.resource_memory_name, VGPU_DEFAULTS.resource_core_name
        return next((f"it offers no {resource}" for resource in needed if not node.allocatable.get(resource)), "")
    handshake = node.annotations.get(gpu_marks.VGPU_HANDSHAKE)
    if handshake is None and snapshot.derived(_shows_handshakes):
        return f"its vGPU device plugin does not write {gpu_marks.VGPU_HANDSHAKE}, which this Volcano needs"
    return "its vGPU device plugin has stopped answering the scheduler" if "Deleted" in (handshake or "") else ""


def _shows_handshakes(snapshot: Snapshot) -> bool:
    """Snapshots of vcctl 0.2.0 left the annotation out, so in a file its absence alone proves nothing."""
    is_kept = any(gpu_marks.VGPU_HANDSHAKE in node.annotations for node in snapshot.all(NODE))
    return snapshot.is_live or is_kept or said(snapshot, "not initialized with device")


def said(snapshot: Snapshot, words: str) -> bool:
    """Whether the scheduler wrote this of a waiting pod or a podgroup."""
    conditions = [c for pod in snapshot.all(POD) if not pod.node for c in pod.status.conditions]
    messages = [c.message for c in conditions]
    messages += (c.message for group in snapshot.all(PODGROUP) for c in group.status.conditions)
    return any(words in message for message in messages)


def as_read(shared: SharedGpuNode, settings: Settings, release: Release) -> SharedGpuNode:
    """The node with the mode that the scheduler gives it: its last card's, and MIG only if that has a geometry."""
    if not shared.cards:
        return shared
    last = shared.cards[-1]
    wants_mig = last.mode == "mig" and has(release, "vgpu-modes")
    is_mig = wants_mig and bool(settings.geometries(last.model))
    cards = [
        replace(card, mode="mig", geometries=settings.geometries(card.model))
        if is_mig
        else replace(card, mode=gpu_marks.CORE_MODE, lacks_geometry=wants_mig)
        for card in shared.cards
    ]
    factor = max(settings.gpu_memory_factor, 1) if has(release, "mig-memory-factor") else 1
    geometries = {card.id: card.geometries for card in cards}

    def charged(share: Share) -> Share:
        """The whole instance, though the record has only what was asked for."""
        found = mig.instance_at(geometries.get(share.card, ()), share.instance)
        return replace(share, memory=found[1].memory // factor * shared.block) if found else share

    shares = list(map(charged, shared.shares))
    if has(release, "vgpu-charges-pod-once") or has(release, "vgpu-charged-pod-once"):
        shares = list({(share.pod.key, share.card): share for share in reversed(shares)}.values())
    return replace(shared, cards=cards, shares=shares, mig_factor=factor)

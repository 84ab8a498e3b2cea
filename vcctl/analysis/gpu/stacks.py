"""A node's cards and their holders under each kind of sharing, brought to one shape.

A plain device plugin publishes only a count, and a pod does not say which card it got. So such cards have no name
unless an exporter gives them one, and holders that no exporter places are dealt out so that the counts come right.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import cycle

import msgspec
from msgspec import Struct

from vcctl.objects import accelerators, quantity
from vcctl.objects.integrations.readings import FATAL_XIDS, READING, CardReading
from vcctl.objects.kubernetes import dra
from vcctl.objects.kubernetes.dra import DEVICE_CLAIM, SLICE, TAINT_RULE, DeviceId, Traits
from vcctl.objects.kubernetes.nodes import Node
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.quantity import UNIT
from vcctl.objects.snapshot import Snapshot
from vcctl.scheduler.api.devices.ledger import MIB, MOST_CARDS, Card, Share, SharedGpuNode
from vcctl.sentences import Text

NONE, TIME_SLICING, MPS, MIG, DRA = "none", "time-slicing", "mps", "mig", "dra"
_MOST_UNITS = 100_000
_MOST_WHOLE = 20
"""No server holds more NVIDIA cards."""
_MODEL_LABELS = (
    *("nvidia.com/gpu.product", "amd.com/gpu.product-name", "gpu.intel.com/product"),
    *("cloud.google.com/gke-accelerator", "cloud.google.com/gke-tpu-accelerator", "k8s.amazonaws.com/accelerator"),
    *("node.koordinator.sh/gpu-model", "node.kubernetes.io/npu.chip.name"),
)


class GpuDevice(Struct, gc=False):
    """A card or MIG instance, with its holders and what exporters say of it."""

    card: Card
    shares: list[Share] = []
    reading: CardReading | None = None
    certain: bool = True
    """False where holders were dealt out, so that they may really be on another of the node's cards."""

    @property
    def fatal_xid(self) -> int | None:
        return self.reading.xid if self.reading and self.reading.xid in FATAL_XIDS else None

    @property
    def is_reported_broken(self) -> bool:
        return bool(self.fatal_xid or (self.reading and self.reading.healthy is False))

    @property
    def healthy(self) -> bool | None:
        return False if self.is_reported_broken else self.card.healthy


class Fitting(Struct, kw_only=True):
    """What is fitted in one node."""

    sharing: str
    devices: list[GpuDevice]
    cards: int | None
    """Physical cards, where that can be told."""
    resources: tuple[str, ...] = ()
    """What the node advertises for them."""
    model: str = ""
    counted: bool = True
    """False if the devices do not stand for all that is advertised."""
    most_usable: int | None = None
    """A bound on whole cards, where some are unhealthy and nothing says which."""
    unhealthy: int = 0
    """How many those are."""
    problems: Sequence[Text] = ()


def readings(snapshot: Snapshot) -> Mapping[str, list[CardReading]]:
    """By node. Where two exporters report a card, each fills in what the other lacks."""
    merged: dict[str, dict[tuple[str, str], CardReading]] = defaultdict(dict)
    for reading in sorted(snapshot.all(READING), key=lambda reading: reading.exporter):
        for card in reading.cards:
            if first := merged[reading.node].get((card.uuid, card.instance)):
                known = {k: v for k, v in msgspec.structs.asdict(first).items() if v is not None and v != ""}
                card = msgspec.structs.replace(card, **known | {"uses": card.uses + first.uses})
            merged[reading.node][card.uuid, card.instance] = card
    return {node: sorted(cards.values(), key=lambda c: (c.index or 0, c.uuid)) for node, cards in merged.items()}


def shared(shared_node: SharedGpuNode, pods: Sequence[Pod], read: Sequence[CardReading]) -> Fitting:
    """Under HAMi, Volcano vGPU or gpu-share, which keep a record of who is on which card. `pods` should be in it."""
    # A MIG instance's temperature and faults are its card's. Its memory and use are not.
    unmeasured = dict.fromkeys(("memory_bytes", "memory_used_bytes", "utilization_percent"))
    instances = [msgspec.structs.replace(each, **unmeasured) for each in read if each.instance]
    whole = [each for each in read if not each.instance]
    by_id = {key: each for each in instances + whole for key in (str(each.index), each.uuid)}
    devices = {card.id: GpuDevice(card, [], by_id.get(card.id)) for card in shared_node.cards or ()}
    strays = set()
    for share in shared_node.shares:
        if share.card in devices:
            devices[share.card].shares.append(share)
        elif shared_node.cards is not None:
            strays.add(f"pod {share.pod.namespace}/{share.pod.name} holds a card that the node no longer lists")
    problems = list(shared_node.problems)
    recorded = {share.pod.key for share in shared_node.shares}
    if not problems and any(pod.requests.get(shared_node.resource) and pod.key not in recorded for pod in pods):
        problems.append("a pod was bound with no card assigned, so it is not known which cards are free")
    for gpu in devices.values():
        gpu.certain = not problems
        if gpu.reading and not gpu.card.uuid:
            gpu.card = msgspec.structs.replace(gpu.card, uuid=gpu.reading.uuid, model=gpu.reading.model)
    return Fitting(
        sharing=shared_node.sharing,
        devices=list(devices.values()),
        cards=None if shared_node.cards is None else len(devices),
        resources=(shared_node.resource,),
        counted=shared_node.cards is not None and not problems,
        problems=[*problems, *sorted(strays)],
    )


def asked(pod: Pod, resource: str) -> list[tuple[str, int]]:
    """Containers and how many units each holds. An init container's are reused, so it holds only what is left over."""
    total = pod.requests.get(resource, 0) // UNIT
    if len(pod.spec.containers) == 1 and not pod.spec.init_containers:
        return [(pod.spec.containers[0].name, total)] if total else []
    held = []
    for container in pod.spec.containers + sorted(pod.spec.init_containers, key=lambda c: not c.is_sidecar):
        if count := min(quantity.parse(container.resources.effective.get(resource, 0)) // UNIT, total):
            held.append((container.name, count))
            total -= count
    return held


def counted(node: Node, pods: Sequence[Pod], read: Sequence[CardReading]) -> Fitting | None:
    """Under a device plugin: whole cards, time-slices, MPS clients or MIG instances."""
    resources = [resource for resource in accelerators.advertised(node.capacity) if node.capacity[resource] >= UNIT]
    if not resources:
        return None
    fitting = Fitting(sharing=NONE, devices=[], cards=0, resources=tuple(resources), model=model_of(node))
    partitioned = {each.uuid for each in read if each.instance}
    unplaced = [each for each in read if each.uuid not in partitioned]
    for resource in resources:
        units, replicas, profile = node.capacity[resource] // UNIT, _replicas(node, resource), _profile(node, resource)
        if replicas == 1 and not profile and units > _MOST_WHOLE and unplaced and units % len(unplaced) == 0:
            replicas = units // len(unplaced)  # sliced, with no labels to say so
        if replicas != 1 and fitting.sharing != MIG:
            fitting.sharing = MPS if node.labels.get("nvidia.com/gpu.sharing-strategy") == MPS else TIME_SLICING
        fitting.sharing = MIG if profile else fitting.sharing
        if replicas is None or not 0 < units // replicas <= MOST_CARDS or units > _MOST_UNITS:
            fitting.counted = False
            continue
        named = [each for each in read if each.profile == profile] if profile else unplaced
        # Which of the reported cards belong to this resource can be told only if they all do.
        rivals = any(other != resource and _profile(node, other) == profile for other in resources)
        named = named if len(named) <= units // replicas and not rivals else []
        devices = _seats(node, resource, units // replicas, replicas, profile, named)
        holders = [(pod, *each) for pod in pods if resource in pod.requests for each in asked(pod, resource)]
        _deal(devices, holders, replicas)
        sound = node.allocatable.get(resource, 0) // UNIT // replicas
        unpinned = _mark_unhealthy(devices, len(devices) - sound)
        fitting.unhealthy += unpinned
        if unpinned and not profile:
            fitting.most_usable = max(sound - sum(bool(gpu.shares) for gpu in devices), 0)
        fitting.devices += devices
    fitting.cards = _physical(node, fitting)
    return fitting


def is_sliced(node: Node) -> bool:
    """Whether a unit of what NVIDIA's plugin advertises is less than a card."""
    return any(_profile(node, r) or _replicas(node, r) != 1 for r in accelerators.advertised(node.capacity))


def model_of(node: Node) -> str:
    model = next((node.labels[key] for key in _MODEL_LABELS if key in node.labels), "")
    return model.removesuffix("-SHARED").partition("-MIG-")[0]


def _label(node: Node, key: str) -> int:
    text = node.labels.get(key, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else 0


def _profile(node: Node, resource: str) -> str:
    """Under the single strategy `nvidia.com/gpu` itself counts MIG instances."""
    if resource.startswith("nvidia.com/mig-"):
        return resource.removeprefix("nvidia.com/mig-").removesuffix(".shared")
    if not resource.startswith("nvidia.com/gpu"):
        return ""
    profile = node.labels.get("nvidia.com/gpu.product", "").removesuffix("-SHARED").partition("-MIG-")[2]
    return "" if profile == "INVALID" else profile or node.labels.get("cloud.google.com/gke-gpu-partition-size", "")


def _replicas(node: Node, resource: str) -> int | None:
    """How many units stand for one card or instance; None if it is shared and nothing says how far."""
    if not resource.startswith("nvidia.com/"):
        return 1
    if node.capacity.get(f"{resource}.shared"):
        return 1  # the shared cards go by the other name
    base, units = resource.removesuffix(".shared"), node.capacity[resource] // UNIT
    if stated := _label(node, f"{base}.replicas") or _label(node, "cloud.google.com/gke-max-shared-clients-per-gpu"):
        return stated
    count = _label(node, f"{base}.count")
    if 0 < count < units and units % count == 0:
        return units // count
    return None if base != resource or node.labels.get(f"{base}.product", "").endswith("-SHARED") else 1


def _seats(
    node: Node, resource: str, count: int, replicas: int, profile: str, named: Sequence[CardReading]
) -> list[GpuDevice]:
    memory = _label(node, f"{resource.removesuffix('.shared')}.memory") * MIB or None
    model = model_of(node)
    devices = [
        GpuDevice(
            Card(
                id=f"{each.uuid}/{each.instance}".rstrip("/"),
                uuid=each.uuid,
                index=each.index,
                model=model or each.model,
                memory=memory or each.memory_bytes,
                slots=replicas,
                profile=profile,
            ),
            [],
            each,
        )
        for each in named
    ]
    unnamed = Card(id=resource, model=model, memory=memory, slots=replicas, profile=profile)
    return devices + [GpuDevice(unnamed, []) for _ in range(count - len(named))]


def _deal(devices: Sequence[GpuDevice], holders: Sequence[tuple[Pod, str, int]], replicas: int) -> None:
    """Time-slices go to the emptiest card first, as the plugin hands them out, so a card that seems free is free."""
    named: dict[tuple[str, str, str], list[GpuDevice]] = defaultdict(list)
    for gpu in devices:
        for use in gpu.reading.uses if gpu.reading else ():
            named[use.namespace, use.pod, use.container].append(gpu)
    rest: list[tuple[Pod, str]] = []
    for pod, container, count in holders:
        mine = [gpu for gpu in named.get((*pod.key, container), ()) if len(gpu.shares) < replicas][:count]
        for gpu in mine:
            gpu.shares.append(Share(pod, container, gpu.card.id))
        rest += [(pod, container)] * min(count - len(mine), len(devices) * replicas)
    if not rest:
        return
    open_seats = [gpu for gpu in devices if len(gpu.shares) < replicas] or list(devices)
    open_seats.sort(key=lambda gpu: (len(gpu.shares), gpu.reading is not None, gpu.is_reported_broken))
    alike = replicas == 1 and not any(gpu.reading for gpu in open_seats)
    forced = len(open_seats) == 1 or _fills(rest, open_seats, replicas)
    for gpu in open_seats:
        gpu.certain = alike or forced
    for (pod, container), gpu in zip(rest, cycle(open_seats)):
        gpu.shares.append(Share(pod, container, gpu.card.id))


def _fills(rest: Sequence[tuple[Pod, str]], devices: Sequence[GpuDevice], replicas: int) -> bool:
    """Whether one container takes all the room that is left."""
    room = sum(replicas - len(gpu.shares) for gpu in devices)
    return len(rest) >= room and len({(pod.key, container) for pod, container in rest}) == 1


def _mark_unhealthy(devices: Sequence[GpuDevice], count: int) -> int:
    """The plugin says only how many are unhealthy. Returns how many cannot be pinned on particular devices."""
    count -= sum(gpu.is_reported_broken for gpu in devices)
    if count <= 0:
        return 0
    sound = [gpu for gpu in devices if not gpu.is_reported_broken]
    # An exporter leaves out a card that it cannot read.
    suspects = (
        sound if count >= len(sound) else sorted((s for s in sound if not s.reading), key=lambda s: len(s.shares))
    )
    pinned = len(suspects) >= count
    for gpu in suspects[:count] if pinned else sound:
        gpu.card = msgspec.structs.replace(gpu.card, healthy=False if pinned else None)
    return 0 if pinned else count


def _physical(node: Node, fitting: Fitting) -> int | None:
    if fitting.sharing != MIG:
        return len(fitting.devices) if fitting.counted else None
    whole, stated = sum(not gpu.card.profile for gpu in fitting.devices), _label(node, "nvidia.com/gpu.count")
    if stated > whole and not _profile(node, "nvidia.com/gpu"):
        return stated
    parents = {gpu.card.uuid for gpu in fitting.devices if gpu.card.profile}
    return whole + len(parents) if fitting.counted and None not in parents else None


def claimed(snapshot: Snapshot) -> Mapping[str, Fitting]:
    """By node, the GPUs that DRA drivers publish. A partition of a card that is itself listed counts for the card."""
    published: dict[str, list[tuple[DeviceId, Traits]]] = defaultdict(list)
    for each in dra.current(snapshot.all(SLICE)):
        if dra.is_gpu_driver(each.spec.driver) and each.spec.node_name:
            published[each.spec.node_name] += each.devices(snapshot.all(TAINT_RULE))
    fittings, places = {}, dict[DeviceId, tuple[GpuDevice, Traits]]()
    for node, devices in published.items():
        read = {each.uuid: each for each in snapshot.derived(readings).get(node, ()) if not each.instance}
        by_name, parents = dict[str, GpuDevice](), set[str]()
        for device, traits in sorted(devices, key=lambda pair: pair[1].text("type") in ("mig", "vfio")):
            uuid, parent = traits.text("uuid"), traits.text("parentUUID")
            if (gpu := by_name.get(parent or uuid)) is None:
                gpu = by_name[uuid or "/".join(device)] = GpuDevice(_device(device, traits), [], read.get(uuid))
            places[device] = gpu, traits
            parents.add(parent or uuid or gpu.card.id)
        fittings[node] = Fitting(sharing=DRA, devices=list(by_name.values()), cards=len(parents))
    for claim in snapshot.all(DEVICE_CLAIM) if places else ():
        for result in claim.held:
            if result.id in places:
                gpu, traits = places[result.id]
                whole = traits.text("type") != "mig" or gpu.card.profile
                memory = result.consumed("memory") or (None if whole else traits.amount("memory"))
                for position, (pod, container) in enumerate(_consumers(snapshot, claim)):
                    amounts = (memory, result.consumed("cores")) if position == 0 or memory is None else (0, 0)
                    gpu.shares.append(Share(pod, container, gpu.card.id, *amounts))
    return fittings


def _device(device: DeviceId, traits: Traits) -> Card:
    index = traits.attributes.get("index")
    return Card(
        id="/".join(device),
        uuid=traits.text("uuid") or None,
        index=index.number if index else None,
        model=traits.text("productName"),
        memory=traits.amount("memory"),
        cores=traits.amount("cores") or 100,
        slots=None if traits.allow_multiple_allocations else 1,
        healthy=not any(taint.key.startswith(device[0]) for taint in traits.barring),
        cordoned=any(not taint.key.startswith(device[0]) for taint in traits.barring),
        profile=traits.text("profile") if traits.text("type") == "mig" else "",
    )


def _consumers(snapshot: Snapshot, claim: dra.DeviceClaim) -> list[tuple[Pod, str]]:
    """A claim holds its devices even if none of its pods can be found; it then stands in for them."""
    pods = [snapshot.get(POD, user.name, claim.namespace) for user in claim.status.reserved_for]
    found = [(pod, pod.spec.containers[0].name if len(pod.spec.containers) == 1 else "") for pod in pods if pod]
    return found or [(Pod(msgspec.structs.replace(claim.metadata, name=f"resourceclaim/{claim.name}")), "")]

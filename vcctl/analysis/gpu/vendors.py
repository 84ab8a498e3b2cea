"""Cards that are divided by others than NVIDIA's plugins: by Koordinator, under HAMi, or by the vendor's own plugin."""

from collections.abc import Sequence
from fractions import Fraction
from math import ceil

import msgspec

from vcctl.analysis.gpu import stacks
from vcctl.analysis.gpu.stacks import Fitting, GpuDevice
from vcctl.objects import accelerators
from vcctl.objects.accelerators import AMD_PARTITIONS, NPU_CORE, Accelerator, Role
from vcctl.objects.integrations import gpu_marks
from vcctl.objects.integrations.gpu_marks import Registered
from vcctl.objects.integrations.readings import CardReading
from vcctl.objects.kubernetes.nodes import Node
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.quantity import UNIT
from vcctl.objects.resources import is_gpu
from vcctl.scheduler.api.devices import ledger
from vcctl.scheduler.api.devices.ledger import HAMI, MIB, MOST_CARDS, Card, Share, SharedGpuNode

PARTITION, SHARED = "partition", "shared"
_AMD_GPU, _AMD_MODE = "amd.com/gpu", "amd.com/compute-memory-partition"
_AMD_DIES = {"MI300A": 6, "MI308X": 4}
_EACH_SLOT = ("cambricon", "metax")
"""Families whose compute a pod asks for on each of its cards. For the others it asks for the sum."""


def divided(node: Node, pods: Sequence[Pod], read: Sequence[CardReading]) -> Fitting | None:
    """None if every unit that is in use is a whole card, or is NVIDIA's."""
    resources = accelerators.advertised(node.capacity)
    if not resources:
        return None
    if registered := _under_hami(node, pods, resources, read):
        return registered
    rows = {r: row for r, amount in node.capacity.items() if amount > 0 and (row := _row(node, r))}
    parts = {r for r, row in rows.items() if row.role is not Role.CARD and not r.startswith("nvidia.com/")}
    wanted = parts | {gpu_marks.KOORDINATOR_MEMORY}
    if not parts or (parts.isdisjoint(resources) and all(wanted.isdisjoint(pod.requests) for pod in pods)):
        return None
    fixed = all(rows[resource].role is Role.PARTITION for resource in parts)
    count = _count(node, rows, resources)
    fitting = Fitting(
        sharing=PARTITION if fixed else SHARED,
        devices=[],
        cards=count,
        resources=tuple(r for r in resources if r in parts) or tuple(resources),
        counted=count is not None,
    )
    if count is not None:
        card = Card(id=resources[0], model=stacks.model_of(node), slots=None)
        fitting.devices = [GpuDevice(card, []) for _ in range(count)]
        _deal(fitting.devices, [(pod, *_part(node, pod, rows, count)) for pod in pods])
        sound = min(Fraction(node.allocatable.get(r, 0), node.capacity[r]) for r in resources)
        fitting.unhealthy = ceil(count * max(1 - sound, Fraction()))
        if fitting.unhealthy:
            fitting.most_usable = max(sum(not gpu.shares for gpu in fitting.devices) - fitting.unhealthy, 0)
    return fitting


def is_slot(node: Node, resource: str) -> bool:
    """Whether a unit is one place on a card, rather than a card or an amount."""
    row = _row(node, resource)
    return row is not None and row.role in (Role.SLOT, Role.PARTITION)


def _row(node: Node, resource: str) -> Accelerator | None:
    """With the size that the node's labels give."""
    row, mode = accelerators.of(resource), node.labels.get(_AMD_MODE, "")[:3] if resource == _AMD_GPU else ""
    if resource.startswith("amd.com/cpx_") or mode == "cpx":
        dies = next((n for model, n in _AMD_DIES.items() if model in stacks.model_of(node)), AMD_PARTITIONS["cpx"])
        return Accelerator(Role.PARTITION, Fraction(1, dies))
    if AMD_PARTITIONS.get(mode, 1) > 1:
        return Accelerator(Role.PARTITION, Fraction(1, AMD_PARTITIONS[mode]))
    if row and resource == NPU_CORE and (cores := _ai_cores(node)):
        return msgspec.structs.replace(row, size=Fraction(1, cores))
    return row


def _ai_cores(node: Node) -> int:
    """Of one chip. Ascend's plugin labels the node with, say, `Ascend310P-8`."""
    chip, _, cores = node.labels.get(gpu_marks.ASCEND_TYPE, "").rpartition("-")
    return int(cores) if chip.startswith("Ascend") and cores.isascii() and cores.isdigit() and len(cores) < 4 else 0


def _count(node: Node, rows: dict[str, Accelerator], resources: Sequence[str]) -> int | None:
    """Physical cards. Static vNPUs need not fill their chips, and a slot has no size, so neither tells."""

    def is_exact(resource: str) -> bool:
        if resource == NPU_CORE:
            return bool(_ai_cores(node))
        return rows[resource].role is Role.CARD or resource.startswith("amd.com/") or _is_compute(rows[resource])

    count: Fraction | int | None = gpu_marks.listed_cards(node.annotations)
    if count is None and all(map(is_exact, resources)):
        count = sum(node.capacity[resource] // UNIT * rows[resource].size for resource in resources)
    if count is None:
        count = node.capacity.get("enflame.com/gcu-count", 0) // UNIT
    return int(count) if 0 < count <= MOST_CARDS and count == int(count) else None


def _is_compute(row: Accelerator) -> bool:
    return row.role is Role.COMPUTE


def _part(node: Node, pod: Pod, rows: dict[str, Accelerator], count: int) -> tuple[Fraction, int]:
    """The cards that a pod holds, and over how many that may be spread. A slot of no stated size counts as a card."""
    pieces = 0
    slots, compute = dict[str, Fraction](), dict[str, Fraction]()
    for resource, amount in pod.requests.items():
        if amount > 0 and (row := rows.get(resource) or accelerators.of(resource)):
            size = row.size
            if resource in rows and resource.endswith(("neuroncore", "-gcu")):
                size = Fraction(count * UNIT, node.capacity[resource])  # these differ by model, and fill the cards
            is_piece = row.role is not Role.COMPUTE and not resource.endswith("-gcu")  # Enflame's lie on one card
            pieces += amount // UNIT if is_piece else 0
            side, family = slots if row.role is Role.SLOT else compute, row.family or resource
            side[family] = max(side.get(family, Fraction()), Fraction(amount, UNIT) * size)
    for family in compute.keys() & slots.keys() & set(_EACH_SLOT):
        compute[family] *= slots[family]
    asked, has = (amounts.get(gpu_marks.KOORDINATOR_MEMORY) for amounts in (pod.requests, node.capacity))
    if asked and has:
        compute["koordinator"] = max(compute.get("koordinator", Fraction()), Fraction(asked * count, has))
    part = sum((slots | compute).values(), Fraction())
    return part, max(pieces, ceil(part))


def _deal(devices: Sequence[GpuDevice], holders: Sequence[tuple[Pod, Fraction, int]]) -> None:
    """Onto the cards that Koordinator recorded, else onto the emptiest, so that a card that seems free is free."""
    loads = [Fraction()] * len(devices)
    recorded = [
        (gpu_marks.koordinator_cards(pod.annotations, len(devices)), pod, part, pieces)
        for pod, part, pieces in holders
        if part
    ]
    guessed = False
    for known, pod, part, pieces in sorted(recorded, key=lambda each: (not each[0], -each[2])):
        chosen = known or sorted(range(len(devices)), key=loads.__getitem__)[:pieces]
        guessed |= not known and part != pieces
        container = pod.spec.containers[0].name if len(pod.spec.containers) == 1 else ""
        for index in chosen:
            loads[index] += part / len(chosen)
            devices[index].shares.append(Share(pod, container, devices[index].card.id, part=float(part / len(chosen))))
    for gpu in devices:
        gpu.certain = not guessed or len(devices) == 1


def _under_hami(
    node: Node, pods: Sequence[Pod], resources: Sequence[str], read: Sequence[CardReading]
) -> Fitting | None:
    registers = [text for key, text in node.annotations.items() if gpu_marks.HAMI_OTHER_REGISTER.fullmatch(key)]
    if not registers or resources[0].startswith("nvidia.com/"):
        return None
    slots = [r for r in node.capacity if (row := accelerators.of(r)) and not _is_compute(row) and node.capacity[r]]
    shared = SharedGpuNode(sharing=HAMI, resource=(slots or resources)[0], cards=None)
    try:
        listed = {each.id: each for text in registers for each in gpu_marks.hami_register(text)}
        shared.shares = [share for pod in pods for share in _granted(pod, listed)]
    except ValueError as error:
        shared.problems.append(f"HAMi's record of its cards is unreadable: {error}")
        return stacks.shared(shared, pods, read)
    offered = node.capacity[shared.resource] // UNIT
    if not shared.shares and len(listed) == offered < sum(each.count for each in listed.values()):
        return None  # the vendor's own plugin is back, and the annotation is left over
    shared.cards = [msgspec.structs.replace(ledger.card(each, MIB), cores=100) for each in listed.values()]
    return stacks.shared(shared, pods, read)


def _granted(pod: Pod, listed: dict[str, Registered]) -> list[Share]:
    shares = []
    for key, record in pod.annotations.items() if any(map(is_gpu, pod.requests)) else ():
        if gpu_marks.HAMI_OTHER_GRANTS.fullmatch(key):
            for container, grants in ledger.named(pod, gpu_marks.grants(record)):
                for grant in grants:
                    card = listed.get(grant.uuid)
                    # AMD's are compute units. Ascend's card lists its AI cores, but a pod asks in percent.
                    cores = card.devcore if card and card.devcore and "Ascend" not in card.type else 100
                    shares.append(Share(pod, container, grant.uuid, grant.memory * MIB, grant.cores * 100 // cores))
    return shares

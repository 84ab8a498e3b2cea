"""The resources under which device plugins advertise accelerators, and how much of a card one unit of each is."""

import re
from collections.abc import Mapping
from enum import Enum, auto
from fractions import Fraction
from functools import cache, lru_cache

from msgspec import Struct


class Role(Enum):
    CARD = auto()
    PARTITION = auto()
    """A fixed part of a card, whose size is in the resource's name."""
    SLOT = auto()
    """A place on a shared card, of any size."""
    COMPUTE = auto()
    """An amount of a card's compute, such as a percent or an AI core."""


class Accelerator(Struct, frozen=True):
    role: Role
    size: Fraction = Fraction(1)
    """The part of a card that one unit is on the usual model. A slot counts as a whole card."""
    family: str = ""
    """The resources of a family describe the same cards, so their amounts do not add up."""


_PERCENT = Fraction(1, 100)
_CARD, _SLOT = Accelerator(Role.CARD), Accelerator(Role.SLOT)
AMD_PARTITIONS = {"spx": 1, "dpx": 2, "tpx": 3, "qpx": 4, "cpx": 8}
"""For each card. In CPX mode it is the number of compute dies, which is 8 on most models."""
NPU_CORE = "huawei.com/npu-core"

TABLE: dict[str, Accelerator] = {
    # Koordinator advertises 100 of each for a card, beside the vendor's own resource.
    r"koordinator\.sh/gpu": Accelerator(Role.COMPUTE, _PERCENT),
    r"koordinator\.sh/gpu-(core|memory-ratio)": Accelerator(Role.COMPUTE, _PERCENT, "koordinator"),
    r"koordinator\.sh/gpu\.shared": Accelerator(Role.SLOT, family="koordinator"),
    # Ascend's dynamic vNPUs. Under Koordinator a pod asks for the cores beside a part of the memory.
    re.escape(NPU_CORE): Accelerator(Role.COMPUTE, Fraction(1, 8), "koordinator"),
    r"[^/]+/Ascend\d+([A-Z]\d?)?(-\d|-V|-VPro|-IPro)?": _CARD,
    r"cambricon\.com/vmlu": Accelerator(Role.SLOT, family="cambricon"),
    r"cambricon\.com/mlu[^.]*\.smlu\.vcore": Accelerator(Role.COMPUTE, _PERCENT, "cambricon"),
    r"cambricon\.com/mlu[^.]*\.(share|mim-.+)": _SLOT,
    r"cambricon\.com/mlu(\d[\w-]*)?": _CARD,
    r"metax-tech\.com/sgpu": Accelerator(Role.SLOT, family="metax"),
    r"metax-tech\.com/vcore": Accelerator(Role.COMPUTE, _PERCENT, "metax"),
    r"kunlunxin\.com/vxpu": _SLOT,
    r"enflame\.com/(drs|shared)-gcu": _SLOT,
    r"iluvatar\.ai/([\w-]+-)?vgpu": Accelerator(Role.SLOT, family="iluvatar"),
    r"iluvatar\.ai/([\w-]+\.vCore|vcuda-core)": Accelerator(Role.COMPUTE, _PERCENT, "iluvatar"),
    r"mthreads\.com/vgpu": Accelerator(Role.SLOT, family="mthreads"),
    r"mthreads\.com/sgpu-core": Accelerator(Role.COMPUTE, Fraction(1, 16), "mthreads"),
    r"aws\.amazon\.com/neuroncore": Accelerator(Role.COMPUTE, Fraction(1, 2)),
    r"[^/]+/(v?gpu|gpu\.shared|v?gpu-number|mig-.+|neuron|gcu|xpu|va|dcu|dcunum|i915|xe|gaudi|mlu|tpu|npu)": _CARD,
}
"""The first pattern that matches decides. A node's labels or annotations may still say that its cards are shared."""

_MIG = re.compile(r"[^/]+/mig-(?:\dc\.)?(\d)g\.(\d+)gb.*")
_AMD = re.compile(rf"amd\.com/({'|'.join(AMD_PARTITIONS)})_nps\d")
_VNPU = re.compile(r"[^/]+/Ascend(\d+)\w*-(\d{1,2})c(\..+)?")


@cache
def of(resource: str) -> Accelerator | None:
    """None for any other resource, such as a card's memory."""
    if resource.startswith(("requests.", "limits.")):
        return None
    if size := _partition(resource):
        return _CARD if size == 1 and not _MIG.fullmatch(resource) else Accelerator(Role.PARTITION, size)
    return next((row for pattern, row in TABLE.items() if re.fullmatch(pattern, resource)), None)


def _partition(resource: str) -> Fraction | None:
    if found := _MIG.fullmatch(resource):
        slices, gigabytes = int(found[1]), int(found[2])
        return Fraction(slices, 4 if (slices, gigabytes) in ((1, 6), (2, 12), (4, 24)) else 7)  # those are an A30's
    if found := _AMD.fullmatch(resource):
        return Fraction(1, AMD_PARTITIONS[found[1]])
    if found := _VNPU.fullmatch(resource):
        cores = int(found[2])
        chip = 8 if found[1] == "310" else 20 if cores % 5 == 0 else 24 if cores % 3 == 0 else 32
        return Fraction(cores, max(chip, cores))
    return None


def cards(amounts: Mapping[str, int]) -> int:
    """Thousandths of cards, as far as the resources' names tell. Of a family the largest amount of compute counts."""
    return _cards(tuple(amounts.items()))


@lru_cache(maxsize=4096)
def _cards(amounts: tuple[tuple[str, int], ...]) -> int:
    total, slots, compute = 0, dict[str, int](), dict[str, int]()
    for resource, amount in amounts:
        if row := of(resource):
            part = amount if row is _CARD else amount * row.size.numerator // row.size.denominator
            if row.family:
                side = slots if row.role is Role.SLOT else compute
                side[row.family] = max(side.get(row.family, 0), part)
            else:
                total += part
    return total + sum(compute.get(family) or slots.get(family, 0) for family in slots.keys() | compute.keys())


def is_share(request: Mapping[str, int]) -> bool:
    """Whether it asks for a part of a card that only the node can size: a slot, or an amount of a card's memory."""
    rows = {resource: row for resource in request if (row := of(resource))}
    vendors = {resource.partition("/")[0] for resource in rows}
    return any(row.role is Role.SLOT or resource.endswith(".shared") for resource, row in rows.items()) or any(
        resource not in rows and resource.partition("/")[0] in vendors for resource in request
    )


def advertised(offer: Mapping[str, int]) -> list[str]:
    """Of a node's resources, those that count its accelerators once: compute only where nothing else does."""
    rows = {resource: row for resource, amount in sorted(offer.items()) if amount > 0 and (row := of(resource))}
    plain = [resource for resource, row in rows.items() if row.role in (Role.CARD, Role.PARTITION)]
    slots = [resource for resource, row in rows.items() if row.role is Role.SLOT]
    compute = [resource for resource, row in rows.items() if row.role is Role.COMPUTE]
    compute.sort(key=NPU_CORE.__eq__)  # its number for a chip differs by model
    unmeasured = [resource for resource in slots if not rows[resource].family]
    return plain + unmeasured or compute[:1] or slots

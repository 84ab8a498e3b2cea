"""The annotations in which GPU sharing stacks list a node's cards and a pod's part of them.

Parsers raise ValueError, saying what is wrong. Memory is in the stack's own unit: MiB, or Volcano's blocks.
"""

import re
from collections.abc import Mapping

import msgspec
from msgspec import Struct

from vcctl.objects.integers import Int32

HAMI_REGISTERS = ("hami.io/node-nvidia-register", "4pd.io/node-nvidia-register")
HAMI_OTHER_REGISTER = re.compile(r"hami\.io/node-((?!nvidia-)\w+-register|register-.+)")
"""Other vendors' cards under HAMi."""
HAMI_OTHER_GRANTS = re.compile(r"hami\.io/(?!vgpu-)[\w-]+-devices-allocated")
ASCEND_REGISTER, ASCEND_TYPE = "hami.io/node-register-", "servertype"
"""The start of an annotation that ends in the chip's name, and a label."""
METAX_CARDS, ENFLAME_CARDS = "metax-tech.com/node-gpu-devices", "enflame.com/gcu-drs-capacity"
KOORDINATOR_GRANTS, KOORDINATOR_MEMORY = "scheduling.koordinator.sh/device-allocated", "koordinator.sh/gpu-memory"
HAMI_GRANTS = (
    "hami.io/vgpu-devices-allocated",
    "hami.sh/vgpu-devices-allocated",
    "hami.io/vgpu-ids-new",
    "4pd.io/vgpu-ids-new",
    "4pd.io/vgpu-ids",
)
HAMI_NODES = ("hami.io/vgpu-node", "4pd.io/vgpu-node")
HAMI_CORDON = "hami.io/device-cordon"
HAMI_POLICY = "hami.io/gpu-scheduler-policy"
HAMI_MODE = "nvidia.com/vgpu-mode"
NUMA_BIND = "nvidia.com/numa-bind"
USE_TYPE, AVOID_TYPE = "nvidia.com/use-gputype", "nvidia.com/nouse-gputype"
USE_UUID, AVOID_UUID = "nvidia.com/use-gpuuuid", "nvidia.com/nouse-gpuuuid"

VGPU_REGISTER = "volcano.sh/node-vgpu-register"
VGPU_HANDSHAKE = "volcano.sh/node-vgpu-handshake"
VGPU_GRANTS = "volcano.sh/vgpu-ids-new"
VGPU_MODE = "volcano.sh/vgpu-mode"
VGPU_GROUP_POLICY = "volcano.sh/vgpu-podgroup-policy"

SHARE_INDEXES = "volcano.sh/gpu-index"
SHARE_UNHEALTHY = "volcano.sh/gpu-unhealthy-ids"

KEYS = frozenset(
    {*HAMI_REGISTERS, *HAMI_GRANTS, *HAMI_NODES, HAMI_CORDON, HAMI_POLICY, HAMI_MODE, NUMA_BIND}
    | {USE_TYPE, AVOID_TYPE, USE_UUID, AVOID_UUID}
    | {VGPU_REGISTER, VGPU_GRANTS, VGPU_MODE, VGPU_GROUP_POLICY, SHARE_INDEXES, SHARE_UNHEALTHY}
)
_REWRITTEN = frozenset({VGPU_HANDSHAKE, METAX_CARDS, ENFLAME_CARDS, KOORDINATOR_GRANTS})
"""Read too, but an anonymized snapshot does not keep them as they are."""
CORE_MODE = "hami-core"
_LARGEST = 2**31 - 1  # the stacks keep these numbers in 32 bits


class Registered(Struct, frozen=True):
    """One card of a node, under the names of HAMi's JSON, which leaves out zero values."""

    id: str
    index: Int32 = 0
    count: Int32 = 0
    """How many containers it may hold."""
    devmem: Int32 = 0
    devcore: Int32 = 0
    type: str = ""
    numa: Int32 = 0
    mode: str = ""
    health: bool = False


class Grant(Struct, frozen=True):
    """One container's part of one card."""

    uuid: str
    memory: int
    cores: int
    instance: str = ""
    """Its place in the card's MIG geometry."""


class _Minor(Struct):
    minor: Int32 = 0


class _KoordinatorGrants(Struct):
    gpu: list[_Minor] = []


class _EnflameCards(Struct):
    devices: list[msgspec.Raw] = []


def is_read(key: str) -> bool:
    """Whether GPU accounting reads this annotation."""
    return (
        key in KEYS or key in _REWRITTEN or bool(HAMI_OTHER_REGISTER.fullmatch(key) or HAMI_OTHER_GRANTS.fullmatch(key))
    )


def listed_cards(marks: Mapping[str, str]) -> int | None:
    """How many cards Metax's or Enflame's plugin lists on a node. None if there is no readable list."""
    try:
        if METAX_CARDS in marks:
            return len(msgspec.json.decode(marks[METAX_CARDS], type=list[msgspec.Raw]))
        if ENFLAME_CARDS in marks:
            return len(msgspec.json.decode(marks[ENFLAME_CARDS], type=_EnflameCards).devices)
    except (ValueError, RecursionError):
        pass
    return None


def koordinator_cards(marks: Mapping[str, str], count: int) -> list[int]:
    """Which of a node's `count` cards a pod has. Empty if there is no readable record."""
    try:
        granted = msgspec.json.decode(marks.get(KOORDINATOR_GRANTS, "{}"), type=_KoordinatorGrants)
    except (ValueError, RecursionError):
        return []
    minors = sorted({each.minor for each in granted.gpu})
    return minors if all(0 <= minor < count for minor in minors) else []


def hami_register(text: str) -> list[Registered]:
    if text.lstrip().startswith("["):
        try:
            listed = msgspec.json.decode(text, type=list[Registered])
        except RecursionError:
            raise ValueError("its JSON is nested too deeply") from None
        if not all(0 <= number <= _LARGEST for c in listed for number in (c.count, c.devmem, c.devcore)):
            raise ValueError("an amount is out of range")
        return _distinct([msgspec.structs.replace(card, mode=card.mode or CORE_MODE) for card in listed])
    cards = []
    for position, fields in enumerate(_records(text)):
        cores, numa, index, mode = "100", "0", str(position), ""
        match fields:
            case [uuid, count, memory, model, health]:
                pass
            case [uuid, count, memory, cores, model, health]:
                pass
            case [uuid, count, memory, cores, model, numa, health]:
                pass
            case [uuid, count, memory, cores, model, numa, health, index, mode]:
                pass
            case _:
                raise ValueError(f"a card has {len(fields)} fields, not 5, 6, 7 or 9")
        sizes = _number(index), _number(count), _number(memory), _number(cores)
        place = -1 if numa == "-1" else _number(numa)
        cards.append(Registered(uuid, *sizes, model, place, mode or CORE_MODE, _truth(health)))
    return _distinct(cards)


def vgpu_register(text: str) -> list[Registered]:
    """The five-field form of old plugins gives an empty mode."""
    cards = []
    for position, fields in enumerate(_records(text)):
        if len(fields) < 5:
            raise ValueError(f"a card has {len(fields)} fields, not 5 or 6")
        uuid, count, memory, model, health, *rest = fields
        mode = "" if not rest else "mig" if rest[0] == "mig" else CORE_MODE
        cards.append(Registered(uuid, position, _number(count), _number(memory), 100, model, 0, mode, _truth(health)))
    return _distinct(cards)


def grants(text: str) -> list[list[Grant]]:
    """For each container that the record lists, its cards. A MIG instance counts for its card."""
    containers = []
    for segment in text.strip().removesuffix(";").split(";"):
        granted = []
        for fields in _records(segment):
            if len(fields) not in (3, 4):
                raise ValueError(f"a device has {len(fields)} fields, not 3 or 4")
            if fields[0]:  # HAMi v2.4 pads with ",,0,0:"
                instance = fields[0].partition("[")[2].removesuffix("]")
                granted.append(Grant(bare(fields[0]), _number(fields[-2]), _number(fields[-1]), instance))
        containers.append(granted)
    return containers


def indexes(text: str) -> list[int]:
    return [_number(word.strip()) for word in text.split(",") if word.strip()]


def bare(uuid: str) -> str:
    """Without the suffix that names a MIG instance."""
    return uuid.partition("[")[0]


def _records(text: str) -> list[list[str]]:
    return [[field.strip() for field in record.split(",")] for record in text.split(":") if record.strip()]


def _number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 10 and int(text) <= _LARGEST):
        raise ValueError(f"{text[:20]!r} is not an amount")
    return int(text)


def _truth(text: str) -> bool:
    if text.lower() not in ("true", "t", "1", "false", "f", "0"):
        raise ValueError(f"{text[:20]!r} is not true or false")
    return text.lower() in ("true", "t", "1")


def _distinct(cards: list[Registered]) -> list[Registered]:
    if len({card.id for card in cards if card.id}) < len(cards):
        raise ValueError("a card's ID is empty or repeated")
    return sorted(cards, key=lambda card: card.index)

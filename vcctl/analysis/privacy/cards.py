"""Records of cards, written anew with only what is read. A card's ID may hold its node's name."""

import re
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from vcctl.analysis.privacy.redaction import BLANK
from vcctl.objects.integrations import gpu_marks
from vcctl.scheduler.api.devices.ledger import MOST_CARDS

_CHIP = re.compile(r"Ascend[0-9]+[A-Z]?[0-9]?(-[0-9])?")


def renamed(key: str, text: str, name: Callable[[str], str]) -> str | None:
    """None for any other annotation, and for one that cannot be read."""
    try:
        if gpu_marks.HAMI_OTHER_REGISTER.fullmatch(key):
            return _json(
                [
                    replace(c, id=name(c.id), type=c.type if _CHIP.fullmatch(c.type) else name(c.type), mode="")
                    for c in gpu_marks.hami_register(text)
                ]
            )
        if gpu_marks.HAMI_OTHER_GRANTS.fullmatch(key):
            containers = gpu_marks.grants(text)
            return "".join("".join(f"{name(g.uuid)},{g.memory},{g.cores}:" for g in each) + ";" for each in containers)
    except ValueError:
        return None
    if key == gpu_marks.KOORDINATOR_GRANTS:
        return _json({"gpu": [{"minor": minor} for minor in gpu_marks.koordinator_cards({key: text}, MOST_CARDS)]})
    if key == gpu_marks.VGPU_HANDSHAKE:
        return "Deleted" if "Deleted" in text else "Reported"
    if (count := gpu_marks.listed_cards({key: text})) is not None:
        return _json([{}] * count if key == gpu_marks.METAX_CARDS else {"devices": [{}] * count})
    return None


def as_read(key: str, text: str) -> str:
    """One of NVIDIA's records, without the fields of its JSON that are not read, or any text that cannot be."""
    try:
        if key in gpu_marks.HAMI_REGISTERS:
            listed = gpu_marks.hami_register(text)
            return _json(listed) if text.lstrip().startswith("[") else text
        if key == gpu_marks.VGPU_REGISTER:
            gpu_marks.vgpu_register(text)
        elif key in (*gpu_marks.HAMI_GRANTS, gpu_marks.VGPU_GRANTS):
            gpu_marks.grants(text)
    except ValueError:
        return BLANK
    return text


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()

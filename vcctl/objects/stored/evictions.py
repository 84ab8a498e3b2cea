"""What vcctl writes on the Event of an eviction, for `diagnose evicted` to read after the pods are gone."""

import msgspec

from vcctl.objects import keys
from vcctl.objects.kubernetes.core import Event

KEY = keys.OURS + "eviction"
VERSION = 1


class Note(msgspec.Struct, rename="camel", kw_only=True):
    version: int
    run: str = ""
    target: str = ""
    by: str = ""
    reason: str = ""
    beneficiary: str = ""
    gpu_hours: float | None = None
    retries: int | None = None
    consequence: str = ""
    lever: str = ""
    """Of the hold that kept it away, if one did."""
    cancelled: bool = False
    """Takes back this run's earlier Event on the same object."""


def note_on(event: Event) -> Note | None:
    try:
        return msgspec.json.decode(event.annotations.get(KEY, ""), type=Note)
    except (ValueError, RecursionError):
        return None

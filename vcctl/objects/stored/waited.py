"""How long a job had waited when a hold stopped it. The annotation stays on the job after the hold is released.

Stored in users' clusters: fields may be added, and none may change its meaning.
"""

import msgspec
from msgspec import Struct

from vcctl.objects import keys
from vcctl.objects.meta import Object

KEY = keys.OURS + "waited"
VERSION = 1
_LONGEST = 10 * 365 * 86400


class Waited(Struct, rename="camel", kw_only=True):
    version: int
    uid: str
    """Of the object that it was written on. Controllers and people copy annotations."""
    seconds: int
    released: str = ""
    """When the hold was lifted; empty while it lasts."""
    last_ran: str = ""
    """The time of a Volcano Job's latest Running or Aborted condition then. A later one ends this wait."""


def on(subject: Object) -> Waited | None:
    """None also if it is damaged, or a later vcctl wrote it."""
    if (text := subject.metadata.annotations.get(KEY)) is None:
        return None
    try:
        record = msgspec.json.decode(text, type=Waited)
    except (ValueError, RecursionError):
        return None
    return record if (record.version, record.uid) == (VERSION, subject.uid) and 0 <= record.seconds < _LONGEST else None

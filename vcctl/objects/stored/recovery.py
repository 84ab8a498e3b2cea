"""What `vcctl recover` reads from and stores on objects.

The records live in users' clusters: fields may be added, and none may change its meaning. Each names the UID that it
was written for, because controllers and people copy annotations to other objects.
"""

from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from vcctl.objects import keys
from vcctl.objects.kubernetes.core import EVENT
from vcctl.objects.meta import Object
from vcctl.objects.snapshot import Want

OPT_OUT, FLOOR, ELASTIC_TASK = (keys.OURS + name for name in ("recover", "min-workers", "elastic-task"))
"""Set by a job's owner."""
LEDGER, NOTICE, DIAGNOSIS = (keys.OURS + name for name in ("attempts", "notified", "diagnosis"))
ATTEMPT = keys.OURS + "attempt"
"""On an action's Event, which outlives an object that the action deleted."""
DIAGNOSED = "Diagnosed"
"""The reason of the Event that carries the diagnosis of a job that has no podgroup."""
VERSION = 1
REASON = "vcctl recover"
"""How the reason of every hold that recover places begins."""


def reason(action: str) -> str:
    return f"{REASON}, {action}"


class Record(Struct, rename="camel", kw_only=True):
    version: int = VERSION
    uid: str


class Attempt(Struct):
    id: str
    action: str
    at: str
    failed: bool = False
    """It is known to have changed nothing."""


class Ledger(Record):
    attempts: list[Attempt] = []
    evicted: str = ""
    """When a remedy for another job last evicted or moved it."""


class Notice(Record):
    """The last thing that was said about a wait."""

    id: str
    state: str
    event: str = "pending"
    posted: bool = False
    """Whether the webhook has it too."""


class PublishedHolder(Struct):
    target: str
    namespace: str
    amount: int
    """Thousandths, as are a cause's."""
    seconds: int | None = None


class PublishedCause(Struct):
    code: str
    message: str
    detail: str = ""
    resource: str | None = None
    needed: int | None = None
    available: int | None = None
    holders: list[PublishedHolder] = []


class PublishedFix(Struct):
    summary: str
    verified: bool
    commands: list[list[str | tuple[Literal["vcctl", "kubectl"], str]]]
    """Each line is programs with their arguments, and the text between them."""
    changes: list[dict[str, Any]] = []
    delays: list[str] = []


class PublishedStart(Struct):
    at: str | None = None
    basis: Literal["declared", "history"] | None = None
    after: list[str] = []


class Published(Record):
    at: str
    state: str
    verdict: Literal["starting", "waiting", "stuck", "unknown"]
    spec: str
    """A digest of the podgroup's spec, which tells whether this is still about the same request."""
    causes: list[PublishedCause] = []
    no_eviction: list[PublishedCause] = []
    notes: list[str] = []
    place: tuple[int, int] | None = None
    evicts: list[str] = []
    start: PublishedStart | None = None
    overtaken_by: int | None = None
    starving: bool = False
    fixes: list[PublishedFix] = []
    searched: str | None = None
    """When the fixes were worked out. None if they have not been yet."""


class _Head(Struct):
    version: int
    uid: str


R = TypeVar("R", bound=Record)
_KEYS: dict[type[Record], str] = {Ledger: LEDGER, Notice: NOTICE, Published: DIAGNOSIS}


def published_events(namespace: str) -> Want:
    return Want(EVENT, namespace, fields=f"reason={DIAGNOSED}")


def key_of(form: type[Record]) -> str:
    return _KEYS[form]


def read(subject: Object, form: type[R]) -> R | None:
    """Raises ValueError if the record is damaged, or a later vcctl wrote it."""
    if (text := subject.metadata.annotations.get(_KEYS[form])) is None:
        return None
    try:
        head = msgspec.json.decode(text, type=_Head)
        if head.uid != subject.uid:
            return None
        if head.version != VERSION:
            raise ValueError(f"version {head.version}")
        return msgspec.json.decode(text, type=form)
    except RecursionError as error:
        raise ValueError("too deep") from error


def peek(subject: Object, form: type[R]) -> R | None:
    """Like `read`, where an unreadable record is as good as none."""
    try:
        return read(subject, form)
    except ValueError:
        return None

"""Holds: temporary changes, each recorded in an annotation on the object that it changes."""

from typing import Literal

import msgspec
from msgspec import Struct

from vcctl.objects import keys, kinds, owners, ownership
from vcctl.objects.jobs import JOB
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.nodes import NODE, Node
from vcctl.objects.pods import POD
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.volcano import PODGROUP

KEY = keys.OURS + "hold"
VERSION = 1

Lever = Literal["scale", "suspend", "abort", "admit", "claim", "cordon", "mark"]
Value = bool | int | str | None
"""None stands for a field that is absent."""

PHASE, UNSCHEDULABLE = ("status", "phase"), ("spec", "unschedulable")
_STATES = {
    "suspend": "suspended",
    "abort": "aborted",
    "admit": "set to Inqueue",
    "claim": "claimed for preemption",
    "cordon": "cordoned",
    "mark": "marked as a victim",
}


class Change(Struct, frozen=True):
    path: tuple[str, ...]
    """Keys from the top of the object. A Job's task is found by its name."""
    before: Value
    held: Value


class Hold(Struct):
    """A hold that a plan wants placed."""

    kind: AnyKind
    subject: Object
    lever: Lever
    changes: tuple[Change, ...] = ()

    @property
    def label(self) -> str:
        return ownership.label(self.kind, self.subject.name)

    @property
    def state(self) -> str:
        return describe(self.lever, self.changes)


class Record(Struct, rename="camel", kw_only=True):
    """The annotation's JSON. Stored in users' clusters: fields may be added, and none may change its meaning."""

    version: int
    kind: str
    """The resource that it was written on. Controllers copy annotations to the objects that they make."""
    lever: Lever
    changes: tuple[Change, ...] = ()
    run: str = ""
    """Shared by the holds of one command."""
    by: str = ""
    reason: str = ""
    beneficiary: str = ""
    since: str = ""
    renewed: str = ""
    """A running command rewrites this on one of its holds in each namespace."""
    deliberate: bool = False
    retry_count: int = 0
    """An aborted Job's, which tells our abort from a later one."""


class _Head(Struct):
    version: int = 0
    kind: str = ""


class Found(Struct):
    """A hold that is in place."""

    kind: AnyKind
    subject: Object
    record: Record | None
    """None if the annotation is damaged or a later vcctl wrote it."""

    @property
    def label(self) -> str:
        return ownership.label(self.kind, self.subject.name)

    @property
    def state(self) -> str:
        return describe(self.record.lever, self.record.changes) if self.record else "held in an unknown way"


def describe(lever: Lever, changes: tuple[Change, ...]) -> str:
    """`scaled to 0`, `suspended`."""
    counts = [change for change in changes if change.path[-1:] == ("replicas",)]
    if lever == "scale" and any(change.held for change in counts):
        return f"scaled down by {sum(_count(change.before) - _count(change.held) for change in counts)}"
    if [change.path for change in changes] == [owners.MINIMUM]:
        return f"lowered to a minimum of {changes[0].held}"
    return _STATES.get(lever, "scaled to 0")


def _count(value: Value) -> int:
    return value if isinstance(value, int) else 1


def on(kind: AnyKind, subject: Object) -> Found | None:
    text = subject.metadata.annotations.get(KEY)
    if text is None:
        return None
    try:
        head = msgspec.json.decode(text, type=_Head)
        if head.kind and head.kind != repr(kind):
            return None
        record = msgspec.json.decode(text, type=Record) if head.version == VERSION else None
    except (ValueError, RecursionError):
        record = None
    return Found(kind, subject, record if record and all(_may_touch(kind, c.path) for c in record.changes) else None)


def _may_touch(kind: AnyKind, path: tuple[str, ...]) -> bool:
    """Whoever can annotate an object writes the record, so releasing must not set just any field that it names."""
    if kind == JOB:
        in_task = len(path) == 4 and path[:2] == ("spec", "tasks") and path[3] in ("replicas", "minAvailable")
        return in_task or path == ("spec", "minAvailable")
    if path == owners.MINIMUM:
        return owners.SWITCHES.get(kind) == owners.RUN_POLICY
    return path == {PODGROUP: PHASE, NODE: UNSCHEDULABLE, **owners.SWITCHES}.get(kind)


def wants(namespace: str | None, fallback: str | None = None) -> list[Want]:
    """Every kind that can carry a hold."""
    declared = (kinds.known().get((kind.group, kind.name), kind) for kind in owners.SWITCHES)
    return [Want(kind, namespace, fallback=fallback) for kind in (JOB, *declared, PODGROUP, NODE, POD)]


def found(snapshot: Snapshot) -> list[Found]:
    """The holds on a snapshot's objects. One on an object that is being deleted no longer matters."""
    marked = ((kind, item) for kind, items in snapshot.objects.items() for item in items if KEY in item.annotations)
    return [hold for kind, item in marked if not item.is_terminating and (hold := on(kind, item))]


def is_spent(hold: Found) -> bool:
    """Whether it is a cordon that someone has lifted without vcctl, which leaves only the record."""
    return isinstance(hold.subject, Node) and not hold.subject.spec.unschedulable

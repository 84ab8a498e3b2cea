"""Holds: temporary changes, each recorded in an annotation on the object that it changes."""

from typing import Literal

import msgspec
from msgspec import Struct

from vcctl.objects import clock, keys, ownership, quantity, resources, workloads
from vcctl.objects.kubernetes.nodes import NODE, Node
from vcctl.objects.kubernetes.placement import Taint
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.volcano.scheduling import PODGROUP, QUEUE

KEY = keys.OURS + "hold"
LABEL = keys.OURS + "held"
"""Beside the annotation, so that held objects can be listed without reading all others."""
VERSION = 1
RESERVED = keys.OURS + "reserved"
"""The key of the taint on a reserved node. Its value is the `run` of the hold, and the target's pods tolerate it."""
LIFETIME = 120.0
"""Seconds after its last renewal at which a hold expires, unless it is deliberate."""
_LIFETIME_UNSTATED = 600.0

Lever = Literal["scale", "suspend", "abort", "admit", "claim", "cordon", "mark", "reserve", "guarantee"]
Value = bool | int | str | None
"""None stands for a field that is absent."""

PHASE, UNSCHEDULABLE = ("status", "phase"), ("spec", "unschedulable")
GUARANTEE, DESERVED, WEIGHT = ("spec", "guarantee", "resource"), ("spec", "deserved"), ("spec", "weight")
_STATES = {
    "suspend": "suspended",
    "abort": "aborted",
    "admit": "set to Inqueue",
    "claim": "claimed for preemption",
    "cordon": "cordoned",
    "mark": "marked as a victim",
    "reserve": "reserved",
    "guarantee": "guaranteed more",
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
    deliberate: bool = False
    """It is meant to outlast the command, and stays until someone releases it."""
    evicts_at: str = ""
    place: str = ""
    """Tells a node's taint from those of the same command that other pods tolerate."""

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
    expires: str = ""
    deliberate: bool = False
    retry_count: int = 0
    """An aborted Job's, which tells our abort from a later one."""
    owners: tuple[str, ...] = ()
    """The UIDs of the direct owners of the pods that it removes, where those are not the held object itself."""
    evicts_at: str = ""
    """Of a cordon: when its command means to evict the jobs that have not finished."""
    taint: str = ""
    """Of a reserved node: the value of its taint, if that is not `run`."""

    @property
    def expiry(self) -> float | None:
        """When any command may lift it; None if it is deliberate. One that states no time has ten minutes."""
        if self.deliberate:
            return None
        return clock.moment(self.expires) or (clock.moment(self.renewed) or 0.0) + _LIFETIME_UNSTATED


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
    def name(self) -> str:
        """`job/train (ml)`, `node/gpu-0`."""
        return f"{self.label} ({self.subject.namespace})" if self.subject.namespace else self.label

    @property
    def state(self) -> str:
        return describe(self.record.lever, self.record.changes) if self.record else "held in an unknown way"


def describe(lever: Lever, changes: tuple[Change, ...]) -> str:
    """`scaled to 0`, `suspended`."""
    counts = [change for change in changes if change.path[-1:] == ("replicas",)]
    if lever == "scale" and any(change.held for change in counts):
        return f"scaled down by {sum(_count(change.before) - _count(change.held) for change in counts)}"
    if [change.path for change in changes] == [workloads.MINIMUM]:
        return f"lowered to a minimum of {changes[0].held}"
    if lever == "guarantee" and (raised := _raised(changes)):
        return raised
    return _STATES.get(lever, "scaled to 0")


def _raised(changes: tuple[Change, ...]) -> str:
    if weights := [change.held for change in changes if change.path == WEIGHT]:
        return f"given weight {weights[0]}"
    floors = {change.path[-1]: str(change.held) for change in changes if change.path[:-1] == GUARANTEE}
    resource = min(floors, key=resources.importance, default="")
    try:
        return resource and f"guaranteed {resources.phrase(resource, quantity.parse(floors[resource]))}"
    except ValueError:  # edited by hand
        return ""


def removes_all_pods(kind: AnyKind, record: Record) -> bool:
    """Whether it has a job's own controller delete the pods. Those of a Deployment or the like are evicted."""
    counts = [change.held for change in record.changes if change.path[-1:] == ("replicas",)]
    entry = workloads.of(kind)
    return not (entry and entry.evicted_under_hold) and (
        record.lever in ("suspend", "abort") or (bool(counts) and not any(counts))
    )


def taint(run: str, place: str = "") -> Taint:
    return Taint(RESERVED, f"{run}.{place}" if place else run, "NoSchedule")


def run_of(node: Node, found: Taint) -> str:
    """Which command has put this taint on the node."""
    hold = on(NODE, node)
    return hold.record.run if hold and hold.record and hold.record.taint == found.value != "" else found.value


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
    if kind == QUEUE:
        return path[:-1] in (GUARANTEE, DESERVED) or path == WEIGHT
    return path == {PODGROUP: PHASE, NODE: UNSCHEDULABLE}.get(kind) or workloads.may_hold(kind, path)


def wants(namespace: str | None, fallback: str | None = None, *, labels: str = "") -> list[Want]:
    """Every kind that can carry a hold."""
    every = (*workloads.holdable(), PODGROUP, QUEUE, NODE, POD)
    return [Want(kind, namespace, labels, fallback=fallback) for kind in every]


def found(snapshot: Snapshot) -> list[Found]:
    """The holds on a snapshot's objects. One on an object that is being deleted no longer matters."""
    kinds = snapshot.objects.items()
    marked = ((kind, item) for kind, items in kinds for item in items if KEY in item.metadata.annotations)
    return [hold for kind, item in marked if not item.is_terminating and (hold := on(kind, item))]


def is_spent(hold: Found) -> bool:
    """Whether it is a cordon that someone has lifted without vcctl, which leaves only the record."""
    is_cordon = hold.record is not None and hold.record.lever == "cordon"
    return is_cordon and isinstance(hold.subject, Node) and not hold.subject.spec.unschedulable

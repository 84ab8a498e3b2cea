"""What placing and lifting a hold do to an object's manifest."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec

from vcctl.actions.editing import bare, get, put
from vcctl.analysis.diagnosis import held_waits
from vcctl.objects import clock, decoding, quantity, workloads
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import AnyKind
from vcctl.objects.stored import holds
from vcctl.objects.stored.holds import Change, Found, Record
from vcctl.objects.volcano.jobs import ABORTED, JOB
from vcctl.objects.volcano.scheduling import QUEUE

CONDITION, CONDITION_REASON = "DisruptionTarget", "PreemptionByVcctl"


def apply(manifest: Manifest, record: Record, message: str) -> None:
    """`message` is for the condition of a marked pod."""
    for change in record.changes:
        put(manifest, change.path, change.held)
    if record.lever == "mark":
        condition = {"type": CONDITION, "status": "True", "reason": CONDITION_REASON, "message": message}
        others = [each for each in manifest["status"].get("conditions", []) if each["type"] != CONDITION]
        manifest["status"]["conditions"] = [*others, condition | {"lastTransitionTime": record.since}]
    if record.lever == "reserve":
        put(manifest, ("spec", "taints"), [*_other_taints(manifest, record), _taint(record)])
    manifest["metadata"].setdefault("labels", {})[holds.LABEL] = "true"
    annotate(manifest, record)


def annotate(manifest: Manifest, record: Record) -> None:
    manifest["metadata"].setdefault("annotations", {})[holds.KEY] = msgspec.json.encode(record).decode()


def undo(manifest: Manifest, kind: AnyKind, record: Record, *, restore: bool) -> list[str]:
    """Returns the fields that someone has changed since, which stay as they are."""
    kept = _restore(manifest, kind, record.changes) if restore else []
    if kind == POD and "deletionTimestamp" not in manifest["metadata"]:
        conditions = manifest["status"].get("conditions", [])
        manifest["status"]["conditions"] = [c for c in conditions if c.get("reason") != CONDITION_REASON]
    if kind == NODE and record.lever == "reserve":
        put(manifest, ("spec", "taints"), _other_taints(manifest, record) or None)
    held_waits.resume(manifest, kind, clock.now())
    del manifest["metadata"]["annotations"][holds.KEY]
    manifest["metadata"].get("labels", {}).pop(holds.LABEL, None)
    return kept


def record_on(kind: AnyKind, manifest: Manifest) -> Record | None:
    found = holds.on(kind, bare(manifest))
    return found.record if found else None


def own_record(found: Found, manifest: Manifest) -> Record | None:
    """The record that the object has now, if the same command wrote it."""
    record = record_on(found.kind, manifest)
    return record if record and found.record and record.run == found.record.run else None


def is_in_force(record: Record, manifest: Manifest) -> bool:
    if record.lever == "abort":
        job = decoding.convert(JOB, manifest)
        return job.phase in ABORTED and job.status.retry_count == record.retry_count
    if record.lever == "reserve":
        return len(_other_taints(manifest, record)) < len(get(manifest, ("spec", "taints")) or ())
    return record.lever == "admit" or all(has(manifest, change.path, change.held) for change in record.changes)


def has(manifest: Manifest, path: tuple[str, ...], value: holds.Value) -> bool:
    """Go programs leave out a field that is zero, false or empty when they write it back, and respell quantities."""
    now = get(manifest, path)
    if now and value and path[:-1] in (holds.GUARANTEE, holds.DESERVED):
        with suppress(ValueError):
            return quantity.parse(now) == quantity.parse(value)
    return bool(now == value) if value else now in (None, 0, "")


def _taint(record: Record) -> Manifest:
    return msgspec.structs.asdict(holds.taint(record.taint or record.run))


def _other_taints(node: Manifest, record: Record) -> list[Manifest]:
    taints = get(node, ("spec", "taints")) or []
    return [
        each for each in taints if (each.get("key"), each.get("value")) != (holds.RESERVED, record.taint or record.run)
    ]


def _restore(manifest: Manifest, kind: AnyKind, changes: Sequence[Change]) -> list[str]:
    ours = [change for change in changes if has(manifest, change.path, change.held)]
    # A queue is refused if it deserves less than a guarantee that someone has set meanwhile.
    floors = {change.path[-1] for change in changes if change not in ours and change.path[:-1] == holds.GUARANTEE}
    ours = [change for change in ours if change.path[:-1] != holds.DESERVED or change.path[-1] not in floors]
    for change in ours:
        put(manifest, change.path, workloads.resumed(kind, change.path, change.before))
    if kind == QUEUE:
        for path in (holds.GUARANTEE, holds.GUARANTEE[:-1], holds.DESERVED):
            if get(manifest, path) == {}:
                put(manifest, path, None)
    # A Job is refused whole if a minimum exceeds the replicas that someone has set meanwhile.
    for change in ours if kind == JOB else ():
        if change.path[-1] == "minAvailable" and isinstance(change.before, int):
            is_overall = change.path == ("spec", "minAvailable")
            tasks = [task for task in manifest["spec"]["tasks"] if is_overall or task.get("name") == change.path[2]]
            put(manifest, change.path, min(change.before, sum(task.get("replicas", 0) for task in tasks)))
    return [".".join(change.path) for change in changes if change not in ours]

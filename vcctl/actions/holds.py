"""Placing, renewing and lifting holds.

Every write reads the object first and carries its UID and resourceVersion, so the record and the change land together
or not at all, and two commands never both take, or both restore, the same object.
"""

import secrets
import threading
import time
from collections.abc import Sequence
from functools import partial
from typing import Literal

import msgspec
from msgspec import Struct

from vcctl.actions import aborting
from vcctl.actions.author import Author
from vcctl.actions.editing import bare, get, put, read, update
from vcctl.errors import Refused, VcctlError
from vcctl.objects import clock, decoding, holds, owners
from vcctl.objects.holds import Change, Found, Hold, Record
from vcctl.objects.jobs import ABORTED, JOB, Job
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import AnyKind
from vcctl.objects.pods import POD
from vcctl.sources.api import ApiError, Unreachable
from vcctl.sources.cluster import Cluster
from vcctl.sources.threads import side_by_side

RENEW_SECONDS = 2.0
CONDITION, CONDITION_REASON = "DisruptionTarget", "PreemptionByVcctl"
_ACTING_SECONDS = 1.0
_UNDO_PAUSES = (0.5, 1.0, 2.0, 4.0)


class Contested(Refused):
    """The object is no longer as the plan saw it, or another command holds it."""


class InDoubt(VcctlError):
    """A hold may be in place, although placing it failed."""


class Released(Struct):
    found: Found
    outcome: Literal["released", "would-release", "gone", "failed", "left"]
    detail: str = ""


class Run:
    """The holds of one command. Deliberate ones are meant to outlast it."""

    def __init__(self, cluster: Cluster, author: Author, *, deliberate: bool = False) -> None:
        self.id = secrets.token_hex(8)
        self._cluster, self._author, self._deliberate = cluster, author, deliberate
        self._tried: dict[str, Found] = {}  # by UID, noted before the write, whose reply may be lost
        self._placed: dict[str, Found] = {}
        self._done = threading.Event()

    def keep_alive(self) -> None:
        """Renew the holds until `undo`, which shows `vcctl release` that the command still runs."""
        threading.Thread(target=self._renew, daemon=True).start()

    def place(self, hold: Hold, *, dry_run: bool = False) -> None:
        """Raises Contested if the object changed since the plan, or another command holds it."""
        record, subject = self._record(hold), hold.subject
        found, is_sent = Found(hold.kind, subject, record), False

        def edit(manifest: Manifest) -> None:
            nonlocal is_sent
            _check_unchanged(hold, manifest, self.id)
            for change in hold.changes:
                put(manifest, change.path, change.held)
            if hold.lever == "mark":
                _mark(manifest, self._author.sentence("Preempted", subject.namespace), record.since)
            _annotate(manifest, record)
            is_sent = not dry_run

        if not dry_run:
            self._tried[subject.uid] = found
        try:
            stored = update(self._cluster, hold.kind, subject, edit, dry_run=dry_run)
        except (ApiError, Unreachable) as error:
            may_have_landed = error.code >= 500 if isinstance(error, ApiError) else error.sent
            if not (is_sent and may_have_landed and (stored := self._landed(hold, error))):
                raise
        if stored is None:
            raise Contested(f"{hold.label} has been deleted or replaced since the plan was made")
        if any(get(stored, change.path) != change.held for change in hold.changes):
            if not dry_run:
                release(self._cluster, found)
            raise Refused(f"{hold.label} cannot be {hold.state}: the API server dropped the field, as an old CRD does")
        if hold.lever == "abort":
            assert isinstance(subject, Job)
            self._abort(found, subject, dry_run)
        if not dry_run:
            self._placed[subject.uid] = found

    def reverted(self) -> str:
        """Which hold someone else has undone; empty if none."""
        watched = [found for found in self._placed.values() if found.kind != POD]
        manifests = side_by_side([partial(read, self._cluster, found.kind, found.subject) for found in watched])
        for found, manifest in zip(watched, manifests, strict=True):
            if manifest and not (_is_there(found, manifest) and _is_in_force(found, manifest)):
                return f"{found.label} ({found.subject.namespace}) is no longer {found.state}"
        return ""

    def undo(self, *, keep_admission: bool = False) -> list[Released]:
        """Lift every hold, trying again through a passing fault. A podgroup that has started keeps its phase."""

        def lift(found: Found) -> Released:
            kept = keep_admission and found.record is not None and found.record.lever == "admit"
            return release(self._cluster, found, restore=not kept)

        results = side_by_side([partial(lift, found) for found in self._tried.values()])
        for pause in _UNDO_PAUSES:
            if failed := [each.found for each in results if each.outcome == "failed"]:
                time.sleep(pause)
                results = [each for each in results if each.outcome != "failed"]
                results += side_by_side([partial(lift, found) for found in failed])
        self._done.set()
        return results

    def _landed(self, hold: Hold, error: VcctlError) -> Manifest | None:
        """The object, if only the reply to the write was lost."""
        try:
            stored = read(self._cluster, hold.kind, hold.subject)
        except VcctlError:
            raise _in_doubt(hold, error) from error
        kept = _record_on(hold.kind, stored) if stored else None
        return stored if kept and (kept.run, kept.lever) == (self.id, hold.lever) else None

    def _record(self, hold: Hold) -> Record:
        now = clock.stamp(time.time())
        return Record(
            version=holds.VERSION,
            kind=repr(hold.kind),
            lever=hold.lever,
            changes=hold.changes,
            run=self.id,
            by=self._author.user,
            reason=self._author.reason,
            beneficiary=self._author.beneficiary_for(hold.subject.namespace),
            since=now,
            renewed=now,
            deliberate=self._deliberate,
            retry_count=hold.subject.status.retry_count if isinstance(hold.subject, Job) else 0,
        )

    def _abort(self, found: Found, job: Job, dry_run: bool) -> None:
        try:
            aborting.abort(self._cluster, job, self.id, dry_run=dry_run)
        except VcctlError as error:
            if not dry_run and release(self._cluster, found).outcome == "failed":
                raise _in_doubt(found, error) from error
            raise

    def _renew(self) -> None:
        while not self._done.wait(RENEW_SECONDS):
            renewed = set()
            for found in sorted(self._placed.copy().values(), key=lambda found: found.kind == POD):
                if found.subject.namespace not in renewed and self._touch(found):
                    renewed.add(found.subject.namespace)

    def _touch(self, found: Found) -> bool:
        def edit(manifest: Manifest) -> None:
            record = _record_on(found.kind, manifest)
            if not record or record.run != self.id or "deletionTimestamp" in manifest["metadata"]:
                raise Contested(found.label)
            _annotate(manifest, msgspec.structs.replace(record, renewed=clock.stamp(time.time())))

        try:
            return update(self._cluster, found.kind, found.subject, edit) is not None
        except VcctlError:
            return False


def release(cluster: Cluster | None, found: Found, *, restore: bool = True) -> Released:
    """Put back each field that still has its held value, and remove the record, in one write.

    With no cluster it only says what would come of that.
    """
    record, kept = found.record, list[str]()
    if record is None:
        return Released(found, "failed", f"its {holds.KEY} annotation is damaged, or is from a later vcctl")
    if cluster is None:
        return Released(found, "would-release")

    def edit(manifest: Manifest) -> None:
        if not _is_there(found, manifest):
            raise Contested(found.label)
        kept[:] = _restore(manifest, record.changes) if restore else []
        if found.kind == POD and "deletionTimestamp" not in manifest["metadata"]:
            conditions = manifest["status"].get("conditions", [])
            manifest["status"]["conditions"] = [c for c in conditions if c.get("reason") != CONDITION_REASON]
        del manifest["metadata"]["annotations"][holds.KEY]

    try:
        if record.lever == "abort":
            _resume(cluster, found)
        if update(cluster, found.kind, found.subject, edit) is None:
            return Released(found, "gone", "it has been deleted")
    except Contested:
        return Released(found, "gone", "the hold was lifted already")
    except VcctlError as error:
        return Released(found, "failed", error.message)
    changed = kept and record.lever != "admit"  # the scheduler moves a podgroup's phase on by itself
    return Released(found, "released", f"kept what was changed since: {', '.join(kept)}" if changed else "")


def current(cluster: Cluster, found: Found) -> Record | None:
    """The record that its object has now."""
    manifest = read(cluster, found.kind, found.subject)
    return _record_on(found.kind, manifest) if manifest else None


def _in_doubt(hold: Hold | Found, error: VcctlError) -> InDoubt:
    return InDoubt(f"{hold.label} may or may not be {hold.state}: {error.message}")


def _restore(manifest: Manifest, changes: Sequence[Change]) -> list[str]:
    """Returns the fields that someone has changed since, which stay as they are."""
    ours = [change for change in changes if get(manifest, change.path) in _same_as(change.held)]
    for change in ours:
        put(manifest, change.path, change.before)
    # A Job is refused whole if a minimum exceeds the replicas that someone has set meanwhile.
    for change in ours:
        if change.path[-1] == "minAvailable" and change.path != owners.MINIMUM and isinstance(change.before, int):
            is_overall = change.path == ("spec", "minAvailable")
            tasks = [task for task in manifest["spec"]["tasks"] if is_overall or task.get("name") == change.path[2]]
            put(manifest, change.path, min(change.before, sum(task.get("replicas", 0) for task in tasks)))
    return [".".join(change.path) for change in changes if change not in ours]


def _same_as(value: holds.Value) -> tuple[holds.Value, ...]:
    """Go programs leave out a field that is zero, false or empty when they write an object back."""
    return (value,) if value else (None, 0, "")


def _resume(cluster: Cluster, found: Found) -> None:
    """A Command that still waits is withdrawn, or it would abort the job after the record is gone."""
    for last in (False, True):
        manifest = read(cluster, JOB, found.subject)
        if not (manifest and found.record and _is_there(found, manifest)):
            return
        job = decoding.convert(JOB, manifest)
        if _is_in_force(found, manifest):
            aborting.resume(cluster, job)
            return
        if last or job.is_finished or job.status.retry_count != found.record.retry_count:
            return
        if aborting.withdraw(cluster, job, found.record.run):
            return
        time.sleep(_ACTING_SECONDS)  # the controller deletes a Command just before it acts


def _check_unchanged(hold: Hold, manifest: Manifest, run: str) -> None:
    fresh = decoding.convert(hold.kind, manifest)
    other = holds.on(hold.kind, fresh)
    if other and not holds.is_spent(other) and not (other.record and other.record.run == run):
        by = f" by {other.record.by}" if other.record else ""
        raise Contested(f"{hold.label} is already {other.state}{by}")
    moved = any(get(manifest, change.path) not in _same_as(change.before) for change in hold.changes)
    if hold.lever == "admit" and get(manifest, holds.PHASE) == "Inqueue":
        moved = False  # the scheduler has admitted it meanwhile
    if isinstance(fresh, Job) and isinstance(seen := hold.subject, Job):
        moved |= fresh.status.retry_count != seen.status.retry_count or fresh.is_finished or fresh.phase in ABORTED
    if moved or fresh.is_terminating:
        raise Contested(f"{hold.label} has changed since the plan was made")


def _record_on(kind: AnyKind, manifest: Manifest) -> Record | None:
    found = holds.on(kind, bare(manifest))
    return found.record if found else None


def _is_there(found: Found, manifest: Manifest) -> bool:
    record = _record_on(found.kind, manifest)
    return bool(record and found.record and record.run == found.record.run)


def _is_in_force(found: Found, manifest: Manifest) -> bool:
    assert found.record
    if found.record.lever == "abort":
        job = decoding.convert(JOB, manifest)
        return job.phase in ABORTED and job.status.retry_count == found.record.retry_count
    return found.record.lever == "admit" or all(get(manifest, c.path) in _same_as(c.held) for c in found.record.changes)


def _annotate(manifest: Manifest, record: Record) -> None:
    manifest["metadata"].setdefault("annotations", {})[holds.KEY] = msgspec.json.encode(record).decode()


def _mark(pod: Manifest, message: str, since: str) -> None:
    condition = {"type": CONDITION, "status": "True", "reason": CONDITION_REASON, "message": message}
    others = [each for each in pod["status"].get("conditions", []) if each["type"] != CONDITION]
    pod["status"]["conditions"] = [*others, condition | {"lastTransitionTime": since}]

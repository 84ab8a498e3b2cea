"""Placing and renewing the holds of one command.

Every write reads the object first and carries its UID and resourceVersion, so the record and the change land together
or not at all, and two commands never both take, or both restore, the same object.
"""

import secrets
import threading
import time
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from vcctl.actions.editing import get, read, update
from vcctl.actions.eviction import aborting, hold_edits, lifting
from vcctl.actions.eviction.author import Author
from vcctl.actions.eviction.lifting import Patience, Released
from vcctl.analysis.diagnosis import held_waits
from vcctl.errors import Refused, VcctlError
from vcctl.objects import clock, decoding
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.manifest import Manifest
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import holds
from vcctl.objects.stored.holds import Change, Found, Hold, Record
from vcctl.objects.volcano.jobs import ABORTED, Job
from vcctl.sources.client.api import ApiError, Unreachable
from vcctl.sources.cluster.live import Cluster
from vcctl.sources.threads import side_by_side

RENEW_SECONDS = 2.0
"""So often one hold in each namespace is renewed, which `release` watches for. The others are renewed less often."""
_RENEW_ALL_SECONDS = holds.LIFETIME / 4


class Contested(Refused):
    """The object is no longer as the plan saw it, or another command holds it."""


class InDoubt(VcctlError):
    """A hold may be in place, although placing it failed."""


class Run:
    """The holds of one command. It renews those that are not deliberate until `undo` lifts them."""

    def __init__(self, cluster: Cluster, author: Author, *, deliberate: bool = False) -> None:
        """With `deliberate`, every hold is."""
        self.id = secrets.token_hex(8)
        self._cluster, self._author, self._deliberate = cluster, author, deliberate
        self._tried: dict[str, Found] = {}  # by UID, noted before the write, whose reply may be lost
        self._placed: dict[str, Found] = {}
        self._done, self._renewing = threading.Event(), threading.Lock()

    def place(
        self, hold: Hold, pods: Sequence[Pod] = (), *, seen: Snapshot | None = None, dry_run: bool = False
    ) -> None:
        """`pods` are those that it removes, and `seen` tells how long its job has waited.

        A second hold on the same object adds to the first. Raises Contested if the object changed since the plan,
        or another command holds it.
        """
        record, subject = self._record(hold, pods), hold.subject
        found, is_sent = Found(hold.kind, subject, record), False

        def edit(manifest: Manifest) -> None:
            nonlocal is_sent
            earlier = hold_edits.own_record(found, manifest)
            if not earlier or earlier.lever != hold.lever:
                _check_unchanged(hold, manifest, self.id)
            changes = _added(earlier.changes if earlier else (), hold.changes)
            message = self._author.sentence("Preempted", subject.namespace)
            hold_edits.apply(manifest, replace(record, changes=changes), message)
            if seen:
                held_waits.pause(manifest, hold.kind, record, seen)
            is_sent = not dry_run

        if not (dry_run or record.deliberate):
            self._tried[subject.uid] = found
            if self._renewing.acquire(blocking=False):
                threading.Thread(target=self._renew, daemon=True).start()
        try:
            stored = update(self._cluster, hold.kind, subject, edit, dry_run=dry_run)
        except (ApiError, Unreachable) as error:
            may_have_landed = error.code >= 500 if isinstance(error, ApiError) else error.sent
            if not (is_sent and may_have_landed and (stored := self._landed(found, error))):
                raise
        if stored is None:
            raise Contested(f"{hold.label} has been deleted or replaced since the plan was made")
        if any(not hold_edits.has(stored, change.path, change.held) for change in hold.changes):
            if not dry_run:
                lifting.lift(self._cluster, found)
            raise Refused(f"{hold.label} cannot be {hold.state}: the API server dropped the field, as an old CRD does")
        if hold.lever == "abort":
            assert isinstance(subject, Job)
            self._abort(found, subject, dry_run)
        if not (dry_run or record.deliberate):
            self._placed[subject.uid] = found

    def reverted(self) -> str:
        """Which hold someone else has undone; empty if none."""
        watched = [found for found in self._placed.values() if found.kind != POD]
        manifests = side_by_side([partial(read, self._cluster, found.kind, found.subject) for found in watched])
        for found, manifest in zip(watched, manifests, strict=True):
            record = manifest and hold_edits.own_record(found, manifest)
            if manifest and not (record and hold_edits.is_in_force(record, manifest)):
                return f"{found.name} is no longer {found.state}"
        return ""

    def lift_early(self, hold: Hold) -> bool:
        """Says whether it is gone. If not, `undo` tries again."""
        if found := self._placed.get(uid := hold.subject.uid):
            (result,) = lifting.lift_all(self._cluster, [found])
            if result.outcome in ("released", "gone"):
                del self._placed[uid], self._tried[uid]
        return uid not in self._placed

    def undo(self, patience: Patience, *, keep_admission: bool = False) -> list[Released]:
        """Lift every hold that is not deliberate. With `keep_admission`, the podgroup keeps its phase."""
        try:
            return lifting.lift_all(self._cluster, list(self._tried.values()), patience, keep_admission=keep_admission)
        finally:
            self._done.set()

    def _landed(self, found: Found, error: VcctlError) -> Manifest | None:
        """The object, if only the reply to the write was lost."""
        assert found.record
        try:
            stored = read(self._cluster, found.kind, found.subject)
        except VcctlError:
            raise _in_doubt(found, error) from error
        kept = hold_edits.own_record(found, stored) if stored else None
        changes = {(change.path, change.held) for change in kept.changes} if kept else set()
        is_whole = all((change.path, change.held) in changes for change in found.record.changes)
        return stored if kept and kept.lever == found.record.lever and is_whole else None

    def _record(self, hold: Hold, pods: Sequence[Pod]) -> Record:
        now, deliberate = clock.now(), self._deliberate or hold.deliberate
        owners = {each.uid for pod in pods for each in pod.metadata.owner_references} - {hold.subject.uid}
        return Record(
            version=holds.VERSION,
            kind=repr(hold.kind),
            lever=hold.lever,
            changes=hold.changes,
            run=self.id,
            by=self._author.user,
            reason=self._author.reason,
            beneficiary=self._author.beneficiary_for(hold.subject.namespace),
            since=clock.stamp(now),
            renewed=clock.stamp(now),
            expires="" if deliberate else clock.stamp(now + holds.LIFETIME),
            deliberate=deliberate,
            retry_count=hold.subject.status.retry_count if isinstance(hold.subject, Job) else 0,
            owners=tuple(sorted(owners)),
            evicts_at=hold.evicts_at,
            taint=holds.taint(self.id, hold.place).value if hold.place else "",
        )

    def _abort(self, found: Found, job: Job, dry_run: bool) -> None:
        try:
            aborting.abort(self._cluster, job, self.id, dry_run=dry_run)
        except VcctlError as error:
            if not dry_run and lifting.lift(self._cluster, found).outcome == "failed":
                raise _in_doubt(found, error) from error
            raise

    def _renew(self) -> None:
        all_renewed = time.monotonic()
        while not self._done.wait(RENEW_SECONDS):
            placed, spaces = sorted(self._placed.copy().values(), key=lambda found: found.kind == POD), set()
            if time.monotonic() - all_renewed > _RENEW_ALL_SECONDS:
                all_renewed = time.monotonic()
                side_by_side([partial(self._touch, found) for found in placed])
                continue
            for found in placed:
                if found.subject.namespace not in spaces and self._touch(found):
                    spaces.add(found.subject.namespace)

    def _touch(self, found: Found) -> bool:
        def edit(manifest: Manifest) -> None:
            record, now = hold_edits.own_record(found, manifest), clock.now()
            if not record or "deletionTimestamp" in manifest["metadata"]:
                raise Contested(found.label)
            renewed = replace(record, renewed=clock.stamp(now), expires=clock.stamp(now + holds.LIFETIME))
            hold_edits.annotate(manifest, renewed)

        try:
            return update(self._cluster, found.kind, found.subject, edit) is not None
        except VcctlError:
            return False


def _added(earlier: Sequence[Change], later: Sequence[Change]) -> tuple[Change, ...]:
    """A field that is changed twice goes back to its first value."""
    first = {change.path: change for change in earlier}
    return tuple((first | {c.path: replace(c, before=first.get(c.path, c).before) for c in later}).values())


def _in_doubt(found: Found, error: VcctlError) -> InDoubt:
    return InDoubt(f"{found.label} may or may not be {found.state}: {error.message}")


def _check_unchanged(hold: Hold, manifest: Manifest, run: str) -> None:
    fresh = decoding.convert(hold.kind, manifest)
    other = holds.on(hold.kind, fresh)
    if other and not holds.is_spent(other) and not (other.record and other.record.run == run):
        by = f" by {other.record.by}" if other.record else ""
        raise Contested(f"{hold.label} is already {other.state}{by}")
    moved = any(not hold_edits.has(manifest, change.path, change.before) for change in hold.changes)
    if hold.lever == "admit" and get(manifest, holds.PHASE) == "Inqueue":
        moved = False  # the scheduler has admitted it meanwhile
    if isinstance(fresh, Job) and isinstance(seen := hold.subject, Job):
        moved |= fresh.status.retry_count != seen.status.retry_count or fresh.is_finished or fresh.phase in ABORTED
    if moved or fresh.is_terminating:
        raise Contested(f"{hold.label} has changed since the plan was made")

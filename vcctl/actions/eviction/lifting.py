"""Lifting holds. A job is resumed only once its old pods are gone, since an operator may count them as failures."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from msgspec import Struct

from vcctl.actions.editing import read, update
from vcctl.actions.eviction import aborting, hold_edits
from vcctl.analysis.words import count
from vcctl.errors import VcctlError
from vcctl.objects import clock, decoding
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.manifest import Manifest
from vcctl.objects.snapshot import Want
from vcctl.objects.stored import holds
from vcctl.objects.stored.holds import Found, Record
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import Queue
from vcctl.sources.client.api import ApiError, Unreachable, may_pass
from vcctl.sources.cluster.live import Cluster
from vcctl.sources.threads import side_by_side

_ACTING_SECONDS = 1.0
_REACTING_SECONDS = 4.0
"""For so long after a suspension, pods that still run are taken to be about to be deleted."""
_OVERDUE_SECONDS = 30.0
"""So long after its grace period, a pod is waited for no more."""
_PAUSES = (0.5, 1.0, 2.0, 4.0)
_POLL_SECONDS = 0.25

Patience = Callable[[Sequence[Found]], bool]
"""Told which holds wait for old pods, it says whether to go on waiting."""


class Released(Struct):
    found: Found
    outcome: Literal["released", "would-release", "gone", "failed", "left"]
    detail: str = ""
    may_pass: bool = False
    """Whether another try might succeed."""
    awaits_pods: bool = False


class _Lifted(VcctlError):
    pass


def telling(say: Callable[[str], object], gives_up: Callable[[], bool] = lambda: False) -> Patience:
    """Patience that says once what it waits for."""
    told = set[str]()

    def patience(waiting: Sequence[Found]) -> bool:
        for name in sorted({found.name for found in waiting} - told):
            told.add(name)
            say(f"Waiting for the old pods of {name} to terminate, before it is resumed.")
        return not gives_up()

    return patience


def lift_all(
    cluster: Cluster, found: Sequence[Found], patience: Patience = lambda _: False, *, keep_admission: bool = False
) -> list[Released]:
    """Each as soon as it may be, trying again through a passing fault. With `keep_admission`, phases stay."""
    results, waiting, pauses = dict[int, Released](), list(found), list(_PAUSES)
    while waiting:
        began, parents = time.monotonic(), {h.subject.spec.parent for h in waiting if isinstance(h.subject, Queue)}
        # The webhook wants a parent's guarantee to cover its children's, so theirs go first.
        due = [h for h in waiting if not (isinstance(h.subject, Queue) and h.subject.name in parents)] or waiting
        pods = _OldPods(cluster)
        tried = side_by_side([partial(_lift_if_clear, cluster, hold, pods, keep_admission) for hold in due])
        results |= {id(each.found): each for each in tried}
        again = [each.found for each in tried if each.may_pass and each.outcome == "failed" and pauses]
        slow = [each.found for each in tried if each.may_pass and each.awaits_pods]
        slow = slow if slow and patience(slow) else []
        if again or slow:
            time.sleep(pauses.pop(0) if again else max(_POLL_SECONDS, time.monotonic() - began))
        waiting = [*again, *slow, *(hold for hold in waiting if id(hold) not in results)]
    return [results[id(hold)] for hold in found]


def lift(cluster: Cluster | None, found: Found, *, restore: bool = True) -> Released:
    """Put back each field that still has its held value, and remove the record, in one write.

    With no cluster it only says what would come of that.
    """
    kept = list[str]()
    if found.record is None:
        return Released(found, "failed", f"its {holds.KEY} annotation is damaged, or is from a later vcctl")
    if cluster is None:
        return Released(found, "would-release")

    def edit(manifest: Manifest) -> None:
        if not (record := hold_edits.own_record(found, manifest)):
            raise _Lifted(found.label)
        kept[:] = hold_edits.undo(manifest, found.kind, record, restore=restore)

    try:
        if found.record.lever == "abort":
            _resume(cluster, found)
        if update(cluster, found.kind, found.subject, edit) is None:
            return Released(found, "gone", "it has been deleted")
    except _Lifted:
        return Released(found, "gone", "the hold was released already")
    except VcctlError as error:
        return _failed(found, error)
    changed = kept and found.record.lever != "admit"  # the scheduler moves a podgroup's phase on by itself
    return Released(found, "released", f"kept what was changed since: {', '.join(kept)}" if changed else "")


def current(cluster: Cluster, found: Found) -> Record | None:
    """The record that its object has now."""
    manifest = read(cluster, found.kind, found.subject)
    return hold_edits.record_on(found.kind, manifest) if manifest else None


class _OldPods:
    """Lists each namespace once."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._listed = cluster, dict[str, Sequence[Pod]]()

    def of(self, found: Found, record: Record) -> list[Pod]:
        space, owners = found.subject.namespace, {found.subject.uid, *record.owners}
        if space not in self._listed:
            self._listed[space] = self._cluster.read(Want(POD, space, required=True)).all(POD)
        is_young = (
            record.lever == "suspend" and abs(clock.now() - (clock.moment(record.since) or 0)) < _REACTING_SECONDS
        )
        own = (pod for pod in self._listed[space] if any(o.uid in owners for o in pod.metadata.owner_references))
        return [pod for pod in own if pod.is_terminating or (is_young and not pod.is_finished)]


def _lift_if_clear(cluster: Cluster, found: Found, pods: _OldPods, keep_admission: bool) -> Released:
    if (record := found.record) and holds.removes_all_pods(found.kind, record):
        try:
            old = pods.of(found, record)
            if old and (now := current(cluster, found)) and now.run == record.run:
                ends = max(clock.moment(pod.metadata.deletion_timestamp) or clock.now() for pod in old)
                why = f"it is resumed only once its old pods are gone, and {count(len(old), 'pod')} remained"
                return Released(found, "left", why, clock.now() < ends + _OVERDUE_SECONDS, awaits_pods=True)
        except VcctlError as error:
            return _failed(found, error)
    return lift(cluster, found, restore=not (keep_admission and record and record.lever == "admit"))


def _failed(found: Found, error: VcctlError) -> Released:
    """The webhook may refuse a queue because it has not yet seen the change to its child."""
    refused = isinstance(error, ApiError) and (
        error.code == 409 or (error.code == 400 and isinstance(found.subject, Queue))
    )
    return Released(
        found, "failed", error.message, refused or (isinstance(error, ApiError | Unreachable) and may_pass(error))
    )


def _resume(cluster: Cluster, found: Found) -> None:
    """A Command that still waits is withdrawn, or it would abort the job after the record is gone."""
    for last in (False, True):
        manifest = read(cluster, JOB, found.subject)
        if not (manifest and (record := hold_edits.own_record(found, manifest))):
            return
        job = decoding.convert(JOB, manifest)
        if hold_edits.is_in_force(record, manifest):
            aborting.resume(cluster, job)
            return
        if last or job.is_finished or job.status.retry_count != record.retry_count:
            return
        if aborting.withdraw(cluster, job, record.run):
            return
        time.sleep(_ACTING_SECONDS)  # the controller deletes a Command just before it acts

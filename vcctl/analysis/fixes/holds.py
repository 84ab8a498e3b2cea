"""Fixes and holds: an expired hold is released, and no fix touches one that is still meant."""

from collections.abc import Iterator, Sequence

import msgspec

from vcctl import sentences
from vcctl.analysis.diagnosis import held
from vcctl.analysis.diagnosis.findings import Cause, Change, Finding, Fix
from vcctl.analysis.fixes import changes
from vcctl.analysis.fixes.steps import Case, Harm, Remedy, Step
from vcctl.analysis.holds import reservations
from vcctl.analysis.holds import status as hold_status
from vcctl.objects import kinds, ownership
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import holds
from vcctl.objects.stored.holds import Found
from vcctl.objects.volcano.scheduling import PODGROUP, QUEUE

_UNMARKED = {"metadata": {"annotations": {holds.KEY: None}}}


def for_held(snapshot: Snapshot, finding: Finding) -> list[Fix]:
    """Whether the job then starts is another question, so the fix is not verified."""
    hold = snapshot.derived(held.stopped)[finding.namespace, finding.target]
    if hold.status != "expired":
        return []
    return [Fix(summary="Release the expired hold", verified=False, commands=[hold.release_command], changes=[])]


def can_release(snapshot: Snapshot, finding: Finding) -> bool:
    """Whether a reservation in its way has expired."""
    runs = {cause.subject for cause in finding.causes if cause.code == reservations.CODE}
    return any(each.is_expired and each.run in runs for each in snapshot.derived(reservations.every))


def disturbs(case: Case, step: Step) -> bool:
    """Whether the step would undo a hold that has not expired, or stop the job that a reservation is for."""
    snapshot, own = case.snapshot, case.finding.group
    meant = [hold.found for hold in snapshot.derived(hold_status.every) if hold.status != "expired"]
    for found in list(meant):
        if found.kind == PODGROUP and not (own and own.key == found.subject.key):
            owners = ownership.chain(snapshot, found.subject)
            meant += (Found(link.kind, link.found, None) for link in owners if link.found)
    return any(_undoes(change, found) for found in meant for change in step.changes)


def _undoes(change: Change, found: Found) -> bool:
    op, _, namespace, name, _ = changes.identity(change)
    named = change.get("object", change)
    if named["kind"] == "Command":
        named = named["target"]
        name = named["name"]
    elif op == "create":
        return False
    if kinds.named(named["apiVersion"], named["kind"]) != found.kind or name != found.subject.name:
        return False
    if found.kind.namespaced and namespace != found.subject.namespace:
        return False
    if op == "patch":
        return not found.record or any(_sets(change["patch"], each.path) for each in found.record.changes)
    return found.kind.namespaced


def _sets(patch: object, path: Sequence[str]) -> bool:
    """Whether a merge patch reaches this field, or replaces something around it."""
    if not path or not isinstance(patch, dict):
        return True
    return path[0] in patch and _sets(patch[path[0]], path[1:])


def _release(case: Case, cause: Cause) -> Iterator[Step]:
    for reservation in case.snapshot.derived(reservations.every):
        if reservation.run != cause.subject or not reservation.is_expired:
            continue
        edits = []
        for node in (node for node in reservation.nodes if node not in reservations.unrecorded(reservation)):
            taints = msgspec.to_builtins(reservations.untainted(node).spec.taints)
            edits.append(changes.patch(NODE, node, _UNMARKED | {"spec": {"taints": taints}}))
        for hold in reservation.guarantees:
            old, new = case.snapshot.require(QUEUE, hold.found.subject.name).spec, reservations.restored(hold).spec
            spec = {
                "guarantee": {"resource": dict.fromkeys(old.guarantee.resource) | new.guarantee.resource},
                "deserved": dict.fromkeys(old.deserved) | new.deserved,
            }
            edits.append(changes.patch(QUEUE, hold.found.subject, _UNMARKED | {"spec": spec}))
        yield Step(Harm.REPAIR, "Release the expired reservation", edits, commands=[sentences.vcctl("release")])


REMEDIES: dict[str, Sequence[Remedy]] = {reservations.CODE: [_release]}

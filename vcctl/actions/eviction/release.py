"""Which holds are lifted: those that `vcctl release` is asked for, and those that have expired."""

import time
from collections.abc import Sequence
from functools import partial

from vcctl.actions.console import Console
from vcctl.actions.eviction import lifting
from vcctl.actions.eviction.lifting import Patience, Released
from vcctl.analysis.words import count
from vcctl.errors import Incomplete, NotFound, UsageError, VcctlError
from vcctl.objects import clock, ownership
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.stored import holds
from vcctl.objects.stored.holds import Found, Record
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.sources.cluster import held
from vcctl.sources.cluster.live import Cluster
from vcctl.sources.threads import side_by_side

_SURELY_DEAD_SECONDS = 600.0  # far more than two machines' clocks differ by
_CONFIRMING_SECONDS = 5.0


def release(
    cluster: Cluster | None,
    snapshot: Snapshot,
    targets: Sequence[str],
    *,
    stale_after: float,
    dry_run: bool,
    patience: Patience = lambda _: False,
) -> list[Released]:
    """Lift the named holds, or else all that a dead command left. Only a dry run works without a cluster."""
    found = holds.found(snapshot)
    if targets:
        found = list({id(hold): hold for target in targets for hold in _named(snapshot, found, target)}.values())
    left = {} if targets else _left_alone(cluster, snapshot, found, stale_after)
    due = [hold for hold in found if id(hold) not in left]
    lifted = (
        lifting.lift_all(cluster, due, patience) if cluster and not dry_run else [lifting.lift(None, h) for h in due]
    )
    results = {id(each.found): each for each in lifted}
    return [results.get(id(hold)) or Released(hold, "left", left[id(hold)]) for hold in found]


def lift_expired(cluster: Cluster, console: Console, unlabelled: bool = False) -> None:
    """As far as the user may see and lift them. With `unlabelled`, those of vcctl 0.2.0 and older too.

    A command whose clock is slow seems expired, so each is first watched for a renewal.
    """
    if unlabelled:
        snapshot = held.read(cluster, None, everywhere=True)
    else:
        snapshot = cluster.read(*holds.wants(None, cluster.namespace, labels=holds.LABEL))
    if not (expired := _expired(snapshot)):
        return
    alive = _left_alone(cluster, snapshot, expired, _CONFIRMING_SECONDS)
    for each in lifting.lift_all(cluster, [hold for hold in expired if id(hold) not in alive]):
        if each.outcome == "released":
            console.note(f"Released an expired hold: {each.found.name} was {each.found.state}.")


def has_expired_reservation(cluster: Cluster) -> bool:
    """One small request."""
    return bool(_expired(cluster.read(Want(NODE, labels=holds.LABEL))))


def _expired(snapshot: Snapshot) -> list[Found]:
    passing = [
        (hold, hold.record.run, end) for hold in holds.found(snapshot) if hold.record and (end := hold.record.expiry)
    ]
    alive = {run for _, run, end in passing if end > snapshot.now}
    return [hold for hold, run, _ in passing if run not in alive]


def raise_if_incomplete(results: Sequence[Released], snapshot: Snapshot) -> None:
    error = Incomplete if any(each.outcome == "released" for each in results) else VcctlError
    if failed := [each for each in results if each.outcome == "failed" or each.awaits_pods]:
        raise error(f"{count(len(failed), 'hold')} could not be released; {failed[0].found.label}: {failed[0].detail}")
    if broken := [gap.message for gap in snapshot.gaps.values() if gap.why == "failed"]:
        raise error(f"some holds may have been missed. {broken[0]}", hint="Run it again.")


def _named(snapshot: Snapshot, found: Sequence[Found], target: str) -> list[Found]:
    groups = (each for each in snapshot.all(PODGROUP) if ownership.label(PODGROUP, each.name) == target)
    owners = {(group.namespace, ownership.label_of(snapshot, group)) for group in groups}

    def goes_by(hold: Found) -> bool:
        is_owner = (hold.subject.namespace, hold.label) in owners
        return is_owner or target in (hold.label.replace(".batch/", "/"), hold.subject.name)

    matches = [hold for hold in found if hold.label == target] or list(filter(goes_by, found))
    if not matches:
        raise NotFound("held object", target, where=snapshot.origin, known=(hold.label for hold in found))
    if len(matches) > 1:
        choices = ", ".join(f"{hold.label} -n {hold.subject.namespace}" for hold in matches[:5])
        raise UsageError(f"several held objects are named {target!r}", hint=f"Say which: {choices}.")
    return matches


def _left_alone(cluster: Cluster | None, snapshot: Snapshot, found: Sequence[Found], seconds: float) -> dict[int, str]:
    records = [(hold, hold.record) for hold in found if hold.record and not holds.is_spent(hold)]
    ages = {id(hold): snapshot.now - (clock.moment(record.renewed) or 0.0) for hold, record in records}
    patience = _SURELY_DEAD_SECONDS if cluster else seconds
    recent = {record.run for hold, record in records if not record.deliberate and ages[id(hold)] < patience}
    watched = [(hold, record) for hold, record in records if record.run in recent]
    alive = _running(cluster, watched, seconds) if cluster else recent
    left = {id(hold): "its command is still running" for hold, record in records if record.run in alive}
    return left | {
        id(hold): "the hold is deliberate, so release it by name" for hold, record in records if record.deliberate
    }


def _running(cluster: Cluster, watched: Sequence[tuple[Found, Record]], seconds: float) -> set[str]:
    """The runs that renew a hold within `seconds`. Watching for a change needs no agreement between clocks."""
    alive, deadline = set[str](), time.monotonic() + seconds
    while watched and time.monotonic() < deadline:
        time.sleep(min(1.0, seconds))
        fresh = side_by_side([partial(lifting.current, cluster, hold) for hold, _ in watched])
        still = [(hold, old, new) for (hold, old), new in zip(watched, fresh, strict=True) if new]
        alive |= {old.run for _, old, new in still if new.run == old.run and new.renewed != old.renewed}
        watched = [(hold, old) for hold, old, _ in still if old.run not in alive]
    return alive

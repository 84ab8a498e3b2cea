"""A snapshot in which a queue is created, changed, opened, closed or deleted."""

from collections.abc import Mapping
from typing import Any, Literal

from vcctl.analysis.fixes import changes, whatif
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import QUEUE


def with_spec(snapshot: Snapshot, name: str, patch: Mapping[str, Any]) -> Snapshot:
    """With a merge patch applied to the queue's spec. A queue that is not there is created, and opened."""
    queue = snapshot.get(QUEUE, name)
    change = changes.patch(QUEUE, queue, {"spec": patch}) if queue else changes.create(QUEUE, name, spec=patch)
    return whatif.applied(snapshot, [change])


def with_state(snapshot: Snapshot, name: str, state: Literal["Open", "Closed"]) -> Snapshot:
    action = "OpenQueue" if state == "Open" else "CloseQueue"
    return whatif.applied(snapshot, [changes.order(action, QUEUE, snapshot.require(QUEUE, name))])


def without(snapshot: Snapshot, name: str) -> Snapshot:
    return whatif.applied(snapshot, [changes.delete(QUEUE, snapshot.require(QUEUE, name))])

"""Writing recover's annotations and Events, and the account of what it did."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from vcctl.actions import editing, events
from vcctl.analysis.diagnosis.findings import Finding
from vcctl.analysis.recovery.cases import Subject
from vcctl.errors import VcctlError
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import Object
from vcctl.objects.stored import recovery
from vcctl.objects.stored.recovery import R
from vcctl.sentences import Text
from vcctl.sources.cluster.live import Cluster

Outcome = Literal["done", "incomplete", "failed", "would", "could", "skipped"]


class Entry(Struct):
    """One line of the report. `would` is a dry run's; `could` is for an action that is not allowed."""

    finding: Finding
    action: str | None = None
    outcome: Outcome | None = None
    detail: Text = ""


class Notification(Struct):
    entry: Entry
    """As a dry run shows it."""
    slot: tuple[str, ...]
    run: Callable[[Cluster], Text | None]
    """Returns what was done; None if nothing is worth saying."""
    can_wait: bool = False
    """It only refreshes or completes what was said before."""


class Report(Struct):
    """What one round did, or would do."""

    entries: Sequence[Entry]
    now: float
    warnings: Sequence[Text]
    empty: str
    """What to say if there are no entries."""


def current(cluster: Cluster, subject: Subject) -> Object | None:
    """Its metadata as it is now; None if it is gone."""
    manifest = editing.read(cluster, *subject)
    return editing.bare(manifest) if manifest else None


def store(cluster: Cluster, subject: Subject, form: type[R], make: Callable[[Object], R | None]) -> bool:
    """Replace a record by what `make` returns for the object as it is now. False if the object is gone."""

    def edit(manifest: Manifest) -> None:
        record, annotations = make(editing.bare(manifest)), manifest["metadata"].setdefault("annotations", {})
        if record is None:
            annotations.pop(recovery.key_of(form), None)
        else:
            annotations[recovery.key_of(form)] = msgspec.json.encode(record).decode()

    return editing.update(cluster, *subject, edit) is not None


def tell(
    cluster: Cluster,
    subject: Subject,
    reason: str,
    message: str,
    identity: str,
    type: str,
    annotations: Mapping[str, str] | None = None,
) -> None:
    """Write an Event, or raise. One of the same `identity` is written only once, so trying again is safe."""
    if warning := events.post(cluster, *subject, reason, message, type=type, annotations=annotations, name=identity):
        raise VcctlError(warning)

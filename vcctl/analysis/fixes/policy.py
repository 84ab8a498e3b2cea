"""Changes of what all tenants share. They outlast the job, so a fix says whom they delay and how to undo them."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.diagnosis.findings import Change
from vcctl.analysis.fixes import changes
from vcctl.objects import kinds
from vcctl.objects.kubernetes.core import QUOTA
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import holds
from vcctl.objects.volcano.scheduling import PODGROUP, QUEUE
from vcctl.scheduler import settings
from vcctl.sentences import Text

_UNSET: dict[str, Any] = {settings.OVERCOMMIT_FACTOR: "1.2", settings.ERROR_CACHE: "true"}
"""What Volcano takes for a setting that its file leaves out."""


def sets_order(change: Change) -> bool:
    """Whether it changes who is served first: a queue's priority or weight, or the scheduler's configuration."""
    return "settings" in change or (change.get("kind") == QUEUE.name and bool(_spec(change) & {"priority", "weight"}))


def is_lasting(change: Change) -> bool:
    """Also a limit, and the labels that give nodes to a queue or a scheduler. Releasing a hold is neither."""
    meta = change.get("patch", {}).get("metadata", {})
    if "settings" in change:
        return True
    if change["op"] != "patch" or holds.KEY in meta.get("annotations", {}):
        return False
    return change["kind"] in (QUEUE.name, QUOTA.name) or (change["kind"] == NODE.name and "labels" in meta)


def warning(snapshot: Snapshot, own_queue: str | None, lasting: Iterable[Change]) -> str:
    """That the changes last, and at whose cost."""
    delayed, in_use = set[str](), {group.spec.queue for group in snapshot.all(PODGROUP)}
    for change in lasting:
        if "settings" in change:
            return "This change is lasting. It applies to every queue, and can delay any job."
        if "guarantee" in _spec(change):
            delayed.add(change["name"])
        elif change["kind"] != QUOTA.name:
            delayed |= {name for name in in_use if snapshot.get(QUEUE, name)}
    if not (names := sorted(delayed - {own_queue})):
        return "This change is lasting, and can delay later jobs of other teams."
    return f"This change is lasting, and can delay the jobs of queue{'s' * (len(names) > 1)} {words.few(names)}."


def undo(snapshot: Snapshot, lasting: Iterable[Change]) -> Iterator[Text]:
    """In reverse order, since the webhook wants a child queue lowered before its parent."""
    for change in reversed(list(lasting)):
        if "settings" in change:
            yield _settings_back(change)
            continue
        kind = kinds.named(change["apiVersion"], change["kind"])
        if old := snapshot.get(kind, change["name"], change.get("namespace", "")):
            yield changes.command(changes.patch(kind, old, _as_it_was(old, change["patch"])))


def _spec(change: Change) -> set[str]:
    return set(change.get("patch", {}).get("spec", ()))


def _as_it_was(old: Any, patch: Any) -> Any:
    """The merge patch that takes `patch` back."""
    if isinstance(patch, dict) and isinstance(old, msgspec.Struct):  # with the fields that have their default
        old = {field.encode_name: getattr(old, field.name) for field in msgspec.structs.fields(old)}
    if not (isinstance(patch, dict) and isinstance(old, dict)):
        return msgspec.to_builtins(old)
    return {key: _as_it_was(old.get(key), value) for key, value in patch.items()}


def _settings_back(change: Change) -> Text:
    back = {
        name: {"old": each["new"], "new": each["old"] or _UNSET.get(name, "")}
        for name, each in change["settings"].items()
    }
    try:
        for name, each in back.items():
            settings.value(name, each["new"])
    except ValueError:  # `scheduler set` writes no value that Volcano would refuse
        return sentences.kubectl("edit", "configmap", change["name"], "-n", change["namespace"])
    return changes.command(change | {"settings": back})

"""vcctl's own annotations under pseudonyms. Each is written anew from its known fields, so nothing else survives."""

import re
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from vcctl.analysis.privacy import words
from vcctl.objects import ownership
from vcctl.objects.meta import Meta, Object
from vcctl.objects.stored import holds, waited
from vcctl.objects.stored.holds import Change, Record, Value

Rename = Callable[[str], str]

_DAMAGED = "{}"
_KINDS = [want.kind for want in holds.wants(None)]
_NOUNS = {ownership.label(kind, "") for kind in _KINDS}
_PHASES = ("Pending", "Inqueue", "Running", "Unknown", "Completed")
_BENEFICIARY = re.compile(r"(work in queue |[a-z.]+/|)(.*)", re.DOTALL)


def hold(text: str, name: Rename, resource: Rename) -> str:
    """A damaged record stays damaged, and a copy on another kind stays a copy."""
    bearer = Object(Meta(annotations={holds.KEY: text}))
    readings = [found for kind in _KINDS if (found := holds.on(kind, bearer))]
    record = next((found.record for found in readings if found.record), None)
    if not record:
        kind = repr(readings[0].kind) if readings else "other"
        return _DAMAGED if len(readings) > 1 else msgspec.json.encode({"kind": kind}).decode()
    fields = ("run", "by", "reason", "since", "renewed", "expires", "evicts_at", "taint")
    texts = {field: name(getattr(record, field)) for field in fields}
    renamed = replace(
        record,
        **texts,
        beneficiary=_beneficiary(record, name),
        changes=tuple(_change(each, name, resource) for each in record.changes),
        owners=tuple(map(name, record.owners)),
    )
    return msgspec.json.encode(renamed).decode()


def wait(text: str, name: Rename) -> str:
    try:
        record = msgspec.json.decode(text, type=waited.Waited)
    except (ValueError, RecursionError):
        return _DAMAGED
    renamed = replace(record, uid=name(record.uid), released=name(record.released), last_ran=name(record.last_ran))
    return msgspec.json.encode(renamed).decode()


def _beneficiary(record: Record, name: Rename) -> str:
    found = _BENEFICIARY.fullmatch(record.beneficiary)
    if found and (found[1] in _NOUNS or not found[1].endswith("/")):
        return found[1] + name(found[2])
    return name(record.beneficiary)


def _change(change: Change, name: Rename, resource: Rename) -> Change:
    """A valid record has only paths that a lever sets, in which just a task or a resource is anybody's word."""

    def value(each: Value) -> Value:
        return name(each) if isinstance(each, str) and not (each in _PHASES or words.MEASURE.fullmatch(each)) else each

    path = change.path
    if path[:-1] in (holds.GUARANTEE, holds.DESERVED):
        path = (*path[:-1], resource(path[-1]))
    elif path[:2] == ("spec", "tasks"):
        path = (*path[:2], name(path[2]), *path[3:])
    return Change(path, value(change.before), value(change.held))

"""The files of `simulate`, sorted into settings, work and the scheduler's own file, and checked. Nothing is sent."""

import re
from collections import Counter
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from vcctl.actions import manifests
from vcctl.actions.manifests import Entry
from vcctl.analysis import submission, words
from vcctl.analysis.acceptance import fields
from vcctl.analysis.what_if import applying
from vcctl.errors import VcctlError, nearest
from vcctl.objects.kubernetes.core import CONFIG_MAP, LIMIT_RANGE, RUNTIME_CLASS
from vcctl.objects.kubernetes.dra import CLAIM_TEMPLATE, DEVICE_CLAIM, DEVICE_CLASS
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.storage import CLAIM, STORAGE_CLASS, VOLUME
from vcctl.objects.manifest import Manifest
from vcctl.objects.volcano.scheduling import QUEUE
from vcctl.sources.files import documents
from vcctl.sources.files.documents import Document

_FOR_WORK = (
    *(CLAIM, VOLUME, STORAGE_CLASS, LIMIT_RANGE, RUNTIME_CLASS, DEVICE_CLAIM, CLAIM_TEMPLATE, DEVICE_CLASS),
    *submission.RUNTIMES,
)
_NAME = re.compile("[a-z0-9]([-a-z0-9.]*[a-z0-9])?")


class Changes(Struct):
    settings: list[tuple[Entry, bool]] = []
    """Each with whether it was saved from a cluster, and so is the whole object."""
    configuration: str | None = None
    work: list[Entry] = []
    """With the claims and the like that jobs refer to."""
    warnings: list[str] = []


def read(paths: Sequence[str], namespace: str | None, default_namespace: str) -> Changes:
    found, others = Changes(), list[str]()
    for document in (each for path in paths for file in documents.files_in(path) for each in documents.read(file)):
        if not document.kind and not {"actions", "tiers"}.isdisjoint(document.manifest()):
            if found.configuration is not None:
                raise VcctlError(f"{document.where}: this is a second configuration of the scheduler")
            found.configuration = msgspec.json.encode(document.manifest()).decode()
        elif not (entry := _entry(document, namespace, default_namespace)):
            others += [document.where] if not document.kind else []
        elif entry.kind in applying.KINDS:
            found.settings.append(_setting(entry, document.manifest()))
        elif entry.is_work or entry.kind in _FOR_WORK:
            found.work.append(entry)
        else:
            _check_spelling(entry)
            others.append(f"{entry.label} of {entry.kind.api_version}")
    if paths and not (found.settings or found.work or found.configuration):
        only = f", only {words.few(others)}" if others else ""
        raise VcctlError(f"{manifests.origin(paths)} contains no queue, job or scheduler configuration{only}")
    if others:
        found.warnings.append(f"Left out, as the model does not read them: {words.few(others)}.")
    _name_apart(found.work)
    return found


def _entry(document: Document, namespace: str | None, default_namespace: str) -> Entry | None:
    """A ConfigMap that names no namespace may be the scheduler's, wherever that is."""
    if not document.kind and "tasks" not in str(document.manifest().get("spec", "tasks")):
        raise VcctlError(f"{document.where}: this document has no kind")
    entry = manifests.entry_of(document, namespace, lenient=True)
    if entry and entry.kind.namespaced and entry.kind != CONFIG_MAP:
        entry.manifest = manifests.placed(entry.manifest, namespace or default_namespace)
    return entry


def _setting(entry: Entry, written: Manifest) -> tuple[Entry, bool]:
    faults = fields.unknown(entry.kind, entry.manifest) if entry.kind == QUEUE else []
    if not _NAME.fullmatch(entry.name):
        faults.append("a name may contain only lower-case letters, digits, '-' and '.'")
    if faults:
        raise VcctlError(f"{entry.where}: the server would refuse {entry.label}: {words.few(faults, 5)}")
    if entry.kind == NODE and "status" in written:  # its resources are there
        entry.manifest["status"] = written["status"]
    return entry, bool(written["metadata"].get("uid") or written["metadata"].get("resourceVersion"))


def _check_spelling(entry: Entry) -> None:
    """A misspelt kind must not pass for one that does not matter."""
    known = {kind.name.lower(): kind for kind in (*applying.KINDS, *submission.KINDS)}
    meant = known.get(nearest(entry.kind.name.lower(), known, likeness=0.85) or "")
    if meant and entry.kind.guessed and (entry.kind.group == meant.group or "volcano" in entry.kind.group):
        raise VcctlError(
            f"{entry.where}: there is no kind {entry.kind.name} in {entry.kind.api_version}",
            hint=f"Did you mean {meant.name} of {meant.api_version}?",
        )


def _name_apart(work: Sequence[Entry]) -> None:
    """As the server would, for those with `generateName`."""
    seen = Counter[tuple[str, str]]()
    for entry in work:
        seen[key := (entry.namespace, entry.label)] += 1
        if not entry.manifest["metadata"].get("name"):
            entry.manifest["metadata"]["name"] = f"{entry.name}{seen[key]}"
        elif seen[key] > 1:
            raise VcctlError(f"{entry.where}: {entry.label} is given twice")

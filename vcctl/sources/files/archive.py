"""The format of a snapshot file.

It is deliberately not a Kubernetes `List`: its objects are stripped, and must never be applied to a cluster.
"""

import os
from contextlib import suppress

import msgspec
from msgspec import Raw, Struct

from vcctl.errors import VcctlError
from vcctl.objects import clock
from vcctl.objects.snapshot import Gap, Snapshot
from vcctl.sources.files import documents
from vcctl.sources.files.documents import BadFile, Document

API_VERSION, KIND, VERSION = "vcctl.volcano.sh/v1", "Snapshot", 1


class StoredKind(Struct, rename="camel", omit_defaults=True):
    """What was read of one kind."""

    api_version: str
    kind: str
    gap: Gap | None = None
    objects: list[Raw] | None = None
    """None if nothing could be read."""


class Archive(Struct, rename="camel"):
    api_version: str
    kind: str
    format_version: int
    captured: str
    namespace: str
    kinds: list[StoredKind]


class _Version(Struct, rename="camel"):
    format_version: int


def is_archive(document: Document) -> bool:
    return document.kind == KIND and document.api_version.partition("/")[0] == API_VERSION.partition("/")[0]


def decode(document: Document) -> Archive:
    try:
        archive = msgspec.json.decode(document.raw, type=Archive)
    except ValueError as error:
        with suppress(ValueError):  # a newer format need not have today's shape
            _check_version(msgspec.json.decode(document.raw, type=_Version).format_version, document.file)
        raise BadFile(document.file, f"the snapshot is damaged: {documents.explain(error)}") from error
    _check_version(archive.format_version, document.file)
    if clock.moment(archive.captured) is None:
        raise BadFile(document.file, f"the snapshot is damaged: {archive.captured!r} is not a time")
    return archive


def _check_version(version: int, file: str) -> None:
    if version > VERSION:
        why = f"the snapshot has format version {version}, and this vcctl reads up to version {VERSION}"
        raise BadFile(file, why, hint="Upgrade vcctl.")


def encode(snapshot: Snapshot, namespace: str) -> bytes:
    """JSON with an object on each line, so that grep and diff are of use."""
    encoder = msgspec.json.Encoder()
    shelves = []
    for kind in sorted(snapshot.objects.keys() | snapshot.gaps.keys(), key=repr):
        items = snapshot.objects.get(kind)
        lines = None if items is None else [Raw(b"\n" + encoder.encode(item)) for item in items]
        shelves.append(StoredKind(kind.api_version, kind.name, snapshot.gaps.get(kind), lines))
    return encoder.encode(Archive(API_VERSION, KIND, VERSION, clock.stamp(snapshot.now), namespace, shelves)) + b"\n"


def save(data: bytes, path: str) -> None:
    """Readable by its owner alone, gzipped if the name says so, and never seen half written."""
    import gzip
    import tempfile

    data = gzip.compress(data, 4, mtime=0) if path.endswith(".gz") else data
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device, which must not be replaced
            with open(path, "wb") as stream:
                stream.write(data)
            return
        target = os.path.realpath(path)
        descriptor, draft = tempfile.mkstemp(prefix=".vcctl-", dir=os.path.dirname(target))
        try:
            with open(descriptor, "wb") as stream:
                stream.write(data)
                stream.flush()
                os.fsync(descriptor)
            os.replace(draft, target)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)
    except OSError as error:
        raise VcctlError(
            f"cannot write {documents.describe(path)}: {(error.strerror or str(error)).lower()}"
        ) from error

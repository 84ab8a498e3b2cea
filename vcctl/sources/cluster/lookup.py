"""One object by its name: finding it, and following it."""

import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from vcctl.errors import NotFound, VcctlError
from vcctl.objects import decoding
from vcctl.objects.meta import AnyKind, Kind, Object, T
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.sources.source import Source

V = TypeVar("V")

OUTAGE_SECONDS = 300
"""How long a wait carries on while the server is down."""


def find(source: Source, kind: Kind[T], name: str, namespace: str = "") -> T | None:
    """Needs only the right to get it."""
    return among(source.read(Want(kind, namespace or None, name=name, required=True)), kind, name, namespace)


def among(read: Snapshot, kind: Kind[T], name: str, namespace: str = "") -> T | None:
    """One that is malformed must not pass for one that is gone."""
    found = read.get(kind, name, namespace)
    if found is None and (gap := read.gaps.get(kind)) and gap.why == "malformed":
        raise VcctlError(gap.message)
    return found


def require(source: Source, kind: Kind[T], name: str, namespace: str = "") -> T:
    if (found := find(source, kind, name, namespace)) is None:
        raise missing(source, kind, name, namespace)
    return found


def manifest(source: Source, kind: AnyKind, name: str, namespace: str = "") -> dict[str, Any]:
    """With every field that the source has."""
    for found in source.manifests(Want(kind, namespace or None, name=name)):
        return found
    raise missing(source, kind, name, namespace)


def whole(source: Source, kind: Kind[T], name: str, namespace: str = "") -> tuple[T, dict[str, Any]]:
    """Typed, and as a manifest, from one read."""
    stored = manifest(source, kind, name, namespace)
    if namespace:
        stored["metadata"].setdefault("namespace", namespace)
    try:
        return decoding.convert(kind, stored), stored
    except ValueError as error:
        raise VcctlError(f"{kind.name.lower()} {name!r} is malformed: {error}") from error


def missing(source: Source, kind: AnyKind, name: str, namespace: str) -> NotFound:
    """The error for a name that nothing has, suggesting the nearest if the others may be listed."""
    known = (item.name for item in source.read(Want(kind, namespace or None)).all(kind))
    where = f"namespace {namespace!r} of {source.origin}" if kind.namespaced else source.origin
    return NotFound(kind.name.lower(), name, where=where, known=known)


def follow(source: Source, kind: Kind[T], subject: Object, seconds: float, *, pause: float = 0.1) -> Iterator[T | None]:
    """The object again and again until the time is up, for ever if that is 0; None once it is gone or replaced.

    It polls, because the roles that Volcano ships for job users do not allow a watch.
    """
    for fresh in polling(lambda: find(source, kind, subject.name, subject.namespace), seconds, pause=pause):
        yield fresh if fresh and fresh.uid == subject.uid else None


def polling(read: Callable[[], V], seconds: float, *, pause: float = 0.1) -> Iterator[V]:
    """What `read` returns, at growing intervals and through an outage, until the time is up; for ever if that is 0."""
    from vcctl.sources.client.api import ApiError, Unreachable, may_pass  # late: a file needs no HTTP stack

    started = heard = time.monotonic()
    deadline = started + seconds if seconds else float("inf")
    while True:
        try:
            fresh = read()
        except (Unreachable, ApiError) as error:
            if not may_pass(error) or time.monotonic() >= min(deadline, heard + OUTAGE_SECONDS):
                raise
            time.sleep(0.5)
        else:
            heard = time.monotonic()
            yield fresh
        if (left := deadline - time.monotonic()) <= 0:
            return
        time.sleep(min(pause := min(pause * 1.5, 2.0), left))

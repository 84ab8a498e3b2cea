"""Creating, patching and deleting objects, with an account of what became of each."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from vcctl.actions import manifests
from vcctl.errors import NotFound, VcctlError
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import AnyKind
from vcctl.sources.client.api import ApiError, Unreachable
from vcctl.sources.cluster import lookup
from vcctl.sources.cluster.live import Cluster
from vcctl.sources.source import Source

STRICT = {"fieldValidation": "Strict"}
"""Has the server refuse a field that it would otherwise drop."""
DRY_RUN = {"dryRun": "All"}
REHEARSAL = DRY_RUN | STRICT


class Write(Struct):
    action: str
    """`create`, `delete`, `suspend`, ..."""
    kind: AnyKind
    namespace: str
    name: str
    outcome: Literal["planned", "done", "unchanged", "failed"] = "planned"
    manifest: Manifest | None = None
    """What is to be created; once done, as the server stored it."""
    error: VcctlError | None = None


def creation(kind: AnyKind, manifest: Manifest) -> Write:
    return Write("create", kind, *manifests.key(manifest), manifest=manifest)


Act = Callable[[Cluster, Write], Write]


def carry_out(cluster: Cluster, planned: Iterable[Write], act: Act | None = None) -> Iterator[Write]:
    """`act` replaces the plain creation or deletion."""
    return each(planned, lambda write: (act or (create if write.manifest else delete))(cluster, write))


def rehearse(source: Source, planned: Iterable[Write]) -> Iterator[Write]:
    """Fail those that the objects in `source` show would fail."""

    def check(write: Write) -> Write:
        if not write.manifest:
            lookup.require(source, write.kind, write.name, write.namespace)
        elif write.manifest["metadata"].get("name") and lookup.find(source, write.kind, write.name, write.namespace):
            raise Rejected(f"{write.kind.name.lower()} {write.name!r} already exists")
        return write

    return each(planned, check)


class Rejected(VcctlError):
    """One object cannot be written, which says nothing of the others."""


def is_forbidden(error: ApiError) -> bool:
    """Whether the user lacks the right. Admission answers 403 too, but in other words."""
    return error.code == 403 and bool(re.search(r"is forbidden: User .* cannot \w+ resource", error.message))


def is_verdict(error: ApiError) -> bool:
    """Whether the answer to a dry run is about the object, and not about the user, the server or dry runs."""
    if error.code == 403:  # which a gateway may answer too
        return bool(re.search("is forbidden: |denied (the )?request", error.message)) and not is_forbidden(error)
    return bool(error.status) and error.code in (400, 404, 409, 413, 422) and "support dry run" not in error.message


def each(planned: Iterable[Write], act: Callable[[Write], Write]) -> Iterator[Write]:
    """A refusal concerns one object, so the rest are still tried. After a lost connection or login they are not."""
    stopped = False
    for write in planned:
        try:
            if stopped:
                raise VcctlError("not tried after the error above")
            yield act(write)
        except VcctlError as error:
            stopped = not isinstance(error, ApiError | NotFound | Rejected) or getattr(error, "code", 0) == 401
            yield replace(write, outcome="failed", error=error)


def create(cluster: Cluster, write: Write, query: dict[str, str] | None = None) -> Write:
    stored = msgspec.json.decode(_send_for(cluster, write, "POST", write.manifest, query or STRICT))
    stored["metadata"].pop("managedFields", None)
    return replace(write, name=stored["metadata"]["name"], outcome="done", manifest=stored)


def delete(cluster: Cluster, write: Write, *, propagation: str = "", **preconditions: str) -> Write:
    options = {"kind": "DeleteOptions", "apiVersion": write.kind.api_version}
    options |= {"propagationPolicy": propagation} if propagation else {}
    _send_for(cluster, write, "DELETE", options | ({"preconditions": preconditions} if preconditions else {}))
    return replace(write, outcome="done")


def patch(cluster: Cluster, write: Write, body: Manifest, query: dict[str, str] | None = None) -> Write:
    _send_for(cluster, write, "PATCH", body, query)
    return replace(write, outcome="done")


def send(
    cluster: Cluster,
    method: str,
    path: str,
    body: object = None,
    query: dict[str, str] | None = None,
    *,
    timeout: float | None = None,
) -> bytes:
    """The body of a PATCH is a merge patch."""
    content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
    try:
        return cluster.api.write(
            method, path, body, query=query, content_type=content_type, timeout=timeout, repeatable=query is REHEARSAL
        )
    except Unreachable as error:
        if error.sent and "dryRun" not in (query or {}):
            error.hint = "The server may have carried it out all the same; look before you try again."
        raise


def _send_for(cluster: Cluster, write: Write, method: str, body: object, query: dict[str, str] | None = None) -> bytes:
    """A 404 becomes an error that says what is missing: the kind, or the object."""
    try:
        return send(
            cluster, method, write.kind.path(write.namespace, "" if method == "POST" else write.name), body, query
        )
    except ApiError as error:
        if error.code == 404 and not error.status.get("details", {}).get("name"):
            raise cluster.explain(write.kind, error) from error
        if error.code == 404 and method != "POST":
            raise lookup.missing(cluster, write.kind, write.name, write.namespace) from error
        raise

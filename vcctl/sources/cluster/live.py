"""A live cluster as a source of objects."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec

from vcctl.errors import VcctlError
from vcctl.objects import clock, decoding, sharing
from vcctl.objects.decoding import Batch
from vcctl.objects.meta import AnyKind, Kind, Object
from vcctl.objects.snapshot import Gap, Snapshot, Want
from vcctl.sources.client.api import Api, ApiError, Query
from vcctl.sources.threads import side_by_side


class Listed(msgspec.Struct):
    """The outcome of one want, with what a watch needs to carry on from it."""

    items: list[Object] | None
    """None if nothing could be read."""
    gap: Gap | None = None
    path: str = ""
    resource_version: str = ""


class _Resource(msgspec.Struct):
    name: str
    kind: str
    namespaced: bool


class _Discovery(msgspec.Struct):
    resources: list[_Resource] = []


def query(want: Want) -> dict[str, str]:
    return {key: value for key, value in (("labelSelector", want.labels), ("fieldSelector", want.fields)) if value}


class Cluster:
    def __init__(self, api: Api) -> None:
        self.api = api
        self.origin = f"context {api.connection.context!r}"
        self.namespace = api.connection.namespace

    def read(self, *wants: Want) -> Snapshot:
        return self.assemble(wants, side_by_side([partial(self.fetch, want) for want in wants]))

    def assemble(self, wants: Sequence[Want], outcomes: Sequence[Listed]) -> Snapshot:
        parts = ((want.kind, listed.items, listed.gap) for want, listed in zip(wants, outcomes, strict=True))
        snapshot = Snapshot.of(parts, now=clock.now(), origin=self.origin)
        snapshot.is_live = True
        return snapshot

    def fetch(self, want: Want) -> Listed:
        for version in (want.kind.api_version, *want.kind.older):
            try:
                return self._fetch(want, version)
            except ApiError as error:
                failure = error
                if error.code != 404:
                    break
        if failure.code == 404 and want.kind.guessed:
            try:
                if served := self._as_served(want.kind):
                    return self.fetch(msgspec.structs.replace(want, kind=served))
            except ApiError as error:
                failure = error
        if failure.code == 403 and want.fallback and want.namespace is None and want.kind.namespaced:
            narrow = self.fetch(msgspec.structs.replace(want, namespace=want.fallback))
            if not narrow.gap:
                message = f"You may list {want.kind.plural} only in namespace {want.fallback!r}."
                narrow.gap = Gap("forbidden", message, (want.fallback,))
            return narrow
        if want.required and failure.code == 403 and want.namespace == self.namespace == "default":
            failure.hint = "If your namespace is another: kubectl config set-context --current --namespace NAME"
        if want.required or failure.code == 401:
            raise self.explain(want.kind, failure) from failure
        if failure.code == 404:
            return Listed([], Gap("not-installed", f"The cluster has no {want.kind!r}."))
        if failure.code == 403:
            what = f"get {want.kind.name} {want.name!r}" if want.name else f"list {want.kind.plural}"
            return Listed(None, Gap("forbidden", f"You may not {what}."))
        return Listed(None, Gap("failed", f"Could not read {want.kind.plural}: {failure.message}"))

    def manifests(self, want: Want) -> list[dict[str, Any]]:
        def decode(body: bytes) -> tuple[list[dict[str, Any]], str]:
            reply = msgspec.json.decode(body)
            return reply["items"] or [], reply.get("metadata", {}).get("continue", "")

        kind, path = want.kind, want.kind.path(want.namespace, want.name)
        try:
            if want.name:
                return [msgspec.json.decode(body)] if (body := self._get(path)) else []
            pages = self.api.pages(path, query(want), decode)
        except ApiError as error:
            raise self.explain(kind, error) from error
        return [{"apiVersion": kind.api_version, "kind": kind.name, **item} for page in pages for item in page]

    def explain(self, kind: AnyKind, error: ApiError) -> VcctlError:
        """The error to show when a kind that a command cannot do without could not be read."""
        if error.code != 404:
            return error
        product = "Volcano" if kind.group.endswith("volcano.sh") else f"the API group {kind.group}"
        return VcctlError(
            f"{self.origin} has no {kind!r}, so {product} seems not to be installed there",
            hint="Choose another cluster with --context, or try vcctl on its sample cluster with --demo.",
        )

    def pages(self, kind: AnyKind, path: str, query: Query) -> list[Batch[Object]]:
        def decode(body: bytes) -> tuple[Batch[Object], str]:
            page = decoding.page(kind, body)
            return page, page.metadata.token

        try:
            return self.api.pages(path, query, decode)
        finally:
            sharing.forget()

    def _fetch(self, want: Want, version: str) -> Listed:
        path = want.kind.path(want.namespace, api_version=version)
        if want.name:
            body = self._get(want.kind.path(want.namespace, want.name, api_version=version))
            pages = [decoding.each(want.kind, [body] if body else [])]
        else:
            pages = self.pages(want.kind, path, query(want))
        malformed = [sentence for page in pages for sentence in page.malformed]
        items = [item for page in pages for item in page.items]
        return Listed(items, Gap.of_malformed(malformed), path, pages[-1].metadata.resource_version)

    def _as_served(self, kind: AnyKind) -> AnyKind | None:
        """With the plural and scope that the server's discovery gives."""
        for each in msgspec.json.decode(self.api.get(kind.root()), type=_Discovery).resources:
            if each.kind == kind.name and "/" not in each.name:
                return Kind(kind.api_version, kind.name, kind.struct, plural=each.name, namespaced=each.namespaced)
        return None

    def _get(self, path: str) -> bytes | None:
        """None if there is no such object. Where the whole kind is missing, the server's 404 names no object."""
        try:
            return self.api.get(path)
        except ApiError as error:
            if error.code == 404 and error.status.get("details", {}).get("name"):
                return None
            raise

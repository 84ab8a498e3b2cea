"""Quicker ways to list: only the names, for completion, and a namespace at a time, for a long list."""

import time
from functools import partial

import msgspec
from msgspec import Struct, field

from vcctl.objects import decoding
from vcctl.objects.core import NAMESPACE
from vcctl.objects.decoding import Batch
from vcctl.objects.jobs import JOB, Job, JobSpec, Task
from vcctl.objects.meta import AnyKind, Kind, Object
from vcctl.objects.pods import PodTemplate
from vcctl.objects.snapshot import Gap, Snapshot, Want
from vcctl.sources.api import ApiError
from vcctl.sources.cluster import Cluster, query, side_by_side
from vcctl.sources.tables import MOST_NAMESPACES

FEW, AT_ONCE = 200, 6
_TABLE = "application/json;as=Table;g=meta.k8s.io;v=v1, application/json"
_NO_TEMPLATE = PodTemplate()


class _Row(Struct, gc=False):
    cells: list[msgspec.Raw]


class _Table(Struct):
    rows: list[_Row] | None = None
    items: list[Object] | None = None
    """From a server that has no tables."""


class _BareTask(Task):
    template: PodTemplate = field(default_factory=lambda: _NO_TEMPLATE, name="(not read)")


class _BareSpec(JobSpec):
    tasks: list[_BareTask] = []  # type: ignore[assignment]


class _BareJob(Job):
    """Without its pod templates, which are most of it."""

    spec: _BareSpec = field(default_factory=_BareSpec)

    def check(self) -> object:
        return None


def names(cluster: Cluster, want: Want) -> list[str]:
    body = cluster.api.get(want.kind.path(want.namespace), {"includeObject": "None"}, accept=_TABLE)
    reply = msgspec.json.decode(body, type=_Table)
    in_table = [msgspec.json.decode(row.cells[0], type=str) for row in reply.rows or ()]
    return in_table or [item.name for item in reply.items or ()]


def jobs(cluster: Cluster, want: Want, *, templates: bool) -> Snapshot:
    return spread(cluster, want, JOB if templates else Kind(JOB.api_version, JOB.name, _BareJob))


def spread(cluster: Cluster, want: Want, read_as: AnyKind) -> Snapshot:
    """As `cluster.read(want)`, which is also what words a failure. Not all of one moment, so only for showing."""
    try:
        pages = _pages(cluster, want, read_as)
    except ApiError as error:
        if error.code not in (403, 404):
            raise
        return cluster.read(want)
    gap = Gap.of_malformed([sentence for page in pages for sentence in page.malformed])
    items = [item for page in pages for item in page.items]
    return Snapshot({want.kind: items}, now=time.time(), origin=cluster.origin, gaps={want.kind: gap} if gap else {})


def _pages(cluster: Cluster, want: Want, kind: AnyKind) -> list[Batch[Object]]:
    """The server encodes a reply on one core, so a long list is quicker a namespace at a time, side by side."""

    def decode(body: bytes) -> tuple[Batch[Object], str]:
        return (page := decoding.page(kind, body)), page.metadata.token

    def whole(namespace: str | None) -> list[Batch[Object]]:
        return cluster.api.pages(kind.path(namespace), query(want), decode)

    if want.namespace:
        return whole(want.namespace)
    first, more = decode(cluster.api.get(kind.path(), query(want) | {"limit": str(FEW)}))
    if not more:
        return [first]
    try:
        spaces = sorted(names(cluster, Want(NAMESPACE)), key=lambda name: f"{name}/")  # the server's order
    except ApiError:
        spaces = []
    if not 0 < len(spaces) <= MOST_NAMESPACES:
        return whole(None)
    return [page for pages in side_by_side([partial(whole, space) for space in spaces], AT_ONCE) for page in pages]

"""Quicker ways to list: only the names, for completion, and several pages at a time, for a long list of Jobs."""

import threading
import time
from collections.abc import Iterator

import msgspec
from msgspec import Struct, field

from vcctl.objects import decoding
from vcctl.objects.decoding import Batch, ListMeta
from vcctl.objects.jobs import JOB, Job, JobSpec, Task
from vcctl.objects.meta import Kind, Object
from vcctl.objects.pods import PodTemplate
from vcctl.objects.snapshot import Gap, Snapshot, Want
from vcctl.sources.api import ApiError
from vcctl.sources.cluster import Cluster, query, side_by_side

FIRST_PAGE, PAGE, AT_ONCE = 250, 1250, 4
_TABLE = "application/json;as=Table;g=meta.k8s.io;v=v1, application/json"
_NO_TEMPLATE = PodTemplate()


class _Row(Struct, gc=False):
    cells: list[msgspec.Raw]


class _Table(Struct):
    rows: list[_Row] | None = None
    items: list[Object] | None = None
    """From a server that has no tables."""


class _Head(Struct):
    metadata: ListMeta = field(default_factory=ListMeta)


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
    """As `cluster.read(want)`, which is also what words any failure."""
    try:
        pages = _pages(cluster, want, JOB if templates else Kind(JOB.api_version, JOB.name, _BareJob))
    except ApiError as error:
        if error.code not in (403, 404, 410):
            raise
        pages = None
    if pages is None:
        return cluster.read(want)
    gap = Gap.of_malformed([sentence for page in pages for sentence in page.malformed])
    items = [item for page in pages for item in page.items]
    return Snapshot({JOB: items}, now=time.time(), origin=cluster.origin, gaps={JOB: gap} if gap else {})


def _pages(cluster: Cluster, want: Want, kind: Kind[Job]) -> list[Batch[Job]] | None:
    """The server spends one core and most of the time on encoding a page, and only its end says where the next starts.

    The same page as a bare Table takes a seventh of that and ends with the same token. So Tables run ahead, and the
    pages of one consistent list are fetched side by side. None if they turn out not to join up.
    """
    path = kind.path(want.namespace)

    def get(token: str, limit: int, accept: str = "application/json", **more: str) -> bytes:
        asked = query(want) | {"limit": str(limit)} | ({"continue": token} if token else {}) | more
        return cluster.api.get(path, asked, accept=accept)

    def starts(token: str) -> Iterator[str]:
        seen = {""}
        while token not in seen:
            seen.add(token)
            yield token
            token = msgspec.json.decode(get(token, PAGE, _TABLE, includeObject="None"), type=_Head).metadata.token

    def work() -> None:
        while True:
            with lock:
                token = next(tokens, "")
            if not token:
                return
            fetched[token] = decoding.page(kind, get(token, PAGE))

    pages = [decoding.page(kind, get("", FIRST_PAGE))]
    tokens, lock, fetched = starts(pages[0].metadata.token), threading.Lock(), dict[str, Batch[Job]]()
    if pages[0].metadata.token:
        side_by_side([work] * AT_ONCE)
    while (following := pages[-1].metadata.token) in fetched:
        pages.append(fetched.pop(following))
    return None if following else pages

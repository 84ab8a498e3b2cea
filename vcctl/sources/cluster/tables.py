"""Lists that need only a few fields, which a live API server can send as a Table: a tenth of the bytes and time.

Whenever a Table cannot be had (a file, a CRD without the columns, missing rights), objects are read as usual, so gaps
and errors are worded in one place. Imports are late, so that reading a file never loads the HTTP stack.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from vcctl.objects.decoding import ListMeta
from vcctl.objects.meta import Meta
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.volcano.scheduling import PODGROUP, PodGroup, PodGroupSpec
from vcctl.sources.source import Source, live
from vcctl.sources.threads import side_by_side

if TYPE_CHECKING:
    from vcctl.objects.kubernetes.summary import PodSummary

V = TypeVar("V")
Tally = Counter[tuple[str, str]]
"""Podgroups by `spec.queue` and `status.phase`."""
_Rows = list[tuple[Any, str]]
"""The chosen cell or cells, and the namespace."""

MOST_NAMESPACES = 64
"""Up to this many, a request for each namespace is quicker than one for all."""
FEW_ROWS = 500
_AT_ONCE_IF_LOCAL, _AT_ONCE = 4, 16
"""A new connection costs CPU time, but on a real network less than waiting for a free one."""


class _Place(Struct, gc=False):
    namespace: str = ""


class _Partial(Struct, gc=False):
    metadata: _Place = field(default_factory=_Place)


class _Row(Struct, gc=False):
    cells: list[Any]
    object: _Partial | None = None


class _Heading(Struct):
    name: str


class _Table(Struct, rename="camel"):
    column_definitions: list[_Heading]
    metadata: ListMeta = field(default_factory=ListMeta)
    rows: list[_Row] | None = None


def names(source: Source, want: Want) -> list[str]:
    if (rows := _rows(source, want, "name")) is None:
        return [item.name for item in source.read(replace(want, kind=want.kind.bare())).all(want.kind)]
    return [name for name, _ in rows]


def read_with_tally(source: Source, *wants: Want) -> tuple[Snapshot, Tally | None]:
    """The wanted objects, and podgroups: counted if the server can help, else in the snapshot."""
    snapshot, rows = _beside(source, wants, partial(_rows, source, Want(PODGROUP), "queue status"))
    if rows is None:
        return snapshot.merged(source.read(Want(PODGROUP, fallback=source.namespace))), None
    tally = Counter((queue or "", phase or "") for (queue, phase), _ in rows)
    return snapshot.merged(Snapshot({PODGROUP: []}, now=snapshot.now)), tally


def read_with_queues(source: Source, groups: Want, *wants: Want) -> Snapshot:
    """The wanted objects, and podgroups that may have no more than a name, a namespace and a queue."""
    snapshot, rows = _beside(source, wants, partial(_placed_rows, source, groups, "name queue"))
    if rows is None:
        return snapshot.merged(source.read(groups))
    bare = [PodGroup(Meta(name, space), PodGroupSpec(queue=queue or "")) for (name, queue), space in rows]
    return snapshot.merged(Snapshot({PODGROUP: bare}, now=snapshot.now))


def pod_summaries(source: Source, want: Want) -> "list[PodSummary] | None":
    """The API server's own summaries of the wanted pods; None if they must be read as objects."""
    from vcctl.objects.kubernetes.summary import PodSummary

    if (rows := _placed_rows(source, want, "name ready status restarts age node")) is None:
        return None
    return [PodSummary(*cells, space) for cells, space in rows]  # type: ignore[call-arg]


def in_each_namespace(source: Source, want: Want, fetch: Callable[[Want], V]) -> list[V] | None:
    """Side by side, in the server's order. None if namespaces are too many, or may not be listed."""
    from vcctl.objects.kubernetes.core import NAMESPACE

    if not (rows := _rows(source, Want(NAMESPACE), "name", most=MOST_NAMESPACES)):
        return None
    in_order = sorted((name for name, _ in rows), key=lambda name: f"{name}/")
    at_once = _AT_ONCE_IF_LOCAL if (cluster := live(source)) and cluster.api.is_local else _AT_ONCE
    return side_by_side([partial(fetch, replace(want, namespace=name)) for name in in_order], at_once)


def _beside(source: Source, wants: Sequence[Want], table: Callable[[], _Rows | None]) -> tuple[Snapshot, _Rows | None]:
    if not live(source):
        return source.read(*wants), None
    calls: list[Callable[[], Any]] = [partial(source.read, *wants), table]
    snapshot, rows = side_by_side(calls)
    return snapshot, rows


def _placed_rows(source: Source, want: Want, columns: str) -> _Rows | None:
    """Rows name no namespace unless they carry all metadata, which costs six times as much as asking in each."""
    fetch = partial(_rows, source, columns=columns)
    if want.namespace or not live(source):
        return fetch(want)
    if (rows := fetch(want, placed=True, most=FEW_ROWS)) is not None:
        return rows
    if (parts := in_each_namespace(source, want, fetch)) is None:
        return fetch(want, placed=True)
    return None if None in parts else [row for part in parts for row in part or ()]


def _rows(source: Source, want: Want, columns: str, *, placed: bool = False, most: int = 0) -> _Rows | None:
    """None if the source will not give these columns, or has more than `most` rows."""
    if not (cluster := live(source)):
        return None
    from vcctl.sources.client.api import ApiError
    from vcctl.sources.cluster.live import query

    def decode(body: bytes) -> tuple[_Rows, str]:
        table = msgspec.json.decode(body, type=_Table)
        if most and table.metadata.token:
            raise ValueError("too many rows")
        headings = [heading.name.lower() for heading in table.column_definitions]
        pick, space = itemgetter(*map(headings.index, columns.split())), want.namespace or ""
        rows = [(pick(row.cells), row.object.metadata.namespace if row.object else space) for row in table.rows or ()]
        return rows, table.metadata.token

    asked = query(want) | {"includeObject": "Metadata" if placed else "None"} | ({"limit": str(most)} if most else {})
    accept = "application/json;as=Table;g=meta.k8s.io;v=v1"
    try:
        pages = cluster.api.pages(want.kind.path(want.namespace), asked, decode, accept=accept)
    except (ValueError, IndexError):
        return None
    except ApiError as error:
        if error.code == 401:
            raise
        return None
    return [row for page in pages for row in page]

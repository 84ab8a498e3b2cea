"""Lists that need only a few fields, which a live API server can send as a Table: a tenth of the bytes and time.

Whenever a Table cannot be had (a file, a CRD without the columns, missing rights), objects are read as usual, so gaps
and errors are worded in one place.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct, field

from vcctl.objects.decoding import ListMeta
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.volcano import PODGROUP
from vcctl.sources.source import Source

if TYPE_CHECKING:
    from vcctl.objects.summary import PodSummary

Tally = Counter[tuple[str, str]]
"""Podgroups by `spec.queue` and `status.phase`."""

MOST_NAMESPACES = 64
"""Rows name no namespace unless they carry all metadata, which costs six times as much. Up to this many namespaces,
a bare Table for each is cheaper."""
FEW_ROWS = 500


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


def read_with_tally(source: Source, *wants: Want) -> tuple[Snapshot, Tally | None]:
    """The wanted objects, and podgroups: counted if the server can help, else in the snapshot."""
    if fetch := _fetcher(source):
        from vcctl.sources.cluster import side_by_side

        calls: list[Callable[[], Any]] = [partial(source.read, *wants), partial(fetch, Want(PODGROUP), "queue status")]
        snapshot, rows = side_by_side(calls)
        if rows is not None:
            tally = Counter((queue or "", phase or "") for (queue, phase), _ in rows)
            return snapshot.merged(Snapshot({PODGROUP: []}, now=snapshot.now)), tally
    else:
        snapshot = source.read(*wants)
    return snapshot.merged(source.read(Want(PODGROUP, fallback=source.namespace))), None


def pod_summaries(source: Source, want: Want) -> "list[PodSummary] | None":
    """The API server's own summaries of the wanted pods; None if they must be read as objects."""
    from vcctl.objects.summary import PodSummary

    if not (fetch := _fetcher(source)):
        return None
    fetch = partial(fetch, columns="name ready status restarts age node")
    if want.namespace:
        rows = fetch(want)
    elif (rows := fetch(want, placed=True, most=FEW_ROWS)) is None:
        rows = _by_namespace(fetch, want)
    if rows is None:
        return None
    return [PodSummary(*cells, space) for cells, space in rows]  # type: ignore[call-arg]


_Rows = list[tuple[Sequence[Any], str]]
"""The chosen cells and the namespace."""


def _by_namespace(fetch: Callable[..., _Rows | None], want: Want) -> _Rows | None:
    from vcctl.objects.core import NAMESPACE
    from vcctl.sources.cluster import side_by_side

    if not (names := fetch(Want(NAMESPACE), columns="name status", most=MOST_NAMESPACES)):
        return fetch(want, placed=True)
    in_order = sorted((cells[0] for cells, _ in names), key=lambda name: f"{name}/")
    parts = side_by_side([partial(fetch, msgspec.structs.replace(want, namespace=name)) for name in in_order], 4)
    return None if None in parts else [row for part in parts for row in part or ()]


def _fetcher(source: Source) -> Callable[..., _Rows | None] | None:
    return partial(_fetch, source) if hasattr(source, "api") else None


def _fetch(cluster: Any, want: Want, columns: str, *, placed: bool = False, most: int = 0) -> _Rows | None:
    """None if the server will not give these columns, or has more than `most` rows."""
    from vcctl.sources.api import ApiError
    from vcctl.sources.cluster import query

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

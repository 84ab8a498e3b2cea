"""Just the names of a kind's objects, which is all that completion needs."""

import msgspec

from vcctl.objects.meta import Object
from vcctl.objects.snapshot import Want
from vcctl.sources.cluster import Cluster

_TABLE = "application/json;as=Table;g=meta.k8s.io;v=v1, application/json"


class _Row(msgspec.Struct, gc=False):
    cells: list[msgspec.Raw]


class _Reply(msgspec.Struct):
    rows: list[_Row] | None = None
    items: list[Object] | None = None
    """From a server that has no tables."""


def names(cluster: Cluster, want: Want) -> list[str]:
    body = cluster.api.get(want.kind.path(want.namespace), {"includeObject": "None"}, accept=_TABLE)
    reply = msgspec.json.decode(body, type=_Reply)
    in_table = [msgspec.json.decode(row.cells[0], type=str) for row in reply.rows or ()]
    return in_table or [item.name for item in reply.items or ()]

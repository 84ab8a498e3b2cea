"""Reading what a diagnosis of failed jobs looks at, and no more."""

from collections.abc import Sequence
from functools import partial

from vcctl.errors import VcctlError
from vcctl.objects.kubernetes.core import EVENT
from vcctl.objects.kubernetes.exits import Exit
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.sources.source import Source, live
from vcctl.sources.threads import side_by_side

_ROUTINE = (
    *("Scheduled", "FailedScheduling", "Unschedulable", "PodGroupPending", "SuccessfulCreate", "SuccessfulCreatePod"),
    *("SuccessfulCreateService", "Pulling", "Pulled", "Created", "Started", "Killing", "BackOff", "Unhealthy"),
)
_LINES, _MOST_BYTES, _SECONDS = 400, 4 << 20, 5.0
_FEW_NODES = 16


def events(namespace: str | None) -> Want:
    """Those that can tell of an eviction or a policy."""
    return Want(EVENT, namespace, fields=",".join(f"reason!={reason}" for reason in _ROUTINE))


def nodes(source: Source, names: Sequence[str], namespace: str) -> Snapshot:
    """At least these nodes and their pods. A tenant gets the pods of their own namespace."""
    if len(names) > _FEW_NODES:
        return all_nodes(source, namespace)
    pods = (Want(POD, fields=f"spec.nodeName={name}", fallback=namespace) for name in names)
    return source.read(*(Want(NODE, name=name) for name in names), *pods)


def all_nodes(source: Source, namespace: str) -> Snapshot:
    return source.read(Want(NODE), Want(POD, fallback=namespace))


def logs(source: Source, ends: Sequence[Exit]) -> list[str | VcctlError]:
    """The end of each run's log with the time of each line, or why it could not be read. Only for a live cluster."""
    cluster = live(source)
    assert cluster

    def tail(end: Exit) -> str | VcctlError:
        query = {"container": end.container, "tailLines": str(_LINES), "timestamps": "true"}
        query |= {"previous": "true"} if end.is_previous else {}
        path = POD.path(end.pod.namespace, end.pod.name) + "/log"
        try:
            body = cluster.api.get(path, query, accept="*/*", timeout=_SECONDS, limit=_MOST_BYTES)
        except VcctlError as error:
            return error
        if body.startswith(b"unable to retrieve container logs"):  # the kubelet says so with status 200
            return VcctlError("the node has deleted it")
        return body.decode(errors="replace")

    return side_by_side([partial(tail, end) for end in ends])

"""Pods, with upstream's columns first."""

from collections.abc import Callable, Sequence
from operator import attrgetter

from vcctl.analysis import membership
from vcctl.objects import keys, quantity, resources
from vcctl.objects.kubernetes import summary
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.kubernetes.summary import PodSummary
from vcctl.objects.quantity import CPU, MEMORY
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.views.render import cells, formats
from vcctl.views.render.text import Line
from vcctl.views.render.view import Column, View


def listing(snapshot: Snapshot, pods: Sequence[Pod], *, namespaces: bool = False) -> View[PodSummary]:
    def of_pod(value: Callable[[Pod], object]) -> Callable[[PodSummary], object]:
        return lambda row: value(by_row[id(row)])

    def wide(header: str, cell: Callable[[Pod], object]) -> Column[PodSummary]:
        return Column(header, of_pod(cell), wide=True)

    rows = [summary.of(pod, snapshot.now) for pod in pods]
    by_row = dict(zip(map(id, rows), pods, strict=True))
    view = brief(rows, namespaces=namespaces)
    view.columns = [
        *view.columns,
        wide("GPUs", lambda pod: cells.gpus(pod.requests)),
        wide("CPU", lambda pod: quantity.number(pod.requests.get(CPU, 0))),
        wide("Memory", lambda pod: resources.figure(MEMORY, pod.requests.get(MEMORY, 0))),
        wide("Queue", lambda pod: membership.queue_of(snapshot, pod)),
        wide("Job", lambda pod: pod.labels.get(keys.JOB)),
    ]
    orders: dict[str, Callable[[Pod], object]] = {
        "Ready": lambda pod: summary.standing(pod)[:2],
        "Restart": lambda pod: sum(container.restart_count for container in summary.standing(pod)[3]),
        "Age": lambda pod: cells.seconds(pod.created, snapshot.now),
        "Memory": lambda pod: pod.requests.get(MEMORY, 0),
    }
    for column in view.columns:
        column.order = of_pod(orders[column.header]) if column.header in orders else None
    view.data = lambda: {"items": [item(snapshot, by_row[id(row)]) for row in rows]}
    view.warnings = snapshot.warnings(POD, PODGROUP)
    return view


def brief(rows: Sequence[PodSummary], *, namespaces: bool = False) -> View[PodSummary]:
    """Enough for `-o table` and `-o name`, which need no more than summaries."""
    columns: list[Column[PodSummary]] = [
        Column("Name", attrgetter("name")),
        Column("Ready", attrgetter("ready")),
        Column("Status", attrgetter("status"), style=lambda row: cells.style(row.status)),
        Column("Restart", attrgetter("restarts")),
        Column("Age", attrgetter("age")),
        *([Column[PodSummary]("Namespace", attrgetter("namespace"))] if namespaces else []),
        Column("Node", attrgetter("node")),
    ]
    return View(rows=rows, columns=columns, name=lambda row: f"pod/{row.name}", data=dict)


def table(snapshot: Snapshot, pods: Sequence[Pod], *, wide: bool = False, indent: int = 2) -> list[Line]:
    """As part of a screen."""
    view = listing(snapshot, pods)
    return formats.table(view.rows, view.columns, wide=wide, indent=indent)


def item(snapshot: Snapshot, pod: Pod) -> dict[str, object]:
    """A pod in JSON."""
    ready, containers, status, counted = summary.standing(pod)
    return {
        "name": pod.name,
        "namespace": pod.namespace,
        "phase": pod.status.phase,
        "status": status,
        "readyContainers": ready,
        "containers": containers,
        "restarts": sum(container.restart_count for container in counted),
        "created": pod.metadata.creation_timestamp,
        "node": pod.node or None,
        "job": pod.labels.get(keys.JOB),
        "task": pod.role or None,
        "podGroup": pod.group or None,
        "queue": membership.queue_of(snapshot, pod) or None,
        "requests": quantity.numbers(pod.requests),
    }

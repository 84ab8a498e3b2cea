"""`gpu pods`: a row for each container that holds GPUs, and with `--idle` for those that do not use them."""

from collections.abc import Iterator, Sequence

from vcctl.analysis import words
from vcctl.analysis.gpu import accounting
from vcctl.analysis.gpu import use as gpu_use
from vcctl.analysis.gpu.use import Holder, Idle
from vcctl.objects import clock
from vcctl.objects.snapshot import Snapshot
from vcctl.views.gpu import figures
from vcctl.views.gpu.figures import amount, size
from vcctl.views.render import cells, fitting, text
from vcctl.views.render.text import Line
from vcctl.views.render.view import Column, Screen, View

_SPARE = ("Container", "Node", "Job", "Cores", "Memory", "Namespace")


def view(snapshot: Snapshot, *, namespaces: bool, queue: str = "") -> View[Holder]:
    holders = _chosen(snapshot, queue)
    columns = _columns(snapshot, namespaces)
    return View(
        rows=holders,
        columns=columns,
        name=_name,
        data=lambda: {"items": list(map(_item, holders))},
        warnings=_warnings(snapshot),
        screen=(lambda s: fitting.table(holders, fitting.fitted(holders, columns, s, _SPARE), s)) if holders else None,
        empty=_nobody(namespaces, queue),
    )


def idle_view(
    snapshot: Snapshot, *, namespaces: bool, queue: str = "", longer_than: float | None = None
) -> View[Holder]:
    holders = _chosen(snapshot, queue)
    found = {id(holder): idle for holder in holders if (idle := gpu_use.idle(holder, longer_than))}
    rows = [idle.holder for idle in sorted(found.values(), key=lambda idle: -(idle.gpus or 0))]
    totals = gpu_use.by_queue(found.values())
    judged = [h for h in holders if (h.is_measured if longer_than is None else h.last_kernel is not None)]
    columns = [
        *(c for c in _columns(snapshot, namespaces) if c.header not in ("Cores", "Util")),
        Column("Idle", lambda h: amount(found[id(h)].gpus)),
        Column("Evidence", lambda h: found[id(h)].evidence),
    ]

    def screen(screen: Screen) -> Iterator[Line]:
        if rows:
            spare = ("Container", "Node", "Memory", "Job", "Used", "GPUs")
            yield from (*fitting.table(rows, fitting.fitted(rows, columns, screen, spare), screen), text.line())
            listed = ", ".join(f"{name or 'no queue'} {amount(idle)}" for name, idle, _ in totals)
            yield text.prose(("Idle GPUs by queue: ", "bold"), f"{listed}.", hang=2)
        elif judged:
            yield text.prose(f"No idle GPU was found{' among those measured' * (len(judged) < len(holders))}.")
        else:
            yield text.prose("Whether any GPU is idle is not known." if holders else _nobody(namespaces, queue))
        if holders:
            yield text.prose(
                ("Evidence: ", "bold"), _coverage(holders, judged, list(found.values()), longer_than), hang=2
            )

    def data() -> dict[str, object]:
        idles = (found[id(holder)] for holder in rows)
        return {
            "items": [
                _item(i.holder) | {"idleGpus": i.gpus, "idleSeconds": i.seconds, "evidence": i.evidence} for i in idles
            ],
            "queues": [{"name": name, "idleGpus": idle, "containers": count} for name, idle, count in totals],
            "coverage": {"containers": len(holders), "measured": len(judged)},
        }

    return View(rows=rows, columns=columns, name=_name, data=data, warnings=_warnings(snapshot), screen=screen)


def _coverage(holders: Sequence[Holder], judged: Sequence[Holder], found: Sequence[Idle], longer: float | None) -> str:
    what = (
        "real use" if longer is None else "the time of the last kernel, which only HAMi's and Volcano's monitors give,"
    )
    sentence = f"{what} is known for {len(judged)} of {words.count(len(holders), 'container')}."
    if any(idle.seconds is None for idle in found):
        sentence += " One sample covers only an instant: a job that is loading data or saving looks the same."
    return sentence


def _nobody(namespaces: bool, queue: str) -> str:
    where = "." if namespaces else " in this namespace; -A looks in all of them."
    return f"No container{f' of queue {queue!r}' if queue else ''} has a GPU{where}"


def _chosen(snapshot: Snapshot, queue: str) -> list[Holder]:
    return [holder for holder in snapshot.derived(gpu_use.holders) if not queue or holder.queue == queue]


def _warnings(snapshot: Snapshot) -> list[str]:
    return accounting.warnings(snapshot, snapshot.derived(accounting.accounts))


def _name(holder: Holder) -> str:
    return f"pod/{holder.pod.name}"


def _columns(snapshot: Snapshot, namespaces: bool) -> list[Column[Holder]]:
    def tint(holder: Holder) -> str:
        return "yellow" if gpu_use.idle(holder) else ""

    return [
        *([Column[Holder]("Namespace", lambda h: h.pod.namespace)] if namespaces else []),
        Column("Pod", lambda h: h.pod.name),
        Column("Container", lambda h: h.container or figures.UNKNOWN),
        Column("Job", lambda h: h.job),
        Column("Queue", lambda h: h.queue),
        Column("Node", lambda h: h.node),
        Column("GPUs", lambda h: amount(h.gpus)),
        Column("Memory", lambda h: size(h.memory)),
        Column("Used", lambda h: size(h.memory_used)),
        Column("Cores", lambda h: amount(h.cores, "%")),
        Column("Util", lambda h: amount(h.utilization, "%"), style=tint),
        Column("Devices", lambda h: len(h.parts), wide=True),
        Column("Sharing", lambda h: figures.known(h.sharing), wide=True),
        Column(
            "LastKernel", lambda h: figures.UNKNOWN if h.last_kernel is None else clock.age(h.last_kernel), wide=True
        ),
        Column("Age", lambda h: cells.age(h.pod.started or h.pod.created, snapshot.now), wide=True),
    ]


def _item(holder: Holder) -> dict[str, object]:
    return {
        "namespace": holder.pod.namespace,
        "pod": holder.pod.name,
        "container": holder.container or None,
        "job": holder.job,
        "queue": holder.queue,
        "node": holder.node,
        "sharing": holder.sharing,
        "devices": len(holder.parts),
        "gpus": holder.gpus,
        "uuids": [part.uuid for part in holder.parts],
        "memoryAllocatedBytes": holder.memory,
        "memoryUsedBytes": holder.memory_used,
        "coresAllocatedPercent": holder.cores,
        "utilizationPercent": holder.utilization,
        "lastKernelSeconds": holder.last_kernel,
    }

"""A snapshot as Prometheus metrics. What is not known has no series, and so never reads as 0."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import CollectorRegistry

from vcctl.analysis.diagnosis.findings import Diagnosis, Finding
from vcctl.analysis.gpu import accounting
from vcctl.analysis.gpu import use as gpu_use
from vcctl.analysis.holds import reservations
from vcctl.analysis.holds import status as hold_status
from vcctl.analysis.queues import census
from vcctl.analysis.queues import report as queue_report
from vcctl.analysis.usage import jobs
from vcctl.analysis.usage.losses import Loss
from vcctl.objects import clock, quantity, resources
from vcctl.objects.integrations.readings import READING
from vcctl.objects.kubernetes.core import EVENT
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import series
from vcctl.objects.volcano.scheduling import PHASES, PODGROUP, QUEUE
from vcctl.sentences import Text
from vcctl.views.gpu import cards as gpu_cards
from vcctl.views.render import text

R = TypeVar("R")
Samples = Iterable[tuple[Sequence[str], float | None]]
_QUEUE_AMOUNTS: dict[str, tuple[str, Callable[[queue_report.Report], quantity.Amounts | None]]] = {
    "allocated": ("What the queue's pods use", lambda report: report.allocated),
    "reserved": ("What its admitted gangs do not use yet", lambda report: report.reserved),
    "deserved": ("Its share", lambda report: report.deserved),
    "available": ("The most that a new gang could get", lambda report: report.available),
    "guarantee": ("Its guarantee", lambda report: report.count.queue.guarantee),
    "capability": ("Its limit", lambda report: report.count.queue.capability),
}


def page(
    snapshot: Snapshot,
    reports: Sequence[queue_report.Report],
    diagnosis: Diagnosis,
    losses: Sequence[Loss] = (),
    *,
    volcano_names: bool = False,
    job_labels: Sequence[str] = (),
) -> tuple[bytes, list[Text]]:
    """The text, and warnings about what it lacks."""
    parts = [_status(snapshot), _podgroups(snapshot, volcano_names), _queues(reports)]
    parts += [_pending(snapshot, diagnosis.items), _nodes(snapshot), _cards(snapshot), _containers(snapshot)]
    parts += [_holds(snapshot), _jobs(snapshot, diagnosis.items, losses, job_labels)]
    warnings = [*diagnosis.warnings, *accounting.warnings(snapshot, snapshot.derived(accounting.accounts))]
    return _text(family for part in parts for family in part), list(dict.fromkeys(warnings))


def outage() -> bytes:
    """All that is served while the cluster is out of sight."""
    return _text([_up(False)])


def _text(families: Iterable[Metric]) -> bytes:
    class Page(CollectorRegistry):
        def collect(self) -> Iterable[Metric]:
            return (family for family in families if family.samples)

    return generate_latest(Page())


def _gauge(name: str, meaning: str, labels: str, samples: Samples) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=labels.split())
    for values, figure in samples:
        if figure is not None:
            family.add_metric(list(map(text.safe, values)), figure)
    return family


def _gauges(
    labels: str,
    rows: Sequence[tuple[Sequence[str], R]],
    figures: Mapping[str, tuple[str, Callable[[R], float | None]]],
) -> Iterator[Metric]:
    for name, (meaning, figure) in figures.items():
        yield _gauge(f"vcctl_{name}", meaning, labels, ((values, figure(row)) for values, row in rows))


def _ratio(percent: float | None) -> float | None:
    return None if percent is None else round(percent / 100, 6)


def _up(current: bool) -> Metric:
    return _gauge("vcctl_up", "1 while the figures are current; at 0 no others are served.", "", [((), current)])


def _status(snapshot: Snapshot) -> Iterator[Metric]:
    yield _up(True)
    yield _gauge("vcctl_refreshed_timestamp_seconds", "The time that the figures describe.", "", [((), snapshot.now)])
    gaps = (((repr(kind), gap.why), 1) for kind, gap in snapshot.gaps.items() if gap.why != "not-installed")
    yield _gauge("vcctl_unreadable", "1 for a kind of object that could not all be read.", "kind reason", gaps)
    exporters = (((r.namespace, r.name, r.node, r.exporter), not r.error) for r in snapshot.all(READING))
    meaning, labels = "Whether a GPU exporter gave readings.", "exporter_namespace exporter_pod node exporter"
    yield _gauge("vcctl_gpu_exporter_up", meaning, labels, exporters)


def _podgroups(snapshot: Snapshot, volcano_names: bool) -> Iterator[Metric]:
    counts = {row.queue.name: row.counts.phases for row in census.take(snapshot).queues if row.counts and row.whole}
    samples = (((queue, phase.lower()), phases[phase]) for queue, phases in counts.items() for phase in PHASES)
    yield _gauge("vcctl_queue_podgroups", "Podgroups of the queue itself, by phase.", "queue phase", samples)
    for phase in PHASES if volcano_names else ():
        name, each = f"volcano_queue_pod_group_{phase.lower()}_count", [((q,), n[phase]) for q, n in counts.items()]
        yield _gauge(name, f"{phase} podgroups of the queue.", "queue_name", each)


def _queues(reports: Sequence[queue_report.Report]) -> Iterator[Metric]:
    for name, (meaning, amounts) in _QUEUE_AMOUNTS.items():
        held = ((report.count.queue.name, amounts(report) or {}) for report in reports)
        samples = (((queue, resource), quantity.number(each[resource])) for queue, each in held for resource in each)
        yield _gauge(f"vcctl_queue_{name}", f"{meaning}, in cores, bytes or devices.", "queue resource", samples)


def _pending(snapshot: Snapshot, findings: Sequence[Finding]) -> Iterator[Metric]:
    """A gang counts once, under the first thing that blocks it. Held work has series of its own."""
    groups: dict[tuple[str, str, str], list[Finding]] = defaultdict(list)
    waits = {queue.name: 0.0 for queue in snapshot.all(QUEUE)} if snapshot.sees(PODGROUP) else {}
    for finding in findings:
        queue, cause = finding.queue or "", finding.main_cause
        if cause and cause.code == hold_status.CODE:
            continue
        groups[queue, cause.code if cause else "", finding.verdict].append(finding)
        if finding.since is not None:
            waits[queue] = max(waits.get(queue, 0), round(snapshot.now - finding.since))
    yield from _gauges(
        "queue cause verdict",
        sorted(groups.items()),
        {
            "pending_gangs": ("Gangs that wait, by their first cause.", len),
            "pending_gpus": (
                "The GPUs that they still need, as their requests count them.",
                lambda group: quantity.number(sum(resources.gpus(finding.needs) for finding in group)),
            ),
        },
    )
    meaning = "How long the queue's oldest pending gang has waited; 0 if none does."
    yield _gauge("vcctl_pending_oldest_seconds", meaning, "queue", (((queue,), wait) for queue, wait in waits.items()))


def _jobs(
    snapshot: Snapshot, findings: Sequence[Finding], losses: Sequence[Loss], keys: Sequence[str]
) -> Iterator[Metric]:
    """What `vcctl usage --since` reads."""
    names = list(map(series.label_name, keys))

    def gauge(
        name: str, meaning: str, more: str, rows: Iterable[tuple[jobs.Identity, Sequence[str], float | None]]
    ) -> Metric:
        samples = (([*dict(jobs.labelled(job, names)).values(), *values], figure) for job, values, figure in rows)
        return _gauge(name, meaning, " ".join([*series.OF_JOB, *names, more]), samples)

    seen = (([kind.plural, *("true" for _ in names)], snapshot.sees(kind)) for kind in (POD, EVENT))
    meaning = "1 if the series of jobs cover that kind of object in every namespace."
    yield _gauge(series.COVERAGE, meaning, " ".join(["kind", *names]), seen if POD in snapshot.objects else ())
    uses = [(job, [model], use) for (job, model), use in jobs.uses(snapshot, findings, keys).items()]
    held = ((job, model, round(use.gpus, 3) or None) for job, model, use in uses)
    yield gauge(series.GPUS, "Physical cards that the job holds.", "model", held)
    idle = ((job, model, use.idle_gpus and round(use.idle_gpus, 3)) for job, model, use in uses)
    yield gauge(series.IDLE_GPUS, "Those of its measured cards that are idle.", "model", idle)
    wanted = ((job, model, round(use.waiting_gpus, 3) or None) for job, model, use in uses)
    yield gauge(series.WAITING_GPUS, "The GPUs that it waits for.", "model", wanted)
    waits = jobs.waits(snapshot, findings, keys)
    ages = ((w.job, [w.cause, clock.stamp(w.since)], max(round(snapshot.now - w.since), 0)) for w in waits)
    yield gauge(series.WAIT, "How long it has waited.", "cause since", ages)
    lost = [(each.job, [each.reason, clock.stamp(each.time)], each.gpu_hours) for each in losses]
    yield gauge(series.LOSS, "1 for a recent eviction or failure.", "reason time", ((*row[:2], 1) for row in lost))
    yield gauge(series.LOST_HOURS, "What that cost, if it is known.", "reason time", lost)


def _holds(snapshot: Snapshot) -> Iterator[Metric]:
    ages: dict[tuple[str, ...], float | None] = {}
    for hold in snapshot.derived(hold_status.every):
        found, record = hold.found, hold.found.record
        texts = (record.lever, record.by, record.beneficiary, record.reason) if record else ("", "", "", "")
        values = (found.subject.namespace, found.label, hold.status, *map(hold_status.shortened, texts))
        ages[values] = hold.since and max(round(snapshot.now - hold.since), 0)
    for reservation in snapshot.derived(reservations.every):
        for node in reservations.unrecorded(reservation):
            ages["", f"node/{node.name}", "unrecorded", "reserve", "", "", ""] = None
    yield from _gauges(
        "namespace target status lever by beneficiary reason",
        list(ages.items()),
        {
            "hold": ("1 for each object that vcctl holds.", lambda _: 1),
            "hold_age_seconds": ("Time since the hold was placed.", lambda age: age),
        },
    )


def _nodes(snapshot: Snapshot) -> Iterator[Metric]:
    nodes = snapshot.derived(accounting.accounts)
    yield from _gauges(
        "node model sharing",
        [((node.node.name, node.model, node.sharing), node) for node in nodes],
        {
            "node_cards": ("Physical cards.", lambda n: n.cards),
            "node_allocated_cards": ("Allocated cards.", lambda n: n.allocated),
            "node_free_cards": ("Free cards.", lambda n: n.free),
            "node_usable_cards": ("Free cards that a pod could get.", lambda n: n.usable),
            "node_unhealthy_cards": ("Cards or MIG instances that are unhealthy.", lambda n: n.unhealthy),
            "node_free_slots": ("Free time-slices, MIG instances or places on shared cards.", lambda n: n.free_slots),
        },
    )
    fits = ((str(size), count) for size, count in ((nodes and accounting.summed(nodes).fits) or {}).items())
    meaning = "How many pods of that many whole cards would fit now."
    yield _gauge("vcctl_fitting_pods", meaning, "cards", (((size,), count) for size, count in fits))


def _cards(snapshot: Snapshot) -> Iterator[Metric]:
    """A card that nothing names has no identity from one scrape to the next, so only its node's counts show it."""
    rows = [
        ((row.node, row.gpu.card.id, accounting.short(row.gpu.card.model)), row)
        for row in gpu_cards.rows(snapshot)
        if row.gpu.card.is_named
    ]
    yield from _gauges(
        "node card model",
        rows,
        {
            "card_healthy": ("Whether the card is healthy.", lambda r: r.gpu.healthy),
            "card_fatal_xid": ("The card's last XID, if that is fatal.", lambda r: r.gpu.fatal_xid),
            "card_memory_bytes": ("The card's memory.", lambda r: r.gpu.card.memory),
            "card_memory_allocated_bytes": ("Memory given out.", lambda r: r.memory),
            "card_memory_used_bytes": ("Memory in use.", lambda r: r.reading.memory_used_bytes),
            "card_cores_allocated_ratio": ("Cores given out; 1 is the card.", lambda r: _ratio(r.cores)),
            "card_utilization_ratio": ("How busy the card is.", lambda r: _ratio(r.reading.utilization_percent)),
            "card_temperature_celsius": ("The card's temperature.", lambda r: r.reading.temperature_celsius),
            "card_power_watts": ("The power that the card draws.", lambda r: r.reading.power_watts),
        },
    )


def _containers(snapshot: Snapshot) -> Iterator[Metric]:
    """The job is `workload`, since Prometheus keeps `job` for itself."""
    holders = snapshot.derived(gpu_use.holders)
    yield from _gauges(
        "namespace pod container workload queue node",
        [((*h.pod.key, h.container, h.job, h.queue or "", h.node), h) for h in holders],
        {
            "container_gpus": ("Physical cards allocated; a share is a fraction.", lambda h: h.gpus),
            "container_gpu_memory_allocated_bytes": ("Card memory allocated.", lambda h: h.memory),
            "container_gpu_memory_used_bytes": ("Card memory in use.", lambda h: h.memory_used),
            "container_gpu_cores_allocated_ratio": ("Compute quota on each card.", lambda h: _ratio(h.cores)),
            "container_gpu_utilization_ratio": ("Mean use of its cards.", lambda h: _ratio(h.utilization)),
            "container_gpu_last_kernel_seconds": ("Time since its last kernel.", lambda h: h.last_kernel),
        },
    )

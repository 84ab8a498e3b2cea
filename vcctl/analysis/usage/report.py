"""Jobs' use of GPUs, summed by queue, namespace, job, GPU model or label."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct, field

from vcctl.analysis.diagnosis import pending
from vcctl.analysis.diagnosis.scope import Scope
from vcctl.analysis.gpu import accounting
from vcctl.analysis.usage import jobs, losses
from vcctl.analysis.usage.jobs import Identity
from vcctl.errors import VcctlError
from vcctl.objects import clock, resources
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.quantity import UNIT
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import series
from vcctl.objects.stored.series import Past, Samples
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import PODGROUP, QUEUE, ROOT
from vcctl.sentences import Text

Key = tuple[str, ...]
_WORK = (POD, PODGROUP, JOB)
_HELD = frozenset({"gpus", "hours"})
_UNSEEN = {
    "pods": "The exporter could not always see all pods, so the period's figures cover only some namespaces.",
    "events": "The exporter could not always read all Events, so some losses are missing.",
}


class Grouping(Struct, frozen=True):
    by: str
    """`queue`, `namespace`, `job`, `model` or `label`."""
    key: str = ""
    """Of the label."""

    @property
    def labels(self) -> Key:
        """Those of the series that tell its rows apart."""
        if self.key:
            return (series.label_name(self.key),)
        return ("namespace", "workload") if self.by == "job" else (self.by,)


class Lost(Struct):
    times: int = 0
    gpu_hours: float = 0
    unpriced: int = 0
    """Of `times`, those whose cost is not known."""


class Tally(Struct, kw_only=True, eq=False):
    """One row. None is not known."""

    key: Key = ()
    gpus: float = 0
    running_gpu_hours: float = 0
    idle_gpus: float | None = None
    waiting_gpus: float = 0
    at_least: set[str] = set()
    """Those of `gpus`, `hours` and `waiting` that leave out something which could not be seen."""
    # Over the period:
    gpu_hours: float = 0
    idle_gpu_hours: float | None = None
    waiting_gpu_hours: float = 0
    waited: Counter[str] = field(default_factory=Counter)
    """Seconds by cause, summed over jobs."""
    waits: list[float] = []
    lost: dict[str, Lost] = field(default_factory=lambda: {series.EVICTION: Lost(), series.FAILURE: Lost()})
    models: dict[str, "Tally"] = {}

    @property
    def median_wait(self) -> float | None:
        return statistics.median(self.waits) if self.waits else None

    @property
    def worst_wait(self) -> float | None:
        return max(self.waits, default=None)


class Report:
    def __init__(self, grouping: Grouping, namespace: str | None) -> None:
        self.grouping, self.namespace = grouping, namespace
        self.total, self.warnings = Tally(), list[Text]()
        self.has_present = False
        self.past: Past | None = None
        self._rows = dict[Key, Tally]()

    @property
    def rows(self) -> list[Tally]:
        return largest_first(self._rows.values())

    def add_present(self, snapshot: Snapshot, version: str = "") -> None:
        if POD not in snapshot.objects:
            raise VcctlError(f"no pods could be read from {snapshot.origin}", hint=" ".join(snapshot.warnings(POD)))
        keys = [self.grouping.key] if self.grouping.key else []
        findings = pending.Examination(
            snapshot, Scope(self.namespace), version=version, steps=pending.FEW_STEPS
        ).findings
        names = list(map(series.label_name, keys))
        for (job, model), use in jobs.uses(snapshot, findings, keys, self.namespace).items():
            for tally in self._tallies(dict(jobs.labelled(job, names), model=model)):
                tally.gpus += use.gpus
                tally.running_gpu_hours += use.gpu_hours
                tally.waiting_gpus += use.waiting_gpus
                tally.at_least |= _HELD if use.has_more else set()
                if use.idle_gpus is not None:
                    tally.idle_gpus = (tally.idle_gpus or 0) + use.idle_gpus
        self.has_present = True
        seen = snapshot.warnings(*(kind for kind in _WORK if snapshot.sees(kind, self.namespace)), QUEUE)
        found = snapshot.warnings(PODGROUP, JOB)
        found += accounting.warnings(snapshot, snapshot.derived(accounting.accounts))
        self.warnings += (each for each in found if each not in seen)
        self._mark_unseen(snapshot)

    def _mark_unseen(self, snapshot: Snapshot) -> None:
        by, sees_pods = self.grouping.by, snapshot.sees(POD, self.namespace)
        has_status = by == "queue" and self.namespace is None and not sees_pods and snapshot.sees(QUEUE)
        if has_status:
            self._add_from_status(snapshot)
        for tally in (self.total, *self._rows.values()):
            space = tally.key[0] if tally.key and by in ("namespace", "job") else self.namespace
            unseen = set() if snapshot.sees(POD, space) or has_status else {*_HELD}
            unseen |= set() if snapshot.sees(PODGROUP, space) else {"waiting"}
            for each in (tally, *tally.models.values()):
                each.at_least |= unseen
        # What belongs to a model that is not known could belong to any of the others.
        groups = [tally.models for tally in (self.total, *self._rows.values())]
        for models in groups + [{key[0]: row for key, row in self._rows.items()}] * (by == "model"):
            unknown = models.get(jobs.UNKNOWN, Tally())
            for name in models.keys() - {jobs.UNKNOWN}:
                if (unknown.gpus or unknown.at_least & _HELD) and name not in (jobs.ANY, jobs.NO_MODEL):
                    models[name].at_least |= _HELD
                if unknown.waiting_gpus and not snapshot.sees(JOB, self.namespace):
                    models[name].at_least.add("waiting")

    def _add_from_status(self, snapshot: Snapshot) -> None:
        """A queue's status tells a tenant what the pods of other namespaces hold."""
        parents, hidden = {queue.spec.parent for queue in snapshot.all(QUEUE)} | {ROOT}, []
        for queue in snapshot.all(QUEUE):
            own = self._rows.get((queue.name,), Tally()).gpus
            if queue.name not in parents and (more := resources.gpus(queue.allocated) / UNIT - own) > 0:
                hidden.append(queue.name)
                for tally in self._tallies({"queue": queue.name, "model": jobs.UNKNOWN}):
                    tally.gpus += more
                    tally.at_least.add("hours")
        if hidden:
            self.warnings.append("The GPUs of pods that you cannot see are taken from each queue's status.")

    def add_past(self, past: Past) -> None:
        self.past = past
        for labels, hours in past.gpu_hours:
            for tally in self._tallies(labels):
                tally.gpu_hours += hours
        for labels, hours in past.idle_gpu_hours:
            for tally in self._tallies(labels):
                tally.idle_gpu_hours = (tally.idle_gpu_hours or 0) + hours
        for labels, hours in past.waiting_gpu_hours:
            for tally in self._tallies(labels):
                tally.waiting_gpu_hours += hours
        for labels, hours in past.waiting_hours:
            for tally in self._tallies(labels):
                tally.waited[labels.get("cause", "")] += round(hours * 3600)
        for labels, seconds in _separate(past.waits):
            for tally in self._tallies(labels):
                tally.waits.append(seconds)
        self._add_losses(past)
        self.warnings += (_UNSEEN[kind] for kind in past.unseen if kind in _UNSEEN)
        if past.exporters > 1:
            self.warnings.append(
                f"{past.exporters} exporters reported at the same time, and are taken to watch the same cluster. "
                "If they do not, choose one with --series, such as --series cluster=prod."
            )

    def _add_losses(self, past: Past) -> None:
        names = self.grouping.labels if self.grouping.key else ()
        samples = [*((labels, None) for labels, _ in past.losses), *past.lost_hours]
        found = (
            losses.Loss(_job(labels, names), labels["reason"], time, hours)
            for labels, hours in samples
            if labels.get("reason") in self.total.lost and (time := clock.moment(labels.get("time")))
        )
        for loss in losses.distinct(found):
            for tally in self._tallies(dict(jobs.labelled(loss.job, names))) if loss.time >= past.start else ():
                lost = tally.lost[loss.reason]
                lost.times += 1
                lost.gpu_hours += loss.gpu_hours or 0
                lost.unpriced += loss.gpu_hours is None

    def _tallies(self, labels: Mapping[str, str]) -> Iterator[Tally]:
        """Those that a sample counts towards. A wait or a loss has no model."""
        model, key = labels.get("model"), tuple(labels.get(name, "") for name in self.grouping.labels)
        if (model or self.grouping.by != "model") and key not in self._rows:
            self._rows[key] = Tally(key=key)
        for tally in filter(None, (self.total, self._rows.get(key))):
            yield tally
            if model:
                yield tally.models.get(model) or tally.models.setdefault(model, Tally(key=(model,)))


def largest_first(tallies: Iterable[Tally]) -> list[Tally]:
    return sorted(tallies, key=lambda t: (-t.gpu_hours, -t.gpus, -t.running_gpu_hours, -t.waiting_gpus, t.key))


def _job(labels: Mapping[str, str], names: Sequence[str]) -> Identity:
    namespace, workload, queue = (labels.get(name, "") for name in series.OF_JOB)
    return Identity(namespace, workload, queue, tuple(labels.get(name, "") for name in names))


def _separate(waits: Samples) -> Iterator[tuple[Mapping[str, str], float]]:
    """Waits of one job that overlap are one wait, whose start was read from different objects."""
    by_job = defaultdict[tuple[str, str], list[tuple[float, float, Mapping[str, str]]]](list)
    for labels, seconds in waits:
        since = clock.moment(labels.get("since")) or 0.0
        by_job[labels.get("namespace", ""), labels.get("workload", "")].append((since, since + seconds, labels))
    for spans in by_job.values():
        spans.sort(key=lambda span: span[:2])
        start, end, kept = spans[0]
        for since, until, labels in spans[1:]:
            if since > end:
                yield kept, end - start
                start = since
            end, kept = max(end, until), labels
        yield kept, end - start

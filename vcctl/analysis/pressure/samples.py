"""The three sources of usage in one form, and which of them to believe."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial

from msgspec import Struct

from vcctl.objects import clock, quantity
from vcctl.objects.integrations.usage import NODE_METRIC, NODE_USAGE, POD_USAGE, SUMMARY, Consumer, NodeMetric, Summary
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.quantity import CPU, MEMORY, UNIT, Amounts, Quantity
from vcctl.objects.snapshot import Snapshot

Key = tuple[str, str]
_ROUNDING = 2.0  # timestamps are cut to whole seconds


class Figure(Struct, gc=False):
    """What a pod used."""

    used: Callable[[], Amounts]
    """Parsed on demand, since few pods' figures are ever looked at."""
    time: float
    uid: str = ""

    def is_of(self, pod: Pod) -> bool:
        """Controllers reuse names, and only the kubelet reports UIDs."""
        return pod.uid == self.uid if self.uid and pod.uid else (pod.started or 0) <= self.time + _ROUNDING


class Sample(Struct, dict=True):
    source: str
    time: float
    used: Amounts
    windows: Mapping[str, float] = {}
    """For a resource whose figure is an average, over how many seconds before `time`."""
    report: NodeMetric | Summary | None = None

    @cached_property
    def pods(self) -> dict[Key, Figure] | None:
        """The pods that `used` includes. None for metrics.k8s.io, which does not say where a pod ran."""
        if isinstance(self.report, NodeMetric):
            listed = self.report.status.pods_metric
            return {(p.namespace, p.name): Figure(partial(_parsed, p.pod_usage.resources), self.time) for p in listed}
        if not self.report:
            return None
        return {
            (p.pod_ref.namespace, p.pod_ref.name): Figure(partial(_counted, p), self.time, p.pod_ref.uid)
            for p in self.report.pods
        }


def of_node(snapshot: Snapshot, name: str) -> list[Sample]:
    """Newest first. One with no time is left out, since it could be of any age."""
    return sorted(_samples(snapshot, name), key=lambda sample: -sample.time)


def _samples(snapshot: Snapshot, name: str) -> Iterator[Sample]:
    if summary := snapshot.get(SUMMARY, name):
        times = [time for stats in (summary.node.cpu, summary.node.memory) if (time := clock.moment(stats.time))]
        if times and (used := _counted(summary.node)):
            yield Sample("kubelet", min(times), used, {CPU: 15}, summary)  # the rate between two of cAdvisor's looks
    if (metric := snapshot.get(NODE_METRIC, name)) and (time := clock.moment(metric.status.update_time)):
        window = metric.spec.metric_collect_policy.aggregate_duration_seconds
        if used := _parsed(metric.status.node_metric.node_usage.resources):
            yield Sample("NodeMetric", time, used, {CPU: window, MEMORY: window}, metric)
    if (metrics := snapshot.get(NODE_USAGE, name)) and (time := clock.moment(metrics.timestamp)):
        try:
            span = clock.duration(metrics.window)
        except ValueError:
            span = 0
        if used := _parsed(metrics.usage):
            yield Sample("metrics.k8s.io", time, used, {CPU: span})


def of_pod(snapshot: Snapshot, samples: Sequence[Sample], pod: Pod, oldest: float) -> Amounts:
    """What the first of these samples that knows the pod says; empty if none does."""
    for sample in samples:
        figure = _listed(snapshot, pod) if sample.pods is None else sample.pods.get(pod.key)
        if figure and figure.time >= oldest and figure.is_of(pod) and (used := figure.used()):
            return used
    return {}


def departed(sample: Sample, present: Mapping[Key, Pod]) -> Amounts:
    """What the sample counts for pods that have since gone or finished."""
    figures = (sample.pods or {}).items()
    return quantity.total(f.used() for key, f in figures if key not in present or not _stands_for(f, present[key]))


def _stands_for(figure: Figure, pod: Pod) -> bool:
    # A static pod's mirror has a UID of its own.
    return figure.is_of(pod) or bool(pod.controller and pod.controller.kind == "Node")


def _listed(snapshot: Snapshot, pod: Pod) -> Figure | None:
    if (metrics := snapshot.get(POD_USAGE, pod.name, pod.namespace)) and (time := clock.moment(metrics.timestamp)):
        return Figure(lambda: quantity.total(_parsed(each.usage) for each in metrics.containers), time)
    return None


def _parsed(figures: Mapping[str, Quantity]) -> Amounts:
    try:
        return {
            resource: max(quantity.parse(figures[resource]), 0) for resource in (CPU, MEMORY) if resource in figures
        }
    except ValueError:
        return {}


def _counted(consumer: Consumer) -> Amounts:
    cores, size = consumer.cpu.usage_nano_cores, consumer.memory.working_set_bytes
    return ({} if cores is None else {CPU: cores // 1_000_000}) | ({} if size is None else {MEMORY: size * UNIT})

"""How each node stands against its marks, and how much it must shed."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Literal

import msgspec
from msgspec import Struct

from vcctl.analysis.pressure import samples
from vcctl.analysis.pressure.samples import Sample
from vcctl.analysis.pressure.thresholds import Trigger
from vcctl.objects import ownership
from vcctl.objects.integrations import colocation, usage
from vcctl.objects.kubernetes.core import EVENT, Event
from vcctl.objects.kubernetes.nodes import Node
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.quantity import CPU, MEMORY, UNIT, Amounts
from vcctl.objects.snapshot import Snapshot

State = Literal["pressed", "waiting", "stale", "unknown", "calm"]
WORST_FIRST: tuple[State, ...] = ("pressed", "waiting", "stale", "unknown", "calm")
_GATES = {
    ("usage", MEMORY): {"BEMemoryEvict", "MemoryEvict"},
    ("usage", CPU): {"CPUEvict"},
    ("satisfaction", CPU): {"BECPUEvict"},
    ("allocatable", MEMORY): {"MemoryAllocatableEvict"},
    ("allocatable", CPU): {"CPUAllocatableEvict"},
}
_NEED_NO_OPT_IN = {"BEMemoryEvict", "BECPUEvict"}
"""Koordinator's other feature gates pick pods by priority, and only those that are labelled for it."""
_BANDS = {"koord-prod": 9500, "koord-mid": 7500, "koord-batch": 5500, "koord-free": 3500}


class Streak(Struct, frozen=True):
    """The samples in a row that showed a trigger over its mark."""

    counts: Mapping[str, tuple[int, float]] = {}
    """For each source, how many and the time of the last. Two sources that saw one peak make one sample, not two."""

    @property
    def length(self) -> int:
        return max((count for count, _ in self.counts.values()), default=0)

    def with_sample(self, source: str, time: float) -> "Streak":
        count, last = self.counts.get(source, (0, -math.inf))
        return Streak({**self.counts, source: (count + 1, time)}) if time > last else self


class Confirmation(Struct, frozen=True):
    """How many samples in a row it takes to act, and what earlier looks have seen of each node and trigger."""

    samples: int = 1
    streaks: Mapping[tuple[str, Trigger], Streak] = {}


class Gauge(Struct, eq=False):
    """One trigger on one node."""

    trigger: Trigger
    state: State
    percent: float | None = None
    excess: int = 0
    """What must go to reach the low mark, were nothing leaving."""
    leaving: int = 0
    """Of pods that are already terminating."""
    sample: Sample | None = None
    streak: Streak = Streak()

    @property
    def needed(self) -> int:
        return max(self.excess - self.leaving, 0) if self.state == "pressed" else 0

    def objection(self, pod: Pod) -> str:
        """Why Koordinator's label or annotation keeps the pod from going for this trigger; empty if neither does."""
        gates = _GATES[self.trigger.kind, self.trigger.resource.rpartition("-")[2]]
        if (policy := pod.annotations.get(colocation.EVICTION_POLICY)) is not None:
            try:
                gates = gates.intersection(msgspec.json.decode(policy, type=list[str]))
            except ValueError:
                gates = set()
        if not gates:
            return f"its annotation {colocation.EVICTION_POLICY} does not allow it"
        needs_label = self.trigger.is_koordinators and not gates & _NEED_NO_OPT_IN
        if needs_label and pod.labels.get(colocation.EVICTION_ENABLED) != "true":
            return f"it lacks the label {colocation.EVICTION_ENABLED}=true, which this trigger needs"
        return ""


class NodePressure:
    """One node. Until the snapshot has pods, it shows only whether they are worth reading."""

    def __init__(
        self,
        snapshot: Snapshot,
        node: Node,
        triggers: Sequence[Trigger],
        max_age: float,
        since: float,
        confirmation: Confirmation,
    ):
        """`since` is when work was last shed from it: a sample must be of the time after that."""
        self.node, self.name, self.triggers, self.now = node, node.name, triggers, snapshot.now
        self.samples = samples.of_node(snapshot, node.name)
        self.fresh = [sample for sample in self.samples if abs(snapshot.now - sample.time) <= max_age]
        relieved, self.was_left_short = snapshot.derived(_relieved).get(node.name, (0, False))
        self.since, self.confirmation = max(since, relieved), confirmation
        self._snapshot, self._oldest = snapshot, snapshot.now - max_age
        self._used: dict[tuple[str, str], Amounts] = {}

    @cached_property
    def pods(self) -> Sequence[Pod]:
        return ownership.on_node(self._snapshot, self.name)

    @cached_property
    def gauges(self) -> list[Gauge]:
        found = (self._usage(t) if t.kind == "usage" else self._requests(t) for t in self.triggers)
        gauges = [gauge for gauge in found if gauge]
        for gauge in (gauge for gauge in gauges if gauge.state in ("pressed", "waiting")):
            self._confirm(gauge)
        for gauge in (gauge for gauge in gauges if gauge.state == "pressed"):
            gauge.leaving = sum(self.frees(gauge, pod) or 0 for pod in self.pods if pod.is_terminating)
        return gauges

    def _confirm(self, gauge: Gauge) -> None:
        """Koordinator works out allocatable from the node's sample, so a trigger with no sample counts those."""
        gauge.streak = self.confirmation.streaks.get((self.name, gauge.trigger), Streak())
        if gauge.state == "pressed":
            sample = gauge.sample or min(self.fresh, key=lambda each: each.source != "NodeMetric", default=None)
            gauge.streak = gauge.streak.with_sample(*((sample.source, sample.time) if sample else ("node", self.now)))
            if gauge.streak.length < self.confirmation.samples:
                gauge.state = "waiting"

    @cached_property
    def state(self) -> State:
        return min((gauge.state for gauge in self.gauges), key=WORST_FIRST.index, default="calm")

    @property
    def looks_hot(self) -> bool:
        """Whether a sample, of whatever age, is at a high mark."""
        return any(gauge.excess for gauge in self.gauges)

    def frees(self, gauge: Gauge, pod: Pod) -> int | None:
        """How much the pod's going takes off the gauge; None if that is not known."""
        trigger = gauge.trigger
        if trigger.kind == "usage":
            return self._use(pod).get(trigger.resource)
        counted = _priority(pod) <= trigger.ceiling if trigger.ceiling is not None else colocation.is_best_effort(pod)
        return _in_our_units(trigger.resource, pod.requests.get(trigger.resource, 0)) if counted else 0

    def _use(self, pod: Pod) -> Amounts:
        if pod.key not in self._used:
            self._used[pod.key] = samples.of_pod(self._snapshot, self.fresh, pod, self._oldest)
        return self._used[pod.key]

    def _sample(self, resource: str) -> tuple[Sample | None, State]:
        """The one to go by, and the state of a gauge that it shows to be over its mark."""
        fresh = [sample for sample in self.fresh if resource in sample.used]
        if not fresh:
            old = next((sample for sample in self.samples if resource in sample.used), None)
            return old, "stale" if old else "unknown"
        settled = [sample for sample in fresh if sample.time - sample.windows.get(resource, 0) >= self.since]
        return (settled[0], "pressed") if settled else (fresh[0], "waiting")

    def _usage(self, trigger: Trigger) -> Gauge:
        sample, state = self._sample(trigger.resource)
        if not sample or (capacity := self.node.capacity.get(trigger.resource, 0)) <= 0:
            return Gauge(trigger, "unknown")
        used = sample.used[trigger.resource]
        if state != "stale" and used * 100 >= capacity * trigger.at and POD in self._snapshot.objects:
            gone = samples.departed(sample, {pod.key: pod for pod in self.pods})
            used = max(used - gone.get(trigger.resource, 0), 0)
        if used * 100 < capacity * trigger.at:
            return Gauge(trigger, "stale" if state == "stale" else "calm", 100 * used / capacity, sample=sample)
        return Gauge(trigger, state, 100 * used / capacity, used - capacity * trigger.to // 100, sample=sample)

    def _requests(self, trigger: Trigger) -> Gauge | None:
        """Koordinator's two triggers that weigh pods' requests against what the node now offers to their tier."""
        gauge = Gauge(trigger, "calm")
        if not (asked := sum(self.frees(gauge, pod) or 0 for pod in self.pods)):
            return None
        offered = _in_our_units(trigger.resource, self.node.allocatable.get(trigger.resource, 0))
        sample, state = self._sample(CPU)
        if trigger.kind == "allocatable":
            gauge.percent = 100 * asked / offered if offered else None
            if asked * 100 > offered * trigger.at:
                # Koordinator also offers nothing when its own sample is stale.
                gauge.state = "pressed" if offered or state in ("pressed", "waiting") else state
                gauge.excess, gauge.sample = asked - offered * trigger.to // 100, None if offered else sample
            return gauge
        if trigger.resource not in self.node.allocatable:
            return None
        gauge.percent, gauge.sample = 100 * offered / asked, sample
        if offered * 100 <= asked * trigger.at:
            busy = sum(self._use(pod).get(CPU, 0) for pod in self.pods if colocation.is_best_effort(pod))
            if state != "pressed" or offered < UNIT or busy * 100 >= offered * trigger.busy:
                gauge.state, gauge.excess = state, math.ceil(asked * trigger.to / 100) - offered
        return gauge


def _in_our_units(resource: str, amount: int) -> int:
    """A unit of batch-cpu or mid-cpu is a millicore."""
    return amount // UNIT if resource.endswith("-cpu") else amount


def _priority(pod: Pod) -> int:
    """Koordinator reads priority 0 as the middle of the pod's band."""
    usual = _BANDS["koord-batch" if colocation.is_best_effort(pod) else "koord-prod"]
    return pod.spec.priority or _BANDS.get(pod.labels.get("koordinator.sh/priority-class", ""), usual)


def _relieved(snapshot: Snapshot) -> Mapping[str, tuple[float, bool]]:
    """When work was last shed from each node, and whether that was too little.

    An Event's time is cut to the second, so the next second is the first that is surely later. The writer's clock may
    be behind the cluster's, so the time at which the server stored the Event counts too.
    """
    events = (e for e in snapshot.all(EVENT) if e.reason == usage.RELIEVED and e.involved_object.kind == "Node")
    return dict(sorted((e.involved_object.name, (max(e.time, e.created or 0) + 1, _was_short(e))) for e in events))


def _was_short(event: Event) -> bool:
    try:
        return msgspec.json.decode(event.annotations.get(usage.RELIEF_NOTE, ""), type=usage.ReliefNote).short
    except (ValueError, RecursionError):
        return False

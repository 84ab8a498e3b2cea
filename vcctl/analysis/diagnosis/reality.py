"""Checking the model against what the real scheduler has done.

If the model starts a gang that the scheduler has left waiting for many cycles, one of the two is at fault. A single
reading has no history, so this looks for traces of a recent change, and says nothing where it finds one.
"""

import weakref
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import cached_property

from msgspec import Struct

from vcctl import sentences
from vcctl.analysis.diagnosis import blockers, waits
from vcctl.analysis.diagnosis.findings import Cause
from vcctl.objects import clock, ownership
from vcctl.objects.kubernetes import leases
from vcctl.objects.kubernetes.core import CONFIG_MAP, PRIORITY_CLASS
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.kubernetes.storage import CLAIM, VOLUME
from vcctl.objects.meta import AnyKind, Condition
from vcctl.objects.quantity import PODS
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import holds
from vcctl.objects.volcano.scheduling import HYPERNODE, PODGROUP, QUEUE, ROOT
from vcctl.scheduler import unknowns
from vcctl.scheduler.api import class_quota
from vcctl.scheduler.api.gangs import NOWHERE, PENDING, Gang
from vcctl.scheduler.installation import Scheduler
from vcctl.scheduler.simulation import Simulation
from vcctl.sentences import Text

MODEL_WRONG, STALLED = "model-contradicted", "scheduler-stalled"
_CYCLES, _LEAST_SECONDS = 30, 30.0
_SLOW_SECONDS = 120.0
"""For the kubelet to deliver a changed ConfigMap, for a scheduler to fill its cache, or for a replica to take over."""
_CRASHES = 3
_SETTINGS: tuple[AnyKind, ...] = (QUEUE, PRIORITY_CLASS, HYPERNODE, CLAIM, VOLUME, CONFIG_MAP)
_PIPELINED = "once resource is released"
"""In Volcano's message for a pod that waits only for a terminating one, which leaves no trace when it goes."""


class Veto(Struct):
    """Why nothing may be evicted on the model's word."""

    reason: Text
    may_override: bool = False


def veto(snapshot: Snapshot, scheduler: Scheduler, target: Iterable[tuple[str, str]] = ()) -> Veto | None:
    """The guard of every command that evicts on the model's word. `target` has the podgroups that are to gain."""
    record = _record(snapshot, scheduler)
    if record.illness:
        return Veto(record.illness)
    if not (found := record.contradictions):
        groups = filter(None, (snapshot.get(PODGROUP, name, namespace) for namespace, name in target))
        novel = (unknowns.of_gang(snapshot, scheduler, g, ownership.members(snapshot, g)) for g in groups)
        return next((Veto(sentence, may_override=True) for each in novel for sentence in each), None)
    own = [key for key in target if key in found]
    key = min(own or found, key=lambda key: (found[key].code != STALLED, key))
    group, is_stalled = record.snapshot.require(PODGROUP, key[1], key[0]), found[key].code == STALLED
    name = sentences.work(f"{ownership.label_of(record.snapshot, group)} ({key[0]})", key[0], group.spec.queue)
    which = "The scheduler seems stalled" if is_stalled else "The model does not match this cluster"
    return Veto(
        f"{which}: the model starts " + name + f", but the scheduler has not for {clock.age(record.quiet)} or more.",
        may_override=not (own or is_stalled),
    )


def illness(snapshot: Snapshot, scheduler: Scheduler) -> str:
    """What shows that a scheduler with a ready replica does not schedule; empty if nothing does."""
    return _record(snapshot, scheduler).illness


def contradiction(simulation: Simulation, gang: Gang) -> Cause | None:
    """For a gang that the model starts: why that cannot be believed. The scheduler has never seen a what-if."""
    if simulation.snapshot.original is not simulation.snapshot:
        return None
    record = _record(simulation.snapshot, simulation.scheduler)
    if record.illness:
        return Cause(STALLED, record.illness)
    return record.contradictions.get(gang.key) if gang.key in record.overdue else None


def contradicting(snapshot: Snapshot) -> list[Scheduler]:
    """Those that the checks so far have found to contradict the model. It makes no check of its own."""
    records = snapshot.original.derived(_records).values()
    return [record.scheduler for record in records if record.has_contradicted]


def _record(snapshot: Snapshot, scheduler: Scheduler) -> "_Record":
    known = snapshot.original.derived(_records)
    if (key := (scheduler.names, scheduler.release)) not in known:
        known[key] = _Record(weakref.proxy(snapshot.original), scheduler)  # a cycle would keep a watch's old snapshots
    return known[key]


def _records(snapshot: Snapshot) -> dict[object, "_Record"]:
    return {}


class _Record:
    """What one snapshot shows of one scheduler's work."""

    def __init__(self, snapshot: Snapshot, scheduler: Scheduler) -> None:
        self.snapshot, self.scheduler = snapshot, scheduler
        self.quiet = max(_CYCLES * scheduler.period, _LEAST_SECONDS)
        self._lately = snapshot.now - self.quiet
        self.has_contradicted = False

    @cached_property
    def illness(self) -> str:
        deployment, now = self.scheduler.deployment, self.snapshot.now
        if not deployment or self.scheduler.is_down:
            return ""
        if self._renewed and now - self._renewed > _SLOW_SECONDS:
            return f"Volcano's scheduler has not renewed its Lease for {clock.age(now - self._renewed)}."
        if self._replicas and all(map(self._keeps_crashing, self._replicas)):
            return f"Volcano's scheduler keeps crashing: see the log of pod {'/'.join(self._replicas[0].key)}."
        return ""

    @cached_property
    def overdue(self) -> set[tuple[str, str]]:
        """The podgroups that wait for the scheduler, and whose pods have not changed for many cycles."""
        found = set()
        for group in self.snapshot.all(PODGROUP):
            if group.status.phase not in ("Running", "Completed") and (group.created or self._lately) < self._lately:
                pods = ownership.members(self.snapshot, group)
                awaits_pods = group.status.phase not in ("", "Pending") and not any(p.is_unscheduled for p in pods)
                if not (awaits_pods or holds.KEY in group.annotations or any(map(self._has_moved, pods))):
                    found.add(group.key)
        return found

    @cached_property
    def contradictions(self) -> dict[tuple[str, str], Cause]:
        """Only the model's first cycle counts: what it does later may follow from a job that has just arrived."""
        if not self.overdue or blockers.is_blind(self.snapshot) or self._has_new_settings():
            return {}
        with closing(Simulation(self.snapshot, self.scheduler)) as simulation:
            found = self._contradictions(simulation)
        self.has_contradicted = any(cause.code == MODEL_WRONG for cause in found.values())
        return found

    def _contradictions(self, simulation: Simulation) -> dict[tuple[str, str], Cause]:
        is_current, changed = _has_seen_the_queues(simulation), self._changed_nodes()
        gangs = [gang for key in sorted(self.overdue) if (gang := simulation.gangs.get(key)) and not gang.has_started]
        before = {gang: (gang.phase, gang.bound, self._judged(gang, is_current)) for gang in gangs}
        if not any(cause for _, _, cause in before.values()):
            return {}
        simulation.cycle()
        nodes, evicting, suspects = simulation.node_table.nodes, {gang for _, gang, _ in simulation.evicted}, {}
        for gang, (phase, bound, cause) in before.items():
            if gang.bound > bound and phase != "Pending":
                is_due = changed.isdisjoint(nodes[task.node].name for task in gang.tasks if task.node != NOWHERE)
            elif gang in evicting:  # the scheduler may have drawn other victims
                is_due = not changed and not any(map(self._has_moved, self.snapshot.all(POD)))
            else:
                is_due = phase == "Pending" != gang.phase and not changed
            if cause and is_due:
                suspects[gang] = cause
        if suspects:
            simulation.settle()
        return {g.key: cause for g, cause in suspects.items() if g.has_started and g not in simulation.unsure}

    def _judged(self, gang: Gang, is_current: bool) -> Cause | None:
        """Who is at fault if the model starts it. In each cycle, Volcano gives every waiting pod a condition."""
        pods = [task.pod for task in gang.having(PENDING)]
        said, span = waits.message(pods), f"for {clock.age(self.quiet)} or more"
        if any(pod.status.nominated_node_name or _PIPELINED in _verdict(pod).message for pod in pods):
            return None
        if said:
            message = f"The model starts it, but the scheduler has refused it {span}. The model lacks a rule."
            return Cause(MODEL_WRONG, message) if is_current else None
        if not gang.group.metadata.resource_version:
            return None  # written by hand, so no scheduler ever saw it
        if pods:
            oldest = min(pod.created or self._lately for pod in pods)
            if oldest > self._lately - self.quiet:
                return None
            silence = f"has written nothing on its pods for {clock.age(self.snapshot.now - oldest)}"
            if self._last_acted > self._lately:
                return Cause(MODEL_WRONG, f"The scheduler places other pods, but {silence}. The model lacks a rule.")
            return Cause(STALLED, f"The model starts it, but the scheduler {silence}. The scheduler seems stalled.")
        if not (is_current and gang.queue_state and gang.queue_state.queue.status.allocated):
            return None
        which = "The scheduler is working, so the model lacks a rule."
        if self._last_acted <= self._lately:
            which = "Either the model lacks a rule, or the scheduler is stalled."
        return Cause(MODEL_WRONG, f"The model starts it, but the scheduler has not admitted it {span}. {which}")

    def _has_moved(self, pod: Pod) -> bool:
        """Whether it was created, placed or ended lately, or is ending."""
        placed = clock.moment(_verdict(pod).last_transition_time) if pod.node else None
        return max(pod.created or 0, placed or 0) >= self._lately or self._has_left(pod)

    def _has_left(self, pod: Pod) -> bool:
        if not pod.is_finished:
            return (clock.moment(pod.metadata.deletion_timestamp) or 0) >= self._lately
        ended = (status.state.terminated for status in pod.status.container_statuses)
        times = [*(clock.moment(each.finished_at) or 0 for each in ended if each), _latest(pod.status.conditions)]
        return max(times) >= self._lately

    def _changed_nodes(self) -> set[str]:
        """Those that may have gained room lately."""
        nodes = self.snapshot.all(NODE)
        new = {node.name for node in nodes if max(node.created or 0, _latest(node.status.conditions)) >= self._lately}
        return new | {pod.node for pod in self.snapshot.all(POD) if pod.node and self._has_left(pod)}

    def _has_new_settings(self) -> bool:
        snapshot = self.snapshot
        quick = [snapshot.last_change, *(each.created for kind in _SETTINGS for each in snapshot.all(kind))]
        quick += (clock.moment(found.record.renewed) for found in holds.found(snapshot) if found.record)
        slow = [*(each.edited for each in snapshot.all(CONFIG_MAP)), *map(_running_since, self._replicas)]
        return max(filter(None, quick), default=0) >= self._lately or (
            max(filter(None, slow), default=0) >= self._lately - _SLOW_SECONDS
        )

    @cached_property
    def _last_acted(self) -> float:
        own = (pod for pod in self.snapshot.all(POD) if pod.spec.scheduler_name in self.scheduler.names)
        return _latest(map(_verdict, own))

    @cached_property
    def _renewed(self) -> float | None:
        key = self.scheduler.deployment and leases.of_scheduler(self.scheduler.deployment)
        lease = self.snapshot.get(leases.LEASE, *key) if key else None
        return clock.moment(lease.spec.renew_time) if lease else None

    @cached_property
    def _replicas(self) -> list[Pod]:
        deployment = self.scheduler.deployment
        return [pod for pod in deployment.own(self.snapshot.all(POD)) if pod.holds_room] if deployment else []

    def _keeps_crashing(self, pod: Pod) -> bool:
        """A pod that has just started again is ready, though its last run was as short as this one will be."""
        for status in pod.status.container_statuses:
            if status.restart_count >= _CRASHES and (last := status.last_state.terminated):
                began, ended = clock.moment(last.started_at) or 0, clock.moment(last.finished_at) or 0
                if ended - began < _SLOW_SECONDS and self.snapshot.now - _running_since(pod) < _SLOW_SECONDS:
                    return True
        return False


def _has_seen_the_queues(simulation: Simulation) -> bool:
    """Each cycle writes what the queues use. If that is more than their pods use now, pods have left since."""
    states = simulation.queues.queue_states.values()
    parents = {ROOT, *(state.queue.spec.parent for state in states)}
    return not any(
        amount > state.allocated.get(resource, 0)
        for state in states
        if state.name not in parents
        for resource, amount in _comparable(state.queue.allocated)
    )


def _comparable(allocated: dict[str, int]) -> Iterator[tuple[str, int]]:
    """Volcano counts shared GPUs and claimed devices in ways of its own."""
    for resource, amount in allocated.items():
        if resource != PODS and "volcano.sh/" not in resource and class_quota.PREFIX not in resource:
            yield resource, amount


def _verdict(pod: Pod) -> Condition:
    return pod.condition("PodScheduled") or Condition()


def _latest(conditions: Iterable[Condition]) -> float:
    return max((clock.moment(each.last_transition_time) or 0 for each in conditions), default=0)


def _running_since(pod: Pod) -> float:
    running = (status.state.running for status in pod.status.container_statuses)
    return max((clock.moment(each.started_at) or 0 for each in running if each), default=0)

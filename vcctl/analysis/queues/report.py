"""Each queue as the scheduler accounts for it: what it holds, reserves and deserves, and what a new job could get."""

from collections.abc import Sequence

from msgspec import Struct

from vcctl.analysis.diagnosis import blockers, partial_view, pending, waits
from vcctl.analysis.diagnosis.findings import Holder
from vcctl.analysis.diagnosis.holders import Holders
from vcctl.analysis.gpu import queue_notes
from vcctl.analysis.queues import census
from vcctl.analysis.queues.census import QueueCount
from vcctl.objects import accelerators, ownership, quantity, resources
from vcctl.objects.kubernetes.core import PRIORITY_CLASS
from vcctl.objects.quantity import CPU, MEMORY, PODS, Amounts
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import ROOT
from vcctl.scheduler import installation
from vcctl.scheduler.api import gangs
from vcctl.scheduler.api.gangs import Gang
from vcctl.scheduler.api.queues import QueueState, Shortage
from vcctl.scheduler.simulation import Simulation


class Waiter(Struct):
    target: str
    namespace: str
    phase: str
    priority: int | None
    """None if its priority class could not be read."""
    since: float | None
    needs: Amounts


class Report(Struct, kw_only=True):
    """What cannot be known without seeing all nodes and pods is None."""

    count: QueueCount
    allocated: Amounts
    reserved: Amounts | None = None
    deserved: Amounts | None = None
    available: Amounts | None = None
    limited_by: dict[str, str] = {}
    """For each resource, the limit that sets `available`."""
    notes: Sequence[str] = ()
    resources: Sequence[str] = ()
    """Those worth showing, the most important first."""
    holders: Sequence[Holder] = ()
    reserved_by: Sequence[Holder] = ()
    """Amounts here and in `holders` are of the first resource."""
    waiting: Sequence[Waiter] = ()


class Reports(Struct):
    items: list[Report]
    warnings: list[str]
    now: float


def take(snapshot: Snapshot, names: Sequence[str] = (), *, version: str = "") -> Reports:
    """For the named queues, or all."""
    return of(Simulation(snapshot, installation.schedulers(snapshot, version)[0]), names)


def of(simulation: Simulation, names: Sequence[str] = ()) -> Reports:
    snapshot, scheduler, blind = simulation.snapshot, simulation.scheduler, blockers.is_blind(simulation.snapshot)
    waiting = pending.seen_waiting(snapshot, simulation.gangs.values())
    lines = simulation.lines(gang for gang in waiting if not gang.has_started)
    books = _Books(simulation)
    items = []
    for count in sorted(census.take(snapshot).queues, key=lambda count: count.queue.name):
        if not names or count.queue.name in names:
            queue_state = simulation.queues.queue_states[count.queue.name]
            report = Report(count=count, allocated=count.queue.allocated) if blind else books.report(count, queue_state)
            stated = {*report.allocated, *count.queue.capability, *count.queue.guarantee, *(report.deserved or ())}
            report.resources = report.resources or sorted(stated - {PODS}, key=resources.importance)
            report.waiting = [_waiter(simulation, gang) for gang in lines.get(queue_state, ())]
            items.append(report)
    of_waiters = (JOB, PRIORITY_CLASS) if any(report.waiting for report in items) else ()
    return Reports(
        items,
        [*snapshot.warnings(*blockers.WHOLE, *of_waiters), *partial_view.scheduler_warnings(snapshot, scheduler)],
        snapshot.now,
    )


def _waiter(simulation: Simulation, gang: Gang) -> Waiter:
    needs = gangs.demand(simulation.needed(gang)) or gang.needs or {}
    target = ownership.label_of(simulation.snapshot, gang.group)
    priority = gang.priority if simulation.snapshot.sees(PRIORITY_CLASS) else None
    return Waiter(target, gang.key[0], gang.phase, priority, waits.of_gang(gang, simulation.snapshot), needs)


class _Books:
    def __init__(self, simulation: Simulation) -> None:
        self.simulation, self.queues, self.holders, self.gates = (
            simulation,
            simulation.queues,
            Holders(simulation),
            simulation.gates(),
        )
        node_table = simulation.node_table
        self.usual = {CPU, MEMORY, *(r for node in node_table.nodes for r in accelerators.advertised(node.allocatable))}
        usable = node_table.only(i for i, node in enumerate(node_table.nodes) if node.is_ready) & ~node_table.cordoned
        self.free = {
            resource: node_table.summed(node_table.future, resource, usable) for resource in node_table.resources
        }
        # A parent's figures include its children's, as its status does, even where the scheduler keeps no tree.
        queue_states = self.queues.queue_states
        self.under: dict[str, list[QueueState]] = {name: [] for name in queue_states}
        for queue_state in queue_states.values():
            name, seen = queue_state.name, set[str]()
            while name in queue_states and name not in seen and not (seen and self.queues.is_tree):
                seen.add(name)
                self.under[name].append(queue_state)
                name = queue_states[name].queue.spec.parent or ROOT

    def report(self, count: QueueCount, queue_state: QueueState) -> Report:
        queue, under = queue_state.queue, self.under[queue_state.name]
        held, reserved = (quantity.total(getattr(each, f) for each in under) for f in ("allocated", "reserved"))
        stated = {*queue.capability, *queue.guarantee, *queue.deserved}
        used = {r for amounts in (held, reserved) for r, amount in amounts.items() if amount}
        shown = sorted((self.usual | stated | used) - {PODS}, key=lambda r: (r not in used, resources.importance(r)))
        shown.sort(key=lambda resource: resources.importance(resource)[0])
        room = {resource: self._available(queue_state, resource) for resource in shown}
        return Report(
            count=count,
            allocated={resource: held.get(resource, 0) for resource in shown},
            reserved={resource: reserved.get(resource, 0) for resource in shown},
            deserved={resource: self._deserved(queue_state, resource) for resource in shown}
            if self.queues.plugin
            else None,
            available={resource: amount for resource, (amount, _) in room.items()},
            limited_by={resource: limit for resource, (_, limit) in room.items()},
            notes=list(queue_notes.notes(self.simulation, queue, [each.name for each in under], held)),
            resources=shown,
            holders=self.holders.in_queue(queue_state, shown[0]),
            reserved_by=self.holders.reserving(queue_state, shown[0]),
        )

    def _deserved(self, queue_state: QueueState, resource: str) -> int:
        if queue_state.name == ROOT and self.queues.is_tree:
            return sum(self.queues.deserved(child, resource) for child in queue_state.children)
        sharing = [queue_state] if queue_state.gangs else self.under[queue_state.name]
        return sum(self.queues.deserved(each, resource) for each in sharing)

    def _available(self, queue_state: QueueState, resource: str) -> tuple[int, str]:
        """The most that one new gang could get, whatever its shape."""
        if self.queues.plugin and self.queues.is_shut(queue_state):
            return 0, "broken queue tree" if self.queues.is_broken else "queue not open"
        amount, limit = self.free.get(resource, 0), "free on nodes"
        wish = {resource: amount}
        shortages = list(self.queues.allocation(queue_state, wish, wish))
        if "enqueue" in self.simulation.config.actions:
            asked = next(filter(None, ([gate for gate in tier if gate != "sla"] for tier in self.gates.tiers)), [])
            shortages += self.gates.overcommit.shortages(wish) if "overcommit" in asked else ()
            shortages += self.queues.admission(queue_state, wish) if {"proportion", "capacity"} & {*asked} else ()
        if tightest := min(shortages, key=lambda shortage: shortage.available, default=None):
            amount, limit = tightest.available, self._limit(queue_state, tightest)
        return amount - (amount % quantity.UNIT if resources.is_gpu(resource) else 0), limit

    def _limit(self, own: QueueState, shortage: Shortage) -> str:
        queue_state, resource = shortage.queue_state, shortage.resource
        if not queue_state or shortage.gate == "share":
            return "share" if queue_state else "overcommit"
        if queue_state.queue.capability.get(resource) == shortage.limit:
            return "capability" if queue_state is own else f"capability of {queue_state.name}"
        if self.queues.above(queue_state, resource)[1]:
            return "others' guarantees"
        return f"capability of {queue_state.chain[1].name}" if len(queue_state.chain) > 1 else "reservations"

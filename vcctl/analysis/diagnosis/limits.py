"""Causes that lie in a queue, a quota or the cluster's size: the enqueue gates, and allocate's check of the queue."""

from collections.abc import Iterator, Sequence
from math import ceil, floor

from msgspec.structs import replace

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.diagnosis import halts, partial_view
from vcctl.analysis.diagnosis.findings import Cause, Holder
from vcctl.analysis.diagnosis.holders import Holders
from vcctl.analysis.gpu import accounting
from vcctl.errors import nearest
from vcctl.objects import ownership, quantity, resources
from vcctl.objects.quantity import Amounts
from vcctl.objects.resources import figure, phrase
from vcctl.objects.volcano.scheduling import QUEUE, ROOT
from vcctl.scheduler.api import gangs
from vcctl.scheduler.api.gangs import UNBORN, Gang, Task
from vcctl.scheduler.api.queues import UNLIMITED, QueueState, Shortage
from vcctl.scheduler.controllers import operators
from vcctl.scheduler.simulation import Simulation


class Limits:
    def __init__(self, simulation: Simulation, holders: Holders, *, blind: bool) -> None:
        """When `blind`, nodes or pods are hidden, so shares and overcommit cannot be judged."""
        self.simulation, self.holders, self.blind = simulation, holders, blind
        self.gates, self.queues = simulation.gates(), simulation.queues
        self._largest: dict[tuple[str, str, bool], list[tuple[int, QueueState]]] = {}

    def causes(self, gang: Gang, needed: Sequence[Task]) -> Iterator[Cause]:
        queue_state, held_at_enqueue = gang.queue_state, gang.phase == "Pending"
        if crash := halts.crash(self.queues):
            yield crash
        elif queue_state and (self.simulation.is_barred(gang) or (held_at_enqueue and self.gates.is_shut_out(gang))):
            yield from self._shut(gang, queue_state)
        wanted = gangs.demand(needed)
        asked = {**(gang.needs or {} if held_at_enqueue else {}), **wanted}
        knows_nodes = not self.blind or partial_view.can_judge_nodes(self.simulation, gang)
        absent = self._not_offered(asked) if knows_nodes else []
        yield from absent
        if self.blind and knows_nodes:
            yield from self._above_cluster(gang, wanted or asked)
        at_enqueue = list(self.gates.shortages(gang)) if held_at_enqueue else []
        if at_enqueue and not self.blind and (real := self.real_minimum(gang, needed)) is not None:
            resource = min((s.resource for s in at_enqueue), key=resources.importance)
            stated, true = (gang.needs or {}).get(resource, 0), real.get(resource, 0)
            message = f"Its minResources says {phrase(resource, stated)}, but its pods need {phrase(resource, true)}."
            yield Cause("min-resources-overstated", message, resource, stated, true)
        unborn = gangs.demand(gang.having(UNBORN))
        later = list(self.queues.allocation(queue_state, wanted, unborn)) if queue_state else []
        found: dict[tuple[str, str], list[Shortage]] = {}
        stopped = {s.resource for s in at_enqueue if s.gate == "queue" and s.needed + s.allocated > s.limit}
        for shortage in at_enqueue + [s for s in later if s.resource not in stopped]:
            if all(shortage.resource != cause.resource for cause in absent):
                for code, each in self._classified(gang, shortage, any(shortage is s for s in at_enqueue)):
                    found.setdefault((code, each.queue_state.name if each.queue_state else each.quota), []).append(each)
        for (code, subject), shortages in found.items():
            shortages.sort(key=lambda s: resources.importance(s.resource.removeprefix("requests.")))
            yield replace(self._described(gang, code, shortages[0]), subject=subject, shortages=shortages)

    def real_minimum(self, gang: Gang, needed: Sequence[Task]) -> Amounts | None:
        """What a hand-made podgroup's pods need, if that would pass the gates."""
        if gang.job or not needed or not gang.is_valid or operators.reserves_ahead(self.simulation.snapshot, gang):
            return None
        real = quantity.add(gangs.demand(needed), gang.allocated)
        real = {resource: amount for resource, amount in real.items() if amount and resource != quantity.PODS}
        by_quota = any(shortage.gate == "quota" for shortage in self.gates.shortages(gang))
        return None if by_quota or next(self.gates.shortages(gang, real), None) else real

    def _shut(self, gang: Gang, queue_state: QueueState) -> Iterator[Cause]:
        if queue_state.children:
            children = words.few(child.name for child in queue_state.children)
            message = f"Queue {queue_state.name} has child queues ({children}), so it accepts no jobs."
            yield Cause("queue-not-leaf", message, subject=queue_state.name)
        if malformed := self.queues.malformed:
            yield Cause(
                "queue-hierarchy-broken", f"No queue is scheduled, because {malformed[1]}.", subject=malformed[0]
            )
        for excess in self.queues.excesses[:1]:
            yield halts.of_excess(excess)
        for parent in self.queues.crowded_parents:
            misplaced = [g for g in self.simulation.gangs.values() if g.queue_state is parent and g is not gang]
            if holders := [self.holders.holder(each, 0) for each in sorted(misplaced, key=lambda g: g.key)]:
                names = words.several(
                    sentences.work(f"{h.target} ({h.namespace})", h.namespace, h.queue) for h in holders
                )
                why = f"No queue is scheduled, because the parent queue {parent.name} contains " + names + "."
                yield Cause("queue-hierarchy-broken", why, holders=holders, subject=parent.name)
        if not queue_state.queue.is_open and self.simulation.scheduler.has("checks-queue-state"):
            state = queue_state.queue.status.state or "not open yet"
            yield Cause("queue-closed", f"Queue {queue_state.name} is {state}.", subject=queue_state.name)

    def _not_offered(self, wanted: Amounts) -> list[Cause]:
        total, causes = self.simulation.node_table.total, []
        for resource in sorted(wanted) if self.simulation.node_table.size else ():
            if not total.get(resource) and not resource.startswith("deviceclass/"):
                near = nearest(resource, (name for name, amount in total.items() if amount))
                message = f"No node offers {resource}." + (f" Nodes have {near}." if near else "")
                causes.append(Cause("resource-not-offered", message, resource, wanted[resource], 0, subject=near or ""))
        return causes

    def _above_cluster(self, gang: Gang, wanted: Amounts) -> Iterator[Cause]:
        for resource in sorted(wanted.keys() - {quantity.PODS}, key=resources.importance):
            if 0 < (total := self.simulation.node_table.total.get(resource, 0)) < wanted[resource]:
                shortage = Shortage(gate="queue", resource=resource, needed=wanted[resource], limit=total, allocated=0)
                yield replace(self._described(gang, "cluster-too-small", shortage), shortages=[shortage])
                return

    def _classified(self, gang: Gang, shortage: Shortage, at_enqueue: bool) -> Iterator[tuple[str, Shortage]]:
        """The codes that a shortage stands for: which limit binds, and what fills it."""
        queue_state, resource, need = shortage.queue_state, shortage.resource, shortage.needed
        with_held = need + shortage.allocated
        if shortage.gate == "quota":
            yield "namespace-quota", shortage
            return
        queues = shortage.judge or self.queues
        capability = queues.capability(queue_state).get(resource, UNLIMITED) if queue_state else UNLIMITED
        if queue_state and (
            self.blind or (shortage.gate == "queue" and capability <= queues.pool(queue_state, resource))
        ):
            if (shortage := replace(shortage, limit=capability)).gap <= 0:
                return
            own = "exceeds-queue-capability" if need > capability else "queue-capability-full"
            own = "queue-dra-quota" if resource.startswith("deviceclass/") else own
            full = own if queue_state is gang.queue_state else "ancestor-queue-full"
            yield ("queue-held-by-inqueue" if with_held <= capability else full), shortage
        elif self.blind or not self.simulation.node_table.size:
            return
        elif not queue_state:
            yield ("cluster-too-small" if need > shortage.limit else "cluster-overcommitted"), shortage
        elif shortage.gate == "share":
            yield "queue-share-exceeded", shortage
        elif with_held <= shortage.limit:
            yield "queue-held-by-inqueue", shortage
        elif with_held <= (whole := queues.above(queue_state, resource)[0]):
            yield "guarantee-reserved-by-others", shortage
        elif len(queues.chain(queue_state)) > 1:
            if at_enqueue and not self.simulation.scheduler.has("enqueue-checks-ancestors"):
                yield from self._classified(
                    gang, replace(shortage, queue_state=queue_state.chain[1], limit=whole), True
                )
            # Otherwise an ancestor's own shortage says more.
        elif queues.is_tree and queue_state.name == ROOT and queues.capability(queue_state):
            yield "ancestor-queue-full", shortage
        elif need > whole:
            yield "cluster-too-small", shortage
        elif need > shortage.limit:
            yield "guarantee-reserved-by-others", shortage
        elif at_enqueue:
            yield "cluster-full-at-enqueue", shortage
        elif queues.is_proportion:
            yield "queue-share-exceeded", replace(shortage, limit=self.queues.deserved(queue_state, resource))

    def _described(self, gang: Gang, code: str, shortage: Shortage) -> Cause:
        queue_state, resource = shortage.queue_state, shortage.resource
        name, short, need = (
            queue_state.name if queue_state else "",
            phrase(resource, shortage.gap, ceil),
            phrase(resource, shortage.needed, ceil),
        )
        total = self.simulation.node_table.total.get(resource, 0)
        everywhere = self.simulation.node_table.everywhere
        running = (
            self.holders.in_queue(queue_state, resource) if queue_state else self.holders.on_nodes(everywhere, resource)
        )
        reserving = self.holders.reserving(queue_state, resource) if shortage.reserved else []
        running, reserving = ([h for h in each if h.key != gang.key] for each in (running, reserving))
        most = phrase(resource, shortage.limit, floor)
        limit, holders, others = f"capability {most}", running, ""
        match code:
            case "cluster-too-small":
                message = f"It needs {need}, and the whole cluster has {phrase(resource, total, floor)}."
                if resource == "nvidia.com/gpu" and (note := self.simulation.snapshot.derived(accounting.offered_note)):
                    message += f" {note}"
                return Cause(code, message, resource, shortage.needed, total)
            case "exceeds-queue-capability":
                message = f"It needs {need}, and the capability of queue {name} is {most}."
                return Cause(code, message, resource, shortage.needed, shortage.limit)
            case "namespace-quota":
                return quota_cause(code, shortage, gang.group.namespace)
            case "cluster-overcommitted":
                factor = self.gates.overcommit.factor
                message = f"Admitting it would exceed the cluster's overcommit limit by {short}."
                limit = f"limit {most} ({figure(resource, total)} x overcommit-factor {float(factor):g})"
                holders = sorted(reserving + running, key=lambda holder: -holder.amount)
            case "queue-held-by-inqueue":
                message = (
                    f"Admitted gangs that do not run reserve {phrase(resource, shortage.reserved)} of queue {name}."
                )
                limit, holders = f"limit {most}", reserving
            case "guarantee-reserved-by-others":
                message = f"Queue {name} needs {short} more than other queues' guarantees leave."
                holders = self._rivals(queue_state, resource, guaranteed=True)
                limit, others = f"limit {most}", _named("guarantees", resource, holders)
            case "queue-share-exceeded":
                message = f"Queue {name} would be {short} above its share."
                rivals = self._rivals(queue_state, resource, guaranteed=False)
                limit, holders, others = f"its share is {most}", running + rivals, _named("shares", resource, rivals)
            case "cluster-full-at-enqueue":
                message, limit = f"Queue {name} fills the cluster, and needs {short} more.", f"the cluster has {most}"
            case _:
                which = "Parent queue" if code == "ancestor-queue-full" else "Queue"
                message = f"{which} {name} would be {short} above its capability."
        free = shortage.needed - shortage.gap
        detail = f"{limit}: {figure(resource, shortage.allocated, ceil)} used"
        if queue_state and (unseen := queue_state.unseen.get(resource)):
            detail += f" ({figure(resource, unseen, ceil)} in other namespaces)"
        detail += f", {figure(resource, shortage.reserved, ceil)} reserved" if shortage.reserved else ""
        at_most = "at most " if self.blind and free else ""  # hidden gangs may have reserved it
        left = f"{at_most}{figure(resource, free, floor)} free"
        detail += f", {left}" if free >= 0 else f", {figure(resource, -free, ceil)} over"
        detail += f"; the job needs {need}{others}"
        return Cause(code, message, resource, shortage.needed, shortage.available, holders, detail)

    def _rivals(self, queue_state: QueueState | None, resource: str, *, guaranteed: bool) -> list[Holder]:
        """The other queues that share a pool with this one, by their guarantee or by their share."""
        parent = queue_state.chain[1] if queue_state and len(queue_state.chain) > 1 else None
        if (key := (parent.name if parent else "", resource, guaranteed)) not in self._largest:
            amounts = (
                (each.queue.guarantee.get(resource, 0) if guaranteed else self.queues.deserved(each, resource), each)
                for each in (parent.children if parent else self.queues.queue_states.values())
            )
            self._largest[key] = sorted((pair for pair in amounts if pair[0]), key=lambda pair: -pair[0])[:11]
        largest = [(amount, each.name) for amount, each in self._largest[key] if each is not queue_state][:10]
        return [Holder(ownership.label(QUEUE, name), "", amount, key=("", name)) for amount, name in largest]


def quota_cause(code: str, shortage: Shortage, namespace: str) -> Cause:
    key = shortage.resource
    resource = key.removeprefix("requests.").removeprefix("limits.")
    limit, free = (figure(resource, amount, floor) for amount in (shortage.limit, shortage.available))
    gap, need = (phrase(resource, amount, ceil) for amount in (shortage.gap, shortage.needed))
    message = f"It would exceed ResourceQuota {shortage.quota} of namespace {namespace} by {gap}."
    detail = f"{key} is {limit}: {figure(resource, shortage.allocated, ceil)} used, {free} free; the job needs {need}"
    return Cause(code, message, resource, shortage.needed, shortage.available, (), detail, shortage.quota, [shortage])


def _named(what: str, resource: str, holders: Sequence[Holder]) -> str:
    named = words.few((f"{holder.target} ({phrase(resource, holder.amount, floor)})" for holder in holders), 2)
    return named and f". Other {what}: {named}"

"""The eviction actions. Mirrors preempt.go, reclaim.go, gangpreempt.go and gangreclaim.go."""

import heapq
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice

from vcctl.objects import quantity
from vcctl.objects.quantity import Amounts
from vcctl.scheduler.actions import allocate, bundles, placement
from vcctl.scheduler.actions.candidates import Candidates, is_exposed
from vcctl.scheduler.actions.placement import Placement
from vcctl.scheduler.api import gangs
from vcctl.scheduler.api.filters import ANTI_AFFINITY, CURABLE, PORTS, SPREAD
from vcctl.scheduler.api.gangs import PENDING, PIPELINED, RELEASING, Gang, SubGroup, Task
from vcctl.scheduler.api.node_table import Mask
from vcctl.scheduler.api.queues import QueueState
from vcctl.scheduler.config import EVICTING
from vcctl.scheduler.framework import order, votes
from vcctl.scheduler.framework.session import Session

_DOMAINS = 8


def obstacle(session: Session, gang: Gang, action: str) -> str:
    """What keeps an action from evicting for this gang, whoever the victims might be; empty if nothing does."""
    waiting = gang.having(PENDING)
    if gang.phase == "Pending":
        return "it has not passed enqueue, and only admitted gangs evict"
    if not allocate.is_considered(session, gang) or allocate.is_barred(session, gang):
        return "the scheduler does not try to place it"
    if action == "preempt" and gang.has_topology and session.scheduler.has("preempt-skips-topologies"):
        return "preempt skips gangs that have a network topology"
    able = [task for task in waiting if _may_evict(session, task)]
    if not action.startswith("gang") and not able:
        never = any(task.pod.spec.preemption_policy == "Never" for task in waiting)
        return "its pods have preemptionPolicy Never" if never else "its pods are gated"
    spare = len(able) > gang.minimum - gang.bound or gang.has_started
    if action == "preempt" and not spare and all(_is_nominated(session, gang, task) for task in able):
        return "its pods keep an old nominatedNodeName"
    return ""


def is_entitled(session: Session, gang: Gang, request: dict[str, int]) -> bool:
    """Whether the gang's queue may reclaim this much from others."""
    return gang.queue_state is not None and session.queues.may_reclaim(gang.queue_state, request)


def is_candidate(gang: Gang, task: Task, action: str) -> bool:
    """Whether an action offers a task to the plugins' vote."""
    return is_exposed(task, action) and _is_within_reach(gang, task, action)


def _is_within_reach(gang: Gang, task: Task, action: str) -> bool:
    if not (victim := task.gang) or victim is gang or task.state == RELEASING:
        return False
    if action.endswith("reclaim"):
        return victim.queue_state is not gang.queue_state
    return victim.queue_state is gang.queue_state and (victim.priority < gang.priority or action == "preempt")


def _may_evict(session: Session, task: Task) -> bool:
    return not (
        session.is_gated(task)
        or (task.pod.spec.preemption_policy == "Never" and session.scheduler.has("preemption-policy-never"))
    )


def _is_nominated(session: Session, gang: Gang, task: Task) -> bool:
    """Whether preempt passes a pod over for its nomination. It does only if allocate got as far as trying nodes."""
    if not (task.pod.status.nominated_node_name or task in session.nominated) or not session.scheduler.has(
        "preempt-skips-nominated-pods"
    ):
        return False
    return gang.queue_state is not None and not next(session.queues.allocation(gang.queue_state, task.request), None)


def _is_starving(session: Session, gang: Gang, action: str, idlers: int = 0) -> bool:
    """`idlers` are pods with no requests that have had their turn."""
    if action == "reclaim" and not session.scheduler.has("only-starving-gangs-reclaim"):
        return True
    placed = gang.bound + gang.pipelined + idlers
    return bool(session.starving) and all(is_starving(gang, placed) for is_starving in session.starving)


class _Attempt:
    """Evictions for one gang, which count only if all of its minimum ends up pipelined."""

    def __init__(self, pool: Candidates, gang: Gang, queue_state: QueueState) -> None:
        self.pool, self.session, self.action, self.gang, self.queue_state = (
            pool,
            pool.session,
            pool.action,
            gang,
            queue_state,
        )
        self.log: list[tuple[Task, int]] = []
        """Each task that it has moved, with the session's mark from just before."""
        self.has_nominated = False
        lasting = ANTI_AFFINITY if self.session.scheduler.has("eviction-cures-no-affinity") else ""
        self.placement = Placement(self.session, gang, lifted=set(CURABLE) - {lasting}, evicting=True)

    def move(self, task: Task, state: int, node: int) -> None:
        self.log.append((task, self.session.mark()))
        self.session.move(task, state, node)

    def undo(self, keep: int = 0) -> None:
        if len(self.log) > keep:
            self.session.rollback(self.log[keep][1])
            del self.log[keep:]

    def pod_by_pod(self) -> bool:
        session, gang, idlers, failed = self.session, self.gang, 0, set[object]()
        waiting = [task for task in order.tasks(session, gang.having(PENDING)) if _may_evict(session, task)]
        was_tried = self.action == "preempt"
        for task in waiting:
            if session.is_late or not _is_starving(session, gang, self.action, idlers):
                break
            kind = task if session.inter_pod.constraints(task.pod) else session.shape(task)
            if task.is_best_effort:
                idlers += 1
            elif was_tried and _is_nominated(session, gang, task):
                was_tried = False
            elif kind not in failed and not any(self._clear(task, node) for node in self._nodes_for(task)):
                failed.add(kind)
            was_tried = was_tried and not (failed or self.has_nominated)  # allocate stopped at the first without room
        return self._is_pipelined()

    def _is_pipelined(self) -> bool:
        return self.placement.partly or self.gang.is_ready(pipelined=True)

    def _nodes_for(self, task: Task) -> Iterable[int]:
        """preempt goes by score, and reclaim takes nodes as they come."""
        session, node_table, shape = self.session, self.session.node_table, self.session.shape(task)
        if self.action == "reclaim" and not is_entitled(session, self.gang, task.request):
            return []
        freeable = self.pool.freeable(self.gang, self.queue_state, task)
        nodes = shape.eligible(self.placement.lifted)
        # Before v1.15 evictions on a node that did not help are kept, so several nodes can make room in the queue.
        if self.action == "preempt" and session.scheduler.has("takes-back-futile-evictions"):
            gaps = {each.resource: each.gap for each in session.queues.allocation(self.queue_state, task.request)}
            nodes = node_table.fitting(gaps, freeable, nodes)
        if (
            not nodes.any()
            or not (nodes := node_table.fitting(shape.request, node_table.future + freeable, nodes)).any()
        ):
            return []
        found = self.placement.open_to(task, nodes).nonzero()[0]
        if self.action == "preempt" and len(found):
            found = session.scoring.ranked(task.pod, shape, found, evicting=True)
        elif session.reclaim_order is not None:
            found = found[session.reclaim_order[found].argsort()]
        return map(int, found)

    def _clear(self, task: Task, node: int) -> bool:
        session, before, shape, node_table = (
            self.session,
            len(self.log),
            self.session.shape(task),
            self.session.node_table,
        )
        offered = self._offered(session.residents[node])
        if session.is_late:
            return False
        allowed = votes.victims(session, task, offered, self.action)
        if not self.log and not self.gang.bound:
            self.pool.learn(self.gang, self.queue_state, task, node, allowed)
        if (self.action == "reclaim" and not offered) or self._lacks(shape.request, node, gangs.demand(allowed)):
            return False
        again = self.action == "preempt" and session.scheduler.has("preempt-filters-again")
        if again and not self._passes(task, node, ANTI_AFFINITY, SPREAD):  # these still count the victims
            return False
        victims = deque(votes.in_order(session, task, allowed))
        if self.action == "reclaim" and victims and not session.scheduler.has("reclaim-spares-where-there-is-room"):
            self.move(victims.popleft(), RELEASING, node)
        while True:
            roomy = not self._lacks(shape.request, node, {}) and (not again or self._has_ports(task, node))
            roomy = roomy and not (shape.cards and session.devices.refusal(shape.cards, node_table.nodes[node].name))
            if roomy and (self.action == "reclaim" or self.placement.is_allocatable(task.request)):
                if len(self.log) > before:  # the nomination is written even if the attempt is then given up
                    session.nominated[task], self.has_nominated = node, True
                self.move(task, PIPELINED, node)
                return True
            if not victims:
                if not roomy or session.scheduler.has("takes-back-futile-evictions"):
                    self.undo(before)
                return False
            self.move(victims.popleft(), RELEASING, node)

    def take_in_full(self, task: Task) -> bool:
        """reclaim before v1.14: idle room does not count, and evictions stand even where they free too little."""
        session, request = self.session, self.session.shape(task).request
        for node in self._nodes_for(task):
            allowed = votes.victims(session, task, self._offered(session.residents[node]), self.action)
            if session.is_late or self._lacks(request, node, gangs.demand(allowed)):
                continue
            lacking = request
            for victim in votes.in_order(session, task, allowed):
                self.move(victim, RELEASING, node)
                if not (lacking := quantity.excess(lacking, victim.request)):
                    self.move(task, PIPELINED, node)
                    return True
        return False

    def _passes(self, task: Task, node: int, *names: str) -> bool:
        session, shape = self.session, self.session.shape(task)
        return all(session.inter_pod.passing(n, task.pod, shape)[node] for n in session.constraints(task) if n in names)

    def _has_ports(self, task: Task, node: int) -> bool:
        """For the filter, a victim's ports are free at once."""
        mark = self.session.mark()
        for victim in [each for each, _ in self.log if each.state == RELEASING and each.node == node]:
            self.session.move(victim, gangs.GONE)
        is_free = self._passes(task, node, PORTS)
        self.session.rollback(mark)
        return is_free

    def _lacks(self, request: Amounts, node: int, freed: Amounts) -> bool:
        node_table = self.session.node_table
        room = node_table.future[:, node].tolist()
        return any(room[node_table.row[r]] + freed.get(r, 0) < amount for r, amount in request.items())

    def _offered(self, tasks: Collection[Task]) -> list[Task]:
        """Volcano offers them in no fixed order, which matters to voters that let only so many go."""
        offered = (
            task for task in tasks if task in self.pool.everyone and _is_within_reach(self.gang, task, self.action)
        )
        return sorted(
            offered, key=lambda task: (self.session.tie_breaker(task.pod.name), task.pod.namespace), reverse=True
        )

    def by_bundle(self) -> bool:
        """Bundles go one after another until the gang's pods can be placed, and none is given back."""
        session, gang, node_table = self.session, self.gang, self.session.node_table
        waiting = allocate.placeable(session, gang)
        units = placement.by_part(gang, waiting) if gang.policies else {None: waiting}
        asking = next(iter(units.values()), waiting) if gang.is_ready() else waiting
        needs = gangs.demand(asking)
        if not waiting or (self.action == "gangreclaim" and not is_entitled(session, gang, needs)):
            return False
        least = next(iter(units.values()))
        freeable = self.pool.freeable(gang, self.queue_state, waiting[0])
        if not freeable.any() or self.placement.room_for(least, node_table.future + freeable) < len(least):
            return False
        most = session.config.action_arguments.get(self.action, {}).get("maxDomains")
        most = most if isinstance(most, int) and most > 0 else _DOMAINS
        for within in self._domains(None, node_table.everywhere, gang.needs or {})[:most]:
            gaps = {r: amount - node_table.summed(node_table.future, r, within) for r, amount in needs.items()}
            for bundle in self._bundles(waiting[0], within, needs):
                for task in bundle:
                    self.move(task, RELEASING, task.node)
                gaps = quantity.excess(gaps, gangs.demand(bundle))
                if (
                    not gaps
                    and self.placement.room_for(least, node_table.future) == len(least)
                    and self._plan(units, within)
                ):
                    return True
                if session.is_late:
                    return False
            self.undo()
        return False

    def _domains(self, part: SubGroup | None, within: Mask, needs: Amounts) -> list[Mask]:
        """For evictions, the highest allowed tier comes first, and a HyperNode only has to be large enough."""
        network, unit = self.session.network, part or self.gang
        highest = network.highest_tier(part.topology if part else self.gang.group.spec.network_topology)
        if highest is None:
            return [within]
        placed, room = gangs.placed_on(unit.tasks), self.session.node_table.allocatable
        return list(islice(network.domains(highest, within, placed, needs, room=room, downward=True), _DOMAINS))

    def _bundles(self, claimant: Task, within: Mask, needs: Amounts) -> Iterator[list[Task]]:
        """Each is voted on as its turn comes, when those before it have gone."""
        session, pool = self.session, self.pool
        whole_too = session.config.action_arguments.get(self.action, {}).get("allowWholeBundle") is not False
        others = [queue_state for queue_state in pool.tasks if queue_state is not self.queue_state]
        queue_states = (
            [self.queue_state] if self.action == "gangpreempt" else votes.giving_order(session, claimant, others)
        )
        for tier in filter(None, votes.voters(session, self.action)):
            decided, ranks = False, dict[Gang, object]()
            for is_whole in (False, True):
                for queue_state in queue_states:
                    pooled = pool.tasks.get(queue_state, ()) if is_whole else pool.uneven(queue_state)
                    offered = (t for t in pooled if _is_within_reach(self.gang, t, self.action) and within[t.node])
                    for bundle in bundles.in_order(session, offered, needs, self.action, ranks, whole=is_whole):
                        allowed = votes.agreed(session, tier, claimant, bundle, self.action, [])
                        decided = decided or bool(allowed)
                        if allowed and (not is_whole or (whole_too and len(allowed) == len(bundle))):
                            yield allowed
            if decided:
                return

    def _plan(self, units: Mapping[SubGroup, deque[Task]] | Mapping[None, deque[Task]], within: Mask) -> bool:
        """Every pod of each sub-group in turn must find room, until the gang has its minimum."""
        before = len(self.log)
        for part, tasks in units.items():
            domains = self._domains(part, within, gangs.demand(tasks)) if part else [within]
            if not any(self._pipeline(tasks, domain) for domain in domains):
                break
            if self._is_pipelined():
                self.session.nominated |= {task: task.node for task, _ in self.log[before:]}
                return True
        self.undo(before)
        return False

    def _pipeline(self, tasks: Collection[Task], within: Mask) -> bool:
        trial = self.placement
        fits = all(trial.is_allocatable(task.request) and trial.put(task, within) for task in tasks)
        nodes = [task.node for task in tasks]
        trial.undo()
        for task, node in zip(tasks, nodes, strict=True) if fits else ():
            self.move(task, PIPELINED, node)
        return fits

    def commit(self) -> None:
        session = self.session
        evicted = [task for task, _ in self.log if task.state == RELEASING]
        self.pool.note(evicted)
        session.evicted.extend((task, self.gang, self.action) for task in evicted)
        session.pipelined += [task for task, _ in self.log if task.state == PIPELINED]


def _run(action: str, session: Session) -> None:
    considered = (g for g in session.active_gangs if allocate.is_considered(session, g) and g not in session.barred)
    starving = [gang for gang in considered if _is_starving(session, gang, action)]
    starving = [gang for gang in starving if not obstacle(session, gang, action)]
    if not starving:
        return
    pool, lines = Candidates(session, action), list(order.lines(session, starving).items())
    if action == "preempt" and not session.scheduler.has("preempt-orders-queues"):
        # It takes them in the order of a Go map, and one queue's gangs can use room that another's evictions leave.
        lines = [lines[i] for i in sorted(range(len(lines)), key=lambda i: session.tie_breaker(f"{i:09}"))]
    for queue_state, line in lines:
        if action == "reclaim" and not session.scheduler.has("reclaim-is-all-or-nothing"):
            _reclaim_singly(pool, queue_state, line)
            continue
        hopeless = set[object]()
        for gang in () if action.endswith("reclaim") and session.queues.is_overused(queue_state) else line:
            if session.is_late:
                return
            kinds = Counter(
                (session.shape(t), t.role, _may_evict(session, t), session.nominee(t)) for t in gang.having(PENDING)
            )
            plain = not (
                gang.bound or gang.pipelined or gang.policies or placement.constraints(session, gang, gang.tasks)
            )
            likeness = (gang.priority, gang.minimum, *gang.role_minimums.items(), *kinds.items()) if plain else gang
            if likeness in hopeless:
                continue
            attempt = _Attempt(pool, gang, queue_state)
            worked = attempt.by_bundle() if action.startswith("gang") else attempt.pod_by_pod()
            if worked:
                attempt.commit()
            else:
                attempt.undo()
                hopeless.add(gang if attempt.has_nominated else likeness)


def _reclaim_singly(pool: Candidates, queue_state: QueueState, line: list[Gang]) -> None:
    """reclaim before v1.14 goes pod by pod. A gang that needs no more, or may take no more, ends its queue's turn."""
    session, key = pool.session, order.gang_key(pool.session)
    waiting = {g: deque(t for t in order.tasks(session, g.having(PENDING)) if _may_evict(session, t)) for g in line}
    turns = [(key(gang), gang) for gang in line]
    while turns and not session.is_late and not session.queues.is_overused(queue_state):
        _, gang = heapq.heappop(turns)
        if not waiting[gang] or not _is_starving(session, gang, pool.action):
            return
        if not is_entitled(session, gang, (task := waiting[gang].popleft()).request):
            return
        attempt = _Attempt(pool, gang, queue_state)
        if attempt.take_in_full(task):
            heapq.heappush(turns, (key(gang), gang))
        attempt.commit()


ACTIONS: dict[str, Callable[[Session], None]] = {action: partial(_run, action) for action in EVICTING}

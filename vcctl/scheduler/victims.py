"""The four eviction actions: whom each may take, and what it would take."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from vcctl.objects import keys
from vcctl.scheduler import allocate, gangs, order, placement, votes
from vcctl.scheduler.filters import ANTI_AFFINITY, PORTS
from vcctl.scheduler.gangs import BOUND, PENDING, PIPELINED, RELEASING, RUNNING, Gang, Task
from vcctl.scheduler.placement import Placement
from vcctl.scheduler.session import Session


def obstacle(session: Session, gang: Gang, action: str) -> str:
    """What keeps an action from evicting for this gang, whoever the victims might be; empty if nothing does."""
    waiting = gang.having(PENDING)
    if gang.phase == "Pending":
        return "it is held at enqueue, and only admitted gangs evict"
    if not allocate.is_considered(session, gang) or allocate.is_barred(session, gang):
        return "the scheduler does not try to place it"
    if action == "preempt" and placement.has_topology(gang) and session.scheduler.since(14):
        return "preempt skips gangs that have a network topology"
    if not action.startswith("gang") and not any(_may_evict(session, task, action) for task in waiting):
        never = any(task.pod.spec.preemption_policy == "Never" for task in waiting)
        return (
            "its pods have preemptionPolicy Never" if never else "its pods are gated or keep an old nominatedNodeName"
        )
    return ""


def is_entitled(session: Session, gang: Gang, request: dict[str, int]) -> bool:
    """Whether the gang's queue may reclaim this much from others."""
    queues, account = session.queues, gang.account
    if not account or not queues.plugin or not queues.plugin.on("enablePreemptive"):
        return account is not None
    if next(queues.allocation(account, request), None):
        return False
    levels = int(queues.plugin.number("ancestorReclaimLevel", 0)) if session.scheduler.since(15) else 0
    return queues.is_proportion or any(
        each.allocated.get(resource, 0) + amount <= queues.deserved(each, resource)
        for each in [account, *account.chain[1:-1][: max(levels, 0)]]
        for resource, amount in request.items()
        if resource != "pods"
    )


def is_candidate(gang: Gang, task: Task, action: str) -> bool:
    """Whether an action offers a task to the plugins' vote."""
    victim = task.gang
    if not victim or victim is gang or not victim.account or not votes.is_preemptable(task.pod):
        return False
    if action.startswith("gang") and victim.group.mark(keys.PREEMPTABLE) == "false":
        return False
    if action.endswith("reclaim"):
        return task.state == RUNNING and victim.account is not gang.account and victim.account.queue.spec.reclaimable
    outranked = victim.priority < gang.priority or action == "preempt"
    return task.state in (BOUND, RUNNING) and victim.account is gang.account and outranked


def _may_evict(session: Session, task: Task, action: str) -> bool:
    never = task.pod.spec.preemption_policy == "Never" and session.scheduler.since(11)
    nominated = action == "preempt" and task.pod.status.nominated_node_name and session.scheduler.since(13)
    return not (never or nominated or session.is_gated(task))


def _is_starving(session: Session, gang: Gang) -> bool:
    placed = gang.bound + gang.promised
    hunger = {"gang": placed < gang.minimum, "priority": gang.states[PENDING] > 0}
    tier = next(filter(None, session.config.voters("enableJobStarving", *hunger)), [])
    return bool(tier) and all(hunger[plugin.name] for plugin in tier)


class _Attempt:
    """Evictions for one gang, which count only if all of its minimum ends up pipelined."""

    def __init__(self, session: Session, gang: Gang, action: str, pool: Sequence[Task]) -> None:
        self.session, self.gang, self.action = session, gang, action
        self.pool = [task for task in pool if is_candidate(gang, task, action)]
        self.log: list[tuple[Task, int, int]] = []
        # Ports and anti-affinity count as curable by eviction, and are not checked again afterwards.
        self.placement = Placement(session, gang, lifted=() if action.startswith("gang") else (PORTS, ANTI_AFFINITY))

    def move(self, task: Task, state: int, node: int) -> None:
        self.log.append((task, task.state, task.node))
        self.session.move(task, state, node)

    def undo(self, keep: int = 0) -> None:
        while len(self.log) > keep:
            self.session.move(*self.log.pop())

    def pod_by_pod(self) -> bool:
        session, gang, fleet = self.session, self.gang, self.session.fleet
        occupied = fleet.only({task.node for task in self.pool if task.node != gangs.NOWHERE})
        for task in allocate.placeable(session, gang):
            if not _is_starving(session, gang):
                break
            if not _may_evict(session, task, self.action):
                continue
            if self.action == "reclaim" and not is_entitled(session, gang, task.request):
                continue
            request = session.shape(task).request
            roomy = occupied | fleet.fitting(request, fleet.future, fleet.everywhere)
            nodes = self.placement.open_to(task, fleet.fitting(request, fleet.allocatable, roomy)).nonzero()[0]
            ranked = session.scoring.ranked(task.pod, session.shape(task), nodes) if len(nodes) else nodes
            if not any(self._clear(task, node) for node in ranked.tolist()) and gang.minimum == len(gang.tasks):
                break
        return gang.is_ready(pipelined=True) or not session.all_or_nothing

    def _clear(self, task: Task, node: int) -> bool:
        session, before, shape = self.session, len(self.log), self.session.shape(task)
        offered = [each for each in session.residents[node] if is_candidate(self.gang, each, self.action)]
        if self.action == "reclaim" and not offered:
            return False
        victims = deque(votes.in_order(session, votes.victims(session, task, offered, self.action)))
        fleet = session.fleet
        while True:
            roomy = all(fleet.future[fleet.row[resource], node] >= amount for resource, amount in shape.request.items())
            roomy = roomy and not (shape.cards and session.devices.refusal(shape.cards, fleet.nodes[node].name))
            if roomy and (self.action == "reclaim" or self.placement.is_allocatable(task.request)):
                self.move(task, PIPELINED, node)
                return True
            if not victims:
                self.undo(before)
                return False
            self.move(victims.popleft(), RELEASING, node)

    def by_bundle(self) -> bool:
        session, gang = self.session, self.gang
        waiting = allocate.placeable(session, gang)
        if not waiting or (self.action == "gangreclaim" and not is_entitled(session, gang, gangs.demand(waiting))):
            return False
        allowed = votes.in_order(session, votes.victims(session, waiting[0], self.pool, self.action))
        for bundle in self._bundles(allowed):
            for task in bundle:
                self.move(task, RELEASING, task.node)
            if self.placement.place(deque(waiting)):
                return True
            if session.is_late:
                break
        return False

    def _bundles(self, allowed: Sequence[Task]) -> Iterator[list[Task]]:
        """Each victim's surplus over its minimums first, then the rest of each."""
        safe, whole = dict[Gang, list[Task]](), dict[Gang, list[Task]]()
        taken = Counter[tuple[Gang, str]]()
        for task in allowed:
            if victim := task.gang:
                left = victim.role_occupied[task.role] - taken[victim, task.role]
                surplus = victim.bound - len(safe.get(victim, ())) > victim.minimum
                if not victim.is_ready() or (surplus and left > victim.role_minimums.get(task.role, 0)):
                    safe.setdefault(victim, []).append(task)
                    taken[victim, task.role] += 1
                else:
                    whole.setdefault(victim, []).append(task)
        yield from safe.values()
        if self.session.config.action_arguments.get(self.action, {}).get("allowWholeBundle") is not False:
            yield from whole.values()


def _run(action: str, session: Session) -> None:
    starving = [g for g in session.gangs.values() if allocate.is_considered(session, g) and _is_starving(session, g)]
    starving = [gang for gang in starving if not obstacle(session, gang, action)]
    running: dict[str, list[Task]] = {}
    for gang in session.gangs.values() if starving else ():
        running.setdefault(gang.queue, []).extend(gang.having(BOUND, RUNNING))
    for account, line in order.lines(session, starving).items():
        if action.endswith("preempt"):
            pool = running[account.name]
        else:
            pool = [task for queue in running if votes.may_give(session, queue, action) for task in running[queue]]
        hopeless = set[object]()
        for gang in line:
            shapes = frozenset(Counter(map(session.shape, gang.having(PENDING))).items())
            likeness = (
                gang if placement.constraints(session, gang, gang.tasks) else (gang.priority, gang.minimum, shapes)
            )
            if likeness in hopeless or session.is_late:
                continue
            attempt = _Attempt(session, gang, action, pool)
            worked = attempt.pool and (attempt.by_bundle() if action.startswith("gang") else attempt.pod_by_pod())
            evicted = [task for task, _, _ in attempt.log if task.state == RELEASING]
            if evicted and (worked or (action == "reclaim" and not session.scheduler.since(14))):
                session.evicted += [(task, gang, action) for task in evicted]
                session.promised.append(gang)
            else:
                attempt.placement.undo()
                attempt.undo()
                hopeless.add(likeness)


ACTIONS: dict[str, Callable[[Session], None]] = {
    action: partial(_run, action) for action in ("preempt", "reclaim", "gangpreempt", "gangreclaim")
}

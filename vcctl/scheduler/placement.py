"""Placing one gang, greedily and all or nothing, as the allocate action does."""

from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence

from vcctl.objects.quantity import Amounts
from vcctl.objects.volcano import NetworkTopology
from vcctl.scheduler import gangs, order
from vcctl.scheduler.filters import CARDS, TOPOLOGY, Shape
from vcctl.scheduler.fleet import Ints, Mask
from vcctl.scheduler.gangs import BOUND, NOWHERE, PENDING, PIPELINED, UNBORN, Gang, Part, Task
from vcctl.scheduler.session import Session

NO, SOON, NOW = range(3)
"""Whether a gang fits: not at all, once terminating pods are gone, or at once."""
FAULTS = "faults"
"""Lift this to place pods in spite of a missing or unbound claim."""
_SAMPLE = 128
"""In a large cluster Volcano scores only a sample of the nodes that fit, and so does the model."""


class Placement:
    """An attempt on one gang. What it places stays placed until `undo`."""

    def __init__(
        self, session: Session, gang: Gang, *, lifted: Collection[str] = (), trial: bool = False, queue: bool = True
    ) -> None:
        """A `trial` asks for the gang's whole minimum whatever the plugins say, or for every pod once it has that."""
        self.session, self.gang, self.queue = session, gang, queue
        self.lifted = {*lifted, *session.filters.off}
        self.whole = trial or session.all_or_nothing
        self.every_pod = trial and gang.has_started
        self.done: list[tuple[Task, int]] = []

    def place(self, waiting: deque[Task]) -> int:
        """Take tasks from the front of `waiting` until the gang is ready."""
        if self.whole and self._is_hopeless(waiting):
            return NO
        gang, fleet = self.gang, self.session.fleet
        for within in self._domains(gang.group.spec.network_topology, fleet.everywhere, gang.tasks, gang.needs or {}):
            left = deque(waiting)
            if gang.policies:
                self._fill_parts(left, within)
            elif within is fleet.everywhere or not self._is_hopeless(left, within):
                self._fill(left, within, None)
            if self.done and (outcome := self._outcome(None, left)):
                waiting.clear()
                waiting.extend(left)
                return outcome
            self.undo()
        return NO

    def undo(self, keep: int = 0) -> None:
        while len(self.done) > keep:
            self.session.move(*self.done.pop())

    def put(self, task: Task, within: Mask) -> bool:
        """Give one task its best node: one with idle room if any has, else one that will have."""
        session, fleet = self.session, self.session.fleet
        shape = session.shape(task)
        wants = shape.wants(self.lifted)
        later = self.open_to(task, fleet.fitting(wants, fleet.future, within))
        nominated = fleet.position.get(task.pod.status.nominated_node_name)
        if nominated is not None and later[nominated] and session.scheduler.since(12):
            later = fleet.only([nominated])
        for state, nodes in ((BOUND, fleet.fitting(wants, fleet.idle, later)), (PIPELINED, later)):
            for node in self.best_first(task, nodes.nonzero()[0]):
                self.done.append((task, task.state))
                session.move(task, state, node)
                return True
        return False

    def open_to(self, task: Task, within: Mask) -> Mask:
        """Those of the nodes that pass every filter but room and cards."""
        session, shape = self.session, self.session.shape(task)
        if shape.faults and FAULTS not in self.lifted:
            return ~session.fleet.everywhere
        within = within & shape.eligible(self.lifted)
        for name in session.neighbours.constraints(task.pod):
            if name not in self.lifted:
                within = within & session.neighbours.passing(name, task.pod, shape, self.lifted)
        return within

    def best_first(self, task: Task, nodes: Ints) -> Iterator[int]:
        session, shape = self.session, self.session.shape(task)
        cards = None if CARDS in self.lifted else shape.cards
        for start in range(0, len(nodes), _SAMPLE):
            for node in session.scoring.ranked(task.pod, shape, nodes[start : start + _SAMPLE]).tolist():
                if not cards or not session.devices.refusal(cards, session.fleet.nodes[node].name):
                    yield node

    def is_allocatable(self, request: Amounts) -> bool:
        account, queues = self.gang.account, self.session.queues
        if not self.queue:
            return True
        return account is not None and not next(queues.allocation(account, request), None)

    def _outcome(self, part: Part | None, left: Collection[Task]) -> int:
        gang = self.gang
        if part and self.whole:
            return (
                NOW if part.occupied >= part.minimum else SOON if part.occupied + part.promised >= part.minimum else NO
            )
        if self.every_pod:
            return NO if left or gang.states[PENDING] + gang.states[UNBORN] else SOON if gang.promised else NOW
        return NOW if not self.whole or gang.is_ready() else SOON if gang.is_ready(pipelined=True) else NO

    def _fill(self, left: deque[Task], within: Mask, part: Part | None) -> None:
        gang, failed = self.gang, set[str | Shape]()
        while left:
            task = left.popleft()
            kin = task.role or (None if self.session.neighbours.constraints(task.pod) else self.session.shape(task))
            if kin in failed or not self.is_allocatable(task.request):
                continue
            if self.put(task, within):
                if self._outcome(part, left) == NOW:
                    return
            elif gang.minimum == len(gang.tasks):
                return
            elif kin:
                failed.add(kin)

    def _fill_parts(self, left: deque[Task], within: Mask) -> None:
        """Sub-groups go one by one, each all or nothing, those that the gang cannot do without first."""
        gang, waiting = self.gang, dict[Part, deque[Task]]()
        for task in left:
            if task.part:
                waiting.setdefault(task.part, deque()).append(task)
        left.clear()
        while waiting and not (self.done and self._outcome(None, [t for ts in waiting.values() for t in ts]) == NOW):
            ready = [part for part in gang.parts.values() if part.occupied >= part.minimum]
            short = {name for name, _, _ in gang.short_policies(ready)}
            part = min(
                waiting,
                key=lambda p: (p.occupied >= p.minimum, p.policy not in short, -waiting[p][0].priority, p.index),
            )
            tasks, before = waiting.pop(part), len(self.done)
            for domain in self._domains(part.topology, within, part.tasks, gangs.demand(tasks)):
                rest = deque(tasks)
                self._fill(rest, domain, part)
                if len(self.done) > before and self._outcome(part, rest):
                    waiting.update({part: rest} if rest else {})
                    break
                self.undo(before)
        left.extend(task for tasks in waiting.values() for task in tasks)

    def _domains(
        self, topology: NetworkTopology | None, within: Mask, members: Sequence[Task], needs: Amounts
    ) -> Iterator[Mask]:
        highest = self.session.network.highest_tier(topology) if topology and TOPOLOGY not in self.lifted else None
        if highest is None:
            return iter([within])
        placed = [task.node for task in members if task.node != NOWHERE and task.state in gangs.ALLOCATED]
        return self.session.network.domains(highest, within, placed, needs)

    def _is_hopeless(self, waiting: Collection[Task], within: Mask | None = None) -> bool:
        """A quick, sure no: the queue or the nodes lack room for the minimum even if its pods did not compete."""
        gang, session, fleet = self.gang, self.session, self.session.fleet
        missing = len(waiting) if self.every_pod else gang.minimum - gang.occupied - gang.promised
        if missing > len(waiting):
            return True
        if missing == len(waiting) and not self.is_allocatable(gangs.demand(waiting)):
            return True
        for shape, count in Counter(map(session.shape, waiting)).items() if missing > 0 else ():
            nodes = shape.eligible(self.lifted) if within is None else shape.eligible(self.lifted) & within
            missing -= min(count, int(fleet.slots(shape.wants(self.lifted), fleet.future, nodes).sum()))
        return missing > 0


def has_topology(gang: Gang) -> bool:
    return bool(gang.group.spec.network_topology or any(policy.network_topology for policy in gang.policies))


def unplaced(session: Session, gang: Gang) -> list[Task]:
    """In the scheduler's order, every pod that the gang has or will have that lacks a node."""
    return order.tasks(session, gang.having(PENDING, UNBORN))


def needed(session: Session, gang: Gang) -> list[Task]:
    """The first of those pods that make up its minimum; all of them, once it has that."""
    waiting = unplaced(session, gang)
    if gang.has_started:
        return waiting
    have = Counter(task.role for task in gang.having(*gangs.ALLOCATED, gangs.SUCCEEDED))
    chosen, spare = list[Task](), list[Task]()
    for task in waiting:
        have[task.role] += 1
        (chosen if have[task.role] <= gang.role_minimums.get(task.role, 0) else spare).append(task)
    return order.tasks(session, chosen + spare[: max(max(gang.minimum, 1) - gang.bound - len(chosen), 0)])


def constraints(session: Session, gang: Gang, tasks: Sequence[Task]) -> set[str]:
    """The filters that tie these tasks to other pods, to single cards or to the network."""
    found = {name for task in tasks for name in session.neighbours.constraints(task.pod)} - session.filters.off
    found |= {CARDS} if any(session.shape(task).cards for task in tasks) else set()
    return found | ({TOPOLOGY} if has_topology(gang) else set())


def fits(session: Session, gang: Gang, lifted: Collection[str] = (), *, queue: bool = False) -> int:
    """NO, SOON or NOW for the gang's minimum on the nodes as they are, had it all its pods. Nothing is left changed."""
    waiting, fleet = unplaced(session, gang), session.fleet
    attempt = Placement(session, gang, lifted=lifted, trial=True, queue=queue)
    shapes = set(map(session.shape, waiting))
    if len(shapes) == 1 and not gang.policies and constraints(session, gang, waiting) <= attempt.lifted:
        # Alike pods that ignore each other cannot be placed badly, so counting the room is enough.
        shape, tasks = shapes.pop(), needed(session, gang)
        if (shape.faults and FAULTS not in lifted) or not attempt.is_allocatable(gangs.demand(tasks)):
            return NO
        for outcome, room in ((NOW, fleet.idle), (SOON, fleet.future)):
            if fleet.slots(shape.wants(attempt.lifted), room, shape.eligible(attempt.lifted)).sum() >= len(tasks):
                return outcome
        return NO
    # Pending pods with no requests count as occupied, but here they too must find nodes.
    idlers = [task for task in waiting if task.state == PENDING and task.is_best_effort]
    for task in idlers:
        session.move(task, UNBORN)
    outcome = attempt.place(deque(waiting))
    attempt.undo()
    for task in idlers:
        session.move(task, PENDING)
    return outcome

"""Placing one gang, greedily and all or nothing, as the allocate action does."""

from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from vcctl.objects.quantity import Amounts
from vcctl.objects.volcano.scheduling import NetworkTopology
from vcctl.scheduler.api import gangs
from vcctl.scheduler.api.filters import CARDS, FAULTS, NO, NOW, SOON, TOPOLOGY, Shape
from vcctl.scheduler.api.gangs import BOUND, NOWHERE, PENDING, PIPELINED, UNBORN, Gang, SubGroup, Task
from vcctl.scheduler.api.node_table import Floats, Ints, Mask
from vcctl.scheduler.framework import order
from vcctl.scheduler.framework.session import Session
from vcctl.scheduler.plugins import sla

_SAMPLE = 128
"""In a large cluster Volcano scores only a sample of the nodes that fit, and so does the model."""


class Placement:
    """An attempt on one gang. What it places stays placed until `undo`."""

    def __init__(
        self,
        session: Session,
        gang: Gang,
        *,
        lifted: Collection[str] = (),
        trial: bool = False,
        queue: bool = True,
        opening: Ints | None = None,
        evicting: bool = False,
    ) -> None:
        """A `trial` asks for the gang's whole minimum whatever the plugins say, or for every pod once it has that.

        `opening` is the room as it was when the cycle began, by which HyperNodes are passed over.
        """
        self.session, self.gang, self.queue, self.trial, self.opening = session, gang, queue, trial, opening
        self.lifted = {*lifted, *session.filters_off}
        self.whole = trial or session.all_or_nothing
        self.every_pod = trial and gang.has_started
        self.partly = not trial and holds_any_part(session, gang)
        self.evicting = evicting
        self.done: list[tuple[Task, int]] = []
        """Each task that it has placed, with the session's mark from just before."""
        self.lacks_room = False
        """Whether `place` gave up because the nodes have too little room, whatever the queue allows."""

    def place(self, waiting: deque[Task]) -> int:
        """Take tasks from the front of `waiting` until the gang is ready."""
        gang, everywhere = self.gang, self.session.node_table.everywhere
        missing = len(waiting) if self.every_pod else gang.minimum - gang.occupied - gang.pipelined
        missing *= self.whole and not self.partly
        if self._is_hopeless(waiting, missing):
            return NO
        needs = gang.needs or {}
        if gang.has_topology and not gang.policies:
            every = self._unplaced_demand(gang.tasks)
            needs = {r: max(needs.get(r, 0), every.get(r, 0)) for r in (*needs, *every)}
        for within in self._domains(gang.group.spec.network_topology, everywhere, gang.tasks, needs, waiting, missing):
            if self.session.is_late:
                break
            left = deque(waiting)
            if gang.policies:
                self._fill_parts(left, within)
            else:
                self._fill(left, within, None)
            if self.done and (outcome := self._outcome(None, left)):
                waiting.clear()
                waiting.extend(left)
                return outcome
            self.undo()
        return NO

    def undo(self, keep: int = 0) -> None:
        if len(self.done) > keep:
            self.session.rollback(self.done[keep][1])
            del self.done[keep:]

    def put(self, task: Task, within: Mask, left_to: dict[str, Mask] | None = None) -> bool:
        """Give one task its best node: one with idle room if any has, else one that will have.

        Volcano does not try a node again for a role once it has refused one pod of it, even if a spread constraint
        would now allow it. `left_to` keeps, by role, the nodes that have refused none.
        """
        session, node_table = self.session, self.session.node_table
        shape = session.shape(task)
        wants = shape.wants(self.lifted)
        within = left_to.get(task.role, within) if left_to else within
        later = self.open_to(task, node_table.fitting(wants, node_table.future, within))
        nominated = session.nominee(task)
        if nominated is not None and later[nominated] and session.scheduler.has("tries-nominated-node-first"):
            later = node_table.only([nominated])
        elif left_to is not None and task.role:
            left_to[task.role] = later
        for state in (BOUND, PIPELINED):
            nodes = node_table.fitting(wants, node_table.idle, later) if state == BOUND else later
            for node in self.best_first(task, nodes.nonzero()[0]):
                return self._bind(task, state, node)
        return False

    def _bind(self, task: Task, state: int, node: int) -> bool:
        self.done.append((task, self.session.mark()))
        self.session.move(task, state, node)
        return True

    def _any_nodes(self, tasks: Sequence[Task], within: Mask) -> list[int]:
        """A node for each pod, where scores cannot matter; else nothing.

        That is for alike pods that ignore each other, will be gone again, and fit more nodes than Volcano scores.
        """
        session, table = self.session, self.session.node_table
        if table.size <= _SAMPLE or not session.is_passing or not session.is_passing(self.gang):
            return []
        if len(shapes := session.shapes(tasks)) != 1 or constraints(session, self.gang, tasks):
            return []
        wants = next(iter(shapes)).wants(self.lifted)
        roomy = table.fitting(wants, table.idle, table.fitting(wants, table.future, within))
        nodes = self.open_to(tasks[0], roomy).nonzero()[0]
        return nodes[: len(tasks)].tolist() if len(nodes) > max(_SAMPLE, len(tasks)) else []

    def open_to(self, task: Task, within: Mask) -> Mask:
        """Those of the nodes that pass every filter but room and cards."""
        session, shape = self.session, self.session.shape(task)
        if shape.faults and FAULTS not in self.lifted:
            return session.node_table.nowhere
        within = within & shape.eligible(self.lifted)
        if session.reserved:
            within = session.reserved.open_to(self.gang, task.pod, within)
        for name in session.inter_pod.constraints(task.pod):
            if name not in self.lifted:
                within = within & session.inter_pod.passing(name, task.pod, shape, self.lifted)
        return within

    def best_first(self, task: Task, nodes: Ints) -> Iterator[int]:
        session, shape = self.session, self.session.shape(task)
        cards = None if CARDS in self.lifted else shape.cards
        if cards:
            nodes = nodes[~np.frombuffer(session.devices.refusing(cards, session.node_table.position), bool)[nodes]]
        for start in range(0, len(nodes), _SAMPLE):
            sample = nodes[start : start + _SAMPLE]
            more = self._nearness(task, sample)
            for node in session.scoring.ranked(task.pod, shape, sample, more, evicting=self.evicting).tolist():
                if not cards or not session.devices.refusal(cards, session.node_table.nodes[node].name):
                    yield node

    def _nearness(self, task: Task, nodes: Ints) -> Floats | float:
        network, gang = self.session.network, self.gang
        plugin = self.session.config.plugin("network-topology-aware", "enableNodeOrder") if network.tiers else None
        if not plugin or len(nodes) < 2:
            return 0.0
        topology, members = (
            (task.part.topology, task.part.tasks) if task.part else (gang.group.spec.network_topology, gang.tasks)
        )
        siblings = [each.node for each in members if each.node != NOWHERE] if topology else None
        return 100 * plugin.number("weight", 1) * network.liking(task.request, siblings, len(members), nodes)

    def is_allocatable(self, request: Amounts) -> bool:
        queue_state, queues = self.gang.queue_state, self.session.queues
        if not self.queue:
            return True
        return queue_state is not None and not next(queues.allocation(queue_state, request), None)

    def _outcome(self, part: SubGroup | None, left: Collection[Task]) -> int:
        gang = self.gang
        if part and self.whole:
            return (
                NOW if part.occupied >= part.minimum else SOON if part.occupied + part.pipelined >= part.minimum else NO
            )
        if self.every_pod:
            return NO if left or gang.states[PENDING] + gang.states[UNBORN] else SOON if gang.pipelined else NOW
        if not self.whole or gang.is_ready():
            return NOW
        return SOON if self.partly or gang.is_ready(pipelined=True) else NO

    def _fill(self, left: deque[Task], within: Mask, part: SubGroup | None) -> None:
        gang, failed = self.gang, set[str | Shape]()
        caches = self.session.config.action_arguments.get("allocate", {}).get("predicateErrorCacheEnable") is not False
        goes_on = self.session.scheduler.has("tries-other-roles")
        left_to = dict[str, Mask]() if caches or not goes_on else None
        anywhere = self._any_nodes(left, within)
        while left and not self.session.is_late:
            task = left.popleft()
            kin = task.role or (None if self.session.inter_pod.constraints(task.pod) else self.session.shape(task))
            if kin in failed or not self.is_allocatable(task.request):
                continue
            if self._bind(task, BOUND, anywhere.pop()) if anywhere else self.put(task, within, left_to):
                if self._outcome(part, left) == NOW:
                    return
            elif not goes_on or gang.minimum == len(gang.tasks) or (part and part.minimum >= len(part.tasks)):
                return
            elif kin:
                failed.add(kin)

    def _fill_parts(self, left: deque[Task], within: Mask) -> None:
        """Sub-groups go one by one, each all or nothing, those that the gang cannot do without first."""
        waiting = by_part(self.gang, left)
        left.clear()
        for part, tasks in waiting.items():
            while tasks and not (self.done and not self.every_pod and self._outcome(None, ()) == NOW):
                before, needs = len(self.done), self._unplaced_demand(part.tasks) if part.topology else {}
                missing = (part.minimum - part.occupied - part.pipelined) * self.whole
                for domain in self._domains(part.topology, within, part.tasks, needs, tasks, missing):
                    rest = deque(tasks)
                    self._fill(rest, domain, part)
                    if len(self.done) > before and self._outcome(part, rest):
                        tasks = rest
                        break
                    self.undo(before)
                else:
                    tasks.clear()
            left.extend(tasks)

    def _unplaced_demand(self, members: Sequence[Task]) -> Amounts:
        """A HyperNode is passed over unless it has room for every pod that waits, the surplus too."""
        states = (PENDING, UNBORN) if self.trial else (PENDING,)
        return gangs.demand(task for task in members if task.state in states)

    def _domains(
        self,
        topology: NetworkTopology | None,
        within: Mask,
        members: Sequence[Task],
        needs: Amounts,
        waiting: Collection[Task],
        missing: int,
    ) -> Iterator[Mask]:
        """The sets of nodes to try. Those that could not take `missing` of the waiting pods are left out."""
        session, node_table = self.session, self.session.node_table
        highest = session.network.highest_tier(topology) if topology and TOPOLOGY not in self.lifted else None
        if highest is None:
            return iter([within])
        slots = np.zeros(node_table.size, np.int64)
        for shape in set(map(session.shape, waiting)):
            wants, nodes = shape.wants(self.lifted), shape.eligible(self.lifted) & within
            slots[node_table.fitting(wants, node_table.future, nodes)] += node_table.slots(
                wants, node_table.future, nodes
            )
        needs = needs if session.scheduler.has("hypernodes-filtered-by-resources") else {}
        return session.network.domains(
            highest, within, gangs.placed_on(members), needs, room=self.opening, slots=(slots, max(missing, 1))
        )

    def _is_hopeless(self, waiting: Collection[Task], missing: int) -> bool:
        """A quick, sure no: the queue or the nodes lack room for so many pods even if they did not compete."""
        if missing <= 0:
            return False
        self.lacks_room = self.room_for(waiting, self.session.node_table.future) < missing
        return self.lacks_room or (missing == len(waiting) and not self.is_allocatable(gangs.demand(waiting)))

    def room_for(self, tasks: Iterable[Task], room: Ints) -> int:
        """At most how many of the tasks the room takes, each kind of pod having it all to itself."""
        node_table, kinds = self.session.node_table, self.session.shapes(tasks)
        return sum(node_table.takes(s.wants(self.lifted), room, s.eligible(self.lifted), n) for s, n in kinds.items())


def holds_any_part(session: Session, gang: Gang) -> bool:
    """Whether the gang keeps what it was given until the cycle ends, though that is less than its minimum."""
    for tier in session.pipelining:
        if "gang" in tier:
            return False
        if tier and sla.deadline(session, gang) <= session.now:
            return True
    return True


def by_part(gang: Gang, tasks: Iterable[Task]) -> dict[SubGroup, deque[Task]]:
    """The tasks of each sub-group that has any, in the order that sub-groups are tried."""
    waiting = {part: deque[Task]() for part in gang.parts_in_order()}
    for task in tasks:
        if task.part:
            waiting[task.part].append(task)
    return {part: tasks for part, tasks in waiting.items() if tasks}


def unplaced(session: Session, gang: Gang) -> list[Task]:
    return order.tasks(session, gang.having(PENDING, UNBORN))


def needed(session: Session, gang: Gang, waiting: list[Task] | None = None) -> list[Task]:
    waiting = unplaced(session, gang) if waiting is None else waiting
    if gang.has_started or len(waiting) + gang.bound <= gang.minimum:
        return waiting
    if gang.policies:
        waiting = [task for tasks in by_part(gang, waiting).values() for task in tasks]
    have = Counter(task.role for task in gang.having(*gangs.ALLOCATED, gangs.SUCCEEDED))
    chosen, spare = list[Task](), list[Task]()
    for task in waiting:
        have[task.role] += 1
        (chosen if have[task.role] <= gang.role_minimums.get(task.role, 0) else spare).append(task)
    return order.tasks(session, chosen + spare[: max(max(gang.minimum, 1) - gang.bound - len(chosen), 0)])


def constraints(session: Session, gang: Gang, tasks: Sequence[Task]) -> set[str]:
    """The filters that tie these tasks to other pods, to single cards or to the network."""
    found = {name for task in tasks for name in session.constraints(task)}
    found |= {CARDS} if any(session.shape(task).cards for task in tasks) else set()
    return found | ({TOPOLOGY} if gang.has_topology else set())


def fits(session: Session, gang: Gang, lifted: Collection[str] = (), *, queue: bool = False) -> int:
    """NO, SOON or NOW for the gang's minimum on the nodes as they are, had it all its pods. Nothing is left changed."""
    waiting, node_table = unplaced(session, gang), session.node_table
    attempt = Placement(session, gang, lifted=lifted, trial=True, queue=queue)
    shapes = set(map(session.shape, waiting))
    if len(shapes) == 1 and not gang.policies and constraints(session, gang, waiting) <= attempt.lifted:
        # Alike pods that ignore each other cannot be placed badly, so counting the room is enough.
        shape, count = shapes.pop(), len(tasks := needed(session, gang, waiting))
        if (shape.faults and FAULTS not in lifted) or (queue and not attempt.is_allocatable(gangs.demand(tasks))):
            return NO
        for outcome, room in ((NOW, node_table.idle), (SOON, node_table.future)):
            if node_table.takes(shape.wants(attempt.lifted), room, shape.eligible(attempt.lifted), count) == count:
                return outcome
        return NO
    # Pending pods with no requests count as occupied, but here they too must find nodes.
    mark = session.mark()
    for task in waiting:
        if task.state == PENDING and task.is_best_effort:
            session.move(task, UNBORN)
    outcome = attempt.place(deque(waiting))
    session.rollback(mark)
    return outcome

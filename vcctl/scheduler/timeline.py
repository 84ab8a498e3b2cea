"""The look-ahead with a clock: jobs end one after another, and each waiting gang starts at some time."""

import heapq
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence

from msgspec import Struct

from vcctl.objects import quantity
from vcctl.objects.quantity import Amounts
from vcctl.scheduler import lookahead
from vcctl.scheduler.api.gangs import ALLOCATED, NOWHERE, RELEASING, Gang, Task
from vcctl.scheduler.api.queues import QueueState
from vcctl.scheduler.backlog import Backlog
from vcctl.scheduler.controllers import operators
from vcctl.scheduler.framework.session import Session

MOST_NAMED = 20
_STEPS_OF_AN_END = 4


class Ending(Struct, eq=False):
    """A gang that ends as a whole, or one pod."""

    task: Task
    """One of its pods."""
    seconds: float
    """From now. Infinite if that is not known."""
    is_whole: bool
    held: dict[int, Amounts] = {}
    """By node, once it has ended."""


class Start(Struct):
    seconds: float
    after: list[Ending]
    """What must end first, the earliest first."""


def run(session: Session, wanted: Collection[Gang], time_left: Callable[[Task], float]) -> dict[Gang, Start]:
    """When each of the gangs starts, as far as the session's steps reach.

    `time_left` is asked about one pod of each job. Jobs for which it is infinite end last, the oldest first.
    """
    return _Timeline(session, time_left).run(set(wanted))


class _Timeline:
    def __init__(self, session: Session, time_left: Callable[[Task], float]) -> None:
        self._session, self._time_left, self._seconds, self._count = session, time_left, 0.0, itertools.count()
        self._coming: list[tuple[float, str, int, Ending]] = []
        self._running = set[Gang]()
        self._on_node: dict[int, list[Ending]] = {}
        self._in_queue: dict[QueueState | None, list[Ending]] = {}

    def run(self, awaited: set[Gang]) -> dict[Gang, Start]:
        session, starts, ended = self._session, dict[Gang, Start](), 0
        leaving = (task for gang in session.active_gangs for task in gang.having(RELEASING))
        for task in itertools.chain(session.ungrouped_tasks, leaving):
            self._expect(task, is_whole=False)
        self._note_started(session.gangs.values())
        backlog, began = Backlog(session), session.now
        # Where the steps do not allow a round for each job, later rounds take more and more jobs at once.
        rounds = max(session.steps_left / (5 * len(session.active_gangs) + 100), 2)
        growth = (len(self._coming) + len(session.active_gangs)) ** (1 / rounds) - 1
        while awaited and (batch := self._end_next(max(int(ended * growth), 1))):
            ended += len(batch)
            session.now = began + self._seconds if self._seconds < math.inf else session.now
            backlog.settle()
            if session.timed_out:
                break
            for gang in awaited.intersection(self._note_started(session.active_gangs)):
                starts[gang] = Start(self._seconds, self._awaited_by(gang, batch))
                awaited.remove(gang)
        return starts

    def _note_started(self, gangs: Collection[Gang]) -> list[Gang]:
        running, snapshot = self._running, self._session.snapshot
        started = [g for g in gangs if g not in running and (g.simply_runs or lookahead.can_end(snapshot, g))]
        for gang in started:
            running.add(gang)
            self._expect(next((t for t in gang.tasks if t.state in ALLOCATED), gang.tasks[0]), is_whole=True)
        return started

    def _expect(self, task: Task, *, is_whole: bool) -> None:
        seconds = self._seconds + self._time_left(task) if task.node != NOWHERE else self._seconds
        age = task.pod.status.start_time or "z"
        heapq.heappush(self._coming, (seconds, age, next(self._count), Ending(task, seconds, is_whole)))

    def _end_next(self, count: int) -> list[Ending]:
        """So many, and any that end at the same time. Those with a known time do not go with the others."""
        session, batch = self._session, list[Ending]()
        while self._coming:
            seconds, _, _, ending = self._coming[0]
            is_due = len(batch) < count if seconds == self._seconds == math.inf else seconds == self._seconds
            if batch and not (is_due or (len(batch) < count and seconds < math.inf)):
                break
            heapq.heappop(self._coming)
            if ending.task.state == RELEASING or not operators.never_ends(session.snapshot, ending.task.pod):
                self._end(ending)
                self._seconds = seconds
                batch.append(ending)
        return batch

    def _end(self, ending: Ending) -> None:
        session, gang = self._session, ending.task.gang
        for task in gang.tasks if gang and ending.is_whole else [ending.task]:
            session.steps_left -= _STEPS_OF_AN_END
            if task.node != NOWHERE:
                quantity.add(ending.held.setdefault(task.node, {}), task.request)
        for node in ending.held:
            self._on_node.setdefault(node, []).append(ending)
        if gang and ending.is_whole:
            self._in_queue.setdefault(gang.queue_state, []).append(ending)
            session.remove(gang)
        elif ending.held:
            session.discard(ending.task)
            if gang and gang.key in session.gangs:
                session.changed[gang] = None

    def _awaited_by(self, gang: Gang, last: Sequence[Ending]) -> list[Ending]:
        """Those that could not run beside the gang, on its nodes or in its queue. Else the last ones let it in."""
        found = dict.fromkeys([*self._displaced(gang), *self._over_capability(gang)])
        if found.keys().isdisjoint(last):
            found |= dict.fromkeys(ending for ending in last[-MOST_NAMED:] if ending.held)
        return sorted(found, key=lambda ending: (ending.seconds, ending.task.pod.key))[-MOST_NAMED:]

    def _displaced(self, gang: Gang) -> Iterator[Ending]:
        table = self._session.node_table
        for node in {task.node for task in gang.having(*ALLOCATED)}:
            spare = dict(zip(table.resources, table.idle[:, node].tolist(), strict=True))
            for ending in self._on_node.get(node, [])[: -MOST_NAMED - 1 : -1]:
                if quantity.excess(ending.held[node], spare).keys() & gang.allocated.keys():
                    yield ending
                else:
                    quantity.add(spare, ending.held[node], -1)

    def _over_capability(self, gang: Gang) -> Iterator[Ending]:
        beside: Amounts = {}
        limits = gang.queue_state.queue.capability if gang.queue_state else {}
        for ending in self._in_queue.get(gang.queue_state, [])[: -MOST_NAMED - 1 : -1] if limits else ():
            asked = quantity.total([beside, *ending.held.values()])
            used = gang.queue_state.allocated if gang.queue_state else {}
            if any(r in gang.allocated and used.get(r, 0) + asked.get(r, 0) > most for r, most in limits.items()):
                yield ending
            else:
                beside = asked

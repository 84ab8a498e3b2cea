"""Second looks at a gang after the look-ahead, which has played only one of the orders in which things can happen.

Each question is about the cluster as the look-ahead leaves it, and changes nothing.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import islice, permutations

from vcctl.scheduler import cycles, variations
from vcctl.scheduler.actions import allocate, placement
from vcctl.scheduler.api import filters
from vcctl.scheduler.api.filters import AFFINITY, ANTI_AFFINITY, SPREAD
from vcctl.scheduler.api.gangs import ALLOCATED, GONE, PENDING, RUNNING, UNBORN, Gang, Task
from vcctl.scheduler.framework import order
from vcctl.scheduler.framework.session import Session

_ORDERS, _DRAWS, _LONE_PARTNERS = 6, 2, 3
_AMONG_EQUALS = 1e-6
"""Points that settle only ties."""
_RELATIONS = {AFFINITY, ANTI_AFFINITY, SPREAD}


class Hindsight:
    def __init__(self, session: Session, wanted: Collection[Gang]) -> None:
        """With the model at rest, before the look-ahead."""
        self._session = session
        self.started: set[Gang] = set()
        self.after_hung: set[Gang] = set()
        """Those that started only once work had ended whose pods do not start."""
        self.ran: dict[Task, int] = {}
        """The node of each pod that has ended."""
        self.unadmitted = [gang for gang in session.active_gangs if gang.phase == "Pending"]
        lines = order.lines(session, (gang for gang in session.active_gangs if not gang.has_started))
        self.place = {gang: position for line in lines.values() for position, gang in enumerate(line)}
        """In its queue, of each gang that has not started."""
        self._unplaced = {gang: gang.having(PENDING, UNBORN) for gang in wanted if not gang.bound}

    def takers(self) -> list[Gang]:
        """Gangs that the model has given nodes for good: services, and gangs that got only some of their minimum."""
        left = (gang for gang in self._session.active_gangs if gang in self.place)
        return [gang for gang in left if _newly_placed(gang)]

    @contextmanager
    def without(self, takers: Collection[Gang]) -> Iterator[None]:
        """As if these had not had their turn yet."""
        session, undo = self._session, cycles.checkpoint(self._session)
        for gang in takers:
            for task in _newly_placed(gang):
                session.move(task, GONE)
            session.set_phase(gang, "Pending")
            session.recharge(gang)
        session.queues.refresh()
        try:
            yield
        finally:
            undo()

    def is_tried(self, gang: Gang) -> bool:
        """Whether only resources and nodes stand between it and a start."""
        session = self._session
        if allocate.is_barred(session, gang) or not (needed := placement.needed(session, gang)):
            return False
        return len(needed) + gang.bound >= gang.minimum and not any(map(session.is_gated, needed))

    def fits(self, gang: Gang) -> bool:
        """As the model places it. A queue's share follows its pods, so that counts only once they exist."""
        return bool(placement.fits(self._session, gang, queue=not gang.states[UNBORN]))

    def fits_by_luck(self, gang: Gang) -> bool:
        """With its new pods in another order, or other nodes chosen."""
        return self._is_delicate(gang) and any(self._by_order(gang))

    def fits_beside_others(self, gang: Gang) -> bool:
        """While pods still run that its pod affinity asks for."""
        session, by_node = self._session, dict[int, Task]()
        if not (partners := self._partners(gang)) or not placement.fits(session, gang, [AFFINITY]):
            return False
        for task in partners:
            by_node.setdefault(self.ran[task], task)
        spread = list(by_node.values())
        return any(self._fits_beside(gang, some) for some in (spread, *([task] for task in spread[:_LONE_PARTNERS])))

    def needs_luck(self, gang: Gang) -> bool:
        """For a gang that has run and ended: whether its pods' relations or order can keep it off free nodes."""
        session, tasks = self._session, self._unplaced.get(gang, [])
        if gang.key in session.gangs:
            return False
        has_ties = bool(order.ties(session, tasks))
        if not (has_ties or any(t.pod.spec.affinity or filters.spreads(t.pod) for t in tasks)):
            return False
        mark = session.mark()
        for task in tasks:
            session.move(task, UNBORN)
        is_related = not _RELATIONS.isdisjoint(placement.constraints(session, gang, tasks))
        by_order = self._by_order(gang, is_lucky=False) if is_related or has_ties else [True]
        needs = not all(by_order) and (any(by_order) or bool(placement.fits(session, gang, _RELATIONS)))
        session.rollback(mark)
        return needs

    def _is_delicate(self, gang: Gang) -> bool:
        """Alike pods that ignore each other cannot be placed badly."""
        session, waiting = self._session, gang.having(PENDING, UNBORN)
        return len(session.shapes(waiting)) > 1 or bool(placement.constraints(session, gang, waiting))

    def _by_order(self, gang: Gang, *, is_lucky: bool = True) -> list[bool]:
        """Whether it fits, for each order of the pods that Volcano will tell apart only by their UIDs.

        The scheduler draws among equal nodes again in each cycle. With luck, other jobs change the scores too.
        """
        session, found, mark = self._session, list[bool](), self._session.mark()
        tasks = order.tasks(session, gang.having(PENDING, UNBORN))
        new = [task for task in tasks if order.is_drawn(session, task)] if len(tasks) > 1 else []
        points = variations.POINTS if is_lucky and self.ran else _AMONG_EQUALS
        for roles in islice(permutations(dict.fromkeys(task.role for task in new)), _ORDERS):
            for task in new:
                session.assign(task, "turn", (*task.turn[:-1], f"{roles.index(task.role):04}{task.pod.name}"))
            fits = False
            for noise in (None, *(points * variations.noise(session, draw) for draw in range(_DRAWS))):
                session.assign(session.scoring, "noise", noise)
                if fits := bool(placement.fits(session, gang, queue=is_lucky and not gang.states[UNBORN])):
                    break
            found.append(fits)
        session.rollback(mark)
        return found

    def _fits_beside(self, gang: Gang, partners: Sequence[Task]) -> bool:
        session, mark = self._session, self._session.mark()
        for task in partners:
            session.move(task, RUNNING, self.ran[task])
        fits = bool(placement.fits(session, gang))
        session.rollback(mark)
        return fits

    def _partners(self, gang: Gang) -> list[Task]:
        drawn = (task.pod for task in gang.having(PENDING, UNBORN) if filters.attractions(task.pod))
        return [
            task
            for peers in dict.fromkeys(map(self._session.inter_pod.peers, drawn))
            for label in peers.anchors[0]
            for task in (self._ran_by_label.get(label, ()) if label[0] else self.ran)
            if peers.includes(task.pod)
        ]

    @cached_property
    def _ran_by_label(self) -> dict[tuple[str, str], list[Task]]:
        found: dict[tuple[str, str], list[Task]] = {}
        for task in self.ran:
            for label in task.pod.labels.items():
                found.setdefault(label, []).append(task)
        return found


def _newly_placed(gang: Gang) -> list[Task]:
    return [task for task in gang.having(*ALLOCATED) if not task.pod.node]

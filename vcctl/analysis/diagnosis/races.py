"""Verdicts of the look-ahead that another order of events would change.

The look-ahead ends all running jobs at once. In a cluster they end one by one, and another gang may then be the first.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from vcctl import sentences
from vcctl.analysis import words
from vcctl.objects import ownership, quantity
from vcctl.scheduler.api import gangs
from vcctl.scheduler.api.gangs import Gang
from vcctl.scheduler.api.queues import Shortage
from vcctl.scheduler.hindsight import Hindsight
from vcctl.scheduler.simulation import Simulation
from vcctl.sentences import Text

BY_LUCK = "Whether it fits depends on the order in which Volcano takes its pods, and on the nodes that it chooses."
_BY_ORDER = " That depends on which jobs end first."
BESIDE_OTHERS = "It fits only while the pods that its pod affinity names still run." + _BY_ORDER


class Races:
    """For a simulation that has looked ahead."""

    def __init__(self, simulation: Simulation, hindsight: Hindsight) -> None:
        self._simulation, self._hindsight, self._gates = simulation, hindsight, simulation.gates()
        self._unadmitted = set(hindsight.unadmitted)
        self._late = [g for g in hindsight.unadmitted if g.phase == "Inqueue" and g.needs and g.key in simulation.gangs]
        """Admitted in the look-ahead, and never started."""

    def doubts(self, blocked: Collection[Gang]) -> Iterator[tuple[Gang, Text]]:
        hindsight, left = self._hindsight, list[Gang]()
        for gang in blocked:
            if gang in hindsight.started:
                note = self._won_admission(gang) or (BY_LUCK if hindsight.needs_luck(gang) else "")
            elif gang.key in self._simulation.gangs and not gang.has_started and hindsight.is_tried(gang):
                note = self._lost_admission(gang) if gang.phase == "Pending" else self._unplaced(gang)
                left += [] if note else [gang]
            else:
                continue
            if note:
                yield gang, note
        yield from self._lost_room(left)

    def _unplaced(self, gang: Gang) -> str:
        if self._hindsight.fits(gang):
            return ""
        if self._hindsight.fits_beside_others(gang):
            return BESIDE_OTHERS
        return BY_LUCK if self._hindsight.fits_by_luck(gang) else ""

    def _lost_admission(self, gang: Gang) -> Text:
        if not (shortages := self._shortages(gang)) or any(each.gap > each.reserved for each in shortages):
            return ""
        rivals = [g for g in self._reserving(shortages) if not self._is_always_first(g, gang)]
        if any(sum(_reserved(g, s) for g in rivals) < s.gap for s in shortages):
            return ""
        return self._before(rivals) if self._hindsight.fits(gang) or self._unplaced(gang) else ""

    def _won_admission(self, gang: Gang) -> Text:
        """A gate ends up shut by gangs that may get through it first. What room they leave is chance too."""
        if gang.key in self._simulation.gangs or gang not in self._unadmitted or not self._late:
            return ""
        shut = (s for s in self._shut if self._gates.asked(gang) and _reserved(gang, s))
        if not (shortages := [*self._shortages(gang), *shut]):
            return ""
        rivals, behind = list[Gang](), list[Gang]()
        for other in self._reserving(shortages):
            (behind if self._is_always_first(gang, other) else rivals).append(other)
        is_shut = any(sum(_reserved(g, s) for g in behind) < s.gap for s in shortages)
        return self._before(rivals) if rivals and is_shut else ""

    @cached_property
    def _shut(self) -> list[Shortage]:
        """For each limit at which reservations alone keep a gang out, the smallest such gap."""
        left = (gang for gang in self._hindsight.unadmitted if gang.phase == "Pending")
        found = (s for gang in left for s in self._shortages(gang) if s.gap <= s.reserved)
        return list({(s.gate, s.queue_state, s.resource): s for s in sorted(found, key=lambda s: -s.gap)}.values())

    def _lost_room(self, left: Sequence[Gang]) -> list[tuple[Gang, Text]]:
        """Those that would start but for gangs that the model placed first, and that never end."""
        if not left or not (takers := self._hindsight.takers()):
            return []
        taken, found = set(takers), list[tuple[Gang, Text]]()
        rivals = {
            gang: [g for g in takers if not (g.has_started and self._is_always_first(g, gang) and _is_within(g, gang))]
            for gang in left
            if gang not in taken and not self._could_start(gang)
        }
        with self._hindsight.without(takers):
            self._gates = self._simulation.gates()
            for gang, others in rivals.items():
                if others and self._could_start(gang):
                    said = "It starts only if it is placed before " + self._named(others)
                    found.append((gang, said + ", which would keep its resources for good." + _BY_ORDER))
        return found

    def _could_start(self, gang: Gang) -> bool:
        if gang.phase == "Pending" and (self._gates.is_shut_out(gang) or any(self._gates.shortages(gang))):
            return False
        return self._hindsight.fits(gang)

    def _shortages(self, gang: Gang) -> list[Shortage]:
        is_open = self._late and gang in self._unadmitted and not self._gates.is_shut_out(gang)
        return list(self._gates.shortages(gang)) if is_open else []

    def _reserving(self, shortages: Sequence[Shortage]) -> Iterator[Gang]:
        return (gang for gang in self._late if any(_reserved(gang, each) for each in shortages))

    def _is_always_first(self, gang: Gang, other: Gang) -> bool:
        """Whenever there is room for the other, there is room for this one, and it is asked first."""
        place = self._hindsight.place
        is_ahead = gang.queue == other.queue and gang in place and other in place and place[gang] < place[other]
        return is_ahead and not quantity.excess(gang.needs or {}, other.needs or {})

    def _before(self, rivals: Sequence[Gang]) -> Text:
        said = "It starts only if it is admitted before " + self._named(rivals)
        return said + ", which would reserve its resources and never run." + _BY_ORDER

    def _named(self, rivals: Sequence[Gang]) -> Text:
        snapshot = self._simulation.snapshot
        names = (sentences.work(ownership.label_of(snapshot, g.group), g.key[0], g.queue) for g in rivals[:3])
        return words.several(names, total=len(rivals))


def _is_within(taker: Gang, gang: Gang) -> bool:
    return not quantity.excess(taker.allocated, gangs.demand(gang.tasks))


def _reserved(rival: Gang, shortage: Shortage) -> int:
    by_queue = rival.queue_state is not None and shortage.queue_state in rival.queue_state.chain
    return (rival.needs or {}).get(shortage.resource, 0) if by_queue or shortage.gate == "overcommit" else 0

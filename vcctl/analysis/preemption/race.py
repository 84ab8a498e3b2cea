"""Freed room belongs to nobody. This plays the race for it, to find the gentlest holds with which the gang wins."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from vcctl.analysis.eviction import plans, work
from vcctl.analysis.eviction.plans import Victim
from vcctl.analysis.eviction.protection import Rules
from vcctl.analysis.preemption import choices
from vcctl.analysis.preemption.choices import Choice
from vcctl.analysis.preemption.room import Room
from vcctl.objects.holds import Hold
from vcctl.objects.volcano import PODGROUP
from vcctl.scheduler import enqueue
from vcctl.scheduler.gangs import ALLOCATED, PENDING, UNBORN, Gang, Task

_ROUNDS = 3
"""Of holding the waiting gangs that took the room, before all that may be held are."""


class Tactic(Struct):
    victims: Sequence[Victim]
    rivals: Sequence[Gang] = ()
    """Waiting gangs that are held."""


class Race:
    def __init__(self, room: Room, rules: Rules) -> None:
        self._room, self._stage, self._gang, self._rules = room, room.stage, room.gang, rules
        self._session = session = room.session
        self.winners: list[Gang] = []
        """Who took the room in the last race that the gang lost."""
        waiting = (gang for gang in session.gangs.values() if gang is not self._gang and _only_waits(gang))
        self.holdable: Mapping[Gang, Hold] = {gang: hold for gang in waiting if (hold := self._free_hold(gang))}
        """The waiting gangs that the gang outranks and that lose nothing by being held."""
        with self._stage.supposing():
            self._stage.admit(self._gang)
            self.has_pods = self._gang.is_valid
            """Whether its pods can exist before anything goes."""
        # A Job whose pods are refused again and again is terminated, so it is admitted only if they will not be.
        self.admits = self.has_pods and self._gang.phase == "Pending"

    def gentlest(self, chosen: Sequence[Choice]) -> Tactic | None:
        """Evict; else also hold the victims; else also hold the waiting work that would step in."""
        snapshot = self._session.snapshot
        tactic = Tactic(choices.victims(snapshot, chosen))
        if self._wins(chosen, tactic):
            return tactic
        kept = [choices.kept_away(snapshot, one, self._rules) for one in tactic.victims]
        if kept != tactic.victims and self._wins(chosen, tactic := Tactic(kept)):
            return tactic
        for left in reversed(range(_ROUNDS + 1)):
            more = [gang for gang in self.winners if gang in self.holdable and gang not in tactic.rivals]
            rivals = [*tactic.rivals, *more] if more and left else list(self.holdable)
            if len(rivals) == len(tactic.rivals):
                break
            if self._wins(chosen, tactic := Tactic(kept, rivals)):
                return tactic
        return None

    def firmest(self, chosen: Sequence[Choice]) -> Tactic | None:
        """Every hold at once. One race then shows whether these victims can be enough at all."""
        tactic = Tactic(self.kept_away(chosen), list(self.holdable))
        return tactic if self._wins(chosen, tactic) else None

    def kept_away(self, chosen: Sequence[Choice]) -> list[Victim]:
        snapshot = self._session.snapshot
        return [choices.kept_away(snapshot, one, self._rules) for one in choices.victims(snapshot, chosen)]

    def _wins(self, chosen: Sequence[Choice], tactic: Tactic) -> bool:
        self.winners = []
        if any(pod.controller and not pod.group for one in tactic.victims if not one.hold for pod in one.pods):
            return False  # another scheduler would put it back, and that race is not modelled
        if self.admits and not self._is_fair(chosen, tactic):
            return False
        several = len(tactic.victims) > 1
        return self._play(tactic, last=-1) and (not several or self._play(tactic, last=0))

    def _is_fair(self, chosen: Sequence[Choice], tactic: Tactic) -> bool:
        """Whether enqueue would admit the gang itself once the victims are gone."""
        with self._stage.supposing():
            self._room.vacate(chosen)
            for rival in tactic.rivals:
                self._stage.hide(rival)
            gates = enqueue.Gates(self._session)
            fair = not gates.is_shut_out(self._gang) and not next(gates.shortages(self._gang), None)
        self.winners = [] if fair else [gang for gang in self.holdable if gang.phase == "Inqueue"]
        return fair

    def _play(self, tactic: Tactic, *, last: int) -> bool:
        """The pods all begin to leave, then all but one are gone, then that one is. The scheduler runs in between."""
        stage, gang, session = self._stage, self._gang, self._session
        with stage.supposing():
            for rival in tactic.rivals:
                stage.hide(rival)
            if self.admits:
                stage.admit(gang)
            leaving = [task for one in tactic.victims for task in self._terminate(one)]
            before = {each: (each.bound, each.phase) for each in session.gangs.values()}
            evicted, slowest = len(session.evicted), [leaving.pop(last)] if leaving else []
            for gone in ([], leaving, slowest):
                stage.remove(gone)
                stage.settle(until=gang)
            # A start that takes further evictions by the scheduler itself is not the plan that was shown.
            if gang.has_started and not any(each is gang for _, each, _ in session.evicted[evicted:]):
                return True
            placed = [each for each, (bound, _) in before.items() if each.bound > bound]
            admitted = [each for each, (_, phase) in before.items() if (phase, each.phase) == ("Pending", "Inqueue")]
            self.winners = [each for each in placed or admitted if each is not gang]
            return False

    def _terminate(self, one: Victim) -> list[Task]:
        tasks = self._stage.tasks(one.going)
        self._stage.terminate(tasks, replaced=not (one.hold or one.consequence.ends))
        if one.hold:
            own = (self._session.gangs.get(group.key) for group in one.work.groups.values())
            for gang in filter(None, own):
                (self._stage.trim if gang.having(*ALLOCATED) else self._stage.hide)(gang)
        return tasks

    def _free_hold(self, gang: Gang) -> Hold | None:
        snapshot = self._session.snapshot
        if self._room.rights.against(gang.account, gang.priority) or not gang.group.metadata.owner_references:
            return None
        if gang.account is not self._gang.account and self._room.rights.excess:
            return None  # less demand elsewhere would swell a share that its own queue already exceeds
        if not snapshot.get(PODGROUP, gang.group.name, gang.group.namespace):
            return None
        each = work.of(snapshot, gang.group)
        if self._room.is_own(each) or any(pod.node for pod in each.pods):
            return None
        if isinstance(held := plans.held(snapshot, each), str):
            return None
        costs = held.consequence.retries or held.consequence.stops or held.consequence.ends
        return None if costs or plans.objections(snapshot, held, self._rules) else held.hold


def _only_waits(gang: Gang) -> bool:
    asks = gang.states[PENDING] or gang.states[UNBORN] or gang.phase in ("Pending", "Inqueue")
    return bool(asks and gang.account and not gang.bound)

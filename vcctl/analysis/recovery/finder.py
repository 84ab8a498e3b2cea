"""Room for many waiting gangs, with few searches: alike gangs share an answer, and a long line is screened first."""

from collections import Counter

from vcctl.analysis.preemption import effort, joining
from vcctl.analysis.preemption.preemption import Preemption
from vcctl.analysis.recovery import room
from vcctl.analysis.recovery.allowance import Turn
from vcctl.analysis.recovery.cases import Case, Proposal
from vcctl.analysis.recovery.screening import Screening, Verdict
from vcctl.objects.kubernetes.core import QUOTA
from vcctl.scheduler.api.gangs import Gang
from vcctl.scheduler.simulation import Simulation

CAPPED = "it is not ruled out, but the remedies before it reach the cap on actions an hour"
_SOLVER_SECONDS = (3.0, 10.0)
"""As `effort` counts them: to find out whether there is a plan, and to make the one that is carried out."""


class RoomFinder:
    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._screening = simulation, Screening(simulation)
        self._with_quota = {quota.namespace for quota in simulation.snapshot.all(QUOTA)}
        self._plans: dict[object, Preemption | None] = {}
        self._verdicts: dict[object, Verdict] = {}

    def proposal(self, action: str, gang: Gang, case: Case, turn: Turn) -> Proposal:
        reach = room.reach(action, case)
        likeness, most = (action, reach, self._likeness(gang)), case.terms.max_gpu_hours
        if likeness in self._plans and (known := _judged(action, case, self._plans[likeness])).obstacle:
            return known
        if turn.is_long and not reach.any_queue:
            if (likeness, most) not in self._verdicts:
                self._verdicts[likeness, most] = self._screening.verdict(action, gang, most)
            if self._verdicts[likeness, most] == "no-plan":
                return _judged(action, case, None)
            if self._verdicts[likeness, most] == "too-dear":
                return Proposal(
                    action, case, obstacle=f"no plan is within the {most:g} GPU-hours that the policy allows"
                )
        if turn.is_capped:
            return Proposal(action, case, obstacle=CAPPED)
        turn.spend()
        with effort.counted():
            self._plans[likeness] = room.find(action, self._simulation, gang, _SOLVER_SECONDS[turn.is_final], reach)
        return _judged(action, case, self._plans[likeness])

    def _likeness(self, gang: Gang) -> object:
        simulation, space = self._simulation, gang.group.namespace
        if gang.bound or simulation.constraints(gang, gang.tasks) or joining.around(simulation.snapshot, gang.group):
            return gang
        shapes = frozenset(Counter(map(simulation.shape, simulation.needed(gang))).items())
        stated = frozenset((gang.needs or {}).items())
        return gang.queue, gang.priority, gang.phase, shapes, stated, space in self._with_quota and space


def _judged(action: str, case: Case, plan: Preemption | None) -> Proposal:
    return room.proposal(action, case, plan) if plan else Proposal(action, case, obstacle=room.NO_PLAN[action])

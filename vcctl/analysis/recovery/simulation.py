"""The model at rest, with all that is under way played out, on which remedies are tried."""

from collections.abc import Iterable, Sequence

from vcctl.analysis import words
from vcctl.analysis.diagnosis import membership, pending
from vcctl.analysis.failures import avoidance
from vcctl.objects import ownership
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.snapshot import Snapshot
from vcctl.scheduler.api.gangs import Gang
from vcctl.scheduler.installation import Scheduler
from vcctl.scheduler.simulation import Simulation


class RecoverySimulation:
    def __init__(self, snapshot: Snapshot, scheduler: Scheduler) -> None:
        # This is kept for as long as the cluster is quiet; the model's limit on cycles bounds each use.
        self.simulation = simulation = Simulation(snapshot, scheduler, steps=float("inf"))
        for gang in simulation.gangs.values():
            if gang.job and not gang.job.replicas and gang.phase != "Completed":
                self.simulation.hide(gang)  # just scaled to 0, and its controller has yet to catch up
        self.simulation.rest()
        self._waiting = [g for g in simulation.gangs.values() if not g.has_started and pending.is_waiting(g)]
        self._at_the_gate = [
            g for g in self._waiting if g.phase == "Pending" and membership.awaits_its_pods(simulation, g)
        ]

    @property
    def doubt(self) -> str:
        """Why a gang that starts in the model might not in the cluster."""
        timed_out = "The model does not reach a stable state." if self.simulation.timed_out else ""
        said = next(filter(None, (*self.simulation.scheduler.doubts, self.simulation.inter_pod.doubt, timed_out)), "")
        return said and f"the outcome cannot be checked ({said.rstrip('.')})"

    def holds_anything(self, gang: Gang) -> bool:
        charge = self.simulation.charges.get(gang)
        return bool(charge and any((*charge.requested.values(), *charge.reserved.values())))

    def freed_without(self, gangs: Sequence[Gang], *, admitted: bool = False) -> list[Gang]:
        """Who starts once these are gone. With `admitted`, an operator's podgroup counts once it passes enqueue."""
        with self.simulation.supposing():
            for gang in gangs:
                self.simulation.hide(gang)
            self.simulation.rest()
            freed = [gang for gang in self._waiting if self._runs(gang)]
            freed += (gang for gang in self._at_the_gate if admitted and gang.phase == "Inqueue")
            return [gang for gang in freed if gang not in gangs]

    def in_the_way(self, gangs: Sequence[Gang], *, admitted: bool) -> tuple[list[Gang], list[Gang]]:
        """A set of these gangs, none of it needless, without which someone starts; and who that is."""
        needed, freed = list(gangs), self.freed_without(gangs, admitted=admitted)
        step = len(needed) if freed else 0
        while step := step // 2:  # halves are given back first, so a long list takes few tries
            for part in [needed[start : start + step] for start in range(0, len(needed), step)]:
                rest = [gang for gang in needed if gang not in part]
                if rest and (still := self.freed_without(rest, admitted=admitted)):
                    needed, freed = rest, still
        return needed if freed else [], freed

    def starts_afresh(self, gang: Gang, pods: Iterable[Pod], *, whole: bool) -> bool:
        """Whether the gang has its minimum, or if `whole` all its pods, once these have been replaced."""
        evicted = len(self.simulation.evicted)
        with self.simulation.supposing():
            self.simulation.terminate(self.simulation.tasks(pods), replaced=True)
            self.simulation.rest()
            is_short = whole and self.simulation.unplaced(gang)
            return self._runs(gang) and not is_short and len(self.simulation.evicted) == evicted

    def is_placed(self, key: tuple[str, str], *, whole: bool = True) -> bool:
        """Whether all of a gang's pods, or else its minimum, have nodes, and the scheduler evicted nobody for that."""
        gang = self.simulation.gangs.get(key)
        if gang is None or any(beneficiary is gang for _, beneficiary, _ in self.simulation.evicted):
            return False
        return self._runs(gang) and not (whole and self.simulation.unplaced(gang)) and not self.doubt

    def named(self, gangs: Iterable[Gang], namespace: str) -> str:
        """As the people of `namespace` may know them."""
        snapshot = self.simulation.snapshot
        return words.few(
            ownership.label_of(snapshot, each.group) if each.key[0] == namespace else f"work in queue {each.queue}"
            for each in gangs
        )

    def _runs(self, gang: Gang) -> bool:
        is_doubtful = any(task.shape and task.shape.doubt for task in gang.tasks)
        return gang.has_started and not is_doubtful and not avoidance.lands_on_one(self.simulation, gang)

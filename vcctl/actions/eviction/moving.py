"""Carrying out `defrag`: a preemption that also gives each victim its place, and waits until it runs there."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from vcctl import sentences
from vcctl.actions.eviction.holds import Contested
from vcctl.actions.eviction.preemption import EAGER_SECONDS, Attempt
from vcctl.analysis.eviction import levers, work
from vcctl.analysis.eviction.plans import Victim
from vcctl.analysis.eviction.work import Work
from vcctl.analysis.preemption import review
from vcctl.analysis.preemption.preemption import Place
from vcctl.analysis.preemption.review import Review
from vcctl.analysis.words import few
from vcctl.errors import Incomplete, VcctlError
from vcctl.objects import clock, workloads
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import PODGROUP, PodGroup
from vcctl.sources import reading


class Move:
    """One job on its way."""

    def __init__(self, victim: Victim, place: Place) -> None:
        self.victim, self.place, self.name = victim, place, f"{victim.work.label} ({victim.work.namespace})"
        self._old = {pod.uid for pod in victim.work.pods}
        self._wanted = Counter({role: sum(nodes.values()) for role, nodes in place.roles.items()})
        self._ran = Counter(pod.role for pod in victim.going if pod.status.phase == "Running")
        """A pod that could not start before, as for a wrong image, need not now."""
        self.now: Work | None = None
        self.is_placed = self.runs = self.has_ended = self.is_resumed = False
        self.nodes: Sequence[str] = ()

    def see(self, now: Work | None, snapshot: Snapshot) -> None:
        self.now, link = now, self.victim.work.owner
        present = [pod for pod in (now.pods if now else ()) if not pod.is_terminating]
        new = [pod for pod in present if pod.uid not in self._old or self._has_just_succeeded(pod)]
        bound = [pod for pod in new if pod.node and pod.status.phase != "Failed"]
        self.nodes = sorted({pod.node for pod in bound}) or self.nodes
        self.is_placed = self.is_placed or Counter(pod.role for pod in bound) >= self._wanted
        running = Counter(pod.role for pod in bound if pod.status.phase in ("Running", "Succeeded"))
        self.runs = self.runs or (self.is_placed and running >= self._ran)
        if link and link.found and not self.runs and snapshot.sees(link.kind, link.found.namespace):
            owner = snapshot.get(link.kind, link.found.name, link.found.namespace)
            self.has_ended = not owner or owner.uid != link.found.uid or getattr(owner, "is_finished", False)

    def _has_just_succeeded(self, pod: Pod) -> bool:
        """Then it was not evicted, and needs no new node."""
        was_going = any(each.uid == pod.uid and not each.is_finished for each in self.victim.going)
        return was_going and pod.status.phase == "Succeeded"


class Moving(Attempt):
    _has_evicted = _has_woken = _is_placing_over = False

    @cached_property
    def moves(self) -> Mapping[Place, Move]:
        victims = {victim.work: victim for victim in self._plan.victims}
        return {place: Move(victims[place.work], place) for place in self._plan.places if place.work}

    def carry_out(self, timeout: float | None = None) -> None:
        """The holds end once every pod has its node. It returns only when the moved jobs also run."""
        timeout = self._plan.patience if timeout is None else timeout
        deadline = time.monotonic() + timeout
        super().carry_out(timeout)
        if not self._has_evicted:
            return
        self._is_placing_over = True
        self._await(
            self._tell_of_starts,
            deadline,
            lambda: Incomplete(f"{self._names('runs')} did not run again within {clock.age(timeout)}"),
        )
        evicted = (move for move in self.moves.values() if self.eviction.outcome(move.victim).state != "already-gone")
        if ended := [move.name for move in evicted if move.has_ended]:
            raise Incomplete(f"{few(ended)} ended or was deleted, and did not run again")

    @property
    def _is_done(self) -> bool:
        if self._is_placing_over:
            return all(move.runs or move.has_ended for move in self.moves.values())
        return all(map(self._is_filled, self._plan.places)) if self._has_evicted else self.started

    def _is_filled(self, place: Place) -> bool:
        return self.moves[place].is_placed or self.moves[place].has_ended if place.work else self.started

    def _is_due(self, place: Place) -> bool:
        return not self._is_filled(place) and all(map(self._is_filled, place.after))

    def _look(self) -> None:
        if self._plan.target and not self.started:
            super()._look()
        elif not self._is_placing_over:
            self._check_holds()
        if not self.eviction.has_changed_anything:
            return
        self._has_evicted = True
        watched = [
            m for m in self.moves.values() if not (m.has_ended or (m.runs if self._is_placing_over else m.is_placed))
        ]
        for namespace in sorted({move.victim.work.namespace for move in watched}):
            own = [move for move in watched if move.victim.work.namespace == namespace]
            snapshot = self._read(namespace, own)
            subjects: list[Pod | PodGroup] = [*snapshot.all(POD), *snapshot.all(PODGROUP)]
            works = {each.key: each for each in (work.of(snapshot, subject) for subject in subjects)}
            for move in own:
                move.see(works.get(move.victim.work.key), snapshot)
        for move in watched:
            if move.now and self._is_due(move.place) and not self._is_placing_over:
                self._reservation.tolerate(move.now.pods, move.place)

    def _read(self, namespace: str, moves: Sequence[Move]) -> Snapshot:
        owners = {move.victim.work.owner.kind for move in moves if move.victim.work.owner}
        parts = {part for kind in owners if (entry := workloads.of(kind)) for part in entry.parts}
        wants = (
            Want(kind, namespace, required=kind not in parts | {JOB}) for kind in {POD, PODGROUP, JOB, *owners, *parts}
        )
        return reading.with_owners(self._cluster, self._cluster.read(*wants), namespace, everywhere=False)

    def _tolerate(self) -> None:
        for place in self._plan.places:
            if not place.work and self._is_due(place):
                self._reservation.tolerate(self._members, place)

    def _tend(self) -> bool:
        if self._unsecured:
            self._reservation.secure(self._unsecured)
            self._unsecured = []
        are_gone = self.eviction.poll()
        for move in self.moves.values():
            self._bring_back(move)
        if are_gone and not self._has_woken:
            self._has_woken = True
            self.eviction.wake_restarted()
        is_due = any(self._is_due(place) for place in self._plan.places if not place.work)
        if is_due and not self._reservation.is_admitted and (self._plan.has_pods or are_gone):
            self._reservation.admit()
            self._eager_until = time.monotonic() + EAGER_SECONDS
        if not self._is_eager():
            if are_gone and (waiting := self._names("is_placed")):
                self._progress(f"Waiting for {waiting} to be placed again.")
            else:
                self._show_progress()
            if time.monotonic() > self._next_review:
                self._review(confined=False)
        return False

    def _bring_back(self, move: Move) -> None:
        """Resume it once its old pods are gone, and let it past enqueue, where other jobs may be ahead of it."""
        hold = move.victim.hold
        if hold and not move.is_resumed:
            move.is_resumed = self.eviction.outcome(move.victim).state == "evicted" and self._run.lift_early(hold)
        elif move.now and self._is_due(move.place):
            for group in move.now.groups.values():
                if group.status.phase in ("", "Pending") and not group.is_terminating:
                    with suppress(Contested):  # it has changed since, and the next round looks again
                        self._run.place(levers.admit(group))

    def _examine(self, snapshot: Snapshot, *, confined: bool) -> Review:
        if confined:
            return super()._examine(snapshot, confined=True)
        due = [place for place in self._plan.places if self._is_due(place)]
        return review.while_moving(snapshot, self._plan, self._run.id, due)

    def _tell_of_starts(self) -> bool:
        self._progress(f"Waiting for the new pods of {self._names('runs')} to run.")
        return False

    def _names(self, state: str) -> str:
        """Of the jobs that have not reached that state."""
        return few(move.name for move in self.moves.values() if not (getattr(move, state) or move.has_ended))

    def _late(self, timeout: str) -> VcctlError:
        if not (waiting := [move.victim.work for move in self.moves.values() if not self._is_filled(move.place)]):
            return super()._late(timeout)
        diagnose = sentences.vcctl("diagnose", "pending", waiting[0].label, "-n", waiting[0].namespace)
        message = f"{self._names('is_placed')} was not placed again within {timeout}"
        return VcctlError(message, hint="`" + diagnose + "` says why.")

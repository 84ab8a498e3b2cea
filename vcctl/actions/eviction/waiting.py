"""Carrying out `reserve`: a preemption whose victims are never evicted, and so one that may last for hours."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from vcctl import sentences
from vcctl.actions.eviction import evictor
from vcctl.actions.eviction.holds import Contested
from vcctl.actions.eviction.preemption import EAGER_SECONDS, Attempt, Lost
from vcctl.analysis.preemption.review import Review
from vcctl.analysis.words import count, few
from vcctl.errors import Refused, VcctlError
from vcctl.objects.kubernetes.pods import Pod

_LONGEST_PAUSE, _LONGEST_REVIEW_PAUSE = 5.0, 60.0


class WaitedInVain(Refused):
    """The time ran out while the jobs still ran."""


class Waiting(Attempt):
    _repeat_seconds = 600.0
    _awaited: Sequence[Pod] | None = ()
    """The pods that have yet to end. None once the target has room."""
    _delayed = ""

    @cached_property
    def _began(self) -> float:
        return time.monotonic()

    def _pause(self) -> float:
        """The longer it has waited, the less often it asks."""
        is_over = self._awaited is None
        return max(super()._pause(), 0.0 if is_over else min((time.monotonic() - self._began) / 60, _LONGEST_PAUSE))

    def _tend(self) -> bool:
        if self._is_eager():
            return False
        if self._have_ended() or time.monotonic() > self._next_review:
            self._review(confined=False)
        if self._awaited:
            self.on_waiting()
            labels = few(self._labels(self._awaited))
            self._progress(f"Waiting for {labels} to end: {count(len(self._awaited), 'pod')} on the reserved nodes.")
        elif not self.started:
            self._show_progress()
        return False

    def _have_ended(self) -> bool:
        """Whether the last of them has just ended. It asks after one pod at a time."""
        had_some = bool(self._awaited)
        while self._awaited and not ((now := evictor.current(self._cluster, self._awaited[0])) and now.holds_room):
            self._awaited = self._awaited[1:]
        return had_some and not self._awaited

    def _follow(self, result: Review, *, confined: bool) -> None:
        """A job of higher priority is given until the next review to find other nodes."""
        if result.delayed and result.delayed == self._delayed:
            raise Lost(f"the reservation for {self._plan.target} would delay {result.delayed}, of higher priority")
        self._awaited, self._delayed = result.awaited, result.delayed
        if self._awaited and not self._delayed:
            patience = min((time.monotonic() - self._began) / 4, _LONGEST_REVIEW_PAUSE)
            self._next_review = max(self._next_review, time.monotonic() + patience)
        if self._awaited is None or not self._reservation.secures_late:
            with suppress(Contested):  # another command has the queue; the next review tries again
                self._reservation.secure(result.queues)
        if self._awaited is None and not self._reservation.is_admitted:
            self._reservation.admit()
            self._eager_until = time.monotonic() + EAGER_SECONDS

    def _labels(self, pods: Sequence[Pod]) -> list[str]:
        assert self._plan.wait
        known = {pod.uid: each.work.label for each in self._plan.wait.awaited for pod in each.pods}
        return [known.get(pod.uid, f"pod/{pod.name}") for pod in pods]

    def _late(self, timeout: str) -> VcctlError:
        if not self._awaited:
            return super()._late(timeout)
        target, running = self._plan.target, few(self._labels(self._awaited))
        preempt = sentences.vcctl("preempt", target, "-n", self._plan.group.namespace, "--dry-run")
        hint = "Give a longer --timeout, or see what evicting would cost: " + preempt
        return WaitedInVain(f"{target} was not placed within {timeout}, as {running} did not end", hint=hint)

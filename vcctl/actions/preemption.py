"""Carrying out a preemption: take the victims, watch until the target is placed, then give everything back.

All that can be undone comes first, so a run that loses a race or lacks a right stops before any pod goes.
"""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

from vcctl.actions.author import Author
from vcctl.actions.eviction import POLL_SECONDS, Eviction
from vcctl.actions.holds import Contested, Released, Run
from vcctl.analysis.eviction import consequences, levers, protection, work
from vcctl.analysis.preemption.planner import Preemption
from vcctl.analysis.words import count
from vcctl.errors import Incomplete, VcctlError
from vcctl.objects import clock, holds, ownership
from vcctl.objects.core import BUDGET
from vcctl.objects.holds import Hold
from vcctl.objects.pods import POD, Pod
from vcctl.objects.snapshot import Want
from vcctl.objects.volcano import PODGROUP
from vcctl.sources.api import ApiError, Unreachable, may_pass
from vcctl.sources.cluster import Cluster
from vcctl.sources.threads import side_by_side

_CREATION_SECONDS, _PLACING_SECONDS = 60.0, 300.0


class Stopped(VcctlError):
    """The caller asked the run to stop, and it has given everything back."""

    exit_code = 130


class Attempt:
    def __init__(
        self,
        cluster: Cluster,
        plan: Preemption,
        user: str,
        reason: str = "",
        *,
        grace: int | None = None,
        stop: threading.Event | None = None,
        say: Callable[[str], object] = lambda _: None,
    ) -> None:
        """Setting `stop` ends the run at the next step. No write is cut short, as it might land after its undoing."""
        group = plan.group
        author = Author(user, reason, plan.target, group.namespace, group.spec.queue)
        self._cluster, self._plan, self._stop, self._say = cluster, plan, stop or threading.Event(), say
        self._run = Run(cluster, author)
        self.eviction = Eviction(cluster, plan, author, grace=grace, run=self._run)
        self.started = False
        self.released: Sequence[Released] = ()

    def carry_out(self, timeout: float | None = None) -> None:
        """Return only if the target's minimum is bound and every hold is lifted.

        By default it waits five minutes longer than the slowest victim may take to stop.
        """
        if timeout is None:
            own = (pod.spec.termination_grace_period_seconds for one in self._plan.victims for pod in one.going)
            timeout = _PLACING_SECONDS + max(own, default=0)
        failure: VcctlError | None = None
        self._run.keep_alive()
        try:
            self._make_room(timeout)
        except VcctlError as error:
            failure = error
        finally:
            self.released = self._run.undo(keep_admission=self.started)
        self.eviction.retract()
        self.eviction.poll()
        self.eviction.wake_restarted()
        if stuck := [each for each in self.released if each.outcome == "failed"]:
            before = failure.message if failure else f"{self._plan.target} has started"
            left = f"{count(len(stuck), 'hold')} could not be lifted ({stuck[0].found.label}: {stuck[0].detail})"
            raise Incomplete(f"{before}, and {left}", hint="Run `vcctl release`.") from failure
        if failure:
            harmed = self.eviction.has_changed_anything
            after = "Every hold is lifted, so the victims queue again." if harmed else "Nothing was evicted."
            result = VcctlError(failure.message, hint=f"{after} {failure.hint}".strip())
            if harmed and not isinstance(failure, Stopped):
                raise Incomplete(result.message, hint=result.hint) from failure
            result.exit_code = failure.exit_code
            raise result from failure

    def _make_room(self, timeout: float) -> None:
        plan, deadline = self._plan, time.monotonic() + timeout
        if not self.eviction.rehearse():
            self.eviction.raise_if_incomplete()
        marks = [Hold(POD, pod, "mark") for pod in sorted(plan.pods, key=lambda pod: pod.key) if work.is_placed(pod)]
        own, *rivals = plan.holds
        # Two runs that want the same pods meet at the first, and the loser then takes none of the others.
        first = levers.claim(plan.group) if plan.admits_last else own
        for batch in ([first], marks[:1], marks[1:], rivals):
            self._check_stop()
            side_by_side([partial(self._run.place, hold) for hold in batch])
        late = f"{plan.target} was let past enqueue, but its pods were not created"
        self._await(self._has_pods, min(deadline, time.monotonic() + _CREATION_SECONDS), late)
        self._check_alone()
        self._check_stop()
        if not self.started:
            self.eviction.announce()
            self.eviction.take(plan.victims)
            self.eviction.raise_if_incomplete(waited=False)
            if first is not own:
                self._run.place(own)
            self._say(f"Waiting for the victims to leave and {plan.target} to be placed.")
            late = f"{plan.target} was not placed within {clock.age(timeout)}"
            self._await(lambda _: self.started, deadline, late)

    def _has_pods(self, members: Sequence[Pod]) -> bool:
        present = [pod for pod in members if not pod.is_terminating]
        return (
            self._plan.admits_last or not self._plan.has_pods or consequences.meets_minimum(self._plan.group, present)
        )

    def _await(self, is_enough: Callable[[Sequence[Pod]], bool], deadline: float, late: str) -> None:
        """It outlasts an outage, since giving up would have cost the victims their work for nothing."""
        while True:
            began = time.monotonic()
            try:
                members = self._look()
                if self.started or is_enough(members):
                    return
            except (ApiError, Unreachable) as error:
                if not may_pass(error) or time.monotonic() >= deadline:
                    raise
                began = time.monotonic()
            if time.monotonic() >= deadline:
                raise VcctlError(late, hint=f"`vcctl diagnose pending {self._plan.target}` says why.")
            self._stop.wait(max(POLL_SECONDS, 3 * (time.monotonic() - began)))  # a large namespace is listed less often
            self._check_stop()

    def _look(self) -> Sequence[Pod]:
        """The target's pods. Notes whether it has started, and raises if it no longer can."""
        group = self._plan.group
        now = self._cluster.read(
            Want(POD, group.namespace, required=True), Want(PODGROUP, group.namespace, name=group.name, required=True)
        )
        if [each.uid for each in now.all(PODGROUP)] != [group.uid]:
            raise VcctlError(f"{self._plan.target} has been deleted or restarted meanwhile")
        self.started = consequences.has_minimum_placed(now, group)
        if not self.started and (reverted := self._run.reverted()):
            raise VcctlError(f"someone else undid a hold: {reverted}")
        return ownership.members(now, group)

    def _check_alone(self) -> None:
        """Another run may have marked other pods of the same gang, or under the same budget."""
        victims = self._plan.victims
        spaces = sorted({victim.work.namespace for victim in victims})
        now = self._cluster.read(
            *(Want(kind, space, required=kind == POD) for space in spaces for kind in (POD, BUDGET))
        )
        marked = [pod for pod in now.all(POD) if work.is_placed(pod) and holds.on(POD, pod)]
        free = {pod.uid for pod in now.all(POD) if work.is_placed(pod)} - {pod.uid for pod in marked}
        for victim in victims:
            going = {pod.uid for pod in victim.going}
            if any(pod.uid not in going and pod.uid not in free for pod in victim.work.placed):
                raise Contested(f"{victim.work.label} is losing other pods meanwhile", hint="Run it again.")
        ours = {pod.uid for victim in victims for pod in victim.pods}
        if short := [each for each in protection.overspent(now, marked) if any(p.uid in ours for p in each.pods)]:
            raise Contested(short[0].reason, hint="Run it again.")

    def _check_stop(self) -> None:
        if self._stop.is_set():
            raise Stopped("interrupted")

"""Carrying out a preemption: reserve, evict, watch until the target is placed, then give everything back.

All that can be undone comes first, so a run that loses a race or lacks a right stops before any pod goes.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial

from vcctl import sentences
from vcctl.actions.eviction.author import Author
from vcctl.actions.eviction.evictor import POLL_SECONDS, Eviction
from vcctl.actions.eviction.holds import Contested, InDoubt, Run
from vcctl.actions.eviction.reservation import Reservation
from vcctl.actions.interrupt import Interrupt, Stopped
from vcctl.analysis.diagnosis import blockers, waits
from vcctl.analysis.eviction import consequences, protection, work
from vcctl.analysis.preemption import review
from vcctl.analysis.preemption.preemption import Preemption
from vcctl.analysis.preemption.review import Review
from vcctl.analysis.words import count, few
from vcctl.errors import Incomplete, VcctlError
from vcctl.objects import clock, ownership
from vcctl.objects.kubernetes.core import BUDGET
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.stored import holds
from vcctl.objects.stored.holds import Hold
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.sources import reading
from vcctl.sources.client.api import ApiError, Unreachable, may_pass
from vcctl.sources.cluster.live import Cluster
from vcctl.sources.threads import side_by_side

_CREATION_SECONDS, _OUTAGE_SECONDS = 60.0, 60.0
_CYCLE_SECONDS = 1.5
"""A scheduling cycle that began before the taints may still bind pods to the nodes. By default one runs each second."""
_REVIEW_SECONDS, _PROGRESS_SECONDS = 2.0, 15.0
_EAGER_POLL_SECONDS, EAGER_SECONDS = 0.02, 3.0
"""After a late admission, new pods get their toleration before Volcano can evict for them on other nodes."""


class Lost(Contested):
    """The reservation no longer starts the target. If nothing was evicted, a new plan may."""


class Attempt:
    """A preemption. `reserve` and `defrag` replace the steps in which they differ."""

    _repeat_seconds = _PROGRESS_SECONDS

    def __init__(
        self,
        cluster: Cluster,
        plan: Preemption,
        user: str,
        reason: str = "",
        *,
        grace: int | None = None,
        stop: Interrupt,
        say: Callable[[str], object] = lambda _: None,
    ) -> None:
        """`stop` ends the run at the next step. No write is cut short, as it might land after its undoing."""
        group = plan.group
        author = Author(user, reason, plan.target, group.namespace, group.spec.queue)
        self._cluster, self._plan, self._stop, self._say = cluster, plan, stop, say
        self._run = Run(cluster, author)
        self._reservation = Reservation(cluster, plan, self._run)
        self.eviction = Eviction(cluster, plan, author, grace=grace, run=self._run, stop=stop, say=say)
        self.started = False
        self.on_waiting: Callable[[], object] = lambda: None
        """Called, perhaps many times, once all is reserved and only other jobs' ends are awaited."""
        self._members: Sequence[Pod] = ()
        self._unsecured = plan.of_lever("guarantee") if self._reservation.secures_late else []
        self._eager_until = self._next_review = 0.0
        self._said = "", 0.0

    def carry_out(self, timeout: float | None = None) -> None:
        """Return only if the target's minimum is bound and every hold is released."""
        timeout = self._plan.patience if timeout is None else timeout
        failure: VcctlError | None = None
        try:
            self._make_room(timeout)
        except VcctlError as error:
            failure = error
        finally:
            self.eviction.lift_holds(keep_admission=self._is_done)
        self.eviction.retract()
        self.eviction.wake_restarted()
        self.eviction.raise_if_held(failure.message if failure else f"{self._plan.target or 'every job'} is placed")
        if failure:
            harmed = self.eviction.has_changed_anything
            after = "Every hold is released, so the victims queue again." if harmed else "Nothing was evicted."
            failure.hint = sentences.join(" ", [after, failure.hint])
            if harmed and not isinstance(failure, Stopped):
                raise Incomplete(failure.sentence, hint=failure.hint) from failure
            raise failure

    @property
    def _is_done(self) -> bool:
        return self.started

    def _make_room(self, timeout: float) -> None:
        plan, deadline = self._plan, time.monotonic() + timeout
        if not self.eviction.rehearse():
            self.eviction.raise_if_incomplete()
        self._reserve(deadline)
        if self.started:
            return
        self.eviction.announce()
        self._stop.check()
        self.eviction.take(plan.victims, retry_until=min(deadline, time.monotonic() + _OUTAGE_SECONDS))
        self.eviction.raise_if_incomplete(waited=False)
        self._next_review = time.monotonic() + _REVIEW_SECONDS
        self._await(self._tend, deadline, lambda: self._late(clock.age(timeout)))

    @property
    def run_id(self) -> str:
        return self._run.id

    def _late(self, timeout: str) -> VcctlError:
        return self._unplaced(f"{self._plan.target} was not placed within {timeout}")

    def _unplaced(self, message: str) -> VcctlError:
        diagnose = sentences.vcctl("diagnose", "pending", self._plan.target, "-n", self._plan.group.namespace)
        return VcctlError(message, hint="`" + diagnose + "` says why." if self._plan.target else "")

    def _reserve(self, deadline: float) -> None:
        plan = self._plan
        self._stop.check()
        self._reservation.begin()
        settled = time.monotonic() + _CYCLE_SECONDS
        self._say(f"Reserved {few(plan.nodes)}" + (f" for {plan.target}." if plan.target else "."))
        marks = [Hold(POD, pod, "mark") for pod in sorted(plan.pods, key=lambda pod: pod.key) if work.is_placed(pod)]
        # Two runs that want the same pods meet at the first, and the loser then takes none of the others.
        for batch in (marks[:1], marks[1:]):
            self._stop.check()
            side_by_side([partial(self._run.place, hold) for hold in batch])
        late = f"{plan.target} was let past enqueue, but its pods were not created"
        self._await(self._has_pods, min(deadline, time.monotonic() + _CREATION_SECONDS), lambda: self._unplaced(late))
        self._stop.wait(min(settled, deadline) - time.monotonic())
        self._stop.check()
        unread = "the cluster could not be read again, to check the reservation"
        self._await(
            lambda: self._review(confined=True),
            min(deadline, time.monotonic() + _OUTAGE_SECONDS),
            lambda: self._unplaced(unread),
        )
        if not self.started and plan.victims:
            self._check_alone()

    def _has_pods(self) -> bool:
        present = [pod for pod in self._members if not pod.is_terminating]
        is_expected = self._plan.target and self._plan.has_pods and self._reservation.is_admitted
        return not is_expected or consequences.meets_minimum(self._plan.group, present)

    def _tend(self) -> bool:
        """One round of the wait for the target's start."""
        if self._unsecured:
            self._reservation.secure(self._unsecured)
            self._unsecured = []
        if not self._reservation.is_admitted and (self._plan.has_pods or self.eviction.poll()):
            self._reservation.admit()
            self._eager_until = time.monotonic() + EAGER_SECONDS
        if not self._is_eager():
            self.eviction.poll()
            self._show_progress()
            if time.monotonic() > self._next_review:
                self._review(confined=False)
        return False

    def _is_eager(self) -> bool:
        return time.monotonic() < self._eager_until and not self._has_pods()

    def _review(self, *, confined: bool) -> bool:
        """Raises Lost. False if the cluster could not be read whole."""
        began = time.monotonic()
        snapshot = reading.read_cluster(self._cluster, self._plan.group.namespace or self._cluster.namespace)
        if blockers.is_blind(snapshot) or any(
            g.why == "failed" and kind not in self._plan.snapshot.gaps for kind, g in snapshot.gaps.items()
        ):
            return False
        result = self._examine(snapshot, confined=confined)
        self._next_review = time.monotonic() + max(_REVIEW_SECONDS, 4 * (time.monotonic() - began))
        if confined or result.lost:
            self._look()  # it may have started while the cluster was read
        if not self._is_done:
            if result.lost:
                raise Lost(f"the resources for {self._plan.target or 'the moves'} were lost: {result.lost}")
            self._follow(result, confined=confined)
        return True

    def _examine(self, snapshot: Snapshot, *, confined: bool) -> Review:
        return review.review(snapshot, self._plan, self._run.id, confined=confined)

    def _follow(self, result: Review, *, confined: bool) -> None:
        if confined and self._reservation.secures_late:
            self._unsecured = list(result.queues)
        else:
            self._reservation.secure(result.queues)

    def _await(self, is_enough: Callable[[], bool], deadline: float, late: Callable[[], VcctlError]) -> None:
        """It outlasts an outage, since giving up would have cost the victims their work for nothing."""
        while True:
            pause = self._pause()
            try:
                began = time.monotonic()
                self._look()
                pause = max(pause, 3 * (time.monotonic() - began))  # a large namespace is listed less often
                if self._is_done or is_enough() or self._is_done:
                    return
            except (ApiError, Unreachable, InDoubt) as error:
                if not (isinstance(error, InDoubt) or may_pass(error)) or time.monotonic() >= deadline:
                    raise
                self._progress(f"The API server does not answer, so vcctl tries again: {error.message}")
            if time.monotonic() >= deadline:
                raise late()
            self._stop.wait(_EAGER_POLL_SECONDS if self._is_eager() else min(pause, deadline - time.monotonic()))
            self._stop.check()

    def _pause(self) -> float:
        return POLL_SECONDS

    def _look(self) -> None:
        """Note whether the target has started, and let its new pods tolerate the taint. Raises if it cannot start."""
        group = self._plan.group
        groups = Want(PODGROUP, group.namespace, name="" if self._plan.joined else group.name, required=True)
        now = self._plan.view(self._cluster.read(Want(POD, group.namespace, required=True), groups))
        if group.uid not in (each.uid for each in now.all(PODGROUP)):
            raise VcctlError(f"{self._plan.target} has been deleted or restarted meanwhile")
        self.started, self._members = consequences.has_minimum_placed(now, group), ownership.members(now, group)
        if not self.started:
            self._tolerate()
            self._check_holds()

    def _tolerate(self) -> None:
        self._reservation.tolerate(self._members)

    def _check_holds(self) -> None:
        if not self._is_eager() and (reverted := self._run.reverted()):
            raise VcctlError(f"someone else undid a hold: {reverted}")

    def _show_progress(self) -> None:
        if leaving := self.eviction.leaving:
            self._progress(f"Waiting for the victims to leave: {count(len(leaving), 'pod')} terminating.")
        else:
            is_slow = time.monotonic() - self._said[1] > _PROGRESS_SECONDS
            said = is_slow and waits.message(self._members)
            self._progress(
                f"Waiting for {self._plan.target} to be placed.", f" The scheduler says: {said}" if said else ""
            )

    def _progress(self, state: str, detail: str = "") -> None:
        """News is told within a second or two, and the same state again now and then."""
        last, when = self._said
        if time.monotonic() - when > (self._repeat_seconds if state == last else 1.0):
            self._said = state, time.monotonic()
            self._say(state + detail)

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

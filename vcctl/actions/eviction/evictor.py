"""The one door through which pods are evicted, and the carrying out of a plan."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Literal

from msgspec import Struct

from vcctl import sentences
from vcctl.actions import commands
from vcctl.actions.eviction import lifting
from vcctl.actions.eviction.announcing import Announcer
from vcctl.actions.eviction.author import Author
from vcctl.actions.eviction.holds import InDoubt, Run
from vcctl.actions.eviction.lifting import Released
from vcctl.actions.interrupt import Interrupt
from vcctl.analysis.eviction import protection
from vcctl.analysis.eviction.plans import Plan, Victim
from vcctl.analysis.words import count
from vcctl.errors import Incomplete, Refused, VcctlError
from vcctl.objects import decoding
from vcctl.objects.kubernetes.core import BUDGET
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.snapshot import Want
from vcctl.objects.volcano.jobs import JOB, Job
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.sources.client.api import ApiError, Unreachable, may_pass
from vcctl.sources.cluster.live import Cluster
from vcctl.sources.threads import side_by_side

POLL_SECONDS = 0.25
_BUDGET_POLL_SECONDS, _RESTART_SECONDS = 2.0, 1.0
_UNSETTLED_PAUSES = (0.5, 1.0, 2.0, 4.0)
_REQUEST_SECONDS = 35.0  # an admission webhook may take 30

State = Literal["evicted", "already-gone", "terminating", "blocked", "failed", "not-tried"]
_WORST_FIRST: tuple[State, ...] = ("failed", "blocked", "not-tried", "terminating", "evicted", "already-gone")


class Outcome(Struct, frozen=True):
    state: State
    """`terminating` becomes `evicted` once the pod is seen to be gone."""
    detail: str = ""
    in_doubt: bool = False
    """It failed in a way that leaves open whether the server carried it out."""
    may_pass: bool = False
    """It failed as requests do during an outage."""

    @property
    def is_leaving(self) -> bool:
        """Whether the pod has gone or is going."""
        return self.state in ("evicted", "already-gone", "terminating")


NOT_TRIED, ACCEPTED = Outcome("not-tried"), Outcome("terminating")
_NOT_DELETED = Outcome("terminating", "its controller has not deleted it yet")


def current(cluster: Cluster, pod: Pod) -> Pod | None:
    """The pod as it is now. None if it is gone, even if another has taken its name."""
    try:
        fresh = decoding.one(POD, cluster.api.get(POD.path(pod.namespace, pod.name), timeout=_REQUEST_SECONDS))
    except ApiError as error:
        if error.code == 404:
            return None
        raise
    return fresh if fresh.uid == pod.uid else None


def evict(cluster: Cluster, pod: Pod, *, grace: int | None = None, dry_run: bool = False) -> Outcome:
    """Ask the Eviction API to remove this very pod. It neither waits nor raises; ACCEPTED means that this call did it.

    The UID is compared before every try, since the server spends the budget before it looks at the precondition.
    """
    options: dict[str, object] = {"preconditions": {"uid": pod.uid}}
    if grace is not None:
        options["gracePeriodSeconds"] = grace
    if dry_run:
        options["dryRun"] = ["All"]
    metadata = {"name": pod.name, "namespace": pod.namespace}
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options}
    outcome, in_doubt = NOT_TRIED, False
    for pause in (0.0, *_UNSETTLED_PAUSES):
        time.sleep(pause)
        try:
            fresh = current(cluster, pod)
        except VcctlError as error:
            outcome = _failed(error)
            break
        if fresh is None or fresh.is_terminating:
            left = Outcome("terminating", "it was already leaving") if fresh else Outcome("already-gone")
            return ACCEPTED if in_doubt else left
        if fresh.is_finished and not pod.is_finished:  # its controller would run a deleted one again
            return Outcome("already-gone", "it ended by itself")
        try:
            cluster.api.write("POST", POD.path(pod.namespace, pod.name) + "/eviction", body, timeout=_REQUEST_SECONDS)
            return ACCEPTED
        except ApiError as error:
            outcome, settled = _understand(error)
            if settled:
                return outcome
            in_doubt |= error.code >= 500
        except VcctlError as error:
            outcome = _failed(error)
            if not (isinstance(error, Unreachable) and error.sent) or (in_doubt and error.timed_out):
                break
            in_doubt = True
    unsure = in_doubt and outcome.state == "failed" and not dry_run
    return Outcome("failed", f"it may or may not be leaving: {outcome.detail}", True, True) if unsure else outcome


def _failed(error: VcctlError) -> Outcome:
    in_doubt = isinstance(error, InDoubt)
    return Outcome(
        "failed", error.message, in_doubt, in_doubt or (isinstance(error, ApiError | Unreachable) and may_pass(error))
    )


def _understand(error: ApiError) -> tuple[Outcome, bool]:
    """What a refusal means, and whether it is final. If not, another look at the pod or another try may settle it."""
    details = error.status.get("details") or {}
    causes = {cause.get("reason"): str(cause.get("message", "")) for cause in details.get("causes") or ()}
    if error.code == 429 and "DisruptionBudget" in causes:
        return Outcome("blocked", causes["DisruptionBudget"]), error.retry_after is None
    if "NamespaceTerminating" in causes:
        return Outcome("terminating", "its namespace is being deleted"), True
    if error.code == 403 and details.get("kind") == "poddisruptionbudget":
        return Outcome("blocked", error.message), True
    if error.code == 500 and "more than one PodDisruptionBudget" in error.message:
        return Outcome("blocked", "more than one disruption budget selects it"), True
    return _failed(error), error.code not in (404, 409, 500, 502, 503, 504)


def _wake(cluster: Cluster, job: Job) -> str:
    wants = (Want(PODGROUP, job.namespace, name=name, required=True) for name in job.group_names)
    try:
        now = cluster.read(Want(JOB, job.namespace, name=job.name, required=True), *wants)
        if not now.all(PODGROUP) and any(fresh.phase in ("Pending", "Restarting") for fresh in now.all(JOB)):
            commands.send(cluster, JOB, job, "SyncJob")
    except VcctlError as error:
        return f"Check that job/{job.name} has a podgroup again after its restart: {error.message}"
    return ""


class Eviction:
    """One plan being carried out. `outcomes` is true at every moment, so it can be shown after an interruption."""

    def __init__(
        self,
        cluster: Cluster,
        plan: Plan,
        author: Author,
        *,
        grace: int | None = None,
        run: Run | None = None,
        stop: Interrupt | None = None,
        say: Callable[[str], object] = lambda _: None,
    ) -> None:
        plan.raise_if_refused()
        self.plan, self.warnings = plan, list[str]()
        self.outcomes = {pod.uid: NOT_TRIED for pod in plan.pods}
        self.released: Sequence[Released] = ()
        self._cluster, self._author, self._grace = cluster, author, grace
        self._run, self._stop, self._say = run or Run(cluster, author), stop or Interrupt(), say
        self._unheld: dict[Victim, Outcome] = {}
        self._announcer = Announcer(cluster, author, self._run.id)
        self.has_changed_anything = False

    def outcome(self, victim: Victim) -> Outcome:
        """The worst of its pods'."""
        own = [*(self.outcomes[pod.uid] for pod in victim.pods), self._unheld.get(victim, Outcome("already-gone"))]
        worst = min(own, key=lambda each: _WORST_FIRST.index(each.state))
        return Outcome("evicted") if victim.hold and worst.state == "already-gone" else worst

    def carry_out(self, timeout: float, *, draining: bool = False) -> None:
        """Evict, and wait up to `timeout` for the pods to terminate.

        If `draining`, the plan's cordons are in place already, and disruption budgets are waited for too.
        A job that is held only for its eviction is resumed once its pods are gone, however long that takes.
        """
        deadline = time.monotonic() + timeout
        try:
            for hold in self.plan.holds:
                if not draining:
                    self._run.place(hold)
                self.has_changed_anything = True
            if draining:
                self._take_as_budgets_allow(deadline)
            elif self.rehearse() and not self._stop.is_set():
                self.take(self.plan.victims)
            self.wait(deadline)
        finally:
            self.lift_holds()
        self.wake_restarted()
        self.raise_if_held("interrupted" if self._stop.is_set() else "the pods were told to stop")
        self._stop.check()

    def lift_holds(self, *, keep_admission: bool = False) -> None:
        """All but the deliberate ones."""
        patience = lifting.telling(self._say, lambda: self._stop.is_repeated)
        self.released = self._run.undo(patience, keep_admission=keep_admission)
        if self.released:
            self.poll()
        resumed = {each.found.subject.uid for each in self.released if each.outcome == "released"}
        for victim in (each for each in self.plan.victims if each.hold and each.hold.subject.uid in resumed):
            stayed = (pod.uid for pod in victim.pods if self.outcomes[pod.uid] is _NOT_DELETED)
            self.outcomes |= dict.fromkeys(stayed, Outcome("failed", "its controller did not delete it in time"))

    def raise_if_held(self, before: str) -> None:
        if stuck := [each for each in self.released if each.outcome in ("failed", "left")]:
            left = f"{count(len(stuck), 'hold')} could not be released ({stuck[0].found.label}: {stuck[0].detail})"
            raise Incomplete(f"{before}, and {left}", hint="Run `" + sentences.vcctl("release") + "`.")

    def wake_restarted(self) -> None:
        """Have the job controller look again at each Job that its policy restarted and that has no podgroup.

        A restart deletes the podgroup. If the controller's next sync still sees it in its cache, it makes no new one,
        and as it does not watch for deleted podgroups the Job would never queue again.
        """
        gone = (v for v in self.plan.victims if any(self.outcomes[pod.uid].state == "evicted" for pod in v.pods))
        if jobs := [v.work.job for v in gone if v.work.job and v.consequence.retries and not v.hold]:
            time.sleep(_RESTART_SECONDS)
            self.warn(side_by_side([partial(_wake, self._cluster, job) for job in jobs]))

    def rehearse(self) -> bool:
        """Put every write to the server as a dry run, so that a missing right or a webhook breaks no gang half-way."""
        if len(self.outcomes) > 1 or any(victim.hold for victim in self.plan.victims):
            self._act(self.plan.victims, dry_run=True)
        return not self.refusals

    def take(self, victims: Sequence[Victim], *, retry_until: float = 0.0) -> None:
        """Until `retry_until`, what an outage stopped is tried again."""
        self._act(again := victims, dry_run=False)
        while (again := [each for each in again if self.outcome(each).may_pass]) and time.monotonic() < retry_until:
            self._say(f"The API server does not answer, so vcctl tries again: {self.outcome(again[0]).detail}")
            if self._stop.wait(_BUDGET_POLL_SECONDS):
                break
            self._act(again, dry_run=False)
        went = {victim: [pod for pod in victim.pods if self.outcomes[pod.uid] == ACCEPTED] for victim in victims}
        self.warn(self._announcer.announce({victim: pods for victim, pods in went.items() if pods}))

    def announce(self) -> None:
        """Tell every victim beforehand. `take` otherwise tells those that went."""
        self.warn(self._announcer.announce({victim: victim.pods for victim in self.plan.victims}))

    def retract(self) -> None:
        """Take back the Events of what was announced and then stayed."""
        self.warn(self._announcer.retract({victim: self._staying(victim.pods) for victim in self.plan.victims}))

    def wait(self, deadline: float) -> None:
        """For the pods to terminate. Each is asked after by itself, so many pods are asked after less often."""
        while True:
            began = time.monotonic()
            if self.poll() or (now := time.monotonic()) >= deadline:
                return
            self._resume_gone()
            if self._stop.wait(min(max(POLL_SECONDS, now - began), deadline - now)):
                return

    @property
    def leaving(self) -> list[Pod]:
        return [pod for pod in self.plan.pods if self.outcomes[pod.uid].state == "terminating"]

    def _resume_gone(self) -> None:
        """One slow job keeps no other suspended."""
        for victim in self.plan.victims:
            if victim.hold and self.outcome(victim).state == "evicted":
                self._run.lift_early(victim.hold)

    def poll(self) -> bool:
        """Note which pods have gone, and return whether none is still terminating."""
        leaving = self.leaving
        held = {pod.uid for victim in self.plan.victims if not victim.by_eviction for pod in victim.pods}
        try:
            now = side_by_side([partial(current, self._cluster, pod) for pod in leaving])
            for pod, fresh in zip(leaving, now, strict=True):
                if fresh is None:
                    self.outcomes[pod.uid] = Outcome("evicted")
                elif pod.uid in held:
                    self.outcomes[pod.uid] = ACCEPTED if fresh.is_terminating else _NOT_DELETED
        except VcctlError as error:
            self.warn([f"Could not check on the pods: {error.message}"])
        return all(outcome.state != "terminating" for outcome in self.outcomes.values())

    def warn(self, sentences: Iterable[str]) -> None:
        self.warnings = list(dict.fromkeys([*self.warnings, *filter(None, sentences)]))

    @property
    def refusals(self) -> list[Outcome]:
        every = (*self.outcomes.values(), *self._unheld.values())
        return [outcome for outcome in every if outcome.state in ("failed", "blocked")]

    def raise_if_incomplete(self, *, waited: bool = True) -> None:
        """Exit 3 or 1 if a budget or an error stopped everything, and 4 if it stopped only a part."""
        if refusals := self.refusals:
            if not self.has_changed_anything:
                error = Refused if all(each.state == "blocked" for each in refusals) else VcctlError
                raise error(f"nothing was evicted: {refusals[0].detail}")
            if doubts := [each for each in refusals if each.in_doubt]:
                raise Incomplete(f"the outcome is not known: {doubts[0].detail}")
            stayed = sum(not outcome.is_leaving for outcome in self.outcomes.values())
            what = f"{stayed} of {count(len(self.outcomes), 'pod')} stayed" if stayed else "a hold was not placed"
            raise Incomplete(f"{what}: {refusals[0].detail}")
        if waited and (slow := sum(outcome.state == "terminating" for outcome in self.outcomes.values())):
            hint = "The eviction stands. A finalizer, a long grace period or a lost node can keep a pod."
            raise Incomplete(f"timed out with {count(slow, 'pod')} still terminating", hint=hint)

    def _act(self, victims: Sequence[Victim], *, dry_run: bool) -> None:
        pods = self._staying(pod for victim in victims if victim.by_eviction for pod in victim.pods)
        side_by_side([partial(self._evict, pod, dry_run) for pod in pods])
        stopped = {uid for uid, outcome in self.outcomes.items() if outcome.state in ("failed", "blocked")}
        clear = (v for v in victims if not (v.by_eviction and any(pod.uid in stopped for pod in v.pods)))
        side_by_side([partial(self._hold, victim, dry_run) for victim in clear if victim.hold])

    def _evict(self, pod: Pod, dry_run: bool) -> None:
        outcome = evict(self._cluster, pod, grace=self._grace, dry_run=dry_run)
        if outcome.is_leaving and self.outcomes[pod.uid].in_doubt:
            outcome = ACCEPTED  # the earlier try did it
        if not (dry_run and outcome.is_leaving):
            self.outcomes[pod.uid] = outcome
            if outcome == ACCEPTED or outcome.in_doubt:
                self.has_changed_anything = True

    def _hold(self, victim: Victim, dry_run: bool) -> None:
        assert victim.hold
        try:
            self._run.place(victim.hold, victim.going, seen=self.plan.snapshot, dry_run=dry_run)
        except VcctlError as error:
            self._unheld[victim] = outcome = _failed(error)
            if outcome.in_doubt:
                self.has_changed_anything = True
        else:
            if dry_run:
                return
            self._unheld.pop(victim, None)
            outcome, self.has_changed_anything = ACCEPTED, True
        if not victim.by_eviction:
            self.outcomes |= {pod.uid: outcome for pod in victim.pods}

    def _take_as_budgets_allow(self, deadline: float) -> None:
        """A gang goes only when its budgets allow all of it, so that none is left broken. Other pods go one by one."""
        waiting = list(self.plan.victims)
        while waiting and not self._stop.is_set():
            self.take([victim for victim in waiting if not (victim.at_once or victim.hold)])
            for victim in waiting:
                if victim.at_once or victim.hold:
                    self._take_whole(victim)
            waiting = [v for v in waiting if any(self.outcomes[pod.uid].state == "blocked" for pod in v.pods)]
            if not waiting or time.monotonic() + _BUDGET_POLL_SECONDS > deadline:
                return
            self._stop.wait(_BUDGET_POLL_SECONDS)
            if any(victim.hold for victim in self.plan.victims):
                self.poll()
                self._resume_gone()

    def _take_whole(self, victim: Victim) -> None:
        why = self._budget_against(victim)
        staying = self._staying(victim.pods)
        for pod in staying:
            if not self.outcomes[pod.uid].in_doubt:
                self.outcomes[pod.uid] = Outcome("blocked", why) if why else NOT_TRIED
        if not why and len(staying) > 1:
            self._act([victim], dry_run=True)
        if self.outcome(victim).state == "not-tried":
            self.take([victim])

    def _budget_against(self, victim: Victim) -> str:
        """Why the rest of it may not go together now; empty if it may."""
        try:
            fresh = self._cluster.read(Want(BUDGET, victim.work.namespace, required=True))
        except VcctlError as error:
            return (
                ""
                if "unchecked" in self.plan.lifted and victim.by_eviction
                else f"its budgets could not be read: {error.message}"
            )
        return sentences.render(
            next((each.reason for each in protection.overspent(fresh, self._staying(victim.going))), "")
        )

    def _staying(self, pods: Iterable[Pod]) -> list[Pod]:
        return [pod for pod in pods if not self.outcomes.get(pod.uid, NOT_TRIED).is_leaving]

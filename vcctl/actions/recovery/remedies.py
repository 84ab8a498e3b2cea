"""Carrying out one remedy: record the attempt, act, check, and leave an Event.

The attempt is recorded first, in a write that fails if another has been recorded meanwhile. So whatever crashes, and
however many replicas run, a remedy is never taken twice within its cool-down.
"""

import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from vcctl import sentences
from vcctl.actions import editing, events, writes
from vcctl.actions.console import Console
from vcctl.actions.eviction import evictor, lifting, release, replanning
from vcctl.actions.eviction.author import Author
from vcctl.actions.eviction.evictor import Eviction
from vcctl.actions.eviction.holds import Contested, Run
from vcctl.actions.eviction.waiting import WaitedInVain
from vcctl.actions.interrupt import Interrupt
from vcctl.actions.recovery import records
from vcctl.actions.recovery.rate_limit import RateLimit
from vcctl.actions.recovery.records import Entry, Outcome
from vcctl.analysis import words
from vcctl.analysis.preemption.planner import Preemption
from vcctl.analysis.recovery import cases, elastic
from vcctl.analysis.recovery.cases import GROW, Proposal
from vcctl.errors import Incomplete, Refused, VcctlError
from vcctl.objects import clock, decoding
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import holds as held
from vcctl.objects.stored import recovery
from vcctl.objects.stored.policy import MAKING_ROOM
from vcctl.objects.stored.recovery import Attempt, Ledger
from vcctl.objects.volcano.jobs import JOB, Job
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.sentences import Text
from vcctl.sources.cluster.live import Cluster

V = TypeVar("V")

REASONS = {
    "clean": "PodGroupCleaned",
    "restart": "Restarted",
    "shrink": "Shrunk",
    GROW: "GrownBack",
    "suspend": "Suspended",
    "reserve": "NodesReserved",
    "defrag": "Defragmented",
    "preempt": "RoomMade",
}
_OUTAGE_SECONDS = 300.0
_LEAVING_SECONDS = 300.0
_GROWTH_SECONDS = 30.0
_STALE_HOLD_SECONDS = 10.0


class Remedies:
    def __init__(self, cluster: Cluster, limit: RateLimit, stop: Interrupt, timeout: float | None) -> None:
        """`timeout` is for pods to leave, and for a preempting gang to be placed."""
        self._cluster, self._limit, self._stop, self._timeout = cluster, limit, stop, timeout
        self._user = events.whoami(cluster)
        self._runs = set[str]()
        """Those that are making room now."""

    def carry_out(self, proposal: Proposal, on_waiting: Callable[[], object] = lambda: None) -> Entry:
        """Never raises VcctlError. After `on_waiting`, another remedy may begin beside this one."""
        finding, action, subject = proposal.case.finding, proposal.action, proposal.case.subject
        assert subject
        attempt = Attempt(secrets.token_hex(8), action, clock.stamp(clock.now()))
        try:
            if not proposal.finishes:
                self._patiently(lambda: self._claim(proposal, attempt))
        except VcctlError as error:
            return Entry(finding, action, "skipped" if isinstance(error, Contested) else "failed", error.message)
        outcome, trouble = self._act(proposal, on_waiting)
        if outcome == "failed":
            with suppress(VcctlError):
                self._patiently(lambda: self._amend(proposal, replace(attempt, failed=True)))
        elif not proposal.finishes:
            self._limit.spend(attempt.id)
        detail = sentences.join("; ", (proposal.summary, trouble))
        if action == "suspend" and outcome != "failed":
            detail += ". To resume it: " + sentences.vcctl("release", finding.target, "-n", finding.namespace)
        # A preemption's error may name its victims, who can be other tenants.
        public = proposal.summary + "; this did not go as planned" if trouble and action in MAKING_ROOM else detail
        counted = {} if outcome == "failed" or proposal.finishes else {recovery.ATTEMPT: attempt.id}
        reason, kind = ("RecoveryFailed", "Warning") if outcome == "failed" else (REASONS[action], "Normal")
        message = f"{recovery.REASON}, run by {self._user}: {sentences.render(public, tenant=finding.namespace)}"
        announce = partial(records.tell, self._cluster, subject, reason, message, attempt.id, kind, counted)
        try:
            self._patiently(announce)
        except VcctlError as error:
            detail += f". {error.message}"
        return Entry(finding, action, outcome, detail)

    def lift_leftovers(self, console: Console) -> bool:
        """Undo the passing holds of a recover that crashed. Says whether some remain to be looked at again."""
        snapshot = self._cluster.read(*held.wants(None))
        objects: dict[AnyKind, list[Object]] = {}
        for found in held.found(snapshot):
            record = found.record
            is_passing = record and not record.deliberate and record.reason.startswith(recovery.REASON)
            if record and is_passing and record.run not in self._runs:
                objects.setdefault(found.kind, []).append(found.subject)
        ours = Snapshot(objects, now=snapshot.now)
        results = release.release(self._cluster, ours, (), stale_after=_STALE_HOLD_SECONDS, dry_run=False)
        unread = any(gap.why == "failed" for gap in snapshot.gaps.values())
        for each in results:
            if each.outcome == "released":
                console.note(f"Released the hold that an interrupted recover left on {each.found.name}.")
        return unread or any(each.outcome in ("left", "failed") for each in results)

    def _claim(self, proposal: Proposal, attempt: Attempt) -> None:
        case = proposal.case
        assert case.subject

        def extended(subject: Object) -> Ledger:
            ledger = recovery.peek(subject, Ledger) or Ledger(uid=subject.uid)
            if attempt in ledger.attempts:  # the reply to an earlier try was lost
                return ledger
            planned = case.subject and recovery.peek(case.subject[1], Ledger)
            if barred := cases.bar(subject, case.terms, proposal.action, clock.now()):
                raise Contested(barred)
            if len(ledger.attempts) != (len(planned.attempts) if planned else 0):
                raise Contested("another recover has just acted on it")
            return replace(ledger, attempts=[*ledger.attempts, attempt])

        if not records.store(self._cluster, case.subject, Ledger, extended):
            raise Contested("it has been deleted meanwhile")

    def _amend(self, proposal: Proposal, attempt: Attempt) -> None:
        def amended(subject: Object) -> Ledger | None:
            ledger = recovery.peek(subject, Ledger)
            return ledger and replace(ledger, attempts=[attempt if a.id == attempt.id else a for a in ledger.attempts])

        assert proposal.case.subject
        records.store(self._cluster, proposal.case.subject, Ledger, amended)

    def _act(self, proposal: Proposal, on_waiting: Callable[[], object]) -> tuple[Outcome, Text]:
        author = Author(self._user, recovery.reason(proposal.action))
        try:
            if proposal.action == "clean":
                self._clean(proposal)
            elif proposal.action == GROW:
                self._grow(proposal)
            elif isinstance(proposal.plan, Preemption):
                return self._make_room(proposal, proposal.plan, author, on_waiting)
            else:
                self._evict(proposal, author)
        except Incomplete as error:
            return "incomplete", error.sentence
        except VcctlError as error:
            try:
                landed = self._patiently(lambda: self._has_landed(proposal))
            except VcctlError:
                return "incomplete", f"whether it took effect is not known: {error.message}"
            if not landed:
                return "failed", error.sentence
            if proposal.action == "restart":
                return "incomplete", error.sentence
        return "done", ""

    def _make_room(
        self, proposal: Proposal, plan: Preemption, author: Author, on_waiting: Callable[[], object]
    ) -> tuple[Outcome, Text]:
        """Jobs start and end meanwhile, so only the executor knows whether anything was evicted."""
        attempt = replanning.executor(plan)(self._cluster, plan, self._user, author.reason, stop=self._stop)
        attempt.on_waiting = on_waiting
        self._runs.add(attempt.run_id)
        try:
            attempt.carry_out(proposal.case.terms.max_reserve_time if plan.wait else self._timeout)
        except VcctlError as error:
            has_acted = isinstance(error, Incomplete | WaitedInVain) or attempt.eviction.has_changed_anything
            return "incomplete" if has_acted else "failed", error.sentence
        finally:
            self._runs.discard(attempt.run_id)
            if attempt.eviction.has_changed_anything:
                self._note_victims(plan)
        if plan.victims and not attempt.eviction.has_changed_anything:
            proposal.summary = f"reserve {words.count(len(plan.nodes), 'node')} for it; it started with no eviction"
        return "done", ""

    def _note_victims(self, plan: Preemption) -> None:
        """Their cool-down begins."""

        def noted(subject: Object) -> Ledger:
            ledger = recovery.read(subject, Ledger) or Ledger(uid=subject.uid)
            return replace(ledger, evicted=clock.stamp(clock.now()))

        for link in filter(None, (victim.work.owner for victim in plan.victims)):
            if link.found:
                with suppress(VcctlError, ValueError):  # a record that cannot be read is left as it is
                    records.store(self._cluster, (link.kind, link.found), Ledger, noted)

    def _has_landed(self, proposal: Proposal) -> bool:
        """After an error, which may have been only the loss of a reply."""
        finding, plan = proposal.case.finding, proposal.plan
        if proposal.action == "clean":
            assert finding.group
            group = records.current(self._cluster, (PODGROUP, finding.group))
            return not group or group.is_terminating
        if proposal.action == GROW:
            assert proposal.case.subject
            kind, job = proposal.case.subject
            job = decoding.convert(kind, manifest) if (manifest := editing.read(self._cluster, kind, job)) else job
            return not elastic.shrunk(kind, job) or (elastic.is_growing(job) and not proposal.finishes)
        assert plan
        if proposal.action in ("shrink", "suspend") and (hold := plan.victims[0].hold):
            subject = records.current(self._cluster, (hold.kind, hold.subject))
            found = held.on(hold.kind, subject) if subject else None
            return bool(found and found.record and found.record.reason.startswith(recovery.REASON))
        pods = (evictor.current(self._cluster, pod) for pod in plan.pods)
        return any(pod is None or pod.is_terminating for pod in pods)

    def _clean(self, proposal: Proposal) -> None:
        group = proposal.case.finding.group
        assert group
        writes.delete(self._cluster, writes.Write("delete", PODGROUP, group.namespace, group.name), uid=group.uid)

    def _evict(self, proposal: Proposal, author: Author) -> None:
        """Suspending and shrinking are holds that stay. A restart's hold is released once the pods have gone."""
        assert proposal.plan
        passing = proposal.action == "restart"
        run = Run(self._cluster, author, deliberate=not passing)
        going = Eviction(self._cluster, proposal.plan, author, run=run, stop=self._stop)
        try:
            if going.rehearse():
                going.take(proposal.plan.victims)
            if doubts := [each for each in going.refusals if each.in_doubt]:
                raise VcctlError(doubts[0].detail)  # not Incomplete, so that `_act` finds out what became of it
            going.raise_if_incomplete(waited=False)
            self._until(going.poll, _LEAVING_SECONDS if self._timeout is None else self._timeout)
        finally:
            going.lift_holds()
            going.raise_if_held("its pods were told to stop")
        going.raise_if_incomplete(waited=False)

    def _grow(self, proposal: Proposal) -> None:
        """If the new workers are slow to run, a later round restores the minimum."""
        assert proposal.case.subject
        job, hold, found = proposal.case.finding.job, proposal.hold, elastic.shrunk(*proposal.case.subject)
        assert found
        if job and hold and not self._raise_replicas(job, hold):
            return
        if (result := lifting.lift(self._cluster, found)).outcome == "failed":
            raise VcctlError(result.detail)

    def _raise_replicas(self, job: Job, hold: held.Hold) -> bool:
        def edit(manifest: Manifest) -> None:
            if decoding.convert(JOB, manifest).spec != job.spec:
                raise Contested(f"{hold.label} has changed since the plan was made")
            for change in hold.changes:
                editing.put(manifest, change.path, change.held)

        def is_whole() -> bool:
            manifest = editing.read(self._cluster, JOB, job)
            return bool(manifest and (now := decoding.convert(JOB, manifest)).status.running >= now.replicas)

        editing.update(self._cluster, JOB, job, edit)
        return self._until(is_whole, _GROWTH_SECONDS)

    def _until(self, is_reached: Callable[[], bool], seconds: float) -> bool:
        deadline, pause = time.monotonic() + seconds, 0.1
        while not is_reached():
            if time.monotonic() > deadline or self._stop.wait(pause := min(pause * 1.5, 2.0)):
                return False
        return True

    def _patiently(self, call: Callable[[], V]) -> V:
        """Try again through an outage, but not when a server that is ready keeps saying no."""
        deadline, refusals = time.monotonic() + _OUTAGE_SECONDS, 0
        while True:
            try:
                return call()
            except Refused:
                raise
            except VcctlError:
                with suppress(VcctlError):
                    self._cluster.api.get("/readyz", timeout=5, retry=False)
                    refusals += 1
                if refusals > 2 or time.monotonic() > deadline or self._stop.wait(0.5):
                    raise

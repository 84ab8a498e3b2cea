"""`vcctl recover --watch`.

The main thread follows the cluster and diagnoses it. Two more work from its latest view, one on notices and one on
remedies, so that neither a slow webhook nor a long preemption delays the noticing of a change. Each remedy has a thread
of its own, and the next begins when it is over, or is a reservation that only waits.
"""

import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Protocol

from msgspec import Struct

from vcctl import sentences
from vcctl.actions import signals
from vcctl.actions.console import Console
from vcctl.actions.eviction import release
from vcctl.actions.interrupt import Interrupt
from vcctl.actions.recovery import diagnoses, rounds
from vcctl.actions.recovery.lease import Lease
from vcctl.actions.recovery.options import Options
from vcctl.actions.recovery.rate_limit import RateLimit
from vcctl.actions.recovery.records import Entry
from vcctl.actions.recovery.remedies import Remedies
from vcctl.actions.recovery.reports import Reporter
from vcctl.analysis.diagnosis import pending
from vcctl.analysis.diagnosis.findings import Diagnosis, Finding
from vcctl.analysis.diagnosis.scope import Scope
from vcctl.analysis.recovery import allowance, waits
from vcctl.analysis.recovery.cases import Proposal
from vcctl.analysis.recovery.planner import UNEXAMINED, Question, RecoveryPlanner
from vcctl.errors import VcctlError
from vcctl.objects import clock
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored.policy import ACTIONS, MAKING_ROOM, REMEDIES
from vcctl.sentences import Text
from vcctl.sources import reading
from vcctl.sources.cluster.live import Cluster
from vcctl.sources.source import Source

SETTLE = 3.0
"""Seconds that a new cause must last before anyone is told."""
EAGER_SECONDS, IDLE_SHARE = 10.0, 0.01
"""After a change the search for remedies gets so much CPU time. From then on it gets this share of a core."""
IGNORED_SECONDS = 120.0
"""If the model has had a gang starting for this long, and none has started, the scheduler is taken to be stalled."""
_LONGEST_ROUND = 15.0
"""Seconds after which even a long list is gone over again, so that a new wait is published in time."""
_SWEEP_SECONDS = 30.0
"""Between two looks for expired holds."""
_CATCH_UP_SECONDS = 10.0
"""For so long after a remedy, the holds in the view may be its own, which are released already."""
_MIN_BACKOFF, _MAX_BACKOFF = 3.0, 600.0
"""Before the same remedy is taken up again. Each try reads the whole cluster, even one that comes to nothing."""


class Round(Struct):
    """The main thread's latest view."""

    planner: RecoveryPlanner
    overdue: Sequence[Finding]
    told: Sequence[Finding]
    settled: Sequence[Finding]
    """Waits of any length whose state has lasted for `SETTLE`."""
    waiting: Sequence[Finding]
    is_stalled: bool


class Log(Protocol):
    """What a watch tells the user, from any of its threads."""

    def state(self, stale: str | None, warnings: Sequence[Text]) -> None:
        """Why the view is out of date, if it is, and the warnings that hold now."""

    def turn(self, turn: waits.Turn, now: float) -> None: ...

    def entry(self, entry: Entry, now: float) -> None: ...


class Watcher:
    def __init__(self, cluster: Cluster, options: Options, reporter: Reporter, console: Console, log: Log) -> None:
        self._cluster, self._options, self._console, self._log = cluster, options, console, log
        self._lease: Lease | None = None
        self._stop, self._stale = Interrupt(), True
        self._round: Round | None = None
        self._wakes = threading.Event(), threading.Event()
        self._reporting = threading.Lock()
        self._under_way = set[waits.Key]()
        self._reporter, self._limit = reporter, RateLimit(options.policy.max_actions_per_hour)
        self._examined: dict[Question, float] = {}
        self._backoff: dict[Question, tuple[float, float]] = {}
        self._searched: tuple[RecoveryPlanner | None, float, float] = None, 0.0, 0.0
        """The latest view, the CPU time spent on it, and when the search may go on."""
        self._logged: dict[str, dict[object, object]] = {}
        self._lift_leftovers_at = 0.0 if options.may_leave_holds else float("inf")
        self._swept = self._acted = 0.0

    def run(self) -> None:
        """Until it is told to end."""
        cluster, options = self._cluster, self._options
        if options.acts:
            allowed = ", ".join(action for action in ACTIONS if action in options.policy.allowed)
            self._console.confirm(f"Keep running, and {allowed} on {cluster.origin}?", yes=options.yes)
        with signals.until_terminated(), ExitStack() as stack:
            if options.lease and options.acts:  # one that only looks must not keep the Lease from one that acts
                space, _, name = options.lease.rpartition("/")
                self._lease = stack.enter_context(Lease(cluster, space or cluster.namespace, name, self._console.note))
            stack.callback(self._finish)
            self._follow()

    def _leads(self) -> bool:
        return self._lease is None or self._lease.is_held()

    def _follow(self) -> None:
        cluster, options, tracker = self._cluster, self._options, waits.Tracker(SETTLE)
        for work, wake in zip((self._report, self._remedy), self._wakes, strict=True):
            threading.Thread(target=self._serve, args=(work, wake), daemon=True).start()
        planner, warnings, shown, handed = None, list[Text](), list[Text](), 0.0
        for result, stale in diagnoses.updates(cluster, self._examine, debug=options.debug):
            if result:
                snapshot, diagnosis = result
                if planner is None:
                    self._console.note(f"Watching {cluster.origin}{'' if options.acts else ', and changing nothing'}.")
                planner = RecoveryPlanner(snapshot, options.policy, options.namespace, version=options.version)
                tracker.update(snapshot, diagnosis.items, planner.after)
                warnings = diagnosis.warnings
            self._stale, now = bool(stale), clock.now()
            if options.may_leave_holds and not self._leads():
                self._lift_leftovers_at = 0.0  # whoever leads meanwhile may crash
            unripe = tracker.new_doubts(now).difference(shown)
            shown = [warning for warning in warnings if warning not in unripe]
            self._log.state(stale, [*shown, *self._reporter.warnings])
            if stale or not planner:
                continue
            turns = tracker.turns(now)
            for turn in turns:
                self._log.turn(turn, now)
            # Cool-downs end and retries fall due with no change in the cluster. A long list is gone over less often.
            if result or turns or now - handed >= min(len(tracker.waits) / 100, _LONGEST_ROUND):
                handed, self._round = now, _round(planner, tracker, now)
                for wake in self._wakes:
                    wake.set()

    def _finish(self) -> None:
        """Let a write that is under way end, and a preemption give everything back."""
        signals.ignore("SIGINT", "SIGTERM", "SIGHUP")
        self._stop.set()
        self._reporting.acquire()
        while self._under_way:
            time.sleep(0.02)

    def _examine(self, source: Source) -> tuple[Snapshot, Diagnosis]:
        namespace = self._options.namespace
        snapshot = reading.read_cluster(
            source, namespace, also=reading.job_wants(source, namespace or source.namespace)
        )
        return snapshot, pending.diagnose(
            snapshot, Scope(namespace), version=self._options.version, use_published=False, estimates=True
        )

    def _objection(self) -> str:
        if self._stop.is_set() or not self._leads():
            return "this replica is stopping, or no longer leads"
        return "the view is out of date" if self._stale else ""

    def _announced(self, proposal: Proposal) -> str:
        """The last objection. Making room can take many minutes, so the log also says when it begins."""
        if not (objection := self._objection()) and proposal.action in MAKING_ROOM:
            finding = proposal.case.finding
            lead = f"Starting {proposal.action} for {finding.target} ({finding.namespace}): "
            self._console.note(lead + proposal.summary + ".")
        return objection

    def _serve(self, work: Callable[[Round], bool], wake: threading.Event) -> None:
        """`work` returns whether it has more to do. It rests as long as it has computed, so diagnosis gets its turn."""
        trouble = ""
        while wake.wait():
            wake.clear()
            began, before, trouble = time.thread_time(), trouble, ""
            try:
                if self._round and not self._objection() and work(self._round):
                    wake.set()
            except Exception as error:  # a thread that died would leave a recover that only seems to run
                trouble = self._told(error, unless=before)
            time.sleep(max(time.thread_time() - began, 2.0 if trouble else 0.05))

    def _told(self, error: Exception, unless: str = "") -> str:
        if isinstance(error, BrokenPipeError):  # nothing may be done that cannot be logged
            self._stop.set()
            signal.raise_signal(signal.SIGTERM)
            return "the log is closed"
        known = isinstance(error, VcctlError)
        trouble = str(error) if known else f"A round met a fault in vcctl ({type(error).__name__})."
        if self._options.debug and not known:
            import traceback

            traceback.print_exception(error)
        if trouble != unless:
            self._console.warn(trouble)
        return trouble

    def _report(self, view: Round) -> bool:
        notifications = self._reporter.notifications(view.planner, view.told, view.settled, view.waiting, clock.now())
        if not self._options.acts:
            self._log_changes(
                "reports", [(each.slot, waits.state_of(each.entry.finding), each.entry) for each in notifications]
            )
            return False
        deadline = time.monotonic() + 1
        for notification in notifications:
            if self._objection() or (self._round is not view and time.monotonic() > deadline):
                return True
            with self._reporting:
                if entry := self._reporter.carry_out(self._cluster, notification):
                    self._log.entry(entry, clock.now())
        return False

    def _remedy(self, view: Round) -> bool:
        options, now = self._options, clock.now()
        if options.acts and now - self._swept >= _SWEEP_SECONDS:
            is_first, self._swept = not self._swept, now
            release.lift_expired(self._cluster, self._console, unlabelled=is_first)
        if options.policy.allowed and options.policy.allowed.isdisjoint(REMEDIES):
            return False
        if now >= self._lift_leftovers_at:
            self._lift_leftovers_at = now + 30
            if not self._remedies.lift_leftovers(self._console):
                self._lift_leftovers_at = float("inf")
        if now - self._acted < _CATCH_UP_SECONDS and view.planner.is_room_being_made(now):
            return False
        self._backoff = {slot: rest for slot, rest in self._backoff.copy().items() if now < rest[0] + _MAX_BACKOFF}
        spent, resume = self._searched[1:] if self._searched[0] is view.planner else (0.0, 0.0)
        work = allowance.SLICE if now >= resume else 0  # what is left over comes first in the next round
        began, seen = time.thread_time(), list[Entry]()
        for proposal in view.planner.proposals(view.overdue, now, most_work=work, examined=self._examined):
            entry = rounds.preview(proposal, options.policy)
            if not proposal.obstacle and options.acts:
                key = proposal.case.key
                if key in self._under_way or now < self._backoff.get((proposal.action, key), (0.0, 0.0))[0]:
                    continue
                stalled = "the scheduler starts nothing that the model says it should" if view.is_stalled else ""
                if not (bar := stalled or ("" if proposal.finishes else self._limit.bar(now))):
                    self._take(view, proposal)
                    return True
                entry = Entry(entry.finding, entry.action, "skipped", bar)
            seen.append(entry)
        # Figures in a detail move with every change, so only its first words decide whether it is news.
        news = [
            ((e.action or "", waits.key_of(e.finding)), (e.outcome, sentences.render(e.detail).split()[:3]), e)
            for e in seen
        ]
        self._log_changes("remedies", news)
        self._examined = {slot: self._examined[slot] for slot, _, _ in news if slot in self._examined}
        if not work or all(entry.detail != UNEXAMINED for entry in seen):
            return False
        spent += (took := time.thread_time() - began)
        rest = took / IDLE_SHARE if spent > EAGER_SECONDS else 0.0
        self._searched = view.planner, spent, now + rest
        return True

    def _take(self, view: Round, proposal: Proposal) -> None:
        options = self._options
        self._limit.note(self._cluster.read(RateLimit.want(options.namespace)))
        fresh, has_made_way = rounds.RecoveryInput(self._cluster, options, view.overdue), threading.Event()
        self._under_way.add(proposal.case.key)
        threading.Thread(target=self._attend, args=(proposal, fresh, has_made_way), daemon=True).start()
        has_made_way.wait()

    def _attend(self, proposal: Proposal, fresh: rounds.RecoveryInput, has_made_way: threading.Event) -> None:
        try:
            entry = rounds.take(proposal, fresh, self._remedies, self._limit, self._announced, has_made_way.set)
            self._conclude((proposal.action, proposal.case.key), entry)
        except Exception as error:
            self._conclude((proposal.action, proposal.case.key), Entry(proposal.case.finding, outcome="skipped"))
            self._told(error)
        finally:
            self._under_way.remove(proposal.case.key)
            has_made_way.set()
            self._wakes[1].set()

    def _conclude(self, question: Question, entry: Entry) -> None:
        last = self._backoff.get(question, (0.0, 0.0))[1]
        pause = min(2 * last or _MIN_BACKOFF, _MAX_BACKOFF) if entry.outcome != "done" else _MIN_BACKOFF
        self._backoff[question] = clock.now() + pause, pause
        if entry.outcome in ("failed", "incomplete") and self._options.may_leave_holds:
            self._lift_leftovers_at = 0.0
        if entry.outcome != "skipped":
            self._acted = clock.now()
            self._log.entry(entry, self._acted)

    @cached_property
    def _remedies(self) -> Remedies:
        return Remedies(self._cluster, self._limit, self._stop, self._options.timeout)

    def _log_changes(self, topic: str, news: Sequence[tuple[object, object, Entry]]) -> None:
        """Log each entry whose gist is not what was last said in its slot."""
        before, after = self._logged.get(topic, {}), dict[object, object]()
        for slot, gist, entry in news:
            after[slot] = before.get(slot) if entry.detail == UNEXAMINED else gist
            if after[slot] != before.get(slot):
                self._log.entry(entry, clock.now())
        self._logged[topic] = after


def _round(planner: RecoveryPlanner, tracker: waits.Tracker, now: float) -> Round:
    every = list(tracker.waits.values())
    told = [wait.finding for wait in every if wait.told is wait.finding and wait.missing is None]
    ignored = (wait.changed for wait in every if wait.finding.verdict == "starting" and wait.missing is None)
    is_stalled = now - max(min(ignored, default=now), tracker.last_start) > IGNORED_SECONDS
    settled = [wait.finding for wait in every if wait.missing is None and now - wait.changed >= SETTLE]
    return Round(planner, tracker.overdue(now), told, settled, [wait.finding for wait in every], is_stalled)

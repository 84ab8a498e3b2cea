"""`vcctl recover --watch`.

The main thread follows the cluster and diagnoses it. Two more work from its latest view, one on notices and one on
remedies, so that neither a slow webhook nor a long preemption delays the noticing of a change.
"""

import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from msgspec import Struct

from vcctl.actions.interrupt import Interrupt
from vcctl.actions.recovery import rounds
from vcctl.actions.recovery.allowance import Allowance
from vcctl.actions.recovery.lease import Lease
from vcctl.actions.recovery.records import Entry
from vcctl.actions.recovery.remedies import Remedies
from vcctl.analysis.diagnosis import pending
from vcctl.analysis.diagnosis.findings import Diagnosis, Finding
from vcctl.analysis.diagnosis.scope import Scope
from vcctl.analysis.recovery import waits
from vcctl.analysis.recovery.cases import Proposal
from vcctl.analysis.recovery.desk import UNEXAMINED, Desk, Question
from vcctl.cli import evicting, following, pending_watch
from vcctl.cli.recovering import Setup
from vcctl.errors import VcctlError
from vcctl.objects import holds
from vcctl.objects.policy import ACTIONS, REMEDIES
from vcctl.objects.snapshot import Snapshot
from vcctl.sources import survey
from vcctl.sources.source import Source
from vcctl.views import live
from vcctl.views import recovery as views
from vcctl.views import waits as wait_views

SETTLE = 3.0
"""Seconds that a new cause must last before anyone is told."""
SEARCH_SECONDS = 1.0
"""For each kind of remedy in each round. What is left over comes first in the next."""
EAGER_SECONDS, IDLE_SHARE = 10.0, 0.01
"""After a change the search for remedies gets so much CPU time. From then on it gets this share of a core."""
IGNORED_SECONDS = 120.0
"""If the model has had a gang starting for this long, and none has started, the scheduler is taken to be stalled."""
_SWEEP_SECONDS = 30.0
"""Between two looks for expired holds."""
_SHORTEST_REST, _LONGEST_REST = 3.0, 600.0
"""Before the same remedy is taken up again. Each try reads the whole cluster, even one that comes to nothing."""


class Round(Struct):
    """The main thread's latest view."""

    desk: Desk
    overdue: Sequence[Finding]
    told: Sequence[Finding]
    waiting: Sequence[Finding]
    is_stalled: bool


def follow(setup: Setup, lease: str | None) -> None:
    env, log = setup.env, live.Log(setup.env.terminal)
    if setup.acts:
        allowed = ", ".join(action for action in ACTIONS if action in setup.policy.allowed)
        env.terminal.confirm(f"Keep running, and {allowed} on {env.cluster.origin}?", yes=setup.yes)
    with following.until_terminated(), ExitStack() as stack:
        leads: Callable[[], bool] = lambda: True  # noqa: E731
        if lease and setup.acts:  # one that only looks must not keep the Lease from one that acts
            space, _, name = lease.rpartition("/")
            elected = Lease(env.cluster, space or env.cluster.namespace, name, env.terminal.note)
            leads = stack.enter_context(elected).is_held
        watcher = _Watcher(setup, log, leads)
        stack.callback(watcher.finish)
        watcher.run()


class _Watcher:
    def __init__(self, setup: Setup, log: live.Log, leads: Callable[[], bool]) -> None:
        self._setup, self._log, self._leads = setup, log, leads
        self._stop, self._stale = Interrupt(), True
        self._round: Round | None = None
        self._wakes = threading.Event(), threading.Event()
        self._reporting, self._remedying = threading.Lock(), threading.Lock()
        self._reporter, self._allowance = setup.reporter(), Allowance(setup.policy.max_actions_per_hour)
        self._remedies: Remedies | None = None
        self._examined: dict[Question, float] = {}
        self._resting: dict[Question, tuple[float, float]] = {}
        self._searched: tuple[Desk | None, float, float] = None, 0.0, 0.0
        """The latest view, the CPU time spent on it, and when the search may go on."""
        self._said: dict[str, dict[object, object]] = {}
        self._tidy_at = 0.0 if setup.holds_in_passing else float("inf")
        self._swept = 0.0

    def run(self) -> None:
        setup, env, tracker = self._setup, self._setup.env, waits.Tracker(SETTLE)
        for work, wake in zip((self._report, self._remedy), self._wakes, strict=True):
            threading.Thread(target=self._serve, args=(work, wake), daemon=True).start()
        desk, warnings, handed = None, list[str](), 0.0
        for result, stale in pending_watch.diagnoses(env, self._examine):
            if result:
                snapshot, diagnosis = result
                if desk is None:
                    env.terminal.note(f"Watching {env.cluster.origin}{'' if setup.acts else ', and changing nothing'}.")
                desk = Desk(snapshot, setup.policy, setup.namespace, version=env.volcano_version)
                tracker.update(snapshot, diagnosis.items, desk.after)
                warnings = diagnosis.warnings
            self._stale, now = bool(stale), time.time()
            if setup.holds_in_passing and not self._leads():
                self._tidy_at = 0.0  # whoever leads meanwhile may crash
            self._log.mark(stale)
            self._log.warn([*warnings, *self._reporter.warnings])
            if stale or not desk:
                continue
            turns = tracker.turns(now)
            for turn in turns:
                wait_views.write(self._log, turn, now)
            # Cool-downs end and retries fall due with no change in the cluster. A long list is gone over less often.
            if result or turns or now - handed >= len(tracker.waits) / 100:
                handed, self._round = now, _round(desk, tracker, now)
                for wake in self._wakes:
                    wake.set()

    def finish(self) -> None:
        """Let a write that is under way end, and a preemption give everything back."""
        following.ignore_signals("SIGINT", "SIGTERM", "SIGHUP")
        self._stop.set()
        self._reporting.acquire()
        self._remedying.acquire()

    def _examine(self, source: Source) -> tuple[Snapshot, Diagnosis]:
        snapshot, namespace = survey.survey(source, self._setup.namespace), self._setup.namespace
        return snapshot, pending.diagnose(snapshot, Scope(namespace), version=self._setup.env.volcano_version)

    def _objection(self, _: object = None) -> str:
        if self._stop.is_set() or not self._leads():
            return "this replica is stopping, or no longer leads"
        return "the view is out of date" if self._stale else ""

    def _serve(self, work: Callable[[Round], bool], wake: threading.Event) -> None:
        """`work` returns whether it has more to do. It rests as long as it has computed, so diagnosis gets its turn."""
        trouble = ""
        while wake.wait():
            wake.clear()
            began, before, trouble = time.thread_time(), trouble, ""
            try:
                if self._round and not self._objection() and work(self._round):
                    wake.set()
            except BrokenPipeError:  # nothing may be done that cannot be logged
                return signal.raise_signal(signal.SIGTERM)
            except Exception as error:  # a thread that died would leave a recover that only seems to run
                known = isinstance(error, VcctlError)
                trouble = str(error) if known else f"A round met a fault in vcctl ({type(error).__name__})."
                if self._setup.env.verbosity and not known:
                    import traceback

                    traceback.print_exc()
                if trouble != before:
                    self._setup.env.terminal.warn(trouble)
            time.sleep(max(time.thread_time() - began, 2.0 if trouble else 0.05))
        return None

    def _report(self, view: Round) -> bool:
        errands = self._reporter.errands(view.desk, view.told, view.waiting, time.time())
        if not self._setup.acts:
            self._say_once("reports", [(each.slot, waits.state_of(each.entry.finding), each.entry) for each in errands])
            return False
        deadline = time.monotonic() + 1
        for errand in errands:
            if self._objection() or (self._round is not view and time.monotonic() > deadline):
                return True
            with self._reporting:
                if entry := self._reporter.carry_out(self._setup.env.cluster, errand):
                    views.write(self._log, entry, time.time())
        return False

    def _remedy(self, view: Round) -> bool:
        setup, now = self._setup, time.time()
        if setup.acts and now - self._swept >= _SWEEP_SECONDS:
            # The first sweep lists everything, and so also finds holds that have no label.
            wants = () if self._swept else holds.wants(None, setup.namespace or setup.env.cluster.namespace)
            self._swept = now
            evicting.lift_expired(setup.env, wants)
        if setup.policy.allowed and setup.policy.allowed.isdisjoint(REMEDIES):
            return False
        if now >= self._tidy_at:
            self._tidy_at = now + 30
            if not setup.lift_leftovers(self._hands):
                self._tidy_at = float("inf")
        self._resting = {slot: rest for slot, rest in self._resting.items() if now < rest[0] + _LONGEST_REST}
        spent, resume = self._searched[1:] if self._searched[0] is view.desk else (0.0, 0.0)
        seconds = SEARCH_SECONDS if now >= resume else 0.0
        began, seen = time.thread_time(), list[Entry]()
        for proposal in view.desk.proposals(view.overdue, now, seconds=seconds, examined=self._examined):
            entry = setup.foreseen(proposal)
            if not proposal.obstacle and setup.acts:
                if now < self._resting.get((proposal.action, proposal.case.key), (0.0, 0.0))[0]:
                    continue
                stalled = "the scheduler starts nothing that the model says it should" if view.is_stalled else ""
                if not (bar := stalled or ("" if proposal.finishes else self._allowance.bar(now))):
                    self._take(view, proposal)
                    return True
                entry = Entry(entry.finding, entry.action, "skipped", bar)
            seen.append(entry)
        # Figures in a detail move with every change, so only its first words decide whether it is news.
        news = [((e.action or "", waits.key_of(e.finding)), (e.outcome, e.detail.split()[:3]), e) for e in seen]
        self._say_once("remedies", news)
        self._examined = {slot: self._examined[slot] for slot, _, _ in news if slot in self._examined}
        if not seconds or all(entry.detail != UNEXAMINED for entry in seen):
            return False
        spent += (took := time.thread_time() - began)
        rest = took / IDLE_SHARE if spent > EAGER_SECONDS else 0.0
        self._searched = view.desk, spent, now + rest
        return True

    def _take(self, view: Round, proposal: Proposal) -> None:
        setup = self._setup
        self._allowance.note(setup.env.cluster.read(Allowance.want(setup.namespace)))
        look = setup.look(view.overdue)
        with self._remedying:
            entry = rounds.take(proposal, look, self._hands, self._allowance, self._objection)
            if entry.outcome != "skipped":
                views.write(self._log, entry, time.time())
        question = proposal.action, proposal.case.key
        last = self._resting.get(question, (0.0, 0.0))[1]
        pause = min(2 * last or _SHORTEST_REST, _LONGEST_REST) if entry.outcome != "done" else _SHORTEST_REST
        self._resting[question] = time.time() + pause, pause
        if entry.outcome in ("failed", "incomplete") and setup.holds_in_passing:
            self._tidy_at = 0.0

    @property
    def _hands(self) -> Remedies:
        if not self._remedies:
            self._remedies = Remedies(self._setup.env.cluster, self._allowance, self._stop, self._setup.timeout)
        return self._remedies

    def _say_once(self, topic: str, news: Sequence[tuple[object, object, Entry]]) -> None:
        """Log each entry whose gist is not what was last said in its slot."""
        before, after = self._said.get(topic, {}), dict[object, object]()
        for slot, gist, entry in news:
            after[slot] = before.get(slot) if entry.detail == UNEXAMINED else gist
            if after[slot] != before.get(slot):
                views.write(self._log, entry, time.time())
        self._said[topic] = after


def _round(desk: Desk, tracker: waits.Tracker, now: float) -> Round:
    every = list(tracker.waits.values())
    told = [wait.finding for wait in every if wait.told is wait.finding and wait.missing is None]
    ignored = (wait.changed for wait in every if wait.finding.verdict == "starting" and wait.missing is None)
    is_stalled = now - max(min(ignored, default=now), tracker.last_start) > IGNORED_SECONDS
    return Round(desk, tracker.overdue(now), told, [wait.finding for wait in every], is_stalled)

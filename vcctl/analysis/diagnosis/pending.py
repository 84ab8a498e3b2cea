"""The diagnosis of waiting work: run the model to rest, name what blocks each gang, then let all other work end."""

import time
from collections.abc import Iterable, Iterator

from vcctl.analysis import hold_status, reservations, words
from vcctl.analysis.diagnosis import blockers, catalogue, doubts, held, membership, placed, reserved, unscheduled, waits
from vcctl.analysis.diagnosis.blockers import Blockers
from vcctl.analysis.diagnosis.findings import Cause, Diagnosis, Finding
from vcctl.analysis.diagnosis.fit import Fit
from vcctl.analysis.diagnosis.no_eviction import NoEviction
from vcctl.analysis.diagnosis.scope import EVERYTHING, Scope
from vcctl.objects import ownership, quantity
from vcctl.objects.core import BUDGET, PRIORITY_CLASS
from vcctl.objects.jobs import JOB
from vcctl.objects.meta import AnyKind, Meta
from vcctl.objects.pods import POD, Pod
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.storage import CLAIM
from vcctl.objects.volcano import PODGROUP, PodGroup, PodGroupSpec
from vcctl.scheduler import allocate, controllers, cycles, devices, drain, gangs, installation, order, placement
from vcctl.scheduler.enqueue import Gates
from vcctl.scheduler.gangs import BOUND, PENDING, UNBORN, Gang, Task
from vcctl.scheduler.session import Session

SECONDS = 60.0
"""How long the model may search before it answers `unknown`."""


def diagnose(
    snapshot: Snapshot,
    scope: Scope = EVERYTHING,
    *,
    version: str = "",
    funnel: bool = False,
    seconds: float = SECONDS,
) -> Diagnosis:
    """`version` overrides Volcano's release. With `funnel`, findings say how many nodes survive each constraint."""
    return Examination(snapshot, scope, version=version, funnel=funnel, seconds=seconds).looking_ahead()


class Examination:
    """The model at rest, and the findings so far: gangs that do not start have causes but no final verdict."""

    def __init__(
        self,
        snapshot: Snapshot,
        scope: Scope,
        *,
        version: str = "",
        funnel: bool = False,
        seconds: float = SECONDS,
        ties: int = 0,
    ) -> None:
        """`ties` picks one of the ways in which the scheduler's random choices among equals can fall."""
        self.snapshot, self.scope, self.funnel = snapshot, scope, funnel
        self.is_blind = blockers.is_blind(snapshot)
        self.sessions = [
            Session(snapshot, each, seconds=seconds, ties=ties) for each in installation.schedulers(snapshot, version)
        ]
        self.findings: list[Finding] = []
        self.blocked: dict[Session, dict[Gang, Finding]] = {session: {} for session in self.sessions}
        self.starting: set[str] = set()
        """All work that starts with nothing changed, in scope or not, as `target (namespace)`."""
        self._served = {name: session for session in reversed(self.sessions) for name in session.scheduler.names}
        self._is_contested = False
        self._evicted: set[Gang | None] = set()
        self._lone: dict[Gang, Finding] = {}
        self._without_gang()
        for session in self.sessions:
            self._examine(session)
        self._held()
        self._unreserved: Examination | None = None
        self._twins: list[tuple[Finding, Finding]] = []
        if (self._lone or any(self.blocked.values())) and snapshot.derived(reservations.every):
            self._unreserved = Examination(
                reservations.lifted(snapshot), scope, version=version, seconds=seconds, ties=ties
            )
            self._behind_reservations(self._unreserved)
        self._paused = time.monotonic()

    def looking_ahead(self) -> Diagnosis:
        """Tell waiting from stuck. This uses the sessions up. Time spent elsewhere is not held against them."""
        pause = time.monotonic() - self._paused
        compared = [(finding, list(finding.causes), twin) for finding, twin in self._twins]
        for session, blocked in self.blocked.items():
            session.deadline += pause
            lone = self._lone if session is self.sessions[0] else {}
            if (blocked or lone) and not self.is_blind:
                self._drain(session, blocked, lone)
            self._evicted.update(task.gang for task, _, _ in session.evicted)
            for gang, finding in blocked.items():
                doubts.temper(session, gang, finding, contested=self._is_contested, evicted=gang in self._evicted)
        if self._unreserved and any(finding.verdict != "waiting" for finding, _ in self._twins):
            self._unreserved.looking_ahead()
            for finding, causes, twin in compared:
                reserved.settle(finding, causes, twin)
        self.findings.sort(key=_identity)
        return Diagnosis(self.findings, self.warnings, self.snapshot.now)

    @property
    def warnings(self) -> list[str]:
        found = self.snapshot.warnings(*blockers.WHOLE, JOB, PRIORITY_CLASS, *self._missed())
        found += hold_status.warnings(self.snapshot)
        for session in self.sessions:
            found += session.scheduler.warnings + session.scheduler.doubts
            found += [doubts.TIMED_OUT] * session.timed_out
        found += (note for finding in self.findings if finding.verdict == "unknown" for note in finding.notes)
        return list(dict.fromkeys(found))

    def _missed(self) -> Iterator[AnyKind]:
        """Unread kinds that shape the fixes: budgets decide who may go, and claims which rivals can start."""
        if self.is_blind or not any(finding.no_eviction for finding in self.findings):
            return
        if (gap := self.snapshot.gaps.get(BUDGET)) and gap.why != "not-in-file":
            yield BUDGET
        waiting = (pod for pod in self.snapshot.all(POD) if pod.is_unscheduled)
        if CLAIM in self.snapshot.gaps and any(v.persistent_volume_claim for pod in waiting for v in pod.spec.volumes):
            yield CLAIM

    def session_of(self, finding: Finding) -> Session:
        return self._serving(finding.pods[:1])

    def _session_of(self, gang: Gang) -> Session:
        return self._serving([*gang.strays[:1], *(task.pod for task in gang.tasks[:1])])

    def _serving(self, pods: Iterable[Pod]) -> Session:
        """With several Volcano schedulers, the one that these pods name."""
        return next(filter(None, (self._served.get(pod.spec.scheduler_name) for pod in pods)), self.sessions[0])

    def _examine(self, session: Session) -> None:
        mine = [g for g in session.astir if len(self.sessions) == 1 or self._session_of(g) is session]
        self.findings += (
            self._bound(g) for g in mine if g.states[BOUND] and not is_waiting(g) and self.scope.has_gang(g)
        )
        waiting = seen_waiting(self.snapshot, mine)
        surplus = {gang for gang in waiting if gang.has_started}
        findings = {gang: self._opened(session, gang) for gang in waiting if self.scope.has_gang(gang)}
        can_rank = findings and all(map(self.snapshot.sees, (POD, PODGROUP, PRIORITY_CLASS)))
        for line in (
            order.lines(session, (gang for gang in waiting if gang not in surplus)).values() if can_rank else ()
        ):
            for position, gang in enumerate(line, 1):
                if gang in findings:
                    findings[gang].place = position, len(line)
        if not findings:
            return
        free_to_go = set() if self.is_blind else set(_unhindered(session, findings))
        if not self.is_blind:
            cycles.settle(session)
        started = {g for g in waiting if g.has_started and not (g in surplus and placement.unplaced(session, g))}
        names = {gang: ownership.label_of(self.snapshot, gang.group) for gang in sorted(started, key=lambda g: g.key)}
        self.starting |= {f"{name} ({gang.key[0]})" for gang, name in names.items()}
        ahead: dict[str, list[str]] = {}
        for gang, name in names.items():
            ahead.setdefault(gang.queue, []).append(name)
        anyone, victims = list(names.values())[:3], dict[Gang, set[str]]()
        for task, beneficiary, _ in session.evicted:
            self._evicted.add(task.gang)
            victims.setdefault(beneficiary, set()).add(ownership.label_of(self.snapshot, task.pod))
        self._is_contested = bool(session.evicted) or len(started) < len(waiting)
        state, reasons = Blockers(session), NoEviction(session)
        for gang, finding in findings.items():
            if gang in started:
                finding.evicts = sorted(victims.get(gang, ()))
                finding.verdict = "starting"
                doubts.temper(session, gang, finding, contested=self._is_contested, evicted=gang in self._evicted)
                continue
            finding.causes, needed = state.of(gang), placement.needed(session, gang)
            if gang in free_to_go and finding.causes and started:
                first = words.few(ahead.get(gang.queue, anyone)[:3], total=len(started))
                finding.causes.append(Cause("outranked", f"It would start now, but the room goes to {first} first."))
            if not self.is_blind and any(cause.code in catalogue.ROOM for cause in finding.causes):
                finding.no_eviction = list(reasons.causes(gang, needed))
            if self.funnel and needed and state.on_nodes(gang, needed):
                finding.funnel = list(Fit(session, state.holders, gang, needed).funnel())
            self.blocked[session][gang] = finding
        self.findings += findings.values()

    def _held(self) -> None:
        """The hold is all that there is to say of held work, whatever is left of its pods and podgroups."""
        if not (stopped := self.snapshot.derived(held.stopped)):
            return
        self.findings = [each for each in self.findings if (each.namespace, each.target) not in stopped]
        self.findings += held.findings(self.snapshot, self.scope)

    def _behind_reservations(self, unreserved: "Examination") -> None:
        twins = {_identity(finding): finding for finding in unreserved.findings}
        for session, blocked in (*self.blocked.items(), (self.sessions[0], self._lone)):
            for gang, finding in blocked.items():
                if twin := twins.get(_identity(finding)):
                    reserved.explain(session, gang, finding, twin)
                    self._twins.append((finding, twin))

    def _opened(self, session: Session, gang: Gang) -> Finding:
        requests = [task.request for task in placement.needed(session, gang)]
        pods = [task.pod for task in placement.unplaced(session, gang)] + gang.strays
        requests = requests or [pod.requests for pod in gang.strays]
        return Finding(
            target=ownership.label_of(self.snapshot, gang.group),
            namespace=gang.key[0],
            verdict="unknown",
            group=gang.group,
            job=gang.job,
            pods=pods,
            queue=gang.queue,
            since=waits.of_gang(gang, self.snapshot),
            needs=quantity.total(requests) if requests else gang.needs or {},
            shapes=waits.shapes(requests),
            scheduler_message=waits.message(pods, gang.group),
        )

    def _bound(self, gang: Gang) -> Finding:
        pods = [task.pod for task in gang.having(BOUND)]
        cause, verdict = placed.not_started(pods, self.snapshot.now)
        return Finding(
            target=ownership.label_of(self.snapshot, gang.group),
            namespace=gang.key[0],
            verdict=verdict,
            causes=[cause],
            group=gang.group,
            job=gang.job,
            pods=pods,
            queue=gang.queue,
            since=min(filter(None, (pod.started or pod.created for pod in pods)), default=None),
        )

    def _without_gang(self) -> None:
        snapshot, scope, session = self.snapshot, self.scope, self.sessions[0]
        with_gang = {gang.job.key for gang in session.gangs.values() if gang.job}
        for job in snapshot.all(JOB):
            # A Job that was suspended or has ended is not waiting, unless the user asks about it.
            if (
                job.key not in with_gang
                and scope.has(job.key, scope.jobs)
                and (scope.label or controllers.is_active(job))
            ):
                self.findings += filter(None, [unscheduled.of_job(session, job)])
        strays: dict[object, list[Pod]] = {}
        for pod in snapshot.all(POD):
            if not pod.spec.node_name and pod.is_unscheduled and scope.has(pod.key, scope.pods):
                home = self._served.get(pod.spec.scheduler_name, session)
                group = pod.group or (controllers.implied_group(pod) if pod.spec.scheduler_name in self._served else "")
                if (pod.namespace, group) not in home.gangs:
                    owner = pod.group or ownership.label_of(snapshot, pod)
                    strays.setdefault((pod.namespace, owner, pod.spec.scheduler_name), []).append(pod)
        for pods in strays.values():
            finding = unscheduled.of_pods(session, sorted(pods, key=lambda pod: pod.name), self._served)
            if devices.by_hami(finding.pods[0]) and finding.verdict == "unknown" and not self.is_blind:
                self._by_cards(session, finding)
            self.findings.append(finding)
        named = {(finding.namespace, finding.target) for finding in self.findings}
        for finding in unscheduled.of_workloads(snapshot):
            wanted = scope.namespace in (None, finding.namespace) and scope.label in ("", finding.target)
            self.findings += [finding] * (wanted and (finding.namespace, finding.target) not in named)

    def _by_cards(self, session: Session, finding: Finding) -> None:
        """HAMi's scheduler knows no queues or gangs, so the node filters and the cards decide for one pod."""
        pod = finding.pods[0]
        gang = Gang(PodGroup(Meta(pod.name, pod.namespace), PodGroupSpec(1)), "", 0, job=None, sub_groups=False)
        ignored = session.devices.ignored(pod)
        gang.adopt(task := Task(pod, {r: n for r, n in pod.requests.items() if r not in ignored}, gang))
        session.move(task, UNBORN)
        if causes := Blockers(session).on_nodes(gang, [task]):
            finding.causes, self._lone[gang] = blockers.merged(causes, []), finding

    def _drain(self, session: Session, blocked: dict[Gang, Finding], lone: dict[Gang, Finding]) -> None:
        def passes_through(gang: Gang) -> bool:
            elsewhere = len(self.sessions) > 1 and self._session_of(gang) is not session
            return (
                elsewhere or membership.awaits_its_pods(session, gang) or doubts.kueue(self.snapshot, gang) is not None
            )

        started = drain.drain(session, blocked, passes_through)
        lasting = Blockers(session)
        for gang, finding in blocked.items():
            finding.verdict = "waiting" if gang in started else "stuck"
            if gang not in started and gang.key in session.gangs:
                finding.causes = blockers.merged(finding.causes, lasting.of(gang))
        for gang, finding in lone.items():
            finding.verdict = "waiting" if placement.fits(session, gang) else "stuck"


def _identity(finding: Finding) -> tuple[str, str, str]:
    return finding.namespace, finding.target, finding.group.name if finding.group else ""


def is_waiting(gang: Gang) -> bool:
    """Whether it has, or should have, pods that lack a node."""
    if gang.group.is_terminating or (gang.job and not controllers.is_active(gang.job)):
        return False
    if gang.states[PENDING] or gang.strays:
        return True
    return not gang.has_started and (gang.phase not in ("Completed", "Running") or gang.states[UNBORN] > 0)


def seen_waiting(snapshot: Snapshot, among: Iterable[Gang]) -> list[Gang]:
    """A running gang whose pods are hidden only seems to lack them, and a held one has no place in its queue."""
    waiting = [g for g in among if is_waiting(g) and (g.phase != "Running" or snapshot.sees(POD, g.key[0]))]
    if stopped := snapshot.derived(held.stopped):
        return [gang for gang in waiting if (gang.key[0], ownership.label_of(snapshot, gang.group)) not in stopped]
    return waiting


def _unhindered(session: Session, candidates: Iterable[Gang]) -> Iterator[Gang]:
    """The gangs that would start now if no other waited."""
    gates = Gates(session)
    for gang in candidates:
        needed = placement.needed(session, gang)
        if not needed or not gang.account or allocate.is_barred(session, gang) or any(map(session.is_gated, needed)):
            continue
        if gang.phase == "Pending" and next(gates.shortages(gang), None):
            continue
        unborn = gangs.demand(gang.having(UNBORN))
        short = next(session.queues.allocation(gang.account, gangs.demand(needed), unborn), None)
        if not short and len(needed) + gang.bound >= gang.minimum and placement.fits(session, gang) == placement.NOW:
            yield gang

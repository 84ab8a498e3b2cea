"""The diagnosis of waiting work: run the model to rest, name what blocks each gang, then let all other work end."""

from collections.abc import Iterable, Iterator

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.diagnosis import (
    blockers,
    catalogue,
    chance,
    doubts,
    expectations,
    held,
    hung,
    membership,
    owners,
    partial_view,
    placed,
    races,
    reserved,
    unscheduled,
    waits,
)
from vcctl.analysis.diagnosis.blockers import Blockers
from vcctl.analysis.diagnosis.findings import Cause, Diagnosis, Finding
from vcctl.analysis.diagnosis.fit import Fit
from vcctl.analysis.diagnosis.no_eviction import NoEviction
from vcctl.analysis.diagnosis.omissions import Omissions
from vcctl.analysis.diagnosis.scope import EVERYTHING, Scope
from vcctl.analysis.holds import reservations
from vcctl.analysis.holds import status as hold_status
from vcctl.objects import ownership, quantity
from vcctl.objects.kubernetes.core import BUDGET, LIMIT_RANGE, PRIORITY_CLASS, RUNTIME_CLASS
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.kubernetes.storage import CLAIM
from vcctl.objects.meta import AnyKind
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.scheduler import installation
from vcctl.scheduler.api import gangs
from vcctl.scheduler.api.devices.rules import by_hami
from vcctl.scheduler.api.filters import NOW
from vcctl.scheduler.api.gangs import BOUND, PENDING, UNBORN, Gang
from vcctl.scheduler.controllers import job_controller, needs, podgroup_controller
from vcctl.scheduler.simulation import STEPS, Simulation
from vcctl.sentences import Text

FEW_STEPS = STEPS // 6
"""The limit on the model's work where the diagnosis is a sideline."""


def diagnose(
    snapshot: Snapshot,
    scope: Scope = EVERYTHING,
    *,
    version: str = "",
    funnel: bool = False,
    steps: float = STEPS,
    use_published: bool = True,
    estimates: bool = False,
) -> Diagnosis:
    """`version` overrides Volcano's release. With `funnel`, findings say how many nodes survive each constraint."""
    result = Examination(
        snapshot, scope, version=version, funnel=funnel, steps=steps, estimates=estimates
    ).looking_ahead()
    return with_published(snapshot, result) if use_published else result


def with_published(snapshot: Snapshot, result: Diagnosis) -> Diagnosis:
    """With what `vcctl recover` has published, where the snapshot shows too little."""
    if result.items and partial_view.is_forbidden(snapshot, *blockers.WHOLE):
        result.warnings.append(partial_view.HINT)
    if result.items and snapshot.warnings():
        from vcctl.analysis.recovery import published  # late: most readers see everything

        published.fall_back(snapshot, result)
    return result


class Examination:
    """The model at rest, and the findings so far: gangs that do not start have causes but no final verdict."""

    def __init__(
        self,
        snapshot: Snapshot,
        scope: Scope,
        *,
        version: str = "",
        funnel: bool = False,
        steps: float = STEPS,
        ties: int = 0,
        estimates: bool = False,
    ) -> None:
        """`ties` picks one of the ways in which the scheduler's random choices among equals can fall.

        With `estimates`, waiting gangs are told when they will start.
        """
        self._estimates = estimates
        self.snapshot, self.scope, self.funnel = snapshot, scope, funnel
        self.is_blind = blockers.is_blind(snapshot)
        self.simulations = [
            Simulation(snapshot, each, steps=steps, ties=ties) for each in installation.schedulers(snapshot, version)
        ]
        if not (snapshot.sees(POD) and snapshot.sees(PODGROUP)):
            for simulation in self.simulations:
                simulation.queues.charge_unseen()
        self.findings: list[Finding] = []
        self.blocked: dict[Simulation, dict[Gang, Finding]] = {simulation: {} for simulation in self.simulations}
        self.starting: set[Text] = set()
        """All work that starts with nothing changed, in scope or not, as `target (namespace)`."""
        self._served = {
            name: simulation for simulation in reversed(self.simulations) for name in simulation.scheduler.names
        }
        self._is_contested = False
        self._version, self._steps, self._ties, self._by_chance = version, steps, ties, ""
        self._evicted: set[Gang | None] = set()
        self._varied: dict[Gang, Text] = {}
        self._rival_queues = False
        self._lone: dict[Gang, Finding] = {}
        self._without_gang()
        for simulation in self.simulations:
            self._examine(simulation)
        self._held()
        self.findings = owners.reviewed(snapshot, scope, self.findings)
        self._unreserved: Examination | None = None
        self._twins: list[tuple[Finding, Finding]] = []
        if (self._lone or any(self.blocked.values())) and snapshot.derived(reservations.every):
            self._unreserved = Examination(
                reservations.lifted(snapshot), scope, version=version, steps=steps, ties=ties
            )
            self._behind_reservations(self._unreserved)

    def looking_ahead(self) -> Diagnosis:
        """Tell waiting from stuck. This uses the sessions up."""
        compared = [(finding, list(finding.causes), twin) for finding, twin in self._twins]
        for simulation, blocked in self.blocked.items():
            lone = self._lone if simulation is self.simulations[0] else {}
            if blocked and self._estimates and not self.is_blind:
                expectations.attach(simulation, blocked, is_for_one_job=bool(self.scope.label))
            if (blocked or lone) and not self.is_blind:
                self._look_ahead(simulation, blocked, lone)
            self._evicted.update(task.gang for task, _, _ in simulation.evicted)
            omissions = Omissions(simulation, self._varied, rival_queues=self._rival_queues)
            for gang, finding in blocked.items():
                doubts.temper(simulation, gang, finding, contested=self._is_contested, evicted=gang in self._evicted)
                omissions.temper(gang, finding)
        if self._unreserved and any(finding.verdict != "waiting" for finding, _ in self._twins):
            self._unreserved.looking_ahead()
            for finding, causes, twin in compared:
                reserved.settle(finding, causes, twin)
        if self._by_chance and not self._ties:
            chance.temper(self.simulations[0], self.findings, self._by_chance, self._redrawn)
        for finding in self.findings if self._estimates else ():
            expectations.conclude(self.snapshot, finding)
        self.findings.sort(key=lambda finding: finding.identity)
        return Diagnosis(self.findings, self.warnings, self.snapshot.now)

    def _redrawn(self, ties: int) -> list[Finding]:
        other = Examination(self.snapshot, self.scope, version=self._version, steps=self._steps, ties=ties)
        return other.looking_ahead().items

    @property
    def warnings(self) -> list[Text]:
        found: list[Text] = [*self.snapshot.warnings(*blockers.WHOLE, JOB, PRIORITY_CLASS, *self._missed())]
        found += hold_status.warnings(self.snapshot)
        for simulation in self.simulations:
            found += partial_view.scheduler_warnings(self.snapshot, simulation.scheduler)
            found += simulation.scheduler.doubts
            found += [doubts.TIMED_OUT] * simulation.timed_out
        found += (note for finding in self.findings if finding.verdict == "unknown" for note in finding.notes)
        if partial_view.is_forbidden(self.snapshot, *blockers.WHOLE):  # the warnings about rights say the same
            found = [each for each in found if each != doubts.partial(self.snapshot)]
        return list(dict.fromkeys(found))

    def _missed(self) -> Iterator[AnyKind]:
        """Unread kinds that shape the fixes: budgets decide who may go, and claims which rivals can start."""
        if not self.is_blind and any(not pod.uid for finding in self.findings for pod in finding.pods[:1]):
            gaps = self.snapshot.gaps  # these shape the pods that do not exist yet
            yield from (k for k in (LIMIT_RANGE, RUNTIME_CLASS) if k in gaps and gaps[k].why != "not-in-file")
        if self.is_blind or not any(finding.no_eviction for finding in self.findings):
            return
        if (gap := self.snapshot.gaps.get(BUDGET)) and gap.why != "not-in-file":
            yield BUDGET
        waiting = (pod for pod in self.snapshot.all(POD) if pod.is_unscheduled)
        if CLAIM in self.snapshot.gaps and any(v.persistent_volume_claim for pod in waiting for v in pod.spec.volumes):
            yield CLAIM

    def simulation_of(self, finding: Finding) -> Simulation:
        return self._serving(finding.pods[:1])

    def _simulation_of(self, gang: Gang) -> Simulation:
        return self._serving([*gang.other_scheduler_pods[:1], *(task.pod for task in gang.tasks[:1])])

    def _serving(self, pods: Iterable[Pod]) -> Simulation:
        """With several Volcano schedulers, the one that these pods name."""
        return next(filter(None, (self._served.get(pod.spec.scheduler_name) for pod in pods)), self.simulations[0])

    def _examine(self, simulation: Simulation) -> None:
        mine = [
            g for g in simulation.active_gangs if len(self.simulations) == 1 or self._simulation_of(g) is simulation
        ]
        self.findings += (
            self._bound(g) for g in mine if g.states[BOUND] and not is_waiting(g) and self.scope.has_gang(g)
        )
        waiting = seen_waiting(self.snapshot, mine)
        surplus = {gang for gang in waiting if gang.has_started}
        findings = {gang: self._opened(simulation, gang) for gang in waiting if self.scope.has_gang(gang)}
        can_rank = findings and all(map(self.snapshot.sees, (POD, PODGROUP, PRIORITY_CLASS)))
        for line in simulation.lines(gang for gang in waiting if gang not in surplus).values() if can_rank else ():
            for position, gang in enumerate(line, 1):
                if gang in findings:
                    findings[gang].place = position, len(line)
        if not findings:
            return
        free_to_go = set() if self.is_blind else set(_unhindered(simulation, findings))
        if not self.is_blind:
            self._varied |= simulation.settle_in_doubt(waiting)
        started = {g for g in waiting if g.has_started and not (g in surplus and simulation.unplaced(g))}
        started -= {gang for gang in started if needs.unmet(self.snapshot, gang)}
        names = {gang: ownership.label_of(self.snapshot, gang.group) for gang in sorted(started, key=lambda g: g.key)}
        self.starting |= {sentences.work(f"{name} ({g.key[0]})", g.key[0], g.queue) for g, name in names.items()}
        ahead: dict[str, list[Gang]] = {}
        for gang in names:
            ahead.setdefault(gang.queue, []).append(gang)
        anyone, victims = list(names)[:3], dict[Gang, dict[str, Text]]()
        for task, beneficiary, _ in simulation.evicted:
            self._evicted.add(task.gang)
            name, queue = ownership.label_of(self.snapshot, task.pod), task.gang.queue if task.gang else ""
            victims.setdefault(beneficiary, {})[name] = sentences.work(name, task.pod.namespace, queue)
        self._is_contested = bool(simulation.evicted) or len(started) < len(waiting)
        self._rival_queues |= 0 < len(started) < len(waiting) and len({gang.queue for gang in waiting}) > 1
        omissions = Omissions(simulation, self._varied, rival_queues=self._rival_queues)
        self._by_chance = self._by_chance or chance.at_stake(simulation)
        state, reasons = Blockers(simulation), NoEviction(simulation)
        for gang, finding in findings.items():
            if gang in started:
                finding.evicts = sorted(victims.get(gang, {}).values(), key=sentences.render)
                finding.verdict = "starting"
                doubts.temper(simulation, gang, finding, contested=self._is_contested, evicted=gang in self._evicted)
                omissions.temper(gang, finding)
                continue
            finding.causes, needed = state.of(gang), simulation.needed(gang)
            if gang in free_to_go and finding.causes and started:
                first = words.several(
                    (sentences.work(names[g], g.key[0], g.queue) for g in ahead.get(gang.queue, anyone)[:3]),
                    total=len(started),
                )
                finding.causes.append(Cause("outranked", "It fits now, but the resources go to " + first + " first."))
            if not self.is_blind and any(cause.code in catalogue.ROOM for cause in finding.causes):
                finding.no_eviction = list(reasons.causes(gang, needed))
            if self.funnel and needed and state.on_nodes(gang, needed):
                finding.funnel = list(Fit(simulation, state.holders, gang, needed, is_partial=self.is_blind).funnel())
            self.blocked[simulation][gang] = finding
        self.findings += findings.values()

    def _held(self) -> None:
        """The hold is all that there is to say of held work, whatever is left of its pods and podgroups."""
        if not (stopped := self.snapshot.derived(held.stopped)):
            return
        self.findings = [each for each in self.findings if (each.namespace, each.target) not in stopped]
        self.findings += held.findings(self.snapshot, self.scope)

    def _behind_reservations(self, unreserved: "Examination") -> None:
        twins = {finding.identity: finding for finding in unreserved.findings}
        for simulation, blocked in (*self.blocked.items(), (self.simulations[0], self._lone)):
            for gang, finding in blocked.items():
                if twin := twins.get(finding.identity):
                    reserved.explain(simulation, gang, finding, twin)
                    self._twins.append((finding, twin))

    def _opened(self, simulation: Simulation, gang: Gang) -> Finding:
        requests = [task.request for task in simulation.needed(gang)]
        pods = [task.pod for task in simulation.unplaced(gang)] + gang.other_scheduler_pods
        requests = requests or [pod.requests for pod in gang.other_scheduler_pods]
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
            since=min(filter(None, map(placed.since, pods)), default=None),
        )

    def _without_gang(self) -> None:
        snapshot, scope, simulation = self.snapshot, self.scope, self.simulations[0]
        with_gang = {gang.job.key for gang in simulation.gangs.values() if gang.job}
        for job in snapshot.all(JOB):
            # A Job that was suspended or has ended is not waiting, unless the user asks about it.
            if (
                job.key not in with_gang
                and scope.has(job.key, scope.jobs)
                and (scope.label or job_controller.is_active(job))
            ):
                self.findings += filter(None, [unscheduled.of_job(simulation, job)])
        strays: dict[object, list[Pod]] = {}
        for pod in snapshot.all(POD):
            if not pod.spec.node_name and pod.is_unscheduled and scope.has(pod.key, scope.pods):
                home = self._served.get(pod.spec.scheduler_name, simulation)
                group = pod.group or (
                    podgroup_controller.implied_group(pod) if pod.spec.scheduler_name in self._served else ""
                )
                if (pod.namespace, group) not in home.gangs:
                    owner = pod.group or ownership.label_of(snapshot, pod)
                    strays.setdefault((pod.namespace, owner, pod.spec.scheduler_name), []).append(pod)
        for pods in strays.values():
            finding = unscheduled.of_pods(simulation, sorted(pods, key=lambda pod: pod.name), self._served)
            if by_hami(finding.pods[0]) and finding.verdict == "unknown" and not self.is_blind:
                self._by_cards(simulation, finding)
            self.findings.append(finding)
        named = {(finding.namespace, finding.target) for finding in self.findings}
        for finding in unscheduled.of_workloads(snapshot):
            wanted = scope.namespace in (None, finding.namespace) and scope.label in ("", finding.target)
            self.findings += [finding] * (wanted and (finding.namespace, finding.target) not in named)

    def _by_cards(self, simulation: Simulation, finding: Finding) -> None:
        """HAMi's scheduler knows no queues or gangs, so the node filters and the cards decide for one pod."""
        gang = simulation.gang_of_one(finding.pods[0])
        if causes := Blockers(simulation).on_nodes(gang, gang.tasks):
            finding.causes, self._lone[gang] = blockers.merged(causes, []), finding

    def _look_ahead(self, simulation: Simulation, blocked: dict[Gang, Finding], lone: dict[Gang, Finding]) -> None:
        def passes_through(gang: Gang) -> bool:
            elsewhere = len(self.simulations) > 1 and self._simulation_of(gang) is not simulation
            return (
                elsewhere
                or membership.awaits_its_pods(simulation, gang)
                or doubts.kueue(self.snapshot, gang) is not None
            )

        hanging = hung.tasks(simulation)
        hindsight = simulation.look_ahead(blocked, passes_through, hanging)
        started = hindsight.started
        if not simulation.timed_out:
            self._varied |= races.Races(simulation, hindsight).doubts(blocked)
        self._varied |= {g: hung.note(simulation, hanging, blocked[g]) for g in hindsight.after_hung & blocked.keys()}
        lasting = Blockers(simulation)
        for gang, finding in blocked.items():
            finding.verdict = "waiting" if gang in started else "stuck"
            if gang not in started and gang.key in simulation.gangs:
                finding.causes = blockers.merged(finding.causes, lasting.of(gang))
        for gang, finding in lone.items():
            finding.verdict = "waiting" if simulation.fits(gang) else "stuck"


def is_waiting(gang: Gang) -> bool:
    """Whether it has, or should have, pods that lack a node."""
    if gang.group.is_terminating or (gang.job and not job_controller.is_active(gang.job)):
        return False
    if gang.states[PENDING] or gang.other_scheduler_pods:
        return True
    return not gang.has_started and (gang.phase not in ("Completed", "Running") or gang.states[UNBORN] > 0)


def seen_waiting(snapshot: Snapshot, among: Iterable[Gang]) -> list[Gang]:
    """A running gang whose pods are hidden only seems to lack them, and a held one has no place in its queue."""
    waiting = [g for g in among if is_waiting(g) and (g.phase != "Running" or snapshot.sees(POD, g.key[0]))]
    if stopped := snapshot.derived(held.stopped):
        return [gang for gang in waiting if (gang.key[0], ownership.label_of(snapshot, gang.group)) not in stopped]
    return waiting


def _unhindered(simulation: Simulation, candidates: Iterable[Gang]) -> Iterator[Gang]:
    """The gangs that would start now if no other waited."""
    gates = simulation.gates()
    for gang in candidates:
        needed = simulation.needed(gang)
        if not needed or not gang.queue_state or simulation.is_barred(gang) or any(map(simulation.is_gated, needed)):
            continue
        if gang.phase == "Pending" and next(gates.shortages(gang), None):
            continue
        unborn = gangs.demand(gang.having(UNBORN))
        short = next(simulation.queues.allocation(gang.queue_state, gangs.demand(needed), unborn), None)
        if not short and len(needed) + gang.bound >= gang.minimum and simulation.fits(gang) == NOW:
            yield gang

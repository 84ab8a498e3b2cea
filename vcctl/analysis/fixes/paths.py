"""The search for one gang: take the gentlest step for the first blocker, replay the scheduler, and go on.

For a stuck gang it ends when no lasting cause is left. For one that only waits, it ends when the gang starts.
"""

import heapq
from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct

from vcctl.analysis.diagnosis import catalogue
from vcctl.analysis.diagnosis.findings import IGNORED, Cause, Finding, Fix, Verdict
from vcctl.analysis.diagnosis.pending import Examination
from vcctl.analysis.diagnosis.scope import Scope
from vcctl.analysis.failures import avoidance
from vcctl.analysis.failures.bad_nodes import BadNode
from vcctl.analysis.fixes import (
    blocking,
    cards,
    changes,
    describing,
    holds,
    lasting,
    limits,
    nodes,
    plugins,
    pods,
    rules,
    setup,
    sizes,
    whatif,
)
from vcctl.analysis.fixes.rules import Rank
from vcctl.analysis.fixes.steps import Case, Harm, Step, changes_of
from vcctl.analysis.holds import reservations
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import POD
from vcctl.scheduler.api.gangs import Gang
from vcctl.scheduler.simulation import Simulation
from vcctl.sentences import Text

_TABLES = [each.REMEDIES for each in (setup, cards, blocking, limits, pods, sizes, nodes, holds, plugins)]
_ENOUGH = 3
_DRAWS, _FEW_NODES, _FEW_PODS = 4, 200, 3000
_OUTRANKED = Cause("outranked", "")
_ON_NODES = catalogue.RANK["node-selector-mismatch"]


class Outcome(Struct, frozen=True):
    """What a replay showed of a path."""

    verdict: Verdict
    sequel: str = ""
    """Ends the summary of a fix that does not start the gang at once."""
    verified: bool = False
    evicts: bool = False
    delays: Sequence[Text] = ()


class Search:
    """A path is a list of steps, and the one that ranks first is replayed next."""

    def __init__(
        self,
        now: Examination,
        finding: Finding,
        causes: Sequence[Cause],
        version: str,
        *,
        tries: int,
        is_thorough: bool,
        unsent: bool = False,
        own_only: bool = False,
    ) -> None:
        """`causes` are the lasting ones. Unless it `is_thorough`, it follows one path to its end and wants one fix."""
        self.now, self.finding, self.version, self.unsent, self.own_only = now, finding, version, unsent, own_only
        self.tries, self.is_thorough, self.is_stuck = tries, is_thorough, bool(causes)
        self.outcomes: dict[tuple[str, ...], Outcome] = {}
        """By a path's summaries. Those of an alike gang may be put here, to spare their replays."""
        self._codes = {cause.code for cause in causes}
        self._own = self._codes - catalogue.PASSING
        self._frontier: list[tuple[int, Rank, int, list[Step]]] = []
        self._seen = set[bytes]()
        self._bad_nodes: dict[tuple[str, ...], list[BadNode]] = {}
        self._halfway: tuple[list[Step], Outcome] | None = None
        self._anyway = {(gang.key, gang.phase) for gang in _advanced(now.simulation_of(finding))}
        self._extend([], now.simulation_of(finding), finding, causes)

    @property
    def is_exhaustive(self) -> bool:
        return not self._frontier

    def fixes(self, worst: Harm = Harm.POLICY) -> list[tuple[Rank, Fix]]:
        found: list[tuple[Rank, set[str], Fix]] = []
        while self._frontier and len(found) < (_ENOUGH if self.is_thorough else 1):
            _, rank, _, steps = self._frontier[0]
            key, subjects = _key(steps), _subjects(steps)
            is_needless = rank[0] > worst or any(_covers(done, fix, subjects) for _, done, fix in found)
            if not (is_needless or self.tries or key in self.outcomes):
                break
            heapq.heappop(self._frontier)
            if is_needless or not (outcome := self.outcomes.get(key) or self._replay(steps)):
                continue
            self.outcomes[key] = outcome
            if outcome.sequel and any(done <= subjects for _, done, _ in found):
                continue
            rank = max(rank, (Harm.DESTROY, *rank)) if outcome.evicts else rank
            found.append((rank, subjects, self._fix(steps, outcome)))
            if rank[0] <= Harm.REPAIR:  # what explains the wait is no reason to change a policy
                worst = min(worst, Harm(Harm.POLICY - 1))
        if self._halfway:
            steps, outcome = self._halfway
            rank, subjects = rules.rank(steps), _subjects(steps)
            if not any(done >= subjects and whole[0] <= max(rank[0], Harm.SET_ASIDE) for whole, done, _ in found):
                self.outcomes[_key(steps)] = outcome
                found.append((rank, subjects, self._fix(steps, outcome)))
        return [(rank, fix) for rank, _, fix in found]

    def _fix(self, steps: Sequence[Step], outcome: Outcome) -> Fix:
        fix = describing.fix(steps, self.finding, self.now, unsent=self.unsent)
        fix.summary += outcome.sequel and f"; it then {outcome.sequel}"
        fix.outcome, fix.verified, fix.delays = outcome.verdict, outcome.verified, list(outcome.delays)
        if bad := self._bad_nodes.get(tuple(step.summary for step in steps)):
            fix.notes = [*fix.notes, avoidance.caution(bad)]
        return fix

    def _replay(self, steps: list[Step]) -> Outcome | None:
        """None if the path is no fix yet. Its continuations are then on the frontier."""
        self.tries -= 1
        snapshot = whatif.applied(self.now.snapshot, changes_of(steps))
        after = Examination(snapshot, Scope.around(self.finding), version=self.version)
        if bad := _bad_nodes_for(after):  # the fix must work without them
            self._bad_nodes[tuple(step.summary for step in steps)] = bad
            after = Examination(avoidance.cordoned(snapshot), after.scope, version=self.version)
        if not (blocked := next(filter(is_blocked, after.findings), None)):
            return self._unblocked(after)
        if steps[-1].must_start:
            return None
        causes, delays = list[Cause](), describing.delays(self.now, after)
        if _awaits_reservation(blocked) and not _awaits_reservation(self.finding):
            if not holds.can_release(snapshot, blocked):
                return Outcome("waiting", "waits for a reservation to end", delays=delays)
        elif self.is_stuck:
            causes = lasting.by_code(blocked)
            if self.is_thorough or not (causes or self._codes.isdisjoint(each.code for each in blocked.causes)):
                causes = lasting.Outlook(after).lasting(blocked)
            if not causes and blocked.verdict == "waiting":
                return Outcome("waiting", "waits its turn", delays=delays)
            if not causes:
                return Outcome("unknown", "still waits for resources", delays=delays)
            self._note_halfway(steps, causes)
        self._extend(steps, after.simulation_of(blocked), blocked, causes)
        return None

    def _unblocked(self, after: Examination) -> Outcome | None:
        findings = after.findings
        if not (findings and (after.is_blind or all(each.verdict == "starting" or each.notes for each in findings))):
            return None
        is_assumed = any(after.simulation_of(each).scheduler.is_assumed for each in findings)
        verified = not is_assumed and all(each.verdict == "starting" for each in findings)
        verified = verified and not (self.is_thorough and hangs_on_chance(after, self.version))
        evicts, delays = any(each.evicts for each in findings), describing.delays(self.now, after)
        return Outcome("starting" if verified else "unknown", verified=verified, evicts=evicts, delays=delays)

    def _note_halfway(self, steps: list[Step], left: Sequence[Cause]) -> None:
        """A cause of the job's own is worth removing, even if what is then left is costly to remove or has no fix."""
        rank, codes = rules.rank(steps), {cause.code for cause in left}
        is_progress = self._own - codes if rank[0] <= Harm.REPAIR else self._own and codes <= catalogue.PASSING
        if is_progress and not self._halfway:
            self._halfway = steps, Outcome("stuck", f"still has the cause {left[0].code}")

    def _extend(self, steps: list[Step], simulation: Simulation, blocked: Finding, causes: Sequence[Cause]) -> None:
        """When rivals take what the steps gave, more of the same would only feed them. The gang has to go first."""
        own = blocked.group.key if blocked.group else None
        rivals = [gang for gang in _advanced(simulation) if gang.key != own]
        gainers = [gang for gang in rivals if (gang.key, gang.phase) not in self._anyway]
        case = Case(
            self.now.snapshot, simulation, blocked, gainers or rivals, own_only=self.own_only, is_stuck=bool(causes)
        )
        done, onward = _subjects(steps), list(_next_steps(case, causes or blocked.causes))
        if not causes and gainers and any(step.subject in done for step in onward):
            onward = [step for step in onward if step.subject not in done] + _remedies(case, _OUTRANKED)
        if not steps:  # these would start it whatever its other causes are
            outranked = [cause for cause in blocked.causes if cause.code == _OUTRANKED.code and not causes]
            onward += (step for cause in (*outranked, *blocked.no_eviction) for step in _remedies(case, cause))
        for path in ([*steps, step] for step in onward):
            mark = msgspec.json.encode(sorted(changes_of(path), key=changes.identity))
            if mark not in self._seen and rules.is_in_proportion(path, is_stuck=self.is_stuck):
                self._seen.add(mark)
                depth = 0 if self.is_thorough else -len(path)
                heapq.heappush(self._frontier, (depth, rules.rank(path), len(self._seen), path))


def _bad_nodes_for(after: Examination) -> list[BadNode]:
    """Those that the gang could be given."""
    for finding in after.findings:
        simulation = after.simulation_of(finding)
        if gang := finding.group and simulation.gangs.get(finding.group.key):
            return avoidance.open_to(simulation, gang.tasks)
    return []


def is_blocked(finding: Finding) -> bool:
    return any(cause.subject != IGNORED for cause in finding.causes)


def hangs_on_chance(drawn: Examination, version: str) -> list[Finding]:
    """The findings that start or not as the scheduler's random choices fall. Many nodes even those choices out."""
    if drawn.is_blind or len(drawn.snapshot.all(NODE)) > _FEW_NODES or len(drawn.snapshot.all(POD)) > _FEW_PODS:
        return []

    def starting(examination: Examination) -> set[tuple[str, str]]:
        return {(f.namespace, f.target) for f in examination.findings if f.verdict == "starting"}

    others = (Examination(drawn.snapshot, drawn.scope, version=version, ties=ties) for ties in range(1, _DRAWS))
    unsteady = {key for other in others for key in starting(other) ^ starting(drawn)}
    return [finding for finding in drawn.findings if (finding.namespace, finding.target) in unsteady]


def _key(steps: Sequence[Step]) -> tuple[str, ...]:
    return tuple(step.summary for step in steps)


def _subjects(steps: Sequence[Step]) -> set[str]:
    return {step.subject for step in steps}


def _covers(done: set[str], fix: Fix, subjects: set[str]) -> bool:
    """Whether a path is more work than a fix. A larger amount may still start at once what that fix leaves waiting."""
    return len(done) < len(subjects) or (done == subjects and fix.outcome != "waiting")


def _advanced(simulation: Simulation) -> list[Gang]:
    """The gangs that the model has admitted or started."""
    return [
        gang
        for gang in simulation.active_gangs
        if gang.phase in ("Inqueue", "Running") and gang.phase != gang.group.status.phase
    ]


def _awaits_reservation(finding: Finding) -> bool:
    """Whether it would start if there were none."""
    return finding.main_cause is not None and finding.main_cause.code == reservations.CODE


def _next_steps(case: Case, causes: Sequence[Cause]) -> Iterator[Step]:
    """For the first blocker that has remedies. Causes on the nodes are often alternatives, so all of them are tried."""
    for cause in causes:
        yield from (steps := _remedies(case, cause))
        on_nodes = cause.code == "cluster-too-small" or catalogue.RANK[cause.code] >= _ON_NODES
        if not (on_nodes or cause.subject == IGNORED) and (steps or cause.code not in catalogue.NODES):
            return


def _in_terms_of(case: Case, cause: Cause) -> Cause:
    """Behind a reservation, a cause comes from the replay without it, and so points to the queues of that replay."""
    queues = case.simulation.queues
    shortages = [
        msgspec.structs.replace(each, queue_state=own)
        if each.queue_state and (own := queues.queue_states.get(each.queue_state.name)) not in (None, each.queue_state)
        else each
        for each in cause.shortages
    ]
    return msgspec.structs.replace(cause, shortages=shortages)


def _remedies(case: Case, cause: Cause) -> list[Step]:
    cause = _in_terms_of(case, cause)
    steps = (step for table in _TABLES for remedy in table.get(cause.code, ()) for step in remedy(case, cause))
    return [step for step in steps if rules.allows(case, step)]

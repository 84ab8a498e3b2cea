"""Finding fixes: take the gentlest step for the first blocker, replay the scheduler, and go on until it starts."""

import heapq
from collections.abc import Iterator, Sequence

import msgspec

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.diagnosis import blockers, catalogue, doubts, partial_view
from vcctl.analysis.diagnosis.findings import IGNORED, Cause, Change, Diagnosis, Finding, Fix
from vcctl.analysis.diagnosis.pending import Examination, with_published
from vcctl.analysis.diagnosis.scope import Scope
from vcctl.analysis.fixes import audience, changes, holds, limits, nodes, owners, pods, setup, templates, whatif
from vcctl.analysis.fixes.steps import Case, Harm, Step
from vcctl.analysis.holds import reservations
from vcctl.analysis.holds import status as hold_status
from vcctl.analysis.preemption import planner
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.scheduler.api.gangs import Gang
from vcctl.scheduler.simulation import STEPS, Simulation
from vcctl.sentences import Text

_ENOUGH = 3
_MOST_STEPS = 10
_EFFORT = 120_000
"""Pods and podgroups that the replays for one gang may cover in all. A count, not a time, so that answers repeat."""
_FEWEST_TRIES, _MOST_TRIES = 4, 80
_DRAWS, _FEW_NODES, _FEW_PODS = 4, 200, 3000
_TABLES = (setup.REMEDIES, limits.REMEDIES, pods.REMEDIES, nodes.REMEDIES, holds.REMEDIES)
_OUTRANKED = Cause("outranked", "")
_PASSING = {*catalogue.ROOM, "queue-held-by-inqueue", "waiting-for-terminating-pods", "gang-broken"}
"""Causes that may end when other work does."""
_ON_NODES = catalogue.RANK["node-selector-mismatch"]


def diagnose(
    snapshot: Snapshot, scope: Scope, *, version: str = "", funnel: bool = False, unsent: bool = False
) -> Diagnosis:
    """A diagnosis in which each blocked gang has its fixes. Work that is `unsent` is mended in its file."""
    now = Examination(snapshot, scope, version=version, funnel=funnel)
    exhausted = [
        finding for finding in now.findings if _is_blocked(finding) and not _attach(now, finding, version, unsent)
    ]
    unsteady = _hangs_on_chance(now, version)
    result = now.looking_ahead()
    for finding in unsteady:
        finding.notes.append("The outcome depends on the scheduler's random choice among equal nodes or pods.")
    for finding in exhausted:
        finding.notes.append("The search for a fix reached its limit without finding one.")
    for finding in result.items if partial_view.is_forbidden(snapshot, *blockers.WHOLE) else ():
        audience.mark(finding)
    return result if unsent else with_published(snapshot, result)


def own_fixes(snapshot: Snapshot, finding: Finding, version: str = "") -> list[Fix]:
    """The fixes for a finding that touch only the objects of its own tenant."""
    if not _is_blocked(finding) or any(cause.code == "held-by-kueue" for cause in finding.causes):
        return []
    if not (finding.group or finding.job or finding.pods):
        return [fix for fix in owners.fixes(snapshot, finding) if audience.is_own(fix.changes, finding.namespace)]
    now = Examination(snapshot, Scope.around(finding), version=version)
    same = next((each for each in now.findings if each.target == finding.target and _is_blocked(each)), None)
    return _Search(now, same, version, unsent=False, own_only=True).fixes() if same else []


def _attach(now: Examination, finding: Finding, version: str, unsent: bool) -> bool:
    """Give a finding its fixes, the least disruptive first. False if the search gave up with none."""
    snapshot = now.snapshot
    if finding.causes[0].code == hold_status.CODE:
        finding.fixes = holds.for_held(snapshot, finding)
        return True
    if not (finding.group or finding.job or finding.pods):
        finding.fixes = owners.fixes(snapshot, finding)
        return True
    if finding.group and doubts.kueue(snapshot, now.simulation_of(finding).gangs[finding.group.key]):
        return True
    search = _Search(now, finding, version, unsent)
    finding.fixes = [*search.fixes(), *(() if unsent else _preemption(now, finding))]
    if partial_view.is_forbidden(snapshot, *blockers.WHOLE):
        own = _Search(now, finding, version, unsent, own_only=True).fixes()
        finding.fixes = list({fix.summary: fix for fix in (*own, *finding.fixes)}.values())
    return bool(finding.fixes or search.is_exhaustive)


class _Search:
    """For one gang. A path is a list of steps, and the path whose worst step is gentlest is replayed next."""

    def __init__(
        self, now: Examination, finding: Finding, version: str, unsent: bool, *, own_only: bool = False
    ) -> None:
        self.finding, self.own_only = finding, own_only
        self.now, self.version, self.unsent, self.scope = now, version, unsent, Scope.around(finding)
        size = len(now.snapshot.all(POD)) + len(now.snapshot.all(PODGROUP)) + 1
        self.tries = max(min(_EFFORT // size, _MOST_TRIES), _FEWEST_TRIES)
        self._is_sparing = self.tries < _MOST_STEPS
        """With so few tries, it takes several steps at once, and follows one path to its end before another."""
        self._has_skipped = False
        self._has_other_cause = not _awaits_reservation(finding)
        self._frontier: list[tuple[Harm, int, int, list[Step]]] = []
        self._seen = set[bytes]()
        self._anyway = {(gang.key, gang.phase) for gang in _advanced(now.simulation_of(finding))}
        self._extend([], now.simulation_of(finding), finding)

    @property
    def is_exhaustive(self) -> bool:
        return not (self._frontier or self._has_skipped)

    def fixes(self) -> list[Fix]:
        found: list[tuple[Harm, set[str], Fix]] = []
        while self._frontier and self.tries and len(found) < _ENOUGH:
            harm, _, _, steps = heapq.heappop(self._frontier)
            if any(topics <= _topics(steps) for _, topics, _ in found):
                continue
            self.tries -= 1
            after = Examination(whatif.applied(self.now.snapshot, _changes(steps)), self.scope, version=self.version)
            if blocked := next(filter(_is_blocked, after.findings), None):
                if (
                    self._has_other_cause
                    and _awaits_reservation(blocked)
                    and not holds.can_release(after.snapshot, blocked)
                ):
                    fix = _described(steps, self.finding, self.now, after, self.unsent)
                    fix.summary += "; it then waits for a reservation to end"
                    found.append((harm, _topics(steps), fix))
                elif self.own_only and _lasting(self.finding) and not _lasting(blocked):
                    fix = _described(steps, self.finding, self.now, after, self.unsent)
                    fix.summary += "; it then still waits for resources"
                    found.append((harm, _topics(steps), fix))
                elif len(steps) < _MOST_STEPS:
                    self._extend(steps, after.simulation_of(blocked), blocked)
            elif after.findings and (after.is_blind or all(f.verdict == "starting" or f.notes for f in after.findings)):
                fix = _described(steps, self.finding, self.now, after, self.unsent)
                fix.verified = fix.verified and not _hangs_on_chance(after, self.version)
                evicts = any(finding.evicts for finding in after.findings)
                found.append((max(harm, Harm.DESTROY) if evicts else harm, _topics(steps), fix))
        return [fix for _, _, fix in sorted(found, key=lambda each: each[0])]

    def _extend(self, steps: list[Step], simulation: Simulation, blocked: Finding) -> None:
        """When rivals take what the steps gave, the gang can be let go first, or if tries abound be given more."""
        own = blocked.group.key if blocked.group else None
        advanced = [gang for gang in _advanced(simulation) if gang.key != own]
        gainers = [gang for gang in advanced if (gang.key, gang.phase) not in self._anyway]
        rivals = gainers if gainers and self._is_sparing else advanced
        case = Case(self.now.snapshot, simulation, blocked, rivals, own_only=self.own_only)
        causes = (_lasting(blocked) if self.own_only else None) or blocked.causes
        done, onward = _topics(steps), list(_next_steps(case, causes, leap=self._is_sparing))
        if gainers and any(_topics(more) & done for more in onward):
            codes = {cause.code for cause in blocked.causes}
            in_vain = "queue-share-exceeded" in codes and _OUTRANKED.code not in codes  # no order changes a share
            ahead = [] if in_vain else _remedies(case, _OUTRANKED)
            if self._is_sparing:
                onward = [ahead] if ahead else [more for more in onward if not _topics(more[:1]) & done]
                self._has_skipped = True
            else:
                onward += ([step] for step in ahead)
        for more in onward:
            path = steps + more
            if (mark := msgspec.json.encode(sorted(_changes(path), key=changes.identity))) not in self._seen:
                self._seen.add(mark)
                length = -len(path) if self._is_sparing else len(_topics(path))
                heapq.heappush(self._frontier, (max(step.harm for step in path), length, len(self._seen), path))


def _advanced(simulation: Simulation) -> list[Gang]:
    """The gangs that the model has admitted or started."""
    return [
        gang
        for gang in simulation.active_gangs
        if gang.phase in ("Inqueue", "Running") and gang.phase != gang.group.status.phase
    ]


def _preemption(now: Examination, finding: Finding) -> Iterator[Fix]:
    simulation = now.simulation_of(finding)
    if not finding.group or now.is_blind or simulation.scheduler.is_assumed or not finding.no_eviction:
        return
    with simulation.supposing(STEPS):
        plan = planner.find(simulation, simulation.gangs[finding.group.key])
    if plan:
        victims = [victim.work.label for victim in plan.victims]
        loss = f"{plan.gpu_hours:.1f}" if plan.gpu_hours >= 0.05 else "under 0.1"
        summary = f"Preempt {words.few(victims)}, losing {loss} GPU-hours"
        yield Fix(
            summary=summary if victims else "Reserve resources for it, with no eviction",
            verified=False,
            preempts=True,
            commands=[sentences.vcctl("preempt", finding.target, "-n", finding.namespace)],
            changes=[],
            delays=[*victims],
        )


def _hangs_on_chance(drawn: Examination, version: str) -> list[Finding]:
    """The findings that start or not as the scheduler's random choices fall. Many nodes even those choices out."""
    if drawn.is_blind or len(drawn.snapshot.all(NODE)) > _FEW_NODES or len(drawn.snapshot.all(POD)) > _FEW_PODS:
        return []

    def starting(examination: Examination) -> set[tuple[str, str]]:
        return {(f.namespace, f.target) for f in examination.findings if f.verdict == "starting"}

    others = (Examination(drawn.snapshot, drawn.scope, version=version, ties=ties) for ties in range(1, _DRAWS))
    unsteady = {key for other in others for key in starting(other) ^ starting(drawn)}
    return [finding for finding in drawn.findings if (finding.namespace, finding.target) in unsteady]


def _is_blocked(finding: Finding) -> bool:
    return any(cause.subject != IGNORED for cause in finding.causes)


def _lasting(finding: Finding) -> list[Cause]:
    return [cause for cause in finding.causes if cause.code not in _PASSING and cause.subject != IGNORED]


def _awaits_reservation(finding: Finding) -> bool:
    """Whether it would start if there were none."""
    return finding.main_cause is not None and finding.main_cause.code == reservations.CODE


def _next_steps(case: Case, causes: Sequence[Cause], *, leap: bool) -> Iterator[list[Step]]:
    """For the first blocker that has remedies. Causes on the nodes are often alternatives, so all of them are tried.

    A higher limit frees no node. So to `leap` over a replay that must fail, it comes with a step for the nodes.
    """
    for cause in causes:
        steps, on_nodes = _remedies(case, cause), _is_on_nodes(cause)
        further = [each for each in causes if _is_on_nodes(each)] if leap and not on_nodes else []
        for step in steps:
            beyond = list(_next_steps(case, further, leap=False)) if step.harm == Harm.RAISE_LIMIT else []
            yield from ([step, *more] for more in beyond or [[]])
        if not (on_nodes or cause.subject == IGNORED) and (steps or cause.code not in catalogue.NODES):
            return


def _is_on_nodes(cause: Cause) -> bool:
    return cause.code == "cluster-too-small" or catalogue.RANK[cause.code] >= _ON_NODES


def _remedies(case: Case, cause: Cause) -> list[Step]:
    steps = (step for table in _TABLES for remedy in table.get(cause.code, ()) for step in remedy(case, cause))
    allowed = (step for step in steps if not case.own_only or audience.is_own(step.changes, case.finding.namespace))
    return [step for step in allowed if not holds.disturbs(case, step)]


def _changes(steps: Sequence[Step]) -> list[Change]:
    return changes.combined(change for step in steps for change in step.changes)


def _topics(steps: Sequence[Step]) -> set[str]:
    return {step.topic or step.summary for step in steps}


def _command(snapshot: Snapshot, change: Change) -> Text:
    resubmits = change["op"] == "resubmit" and change["kind"] == JOB.name
    job = snapshot.get(JOB, change["name"], change["namespace"]) if resubmits else None
    return changes.command(change) + " --force" * bool(job and job.status.running)


def _described(steps: Sequence[Step], blocked: Finding, before: Examination, after: Examination, unsent: bool) -> Fix:
    first, *rest = {step.topic or step.summary: step.summary for step in steps}.values()
    by_hand = [command for step in steps for command in step.commands or ()]
    scripted = _changes([step for step in steps if step.commands is None])
    if unsent:
        own = ("Job", "PodGroup", "Pod")
        names = {key[1] for key in before.scope.jobs | before.scope.groups | before.scope.pods}
        scripted = [change for change in scripted if not (change.get("kind") in own and change["name"] in names)]
    commands = [*by_hand, *(_command(before.snapshot, each) for each in scripted)]
    if not unsent:
        edits = [step.template_edit for step in steps if step.template_edit]
        commands += templates.commands(before.snapshot, blocked, edits)
    assumed = any(after.simulation_of(finding).scheduler.is_assumed for finding in after.findings)
    evicted = {name + " (evicted)" for finding in after.findings for name in finding.evicts}
    return Fix(
        summary="; ".join([first, *(summary[0].lower() + summary[1:] for summary in rest)]),
        verified=not assumed and all(finding.verdict == "starting" for finding in after.findings),
        commands=list(dict.fromkeys(commands)),
        changes=_changes(steps),
        delays=sorted(evicted | (before.starting - after.starting), key=sentences.render),
    )

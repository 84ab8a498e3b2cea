"""Finding fixes: take the gentlest step for the first blocker, replay the scheduler, and go on until it starts."""

import heapq
import itertools
import shlex
from collections.abc import Iterator, Sequence

import msgspec

from vcctl.analysis import words
from vcctl.analysis.diagnosis import catalogue, doubts
from vcctl.analysis.diagnosis.findings import IGNORED, Change, Diagnosis, Finding, Fix
from vcctl.analysis.diagnosis.pending import Examination
from vcctl.analysis.diagnosis.scope import Scope
from vcctl.analysis.fixes import changes, limits, nodes, pods, setup, whatif
from vcctl.analysis.fixes.steps import Case, Harm, Step
from vcctl.analysis.preemption import planner
from vcctl.objects.jobs import JOB
from vcctl.objects.nodes import NODE
from vcctl.objects.pods import POD
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano import PODGROUP
from vcctl.scheduler.session import Session

_ENOUGH = 3
_MOST_STEPS = 10
_EFFORT = 120_000
"""Pods and podgroups that the replays for one gang may cover in all. A count, not a time, so that answers repeat."""
_FEWEST_TRIES, _MOST_TRIES = 4, 80
_DRAWS, _FEW_NODES, _FEW_PODS = 4, 200, 3000
_TABLES = (setup.REMEDIES, limits.REMEDIES, pods.REMEDIES, nodes.REMEDIES)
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
        finding.notes.append("The outcome hangs on the scheduler's random choice among equal nodes or pods.")
    for finding in exhausted:
        finding.notes.append("The search for a fix reached its limit without finding one.")
    return result


def _attach(now: Examination, finding: Finding, version: str, unsent: bool) -> bool:
    """Give a finding its fixes, the least disruptive first. False if the search gave up with none."""
    snapshot = now.snapshot
    if finding.group and doubts.kueue(snapshot, now.session_of(finding).gangs[finding.group.key]):
        return True
    size = len(snapshot.all(POD)) + len(snapshot.all(PODGROUP)) + 1
    tries, scope = max(min(_EFFORT // size, _MOST_TRIES), _FEWEST_TRIES), Scope.around(finding)
    found: list[tuple[Harm, set[str], Fix]] = []
    frontier: list[tuple[Harm, int, int, list[Step]]] = []
    tickets, seen = itertools.count(), set[bytes]()

    def extend(steps: list[Step], state: Examination, blocked: Finding) -> None:
        for step in _next_steps(Case(snapshot, state.session_of(blocked), blocked)):
            path = [*steps, step]
            mark = msgspec.json.encode(sorted(_changes(path), key=changes.identity))
            if mark not in seen:
                seen.add(mark)
                heapq.heappush(frontier, (max(each.harm for each in path), len(_topics(path)), next(tickets), path))

    extend([], now, finding)
    while frontier and tries and len(found) < _ENOUGH:
        harm, _, _, steps = heapq.heappop(frontier)
        if any(topics <= _topics(steps) for _, topics, _ in found):
            continue
        tries -= 1
        after = Examination(whatif.applied(snapshot, _changes(steps)), scope, version=version)
        if blocked_again := next((each for each in after.findings if _is_blocked(each)), None):
            # With few tries left, it is no use topping up what gangs ahead of it keep taking.
            futile = tries < _MOST_STEPS and steps[-1].harm == Harm.HARDWARE and after.starting > now.starting
            if len(steps) < _MOST_STEPS and not futile:
                extend(steps, after, blocked_again)
        elif after.findings and (after.is_blind or all(f.verdict == "starting" or f.notes for f in after.findings)):
            fix = _described(steps, now, after, unsent)
            fix.verified = fix.verified and not _hangs_on_chance(after, version)
            found.append(
                (max(harm, Harm.DESTROY) if any(f.evicts for f in after.findings) else harm, _topics(steps), fix)
            )
    finding.fixes = [fix for _, _, fix in sorted(found, key=lambda each: each[0])]
    finding.fixes += () if unsent else _preemption(now, finding)
    return bool(finding.fixes or not frontier)


def _preemption(now: Examination, finding: Finding) -> Iterator[Fix]:
    scheduler = now.session_of(finding).scheduler
    if finding.group and not now.is_blind and not scheduler.is_assumed and finding.no_eviction:
        session = Session(now.snapshot, scheduler)
        if plan := planner.find(session, session.gangs[finding.group.key], sketch=True):
            victims = [victim.work.label for victim in plan.victims]
            yield Fix(
                summary=f"Preempt {words.few(victims)}, losing {plan.gpu_hours:.1f} GPU-hours",
                verified=False,
                preempts=True,
                commands=[shlex.join(["vcctl", "preempt", finding.target, "-n", finding.namespace])],
                changes=[],
                delays=victims,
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


def _next_steps(case: Case) -> Iterator[Step]:
    """For the first blocker that has remedies. Causes on the nodes are often alternatives, so all of them are tried."""
    for cause in case.finding.causes:
        steps = [step for table in _TABLES for remedy in table.get(cause.code, ()) for step in remedy(case, cause)]
        yield from steps
        on_nodes = cause.code == "cluster-too-small" or catalogue.RANK[cause.code] >= _ON_NODES
        optional = on_nodes or cause.subject == IGNORED
        if not optional and (steps or cause.code not in catalogue.NODES):
            return


def _changes(steps: Sequence[Step]) -> list[Change]:
    return changes.combined(change for step in steps for change in step.changes)


def _topics(steps: Sequence[Step]) -> set[str]:
    return {step.topic or step.summary for step in steps}


def _command(snapshot: Snapshot, change: Change) -> str:
    resubmits = change["op"] == "resubmit" and change["kind"] == JOB.name
    job = snapshot.get(JOB, change["name"], change["namespace"]) if resubmits else None
    return changes.command(change) + " --force" * bool(job and job.status.running)


def _described(steps: Sequence[Step], before: Examination, after: Examination, unsent: bool) -> Fix:
    first, *rest = {step.topic or step.summary: step.summary for step in steps}.values()
    by_hand = [command for step in steps for command in step.commands or ()]
    scripted = _changes([step for step in steps if step.commands is None])
    if unsent:
        own = ("Job", "PodGroup", "Pod")
        names = {key[1] for key in before.scope.jobs | before.scope.groups | before.scope.pods}
        scripted = [change for change in scripted if not (change.get("kind") in own and change["name"] in names)]
    assumed = any(after.session_of(finding).scheduler.is_assumed for finding in after.findings)
    evicted = {f"{name} (evicted)" for finding in after.findings for name in finding.evicts}
    return Fix(
        summary="; ".join([first, *(summary[0].lower() + summary[1:] for summary in rest)]),
        verified=not assumed and all(finding.verdict == "starting" for finding in after.findings),
        commands=list(dict.fromkeys([*by_hand, *(_command(before.snapshot, each) for each in scripted)])),
        changes=_changes(steps),
        delays=sorted(evicted | (before.starting - after.starting)),
    )

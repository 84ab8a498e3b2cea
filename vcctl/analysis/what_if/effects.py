"""Who starts, stalls or may be evicted, going by two diagnoses."""

from collections.abc import Iterator, Sequence
from typing import Literal, get_args

from msgspec import Struct

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.diagnosis.findings import Finding
from vcctl.analysis.diagnosis.pending import Examination
from vcctl.analysis.eviction.plans import Victim
from vcctl.analysis.what_if import nodes
from vcctl.objects import ownership
from vcctl.objects.kubernetes.pods import Pod
from vcctl.scheduler.api import gangs
from vcctl.scheduler.api.gangs import RUNNING, Gang
from vcctl.scheduler.simulation import Simulation
from vcctl.sentences import Text

Kind = Literal["starts", "stalls", "reclaimable", "may-be-evicted", "unknown"]
Job = tuple[str, str]
"""Namespace and target."""
_PROSPECTS = {"stuck": 0, "waiting": 1, "starting": 2}


class Effect(Struct):
    target: str
    namespace: str
    queue: str | None
    effect: Kind
    reason: Text
    before: str = "running"
    """The verdict without the change; or `running`, or `new`."""
    after: str | None = None
    """The verdict with it, where the effect is about that."""


class Exposure(Struct):
    """The running work that the scheduler takes pods from, or could."""

    reclaimable: dict[Job, Effect] = {}
    evicted: dict[Job, Effect] = {}
    reclaimed: set[Job] = set()


def exposure(examination: Examination) -> Exposure:
    """Ask before the examination looks ahead."""
    found, snapshot = Exposure(), examination.snapshot

    def effect(gang: Gang, kind: Kind, reason: Text) -> tuple[Job, Effect]:
        target = ownership.label_of(snapshot, gang.group)
        return (gang.key[0], target), Effect(target, gang.key[0], gang.queue, kind, reason)

    for simulation in examination.simulations:
        could = "It could be evicted for another queue's jobs."
        found.reclaimable.update(effect(gang, "reclaimable", could) for gang in _at_risk(simulation))
        for task, claimant, action in simulation.evicted:
            if task.gang and task.pod.node:
                name = sentences.work(ownership.label_of(snapshot, claimant.group), claimant.key[0], claimant.queue)
                job, taken = effect(task.gang, "may-be-evicted", f"The {action} action may evict it for " + name + ".")
                found.evicted.setdefault(job, taken)
                if action.endswith("reclaim"):
                    found.reclaimed.add(job)
                    found.reclaimable.update([effect(task.gang, "reclaimable", taken.reason)])
    return found


def between(
    was: Sequence[Finding], now: Sequence[Finding], before: Exposure, after: Exposure, displaced: Sequence[Victim]
) -> list[Effect]:
    """In the order of `Kind`. A job can have more than one."""
    by_group = {(*_job(each), each.group.name): each for each in was if each.group}
    by_job = {_job(each): each for each in was}
    running, findings = {victim.work.key for victim in displaced}, {_job(each): each for each in now}
    found: list[Effect] = []
    for new in now:
        # A job has no podgroup while its queue is missing.
        old = (new.group and by_group.get((*_job(new), new.group.name))) or by_job.get(_job(new))
        if _job(new) not in running:
            found += _compared(old, new)
        elif new.verdict in ("waiting", "stuck"):
            found += _compared(None, new, "running")
    found += (
        each
        for job, each in after.reclaimable.items()
        if job not in before.reclaimable or (job in after.reclaimed and job not in before.reclaimed)
    )
    found += (each for job, each in after.evicted.items() if job not in before.evicted and job not in running)
    found += (_lost(victim, findings.get(victim.work.key)) for victim in displaced)
    return sorted(found, key=lambda each: (get_args(Kind).index(each.effect), each.namespace, each.target))


def _job(finding: Finding) -> Job:
    return finding.namespace, finding.target


def _compared(old: Finding | None, new: Finding, otherwise: str = "new") -> Iterator[Effect]:
    before = old.verdict if old else otherwise

    def effect(kind: Kind, *reasons: Text) -> Effect:
        reason = sentences.join(" ", reasons)
        return Effect(new.target, new.namespace, new.queue, kind, reason, before, new.verdict)

    cause = new.main_cause.message if new.main_cause else ""
    if before == new.verdict:
        return
    if "unknown" in (before, new.verdict):
        notes = [*new.notes, *(old.notes if old else ())]
        yield effect("unknown", f"From {before} to {new.verdict}." if old else "", *(notes or [cause]))
    elif new.verdict == "starting":
        yield effect("starts", "In the next cycles.")
    elif _PROSPECTS[new.verdict] > _PROSPECTS.get(before, 2):
        yield effect("starts", "When other jobs end.")
    else:
        until = "until other jobs end" if new.verdict == "waiting" else "permanently"
        yield effect("stalls", f"It would wait {until}.", cause)


def _lost(victim: Victim, finding: Finding | None) -> Effect:
    own, pods = victim.work, victim.pods
    reason = f"It loses {words.count(len(pods), 'pod')} on {_nodes(pods)}: " + victim.consequence.text + "."
    verdict = finding.verdict if finding else None
    if nodes.is_ended(victim):
        reason += " The other effects assume that it does not run again."
    elif verdict == "starting":
        reason += " It fits on the other nodes."
    elif verdict == "unknown":
        reason += " Whether it fits on the other nodes is not known."
    return Effect(own.label, own.namespace, own.queue or None, "may-be-evicted", reason, after=verdict)


def _nodes(pods: Sequence[Pod]) -> str:
    return words.few(sorted({pod.node for pod in pods}))


def _at_risk(simulation: Simulation) -> Iterator[Gang]:
    """The claimant is taken to want what the victim holds."""
    for action in {"reclaim", "gangreclaim"}.intersection(simulation.config.actions):
        for gang in simulation.gangs.values():
            running = [task for task in gang.having(RUNNING) if task.pod.node and gangs.is_preemptable(task.pod)]
            may_give = running and gang.queue_state and gang.queue_state.queue.spec.reclaimable
            if may_give and simulation.victims(running[0], running, action):
                yield gang

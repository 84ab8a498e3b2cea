"""Who starts, stalls or may be evicted, going by two diagnoses."""

from collections.abc import Iterator, Sequence
from typing import Literal, get_args

from msgspec import Struct

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.diagnosis.findings import Finding
from vcctl.analysis.diagnosis.pending import Examination
from vcctl.analysis.eviction.plans import Victim
from vcctl.analysis.what_if import exposure, nodes
from vcctl.objects import ownership
from vcctl.objects.kubernetes.pods import Pod
from vcctl.scheduler.api.gangs import Gang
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


class Risks(Struct):
    """The running work that the scheduler may take pods from."""

    reclaimable: dict[Job, Effect] = {}
    evicted: dict[tuple[Job, Job], Effect] = {}
    """By victim and claimant."""
    reclaimed: set[Job] = set()


def risks(examination: Examination) -> Risks:
    """Ask before the examination looks ahead."""
    found = Risks()

    def job(gang: Gang) -> Job:
        return gang.key[0], ownership.label_of(examination.snapshot, gang.group)

    for simulation in examination.simulations:
        exposed = list(exposure.reclaimable(simulation))
        for victim, claimant, action, is_alternative in exposure.evictions(simulation):
            (namespace, target), rival = job(victim), job(claimant)
            name = sentences.work(rival[1], rival[0], claimant.queue)
            reason = (
                f"The {action} action may evict it for "
                + name
                + (", in place of another job." if is_alternative else ".")
            )
            effect = Effect(target, namespace, victim.queue, "may-be-evicted", reason)
            found.evicted.setdefault(((namespace, target), rival), effect)
            if action.endswith("reclaim") and not is_alternative:
                found.reclaimed.add((namespace, target))
                exposed.append(victim)
        for gang in exposed:
            (namespace, target), could = job(gang), "It could be evicted for another queue's jobs."
            found.reclaimable[namespace, target] = Effect(target, namespace, gang.queue, "reclaimable", could)
    return found


def between(
    was: Sequence[Finding], now: Sequence[Finding], before: Risks, after: Risks, displaced: Sequence[Victim]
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
    evicted = {pair[0]: each for pair, each in reversed(after.evicted.items()) if pair not in before.evicted}
    found += (each for job, each in evicted.items() if job not in running)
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

"""A preemption: the victims, the holds that make the room go to the gang, or why there is no such plan."""

import shlex
from collections import Counter
from collections.abc import Sequence

from vcctl.analysis.diagnosis import blockers, catalogue, pending, scope
from vcctl.analysis.eviction import levers, plans, work
from vcctl.analysis.eviction.plans import Plan, Spared
from vcctl.analysis.eviction.protection import Rules
from vcctl.analysis.eviction.rehearsal import Rehearsal
from vcctl.analysis.preemption.choices import Menu
from vcctl.analysis.preemption.entitlement import Reach
from vcctl.analysis.preemption.race import Race, Tactic
from vcctl.analysis.preemption.room import Found, Room
from vcctl.analysis.words import count
from vcctl.errors import UsageError, VcctlError
from vcctl.objects import holds, ownership, resources
from vcctl.objects.core import PRIORITY_CLASS
from vcctl.objects.meta import Meta
from vcctl.objects.ownership import Target
from vcctl.objects.pods import POD
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano import PODGROUP, PodGroup
from vcctl.scheduler import allocate, controllers, installation, placement
from vcctl.scheduler.gangs import ALLOCATED, Gang
from vcctl.scheduler.session import Session

DEFAULT_RULES, DEFAULT_REACH = Rules(preempting=True), Reach()


class Preemption(Plan, kw_only=True):
    """`holds` begins with the one on the gang's own podgroup. With no holds, there is nothing to carry out."""

    target: str
    group: PodGroup
    has_pods: bool = True
    """Whether the gang's pods can be waited for before anything is evicted."""
    admits_last: bool = False
    """The scheduler evicts for any gang that is admitted, so this one is admitted only once the victims are leaving."""
    gap: float | None = None
    """The fraction by which another plan might lose less."""

    @property
    def details(self) -> dict[str, object]:
        return {
            "target": self.target,
            "namespace": self.group.namespace,
            "gap": self.gap,
            "refusal": self.refusal or None,
        }


def for_target(
    snapshot: Snapshot,
    text: str,
    namespace: str,
    rules: Rules = DEFAULT_RULES,
    reach: Reach = DEFAULT_REACH,
    seconds: float = 10,
    version: str = "",
) -> Preemption:
    """For what the user named. The plan's `refusal` says why, if eviction cannot start it."""
    plans.require_whole(snapshot, "plan a preemption", *blockers.WHOLE)
    target = ownership.resolve(snapshot, text, namespace)
    if any(group.spec.priority_class_name for group in snapshot.all(PODGROUP)):
        plans.require_whole(snapshot, "compare priorities", PRIORITY_CLASS)
    schedulers = installation.schedulers(snapshot, version)
    names = {pod.spec.scheduler_name for pod in target.pods} | {job.spec.scheduler_name for job in target.jobs}
    scheduler = next((each for each in schedulers if names & {*each.names}), schedulers[0])
    session = Session(snapshot, scheduler, seconds=60 + seconds)
    gang = _gang_of(session, target)
    if gang is None:
        others = ", ".join(sorted(names - {"", *scheduler.names}))
        why = f"{target.label} has no podgroup that waits, so eviction cannot help it"
        why = f"{target.label} is scheduled by {others}, and preempt plans only for Volcano" if others else why
        nothing = PodGroup(Meta(namespace=target.namespace))
        return Preemption(
            target=target.label, group=nothing, refusal=why, hint=_diagnose(target.label, target.namespace)
        )
    result = plan(session, gang, target.label, rules, reach, seconds)
    result.warnings = [*result.warnings, *scheduler.warnings]
    if result.hint == _diagnose(target.label, target.namespace):
        result.hint = "\n".join([*_causes(snapshot, target, version), result.hint])
    return result


def find(session: Session, gang: Gang, seconds: float = 1, *, sketch: bool = False) -> Preemption | None:
    """The plan that `vcctl preempt` with no flags would carry out, if there is one. The session is left as it was.

    A `sketch` is quicker and only for showing: it has the same victims, but every hold rather than the gentlest.
    """
    if blockers.is_blind(session.snapshot):
        return None
    label = ownership.label_of(session.snapshot, gang.group)
    result = plan(session, gang, label, DEFAULT_RULES, DEFAULT_REACH, seconds, explain=False, sketch=sketch)
    return result if result.holds else None


def plan(
    session: Session,
    gang: Gang,
    label: str,
    rules: Rules,
    reach: Reach,
    seconds: float,
    *,
    explain: bool = True,
    sketch: bool = False,
) -> Preemption:
    """Without `explain`, no time is spent on saying why there is no plan."""
    stage, result = Rehearsal(session), Preemption(target=label, group=gang.group)
    with stage.supposing():
        if reason := _needs_nothing(stage, gang):
            result.notes = [f"{label} {reason}, so nothing is evicted."]
        elif reason := _obstacle(session, gang, rules):
            result.refusal = f"{label} {reason}"
            result.hint = "" if holds.on(PODGROUP, gang.group) else _diagnose(label, gang.group.namespace)
        else:
            _search(result, Room(stage, gang, reach, seconds), rules, explain, sketch)
    if session.timed_out and explain:
        raise VcctlError("the scheduler model did not come to rest in time, so no plan could be checked")
    return Preemption(target=label, group=gang.group) if session.timed_out else result


def _gang_of(session: Session, target: Target) -> Gang | None:
    names = [group.name for group in target.groups] or [name for job in target.jobs for name in job.group_names]
    names = names or [controllers.implied_group(pod) for pod in target.pods]
    gangs = [gang for name in dict.fromkeys(names) if (gang := session.gangs.get((target.namespace, name)))]
    waiting = [gang for gang in gangs if not gang.has_started and placement.unplaced(session, gang)]
    if len(waiting) > 1:
        choices = ", ".join(f"podgroup/{gang.group.name}" for gang in waiting[:5])
        raise UsageError(f"{target.label} has {len(waiting)} waiting podgroups", hint=f"Say which: {choices}.")
    return next(iter(waiting or gangs), None)


def _needs_nothing(stage: Rehearsal, gang: Gang) -> str:
    """Leaves the session at rest, with what would happen anyway played out."""
    if gang.has_started:
        return "has its minimum placed already"
    stage.settle(until=gang)
    if gang.has_started:
        by_eviction = any(beneficiary is gang for _, beneficiary, _ in stage.session.evicted)
        return "gets its room from Volcano's own preemption" if by_eviction else "starts by itself in the next cycles"
    if stage.finish_terminating():
        stage.settle(until=gang)
    return "starts once the pods that are terminating have gone" if gang.has_started else ""


def _obstacle(session: Session, gang: Gang, rules: Rules) -> str:
    if holds.on(PODGROUP, gang.group):
        return f"is {levers.held_by(PODGROUP, gang.group)}"
    if session.scheduler.is_down or session.controller_is_down:
        return f"cannot be helped while Volcano's {'scheduler' if session.scheduler.is_down else 'controller'} is down"
    if allocate.is_barred(session, gang):
        return f"cannot be helped by eviction, as queue {gang.queue} is missing or admits nothing"
    if not (needed := placement.needed(session, gang)):
        return "has no pod waiting for Volcano, so the room that it needs is not known"
    doubts = [*session.scheduler.doubts, *(session.shape(task).doubt for task in needed), session.neighbours.doubt]
    doubts += ["The scheduler's configuration in force is not known."] * session.scheduler.is_assumed
    if any(doubts) and "unchecked" not in rules.lifted:
        doubt = next(filter(None, doubts)).rstrip(".")
        return f"might not start whatever is evicted (override with --allow-unchecked). {doubt}"
    return ""


def _search(result: Preemption, room: Room, rules: Rules, explain: bool, sketch: bool) -> None:
    """First among all that may go; if those would come back and win, among what can be held."""
    snapshot, candidates = room.session.snapshot, room.candidates()
    race, spared, made_room = Race(room, rules), list[Spared](), False
    for holding in (False, True):
        menu = Menu(snapshot, rules, holding=holding)
        with room.stage.supposing():
            for rival in race.holdable:
                room.stage.hide(rival)
            found = room.search(menu, candidates)
        spared += [each for each in menu.spared if each not in spared] if spared else menu.spared
        if found and (tactic := (race.firmest if sketch else race.gentlest)(found.chosen)):
            _accept(result, race, room, found, tactic, rules)
            result.spared = [each for each in spared if each.flag or not _is_among(each, tactic)]
            return
        if not found:
            break
        made_room = True
        if all(one.hold or not any(pod.controller for pod in one.pods) for one in race.kept_away(found.chosen)):
            break  # these could all be held, so a second search would choose them again
    if explain:
        result.spared = [*spared, *room.out_of_reach()]
        result.refusal, result.hint = _why_not(result, room, race.winners if made_room else None)


def _is_among(spared: Spared, tactic: Tactic) -> bool:
    return any(one.work.key == (spared.namespace, spared.target) for one in tactic.victims)


def _accept(result: Preemption, race: Race, room: Room, found: Found, tactic: Tactic, rules: Rules) -> None:
    checked, group = plans.plan(room.session.snapshot, tactic.victims, rules), result.group
    own = levers.admit(group) if race.has_pods and group.status.phase in ("", "Pending") else levers.claim(group)
    rivals = {hold.subject.uid or hold.subject.key: hold for hold in map(race.holdable.__getitem__, tactic.rivals)}
    result.victims, result.objections, result.warnings = checked.victims, checked.objections, checked.warnings
    result.warnings = [*result.warnings, *_outsiders(room, tactic)]
    result.holds, result.has_pods = [own, *rivals.values()], race.has_pods
    result.admits_last = own.lever == "admit" and bool(room.session.config.evicting)
    result.optimal, result.gap = found.optimal, found.gap
    if found.optimal:
        quality = "No plan loses less."
    else:
        quality = (
            f"Another plan might lose up to {found.gap:.1%} less." if found.gap else "Another plan might lose less."
        )
    result.notes = [
        *_limits(room),
        f"In the scheduler model, {result.target} then starts. {quality} Holds last until it does.",
    ]


def _outsiders(room: Room, tactic: Tactic) -> list[str]:
    """Another scheduler's waiting pods can take the room, and the model does not play them."""
    freed = {r for one in tactic.victims for pod in one.going for r in pod.requests if resources.is_gpu(r)}
    waiting = (pod for pod in room.session.snapshot.all(POD) if not pod.spec.node_name and pod.is_unscheduled)
    served = room.session.scheduler.names
    rivals = [pod for pod in waiting if pod.spec.scheduler_name not in served and not freed.isdisjoint(pod.requests)]
    first = f"{rivals[0].namespace}/{rivals[0].name}" if rivals else ""
    return [
        f"Other schedulers have {count(len(rivals), 'pod')} waiting for GPUs ({first}), which may take the room."
    ] * bool(rivals)


def _limits(room: Room) -> list[str]:
    """The limits of queues, which can ask for far more to go than the gang itself needs."""
    worst = {(s.account.name, s.resource): s for s in sorted(room.shortages(), key=lambda s: s.gap) if s.account}
    return [
        f"Queue {queue} may hold {resources.phrase(resource, each.limit)}{' as its share' * (each.gate == 'share')}, "
        f"and with this gang it would have {resources.figure(resource, each.limit + each.gap)}."
        for (queue, resource), each in worst.items()
    ]


def _why_not(result: Preemption, room: Room, winners: Sequence[Gang] | None) -> tuple[str, str]:
    label, stage, gang, snapshot = result.target, room.stage, room.gang, room.session.snapshot
    with stage.supposing():
        others = [each for each in room.session.gangs.values() if each is not gang]
        stage.remove([*room.session.loose, *(task for each in others for task in each.having(*ALLOCATED))])
        for each in others:
            stage.hide(each)
        stage.settle(until=gang)
        if not gang.has_started:
            why = f"eviction cannot help {label}, which would not start even with all other work gone"
            result.spared = []
            return why, _diagnose(label, gang.group.namespace)
    flags = Counter(each.flag for each in result.spared if each.flag)
    hint = f"These flags would let more go: {', '.join(flag for flag, _ in flags.most_common())}." if flags else ""
    if winners:
        known = [each.group for each in winners if snapshot.get(PODGROUP, each.group.name, each.group.namespace)]
        first = f"{work.of(snapshot, known[0]).label} ({known[0].namespace})" if known else "newer work"
        rest = f" and {count(len(winners) - 1, 'other')}" if len(winners) > 1 else ""
        return f"the freed room would go to {first}{rest}, which cannot be held back, and not to {label}", hint
    if winners is not None:
        return f"the scheduler would not give the freed room to {label}", hint or _diagnose(label, gang.group.namespace)
    if not room.is_exhaustive:
        return (
            f"no way to make room for {label} was found, though one may exist",
            hint or "Try a longer --solver-timeout.",
        )
    hint = "\n".join(filter(None, [*_limits(room), hint]))
    return f"the work that may be evicted does not make enough room for {label}", hint


def _causes(snapshot: Snapshot, target: Target, version: str) -> list[str]:
    findings = pending.Examination(snapshot, scope.Scope.of(target), version=version).findings
    return [cause.message for finding in findings for cause in finding.causes if cause.code not in catalogue.ROOM]


def _diagnose(label: str, namespace: str) -> str:
    return f"For more: {shlex.join(['vcctl', 'diagnose', 'pending', label, '-n', namespace])}"

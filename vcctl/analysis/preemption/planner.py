"""A preemption: the victims, the reservation that makes the room go to the gang, or why there is no such plan."""

import math
from collections.abc import Callable, Sequence

from msgspec import Struct

from vcctl import sentences
from vcctl.analysis.diagnosis import blockers, catalogue, pending, reality, scope
from vcctl.analysis.eviction import levers, plans
from vcctl.analysis.eviction.plans import Victim
from vcctl.analysis.eviction.protection import Rules
from vcctl.analysis.eviction.work import Work
from vcctl.analysis.failures import avoidance
from vcctl.analysis.preemption import candidates as choices
from vcctl.analysis.preemption import joining, refusals, reservation
from vcctl.analysis.preemption.candidates import Candidates, Choice
from vcctl.analysis.preemption.entitlement import ANY_PRIORITY, Reach
from vcctl.analysis.preemption.joining import Joined
from vcctl.analysis.preemption.preemption import Preemption as Preemption
from vcctl.analysis.preemption.reservation import Outcome
from vcctl.analysis.preemption.search import Found, VictimSearch
from vcctl.analysis.words import count
from vcctl.errors import UsageError, VcctlError
from vcctl.objects import ownership, resources, workloads
from vcctl.objects.kubernetes.core import PRIORITY_CLASS
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.meta import Meta
from vcctl.objects.ownership import Target
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored.holds import Hold
from vcctl.objects.volcano.scheduling import PODGROUP, PodGroup
from vcctl.scheduler import installation
from vcctl.scheduler.api import filters
from vcctl.scheduler.api.filters import NOW, Reserved
from vcctl.scheduler.api.gangs import Gang, Task
from vcctl.scheduler.controllers import operators, podgroup_controller
from vcctl.scheduler.simulation import Simulation
from vcctl.sentences import Sentence, Text

DEFAULT_RULES, DEFAULT_REACH = Rules(preempting=True), Reach()
UNMODELLED = "unmodelled"
"""The code in `Rules.lifted` that lets a plan stand on a model that may be wrong."""
_SEARCHES = 4


class Method(Struct, frozen=True):
    """How room is made. All else is the same for `preempt`, `reserve` and `defrag`."""

    command: str
    means: str
    """`eviction`, as in `eviction cannot help it`."""
    verb: str
    """`evicted`, as in `nothing is evicted`."""
    search: Callable[[Preemption, VictimSearch, Rules, bool], None]
    """Fills in the plan. If its last argument is true, it also says why there is none."""


EVICTING = Method("preempt", "eviction", "evicted", lambda *given: _search(*given))


def for_target(
    snapshot: Snapshot,
    text: str,
    namespace: str,
    rules: Rules = DEFAULT_RULES,
    reach: Reach = DEFAULT_REACH,
    seconds: float = 10,
    version: str = "",
    method: Method = EVICTING,
) -> Preemption:
    """For what the user named. The plan's `refusal` says why, if eviction cannot start it."""
    plans.require_whole(snapshot, "plan a preemption", *blockers.WHOLE)
    target = ownership.resolve(snapshot, text, namespace)
    if any(group.spec.priority_class_name for group in snapshot.all(PODGROUP)):
        plans.require_whole(snapshot, "compare priorities", PRIORITY_CLASS)
    schedulers = installation.schedulers(snapshot, version)
    names = {pod.spec.scheduler_name for pod in target.pods} | {job.spec.scheduler_name for job in target.jobs}
    scheduler = next((each for each in schedulers if names & {*each.names}), schedulers[0])
    joined = joining.of(snapshot, target.groups)
    simulation = Simulation(joined.view(snapshot) if joined else snapshot, scheduler)
    gang = _gang_of(simulation, target)
    if gang is None:
        others = ", ".join(sorted(names - {"", *scheduler.names}))
        why = f"{target.label} has no podgroup that waits, so {method.means} cannot help it"
        why = f"{target.label} is scheduled by {others}, and {method.command} plans only for Volcano" if others else why
        nothing = PodGroup(Meta(namespace=target.namespace))
        hint = _diagnose(target)
        return Preemption(
            target=target.label, group=nothing, snapshot=snapshot, scheduler=scheduler, refusal=why, hint=hint
        )
    result = plan(simulation, gang, target.label, rules, reach, seconds, joined=joined, method=method)
    result.warnings = [*result.warnings, *scheduler.warnings]
    if result.needs_diagnosis:
        result.hint = sentences.join("\n", [*_causes(snapshot, target, version), _diagnose(target)])
    return result


def find(
    simulation: Simulation, gang: Gang, seconds: float = 1, method: Method = EVICTING, reach: Reach = DEFAULT_REACH
) -> Preemption | None:
    """The plan that the method's command would carry out, if there is one."""
    if blockers.is_blind(simulation.snapshot):
        return None
    label = ownership.label_of(simulation.snapshot, gang.group)
    if joined := joining.around(simulation.snapshot, gang.group):
        simulation = Simulation(joined.view(simulation.snapshot), simulation.scheduler)
        if not (whole := simulation.gangs.get(joined.parts[0].key)):
            return None
        gang = whole
    result = plan(simulation, gang, label, DEFAULT_RULES, reach, seconds, explain=False, joined=joined, method=method)
    return result if result.holds else None


def plan(
    simulation: Simulation,
    gang: Gang,
    label: str,
    rules: Rules,
    reach: Reach,
    seconds: float,
    *,
    explain: bool = True,
    joined: Joined | None = None,
    method: Method = EVICTING,
) -> Preemption:
    """Without `explain`, no time is spent on saying why there is no plan."""
    result = Preemption(
        target=label, group=gang.group, snapshot=simulation.snapshot, scheduler=simulation.scheduler, joined=joined
    )
    with simulation.supposing():
        if not gang.has_started and (veto := vetoed(result, rules, method)):
            result.refusal, result.needs_diagnosis = f"{label} " + veto, True
        elif reason := _needs_nothing(simulation, gang):
            result.notes = [f"{label} {reason}, so nothing is {method.verb}."]
            if bad := avoidance.open_to(simulation, (task for task in gang.tasks if not task.pod.node)):
                result.notes = [*result.notes, avoidance.caution(bad)]
        elif held := next(filter(None, (levers.held_by(PODGROUP, group) for group in result.groups)), ""):
            result.refusal = f"{label} is " + held
        elif obstacle := _obstacle(simulation, gang, rules, method):
            result.refusal, result.needs_diagnosis = f"{label} " + obstacle, True
        else:
            method.search(result, VictimSearch(simulation, gang, reach, seconds), rules, explain)
            keep_off_bad_nodes(result, simulation, simulation.needed(gang))
    if simulation.timed_out:
        if explain:
            raise VcctlError("the scheduler model did not finish in time, so no plan could be checked")
        result.holds = ()
    return result


def keep_off_bad_nodes(result: Preemption, simulation: Simulation, needed: Sequence[Task]) -> None:
    """No search counts on a bad node. But a reservation confines nobody, so the scheduler could still choose one."""
    going = [pod for victim in result.victims for pod in victim.going]
    tasks = [*needed, *(simulation.tasks(going) if result.places else ())]
    if result.holds and (roomy := avoidance.with_room(simulation, tasks, going)):
        result.holds, result.victims, result.places, result.wait, result.notes = (), (), (), None, []
        result.refusal = f"the scheduler could send {result.target or 'the moved jobs'} to a bad node"
        result.hint = f"{avoidance.described(roomy)} Cordon it, and try again: " + avoidance.cordon(roomy)
    elif left_out := avoidance.open_to(simulation, tasks):
        result.warnings = [*result.warnings, f"{avoidance.described(left_out)} No plan uses a bad node."]


def _gang_of(simulation: Simulation, target: Target) -> Gang | None:
    names = [group.name for group in target.groups] or [name for job in target.jobs for name in job.group_names]
    names = names or [podgroup_controller.implied_group(pod) for pod in target.pods]
    gangs = [gang for name in dict.fromkeys(names) if (gang := simulation.gangs.get((target.namespace, name)))]
    waiting = [gang for gang in gangs if not gang.has_started and simulation.unplaced(gang)]
    if len(waiting) > 1:
        choices = ", ".join(f"podgroup/{gang.group.name}" for gang in waiting[:5])
        raise UsageError(f"{target.label} has {len(waiting)} waiting podgroups", hint=f"Say which: {choices}.")
    return next(iter(waiting or gangs), None)


def vetoed(result: Preemption, rules: Rules, method: Method) -> Text:
    keys = [group.key for group in result.groups]
    if not (veto := reality.veto(result.snapshot, result.scheduler, keys)):
        return ""
    if veto.may_override:
        return doubted(veto.reason, rules, method)
    return f"might not start whatever is {method.verb}. " + sentences.unstopped(veto.reason)


def _needs_nothing(simulation: Simulation, gang: Gang) -> str:
    """Leaves the session at rest, with what would happen anyway played out."""
    if gang.has_started:
        return "has its minimum placed already"
    simulation.settle(until=gang)
    if gang.has_started:
        by_eviction = any(beneficiary is gang for _, beneficiary, _ in simulation.evicted)
        return (
            "gets its resources from Volcano's own preemption" if by_eviction else "starts by itself in the next cycles"
        )
    if simulation.finish_terminating():
        simulation.settle(until=gang)
    return "starts once the pods that are terminating have gone" if gang.has_started else ""


def _obstacle(simulation: Simulation, gang: Gang, rules: Rules, method: Method) -> Text:
    if simulation.scheduler.is_down or simulation.controller_is_down:
        return (
            f"cannot be helped while Volcano's {'scheduler' if simulation.scheduler.is_down else 'controller'} is down"
        )
    if simulation.is_barred(gang):
        return f"cannot be helped by {method.means}, as queue {gang.queue} is missing or admits nothing"
    if not (needed := simulation.needed(gang)):
        return "has no pod waiting for Volcano, so the resources that it needs are not known"
    doubts = [
        *model_doubts(simulation),
        *(simulation.shape(task).doubt for task in needed),
        operators.lateness(simulation.snapshot, gang),
    ]
    link = ownership.owner_of(simulation.snapshot, needed[0].pod)
    if link and link.found and (entry := workloads.of(link.kind)):
        doubts.append(entry.later_pods(link.found, [task.pod for task in needed]))
    return doubted(next(filter(None, doubts), ""), rules, method)


def model_doubts(simulation: Simulation) -> list[Text]:
    """Why no plan at all can be relied on."""
    doubts: list[Text] = [*simulation.scheduler.doubts, simulation.inter_pod.doubt]
    if simulation.scheduler.is_assumed:
        doubts.append("The scheduler's configuration in force is not known.")
    if filters.TAINT in simulation.filters_off:
        doubts.append("The scheduler ignores taints, so no node can be reserved.")
    return list(filter(None, doubts))


def doubted(doubt: Text, rules: Rules, method: Method) -> Text:
    if not doubt or UNMODELLED in rules.lifted:
        return ""
    lead = f"might not start whatever is {method.verb} (override with --allow-unmodelled). "
    return lead + sentences.unstopped(doubt)


def _search(result: Preemption, search: VictimSearch, rules: Rules, explain: bool) -> None:
    """A victim that takes back in the model what it freed is held in the next search, or else spared."""
    snapshot, priorities, returning = search.simulation.snapshot, search.priorities(), set[Work]()

    def must_hold(each: Work) -> bool:
        return each in returning or search.would_come_back(each)

    for _ in range(_SEARCHES):
        candidates = Candidates(snapshot, rules, must_hold=must_hold)
        found = search.run(candidates, priorities, search.reach.max_gpu_hours)
        result.spared = [*search.named_as_spared(), *candidates.spared]
        if not found:
            if explain:
                _explain(result, search, candidates)
            return
        plain = choices.victims(snapshot, found.chosen)
        victims = [choices.kept_away(snapshot, one, rules) if must_hold(one.work) else one for one in plain]
        winners = _reserve(result, search, found, victims, rules)
        back = {
            one.work
            for one in victims
            if any(g.group.key == own.key for g in winners for own in one.work.groups.values())
        }
        if back <= returning:
            return
        returning |= back


def _reserve(
    result: Preemption, search: VictimSearch, found: Found, victims: Sequence[Victim], rules: Rules
) -> Sequence[Gang]:
    """Fill in the plan, or its refusal. Returns who would be served in the gang's place."""
    simulation, gang = search.simulation, search.gang
    result.refusal, result.hint, result.needs_diagnosis = "", "", False
    if passes_others(result, search, found.chosen):
        return ()
    with simulation.supposing():
        search.vacate(found.chosen)
        nodes = simulation.nodes_for(gang)
    outcome = reservation.play(simulation, Reserved(gang, nodes), victims)
    if hold(result, simulation, outcome, reservation.taints(simulation, nodes), rules, EVICTING):
        _accept(result, search, found, victims, rules)
    return () if outcome.starts else outcome.winners


def passes_others(result: Preemption, search: VictimSearch, chosen: Sequence[Choice]) -> bool:
    """Refuse the plan if a gang that is ahead of this one would fit in what it frees."""
    simulation, label = search.simulation, result.target
    if not (ahead := [] if search.reach.any_priority else _ahead(search)):
        return False
    with simulation.supposing():
        search.vacate(chosen)
        passed = [each for each in ahead if simulation.fits(each, queue=True) == NOW]
    if passed:
        names = refusals.named(simulation, passed)
        result.refusal = f"the freed resources would go to {names}, of higher priority than {label}"
        result.hint = f"With {ANY_PRIORITY}, it is reserved for {label} all the same."
    return bool(passed)


def hold(
    result: Preemption, simulation: Simulation, outcome: Outcome, taints: Sequence[Hold], rules: Rules, method: Method
) -> bool:
    """Give the plan the holds of a reservation that the model has played, or else its refusal."""
    label = result.target or "the moved jobs"
    if not outcome.starts:
        others = refusals.named(simulation, outcome.winners)
        result.refusal = (
            f"the freed quota would go to {others}, and not to {label}"
            if others
            else f"the scheduler would not give the freed resources to {label}"
        )
        result.needs_diagnosis = True
    elif doubt := doubted(outcome.doubt, rules, method):
        result.refusal = f"{label} " + doubt
    elif taken := [f"{h.label} is " + why for h in outcome.queues if (why := levers.held_by(h.kind, h.subject))]:
        result.refusal = f"the share of {label} cannot be secured: " + taken[0]
    else:
        own = (levers.admit(g) if g.status.phase in ("", "Pending") else levers.claim(g) for g in result.groups)
        result.holds = [*own, *taints, *outcome.queues]
        result.warnings = [f"{each.label}: {why}." for each in outcome.queues if (why := levers.warning(each))]
        if gang := simulation.gangs.get(result.group.key):
            result.has_pods = reservation.can_have_pods(simulation, gang)
    return bool(result.holds)


def _ahead(search: VictimSearch) -> list[Gang]:
    """Gangs of higher priority in the same queue that do not fit either."""
    simulation, gang = search.simulation, search.gang
    higher = (
        g
        for g in simulation.active_gangs
        if g.queue_state is gang.queue_state and g.priority > gang.priority and not g.has_started
    )
    return [g for g in higher if simulation.unplaced(g) and not simulation.fits(g, queue=True)]


def take(result: Preemption, simulation: Simulation, found: Found, victims: Sequence[Victim], rules: Rules) -> None:
    """Give the plan its victims."""
    checked, taken = plans.plan(simulation.snapshot, victims, rules), {one.work.key for one in victims}
    result.victims, result.objections, result.lifted = checked.victims, checked.objections, rules.lifted
    result.spared = [each for each in result.spared if each.flag or (each.namespace, each.target) not in taken]
    result.warnings = [*checked.warnings, *result.warnings, *_outsiders(simulation, victims)]
    result.optimal, result.gap, result.notes = found.optimal, found.gap, checked.notes


def _accept(result: Preemption, search: VictimSearch, found: Found, victims: Sequence[Victim], rules: Rules) -> None:
    take(result, search.simulation, found, victims, rules)
    if not found.optimal:
        quality = f"Another plan might lose {f'up to {found.gap:.1%} ' if found.gap else ''}less."
    else:
        quality = f"This is the least loss{'' if search.reach.any_priority else ' among the lowest-priority victims'}."
    result.notes = [
        *result.notes,
        *(f"The job needs {refusals.limit(each)}. The victims free that too." for each in refusals.worst(search)),
        f"In the scheduler model, {result.target} then starts. {quality} Holds end when the job starts.",
    ]


def _outsiders(simulation: Simulation, victims: Sequence[Victim]) -> list[str]:
    """Another scheduler's waiting pods can take the room if they tolerate the taint. The model does not play them."""
    freed = {r for one in victims for pod in one.going for r in pod.requests if resources.is_gpu(r)}
    waiting = (pod for pod in simulation.snapshot.all(POD) if not pod.spec.node_name and pod.is_unscheduled)
    others = (pod for pod in waiting if pod.spec.scheduler_name not in simulation.scheduler.names)
    rivals = [pod for pod in others if not freed.isdisjoint(pod.requests) and filters.ignores_reservations(pod)]
    if not rivals:
        return []
    pods = f"{count(len(rivals), 'pod')} ({rivals[0].namespace}/{rivals[0].name})"
    return [
        f"Other schedulers have {pods} waiting for GPUs with a toleration of every taint, which may take the resources."
    ]


def _explain(result: Preemption, search: VictimSearch, candidates: Candidates) -> None:
    label, most = result.target, search.reach.max_gpu_hours
    if refusals.is_hopeless(search):
        result.refusal = f"eviction cannot help {label}, which would not start even if all other jobs ended"
        result.spared, result.needs_diagnosis = [], True
        return
    result.spared, result.needs_diagnosis = [*result.spared, *search.out_of_reach()], False
    hints = refusals.flags(result.spared)
    if math.isfinite(most) and (least := search.least_loss(candidates)):
        over = f"{least.loss[0]:,.2f} GPU-hours, which is {least.loss[0] - most:,.2f} more"
        result.refusal = f"the least loss that starts {label} is {over} than --max-gpu-hours allows"
    elif not search.is_exhaustive:
        result.refusal = f"no plan that starts {label} was found, though one may exist"
        hints = hints or ["Try a longer --solver-timeout."]
    else:
        result.refusal = f"the allowed victims do not free enough resources for {label}"
        hints = [*refusals.missing(search, candidates.choices), *hints]
    result.hint = "\n".join(hints)


def _causes(snapshot: Snapshot, target: Target, version: str) -> list[Text]:
    findings = pending.Examination(snapshot, scope.Scope.of(target), version=version).findings
    return [cause.message for finding in findings for cause in finding.causes if cause.code not in catalogue.ROOM]


def _diagnose(target: Target) -> Sentence:
    return "For more: " + sentences.vcctl("diagnose", "pending", target.label, "-n", target.namespace)

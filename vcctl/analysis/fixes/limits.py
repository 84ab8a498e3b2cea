"""Remedies for queue limits, quotas and reservations."""

import bisect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from vcctl.analysis import words
from vcctl.analysis.diagnosis import membership
from vcctl.analysis.diagnosis.findings import Cause, Change
from vcctl.analysis.fixes import changes, configuration, templates
from vcctl.analysis.fixes.steps import Case, Harm, Remedy, Step
from vcctl.objects import ownership, quantity
from vcctl.objects.kubernetes.core import PRIORITY_CLASS, QUOTA
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.quantity import UNIT, Amounts
from vcctl.objects.resources import phrase
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import PODGROUP, QUEUE
from vcctl.scheduler.api import gangs, packing
from vcctl.scheduler.api.gangs import PENDING, UNBORN, Gang

_HEAVIEST, _HIGHEST = 65535, 2**31 - 1
_MIB = 2**20 * UNIT


def _rounded(resource: str, amount: int) -> int:
    return -(-amount // _MIB) * _MIB if quantity.is_bytes(resource) else amount


def _stated(amounts: Amounts) -> dict[str, str]:
    return {resource: quantity.render(resource, amount) for resource, amount in amounts.items()}


def _phrases(amounts: Amounts) -> str:
    return words.few(phrase(resource, amount) for resource, amount in amounts.items())


def _so_far(case: Case, kind: AnyKind, subject: Object, stated: Callable[[Any], Amounts]) -> Amounts:
    """What earlier steps have changed of these amounts. A step takes over their summary, so it must say that too."""
    before = stated(case.original.get(kind, subject.name, subject.namespace) or subject)
    return {resource: amount for resource, amount in stated(subject).items() if amount != before.get(resource)}


def _raise_capability(case: Case, cause: Cause) -> Iterator[Step]:
    """The webhook refuses a child above its ancestors, so those are raised with it, and first."""
    queue_state = case.simulation.queues.queue_states[cause.subject]
    raised: Amounts = {}
    for each in cause.shortages:
        if each.limit == queue_state.queue.capability.get(each.resource, 0):
            raised[each.resource] = max(raised.get(each.resource, 0), _rounded(each.resource, each.limit + each.gap))
    edits = [
        changes.patch(QUEUE, above.queue, {"spec": {"capability": _stated(low)}})
        for above in reversed(queue_state.chain[1:])
        if (low := {r: amount for r, amount in raised.items() if above.queue.capability.get(r, amount) < amount})
    ]
    if raised:
        whole = _so_far(case, QUEUE, queue_state.queue, lambda queue: queue.capability) | raised
        summary = (
            f"Raise the capability of queue {queue_state.name}{' and its ancestors' * bool(edits)} to {_phrases(whole)}"
        )
        edits.append(changes.patch(QUEUE, queue_state.queue, {"spec": {"capability": _stated(raised)}}))
        yield Step(Harm.RAISE_LIMIT, summary, edits, f"capability {queue_state.name}")


def _raise_quota(case: Case, cause: Cause) -> Iterator[Step]:
    if quota := case.snapshot.get(QUOTA, cause.subject, case.finding.namespace):
        hard = {s.resource: _rounded(s.resource, s.limit + s.gap) for s in cause.shortages if s.quota == quota.name}
        whole = _stated(_so_far(case, QUOTA, quota, lambda each: each.hard) | hard)
        summary = f"Raise quota {quota.name} to {words.few(f'{key}={value}' for key, value in whole.items())}"
        edit = changes.patch(QUOTA, quota, {"spec": {"hard": _stated(hard)}})
        yield Step(Harm.RAISE_LIMIT, summary, [edit], f"quota {quota.name}")


def _lower_guarantee(case: Case, cause: Cause) -> Iterator[Step]:
    for holder in cause.holders[:2]:
        queue = case.snapshot.require(QUEUE, holder.key[1])
        lowered = {
            s.resource: max(queue.guarantee[s.resource] - s.gap, 0)
            for s in cause.shortages
            if queue.guarantee.get(s.resource)
        }
        edit = changes.patch(QUEUE, queue, {"spec": {"guarantee": {"resource": _stated(lowered)}}})
        whole = _so_far(case, QUEUE, queue, lambda each: each.guarantee) | lowered
        summary = f"Lower the guarantee of queue {queue.name} to {_phrases(whole)}"
        yield Step(Harm.RAISE_LIMIT, summary, [edit], f"guarantee {queue.name}")


def _raise_weight(case: Case, cause: Cause) -> Iterator[Step]:
    queues = case.simulation.queues
    queue_state, unborn = queues.queue_states[cause.subject], case.unborn
    others = sum(
        each.queue.spec.weight for each in queues.queue_states.values() if each.gangs and each is not queue_state
    )

    def suffices(weight: int) -> bool:
        for each in cause.shortages:
            want, total = each.needed + each.allocated, queues.total.get(each.resource, 0)
            # Volcano works in floats, where a slice that is exactly enough can come out a hair short.
            short = total * weight == want * (weight + others) and total * (weight / (weight + others)) < want
            if (
                short
                or queues.deserved(queue_state, each.resource, more=unborn.get(each.resource, 0), weight=weight) < want
            ):
                return False
        return True

    weight = bisect.bisect_left(range(_HEAVIEST + 1), True, queue_state.queue.spec.weight + 1, key=suffices)
    if weight <= _HEAVIEST:
        edit = changes.patch(QUEUE, queue_state.queue, {"spec": {"weight": weight}})
        yield Step(
            Harm.RAISE_LIMIT,
            f"Raise the weight of queue {queue_state.name} to {weight}",
            [edit],
            f"weight {queue_state.name}",
        )


def _can_never_fit(case: Case, gang: Gang) -> bool:
    shapes = case.simulation.shapes(case.simulation.needed(gang))
    pod_sets = [packing.PodSet(count, shape.request, shape.eligible()) for shape, count in shapes.items()]
    return (
        not gang.is_valid
        or any(shape.faults for shape in shapes)
        or packing.exists(case.node_table, pod_sets, case.node_table.allocatable) is False
    )


def _withdrawn(gang: Gang) -> list[Change]:
    """A Job is suspended. Bare pods go with their podgroup. What another controller would put back is left alone."""
    if gang.job:
        return [changes.order("AbortJob", JOB, gang.job)] if gang.job.restarts_left else []
    if any(task.pod.controller for task in gang.tasks):
        return []
    return [*(changes.delete(POD, task.pod) for task in gang.tasks), changes.delete(PODGROUP, gang.group)]


def _clear_the_way(case: Case, cause: Cause) -> Iterator[Step]:
    """Remove the fewest gangs that claim room without running: leaked podgroups, else ones that can never run."""
    simulation, shortage = case.simulation, cause.shortages[0]
    resource, by_share = shortage.resource, cause.code == "queue-share-exceeded"

    def claim(gang: Gang) -> int:
        if gang is case.gang or any(gang.allocated.values()) or not gang.queue_state or gang not in simulation.charges:
            return 0
        charge = simulation.charges[gang]
        if by_share:
            return charge.requested.get(resource, 0) * (gang.queue_state is not shortage.queue_state)
        if shortage.queue_state:
            return charge.reserved.get(resource, 0) * (shortage.queue_state in gang.queue_state.chain)
        return charge.admitted.get(resource, 0)

    def is_enough(gone: Sequence[Gang]) -> bool:
        """A share grows only once another queue asks for less than its own, and then others get part of that."""
        if not (by_share and shortage.queue_state):
            return sum(map(claim, gone)) >= shortage.gap
        more = Counter({shortage.queue_state: case.unborn.get(resource, 0)})
        for gang in gone:
            more.subtract({gang.queue_state: claim(gang)} if gang.queue_state else {})
        return simulation.queues.divided(resource, more)[shortage.queue_state] >= shortage.needed + shortage.allocated

    def fewest(suits: Callable[[Gang], bool]) -> list[Gang]:
        chosen = list[Gang]()
        for gang in filter(suits, claimants if is_enough(claimants) else ()):
            chosen.append(gang)
            if is_enough(chosen):
                return chosen
        return []

    claimants = sorted(filter(claim, simulation.active_gangs), key=lambda gang: (-claim(gang), gang.key))[:500]
    if leaked := fewest(lambda gang: membership.is_leaked(simulation, gang)):
        names = words.few(f"{gang.key[0]}/{gang.key[1]}" for gang in leaked)
        summary = f"Delete the leaked podgroup{'s' * (len(leaked) > 1)} {names}"
        yield Step(Harm.REPAIR, summary, [changes.delete(PODGROUP, gang.group) for gang in leaked])
    elif idle := fewest(
        lambda g: bool(g.states[PENDING] + g.states[UNBORN] and _withdrawn(g)) and _can_never_fit(case, g)
    ):
        gentle = all(gang.job for gang in idle)
        names = words.few(ownership.label_of(case.snapshot, gang.group) for gang in idle)
        claimed = phrase(resource, sum(map(claim, idle)))
        summary = f"{'Suspend' if gentle else 'Withdraw'} {names}, which requests {claimed} and cannot run"
        yield Step(Harm.PUSH_ASIDE if gentle else Harm.DESTROY, summary, [c for gang in idle for c in _withdrawn(gang)])


def _correct_minimum(case: Case, cause: Cause) -> Iterator[Step]:
    if gang := case.gang:
        real = quantity.add(gangs.demand(case.needed), gang.allocated)
        lowered = {r: real.get(r, 0) for r, amount in (gang.needs or {}).items() if amount > real.get(r, 0)}
        yield from case.edit_group(
            Harm.OWN_MISTAKE, f"Lower minResources to {_phrases(lowered)}", "minResources", _stated(lowered)
        )


def _raise_priority(case: Case, cause: Cause) -> Iterator[Step]:
    """To the lowest class that passes a rival in its own queue. Where the scheduler evicts, any higher one may help."""
    if not (gang := case.gang):
        return
    rivals = [(-each.priority, each.seniority) for each in case.rivals if each.queue_state is gang.queue_state]
    rivals = [rival for rival in rivals if rival < (-gang.priority, gang.seniority)]
    classes = [
        each
        for each in case.snapshot.all(PRIORITY_CLASS)
        if each.value > gang.priority
        and not each.name.startswith("system-")
        and (case.simulation.config.evicting or any((-each.value, gang.seniority) < rival for rival in rivals))
    ]
    if classes:
        name = min(classes, key=lambda each: (each.value, each.name)).name
        body = {"spec": {"priorityClassName": name}}
        edit = changes.patch(JOB, gang.job, body) if gang.job else changes.patch(PODGROUP, gang.group, body)
        edit = templates.group_change(case.snapshot, gang.group, "priorityClassName", name) or edit
        yield Step(Harm.PUSH_ASIDE, f"Give it priority class {name}", [edit], "priority")


def _serve_first(case: Case, cause: Cause) -> Iterator[Step]:
    """No priority class helps against other queues, which take their turns by queue priority and then by share."""
    own = case.gang.queue_state if case.gang and case.simulation.queues.orders_by_priority else None
    others = [
        rival.queue_state.queue.spec.priority
        for rival in case.rivals
        if rival.queue_state and rival.queue_state is not own
    ]
    if own and others and own.queue.spec.priority <= max(others) < _HIGHEST:
        edit = changes.patch(QUEUE, own.queue, {"spec": {"priority": max(others) + 1}})
        summary = f"Serve queue {own.name} before others, with priority {max(others) + 1}"
        yield Step(Harm.PUSH_ASIDE, summary, [edit], f"priority {own.name}")


REMEDIES: dict[str, Sequence[Remedy]] = {
    "min-resources-overstated": [_correct_minimum],
    "cluster-overcommitted": [_clear_the_way, configuration.raise_factor],
    "exceeds-queue-capability": [_raise_capability],
    "queue-capability-full": [_raise_capability],
    "ancestor-queue-full": [_raise_capability],
    "queue-dra-quota": [_raise_capability],
    "queue-held-by-inqueue": [_clear_the_way, _raise_capability],
    "guarantee-reserved-by-others": [_lower_guarantee],
    "namespace-quota": [_raise_quota],
    "pod-creation-refused": [_raise_quota],
    "queue-share-exceeded": [_raise_weight, _clear_the_way],
    "outranked": [_raise_priority, _serve_first],
}

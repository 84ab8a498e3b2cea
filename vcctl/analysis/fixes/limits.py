"""Remedies for queue limits, quotas and reservations."""

import bisect
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any

from vcctl.analysis import words
from vcctl.analysis.diagnosis.findings import Cause
from vcctl.analysis.fixes import changes, configuration, templates
from vcctl.analysis.fixes.steps import Case, Harm, Remedy, Step
from vcctl.objects import quantity
from vcctl.objects.kubernetes.core import PRIORITY_CLASS, QUOTA
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.quantity import UNIT, Amounts
from vcctl.objects.resources import phrase
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import PODGROUP, QUEUE, ROOT, Queue
from vcctl.scheduler.api import gangs
from vcctl.scheduler.api.queues import Shortage

_HEAVIEST, _HIGHEST = 65535, 2**31 - 1
_MOST_GROWTH = 10
"""Of a weight. More than that is no adjustment, but takes the cluster from the other queues."""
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


def _new_limits(case: Case, shortages: Sequence[Shortage]) -> Iterator[tuple[Amounts, bool]]:
    """The least that removes the cause. Then, with True, a larger amount that also leaves room for the gang now."""

    def raised(gap: Callable[[Shortage], int]) -> Amounts:
        ordered = sorted(shortages, key=lambda each: each.limit + gap(each))
        amounts = {each.resource: _rounded(each.resource, each.limit + gap(each)) for each in ordered}
        return {each.resource: amounts[each.resource] for each in shortages}

    if least := raised(case.gap):
        yield least, False
    if (ample := raised(attrgetter("gap"))) != least:
        yield ample, True


def _ancestors(case: Case, queue: Queue) -> list[Queue]:
    """From the top, as the webhook sees them whichever plugin the scheduler uses. It does not look at root."""
    line = [queue]
    while (parent := case.snapshot.get(QUEUE, line[-1].spec.parent)) and parent.name != ROOT and parent not in line:
        line.append(parent)
    return line[:0:-1]


def _raise_capability(case: Case, cause: Cause) -> Iterator[Step]:
    """The webhook refuses a child above its ancestors, so those are raised with it, and first."""
    queue = case.simulation.queues.queue_states[cause.subject].queue
    binding = [each for each in cause.shortages if each.limit == queue.capability.get(each.resource, 0)]
    for raised, is_ample in _new_limits(case, binding):
        edits = [
            changes.patch(QUEUE, above, {"spec": {"capability": _stated(low)}})
            for above in _ancestors(case, queue)
            if (low := {r: amount for r, amount in raised.items() if above.capability.get(r, amount) < amount})
        ]
        whole = _so_far(case, QUEUE, queue, lambda each: each.capability) | raised
        summary = f"Raise the capability of queue {queue.name}{' and its ancestors' * bool(edits)} to {_phrases(whole)}"
        edits.append(changes.patch(QUEUE, queue, {"spec": {"capability": _stated(raised)}}))
        yield Step(Harm.RAISE_LIMIT, summary, edits, f"capability {queue.name}", must_start=is_ample)


def _raise_quota(case: Case, cause: Cause) -> Iterator[Step]:
    if not (quota := case.snapshot.get(QUOTA, cause.subject, case.finding.namespace)):
        return
    for hard, is_ample in _new_limits(case, [each for each in cause.shortages if each.quota == quota.name]):
        whole = _stated(_so_far(case, QUOTA, quota, lambda each: each.hard) | hard)
        summary = f"Raise quota {quota.name} to {words.few(f'{key}={value}' for key, value in whole.items())}"
        edit = changes.patch(QUOTA, quota, {"spec": {"hard": _stated(hard)}})
        yield Step(Harm.RAISE_LIMIT, summary, [edit], f"quota {quota.name}", must_start=is_ample)


def _lower_guarantee(case: Case, cause: Cause) -> Iterator[Step]:
    for holder in cause.holders[:2]:
        queue = case.snapshot.require(QUEUE, holder.key[1])
        lowered = {
            s.resource: max(queue.guarantee[s.resource] - case.gap(s), 0)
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

    most = min(queue_state.queue.spec.weight * _MOST_GROWTH, _HEAVIEST)
    weight = bisect.bisect_left(range(most + 1), True, queue_state.queue.spec.weight + 1, key=suffices)
    if weight <= most:
        edit = changes.patch(QUEUE, queue_state.queue, {"spec": {"weight": weight}})
        yield Step(
            Harm.POLICY,
            f"Raise the weight of queue {queue_state.name} to {weight}",
            [edit],
            f"weight {queue_state.name}",
        )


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
        summary, body = f"Give it priority class {name}", {"spec": {"priorityClassName": name}}
        if gang.job and not case.simulation.scheduler.has("job-priority-can-change"):
            yield from case.edit_group(Harm.PUSH_ASIDE, summary, "priorityClassName", name)
            return
        edit = changes.patch(JOB, gang.job, body) if gang.job else changes.patch(PODGROUP, gang.group, body)
        edit = templates.group_change(case.snapshot, gang.group, "priorityClassName", name) or edit
        yield Step(Harm.PUSH_ASIDE, summary, [edit], "priority")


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
        yield Step(Harm.POLICY, summary, [edit], f"priority {own.name}")


REMEDIES: dict[str, Sequence[Remedy]] = {
    "min-resources-overstated": [_correct_minimum],
    "cluster-overcommitted": [configuration.raise_factor],
    "exceeds-queue-capability": [_raise_capability],
    "queue-capability-full": [_raise_capability],
    "ancestor-queue-full": [_raise_capability],
    "queue-dra-quota": [_raise_capability],
    "queue-held-by-inqueue": [_raise_capability],
    "guarantee-reserved-by-others": [_lower_guarantee],
    "namespace-quota": [_raise_quota],
    "pod-creation-refused": [_raise_quota],
    "queue-share-exceeded": [_raise_weight],
    "outranked": [_raise_priority, _serve_first],
}

"""Securing a queue's share for a waiting gang, so that work which arrives in other queues cannot lower it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

from msgspec import Struct
from msgspec.structs import replace

from vcctl.objects import holds, quantity
from vcctl.objects.holds import Change, Hold
from vcctl.objects.quantity import Amounts, Quantity
from vcctl.objects.volcano import QUEUE, ROOT, Guarantee, Queue
from vcctl.scheduler import gangs, placement
from vcctl.scheduler.gangs import Gang
from vcctl.scheduler.queues import Account, Queues
from vcctl.scheduler.session import Session

_SLACK = Fraction(1, 20)
"""Half of what Volcano lets a share fall short by, in thousandths."""
_MOST_WEIGHT, _MOST_OLD_WEIGHT = 65535, 2**30
"""Before v1.12 the CRD sets no limit, and the weights are added up in 32 bits."""


class Secured(Struct):
    queues: Sequence[Queue] = ()
    """As they must be changed, parents first."""
    doubt: str = ""
    """Why that may not be enough, or not be safe."""


def secured(session: Session, gang: Gang) -> Secured:
    """What lets the gang start beside all that its queue has now, whatever other queues ask for."""
    queues, account = session.queues, gang.account
    if not account or gang.has_started:
        return Secured()
    need = gangs.demand(placement.needed(session, gang))
    wanted = {
        resource: min(account.allocated.get(resource, 0) + amount, queues.limit(account, resource))
        for resource, amount in need.items()
        if resource in queues.total and resource != quantity.PODS
    }
    if queues.is_tree:
        return Secured(_in_tree(queues, account, wanted))
    rivals = (each for each in queues.accounts.values() if each is not account and (each.name != ROOT or each.gangs))
    own, others = account.queue.spec.weight, sum(each.queue.spec.weight for each in rivals)
    wanted = {r: n for r, n in wanted.items() if (n - _SLACK) * (own + others) > queues.total[r] * own}
    return _under_proportion(session, account, wanted, others) if queues.is_proportion and wanted else Secured()


def _under_proportion(session: Session, account: Account, wanted: Amounts, others: int) -> Secured:
    """A guarantee where that is safe, and else the least weight whose part of the cluster covers `wanted`.

    Before v1.12, proportion panics if a guarantee makes the shares add up to more than the cluster has. And the
    webhook wants a child's guarantee within its parent's, while proportion takes both from the other queues.
    """
    queues, scheduler, queue = session.queues, session.scheduler, account.queue
    if not quantity.excess(wanted, queue.guarantee):
        return Secured()
    may_panic = not (scheduler.is_release_known and scheduler.since(12))
    weight = max(math.ceil((n - _SLACK) * others / (queues.total[r] - n + _SLACK)) for r, n in wanted.items())
    most = _MOST_WEIGHT if scheduler.since(12) else _MOST_OLD_WEIGHT
    prefers_guarantee = not may_panic and (queue.spec.parent in ("", ROOT) or weight > most)
    if prefers_guarantee and (changed := _with_parents(queues, queue, wanted)):
        return Secured(changed)
    why = ""
    if may_panic and any(queues.guaranteed.values()):
        why = "before v1.12, that can crash a scheduler whose queues have guarantees"
    elif weight > most:
        why = "neither its guarantee nor its weight can be raised enough"
    weighted = replace(queue, spec=replace(queue.spec, weight=min(weight, most)))
    changed = [weighted] if weighted.spec.weight > queue.spec.weight else []
    return Secured(changed, why and f"The share of queue {queue.name} cannot be secured: {why}.")


def hold(before: Queue, after: Queue) -> Hold:
    def differences(
        path: tuple[str, ...], old: Mapping[str, Quantity], new: Mapping[str, Quantity]
    ) -> Iterator[Change]:
        for resource, value in new.items():
            if (was := old.get(resource)) != value:
                yield Change((*path, resource), str(was) if isinstance(was, float) else was, str(value))

    changes = [
        *differences(holds.GUARANTEE, before.spec.guarantee.resource, after.spec.guarantee.resource),
        *differences(holds.DESERVED, before.spec.deserved, after.spec.deserved),
    ]
    if before.spec.weight != after.spec.weight:
        changes.append(Change(holds.WEIGHT, before.spec.weight, after.spec.weight))
    return Hold(QUEUE, before, "guarantee", tuple(changes))


def _guaranteed(queue: Queue, guarantee: Amounts, deserved: Amounts | None = None) -> Queue:
    """The webhook wants `deserved` at least as large as the guarantee."""

    def raised(stated: Mapping[str, Quantity], least: Amounts) -> dict[str, Quantity]:
        return {
            **stated,
            **{r: quantity.render(r, n) for r, n in least.items() if n > quantity.parse(stated.get(r, 0))},
        }

    floors = raised(queue.spec.guarantee.resource, guarantee)
    shares = raised(raised(queue.spec.deserved, deserved or {}), quantity.amounts(floors))
    return replace(queue, spec=replace(queue.spec, guarantee=Guarantee(floors), deserved=shares))


def _in_tree(queues: Queues, leaf: Account, wanted: Amounts) -> list[Queue]:
    """Under capacity a share bars nothing, but other queues can fill a capability that they share with this one."""
    shared = {r: n for r, n in wanted.items() if any(r in parent.queue.capability for parent in leaf.chain[1:-1])}
    return _with_parents(queues, leaf.queue, shared) if quantity.excess(shared, leaf.queue.guarantee) else []


def _with_parents(queues: Queues, leaf: Queue, guarantee: Amounts) -> list[Queue]:
    """The children's guarantees and shares must add up to no more than their parent's, so those rise too.

    Empty if a capability forbids that.
    """
    stored = {name: account.queue for name, account in queues.accounts.items()}
    changed, name = {leaf.name: _guaranteed(leaf, guarantee)}, leaf.spec.parent
    while name in stored and name not in (ROOT, *changed):
        children = [changed.get(each.name, each) for each in stored.values() if each.spec.parent == name]
        floors, shares = (quantity.total(getattr(c, field) for c in children) for field in ("guarantee", "deserved"))
        changed[name], name = _guaranteed(stored[name], floors, shares), stored[name].spec.parent
    if any(n > queue.capability.get(r, n) for queue in changed.values() for r, n in queue.deserved.items()):
        return []
    return [queue for queue in reversed(changed.values()) if queue != stored[queue.name]]

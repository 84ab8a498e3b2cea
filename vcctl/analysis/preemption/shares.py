"""Securing a queue's share for a waiting gang, so that work which arrives in other queues cannot lower it."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from vcctl.objects import holds, quantity
from vcctl.objects.holds import Change, Hold
from vcctl.objects.quantity import Amounts, Quantity
from vcctl.objects.volcano import QUEUE, ROOT, Guarantee, Queue
from vcctl.scheduler import gangs, placement
from vcctl.scheduler.gangs import Gang
from vcctl.scheduler.queues import Account
from vcctl.scheduler.session import Session

_MOST_WEIGHT = 65535


def secured(session: Session, gang: Gang) -> list[Queue]:
    """The queues that must change for the gang to start beside what its queue has now, as changed, parents first."""
    queues, account = session.queues, gang.account
    if not account or gang.has_started:
        return []
    need = gangs.demand(placement.needed(session, gang))
    wanted = {
        resource: min(account.allocated.get(resource, 0) + amount, queues.limit(account, resource))
        for resource, amount in need.items()
        if resource in queues.total and resource != quantity.PODS
    }
    if queues.is_tree:
        return _in_tree(account, wanted)
    wanted = {r: n for r, n in wanted.items() if queues.is_proportion and n > queues.surely(account, r)}
    if not wanted:
        return []
    changed = (
        _guaranteed(account.queue, wanted) if _may_guarantee(session, account) else _weighted(session, account, wanted)
    )
    return [changed] if changed != account.queue else []


def doubt(session: Session, gang: Gang) -> str:
    """Why neither a guarantee nor a weight may be raised; empty if one may."""
    if session.queues.is_proportion and not _survives_guarantees(session) and any(session.queues.guaranteed.values()):
        return (
            f"Queue {gang.queue}'s share cannot be secured: before v1.12, that can crash a scheduler with guarantees."
        )
    return ""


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


def _survives_guarantees(session: Session) -> bool:
    """Before v1.12, proportion panics if a guarantee makes the shares add up to more than the cluster has."""
    return session.scheduler.is_release_known and session.scheduler.since(12)


def _may_guarantee(session: Session, account: Account) -> bool:
    """The webhook wants a child's guarantee within its parent's, and proportion would count both."""
    return _survives_guarantees(session) and account.queue.spec.parent in ("", ROOT)


def _weighted(session: Session, account: Account, wanted: Amounts) -> Queue:
    """With the least weight whose part of the cluster covers `wanted`, whatever other queues ask for."""
    queues, queue = session.queues, account.queue
    others = sum(each.queue.spec.weight for each in queues.accounts.values()) - queue.spec.weight
    least = max(-(-amount * others // max(queues.total[r] - amount, 1)) for r, amount in wanted.items())
    return replace(queue, spec=replace(queue.spec, weight=max(min(least, _MOST_WEIGHT), queue.spec.weight)))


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


def _in_tree(leaf: Account, wanted: Amounts) -> list[Queue]:
    """Under capacity a share bars nothing, but other queues can fill a capability that they share with this one.

    The children's guarantees and shares must add up to no more than their parent's, so those rise too.
    """
    line = leaf.chain[:-1]
    shared = {r: n for r, n in wanted.items() if any(r in parent.queue.capability for parent in line[1:])}
    if not quantity.excess(shared, leaf.queue.guarantee):
        return []
    changed = {leaf: _guaranteed(leaf.queue, shared)}
    for parent in line[1:]:
        children = [changed.get(child, child.queue) for child in parent.children]
        floors, shares = (quantity.total(getattr(c, field) for c in children) for field in ("guarantee", "deserved"))
        changed[parent] = _guaranteed(parent.queue, floors, shares)
    if any(n > queue.capability.get(r, n) for queue in changed.values() for r, n in queue.deserved.items()):
        return []  # the webhook would refuse it
    return [queue for account, queue in reversed(changed.items()) if queue != account.queue]

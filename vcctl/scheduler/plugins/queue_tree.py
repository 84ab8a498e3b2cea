"""What keeps the capacity plugin from building its tree, and so halts every queue. Mirrors capacity.go."""

from collections.abc import Iterator, Sequence

from vcctl.objects import quantity
from vcctl.objects.quantity import CPU, MEMORY, PODS, Amounts
from vcctl.objects.volcano.scheduling import ROOT, Queue
from vcctl.scheduler.api.queues import UNLIMITED, Excess, Queues, QueueState


def faults(queues: Sequence[Queue]) -> Iterator[tuple[str, str]]:
    """Each queue that has no path to the root, and what is wrong with it."""
    by_name = {queue.name: queue for queue in queues}
    if ROOT not in by_name:
        yield ROOT, "there is no root queue"
        return
    sound = {ROOT}
    for name in sorted(by_name.keys() - {ROOT}):
        path: dict[str, None] = {}
        while name in by_name and name not in sound and name not in path:
            path[name] = None
            name = by_name[name].spec.parent or ROOT
        if name not in by_name:
            yield list(path)[-1], f"the parent {name} of queue {list(path)[-1]} does not exist"
        elif name in path:
            yield name, f"queue {name} is its own ancestor"
        sound.update(path)


def excesses(queues: Queues) -> Iterator[Excess]:
    """What checkHierarchicalQueue refuses before v1.14, from the root down."""
    root, has = queues.queue_states[ROOT], queues.scheduler.has
    cluster = None if queues.is_blind else queues.total

    def of_root(stated: Amounts) -> Amounts | None:
        return stated if has("root-has-own-spec") and any(n for r, n in stated.items() if r != PODS) else None

    capability = of_root(root.queue.capability)
    # With each parent goes its capability, and the resources in which that is just the cluster's size.
    frontier = [(root, capability or cluster, set() if capability else set(queues.total))]
    for parent, capability, sizes in frontier:
        for child in parent.children:
            own = child.queue.capability
            for resource, amount, bound in _above(own, capability):
                is_cluster = resource in sizes or (parent is root and bool(sizes))
                yield Excess(parent, child, "capability", resource, amount, bound, is_cluster)
            if child.children:
                passed = {
                    r: n for r, n in (capability or {}).items() if r in (CPU, MEMORY) or has("children-inherit-devices")
                }
                if capability is None:  # what it inherits is not known, so its children may have any of that
                    named = {r for each in child.children for r in each.queue.capability}
                    passed = {r: UNLIMITED for r in named if r in (CPU, MEMORY) or has("children-inherit-devices")}
                frontier.append((child, passed | own, (sizes & passed.keys()) - own.keys()))
        stated = of_root(root.queue.deserved)
        deserved = (stated or cluster) if parent is root else _deserved(queues, parent, as_parent=True)
        for resource, amount, bound in _above(quantity.total(_deserved(queues, c) for c in parent.children), deserved):
            yield Excess(parent, None, "deserved", resource, amount, bound, parent is root and not stated)
        guarantee = of_root(root.queue.guarantee) if parent is root else parent.queue.guarantee
        for resource, amount, bound in _above(parent.below, guarantee):
            yield Excess(parent, None, "guarantee", resource, amount, bound)


def _deserved(queues: Queues, queue_state: QueueState, *, as_parent: bool = False) -> Amounts:
    queue, has = queue_state.queue, queues.scheduler.has
    if has("tree-keeps-stated-deserved"):
        return queue.deserved
    if queues.is_blind:  # a parent at its most and a child at its least, so that only a sure fault is found
        most = {r: max(queue.deserved.get(r, 0), queue.guarantee.get(r, 0)) for r in queue.deserved | queue.guarantee}
        return most if as_parent else dict.fromkeys(queue.deserved, 0) | queue.guarantee
    amounts = {resource: queues.deserved(queue_state, resource) for resource in queue.deserved | queue.guarantee}
    return {r: n for r, n in amounts.items() if n} if as_parent and not has("deserved-keeps-zeros") else amounts


def _above(amounts: Amounts, bounds: Amounts | None) -> Iterator[tuple[str, int, int | None]]:
    """As in Volcano's LessPartly, a device that `bounds` does not name is above it at any amount, even 0."""
    for resource, amount in sorted(amounts.items()) if bounds is not None else ():
        bound = (bounds or {}).get(resource, 0 if resource in (CPU, MEMORY) else None)
        if bound is None or amount > bound:
            yield resource, amount, bound

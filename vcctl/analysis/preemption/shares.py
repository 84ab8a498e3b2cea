"""Securing a queue's share for a waiting gang, so that work which arrives in other queues cannot lower it."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from vcctl.objects import quantity
from vcctl.objects.quantity import Amounts, Quantity
from vcctl.objects.stored import holds
from vcctl.objects.stored.holds import Change, Hold
from vcctl.objects.volcano.scheduling import QUEUE, ROOT, Guarantee, Queue
from vcctl.scheduler.api.queues import Queues, QueueState
from vcctl.scheduler.simulation import Simulation

_MOST_WEIGHT = 65535


class Secured(Struct):
    queues: Sequence[Queue] = ()
    """As they must be changed, parents first."""
    doubt: str = ""
    """Why that may not be enough, or not be safe."""


def secured(simulation: Simulation, queue_state: QueueState, need: Amounts) -> Secured:
    """What lets the queue have `need` beside all that it has now, whatever other queues ask for."""
    found = _raised(simulation, queue_state, need)
    if found.queues and _may_halt(simulation, found.queues):
        name = queue_state.name
        return Secured(doubt=f"The share of queue {name} cannot be secured: that can halt this release's scheduler.")
    return found


def _may_halt(simulation: Simulation, changed: Sequence[Queue]) -> bool:
    """Before v1.14, nothing is scheduled once the children in a tree have more than their parent.

    Where what they deserve follows their demand, the model cannot rule that out for the jobs that are still to come.
    """
    scheduler, queues = simulation.scheduler, simulation.queues
    if queues.is_tree and not (scheduler.is_release_known and scheduler.has("deserved-ignores-demand")):
        return True
    with simulation.supposing():
        for queue in changed:
            simulation.amend(queue)
        return queues.is_broken or bool(queues.fatal_guarantee)


def _raised(simulation: Simulation, queue_state: QueueState, need: Amounts) -> Secured:
    """With both share plugins, capacity's part comes first, and proportion's when the caller asks again."""
    queues = simulation.queues
    wanted = {
        resource: min(queue_state.allocated.get(resource, 0) + amount, queues.limit(queue_state, resource))
        for resource, amount in need.items()
        if resource in queues.total and resource != quantity.PODS
    }
    if queues.is_tree and (line := _in_tree(queues, queue_state, wanted)):
        return Secured(line)
    rivals = (
        each for each in queues.queue_states.values() if each is not queue_state and (each.name != ROOT or each.gangs)
    )
    own, others = queue_state.queue.spec.weight, sum(each.queue.spec.weight for each in rivals)
    wanted = {r: n for r, n in wanted.items() if n * (own + others) > queues.total[r] * own}
    return _under_proportion(simulation, queue_state, wanted, others) if queues.is_proportion and wanted else Secured()


def would_panic(simulation: Simulation) -> bool:
    """Whether an old scheduler's queues are now guaranteed more than the cluster has, as after the loss of a node."""
    queues = simulation.queues
    if queues.excesses or queues.fatal_guarantee:
        return True
    return queues.is_proportion and _may_panic(simulation) and bool(quantity.excess(queues.guaranteed, queues.total))


def _may_panic(simulation: Simulation) -> bool:
    """Before v1.12, proportion panics if a guarantee makes the shares add up to more than the cluster has."""
    return not (simulation.scheduler.is_release_known and simulation.scheduler.has("proportion-survives-guarantees"))


def _under_proportion(simulation: Simulation, queue_state: QueueState, wanted: Amounts, others: int) -> Secured:
    """A guarantee where that is safe, and else the least weight whose part of the cluster covers `wanted`.

    A child queue gets a weight too, as proportion would take its guarantee and its parent's from the other queues.
    No weight gives all of a resource. That takes a guarantee, which then leaves the others none, so nothing panics.
    """
    queues, queue, may_panic = simulation.queues, queue_state.queue, _may_panic(simulation)
    if not (wanted := {r: n for r, n in wanted.items() if n > queue.guarantee.get(r, 0)}):
        return Secured()
    if not may_panic and queue.spec.parent in ("", ROOT):
        return Secured([_guaranteed(queue, wanted)])
    whole = {r: n for r, n in wanted.items() if n >= queues.total[r]}
    weight = max((n * others // (queues.total[r] - n) + 1 for r, n in wanted.items() if r not in whole), default=0)
    changed = replace(queue, spec=replace(queue.spec, weight=max(min(weight, _MOST_WEIGHT), queue.spec.weight)))
    # An old scheduler leaves a node that is overfull out of its total.
    has_guarantees = any(
        any(each.queue.guarantee.values()) for each in queues.queue_states.values() if each is not queue_state
    )
    if may_panic and (has_guarantees or (whole and (simulation.node_table.idle < 0).any())):
        return Secured(
            doubt=f"The share of queue {queue.name} cannot be secured: before v1.12, that can crash the scheduler."
        )
    line = (
        [changed]
        if not whole
        else [_guaranteed(changed, whole)]
        if may_panic
        else _with_parents(queues, changed, whole)
    )
    if weight > _MOST_WEIGHT or not line:
        return Secured(line, f"The share of queue {queue.name} cannot be raised enough to secure it.")
    return Secured([each for each in line if each != queues.queue_states[each.name].queue])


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


def _in_tree(queues: Queues, leaf: QueueState, wanted: Amounts) -> list[Queue]:
    """Under capacity a share bars nothing, but other queues can fill a capability that they share with this one."""
    shared = {r: n for r, n in wanted.items() if any(r in parent.queue.capability for parent in leaf.chain[1:-1])}
    return _with_parents(queues, leaf.queue, shared) if quantity.excess(shared, leaf.queue.guarantee) else []


def _with_parents(queues: Queues, leaf: Queue, guarantee: Amounts) -> list[Queue]:
    """The children's guarantees and shares must add up to no more than their parent's, so those rise too.

    Empty if a capability forbids that.
    """
    stored = {name: queue_state.queue for name, queue_state in queues.queue_states.items()}
    changed, name = {leaf.name: _guaranteed(leaf, guarantee)}, leaf.spec.parent
    while name in stored and name not in (ROOT, *changed):
        children = [changed.get(each.name, each) for each in stored.values() if each.spec.parent == name]
        floors, shares = (quantity.total(getattr(c, field) for c in children) for field in ("guarantee", "deserved"))
        changed[name], name = _guaranteed(stored[name], floors, shares), stored[name].spec.parent
    if any(n > queue.capability.get(r, n) for queue in changed.values() for r, n in queue.deserved.items()):
        return []
    return [queue for queue in reversed(changed.values()) if queue != stored[queue.name]]

"""The remedy for children that have more than their parent, which halts a scheduler before v1.14."""

from collections.abc import Iterator

from vcctl.analysis import words
from vcctl.analysis.fixes import changes
from vcctl.analysis.fixes.steps import Case, Harm, Step
from vcctl.objects import quantity
from vcctl.objects.resources import phrase
from vcctl.objects.volcano.scheduling import QUEUE
from vcctl.scheduler.api.queues import Excess, Queues, QueueState

_PATHS = {"capability": ["capability"], "deserved": ["deserved"], "guarantee": ["guarantee", "resource"]}


def repair(case: Case) -> Iterator[Step]:
    """A parent gets what its children state. Where the cluster has too little, a person must choose."""
    queues, edits, told = case.simulation.queues.of("capacity"), [], []
    for excess in queues.excesses:
        if not (found := _setting(queues, excess)):
            return
        queue_state, amount = found
        value = quantity.render(excess.resource, amount)
        body = changes.nested(["spec", *_PATHS[excess.field], excess.resource], value)
        edits.append(changes.patch(QUEUE, queue_state.queue, body))
        told.append(f"{excess.field} of queue {queue_state.name} to {phrase(excess.resource, amount)}")
    if edits:
        yield Step(Harm.REPAIR, f"Set {words.few(dict.fromkeys(told))}", edits)


def _setting(queues: Queues, excess: Excess) -> tuple[QueueState, int] | None:
    parent, resource = excess.parent, excess.resource
    if excess.child and excess.bound is not None:
        return excess.child, excess.bound
    if excess.is_cluster:
        return None
    if excess.child:  # the parent states no limit, so it gets the one that it has in effect
        return (parent, limit) if not queues.is_blind and (limit := queues.limit(parent, resource)) else None
    stated = sum(getattr(child.queue, excess.field).get(resource, 0) for child in parent.children)
    wanted = max(stated, excess.amount)
    return (parent, wanted) if wanted > getattr(parent.queue, excess.field).get(resource, -1) else None

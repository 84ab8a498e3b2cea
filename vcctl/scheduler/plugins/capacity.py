"""Queues have stated shares, and may form a tree. Mirrors pkg/scheduler/plugins/capacity/capacity.go."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from vcctl.objects import quantity
from vcctl.objects.quantity import CPU, MEMORY, PODS, Amounts
from vcctl.objects.volcano.scheduling import ROOT, Queue
from vcctl.scheduler.api import class_quota
from vcctl.scheduler.api.gangs import Task
from vcctl.scheduler.api.queues import UNLIMITED, Queues, QueueState
from vcctl.scheduler.config import Plugin
from vcctl.scheduler.plugins.hooks import ABSTAIN, Hooks, Vote, within_queue_limits

if TYPE_CHECKING:
    from vcctl.scheduler.framework.session import Session
    from vcctl.scheduler.installation import Scheduler
from functools import cmp_to_key

from vcctl.scheduler.api.queues import kinship


class Capacity(Queues):
    def __init__(self, queues: Sequence[Queue], scheduler: "Scheduler", total: Amounts, plugin: Plugin | None) -> None:
        super().__init__(queues, scheduler, total, plugin)
        assert plugin
        self.is_tree = plugin.on("enableHierarchy") and scheduler.has("queue-hierarchy")
        if self.is_tree:
            self.malformed = next(tree_faults(queues, scheduler), None)
        levels = plugin.number("ancestorReclaimLevel", 0) if scheduler.has("ancestor-reclaim-level") else 0
        self.reclaim_levels = int(min(levels, len(queues))) if levels > 0 else 0
        self._parents: list[QueueState] = []

    def refresh(self) -> None:
        super().refresh()
        self.is_broken = bool(self.malformed or self.crowded_parents)

    def above(self, queue_state: QueueState, resource: str) -> tuple[int, int]:
        if not self.is_tree or resource.startswith(class_quota.PREFIX):
            return super().above(queue_state, resource)
        if len(queue_state.chain) > 1:
            parent, own = queue_state.chain[1], queue_state.queue.guarantee.get(resource, 0)
            return self.limit(parent, resource), parent.below.get(resource, 0) - own
        if any(queue_state.queue.capability.values()):
            return queue_state.queue.capability.get(resource, 0), 0
        is_unlimited = (resource in self.total or resource in (CPU, MEMORY)) and self.scheduler.has("root-is-unlimited")
        return (UNLIMITED if is_unlimited else self.total.get(resource, 0)), 0

    def order(self, queue_state: QueueState) -> Any:
        return cmp_to_key(self._compare)(queue_state) if self.is_tree else super().order(queue_state)

    def link(self) -> None:
        """Under a hierarchy, join the queues, and add to each what those below it were charged until now."""
        if not self.is_tree or self.malformed:
            return
        for queue_state in self.queue_states.values():
            if queue_state.name != ROOT:
                self.queue_states[queue_state.queue.spec.parent or ROOT].children.append(queue_state)
        frontier = [self.queue_states[ROOT]]
        for parent in frontier:
            for child in parent.children:
                child.chain = [child, *parent.chain]
                frontier.append(child)
        for child in frontier[:0:-1]:
            parent = child.chain[1]
            quantity.add(parent.below, child.queue.guarantee)
            for field in ("allocated", "requested", "reserved", "elastic"):
                quantity.add(getattr(parent, field), getattr(child, field))
        self._parents = [queue_state for queue_state in self.queue_states.values() if queue_state.children]

    @property
    def crowded_parents(self) -> list[QueueState]:
        return [queue_state for queue_state in self._parents if queue_state.gangs]

    def _compare(self, one: QueueState, other: QueueState) -> int:
        """Under a hierarchy, the shares that count are those of the ancestors where the two paths part."""
        depth = kinship(one, other)
        left, right = (self._rank(each, each.chain[max(-1 - depth, -len(each.chain))]) for each in (one, other))
        return (left > right) - (left < right)


def tree_faults(queues: Sequence[Queue], scheduler: "Scheduler") -> Iterator[tuple[str, str]]:
    """Each queue that keeps the capacity plugin from building its tree, and what is wrong with it."""
    by_name = {queue.name: queue for queue in queues}
    if ROOT not in by_name:
        yield ROOT, "there is no root queue"
        return
    sound, children = {ROOT}, dict[str, list[Queue]]()
    for name in sorted(by_name.keys() - {ROOT}):
        children.setdefault(by_name[name].spec.parent or ROOT, []).append(by_name[name])
        path: dict[str, None] = {}
        while name in by_name and name not in sound and name not in path:
            path[name] = None
            name = by_name[name].spec.parent or ROOT
        if name not in by_name:
            yield list(path)[-1], f"the parent {name} of queue {list(path)[-1]} does not exist"
        elif name in path:
            yield name, f"queue {name} is its own ancestor"
        sound.update(path)
    for name in (
        sorted(children.keys() & by_name.keys() - {ROOT}) if not scheduler.has("children-may-exceed-parent") else ()
    ):
        parent, below = by_name[name], children[name]
        if any(amount > parent.capability.get(r, UNLIMITED) for c in below for r, amount in c.capability.items()):
            yield name, f"a child of queue {name} has a larger capability than it has"
        for field in ("deserved", "guarantee"):
            if quantity.excess(quantity.total(getattr(child, field) for child in below), getattr(parent, field)):
                yield name, f"the children of queue {name} have more {field} than it has"


def _borrowed(session: "Session", claimant: Task, offered: Sequence[Task]) -> Iterator[Task]:
    useful = [task for task in offered if task.request.keys() & claimant.request.keys() != {PODS}]
    return _beyond_deserved(session, claimant, useful, session.queues.reclaim_levels)


def _beyond_deserved(session: "Session", claimant: Task, offered: Sequence[Task], levels: int = 0) -> Iterator[Task]:
    """With `levels`, that many of the victim's ancestors must be beyond theirs too, but for the claimant's own."""
    left: dict[QueueState, Amounts] = {}
    own = claimant.queue_state.chain
    for task in offered:
        queue_state = task.queue_state
        above = enumerate(queue_state.chain[1:-1][:levels], 1)
        lenders = [queue_state, *(each for level, each in above if own[level : level + 1] != [each])]
        held = [left.setdefault(each, dict(each.allocated)) for each in lenders]
        if any(held[0].get(r, 0) - task.request.get(r, 0) < n for r, n in queue_state.queue.guarantee.items()):
            continue
        owed = [{r: n for r in task.request if r != PODS and (n := session.queues.deserved(a, r))} for a in lenders]
        if all(
            not shares or any(has[r] > n for r, n in shares.items()) for has, shares in zip(held, owed, strict=True)
        ):
            for has in held:
                quantity.add(has, task.request, -1)
            yield task


HOOKS = Hooks(
    queues=Capacity,
    job_enqueueable=within_queue_limits,
    votes={"reclaim": Vote(_borrowed, in_order=True), "gangpreempt": ABSTAIN, "gangreclaim": Vote(_beyond_deserved)},
)

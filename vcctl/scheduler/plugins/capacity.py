"""Queues have stated shares, and may form a tree. Mirrors pkg/scheduler/plugins/capacity/capacity.go."""

from collections.abc import Iterator, Sequence
from functools import cmp_to_key
from typing import TYPE_CHECKING, Any

from vcctl.objects import quantity
from vcctl.objects.quantity import CPU, MEMORY, PODS, Amounts
from vcctl.objects.volcano.scheduling import ROOT, Queue
from vcctl.scheduler.api import class_quota
from vcctl.scheduler.api.gangs import Task
from vcctl.scheduler.api.queues import UNLIMITED, Queues, QueueState, kinship
from vcctl.scheduler.config import Plugin
from vcctl.scheduler.plugins import queue_tree
from vcctl.scheduler.plugins.hooks import ABSTAIN, Hooks, Vote, within_queue_limits

if TYPE_CHECKING:
    from vcctl.scheduler.framework.session import Session
    from vcctl.scheduler.installation import Scheduler


class Capacity(Queues):
    def __init__(self, queues: Sequence[Queue], scheduler: "Scheduler", total: Amounts, plugin: Plugin | None) -> None:
        super().__init__(queues, scheduler, total, plugin)
        assert plugin
        self.is_tree = plugin.on("enableHierarchy") and scheduler.has("queue-hierarchy")
        if self.is_tree:
            self.malformed = next(queue_tree.faults(queues), None)
        levels = plugin.number("ancestorReclaimLevel", 0) if scheduler.has("ancestor-reclaim-level") else 0
        self.reclaim_levels = int(min(levels, len(queues))) if levels > 0 else 0
        self._parents: list[QueueState] = []
        self._is_checked = False
        self._follows_demand = not scheduler.has("deserved-ignores-demand")
        self._share_of_nothing = float(scheduler.has("undeserving-queues-go-last"))

    def refresh(self) -> None:
        super().refresh()
        if self._parents and not self.scheduler.has("children-may-exceed-parent"):
            if self._follows_demand or not self._is_checked:
                self.excesses, self._is_checked = list(queue_tree.excesses(self)), True
        elif not self.is_tree:
            self.fatal_guarantee = self._overdrawn()
        self.is_broken = bool(self.malformed or self.excesses or self.crowded_parents)

    def forget(self) -> None:
        super().forget()
        self._is_checked = False

    def capability(self, queue_state: QueueState) -> Amounts:
        """Before v1.14.2 the cluster is root's limit. From v1.13, root's own is the default of each of its children."""
        own = queue_state.queue.capability
        if not self.is_tree or self.scheduler.has("root-is-unlimited"):
            return own
        if len(queue_state.chain) == 2 and self.scheduler.has("root-has-own-spec"):
            inherited = queue_state.chain[1].queue.capability
            return inherited | own if any(inherited.values()) else own
        return {} if queue_state.name == ROOT else own

    def deserved(self, queue_state: QueueState, resource: str, *, more: int = 0, weight: int | None = None) -> int:
        stated = queue_state.queue.deserved.get(resource, 0)
        if stated and not (self.is_tree and self.scheduler.has("tree-keeps-stated-deserved")):
            stated = stated if self.is_blind and self.is_tree else min(stated, self.limit(queue_state, resource))
        if stated and self._follows_demand and not self.is_blind:
            asked = queue_state.requested.get(resource, 0) + more
            stated = min(stated, asked) if asked or self.is_tree or resource in (CPU, MEMORY) else stated
        return max(stated, queue_state.queue.guarantee.get(resource, 0))

    def undeserved(self, queue_state: QueueState, request: Amounts) -> str:
        if self.scheduler.has("one-deserved-resource-entitles") or not self.scheduler.has("reclaim-counts-the-pod"):
            return ""
        return min((r for r in request if r != PODS and not self.deserved(queue_state, r)), default="")

    def _is_owed(self, queue_state: QueueState, request: Amounts) -> bool:
        has, held = self.scheduler.has, queue_state.allocated
        if self.is_shut(queue_state):
            return False
        if not has("reclaim-counts-the-pod"):
            return any(self.deserved(queue_state, r) > held.get(r, 0) for r in self.dimensions(queue_state))
        asked = {resource: amount for resource, amount in request.items() if resource != PODS}
        if has("reclaim-checks-capability") and any(
            held.get(resource, 0) + amount > self.limit(queue_state, resource) for resource, amount in asked.items()
        ):
            return False
        return (any if has("one-deserved-resource-entitles") else all)(
            each.allocated.get(resource, 0) + amount <= self.deserved(each, resource)
            for each in [queue_state, *queue_state.chain[1:-1][: self.reclaim_levels]]
            for resource, amount in asked.items()
        )

    def above(self, queue_state: QueueState, resource: str) -> tuple[int, int]:
        if not self.is_tree or resource.startswith(class_quota.PREFIX):
            return super().above(queue_state, resource)
        if len(queue_state.chain) > 1:
            parent, own = queue_state.chain[1], queue_state.queue.guarantee.get(resource, 0)
            return self.limit(parent, resource), parent.below.get(resource, 0) - own
        if any(self.capability(queue_state).values()):
            return queue_state.queue.capability.get(resource, 0), 0
        is_unlimited = (resource in self.total or resource in (CPU, MEMORY)) and self.scheduler.has("root-is-unlimited")
        return (UNLIMITED if is_unlimited else self.total.get(resource, 0)), 0

    def rank(self, queue_state: QueueState) -> Any:
        return cmp_to_key(self._compare)(queue_state) if self.is_tree else super().rank(queue_state)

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


def _borrowed(session: "Session", claimant: Task, offered: Sequence[Task]) -> Iterator[Task]:
    if not session.scheduler.has("reclaims-by-requested-resources"):
        return _beyond_deserved_at_all(session, claimant, offered)
    useful = [task for task in offered if task.request.keys() & claimant.request.keys() != {PODS}]
    return _beyond_deserved(session, claimant, useful, session.queues.reclaim_levels)


def _beyond_deserved_at_all(session: "Session", claimant: Task, offered: Sequence[Task]) -> Iterator[Task]:
    """Before v1.14 any resource will do, cores and memory also where none are deserved.

    So will a deserved device of which the queue holds none.
    """
    queues, left = session.queues.of("capacity"), dict[QueueState, Amounts]()
    for task in offered:
        queue_state = task.queue_state
        held = left.setdefault(queue_state, dict(queue_state.allocated))
        if queues.is_too_small_to_give(held, claimant.request) or _is_guaranteed(task, held):
            continue
        devices = set(queues.dimensions(queue_state)) - {CPU, MEMORY}
        is_above = any(held.get(r, 0) > queues.deserved(queue_state, r) for r in (CPU, MEMORY, *devices))
        if is_above or not all(map(queue_state.allocated.get, devices)):
            quantity.add(held, task.request, -1)
            yield task


def _is_guaranteed(task: Task, held: Amounts) -> bool:
    """Whether its queue, which holds so much, would fall below its guarantee without it."""
    return any(held.get(r, 0) - task.request.get(r, 0) < n for r, n in task.queue_state.queue.guarantee.items())


def _beyond_deserved(session: "Session", claimant: Task, offered: Sequence[Task], levels: int = 0) -> Iterator[Task]:
    """With `levels`, that many of the victim's ancestors must be beyond theirs too, but for the claimant's own."""
    left: dict[QueueState, Amounts] = {}
    own, queues = claimant.queue_state.chain, session.queues.of("capacity")
    for task in offered:
        queue_state = task.queue_state
        above = enumerate(queue_state.chain[1:-1][:levels], 1)
        lenders = [queue_state, *(each for level, each in above if own[level : level + 1] != [each])]
        held = [left.setdefault(each, dict(each.allocated)) for each in lenders]
        if _is_guaranteed(task, held[0]):
            continue
        owed = [{r: n for r in task.request if r != PODS and (n := queues.deserved(a, r))} for a in lenders]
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

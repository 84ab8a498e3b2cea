"""Queues share the cluster by weight and demand. Mirrors pkg/scheduler/plugins/proportion/proportion.go."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from vcctl.objects import quantity
from vcctl.objects.quantity import Amounts
from vcctl.objects.volcano.scheduling import Queue
from vcctl.scheduler.api.gangs import Task
from vcctl.scheduler.api.queues import Queues, QueueState
from vcctl.scheduler.config import Plugin
from vcctl.scheduler.plugins.hooks import Hooks, Vote, within_queue_limits

if TYPE_CHECKING:
    from vcctl.scheduler.framework.session import Session
    from vcctl.scheduler.installation import Scheduler


class Claimant(Struct):
    weight: int
    ceiling: int
    """The lesser of what it asks for and what it may have."""
    guarantee: int


def _first_round(total: int, claimants: Sequence[Claimant], weights: int) -> list[int]:
    """Amounts are scaled by the sum of weights, which keeps them exact."""
    return [max(min(total * c.weight, c.ceiling * weights), c.guarantee * weights) for c in claimants]


def divide(total: int, claimants: Sequence[Claimant]) -> list[int]:
    """What each deserves, rounded down.

    Volcano hands out weighted slices round after round until nothing is left. A guarantee lifts a queue only in the
    first round, so that one is played out, and the rest is the limit that the later rounds approach. For 16 GPUs and
    two equal queues asking for 4 and 20: the first round gives 4 and 8, and the 4 left over go to the second.
    """
    weights = sum(each.weight for each in claimants)
    if not weights:
        return [0] * len(claimants)
    held = _first_round(total, claimants, weights)
    left = max(total * weights - sum(held), 0)
    room = {i: gap for i, c in enumerate(claimants) if (gap := c.ceiling * weights - held[i]) > 0 and c.weight}
    hungry = sum(claimants[i].weight for i in room)
    for i in sorted(room, key=lambda i: room[i] / claimants[i].weight):
        weight = claimants[i].weight
        if room[i] * hungry <= left * weight:
            held[i], left, hungry = held[i] + room[i], left - room[i], hungry - weight
        else:
            held[i] += left * weight // hungry
    return [amount // weights for amount in held]


class Proportion(Queues):
    is_proportion, _share_of_nothing = True, 0.0

    def __init__(self, queues: Sequence[Queue], scheduler: "Scheduler", total: Amounts, plugin: Plugin | None) -> None:
        super().__init__(queues, scheduler, total, plugin)
        self._weights = sum(queue.spec.weight for queue in queues)
        self.refresh()

    def amend(self, queue: Queue) -> None:
        self._weights += queue.spec.weight - self.queue_states[queue.name].queue.spec.weight
        super().amend(queue)

    def refresh(self) -> None:
        super().refresh()
        self._deserved: dict[str, dict[QueueState, int]] = {}
        self._supposed: dict[tuple[QueueState, str, int, int | None], int] = {}
        if not self.is_blind and not self.scheduler.has("proportion-survives-guarantees"):
            self.fatal_guarantee = self._overdrawn() or next(filter(self._overflows, sorted(self.guaranteed)), "")

    def _overflows(self, resource: str) -> bool:
        """Whether guarantees lift the first round's shares above what the cluster has."""
        claimants, total = list(self._claimants(resource).values()), self.total.get(resource, 0)
        weights = sum(each.weight for each in claimants)
        return sum(_first_round(total, claimants, weights)) > total * weights

    def _is_owed(self, queue_state: QueueState, request: Amounts) -> bool:
        return not self.is_shut(queue_state) and not next(self.allocation(queue_state, request), None)

    def deserved(self, queue_state: QueueState, resource: str, *, more: int = 0, weight: int | None = None) -> int:
        if more or weight is not None:
            if (question := (queue_state, resource, more, weight)) not in self._supposed:
                shares = self.divided(resource, {queue_state: more}, {queue_state: weight} if weight else {})
                self._supposed[question] = shares[queue_state]
            return self._supposed[question]
        if resource not in self._deserved:
            self._deserved[resource] = self.divided(resource)
        return self._deserved[resource].get(queue_state, 0)

    def _bound(self, queue_state: QueueState, resource: str, wanted: int, unborn: int) -> tuple[int, str]:
        if self._surely(queue_state, resource) < wanted <= self.limit(queue_state, resource):
            return self.deserved(queue_state, resource, more=unborn), "share"
        return max(self.limit(queue_state, resource), queue_state.queue.guarantee.get(resource, 0)), "queue"

    def divided(
        self, resource: str, more: Mapping[QueueState, int] = {}, weights: Mapping[QueueState, int] = {}
    ) -> dict[QueueState, int]:
        claimants = self._claimants(resource, more, weights)
        return dict(zip(claimants, divide(self.total.get(resource, 0), list(claimants.values())), strict=True))

    def _claimants(
        self, resource: str, more: Mapping[QueueState, int] = {}, weights: Mapping[QueueState, int] = {}
    ) -> dict[QueueState, Claimant]:
        return {
            each: Claimant(
                weights.get(each, each.queue.spec.weight),
                min(each.requested.get(resource, 0) + more.get(each, 0), self.limit(each, resource)),
                each.queue.guarantee.get(resource, 0),
            )
            for each in self.queue_states.values()
            if each.gangs or each in more
        }

    def _surely(self, queue_state: QueueState, resource: str) -> int:
        """What a queue that asks for it gets whatever others ask for: its slice of the first round."""
        return self.total.get(resource, 0) * queue_state.queue.spec.weight // max(self._weights, 1)

    def is_overused(self, queue_state: QueueState) -> bool:
        """Its check of each pod would refuse them all, if that is on."""
        if self.checks_allocation or not (self.plugin and self.plugin.on("enabledOverused")):
            return False
        return all(
            self.deserved(queue_state, r) <= queue_state.allocated.get(r, 0) for r in self.dimensions(queue_state)
        )


def _above_share(session: "Session", claimant: Task, offered: Sequence[Task]) -> Iterator[Task]:
    left: dict[QueueState, Amounts] = {}
    for task in offered:
        queue_state = task.queue_state
        held = left.get(queue_state, queue_state.allocated)
        if session.queues.is_too_small_to_give(held, claimant.request):
            continue
        if any(amount > session.queues.deserved(queue_state, resource) for resource, amount in held.items()):
            left[queue_state] = quantity.add(dict(held), task.request, -1)
            yield task


HOOKS = Hooks(queues=Proportion, job_enqueueable=within_queue_limits, votes={"reclaim": Vote(_above_share)})

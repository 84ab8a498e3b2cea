"""What each queue holds and may hold. The proportion and capacity plugins each build on this."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from vcctl.objects import quantity
from vcctl.objects.quantity import PODS, Amounts
from vcctl.objects.volcano.scheduling import ROOT, Queue
from vcctl.scheduler.api import class_quota
from vcctl.scheduler.config import Plugin

if TYPE_CHECKING:
    from vcctl.scheduler.installation import Scheduler

UNLIMITED = 2**100


class QueueState:
    def __init__(self, queue: Queue) -> None:
        self.name = queue.name
        self.take(queue)
        self.chain: list[QueueState] = [self]
        """Itself, then under a hierarchy its ancestors. Each is charged for what this queue holds."""
        self.children: list[QueueState] = []
        self.gangs = 0
        self.allocated: Amounts = {}
        self.requested: Amounts = {}
        """By pods that exist, allocated or pending."""
        self.unseen: Amounts = {}
        """The part of `allocated` that is known only from the Queue's status."""
        self.reserved: Amounts = {}
        """By admitted gangs, for what they do not hold yet."""
        self.elastic: Amounts = {}
        """What gangs hold above their minimum, which enqueue counts as free."""
        self.share: tuple[int, float] | None = None
        """The cycle in which `Queues.share` was last asked, and its answer. None once `allocated` has changed."""
        self.limits: dict[str, int] = {}
        self.below: Amounts = {}
        """What its children are guaranteed."""

    def take(self, queue: Queue) -> None:
        self.queue = queue
        self.is_undeserving = not any({**queue.deserved, **queue.guarantee}.values())


class Shortage(Struct, kw_only=True):
    """A limit that says no: `needed` does not fit in `limit` beside `allocated` and `reserved`."""

    gate: str
    """`overcommit`, `queue`, `share` or `quota`."""
    resource: str
    needed: int
    limit: int
    allocated: int
    reserved: int = 0
    queue_state: QueueState | None = None
    quota: str = ""

    @property
    def available(self) -> int:
        return max(self.limit - self.allocated - self.reserved, 0)

    @property
    def gap(self) -> int:
        return self.needed + self.allocated + self.reserved - self.limit


class Queues:
    """As they are with neither plugin."""

    is_proportion = is_tree = is_broken = False
    malformed: tuple[str, str] | None = None
    """The queue that breaks the tree, and how."""
    reclaim_levels = 0
    """How many of a queue's ancestors have their shares looked at when it reclaims or is reclaimed from."""
    _share_of_nothing = 1.0

    def __init__(self, queues: Sequence[Queue], scheduler: "Scheduler", total: Amounts, plugin: Plugin | None) -> None:
        self.scheduler, self.total, self.plugin = scheduler, total, plugin
        self.queue_states = {queue.name: QueueState(queue) for queue in sorted(queues, key=lambda queue: queue.name)}
        self.guaranteed = quantity.total(queue.guarantee for queue in queues)
        self.checks_allocation = plugin is not None and plugin.on("enabledAllocatable")
        self._orders = plugin is not None and plugin.on("enableQueueOrder")
        self.orders_by_priority = self._orders and scheduler.has("queue-priority")
        self._every_dimension = not scheduler.has("compares-requested-resources-only")
        self._cycle = 0

    def link(self) -> None:
        """Called once, after the gangs have been charged."""

    def charge_unseen(self) -> None:
        """Add what each Queue's status has beyond the pods that could be read. A status includes the descendants."""
        own = {name: dict(each.queue.allocated) for name, each in self.queue_states.items()}
        for name, each in self.queue_states.items():
            if name != ROOT and (parent := each.queue.spec.parent or ROOT) in own:
                quantity.add(own[parent], each.queue.allocated, -1)
        for name, queue_state in self.queue_states.items():
            unseen = {} if queue_state.children else quantity.excess(own[name], queue_state.allocated)
            for each in queue_state.chain:
                quantity.add(each.allocated, unseen)
                quantity.add(each.unseen, unseen)
                each.share = None

    @property
    def crowded_parents(self) -> list[QueueState]:
        """Queues that have both children and podgroups. One is enough to stop every queue."""
        return []

    def amend(self, queue: Queue) -> None:
        """A queue has another guarantee, deserved share or weight from now on."""
        queue_state = self.queue_states[queue.name]
        more = quantity.add(dict(queue.guarantee), queue_state.queue.guarantee, -1)
        for total in (self.guaranteed, *(parent.below for parent in queue_state.chain[1:2])):
            quantity.add(total, more)
        queue_state.take(queue)
        for each in self.queue_states.values():
            each.limits.clear()
        self.refresh()

    def refresh(self) -> None:
        """Start a cycle. Deserved shares follow demand only now, not within a cycle."""
        self._cycle += 1

    def is_shut(self, queue_state: QueueState) -> bool:
        """Whether the queue takes nothing at all."""
        return self.is_broken or not queue_state.queue.is_open

    def is_overused(self, queue_state: QueueState) -> bool:
        """Whether the actions pass the queue over."""
        return False

    def limit(self, queue_state: QueueState, resource: str) -> int:
        """The real capability: its own, or what the cluster or its parent leaves after others' guarantees."""
        for each in reversed(queue_state.chain) if resource not in queue_state.limits else ():
            if resource not in each.limits:
                own = each.queue.capability.get(resource, UNLIMITED)
                if resource.startswith(class_quota.PREFIX):  # neither inherited, nor forbidden by a 0
                    each.limits[resource] = own or UNLIMITED
                else:
                    each.limits[resource] = min(own, self.pool(each, resource))
        return queue_state.limits[resource]

    def pool(self, queue_state: QueueState, resource: str) -> int:
        """The limit that a queue would have with no capability of its own."""
        whole, others = self.above(queue_state, resource)
        own = queue_state.queue.guarantee.get(resource, 0)
        return whole if queue_state.name == ROOT and self.is_tree else max(whole - others - own, 0) + own

    def above(self, queue_state: QueueState, resource: str) -> tuple[int, int]:
        """What the cluster or its parent has, and how much of that other queues are guaranteed."""
        own = queue_state.queue.guarantee.get(resource, 0)
        if resource.startswith(class_quota.PREFIX):
            return UNLIMITED, 0
        return self.total.get(resource, 0), self.guaranteed.get(resource, 0) - own

    def deserved(self, queue_state: QueueState, resource: str, *, more: int = 0, weight: int | None = None) -> int:
        """Its share. Under proportion, optionally as if it asked for `more`, or had another weight."""
        stated, guarantee = queue_state.queue.deserved.get(resource, 0), queue_state.queue.guarantee.get(resource, 0)
        return max(stated if self.is_tree else min(stated, self.limit(queue_state, resource)), guarantee)

    def divided(
        self, resource: str, more: Mapping[QueueState, int] = {}, weights: Mapping[QueueState, int] = {}
    ) -> dict[QueueState, int]:
        """The shares, if some queues asked for `more` or less, or had other weights."""
        return {each: self.deserved(each, resource) for each in self.queue_states.values()}

    def dimensions(self, queue_state: QueueState) -> list[str]:
        """The resources in which a queue has a share."""
        stated = queue_state.requested if self.is_proportion else queue_state.queue.deserved
        return [r for r in sorted({*stated, *queue_state.queue.guarantee}) if self.deserved(queue_state, r)]

    def admission(self, queue_state: QueueState, needs: Amounts) -> Iterator[Shortage]:
        """Where a gang's minimum does not pass the enqueue gate."""
        for each in queue_state.chain:
            for resource in {**each.allocated, **needs} if self._every_dimension else needs:
                held = each.allocated.get(resource, 0) - each.elastic.get(resource, 0)
                need, reserved, limit = (
                    needs.get(resource, 0),
                    each.reserved.get(resource, 0),
                    self.limit(each, resource),
                )
                if need + held + reserved > limit and resource != PODS:
                    yield Shortage(
                        gate="queue",
                        queue_state=each,
                        resource=resource,
                        needed=need,
                        limit=limit,
                        allocated=held,
                        reserved=reserved,
                    )

    def allocation(
        self, queue_state: QueueState, request: Amounts, unborn: Amounts | None = None
    ) -> Iterator[Shortage]:
        """Where pods that ask for `request` do not pass allocate's check. `unborn` is demand still to be created."""
        for each in queue_state.chain if self.checks_allocation else ():
            for resource in {**each.allocated, **request} if self._every_dimension else request:
                if resource == PODS:
                    continue
                need, held = request.get(resource, 0), each.allocated.get(resource, 0)
                limit, gate = self._bound(each, resource, need + held, (unborn or {}).get(resource, 0))
                if need + held > limit:
                    yield Shortage(
                        gate=gate, queue_state=each, resource=resource, needed=need, limit=limit, allocated=held
                    )

    def _bound(self, queue_state: QueueState, resource: str, wanted: int, unborn: int) -> tuple[int, str]:
        """What `wanted` is compared with, and which gate that is."""
        return self.limit(queue_state, resource), "queue"

    def share(self, queue_state: QueueState) -> float:
        """How much of what it deserves a queue holds, in the resource where that is most."""
        if not queue_state.share or queue_state.share[0] != self._cycle:
            ratios = (
                queue_state.allocated.get(r, 0) / self.deserved(queue_state, r) for r in self.dimensions(queue_state)
            )
            queue_state.share = self._cycle, max(ratios, default=self._share_of_nothing)
        return queue_state.share[1]

    def order(self, queue_state: QueueState) -> Any:
        """A sort key: the queue that is served first is the least."""
        return self._rank(queue_state, queue_state)

    def _rank(self, queue_state: QueueState, branch: QueueState) -> tuple[Any, ...]:
        age = queue_state.queue.metadata.creation_timestamp or "", queue_state.name
        if not self._orders:
            return age
        priority = queue_state.queue.spec.priority if self.orders_by_priority else 0
        return -priority, self.share(branch), branch.is_undeserving and not self.is_proportion, *age


def kinship(one: QueueState, other: QueueState) -> int:
    """How many queues their paths from the root have in common."""
    depth = 0
    for left, right in zip(reversed(one.chain), reversed(other.chain), strict=False):
        if left is not right:
            break
        depth += 1
    return depth

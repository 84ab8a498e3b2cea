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
        self.share: tuple[object, float] | None = None
        """The cycle in which `Queues.share` was last asked, and its answer. None once `allocated` has changed."""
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
    judge: "Queues | None" = None
    """The plugin that says so, for a queue's limit."""

    @property
    def available(self) -> int:
        return max(self.limit - self.allocated - self.reserved, 0)

    @property
    def gap(self) -> int:
        return self.needed + self.allocated + self.reserved - self.limit


class Excess(Struct):
    """Children that have more than their parent, which halts every queue before v1.14."""

    parent: QueueState
    child: QueueState | None
    """The one whose capability is too large. None if it is the sum of all children."""
    field: str
    """`capability`, `deserved` or `guarantee`."""
    resource: str
    amount: int
    bound: int | None
    """What the parent has. None if Volcano finds no amount for it, which is less than 0."""
    is_cluster: bool = False
    """Whether the bound is the cluster's size."""


class Queues:
    """As they are with neither plugin."""

    is_proportion = is_tree = is_broken = False
    malformed: tuple[str, str] | None = None
    """The queue that breaks the tree, and how."""
    excesses: Sequence[Excess] = ()
    fatal_guarantee = ""
    """A resource whose guarantees make the scheduler panic in every cycle."""
    is_blind = False
    """Whether some nodes, pods or podgroups are hidden, so that the cluster's size and demand prove no fault."""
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
        self._checks_ancestors = scheduler.has("enqueue-checks-ancestors")
        self._uncounted = "" if self._every_dimension else PODS
        self._limits: dict[tuple[QueueState, str], int] = {}
        self._cycle = object()

    def of(self, plugin: str) -> "Queues":
        """As that plugin sees them, where both are configured."""
        return self

    def chain(self, queue_state: QueueState) -> Sequence[QueueState]:
        """The queues whose limits bind this one."""
        return queue_state.chain if self.is_tree else (queue_state,)

    def capability(self, queue_state: QueueState) -> Amounts:
        """The limits that are set for a queue, as the plugin reads them."""
        return queue_state.queue.capability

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
        quantity.add(self.guaranteed, quantity.add(dict(queue.guarantee), queue_state.queue.guarantee, -1))
        queue_state.take(queue)
        for parent in queue_state.chain[1:2]:  # summed anew, as a zero left behind would halt an older scheduler
            parent.below = quantity.total(child.queue.guarantee for child in parent.children)
        self.forget()
        self.refresh()

    def forget(self) -> None:
        """What was worked out from the queues' specs."""
        self._limits.clear()

    def refresh(self) -> None:
        """Start a cycle. Deserved shares follow demand only now, not within a cycle."""
        self._cycle = object()

    def is_shut(self, queue_state: QueueState) -> bool:
        """Whether the queue takes nothing at all."""
        is_closed = not queue_state.queue.is_open and self.scheduler.has("checks-queue-state")
        return self.is_broken or is_closed or bool(self.fatal_guarantee)

    def _overdrawn(self) -> str:
        """A resource of which more is guaranteed than the cluster has, where the release does not survive that."""
        if self.is_blind or self.scheduler.has("limits-survive-guarantees"):
            return ""
        over = quantity.excess(self.guaranteed, self.total)
        return min(over) if over and any(each.gangs for each in self.queue_states.values()) else ""

    def may_reclaim(self, queue_state: QueueState, request: Amounts) -> bool:
        """Whether a queue may take this much from others."""
        if not self.scheduler.has("reclaim-asks-only-shares") and next(self.allocation(queue_state, request), None):
            return False
        return not (self.plugin and self.plugin.on("enablePreemptive")) or self._is_owed(queue_state, request)

    def _is_owed(self, queue_state: QueueState, request: Amounts) -> bool:
        return True

    def undeserved(self, queue_state: QueueState, request: Amounts) -> str:
        """A requested resource of which the queue deserves none, where that alone keeps it from reclaiming."""
        return ""

    def is_too_small_to_give(self, held: Amounts, request: Amounts) -> bool:
        """Before v1.11.1, reclaim passes over a queue that holds less of some resource than the claimant asks for."""
        return not self.scheduler.has("reclaims-from-smaller-queues") and bool(quantity.excess(request, held))

    def is_overused(self, queue_state: QueueState) -> bool:
        """Whether the actions pass the queue over."""
        return False

    def limit(self, queue_state: QueueState, resource: str) -> int:
        """The real capability: its own, or what the cluster or its parent leaves after others' guarantees."""
        if (queue_state, resource) not in self._limits:
            for each in reversed(self.chain(queue_state)):
                if (each, resource) not in self._limits:
                    own = self.capability(each).get(resource, UNLIMITED)
                    is_class = resource.startswith(class_quota.PREFIX)  # neither inherited, nor forbidden by a 0
                    self._limits[each, resource] = own or UNLIMITED if is_class else min(own, self.pool(each, resource))
        return self._limits[queue_state, resource]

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
        return max(min(stated, self.limit(queue_state, resource)), guarantee)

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
        for each in self.chain(queue_state) if self._checks_ancestors else (queue_state,):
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
                        judge=self,
                    )

    def allocation(
        self, queue_state: QueueState, request: Amounts, unborn: Amounts | None = None
    ) -> Iterator[Shortage]:
        """Where pods that ask for `request` do not pass allocate's check. `unborn` is demand still to be created."""
        for each in self.chain(queue_state) if self.checks_allocation else ():
            for resource in request:
                if resource == self._uncounted:
                    continue
                need, held = request.get(resource, 0), each.allocated.get(resource, 0)
                limit, gate = self._bound(each, resource, need + held, (unborn or {}).get(resource, 0))
                if need + held > limit:
                    yield Shortage(
                        gate=gate,
                        queue_state=each,
                        resource=resource,
                        needed=need,
                        limit=limit,
                        allocated=held,
                        judge=self,
                    )

    def _bound(self, queue_state: QueueState, resource: str, wanted: int, unborn: int) -> tuple[int, str]:
        """What `wanted` is compared with, and which gate that is."""
        return self.limit(queue_state, resource), "queue"

    def share(self, queue_state: QueueState) -> float:
        """How much of what it deserves a queue holds, in the resource where that is most."""
        if not queue_state.share or queue_state.share[0] is not self._cycle:
            ratios = (
                queue_state.allocated.get(r, 0) / self.deserved(queue_state, r) for r in self.dimensions(queue_state)
            )
            queue_state.share = self._cycle, max(ratios, default=self._share_of_nothing)
        return queue_state.share[1]

    def order(self, queue_state: QueueState) -> Any:
        """A sort key: the queue that is served first is the least."""
        return self.rank(queue_state), queue_state.queue.metadata.creation_timestamp or "", queue_state.name

    def rank(self, queue_state: QueueState) -> Any:
        """What the plugin orders queues by."""
        return self._rank(queue_state, queue_state)

    def _rank(self, queue_state: QueueState, branch: QueueState) -> tuple[Any, ...]:
        if not self._orders:
            return ()
        priority = queue_state.queue.spec.priority if self.orders_by_priority else 0
        return -priority, self.share(branch), branch.is_undeserving and bool(self._share_of_nothing)


def kinship(one: QueueState, other: QueueState) -> int:
    """How many queues their paths from the root have in common."""
    depth = 0
    for left, right in zip(reversed(one.chain), reversed(other.chain), strict=False):
        if left is not right:
            break
        depth += 1
    return depth

"""Queue accounts and limits, as the proportion and capacity plugins keep them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cmp_to_key
from typing import Any

from msgspec import Struct

from vcctl.objects import quantity
from vcctl.objects.quantity import CPU, MEMORY, PODS, Amounts
from vcctl.objects.volcano import ROOT, Queue
from vcctl.scheduler import class_quota, shares
from vcctl.scheduler.installation import Scheduler

UNLIMITED = 2**100


class Account:
    def __init__(self, queue: Queue) -> None:
        self.name = queue.name
        self.take(queue)
        self.chain: list[Account] = [self]
        """Itself, then under a hierarchy its ancestors. Each is charged for what this queue holds."""
        self.children: list[Account] = []
        self.gangs = 0
        self.allocated: Amounts = {}
        self.requested: Amounts = {}
        """By pods that exist, allocated or pending."""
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
    account: Account | None = None
    quota: str = ""

    @property
    def available(self) -> int:
        return max(self.limit - self.allocated - self.reserved, 0)

    @property
    def gap(self) -> int:
        return self.needed + self.allocated + self.reserved - self.limit


class Queues:
    def __init__(self, queues: Sequence[Queue], scheduler: Scheduler, total: Amounts) -> None:
        self.scheduler, self.total = scheduler, total
        self.accounts = {queue.name: Account(queue) for queue in sorted(queues, key=lambda queue: queue.name)}
        plugins = (plugin for plugin in scheduler.config.plugins if plugin.name in ("proportion", "capacity"))
        self.plugin = next(plugins, None)
        self.is_proportion = self.plugin is not None and self.plugin.name == "proportion"
        self.is_tree = bool(
            self.plugin and not self.is_proportion and self.plugin.on("enableHierarchy") and scheduler.since(11)
        )
        self.guaranteed = quantity.total(queue.guarantee for queue in queues)
        self.malformed = (
            next(tree_faults(queues, children_must_fit=not scheduler.since(14)), None) if self.is_tree else None
        )
        """The queue that breaks the tree, and how."""
        self.is_broken = False
        self._weights = max(sum(queue.spec.weight for queue in queues), 1)
        self._deserved: dict[str, dict[Account, int]] = {}
        self._supposed: dict[tuple[Account, str, int, int | None], int] = {}
        self._parents: list[Account] = []
        self._cycle = 0
        self.checks_allocation = self.plugin is not None and self.plugin.on("enabledAllocatable")
        self._orders = self.plugin is not None and self.plugin.on("enableQueueOrder")
        self.heeds_priority = self._orders and scheduler.since(10)
        levels = self.plugin.number("ancestorReclaimLevel", 0) if self.plugin and scheduler.since(15) else 0
        self.reclaim_levels = int(min(levels, len(queues))) if levels > 0 else 0
        """How many of a queue's ancestors have their shares looked at when it reclaims or is reclaimed from."""
        self._every_dimension = not scheduler.since(10)

    def link(self) -> None:
        """Under a hierarchy, join the accounts, and add to each what those below it were charged until now."""
        if not self.is_tree or self.malformed:
            return
        for account in self.accounts.values():
            if account.name != ROOT:
                self.accounts[account.queue.spec.parent or ROOT].children.append(account)
        frontier = [self.accounts[ROOT]]
        for parent in frontier:
            for child in parent.children:
                child.chain = [child, *parent.chain]
                frontier.append(child)
        for child in frontier[:0:-1]:
            parent = child.chain[1]
            quantity.add(parent.below, child.queue.guarantee)
            for field in ("allocated", "requested", "reserved", "elastic"):
                quantity.add(getattr(parent, field), getattr(child, field))
        self._parents = [account for account in self.accounts.values() if account.children]

    def amend(self, queue: Queue) -> None:
        """A queue has another guarantee, deserved share or weight from now on."""
        account = self.accounts[queue.name]
        more = quantity.add(dict(queue.guarantee), account.queue.guarantee, -1)
        for total in (self.guaranteed, *(parent.below for parent in account.chain[1:2])):
            quantity.add(total, more)
        self._weights += queue.spec.weight - account.queue.spec.weight
        account.take(queue)
        for each in self.accounts.values():
            each.limits.clear()
        self.refresh()

    @property
    def crowded_parents(self) -> list[Account]:
        """Queues that have both children and podgroups. One is enough to stop every queue."""
        return [account for account in self._parents if account.gangs]

    def refresh(self) -> None:
        """Start a cycle. Deserved shares follow demand only now, not within a cycle."""
        self._deserved.clear()
        self._supposed.clear()
        self._cycle += 1
        self.is_broken = bool(self.malformed) or (self.is_tree and bool(self.crowded_parents))

    def is_shut(self, account: Account) -> bool:
        """Whether the queue takes nothing at all."""
        minds_state = not self.is_proportion or self.scheduler.since(12)
        return self.is_broken or (minds_state and not account.queue.is_open)

    def limit(self, account: Account, resource: str) -> int:
        """The real capability: its own, or what the cluster or its parent leaves after others' guarantees."""
        for each in reversed(account.chain) if resource not in account.limits else ():
            if resource not in each.limits:
                own = each.queue.capability.get(resource, UNLIMITED)
                if resource.startswith(class_quota.PREFIX):  # neither inherited, nor forbidden by a 0
                    each.limits[resource] = own or UNLIMITED
                else:
                    each.limits[resource] = min(own, self.pool(each, resource))
        return account.limits[resource]

    def pool(self, account: Account, resource: str) -> int:
        """The limit that a queue would have with no capability of its own."""
        whole, others = self.above(account, resource)
        own = account.queue.guarantee.get(resource, 0)
        return whole if account.name == ROOT and self.is_tree else max(whole - others - own, 0) + own

    def above(self, account: Account, resource: str) -> tuple[int, int]:
        """What the cluster or its parent has, and how much of that other queues are guaranteed."""
        own = account.queue.guarantee.get(resource, 0)
        if resource.startswith(class_quota.PREFIX):
            return UNLIMITED, 0
        if not self.is_tree:
            return self.total.get(resource, 0), self.guaranteed.get(resource, 0) - own
        if len(account.chain) > 1:
            parent = account.chain[1]
            return self.limit(parent, resource), parent.below.get(resource, 0) - own
        if any(account.queue.capability.values()):
            return account.queue.capability.get(resource, 0), 0
        offered = resource in self.total or resource in (CPU, MEMORY)
        return (UNLIMITED if offered and self.scheduler.since(14, 4) else self.total.get(resource, 0)), 0

    def deserved(self, account: Account, resource: str, *, more: int = 0, weight: int | None = None) -> int:
        """Its share. Under proportion, optionally as if it asked for `more`, or had another weight."""
        guarantee = account.queue.guarantee.get(resource, 0)
        if not self.is_proportion:
            stated = account.queue.deserved.get(resource, 0)
            return max(stated if self.is_tree else min(stated, self.limit(account, resource)), guarantee)
        if more or weight is not None:
            if (question := (account, resource, more, weight)) not in self._supposed:
                self._supposed[question] = self.divided(resource, {account: more}, {account: weight} if weight else {})[
                    account
                ]
            return self._supposed[question]
        if resource not in self._deserved:
            self._deserved[resource] = self.divided(resource)
        return self._deserved[resource].get(account, 0)

    def divided(
        self, resource: str, more: Mapping[Account, int] = {}, weights: Mapping[Account, int] = {}
    ) -> dict[Account, int]:
        """The shares under proportion, if some queues asked for `more` or less, or had other weights."""
        active = [account for account in self.accounts.values() if account.gangs or account in more]
        claimants = [
            shares.Claimant(
                weights.get(account, account.queue.spec.weight),
                min(account.requested.get(resource, 0) + more.get(account, 0), self.limit(account, resource)),
                account.queue.guarantee.get(resource, 0),
            )
            for account in active
        ]
        return dict(zip(active, shares.divide(self.total.get(resource, 0), claimants), strict=True))

    def dimensions(self, account: Account) -> list[str]:
        """The resources in which a queue has a share."""
        stated = account.requested if self.is_proportion else account.queue.deserved
        return [r for r in sorted({*stated, *account.queue.guarantee}) if self.deserved(account, r)]

    def admission(self, account: Account, needs: Amounts) -> Iterator[Shortage]:
        """Where a gang's minimum does not pass the enqueue gate."""
        for each in account.chain:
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
                        account=each,
                        resource=resource,
                        needed=need,
                        limit=limit,
                        allocated=held,
                        reserved=reserved,
                    )

    def allocation(self, account: Account, request: Amounts, unborn: Amounts | None = None) -> Iterator[Shortage]:
        """Where pods that ask for `request` do not pass allocate's check. `unborn` is demand still to be created."""
        for each in account.chain if self.checks_allocation else ():
            for resource in {**each.allocated, **request} if self._every_dimension else request:
                if resource == PODS:
                    continue
                need, held = request.get(resource, 0), each.allocated.get(resource, 0)
                limit, gate = self.limit(each, resource), "queue"
                if self.is_proportion and need + held <= limit and need + held > self._surely(each, resource):
                    limit, gate = self.deserved(each, resource, more=(unborn or {}).get(resource, 0)), "share"
                elif self.is_proportion:
                    limit = max(limit, each.queue.guarantee.get(resource, 0))
                if need + held > limit:
                    yield Shortage(gate=gate, account=each, resource=resource, needed=need, limit=limit, allocated=held)

    def _surely(self, account: Account, resource: str) -> int:
        """What a queue that asks for it gets whatever others ask for: its slice of the first round."""
        return self.total.get(resource, 0) * account.queue.spec.weight // self._weights

    def is_overused(self, account: Account) -> bool:
        """Whether proportion passes a queue over. Its check of each pod would refuse them all, if that is on."""
        if self.checks_allocation or not (self.is_proportion and self.plugin and self.plugin.on("enabledOverused")):
            return False
        return all(self.deserved(account, r) <= account.allocated.get(r, 0) for r in self.dimensions(account))

    def share(self, account: Account) -> float:
        """How much of what it deserves a queue holds, in the resource where that is most."""
        if not account.share or account.share[0] != self._cycle:
            ratios = (account.allocated.get(r, 0) / self.deserved(account, r) for r in self.dimensions(account))
            account.share = self._cycle, max(ratios, default=0.0 if self.is_proportion else 1.0)
        return account.share[1]

    def order(self, account: Account) -> Any:
        """A sort key: the queue that is served first is the least."""
        return cmp_to_key(self._compare)(account) if self.is_tree else self._rank(account, account)

    def _compare(self, one: Account, other: Account) -> int:
        """Under a hierarchy, the shares that count are those of the ancestors where the two paths part."""
        depth = kinship(one, other)
        left, right = (self._rank(each, each.chain[max(-1 - depth, -len(each.chain))]) for each in (one, other))
        return (left > right) - (left < right)

    def _rank(self, account: Account, branch: Account) -> tuple[Any, ...]:
        age = account.queue.metadata.creation_timestamp or "", account.name
        if not self._orders:
            return age
        priority = account.queue.spec.priority if self.heeds_priority else 0
        return -priority, self.share(branch), branch.is_undeserving and not self.is_proportion, *age


def kinship(one: Account, other: Account) -> int:
    """How many queues their paths from the root have in common."""
    depth = 0
    for left, right in zip(reversed(one.chain), reversed(other.chain), strict=False):
        if left is not right:
            break
        depth += 1
    return depth


def tree_faults(queues: Sequence[Queue], *, children_must_fit: bool = False) -> Iterator[tuple[str, str]]:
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
    for name in sorted(children.keys() & by_name.keys() - {ROOT}) if children_must_fit else ():
        parent, below = by_name[name], children[name]
        if any(amount > parent.capability.get(r, UNLIMITED) for c in below for r, amount in c.capability.items()):
            yield name, f"a child of queue {name} has a larger capability than it has"
        for field in ("deserved", "guarantee"):
            if quantity.excess(quantity.total(getattr(child, field) for child in below), getattr(parent, field)):
                yield name, f"the children of queue {name} have more {field} than it has"

"""Each queue as the scheduler accounts for it: what it holds, reserves and deserves, and what a new job could get."""

from collections.abc import Sequence

from msgspec import Struct

from vcctl.analysis import census
from vcctl.analysis.census import QueueCount
from vcctl.analysis.diagnosis import blockers, pending, waits
from vcctl.analysis.diagnosis.findings import Holder
from vcctl.analysis.diagnosis.holders import Holders
from vcctl.objects import ownership, quantity, resources
from vcctl.objects.core import PRIORITY_CLASS
from vcctl.objects.jobs import JOB
from vcctl.objects.quantity import CPU, MEMORY, PODS, Amounts
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano import ROOT
from vcctl.scheduler import gangs, installation, order, placement
from vcctl.scheduler.enqueue import Gates
from vcctl.scheduler.gangs import Gang
from vcctl.scheduler.queues import Account, Shortage
from vcctl.scheduler.session import Session


class Waiter(Struct):
    target: str
    namespace: str
    phase: str
    priority: int | None
    """None if its priority class could not be read."""
    since: float | None
    needs: Amounts


class Report(Struct, kw_only=True):
    """What cannot be known without seeing all nodes and pods is None."""

    count: QueueCount
    allocated: Amounts
    reserved: Amounts | None = None
    deserved: Amounts | None = None
    available: Amounts | None = None
    limited_by: dict[str, str] = {}
    """For each resource, the limit that sets `available`."""
    resources: Sequence[str] = ()
    """Those worth showing, the most important first."""
    holders: Sequence[Holder] = ()
    reserved_by: Sequence[Holder] = ()
    """Amounts here and in `holders` are of the first resource."""
    waiting: Sequence[Waiter] = ()


class Reports(Struct):
    items: list[Report]
    warnings: list[str]
    now: float


def take(snapshot: Snapshot, names: Sequence[str] = (), *, version: str = "") -> Reports:
    """For the named queues, or all."""
    return of(Session(snapshot, installation.schedulers(snapshot, version)[0]), names)


def of(session: Session, names: Sequence[str] = ()) -> Reports:
    snapshot, scheduler, blind = session.snapshot, session.scheduler, blockers.is_blind(session.snapshot)
    waiting = pending.seen_waiting(snapshot, session.gangs.values())
    lines = order.lines(session, (gang for gang in waiting if not gang.has_started))
    books = _Books(session)
    items = []
    for count in sorted(census.take(snapshot).queues, key=lambda count: count.queue.name):
        if not names or count.queue.name in names:
            account = session.queues.accounts[count.queue.name]
            report = Report(count=count, allocated=count.queue.allocated) if blind else books.report(count, account)
            stated = {*report.allocated, *count.queue.capability, *count.queue.guarantee, *(report.deserved or ())}
            report.resources = report.resources or sorted(stated - {PODS}, key=resources.importance)
            report.waiting = [_waiter(session, gang) for gang in lines.get(account, ())]
            items.append(report)
    of_waiters = (JOB, PRIORITY_CLASS) if any(report.waiting for report in items) else ()
    return Reports(items, [*snapshot.warnings(*blockers.WHOLE, *of_waiters), *scheduler.warnings], snapshot.now)


def _waiter(session: Session, gang: Gang) -> Waiter:
    needs = gangs.demand(placement.needed(session, gang)) or gang.needs or {}
    target = ownership.label_of(session.snapshot, gang.group)
    priority = gang.priority if session.snapshot.sees(PRIORITY_CLASS) else None
    return Waiter(target, gang.key[0], gang.phase, priority, waits.of_gang(gang, session.snapshot), needs)


class _Books:
    def __init__(self, session: Session) -> None:
        self.session, self.queues, self.holders, self.gates = session, session.queues, Holders(session), Gates(session)
        fleet = session.fleet
        self.usual = {CPU, MEMORY, *(r for r, amount in fleet.total.items() if amount and resources.is_gpu(r))}
        usable = fleet.only(i for i, node in enumerate(fleet.nodes) if node.is_ready) & ~fleet.cordoned
        self.free = {resource: fleet.summed(fleet.future, resource, usable) for resource in fleet.resources}
        # A parent's figures include its children's, as its status does, even where the scheduler keeps no tree.
        accounts = self.queues.accounts
        self.under: dict[str, list[Account]] = {name: [] for name in accounts}
        for account in accounts.values():
            name, seen = account.name, set[str]()
            while name in accounts and name not in seen and not (seen and self.queues.is_tree):
                seen.add(name)
                self.under[name].append(account)
                name = accounts[name].queue.spec.parent or ROOT

    def report(self, count: QueueCount, account: Account) -> Report:
        queue, under = account.queue, self.under[account.name]
        held, reserved = (quantity.total(getattr(each, f) for each in under) for f in ("allocated", "reserved"))
        stated = {*queue.capability, *queue.guarantee, *queue.deserved}
        used = {r for amounts in (held, reserved) for r, amount in amounts.items() if amount}
        shown = sorted((self.usual | stated | used) - {PODS}, key=lambda r: (r not in used, resources.importance(r)))
        shown.sort(key=lambda resource: resources.importance(resource)[0])
        room = {resource: self._available(account, resource) for resource in shown}
        return Report(
            count=count,
            allocated={resource: held.get(resource, 0) for resource in shown},
            reserved={resource: reserved.get(resource, 0) for resource in shown},
            deserved={resource: self._deserved(account, resource) for resource in shown}
            if self.queues.plugin
            else None,
            available={resource: amount for resource, (amount, _) in room.items()},
            limited_by={resource: limit for resource, (_, limit) in room.items()},
            resources=shown,
            holders=self.holders.in_queue(account, shown[0]),
            reserved_by=self.holders.reserving(account, shown[0]),
        )

    def _deserved(self, account: Account, resource: str) -> int:
        if account.name == ROOT and self.queues.is_tree:
            return sum(self.queues.deserved(child, resource) for child in account.children)
        sharing = [account] if account.gangs else self.under[account.name]
        return sum(self.queues.deserved(each, resource) for each in sharing)

    def _available(self, account: Account, resource: str) -> tuple[int, str]:
        """The most that one new gang could get, whatever its shape."""
        if self.queues.plugin and self.queues.is_shut(account):
            return 0, "broken queue tree" if self.queues.is_broken else "queue not open"
        amount, limit = self.free.get(resource, 0), "free on nodes"
        wish = {resource: amount}
        shortages = list(self.queues.allocation(account, wish, wish))
        if "enqueue" in self.session.config.actions:
            asked = next(filter(None, ([gate for gate in tier if gate != "sla"] for tier in self.gates.tiers)), [])
            shortages += self.gates.overcommitted(wish) if "overcommit" in asked else ()
            shortages += self.queues.admission(account, wish) if {"proportion", "capacity"} & {*asked} else ()
        if tightest := min(shortages, key=lambda shortage: shortage.available, default=None):
            amount, limit = tightest.available, self._limit(account, tightest)
        return amount - (amount % quantity.UNIT if resources.is_gpu(resource) else 0), limit

    def _limit(self, own: Account, shortage: Shortage) -> str:
        account, resource = shortage.account, shortage.resource
        if not account or shortage.gate == "share":
            return "share" if account else "overcommit"
        if account.queue.capability.get(resource) == shortage.limit:
            return "capability" if account is own else f"capability of {account.name}"
        if self.queues.above(account, resource)[1]:
            return "others' guarantees"
        return f"capability of {account.chain[1].name}" if len(account.chain) > 1 else "reservations"

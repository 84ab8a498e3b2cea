"""The enqueue action: the gates that admit a podgroup, and what they say when they do not."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import takewhile

from vcctl.objects import quantity
from vcctl.objects.quantity import PODS, Amounts
from vcctl.scheduler import class_quota, gangs, order
from vcctl.scheduler.gangs import GONE, UNBORN, Gang
from vcctl.scheduler.queues import Account, Shortage
from vcctl.scheduler.session import Session

_GATES = ("overcommit", "proportion", "capacity", "resourcequota", "sla")
_QUEUE_GATES = {"proportion", "capacity"}


class Gates:
    """The gates for one pass, during which no pod moves."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.tiers = [[p.name for p in tier] for tier in session.config.voters("enableJobEnqueued", *_GATES)]
        self.voters = {name for tier in self.tiers for name in tier}
        plugin = session.config.plugin("overcommit")
        stated = plugin.number("overcommit-factor", 1.2) if plugin else 1.2
        self.factor = Fraction(str(stated if 1 <= stated < 1e9 else 1.2))
        fleet = session.fleet
        self.ceiling = {resource: int(amount * self.factor) for resource, amount in fleet.total.items()}
        taken = fleet.allocatable - fleet.idle
        self.used = {resource: fleet.summed(taken, resource, fleet.everywhere) for resource in fleet.total}
        self.this_pass: dict[str, Amounts] = {}

    def asked(self, gang: Gang) -> list[str]:
        """The gates that have a say: those of the first tier in which one does not abstain."""
        if gang.needs is None or "enqueue" not in self.session.config.actions:
            return []
        for tier in self.tiers:
            voting = [name for name in tier if name != "sla"]
            if voting or (tier and order.deadline(self.session, gang) <= self.session.now):
                return voting
        return []

    def is_shut_out(self, gang: Gang) -> bool:
        """Whether its queue's state, or the queue tree, refuses it whatever its size."""
        by_queue = not _QUEUE_GATES.isdisjoint(self.asked(gang))
        return gang.account is None or (by_queue and self.session.queues.is_shut(gang.account))

    def shortages(self, gang: Gang, needs: Amounts | None = None) -> Iterator[Shortage]:
        """Every limit that the gang's minimum, or `needs` in its place, exceeds."""
        for gate in self.asked(gang):
            yield from self._at(gate, gang, needs)

    def _at(self, gate: str, gang: Gang, needs: Amounts | None = None) -> Iterator[Shortage]:
        session, wanted = self.session, (gang.needs or {}) if needs is None else needs
        if gate == "overcommit":
            yield from self.overcommitted(wanted)
        elif gate == "resourcequota":
            usage, namespace = gang.group.min_resources if needs is None else needs, gang.group.namespace
            yield from session.admission.shortages(
                namespace, usage, scoped=True, reserved=self.this_pass.get(namespace)
            )
        elif gang.account:
            yield from session.queues.admission(gang.account, wanted | self._devices(gang))

    def _devices(self, gang: Gang) -> Amounts:
        """What the pods of its minimum claim of limited device classes, as far as those pods exist."""
        if not self.session.class_quota.limited:
            return {}
        existing = order.tasks(self.session, (task for task in gang.tasks if task.state not in (UNBORN, GONE)))
        return {r: n for r, n in gangs.demand(existing[: gang.minimum]).items() if r.startswith(class_quota.PREFIX)}

    def overcommitted(self, needs: Amounts) -> Iterator[Shortage]:
        admitted = self.session.admitted
        for resource in needs if self.session.scheduler.since(10) else {**admitted, **needs}:
            need, limit, used = needs.get(resource, 0), self.ceiling.get(resource, 0), self.used.get(resource, 0)
            if need + admitted.get(resource, 0) + used > limit and resource != PODS:
                yield Shortage(
                    gate="overcommit",
                    resource=resource,
                    needed=need,
                    limit=limit,
                    allocated=used,
                    reserved=admitted.get(resource, 0),
                )

    def admit(self, gang: Gang, phantoms: list[tuple[Account, Amounts]] | None = None) -> bool:
        """Let the gang in if every gate agrees.

        A queue or quota gate notes a reservation as it votes. So one that sla overrides learns of it a cycle late, and
        one that a later gate overrules keeps it to the end of the pass: if `phantoms` is given, those are listed there.
        """
        if self.is_shut_out(gang) or not gang.account:
            return False
        asked = self.asked(gang)
        passed = list(takewhile(lambda gate: not next(self._at(gate, gang), None), asked))
        if "resourcequota" in passed and gang.group.namespace in self.session.admission.quotas:
            quantity.add(self.this_pass.setdefault(gang.group.namespace, {}), gang.group.min_resources)
        by_queue = not _QUEUE_GATES.isdisjoint(passed)
        if passed != asked:
            if by_queue and phantoms is not None and gang.needs:
                phantoms.append((gang.account, gang.needs))
                for account in gang.account.chain:
                    quantity.add(account.reserved, gang.needs)
            return False
        gang.phase = "Inqueue"
        self.session.rebook(gang, reserves=by_queue or "sla" not in self.voters)
        self.session.changed[gang] = None
        return True


def run(session: Session) -> None:
    """A gang that is refused does not hold up those behind it."""
    gates, phantoms = Gates(session), list[tuple[Account, Amounts]]()
    for line in order.lines(session, (g for g in session.astir if g.phase == "Pending")).values():
        for gang in line:
            gates.admit(gang, phantoms)
    for leaf, needs in phantoms:
        for account in leaf.chain:
            quantity.add(account.reserved, needs, -1)

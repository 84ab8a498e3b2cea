"""The enqueue action: the gates that admit a podgroup, and what they say when they do not. Mirrors enqueue.go."""

from collections.abc import Iterator
from itertools import takewhile

from vcctl.objects import quantity
from vcctl.objects.quantity import Amounts
from vcctl.scheduler import plugins
from vcctl.scheduler.api import class_quota, gangs
from vcctl.scheduler.api.gangs import GONE, UNBORN, Gang
from vcctl.scheduler.api.queues import QueueState, Shortage
from vcctl.scheduler.framework import order
from vcctl.scheduler.framework.session import Session
from vcctl.scheduler.plugins import sla
from vcctl.scheduler.plugins.overcommit import Overcommit

_QUEUE_GATES = {name for name, hooks in plugins.TABLE.items() if hooks.queues}


class Gates:
    """The gates for one pass, during which no pod moves."""

    def __init__(self, session: Session) -> None:
        self.session = session
        tiers = plugins.tiers(session.config, "enableJobEnqueued", lambda hooks: hooks.job_enqueueable)
        self.tiers = [[plugin.name for plugin, _ in tier] for tier in tiers]
        self._gates = {plugin.name: gate for tier in tiers for plugin, gate in tier}
        self.overcommit = Overcommit(session)
        self.this_pass: dict[str, Amounts] = {}

    def asked(self, gang: Gang) -> list[str]:
        """The gates that have a say: those of the first tier in which one does not abstain."""
        if gang.needs is None or "enqueue" not in self.session.config.actions:
            return []
        for tier in self.tiers:
            voting = [name for name in tier if name != "sla"]
            if voting or (tier and sla.deadline(self.session, gang) <= self.session.now):
                return voting
        return []

    def is_shut_out(self, gang: Gang) -> bool:
        """Whether its queue's state, or the queue tree, refuses it whatever its size."""
        by_queue = not _QUEUE_GATES.isdisjoint(self.asked(gang))
        by_queue = by_queue or bool(self.session.queues.fatal_guarantee)
        return gang.queue_state is None or (by_queue and self.session.queues.is_shut(gang.queue_state))

    def shortages(self, gang: Gang, needs: Amounts | None = None) -> Iterator[Shortage]:
        """Every limit that the gang's minimum, or `needs` in its place, exceeds."""
        for gate in self.asked(gang):
            yield from self._gates[gate](self, gang, needs)

    def devices(self, gang: Gang) -> Amounts:
        """What the pods of its minimum claim of limited device classes, as far as those pods exist."""
        if not self.session.class_quota.limited:
            return {}
        existing = order.tasks(self.session, (task for task in gang.tasks if task.state not in (UNBORN, GONE)))
        return {r: n for r, n in gangs.demand(existing[: gang.minimum]).items() if r.startswith(class_quota.PREFIX)}

    def admit(self, gang: Gang, phantoms: list[tuple[QueueState, Amounts]] | None = None) -> bool:
        """Let the gang in if every gate agrees.

        Before v1.16, a queue or quota gate notes a reservation as it votes. So one that sla overrides learns of it a
        cycle late, and one that a later gate overrules keeps it to the end of the pass: `phantoms` lists those.
        """
        if self.is_shut_out(gang) or not gang.queue_state:
            return False
        asked = self.asked(gang)
        passed = list(takewhile(lambda gate: not any(self._gates[gate](self, gang, None)), asked))
        if self.session.scheduler.has("gates-reserve-on-admission"):
            if passed != asked:
                return False
            passed = asked = list(self._gates)
        if "resourcequota" in passed and gang.group.namespace in self.session.admission.quotas:
            quantity.add(self.this_pass.setdefault(gang.group.namespace, {}), gang.group.min_resources)
        by_queue = not _QUEUE_GATES.isdisjoint(passed)
        if passed != asked:
            if by_queue and phantoms is not None and gang.needs:
                phantoms.append((gang.queue_state, gang.needs))
                for queue_state in gang.queue_state.chain:
                    quantity.add(queue_state.reserved, gang.needs)
            return False
        self.session.set_phase(gang, "Inqueue")
        self.session.recharge(gang, reserves=by_queue or "sla" not in self._gates)
        self.session.changed[gang] = None
        return True


def run(session: Session) -> None:
    """A gang that is refused does not hold up those behind it."""
    gates, phantoms = Gates(session), list[tuple[QueueState, Amounts]]()
    for line in order.lines(session, (g for g in session.active_gangs if g.phase == "Pending")).values():
        for gang in line:
            gates.admit(gang, phantoms)
    for leaf, needs in phantoms:
        for queue_state in leaf.chain:
            quantity.add(queue_state.reserved, needs, -1)

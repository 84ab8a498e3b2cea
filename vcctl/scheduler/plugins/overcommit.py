"""Enqueue admits only a little more than the cluster has. Mirrors pkg/scheduler/plugins/overcommit/overcommit.go."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from vcctl.objects.quantity import PODS, Amounts
from vcctl.scheduler.api.gangs import Gang
from vcctl.scheduler.api.queues import Shortage
from vcctl.scheduler.plugins.hooks import Hooks

if TYPE_CHECKING:
    from vcctl.scheduler.actions.enqueue import Gates
    from vcctl.scheduler.framework.session import Session
from fractions import Fraction


class Overcommit:
    """For one pass of enqueue."""

    def __init__(self, session: "Session") -> None:
        plugin, nodes = session.config.plugin("overcommit"), session.node_table
        stated = plugin.number("overcommit-factor", 1.2) if plugin else 1.2
        self._session, self.factor = session, Fraction(str(stated if 1 <= stated < 1e9 else 1.2))
        self._ceiling = {resource: int(amount * self.factor) for resource, amount in nodes.total.items()}
        taken = nodes.allocatable - nodes.idle
        self._used = {resource: nodes.summed(taken, resource, nodes.everywhere) for resource in nodes.total}

    def shortages(self, needs: Amounts) -> Iterator[Shortage]:
        admitted = self._session.admitted
        for resource in needs if self._session.scheduler.has("compares-requested-resources-only") else admitted | needs:
            need, limit, used = needs.get(resource, 0), self._ceiling.get(resource, 0), self._used.get(resource, 0)
            if need + (reserved := admitted.get(resource, 0)) + used > limit and resource != PODS:
                yield Shortage(
                    gate="overcommit", resource=resource, needed=need, limit=limit, allocated=used, reserved=reserved
                )


def _within_factor(gates: "Gates", gang: Gang, needs: Amounts | None) -> Iterator[Shortage]:
    return gates.overcommit.shortages((gang.needs or {}) if needs is None else needs)


HOOKS = Hooks(job_enqueueable=_within_factor)

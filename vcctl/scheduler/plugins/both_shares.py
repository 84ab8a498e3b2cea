"""proportion and capacity together: a queue must satisfy both. Mirrors Allocatable in session_plugins.go."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from vcctl.objects.quantity import Amounts
from vcctl.objects.volcano.scheduling import Queue
from vcctl.scheduler.api.queues import Queues, QueueState, Shortage
from vcctl.scheduler.config import Plugin
from vcctl.scheduler.plugins.capacity import Capacity
from vcctl.scheduler.plugins.proportion import Proportion

if TYPE_CHECKING:
    from vcctl.scheduler.installation import Scheduler


class BothShares(Proportion):
    """Shares and limits are proportion's unless `of` asks for capacity's, as only those shares hold pods back."""

    def __init__(self, queues: Sequence[Queue], scheduler: "Scheduler", total: Amounts, plugin: Plugin | None) -> None:
        config = scheduler.config
        self._stated = stated = Capacity(queues, scheduler, total, config.plugin("capacity"))
        super().__init__(queues, scheduler, total, config.plugin("proportion"))
        stated.queue_states, stated.guaranteed = self.queue_states, self.guaranteed
        self.is_tree, self.malformed, self.reclaim_levels = stated.is_tree, stated.malformed, stated.reclaim_levels
        self._capacity_first = plugin is stated.plugin
        gates = next(filter(None, config.voters("enableJobEnqueued", "proportion", "capacity")), [])
        self._gates = {gate.name for gate in gates}

    def of(self, plugin: str) -> Queues:
        return self._stated if plugin == "capacity" else self

    def chain(self, queue_state: QueueState) -> Sequence[QueueState]:
        return (queue_state,)

    def link(self) -> None:
        self._stated.is_blind = self.is_blind
        self._stated.link()

    @property
    def crowded_parents(self) -> list[QueueState]:
        return self._stated.crowded_parents

    def forget(self) -> None:
        super().forget()
        self._stated.forget()

    def refresh(self) -> None:
        super().refresh()
        self._stated.refresh()
        self.is_broken, self.excesses = self._stated.is_broken, self._stated.excesses

    def may_reclaim(self, queue_state: QueueState, request: Amounts) -> bool:
        return super().may_reclaim(queue_state, request) and self._stated.may_reclaim(queue_state, request)

    def _is_owed(self, queue_state: QueueState, request: Amounts) -> bool:
        return not self.is_shut(queue_state) and not next(super().allocation(queue_state, request), None)

    def admission(self, queue_state: QueueState, needs: Amounts) -> Iterator[Shortage]:
        return _once(
            self._stated.admission(queue_state, needs) if "capacity" in self._gates else (),
            super().admission(queue_state, needs) if "proportion" in self._gates else (),
        )

    def allocation(
        self, queue_state: QueueState, request: Amounts, unborn: Amounts | None = None
    ) -> Iterator[Shortage]:
        return _once(self._stated.allocation(queue_state, request), super().allocation(queue_state, request, unborn))

    def rank(self, queue_state: QueueState) -> Any:
        ranks = super().rank(queue_state), self._stated.rank(queue_state)
        return ranks[::-1] if self._capacity_first else ranks


def _once(first: Iterable[Shortage], second: Iterable[Shortage]) -> Iterator[Shortage]:
    """A limit that both plugins find is given once."""
    seen = set[object]()
    for shortages in (first, second):
        for each in shortages:
            if (key := (each.queue_state, each.resource, each.limit)) not in seen:
                seen.add(key)
                yield each

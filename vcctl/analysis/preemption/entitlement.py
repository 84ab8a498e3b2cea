"""Whose room a waiting gang has a right to."""

import math
from collections.abc import Callable, Iterator

from msgspec import Struct

from vcctl.analysis.preemption.candidates import Choice
from vcctl.objects import resources
from vcctl.objects.quantity import Amounts
from vcctl.scheduler.api.gangs import Gang
from vcctl.scheduler.api.queues import QueueState
from vcctl.scheduler.simulation import Simulation

ANY_PRIORITY, ANY_QUEUE = "--any-priority", "--any-queue"


class Reach(Struct, frozen=True):
    """How far beyond its rights the user lets the gang go, and the bounds that they set."""

    any_priority: bool = False
    any_queue: bool = False
    max_gpu_hours: float = math.inf
    spare: tuple[str, ...] = ()


class Limit(Struct):
    """Bounds on a sum over the choices that are taken."""

    weight: Callable[[Choice], float]
    least: float = -math.inf
    most: float = math.inf


class Entitlement:
    """Made while the gang's pods count as demand, since shares under proportion follow demand.

    Shares are compared in one resource, the scarcest that the gang lacks. In those that are plentiful every queue
    deserves just what it asks for, and so could never give anything up.
    """

    def __init__(self, simulation: Simulation, gang: Gang, need: Amounts, resource: str, reach: Reach) -> None:
        assert gang.queue_state
        self._simulation, self._gang, self._own, self._reach = simulation, gang, gang.queue_state, reach
        self._resource = resource
        deserved = {a: simulation.queues.deserved(a, resource) for a in simulation.queues.queue_states.values()}
        self._above = {
            queue_state: queue_state.allocated.get(resource, 0) - share for queue_state, share in deserved.items()
        }
        self._share, self._need = deserved[self._own], need.get(resource, 0)
        self._unguaranteed = {
            queue_state: {
                r: queue_state.allocated.get(r, 0) - floor for r, floor in queue_state.queue.guarantee.items() if floor
            }
            for queue_state in deserved
            if queue_state not in self._own.chain
        }

    @property
    def excess(self) -> int:
        """What its own queue must give up for the gang to start within that queue's share."""
        return 0 if self._reach.any_queue else max(self._above[self._own] + self._need, 0)

    def against(self, queue_state: QueueState | None, priority: int) -> tuple[str, str] | None:
        """Why work of this queue and priority may not be taken, and the flag that lifts that."""
        if queue_state is None and not self._reach.any_queue:
            return "it is in no Volcano queue", ANY_QUEUE
        if queue_state is None or queue_state is self._own:
            outranked = priority < self._gang.priority or self._reach.any_priority
            return (
                None
                if outranked
                else (f"its priority {priority} is not below the target's {self._gang.priority}", ANY_PRIORITY)
            )
        why = "" if self._reach.any_queue else self._against_queue(queue_state)
        return (why, ANY_QUEUE) if why else None

    def limits(self) -> Iterator[Limit]:
        """On a plan that takes from other queues: they keep their shares and guarantees, and ours stays within its."""
        if self._reach.any_queue:
            return
        if self.excess:
            yield Limit(freed_in(self._simulation, self._own, self._resource), least=self.excess)
        for queue_state, spare in self._unguaranteed.items():
            if not queue_state.children and not self._against_queue(queue_state):
                yield Limit(freed_in(self._simulation, queue_state, self._resource), most=self._above[queue_state])
            yield from (
                Limit(freed_in(self._simulation, queue_state, r), most=max(most, 0)) for r, most in spare.items()
            )

    def _against_queue(self, queue_state: QueueState) -> str:
        if not queue_state.queue.spec.reclaimable:
            return f"queue {queue_state.name} is not reclaimable"
        if not self._simulation.queues.plugin:
            return "queues have no shares without the proportion or capacity plugin"
        if self._need > self._share:
            share = resources.phrase(self._resource, self._share)
            return f"it is in another queue, and queue {self._own.name} deserves only {share}"
        return f"queue {queue_state.name} is within its share" if self._above[queue_state] <= 0 else ""


def is_under(simulation: Simulation, choice: Choice, queue_state: QueueState | None) -> bool:
    """None is the whole cluster."""
    own = simulation.queues.queue_states.get(choice.queue)
    return queue_state is None or (own is not None and queue_state in own.chain)


def freed_in(simulation: Simulation, queue_state: QueueState | None, resource: str) -> Callable[[Choice], float]:
    return lambda choice: choice.amounts.get(resource, 0) if is_under(simulation, choice, queue_state) else 0

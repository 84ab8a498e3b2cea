"""A reservation in the scheduler model: nodes that only one gang may use, its queue's share, and the evictions."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec import Struct

from vcctl.analysis.eviction.plans import Victim
from vcctl.analysis.failures import avoidance
from vcctl.analysis.preemption import shares
from vcctl.objects import quantity
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.quantity import Amounts
from vcctl.objects.stored import holds
from vcctl.objects.stored.holds import Hold
from vcctl.objects.volcano.scheduling import Queue
from vcctl.scheduler.api.filters import Reserved
from vcctl.scheduler.api.gangs import ALLOCATED, Gang, Task
from vcctl.scheduler.api.node_table import Mask
from vcctl.scheduler.api.queues import QueueState
from vcctl.scheduler.simulation import Simulation

_RAISES = 8
"""How often the share is secured again after work of the same queue has used it."""


class Outcome(Struct):
    starts: bool
    queues: Sequence[Hold]
    """What secures the share, parents first."""
    winners: Sequence[Gang]
    """The other gangs that were given nodes, or else admitted."""
    doubt: str
    """Why the share may not be secure."""


def taints(simulation: Simulation, nodes: Mask) -> list[Hold]:
    return [Hold(NODE, node, "reserve") for node in simulation.node_table.named(nodes)]


def can_have_pods(simulation: Simulation, gang: Gang) -> bool:
    """Whether its pods can exist before anything goes. A Job whose pods are refused again and again is terminated."""
    with simulation.supposing():
        simulation.admit(gang)
        return gang.is_valid


def named(simulation: Simulation, names: Iterable[str]) -> Mask:
    position = simulation.node_table.position
    return simulation.node_table.only(position[name] for name in names if name in position)


def closed(simulation: Simulation) -> Mask:
    """The nodes that no plan may use: bad ones, and those that another command holds."""
    return held(simulation) | avoidance.mask(simulation)


def held(simulation: Simulation) -> Mask:
    found = (holds.on(NODE, node) for node in simulation.node_table.nodes)
    return simulation.node_table.only(at for at, each in enumerate(found) if each and not holds.is_spent(each))


class Securing:
    """Raises the shares of queues in the model, and keeps the holds that would do the same in the cluster."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._raised, self.doubt = simulation, dict[str, Hold](), ""
        self._stored = {name: queue_state.queue for name, queue_state in simulation.queues.queue_states.items()}

    @property
    def holds(self) -> list[Hold]:
        """Parents first."""
        return sorted(self._raised.values(), key=lambda hold: _depth(self._stored, hold.subject.name))

    def secure(self, waiting: Iterable[Task]) -> bool:
        """For these pods. Says whether any queue had to change."""
        needs, is_changed = defaultdict[QueueState, Amounts](dict), False
        for task in waiting:
            if task.gang and task.gang.queue_state:
                quantity.add(needs[task.gang.queue_state], task.request)
        for queue_state, need in needs.items():
            secured = shares.secured(self._simulation, queue_state, need)
            self.doubt = self.doubt or secured.doubt
            for queue in secured.queues:
                self._simulation.amend(queue)
                self._raised[queue.name], is_changed = shares.hold(self._stored[queue.name], queue), True
        return is_changed

    def settle(self, waiting: Callable[[], Iterable[Task]], until: Gang | None = None) -> None:
        for turn in range(_RAISES):
            if not self.secure(waiting()) and turn:
                return
            self._simulation.settle(until=until)


def lacking(simulation: Simulation, gang: Gang | None) -> list[Task]:
    """The pods that it needs placed in order to start."""
    return simulation.needed(gang) if gang and not gang.has_started else []


def play(simulation: Simulation, reserved: Reserved, victims: Sequence[Victim]) -> Outcome:
    """The victims begin to leave, and then are gone. The scheduler runs after each step."""
    gang, has_pods, securing = reserved.gang, can_have_pods(simulation, reserved.gang), Securing(simulation)
    with simulation.supposing():
        simulation.reserve(reserved)
        leaving = [task for victim in victims for task in _terminate(simulation, victim)]
        before, evicted = {g: (g.bound, g.phase) for g in simulation.active_gangs}, len(simulation.evicted)
        if has_pods:
            simulation.admit(gang)
        securing.settle(lambda: lacking(simulation, gang), gang)
        simulation.remove(leaving)
        simulation.finish_terminating()
        simulation.admit(gang)
        securing.settle(lambda: lacking(simulation, gang), gang)
        # A start that takes further evictions by the scheduler itself is not the plan that was shown.
        starts = gang.has_started and not any(each is gang for _, each, _ in simulation.evicted[evicted:])
        placed = [each for each, (bound, _) in before.items() if each.bound > bound]
        admitted = [each for each, (_, phase) in before.items() if (phase, each.phase) == ("Pending", "Inqueue")]
        winners = [each for each in placed or admitted if each is not gang]
    return Outcome(starts, securing.holds, winners, securing.doubt)


def _depth(queues: Mapping[str, Queue], name: str) -> int:
    line = set[str]()
    while name in queues and name not in line:
        line.add(name)
        name = queues[name].spec.parent
    return len(line)


def _terminate(simulation: Simulation, victim: Victim) -> list[Task]:
    going = {pod.uid for pod in victim.going}
    tasks = [task for task in simulation.tasks(victim.going) if task.pod.uid in going]
    simulation.terminate(tasks, replaced=not (victim.hold or victim.consequence.ends))
    if victim.hold:
        own = (simulation.gangs.get(group.key) for group in victim.work.groups.values())
        for gang in filter(None, own):
            (simulation.trim if gang.having(*ALLOCATED) else simulation.hide)(gang)
    return tasks

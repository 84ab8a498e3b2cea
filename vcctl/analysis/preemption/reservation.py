"""A reservation in the scheduler model: nodes that only one gang may use, its queue's share, and the evictions."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from vcctl.analysis.eviction.plans import Victim
from vcctl.analysis.preemption import shares
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.stored.holds import Hold
from vcctl.objects.volcano.scheduling import Queue
from vcctl.scheduler.api.filters import Reserved
from vcctl.scheduler.api.gangs import ALLOCATED, Gang, Task
from vcctl.scheduler.api.node_table import Mask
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


def play(simulation: Simulation, reserved: Reserved, victims: Sequence[Victim]) -> Outcome:
    """The victims begin to leave, and then are gone. The scheduler runs after each step."""
    gang, has_pods = reserved.gang, can_have_pods(simulation, reserved.gang)
    stored = {name: queue_state.queue for name, queue_state in simulation.queues.queue_states.items()}
    raised, doubts = dict[str, Hold](), list[str]()

    def settle() -> None:
        for turn in range(_RAISES):
            secured = shares.secured(simulation, gang)
            doubts.append(secured.doubt)
            if turn and not secured.queues:
                return
            for queue in secured.queues:
                simulation.amend(queue)
                raised[queue.name] = shares.hold(stored[queue.name], queue)
            simulation.settle(until=gang)

    with simulation.supposing():
        simulation.reserve(reserved)
        leaving = [task for victim in victims for task in _terminate(simulation, victim)]
        before, evicted = {g: (g.bound, g.phase) for g in simulation.gangs.values()}, len(simulation.evicted)
        if has_pods:
            simulation.admit(gang)
        settle()
        simulation.remove(leaving)
        simulation.finish_terminating()
        simulation.admit(gang)
        settle()
        # A start that takes further evictions by the scheduler itself is not the plan that was shown.
        starts = gang.has_started and not any(each is gang for _, each, _ in simulation.evicted[evicted:])
        placed = [each for each, (bound, _) in before.items() if each.bound > bound]
        admitted = [each for each, (_, phase) in before.items() if (phase, each.phase) == ("Pending", "Inqueue")]
        winners = [each for each in placed or admitted if each is not gang]
    return Outcome(
        starts, sorted(raised.values(), key=lambda hold: _depth(stored, hold.subject.name)), winners, max(doubts)
    )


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

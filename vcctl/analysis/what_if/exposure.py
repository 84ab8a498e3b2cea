"""The running gangs that the scheduler may evict.

The model plays one way in which Volcano's random choices can fall, so its victims stand for all that are like them.
"""

from collections.abc import Iterator
from typing import NamedTuple

from vcctl.objects import quantity
from vcctl.scheduler.api import gangs
from vcctl.scheduler.api.filters import CURABLE
from vcctl.scheduler.api.gangs import RUNNING, Gang, Task
from vcctl.scheduler.simulation import Simulation


class Eviction(NamedTuple):
    victim: Gang
    claimant: Gang
    action: str
    is_alternative: bool = False
    """The model took another victim, in whose place Volcano may take this one."""


def evictions(settled: Simulation) -> list[Eviction]:
    """The model's own first. Ask before it looks ahead."""
    made = (Eviction(task.gang, gang, action) for task, gang, action in settled.evicted if task.gang and task.pod.node)
    if not (found := list(dict.fromkeys(made))):
        return []
    fresh, asked = Simulation(settled.snapshot, settled.scheduler), set[object]()
    for claimant, action in dict.fromkeys((each.claimant, each.action) for each in list(found)):
        if (gang := fresh.gangs.get(claimant.key)) and gang.tasks:
            task = (fresh.needed(gang) or gang.tasks)[0]
            if (question := (action, gang.queue, gang.priority, id(fresh.shape(task)))) not in asked:
                asked.add(question)
                others = dict.fromkeys(_within_reach(fresh, gang, task, action))
                found += (Eviction(victim, claimant, action, is_alternative=True) for victim in others)
    return found


def _within_reach(simulation: Simulation, gang: Gang, task: Task, action: str) -> Iterator[Gang]:
    """Those that the plugins let go, on each node where that frees enough for one of the gang's pods."""
    nodes = simulation.node_table
    for node in simulation.open_to(gang, task, CURABLE).nonzero()[0].tolist():
        offered = list(simulation.candidates(gang, simulation.residents[node], action))
        if allowed := offered and simulation.victims(task, offered, action):
            free = dict(zip(nodes.resources, nodes.future[:, node].tolist(), strict=True))
            if not quantity.excess(task.request, quantity.add(free, gangs.demand(allowed))):
                yield from (each.gang for each in allowed if each.gang)
                # A plugin that lets only so many go may get them in the other order.
                yield from (each.gang for each in simulation.victims(task, offered[::-1], action) if each.gang)


def reclaimable(simulation: Simulation) -> Iterator[Gang]:
    """Whether or not anyone waits. The claimant is taken to want what the victim holds."""
    for action in {"reclaim", "gangreclaim"}.intersection(simulation.config.actions):
        for gang in simulation.gangs.values():
            running = [task for task in gang.having(RUNNING) if task.pod.node and gangs.is_preemptable(task.pod)]
            may_give = running and gang.queue_state and gang.queue_state.queue.spec.reclaimable
            if may_give and simulation.victims(running[0], running, action):
                yield gang

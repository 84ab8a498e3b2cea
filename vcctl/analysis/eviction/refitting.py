"""Whether the victims of a drain fit on other nodes. This alone needs the whole cluster and the scheduler model."""

from collections.abc import Iterator

from msgspec.structs import replace

from vcctl.analysis.diagnosis import blockers, reality
from vcctl.analysis.eviction.drain import Drain
from vcctl.analysis.eviction.plans import Victim
from vcctl.analysis.words import count
from vcctl.objects import ownership
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import PODGROUP, PodGroup
from vcctl.scheduler import installation
from vcctl.scheduler.api.filters import NOW
from vcctl.scheduler.api.gangs import ALLOCATED, Gang
from vcctl.scheduler.simulation import Simulation

NOT_KNOWN = "whether it fits elsewhere is not known"


def of(drain: Drain, whole: Snapshot, version: str = "") -> dict[Victim, tuple[bool | None, str]]:
    """For each victim that comes back: the answer, and the same in words."""
    answers: dict[Victim, tuple[bool | None, str]] = dict.fromkeys(drain.returning, (None, NOT_KNOWN))
    if blockers.is_blind(whole):
        return answers
    simulation = Simulation(_as_planned(drain, whole), installation.schedulers(whole, version)[0])
    tasks = {one: simulation.tasks(one.going) for one in drain.victims}
    before = {task.gang: len(task.gang.having(*ALLOCATED)) for own in tasks.values() for task in own if task.gang}
    for one, own in tasks.items():
        simulation.terminate(own, replaced=not (one.consequence.ends or one.consequence.stops))
    simulation.rest()
    in_doubt = simulation.timed_out or simulation.scheduler.doubts or reality.veto(whole, simulation.scheduler)
    for one in () if in_doubt else drain.returning:
        if gangs := {task.gang for task in tasks[one] if task.gang}:
            lacking = sum(max(before[gang] - len(gang.having(*ALLOCATED)), 0) for gang in gangs)
            answers[one] = not lacking, _why_not(simulation, gangs, lacking) if lacking else "fits elsewhere"
    return answers


def _why_not(simulation: Simulation, gangs: set[Gang], lacking: int) -> str:
    waiting = [gang for gang in gangs if simulation.needed(gang)]
    if waiting and all(simulation.fits(gang) == NOW for gang in waiting):
        return f"other nodes have room, but queue {min(gang.queue for gang in waiting)} would not take it again now"
    return f"no other node now fits {count(lacking, 'pod')}"


def warnings(whole: Snapshot) -> list[str]:
    return whole.warnings(*blockers.WHOLE)


def _as_planned(drain: Drain, whole: Snapshot) -> Snapshot:
    """With the nodes cordoned, and the victims as the plan saw them: by now they may have been evicted."""
    victims = {one.work.key for one in drain.victims}
    spaces = {namespace for namespace, _ in victims}
    members: list[Pod | PodGroup] = [*whole.all(POD), *whole.all(PODGROUP)]
    stale: list[tuple[AnyKind, Object]] = [
        (POD if isinstance(each, Pod) else PODGROUP, each)
        for each in members
        if each.namespace in spaces and (each.namespace, ownership.label_of(whole, each)) in victims
    ]
    return whole.edited(_planned(drain), stale)


def _planned(drain: Drain) -> Iterator[tuple[AnyKind, Object]]:
    yield from ((NODE, replace(node, spec=replace(node.spec, unschedulable=True))) for node in drain.nodes)
    for own in (one.work for one in drain.victims):
        yield from ((POD, pod) for pod in own.pods)
        yield from ((PODGROUP, group) for group in own.groups.values())
        if own.owner and own.owner.found:
            yield own.owner.kind, own.owner.found

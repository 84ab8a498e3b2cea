"""Whether a reservation that is in place still starts its gang, on a new reading of the cluster."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from vcctl.analysis import words
from vcctl.analysis.eviction import work
from vcctl.analysis.preemption import places, refusals, reservation, shares, waiting
from vcctl.analysis.preemption.preemption import Place, Preemption
from vcctl.objects import ownership, resources
from vcctl.objects.kubernetes.nodes import NODE, Node
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import holds
from vcctl.objects.stored.holds import Hold
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.scheduler.api.filters import NOW, Reserved
from vcctl.scheduler.api.gangs import Gang, Task
from vcctl.scheduler.api.node_table import Mask
from vcctl.scheduler.simulation import Simulation


class Review(Struct):
    lost: str = ""
    """Why the gang no longer starts; empty if it does."""
    queues: Sequence[Hold] = ()
    """What secures its queue's share further."""
    awaited: Sequence[Pod] | None = None
    """The pods that must still end, where nothing is evicted. None once the gang has room."""
    delayed: str = ""
    """The jobs of higher priority that only the reservation keeps from starting."""


def review(snapshot: Snapshot, plan: Preemption, run: str, *, confined: bool) -> Review:
    """If `confined`, only the reserved nodes count: free resources on others may be taken at any time."""
    snapshot = plan.view(snapshot)
    simulation, nodes = _untainted(snapshot, plan, run)
    gang = simulation.gangs.get(plan.group.key)
    if plan.target and not gang:
        return Review(f"{plan.target} has been deleted")
    if gang and gang.has_started:
        return Review()
    if plan.of_lever("guarantee") and shares.would_panic(simulation):
        return Review("the cluster has shrunk below the queue's guarantee, which this release cannot bear")
    if plan.places:
        return _before_moving(simulation, plan, gang)
    assert gang
    result = _while_waiting(simulation, plan, gang, nodes) if plan.wait else Review()
    outcome = reservation.play(simulation, Reserved(gang, nodes, confined), plan.victims)
    if outcome.starts or simulation.timed_out:
        return replace(result, queues=outcome.queues)
    return Review(_who_took_it(snapshot, plan, gang, outcome.winners))


def while_moving(snapshot: Snapshot, plan: Preemption, run: str, due: Sequence[Place]) -> Review:
    """After the evictions. `due` are the places that wait to be filled. All is lost only if none of them can be."""
    snapshot = plan.view(snapshot)
    simulation, _ = _untainted(snapshot, plan, run)
    leaving = {pod.uid for victim in plan.victims for pod in victim.going}
    simulation.remove([task for task in simulation.tasks(plan.pods) if task.pod.uid in leaving])
    simulation.finish_terminating()
    by_work = defaultdict[tuple[str, str], list[Gang]](list)
    for each in simulation.active_gangs:
        if snapshot.get(PODGROUP, each.key[1], each.key[0]) and simulation.unplaced(each):
            by_work[each.key[0], ownership.label_of(snapshot, each.group)].append(each)
    gang, securing, has_hope = simulation.gangs.get(plan.group.key), reservation.Securing(simulation), not due
    tasks = list[Task]()
    for place in due:
        own = by_work[place.work.key] if place.work else [gang] if gang else []
        tasks += (
            [t for each in own for t in simulation.unplaced(each)]
            if place.work
            else reservation.lacking(simulation, gang)
        )
        nodes = reservation.named(simulation, place.nodes)
        has_hope = has_hope or not own or any(waiting.has_room(simulation, each, nodes) for each in own)
    securing.secure(tasks)
    return Review("" if has_hope else _who_took_it(snapshot, plan, gang, ()), securing.holds)


def _untainted(snapshot: Snapshot, plan: Preemption, run: str) -> tuple[Simulation, Mask]:
    """The model keeps others off the reserved nodes by itself, as pods that do not exist yet have no toleration."""
    plain = []
    for hold in plan.of_lever("reserve"):
        node, taint = snapshot.get(NODE, hold.subject.name), holds.taint(run, hold.place)
        if node and taint in node.spec.taints:
            spec = replace(node.spec, taints=[each for each in node.spec.taints if each != taint])
            notes = {key: value for key, value in node.annotations.items() if key != holds.KEY}
            plain.append(replace(node, spec=spec, metadata=replace(node.metadata, annotations=notes)))
    simulation = Simulation(snapshot.edited((NODE, node) for node in plain), plan.scheduler)
    return simulation, reservation.named(simulation, (node.name for node in plain))


def _while_waiting(simulation: Simulation, plan: Preemption, gang: Gang, nodes: Mask) -> Review:
    """Leaves the model with the jobs on the reserved nodes ended, if the gang needs that."""
    assert plan.wait
    if waiting.has_room(simulation, gang, nodes):
        return Review()
    higher = [each for each in waiting.ahead(simulation, gang) if simulation.fits(each, queue=True) == NOW]
    delayed = [each for each in higher if plan.wait.is_polite and not waiting.has_room(simulation, each, ~nodes)]
    endings = (each for node in nodes.nonzero()[0].tolist() for each in waiting.endings(simulation, gang, node)[0])
    tasks = [task for ending in endings for task in ending.tasks]
    planned = {pod.uid for each in plan.wait.awaited for pod in each.pods}
    first = [task for task in tasks if task.pod.uid in planned]
    awaited = first if waiting.has_room(simulation, gang, nodes, first) else tasks
    simulation.remove(awaited)
    return Review(awaited=[task.pod for task in awaited], delayed=refusals.named(simulation, delayed))


def _before_moving(simulation: Simulation, plan: Preemption, gang: Gang | None) -> Review:
    snapshot, going = simulation.snapshot, {pod.uid for victim in plan.victims for pod in victim.going}
    staying = {pod.uid for pod in snapshot.all(POD) if work.is_placed(pod)}
    if ended := [
        v.work.label for v in plan.victims if any(work.is_placed(p) and p.uid not in staying for p in v.going)
    ]:
        return Review(f"{words.few(ended)} lost pods meanwhile")
    others = (pod for name in plan.freed for pod in ownership.on_node(snapshot, name) if pod.uid not in going)
    is_taken = any(work.is_placed(pod) and resources.gpus(pod.requests) for pod in others)
    played = places.play(simulation, gang, plan.victims, plan.places, plan.freed)
    if played.outcome.starts and not (is_taken or played.stranded or played.evicting or simulation.timed_out):
        return Review(queues=played.outcome.queues)
    return Review(_who_took_it(snapshot, plan, gang, played.outcome.winners))


def _who_took_it(snapshot: Snapshot, plan: Preemption, gang: Gang | None, next: Sequence[Gang]) -> str:
    nodes = plan.nodes
    if spoilt := [f"node {name} {why}" for name in nodes if (why := _unusable(snapshot.get(NODE, name)))]:
        return words.few(spoilt)
    known = {pod.uid for pod in plan.snapshot.all(POD) if pod.node}
    own, moved = (
        {task.pod.uid for task in (gang.tasks if gang else ())},
        {each.work.key for each in plan.places if each.work},
    )
    new = [pod for pod in snapshot.all(POD) if work.is_placed(pod) and pod.uid not in known and pod.uid not in own]
    new = [pod for pod in new if work.of(snapshot, pod).key not in moved]
    if intruders := [pod for pod in new if pod.node in nodes]:
        return f"{_named(snapshot, intruders)} took resources on {words.few(pod.node for pod in intruders)}"
    if gang and (peers := [pod for pod in new if work.of(snapshot, pod).queue == gang.queue]):
        return f"{_named(snapshot, peers)} took the quota of queue {gang.queue}"
    if next:
        names = (f"{ownership.label_of(snapshot, each.group)} ({each.group.namespace})" for each in next)
        return f"{words.few(names)} would be served first"
    return f"{_named(snapshot, new)} started meanwhile" if new else "the job, its queue or its nodes have changed"


def _unusable(node: Node | None) -> str:
    if not node:
        return "is gone"
    return "was cordoned" if node.spec.unschedulable else "" if node.is_ready else "is not ready"


def _named(snapshot: Snapshot, pods: Sequence[Pod]) -> str:
    return words.few(f"{each.label} ({each.namespace})" for each in work.by_work(snapshot, pods))

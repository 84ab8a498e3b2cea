"""A place for every job that moves, and the order in which the scheduler is let to fill them.

vcctl binds no pod. It taints each node for just the jobs that are to run there, and the scheduler does the rest.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from vcctl.analysis.eviction.plans import Victim
from vcctl.analysis.eviction.work import Work
from vcctl.analysis.gpu import stacks
from vcctl.analysis.preemption import reservation
from vcctl.analysis.preemption.preemption import Place
from vcctl.analysis.preemption.reservation import Outcome, Securing
from vcctl.objects import resources
from vcctl.objects.kubernetes.pods import Pod, PodStatus
from vcctl.objects.quantity import CPU
from vcctl.scheduler.api import filters
from vcctl.scheduler.api.filters import Reserved, Shape
from vcctl.scheduler.api.gangs import ALLOCATED, Gang, Task
from vcctl.scheduler.api.node_table import Ints, Mask
from vcctl.scheduler.simulation import Simulation

Party = Work | None
"""A job that moves, or None for the target."""
Hints = Mapping[Shape, Mapping[str, int]]
"""By shape and node, how many pods the solver has put there."""


class Unplaced(Struct):
    party: Party


class Played(Struct):
    outcome: Outcome
    stranded: Sequence[Work]
    """The moved jobs that do not run again."""
    evicting: Sequence[Work]
    """Those for whose new pods the scheduler would evict others."""


class _Routes(Reserved):
    """`nodes` are all that are tainted, and `gang` is of no account."""

    tolerated: dict[tuple[Gang, str], Mask] = {}
    """By gang and role."""

    def open_to(self, gang: Gang, pod: Pod, within: Mask) -> Mask:
        if filters.ignores_reservations(pod):
            return within
        own = self.tolerated.get((gang, pod.role))
        if own is None:
            return within & ~self.nodes
        return within & (own if self.confined else own | ~self.nodes)


def arrange(
    simulation: Simulation,
    gang: Gang | None,
    victims: Sequence[Victim],
    own: Hints,
    moved: Hints,
    kept: Collection[str],
) -> list[Place] | Unplaced:
    """Put the gang's pods and then the victims' on nodes, through the model's filters. `kept` nodes take no GPU."""
    node_table = simulation.node_table
    with simulation.supposing():
        leaving, parties = _terminate(simulation, victims)
        simulation.remove(leaving)
        room = node_table.idle.copy()
        packer = _Packer(simulation, reservation.named(simulation, kept))
        if gang:
            parties[None] = simulation.needed(gang)
            if not packer.put(parties[None], _copied(own)):
                return Unplaced(None)
            packer.targets = node_table.only(task.node for task in parties[None])
        hints = _copied(moved)
        for each in sorted(
            filter(None, parties), key=lambda each: (max(map(_size, parties[each])), each.key), reverse=True
        ):
            if not packer.put(parties[each], hints, like=[pod.node for pod in each.placed]):
                return Unplaced(each)
        return _in_order(simulation, parties, room, len(simulation.unplaced(gang)) if gang else 0)


def play(
    simulation: Simulation, gang: Gang | None, victims: Sequence[Victim], places: Sequence[Place], kept: Collection[str]
) -> Played:
    """As the executor goes about it. Each job is confined to its place, since other free resources may be taken."""
    node_table, securing, mask = simulation.node_table, Securing(simulation), partial(reservation.named, simulation)
    has_pods = gang and reservation.can_have_pods(simulation, gang) and not simulation.config.evicting
    with simulation.supposing():
        evicted, before = len(simulation.evicted), {each: each.bound for each in simulation.active_gangs}
        leaving, parties = _terminate(simulation, victims)
        movers = [task for tasks in parties.values() for task in tasks]
        own = {task.member_of: None for task in movers if _is_volcanos(simulation, task)}
        tainted = mask([*kept, *(node for place in places for node in place.nodes)])
        routes = _Routes(gang or movers[0].member_of, tainted, confined=True)
        routes.tolerated = {(task.member_of, task.role): node_table.nowhere for task in movers}
        simulation.reserve(routes)

        def waiting() -> list[Task]:
            return [*(task for task in movers if task.state not in ALLOCATED), *reservation.lacking(simulation, gang)]

        if gang and has_pods:
            simulation.admit(gang)
        securing.secure(waiting())
        simulation.remove(leaving)
        simulation.finish_terminating()
        for each in own:
            simulation.admit(each)
        claimants = set[Gang]()
        if simulation.config.evicting:
            with simulation.supposing():  # a cycle may run before the new pods have their tolerations
                simulation.reserve(replace(routes, confined=False))
                simulation.settle()
                claimants = {claimant for _, claimant, _ in simulation.evicted[evicted:]}
        for turn in _turns(places):
            for place in turn:
                tasks = parties.get(place.work, []) if place.work else reservation.lacking(simulation, gang)
                routes.tolerated |= {(t.member_of, t.role): mask(place.roles.get(t.role, ())) for t in tasks}
                for each in {task.member_of for task in tasks if _is_volcanos(simulation, task)}:
                    simulation.admit(each)
                if foreign := [task for task in tasks if not _is_volcanos(simulation, task)]:
                    _Packer(simulation, node_table.nowhere).put(foreign, {})
            securing.settle(waiting)
        claimants |= {claimant for _, claimant, _ in simulation.evicted[evicted:]}
        stranded = [each for each, tasks in parties.items() if each and any(t.state not in ALLOCATED for t in tasks)]
        evicting = [each for each, tasks in parties.items() if each and any(t.gang in claimants for t in tasks)]
        starts = not gang or (gang.has_started and gang not in claimants)
        winners = [each for each, bound in before.items() if each.bound > bound and each is not gang]
    return Played(Outcome(starts, securing.holds, winners, securing.doubt), stranded, evicting)


def keys(places: Sequence[Place], kept: Collection[str]) -> dict[str, str]:
    """By node, what tells its taint from the others. Nodes that are for the same pods have the same."""
    users = defaultdict[str, list[tuple[int, str]]](list, {name: [] for name in kept})
    for number, place in enumerate(places):
        for role, nodes in place.roles.items():
            for node in nodes:
                users[node].append((number, role))
    numbers = dict[tuple[tuple[int, str], ...], int]()
    return {node: str(numbers.setdefault(tuple(users[node]), len(numbers))) for node in sorted(users)}


class _Packer:
    def __init__(self, simulation: Simulation, kept: Mask) -> None:
        self._simulation, self._kept, node_table = simulation, kept, simulation.node_table
        self._allowed, self.targets = ~reservation.closed(simulation), node_table.nowhere
        self._models = np.array([stacks.model_of(node) for node in node_table.nodes])
        self._gpu_rows = [row for resource, row in node_table.row.items() if resources.is_gpu(resource)]

    def put(self, tasks: Sequence[Task], hints: Mapping[Shape, Counter[str]], like: Collection[str] = ()) -> bool:
        """The pods of one job, each where it is hinted, and else where it leaves least unused.

        Nodes with the same model of GPU as those in `like` come first.
        """
        simulation, node_table = self._simulation, self._simulation.node_table
        near = {gang: simulation.nodes_for(gang) for gang in {task.member_of for task in tasks} if gang.has_topology}
        used, known = node_table.nowhere.copy(), self._models[reservation.named(simulation, like)]
        is_other = ~np.isin(self._models, known)
        for task in sorted(tasks, key=_size, reverse=True):
            shape, gang = simulation.shape(task), task.member_of
            nodes = node_table.fitting(
                shape.request, node_table.idle, simulation.open_to(gang, task, ()) & self._allowed
            )
            nodes = nodes & ~self._kept if resources.gpus(task.request) else nodes
            left = hints.get(shape, Counter[str]())
            hinted = reservation.named(simulation, +left)
            nodes = nodes & (hinted | near[gang]) if gang in near else nodes
            idle, found = node_table.idle, nodes.nonzero()[0]
            ranks = (
                idle[node_table.row[CPU]],
                idle[self._gpu_rows].sum(0),
                self.targets | self._kept,
                ~used,
                is_other,
                ~hinted,
            )
            order = found[np.lexsort([rank[found] for rank in ranks])].tolist()
            usable = (
                n for n in order if not shape.cards or simulation.with_cards_for(gang, task, node_table.only([n]))
            )
            if (node := next(usable, None)) is None:
                return False
            simulation.put(task, node)
            used[node] = True
            left[node_table.nodes[node].name] -= 1
        return True


def _terminate(simulation: Simulation, victims: Sequence[Victim]) -> tuple[list[Task], dict[Party, list[Task]]]:
    """The pods that leave, and for each job those that replace them."""
    leaving, parties = list[Task](), dict[Party, list[Task]]()
    for victim in victims:
        going = {pod.uid for pod in victim.going}
        tasks = [task for task in simulation.tasks(victim.going) if task.pod.uid in going]
        sizes = {task.gang: len(task.gang.tasks) for task in tasks if task.gang}
        simulation.terminate(tasks, replaced=True)
        leaving += tasks
        new = [task for gang, size in sizes.items() for task in gang.tasks[size:]]
        new += (simulation.gang_of_one(_unbound(task.pod)).tasks[0] for task in tasks if not task.gang)
        if new:
            parties.setdefault(victim.work, []).extend(new)
    return leaving, parties


def _unbound(pod: Pod) -> Pod:
    return Pod(pod.metadata, replace(pod.spec, node_name=""), PodStatus())


def _is_volcanos(simulation: Simulation, task: Task) -> bool:
    return simulation.gangs.get(task.member_of.key) is task.gang


def _size(task: Task) -> tuple[int, int]:
    return resources.gpus(task.request), task.request.get(CPU, 0)


def _copied(hints: Hints) -> dict[Shape, Counter[str]]:
    return {shape: Counter(nodes) for shape, nodes in hints.items()}


def _in_order(simulation: Simulation, parties: Mapping[Party, Sequence[Task]], room: Ints, surplus: int) -> list[Place]:
    """A job that could take more of a shared node than its part waits until the others are there."""
    node_table = simulation.node_table
    nodes = {party: {task.node for task in tasks} for party, tasks in parties.items()}

    def could_take_more(party: Party, shared: set[int]) -> bool:
        roles = defaultdict[str, list[Task]](list)
        for task in parties[party]:
            roles[task.role].append(task)
        for tasks in roles.values():
            planned = Counter(task.node for task in tasks)
            if len(planned) > 1 or (party is None and surplus):
                for node in shared & planned.keys():
                    only = node_table.only([node])
                    requests = (simulation.shape(task).request for task in tasks)
                    if any(node_table.takes(each, room, only, planned[node] + 1) > planned[node] for each in requests):
                        return True
        return False

    places, left = list[Place](), dict(parties)
    while left:
        uses = Counter(node for party in left for node in nodes[party])
        shared = {node for node, count in uses.items() if count > 1}
        earlier = list(places)
        for party in [each for each in left if not could_take_more(each, shared)] or [next(iter(left))]:
            roles = defaultdict[str, Counter[str]](Counter)
            for task in left.pop(party):
                roles[task.role][node_table.nodes[task.node].name] += 1
            places.append(Place(party, dict(roles), [p for p in earlier if nodes[p.work] & nodes[party]]))
        for task in (task for place in places[len(earlier) :] for task in parties[place.work]):
            room = room - node_table.spread([task.node], [task.request])
    return places


def _turns(places: Sequence[Place]) -> list[list[Place]]:
    depth, turns = dict[Place, int](), defaultdict[int, list[Place]](list)
    for place in places:
        depth[place] = 1 + max((depth[each] for each in place.after), default=0)
        turns[depth[place]].append(place)
    return [turns[each] for each in sorted(turns)]

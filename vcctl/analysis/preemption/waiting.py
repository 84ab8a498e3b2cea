"""`reserve`: the nodes that will be free soonest, kept for a gang while the jobs on them end."""

import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from math import ceil

from msgspec import Struct

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.eviction import run_time, work
from vcctl.analysis.eviction.plans import Spared
from vcctl.analysis.eviction.protection import Rules
from vcctl.analysis.eviction.work import Work
from vcctl.analysis.holds import reservations
from vcctl.analysis.preemption import planner, refusals, reservation
from vcctl.analysis.preemption import search as searching
from vcctl.analysis.preemption.entitlement import ANY_PRIORITY, ANY_QUEUE, Reach
from vcctl.analysis.preemption.preemption import Awaited, Preemption, Wait
from vcctl.analysis.preemption.search import VictimSearch
from vcctl.objects import quantity, resources
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.quantity import UNIT
from vcctl.scheduler.api import filters, gangs
from vcctl.scheduler.api.filters import NOW, Reserved
from vcctl.scheduler.api.gangs import ALLOCATED, UNBORN, Gang, Task
from vcctl.scheduler.api.node_table import Mask
from vcctl.scheduler.api.queues import Shortage
from vcctl.scheduler.simulation import Simulation

_LEAST_GUESS = 3600.0
"""A job that declares no run time is taken to need as long again as it has run, and at least these seconds."""


class Ending(Struct, eq=False):
    """The pods that one job has on one node."""

    work: Work
    tasks: list[Task]
    seconds: float
    is_declared: bool


class Step(Struct, eq=False):
    """A moment at which a node has room for more of the gang."""

    node: int
    endings: Sequence[Ending]
    """All that have ended there by then, and that the gang needs gone."""
    slots: int
    seconds: float
    is_guess: bool


def find(simulation: Simulation, gang: Gang, reach: Reach = planner.DEFAULT_REACH) -> Preemption | None:
    """The plan that `vcctl reserve` would carry out, if there is one. It runs no solver."""
    return planner.find(simulation, gang, method=METHOD, reach=reach)


def endings(simulation: Simulation, gang: Gang, node: int) -> tuple[list[Ending], list[Work]]:
    """What runs on a node: that which ends, the soonest first, and that which does not."""
    snapshot, found, lasting = simulation.snapshot, list[Ending](), list[Work]()
    for each, tasks in _by_work(simulation, (t for t in simulation.residents[node] if t.gang is not gang)).items():
        pod = tasks[0].pod
        if run_time.never_ends(snapshot, each, pod):
            lasting.append(each)
        else:
            left = run_time.remaining(snapshot, each, pod)
            guess = max(run_time.elapsed(snapshot, pod), _LEAST_GUESS)
            found.append(Ending(each, tasks, guess if left is None else left, left is not None))
    return sorted(found, key=lambda ending: (ending.seconds, ending.work.key)), lasting


def ahead(simulation: Simulation, gang: Gang) -> list[Gang]:
    """The waiting gangs of higher priority, in any queue."""
    higher = (g for g in simulation.active_gangs if g.priority > gang.priority and not g.has_started)
    return [g for g in higher if simulation.unplaced(g) and not simulation.is_barred(g)]


def has_room(simulation: Simulation, gang: Gang, nodes: Mask, ended: Iterable[Task] = ()) -> bool:
    """Whether its minimum fits on these nodes once those pods are gone."""
    with simulation.supposing():
        simulation.remove(list(ended))
        simulation.reserve(Reserved(gang, nodes, confined=True))
        return bool(simulation.nodes_for(gang).any())


def own_limits(search: VictimSearch) -> list[Shortage]:
    """The quotas and capabilities that the gang exceeds."""
    total, worst = search.simulation.queues.total, refusals.worst(search)
    return [s for s in worst if s.gate == "quota" or (s.gate == "queue" and s.limit < total.get(s.resource, 0))]


def _search(result: Preemption, search: VictimSearch, rules: Rules, explain: bool) -> None:
    simulation, gang, label = search.simulation, search.gang, result.target
    if own := own_limits(search):
        result.refusal = f"{label} needs {refusals.limit(own[0])}, and a reservation raises no limit"
        result.needs_diagnosis = True
        return
    nodes = _Nodes(search)
    wanted = {} if search.reach.any_priority else contested_nodes(simulation, gang, nodes.usable)
    contested = {other: mask for other, mask in wanted.items() if lacks_nodes(simulation, other)}
    steps = nodes.soonest(usable := _without(nodes.usable, contested))
    left = ~simulation.node_table.only(step.node for step in steps)
    roomy = (other for other in wanted.keys() - contested.keys() if steps and simulation.fits(other, queue=True) == NOW)
    if crowded := {other: wanted[other] for other in roomy if not has_room(simulation, other, left)}:
        contested |= crowded
        steps = nodes.soonest(usable := _without(usable, crowded))
    if steps and (excess := _excess(search, steps)):
        # It may still take the place of its own queue's jobs.
        steps = nodes.soonest(
            usable, lambda ending: ending.tasks[0].gang is not None and ending.work.queue == gang.queue
        )
        if not steps or _excess(search, steps):
            result.refusal = f"{label} would take queue {gang.queue} {excess} above its share"
            result.hint = f"With {ANY_QUEUE}, nodes are reserved for it all the same."
            return
    if steps:
        _accept(result, search, nodes, steps, rules)
    elif explain and contested and nodes.soonest(nodes.usable):
        result.refusal = (
            f"a reservation for {label} would delay {refusals.named(simulation, [*contested])}, of higher priority"
        )
        result.hint = f"With {ANY_PRIORITY}, nodes are reserved for it all the same."
    elif explain:
        _explain(result, search, nodes)


def _without(nodes: Mask, contested: Mapping[Gang, Mask]) -> Mask:
    return reduce(lambda left, wanted: left & ~wanted, contested.values(), nodes)


METHOD = planner.Method("reserve", "a reservation", "reserved", _search)


class _Nodes:
    """When each node that the gang could use has room for it."""

    def __init__(self, search: VictimSearch) -> None:
        self._search, simulation = search, search.simulation
        node_table, self.usable = simulation.node_table, simulation.node_table.nowhere
        self._open = {
            shape: node_table.fitting(shape.request, node_table.allocatable, nodes)
            for shape, nodes in search.open.items()
        }
        for nodes in self._open.values():
            self.usable = self.usable | nodes
        self.usable = self.usable & ~reservation.closed(simulation)
        self._free = list(searching.free(simulation).values())
        self.work = {node: endings(simulation, search.gang, node) for node in self.usable.nonzero()[0].tolist()}
        self._is_counted = search.is_plain and len(search.counts) == 1

    def soonest(self, usable: Mask, is_awaited: Callable[[Ending], bool] = lambda _: True) -> list[Step]:
        """One step for each node to reserve. Of the ways to start that soon, it takes one that leaves least idle."""
        steps = [step for node in usable.nonzero()[0].tolist() for step in self._steps(node, is_awaited)]
        steps.sort(key=lambda step: (step.seconds, len(step.endings) / step.slots, self._name(step)))
        if not (first := self._fewest(steps)):
            return []
        horizon, pods = first[-1].seconds, sum(self._search.counts.values())

        def cost(step: Step) -> tuple[float, float, int]:
            """A guess is no reason to wait for a job."""
            idle = self.idle_seconds(step.node, horizon, guessed=True) / min(step.slots, pods)
            return step.seconds * step.is_guess, idle, len(step.endings)

        chosen = self._fewest(sorted((step for step in steps if step.seconds <= horizon), key=cost))
        batch = 2 * len(chosen)
        while batch := batch // 2:  # in ever smaller batches, the dearest first
            for start in reversed(range(0, len(chosen), batch)):
                if self._suffice(fewer := chosen[:start] + chosen[start + batch :]):
                    chosen = fewer
        return chosen

    def idle_seconds(self, node: int, horizon: float, *, guessed: bool = False) -> float:
        """Thousandths of GPUs times seconds, for which the node's free GPUs wait."""
        early = (e for e in self.work[node][0] if e.seconds < horizon and (guessed or e.is_declared))
        return self.idle(node) * horizon + sum(_gpus(ending.tasks) * (horizon - ending.seconds) for ending in early)

    def idle(self, node: int) -> int:
        return max(resources.gpus(self._free[node]), 0)

    def _steps(self, node: int, is_awaited: Callable[[Ending], bool]) -> Iterator[Step]:
        search, room = self._search, dict(self._free[node])
        wants = [(shape.request, search.counts[shape]) for shape, nodes in self._open.items() if nodes[node]]

        def slots() -> int:
            return sum(max(min(count, *(room[r] // n for r, n in request.items())), 0) for request, count in wants)

        if have := slots():
            yield Step(node, (), have, 0.0, False)
        ended, guesses, factor, seconds = list[Ending](), 0, 0.0, 0.0
        for ending in filter(is_awaited, self.work[node][0]):
            if not self._is_in_the_way(ending, room):
                continue
            ended.append(ending)
            for task in ending.tasks:
                quantity.add(room, task.request)
            if not ending.is_declared:  # the last of n such jobs takes about 1 + 1/2 + ... + 1/n times as long as one
                guesses += 1
                factor += 1 / guesses
            seconds = max(seconds, ending.seconds * (1 if ending.is_declared else factor))
            if (now := slots()) > have or (now and not self._is_counted):
                yield Step(node, self._trimmed(ended, room, now), have := now, seconds, guesses > 0)

    def _is_in_the_way(self, ending: Ending, room: quantity.Amounts) -> bool:
        search = self._search
        return not search.is_plain or any(
            room.get(r, 0) < search.need.get(r, 0) for task in ending.tasks for r in task.request
        )

    def _trimmed(self, ended: Sequence[Ending], room: quantity.Amounts, slots: int) -> list[Ending]:
        """Without those that end sooner but need not."""
        if not self._is_counted:
            return list(ended)
        (shape,), kept = self._search.counts, [ended[-1]]
        spare = {r: room[r] - n * slots for r, n in shape.request.items()}
        for ending in reversed(ended[:-1]):
            held = gangs.demand(ending.tasks)
            if all(held.get(r, 0) <= n for r, n in spare.items()):
                spare = {r: n - held.get(r, 0) for r, n in spare.items()}
            else:
                kept.append(ending)
        return kept[::-1]

    def _fewest(self, steps: Sequence[Step]) -> list[Step]:
        """The shortest start of the list that is enough."""
        sizes = [*(2**power for power in range(len(steps).bit_length())), len(steps)]
        enough = next((size for size in sizes if self._suffice(steps[:size])), 0)
        size = bisect.bisect(range(enough), False, enough // 2, key=lambda size: self._suffice(steps[:size]))
        return list(steps[:size])

    def _suffice(self, steps: Sequence[Step]) -> bool:
        simulation, slots = self._search.simulation, defaultdict[int, int](int)
        for step in steps:
            slots[step.node] = max(slots[step.node], step.slots)
        if sum(slots.values()) < sum(self._search.counts.values()):
            return False
        nodes = simulation.node_table.only(slots)
        return self._is_counted or has_room(simulation, self._search.gang, nodes, _tasks(steps))

    def _name(self, step: Step) -> str:
        return self._search.simulation.node_table.nodes[step.node].name


def _by_work(simulation: Simulation, tasks: Iterable[Task]) -> dict[Work, list[Task]]:
    """A pod that the model has just placed may not exist yet."""
    snapshot, found = simulation.snapshot, defaultdict[Work, list[Task]](list)
    for task in tasks:
        pod, gang = task.pod, task.gang
        if task.state not in ALLOCATED:
            continue
        if pod.node or snapshot.get(POD, pod.name, pod.namespace):
            found[next(iter(work.by_work(snapshot, [pod])))].append(task)
        elif gang:
            found[work.of(snapshot, gang.job or gang.group)].append(task)
    return found


def _tasks(steps: Sequence[Step]) -> list[Task]:
    return list(dict.fromkeys(task for step in steps for ending in step.endings for task in ending.tasks))


def _gpus(tasks: Iterable[Task]) -> int:
    return sum(resources.gpus(task.request) for task in tasks)


def contested_nodes(simulation: Simulation, gang: Gang, usable: Mask) -> dict[Gang, Mask]:
    """The nodes that each gang of higher priority waits for. One that can never start waits for none."""
    node_table, found = simulation.node_table, dict[Gang, Mask]()
    for other in ahead(simulation, gang):
        needed, wanted = simulation.needed(other), node_table.nowhere
        chain = other.queue_state.chain if other.queue_state else []
        if any(n > simulation.queues.limit(q, r) for r, n in gangs.demand(needed).items() for q in chain):
            continue
        if any(simulation.is_gated(task) or filters.ignores_reservations(task.pod) for task in needed):
            continue
        for shape, count in simulation.shapes(needed).items():
            if shape.faults or node_table.takes(shape.request, node_table.allocatable, shape.eligible(), count) < count:
                break
            wanted = wanted | node_table.fitting(shape.request, node_table.allocatable, shape.eligible() & usable)
        else:
            found |= {other: wanted} if wanted.any() else {}
    return found


def lacks_nodes(simulation: Simulation, gang: Gang) -> bool:
    """Whether nodes are what it waits for: its queue would let it start, and none are reserved for it."""
    if reservations.kept_for(simulation.snapshot, gang.group) or not gang.queue_state:
        return False
    need, unborn = gangs.demand(simulation.needed(gang)), gangs.demand(gang.having(UNBORN))
    return not next(simulation.queues.allocation(gang.queue_state, need, unborn), None) and not simulation.fits(gang)


def _shares(search: VictimSearch) -> quantity.Amounts:
    """Under capacity a queue may borrow, but not what another queue deserves and waits for."""
    simulation, own, resource = search.simulation, search.gang.queue_state, search.resource
    queues = simulation.queues
    if queues.is_proportion or search.reach.any_queue or not (own and queues.plugin):
        return search.shares
    waiting = (g for g in simulation.active_gangs if not g.has_started and not simulation.is_barred(g))
    others = {g.queue_state for g in waiting if g.queue_state and resource in gangs.demand(simulation.unplaced(g))}
    is_owed = any(q.allocated.get(resource, 0) < queues.deserved(q, resource) for q in others - {own})
    return {resource: queues.deserved(own, resource)} if is_owed else {}


def _excess(search: VictimSearch, steps: Sequence[Step]) -> str:
    """By how much the gang's queue would end up above its share; empty if it would not."""
    queue_state = search.gang.queue_state
    assert queue_state
    freed = gangs.demand(task for task in _tasks(steps) if task.gang and task.gang.queue_state is queue_state)
    over = {
        r: queue_state.allocated.get(r, 0) - freed.get(r, 0) + search.need[r] - n for r, n in _shares(search).items()
    }
    worst = min((r for r, amount in over.items() if amount > 0), key=resources.importance, default="")
    return worst and resources.phrase(worst, over[worst], ceil)


def _accept(result: Preemption, search: VictimSearch, nodes: _Nodes, steps: Sequence[Step], rules: Rules) -> None:
    simulation, node_table = search.simulation, search.simulation.node_table
    reserved, by_work = node_table.only(step.node for step in steps), defaultdict[Work, list[Ending]](list)
    for ending in dict.fromkeys(ending for step in steps for ending in step.endings):
        by_work[ending.work].append(ending)
    awaited = sorted((_awaited(simulation, each) for each in by_work.values()), key=lambda each: each.work.key)
    with simulation.supposing():
        simulation.remove(_tasks(steps))
        outcome = reservation.play(simulation, Reserved(search.gang, reserved, confined=True), ())
    if not planner.hold(result, simulation, outcome, reservation.taints(simulation, reserved), rules, METHOD):
        return
    places = reserved.nonzero()[0].tolist()
    idle = sum(map(nodes.idle, places))
    ending_gpus = sum(_gpus(ending.tasks) for node in places for ending in nodes.work[node][0])
    result.wait = wait = Wait(awaited, idle, idle + ending_gpus, None, not search.reach.any_priority)
    if wait.seconds is not None:
        wait.idle_gpu_hours = sum(nodes.idle_seconds(node, wait.seconds) for node in places) / UNIT / 3600
    result.lifted = rules.lifted
    result.notes = [
        f"Nothing is evicted. In the scheduler model, {result.target} then starts. Holds end when the job starts."
    ]


def _awaited(simulation: Simulation, parts: Sequence[Ending]) -> Awaited:
    tasks = [task for part in parts for task in part.tasks]
    nodes = sorted({simulation.node_table.nodes[task.node].name for task in tasks})
    seconds = max(part.seconds for part in parts) if all(part.is_declared for part in parts) else None
    return Awaited(parts[0].work, [task.pod for task in tasks], nodes, _gpus(tasks), seconds)


def _explain(result: Preemption, search: VictimSearch, nodes: _Nodes) -> None:
    label, simulation = result.target, search.simulation
    if refusals.is_hopeless(search):
        result.refusal = f"a reservation cannot help {label}, which would not start even if all other jobs ended"
        result.needs_diagnosis = True
        return
    with simulation.supposing():
        simulation.remove([task for ending, _ in nodes.work.values() for each in ending for task in each.tasks])
        missing = [f"  {sentence}" for sentence in refusals.on_nodes(search)]
    lasting = {each for _, lasting in nodes.work.values() for each in lasting}
    holding = (each for each in lasting if any(search.resource in pod.requests for pod in each.placed))
    result.spared = [
        Spared(e.label, e.namespace, "it does not end by itself") for e in sorted(holding, key=lambda e: e.key)
    ]
    result.refusal = f"waiting does not free enough resources for {label}"
    held = [node.name for node in simulation.node_table.named(reservation.held(simulation))]
    others = (sentences.vcctl(verb, label, "-n", result.group.namespace) for verb in ("defrag", "preempt"))
    result.hint = sentences.join(
        "\n",
        [
            *(["Even after every job has ended that ends by itself:", *missing] if missing else []),
            f"Other commands hold {words.few(held)}." if held else "",
            "To move or evict the others: " + sentences.join(" or ", others),
        ],
    )

"""The jobs to move, so that a goal fits and each of them does too, at the least loss.

The whole program, with a column for every shape of pod on every node, is too large beyond a few dozen nodes. So the
search starts with the nodes that are cheapest to clear, and widens. Each round first leaves out where the jobs go,
which gives a bound and mostly a plan that meets it.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from vcctl.analysis.eviction import work
from vcctl.analysis.eviction.work import Work
from vcctl.analysis.preemption import candidates as offers
from vcctl.analysis.preemption import places, reservation, solver
from vcctl.analysis.preemption.candidates import Candidates, Choice
from vcctl.analysis.preemption.preemption import Place
from vcctl.analysis.preemption.search import Found
from vcctl.analysis.preemption.solver import Problem, Row, Solution
from vcctl.objects import quantity, resources
from vcctl.objects.quantity import Amounts
from vcctl.scheduler.api.filters import Shape
from vcctl.scheduler.api.gangs import ALLOCATED, Gang, Task
from vcctl.scheduler.api.node_table import Mask
from vcctl.scheduler.simulation import Simulation

_FIRST_NODES, _WIDENING, _DESTINATIONS, _BANS = 8, 3, 24, 6
_FEW_PODS = 400
"""With no more pods than this, the search goes on until its plan is proved least."""
_WIDENING_SECONDS = 0.4
"""In a larger cluster it goes on for this long after its first plan."""
_CLOSE, _SLACK = 0.01, 1e-6


class Goal(Struct):
    """What must fit once the jobs have moved."""

    problem: Callable[[Sequence[Choice]], Problem]
    gang: Gang | None = None
    shapes: Sequence[Shape] = ()
    """The gang's, in the order of the problem's. With no gang, the problem's one shape is a whole node."""
    is_plain: bool = True
    closers: Collection[tuple[str, str]] = ()


class Moves(Found):
    places: Sequence[Place]
    freed: Sequence[str]


class Mover(Struct):
    """Alike pods that may have to move."""

    shape: Shape
    open: Mask
    """Where the filters let them go."""
    roomy: Mask
    """Those of the nodes that have the resources now."""
    is_as_large: bool
    """Whether each takes a place that one of the goal's pods could have."""


class MoveSearch:
    def __init__(
        self, simulation: Simulation, goal: Goal, candidates: Candidates, offer: Callable[[Work], None]
    ) -> None:
        """`offer` adds what may move of a job to the candidates."""
        self._simulation, self._goal, self._candidates, self._offer = simulation, goal, candidates, offer
        self._table, self._empty = simulation.node_table, goal.problem([])
        shapes, self._allowed = self._empty.shapes, ~reservation.closed(simulation)
        self._main = max(range(len(shapes)), key=lambda n: (resources.gpus(shapes[n].request), shapes[n].count))
        self._shape = shapes[self._main]
        self._usable = reservation.named(simulation, self._shape.nodes)
        self._movers: dict[Shape, Mover] = {}
        self._pods = cache(self._pods_of)
        self._slots = {name: self._slots_on(name, self._empty.free[name]) for name in self._shape.nodes}
        self._most = {name: self._slots_on(name, self._allocatable(name)) for name in self._shape.nodes}
        self._ranked = sorted(self._costs())
        self.is_exhaustive = False
        """Whether finding nothing proves that there is nothing."""

    def run(self, seconds: float, banned: Collection[Work] = ()) -> Moves | None:
        deadline, best, bound = time.monotonic() + seconds, None, 0.0
        is_small = sum(map(len, self._simulation.residents)) <= _FEW_PODS
        width = max(_FIRST_NODES, 2 * self._fewest_nodes())
        while True:
            is_whole = width >= len(self._ranked)
            sources, beyond = self._sources(width, deadline)
            wanted = self._wanted(sources, everything=is_whole and (is_small or not best))
            is_whole &= is_small or not best
            choices, rows = self._among(wanted, banned, best)
            relaxed = self._solve(self._relaxed(choices, rows), deadline)
            self.is_exhaustive = is_whole and relaxed.proved
            if relaxed.taken is not None:
                bound = max(bound, min(self._bound(choices, rows, relaxed, deadline), beyond))
                found = self._greedily(choices, rows, relaxed, deadline)
                if found and not best and not is_small:
                    deadline = min(deadline, time.monotonic() + _WIDENING_SECONDS)
                best = _better(best, found)
                if not _meets(best, bound):
                    choices, rows = self._among(wanted, banned, best)
                    exact = self._solve(self._exact(choices, rows, sources, is_whole and is_small), deadline)
                    self.is_exhaustive = is_whole and is_small and exact.proved and exact.taken is None
                    if exact.taken is not None:
                        bound = max(bound, _least(choices, exact) if is_whole and is_small else 0.0)
                        if isinstance(arranged := self._arranged(choices, exact), Moves):
                            best = _better(best, arranged)
            is_close = not is_small and _meets(best, bound / (1 - _CLOSE))
            if width >= len(self._ranked) or _meets(best, bound) or is_close or time.monotonic() > deadline:
                break
            width *= _WIDENING
        if best:
            best.optimal = _meets(best, bound)
            best.gap = 0.0 if best.optimal else 1 - bound / _hours(best)
        return best

    def _costs(self) -> Iterator[tuple[float, int, str]]:
        """For each node, at least what it loses to fit one more of the main pods there, and how many pods run on it."""
        snapshot = self._simulation.snapshot
        tasks = {name: self._running(name) for name, slots in self._slots.items() if slots < self._most[name]}
        owners = work.by_work(snapshot, (task.pod for own in tasks.values() for task in own))
        loss = dict[tuple[str, str], float]()
        for each, pods in owners.items():
            checkpoint, groups = each.checkpoint(snapshot.now), list(each.groups.values())
            loss |= {pod.key: work.loss(snapshot, [pod], checkpoint)[0] for pod in pods}
            if len(groups) == 1 and groups[0].spec.min_member >= len(each.pods) > self._shape.count:
                # It goes whole, and helps on no more nodes than the goal has pods.
                here = Counter(pod.node for pod in pods)
                if len(here) > self._shape.count and max(here.values()) == 1:
                    part = work.loss(snapshot, each.placed, checkpoint)[0] / self._shape.count
                    loss |= dict.fromkeys((pod.key for pod in pods), part)
        for name, own in tasks.items():
            request, free, slots = self._request(name), self._empty.free[name], self._slots[name]
            if not slots and self._most[name] == 1 and self._is_swap(own, request):
                continue
            lacks = {r: n * (slots + 1) - free[r] for r, n in request.items() if n * (slots + 1) > free[r]}
            losses = [(loss[task.pod.key], task.request) for task in own]
            least = max((_cheapest(losses, r, amount) for r, amount in lacks.items()), default=0.0)
            if math.isfinite(least):
                yield least, len(own), name

    def _is_swap(self, tasks: Sequence[Task], request: Amounts) -> bool:
        """Whether clearing a node only moves the shortage: one of its pods needs just such a place."""
        large = (task for task in tasks if all(task.request.get(r, 0) >= n for r, n in request.items()))
        return any(self._mover(task).is_as_large for task in large)

    def _sources(self, width: int, deadline: float) -> tuple[list[str], float]:
        """The nodes to clear, and at least what a plan loses that clears another.

        As many again are taken among those whose pods all have somewhere to go as things stand.
        """
        sources, direct, skipped = list[str](), 0, math.inf
        for least, _, name in self._ranked:
            if direct >= width or (sources and time.monotonic() > deadline):
                skipped = min(skipped, least)
                break
            tasks = self._running(name)
            elsewhere = ~reservation.named(self._simulation, [name])
            is_direct = self._gains(name, [task for task in tasks if (self._mover(task).roomy & elsewhere).any()])
            if len(sources) - direct >= width and not is_direct:
                skipped = min(skipped, least)
                continue
            for each in work.by_work(self._simulation.snapshot, (task.pod for task in tasks)):
                self._offer(each)
            offered = {pod.key for choice in self._candidates.choices for pod in choice.pods}
            if self._gains(name, [task for task in tasks if task.pod.key in offered]):
                sources.append(name)
                direct += is_direct
        return sources, skipped + sum(least for least, _, _ in self._ranked[: self._fewest_nodes() - 1])

    def _wanted(self, sources: Collection[str], *, everything: bool) -> set[tuple[str, str]]:
        """The pods that may move. With `everything`, also to make room for others that move."""
        simulation, nodes = self._simulation, [node.name for node in self._table.nodes]
        pods = [task.pod for name in (nodes if everything else sources) for task in self._running(name)]
        if closers := self._goal.closers:
            pods += (task.pod for name in nodes for task in self._running(name) if task.pod.key in closers)
        for each in work.by_work(simulation.snapshot, pods):
            self._offer(each)
        return {pod.key for pod in pods}

    def _among(
        self, wanted: Collection[tuple[str, str]], banned: Collection[Work], best: Moves | None
    ) -> tuple[list[Choice], list[Row]]:
        """The choices that could be part of a better plan, and the rows over them."""
        most = _hours(best) + _SLACK if best else math.inf
        kept = [
            number
            for number, choice in enumerate(self._candidates.choices)
            if choice.option.loss[0] <= most
            and any(pod.key in wanted for pod in choice.pods)
            and not any(victim.work in banned for victim in choice.victims)
        ]
        new = {number: position for position, number in enumerate(kept)}
        rows = (
            replace(row, weights={new[n]: w for n, w in row.weights.items() if n in new})
            for row in self._candidates.rows()
        )
        return [self._candidates.choices[number] for number in kept], [row for row in rows if row.weights]

    def _relaxed(self, choices: Sequence[Choice], rows: Sequence[Row]) -> Problem:
        """Moved pods vanish, except those that are as large as the goal's."""
        problem = replace(self._problem(choices), rows=rows)
        large = (
            sum(n for shape, n in self._pods(choice).items() if self._movers[shape].is_as_large) for choice in choices
        )
        if moved := {number: count for number, count in enumerate(large) if count}:
            (shape,), more = problem.shapes, sum(moved.values())
            problem.shapes = [replace(shape, moved=moved, nodes={node: n + more for node, n in shape.nodes.items()})]
        return problem

    def _problem(self, choices: Sequence[Choice]) -> Problem:
        problem, table = self._goal.problem(choices), self._table
        own = (
            {n: most for n, most in shape.nodes.items() if self._allowed[table.position[n]]} for shape in problem.shapes
        )
        return replace(
            problem, shapes=[replace(shape, nodes=nodes) for shape, nodes in zip(problem.shapes, own, strict=True)]
        )

    def _bound(self, choices: Sequence[Choice], rows: Sequence[Row], relaxed: Solution, deadline: float) -> float:
        """The nodes were picked for the main pods, so only their need is sure to cost this much."""
        if len(self._empty.shapes) > 1:
            problem = self._relaxed(choices, rows)
            relaxed = self._solve(replace(problem, shapes=[problem.shapes[self._main]]), deadline)
        return _least(choices, relaxed)

    def _exact(
        self, choices: Sequence[Choice], rows: Sequence[Row], sources: Collection[str], is_whole: bool
    ) -> Problem:
        table, problem = self._table, self._problem(choices)
        moved, homes = defaultdict[Shape, dict[int, int]](dict), defaultdict[Shape, set[str]](set)
        for number, choice in enumerate(choices):
            for shape, count in self._pods(choice).items():
                moved[shape][number] = count
                homes[shape] |= choice.option.frees.keys()
        shapes = list(problem.shapes)
        for shape, counts in moved.items():
            mover = self._movers[shape]
            nodes = mover.open
            if not is_whole:
                roomy = mover.roomy.nonzero()[0]
                most = roomy[(-table.slots(shape.request, table.idle, mover.roomy)).argsort(kind="stable")]
                near = (table.position[name] for name in {*sources, *homes[shape]} if name in table.position)
                nodes = nodes & table.only([*most[: _DESTINATIONS + self._shape.count], *near])
            limits = {node.name: sum(counts.values()) for node in table.named(nodes)}
            shapes.append(solver.Shape(shape.request, 0, limits, moved=counts))
        return replace(problem, shapes=shapes, rows=rows)

    def _greedily(
        self, choices: Sequence[Choice], rows: Sequence[Row], solution: Solution, deadline: float
    ) -> Moves | None:
        """Each time that a job finds no place, try without it."""
        for _ in range(_BANS):
            if solution.taken is None:
                break
            if isinstance(found := self._arranged(choices, solution), Moves):
                return found
            if not found.party or time.monotonic() > deadline:
                break
            stuck = [
                n
                for n, choice in enumerate(choices)
                if self._is_stuck(choice) or any(v.work is found.party for v in choice.victims)
            ]
            rows = [*rows, Row(dict.fromkeys(stuck, 1.0), most=0)]
            solution = self._solve(self._relaxed(choices, rows), deadline)
        return None

    def _is_stuck(self, choice: Choice) -> bool:
        """Whether it can move only if others make room for it."""
        return any(
            count == len(choice.pods) and not self._movers[shape].roomy.any()
            for shape, count in self._pods(choice).items()
        )

    def _arranged(self, choices: Sequence[Choice], solution: Solution) -> Moves | places.Unplaced:
        assert solution.taken is not None
        goal, chosen = self._goal, [choices[number] for number in solution.taken]
        own = dict(zip(goal.shapes, solution.places, strict=False))
        movers = dict.fromkeys(shape for choice in choices for shape in self._pods(choice))
        moved = dict(zip(movers, solution.places[len(self._empty.shapes) :], strict=False))
        kept = (
            []
            if goal.gang
            else sorted(solution.places[0], key=lambda name: (self._slots[name], name))[: self._shape.count]
        )

        def arrange(some: Sequence[Choice], hints: places.Hints) -> list[Place] | places.Unplaced:
            victims = offers.victims(self._simulation.snapshot, some)
            return places.arrange(self._simulation, goal.gang, victims, own, hints, kept)

        found = arrange(chosen, {})
        if isinstance(found, places.Unplaced) and moved:
            found = arrange(chosen, moved)
        if isinstance(found, places.Unplaced):
            return found
        for choice in () if solution.proved else sorted(chosen, key=lambda each: each.option.loss, reverse=True):
            fewer = [each for each in chosen if each is not choice]  # a search that was cut short may move too many
            is_kept = any(pod.node in kept and resources.gpus(pod.requests) for pod in choice.pods)
            if not is_kept and isinstance(without := arrange(fewer, {}), list):
                chosen, found = fewer, without
        return Moves(chosen, False, None, found, sorted(kept))

    def _solve(self, problem: Problem, deadline: float) -> Solution:
        return solver.solve(problem, max(deadline - time.monotonic(), 0.2))

    def _pods_of(self, choice: Choice) -> Counter[Shape]:
        return Counter(self._mover(task).shape for task in self._simulation.tasks(choice.pods))

    def _mover(self, task: Task) -> Mover:
        table, shape = self._table, self._simulation.shape(task)
        if shape not in self._movers:
            nodes = table.fitting(shape.request, table.allocatable, shape.eligible() & self._allowed)
            is_large = all(shape.request.get(r, 0) >= n for r, n in self._shape.request.items())
            is_alike = self._goal.is_plain and len(self._empty.shapes) == 1 and not (nodes & ~self._usable).any()
            self._movers[shape] = Mover(
                shape, nodes, table.fitting(shape.request, table.idle, nodes), is_large and is_alike
            )
        return self._movers[shape]

    def _running(self, name: str) -> list[Task]:
        """Without the pods that only the model has placed."""
        tasks = self._simulation.residents[self._table.position[name]]
        return [task for task in tasks if task.state in ALLOCATED and task.pod.spec.node_name]

    def _gains(self, name: str, tasks: Sequence[Task]) -> bool:
        room = quantity.total([self._empty.free[name], *(task.request for task in tasks)])
        return self._slots_on(name, room) > self._slots[name]

    def _request(self, name: str) -> Amounts:
        return {r: n for r, n in self._shape.sizes.get(name, self._shape.request).items() if r in self._table.row}

    def _allocatable(self, name: str) -> Amounts:
        return dict(
            zip(self._table.resources, self._table.allocatable[:, self._table.position[name]].tolist(), strict=True)
        )

    def _slots_on(self, name: str, room: Amounts) -> int:
        return max(min([self._shape.nodes[name], *(room.get(r, 0) // n for r, n in self._request(name).items())]), 0)

    def _fewest_nodes(self) -> int:
        """At least how many nodes must be cleared."""
        return max(math.ceil((self._shape.count - sum(self._slots.values())) / max([1, *self._most.values()])), 1)


def _cheapest(losses: Sequence[tuple[float, Amounts]], resource: str, amount: int) -> float:
    """The least loss that frees so much, if pods could be taken in part."""
    total = 0.0
    for price, held in sorted(
        (loss / request[resource], request[resource]) for loss, request in losses if resource in request
    ):
        total, amount = total + price * min(held, amount), amount - held
        if amount <= 0:
            return total
    return math.inf


def _hours(found: Found) -> float:
    return sum(choice.option.loss[0] for choice in found.chosen)


def _least(choices: Sequence[Choice], solution: Solution) -> float:
    return sum(choices[number].option.loss[0] for number in solution.taken or ()) * (1 - solution.gap)


def _meets(found: Found | None, bound: float) -> bool:
    return found is not None and _hours(found) <= bound + _SLACK * max(bound, 1)


def _better(one: Moves | None, other: Moves | None) -> Moves | None:
    return min(filter(None, (one, other)), key=lambda found: found.loss, default=None)

"""The jobs to move, so that a goal fits and each of them does too, at the least loss.

The whole program, with a column for every shape of pod on every node, is too large beyond a few dozen nodes. So the
search starts with the nodes that are cheapest to clear, and widens. Each round first leaves out where the jobs go,
which gives a bound and mostly a plan that meets it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, cached_property

from msgspec import Struct
from msgspec.structs import replace

from vcctl.analysis.eviction import work
from vcctl.analysis.eviction.work import Work
from vcctl.analysis.preemption import candidates as offers
from vcctl.analysis.preemption import effort, places, reservation, solver
from vcctl.analysis.preemption.candidates import Candidates, Choice
from vcctl.analysis.preemption.preemption import Place
from vcctl.analysis.preemption.search import Found
from vcctl.analysis.preemption.solver import Problem, Row, Solution
from vcctl.objects import quantity, resources
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.quantity import Amounts
from vcctl.scheduler.api.filters import Shape
from vcctl.scheduler.api.gangs import ALLOCATED, Gang, Task
from vcctl.scheduler.api.node_table import Mask
from vcctl.scheduler.simulation import Simulation

_FIRST_NODES, _WIDENING, _DESTINATIONS, _BANS = 8, 3, 24, 6
_FEW_PODS, _FEW_NODES = 1000, 200
"""The whole program is solved if no more pods than this matter. On no more nodes than this, it gets all the time."""
_MORE_SECONDS = 0.4
"""For so long after its first plan, the search widens."""
_SLACK = 1e-6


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


class _Progress(Struct):
    deadline: float
    banned: Collection[Work]
    best: Moves | None = None
    bound: float = 0.0
    """No plan loses fewer GPU-hours."""

    @property
    def hours(self) -> float:
        return sum(choice.option.loss[0] for choice in self.best.chosen) if self.best else math.inf

    @property
    def is_proved(self) -> bool:
        return self.hours <= self.bound + _SLACK * max(self.bound, 1)

    def consider(self, found: Moves | None) -> None:
        self.best = min(filter(None, (self.best, found)), key=lambda each: each.loss, default=None)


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
        progress = _Progress(effort.now() + seconds, banned)
        last, width = progress.deadline, max(_FIRST_NODES, 2 * self._fewest_nodes())
        while True:
            sources, beyond = self._sources(width, progress.deadline)
            self._round(progress, [task.pod for name in sources for task in self._running(name)], sources, beyond)
            if math.isinf(beyond) or progress.hours <= beyond + _SLACK or effort.now() > progress.deadline:
                break
            width *= _WIDENING
        if not progress.is_proved and effort.now() < last:
            # A job anywhere may move to make room for another, unless it alone loses more than the best plan.
            pods = [pod for pod, loss in self._losses.values() if loss <= progress.hours + _SLACK]
            if len(pods) <= _FEW_PODS:
                is_large = progress.best and self._table.size > _FEW_NODES
                progress.deadline = min(last, effort.now() + _MORE_SECONDS) if is_large else last
                self._round(progress, pods, None, math.inf)
        if best := progress.best:
            best.optimal = progress.is_proved
            best.gap = 0.0 if best.optimal else 1 - progress.bound / progress.hours
        return best

    def _round(self, progress: _Progress, pods: Sequence[Pod], sources: Collection[str] | None, beyond: float) -> None:
        """Among the jobs of these pods. With no `sources`, it leaves out nothing that a better plan could use."""
        pods = [*pods, *(self._losses[key][0] for key in self._goal.closers if key in self._losses)]
        for each in work.by_work(self._simulation.snapshot, pods):
            self._offer(each)
        wanted = {pod.key for pod in pods}
        choices, rows = self._among(wanted, progress)
        relaxed = self._solve(self._relaxed(choices, rows), progress.deadline)
        if relaxed.taken is None:
            self.is_exhaustive = relaxed.proved and (
                sources is None or (math.isinf(beyond) and len(self._empty.shapes) == 1)
            )
            return
        progress.bound = max(progress.bound, min(self._bound(choices, rows, relaxed, progress.deadline), beyond))
        had_plan = progress.best is not None
        progress.consider(self._greedily(choices, rows, relaxed, progress.deadline))
        if sources is not None and progress.best and not had_plan:
            progress.deadline = min(progress.deadline, effort.now() + _MORE_SECONDS)
        if progress.hours <= _least(choices, relaxed) + _SLACK:
            return
        choices, rows = self._among(wanted, progress)
        exact = self._solve(self._exact(choices, rows, sources), progress.deadline)
        self.is_exhaustive = sources is None and exact.proved and exact.taken is None
        if exact.taken is not None:
            progress.bound = max(progress.bound, _least(choices, exact) if sources is None else 0.0)
            if isinstance(arranged := self._arranged(choices, exact), Moves):
                progress.consider(arranged)

    @cached_property
    def _losses(self) -> dict[tuple[str, str], tuple[Pod, float]]:
        """For each pod that runs, GPU-hours that add up to no more than a plan loses by clearing their nodes."""
        snapshot, found = self._simulation.snapshot, dict[tuple[str, str], tuple[Pod, float]]()
        running = (task.pod for node in self._table.nodes for task in self._running(node.name))
        for each, pods in work.by_work(snapshot, running).items():
            checkpoint, groups = each.checkpoint(snapshot.now), list(each.groups.values())
            goes_whole = len(groups) == 1 and groups[0].spec.min_member >= len(each.pods)
            if goes_whole and len({pod.node for pod in pods}) == len(pods) > self._shape.count:
                part = work.loss(snapshot, pods, checkpoint)[0] / self._shape.count  # it helps on so many nodes at most
                found |= {pod.key: (pod, part) for pod in pods}
            else:
                found |= {pod.key: (pod, work.loss(snapshot, [pod], checkpoint)[0]) for pod in pods}
        return found

    def _costs(self) -> Iterator[tuple[float, int, str]]:
        """For each node, at least what it loses to fit one more of the main pods there, and how many pods it has."""
        tasks = {name: self._running(name) for name, slots in self._slots.items() if slots < self._most[name]}
        for name, own in tasks.items():
            request, free, slots = self._request(name), self._empty.free[name], self._slots[name]
            if not slots and self._most[name] == 1 and self._is_swap(own, request):
                continue
            lacks = {r: n * (slots + 1) - free[r] for r, n in request.items() if n * (slots + 1) > free[r]}
            losses = [(self._losses[task.pod.key][1], task.request) for task in own]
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
            if direct >= width or (sources and effort.now() > deadline):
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

    def _among(self, wanted: Collection[tuple[str, str]], progress: _Progress) -> tuple[list[Choice], list[Row]]:
        """The choices that could be part of a better plan, and the rows over them."""
        most, banned = progress.hours + _SLACK, progress.banned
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

    def _exact(self, choices: Sequence[Choice], rows: Sequence[Row], sources: Collection[str] | None) -> Problem:
        table, problem = self._table, self._problem(choices)
        moved, homes = defaultdict[Shape, dict[int, int]](dict), defaultdict[Shape, set[str]](set)
        for number, choice in enumerate(choices):
            for shape, count in self._pods(choice).items():
                moved[shape][number] = count
                homes[shape] |= choice.option.frees.keys()
        shapes = list(problem.shapes)
        touched = reservation.named(self._simulation, {name for names in homes.values() for name in names})
        for shape, counts in moved.items():
            mover = self._movers[shape]
            nodes = mover.open
            if sources is None:
                nodes = nodes & (mover.roomy | touched)
            else:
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
            if not found.party or effort.now() > deadline:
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
        return solver.solve(problem, max(deadline - effort.now(), 0.2))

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


def _least(choices: Sequence[Choice], solution: Solution) -> float:
    return sum(choices[number].option.loss[0] for number in solution.taken or ()) * (1 - solution.gap)

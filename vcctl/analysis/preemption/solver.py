"""Choosing victims as an integer program, which HiGHS solves.

One 0/1 variable says whether each option is taken, and one whole number how many pods of each shape go on each node.
This module knows nothing of Volcano: queue limits, budgets and gang minimums arrive as rows.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec import Struct

from vcctl.analysis.preemption import effort
from vcctl.objects.quantity import Amounts

_SLACK = 1e-6
_GOOD_ENOUGH = (1.0, 0.01)
"""After this many seconds, the search stops once it is within this fraction of its bound."""
_TIE_SECONDS, _TIE_OPTIONS = 1.0, 500
"""Ties are broken for this long. Among more options, only by exchanging those that the graver measures find free."""
_FEASIBLE = 2
_PROBING, _PROBED_COLUMNS = 1 << 15, 500
"""This rule of HiGHS's presolve is quadratic in the nodes that one pod could take, and cannot be interrupted."""
_STEP = (2e-4, 2e-6)
"""About the seconds between two of HiGHS's callbacks: at least, and for each weight in the program."""


class Option(Struct):
    frees: Mapping[str, Amounts]
    """By node."""
    loss: tuple[float, ...]
    """What taking it costs, the gravest measure first."""


class Shape(Struct):
    """Alike pods of the waiting gang."""

    request: Amounts
    count: int
    nodes: Mapping[str, int]
    """The nodes that they may use, each with the most of them that it may take whatever its room."""
    sizes: Mapping[str, Amounts] = {}
    """By node, a request that replaces `request`."""
    moved: Mapping[int, int] = {}
    """By option, how many more such pods need a place if it is taken. With a `count` of 0, they ignore domains."""


class Row(Struct):
    """A limit on the weighted sum of the options that are taken."""

    weights: Mapping[int, float]
    least: float = -math.inf
    most: float = math.inf


class Problem(Struct):
    options: Sequence[Option]
    shapes: Sequence[Shape]
    free: Mapping[str, Amounts]
    rows: Sequence[Row] = ()
    domains: Sequence[Collection[str]] = ()
    """If there are any, all pods must go on the nodes of one."""


class Solution(Struct):
    taken: list[int] | None
    """None if there is no way, or none was found in time."""
    proved: bool
    """That nothing loses less by the gravest measure, or that there is no way."""
    gap: float = 0.0
    """The fraction by which the gravest measure of loss might still be lowered."""
    places: Sequence[Mapping[str, int]] = ()
    """For each shape, how many pods go on each node."""


def solve(problem: Problem, seconds: float) -> Solution:
    """The least loss by each measure in turn, keeping what the earlier ones achieved."""
    program = _Program(problem)
    if not program.possible:
        return Solution(None, True)
    deadline, highs = effort.now() + seconds, program.load()
    columns = list(range(len(problem.options)))
    measures = [costs for costs in zip(*(option.loss for option in problem.options), strict=True) if any(costs)]
    values, proved, gap = list[float](), True, 0.0
    for costs in measures or [()]:
        left = deadline - effort.now()
        program.limit(highs, max(min(left, _TIE_SECONDS) if values else left, 0.05))
        highs.changeColsCost(len(costs), columns, costs)
        if values:
            highs.setSolution(len(values), list(range(len(values))), values)
        highs.run()
        status, info = highs.getModelStatus().name, highs.getInfo()
        if info.primal_solution_status != _FEASIBLE:
            if not values:
                return Solution(None, "Infeasible" in status)
            break
        if not values and status != "kOptimal":
            proved, gap = False, min(info.mip_gap, 1.0)
        values = [float(round(value)) for value in highs.getSolution().col_value]
        best = sum(cost * value for cost, value in zip(costs, values, strict=False))
        highs.addRow(-math.inf, best + _SLACK, len(costs), columns, costs)
        if len(columns) > _TIE_OPTIONS:
            unused = [number for number, cost in enumerate(costs) if cost and not values[number]]
            highs.changeColsBounds(len(unused), unused, [0.0] * len(unused), [0.0] * len(unused))
    program.put_back(values, sorted(columns, key=lambda number: problem.options[number].loss, reverse=True))
    places = [{node: int(values[at]) for node, at in own.items() if values[at]} for own in program.columns]
    return Solution([number for number in columns if values[number]], proved, gap, places)


class _Program:
    """The columns (options first, all from 0 up) and rows."""

    def __init__(self, problem: Problem) -> None:
        self.upper = [1.0] * len(problem.options)
        self.rows, self._until = list[Row](), math.inf
        self.possible = True
        """False if some shape has too few places even with every option taken."""
        holders = defaultdict[str, list[tuple[int, Amounts]]](list)
        for number, option in enumerate(problem.options):
            for node, amounts in option.frees.items():
                holders[node].append((number, amounts))
        self.columns = list[dict[str, int]]()
        """For each shape, by node."""
        placed, confined = defaultdict[str, dict[int, Amounts]](dict), defaultdict[str, list[int]](list)
        for shape in problem.shapes:
            own, most = dict[str, int](), shape.count + sum(shape.moved.values())
            for node, limit in shape.nodes.items():
                request = shape.sizes.get(node, shape.request)
                column = self._places(request, min(limit, most), problem.free[node], holders[node], bool(shape.count))
                if column is not None:
                    own[node] = column
                    placed[node][column] = request
                    confined[node] += [column] if shape.count else []
            self.possible &= sum(self.upper[column] for column in own.values()) >= shape.count
            weights = dict.fromkeys(own.values(), 1.0) | {number: -float(n) for number, n in shape.moved.items()}
            self.rows.append(Row(weights, shape.count, shape.count))
            self.columns.append(own)
        for node, requests in placed.items():
            self._capacity(requests, problem.free[node], holders[node])
        if problem.domains:
            self._one_domain(problem.domains, confined)
        for row in problem.rows:  # amounts of memory are far too large for the solver's tolerances
            scale = min((abs(weight) for weight in row.weights.values() if weight), default=1.0)
            weights = {number: weight / scale for number, weight in row.weights.items()}
            self.rows.append(Row(weights, row.least / scale, row.most / scale))

    def load(self) -> Any:
        import highspy  # late: it brings numpy

        highs, count = highspy.Highs(), len(self.upper)
        for name, value in {"output_flag": False, "threads": 1, "mip_rel_gap": 0.0, "mip_abs_gap": _SLACK}.items():
            highs.setOptionValue(name, value)
        if count > _PROBED_COLUMNS:
            highs.setOptionValue("presolve_rule_off", _PROBING)
        highs.addVars(count, [0.0] * count, self.upper)
        highs.changeColsIntegrality(count, list(range(count)), [1] * count)
        starts, columns, weights = list[int](), list[int](), list[float]()
        for row in self.rows:
            starts.append(len(columns))
            columns += row.weights.keys()
            weights += row.weights.values()
        least, most = [row.least for row in self.rows], [row.most for row in self.rows]
        highs.addRows(len(starts), least, most, len(columns), starts, columns, weights)
        began, step = effort.now(), _STEP[0] + _STEP[1] * len(weights)

        def stop_if_due(event: Any) -> None:
            now = effort.now(step)
            is_close = now - began > _GOOD_ENOUGH[0] and event.data_out.mip_gap <= _GOOD_ENOUGH[1]
            event.interrupt(is_close or now > self._until)

        highs.cbMipInterrupt += stop_if_due
        return highs

    def limit(self, highs: Any, seconds: float) -> None:
        """For its next run. HiGHS's own limit is by the real clock."""
        if effort.is_counted():
            self._until = effort.now() + seconds
        else:
            highs.setOptionValue("time_limit", seconds)

    def put_back(self, values: list[float], order: Sequence[int]) -> None:
        """Drop each option that the placement does not need, which a search cut short can leave in."""
        rows = defaultdict[int, list[Row]](list)
        for row in self.rows:
            for column in row.weights:
                if values[column]:
                    rows[column].append(row)
        for number in (number for number in order if values[number]):
            values[number] = 0.0
            totals = ((row, sum(w * values[column] for column, w in row.weights.items())) for row in rows[number])
            if not all(row.least - _SLACK <= total <= row.most + _SLACK for row, total in totals):
                values[number] = 1.0

    def _column(self, upper: float) -> int:
        self.upper.append(upper)
        return len(self.upper) - 1

    def _places(
        self, request: Amounts, limit: int, free: Amounts, holders: Sequence[tuple[int, Amounts]], tight: bool
    ) -> int | None:
        """The column that counts such pods on one node; None if it could take none.

        The rows that `tight` adds follow from the capacity, but keep fractional solutions from hiding the true cost.
        """
        short = {r: want for r, want in request.items() if free.get(r, 0) < want * limit}
        room = {r: free.get(r, 0) + sum(amounts.get(r, 0) for _, amounts in holders) for r in short}
        most = min([limit, *(room[r] // want for r, want in short.items())])
        if most <= 0:
            return None
        column = self._column(most)
        short = {r: want for r, want in short.items() if tight and free.get(r, 0) < want * most}
        for resource, want in short.items():
            # With 3 GPUs free and pods of 8, each pod needs at least 5 more freed.
            now = max(free.get(resource, 0) // want, 0)
            step = min((now + 1) * want - free.get(resource, 0), want)
            weights = {n: -min(a[resource] / step, most - now) for n, a in holders if resource in a}
            self.rows.append(Row({column: 1.0, **weights}, most=now))
        for number, amounts in holders if short else ():
            # While this holder stays, the node takes no more than it would with all the others gone.
            without = max(min((room[r] - amounts.get(r, 0)) // want for r, want in short.items()), 0)
            if without < most:
                self.rows.append(Row({column: 1.0, number: without - most}, most=without))
        return column

    def _capacity(self, requests: Mapping[int, Amounts], free: Amounts, holders: Sequence[tuple[int, Amounts]]) -> None:
        for resource in sorted({r for request in requests.values() for r in request}):
            wants = {column: request[resource] for column, request in requests.items() if resource in request}
            spare, unit = free.get(resource, 0), max(wants.values())
            if sum(want * self.upper[column] for column, want in wants.items()) > spare:
                weights = {n: -a[resource] / unit for n, a in holders if resource in a}
                weights |= {column: want / unit for column, want in wants.items()}
                if spare < 0:  # an overfull node has to pay its debt only if it is used
                    used = self._column(1)
                    weights[used] = -spare / unit
                    self.rows += [Row({column: 1.0, used: -self.upper[column]}, most=0) for column in wants]
                self.rows.append(Row(weights, most=max(spare, 0) / unit))

    def _one_domain(self, domains: Sequence[Collection[str]], placed: Mapping[str, Collection[int]]) -> None:
        around, chosen = defaultdict[str, list[int]](list), [self._column(1) for _ in domains]
        self.rows.append(Row(dict.fromkeys(chosen, 1.0), 1, 1))
        for column, nodes in zip(chosen, domains, strict=True):
            for node in nodes:
                around[node].append(column)
        for node, columns in placed.items():
            self.rows += [Row({c: 1.0, **dict.fromkeys(around[node], -self.upper[c])}, most=0) for c in columns]

"""The integer program against trying every subset."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from vcctl.analysis.preemption.solver import Option, Problem, Row, Shape, solve

NODES = ["a", "b", "c"]
AMOUNTS = st.fixed_dictionaries({"gpu": st.integers(1, 4), "memory": st.integers(1, 4).map(lambda n: n * 2**40)})
OPTIONS = st.builds(
    Option,
    st.dictionaries(st.sampled_from(NODES), AMOUNTS, min_size=1),
    st.tuples(st.integers(0, 3), st.integers(0, 2), st.integers(1, 3)),
)
SHAPES = st.builds(
    Shape, AMOUNTS, st.integers(1, 2), st.dictionaries(st.sampled_from(NODES), st.integers(1, 3), min_size=2)
)
FREE = st.fixed_dictionaries({"gpu": st.integers(-1, 4), "memory": st.integers(0, 6).map(lambda n: n * 2**40)})
PROBLEMS = st.builds(
    Problem,
    st.lists(OPTIONS, min_size=3, max_size=6),
    st.lists(SHAPES, min_size=1, max_size=2),
    st.fixed_dictionaries(dict.fromkeys(NODES, FREE)),
    st.sampled_from([[], [Row({0: 1, 1: 1, 2: 1}, most=1)], [Row({0: 2**40, 2: 2**41}, least=2**41)]]),
    st.sampled_from([[], [["a", "b"], ["c"]]]),
)


def works(problem, taken):
    if not all(row.least <= sum(row.weights.get(n, 0) for n in taken) <= row.most for row in problem.rows):
        return False
    pods = [shape for shape in problem.shapes for _ in range(shape.count)]

    def holds(node, here):
        freed = [problem.options[n].frees.get(node, {}) for n in taken]
        room = {r: free + sum(each.get(r, 0) for each in freed) for r, free in problem.free[node].items()}
        few = all(sum(other is shape for other in here) <= shape.nodes[node] for shape in here)
        return few and all(sum(shape.request[r] for shape in here) <= room[r] for r in room)

    return any(
        all(holds(node, [pod for pod, at in zip(pods, places, strict=True) if at == node]) for node in set(places))
        for places in itertools.product(*(shape.nodes for shape in pods))
        if any(set(places) <= set(domain) for domain in problem.domains or [NODES])
    )


def loss(problem, taken):
    return tuple(sum(problem.options[n].loss[measure] for n in taken) for measure in range(3))


@settings(max_examples=150)
@given(PROBLEMS)
def test_the_solution_fits_and_no_subset_loses_less(problem):
    numbers = range(len(problem.options))
    subsets = (each for size in range(len(numbers) + 1) for each in itertools.combinations(numbers, size))
    least = min((loss(problem, each) for each in subsets if works(problem, each)), default=None)
    solution = solve(problem, 30)
    assert solution.proved
    if least is None:
        assert solution.taken is None
    else:
        assert works(problem, solution.taken)
        assert loss(problem, solution.taken) == least

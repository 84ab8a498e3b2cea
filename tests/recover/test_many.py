"""`recover` with a long line of overdue jobs: each gets an answer, and no answer depends on the clock."""

import itertools
import random
import time
from collections import Counter
from unittest.mock import Mock

import pytest

from tests.support import build
from vcctl.actions.recovery.options import Options
from vcctl.actions.recovery.rounds import RecoveryInput
from vcctl.analysis.preemption import effort, solver
from vcctl.analysis.preemption.entitlement import Reach
from vcctl.analysis.recovery import allowance, finder, room
from vcctl.analysis.recovery.planner import UNEXAMINED
from vcctl.analysis.recovery.screening import Screening
from vcctl.analysis.recovery.simulation import RecoverySimulation
from vcctl.objects.stored.policy import Policy
from vcctl.scheduler import installation
from vcctl.sources import reading
from vcctl.sources.files import loading

RANKS = {"low": 10, "mid": 100, "high": 1000}


def crowded(seed, nodes=4, waiting=8):
    """Nearly full nodes, three queues, and jobs of all ages: some elastic, some protected."""
    rng, free = random.Random(seed), dict.fromkeys((f"gpu-{n}" for n in range(nodes)), 8)
    shares = rng.choice(("proportion", "capacity"))
    made = [build.installation(build.scheduler_config(shares=shares)), build.nodes(nodes)]
    made += (build.priority_class(*each) for each in RANKS.items())
    for name in "abc":
        limit = build.amounts(rng.choice((0, 0, 4 * nodes))) or None
        deserved = build.amounts(rng.choice((2, 3)) * nodes, cpu=64, memory=512)
        made.append(build.queue(name, weight=rng.choice((1, 2, 3)), capability=limit, deserved=deserved))

    def add(name, size, gpus, on, phase, **spec):
        job = build.job(name, size, gpus=gpus, queue=rng.choice("abc"), phase="Running" if on else "Pending", **spec)
        group, *pods = build.job_members(job, on=on, phase=phase, hours=rng.choice((1, 2, 5)))
        for pod in pods if on and rng.random() < 0.1 else ():
            pod["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] = "true"
        made.extend([job, group, *(pods if phase != "Pending" else ())])

    for number in range(5 * nodes):
        on = rng.sample(sorted(free), rng.choice((1, 1, 2)))
        if gpus := min(rng.choice((1, 2, 4)), *(free[node] for node in on)):
            free |= {node: free[node] - gpus for node in on}
            rank, least = rng.choice(("low", "low", "mid")), rng.choice((1, len(on)))
            add(f"run-{number}", len(on), gpus, on, "Running", priorityClassName=rank, minimum=least)
    for number in range(waiting):
        size, gpus, phase = rng.choice((1, 1, 2)), rng.choice((2, 4, 8)), rng.choice(("Pending", "Inqueue"))
        add(f"wait-{number}", size, gpus, None, phase, priorityClassName=rng.choice(sorted(RANKS)), hours=2)
    return made


def test_screening_never_rules_out_a_plan(saved):
    seen = Counter()
    for seed in range(20):
        snapshot = reading.read_cluster(loading.load([saved(crowded(seed))]))
        simulation = RecoverySimulation(snapshot, installation.schedulers(snapshot)[0]).simulation
        screening = Screening(simulation)
        waiting = [gang for gang in simulation.gangs.values() if not gang.has_started]
        for gang, action in itertools.product(waiting, room.NO_PLAN):
            plan = room.find(action, simulation, gang, 3, Reach())
            verdict = screening.verdict(action, gang, plan.gpu_hours if plan else 10)
            assert verdict == "open" or not plan, (seed, gang.key, action)
            seen[action, bool(plan), verdict] += 1
    for action in room.NO_PLAN:
        assert seen[action, True, "open"] and seen[action, False, "no-plan"] > seen[action, False, "open"], seen


@pytest.fixture
def decide(saved):
    source = loading.load([saved(crowded(3, nodes=12, waiting=150))])
    policy = Policy().overridden(allow=frozenset({"preempt"}))

    def run(**limits):
        seen = RecoveryInput(source, Options(policy=policy, namespace=None))
        found = seen.planner.proposals(seen.overdue, seen.snapshot.now, **limits)
        return {each.case.finding.target: (each.obstacle, each.summary) for each in found}

    return run


def test_a_long_line_takes_few_searches_and_leaves_nobody_out(decide, monkeypatch):
    monkeypatch.setattr(room, "find", find := Mock(wraps=room.find))
    quick = decide(most_work=allowance.ROUND, most_ready=2)
    obstacles = Counter(obstacle for obstacle, _ in quick.values())
    assert len(quick) > 100 and find.call_count < 15
    assert (obstacles[""], obstacles[UNEXAMINED]) == (2, 0) and obstacles[finder.CAPPED]
    monkeypatch.setattr(allowance, "is_long", lambda *_: False)
    for target, (obstacle, summary) in decide().items():
        assert quick[target][0] if obstacle else quick[target] in (("", summary), (finder.CAPPED, ""))


def test_a_slow_machine_decides_the_same(decide, monkeypatch):
    usual = decide(most_work=2000)
    assert {"", UNEXAMINED} <= {obstacle for obstacle, _ in usual.values()}
    monkeypatch.setattr(time, "monotonic", itertools.count(0, 100).__next__)
    assert decide(most_work=2000) == usual


def test_counted_time_stops_a_hard_search_at_the_same_place():
    rng = random.Random(1)
    options = [solver.Option({}, (rng.uniform(1, 2),)) for _ in range(40)]
    weights = [{number: float(rng.randrange(1, 100)) for number in range(40)} for _ in range(5)]
    rows = [solver.Row(each, sum(each.values()) // 2, sum(each.values()) // 2 + 3) for each in weights]
    ends = []
    for _ in range(2):
        with effort.counted():
            ends.append((solver.solve(solver.Problem(options, [], {}, rows), 0.3), effort.now()))
    assert ends[0] == ends[1] and not ends[0][0].proved and 0.3 < ends[0][1] < 0.4

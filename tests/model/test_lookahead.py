"""A verdict follows from the cluster alone: not from its size, from unrelated objects, or from the clock."""

import copy
import itertools
import random
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.model.chance import Draw
from tests.model.scenes import snapshot_of, unstated
from tests.support import build
from tests.support.build import amounts, gang, nodes, queue
from vcctl.analysis.diagnosis import pending
from vcctl.scheduler import backlog
from vcctl.scheduler.api import packing
from vcctl.scheduler.simulation import Simulation

SEEDS = st.integers(0, 10**6)
UNRELATED = {
    "in a queue that does not exist": lambda name: build.podgroup(name, namespace="other", queue="gone"),
    "too large to be admitted": lambda name: build.podgroup(name, namespace="other", needs=amounts(10**4)),
    "completed": lambda name: build.podgroup(name, namespace="other", phase="Completed"),
}


def answers(*objects, **options):
    items = pending.diagnose(snapshot_of(*objects), **options).items
    return {f.target: (f.verdict, [cause.code for cause in f.causes]) for f in items if f.namespace != "other"}


@settings(max_examples=15)
@given(SEEDS, st.sampled_from(sorted(UNRELATED)))
def test_podgroups_that_take_no_part_change_no_verdict(seed, kind):
    objects = [*Draw(seed).everything(), queue("aside")]
    others = [UNRELATED[kind](f"x{number}") for number in range(160)]
    for each in others:
        each["spec"]["queue"] = each["spec"]["queue"].replace("default", "aside")
    assert answers(objects, others) == answers(objects, others[:1])


def test_the_cluster_that_160_ignored_podgroups_once_changed():
    others = [UNRELATED["in a queue that does not exist"](f"x{number}") for number in range(160)]
    objects = Draw(90026).everything()
    assert answers(objects, others) == answers(objects)


def test_the_clock_changes_no_verdict(monkeypatch):
    objects, hours = Draw(3).everything(), itertools.count(0, 3600)
    expected = answers(objects)
    for clock in ("monotonic", "perf_counter", "process_time"):
        monkeypatch.setattr(time, clock, hours.__next__)
    assert answers(objects) == expected
    assert "waiting" in {verdict for verdict, _ in expected.values()}


def repeated(draw, seed):
    """The draw's waiting work several times over, in random order of age."""
    chance, copies = random.Random(seed), []
    for name in draw.names:
        state = draw.random.getstate()
        for number in range(chance.randint(1, 9)):
            draw.random.setstate(state)
            copies.append(copy.deepcopy(draw._wait(f"c{chance.randrange(100)}{name}x{number}")))
    return copies


@settings(max_examples=20)
@given(SEEDS)
def test_setting_alike_gangs_aside_changes_nothing(seed):
    draw = Draw(seed)
    snapshot, outcomes = snapshot_of(draw.everything(), repeated(draw, seed)), []
    for rounds in (0, 10**6):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(backlog, "_PLAIN_ROUNDS", rounds)
            simulation = Simulation(snapshot)
            simulation.settle()
            started = simulation.look_ahead(list(simulation.active_gangs), lambda _: False).started
        left = {each.key: (each.phase, each.bound) for each in simulation.gangs.values()}
        outcomes.append(({each.key for each in started}, left))
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("make", [gang, unstated])
def test_a_long_line_takes_work_in_proportion_to_its_length(make):
    line = [make(f"job{number}", gpus=8) for number in range(300)]
    found = answers(build.volcano(), nodes(1), line, steps=200 * len(line))
    assert sorted(verdict for verdict, _ in found.values()) == ["starting", *["waiting"] * 299]


def test_a_packing_that_gives_up_leaves_other_verdicts_alone(monkeypatch):
    exists = packing.exists
    monkeypatch.setattr(
        packing, "exists", lambda table, sets, room: None if len(sets) > 1 else exists(table, sets, room)
    )
    mixed = [build.podgroup("mixed", minimum=2), [build.pod(f"mixed-{n}", group="mixed", gpus=n) for n in (4, 5)]]
    found = answers(
        build.volcano(), nodes(2), gang("old", 2, gpus=6, on=["gpu-0", "gpu-1"]), gang("new", gpus=4), mixed
    )
    assert found["podgroup/new"][0] == "waiting" and "fragmentation" in found["podgroup/new"][1]
    assert found["podgroup/mixed"][1] == ["queue-share-exceeded"]


@pytest.mark.parametrize(("gpus", "verdict"), [(4, "unknown"), (8, "stuck")])
def test_a_gang_behind_one_that_will_be_admitted_and_never_run(gpus, verdict):
    """If one old job ends before the other, a gang of 4 GPUs is admitted and runs. One of 8 never gets ahead."""
    old = [gang(name, gpus=4, on="gpu-0") for name in ("old0", "old1")]
    lost = gang("lost", gpus=8, hours=1, nodeSelector={"pool": "none"})
    found = answers(build.volcano(), nodes(1), old, lost, gang("new", gpus=gpus))
    assert (found["podgroup/lost"][0], found["podgroup/new"][0]) == ("stuck", verdict)

"""Choices that Volcano leaves to chance, and scores that decide where it evicts. The cases ran under Volcano."""

import json
from gzip import decompress
from pathlib import Path

import pytest

from tests.model.scenes import HIGH, LOW, RANKS, config, snapshot_of
from tests.model.test_rules import findings, settled
from tests.support import build
from tests.support.build import gang, job, node, queue, task
from vcctl.scheduler import releases, reorderings
from vcctl.scheduler.simulation import Simulation

CASES = Path(__file__).parents[1] / "diagnosis/cases"


def case(name):
    return json.loads(decompress((CASES / name / "cluster.json.gz").read_bytes()))["items"]


def verdicts(name):
    return {key[:2]: found.verdict for key, found in findings(snapshot_of(case(name))).items()}


def test_binpack_gives_nothing_to_a_node_that_must_lose_pods():
    simulation = settled(case("binpack-while-preempting"))
    tasks = (t for g in simulation.gangs.values() for t in g.tasks if t.pod.name.startswith("w") and t.node >= 0)
    assert {t.pod.name: simulation.node_table.nodes[t.node].name for t in tasks} == {
        "w0-worker-0": "n4",
        "w3-master-0": "n4",
        "w3-worker-0": "n0",
        "w3-worker-1": "n3",
    }


def test_the_balance_before_a_pod_counts_a_full_node_as_full():
    assert [task.pod.name for task, _, _ in settled(case("balance-while-preempting")).evicted] == ["r0-worker-0"]


def test_v1_9_may_start_a_gang_that_another_order_of_its_pods_leaves_stuck():
    assert verdicts("pod-order-decides-evictions")["w3"] == "unknown"


def test_an_old_reclaim_may_take_other_nodes():
    assert verdicts("reclaim-takes-nodes-as-they-come")["w2"] == "unknown"


def test_a_younger_job_may_take_the_room_before_the_victims_are_back():
    assert verdicts("victims-come-back-late")["w5"] == "unknown"


def test_v1_12_may_choose_another_hypernode():
    found = verdicts("hypernodes-by-node-scores")
    assert (found["w2"], found["w3"], found["w5"]) == ("unknown", "unknown", "starting")


@pytest.mark.parametrize(
    ("version", "has_pods", "is_chance"), [("v1.9.0", True, True), ("v1.10.2", True, False), ("v1.15.1", False, True)]
)
def test_pods_of_equal_index_come_in_no_fixed_order(version, has_pods, is_chance):
    """Placed first, the small pod takes the emptier node, which the large one needs."""
    made = job("new", tasks=[task("large", gpus=8), task("small", gpus=1)])
    members = build.job_members(made) if has_pods else []
    installed = build.volcano(config(drop=["binpack"]), version=version)
    old = gang("old", gpus=4, cpu=8, on="b")
    found = findings(snapshot_of(installed, node("a"), node("b"), old, made, members))["new"]
    assert (reorderings.POD_ORDER in found.notes, found.verdict == "unknown") == (is_chance, is_chance)


def test_an_order_that_changes_nothing_is_no_doubt():
    made = job("new", tasks=[task("large", gpus=4), task("small", gpus=1)])
    assert findings(snapshot_of(build.volcano(), build.nodes(2), made))["new"].verdict == "starting"


@pytest.mark.parametrize(("version", "orders"), [("v1.12.2", 2), ("v1.12.4", 1), ("v1.14.1", 2), ("v1.15.1", 1)])
def test_an_old_preempt_takes_the_queues_in_any_order(version, orders):
    objects = [build.volcano(config("preempt"), version=version), RANKS, build.nodes(2)]
    for number, name in enumerate("ab"):
        objects += queue(name), gang(f"old-{name}", gpus=8, on=f"gpu-{number}", queue=name, **LOW)
        objects += gang(f"new-{name}", gpus=8, queue=name, phase="Inqueue", **HIGH)
    firsts = set()
    for ties in (0, 1):
        simulation = Simulation(snapshot_of(objects), ties=ties)
        simulation.cycle()
        firsts.add(simulation.evicted[0][1].queue)
    assert len(firsts) == orders


def test_a_rule_can_be_backported_to_several_series():
    asked = [(1, 12, 3), (1, 12, 4), (1, 13, 2), (1, 13, 3), (1, 14, 1), (1, 14, 2)]
    assert [releases.has(each, "preempt-orders-queues") for each in asked] == [False, True] * 3


def test_a_master_that_may_take_its_workers_only_node_is_not_just_waiting():
    found = verdicts("master-takes-workers-node")
    assert (found["w5"], found["w2"]) == ("unknown", "waiting")

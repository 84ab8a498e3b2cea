"""How a reservation secures the share of the target's queue."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.evict.test_preempt_plan import old, snapshot, waiting
from tests.support import build
from vcctl.analysis.eviction.protection import Rules
from vcctl.analysis.preemption import planner, shares
from vcctl.objects.volcano.scheduling import QUEUE
from vcctl.scheduler import installation
from vcctl.scheduler.simulation import Simulation

TREE = build.scheduler_config(shares="capacity", drop=["overcommit"], capacity={"enableHierarchy": True})


def secured(*queues, version="", lifted=(), **cluster):
    world = snapshot(queues, old("a", gpus=8, queue="mine"), waiting(gpus=8, queue="mine"), **cluster)
    result = planner.for_target(world, "train", "default", Rules(frozenset(lifted), True), version=version)
    return result.refusal or [(hold.subject.name, hold.state) for hold in result.of_lever("guarantee")]


def test_a_guarantee_is_raised_only_where_the_share_could_fall():
    assert secured(build.queue("mine")) == [("mine", "guaranteed 8 GPUs")]
    assert secured(build.queue("mine", weight=2, capability=build.amounts(8)), nodes=2) == []
    assert secured(build.queue("mine"), config=build.scheduler_config(shares="capacity")) == []


@pytest.mark.parametrize(("labels", "warnings"), [({}, 0), ({"kustomize.toolkit.fluxcd.io/name": "queues"}, 1)])
def test_the_plan_warns_of_a_queue_that_gitops_may_put_back(labels, warnings):
    world = snapshot(build.queue("mine", labels=labels), old("a", gpus=8, queue="mine"), waiting(gpus=8, queue="mine"))
    result = planner.for_target(world, "train", "default")
    assert result.of_lever("guarantee")
    assert sum("queue/mine: Flux may revert" in str(each) for each in result.warnings) == warnings


def test_nothing_is_secured_where_no_other_queue_exists():
    assert not planner.for_target(snapshot(old("a", gpus=8), waiting()), "train", "default").of_lever("guarantee")


def test_a_weight_serves_where_a_guarantee_could_crash_the_scheduler_or_count_twice():
    mine, others = {"capability": build.amounts(8)}, build.queue("top", weight=3)
    assert secured(others, build.queue("mine", **mine), version="1.11", nodes=2) == [("mine", "given weight 5")]
    assert secured(others, build.queue("mine", parent="top", **mine), nodes=2) == [("mine", "given weight 5")]


def test_a_child_that_needs_the_whole_cluster_is_guaranteed_it():
    queues = build.queue("top"), build.queue("mine", parent="top")
    assert secured(*queues) == [("top", "guaranteed 8 GPUs"), ("mine", "guaranteed 8 GPUs")]


def test_on_an_old_scheduler_only_all_of_a_resource_is_guaranteed():
    assert secured(build.queue("mine"), version="1.11") == [("mine", "guaranteed 8 GPUs")]


def test_an_old_scheduler_with_guarantees_is_left_alone():
    queues = build.queue("mine"), build.queue("other", guarantee=build.amounts(cpu=1))
    assert "can crash" in secured(*queues, version="1.11")
    assert secured(*queues, version="1.11", lifted=[planner.UNMODELLED]) == []


def test_in_a_tree_a_shared_capability_is_secured_from_the_top_down():
    queues = build.queue("top", capability=build.amounts(8)), build.queue("mine", parent="top")
    assert secured(*queues, config=TREE, nodes=2) == [("top", "guaranteed 8 GPUs"), ("mine", "guaranteed 8 GPUs")]


def test_a_tree_is_left_alone_where_a_guarantee_could_halt_the_scheduler():
    def tree(each):
        others = [build.queue(name, deserved=build.amounts(each)) for name in ("a", "b")]
        return build.queue("top", capability=build.amounts(8)), build.queue("mine", parent="top"), *others

    raised = [("top", "guaranteed 8 GPUs"), ("mine", "guaranteed 8 GPUs")]
    assert secured(*tree(4), config=TREE, nodes=2, version="1.12.2") == raised
    assert "can halt" in secured(*tree(6), config=TREE, nodes=2, version="1.12.2")
    assert secured(*tree(6), config=TREE, nodes=2, version="1.14.4") == raised
    assert "can halt" in secured(*tree(4)[:2], config=TREE, nodes=2, version="1.11.2")


def test_both_share_plugins_are_secured():
    config = build.scheduler_config(drop=["overcommit"], add=["capacity"], capacity={"enableHierarchy": True})
    queues = build.queue("top", weight=3), build.queue("mine", parent="top", capability=build.amounts(8))
    assert secured(*queues, config=config, nodes=2) == [("mine", "given weight 5")]


@settings(max_examples=60)
@given(*[st.integers(0, 8)] * 4, st.integers(8, 24), st.integers(1, 8))
def test_a_secured_tree_is_one_that_the_webhook_accepts(own, own_more, other, other_more, capability, need):
    def queue(name, guarantee, more, **spec):
        return build.queue(name, guarantee=build.amounts(guarantee), deserved=build.amounts(guarantee + more), **spec)

    assume(own + own_more + other + other_more <= capability)
    queues = [
        queue("top", own + other, own_more + other_more, capability=build.amounts(capability)),
        queue("middle", own, own_more, parent="top"),
        queue("mine", own, own_more, parent="middle"),
        queue("other", other, other_more, parent="top"),
    ]
    simulation = Simulation(world := snapshot(queues, waiting(gpus=need, queue="mine"), config=TREE, nodes=4))
    (gang,) = simulation.gangs.values()
    for changed in shares.secured(simulation, gang.queue_state, gang.needs).queues:
        world = world.edited([(QUEUE, changed)])  # each write by itself must be accepted
        assert not Simulation(world, installation.schedulers(world, "1.12")[0]).queues.is_broken
        assert changed.guarantee[build.GPU] <= changed.deserved[build.GPU] <= changed.capability.get(build.GPU, 10**9)


@pytest.mark.parametrize("config", [None, TREE], ids=["proportion", "tree"])
def test_planning_leaves_the_queues_as_they_were(config):
    queues = build.queue("top", capability=build.amounts(8)), build.queue("mine", parent="top" if config else "root")
    simulation = Simulation(
        snapshot(queues, old("a", gpus=8, queue="mine"), waiting(gpus=8, queue="mine"), config=config)
    )

    def state():
        return [(a.queue, simulation.queues.limit(a, build.GPU)) for a in simulation.queues.queue_states.values()]

    before = state()
    (gang,) = (gang for gang in simulation.gangs.values() if not gang.has_started)
    assert planner.find(simulation, gang).of_lever("guarantee") and state() == before

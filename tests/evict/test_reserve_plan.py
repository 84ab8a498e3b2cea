"""Which nodes `reserve` waits for, and when it refuses."""

import pytest

from tests.evict.scenes import replica_set
from tests.evict.test_preempt_plan import CAPACITY, old, snapshot, waiting
from tests.support import build
from vcctl.analysis.preemption import planner
from vcctl.analysis.preemption import waiting as reserving
from vcctl.analysis.preemption.entitlement import Reach

TRAIN = waiting(gpus=8)
WEB = replica_set()


def plan(*objects, reach=planner.DEFAULT_REACH, nodes=2, **cluster):
    world = snapshot(*objects, nodes=nodes, **cluster)
    return planner.for_target(world, "train", "default", reach=reach, method=reserving.METHOD)


def chosen(result):
    assert not result.refusal and not result.victims, result.refusal
    return result.nodes, [each.work.label.partition("/")[2] for each in result.wait.awaited]


def ending(name, on, hours_left, gpus=8, **options):
    return old(name, gpus=gpus, on=on, hours=1, runningEstimate=f"{1 + hours_left}h", **options)


def test_the_node_that_is_free_soonest_is_reserved_and_the_plan_says_what_that_costs():
    result = plan(ending("a", "gpu-0", 5), ending("b", "gpu-1", 1, 2), ending("c", "gpu-1", 3, 4), TRAIN)
    wait = result.wait
    assert chosen(result) == (["gpu-1"], ["b", "c"])
    assert (wait.seconds, wait.idle_now, wait.idle_gpu_hours) == (3 * 3600, 2000, 2 * 3 + 2 * 2)


def test_of_nodes_that_are_free_in_time_those_that_idle_least_are_taken():
    jobs = ending("a", "gpu-0", 1, 1), ending("b", "gpu-1", 2), ending("c", "gpu-2", 2)
    assert chosen(plan(jobs, waiting(size=2, gpus=8), nodes=3)) == (["gpu-1", "gpu-2"], ["b", "c"])


def test_only_jobs_that_are_in_the_way_are_waited_for():
    jobs = ending("tiny", "gpu-0", 1, 1), ending("half", "gpu-0", 2, 4), ending("long", "gpu-0", 9, 3)
    assert chosen(plan(jobs, waiting(gpus=4), nodes=1)) == (["gpu-0"], ["half"])


def test_a_pods_deadline_is_a_declared_end_and_an_outlived_estimate_is_none():
    bounded = old("a", tasks=[build.task(gpus=8, activeDeadlineSeconds=5400)])
    assert plan(bounded, TRAIN, nodes=1).wait.seconds == 1800
    assert plan(old("a", gpus=8, hours=3, runningEstimate="1h"), TRAIN, nodes=1).wait.seconds is None


def test_with_no_declared_ends_few_and_young_jobs_are_waited_for():
    many = [old(f"many-{n}", gpus=1) for n in range(8)]
    result = plan(many, old("aged", on="gpu-1", hours=50), old("young", on="gpu-2"), TRAIN, nodes=3)
    assert chosen(result) == (["gpu-2"], ["young"]) and result.wait.seconds is result.wait.idle_gpu_hours is None


ENDLESS = {
    "a service": [WEB, build.pod("web-0", node="gpu-0", owner=WEB, restartPolicy="Always")],
    "a pod that always restarts": build.pod("shell", node="gpu-0", restartPolicy="Always"),
    "a job that always restarts": old("shell", tasks=[build.task(restartPolicy="Always")]),
}


@pytest.mark.parametrize("endless", ENDLESS.values(), ids=list(ENDLESS))
def test_it_never_waits_for_what_does_not_end(endless):
    assert chosen(plan(endless, ending("long", "gpu-1", 99), TRAIN)) == (["gpu-1"], ["long"])
    result = plan(endless, TRAIN, nodes=1)
    assert result.is_empty and "The nodes lack 1 GPU" in str(result.hint) and "does not end" in result.spared[0].reason


def test_pods_that_avoid_each_other_get_a_node_each():
    term = {"labelSelector": {"matchLabels": {"app": "train"}}, "topologyKey": "kubernetes.io/hostname"}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    train = waiting(tasks=[build.task("worker", 2, gpus=4, labels={"app": "train"}, affinity=apart)])
    jobs = (ending(f"j{n}", f"gpu-{n}", 3 - n) for n in range(3))
    assert chosen(plan(list(jobs), train, nodes=3)) == (["gpu-1", "gpu-2"], ["j1", "j2"])


def test_a_launcher_and_its_workers_all_get_a_node():
    train = waiting(tasks=[build.task("launcher", gpus=0), build.task("worker", 1, gpus=8)])
    assert chosen(plan(ending("a", "gpu-0", 5), ending("b", "gpu-1", 1), train))[1] == ["b"]


def test_a_job_of_higher_priority_that_waits_for_its_own_queue_bars_no_node():
    full = build.queue("other", capability=build.amounts(8)), ending("theirs", "gpu-1", 5, queue="other")
    jobs = full, ending("a", "gpu-0", 1), waiting("first", gpus=8, queue="other"), waiting(gpus=8, rank="mid")
    assert chosen(plan(jobs, config=CAPACITY)) == (["gpu-0"], ["a"])


def test_it_delays_no_waiting_job_of_higher_priority():
    def first(**selector):
        return waiting("first", tasks=[build.task(gpus=8, nodeSelector=selector)], queue="other")

    jobs = build.queue("other"), ending("a", "gpu-0", 1), ending("b", "gpu-1", 5), waiting(gpus=8, rank="mid")
    assert "would delay job/first (default)" in plan(jobs, first(), config=CAPACITY).refusal
    assert chosen(plan(jobs, first(), reach=Reach(any_priority=True), config=CAPACITY))[0] == ["gpu-0"]
    assert chosen(plan(jobs, first(**{"kubernetes.io/hostname": "gpu-0"}), config=CAPACITY))[0] == ["gpu-1"]
    assert chosen(plan(jobs, first(pool="none"), config=CAPACITY))[0] == ["gpu-0"]


def test_it_stays_within_the_limits_of_its_queue():
    theirs = build.queue("b"), ending("theirs", "gpu-0", 1, queue="b")
    ours = ending("ours", "gpu-1", 5, queue="a"), waiting(gpus=8, queue="a")
    assert chosen(plan(theirs, build.queue("a"), ours)) == (["gpu-1"], ["ours"])
    assert "more than the capability" in plan(theirs, build.queue("a", capability=build.amounts(8)), ours).refusal
    large = theirs, ending("more", "gpu-1", 5, queue="b"), build.queue("a"), waiting(size=2, gpus=8, queue="a")
    assert "would take queue a 8 GPUs above its share" in plan(large).refusal
    assert chosen(plan(large, reach=Reach(any_queue=True)))[0] == ["gpu-0", "gpu-1"]


def test_under_capacity_it_borrows_only_what_no_other_queue_waits_for():
    queues = build.queue("a"), build.queue("b", deserved=build.amounts(8))
    jobs = queues, ending("old", "gpu-0", 1), waiting(gpus=8, queue="a")
    assert chosen(plan(jobs, config=CAPACITY, nodes=1))[0] == ["gpu-0"]
    assert "above its share" in plan(jobs, waiting("owed", queue="b", rank="low"), config=CAPACITY, nodes=1).refusal


def test_a_job_that_can_never_start_reserves_nothing():
    assert "would not start even if" in plan(ending("a", "gpu-0", 1), waiting(gpus=9)).refusal

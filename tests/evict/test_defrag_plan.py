"""Which jobs `defrag` moves, where to, and when it refuses."""

import itertools
import random

import pytest

from benchmarks import defrag as benchmark
from tests.evict.scenes import RESTART, replica_set
from tests.evict.test_preempt_plan import CAPACITY, old, snapshot, waiting
from tests.support import build
from vcctl.analysis.preemption import moving, planner
from vcctl.analysis.preemption.entitlement import Reach
from vcctl.objects.kubernetes import selectors
from vcctl.scheduler.simulation import Simulation

HALVES = old("young", on="gpu-0", hours=1), old("older", on="gpu-1", hours=9)
TRAIN = waiting(gpus=8)


def plan(*objects, reach=planner.DEFAULT_REACH, selector=None, nodes=2, **cluster):
    method = moving.method(selector and selectors.parse(selector))
    return planner.for_target(
        snapshot(*objects, nodes=nodes, **cluster), "train", "default", reach=reach, method=method
    )


def whole(*objects, nodes=2):
    return moving.WholeNodes(
        snapshot(*objects, nodes=nodes), None, planner.DEFAULT_RULES, planner.DEFAULT_REACH, 10, ""
    )


def moves(result):
    assert not result.refusal and not result.objections, result.refusal
    return {victim.work.label.partition("/")[2]: list(victim.destination) for victim in result.victims}


def young(**spec):
    return old("young", tasks=[build.task(gpus=4, labels={"app": "young"}, **spec)])


def test_the_job_that_loses_least_moves_whatever_its_priority():
    result = plan(old("young", rank="high"), HALVES[1], waiting(gpus=8, rank="low"))
    assert (moves(result), result.gpu_hours, result.optimal) == ({"young": ["gpu-1"]}, 4, True)
    assert len({hold.place for hold in result.of_lever("reserve")}) == 2


def test_loss_counts_from_the_last_checkpoint():
    saved = old("older", on="gpu-1", hours=9, annotations={"vcctl.volcano.sh/last-checkpoint": build.ago(0.5)})
    assert moves(plan(HALVES[0], saved, TRAIN)) == {"older": ["gpu-0"]}


OWNER = replica_set()
STAYING = {
    "a node selector": young(nodeSelector={"kubernetes.io/hostname": "gpu-0"}),
    "a node in its template": young(nodeName="gpu-0"),
    "a toleration of every taint": young(tolerations=[{"operator": "Exists"}]),
    "a protection": young(annotations={"karpenter.sh/do-not-disrupt": "true"}),
    "not being preemptable": young(annotations={"volcano.sh/preemptable": "false"}),
    "a budget": [young(), build.disruption_budget("guard", {"app": "young"})],
    "a policy that ends it": old("young", policies=[{"event": "PodEvicted", "action": "TerminateJob"}], maxRetry=1),
    "no retry left": old("young", policies=RESTART, maxRetry=1),
    "no controller": build.gang("young", gpus=4, on="gpu-0"),
    "an owner that is gone": build.gang("young", gpus=4, on="gpu-0", owner=OWNER),
    "an unknown scheduler": [OWNER, build.pod("young", gpus=4, node="gpu-0", owner=OWNER, schedulerName="other")],
    "a closed queue": [build.queue("shut", state="Closed"), old("young", queue="shut")],
    "a queue above its capability": [build.queue("q", capability=build.amounts(2)), old("young", queue="q")],
}


@pytest.mark.parametrize("cheapest", STAYING.values(), ids=list(STAYING))
def test_a_job_stays_that_would_not_run_again_or_is_protected(cheapest):
    assert moves(plan(cheapest, HALVES[1], TRAIN, config=CAPACITY)) == {"older": ["gpu-0"]}


def test_a_pod_of_the_default_scheduler_moves_unless_it_could_preempt():
    def web(**spec):
        return OWNER, build.pod("web-0", gpus=4, node="gpu-0", owner=OWNER, schedulerName="default-scheduler", **spec)

    assert moves(plan(web(), HALVES[1], TRAIN)) == {"web": ["gpu-1"]}
    assert moves(plan(web(priority=5), HALVES[1], TRAIN)) == {"older": ["gpu-0"]}


def test_a_job_stays_for_whose_new_pods_volcano_would_evict():
    config = build.scheduler_config("enqueue, allocate, preempt")
    jobs = old("young", rank="mid"), old("older", on="gpu-1", hours=9, rank="low"), old("full", 2, on="gpu-2", hours=50)
    result = plan(jobs, waiting(gpus=8, rank="low"), config=config, nodes=3)
    assert moves(result) == {"older": ["gpu-0"]} and "would evict" in result.spared[0].reason


def test_one_job_moves_to_make_room_for_another():
    pinned = {"tasks": [build.task(gpus=3, annotations={"karpenter.sh/do-not-disrupt": "true"})]}
    jobs = old("a", gpus=4), old("b", gpus=2, on="gpu-1"), old("c", on="gpu-1", **pinned)
    jobs += (old("d", 2, on="gpu-2", tasks=[{**pinned["tasks"][0], "replicas": 2, "minAvailable": 2}]),)
    result = plan(jobs, TRAIN, nodes=3)
    assert (moves(result), result.optimal) == ({"a": ["gpu-1"], "b": ["gpu-2"]}, True)


def test_a_gang_moves_whole_and_its_other_pod_gets_a_place_too():
    result = plan(old("pair", 2, gpus=2, on=["gpu-0", "gpu-1"]), old("big", on="gpu-1", hours=9), TRAIN)
    assert (moves(result), len(result.pods)) == ({"pair": ["gpu-1"]}, 2)


def test_a_job_that_could_take_the_place_of_another_gets_its_nodes_later():
    jobs = old("pair", 2, gpus=2), old("one", gpus=2), old("x", gpus=4, on="gpu-1", hours=99)
    result = plan(jobs, old("y", gpus=6, on="gpu-2", hours=99), TRAIN, nodes=3)
    for place in result.places:
        shares_a_node = [other for other in result.places if other is not place and {*other.nodes} & {*place.nodes}]
        assert len(place.nodes) == 1 or all(other in place.after for other in shares_a_node)
    assert sorted(moves(result)) == ["one", "pair"]


def test_the_queue_of_a_moved_job_keeps_its_share():
    queues = build.queue("a"), build.queue("b", weight=9)
    result = plan(
        queues, old("young", queue="a"), old("older", on="gpu-1", hours=9, queue="b"), waiting(gpus=8, queue="b")
    )
    assert ("queue/a", "guaranteed 4 GPUs") in [(hold.label, hold.state) for hold in result.of_lever("guarantee")]


def test_a_selector_says_which_nodes_are_freed():
    assert moves(plan(HALVES, TRAIN, selector="kubernetes.io/hostname=gpu-1")) == {"older": ["gpu-0"]}


REFUSALS = {
    "needs 8 GPUs, the cluster has 7 GPUs free": [HALVES, old("more", gpus=1), TRAIN],
    "4 GPUs more than the capability of queue q": [
        HALVES,
        build.queue("q", capability=build.amounts(4)),
        waiting(gpus=8, queue="q"),
    ],
    "no jobs can be moved": [young(nodeName="gpu-0"), build.gang("bare", gpus=4, on="gpu-1"), TRAIN],
    "of higher priority": [HALVES, waiting(gpus=8, rank="mid"), waiting("first", gpus=8)],
}


@pytest.mark.parametrize(("said", "objects"), REFUSALS.items(), ids=list(REFUSALS))
def test_a_refusal_says_what_is_missing(said, objects):
    result = plan(objects)
    assert said in str(result.refusal) and result.is_empty


def test_limits_on_the_loss():
    assert "is 4.00 GPU-hours" in plan(HALVES, TRAIN, reach=Reach(max_gpu_hours=1)).refusal
    assert moves(plan(HALVES, TRAIN, reach=Reach(spare=("young",)))) == {"older": ["gpu-0"]}


def test_whole_nodes_that_are_free_count_and_each_more_has_its_cost():
    jobs = (old(f"j{n}", gpus=2, on=f"gpu-{n}", hours=n + 1) for n in range(3))
    nodes = whole(list(jobs), nodes=4)
    assert nodes.plan(1).is_empty and not nodes.plan(1).refusal
    costs = nodes.costs()
    assert [(len(each.freed), each.gpu_hours) for each in costs.plans] == [(2, 2), (3, 6)]
    assert costs.refusal == "4 whole nodes would take 32 GPUs, but only 26 GPUs are free, and moving jobs frees none"


def test_a_diagnosis_can_ask_whether_it_applies():
    for objects, applies in (([HALVES, TRAIN], True), ([HALVES, old("more", gpus=1), TRAIN], False)):
        simulation = Simulation(snapshot(objects, nodes=2))
        (gang,) = (each for each in simulation.gangs.values() if not each.has_started)
        assert bool(moving.find(simulation, gang)) == applies


def least_by_trying_all(nodes, pods, wanted):
    def packs(sizes, free):
        if not sizes:
            return True
        options = {room: at for at, room in enumerate(free) if benchmark.fits(sizes[0], room)}
        return any(
            packs(sizes[1:], [*free[:at], benchmark.changed(room, sizes[0], -1), *free[at + 1 :]])
            for room, at in options.items()
        )

    def loss(moved):
        return sum(pod.size[0] * pod.hours for pod in moved)

    subsets = (moved for size in range(len(pods) + 1) for moved in itertools.combinations(pods, size))
    for moved in sorted(subsets, key=loss):
        free = list(nodes)
        for pod in (pod for pod in pods if not any(pod is each for each in moved)):
            free[pod.node] = benchmark.changed(free[pod.node], pod.size, -1)
        if packs([wanted, *sorted((pod.size for pod in moved), reverse=True)], free):
            return loss(moved)
    return None


@pytest.mark.parametrize("seed", range(30))
def test_no_plan_loses_less(seed):
    rng, nodes, pods, is_whole = random.Random(seed), [(8, 96, 384)] * 4, [], bool(seed % 2)
    for node in range(4):
        sizes = rng.choice([(4,), (5,), (6,), (3, 3), (4, 1), (2, 2, 1), (5, 2), (3, 2)])
        pods += (benchmark.Pod((gpus, rng.choice((4, 16, 32)), 8), node, rng.randint(1, 30)) for gpus in sizes)
    least = least_by_trying_all(nodes, pods, (8, 0, 0) if is_whole else benchmark.WANTED)
    result = benchmark.planned(
        benchmark.snapshot(benchmark.objects(nodes, pods, not is_whole and 1)), 1, whole=is_whole
    )
    assert (None if result.refusal else (result.gpu_hours, result.optimal)) == (least and (pytest.approx(least), True))


@pytest.mark.parametrize("reason", ["ImagePullBackOff", "CrashLoopBackOff"])
def test_a_job_that_fails_to_start_stays_as_it_might_not_run_again(reason):
    objects = list(build.flatten([old("young", on="gpu-0", hours=1)]))
    for pod in (each for each in objects if each["kind"] == "Pod"):
        pod["status"]["containerStatuses"][0]["state"] = {"waiting": {"reason": reason}}
    assert moves(plan(objects, HALVES[1], TRAIN)) == {"older": ["gpu-0"]}

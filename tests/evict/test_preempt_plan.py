"""Whom `preempt` chooses, whom it spares, and which holds it wants."""

import itertools
from collections import Counter, defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.evict.scenes import RANKS, RESTART, collect, running_job
from tests.support import build
from vcctl.analysis.eviction.protection import Rules
from vcctl.analysis.preemption import planner
from vcctl.errors import VcctlError
from vcctl.objects import decoding, kinds
from vcctl.objects.kubernetes.core import BUDGET
from vcctl.objects.kubernetes.owners import AUTOSCALER
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Snapshot
from vcctl.scheduler.simulation import Simulation

CAPACITY = build.scheduler_config(shares="capacity", drop=["overcommit"])
PORT = {"container": {"ports": [{"containerPort": 80, "hostPort": 80}]}}


def old(name, size=1, *, gpus=4, rank="low", hours=1, on="gpu-0", **options):
    running_job(collect(objects := []), name, size, on=on, gpus=gpus, hours=hours, priorityClassName=rank, **options)
    return objects


def waiting(name="train", size=1, *, gpus=4, rank="high", admitted=False, **options):
    job = build.job(name, size, gpus=gpus, priorityClassName=rank, phase="Pending", **options)
    return (
        [job, build.job_members(job, phase="Inqueue")]
        if admitted
        else [job, build.job_members(job, phase="Pending")[0]]
    )


def bare(name, size=1, *, rank="low", **options):
    return build.gang(name, size, priorityClassName=rank, **options)


def snapshot(*objects, config=None, nodes=1):
    found = defaultdict(list, {BUDGET: [], AUTOSCALER: []})
    for each in build.flatten([build.volcano(config), RANKS, build.nodes(nodes), objects]):
        kind = kinds.named(each["apiVersion"], each["kind"])
        found[kind].append(decoding.convert(kind, each))
    return Snapshot(dict(found), now=build.NOW.timestamp())


def plan(*objects, lifted=("no-controller",), reach=planner.DEFAULT_REACH, **cluster):
    return planner.for_target(snapshot(*objects, **cluster), "train", "default", Rules(frozenset(lifted), True), reach)


def pods(result):
    assert not result.refusal and not result.objections, result
    return sorted(pod.name.replace("-worker", "") for pod in result.pods)


def holds(result):
    every = (*result.of_lever("admit", "claim"), *(victim.hold for victim in result.victims if victim.hold))
    return {hold.subject.name.partition("-")[0]: hold.state for hold in every}


CHOICES = {
    "the youngest goes": ([old("a", hours=9), old("b", hours=2), waiting()], ["b-0"]),
    "priority comes before hours": ([old("a", hours=9), old("b", rank="mid"), waiting()], ["a-0"]),
    "hours decide below the top priority that is needed": (
        [old("a", gpus=2, hours=50), old("b", gpus=6, rank="mid"), waiting()],
        ["b-0"],
    ),
    "fewer pods break a tie": ([old("a", 2, gpus=2), old("b"), waiting()], ["b-0"]),
    "a gang goes whole": ([old("a", 4, gpus=2), waiting(gpus=2)], ["a-0", "a-1", "a-2", "a-3"]),
    "core-hours count for work without GPUs": (
        [old("a", gpus=0, cpu=32, hours=5), old("b", gpus=0, cpu=32), waiting(gpus=0, cpu=32)],
        ["b-0"],
    ),
    "a budget is shared by its gangs": (
        [
            [bare(name, gpus=2, on="gpu-0", hours=hours, labels={"tier": "x"}) for name, hours in (("a", 1), ("b", 2))],
            [bare(name, gpus=2, on="gpu-0", hours=hours) for name, hours in (("c", 8), ("d", 9))],
            build.disruption_budget("x", {"tier": "x"}, allowed=1, healthy=2),
            waiting(),
        ],
        ["a-0", "c-0"],
    ),
    "the holder of a host port goes, though there is room": (
        [
            bare("a", gpus=1, on="gpu-0", hours=9, **PORT),
            bare("b", gpus=1, on="gpu-0"),
            bare("train", rank="high", **PORT),
        ],
        ["a-0"],
    ),
}


@pytest.mark.parametrize(("objects", "expected"), CHOICES.values(), ids=list(CHOICES))
def test_the_least_loss(objects, expected):
    assert pods(plan(objects)) == expected


def test_only_the_surplus_goes_where_that_is_enough():
    result = plan(old("a", 4, gpus=2, minimum=2), waiting())
    assert len(pods(result)) == 2 and result.optimal


def test_a_queues_capability_is_freed_within_that_queue():
    queues = build.queue("team", capability=build.amounts(8))
    result = plan(
        queues,
        old("a", queue="team", hours=9),
        old("b", queue="team", hours=5),
        old("c", on="gpu-1"),
        waiting(queue="team"),
        nodes=3,
    )
    assert pods(result) == ["b-0"]


def test_a_namespace_quota_is_freed_within_that_namespace():
    limit = {"requests.nvidia.com/gpu": "4"}
    quota = build.obj("ResourceQuota", "gpus", spec={"hard": limit}, status={"hard": limit, "used": limit})
    result = plan(quota, old("a", hours=9), old("b", namespace="other"), waiting(admitted=False), nodes=2)
    assert (pods(result), holds(result)["train"], result.has_pods) == (["a-0"], "set to Inqueue", False)
    assert holds(result)["a"] == "scaled to 0"


def test_a_hard_topology_is_cleared_within_one_domain():
    def rack(name, *nodes):
        members = [{"type": "Node", "selector": {"exactMatch": {"name": node}}} for node in nodes]
        return build.obj("HyperNode", name, spec={"tier": 1, "members": members})

    running = [
        old(name, gpus=8, on=f"gpu-{n}", hours=h) for n, (name, h) in enumerate(zip("abcd", (1, 9, 2, 3), strict=True))
    ]
    target = bare("train", 2, gpus=8, rank="high", group={"networkTopology": {"mode": "hard", "highestTierAllowed": 1}})
    config = build.scheduler_config(add=["network-topology-aware"])
    result = plan(rack("x", "gpu-0", "gpu-1"), rack("y", "gpu-2", "gpu-3"), running, target, config=config, nodes=4)
    assert (pods(result), result.optimal) == (["c-0", "d-0"], True)


def two_queues(mine, theirs, **other):
    deserved = [
        build.queue("mine", deserved=build.amounts(mine)),
        build.queue("theirs", deserved=build.amounts(theirs), **other),
    ]
    return [deserved, [old(name, gpus=2, queue="theirs", rank="high", hours=n + 1) for n, name in enumerate("abcd")]]


@pytest.mark.parametrize(
    ("queues", "expected"),
    [
        (two_queues(4, 4), ["a-0", "b-0"]),
        (two_queues(4, 6), None),
        (two_queues(2, 0), None),
        (two_queues(4, 0, reclaimable=False), None),
        (two_queues(4, 0, guarantee=build.amounts(cpu=3)), None),
    ],
    ids=["down to its share", "not below it", "not beyond our own", "not reclaimable", "not below any guarantee"],
)
def test_another_queue_gives_back_what_it_borrowed_whatever_the_priorities(queues, expected):
    objects = [queues, waiting(queue="mine", rank="low")]
    result = plan(objects, config=CAPACITY)
    assert (None if result.refusal else pods(result)) == expected
    assert pods(plan(objects, config=CAPACITY, reach=planner.Reach(any_queue=True))) == ["a-0", "b-0"]


def test_under_proportion_a_job_with_no_pods_yet_has_a_share():
    theirs = [old(name, gpus=2, queue="theirs", hours=n + 1) for n, name in enumerate("abcd")]
    assert pods(plan(build.queue("theirs"), theirs, waiting(rank="low"))) == ["a-0", "b-0"]


def test_equal_priority_in_one_queue_takes_a_flag():
    objects = [old("a", gpus=8, rank="high"), waiting()]
    assert "--any-priority" in str(plan(objects).hint)
    assert pods(plan(objects, reach=planner.Reach(any_priority=True))) == ["a-0"]


def task(**options):
    return {"tasks": [build.task(gpus=4, **options)]}


SPARED = {
    "preemptable=false": task(annotations={"volcano.sh/preemptable": "false"}),
    "emptyDir": task(volumes=[{"name": "scratch", "emptyDir": {}}]),
    "fails it permanently": {"policies": RESTART, "maxRetry": 1},
    "ends the job permanently": {"policies": [{"event": "PodEvicted", "action": "TerminateJob"}]},
}


@pytest.mark.parametrize("reason", SPARED)
def test_protected_work_is_spared_with_the_reason(reason):
    result = plan(old("a", **SPARED[reason]), old("b", hours=9), waiting())
    assert pods(result) == ["b-0"]
    assert [(each.target, reason in each.reason) for each in result.spared] == [("job/a", True)]


def test_a_job_that_an_eviction_would_abort_is_aborted_and_resumed_instead():
    result = plan(old("a", gpus=8, policies=[{"event": "PodEvicted", "action": "AbortJob"}]), waiting())
    assert holds(result)["a"] == "aborted"


FIRST = [build.queue("mine", deserved=build.amounts(8)), build.queue("first", priority=5)]
GITOPS = {"annotations": {"argocd.argoproj.io/tracking-id": "x"}}


def test_no_hold_is_used_where_the_gang_wins_without():
    assert holds(plan(old("a", gpus=8, **GITOPS), waiting())) == {"train": "set to Inqueue"}
    assert holds(plan(old("a", gpus=8), waiting(admitted=True))) == {"train": "claimed for preemption"}


def test_neither_victims_nor_a_backlog_that_are_served_first_are_held():
    backlog = [waiting(name, queue="first", admitted=name == "x") for name in ("x", "y")]
    result = plan(FIRST, old("a", gpus=8, queue="first"), backlog, waiting(queue="mine", gpus=8), config=CAPACITY)
    assert (pods(result), holds(result)) == (["a-0"], {"train": "set to Inqueue"})
    assert [hold.label for hold in result.of_lever("reserve")] == ["node/gpu-0"]


def tolerant(size=1, gpus=4, **options):
    return {"tasks": [build.task("worker", size, gpus=gpus, tolerations=[{"operator": "Exists"}], **options)]}


def test_where_a_hold_is_needed_what_would_be_put_back_is_spared():
    result = plan(old("a", **tolerant(), **GITOPS), old("b", hours=9), waiting())
    assert pods(result) == ["b-0"] and "Argo CD" in result.spared[0].reason


def test_held_surplus_is_the_highest_indexes():
    result = plan(old("a", minimum=1, **tolerant(4, 2, minimum=1)), waiting())
    assert (pods(result), holds(result)["a"]) == (["a-2", "a-3"], "scaled down by 2")


def test_a_victim_that_would_take_the_quota_again_is_held():
    team = build.queue("team", capability=build.amounts(8))
    objects = [team, old("a", gpus=8, queue="team", rank="high"), waiting(queue="team")]
    assert holds(plan(objects, nodes=2, reach=planner.Reach(any_priority=True)))["a"] == "scaled to 0"
    assert "a" not in holds(plan(team, old("a", gpus=8, queue="team"), waiting(queue="team"), nodes=2))


def test_room_that_work_of_higher_priority_waits_for_takes_a_flag():
    objects = old("a", gpus=8), waiting("vip", gpus=8, admitted=True), waiting(gpus=8, rank="mid", admitted=True)
    assert "would go to job/vip" in plan(objects).refusal
    assert pods(plan(objects, reach=planner.Reach(any_priority=True))) == ["a-0"]


def test_a_queue_above_its_share_gives_up_no_more_than_the_job_needs():
    running = [old(name, gpus=2, hours=n + 1) for n, name in enumerate("abcd")]
    result = plan(running, build.queue("other"), waiting("x", gpus=8, queue="other", admitted=True), waiting(gpus=2))
    assert (pods(result), [hold.state for hold in result.of_lever("guarantee")]) == (["a-0"], ["guaranteed 8 GPUs"])


def test_with_any_priority_the_loss_alone_decides():
    objects = old("a", hours=300), old("b", rank="high"), waiting()
    assert (pods(plan(objects)), pods(plan(objects, reach=planner.Reach(any_priority=True)))) == (["a-0"], ["b-0"])


def test_a_bound_on_the_loss_moves_to_a_higher_priority_or_says_how_far_off_it_is():
    objects = old("a", hours=300), old("b", rank="mid", hours=2), waiting()
    assert pods(plan(objects, reach=planner.Reach(max_gpu_hours=10))) == ["b-0"]
    assert "is 8.00 GPU-hours, which is 3.00 more" in plan(objects, reach=planner.Reach(max_gpu_hours=5)).refusal


@pytest.mark.parametrize("name", ["a", "job/a", "pod/a-worker-0", "namespace/team", "tier=gold"])
def test_what_is_named_is_spared(name):
    objects = old("a", namespace="team", labels={"tier": "gold"}), old("b", hours=9), waiting()
    result = plan(objects, reach=planner.Reach(spare=(name,)))
    assert (pods(result), [each.target for each in result.spared]) == (["b-0"], ["job/a"])


@pytest.mark.parametrize("name", ["job/aa", "queue/", "tier=glod", ""])
def test_a_name_that_spares_nothing_is_an_error(name):
    with pytest.raises(VcctlError, match="spare"):
        plan(old("a", gpus=8), waiting(), reach=planner.Reach(spare=(name,)))


def test_a_refusal_says_how_much_is_missing():
    objects = old("a", gpus=3, rank="high"), old("b", gpus=5), waiting(size=2, gpus=8)
    assert "The nodes lack 3 GPUs, for 1 of its 2 pods." in plan(objects, nodes=2).hint
    team = build.queue("team", capability=build.amounts(8))
    hint = plan(team, old("a", gpus=6, rank="high", queue="team"), waiting(queue="team"), nodes=2).hint
    assert "It needs 2 GPUs more than the capability of queue team allows." in hint


def test_any_queue_finds_the_plan_in_which_the_victims_queue_gives_up_its_share():
    objects = build.queue("theirs"), old("a", gpus=8, queue="theirs"), waiting(gpus=8)
    assert "--any-queue" in str(plan(objects).hint)
    assert pods(plan(objects, reach=planner.Reach(any_queue=True))) == ["a-0"]


def test_through_the_command_line(offline, saved):
    def preempt(*objects, code):
        file = saved(build.volcano(), RANKS, build.nodes(1), objects)
        return offline("preempt", "job/train", "--dry-run", "--from", file, "-n", "default", "-o", "json", code=code)

    found = preempt(old("a", gpus=8, hours=2), waiting(), code=0).json
    assert (found["gpuHours"], found["optimal"], found["victims"][0]["pods"]) == (16, True, ["a-worker-0"])
    assert "starts by itself" in preempt(old("a"), waiting(), code=0).json["notes"][0]
    hopeless = preempt(old("a", gpus=8), waiting(gpus=9), code=3)
    assert "even if all other jobs ended" in hopeless.stderr and hopeless.json["victims"] == []
    unmodelled = saved(
        build.volcano(build.scheduler_config(add=["usage"])), RANKS, build.nodes(1), old("a", gpus=8), waiting()
    )
    assert (
        "usage plugin" in offline("preempt", "train", "--dry-run", "--from", unmodelled, "-n", "default", code=3).stderr
    )


GANGS = st.lists(
    st.tuples(
        st.lists(st.integers(0, 2), min_size=1, max_size=3),
        st.integers(1, 3),
        st.sampled_from([2, 3, 4]),
        st.sampled_from(["low", "low", "mid", "high"]),
        st.integers(1, 9),
    ),
    min_size=5,
    max_size=9,
)


@settings(max_examples=80)
@given(GANGS, st.integers(1, 2), st.sampled_from([4, 6, 8]))
def test_a_plan_makes_room_breaks_no_gang_and_loses_least(gangs, size, gpus):
    free, objects, running = Counter(dict.fromkeys(range(3), 8)), [], []
    for number, (places, minimum, each, rank, hours) in enumerate(gangs):
        if all(free[place] >= each * places.count(place) for place in places):
            free.subtract(places * each)
            on, minimum = [f"gpu-{place}" for place in places], min(minimum, len(places))
            objects.append(bare(f"g{number}", len(on), minimum=minimum, on=on, gpus=each, rank=rank, hours=hours))
            running.append((f"g{number}", places, minimum, each, rank, hours))
    world = snapshot(objects, bare("train", size, gpus=gpus, rank="high"), nodes=3)
    result = planner.for_target(world, "podgroup/train", "default", Rules(frozenset({"no-controller"}), True))

    def ways(name, places, minimum, each, rank, hours):
        counts = {len(places), *range(len(places) - minimum + 1)} if rank != "high" else {0}
        subsets = (subset for count in counts for subset in itertools.combinations(range(len(places)), count))
        return [[(f"{name}-{i}", places[i], each, rank == "mid", each * hours) for i in subset] for subset in subsets]

    losses = {}
    for parts in itertools.product(*(ways(*gang) for gang in running)):
        taken = [pod for part in parts for pod in part]
        if sum((free[n] + sum(pod[2] for pod in taken if pod[1] == n)) // gpus for n in range(3)) >= size:
            loss = any(pod[3] for pod in taken), sum(pod[4] for pod in taken), len(taken)
            losses[tuple(sorted(pod[0] for pod in taken))] = loss
    assert bool(result.refusal) == (not losses)
    if losses:
        assert losses[tuple(pods(result))] == min(losses.values())
        emptied = [
            (planner.PODGROUP, g)
            for v in result.victims
            for g in v.work.groups.values()
            if len(v.pods) == len(v.work.pods)
        ]
        after = Simulation(world.edited(drop=[*((POD, pod) for pod in result.pods), *emptied]))
        after.settle()
        assert after.gangs["default", "train"].has_started


def test_planning_leaves_the_session_as_it_was():
    def state():
        tasks = [(task.pod.name, task.state, task.node) for gang in simulation.gangs.values() for task in gang.tasks]
        books = [
            +Counter(b) for a in simulation.queues.queue_states.values() for b in (a.allocated, a.requested, a.reserved)
        ]
        return (
            tasks,
            books,
            [(g.phase, g.queue_state) for g in simulation.gangs.values()],
            simulation.node_table.future.tolist(),
        )

    objects = FIRST, old("a", 2, queue="first"), waiting("x", queue="first"), waiting(queue="mine", gpus=8)
    simulation = Simulation(snapshot(objects, config=CAPACITY))
    before = state()
    (gang,) = (gang for gang in simulation.gangs.values() if gang.queue == "mine")
    assert len(planner.find(simulation, gang).holds) == 2
    assert state() == before


@pytest.mark.parametrize(
    ("kind", "spec", "labels"),
    [
        ("batch/v1/Job", {"backoffLimit": 0}, {}),
        ("kubeflow.org/v1/PyTorchJob", {}, {}),
        ("ray.io/v1/RayCluster", {}, {"ray.io/node-type": "head"}),
    ],
)
def test_a_job_that_an_eviction_could_fail_is_suspended_instead(kind, spec, labels):
    owner = build.obj(kind.rpartition("/")[2], "a", apiVersion=kind.rpartition("/")[0], spec=spec)
    result = plan(owner, bare("a", 2, gpus=4, on="gpu-0", owner=owner, labels=labels), waiting())
    assert (pods(result), holds(result)["a"]) == (["a-0", "a-1"], "suspended")


def apart(app, key):
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}
    return {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def zoned(*zones):
    return [build.node(f"gpu-{number}", labels={"zone": zone}) for number, zone in enumerate(zones)]


def test_anti_affinity_is_solved_exactly_across_a_zone():
    shunned = [
        bare(name, on=f"gpu-{n}", hours=h, labels={"app": "db"})
        for n, (name, h) in enumerate({"a": 2, "b": 2, "c": 3}.items())
    ]
    result = plan(zoned("x", "x", "y"), shunned, bare("train", rank="high", **apart("db", "zone")), nodes=0)
    assert (pods(result), result.optimal) == (["c-0"], True)


def test_what_the_solver_cannot_express_is_found_by_trial_and_not_called_optimal():
    running = [bare(name, gpus=8, on=f"gpu-{n}", hours=n + 1) for n, name in enumerate("abc")]
    result = plan(
        zoned("x", "x", "y"), running, bare("train", 2, gpus=8, rank="high", **apart("train", "zone")), nodes=0
    )
    assert (pods(result), result.optimal) == (["a-0", "c-0"], False)


def test_nothing_is_evicted_on_an_assumed_configuration(offline, saved):
    ranks = build.priority_class("low", 1), build.priority_class("high", 9)
    old, new = (
        build.gang("old", gpus=8, on="gpu-0", priorityClassName="low"),
        build.gang("new", priorityClassName="high"),
    )
    words = "preempt", "new", "--dry-run", "--force", "--from", saved(build.nodes(1), build.queue(), ranks, old, new)
    assert "configuration in force is not known" in offline(*words, code=3).stderr
    assert [victim["pods"] for victim in offline.json(*words, "--allow-unmodelled")["victims"]] == [["old-0"]]
    offline(*words, "--allow-unchecked", code=3)

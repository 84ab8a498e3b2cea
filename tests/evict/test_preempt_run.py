"""Carrying out a preemption. Where no scheduler runs, the target is never placed unless the test binds it."""

import signal
import threading

import pytest

from tests.evict.scenes import HOLD, RANKS, RESTART, held, leaving, running_job
from tests.support import build
from tests.support.programs import eventually

CAPACITY = build.scheduler_config(shares="capacity", drop=["overcommit"])
QUEUES = [build.queue("mine", deserved=build.amounts(16)), build.queue("first", priority=5)]
PREEMPT = ("preempt", "podgroup/train", "--yes")
CHANGES = "/(jobs|podgroups|pods|nodes|queues)/"
WAITING = "Waiting for the victims"


@pytest.fixture
def contest(cluster):
    """It takes every kind of step: a taint, an admission, a toleration, a guarantee, a mark and a held victim."""
    cluster.create(build.volcano(), build.queue("mine"), RANKS, build.nodes(1))
    task = build.task(gpus=8, tolerations=[{"operator": "Exists"}])
    running_job(cluster.create, "old", tasks=[task], queue="mine", namespace="other", priorityClassName="low")
    cluster.create(build.gang("train", gpus=8, queue="mine", priorityClassName="high"))

    def state():
        items = [item for kind in ("Job", "PodGroup", "Pod", "Node", "Queue") for item in cluster.items(kind)]
        marks = [item["metadata"].get(field) or {} for item in items for field in ("annotations", "labels")]
        return marks, [(item["spec"] | {"tolerations": None}, item.get("status")) for item in items]

    before = state()
    return lambda: state() == before


def place(cluster, pod="train-0", node="gpu-0"):
    binding = {"metadata": {"name": pod}, "target": {"kind": "Node", "name": node}}
    cluster.must("POST", cluster.path("Pod", pod) + "/binding", binding)


def test_a_victim_is_told_first_and_everything_is_given_back_once_the_target_is_bound(cluster, contest, proxy, vcctl):
    command = vcctl.start(*PREEMPT, "--reason", "deadline", "-o", "json")
    command.expect(WAITING)
    (taint,) = cluster.get("Node", "gpu-0")["spec"]["taints"]
    assert taint | {"operator": "Equal"} in cluster.get("Pod", "train-0")["spec"]["tolerations"]
    queue = cluster.get("Queue", "mine")["spec"]
    assert queue["guarantee"]["resource"] == queue["deserved"] == {build.GPU: "8"}
    (condition,) = [c for c in cluster.get("Pod", "old-worker-0", "other")["status"]["conditions"] if "reason" in c]
    assert condition["type"] == "DisruptionTarget"
    assert condition["message"].endswith("to start work in queue mine: deadline")
    assert {event["message"] for event in cluster.items("Event")} == {condition["message"]}
    assert "train" not in cluster.get("Job", "old", "other")["metadata"]["annotations"][HOLD]
    real = [request.path for request in proxy.writes if not request.query]
    firsts = [[word in path for path in real].index(True) for word in ("/nodes/", "/train-0", "/events", "/jobs/old")]
    assert firsts == sorted(firsts) and ["/queues/" in path for path in real].index(True) < firsts[2]
    cluster.delete("Pod", "old-worker-0", "other")
    place(cluster)
    result = command.wait()
    assert (result.code, result.json["started"], result.json["victims"][0]["outcome"]) == (0, True, "evicted")
    assert held(cluster) == [] and [job["spec"]["minAvailable"] for job in cluster.items("Job")] == [1]
    assert "taints" not in cluster.get("Node", "gpu-0")["spec"]


def test_a_short_outage_does_not_waste_the_evictions(cluster, contest, proxy, vcctl):
    command = vcctl.start(*PREEMPT)
    command.expect(WAITING)
    outage = proxy.fail(503, "/podgroups/train$", method="GET", times=10)
    eventually(lambda: outage.hits == 10 or command.process.poll() is not None)
    cluster.delete("Pod", "old-worker-0", "other")
    place(cluster)
    assert (command.wait().code, held(cluster)) == (0, [])


def test_a_short_outage_during_the_evictions_is_outlasted(cluster, proxy, vcctl):
    cluster.create(build.volcano(), RANKS, build.nodes(1), build.gang("train", gpus=8, priorityClassName="high"))
    running_job(cluster.create, "old", 2, gpus=4, priorityClassName="low")
    outage = []
    proxy.on(lambda _: outage.append(proxy.fail(503, "/pods/old-worker-1$", method="GET", times=6)), "/events")
    command = vcctl.start(*PREEMPT)
    command.expect(WAITING)
    assert (outage[0].hits, leaving(cluster)) == (6, ["old-worker-0", "old-worker-1"])
    place(cluster)
    assert (command.wait().code, held(cluster)) == (0, [])


@pytest.mark.parametrize("resource", ["nodes", "queues", "pods", "podgroups"])
def test_without_the_right_to_reserve_nothing_is_evicted(contest, proxy, vcctl, resource):
    proxy.fail(403, f"/{resource}/", method="PATCH", times=None)
    assert "cannot be reserved" in vcctl(*PREEMPT, code=3).stderr
    assert contest() and not [each for each in proxy.seen("/jobs/old") if each.method == "PATCH" and not each.query]


def test_who_takes_the_reserved_room_is_named_at_once(cluster, contest, vcctl):
    command = vcctl.start(*PREEMPT)
    command.expect(WAITING)
    cluster.delete("Pod", "old-worker-0", "other")
    cluster.create(build.pod("intruder", node="gpu-0"))
    result = command.wait(30)
    assert result.code == 4 and "pod/intruder (default) took resources on gpu-0" in result.stderr
    assert held(cluster) == []


def test_room_that_is_lost_before_the_evictions_is_planned_again(cluster, proxy, vcctl):
    cluster.create(build.volcano(), RANKS, build.nodes(2), build.gang("train", gpus=8, priorityClassName="high"))
    for name, node, hours in (("young", "gpu-0", 1), ("old", "gpu-1", 9)):
        running_job(cluster.create, name, 1, gpus=4, on=node, hours=hours, priorityClassName="low")
    proxy.on(lambda _: cluster.create(build.pod("intruder", node="gpu-0")), "/nodes/gpu-0", method="PATCH")
    command = vcctl.start(*PREEMPT)
    command.expect(WAITING)
    assert "Planning again" in command.stderr and leaving(cluster) == ["old-worker-0"]
    assert held(cluster, "Node") == ["gpu-1"]


def test_a_share_that_other_work_of_the_queue_uses_up_is_secured_again(cluster, contest, vcctl):
    cluster.create(build.node("small", gpus=4), build.queue("rival"))
    cluster.create(build.gang("greedy", gpus=8, queue="rival", nodeSelector={"no": "node"}))
    command = vcctl.start(*PREEMPT)
    command.expect(WAITING)
    running_job(cluster.create, "peer", 1, gpus=2, on="small", queue="mine")
    eventually(lambda: cluster.get("Queue", "mine")["spec"]["guarantee"]["resource"] == {build.GPU: "10"})
    assert command.signal().code == 130 and not {"guarantee", "deserved"} & cluster.get("Queue", "mine")["spec"].keys()


def test_a_time_out_undoes_everything(contest, vcctl):
    assert "was not placed within" in vcctl(*PREEMPT, "--timeout", "300ms", code=4).stderr
    assert contest()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_undoes_everything(contest, vcctl, number):
    command = vcctl.start(*PREEMPT)
    command.expect(WAITING)
    assert not contest()
    assert command.signal(number).code == 130
    assert contest()


def test_a_reverted_hold_stops_the_run_and_the_persons_value_stays(cluster, contest, vcctl):
    tasks = cluster.get("Job", "old", "other")["spec"]["tasks"]
    command = vcctl.start(*PREEMPT)
    command.expect(WAITING)
    cluster.patch("Job", "old", {"spec": {"tasks": [tasks[0] | {"replicas": 3}]}}, "other")
    result = command.wait()
    assert result.code == 4 and "job/old (other) is no longer scaled to 0" in result.stderr
    assert [job["spec"]["tasks"][0]["replicas"] for job in cluster.items("Job")] == [3] and held(cluster) == []


def steps(proxy, vcctl):
    """The number of each write that changes a job, podgroup or pod, in a run that times out at once."""
    vcctl(*PREEMPT, "--timeout", "0s", code=4)
    count = sum(request.method != "GET" for request in proxy.seen(CHANGES))
    assert count >= 13
    for number in range(1, count + 1):
        proxy.clear()
        yield number


def test_after_kill_9_at_any_step_release_restores_everything(contest, proxy, vcctl):
    for step in steps(proxy, vcctl):
        command = vcctl.start(*PREEMPT, "--timeout", "0s")
        proxy.on(lambda _, process=command.process: process.kill(), CHANGES, method="WRITE", nth=step, after=True)
        assert command.wait().code == -signal.SIGKILL
        vcctl("release", "--stale-after", "0s", code=0)
        assert contest(), f"step {step}"


@pytest.mark.parametrize("fault", ["error", "lost reply", "ctrl-c"])
def test_a_fault_at_any_step_leaves_nothing_behind(contest, proxy, vcctl, fault):
    for step in steps(proxy, vcctl):
        command, when = vcctl.start(*PREEMPT, "--timeout", "0s"), {"method": "WRITE", "nth": step}
        if fault == "ctrl-c":
            struck = proxy.on(lambda _, process=command.process: process.send_signal(signal.SIGINT), CHANGES, **when)
        else:
            struck = proxy.fail(500, CHANGES, **when) if fault == "error" else proxy.drop(CHANGES, after=True, **when)
        assert command.wait().code in (1, 4, 130) and struck.hits
        assert contest(), f"step {step}"


def test_a_victim_that_stays_is_not_left_on_record_as_evicted(contest, proxy, vcctl):
    proxy.fail(403, "/jobs/old$", method="PATCH")
    assert "Nothing was evicted" in vcctl(*PREEMPT, code=1).stderr
    assert contest() and vcctl.json("diagnose", "evicted", "job/old", "-n", "other")["items"] == []


def test_release_leaves_a_running_command_alone_and_then_cleans_up_after_it(contest, vcctl):
    command = vcctl.start(*PREEMPT)
    command.expect(WAITING)
    assert {each["outcome"] for each in vcctl.json("release")["items"]} == {"left"}
    assert "already set to Inqueue" in vcctl(*PREEMPT, code=3).stderr
    command.signal(signal.SIGKILL)
    assert {each["outcome"] for each in vcctl.json("release", "--stale-after", "1s")["items"]} == {"released"}
    assert contest()


def test_two_at_once_for_one_target_make_room_once(cluster, contest, proxy, vcctl):
    both_planned = threading.Barrier(2, timeout=60)
    proxy.on(lambda _: both_planned.wait(), "selfsubjectreviews", times=2)
    commands = [vcctl.start(*PREEMPT, "--timeout", "60s") for _ in range(2)]
    (loser,) = eventually(lambda: [command for command in commands if command.process.poll() is not None])
    assert loser.wait().code == 3
    (winner,) = set(commands) - {loser}
    winner.expect(WAITING)
    assert held(cluster) == ["gpu-0", "mine", "old", "old-worker-0", "train"]
    assert winner.signal().code == 130 and contest()


def test_two_targets_that_plan_on_one_victim(cluster, proxy, vcctl):
    cluster.create(build.volcano(), RANKS, build.nodes(1))
    running_job(cluster.create, "old", 2, gpus=4, priorityClassName="low")
    cluster.create(build.gang(name, gpus=8, priorityClassName="high") for name in ("train", "second"))
    both_planned = threading.Barrier(2, timeout=60)
    proxy.on(lambda _: both_planned.wait(), "selfsubjectreviews", times=2)
    commands = [vcctl.start("preempt", f"podgroup/{name}", "--yes", "--timeout", "2s") for name in ("train", "second")]
    assert sorted(command.wait().code for command in commands) == [3, 4]
    assert sum("dryRun" not in request.json["deleteOptions"] for request in proxy.seen("/eviction")) == 2
    assert (leaving(cluster), held(cluster)) == (["old-worker-0", "old-worker-1"], [])


def test_a_cluster_that_changes_during_the_prompt_is_planned_again(cluster, contest, proxy, vcctl):
    command = vcctl.start("preempt", "podgroup/train", terminal=True)
    command.expect("[y/N]")
    cluster.create(build.nodes(3)[1:])
    command.type("y\n")
    result = command.wait()
    assert result.code == 0 and "starts by itself" in result.plain and not proxy.writes


def olds(queue="default", **options):
    return [build.job(f"old-{n}", 2, gpus=2, queue=queue, priorityClassName="low", **options) for n in range(2)]


ABORT = [{"event": "PodEvicted", "action": "AbortJob"}]
RESTART_TASK = [{"event": "PodEvicted", "action": "RestartTask"}]
RACES = {
    "a backlog": (None, olds(), [build.job("next", gpus=2, priorityClassName="low")], "default", 0),
    "served first": (CAPACITY, olds("first"), [build.job("next", gpus=2, queue="first")], "mine", 0),
    "restarts": (None, olds(policies=RESTART), [], "default", 1),
    "restarts of a task": (None, olds(policies=RESTART_TASK, maxRetry=2), [], "default", 1),
    "aborts": (None, olds(policies=ABORT), [], "default", 1),
}


@pytest.mark.parametrize(("config", "running", "backlog", "queue", "retries"), RACES.values(), ids=list(RACES))
def test_under_volcano_the_room_goes_to_the_target_and_the_victims_return(
    cluster, kubelet, volcano, vcctl, config, running, backlog, queue, retries
):
    def statuses():
        return {job["metadata"]["name"]: job.get("status", {}) for job in cluster.items("Job")}

    volcano.start(config)
    cluster.create(RANKS, QUEUES, build.nodes(1), running)
    eventually(lambda: all(status.get("running") == 2 for status in statuses().values()))
    cluster.create(build.job("train", gpus=8, queue=queue, priorityClassName="high"), backlog)
    volcano.settle()
    kubelet.linger["old-1"] = 1.5
    specs = [job["spec"] for job in cluster.items("Job")]
    plan = vcctl.json("preempt", "job/train", "--yes", "--timeout", "60s")
    assert cluster.get("Pod", "train-worker-0")["spec"]["nodeName"] == "gpu-0"
    assert [victim["retries"] for victim in plan["victims"]] == [retries] * 2
    assert [job["spec"] for job in cluster.items("Job")] == specs
    assert vcctl.json("diagnose", "evicted", "job/old-0")["items"][0]["beneficiary"] == "job/train"
    cluster.create(build.nodes(3)[1:])
    eventually(
        lambda: all(
            status.get("state", {}).get("phase") == "Running" and status.get("running")
            for status in statuses().values()
        )
    )
    assert statuses()["old-0"].get("retryCount", 0) == retries


def test_where_volcano_preempts_too_nothing_goes_beyond_the_plan(cluster, kubelet, volcano, proxy, vcctl):
    volcano.start(build.scheduler_config("enqueue, allocate, preempt, backfill"))
    jobs = [build.job(name, size, gpus=4 // size, priorityClassName="low") for name, size in (("a", 1), ("b", 2))]
    cluster.create(RANKS, build.nodes(1), jobs)
    eventually(lambda: [pod["status"]["phase"] for pod in cluster.items("Pod")] == ["Running"] * 3)
    cluster.create(build.job("train", gpus=4, priorityClassName="high"))
    volcano.settle()
    kubelet.linger[""] = 1
    (victim,) = vcctl.json("preempt", "job/train", "--yes", "--timeout", "60s")["victims"]
    assert sorted(kubelet.removed) == victim["pods"]
    admissions = [n for n, write in enumerate(proxy.writes) if b'"phase":"Inqueue"' in write.body]
    assert admissions[0] > max(n for n, write in enumerate(proxy.writes) if write.path.endswith("/eviction"))


def test_a_deployment_gives_up_just_the_pods_that_were_chosen(cluster, volcano, vcctl):
    def placed():
        return {pod["metadata"]["name"] for pod in cluster.items("Pod") if pod["status"]["phase"] == "Running"}

    volcano.start(CAPACITY)
    for name in cluster.names("Deployment"):  # their controller would report them as down
        cluster.delete("Deployment", name, "volcano-system")
    cluster.start_controllers("deployment", "replicaset")
    marks = {"labels": {"app": "web"}, "annotations": {"scheduling.volcano.sh/queue-name": "first"}}
    template = {"metadata": marks, "spec": build.pod_spec(gpus=2, restartPolicy="Always")}
    spec = {"replicas": 4, "selector": {"matchLabels": {"app": "web"}}, "template": template}
    cluster.create(QUEUES, build.nodes(1), build.obj("Deployment", "web", spec=spec))
    before = eventually(lambda: len(placed()) == 4 and placed())
    cluster.create(build.job("train", gpus=4, queue="mine"))
    volcano.settle()
    plan = vcctl.json("preempt", "job/train", "--yes", "--timeout", "60s")
    assert len(plan["victims"][0]["pods"]) == 2
    eventually(lambda: placed() == before - set(plan["victims"][0]["pods"]) | {"train-worker-0"})
    assert cluster.get("Deployment", "web")["spec"]["replicas"] == 4

"""Carrying out `reserve` and `defrag`. Where no scheduler runs, nothing is placed unless the test binds it."""

import signal

import pytest

from tests.evict.scenes import RANKS, RESTART, held, leaving, running_job
from tests.evict.test_preempt_run import ABORT, CAPACITY, place
from tests.recover.scenes import outcomes, running, told
from tests.support import build
from tests.support.programs import eventually

RESERVE, DEFRAG = ("reserve", "podgroup/train", "--yes"), ("defrag", "podgroup/train", "--yes")


def taints(cluster):
    return {n["metadata"]["name"]: n["spec"]["taints"] for n in cluster.items("Node") if n["spec"].get("taints")}


def is_clean(cluster):
    return not held(cluster) and not taints(cluster)


@pytest.fixture
def full(cluster):
    cluster.create(build.volcano(), RANKS, build.queue("mine"), build.nodes(1))
    running_job(cluster.create, "old", 1, gpus=4, queue="mine")
    cluster.create(build.gang("train", gpus=8, queue="mine", priorityClassName="mid"))


@pytest.fixture
def halves(cluster):
    cluster.create(build.volcano(), RANKS, build.nodes(2), build.gang("train", gpus=8))
    running_job(cluster.create, "young", 1, gpus=4, hours=1)
    running_job(cluster.create, "older", 1, gpus=4, on="gpu-1", hours=9)


def test_a_reservation_takes_the_share_only_once_the_node_is_free(cluster, full, vcctl):
    command = vcctl.start(*RESERVE, "-o", "json")
    command.expect("Waiting for job/old to end")
    assert list(taints(cluster)) == ["gpu-0"] and "guarantee" not in cluster.get("Queue", "mine")["spec"]
    cluster.delete("Job", "old")
    cluster.delete("Pod", "old-worker-0")
    eventually(lambda: "guarantee" in cluster.get("Queue", "mine")["spec"])
    place(cluster)
    result = command.wait()
    assert (result.code, result.json["started"], result.json["victims"], is_clean(cluster)) == (0, True, [], True)


def test_a_reservation_that_times_out_exits_3_and_names_who_still_runs(cluster, full, vcctl):
    assert "job/old did not end" in vcctl(*RESERVE, "--timeout", "2s", code=3).stderr
    assert is_clean(cluster) and not leaving(cluster)
    assert cluster.get("PodGroup", "train")["status"]["phase"] == "Pending"


def test_a_reservation_gives_way_to_a_job_of_higher_priority(cluster, full, vcctl):
    command = vcctl.start(*RESERVE)
    command.expect("Waiting for job/old to end")
    cluster.create(build.gang("urgent", gpus=2, priorityClassName="high", phase="Inqueue"))
    result = command.wait()
    assert result.code == 3 and "would delay podgroup/urgent" in result.stderr and is_clean(cluster)


@pytest.mark.parametrize(("scene", "line"), [("full", RESERVE), ("halves", DEFRAG)], ids=["reserve", "defrag"])
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["interrupt", "crash"])
def test_nothing_is_left_behind(cluster, vcctl, request, scene, line, how):
    request.getfixturevalue(scene)
    command = vcctl.start(*line)
    command.expect("Waiting for")
    command.signal(how)
    if how == signal.SIGKILL:
        assert taints(cluster) and vcctl("diagnose", "cluster").stdout.count("has no record") == 0
        vcctl("release", "--yes", "--stale-after", "0s", code=0)
    assert is_clean(cluster)


def test_each_pod_tolerates_only_its_own_node_and_the_command_waits_until_it_runs(cluster, halves, vcctl):
    def tolerated(name):
        values = {each.get("value") for each in cluster.get("Pod", name)["spec"].get("tolerations", [])}
        return [node for node, (taint,) in taints(cluster).items() if taint["value"] in values]

    command = vcctl.start(*DEFRAG, "-o", "json")
    command.expect("Waiting for the victims")
    cluster.delete("Pod", "young-worker-0")
    cluster.create(build.job_members(cluster.get("Job", "young"))[1])
    assert (eventually(lambda: tolerated("young-worker-0")), tolerated("train-0")) == (["gpu-1"], ["gpu-0"])
    place(cluster)
    place(cluster, "young-worker-0", "gpu-1")
    command.expect("Waiting for the new pods of job/young")
    assert is_clean(cluster) and command.process.poll() is None
    cluster.patch("Pod", "young-worker-0", {"status": {"phase": "Running"}})
    result = command.wait()
    moved = {"target": "job/young", "namespace": "default", "nodes": ["gpu-1"], "running": True}
    assert (result.code, result.json["moved"]) == (0, [moved])


def test_a_moved_job_that_gets_no_node_makes_the_exit_code_4(cluster, halves, vcctl):
    command = vcctl.start(*DEFRAG, "--timeout", "6s")
    command.expect("Waiting for the victims")
    cluster.delete("Pod", "young-worker-0")
    place(cluster)
    result = command.wait()
    assert result.code == 4 and "job/young (default) was not placed again" in result.stderr and is_clean(cluster)


def test_nothing_moves_once_its_place_is_taken(cluster, halves, proxy, vcctl):
    proxy.on(lambda _: cluster.create(build.pod("intruder", node="gpu-1")), "/nodes/gpu-1", method="PATCH")
    assert "pod/intruder (default) took resources on gpu-1" in vcctl(*DEFRAG, code=3).stderr
    assert not leaving(cluster) and is_clean(cluster)


def test_with_no_argument_defrag_writes_nothing(halves, proxy, vcctl):
    (item,) = vcctl.json("defrag")["items"]
    assert (item["count"], item["freeNodes"], proxy.writes) == (1, ["gpu-0"], [])
    assert item["gpuHours"] == pytest.approx(4 * build.hours_since(1), abs=0.3)


def settle_on(cluster, volcano, *jobs):
    """Each job is given with the nodes that it is to run on."""
    for job, nodes in jobs:
        for node in cluster.names("Node"):
            cluster.patch("Node", node, {"spec": {"unschedulable": node not in nodes}})
        cluster.create(job)
        eventually(lambda job=job: running(cluster, job["metadata"]["name"]) == job["spec"]["minAvailable"])
    for node in cluster.names("Node"):
        cluster.patch("Node", node, {"spec": {"unschedulable": False}})


def keeper(name, gpus):
    return build.job(name, tasks=[build.task(gpus=gpus, annotations={"karpenter.sh/do-not-disrupt": "true"})])


def nodes_of(cluster, name):
    return sorted(pod["spec"].get("nodeName") for pod in cluster.items("Pod", labelSelector=f"app={name}"))


@pytest.mark.parametrize("policies", [[], RESTART, ABORT], ids=["re-created", "restarted", "aborted"])
def test_under_volcano_a_gang_and_a_job_move_past_a_backlog(cluster, kubelet, volcano, vcctl, policies):
    volcano.start()
    cluster.create(RANKS, build.nodes(3))
    pair, one = build.job("pair", 2, gpus=2, policies=policies), build.job("one", gpus=2)
    settle_on(
        cluster, volcano, (pair, ["gpu-0"]), (one, ["gpu-0"]), (keeper("x", 4), ["gpu-1"]), (keeper("y", 6), ["gpu-2"])
    )
    cluster.create(build.job("train", gpus=8), build.job("next", gpus=5))
    volcano.settle()
    kubelet.linger["one"] = 1.5
    specs = [job["spec"] for job in cluster.items("Job")]
    result = vcctl.json("defrag", "job/train", "--yes", "--timeout", "90s")
    assert [each["running"] for each in result["moved"]] == [True, True]
    assert nodes_of(cluster, "train") == ["gpu-0"]
    assert sorted(nodes_of(cluster, "pair") + nodes_of(cluster, "one")) == ["gpu-1", "gpu-1", "gpu-2"]
    assert [job["spec"] for job in cluster.items("Job")] == specs and is_clean(cluster)


def test_under_volcano_a_deployment_moves_to_free_a_node(cluster, volcano, vcctl):
    volcano.start(CAPACITY)
    for name in cluster.names("Deployment"):  # their controller would report them as down
        cluster.delete("Deployment", name, "volcano-system")
    cluster.start_controllers("deployment", "replicaset")
    cluster.create(build.nodes(2))
    settle_on(cluster, volcano, (keeper("x", 5), ["gpu-1"]))
    cluster.patch("Node", "gpu-1", {"spec": {"unschedulable": True}})
    template = {"metadata": {"labels": {"app": "web"}}, "spec": build.pod_spec(restartPolicy="Always")}
    spec = {"replicas": 2, "selector": {"matchLabels": {"app": "web"}}, "template": template}
    cluster.create(build.obj("Deployment", "web", spec=spec))
    eventually(lambda: [p["status"]["phase"] for p in cluster.items("Pod")] == ["Running"] * 3)
    cluster.patch("Node", "gpu-1", {"spec": {"unschedulable": False}})
    assert vcctl.json("defrag", "--free-nodes", "1", "--yes", "--timeout", "60s")["freeNodes"] == ["gpu-0"]
    assert nodes_of(cluster, "web") == ["gpu-1"] * 2 and is_clean(cluster)


def test_under_volcano_recover_moves_jobs_after_a_reservation_has_not_helped(cluster, volcano, vcctl, tmp_path):
    volcano.start()
    cluster.create(RANKS, build.nodes(2))
    settle_on(cluster, volcano, (build.job("one", gpus=4), ["gpu-0"]), (keeper("x", 4), ["gpu-1"]))
    cluster.create(build.job("train", gpus=8, priorityClassName="high"))
    volcano.settle()
    rule = "{match: {priorityClasses: [high]}, allow: [reserve, defrag], maxReserveTime: 3s}"
    (tmp_path / "p.yaml").write_text(f"version: 1\nafter: 0s\ncoolDown: 0s\nrules: [{rule}]\n")
    recover = ("recover", "--policy", "p.yaml", "--yes", "-o", "json")
    assert outcomes(vcctl(*recover, code=4).json) == {("job/train", "reserve"): "incomplete"}
    assert outcomes(vcctl(*recover, code=0).json)["job/train", "defrag"] == "done"
    assert (nodes_of(cluster, "train"), running(cluster, "one"), told(cluster, "Defragmented")) == (
        ["gpu-0"],
        1,
        ["train"],
    )

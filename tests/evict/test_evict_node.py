"""`evict node`, and `diagnose evicted` for evictions that others made."""

import json
from functools import partial

import pytest

from tests.evict.scenes import held, leaving, running_job, web
from tests.support import build, crds
from tests.support.cluster import rule
from tests.support.programs import eventually
from tests.workloads import scenes


def test_gangs_go_whole_or_by_surplus_and_the_plan_says_who_fits_elsewhere(cluster, kubelet, vcctl):
    cluster.create(build.volcano(), build.nodes(2))
    running_job(cluster.create, "gang", on=["gpu-0", "gpu-1"], gpus=1)
    running_job(cluster.create, "elastic", on=["gpu-0", "gpu-1"], gpus=5, minimum=1)
    cluster.create(build.pod("agent", node="gpu-0", gpus=0, owner=build.obj("DaemonSet", "agent")))
    result = vcctl.json("evict", "node", "gpu-0", "--yes")
    assert {each["target"]: (each["pods"], each["fitsElsewhere"]) for each in result["victims"]} == {
        "job/gang": (["gang-worker-0", "gang-worker-1"], True),
        "job/elastic": (["elastic-worker-0"], False),
    }
    assert any("takes 1 member on gpu-1 too" in each["note"] for each in result["victims"])
    assert cluster.names("Pod") == ["agent", "elastic-worker-1"]
    assert cluster.get("Node", "gpu-0")["spec"]["unschedulable"]
    assert vcctl.json("release")["items"][0]["outcome"] == "left"
    vcctl("release", "node/gpu-0", code=0)
    assert not cluster.get("Node", "gpu-0")["spec"].get("unschedulable") and held(cluster) == []


def test_a_protected_pod_stops_it_before_the_cordon(cluster, proxy, vcctl):
    cluster.create(build.volcano(), build.nodes(1), build.pod("bare", node="gpu-0"))
    assert "--force" in vcctl("evict", "node", "gpu-0", "--yes", code=3).stderr
    assert not proxy.writes


def test_it_waits_for_budgets_and_never_takes_part_of_a_gang(cluster, vcctl):
    cluster.create(build.volcano(), build.nodes(1))
    running_job(cluster.create, "gang")
    web(cluster, 2)
    cluster.create(build.disruption_budget(app, {"app": app}, allowed=1, healthy=2) for app in ("gang", "web"))
    assert "3 of 4 pods stayed" in vcctl("evict", "node", "gpu-0", "--yes", "--timeout", "0s", code=4).stderr
    assert [name[:3] for name in leaving(cluster)] == ["web"]
    command = vcctl.start("evict", "node", "gpu-0", "--yes")
    command.expect("waits until --timeout")
    for name in ("gang", "web"):
        cluster.patch("PodDisruptionBudget", name, {"status": {"disruptionsAllowed": 2}})
    for name in eventually(lambda: len(leaving(cluster)) == 4 and leaving(cluster)):
        cluster.delete("Pod", name)
    assert command.wait().code == 0


def test_a_gang_stays_whole_if_one_of_its_pods_may_not_be_evicted(cluster, vcctl):
    cluster.create(build.volcano(), build.nodes(2))
    running_job(cluster.create, "gang", on=["gpu-0", "gpu-1"])
    web(cluster)
    rights = [rule("get list patch", "*"), rule("create", "pods/eviction", names=["gang-worker-1", "web-0"])]
    vcctl("evict", "node", "gpu-0", "--yes", "--timeout", "0s", kubeconfig=cluster.user("carol", rights), code=4)
    assert leaving(cluster) == ["web-0"]


@pytest.mark.parametrize("fault", ["error", "hang-up"])
def test_a_gang_waits_while_its_budget_cannot_be_read(cluster, proxy, vcctl, fault):
    cluster.create(build.volcano(), build.nodes(1))
    running_job(cluster.create, "gang")
    cluster.create(build.disruption_budget("gang", {"app": "gang"}, allowed=1, healthy=2))
    spoil = partial(proxy.fail, 500) if fault == "error" else proxy.drop
    proxy.on(lambda _: spoil("/poddisruptionbudgets", times=None), "selfsubjectreviews")
    result = vcctl("evict", "node", "gpu-0", "--yes", "--timeout", "0s")
    assert (result.code, leaving(cluster)) == (4, [])
    assert "budgets could not be read" in result.stderr


def event(pod, reason, message, hours, component):
    subject = {"kind": "Pod", "name": pod, "uid": f"{pod}-{hours}"}
    told = {"reason": reason, "message": message, "lastTimestamp": build.ago(hours), "source": {"component": component}}
    return build.obj("Event", f"{pod}.{hours}", involvedObject=subject, **told)


def test_evictions_by_volcano_and_the_kubelet_are_named_and_priced(offline, saved):
    phases = [
        {"status": phase, "lastTransitionTime": build.ago(hours)}
        for phase, hours in (("Running", 6), ("Restarting", 1))
    ]
    job = build.job("train", 2, gpus=4, phase="Pending", hours=9, status={"retryCount": 1, "conditions": phases})
    preempted = [
        event(f"train-worker-{n}", "Evict", "Pod is evicted, because of reclaim", 1, "volcano") for n in (0, 1)
    ]
    others = [event(pod, "Evicted", "The node was low on memory.", 5, "kubelet") for pod in ("train-worker-1", "x-0")]
    file = saved(job, preempted, others, build.node("clock"))
    result = offline.json("diagnose", "evicted", "train", "--from", file, "-n", "default")
    assert [(each["by"], len(each["pods"]), each["gpuHours"], each["estimated"]) for each in result["items"]] == [
        ("Volcano's scheduler", 2, 40, True),
        ("the kubelet", 1, 4, True),
    ]
    assert result["restartsLeft"] == 1


def test_the_command_of_our_own_abort_is_not_put_down_to_a_stranger(offline, saved):
    def aborted(hours):
        return event("train", "CommandIssued", "Start to execute command AbortJob", hours, "controller") | on_the_job

    on_the_job = {"involvedObject": {"kind": "Job", "name": "train"}}
    ours = event("train", "Evicted", "Evicted by alice", 1.001, "vcctl") | on_the_job
    note = {"version": 1, "run": "r", "by": "alice", "lever": "abort"}
    ours["metadata"]["annotations"] = {"vcctl.volcano.sh/eviction": json.dumps(note)}
    file = saved(build.job("train", hours=9), ours, aborted(1), aborted(3), build.node("clock"))
    result = offline.json("diagnose", "evicted", "train", "--from", file, "-n", "default")
    assert [each["by"] for each in result["items"]] == ["alice", "a Volcano Command, whose sender is not recorded"]


def test_a_job_that_an_eviction_would_end_is_suspended_until_its_last_pod_is_gone(cluster, vcctl):
    cluster.add_crd(crds.crd("kubeflow.org/v1", "PyTorchJob"))
    job = cluster.create(scenes.training_job())
    pods = [scenes.pod(f"j-worker-{n}", job, task="worker", node=f"gpu-{n}") for n in range(2)]
    cluster.create(build.volcano(), build.nodes(2), scenes.group(job), pods)

    def is_suspended():
        return cluster.get("kubeflow.org/v1/PyTorchJob", "j")["spec"].get("runPolicy", {}).get("suspend")

    command = vcctl.start("evict", "node", "gpu-0", "--yes")
    eventually(is_suspended)
    for name in ("j-worker-0", "j-worker-1"):  # as its operator would
        assert is_suspended() and leaving(cluster) == []
        cluster.kubectl("delete", "pod", name, "--force", "--grace-period=0")
    assert (command.wait().code, is_suspended()) == (0, False)

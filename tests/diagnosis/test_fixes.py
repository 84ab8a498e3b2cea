import os
import subprocess
import sys

import pytest

from tests.diagnosis.scenes import SCENES, required, train
from tests.model.chance import Draw
from tests.model.scenes import snapshot_of
from tests.support import build, programs
from tests.support.build import amounts, gang, nodes, queue
from tests.support.programs import eventually
from vcctl.analysis.diagnosis import doubts, pending
from vcctl.analysis.diagnosis.scope import Scope
from vcctl.analysis.fixes import search
from vcctl.objects import ownership


def diagnosed(offline, path, *more, target="train"):
    (item,) = offline.json("diagnose", "pending", target, "--from", path, *more)["items"]
    return item


@pytest.mark.parametrize("name", SCENES)
def test_causes_verdict_and_first_fix(name, offline, saved):
    scene = SCENES[name]
    item = diagnosed(offline, saved(build.volcano(scene.config), scene.objects))
    assert [cause["code"] for cause in item["causes"]] == scene.causes.split()
    assert item["verdict"] == scene.verdict
    assert (item["fixes"][0]["summary"], item["fixes"][0]["verified"]) == (scene.fix, True)


@pytest.mark.parametrize("name", [name for name, scene in SCENES.items() if "Add" not in scene.fix])
def test_pasting_the_first_fix_starts_the_gang_under_the_real_scheduler(name, cluster, volcano, vcctl):
    scene = SCENES[name]
    cluster.start_controllers("garbage-collector-controller")
    volcano.start(scene.config)
    volcano.stop_scheduler()
    cluster.create(scene.objects)
    volcano.start_scheduler()
    volcano.settle()
    (item,) = vcctl.json("diagnose", "pending", "train")["items"]
    assert item["fixes"][0]["summary"] == scene.fix
    paste(item["fixes"][0], cluster, vcctl)
    if item["causes"][0]["code"] == "nodes-cordoned":  # as the node controller would
        cluster.patch("Node", "b", {"spec": {"taints": None}})
    eventually(lambda: is_placed(cluster))


def test_a_queue_that_is_served_first_gets_the_room_under_the_real_scheduler(cluster, volcano, vcctl):
    volcano.start()
    volcano.stop_scheduler()
    running = [gang(f"old-{i}", queue="a", on=f"gpu-{i}") for i in range(3)]
    waiting = [gang("rival", gpus=8, queue="b"), gang("train", gpus=8, queue="a")]
    cluster.create([nodes(4), queue("a"), queue("b"), running, waiting])
    (item,) = vcctl.json("diagnose", "pending", "train")["items"]
    assert item["fixes"][-1]["summary"] == "Serve queue a before others, with priority 1"
    paste(item["fixes"][-1], cluster, vcctl)
    volcano.start_scheduler()
    eventually(lambda: is_placed(cluster))


def paste(fix, cluster, vcctl):
    path = os.pathsep.join(
        [os.path.dirname(sys.executable), str(programs.conda("kubernetes-client")), os.environ["PATH"]]
    )
    for command in fix["commands"]:
        shell = os.environ | {"KUBECONFIG": str(cluster.kubeconfig), "PATH": path}
        command += " --yes" * command.startswith("vcctl job resubmit")
        subprocess.run(["bash", "-o", "pipefail", "-c", command], env=shell, cwd=vcctl.folder, check=True)


def is_placed(cluster):
    pods = [pod for pod in cluster.items("Pod") if pod["metadata"]["name"].startswith("train")]
    return pods and all(pod["spec"].get("nodeName") for pod in pods)


def test_an_assumed_configuration_verifies_no_fix(offline, saved):
    path = saved(nodes(1), queue("a", capability=amounts(1)), gang("train", 2, queue="a"))
    answer = offline.json("diagnose", "pending", "train", "--from", path)
    assert [(f["summary"], f["verified"]) for f in answer["items"][0]["fixes"]] == [
        ("Raise the capability of queue a to 2 GPUs", False)
    ]
    assert any("shipped one is assumed" in warning for warning in answer["warnings"])


def test_a_node_is_labelled_for_a_scheduler_that_sees_none(offline, saved):
    item = diagnosed(offline, saved(build.volcano(args=["--node-selector=pool:batch"]), nodes(1), train()))
    assert [cause["code"] for cause in item["causes"]] == ["no-nodes-in-scope"]
    assert item["fixes"][0]["changes"][0]["patch"] == {"metadata": {"labels": {"pool": "batch"}}}


def test_a_fix_says_whom_it_delays(offline, saved):
    waiting = [gang("train", gpus=8, queue="a", hours=2), gang("other", gpus=8, queue="b", hours=1)]
    config = build.scheduler_config(shares="capacity", drop=["overcommit"])
    path = saved(build.volcano(config), nodes(1), queue("a", capability=amounts(4)), queue("b"), waiting)
    fix = diagnosed(offline, path)["fixes"][0]
    assert (fix["summary"], fix["delays"]) == (
        "Raise the capability of queue a to 8 GPUs",
        ["podgroup/other (default)"],
    )


def test_a_job_that_only_waits_gets_plans_before_other_changes(offline):
    fixes = offline.json("diagnose", "pending", "finetune", "--demo")["items"][0]["fixes"]
    plans = [fix["plan"] for fix in fixes]
    assert plans == sorted(plans, key=["reserve", "defrag", "preempt", None].index)
    assert fixes[plans.index("preempt")]["commands"] == ["vcctl preempt job/finetune -n ml"]
    assert [fix["verified"] for fix in fixes] == [plan is None for plan in plans]


def test_a_whole_cluster_gets_fixes_only_on_request(offline):
    assert not any(item["fixes"] for item in offline.json("diagnose", "pending", "-A", "--demo")["items"])
    assert all(item["fixes"] for item in offline.json("diagnose", "pending", "-A", "--demo", "--fixes")["items"])


def test_a_resubmit_shows_only_the_difference_and_quotes_names(offline, saved):
    secret = {"env": [{"name": "TOKEN", "value": "hunter2"}]}
    tainted = nodes(1, taints=[{"key": "team", "value": "it's; $(rm)", "effect": "NoSchedule"}])
    result = offline(
        "diagnose", "pending", "train", "-o", "json", "--from", saved(build.volcano(), tainted, train(container=secret))
    )
    assert "hunter2" not in result.stdout
    (command,) = result.json["items"][0]["fixes"][0]["commands"]
    echoed = subprocess.run(["bash", "-c", f'vcctl() {{ echo "$7"; }}; {command}'], capture_output=True, text=True)
    assert '"value":"it\'s; $(rm)"' in echoed.stdout


def test_pods_with_no_requests_and_no_eligible_node(offline, saved):
    idle = train(gpus=0, cpu=0, memory=0, nodeSelector={"pool": "none"})
    item = diagnosed(offline, saved(build.volcano(), nodes(1), idle))
    assert [cause["code"] for cause in item["causes"]] == ["node-selector-mismatch"]


@pytest.mark.parametrize("seed", range(6))
def test_on_random_clusters_every_blocked_gang_has_a_cause(seed, offline, saved):
    answer = offline.json("diagnose", "pending", "-A", "--fixes", "--from", saved(Draw(seed).everything()))
    assert answer["items"]
    assert all(
        bool(item["causes"]) == (item["verdict"] != "starting")
        for item in answer["items"]
        if item["verdict"] != "unknown"
    )


def summaries(*objects):
    snapshot = snapshot_of(build.volcano(build.scheduler_config(drop=["overcommit"])), *objects)
    (finding,) = search.diagnose(snapshot, Scope.of(ownership.resolve(snapshot, "train", "default"))).items
    return [fix.summary for fix in finding.fixes if not fix.plan]


def contested():
    """Every node is partly taken, and a queue that is served earlier has work for any new one."""
    running = [gang(f"old-{i}", gpus=1, queue="a", on=f"gpu-{i}") for i in range(12)]
    rivals = [gang(f"rival-{i}", gpus=8, queue="b") for i in range(8)]
    return [nodes(12), queue("a"), queue("b", weight=5), running, rivals, gang("train", gpus=8, queue="a")]


def test_no_node_is_bought_that_others_would_take():
    assert summaries(contested()) == []


def test_a_limit_is_raised_to_what_the_gang_needs_and_not_for_its_rivals():
    waiting = gang("rival", gpus=4, cpu=1, queue="a", hours=2), gang("train", gpus=4, cpu=4, queue="a", hours=1)
    assert summaries(nodes(1), queue("a", capability=amounts(2, 3)), waiting) == [
        "Raise the capability of queue a to 4 GPUs and 4 cores; it then waits its turn"
    ]


def test_the_priority_class_is_the_lowest_that_passes_a_rival():
    classes = [build.priority_class(f"p{value}", value) for value in range(1, 9)]
    running = [gang(f"old-{i}", gpus=1, on=f"gpu-{i}") for i in range(2)]
    waiting = gang("rival", gpus=8, priorityClassName="p6", hours=2), gang("train", gpus=8, hours=1)
    assert summaries(nodes(3), classes, running, waiting)[0] == "Give it priority class p7"


def test_as_many_are_withdrawn_as_it_takes_for_the_share_to_grow():
    lost = [gang(f"lost-{i}", gpus=8, queue="b", nodeSelector={"pool": "none"}) for i in range(7)]
    found = summaries(nodes(3), queue("a"), queue("b"), lost, gang("train", 2, gpus=8, queue="a"))
    assert any(each.endswith("and 3 more, which request 48 GPUs and cannot run") for each in found)


def test_past_its_time_the_diagnosis_blames_no_node():
    snapshot = snapshot_of(
        build.volcano(), nodes(2), gang("train", 2, gpus=4, affinity=required("podAntiAffinity", "x"))
    )
    (finding,) = pending.diagnose(snapshot, steps=0).items
    assert (finding.verdict, finding.causes, finding.notes) == ("unknown", [], [doubts.TIMED_OUT])

import pytest

from tests.diagnosis.scenes import train
from tests.support import build
from tests.support.build import amounts, gang, job, nodes, obj, pod, podgroup, queue
from tests.support.cluster import rule


def said(message):
    return {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}]}


def brief(answer):
    return {item["target"]: (item["verdict"], *(cause["code"] for cause in item["causes"])) for item in answer["items"]}


@pytest.fixture
def pending(offline, saved):
    return lambda *objects, args=("-A",): offline.json("diagnose", "pending", *args, "--from", saved(*objects))


def test_a_days_work(cluster, vcctl, kubelet):
    cluster.create(build.volcano(), nodes(2), queue("research", capability=amounts(8)))
    cluster.create(
        gang("old", 2, gpus=3, minimum=1, queue="research", on="gpu-0", hours=2), job("train", gpus=4, queue="research")
    )
    assert vcctl("queue", "get", "research", code=0).rows[1][6] == "1"
    (item,) = vcctl.json("diagnose", "pending", "job/train")["items"]
    (cause,) = item["causes"]
    assert (item["verdict"], cause["code"], cause["needed"], cause["available"]) == (
        "waiting",
        "queue-capability-full",
        4,
        2,
    )
    assert [(holder["target"], holder["amount"], holder["seconds"] // 3600) for holder in cause["holders"]] == [
        ("podgroup/old", 6, 2)
    ]
    vcctl("evict", "pod", "old-1", "--force", "--yes", code=0)
    assert brief(vcctl.json("diagnose", "pending")) == {"job/train": ("starting",)}


def test_the_screen_leads_with_the_verdict_and_shows_its_arithmetic(offline):
    assert offline("diagnose", "pending", "job/train", "--demo", code=0).stdout.splitlines()[:4] == [
        "job/train (ml)  waiting  pending for 42m  queue vision  2 pods x 4 GPUs",
        "",
        "  queue-capability-full  Queue vision would be 4 GPUs above its capability.",
        "    capability 16 GPUs: 12 used, 4 free; the job needs 8 GPUs",
    ]


def test_the_overview_puts_the_cause_that_blocks_most_gpus_first(offline, saved):
    small = [gang(name, queue="gone") for name in "ab"]
    path = saved(build.volcano(), nodes(1), queue("shut", state="Closed"), gang("large", gpus=8, queue="shut"), small)
    headings = [
        row for row in offline("diagnose", "pending", "--from", path, code=0).stdout.splitlines() if row[0] != " "
    ]
    assert headings == ["queue-closed  1 gang, 8 GPUs", "queue-missing  2 gangs, 2 GPUs"]


def test_the_funnel_counts_nodes_now_and_if_empty(pending):
    busy = pod("busy", node="gpu-0", gpus=8, schedulerName="default-scheduler")
    cluster = build.volcano(), nodes(1), build.node("off", unschedulable=True), build.node("cpu", gpus=0), busy
    funnel = pending(cluster, train(gpus=8), args=["train"])["items"][0]["funnel"]
    assert [(each["constraint"], each["now"], each["ifEmpty"]) for each in funnel[:3]] == [
        ("all nodes", 3, 3),
        ("not cordoned", 2, 2),
        ("8 GPUs", 0, 1),
    ]


def test_a_gang_that_loses_the_room_to_another_is_outranked(pending):
    answer = pending(build.volcano(), nodes(1), gang("first", gpus=8, hours=2), gang("second", gpus=8, hours=1))
    assert brief(answer)["podgroup/first"] == ("starting",)
    assert brief(answer)["podgroup/second"][::4] == ("waiting", "outranked")
    assert [(item["placeInQueue"], item["waitingInQueue"]) for item in answer["items"]] == [(1, 2), (2, 2)]


def test_another_schedulers_pod_is_listed_with_that_schedulers_message(pending):
    stranger = pod(
        "web", schedulerName="default-scheduler", status=said("0/1 nodes are available: 1 Insufficient cpu.")
    )
    answer = pending(build.volcano(), nodes(1), stranger)
    assert brief(answer) == {"pod/web": ("unknown", "other-scheduler")}
    assert "1 Insufficient cpu" in answer["items"][0]["causes"][0]["message"]


def test_a_plugin_that_is_not_modelled_takes_back_starting_but_not_stuck(pending):
    refused = said("0/1 nodes are unavailable: 1 the CPU load of the node exceeds the upper limit.")
    config = build.scheduler_config(add=["usage"])
    answer = pending(build.volcano(config), nodes(1), gang("fits", status=refused), gang("huge", gpus=9))
    assert brief(answer)["podgroup/fits"] == ("unknown", "plugin-filter-rejected")
    assert brief(answer)["podgroup/huge"][0] == "stuck"
    assert any("usage plugin is not modelled" in warning for warning in answer["warnings"])


def test_with_an_autoscaler_a_shortage_of_nodes_is_not_stuck(pending):
    scaler = obj("Deployment", "cluster-autoscaler", namespace="kube-system", spec={"replicas": 1})
    shut = queue("shut", state="Closed"), job("closed", queue="shut")
    answer = pending(build.volcano(), nodes(1), scaler, train(2, gpus=8), shut)
    assert {target: found[0] for target, found in brief(answer).items()} == {
        "job/train": "unknown",
        "job/closed": "stuck",
    }
    assert any("does not see its demand" in warning for warning in answer["warnings"])


def test_work_that_kueue_holds_is_waiting_and_names_its_workload(pending):
    gated = pod("gated", schedulingGates=[{"name": "kueue.x-k8s.io/admission"}])
    suspended = obj("Job", "batch", spec={"suspend": True}) | {"apiVersion": "batch/v1"}
    workloads = [
        obj(
            "Workload",
            f"{each['metadata']['name']}-1a2b",
            owner=each,
            apiVersion="kueue.x-k8s.io/v1beta1",
            spec={"queueName": "lq"},
        )
        for each in (gated, suspended)
    ]
    answer = pending(build.volcano(), nodes(1), gated, suspended, workloads)
    assert brief(answer) == {
        "job.batch/batch": ("waiting", "held-by-kueue"),
        "pod/gated": ("waiting", "held-by-kueue", "scheduling-gated"),
    }
    assert "Workload gated-1a2b" in answer["items"][1]["causes"][0]["message"]


def test_an_operators_podgroup_with_no_pods_yet_is_not_called_stuck(pending):
    owner = obj("PyTorchJob", "bert", apiVersion="kubeflow.org/v1")
    group = podgroup("bert", queue="a", minimum=2, needs=amounts(8), owner=owner)
    busy = queue("a", capability=amounts(8)), gang("old", gpus=4, queue="a", on="gpu-0")
    answer = pending(build.volcano(), nodes(2), busy, owner, group, args=["pytorchjob/bert"])
    assert brief(answer) == {"pytorchjob/bert": ("unknown", "queue-capability-full")}


def test_a_bound_pod_that_cannot_pull_its_image_is_not_blamed_on_scheduling(pending):
    waiting = {"containerStatuses": [{"name": "main", "state": {"waiting": {"reason": "ImagePullBackOff"}}}]}
    bound = pod("train-0", group="train", node="gpu-0", phase="Pending", status=waiting)
    answer = pending(build.volcano(), nodes(1), podgroup("train", phase="Running"), bound)
    assert brief(answer) == {"podgroup/train": ("stuck", "bound-not-started")}


def test_a_suspended_job_shows_only_when_asked_about(pending):
    cluster = build.volcano(), nodes(1), job("train", phase="Aborted")
    assert pending(cluster)["items"] == []
    answer = pending(cluster, args=["train"])
    assert brief(answer) == {"job/train": ("stuck", "job-not-active")}
    assert answer["items"][0]["fixes"][0]["commands"] == ["vcctl job resume train -n default"]


def test_with_the_controller_down_a_new_job_is_stuck(pending):
    assert brief(pending(build.volcano(controller=False), nodes(1), job("train"))) == {
        "job/train": ("stuck", "controller-down")
    }


def test_a_tenant_gets_what_can_be_proved_and_no_guess(cluster, vcctl):
    cluster.create(build.volcano(), nodes(1), queue("small", capability=amounts(1)))
    cluster.create(
        gang("fits", namespace="ml", status=said("pod group is not ready")),
        gang("large", 2, queue="small", namespace="ml"),
    )
    alice = cluster.user("alice", [rule("get list", "pods podgroups jobs")], namespace="ml")
    answer = vcctl.json("diagnose", "pending", kubeconfig=alice)
    assert brief(answer) == {"podgroup/fits": ("unknown",), "podgroup/large": ("unknown",)}
    assert answer["items"][0]["schedulerMessage"] == "pod group is not ready"
    assert "You may not read other namespaces, nodes, queues" in answer["warnings"][0]
    cluster._grant("alice", [rule("get list", "queues")], None)
    answer = vcctl.json("diagnose", "pending", kubeconfig=alice)
    assert brief(answer) == {"podgroup/fits": ("unknown",), "podgroup/large": ("stuck", "exceeds-queue-capability")}


def test_a_misspelt_target_or_code_gets_the_nearest(offline):
    assert "Did you mean 'job/train'?" in offline("diagnose", "pending", "job/trian", "--demo", code=1).stderr
    assert "Did you mean 'fragmentation'?" in offline("diagnose", "pending", "--explain", "fragmented", code=2).stderr
    assert (
        "job/pretrain is not pending: its phase is Running."
        in offline("diagnose", "pending", "pretrain", "--demo", code=0).stderr
    )


def test_explain_needs_no_cluster(offline):
    assert "spread over nodes" in offline("diagnose", "pending", "--explain", "fragmentation", code=0).stdout

"""Each action, with the real scheduler and controller."""

import signal

import pytest

from tests.recover import scenes
from tests.recover.scenes import NOWHERE, OURS, outcomes, replicas, running, told
from tests.support import build, crds
from tests.support.cluster import rule
from tests.support.programs import eventually


@pytest.fixture
def lab(cluster, volcano):
    def start(nodes=1, capability=8):
        cluster.create(scenes.RANKS, build.nodes(nodes), build.queue("team", capability=build.amounts(capability)))
        cluster.create(build.queue("root"), build.queue("default"))
        volcano.start()

    return start


@pytest.fixture
def submit(cluster, volcano):
    def one(name, size=1, **options):
        cluster.create(build.job(name, size, queue="team", **options))
        volcano.settle()

    return one


def recover(vcctl, allow):
    return vcctl.json("recover", "--after", "0s", "--allow", allow, "--yes")


def test_suspend_frees_the_queue_and_release_brings_the_job_back(cluster, volcano, vcctl, lab, submit):
    lab()
    submit("hog", tasks=[build.task(gpus=8, **NOWHERE)])
    submit("next", gpus=4)
    assert not running(cluster, "next")
    assert outcomes(recover(vcctl, "suspend"))["job/hog", "suspend"] == "done"
    eventually(lambda: running(cluster, "next"))
    assert (replicas(cluster, "hog"), told(cluster, "Suspended")) == (0, ["hog"])
    vcctl("release", "job/hog", code=0)
    volcano.settle()
    status = cluster.get("Job", "hog")["status"]
    assert (replicas(cluster, "hog"), status["state"]["phase"], status.get("retryCount", 0)) == (1, "Pending", 0)


def test_clean_deletes_a_leaked_podgroup(cluster, volcano, vcctl, lab, submit):
    lab()
    cluster.add_crd(crds.crd("kubeflow.org/v1", "PyTorchJob"))
    cluster.create(scenes.leak(phase=None))
    volcano.settle()
    submit("next", gpus=4)
    assert not running(cluster, "next")
    assert outcomes(recover(vcctl, "clean")) == {("pytorchjob/leak", "clean"): "done"}
    eventually(lambda: running(cluster, "next"))


def test_shrink_starts_an_elastic_job_and_grows_it_back(cluster, volcano, vcctl, lab, submit, tmp_path):
    lab()
    submit("old", gpus=4)
    submit("elastic", 4, gpus=2, annotations={OURS + "min-workers": "1"})
    (tmp_path / "policy.yaml").write_text("version: 1\nafter: 0\ncoolDown: 1s\nallow: [shrink]\n")
    process = vcctl.start("recover", "--watch", "--policy", "policy.yaml", "--yes")
    eventually(lambda: running(cluster, "elastic") == 2, 60)
    assert replicas(cluster, "elastic") == 2
    first = cluster.get("Pod", "elastic-worker-0")["metadata"]["uid"]
    cluster.delete("Job", "old")
    cluster.delete("Pod", "old-worker-0")
    cluster.delete("PodGroup", next(name for name in cluster.names("PodGroup") if name.startswith("old")))
    eventually(lambda: told(cluster, "GrownBack"), 60)
    assert process.signal(signal.SIGTERM).code == 0
    job = cluster.get("Job", "elastic")
    assert (running(cluster, "elastic"), job["spec"]["minAvailable"], scenes.record(job, "hold")) == (4, 4, None)
    assert cluster.get("Pod", "elastic-worker-0")["metadata"]["uid"] == first
    assert (told(cluster, "Shrunk"), told(cluster, "GrownBack")) == (["elastic"], ["elastic"])


def test_restart_places_a_half_running_gang_afresh(cluster, volcano, vcctl, lab, submit):
    """The small member sits on the only node that the large one fits."""
    lab(capability=16)
    cluster.create(build.node("small", gpus=2, unschedulable=True))
    submit(
        "pair", tasks=[build.task("a", gpus=2), build.task("b", gpus=6, annotations={"volcano.sh/task-priority": "9"})]
    )
    cluster.create(build.pod("squatter", node="gpu-0", gpus=2, schedulerName="default-scheduler"))
    cluster.delete("Pod", "pair-b-0")
    cluster.patch("Node", "small", {"spec": {"unschedulable": None, "taints": None}})
    volcano.settle()
    assert running(cluster, "pair") == 1
    report = recover(vcctl, "restart")
    assert outcomes(report) == {("job/pair", "restart"): "done"}, report
    eventually(lambda: running(cluster, "pair") == 2)
    assert cluster.get("Job", "pair")["status"].get("retryCount", 0) == 0


def test_restart_replaces_only_the_pod_that_cannot_start(cluster, kubelet, vcctl, lab, submit):
    lab()
    kubelet.held.add("train-worker-1")
    submit("train", 2)
    cluster.patch("Pod", "train-worker-1", scenes.broken_pod({}, "CreateContainerError"))
    healthy = cluster.get("Pod", "train-worker-0")["metadata"]["uid"]
    assert outcomes(recover(vcctl, "restart")) == {("job/train", "restart"): "done"}
    kubelet.held.clear()
    eventually(lambda: running(cluster, "train") == 2)
    assert cluster.get("Pod", "train-worker-0")["metadata"]["uid"] == healthy


def test_preempt_starts_the_job_and_lets_the_victim_queue_again(cluster, vcctl, lab, submit):
    lab()
    submit("low", gpus=8, priorityClassName="low")
    submit("high", gpus=8, priorityClassName="high")
    assert outcomes(recover(vcctl, "preempt")) == {("job/high", "preempt"): "done"}
    eventually(lambda: running(cluster, "high"))
    assert (replicas(cluster, "low"), told(cluster, "RoomMade")) == (1, ["high"])


def test_holds_left_by_a_crash_in_a_preemption_are_lifted(cluster, kubelet, vcctl, lab, submit):
    lab()
    submit("low", gpus=8, priorityClassName="low")
    submit("high", gpus=8, priorityClassName="high")
    kubelet.linger["low"] = 600
    words = ("recover", "--watch", "--after", "0s", "--allow", "preempt", "--yes")

    def holds():
        return [i for kind in ("Job", "PodGroup") for i in cluster.items(kind) if scenes.record(i, "hold")]

    def is_evicting():
        return "deletionTimestamp" in cluster.get("Pod", "low-worker-0")["metadata"]

    crashing = vcctl.start(*words)
    eventually(is_evicting, 60)
    crashing.signal(signal.SIGKILL)
    assert holds()
    successor = vcctl.start(*words)
    successor.expect("Released the hold")
    assert successor.signal(signal.SIGTERM).code == 0
    assert (holds(), replicas(cluster, "low")) == ([], 1)


def test_notify_and_publish_follow_a_wait_to_its_end(cluster, volcano, vcctl, lab, submit, hook):
    lab(nodes=2)
    submit("old", gpus=8, namespace="other")
    submit("train", gpus=4)
    process = vcctl.start("recover", "-w", "--after", "0s", "--allow", "notify,publish", "--webhook", hook.url, "-y")
    process.expect("publish ")
    alice = cluster.user("alice", [rule("get list", "pods podgroups jobs")], namespace="default")
    (item,) = vcctl.json("diagnose", "pending", kubeconfig=alice)["items"]
    assert (item["verdict"], item["causes"][0]["code"]) == ("waiting", "queue-capability-full")
    cluster.patch("Queue", "team", {"spec": {"capability": build.amounts(16)}})
    eventually(lambda: told(cluster, "PendingEnded"))
    eventually(lambda: not any(OURS in str(group["metadata"]) for group in cluster.items("PodGroup")))
    assert [post["event"] for post in hook.posts] == ["pending", "started"]
    assert told(cluster, "LongPending") == ["train"]


def test_an_elastic_pytorchjob_starts_at_a_lower_minimum(cluster, volcano, vcctl, lab, submit):
    """The test does what Kubeflow's operator would: it copies minAvailable to the podgroup."""
    lab(nodes=2, capability=16)
    cluster.add_crd(crds.crd("kubeflow.org/v1", "PyTorchJob"))
    spec = {"elasticPolicy": {"minReplicas": 2}}
    owner = cluster.create(build.obj("PyTorchJob", "bert", apiVersion="kubeflow.org/v1", spec=spec))
    cluster.create(build.pod("squatter", node="gpu-1", gpus=8, schedulerName="default-scheduler"))
    labels = {"training.kubeflow.org/replica-type": "worker", "volcano.sh/job-name": "bert"}
    cluster.create(build.gang("bert", 6, gpus=2, queue="team", phase="Inqueue", owner=owner, labels=labels))
    volcano.settle()

    def policy():
        return cluster.get("PyTorchJob", "bert")["spec"]["runPolicy"]["schedulingPolicy"]

    assert "starts with 4 workers" in scenes.detail(recover(vcctl, "shrink"), "pytorchjob/bert", "shrink")
    cluster.patch("PodGroup", "bert", {"spec": {"minMember": policy()["minAvailable"]}})
    eventually(lambda: running(cluster, "bert") == 4)
    assert outcomes(recover(vcctl, "shrink")) == {("pytorchjob/bert", "grow"): "skipped"}
    cluster.delete("Pod", "squatter")
    eventually(lambda: running(cluster, "bert") == 6)
    assert outcomes(recover(vcctl, "shrink")) == {("pytorchjob/bert", "grow"): "done"}
    assert policy() == {}

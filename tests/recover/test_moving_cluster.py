"""Jobs start and end while vcctl reads and acts."""

import signal
import time

import pytest

from tests.diagnosis.test_held import reserved
from tests.evict.scenes import RANKS, RESTART, leaving, running_job
from tests.evict.test_gentle_run import DEFRAG, is_clean
from tests.evict.test_preempt_run import place
from tests.recover.scenes import NOWHERE, detail, leak, lines, outcomes, record, told
from tests.support import build, crds
from tests.support.programs import eventually
from vcctl.objects import clock

RECOVER = ("recover", "--after", "0s", "--allow", "defrag", "--yes", "-o", "json")


@pytest.fixture
def halves(cluster):
    cluster.create(build.volcano(), RANKS, build.nodes(2), build.gang("train", gpus=8))
    running_job(cluster.create, "young", 1, gpus=4, priorityClassName="low")
    running_job(cluster.create, "older", 2, gpus=2, on="gpu-1", hours=9)


def test_a_podgroup_that_was_read_before_its_new_job_is_not_stuck(cluster, vcctl):
    cluster.create(build.volcano(), build.nodes(1), build.job_members(build.job("new"), phase="Pending")[0])
    (item,) = vcctl.json("diagnose", "pending")["items"]
    assert item["verdict"] == "unknown" and "created while the cluster was read" in item["notes"][0]


def test_a_pod_that_has_just_succeeded_is_not_evicted_and_not_waited_for(cluster, halves, proxy, vcctl):
    def succeed(_):
        cluster.patch("Pod", "young-worker-0", {"status": {"phase": "Succeeded"}})
        place(cluster)

    proxy.on(succeed, "/events", method="POST")
    result = vcctl(*DEFRAG, "--timeout", "20s", "-o", "json", code=0).json
    assert [victim["outcome"] for victim in result["victims"]] == ["already-gone"]
    assert cluster.get("Pod", "young-worker-0") and is_clean(cluster)


def test_recover_claims_no_eviction_if_the_job_starts_first(cluster, halves, proxy, vcctl):
    proxy.on(lambda _: place(cluster), "/nodes/gpu-1", method="PATCH")
    said = detail(vcctl(*RECOVER, code=0).json, "podgroup/train", "defrag")
    assert said == "reserve 2 nodes for it; it started with no eviction" and not leaving(cluster)
    assert [each["message"].endswith(said) for each in cluster.items("Event")] == [True]


def test_a_victim_that_its_user_deletes_is_not_counted_as_moved(cluster, halves, proxy, vcctl):
    proxy.on(lambda _: cluster.delete("Pod", "young-worker-0"), "/nodes/gpu-1", method="PATCH")
    assert outcomes(vcctl(*RECOVER, code=1).json) == {("podgroup/train", "defrag"): "failed"}
    assert (told(cluster, "Defragmented"), told(cluster, "RecoveryFailed")) == ([], ["train"])


def test_a_watch_does_not_take_its_own_reservation_for_another_command(cluster, halves, vcctl):
    cluster.create(build.gang("next", gpus=8))
    process = vcctl.start("recover", "--watch", "--after", "0s", "--allow", "reserve", "--yes", "-o", "json")
    for turn, node in enumerate(("gpu-0", "gpu-1"), 1):
        (group,) = eventually(lambda: cluster.names("PodGroup", labelSelector="vcctl.volcano.sh/held"))
        eventually(lambda group=group: len(cluster.get("Pod", f"{group}-0")["spec"]["tolerations"]) > 2)
        place(cluster, f"{group}-0", node)
        eventually(lambda turn=turn: sum(each.get("outcome") == "done" for each in lines(process)) == turn)
    assert "another command" not in process.signal(signal.SIGTERM).stdout


def test_a_job_that_is_losing_its_pods_has_waited_only_since_then(offline, tmp_path):
    job = build.job("moved", phase="Running", hours=5, policies=RESTART)
    group, pod = build.job_members(job, on="gpu-0", hours=5)
    pod["metadata"]["deletionTimestamp"] = build.ago(-20 / 3600)
    path = build.write_list(tmp_path / "c.json", build.volcano(), build.nodes(1), job, group, pod)
    (item,) = offline.json("diagnose", "pending", "--from", path)["items"]
    assert item["pendingSeconds"] < 3600
    assert [cause["code"] for cause in item["causes"]] == ["waiting-for-terminating-pods"]


def test_fixes_for_a_job_above_its_share_while_a_node_is_reserved(offline, tmp_path):
    queues = build.queue("mine"), build.queue("other")
    mine = build.gang("runs", gpus=8, queue="mine", on="gpu-1"), build.gang("next", queue="mine", phase="Inqueue")
    typo = build.gang("typo", gpus=8, queue="other", phase="Inqueue", **NOWHERE)
    path = build.write_list(tmp_path / "c.json", build.volcano(), reserved(), build.node("gpu-1"), queues, mine, typo)
    (item,) = offline.json("diagnose", "pending", "podgroup/next", "--from", path)["items"]
    assert item["causes"][0]["code"] == "queue-share-exceeded" and item["fixes"]


@pytest.mark.parametrize(("most", "reserved"), [(1, 1), (3, 2)])
def test_other_remedies_go_on_while_reservations_wait(cluster, halves, vcctl, tmp_path, most, reserved):
    """The default queue has two jobs that wait, and gets only one reservation."""
    cluster.create(build.node("gpu-2"), build.queue("team"), build.gang("busy", gpus=4, on="gpu-2"))
    cluster.create(build.gang("next", gpus=8), build.gang("theirs", gpus=8, queue="team"))
    rules = "[{match: {queues: team}, giveUpAfter: 0s}]"
    policy = f"version: 1\nafter: 0s\nallow: [reserve, clean]\nmaxReservations: {most}\nrules: {rules}"
    (tmp_path / "p.yaml").write_text(policy)
    process = vcctl.start("recover", "--watch", "--policy", "p.yaml", "--yes", "-o", "json")

    def tainted():
        return sum(bool(node["spec"].get("taints")) for node in cluster.items("Node"))

    eventually(lambda: tainted() == reserved)
    process.expect("as many reservations wait" if most == 1 else "in queue default, which comes first")
    cluster.add_crd(crds.crd("kubeflow.org/v1", "PyTorchJob"))
    cluster.create(leak(gpus=1))
    eventually(lambda: told(cluster, "PodGroupCleaned") == ["leak"])
    assert tainted() == reserved
    assert process.signal(signal.SIGTERM).code == 0 and is_clean(cluster)


def test_a_moved_job_is_given_a_cool_down(cluster, halves, vcctl):
    process = vcctl.start(*RECOVER)
    eventually(lambda: leaving(cluster))
    process.signal(signal.SIGTERM)
    assert record(cluster.get("Job", "young"), "attempts")["evicted"]
    assert not record(cluster.get("Job", "older"), "attempts")


@pytest.mark.parametrize(("seconds", "causes"), [(0, []), (600, ["gang-broken"])])
def test_a_gang_that_is_read_while_it_is_bound_is_not_broken(cluster, vcctl, seconds, causes):
    cluster.create(build.volcano(), build.nodes(1), build.podgroup("train", minimum=2, phase="Inqueue"))
    cluster.create(build.pod("train-1", group="train", gpus=8))
    bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": clock.stamp(time.time() - seconds)}
    cluster.create(build.pod("train-0", group="train", node="gpu-0", phase="Pending", status={"conditions": [bound]}))
    (item,) = vcctl.json("diagnose", "pending")["items"]
    assert [cause["code"] for cause in item["causes"]][:1] == causes


@pytest.mark.parametrize("ahead", [0, 7200])
def test_times_are_by_the_servers_clock(cluster, proxy, vcctl, ahead):
    cluster.create(build.volcano(), build.nodes(1), build.gang("train", gpus=16, hours=1))
    created, proxy.ahead = clock.moment(cluster.get("PodGroup", "train")["metadata"]["creationTimestamp"]), ahead
    before = time.time()
    (item,) = vcctl.json("diagnose", "pending")["items"]
    assert before - 2 <= created + item["pendingSeconds"] - ahead <= time.time() + 2

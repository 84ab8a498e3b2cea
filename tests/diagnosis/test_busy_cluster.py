"""What a user reads while many things block a job at once, and while a reservation is under way."""

import pytest

from tests.diagnosis.test_held import EXPIRED, GROUPS, LIVE, TAINT, found, hold, pytorchjob, reserved
from tests.failures.scenes import failed_job, heading
from tests.support import build
from tests.support.build import gang, node, queue
from tests.support.cluster import rule
from vcctl.analysis.diagnosis.findings import Finding
from vcctl.analysis.recovery import waits
from vcctl.objects.snapshot import Snapshot


def test_a_stuck_job_is_listed_under_the_cause_that_lasts(offline, saved):
    typo = gang("typo", phase="Inqueue", nodeSelector={"a": "b"})
    file = saved(build.volcano(), node("gpu-0"), gang("old", gpus=8, on="gpu-0"), typo)
    codes = [cause["code"] for cause in found(offline, "--from", file)["podgroup/typo"]["causes"]]
    assert codes[:2] == ["queue-share-exceeded", "node-selector-mismatch"]
    for words in (("status",), ("diagnose", "pending")):
        shown = offline(*words, "--from", file, code=0).stdout
        assert "node-selector-mismatch" in shown and "queue-share-exceeded" not in shown
    shown = offline("diagnose", "pending", "typo", "--from", file, code=0).stdout
    assert shown.index("node-selector-mismatch") < shown.index("queue-share-exceeded")


def test_a_job_above_its_share_gets_its_fixes_during_a_reservation(offline, saved):
    file = saved(
        build.volcano(),
        *(node("gpu-0"), reserved("gpu-1"), queue("a"), queue("b")),
        gang("old", gpus=8, on="gpu-0", queue="a"),
        gang("never", gpus=8, queue="b", phase="Inqueue", nodeSelector={"a": "b"}),
        gang("train", gpus=4, queue="a", phase="Inqueue"),
    )
    (item,) = found(offline, "train", "--from", file).values()
    assert (item["verdict"], item["causes"][0]["code"]) == ("waiting", "queue-share-exceeded")


def reservation(saved, ends):
    claim = {"annotations": hold(GROUPS, "claim", ends=ends), "hours": 2}
    train = gang("train", gpus=8, phase="Inqueue", group=claim, tolerations=[TAINT], hours=2)
    small = [gang(f"small-{i}", gpus=2, on=f"gpu-{i}", hours=1) for i in range(2)]
    return saved(build.volcano(), reserved(ends=ends), node("gpu-1"), train, small)


def test_a_job_that_has_a_reservation_is_not_told_to_make_one(offline, saved):
    (item,) = found(offline, "train", "--from", reservation(saved, LIVE)).values()
    assert item["notes"] == ["Node gpu-0 is reserved for it."]


def test_status_calls_a_reservation_a_mistake_only_once_it_has_expired(offline, saved):
    live, dead = (offline("status", "--from", reservation(saved, ends), code=0).stdout for ends in (LIVE, EXPIRED))
    assert "Reserved:" in live and "Mistakes" not in live and "Held:" not in live
    assert "Reserved:" not in dead and "hold-expired" in dead and "Held:" in dead


def test_pods_that_failed_together_still_show_how_and_where(offline, saved):
    file = saved(heading(), failed_job("a", {"code": 3}, {"code": 3}))
    shown = " ".join(offline("diagnose", "failed", "a", "--from", file, code=0).stdout.split())
    assert "first one of 2 pods on gpu-0 and gpu-1: exit code 3, at 20" in shown


@pytest.mark.parametrize(
    ("told", "state", "is_news"),
    [
        ("waiting fragmentation", "waiting queue-share-exceeded", False),
        ("waiting cluster-overcommitted", "waiting nodes-reserved", False),
        ("waiting fragmentation", "stuck fragmentation", True),
        ("waiting fragmentation", "waiting gang-broken", True),
        ("stuck queue-closed", "stuck queue-missing", True),
    ],
)
def test_an_owner_is_not_told_of_every_turn_of_an_ordinary_wait(told, state, is_news):
    assert waits.is_news(told, state) == is_news


def test_a_tenant_whose_context_names_no_namespace_is_told_how_to_name_it(cluster, vcctl):
    cluster.create(build.volcano(), build.nodes(1), gang("train", namespace="ml"))
    cluster.user("alice", [rule("get list", "pods podgroups")], namespace="ml")
    elsewhere = cluster.user("alice")
    assert "set-context --current --namespace" in vcctl("status", kubeconfig=elsewhere, code=1).stderr
    assert "1 gang" in vcctl("status", "-n", "ml", kubeconfig=elsewhere, code=0).stdout


def test_a_drain_does_not_blame_the_nodes_for_a_full_queue(offline, saved):
    team = queue("team", capability=build.amounts(2))
    made = build.job("old", queue="team", phase="Running", tasks=[build.task(gpus=4)])
    file = saved(build.volcano(), build.nodes(2), team, made, build.job_members(made, on="gpu-0"))
    shown = offline("evict", "node", "gpu-0", "--dry-run", "--from", file, code=0).stdout
    assert "other nodes have room, but queue team would not take it again now" in shown


def test_a_reservation_for_another_job_does_not_hide_that_a_job_is_overtaken(offline, saved):
    small = [gang(f"small-{i}", gpus=2, on=f"gpu-{i}", hours=1) for i in range(3)]
    train = gang("train", gpus=8, phase="Inqueue", hours=2)
    file = saved(build.volcano(), reserved(), node("gpu-1"), node("gpu-2"), train, small)
    (item,) = found(offline, "train", "--from", file).values()
    assert [cause["code"] for cause in item["causes"]] == ["fragmentation", "nodes-reserved"]
    assert item["expectedStart"]["after"] and "2 younger jobs have overtaken it" in item["notes"][0]


def test_a_doubt_becomes_a_warning_only_if_it_lasts():
    tracker = waits.Tracker(settle=3)
    doubted = Finding(target="job/a", namespace="ml", verdict="unknown", notes=["Its pods may come."])
    tracker.update(Snapshot({}, now=100), [doubted], lambda _: 60)
    assert (tracker.new_doubts(101), tracker.new_doubts(104)) == ({"Its pods may come."}, set())


def operated(**pods):
    owner = build.obj("PyTorchJob", "bert", apiVersion="kubeflow.org/v1")
    return build.podgroup("bert", owner=owner, phase="Running"), build.pod("bert-0", group="bert", owner=owner, **pods)


def test_a_job_whose_podgroup_has_its_name_is_called_by_its_kind(offline, saved):
    file = saved(build.volcano(), node("gpu-0"), operated(node="gpu-0"))
    result = offline("diagnose", "pending", "bert", "--from", file, code=0)
    assert "pytorchjob/bert is not pending" in result.stdout + result.stderr


def test_a_dump_that_lacks_a_kind_of_failed_job_says_so(offline, saved):
    file = saved(heading(), failed_job("a", {}), operated(node="gpu-0", phase="Failed"))
    assert "Not shown: pytorchjobs." in offline("diagnose", "failed", "--from", file, code=0).stderr


@pytest.mark.parametrize("status", ["False", "True"], ids=["seen by its operator", "not seen yet"])
def test_a_job_that_was_just_resumed_has_not_waited_since_its_creation(offline, saved, status):
    conditions = [{"type": "Suspended", "status": status, "lastTransitionTime": build.ago(0.01)}]
    old = pytorchjob(hours=20, status={"conditions": conditions})
    old["spec"]["pytorchReplicaSpecs"] = {"Master": {"replicas": 1, "template": {"spec": build.pod_spec()}}}
    (item,) = found(offline, "--from", saved(build.volcano(), node("gpu-0"), old)).values()
    assert item["pendingSeconds"] < 3600 and item["causes"][0]["message"].startswith("It was resumed")


@pytest.mark.parametrize(("hours", "verdict"), [(-1, "starting"), (1, "unknown")], ids=["just now", "long ago"])
def test_the_kubelets_time_counts_from_the_binding_and_not_from_a_long_wait(offline, saved, hours, verdict):
    bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": build.ago(hours)}
    pod = build.pod("a-0", group="a", node="gpu-0", hours=5) | {"status": {"phase": "Pending", "conditions": [bound]}}
    file = saved(build.volcano(), node("gpu-0"), build.podgroup("a", phase="Running", hours=5), pod)
    assert found(offline, "a", "--from", file)["podgroup/a"]["verdict"] == verdict


@pytest.mark.parametrize("is_outranked", [False, True])
def test_reserve_is_suggested_only_if_it_would_not_refuse(offline, saved, is_outranked):
    small = [gang(f"small-{i}", gpus=2, on=f"gpu-{i}", hours=1) for i in range(2)]
    urgent = gang("urgent", gpus=8, phase="Inqueue", group={"priorityClassName": "high"}) if is_outranked else []
    train = gang("train", gpus=8, phase="Inqueue", hours=2)
    file = saved(build.volcano(), build.nodes(2), build.priority_class("high", 9), train, small, urgent)
    shown = offline("diagnose", "pending", "train", "--from", file, code=0).stdout
    assert shown.count("vcctl reserve") == 1
    assert ("vcctl reserve podgroup/train -n default --dry-run" in shown) == is_outranked

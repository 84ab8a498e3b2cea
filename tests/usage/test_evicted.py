"""`diagnose evicted`: every eviction, whose it was, and whether it loops or helped."""

import pytest

from tests.gpu.test_metrics import serve, values
from tests.support import build
from tests.support.cluster import rule
from tests.support.programs import eventually
from tests.usage.scenes import CASES, event, heading, promise


def case(offline, name, *words):
    return offline.json(*words, "--from", CASES / name / "cluster.json.gz")


def remarks(item):
    return [remark["message"] for remark in item["remarks"]]


def test_a_loop_is_shown_in_full_and_in_status(offline):
    reply = case(offline, "eviction-loop", "diagnose", "evicted", "job/j45569", "-n", "vision")
    assert [each["by"] for each in reply["items"]] == ["Volcano's scheduler"] * 5 + ["admin"] * 2
    loop = reply["loop"]
    assert (loop["evictions"], loop["first"][11:], loop["last"][11:]) == (5, "15:57:56Z", "15:58:49Z")
    futile = ["It helped nobody: job/j45600 (speech) still waits."]
    assert [remarks(each) for each in reply["items"][:5]] == [[], *[futile] * 4]  # the last victim is still leaving
    loops = case(offline, "eviction-loop", "status")["evictionLoops"]
    assert [(each["target"], each["evictions"]) for each in loops] == [("job/j45569", 5), ("job/j45491", 4)]


def test_the_policy_that_fired_is_named(offline):
    (item,) = case(offline, "failure-policy-wins", "diagnose", "evicted", "frail", "-n", "ml")["items"]
    assert "PodFailed -> TerminateJob fired before PodEvicted -> RestartJob" in item["consequence"]
    assert (item["likelyFor"], item["remarks"]) == ([{"target": "job/vip", "namespace": "ml"}], [])


def test_an_eviction_that_helped_nobody(offline):
    (item,) = case(offline, "futile-reclaim", "diagnose", "evicted", "four", "-n", "ml")["items"]
    assert remarks(item) == ["It helped nobody: job/three still waits, and 2 cores that it freed are idle."]


def test_an_anonymized_snapshot_still_tells(offline, tmp_path):
    offline("snapshot", "a.json", "--anonymize", "--from", CASES / "futile-reclaim/cluster.json.gz", code=0)
    (item,) = offline.json("diagnose", "evicted", "-A", "--from", "a.json")["items"]
    assert remarks(item)[0].endswith("still waits, and 2 cores that it freed are idle.")


def test_the_demo_has_a_loop_that_ended(offline):
    (loop,) = offline.json("diagnose", "evicted", "--demo")["loops"]
    assert (loop["target"], loop["by"], loop["evictions"], loop["goesOn"]) == ("job/tune", "the kubelet", 3, False)


def test_a_real_preemption_is_explained_and_reaches_the_metrics(cluster, volcano, kubelet, vcctl):
    policies = [{"event": "PodEvicted", "action": "RestartJob"}]
    cluster.create(build.nodes(1), build.priority_class("high", 100))
    volcano.start(build.scheduler_config("enqueue, allocate, preempt, backfill", drop=["overcommit", "proportion"]))
    cluster.create(build.job("low", 2, gpus=4, cpu=4, memory=4, policies=policies))
    eventually(lambda: cluster.get("Job", "low").get("status", {}).get("running") == 2, 60)
    exporter = serve(vcctl)
    eventually(lambda: values(exporter.get(), "vcctl_job_gpus", "workload") == {"job/low": 8}, 60)
    cluster.create(build.job("vip", priorityClassName="high"))
    eventually(lambda: values(exporter.get(), "vcctl_job_gpus", "workload") == {"job/vip": 1}, 60)
    (item,) = vcctl.json("diagnose", "evicted", "low")["items"]
    assert item["likelyFor"] == [{"target": "job/vip", "namespace": "default"}]
    assert item["consequence"].endswith("its policy PodEvicted -> RestartJob fired") and item["gpuHours"] is not None
    assert remarks(item) == ["It took far more than was needed: 8 GPUs, and job/vip asks for 1."]
    assert values(exporter.get(), "vcctl_job_loss", "workload", "reason") == {"job/low eviction": 1}


def owner(kind, name, version, **options):
    return build.obj(kind, name, apiVersion=version, **{"hours": 1} | options)


def test_pods_that_are_gone_go_to_their_jobs_of_any_kind(offline, saved):
    api = owner("Deployment", "api", "apps/v1")
    jobs = [api, owner("ReplicaSet", "api-6d4f9b", "apps/v1", owner=api), owner("StatefulSet", "db", "apps/v1")]
    jobs += [owner("PyTorchJob", "bert", "kubeflow.org/v1"), owner("RayCluster", "ray", "ray.io/v1")]
    jobs += [owner("Job", "etl", "batch/v1"), build.job("train", hours=1)]
    jobs.append(build.pod("api-6d4f9b-zzzzz", owner=jobs[1]))
    expected = {
        "api-6d4f9b-x7k2p": "deployment/api",
        "db-0": "statefulset/db",
        "bert-master-0": "pytorchjob/bert",
        "ray-small-worker-b8c9d": "raycluster/ray",
        "etl-3-q2w4r": "job.batch/etl",
        "train-worker-1": "job/train",
        "train-2-worker-0": "pod/train-2-worker-0",
        "old-worker-0": "job/old",
    }
    group = event("old-00000000-0000-0000-0000-000000000000", 60, message="reclaim", kind="PodGroup")
    file = saved(heading(), jobs, group, [event(name, 60) for name in expected])
    items = offline.json("diagnose", "evicted", "-A", "--from", file)["items"]
    assert {name: each["target"] for each in items for name in each["pods"]} == expected
    assert len(offline.json("diagnose", "evicted", "pytorchjob/bert", "--from", file)["items"]) == 1


@pytest.mark.parametrize("kind", ["job", "pytorchjob"])
def test_a_new_job_is_not_credited_with_an_older_namesakes_evictions(offline, saved, kind):
    hours = 0.1
    job = build.job("a", hours=hours) if kind == "job" else owner("PyTorchJob", "a", "kubeflow.org/v1", hours=hours)
    file = saved(heading(), job, [event("a-worker-0", seconds) for seconds in (100, 360, 400, 420)])
    reply = offline.json("diagnose", "evicted", f"{kind}/a", "--from", file)
    assert (len(reply["items"]), reply["evictionsOfNamesakes"], reply["loop"]) == (1, 3, None)


def test_only_pods_that_come_back_make_a_loop(offline, saved):
    api = owner("ReplicaSet", "api", "apps/v1")
    jobs = [build.job(name, 3, hours=2) for name in ("shrinks", "slow", "over")]
    events = [event(f"shrinks-worker-{n}", 30 * n) for n in range(3)]
    events += [event("slow-worker-0", 700 * n) for n in range(3)]
    events += [event("over-worker-0", 900 + 30 * n) for n in range(3)]
    events += [event(f"api-bcdf{n}", 20 * n) for n in range(3)]
    file = saved(heading(), jobs, api, build.pod("api-zzzzz", owner=api), events)
    loops = offline.json("diagnose", "evicted", "--from", file)["loops"]
    assert {each["target"]: each["goesOn"] for each in loops} == {"job/over": False, "replicaset/api": True}


def test_evictions_whose_pods_events_have_expired_are_still_counted(offline, saved):
    job = build.job("a", hours=9)
    group = event(f"a-{job['metadata']['uid']}", 60, message="preempt", kind="PodGroup", first=7200, count=9)
    file = saved(heading(), job, group, event("a-worker-0", 60, message="Pod is evicted, because of preempt"))
    reply = offline.json("diagnose", "evicted", "a", "--from", file)
    assert ([each["pods"] for each in reply["items"]], reply["untracedPods"]) == ([["a-worker-0"], []], 7)


@pytest.mark.parametrize(
    ("cpu", "said"),
    [(1, ["It took far more than was needed: 16 GPUs from 2 jobs, and podgroup/small asks for 1."]), (8, [])],
)
def test_an_eviction_is_excessive_only_if_no_resource_explains_it(offline, saved, cpu, said):
    victims = [build.job(name, gpus=8, cpu=4, memory=4, hours=1) for name in "ab"]
    small = build.gang("small", cpu=cpu, queue="other", namespace="web", on="gpu-0", hours=0.1)
    events = [event("a-worker-0", 60), event("b-worker-0", 60), promise(small[1], 60)]
    (item,) = offline.json("diagnose", "evicted", "a", "--from", saved(heading(), victims, small, events))["items"]
    assert (item["likelyFor"], remarks(item)) == ([{"target": "podgroup/small", "namespace": "web"}], said)


def test_a_tenant_is_not_told_that_it_helped_nobody(cluster, vcctl):
    refusal = {"conditions": [{"type": "PodScheduled", "status": "False", "message": "0/1 nodes are unavailable"}]}
    cluster.create(build.volcano(), build.nodes(1), build.podgroup("next"))
    waiting = cluster.create(build.pod("next-0", group="next", status=refusal))
    placed = event("gone", 900, "Scheduled", "Successfully assigned default/gone to gpu-0", uid="u")
    promised = promise(waiting, -86400)  # after the pod's creation, whenever this test runs
    promised["firstTimestamp"] = placed["firstTimestamp"]
    for made in (placed, event("gone", 60, uid="u"), promised):
        made["involvedObject"]["namespace"] = "default"
        cluster.create(made)
    alice = cluster.user("alice", [rule("list", "pods podgroups jobs events")], namespace="default")
    codes = {}
    for who, options in (("administrator", {}), ("tenant", {"kubeconfig": alice})):
        reply = vcctl("diagnose", "evicted", "pod/gone", "-o", "json", code=0, **options).json
        codes[who] = [remark["code"] for remark in reply["items"][0]["remarks"]], reply["warnings"]
    assert codes == {"administrator": (["helped-nobody"], []), "tenant": (["still-waiting"], [])}

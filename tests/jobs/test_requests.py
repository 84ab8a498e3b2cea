"""Commands about one job, or about holds, never list other namespaces' pods and podgroups."""

import json
import re

import pytest

from tests.support import build, crds
from tests.support.cluster import rule
from vcctl.objects.stored import holds

LISTS = re.compile(r"(?:/namespaces/([^/]+))?/(?:pods|podgroups)$")
STUCK = "cannot start unless something is changed"
REQUIRED, HOST = "requiredDuringSchedulingIgnoredDuringExecution", "kubernetes.io/hostname"
RESOURCES = {"Job": "jobs.batch.volcano.sh", "PodGroup": "podgroups.scheduling.volcano.sh", "Pod": "pods"}


def foreign(proxy):
    """The lists of pods or podgroups beyond namespace default, except those of only the held ones."""
    lists = ((request, LISTS.search(request.path)) for request in proxy.requests if request.method == "GET")
    wide = (request for request, found in lists if found and found[1] != "default")
    return [request.target for request in wide if request.query.get("labelSelector") != holds.LABEL]


def hold(kind, lever, *changes, labelled=False, **more):
    """An expired one. Without the label, it is as 0.1.0 and 0.2.0 stored it."""
    record = {"version": 1, "kind": RESOURCES.get(kind, "nodes"), "lever": lever, "changes": changes, "run": "r"}
    record |= {"since": build.ago(2), "renewed": build.ago(2)} | more
    return {"annotations": {holds.KEY: json.dumps(record)}, "labels": {holds.LABEL: "true"} if labelled else {}}


def pytorch(name, gpus):
    template = {"spec": build.pod_spec(gpus=gpus, schedulerName="volcano")}
    spec = {"pytorchReplicaSpecs": {"Master": {"replicas": 1, "template": template}}, "runPolicy": {}}
    return build.obj("PyTorchJob", name, apiVersion="kubeflow.org/v1", spec=spec)


@pytest.fixture
def busy(cluster):
    cluster.create(build.volcano(), build.nodes(1), build.gang("other", gpus=8, on="gpu-0", namespace="theirs"))
    mine = cluster.create(build.job("mine", gpus=0, phase="Running", status={"running": 1}))
    cluster.create(build.job_members(mine, on="gpu-0"), build.job("paused", phase="Aborted"))
    return cluster


def test_no_command_lists_other_namespaces(busy, proxy, vcctl, saved):
    busy.add_crd(crds.crd("kubeflow.org/v1", "PyTorchJob"))
    busy.patch("Node", "gpu-0", {"metadata": hold("Node", "reserve", labelled=True)})  # so the first write sweeps
    fresh = pytorch("bert", 1)
    del fresh["metadata"]["uid"], fresh["metadata"]["creationTimestamp"]
    for words in (
        "job run a --gpus 1",
        "job run b --gpus 9",
        "job run c --gpus 9 --dry-run",
        f"job run -f {saved(fresh)}",
        "job resubmit mine --dry-run --force",
        "job view mine",
        "job view a -o name",
        "job suspend mine",
        "job suspend pytorchjob/bert",
        "job resume paused",
        "job resume pytorchjob/bert",
        "release",
        "release --dry-run",
        *(
            f"__complete {line}"
            for line in ("job view ", "preempt job/", "evict pod ", "podgroup describe ", "release ")
        ),
    ):
        proxy.clear()
        vcctl(*words.split(" "), code=0)
        assert proxy.requests and not foreign(proxy), words
    assert holds.KEY not in busy.get("Node", "gpu-0")["metadata"].get("annotations", {})


def test_submitting_lists_no_pods_at_all(busy, proxy, vcctl):
    assert STUCK in vcctl("job", "run", "huge", "--gpus", "9", code=0).stderr
    assert not [each.target for each in proxy.requests if each.method == "GET" and LISTS.search(each.path)]


def test_view_prints_the_job_before_it_reads_the_cluster(busy, proxy, vcctl):
    job = busy.create(build.job("waits", gpus=8, phase="Pending"))
    busy.create(build.job_members(job, phase="Inqueue"))
    whole = vcctl("job", "view", "waits", code=0).stdout
    assert whole.count("Pod Group:") == 1 and whole.index("Events:") < whole.index("Diagnosis:")
    proxy.hang("^/api/v1/pods")
    vcctl.start("job", "view", "waits").expect("Events:")


def released(vcctl, *words, **options):
    items = vcctl.json("release", *words, **options)["items"]
    return sorted(each["target"] for each in items if each["outcome"] in ("released", "would-release"))


def test_release_finds_labelled_holds_anywhere_and_old_ones_nearby(busy, proxy, vcctl):
    busy.create(build.pod("marked", namespace="theirs", node="gpu-0", **hold("Pod", "mark", labelled=True)))
    busy.create(build.job("old", namespace="theirs", **hold("Job", "scale", deliberate=True)))
    assert [each["target"] for each in vcctl.json("release")["items"]] == ["job/old", "pod/marked"]
    assert not foreign(proxy)
    whole = [each for each in proxy.seen("/(jobs|nodes)(\\?|$)") if "Metadata" not in each.headers["Accept"]]
    assert all(each.query.get("labelSelector") == holds.LABEL or "fieldSelector" in each.query for each in whole)
    assert released(vcctl, "job/old", "-n", "theirs") == ["job/old"]


@pytest.mark.parametrize("place", ["default", "theirs", None])
def test_release_finds_all_that_an_old_preempt_left(busy, vcctl, place):
    """One of its holds, on a job or in the user's namespace, leads to the others. With no such hold, -A does."""
    busy.create(build.podgroup("target", namespace="ml", **hold("PodGroup", "claim")))
    busy.create(build.pod("victim", namespace="theirs", node="gpu-0", **hold("Pod", "mark")))
    wanted = ["pod/victim", "podgroup/target"]
    if place == "default":
        busy.create(build.pod("near", node="gpu-0", **hold("Pod", "mark")))
        wanted.insert(0, "pod/near")
    elif place:
        change = {"path": ["spec", "tasks", "worker", "replicas"], "before": 2, "held": 1}
        busy.create(build.job("scaled", namespace=place, **hold("Job", "scale", change)))
        wanted.insert(0, "job/scaled")
    assert released(vcctl, *([] if place else ["-A"])) == wanted
    assert released(vcctl, "-A") == []


def test_a_tenant_finds_an_old_hold_with_the_right_to_list(busy, vcctl):
    busy.create(build.podgroup("target", **hold("PodGroup", "claim")))
    alice = busy.user("alice", [rule("list", "podgroups")], namespace="default")
    assert released(vcctl, "--dry-run", kubeconfig=alice) == ["podgroup/target"]


def test_a_failed_search_for_old_holds_is_not_called_none(busy, proxy, vcctl):
    proxy.fail(400, "/jobs.*labelSelector=(%21|!)", times=None)
    assert "some holds may have been missed" in vcctl("release", code=1).stderr


def near(app):
    return {"podAffinity": {REQUIRED: [{"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": HOST}]}}


SCENES = {
    "full": (False, build.gang("busy", 2, gpus=8, on=["gpu-0", "gpu-1"], namespace="theirs"), {"gpus": 8}),
    "queue-full": (
        False,
        build.queue("q", capability=build.amounts(8), allocated=build.amounts(8)),
        {"gpus": 8},
    ),
    "affinity": (False, build.pod("db", node="gpu-0", labels={"app": "db"}), {"affinity": near("db")}),
    "quota-used": (
        False,
        build.obj(
            "ResourceQuota", "q", spec={"hard": {"pods": "1"}}, status={"hard": {"pods": "1"}, "used": {"pods": "1"}}
        ),
        {},
    ),
    "queue-too-small": (True, build.queue("q", capability=build.amounts(4)), {"gpus": 8}),
    "guarantee": (True, build.queue("vip", guarantee=build.amounts(12)), {"gpus": 8}),
    "selector": (True, [], {"nodeSelector": {"zone": "none"}}),
    "too-many": (True, [], {"replicas": 3, "gpus": 8}),
    "claim": (True, [], {"volumes": [{"name": "d", "persistentVolumeClaim": {"claimName": "none"}}]}),
}


@pytest.mark.parametrize("scene", SCENES)
def test_the_warning_is_for_what_no_other_work_could_change(offline, saved, scene):
    is_stuck, others, asks = SCENES[scene]
    claim = build.obj("PersistentVolumeClaim", "data", apiVersion="v1", spec={})
    dump = saved(build.volcano(), build.nodes(2), claim, others)
    job = saved(build.job("new", queue="q" if "queue" in scene else "default", tasks=[build.task(**asks)]))
    result = offline("job", "run", "-f", job, "--dry-run", "--from", dump, code=0)
    assert (STUCK in result.stderr) == is_stuck, result.stderr


@pytest.mark.parametrize(("group", "is_stuck"), [("shared", False), ("shard", True)])
def test_a_job_may_join_a_gang_of_its_namespace(offline, saved, group, is_stuck):
    dump = saved(build.volcano(), build.nodes(1), build.gang("shared", minimum=2))
    template = {
        "metadata": {"annotations": {"scheduling.k8s.io/group-name": group}},
        "spec": build.pod_spec(schedulerName="volcano"),
    }
    job = saved(build.obj("Job", "new", apiVersion="batch/v1", spec={"template": template}))
    assert (STUCK in offline("job", "run", "-f", job, "--dry-run", "--from", dump, code=0).stderr) == is_stuck

"""`evict job --hold`, `evict podgroup --hold` and `release`."""

import json
from unittest.mock import Mock

import pytest

from tests.evict.scenes import HOLD, RESTART, held, leaving, running_job
from tests.support import build, crds
from tests.support.programs import eventually
from vcctl.actions.eviction import release
from vcctl.objects import ownership
from vcctl.objects.stored import holds
from vcctl.sources.files import loading

NOW = ("--yes", "--timeout", "0s")
POD = {"metadata": {"labels": {"app": "w"}}, "spec": build.pod_spec(restartPolicy="Always")}
APP = {"replicas": 2, "selector": {"matchLabels": {"app": "w"}}, "template": POD}
OWNERS = {
    "deployment": ("apps/v1/Deployment", APP, {"replicas": 0}),
    "statefulset": ("apps/v1/StatefulSet", APP, {"replicas": 0}),
    "job.batch": ("batch/v1/Job", {"template": {"spec": build.pod_spec()}}, {"suspend": True}),
    "pytorchjob": ("kubeflow.org/v1/PyTorchJob", {"runPolicy": {}}, {"runPolicy": {"suspend": True}}),
    "jobset": ("jobset.x-k8s.io/v1alpha2/JobSet", {"suspend": False}, {"suspend": True}),
    "rayjob": ("ray.io/v1/RayJob", {"shutdownAfterJobFinishes": True}, {"suspend": True}),
}


def owned_gang(cluster, noun, schema=None, **meta):
    kind, spec, _ = OWNERS[noun]
    version, _, name = kind.rpartition("/")
    if "." in version:
        cluster.add_crd(crds.crd(version, name, spec=schema))
    owner = cluster.create(build.obj(name, "w", apiVersion=version, spec=spec, **meta))
    cluster.create(build.gang("w", 2, on="gpu-0", owner=owner))
    return kind, owner


def counts(cluster, name="train"):
    spec = cluster.get("Job", name)["spec"]
    return spec["minAvailable"], [(task["replicas"], task["minAvailable"]) for task in spec["tasks"]]


def test_without_hold_the_whole_gang_is_evicted(cluster, vcctl):
    running_job(cluster.create, "train")
    running_job(cluster.create, "other")
    vcctl("evict", "job", "train", *NOW, code=0)
    assert (leaving(cluster), held(cluster)) == (["train-worker-0", "train-worker-1"], [])


def test_a_hold_is_one_write_and_stays_until_it_is_named(cluster, proxy, vcctl):
    before = running_job(cluster.create, "train")["spec"]
    vcctl("evict", "job", "train", "--hold", "--reason", "demo", *NOW, code=0)
    (write,) = [request.json for request in proxy.seen("/jobs/train$") if request.method == "PATCH"]
    assert (
        write["spec"]["minAvailable"] == 0
        and {"uid", "resourceVersion", "annotations", "labels"} == write["metadata"].keys()
    )
    assert counts(cluster) == (0, [(0, 0)])
    assert "already scaled to 0" in vcctl("evict", "job", "train", "--hold", *NOW, code=3).stderr
    assert [(each["outcome"], each["reason"]) for each in vcctl.json("release")["items"]] == [("left", "demo")]
    assert vcctl.json("release", "job/train", "--dry-run")["items"][0]["outcome"] == "would-release"
    vcctl("release", "job/train", code=0)
    assert (cluster.get("Job", "train")["spec"], held(cluster)) == (before, [])
    vcctl("release", "job/train", code=1)


def test_a_hold_that_may_have_landed_is_not_reported_as_nothing(cluster, proxy, vcctl):
    running_job(cluster.create, "train")
    proxy.on(lambda _: proxy.fail(500, "/jobs/train$", times=None), "/jobs/train$", method="PATCH", after=True)
    proxy.drop("/jobs/train$", method="PATCH", after=True)
    result = vcctl("evict", "job", "train", "--hold", *NOW)
    assert (result.code, counts(cluster)) == (4, (0, [(0, 0)]))
    assert "may or may not be scaled to 0" in result.stderr and "stayed" not in result.stderr


@pytest.mark.parametrize("noun", OWNERS)
def test_other_owners_are_held_and_restored(cluster, vcctl, noun):
    kind, owner = owned_gang(cluster, noun)
    vcctl("evict", "podgroup", "w", "--hold", *NOW, code=0)
    assert cluster.get(kind, "w")["spec"] == owner["spec"] | OWNERS[noun][2]
    vcctl("release", f"{noun}/w", code=0)
    switched_off = json.loads(json.dumps(OWNERS[noun][2]).replace("true", "false")) if "job" in noun else {}
    assert (cluster.get(kind, "w")["spec"], held(cluster, kind)) == (owner["spec"] | switched_off, [])


def test_an_owner_that_would_be_put_straight_back_is_not_held(cluster, vcctl):
    owned_gang(cluster, "deployment")
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "w"}
    spec = {"scaleTargetRef": target, "maxReplicas": 3}
    cluster.create(build.obj("HorizontalPodAutoscaler", "scaler", apiVersion="autoscaling/v2", spec=spec))
    assert "autoscaler scaler" in vcctl("evict", "podgroup", "w", "--hold", *NOW, code=3).stderr
    running_job(cluster.create, "train", labels={"kustomize.toolkit.fluxcd.io/name": "ml"})
    assert "Flux manages it" in vcctl("evict", "job", "train", "--hold", *NOW, code=3).stderr


def test_a_crd_that_drops_the_field_is_noticed(cluster, vcctl):
    kind, _ = owned_gang(
        cluster, "rayjob", {"type": "object", "properties": {"shutdownAfterJobFinishes": {"type": "boolean"}}}
    )
    assert "dropped the field" in vcctl("evict", "podgroup", "w", "--hold", *NOW, code=1).stderr
    assert held(cluster, kind) == []


def test_release_keeps_what_a_person_changed(cluster, vcctl):
    running_job(cluster.create, "train", tasks=[build.task("master"), build.task("worker", 4)])
    vcctl("evict", "job", "train", "--hold", *NOW, code=0)
    tasks = cluster.get("Job", "train")["spec"]["tasks"]
    tasks[1]["replicas"] = 2
    cluster.patch("Job", "train", {"spec": {"tasks": tasks}})
    assert "kept what was changed since: spec.tasks.worker.replicas" in vcctl("release", "train", code=0).stdout
    assert counts(cluster) == (3, [(1, 1), (2, 2)])


@pytest.fixture
def suspended(cluster, vcctl):
    """A PyTorchJob whose operator has begun to delete its pods."""
    kind, _ = owned_gang(cluster, "pytorchjob")
    vcctl("evict", "podgroup", "w", "--hold", *NOW, code=0)
    for name in cluster.names("Pod"):
        cluster.must("DELETE", cluster.path("Pod", name))
    return lambda: cluster.get(kind, "w")["spec"]["runPolicy"]["suspend"]


def test_release_resumes_a_job_only_after_its_last_old_pod(cluster, suspended, vcctl):
    command = vcctl.start("release", "pytorchjob/w")
    command.expect("Waiting for the old pods of pytorchjob/w")
    cluster.delete("Pod", "w-0")
    assert (command.signal().code, suspended()) == (130, True)
    command = vcctl.start("release", "pytorchjob/w")
    command.expect("Waiting for the old pods")
    cluster.delete("Pod", "w-1")
    assert (command.wait().code, suspended()) == (0, False)


def test_a_job_that_was_held_while_it_waited_keeps_its_wait(cluster, vcctl):
    job = cluster.create(build.job("train", gpus=9, phase="Pending"))
    cluster.create(build.volcano(), build.nodes(1), build.job_members(job, phase="Pending")[0])
    vcctl("evict", "job", "train", "--hold", *NOW, code=0)
    vcctl("release", "job/train", code=0)
    waited = json.loads(cluster.get("Job", "train")["metadata"]["annotations"]["vcctl.volcano.sh/waited"])
    assert waited["uid"] == job["metadata"]["uid"] and waited["released"]


STORED = {
    "version": 1,
    "kind": "jobs.batch.volcano.sh",
    "lever": "scale",
    "changes": [{"path": ["spec", "tasks", "worker", "replicas"], "before": 5, "held": 0}],
    "renewed": "2020-01-01T00:00:00Z",
}


def test_a_stored_record_is_released_but_not_its_copy(cluster, vcctl):
    note = {HOLD: json.dumps(STORED | {"addedLater": True})}
    cluster.create(build.job("train", 0, annotations=note), build.podgroup("copy", annotations=note))
    assert [(each["target"], each["outcome"]) for each in vcctl.json("release")["items"]] == [("job/train", "released")]
    assert counts(cluster) == (0, [(5, 0)])


def left_behind(cluster, expires):
    """What a preempt leaves that is killed: a reserved node and a held victim."""

    def marks(**record):
        record = STORED | {"run": "dead", "expires": expires} | record
        return {"annotations": {HOLD: json.dumps(record)}, "labels": {holds.LABEL: "true"}}

    taints = [{"key": key, "value": "dead", "effect": "NoSchedule"} for key in (holds.RESERVED, "theirs")]
    cluster.create(build.node("gpu-0", taints=taints, **marks(kind="nodes", lever="reserve", changes=[])))
    cluster.create(build.job("train", 0, **marks()), build.job("kept", 0, **marks(deliberate=True, run="other")))
    cluster.create(build.pod("loose", node="gpu-0"))


@pytest.mark.parametrize("line", ["evict pod loose --force --yes --timeout 0s", "queue create new", "job delete kept"])
def test_a_command_that_acts_lifts_expired_holds(cluster, vcctl, line):
    left_behind(cluster, "2020-01-01T00:02:00Z")
    vcctl(*line.split(), "--dry-run", code=0)
    assert held(cluster) == ["gpu-0", "kept", "train"]
    assert "Released an expired hold: node/gpu-0 was reserved" in vcctl(*line.split(), code=0).stderr
    assert (set(held(cluster)) - {"kept"}, counts(cluster)) == (set(), (0, [(5, 0)]))
    assert [taint["key"] for taint in cluster.get("Node", "gpu-0")["spec"]["taints"]] == ["theirs"]
    assert ("kept" in held(cluster)) == ("delete" not in line)


def test_a_hold_that_has_not_expired_stays(cluster, vcctl):
    left_behind(cluster, "2999-01-01T00:00:00Z")
    vcctl("evict", "pod", "loose", "--force", *NOW, code=0)
    assert held(cluster) == ["gpu-0", "kept", "train"]


def test_a_watching_recover_lifts_expired_holds_also_those_that_state_no_expiry(cluster, vcctl):
    cluster.create(build.volcano(), build.job("old", 0, annotations={HOLD: json.dumps(STORED)}))
    left_behind(cluster, "2020-01-01T00:02:00Z")
    command = vcctl.start("recover", "-A", "--watch", "--allow", "notify", "--yes")
    eventually(lambda: held(cluster) == ["kept"])
    assert command.signal().stderr.count("Released an expired hold") == 3


@pytest.mark.parametrize(
    "text",
    [
        "{not json",
        json.dumps(STORED | {"version": 2}),
        json.dumps(STORED | {"changes": [{"path": ["spec", "queue"], "before": "vip", "held": "default"}]}),
    ],
)
def test_a_record_that_cannot_be_trusted_changes_nothing(cluster, proxy, vcctl, text):
    cluster.create(build.job("train", 0, annotations={HOLD: text}))
    assert "damaged, or is from a later vcctl" in vcctl("release", code=1).stderr
    assert vcctl.json("release", "--dry-run", code=1)["items"][0]["outcome"] == "failed"
    assert not proxy.writes


LOWERED = {"path": ["spec", "runPolicy", "schedulingPolicy", "minAvailable"], "before": 3, "held": None}


@pytest.mark.parametrize("odd", [{"lever": "mark", "changes": []}, {"changes": [LOWERED]}])
def test_a_record_that_was_edited_by_hand_does_not_break_release(cluster, vcctl, odd):
    record = STORED | {"kind": "pytorchjobs.kubeflow.org"} | odd
    kind, _ = owned_gang(cluster, "pytorchjob", annotations={HOLD: json.dumps(record)})
    vcctl("release", code=0)
    assert held(cluster, kind) == []


def test_a_name_is_looked_up_among_many_holds_in_one_pass(saved, monkeypatch):
    jobs = [build.job(f"j{n}", 0, annotations={HOLD: json.dumps(STORED)}) for n in range(50)]
    groups = [build.podgroup(f"g{n}", owner=job) for n, job in enumerate(jobs)]
    snapshot = loading.load([saved(jobs, groups)]).read(*holds.wants("default"))
    monkeypatch.setattr(ownership, "label_of", label_of := Mock(wraps=ownership.label_of))
    (result,) = release.release(None, snapshot, ["podgroup/g7"], stale_after=0, dry_run=True)
    assert result.found.label == "job/j7" and label_of.call_count <= len(groups)


@pytest.mark.parametrize(
    ("policies", "lever", "retries"),
    [([], "scale", 0), (RESTART, "scale", 1), ([{"event": "PodEvicted", "action": "RestartPod"}], "abort", 1)],
)
def test_under_volcano_a_held_job_stays_away_and_costs_what_the_plan_said(
    cluster, volcano, vcctl, policies, lever, retries
):
    def state():
        status = cluster.get("Job", "train").get("status", {})
        return status.get("running", 0), status.get("retryCount", 0)

    volcano.start()
    cluster.create(build.nodes(1), build.job("train", 2, policies=policies))
    eventually(lambda: state() == (2, 0))
    (victim,) = vcctl.json("evict", "job", "train", "--hold", "--yes")["victims"]
    assert (victim["hold"], victim["retries"], victim["outcome"]) == (lever, retries, "evicted")
    volcano.settle()
    assert cluster.names("Pod") == []
    assert [each["through"] for each in vcctl.json("diagnose", "evicted", "job/train")["items"]] == ["vcctl"]
    vcctl("release", "job/train", code=0)
    eventually(lambda: state() == (2, retries))


def test_an_abort_that_the_controller_has_not_seen_is_withdrawn(cluster, vcctl):
    running_job(cluster.create, "train", policies=[{"event": "PodEvicted", "action": "AbortJob"}])
    command = vcctl.start("evict", "job", "train", "--hold", "--yes")
    eventually(lambda: cluster.names("Command"))
    command.close()
    vcctl("release", "job/train", code=0)
    assert cluster.names("Command") == held(cluster) == []


def test_release_explains_a_hold_that_stays_below_its_table_on_a_terminal(cluster, vcctl):
    cluster.create(build.node("gpu-0"))
    vcctl("evict", "node", "gpu-0", "--yes", code=0)
    *table, why = vcctl.tty("release", code=0).plain.strip().splitlines()[-3:]
    assert table[1].split()[-1] == "left"
    assert why == "node/gpu-0: the hold is deliberate, so release it by name"
    assert "left: the hold is deliberate" in vcctl("release", code=0).stdout

"""Jobs of other kinds that have no pods, are suspended, or need more than their podgroup's minimum."""

import shlex

import pytest

from tests.diagnosis.test_held import codes, found, suspended
from tests.support import build, crds
from tests.support.build import ago, amounts, gang, node, obj, pod, podgroup, queue
from tests.support.cluster import rule

REFUSAL = 'pods "web-1" is forbidden: violates PodSecurity "restricted:latest"'
QUOTA = "exceeded quota: q, requested: requests.cpu={}, used: requests.cpu=3, limited: requests.cpu=4"
TEMPLATE = {"metadata": {"labels": {"app": "web"}}, "spec": build.pod_spec()}
KINDS = {
    **dict.fromkeys(("PyTorchJob", "TFJob", "MPIJob", "XGBoostJob", "PaddleJob", "JAXJob"), "kubeflow.org/v1"),
    **dict.fromkeys(("RayJob", "RayCluster"), "ray.io/v1"),
    "TrainJob": "trainer.kubeflow.org/v1alpha1",
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "SparkApplication": "sparkoperator.k8s.io/v1beta2",
    "LeaderWorkerSet": "leaderworkerset.x-k8s.io/v1",
    "ModelServing": "workload.serving.volcano.sh/v1alpha1",
    "ElasticJob": "elastic.iml.github.io/v1alpha1",
    "Job": "batch/v1",
    **dict.fromkeys(("Deployment", "StatefulSet", "ReplicaSet"), "apps/v1"),
}


def owner(kind, name="a", hours=1, **body):
    return obj(kind, name, apiVersion=KINDS[kind], hours=hours, **body)


def pytorchjob(name="bert", in_queue="default", spec=None, **body):
    roles = {role: {"replicas": 1, "template": TEMPLATE} for role in ("Master", "Worker")}
    policy = {"schedulingPolicy": {"queue": in_queue}}
    return owner("PyTorchJob", name, spec={"pytorchReplicaSpecs": roles, "runPolicy": policy} | (spec or {}), **body)


def warning(subject, message=REFUSAL, reason="FailedCreate", hours=0):
    about = build.reference(subject) | {"namespace": subject["metadata"]["namespace"]}
    del about["controller"]
    fields = {"type": "Warning", "reason": reason, "message": f"Error creating: {message}", "lastTimestamp": ago(hours)}
    name, space = f"{about['name']}.1", about["namespace"]
    return obj("Event", name, namespace=space, apiVersion="v1", involvedObject=about, hours=hours, **fields)


def true(kind, **fields):
    return {"conditions": [{"type": kind, "status": "True", **fields}]}


def verdicts(items):
    return {target: (item["verdict"], *codes(item)[:1]) for target, item in items.items()}


@pytest.fixture
def scene(saved):
    return lambda *objects: ("--from", saved(build.volcano(), node("gpu-0"), *objects))


def test_every_kind_is_found_by_its_own_event(offline, scene):
    jobs = [owner(kind, kind.lower()) for kind in KINDS]
    items = found(offline, *scene(jobs, map(warning, jobs)))
    assert list(verdicts(items).values()) == [("stuck", "pod-creation-refused")] * len(KINDS)
    assert items["job.batch/job"]["causes"][0]["message"] == f"The API server refuses its pods: {REFUSAL}"


@pytest.mark.parametrize("target", [(), ("deployment/web",), ("web",), ("replicaset/web-1",)])
def test_a_deployment_has_the_cause_of_its_replica_set(offline, scene, target):
    web = owner("Deployment", "web", spec={"replicas": 1})
    part = owner("ReplicaSet", "web-1", spec={"replicas": 1}, owner=web)
    items = found(offline, *target, *scene(web, part, warning(part)))
    assert verdicts(items) == {"deployment/web": ("stuck", "pod-creation-refused")}


@pytest.mark.parametrize("options", [(), ("--anonymize",)])
def test_a_snapshot_keeps_the_refusals(offline, scene, tmp_path, options):
    web = owner("Deployment", "web", status=true("ReplicaFailure", reason="FailedCreate", message=REFUSAL))
    store = owner("StatefulSet", "store")
    offline("snapshot", "s.json", *options, *scene(web, store, warning(store)), code=0)
    items = found(offline, "-A", "--from", "s.json")
    assert list(verdicts(items).values()) == [("stuck", "pod-creation-refused")] * 2
    assert ("web-1" in (tmp_path / "s.json").read_text()) == (not options)


@pytest.mark.parametrize(
    ("event", "verdict", "code"),
    [
        ({"message": QUOTA.format(5)}, "stuck", "pod-creation-refused"),
        ({"message": QUOTA.format("1500m")}, "unknown", "pod-creation-refused"),
        ({"message": 'serviceaccount "default" not found'}, "unknown", "pod-creation-refused"),
        ({"hours": 0.9}, "unknown", "pod-creation-refused"),
        ({"reason": "FailedToCreateService"}, "stuck", "job-setup-failed"),
        ({"reason": "FailedDelete"}, "unknown", "no-pods-created"),
    ],
)
def test_only_a_lasting_failure_is_stuck(offline, scene, event, verdict, code):
    ray = owner("RayCluster")
    items = found(offline, *scene(ray, warning(ray, **event), gang("now", on="gpu-0")))
    assert verdicts(items) == {"raycluster/a": (verdict, code)}


def test_healthy_owners_are_not_stuck(offline, scene):
    off, done = owner("Deployment", "off", spec={"replicas": 0}), owner("Job", "done", status=true("Complete"))
    mended, reborn = owner("StatefulSet", "mended"), pytorchjob("reborn", hours=0)
    earlier = warning(reborn)
    earlier["involvedObject"]["uid"] = "of-an-earlier-job"
    source = scene(
        *(off, warning(off), done, warning(done), reborn, earlier),
        *(mended, warning(mended, hours=0.1), pod("mended-0", owner=mended, node="gpu-0")),
        owner("Deployment", "new", hours=0),
        pytorchjob("ended", "gone", status=true("Succeeded")),
    )
    assert verdicts(found(offline, *source)) == {"pytorchjob/reborn": ("unknown", "no-pods-created")}
    assert "deployment/off is not pending" in offline("diagnose", "pending", "deploy/off", *source, code=0).stderr


def test_an_admitted_job_whose_pods_are_refused_is_not_starting(offline, scene):
    bert = pytorchjob()
    group = podgroup("bert", minimum=2, phase="Inqueue", owner=bert)
    items = found(offline, "bert", *scene(bert, group, warning(bert, reason="FailedCreatePod")))
    assert verdicts(items) == {"pytorchjob/bert": ("stuck", "pod-creation-refused")}


@pytest.mark.parametrize(("ages", "verdict"), [((), "unknown"), ((0,), "unknown"), ((1,), "stuck")])
def test_pods_of_an_admitted_job_may_be_on_their_way(offline, scene, ages, verdict):
    bert = pytorchjob()
    pods = [pod("bert-master-0", group="bert", owner=bert, hours=age) for age in ages]
    items = found(offline, *scene(bert, podgroup("bert", minimum=2, phase="Inqueue", owner=bert), pods))
    assert verdicts(items) == {"pytorchjob/bert": (verdict, "gang-too-few-pods")}


def test_a_closed_queue_keeps_the_podgroup_from_being_made(offline, scene):
    ray = owner("RayJob", labels={"volcano.sh/queue-name": "shut"})
    item = found(offline, "rayjob/a", *scene(ray, queue("shut", state="Closed")))["rayjob/a"]
    assert (item["verdict"], codes(item), item["queue"]) == ("stuck", ["queue-closed"], "shut")
    assert item["fixes"][0]["commands"] == ["vcctl queue operate shut -a open"]


def test_a_suspended_job_is_called_so_and_gets_no_fix(offline, scene):
    paused, idle = (owner("TrainJob", name, spec={"suspend": True}) for name in ("paused", "idle"))
    queued = owner("Job", spec={"suspend": True}, labels={"kueue.x-k8s.io/queue-name": "q"})
    source = scene(paused, podgroup("paused", phase="Inqueue", owner=paused), idle, queued, suspended())
    assert verdicts(found(offline, *source)) == {
        "trainjob/paused": ("stuck", "job-suspended"),
        "pytorchjob/bert": ("stuck", "held-by-vcctl"),
    }
    for name in ("trainjob/paused", "trainjob/idle"):
        item = found(offline, name, *source)[name]
        assert (codes(item), item["fixes"]) == (["job-suspended"], [])
        assert f"vcctl job resume {name} -n default" in item["causes"][0]["detail"]
    item = found(offline, "job.batch/a", *source)["job.batch/a"]
    assert (item["verdict"], item["causes"][0]["detail"]) == ("unknown", None)


def spark(name, executors=1, running=0):
    def member(suffix, role, placed):
        return pod(f"{name}-{suffix}", group=name, labels={"spark-role": role}, node="gpu-0" if placed else None)

    workers = [member(f"exec-{i}", "executor", i < running) for i in range(executors)]
    return [podgroup(name, queue="team", phase="Running"), member("driver", "driver", True), *workers]


def without_gang(name, **options):
    job = pytorchjob(name, **options)
    group = f"podgroup-{job['metadata']['uid']}"
    pods = [pod(f"{name}-{i}", group=group, owner=job, node=place) for i, place in enumerate(("gpu-0", None))]
    return [job, podgroup(group, queue="team", phase="Running", owner=job), *pods]


def team(gpus):
    return queue("team", capability=amounts(gpus=gpus))


@pytest.mark.parametrize("crowd", [0, 160])
@pytest.mark.parametrize(("make", "code"), [(spark, "driver-without-executors"), (without_gang, "gang-scheduling-off")])
def test_jobs_that_each_use_what_the_other_needs_are_stuck(offline, scene, make, code, crowd):
    others = [gang(f"x{i}", queue="none", namespace="else") for i in range(crowd)]
    locked = found(offline, *scene(team(2), make("a"), make("b"), gang("late", queue="team"), others))
    assert sorted(verdicts(locked).values()) == sorted([("stuck", code)] * 2 + [("stuck", "queue-capability-full")])
    freed = found(offline, *scene(team(3), make("a"), make("b"), gang("ends", queue="team", on="gpu-0"), others))
    assert list(verdicts(freed).values()) == [("waiting", code)] * 2


@pytest.mark.parametrize("crowd", [0, 160])
def test_one_executor_is_enough_for_a_driver_to_end(offline, scene, crowd):
    others = [gang(f"x{i}", queue="none", namespace="else") for i in range(crowd)]
    items = found(offline, *scene(team(3), spark("a", 9), spark("b", 2, running=1), others))
    assert verdicts(items) == {
        "podgroup/a": ("waiting", "driver-without-executors"),
        "podgroup/b": ("waiting", "surplus-pods-pending"),
    }


def test_an_elastic_job_runs_without_its_other_pods(offline, scene):
    elastic = without_gang("a", spec={"elasticPolicy": {"minReplicas": 1}})
    assert verdicts(found(offline, *scene(team(2), elastic, without_gang("b")))) == {
        "pytorchjob/a": ("waiting", "surplus-pods-pending"),
        "pytorchjob/b": ("waiting", "gang-scheduling-off"),
    }


def test_a_misspelt_queue_for_an_administrator_and_for_tenants(cluster, vcctl):
    cluster.add_crd(crds.crd("kubeflow.org/v1", "PyTorchJob"))
    cluster.create(build.volcano(), node("gpu-0"), queue("research"), pytorchjob(in_queue="reserch", namespace="ml"))
    spec = {"selector": {"matchLabels": {"app": "web"}}, "template": TEMPLATE | {"spec": build.pod_spec()}}
    spec["template"]["spec"]["restartPolicy"] = "Always"
    cluster.create(warning(cluster.create(owner("StatefulSet", "store", namespace="ml", spec=spec))))
    own = [rule("get list create delete", "pods podgroups events pytorchjobs statefulsets")]
    alone = cluster.user("alone", own, namespace="ml")
    reader = cluster.user("reader", own, namespace="ml")
    cluster.user("reader", [rule("get list", "queues nodes")])

    def seen(*words, **user):
        return {item["target"]: item for item in vcctl.json("diagnose", "pending", *words, "-n", "ml", **user)["items"]}

    store = {"statefulset/store": ("stuck", "pod-creation-refused")}
    assert (
        verdicts(seen()) == verdicts(seen(kubeconfig=reader)) == store | {"pytorchjob/bert": ("stuck", "queue-missing")}
    )
    items = seen(kubeconfig=alone)
    assert verdicts(items) == store | {"pytorchjob/bert": ("unknown", "no-pods-created")}
    assert "unless queue reserch exists" in items["pytorchjob/bert"]["causes"][0]["detail"]
    move, create = seen("bert", kubeconfig=reader)["pytorchjob/bert"]["fixes"]
    assert (move["summary"], create["summary"]) == ("Move it to queue research", "Create queue reserch")
    assert (move["needsAdministrator"], create["needsAdministrator"]) == (False, True)
    vcctl(*shlex.split(move["commands"][0])[1:], "--yes", kubeconfig=reader, code=0)
    item = seen("bert", kubeconfig=reader)["pytorchjob/bert"]
    assert (item["queue"], item["verdict"], codes(item)) == ("research", "unknown", ["no-pods-created"])


def test_tenants_learn_of_a_suspension_and_of_a_driver_alone(cluster, vcctl):
    cluster.add_crd(crds.crd("kubeflow.org/v1", "PyTorchJob"))
    cluster.create(build.volcano(), node("gpu-0"), team(2), spark("a"), spark("b"))
    cluster.create(pytorchjob(spec={"runPolicy": {"suspend": True}}))
    own = [rule("get list", "pods podgroups pytorchjobs")]
    users = [cluster.user(name, own, namespace="default") for name in ("alone", "reader")]
    cluster.user("reader", [rule("get list", "queues nodes")])
    for user in users:
        (job,) = vcctl.json("diagnose", "pending", "bert", kubeconfig=user)["items"]
        assert (job["verdict"], codes(job)) == ("stuck", ["job-suspended"])
        (driver,) = vcctl.json("diagnose", "pending", "podgroup/a", kubeconfig=user)["items"]
        assert codes(driver)[0] == "driver-without-executors"
        assert driver["verdict"] in ("stuck", "unknown")


def test_kinds_that_are_not_installed_are_not_asked_for(cluster, proxy, vcctl):
    cluster.create(build.volcano(), node("gpu-0"))
    vcctl("diagnose", "pending", "-A", code=0)
    assert not [each for each in proxy.requests if any(word in str(each) for word in ("kubeflow", "ray.io", "events"))]

"""`diagnose fit` for the jobs of operators, whose podgroups and pods are foreseen from their manifests."""

import json

import pytest

from tests.support import build
from tests.workloads import scenes
from vcctl.analysis import submission
from vcctl.errors import VcctlError
from vcctl.objects import decoding, kinds, quantity, workloads
from vcctl.objects.kubernetes import pods
from vcctl.objects.snapshot import Snapshot

QUEUE = "scheduling.volcano.sh/queue-name"
MIN_MEMBER = "scheduling.volcano.sh/group-min-member"
STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
MEBIBYTE = 2**20 * quantity.UNIT


def replicated_job(name, step="", **fields):
    template = {"spec": {"schedulerName": "volcano", "containers": [{"name": "node", "image": "x"}]}}
    return {"name": name, "template": {"metadata": {"labels": {STEP: step}}, "spec": {"template": template}}, **fields}


def runtime(*jobs, gang=True, **policy):
    spec = {"mlPolicy": policy, "template": {"spec": {"replicatedJobs": jobs or [replicated_job("node", "trainer")]}}}
    spec |= {"podGroupPolicy": {"volcano": {}}} if gang else {}
    meta = {"name": "torch"}
    return {"apiVersion": scenes.VERSIONS["TrainJob"], "kind": "ClusterTrainingRuntime", "metadata": meta, "spec": spec}


def train_job(**spec):
    trainer = {"numNodes": 3, "resourcesPerNode": {"limits": {"nvidia.com/gpu": 2}}}
    return scenes.owner("TrainJob", spec={"runtimeRef": {"name": "torch"}, "trainer": trainer} | spec)


def spark(**spec):
    side = {"gpu": {"name": "nvidia.com/gpu", "quantity": 3}}
    return scenes.owner("SparkApplication", spec={"batchScheduler": "volcano", "driver": side, "executor": side} | spec)


def all_three(kind, **spec):
    return scenes.owner(kind, spec={"template": scenes.template()} | spec, annotations={MIN_MEMBER: "3"})


def elastic_job():
    return scenes.owner(
        "ElasticJob", spec={"replicaSpecs": {"worker": {"replicas": 1, "template": scenes.template(6)}}}
    )


SIX_GPUS = {
    **{kind: [scenes.training_job(kind, lead="Launcher" if kind == "MPIJob" else "Master")] for kind in scenes.FIELDS},
    "TrainJob": [train_job(), runtime()],
    "TrainJob with no podgroup policy": [train_job(), runtime(gang=False)],
    "JobSet": scenes.job_set()[:1],
    "Job": [all_three("Job", parallelism=3)],
    "RayJob": scenes.ray_job()[:1],
    "RayCluster": scenes.ray_cluster()[:1],
    "SparkApplication": [spark()],
    "LeaderWorkerSet": scenes.leader_worker_set()[:1],
    "ModelServing": scenes.model_serving()[:1],
    "ElasticJob": [elastic_job()],
    "Deployment": [all_three("Deployment", replicas=3)],
    "ReplicaSet": [all_three("ReplicaSet", replicas=3)],
    "StatefulSet": [all_three("StatefulSet", replicas=3, podManagementPolicy="Parallel")],
}


@pytest.fixture
def fit(offline, saved):
    def run(manifests, *objects, gpus=8, code=0):
        cluster = saved(build.volcano(), build.node("gpu-0", gpus=gpus), *objects)
        return offline.json("diagnose", "fit", "-f", saved(*manifests), "--from", cluster, code=code)

    return run


def forecast(manifest, *runtimes):
    known = [(kinds.named(each["apiVersion"], each["kind"]), each) for each in runtimes]
    snapshot = Snapshot({kind: [decoding.convert(kind, each)] for kind, each in known}, now=0)
    return workloads.of(kinds.named(manifest["apiVersion"], manifest["kind"])).forecast(manifest, snapshot)


def test_every_operator_has_a_case():
    covered = {kinds.named(each[0]["apiVersion"], each[0]["kind"]) for each in SIX_GPUS.values()}
    assert covered == {entry.kind for entry in workloads.TABLE[1:] if entry.is_listed}


@pytest.mark.parametrize("manifests", SIX_GPUS.values(), ids=SIX_GPUS)
def test_a_job_starts_only_where_all_that_it_needs_fits(fit, manifests):
    (item,) = fit(manifests, gpus=6)["items"]
    assert item["verdict"] == "starting" and item["target"].startswith(manifests[0]["kind"].lower())
    (item,) = fit(manifests, gpus=5, code=3)["items"]
    assert item["verdict"] == "stuck" and item["fixes"][0]["verified"]


@pytest.mark.parametrize(
    "manifests",
    [
        [scenes.training_job(spec={"runPolicy": {"schedulingPolicy": {"queue": "gone"}}})],
        [scenes.training_job("MPIJob", lead="Launcher", annotations={QUEUE: "gone"})],
        [scenes.owner("RayCluster", spec=scenes.RAY, labels={"volcano.sh/queue-name": "gone"})],
        [spark(batchSchedulerOptions={"queue": "gone"})],
        [
            train_job(
                runtimePatches=[{"trainingRuntimeSpec": {"template": {"metadata": {"annotations": {QUEUE: "gone"}}}}}]
            ),
            runtime(),
        ],
    ],
    ids=lambda manifests: manifests[0]["kind"],
)
def test_each_operator_has_its_own_field_for_the_queue(fit, manifests):
    (item,) = fit(manifests, code=3)["items"]
    assert (item["queue"], item["causes"][0]["code"]) == ("gone", "queue-missing")


def test_a_runtime_is_read_from_the_cluster(fit):
    assert fit([train_job()], runtime())["items"][0]["verdict"] == "starting"


@pytest.mark.parametrize(
    ("manifest", "why"),
    [
        (train_job(), "ClusterTrainingRuntime torch"),
        (scenes.owner("RayJob", spec={"clusterSelector": {"ray.io/cluster": "a"}}), "no spec.rayClusterSpec"),
        (spark(sparkConf={"spark.kubernetes.driver.podTemplateFile": "a.yaml"}), "file that only Spark reads"),
        (spark(driver={"memory": "4Gi"}), "does not take '4Gi'"),
        (scenes.owner("ElasticJob", spec={"replicaSpecs": {"worker": {}}}), "its master decides"),
        (all_three("StatefulSet", replicas=3), "one pod at a time"),
        (all_three("Job", parallelism=2**31 - 1), "more than 50000 pods"),
        (scenes.model_serving(replicas=2**31 - 1)[0], "more than 2000 groups"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_foreseen_is_said(offline, saved, manifest, why):
    result = offline("diagnose", "fit", "-f", saved(manifest), "--from", saved(build.volcano(), build.nodes(1)), code=1)
    assert "cannot be foreseen" in result.stderr and why in result.stderr


def test_pods_of_another_scheduler_get_no_verdict_but_a_fix(fit):
    (item,) = fit([spark(batchScheduler=None)])["items"]
    assert (item["verdict"], item["causes"][0]["code"]) == ("unknown", "other-scheduler")
    assert item["fixes"][0]["summary"] == "Set the schedulerName of its pods to volcano"
    assert all(";" in fix["summary"] for fix in fit([spark(batchScheduler=None)], gpus=5)["items"][0]["fixes"])


def test_a_service_that_volcano_does_not_schedule_is_passed_over(fit):
    service = scenes.owner("Deployment", "web", spec={"template": scenes.template(0, schedulerName="")})
    assert [item["target"] for item in fit([service, scenes.training_job()])["items"]] == ["pytorchjob/j"]


def test_a_job_takes_the_place_of_its_namesake(fit):
    result = fit([scenes.training_job()], scenes.training())
    assert result["items"][0]["verdict"] == "starting" and any("exists already" in each for each in result["warnings"])


def test_a_quota_holds_back_foreseen_pods(fit):
    hard = {"requests.nvidia.com/gpu": "4"}
    quota = build.obj("ResourceQuota", "q", spec={"hard": hard}, status={"hard": hard})
    assert fit([scenes.training_job()], quota, code=3)["items"][0]["verdict"] == "stuck"


def test_fixes_shrink_the_job_in_its_file(fit):
    def fixes(job, gpus):
        return {fix["summary"]: fix["commands"] for fix in fit([job], gpus=gpus, code=3)["items"][0]["fixes"]}

    assert fixes(scenes.training_job(), 5)["Run with 1 worker pod"] == []
    alone = scenes.owner("RayCluster", spec={"headGroupSpec": {"template": scenes.template(16)}})
    assert "Request 8 GPUs per pod, in the pod template of raycluster/j" in fixes(alone, 8)


def test_spark_adds_its_overhead_to_the_heap():
    conf = {"spark.executor.pyspark.memory": "1g", "spark.executor.instances": "4", "spark.executor.cores": "3"}
    manifest = spark(type="Python", driver={"memory": "512m"}, executor={"memory": "10g"}, sparkConf=conf)
    driver, executors = forecast(manifest).units[0].pods
    assert pods.requests(driver.template.spec)["memory"] == (512 + 384) * MEBIBYTE
    assert pods.requests(executors.template.spec) == {"cpu": 3000, "memory": 15 * 1024 * MEBIBYTE, "pods": 1000}
    assert executors.count == 4


def test_a_ray_job_reserves_for_its_submitter_and_its_autoscaler_joins_the_head():
    (unit,) = forecast(scenes.ray_job(rayClusterSpec=scenes.RAY | {"enableInTreeAutoscaling": True})[0]).units
    each = pods.requests(unit.pods[1].template.spec)["cpu"]
    assert (unit.spec.min_member, quantity.parse(unit.spec.min_resources["cpu"])) == (2, 2 * each + 500)
    assert pods.requests(unit.pods[0].template.spec)["cpu"] == each + 500


def test_an_mpi_launcher_counts_as_one_of_the_nodes():
    made = runtime(replicated_job("launcher", "trainer"), replicated_job("node"), mpi={"runLauncherAsNode": True})
    sets = forecast(train_job(), made).units[0].pods
    assert [(each.count, pods.requests(each.template.spec)["nvidia.com/gpu"]) for each in sets] == [
        (1, 2000),
        (2, 2000),
    ]


def test_an_initializer_ends_before_the_trainer_begins(fit):
    jobs = replicated_job("data"), replicated_job("node", "trainer", dependsOn=[{"name": "data", "status": "Complete"}])
    assert [unit.name for unit in forecast(train_job(), runtime(*jobs, gang=False)).units] == ["j-node-0"]
    (item,) = fit([train_job(), runtime(*jobs)], code=3)["items"]
    assert item["causes"][0]["code"] == "gang-too-few-pods"


SELECTOR = {"spec": {"nodeSelector": {"pool": "a"}}}
PATCH = {"spec": {"replicatedJobs": [{"name": "node", "template": {"spec": {"template": SELECTOR}}}]}}


@pytest.mark.parametrize(
    "spec",
    [
        {"runtimePatches": [{"trainingRuntimeSpec": {"template": PATCH}}]},
        {"podTemplateOverrides": [{"targetJobs": [{"name": "node"}], **SELECTOR}]},
        {"podSpecOverrides": [{"targetJobs": [{"name": "node"}], **SELECTOR["spec"]}]},
    ],
    ids=lambda spec: next(iter(spec)),
)
def test_a_train_job_patches_its_runtime(spec):
    (found,) = forecast(train_job(**spec), runtime()).units[0].pods
    assert (found.count, found.template.spec.node_selector) == (3, {"pool": "a"})


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("manifests", SIX_GPUS.values(), ids=SIX_GPUS)
def test_a_manifest_with_any_field_wrong_is_answered_or_refused(manifests):
    manifests = json.loads(json.dumps(manifests))
    manifests[0]["metadata"]["namespace"] = "default"
    named = [kinds.named(each["apiVersion"], each["kind"]) for each in manifests]
    outcomes = set()
    for holder, key in list(places(manifests[0]["spec"])):
        right = holder[key]
        for holder[key] in (None, "x", -1, 0, [], {}, ["x"], {"x": "y"}, right):
            try:
                objects = [(kind, submission.decoded(kind, each)) for kind, each in zip(named, manifests, strict=True)]
            except ValueError:
                continue
            try:
                outcomes.add(bool(submission.submitted(Snapshot({}, now=0), objects)[1].pods))
            except VcctlError:
                outcomes.add(False)
    assert outcomes == {True, False}


@pytest.mark.parametrize(("mode", "code"), [("Immediate", 0), ("WaitForFirstConsumer", 0), (None, 3)])
def test_a_new_claim_beside_the_job_gets_the_default_class(fit, mode, code):
    def listed(version, kind, *items):
        return [{"apiVersion": version, "kind": kind, "metadata": meta, **more} for meta, more in items]

    default = {"storageclass.kubernetes.io/is-default-class": str(bool(mode)).lower()}
    fields = {"provisioner": "disks", "volumeBindingMode": mode or "Immediate"}
    store = listed("storage.k8s.io/v1", "StorageClass", ({"name": "fast", "annotations": default}, fields))
    used = listed("v1", "PersistentVolume", ({"name": "used"}, {"status": {"phase": "Bound"}}))
    claim = listed("v1", "PersistentVolumeClaim", ({"name": "data"}, {"spec": {}}))
    mounting = scenes.template(volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    (item,) = fit([scenes.training_job(pods=mounting), *claim], store, used, code=code)["items"]
    assert item["verdict"] == ("stuck" if code else "starting")

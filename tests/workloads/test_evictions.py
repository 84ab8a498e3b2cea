"""What the plans of the commands that evict make of each kind of workload."""

import json
from pathlib import Path

import pytest

from tests.evict.scenes import RANKS
from tests.support import build
from tests.workloads import scenes
from tests.workloads.scenes import KUBEFLOW, job_set, pods_of, training

CHECKPOINT = "vcctl.volcano.sh/last-checkpoint"
COMPLETES = [{"event": "TaskCompleted", "action": "CompleteJob"}]
LEADER, WORKER = 0, -1


@pytest.fixture
def plan(offline, saved):
    def run(objects, *words, code=0):
        file = saved(build.volcano(), RANKS, build.nodes(1), objects)
        scope = () if "node" in words else ("-n", "default")
        return offline(*words, *scope, "--dry-run", "--from", file, "-o", "json", code=code)

    return run


def urgent(gpus):
    return build.gang("urgent", gpus=gpus, phase="Inqueue", priorityClassName="high")


def rule(action, **more):
    return {"maxRestarts": 2, "rules": [{"action": action, **more}]}


def retained(**policy):
    return scenes.leader_worker_set(persistentVolumeClaimRetentionPolicy=policy)


ENDS = {
    "a PyTorchJob under Never": (training(), WORKER, "fails the job permanently under restartPolicy Never"),
    "a master that would restart": (training(restart="OnFailure"), LEADER, "may end with its master"),
    "a worker whose master is not restarted": (training(restart=["Never", "Always"]), WORKER, "its master exits"),
    "ExitCode": (training(restart="ExitCode"), WORKER, "under restartPolicy ExitCode"),
    "a backoffLimit": (training(restart="Always", spec={"runPolicy": {"backoffLimit": 3}}), WORKER, "backoffLimit 3"),
    "a TFJob": (training("TFJob", lead="Chief", restart="OnFailure"), WORKER, "under any restartPolicy"),
    "an XGBoostJob": (training("XGBoostJob", restart="OnFailure"), WORKER, "permanently under restartPolicy OnFailure"),
    "a JAXJob that sets no policy": (training("JAXJob", restart=""), WORKER, "restartPolicy Never"),
    "the training operator's MPIJob": (training("MPIJob", lead="Launcher"), WORKER, "mpirun fails"),
    "the MPI operator's launcher": (scenes.mpi_v2(), LEADER, "without this launcher"),
    "a batch Job": (scenes.batch_job(backoffLimit=0), WORKER, "exceeds backoffLimit 0"),
    "a JobSet with no policy": (job_set(), WORKER, "fails permanently"),
    "a rule before maxRestarts": (job_set(rule("FailJobSet", targetReplicatedJobs=["node"])), WORKER, "FailJobSet"),
    "a rule that might match": (job_set(rule("FailJobSet", onJobFailureMessagePatterns=["x"])), WORKER, "FailJobSet"),
    "a JobSet out of restarts": (job_set({"maxRestarts": 2}, status={"restarts": 2}), WORKER, "maxRestarts 2 is used"),
    "a TrainJob": (scenes.train_job(), WORKER, "fails permanently"),
    "a Ray head": (scenes.ray_job(backoffLimit=2), LEADER, "Ray head"),
    "a RayJob's worker": (scenes.ray_job(), WORKER, "unless its program survives"),
    "a SparkApplication's driver": (scenes.spark(), LEADER, "Spark driver"),
    "a task that completes the job": (scenes.volcano_job(COMPLETES), LEADER, "TaskCompleted, and policy CompleteJob"),
}


@pytest.mark.parametrize(("objects", "which", "said"), ENDS.values(), ids=list(ENDS))
def test_part_of_a_job_that_might_end_is_refused_and_the_hinted_command_holds_it(plan, objects, which, said):
    refusal = plan(objects, "evict", "pod", pods_of(objects)[which], code=3).stderr
    assert said in refusal and "--allow-job-end" in refusal
    hinted = refusal.partition("instead: vcctl ")[2].split()[:-2]
    (victim,) = plan(objects, *hinted).json["victims"]
    assert victim["target"].split("/")[0].split(".")[0] == objects[0]["kind"].lower()
    assert victim["hold"] and sorted(victim["pods"]) == sorted(pods_of(objects))
    assert victim["consequence"].startswith("is resumed only after its pods are gone")


SURVIVES = {
    "a PyTorchJob under OnFailure": (training(restart="OnFailure"), WORKER, "is re-created", []),
    "a PaddleJob that sets no policy": (training("PaddleJob", restart=""), WORKER, "is re-created", []),
    "a TFJob's dynamic worker": (
        training("TFJob", lead="Chief", restart="Always", spec={"enableDynamicWorker": True}),
        WORKER,
        "is re-created",
        [],
    ),
    "a job that has failed": (training(status={"conditions": [{"type": "Failed", "status": "True"}]}), 0, "none", []),
    "a TrainJob's JobSet": (
        scenes.train_job({"maxRestarts": 3}),
        WORKER,
        "restart 1 of 3",
        ["j-lead-0-0", "j-node-0-0"],
    ),
    "a rule for another Job": (
        job_set(rule("FailJobSet", targetReplicatedJobs=["lead"])),
        WORKER,
        "restart 1 of 2",
        ["j-lead-0-0", "j-node-0-0"],
    ),
    "a rule for another reason": (
        job_set(rule("FailJobSet", onJobFailureReasons=["PodFailurePolicy"]), status={"restarts": 9}),
        LEADER,
        "restart 1 of 2",
        ["j-node-0-0", "j-node-0-1"],
    ),
    "a rule for one Job": (job_set(rule("RestartJobAndIgnoreMaxRestarts")), WORKER, "not count", ["j-node-0-0"]),
    "a RayCluster's worker": (scenes.ray_cluster(), WORKER, "is re-created", []),
    "a RayJob with retries": (scenes.ray_job(backoffLimit=2), WORKER, "retry 1 of 2", []),
    "an executor": (scenes.spark_pods(), WORKER, "is replaced by its driver", []),
    "a driver with retries": (
        scenes.spark(restartPolicy={"type": "OnFailure", "onFailureRetries": 1}),
        LEADER,
        "retry 1 of 1",
        ["j-exec-1", "j-exec-2"],
    ),
    "a LeaderWorkerSet": (scenes.leader_worker_set(), WORKER, "all re-created", ["j-0", "j-0-1"]),
    "its worker under None": (scenes.leader_worker_set(restartPolicy="None"), WORKER, "is re-created", []),
    "its leader under None": (scenes.leader_worker_set(restartPolicy="None"), LEADER, "all", ["j-0-1", "j-0-2"]),
    "a ModelServing's role": (scenes.model_serving(), WORKER, "its role's", ["j-0-decode-0-0"]),
    "its group": (
        scenes.model_serving(recoveryPolicy="ServingGroupRecreate"),
        WORKER,
        "serving group",
        ["j-0-decode-0-0", "j-0-prefill-0-0"],
    ),
    "an ElasticJob's worker": (scenes.elastic_job(2), WORKER, "relaunch 3 of 3", []),
    "a Deployment": (scenes.replicated("Deployment"), WORKER, "is re-created", []),
    "a StatefulSet": (scenes.replicated("StatefulSet"), WORKER, "is re-created", []),
    "part of a task": (scenes.volcano_job(worker_policies=COMPLETES), WORKER, "is re-created", []),
}


@pytest.mark.parametrize(("objects", "which", "said", "also"), SURVIVES.values(), ids=list(SURVIVES))
def test_a_job_that_survives_loses_only_what_its_operator_takes(plan, objects, which, said, also):
    (victim,) = plan(objects, "evict", "pod", pods_of(objects)[which]).json["victims"]
    assert said in victim["consequence"] and (victim["alsoDeleted"], victim["hold"]) == (also, None)


UNHOLDABLE = {
    "an unknown kind": (scenes.unknown(), "does not know what a Workflow does"),
    "a DLRover master": (scenes.elastic_job(), "no way to keep a ElasticJob's pods away"),
    "a bare Spark driver": (scenes.spark_pods(), "ends with its Spark driver"),
    "a RayJob that keeps its cluster": (scenes.ray_job(shutdownAfterJobFinishes=False), "shutdownAfterJobFinishes"),
    "a RayCluster, whose jobs end under a hold too": (scenes.ray_cluster(), "may all end with its Ray head"),
    "a job of Kueue's": (training(labels={"kueue.x-k8s.io/queue-name": "q"}), "Kueue manages it"),
}


@pytest.mark.parametrize(("objects", "said"), UNHOLDABLE.values(), ids=list(UNHOLDABLE))
def test_a_drain_is_refused_where_no_hold_saves_the_job(plan, objects, said):
    assert said in plan(objects, "evict", "node", "gpu-0", "--force", code=3).stderr
    (victim,) = plan(objects, "evict", "node", "gpu-0", "--force", "--allow-job-end").json["victims"]
    assert victim["hold"] is None


def test_a_drain_suspends_the_whole_job_even_where_ending_jobs_is_allowed(plan):
    objects = training()
    objects[-1]["spec"]["nodeName"] = "gpu-1"
    for flags in ((), ("--allow-job-end",)):
        (victim,) = plan([objects, build.node("gpu-1")], "evict", "node", "gpu-0", *flags).json["victims"]
        assert (victim["hold"], victim["pods"], victim["fitsElsewhere"]) == ("suspend", pods_of(objects), True)
        assert "takes 1 member on gpu-1 too" in victim["note"]


def test_naming_every_pod_suspends_the_job_and_allowing_its_end_takes_only_a_part(plan):
    objects = training()
    assert plan(objects, "evict", "pod", *pods_of(objects)).json["victims"][0]["hold"] == "suspend"
    (victim,) = plan(objects, "evict", "pod", "j-worker-0", "--allow-job-end").json["victims"]
    assert (victim["hold"], victim["pods"], victim["gpuHours"]) == (None, ["j-worker-0"], 60)


def test_a_deliberate_hold_is_not_said_to_be_resumed(plan):
    (victim,) = plan(training(), "evict", "podgroup", "j", "--hold").json["victims"]
    assert victim["consequence"] == "starts again when the hold is released"


def test_the_job_is_the_nearest_owner_in_the_table(plan):
    def target(*objects):
        return plan(objects, "evict", "podgroup", "j").json["victims"][0]["target"]

    for above in (scenes.owner("Workflow"), scenes.owner("Job", "starter")):
        assert target(above, training(owner=above)) == "pytorchjob/j"
    assert target(scenes.leader_worker_set()) == "leaderworkerset/j"


@pytest.mark.parametrize(
    ("objects", "said"),
    [
        (retained(whenScaled="Delete"), "would delete its volume claims"),
        (scenes.ray_cluster(above=scenes.owner("RayService")), "its RayService would put it straight back"),
        (retained(whenDeleted="Delete"), "would delete its volume claims"),
        (scenes.replicated("ReplicaSet", scenes.owner("Rollout")), "its Rollout would put it straight back"),
    ],
)
def test_what_must_not_be_scaled(plan, objects, said):
    assert said in plan(objects, "evict", "podgroup", "j", "--hold", code=3).stderr


def test_a_group_whose_claims_go_with_it_is_protected(plan):
    refusal = plan(retained(whenDeleted="Delete"), "evict", "pod", "j-0-1", "--delete-emptydir-data", code=3)
    assert "deletes the workers' volume claims" in refusal.stderr
    plan(retained(whenScaled="Delete"), "evict", "pod", "j-0-1")


@pytest.mark.parametrize(
    ("make", "volume", "code"),
    [
        (scenes.ray_cluster, "ray-logs", 0),
        (scenes.spark, "spark-local-dir-1", 0),
        (scenes.spark_pods, "spark-local-dir-1", 0),
        (scenes.ray_cluster, "results", 3),
        (scenes.batch_job, "ray-logs", 3),
    ],
)
def test_only_an_operators_own_emptydir_is_scratch(plan, make, volume, code):
    objects = make()
    objects[-1]["spec"]["volumes"] = [{"name": volume, "emptyDir": {}}]
    result = plan(objects, "evict", "pod", pods_of(objects)[-1], code=code)
    assert ("--delete-emptydir-data" in result.stderr) == bool(code)


LED = {
    "PyTorchJob": lambda: training(restart="OnFailure"),
    "Volcano Job": scenes.volcano_job,
    "RayCluster": scenes.ray_cluster,
    "SparkApplication": scenes.spark,
    "LeaderWorkerSet": lambda: scenes.leader_worker_set(restartPolicy="None"),
    "ElasticJob": scenes.elastic_job,
}


@pytest.mark.parametrize("kind", LED)
def test_a_leader_is_never_surplus_though_it_would_lose_least(plan, kind):
    objects = LED[kind]()
    leader = next(each for each in objects if each["kind"] == "Pod")
    leader["status"]["startTime"] = build.ago(1)
    (victim,) = plan([objects, urgent(4)], "preempt", "podgroup/urgent").json["victims"]
    assert len(victim["pods"]) == 1 and victim["pods"] != [leader["metadata"]["name"]]


def test_workers_whose_loss_ends_the_job_are_no_surplus(plan):
    (victim,) = plan([training(), urgent(4)], "preempt", "podgroup/urgent", "--allow-job-end").json["victims"]
    assert (victim["hold"], len(victim["pods"])) == ("suspend", 3)


def test_preempting_a_ray_cluster_says_what_becomes_of_its_jobs(plan):
    (victim,) = plan([scenes.ray_cluster(), urgent(8)], "preempt", "podgroup/urgent").json["victims"]
    assert victim["hold"] == "suspend" and "must be submitted again" in victim["consequence"]


def test_surplus_pods_never_add_up_to_a_completed_task(plan):
    objects = scenes.volcano_job(worker_policies=COMPLETES)
    (victim,) = plan([objects, urgent(6)], "preempt", "podgroup/urgent").json["victims"]
    assert (victim["hold"], len(victim["pods"])) == ("scale", 3)


@pytest.mark.parametrize(
    ("checkpoint", "hours"),
    [(build.ago(1), 1), (build.ago(30), 10), (build.ago(-1), 10), ("soon", 10), (build.ago(1)[:-1], 10), ("", 10)],
    ids=["recent", "before the start", "ahead", "no time", "no zone", "empty"],
)
def test_loss_counts_from_a_checkpoint_that_can_be_believed(plan, checkpoint, hours):
    assert plan(training(annotations={CHECKPOINT: checkpoint}), "evict", "podgroup", "j").json["gpuHours"] == 6 * hours


def test_a_checkpoint_saves_nothing_of_a_job_that_ends(plan):
    objects = training(annotations={CHECKPOINT: build.ago(1)})
    assert plan(objects, "evict", "pod", "j-worker-0", "--allow-job-end").json["gpuHours"] == 60


def test_the_label_of_argo_cd_2_is_noted_and_is_no_obstacle(plan):
    (victim,) = plan(training(labels={"app.kubernetes.io/instance": "app"}), "evict", "podgroup", "j").json["victims"]
    assert victim["hold"] == "suspend" and "Argo CD may revert the hold" in victim["note"]


def test_preempt_names_no_flag_that_it_lacks(plan):
    result = plan([scenes.replicated("DaemonSet"), urgent(8)], "preempt", "podgroup/urgent", code=3)
    assert "DaemonSet" in result.stdout and "--allow-daemonset" not in result.stdout + result.stderr


@pytest.mark.parametrize("flags", [(), ("--anonymize",)])
def test_a_snapshot_keeps_the_plan_and_no_secret(offline, saved, tmp_path, flags):
    template = scenes.template(container={"image": "hush/x", "env": [{"name": "A", "value": "hush"}], "args": ["hush"]})
    template["metadata"] = {"annotations": {"vault": "hush"}, "labels": {"team": "zebra"}}
    objects = training(lead="Zebra", pods=template, annotations={CHECKPOINT: build.ago(1)})
    objects[2]["metadata"]["labels"][KUBEFLOW + "job-role"] = "master"
    objects[2]["spec"]["containers"][0]["image"] = "hush/x"
    offline("snapshot", "out.json", "--from", saved(build.volcano(), build.nodes(1), objects), *flags, code=0)
    text = Path(tmp_path, "out.json").read_text()
    assert "hush" not in text and ("zebra" in text.lower()) != bool(flags)
    (node,) = next(shelf["objects"] for shelf in json.loads(text)["kinds"] if shelf["kind"] == "Node")
    (victim,) = offline.json("evict", "node", node["metadata"]["name"], "--dry-run", "--from", "out.json")["victims"]
    assert (victim["hold"], victim["gpuHours"]) == ("suspend", 6) and "restartPolicy Never" in victim["note"]

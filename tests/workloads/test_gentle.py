"""Which kinds of job `defrag` moves, and which `reserve` waits for."""

import pytest

from tests.evict.test_preempt_plan import old, snapshot, waiting
from tests.support import build
from tests.workloads import scenes
from vcctl.analysis.preemption import moving, planner
from vcctl.analysis.preemption import waiting as reserving

KINDS = {  # the objects, the hold under which it moves (False if it cannot), and whether it ends by itself
    "PyTorchJob": (scenes.training(), "suspend", True),
    "TFJob": (scenes.training("TFJob", lead="Chief"), "suspend", True),
    "MPIJob": (scenes.mpi_v2(), "suspend", True),
    "batch Job": (scenes.batch_job(), "suspend", True),
    "JobSet": (scenes.job_set(), "suspend", True),
    "TrainJob": (scenes.train_job(), "suspend", True),
    "RayJob": (scenes.ray_job(), "suspend", True),
    "RayCluster": (scenes.ray_cluster(), False, False),
    "SparkApplication": (scenes.spark(), "suspend", True),
    "Spark's own pods": (scenes.spark_pods(), False, True),
    "LeaderWorkerSet": (scenes.leader_worker_set(), None, False),
    "ModelServing": (scenes.model_serving(), None, False),
    "ElasticJob": (scenes.elastic_job(), False, True),
    "Deployment": (scenes.replicated("Deployment"), None, False),
    "StatefulSet": (scenes.replicated("StatefulSet"), None, False),
    "Volcano Job": (scenes.volcano_job(), None, True),
    "a kind that is not in the table": (scenes.unknown(), False, True),
}


@pytest.mark.parametrize(("objects", "hold", "ends"), KINDS.values(), ids=list(KINDS))
def test_each_kind(objects, hold, ends):
    service = scenes.owner("ReplicaSet", "stays")
    stays = build.pod(
        "stays-0", gpus=2, node="gpu-1", owner=service, annotations={"karpenter.sh/do-not-disrupt": "true"}
    )
    world = snapshot(objects, service, stays, waiting(gpus=8), nodes=2)
    moved, reserved = (planner.for_target(world, "train", "default", method=m.METHOD) for m in (moving, reserving))
    if hold is False:
        assert moved.refusal and moved.is_empty
    else:
        (victim,) = moved.victims
        assert (len(victim.going), victim.destination, victim.hold and victim.hold.lever) == (3, ["gpu-1"], hold)
    assert reserved.nodes == (["gpu-0"] if ends else [])


DEADLINES = {
    "batch Job": scenes.batch_job(activeDeadlineSeconds=11 * 3600),
    "PyTorchJob": scenes.training(spec={"runPolicy": {"activeDeadlineSeconds": 11 * 3600}}),
    "RayJob": scenes.ray_job(activeDeadlineSeconds=11 * 3600),
}


@pytest.mark.parametrize("objects", DEADLINES.values(), ids=list(DEADLINES))
def test_a_jobs_deadline_says_how_long_the_wait_is(objects):
    plan = planner.for_target(snapshot(objects, waiting(gpus=8)), "train", "default", method=reserving.METHOD)
    assert plan.wait.seconds == 3600


def test_all_the_podgroups_of_a_waiting_jobset_get_nodes():
    top, parts = scenes.owner("JobSet", "train", spec={}), []
    for name in ("a", "b"):
        parts.append(part := scenes.owner("Job", f"train-{name}", spec={}, owner=top))
        parts += build.gang(f"train-{name}", gpus=8, owner=part, phase="Inqueue")
    jobs = [old(f"j{n}", on=f"gpu-{n}", gpus=2, hours=n + 1) for n in range(3)]
    for module in (moving, reserving):
        plan = planner.for_target(snapshot(top, parts, jobs, nodes=3), "jobset/train", "default", method=module.METHOD)
        assert {"gpu-0", "gpu-1"} <= {*plan.nodes} and len(plan.groups) == 2

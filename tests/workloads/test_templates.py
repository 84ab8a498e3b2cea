"""Submitted jobs of Ray, Kthena and LeaderWorkerSet, whose pod templates are read."""

import json
import shlex

import jsonpatch
import pytest

from tests.evict.scenes import RANKS, collect, running_job
from tests.support import build, crds
from tests.workloads import scenes

TYPO = {"nodeSelector": {"gpu": "a10O"}}


def jobs(pods):
    ray = {
        "headGroupSpec": {"template": pods},
        "workerGroupSpecs": [{"groupName": "gpu", "replicas": 1, "template": pods}],
    }
    role = {"name": "decode", "entryTemplate": pods, "workerReplicas": 1, "workerTemplate": pods}
    return {
        "RayCluster": (scenes.owner("RayCluster", spec=ray), "ray-j-pg"),
        "RayJob": (scenes.owner("RayJob", spec={"rayClusterSpec": ray, "shutdownAfterJobFinishes": True}), "ray-j-pg"),
        "ModelServing": (scenes.owner("ModelServing", spec={"template": {"roles": [role]}}), "j-0"),
        "LeaderWorkerSet": (
            scenes.owner("LeaderWorkerSet", spec={"leaderWorkerTemplate": {"workerTemplate": pods}}),
            "",
        ),
    }


def without_pods(kind, pods):
    job, name = jobs(pods)[kind]
    return [
        job,
        build.podgroup(name, minimum=2, needs=build.amounts(4), phase="Pending", owner=job, priorityClassName="high"),
    ]


@pytest.mark.parametrize("kind", jobs({}))
def test_a_fix_patches_every_template(offline, saved, kind):
    job, _ = jobs(scenes.template(**TYPO))[kind]
    waiting = build.podgroup("g", minimum=1, phase="Inqueue", owner=job), build.pod("p", owner=job, group="g", **TYPO)
    file = saved(build.volcano(), build.node("gpu-0", labels={"gpu": "a100"}), job, waiting)
    fix = offline.json("diagnose", "pending", "g", "--from", file)["items"][0]["fixes"][0]
    (patch,) = (shlex.split(each)[-1] for each in fix["commands"] if each.startswith("kubectl patch"))
    mended, _ = jobs(scenes.template(nodeSelector={"gpu": "a100"}))[kind]
    assert jsonpatch.apply_patch(json.loads(json.dumps(job)), json.loads(patch))["spec"] == mended["spec"]


@pytest.mark.parametrize("kind", ["RayCluster", "RayJob", "ModelServing"])
def test_templates_that_fit_no_node_are_stuck_before_there_are_pods(offline, saved, kind):
    file = saved(build.volcano(), RANKS, build.nodes(1), without_pods(kind, scenes.template(**TYPO)))
    (item,) = offline.json("diagnose", "pending", "--from", file)["items"]
    assert (item["verdict"], item["causes"][0]["code"]) == ("stuck", "node-selector-mismatch")


def test_nothing_is_evicted_for_pods_that_should_exist_and_do_not(offline, saved):
    running_job(collect(objects := []), "old", 1, gpus=8, hours=1, priorityClassName="low")
    file = saved(build.volcano(), RANKS, build.nodes(1), objects, without_pods("RayJob", scenes.template()))
    (item,) = offline.json("diagnose", "pending", "rayjob/j", "--from", file)["items"]
    assert item["verdict"] == "unknown"
    command = "preempt", "rayjob/j", "--dry-run", "--from", file
    assert "It may be down" in offline(*command, code=3).stderr
    assert [victim["target"] for victim in offline.json(*command, "--allow-unmodelled")["victims"]] == ["job/old"]


def test_a_job_set_is_resubmitted_since_its_templates_cannot_change(cluster, vcctl):
    cluster.add_crd(crds.crd(scenes.VERSIONS["JobSet"], "JobSet"))
    listed = [{"name": "node", "template": {"spec": {"template": scenes.template(**TYPO)}}}]
    job = cluster.create(scenes.owner("JobSet", spec={"replicatedJobs": listed}))
    waiting = build.podgroup("g", minimum=1, phase="Inqueue", owner=job), build.pod("p", owner=job, group="g", **TYPO)
    cluster.create(build.volcano(), build.node("gpu-0", labels={"gpu": "a100"}), waiting)
    (command,) = vcctl.json("diagnose", "pending", "g")["items"][0]["fixes"][0]["commands"]
    assert command.startswith("vcctl job resubmit jobset/j -n default --patch")
    assert "a100" in vcctl(*shlex.split(command)[1:], "--dry-run").stdout

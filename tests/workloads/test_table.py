"""The columns of the table of workload kinds that describe a job's own manifest."""

import pytest

from tests.support import build
from tests.workloads import scenes
from vcctl.objects import decoding, kinds, workloads
from vcctl.objects.workloads.base import Group

TRAINING = {"master": 1, "worker": 2}
SUSPEND, REPLICAS, RUN_POLICY = ("spec", "suspend"), ("spec", "replicas"), ("spec", "runPolicy", "suspend")
KINDS = [
    # the job, its roles, its podgroup, its switch, whether it ends
    (scenes.volcano_job(), TRAINING, Group("j-*", 1), None, True),
    *((scenes.training(kind), TRAINING, Group("j", 3), RUN_POLICY, True) for kind in scenes.FIELDS),
    (scenes.train_job(), {}, Group("j", None), SUSPEND, True),
    (scenes.job_set(), {"lead": 1, "node": 2}, None, SUSPEND, True),
    (scenes.batch_job(), {"": 3}, None, SUSPEND, True),
    (scenes.ray_job(), {"headgroup": 1, "gpu": 2}, Group("ray-j-pg", 3), SUSPEND, True),
    (scenes.ray_cluster(), {"headgroup": 1, "gpu": 2}, Group("ray-j-pg", 3), SUSPEND, False),
    (scenes.spark(), {"driver": 1, "executor": 2}, Group("spark-j-pg", 1), SUSPEND, True),
    (scenes.leader_worker_set(), {"leader": 1, "worker": 2}, Group("j-0-*", 3), REPLICAS, False),
    (scenes.model_serving(), {"prefill": 1, "decode": 1, "decode-worker": 1}, Group("j-0", 3), REPLICAS, False),
    (scenes.elastic_job(), {"dlrover-master": 1, "worker": 2}, None, None, True),
    *((scenes.replicated(k), {"": 3}, None, REPLICAS, False) for k in ("Deployment", "ReplicaSet", "StatefulSet")),
]


def kind_of(manifest):
    return kinds.named(manifest["apiVersion"], manifest["kind"])


@pytest.mark.parametrize("row", KINDS, ids=lambda row: repr(kind_of(row[0][0])))
def test_a_kinds_roles_podgroup_and_switch(row):
    (manifest, *_), roles, group, switch, ends = row
    entry = workloads.of(kind_of(manifest))
    assert {role.name: role.replicas for role in entry.roles(manifest)} == roles
    assert all(role.template(manifest).spec.containers for role in entry.roles(manifest) if role.path)
    assert (entry.podgroup(manifest), entry.switch, entry.ends) == (group, switch, ends)
    assert not workloads.may_hold(entry.kind, ("spec", "template"))
    if switch:
        assert workloads.may_hold(entry.kind, switch) and entry.kind in workloads.holdable()
        assert workloads.resumed(entry.kind, switch, None) is (None if switch == REPLICAS else False)


def test_every_kind_of_job_has_a_row_here():
    assert {kind_of(row[0][0]) for row in KINDS} == {entry.kind for entry in workloads.TABLE if entry.is_listed}


def test_an_autoscaled_ray_cluster_needs_only_its_fewest_workers():
    manifest = scenes.owner("RayCluster", spec=scenes.RAY | {"enableInTreeAutoscaling": True})
    assert workloads.of(kind_of(manifest)).podgroup(manifest).minimum == 2


def test_a_count_that_is_no_number_is_named():
    manifest = build.obj("Deployment", "j", spec={"replicas": "two"})
    with pytest.raises(ValueError, match=r"spec\.replicas must be a whole number"):
        workloads.of(kind_of(manifest)).roles(manifest)


def true(*types):
    return {"conditions": [{"type": each, "status": "True"} for each in types]}


@pytest.mark.parametrize(
    ("kind", "spec", "status", "phase"),
    [
        ("PyTorchJob", {}, true("Created"), "Pending"),
        ("PyTorchJob", {}, true("Created", "Running"), "Running"),
        ("TFJob", {"runPolicy": {"suspend": True}}, true("Running"), "Suspended"),
        ("MPIJob", {"runPolicy": {"suspend": True}}, true("Succeeded"), "Completed"),
        ("Job", {}, {"ready": 1}, "Running"),
        ("JobSet", {}, true("Failed"), "Failed"),
        ("TrainJob", {}, {"jobsStatus": [{"ready": 1}]}, "Running"),
        ("RayJob", {}, {"jobStatus": "FAILED", "jobDeploymentStatus": "Retrying"}, "Restarting"),
        ("RayJob", {}, {"jobStatus": "RUNNING", "jobDeploymentStatus": "Failed"}, "Failed"),
        ("RayCluster", {}, {"state": "ready"}, "Running"),
        ("SparkApplication", {}, {"applicationState": {"state": "COMPLETED"}}, "Completed"),
        ("LeaderWorkerSet", {}, true("Available"), "Running"),
    ],
)
def test_phases(kind, spec, status, phase):
    manifest = scenes.owner(kind, spec=spec, status=status)
    assert decoding.convert(kind_of(manifest), manifest).phase == phase

"""The phase of each kind, from a status as its operator writes it."""

import pytest

from tests.support import build
from tests.workloads import scenes
from vcctl.objects import decoding, kinds
from vcctl.objects.workloads import phases


def true(*types, **more):
    return {"conditions": [{"type": each, "status": "True", "message": f"it is {each}"} for each in types]} | more


def typed(manifest):
    return decoding.convert(kinds.named(manifest["apiVersion"], manifest["kind"]), manifest)


PAUSED, TRAINING_PAUSED = {"suspend": True}, {"runPolicy": {"suspend": True}}
CASES = [
    *((kind, {}, true("Created", "Running"), "Running") for kind in scenes.FIELDS),
    ("PyTorchJob", {}, true("Created"), "Pending"),
    ("PyTorchJob", {}, true("Created", "Restarting"), "Restarting"),
    ("PyTorchJob", TRAINING_PAUSED, true("Running"), "Suspended"),
    ("PyTorchJob", TRAINING_PAUSED, true("Succeeded"), "Completed"),
    ("TFJob", {}, true("Succeeded", "Failed"), "Failed"),
    ("Job", {}, {"active": 2}, "Pending"),
    ("Job", {}, {"ready": 1}, "Running"),
    ("Job", {}, true("SuccessCriteriaMet", "Complete"), "Completed"),
    ("JobSet", {}, {"replicatedJobsStatus": [{"ready": 1}]}, "Running"),
    ("JobSet", {}, true("RestartingJobSet"), "Restarting"),
    ("JobSet", {}, true("RestartingJobSet", "Failed"), "Failed"),
    ("JobSet", {}, true("Completed"), "Completed"),
    ("TrainJob", {}, {"jobsStatus": [{"ready": 1}]}, "Running"),
    ("TrainJob", {}, true("Complete"), "Completed"),
    ("RayJob", {}, {"jobDeploymentStatus": "Initializing"}, "Pending"),
    ("RayJob", {}, {"jobDeploymentStatus": "Retrying", "jobStatus": "FAILED"}, "Restarting"),
    ("RayJob", {}, {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"}, "Completed"),
    ("RayJob", {}, {"jobDeploymentStatus": "Complete", "jobStatus": "STOPPED"}, "Terminated"),
    ("RayJob", PAUSED, {"jobDeploymentStatus": "ValidationFailed"}, "Failed"),
    ("RayCluster", {}, {"state": "ready"}, "Running"),
    ("RayCluster", PAUSED, {"state": "suspended"}, "Suspended"),
    ("SparkApplication", {}, {"applicationState": {"state": "SUBMITTED"}}, "Pending"),
    ("SparkApplication", {}, {"applicationState": {"state": "FAILING"}}, "Running"),
    ("SparkApplication", {}, {"applicationState": {"state": "COMPLETED"}}, "Completed"),
    ("ElasticJob", PAUSED, true("Running"), "Running"),
    ("ElasticJob", PAUSED, true("Suspended"), "Suspended"),
    ("LeaderWorkerSet", {"replicas": 1}, true("Progressing"), "Pending"),
    ("ModelServing", {"replicas": 1}, true("Available"), "Running"),
    ("Deployment", {"replicas": 0}, true("Available"), "Suspended"),
    ("StatefulSet", {"replicas": 2}, {"readyReplicas": 1}, "Running"),
]


@pytest.mark.parametrize(("kind", "spec", "status", "phase"), CASES)
def test_an_operators_job(kind, spec, status, phase):
    job = typed(scenes.owner(kind, spec=spec, status=status))
    assert phases.of(job) == phase
    assert phases.is_finished(job) == (phase in ("Completed", "Terminated", "Failed"))


def test_a_volcano_job_and_a_spark_driver():
    assert phases.of(typed(build.job("j"))) == "Pending"
    assert phases.of(typed(build.job("j", phase="Aborted"))) == "Aborted"
    assert phases.of(typed(build.pod("driver", node="gpu-0", phase="Succeeded"))) == "Completed"


def test_only_a_failed_job_has_a_reason():
    assert phases.reason(typed(scenes.owner("TFJob", status=true("Failed")))) == "it is Failed"
    assert phases.reason(typed(scenes.owner("TFJob", status=true("Running")))) == ""

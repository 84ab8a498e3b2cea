"""The pods of a job of each kind."""

import pytest

from tests.workloads import scenes
from vcctl.sources.cluster import job_pods, jobs
from vcctl.sources.files import loading

SCENES = {
    "pytorchjob": scenes.training,
    "mpijob": scenes.mpi_v2,
    "job.batch": scenes.batch_job,
    "jobset": scenes.job_set,
    "trainjob": scenes.train_job,
    "rayjob": scenes.ray_job,
    "raycluster": scenes.ray_cluster,
    "sparkapplication": scenes.spark,
    "pod": scenes.spark_pods,
    "leaderworkerset": scenes.leader_worker_set,
    "modelserving": scenes.model_serving,
    "elasticjob": scenes.elastic_job,
    "deployment": lambda: scenes.replicated("Deployment"),
    "statefulset": lambda: scenes.replicated("StatefulSet"),
}


def members(path, text):
    source = loading.load([str(path)])
    found = jobs.find(source, text, "default")
    snapshot = job_pods.read(source, found.kind, found.job)
    return sorted(pod.name for pod in job_pods.pods_of(snapshot, found.kind, found.job))


@pytest.mark.parametrize("noun", SCENES)
def test_a_job_has_its_own_pods_and_no_others(noun, saved):
    objects = SCENES[noun]()
    strangers = [scenes.pod("stray", None), scenes.pod("other", scenes.owner("TFJob"))]
    text = f"{noun}/{objects[0]['metadata']['name']}"
    assert members(saved(*objects, *strangers), text) == sorted(scenes.pods_of(objects))


@pytest.mark.parametrize(("noun", "hidden"), [("rayjob", "RayCluster"), ("deployment", "ReplicaSet")])
def test_names_are_followed_where_a_part_cannot_be_read(noun, hidden, saved):
    objects = [each for each in SCENES[noun]() if each["kind"] != hidden]
    assert members(saved(*objects), f"{noun}/j") == sorted(scenes.pods_of(objects))


def test_the_pods_of_an_earlier_job_of_that_name_are_not_its_own(saved):
    job, *rest = scenes.training()
    job["metadata"]["uid"] = "newer"
    assert members(saved(job, *rest), "j") == []

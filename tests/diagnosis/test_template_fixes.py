"""Fixes to the pod templates of jobs that are no Volcano Jobs."""

import subprocess

import pytest

from tests.diagnosis.test_fixes import diagnosed, paste
from tests.support import build, crds
from tests.workloads import scenes

TYPO = {"nodeSelector": {"gpu": "a10O"}}
TAINT = {"key": "team", "value": "a", "effect": "NoSchedule"}
OWN = {"key": "own", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 7}


def node(**options):
    return build.node("gpu-0", labels={"gpu": "a100"}, **options)


def waiting(owner, **spec):
    group = build.podgroup("j", minimum=1, phase="Inqueue", owner=owner)
    return [group, build.pod("j-0", owner=owner, group="j", gpus=2, **spec)]


def test_an_operators_job_is_suspended_around_one_patch_of_every_role(cluster, vcctl):
    cluster.add_crd(crds.crd("kubeflow.org/v1", "PyTorchJob"))
    template = scenes.template(**TYPO) | {"metadata": {"annotations": {"mine": "kept"}}}
    job = cluster.create(scenes.training_job(pods=template))
    cluster.create(build.volcano(), node(taints=[TAINT]), waiting(job, **TYPO))
    suspend, patch, release = vcctl.json("diagnose", "pending", "j")["items"][0]["fixes"][0]["commands"]
    assert (suspend, release) == ("vcctl evict podgroup j -n default --hold", "vcctl release pytorchjob/j -n default")
    paste({"commands": [patch]}, cluster, vcctl)
    template["spec"] |= {"nodeSelector": {"gpu": "a100"}, "tolerations": [TAINT | {"operator": "Equal"}]}
    roles = cluster.get("kubeflow.org/v1/PyTorchJob", "j")["spec"]["pytorchReplicaSpecs"]
    assert [role["template"] for role in roles.values()] == [template] * 2


def test_a_job_with_no_pods_yet_is_only_patched(offline, saved):
    job = scenes.training_job(pods=scenes.template(**TYPO))
    file = saved(build.volcano(), node(), job, build.podgroup("j", minimum=3, phase="Pending", owner=job))
    fix = diagnosed(offline, file, target="j")["fixes"][0]
    (command,) = fix["commands"]
    assert fix["verified"] and command.startswith("kubectl patch pytorchjobs.kubeflow.org j")


def test_a_job_that_cannot_be_held_has_its_waiting_pods_evicted(offline, saved):
    job = scenes.training_job(pods=scenes.template(**TYPO), labels={"kustomize.toolkit.fluxcd.io/name": "a"})
    fix = diagnosed(offline, saved(build.volcano(), node(), job, waiting(job, **TYPO)), target="j")["fixes"][0]
    assert fix["commands"][1:] == ["vcctl evict pod j-0 -n default"]


def test_a_replica_set_is_changed_through_its_controller(offline, saved):
    part = scenes.owner("ReplicaSet", owner=(top := scenes.owner("Rollout")))
    fix = diagnosed(offline, saved(build.volcano(), node(), top, part, waiting(part, **TYPO)), target="pod/j-0")
    assert fix["fixes"][0]["commands"] == ["kubectl edit rollouts.argoproj.io j -n default"]


def built_in(cluster, vcctl, kind, own):
    spec = TYPO | {"tolerations": own}
    template = scenes.template(**spec) | {"metadata": {"labels": {"app": "j"}, "annotations": {"mine": "kept"}}}
    template["spec"]["restartPolicy"] = "Never" if kind == "Job" else "Always"
    selector = {} if kind == "Job" else {"selector": {"matchLabels": {"app": "j"}}}
    owner = cluster.create(scenes.owner(kind, spec={"template": template} | selector))
    cluster.create(build.volcano(), node(taints=[TAINT]), waiting(owner, **spec))
    return owner, vcctl.json("diagnose", "pending", "pod/j-0")["items"][0]["fixes"][0]


@pytest.mark.parametrize(("kind", "own"), [("Job", []), ("Job", [OWN]), ("StatefulSet", [OWN]), ("Deployment", [])])
def test_a_template_that_was_not_read_loses_nothing(cluster, vcctl, kind, own):
    cluster.start_controllers("garbage-collector-controller")
    old, fix = built_in(cluster, vcctl, kind, own)
    paste(fix, cluster, vcctl)
    new = cluster.get(f"{old['apiVersion']}/{kind}", "j")["spec"]["template"]
    mended = {"nodeSelector": {"gpu": "a100"}, "tolerations": [*own, TAINT | {"operator": "Equal"}]}
    assert new["spec"] == old["spec"]["template"]["spec"] | mended
    assert new["metadata"]["annotations"] == {"mine": "kept"}
    assert bool(cluster.get("Pod", "j-0")) == (kind == "Deployment")


def test_a_batch_job_stays_if_the_server_refuses_the_new_one(cluster, vcctl):
    old, fix = built_in(cluster, vcctl, "Job", [])
    with pytest.raises(subprocess.CalledProcessError):
        paste({"commands": [each.replace("a100", "no label") for each in fix["commands"]]}, cluster, vcctl)
    assert cluster.get("batch/v1/Job", "j")["metadata"] == old["metadata"]


def test_from_a_file_an_annotation_is_added_by_its_key(offline, saved):
    job = build.job("train", tasks=[build.task("a", 1, gpus=2), build.task("b", 1, gpus=8)], phase="Pending")
    fix = diagnosed(offline, saved(build.volcano(), build.node("big"), build.node("small", gpus=2), job))["fixes"][0]
    (operation,) = fix["changes"][0]["jsonPatch"]
    assert fix["verified"] and operation["path"].startswith("/spec/tasks/1/template/metadata/annotations/")

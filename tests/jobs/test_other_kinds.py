"""Naming, awaiting, suspending, resuming, deleting, resubmitting and evicting jobs that are no Volcano Jobs."""

import json

import pytest

from tests.support import build, crds
from tests.support.cluster import rule
from tests.support.programs import eventually
from tests.workloads import scenes

TORCH, BATCH = "kubeflow.org/v1/PyTorchJob", "batch/v1/Job"
SUSPENDED = {"runPolicy": {"suspend": True}}


def install(cluster, *kinds):
    cluster.add_crd(*(crds.crd(scenes.VERSIONS[kind], kind) for kind in kinds))


def condition(type, **more):
    return {"conditions": [{"type": type, "status": "True", **more}]}


def torch(name="j", state=None, **options):
    return scenes.training_job(name=name, status=condition(state) if state else None, **options)


def is_suspended(cluster, name="j"):
    return cluster.get(TORCH, name)["spec"].get("runPolicy", {}).get("suspend")


def is_deleted(cluster, kind, name):
    stored = cluster.get(kind, name)
    return stored is None or "deletionTimestamp" in stored["metadata"]


@pytest.fixture(params=["namespace", "queues-and-nodes"])
def tenant(request, cluster):
    install(cluster, "PyTorchJob", "TFJob")
    if request.param != "namespace":
        cluster.user(request.param, [rule("get list", "queues nodes")])
    rules = [
        rule("get list create patch delete", "pytorchjobs"),
        rule("get list", "pods podgroups poddisruptionbudgets horizontalpodautoscalers"),
        rule("create", "pods/eviction"),
    ]
    return cluster.user(request.param, rules, namespace="default")


def test_a_volcano_job_wins_and_costs_one_request(cluster, proxy, vcctl):
    install(cluster, "PyTorchJob")
    cluster.create(build.job("j", phase="Completed"), torch(state="Failed"))
    assert vcctl("job", "wait", "j", code=0).stdout == "job/j is Completed\n"
    assert {request.path for request in proxy.requests} == {cluster.path("Job", "j")}
    assert "pytorchjob/j is Failed" in vcctl("job", "wait", "PyTorchJobs.kubeflow.org/j", code=3).stderr


def test_kinds_that_are_not_installed_are_not_asked_for(cluster, proxy, vcctl):
    install(cluster, "PyTorchJob")
    cluster.create(torch(state="Succeeded"))
    assert vcctl("job", "wait", "j", code=0).stdout == "pytorchjob/j is Completed\n"
    assert len(proxy.seen(r"^/apis$")) == 1
    assert not proxy.seen("tfjobs|ray.io|jobset")
    assert "no job named 'j'" in vcctl("job", "wait", "job/j", code=1).stderr
    assert "Did you mean 'pytorchjob'?" in vcctl("job", "wait", "pytorhjob/j", code=2).stderr


def test_the_version_that_is_served_is_used(cluster, vcctl):
    cluster.add_crd(crds.crd("kubeflow.org/v1", "MPIJob"))
    cluster.create(scenes.training_job("MPIJob", lead="Launcher") | {"apiVersion": "kubeflow.org/v1"})
    vcctl("job", "suspend", "j", code=0)
    assert vcctl("job", "delete", "mpijob/j", code=0).stdout == "delete mpijob j successfully\n"


def test_a_failed_read_of_volcano_jobs_picks_no_other_kind(cluster, proxy, vcctl):
    install(cluster, "PyTorchJob")
    cluster.create(torch())
    proxy.fail(501, "batch.volcano.sh")
    vcctl("job", "suspend", "j", code=1)
    assert not proxy.writes


def test_two_kinds_with_one_name_are_both_named_but_a_part_is_not(offline, saved):
    twins = saved(torch(), scenes.training_job("TFJob"))
    assert "pytorchjob/j and tfjob/j" in offline("job", "suspend", "j", "--dry-run", "--from", twins, code=2).stderr
    ray = scenes.ray_job()
    file = saved(ray, scenes.owner("Job", owner=ray[0]))
    assert "rayjob/j " in offline("job", "suspend", "j", "--dry-run", "--from", file, code=0).stdout
    assert "a part of rayjob/j" in offline("job", "suspend", "job.batch/j", "--dry-run", "--from", file, code=3).stderr


@pytest.mark.parametrize(
    ("objects", "why"),
    [
        (scenes.elastic_job(), "no switch"),
        (scenes.replicated("Deployment"), "evict job deployment/j -n default --hold"),
        (scenes.ray_job(shutdownAfterJobFinishes=False), "only with shutdownAfterJobFinishes"),
        ([torch(state="Succeeded")], "is Completed"),
        ([torch(labels={"kueue.x-k8s.io/queue-name": "q"})], "Kueue manages it"),
        (scenes.ray_cluster(above=scenes.owner("RayService", "s")), "belongs to rayservice/s"),
    ],
)
def test_what_cannot_be_suspended(offline, saved, objects, why):
    assert why in offline("job", "suspend", "j", "--dry-run", "--from", saved(objects), code=3).stderr


def test_a_tenant_resumes_only_after_the_last_old_pod(cluster, vcctl, tenant):
    job = cluster.create(torch(state="Running"))
    cluster.create(scenes.pod("j-master-0", job), build.pod("bystander"))
    vcctl("job", "wait", "j", "--for", "running", kubeconfig=tenant, code=0)
    assert "not suspended" in vcctl("job", "resume", "j", kubeconfig=tenant, code=3).stderr
    assert "still has pods" in vcctl("job", "suspend", "j", "--wait", "--timeout=.2s", kubeconfig=tenant, code=4).stderr
    assert is_suspended(cluster) is True
    assert "is Suspended" in vcctl("job", "wait", "j", kubeconfig=tenant, code=3).stderr
    cluster.delete("Pod", "j-master-0", grace=60)
    assert "1 old pod remained" in vcctl("job", "resume", "j", "--timeout=.2s", kubeconfig=tenant, code=3).stderr
    resuming = vcctl.start("job", "resume", "j", kubeconfig=tenant)
    resuming.expect("Waiting for the old pods")
    assert is_suspended(cluster) is True
    cluster.delete("Pod", "j-master-0")
    assert resuming.wait().code == 0
    assert is_suspended(cluster) is False


def test_hidden_pods_stop_a_resume(cluster, vcctl):
    install(cluster, "PyTorchJob")
    cluster.create(torch(spec=SUSPENDED))
    blind = cluster.user("blind", [rule("get patch", "pytorchjobs")], namespace="default")
    assert "cannot be listed" in vcctl("job", "resume", "j", kubeconfig=blind, code=3).stderr
    vcctl("job", "resume", "j", "--force", kubeconfig=blind, code=0)
    assert is_suspended(cluster) is False


def test_an_operator_without_the_switch_is_noticed(cluster, vcctl):
    spec = {"type": "object", "properties": {"mode": crds.TEXT}}
    cluster.add_crd(crds.crd(scenes.VERSIONS["SparkApplication"], "SparkApplication", spec=spec))
    cluster.create(scenes.owner("SparkApplication", spec={"mode": "cluster"}))
    assert "dropped the field spec.suspend" in vcctl("job", "suspend", "j", code=3).stderr


def test_several_names_and_selectors(cluster, vcctl, tenant):
    sweep = {"labels": {"sweep": "lr"}}
    cluster.create(torch("a", **sweep), torch("b", "Succeeded", **sweep), torch("c"), torch("d"))

    def outcomes(*words, code=0):
        items = vcctl("job", *words, "-o", "json", kubeconfig=tenant, code=code).json["items"]
        return {item["target"].partition("/")[2]: item["outcome"] for item in items}

    assert outcomes("suspend", "-l", "sweep=lr") == {"a": "done"}
    assert outcomes("suspend", "b", "c", "a", code=4) == {"b": "failed", "c": "done", "a": "unchanged"}
    assert outcomes("resume", "--all") == {"a": "done", "c": "done"}
    assert is_suspended(cluster, "d") is None


def test_waiting_for_several(cluster, vcctl):
    install(cluster, "PyTorchJob")
    cluster.create(build.job("v", phase="Completed"), torch("a"), torch("b", "Succeeded"))
    late = vcctl("job", "wait", "--all", "--timeout=.2s", code=1)
    assert late.stdout == "job/v is Completed\npytorchjob/b is Completed\n"
    assert "pytorchjob/a is Pending" in late.stderr
    assert {item["name"] for item in vcctl.json("job", "wait", "v", "b")["items"]} == {"v", "b"}
    cluster.patch(TORCH, "a", {"status": condition("Failed", message="out of memory")})
    assert "pytorchjob/a is Failed: out of memory" in vcctl("job", "wait", "a", "b", code=3).stderr
    assert "nothing to wait for" in vcctl("job", "wait", "-l", "no=such", code=1).stderr


def test_a_job_that_kueue_keeps_suspended_is_waited_for_and_a_service_is_not(cluster, vcctl):
    install(cluster, "PyTorchJob", "RayCluster")
    cluster.create(torch(spec=SUSPENDED, labels={"kueue.x-k8s.io/queue-name": "q"}), scenes.ray_cluster("r")[0])
    assert "timed out" in vcctl("job", "wait", "j", "--timeout=.1s", code=1).stderr
    assert "never completes" in vcctl("job", "wait", "r", code=2).stderr


@pytest.mark.parametrize("words", ["a --all", "a -l x=y", "--all -l x=y", "a --kind tfjob", "--labels=", "a nokind/b"])
def test_unclear_selections_are_refused(offline, words):
    offline("job", "delete", *words.split(), "--dry-run", "--demo", code=2)


def test_deleting_another_kind_takes_its_kind(cluster, vcctl):
    install(cluster, "PyTorchJob")
    cluster.create(build.job("v"), torch("a"), torch("b"))
    assert "job delete pytorchjob/a" in vcctl("job", "delete", "a", code=1).stderr
    vcctl("job", "delete", "job/a", code=1)
    assert "--yes" in vcctl("job", "delete", "--all", code=2).stderr
    assert "job/v" in vcctl.tty("job", "delete", "--all", stdin="n\n", code=3).stdout
    assert not is_deleted(cluster, "Job", "v")
    assert "only with --kind: pytorchjob" in vcctl("job", "delete", "--all", "--yes", code=0).stderr
    assert [is_deleted(cluster, *each) for each in (("Job", "v"), (TORCH, "a"), (TORCH, "b"))] == [True, False, False]


def test_a_tenant_deletes_in_the_foreground(cluster, vcctl, tenant):
    cluster.create(torch("a"), torch("b", labels={"x": "y"}), torch("c"))
    vcctl("job", "delete", "pytorchjob/a", kubeconfig=tenant, code=0)
    assert cluster.get(TORCH, "a")["metadata"]["finalizers"] == ["foregroundDeletion"]
    vcctl("job", "delete", "-l", "x=y", "--kind", "pytorchjob", "--yes", kubeconfig=tenant, code=0)
    assert [is_deleted(cluster, TORCH, name) for name in "abc"] == [True, True, False]


def test_a_job_made_while_the_question_waits_is_not_deleted(cluster, proxy, vcctl):
    cluster.create(build.job("v"))
    proxy.on(lambda _: (cluster.delete("Job", "v"), cluster.create(build.job("v"))), method="DELETE")
    vcctl("job", "delete", "--all", "--yes", code=1)
    assert not is_deleted(cluster, "Job", "v")


def test_volumes_and_plain_pods_are_not_deleted_unasked(offline, saved):
    claims = scenes.leader_worker_set(persistentVolumeClaimRetentionPolicy={"whenDeleted": "Delete"})
    job_set = scenes.owner("JobSet", spec={"volumeClaimPolicies": [{}]})
    dry = ("--dry-run", "--from", saved(claims, job_set))
    for target in ("lws/j", "jobset/j"):
        assert "volume claims" in offline("job", "delete", target, *dry, code=3).stderr
        offline("job", "delete", target, "--force", *dry, code=0)
    assert "volume claims" in offline("job", "resubmit", "jobset/j", *dry, code=3).stderr
    assert "edited in place" in offline("job", "resubmit", "lws/j", *dry, code=3).stderr
    assert "is no job" in offline("job", "delete", "pod/j-0", *dry, code=2).stderr


def test_a_tenant_resubmits(cluster, vcctl, tenant):
    old = cluster.create(torch(state="Running"))
    assert "is running" in vcctl("job", "resubmit", "j", "--yes", kubeconfig=tenant, code=3).stderr
    assert "pytorchjob/j" in vcctl("job", "resubmit", "j", "--yes", "--force", kubeconfig=tenant, code=2).stderr
    patch = json.dumps([{"op": "replace", "path": "/spec/pytorchReplicaSpecs/Worker/replicas", "value": 5}])
    running = vcctl.start("job", "resubmit", "pytorchjob/j", "--patch", patch, "--yes", "--force", kubeconfig=tenant)
    eventually(lambda: is_deleted(cluster, TORCH, "j"))
    cluster.patch(TORCH, "j", {"metadata": {"finalizers": None}})
    assert running.wait().code == 0
    new = cluster.get(TORCH, "j")
    assert new["metadata"]["uid"] != old["metadata"]["uid"]
    assert new["spec"]["pytorchReplicaSpecs"]["Worker"]["replicas"] == 5


def test_a_batch_job_is_restored_after_a_killed_resubmit(cluster, vcctl):
    old = cluster.create(scenes.owner("Job", spec={"template": scenes.template(restartPolicy="Never")}))
    running = vcctl.start("job", "resubmit", "j", "--yes")
    eventually(lambda: is_deleted(cluster, BATCH, "j"))
    running.process.kill()
    running.wait()
    cluster.patch(BATCH, "j", {"metadata": {"finalizers": None}})
    assert "job resubmit job.batch/j -n default --restore" in vcctl("job", "wait", "j", code=1).stderr
    vcctl("job", "resubmit", "job.batch/j", "--restore", code=0)
    assert cluster.get(BATCH, "j")["metadata"]["uid"] != old["metadata"]["uid"]


@pytest.mark.parametrize(
    ("objects", "name", "target"),
    [
        (scenes.training(), "j", "pytorchjob/j"),
        (scenes.mpi_v2(), "j", "mpijob/j"),
        (scenes.train_job(), "j", "trainjob/j"),
        (scenes.ray_job(), "rayjob/j", "rayjob/j"),
        (scenes.spark(), "j", "sparkapplication/j"),
        (scenes.spark_pods(), "j-driver", "pod/j-driver"),
        (scenes.leader_worker_set(), "j", "leaderworkerset/j"),
        (scenes.replicated("Deployment"), "deploy/j", "deployment/j"),
    ],
)
def test_evict_job_takes_all_pods_of_any_kind(offline, saved, objects, name, target):
    file = saved(build.volcano(), build.nodes(1), objects, build.pod("bystander", node="gpu-0"))
    flags = ("--dry-run", "--force", "--allow-job-end", "--allow-unchecked", "--from", file)
    (victim,) = offline.json("evict", "job", name, *flags)["victims"]
    assert victim["target"] == target
    assert sorted(victim["pods"]) == sorted(scenes.pods_of(objects))


def test_evict_job_refuses_a_part(offline, saved):
    result = offline("evict", "job", "job.batch/j-node-0", "--dry-run", "--from", saved(scenes.job_set()), code=3)
    assert "evict job jobset/j" in result.stderr


def test_a_tenant_holds_a_job_that_has_no_pods(cluster, vcctl, tenant):
    cluster.create(torch())
    vcctl("evict", "job", "j", "--hold", "--yes", kubeconfig=tenant, code=0)
    assert is_suspended(cluster) is True
    assert "vcctl release pytorchjob/j" in vcctl("job", "resume", "j", kubeconfig=tenant, code=3).stderr


@pytest.mark.parametrize("words", ["node list", "node", "get nodes", "describe node gpu-0"])
def test_looking_at_nodes_suggests_no_eviction(offline, words):
    assert "Did you mean 'vcctl gpu nodes'?" in offline(*words.split(), code=2).stderr

"""job list, job view, job logs, pod list and completion, for jobs that are not Volcano Jobs."""

import pytest

from tests.jobs import test_logs as volcano_logs
from tests.support import build, crds
from tests.support.cluster import rule
from tests.workloads import scenes
from tests.workloads.test_members import SCENES

node = volcano_logs.node


def table(result):
    header, *rows = result.rows
    return [dict(zip(header, row, strict=True)) for row in rows]


def install(cluster, *kinds):
    cluster.add_crd(*(crds.crd(scenes.VERSIONS[kind], kind) for kind in kinds))


def running():
    return {"conditions": [{"type": "Running", "status": "True"}]}


def bert(name="bert", *, on=None, **meta):
    """With a cluster to be `on`, they are created there."""
    job = scenes.training_job(name=name, spec={"runPolicy": {"schedulingPolicy": {"queue": "nlp"}}}, **meta)
    job["status"] = running()
    job = on.create(job) if on else job
    labels = {scenes.KUBEFLOW + "job-name": name}
    pods = [
        scenes.pod(f"{name}-{role}-0", job, labels | {scenes.KUBEFLOW + "replica-type": role}, group=name)
        for role in ("master", "worker")
    ]
    return [job, *(on.create(pod) if on else pod for pod in pods)]


@pytest.mark.parametrize("noun", SCENES)
def test_every_kind_is_listed_and_viewed_with_its_pods(noun, offline, saved):
    objects = SCENES[noun]()
    name, pods = objects[0]["metadata"]["name"], sorted(scenes.pods_of(objects))
    source = ("--from", saved(build.job("plain"), *objects))
    listed = offline.json("job", "list", "--kind", "all", *source)["items"]
    assert [(each["name"], each["kind"]) for each in listed] == [(name, objects[0]["kind"]), ("plain", "Job")]
    assert listed[0]["pods"]["running"] == len(pods)
    (viewed,) = offline.json("job", "view", name, *source)["items"]
    assert (sorted(pod["name"] for pod in viewed["podList"]), viewed["podGroup"]["name"]) == (pods, "j")
    assert offline("pod", "list", "-j", name, "-o", "name", *source).stdout.split() == [f"pod/{pod}" for pod in pods]


def test_the_list_has_batch_kinds_and_no_parts(offline, saved):
    source = ("--from", saved(build.job("plain"), bert(), scenes.job_set(), scenes.owner("Deployment", "web")))
    result = offline("job", "list", "-o", "wide", *source, code=0)
    rows = table(result)
    assert [(row["Name"], row["Kind"]) for row in rows] == [("bert", "PyTorchJob"), ("j", "JobSet"), ("plain", "Job")]
    figures = [rows[0][key] for key in ("Phase", "Replicas", "Min", "Running", "Pending", "Queue", "GPUs")]
    assert figures == ["Running", "3", "3", "2", "0", "nlp", "6"]
    assert result.rows[0][-2:] == ["Age", "Kind"]
    assert [row["Name"] for row in table(offline("job", "list", "-q", "nlp", *source))] == ["bert"]
    assert [row["Name"] for row in table(offline("job", "list", "--kind", "deploy,job", *source))] == ["plain", "web"]
    assert "Did you mean 'pytorchjob'" in offline("job", "list", "--kind", "pytorchjb", *source, code=2).stderr


def test_a_script_for_volcano_jobs_gets_no_name_that_would_delete_more(offline, saved):
    source = ("--from", saved(build.job("train", phase="Pending"), bert(), bert("train", labels={"a": "b"})))
    assert offline("job", "list", "-o", "name", *source).stdout == "job/train\n"
    named = offline("job", "list", "-o", "name", "--kind", "pytorchjob", *source).stdout
    assert named == "pytorchjob/bert\npytorchjob/train\n"
    listed = offline.json("job", "list", "--phase", "Running", *source)
    assert [each["name"] for each in listed["items"]] == ["bert"]
    assert listed["warnings"] == ["Shown only with --kind, as a Volcano Job has the same name: pytorchjob/train."]
    assert offline("job", "list", "-l", "a=b", *source).stdout == ""
    assert offline.tty("job", "list", *source).stdout.count("PyTorchJob") == 2
    assert offline("pod", "list", "-j", "train", *source).stdout == ""
    assert "train-master-0" in offline("pod", "list", "-j", "pytorchjob/train", *source).stdout


def test_sorting_and_no_headers(offline, saved):
    jobs = [build.job("a", 10, hours=2), build.job("b", 9, hours=30), build.job("c", 2, hours=1)]
    source = ("--from", saved(jobs, [build.job_members(job, hours=len(jobs) - n) for n, job in enumerate(jobs)]))

    def order(*words):
        return "".join(row[0][0] for row in offline(*words, "--no-headers", *source, code=0).rows)

    assert order("job", "list", "--sort-by", "age") == "cab"
    assert order("job", "list", "--sort-by", ".metadata.creationTimestamp") == "bac"
    assert order("job", "list", "--sort-by", "Replicas") == order("job", "list", "--sort-by=-name") == "cba"
    assert order("pod", "list", "--sort-by", "age") == "c" * 2 + "b" * 9 + "a" * 10
    assert [each["name"] for each in offline.json("job", "list", "--sort-by", "gpus", *source)["items"]] == [*"cba"]
    assert offline.json("pod", "list", "--sort-by", "age", *source)["items"][0]["job"] == "c"
    assert offline("job", "list", "-o", "csv", "--no-headers", *source).stdout.startswith("a,")
    assert "The columns are: name, creation" in offline("job", "list", "--sort-by", "size", *source, code=2).stderr


def test_kinds_that_are_not_installed_are_not_asked_for(cluster, proxy, vcctl):
    install(cluster, "PyTorchJob")
    cluster.create(build.job("plain"))
    vcctl("job", "list", "-A", code=0)
    asked = ["/apis/batch.volcano.sh/v1alpha1/jobs", "/apis/batch/v1/jobs", "/apis/kubeflow.org/v1/pytorchjobs"]
    assert sorted(request.path for request in proxy.requests) == ["/apis", *asked]
    proxy.clear()
    vcctl("job", "list", "-A", "-o", "name", code=0)
    assert [request.path for request in proxy.requests] == asked[:1]
    assert "seems not to be installed" in vcctl("job", "list", "--kind", "rayjob", code=1).stderr


@pytest.mark.parametrize("sees_cluster", [False, True])
def test_a_tenant(sees_cluster, cluster, vcctl):
    install(cluster, "PyTorchJob", "TFJob", "RayJob")
    cluster.create(build.volcano(), build.nodes(1), build.job("plain"), scenes.training_job(name="new"))
    bert(on=cluster)
    if sees_cluster:
        cluster.user("ann", [rule("get list", "queues nodes")])
    own = [rule("get list", "pods podgroups events pytorchjobs"), rule("get list", "jobs", "batch.volcano.sh")]
    ann = cluster.user("ann", own, namespace="default")
    result = vcctl("job", "list", kubeconfig=ann, code=0)
    assert [(row["Name"], row["Running"]) for row in table(result)] == [("bert", "2"), ("new", "0"), ("plain", "0")]
    assert result.stderr == "warning: Not shown, as you may not list them: tfjobs, jobs.batch, rayjobs.\n"
    assert len(table(vcctl("job", "list", "-o", "wide", kubeconfig=ann, code=0))) == 3
    assert "You may not list tfjobs" in vcctl("job", "list", "--kind", "tfjob", kubeconfig=ann, code=1).stderr
    viewed = vcctl("job", "view", "bert", kubeconfig=ann, code=0)
    assert ["Phase:", "Running"] in viewed.rows and "bert-worker-0" in viewed.stdout
    assert ["Phase:", "Pending"] in vcctl("job", "view", "new", kubeconfig=ann, code=0).rows
    assert [row[0] for row in vcctl("pod", "list", "-j", "bert", kubeconfig=ann).rows[1:]] == [
        "bert-master-0",
        "bert-worker-0",
    ]


def test_a_tenant_with_only_an_operators_kind_sees_no_counts_of_hidden_pods(cluster, vcctl):
    install(cluster, "PyTorchJob")
    bert(on=cluster)
    bob = cluster.user("bob", [rule("get list", "pytorchjobs")], namespace="default")
    result = vcctl("job", "list", kubeconfig=bob, code=0)
    assert [(row["Name"], row["Running"]) for row in table(result)] == [("bert", "<unknown>")]
    assert result.stderr == "warning: Not shown, as you may not list them: jobs.batch.volcano.sh, jobs.batch.\n"


def test_a_job_with_no_pod_or_podgroup_has_a_cause(cluster, vcctl):
    install(cluster, "PyTorchJob")
    lost = scenes.training_job(name="lost", spec={"runPolicy": {"schedulingPolicy": {"queue": "defualt"}}})
    cluster.create(build.volcano(), build.nodes(1), lost)
    assert table(vcctl("job", "list", "-o", "wide", code=0))[0]["Cause"] == "queue-missing"
    assert vcctl.json("job", "view", "lost")["items"][0]["diagnosis"]["verdict"] == "stuck"


def test_watching(cluster, vcctl):
    install(cluster, "PyTorchJob")
    cluster.create(build.job("plain"))
    jobs, pods = vcctl.start("job", "list", "-w"), vcctl.start("pod", "list", "-j", "bert", "-w", "--no-headers")
    jobs.expect("plain")
    bert(on=cluster)
    jobs.expect("PyTorchJob")
    pods.expect("bert-worker-0")
    cluster.delete("PyTorchJob", "bert")
    jobs.expect("(deleted)")


def test_a_tenant_who_may_not_watch_gets_the_wide_list_too(cluster, vcctl):
    install(cluster, "PyTorchJob")
    cluster.create(build.volcano(), build.nodes(1), scenes.training_job(name="new"))
    bert(on=cluster)
    ann = cluster.user("ann", [rule("get list", "pods podgroups jobs pytorchjobs")], namespace="default")
    vcctl.start("job", "list", "-w", "-o", "wide", kubeconfig=ann).expect("PyTorchJob")
    vcctl.start("job", "list", "-w", "-A").expect("PyTorchJob")


def test_logs(cluster, node, vcctl):
    install(cluster, "PyTorchJob")
    bert(on=cluster)
    bert("other", on=cluster)
    node.logs = {name: [b"step 1"] for name in cluster.names("Pod")}
    assert vcctl("job", "logs", "bert", code=0).stdout == "[bert-master-0] step 1\n[bert-worker-0] step 1\n"
    assert vcctl("job", "logs", "pytorchjob/bert", "--task", "Worker", code=0).stdout == "[bert-worker-0] step 1\n"
    assert "Did you mean 'worker'" in vcctl("job", "logs", "bert", "--task", "wroker", code=1).stderr
    # The operator leaves the pods running, which must not keep -f from ending.
    cluster.patch("PyTorchJob", "bert", {"status": {"conditions": [{"type": "Succeeded", "status": "True"}]}})
    assert "[bert-master-0] step 1\n" in vcctl("job", "logs", "bert", "-f", code=0).stdout


def test_completion(offline, saved):
    source = ("--from", str(saved(build.job("train"), bert(), bert("train"))))

    def offered(*words):
        return offline("__complete", *words[:2], *source, *words[2:]).stdout.split()[:-1]

    assert offered("job", "view", "") == ["bert", "pytorchjob/train", "train"]
    assert offered("job", "logs", "py") == ["pytorchjob/bert", "pytorchjob/train"]
    assert offered("pod", "list", "-j", "pytorchjob/b") == ["pytorchjob/bert"]
    assert offered("job", "delete", "") == ["pytorchjob/bert", "pytorchjob/train", "train"]
    assert offered("job", "list", "--kind", "ray") == ["raycluster", "rayjob"]

"""Checks before submitting: the server's own answer where it can be asked, and the same answer from a file."""

import copy
import json

import pytest
import yaml

from tests.support import build, crds
from tests.support.cluster import Rejected, rule
from tests.support.programs import eventually
from vcctl.analysis.acceptance import fields, pod_security
from vcctl.objects.kubernetes.pods import POD

MAIN = {"name": "main", "image": "busybox"}
CORE = {"requests": {"cpu": "1"}}


def thing(kind, name, version="v1", **rest):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **rest}


def task(name="worker", replicas=1, container=(), **pod):
    return {"name": name, "replicas": replicas, "template": {"spec": {"containers": [MAIN | dict(container)], **pod}}}


def job(*tasks, **spec):
    return thing("Job", "a", "batch.volcano.sh/v1alpha1", spec={"tasks": list(tasks or [task()]), **spec})


def pytorch(**more):
    template = task(schedulerName="volcano", **more)["template"]
    return thing(
        "PyTorchJob", "bert", "kubeflow.org/v1", spec={"pytorchReplicaSpecs": {"Master": {"template": template}}}
    )


def stream(*objects):
    return yaml.safe_dump_all(objects)


def limit_range(type="Container", **limit):
    made = thing("LimitRange", "house", spec={"limits": [{"type": type, **limit}]})
    made["metadata"]["namespace"] = "default"
    return made


def guarded(level, name="ml"):
    return {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": name, "labels": {pod_security.ENFORCE: level}},
    }


def fit(runner, *objects, code, words=(), **options):
    return runner("diagnose", "fit", "-f", "-", "-o", "json", *words, stdin=stream(*objects), code=code, **options)


def first_cause(result):
    return result.json["items"][0]["causes"][0]


def test_an_unknown_field_is_refused_everywhere(cluster, vcctl):
    cluster.create(build.volcano(), build.nodes(1))
    for words in ("job run", "job run --dry-run", "diagnose fit"):
        assert "spec.qeue" in vcctl(*words.split(), "-f", "-", stdin=stream(job(qeue="a")), code=1).stderr
    assert cluster.names("Job") == []
    assert "containers[0].resource" in fit(vcctl, job(task(container={"resource": CORE})), code=1).stderr


@pytest.mark.parametrize("manifest", [job(task(container={"resource": CORE})), pytorch(container={"resource": CORE})])
def test_an_unknown_field_is_refused_without_a_server(offline, manifest):
    for words in ("job run --dry-run", "diagnose fit"):
        said = offline(*words.split(), "--demo", "-f", "-", stdin=stream(manifest), code=1).stderr
        assert 'containers[0].resource" (did you mean "resources"?)' in said


def test_no_field_that_the_server_knows_is_called_unknown(cluster):
    schemas = cluster.must("GET", "/openapi/v3/api/v1")["components"]["schemas"]

    def whole(schema):
        if reference := schema.get("$ref") or schema.get("allOf", [{}])[0].get("$ref"):
            return whole(schemas[reference.rpartition("/")[2]])
        if "items" in schema:
            return [whole(schema["items"])]
        return {name: whole(inner) for name, inner in schema.get("properties", {}).items()}

    pod = whole(schemas["io.k8s.api.core.v1.Pod"])
    assert "resources" in pod["spec"]["containers"][0]
    assert fields.unknown(POD, pod) == []


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (job(task(), task()), "two tasks are named worker"),
        (job(minAvailable=2), "minAvailable 2"),
        (job(policies=[{"event": "PodFailed", "action": "AbortJob"}] * 2), "two policies have event PodFailed"),
        (job(policies=[{"event": "PodFailed", "action": "Retry"}]), "no policy action"),
        (job(plugins={"shh": []}), "no job plugin is named shh"),
        (job(task() | {"dependsOn": {"name": ["worker"]}}), "in a circle"),
        (job(task(container={"resources": {"requests": {build.GPU: 1}}})), "needs a limit"),
        (job(task(container={"resources": {"limits": {"gpu": 1}}})), "gpu is no resource"),
        (job(queue="nowhere"), "no queue is named nowhere"),
    ],
)
def test_a_file_refuses_what_volcanos_webhook_would(offline, manifest, words):
    assert words in offline("job", "run", "-f", "-", "--dry-run", "--demo", stdin=stream(manifest), code=1).stderr


def test_a_misspelt_kind_gets_a_suggestion(offline):
    said = offline("job", "run", "-f", "-", stdin=stream(pytorch() | {"kind": "PytorchJob"}), code=1).stderr
    assert "Did you mean a PyTorchJob of kubeflow.org/v1?" in said


def test_a_dry_run_notices_two_jobs_of_one_name(offline):
    assert (
        "given twice"
        in offline("job", "run", "-f", "-", "--dry-run", "--demo", stdin=stream(job(), job()), code=1).stderr
    )


def test_the_servers_refusal_of_a_job_is_told(cluster, vcctl):
    cluster.create(build.volcano(), build.nodes(1))
    bad = job(minSuccess=0)
    assert "minSuccess" in vcctl("job", "run", "-f", "-", "--dry-run", stdin=stream(bad), code=1).stderr
    cause = first_cause(fit(vcctl, bad, code=3))
    assert (cause["code"], "minSuccess" in cause["message"]) == ("job-refused", True)
    cluster.create(job())
    assert fit(vcctl, job(), code=0).json["items"][0]["verdict"] == "starting"


SAFE = {
    "allowPrivilegeEscalation": False,
    "runAsNonRoot": True,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
CONTEXTS = [
    {},
    {"runAsUser": 0},
    {"runAsNonRoot": None},
    {"seccompProfile": None},
    {"seccompProfile": {"type": "Unconfined"}},
    {"appArmorProfile": {"type": "Unconfined"}},
    {"allowPrivilegeEscalation": None},
    {"allowPrivilegeEscalation": True, "privileged": True},
    {"capabilities": {"add": ["IPC_LOCK"], "drop": ["ALL"]}},
    {"capabilities": {"add": ["CHOWN"], "drop": ["ALL"]}},
    {"capabilities": {}},
    {"seLinuxOptions": {"type": "spc_t"}},
]
PODS = [
    *({field: True} for field in ("hostIPC", "hostPID", "hostNetwork")),
    {"volumes": [{"name": "v", "hostPath": {"path": "/data"}}]},
    {"volumes": [{"name": "v", "nfs": {"server": "nfs", "path": "/data"}}]},
    {"volumes": [{"name": "v", "emptyDir": {}}]},
    {"securityContext": {"sysctls": [{"name": "net.core.somaxconn", "value": "1"}]}},
    {"securityContext": {"sysctls": [{"name": "net.ipv4.tcp_syncookies", "value": "1"}]}},
    {"initContainers": [MAIN | {"name": "first"}]},
    {"containers": [MAIN | {"securityContext": SAFE, "ports": [{"containerPort": 80, "hostPort": 80}]}]},
]


def is_refused(cluster, spec, namespace="default"):
    try:
        cluster.must("POST", cluster.path("Pod", namespace=namespace) + "?dryRun=All", thing("Pod", "p", spec=spec))
    except Rejected:
        return True
    return False


@pytest.mark.parametrize("level", ["baseline", "restricted"])
def test_pod_security_agrees_with_the_server(cluster, level):
    labels = cluster.create(guarded(level, level))["metadata"]["labels"]
    specs = [{"containers": [MAIN | {"securityContext": SAFE | each}]} for each in CONTEXTS]
    specs += [specs[0] | each for each in PODS]
    assert [bool(pod_security.objection(labels, s)) for s in specs] == [is_refused(cluster, s, level) for s in specs]


@pytest.mark.parametrize(
    ("rule_", "resources", "words"),
    [
        (limit_range(max={"cpu": "2"}), {"limits": {"cpu": "3"}}, "at most 2 cores"),
        (limit_range(min={"cpu": "2"}), CORE, "at least 2 cores"),
        (limit_range(default={"cpu": "500m"}), CORE, "above its limit"),
        (limit_range("Pod", max={"memory": "1Gi"}), CORE, "1Gi of memory for each pod"),
        (limit_range(maxLimitRequestRatio={"cpu": "2"}), CORE | {"limits": {"cpu": "3"}}, "2 times the request"),
    ],
)
def test_a_limit_range_refuses_pods_live_and_from_a_snapshot(cluster, vcctl, rule_, resources, words):
    cluster.create(build.volcano(), build.nodes(1), rule_)
    manifest = job(task(container={"resources": resources}))
    eventually(lambda: is_refused(cluster, manifest["spec"]["tasks"][0]["template"]["spec"]), what="the LimitRange")
    assert first_cause(fit(vcctl, manifest, code=3))["code"] == "pod-creation-refused"
    vcctl("snapshot", "s.json", code=0)
    assert words in first_cause(fit(vcctl, manifest, words=["--from", "s.json"], code=3))["message"]


def test_defaults_and_overhead_count(offline, saved, tmp_path):
    base = [build.volcano(), build.nodes(1)]
    heavy = thing("RuntimeClass", "kata", "node.k8s.io/v1", handler="kata", overhead={"podFixed": {"cpu": "4000"}})
    for rules, manifest in (
        (limit_range(defaultRequest={"cpu": "4000"}), job()),
        (heavy, job(task(container={"resources": CORE}, runtimeClassName="kata"))),
    ):
        dump = saved(base, rules)
        offline("snapshot", "--from", dump, "--anonymize", f"{rules['kind']}.json", code=0)
        assert '"4000"' in (tmp_path / f"{rules['kind']}.json").read_text()
        assert "cpu" in json.dumps(first_cause(fit(offline, manifest, words=["--from", dump], code=3)))
        fit(offline, job(task(container={"resources": CORE})), words=["--from", dump], code=0)
    missing = fit(offline, job(task(runtimeClassName="kate")), words=["--from", dump], code=3)
    assert "no RuntimeClass is named kate" in first_cause(missing)["message"]


def test_a_quota_demands_limits(offline, saved):
    quota = thing("ResourceQuota", "team", status={"hard": {"limits.memory": "1Ti"}})
    dump = saved(build.volcano(), build.nodes(1), quota)
    assert "sets limits.memory" in first_cause(fit(offline, job(), words=["--from", dump], code=3))["message"]


def test_a_job_that_can_start_without_the_refused_pods_is_not_stuck(offline, saved):
    dump = saved(build.volcano(), build.nodes(1), guarded("baseline", "default"))
    both = task(container={"resources": CORE}), task("debug", hostPID=True)
    assert "its debug pods" in json.dumps(fit(offline, job(*both, minAvailable=1), words=["--from", dump], code=0).json)
    fit(offline, job(*both), words=["--from", dump], code=3)


@pytest.mark.parametrize("reads_cluster", [False, True])
def test_tenants_get_the_servers_answer_or_hear_that_it_was_not_asked(cluster, vcctl, reads_cluster):
    cluster.create(build.volcano(), build.nodes(1), guarded("baseline"))
    reading = rule("get list", "pods podgroups jobs")
    for name in ("reader", "writer") if reads_cluster else ():
        cluster.user(name, [rule("get list", "queues nodes")])
    reader = cluster.user("reader", [reading], namespace="ml")
    writer = cluster.user("writer", [reading, rule("create", "jobs pods")], namespace="ml")
    manifest = job(task(hostIPC=True))
    assert "hostIPC" in first_cause(fit(vcctl, manifest, kubeconfig=writer, code=3))["message"]
    assert "You may not create jobs or pods" in json.dumps(fit(vcctl, manifest, kubeconfig=reader, code=0).json)
    words = ("job", "run", "-f", "-")
    assert "may not create jobs" in vcctl(*words, "--dry-run", stdin=stream(manifest), kubeconfig=reader, code=0).stderr
    assert "hostIPC" in vcctl(*words, stdin=stream(manifest), kubeconfig=writer, code=0).stderr
    assert (cluster.names("Job"), cluster.names("Pod")) == (["a"], [])


def test_a_default_that_cannot_be_read_makes_the_answer_unknown(cluster, vcctl):
    cluster.create(build.volcano(), build.nodes(1), limit_range(defaultRequest={"cpu": "4000"}))
    kinds = "pods podgroups jobs nodes queues priorityclasses deployments configmaps resourcequotas"
    user = cluster.user("almost", [rule("get list create", kinds)])
    answer = fit(vcctl, job(), kubeconfig=user, code=0).json["items"][0]
    assert (answer["verdict"], "adds 4000 cores" in json.dumps(answer)) == ("unknown", True)


CLAIM = thing(
    "PersistentVolumeClaim",
    "data",
    spec={"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
)


def test_a_folder_with_a_claim_and_settings_beside_a_job_of_another_kind(cluster, vcctl, tmp_path):
    cluster.add_crd(crds.crd("kubeflow.org/v1", "PyTorchJob"))
    settings = thing("ConfigMap", "settings", data={"lr": "1"})
    (folder := tmp_path / "run").mkdir()
    (folder / "a.yaml").write_text(stream(pytorch(), CLAIM))
    (folder / "b.json").write_text(json.dumps(settings))
    (folder / "values.yaml").write_text("epochs: 3")
    (folder / "README.md").write_text("# notes")
    vcctl("job", "run", "-f", "run", "--dry-run", code=0)
    assert cluster.names("PersistentVolumeClaim") == []
    assert vcctl("job", "run", "-f", "run", code=0).stdout.splitlines() == [
        "persistentvolumeclaim/data created",
        "configmap/settings created",
        "run job pytorchjob/bert successfully",
    ]
    cluster.delete("PyTorchJob", "bert")
    assert vcctl("job", "run", "-f", "run", code=0).stdout == "run job pytorchjob/bert successfully\n"
    cluster.delete("PyTorchJob", "bert")
    changed = copy.deepcopy(settings) | {"data": {"lr": "2"}}
    (folder / "b.json").write_text(json.dumps(changed))
    for more in (["--dry-run"], []):
        assert "other contents" in vcctl("job", "run", "-f", "run", *more, code=1).stderr
    assert cluster.names("PyTorchJob") == []


def test_what_the_file_will_create_is_not_missed(cluster, vcctl):
    cluster.create(build.volcano(), build.nodes(1))
    rank = thing("PriorityClass", "urgent", "scheduling.k8s.io/v1", value=9)
    result = fit(vcctl, rank, job(priorityClassName="urgent"), code=0)
    assert "until priorityclass/urgent exists" in json.dumps(result.json)
    assert "does not create a PriorityClass" in vcctl("job", "run", "-f", "-", stdin=stream(rank, job()), code=1).stderr


def test_queue_changes_are_put_to_the_server(cluster, vcctl):
    cluster.create(build.volcano(), build.nodes(1), build.queue("a"))
    for words in ("create b", "operate a -a update"):
        line = ["queue", *words.split(), "--dry-run"]
        assert "spec.priority" in vcctl(*line, "--priority", "-1", code=1).stderr
        assert "Did you mean nvidia.com/gpu?" in vcctl(*line, "--capability", "gpu=4", code=0).stderr
        reader = cluster.user("reader", [rule("get list", "queues podgroups")])
        said = vcctl(*line, "--guarantee", "gpu=4", kubeconfig=reader, code=0).stderr
        assert all(part in said for part in ("was not asked", "gpu is no resource", "guarantee <= deserved"))
    assert cluster.get("Queue", "b") is None
    assert "No node has" in vcctl("queue", "create", "b", "--capability", "gpu=4", code=0).stderr
    assert vcctl("queue", "create", "c", "--capability", "nvidia.com/gpu=4", code=0).stderr == ""

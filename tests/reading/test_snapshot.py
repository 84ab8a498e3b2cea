import gzip
import json
import os
import re
import stat

import pytest

from tests.faults.running import call
from tests.support import build
from tests.support.cluster import rule
from vcctl.analysis.privacy import config_maps

SECRET = "hunter2"
COMMANDS = [
    "queue list",
    "podgroup list -A",
    "podgroup stats -A",
    "podgroup describe train -n ml",
    "pod list -A --all",
    "job list -A",
    "gpu nodes",
    "diagnose pending -A",
    "evict job train -n ml --dry-run",
]


def timeless(reply):
    """Without what depends on the second in which it was asked."""
    if isinstance(reply, dict):
        return {key: timeless(value) for key, value in reply.items() if not key.lower().endswith(("seconds", "hours"))}
    if isinstance(reply, list):
        return [timeless(each) for each in reply]
    return re.sub(r"\b\d+s\b", "a while", reply) if isinstance(reply, str) else reply


@pytest.fixture
def secretive(cluster):
    marks = {"kubectl.kubernetes.io/last-applied-configuration": SECRET, "example.com/key": SECRET}
    marks |= {"volcano.sh/preemptable": "true", "argocd.argoproj.io/tracking-id": SECRET}
    container = {"env": [{"name": "KEY", "value": SECRET}], "command": [SECRET], "image": f"registry.test/{SECRET}"}
    config = (
        build.scheduler_config() + f"metrics:\n  address: https://me:{SECRET}@es\n  elasticsearch.password: {SECRET}\n"
    )
    settings, scheduler, controller, *queues = build.volcano(config, args=[f"--api-token={SECRET}"])
    settings["data"]["notes"] = SECRET
    other = build.obj("Deployment", "web", spec=json.loads(json.dumps(controller["spec"])), annotations=marks)
    other["spec"]["template"]["spec"]["containers"][0] |= container
    cluster.create(settings, scheduler, controller, queues, other, build.node("gpu-0", annotations=marks))
    tasks = [build.task("worker", 2, gpus=4, annotations=marks, container=container)]
    train = cluster.create(build.job("train", tasks=tasks, namespace="ml", annotations=marks, phase="Running"))
    crashed = {"conditions": [{"type": "Ready", "status": "False", "message": SECRET}], "message": SECRET}
    cluster.create(
        build.job_members(train, on="gpu-0"),
        build.gang("late", namespace="cv", gpus=8, phase="Inqueue", status=crashed),
        build.obj("ConfigMap", "private", data={"key": SECRET}),
        build.obj("Secret", "private", stringData={"key": SECRET}),
    )
    for name, kind, reason, message in (
        ("probe", "Pod", "Unhealthy", f"Liveness probe failed: {SECRET}"),
        ("refusal", "Job", "FailedCreate", f'spec.containers[0].env[0].name: Invalid value: "{SECRET}"'),
    ):
        subject = {"kind": kind, "namespace": "ml", "name": "train"}
        cluster.create(build.obj("Event", name, namespace="ml", involvedObject=subject, reason=reason, message=message))


def test_a_snapshot_holds_no_secret_and_answers_as_the_cluster_did(secretive, cluster, vcctl, tmp_path):
    vcctl("snapshot", "saved.json.gz", code=0)
    text = gzip.decompress((tmp_path / "saved.json.gz").read_bytes()).decode()
    assert SECRET not in text
    assert "volcano.sh/preemptable" in text and "env[0].name: Invalid value" in text
    kinds = "nodes,queues,podgroups,pods,vcjob,deployments,configmaps,priorityclasses,events"
    (tmp_path / "dump.yaml").write_text(cluster.kubectl("get", kinds, "-A", "-o", "yaml"))
    for command in COMMANDS:
        live = timeless(vcctl(*command.split(), "-o", "json").json)
        for file in ("saved.json.gz", "dump.yaml"):
            assert timeless(vcctl(*command.split(), "-o", "json", "--from", file).json) == live, (command, file)


def test_a_tenants_snapshot_remembers_their_namespace_and_what_was_hidden(secretive, cluster, vcctl):
    cluster.user("alice", [rule("list", "queues")])
    alice = cluster.user("alice", [rule("get list", "pods podgroups")], namespace="ml")
    assert "lacks some or all" in vcctl("snapshot", "mine.json", kubeconfig=alice, code=0).stderr
    for command in ("queue list", "podgroup list", "podgroup list -A", "pod list -A"):
        assert vcctl.json(*command.split(), "--from", "mine.json") == vcctl.json(*command.split(), kubeconfig=alice)
    assert (
        "contains no pods of namespace 'cv'" in vcctl("pod", "list", "-n", "cv", "--from", "mine.json", code=1).stderr
    )


def test_the_file_is_private_and_a_failure_leaves_the_old_one(offline, tmp_path):
    (file := tmp_path / "saved.json").write_text("old")
    file.chmod(0o644)
    offline("snapshot", "saved.json", "--from", "missing", code=1)
    assert "is also being read" in offline("snapshot", "saved.json", "--from", file, code=2).stderr
    assert file.read_text() == "old"
    offline("snapshot", "saved.json", "--demo", code=0)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert sorted(os.listdir(tmp_path)) == ["home", "saved.json"]
    assert offline("snapshot", "-", "--from", file, code=0).stdout == file.read_text()
    assert "cannot write file 'no/where'" in offline("snapshot", "no/where", "--demo", code=1).stderr


def test_version_one_opens_and_a_newer_version_is_refused(offline):
    first = """{"apiVersion": "vcctl.volcano.sh/v1", "kind": "Snapshot", "formatVersion": 1,
      "captured": "2027-01-01T01:00:00Z", "namespace": "ml", "kinds": [
      {"apiVersion": "v1", "kind": "Pod", "gap": {"why": "forbidden", "message": "You may not list pods."}},
      {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup", "objects": [
        {"metadata": {"name": "a", "namespace": "ml", "creationTimestamp": "2027-01-01T00:00:00Z"}}]}]}"""
    assert offline("podgroup", "list", "--from", "-", stdin=first, code=0).rows[1][::6] == ["a", "60m"]
    assert "You may not list pods." in offline("pod", "list", "--from", "-", stdin=first, code=1).stderr
    newer = re.sub(r'"formatVersion": 1.*', '"formatVersion": 2}', first, flags=re.DOTALL)
    assert "format version 2" in offline("podgroup", "list", "--from", "-", stdin=newer, code=1).stderr


@pytest.mark.parametrize(
    "written",
    [
        "password: {}\nactions: kept\n",
        "m: {{password: '{}, more'}}\nactions: kept\n",
        "password: |\n  {}\n  {}\nactions: kept\n",
        "credentials:\n  user: {}\n  keys: [{}]\nactions: kept\n",
        "tokens: [{}, {}]\nactions: kept\n",
        "tokens:\n- {}\nactions: kept\n",
        "shared: &it {}\npassword: *it\nactions: kept\n",
        "url: https://me:a/{}@host\nactions: kept\n",
        "# password: {}\nactions: kept\n",
        "url: http://host/path?key={}\nactions: kept\n",
        "actions: kept\nbroken: @\ntoken: {}\n",
    ],
)
def test_no_way_to_write_a_secret_in_settings_survives(written):
    left = config_maps.kept("volcano-scheduler.conf", written.format(SECRET, SECRET))
    assert SECRET not in left and ("broken" in written or left == "actions: kept\n")


def test_deep_settings_that_mention_a_secret_do_not_stall_a_snapshot(saved):
    file = saved(build.volcano(f"token: {SECRET}\na: " + "[" * 500_000), build.podgroup("g"))
    assert SECRET not in call("snapshot -", "--from", file).stdout

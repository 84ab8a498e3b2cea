"""Submitting jobs, from flags and from files."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.support import build
from tests.support.installed import as_program
from vcctl.actions.jobs import spec as jobspec
from vcctl.objects import quantity

JOB = """\
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: {name}
spec:
  tasks:
    - name: worker
      replicas: 1
      template:
        spec:
          containers:
            - name: main
              image: busybox
              args:
                - |
                  one
                  ---
                  café
"""


def container(job):
    return job["spec"]["tasks"][0]["template"]["spec"]["containers"][0]


def printed(offline, *words, **options):
    return yaml.safe_load(offline("job", "run", "--dry-run", "-o", "yaml", *words, code=0, **options).stdout)


def test_flags_make_a_gang_with_gpus_and_a_command(cluster, vcctl):
    words = "train -q research -r 3 --gpus 4 --priority-class high -i my:1 -- python -u train.py --from -- -o"
    assert vcctl("job", "run", *words.split(), code=0).stdout == "run job train successfully\n"
    job = cluster.get("Job", "train")
    assert [job["spec"][key] for key in ("queue", "minAvailable", "priorityClassName")] == ["research", 3, "high"]
    assert container(job)["command"] == ["python", "-u", "train.py", "--from", "--", "-o"]
    assert container(job)["resources"] == {
        "requests": {"cpu": "1", "memory": "100Mi", build.GPU: "4"},
        "limits": {build.GPU: "4"},
    }


def test_flags_for_the_environment_labels_nodes_and_volumes(cluster, vcctl):
    words = "a --env A=1,2=3 --env B= --label team=nlp,x.io/y=z --node-selector zone=a --shm 8Gi"
    mounts = "--volume data:/in:ro --volume pvc/data:/out --volume configmap/settings:/etc/app"
    vcctl("job", "run", *words.split(), *mounts.split(), code=0)
    job = cluster.get("Job", "a")
    template = job["spec"]["tasks"][0]["template"]
    assert container(job)["env"] == [{"name": "A", "value": "1,2=3"}, {"name": "B", "value": ""}]
    assert job["metadata"]["labels"] == {"team": "nlp", "x.io/y": "z"}
    assert template["metadata"]["labels"] == job["metadata"]["labels"] | {"job.volcano.sh": "a"}
    assert template["spec"]["nodeSelector"] == {"zone": "a"}
    assert template["spec"]["volumes"] == [
        {"name": "volume-0", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "volume-1", "configMap": {"name": "settings"}},
        {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "8Gi"}},
    ]
    assert [(each["name"], each["mountPath"], each.get("readOnly")) for each in container(job)["volumeMounts"]] == [
        ("volume-0", "/in", True),
        ("volume-0", "/out", None),
        ("volume-1", "/etc/app", None),
        ("shm", "/dev/shm", None),
    ]
    cluster.create(build.obj("Pod", "accepted", spec=template["spec"]))


@pytest.mark.parametrize(("phase", "code"), [("Completed", 0), ("Failed", 3)])
def test_wait_ends_as_the_job_does(cluster, vcctl, phase, code):
    running = vcctl.start("job", "run", "a", "--wait", "--no-check")
    running.expect("run job a successfully")
    assert running.process.poll() is None
    cluster.patch("Job", "a", {"status": {"state": {"phase": phase}}})
    assert running.wait().code == code


def test_a_command_after_the_dashes_is_never_the_name(offline):
    assert container(printed(offline, "-N", "a", "--", "sleep", "9"))["command"] == ["sleep", "9"]
    assert "needs a name" in offline("job", "run", "--", "sleep", code=2).stderr


@pytest.mark.parametrize(
    ("words", "requests", "limits"),
    [
        ("-R cpu=2", {"cpu": "2"}, {"cpu": "2"}),
        ("-R memory=8Gi", {"memory": "8Gi"}, {"cpu": "1", "memory": "8Gi"}),
        ("--shm 1Gi", jobspec.USUAL, {"cpu": "1"}),
        ("-R cpu=500m,amd.com/gpu=1", {"cpu": "500m", "amd.com/gpu": "1"}, {"cpu": "1", "amd.com/gpu": "1"}),
        ("-L cpu=0.5,memory=1G", {"cpu": "500m", "memory": "100Mi"}, {"cpu": "500m", "memory": "1G"}),
    ],
)
def test_a_default_gives_way_to_what_was_asked(offline, words, requests, limits):
    assert container(printed(offline, "a", *words.split()))["resources"] == {"requests": requests, "limits": limits}


@given(st.dictionaries(st.sampled_from(["cpu", "memory", "x.io/y"]), st.integers(0, 10**12)), st.booleans())
def test_no_request_is_ever_above_its_limit(amounts, as_requests):
    listed = ",".join(f"{name}={amount}m" for name, amount in amounts.items())
    flags = jobspec.Flags(name="a", **{"requests" if as_requests else "limits": listed})
    resources = container(jobspec.build(flags)).get("resources", {})
    requests, limits = (quantity.amounts(resources.get(side, {})) for side in ("requests", "limits"))
    assert (requests if as_requests else limits) == amounts
    assert all(requests[name] <= limit for name, limit in limits.items() if name in requests)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a -R cpu=2 -L cpu=1", "above"),
        ("a -R memory=8GB", "not a quantity"),
        ("a -r 2 -m 3", "--min 3"),
        ("a -r -1", "--replicas cannot"),
        ("a -N b", "named twice"),
        ("a --gpus 2 -R nvidia.com/gpu=1", "contradicts"),
        ("a --env A", "NAME=VALUE"),
        ("a --label a=1,a=2", "two values"),
        ("a --node-selector zone", "where a label"),
        ("a --volume /data:/data", "CLAIM:/path"),
        ("a --volume d:/dev/shm --shm 1Gi", "two volumes"),
        ("a --shm 8", "Give a unit"),
        ("-f x.yaml --env A=1", "--env cannot be combined"),
        ("-f x.yaml --gpus 1", "--gpus cannot be combined"),
    ],
)
def test_contradictory_flags(offline, words, message):
    assert message in offline("job", "run", *words.split(), code=2).stderr


A, B = JOB.format(name="a"), JOB.format(name="b")
AS_LIST = {"apiVersion": "v1", "kind": "List", "items": [yaml.safe_load(A), yaml.safe_load(B)]}
FORMS = {
    "comments and empty documents": f"# two\n---\n{A}--- # next\n---\n{B}---\n".encode(),
    "CRLF and a BOM": f"{A}---\n{B}".replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": f"{A}---\n{B}".encode("utf-16"),
    "a YAML List": yaml.safe_dump(AS_LIST).encode(),
    "a JSON List": json.dumps(AS_LIST, indent="\t").encode(),
}


@pytest.mark.parametrize("content", FORMS.values(), ids=list(FORMS))
def test_manifests_as_people_save_them(offline, content):
    assert offline.json("job", "run", "-f", "-", "--dry-run", stdin=content) == AS_LIST


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("apiVersion: v1\nkind: Node\nmetadata: {name: k}\n", "line 20: job run does not create a Node"),
        ("kind: Job\nmetadata:\n\tname: x\n", "line 22"),
        (B.replace("replicas: 1", "replicas: many"), "line 20: this is not a valid Job"),
        (B.replace("name: b", "labels: {}"), "line 20: the Job has no metadata.name"),
        (B.replace("name: b", "name: b\n  namespace: other"), "line 20: the Job is in namespace 'other'"),
    ],
)
def test_a_bad_document_is_named_before_anything_is_sent(vcctl, proxy, tmp_path, second, message):
    (tmp_path / "jobs.yaml").write_text(f"{A}---\n{second}")
    assert f"'jobs.yaml', {message}" in vcctl("job", "run", "-f", "jobs.yaml", "-n", "default", code=1).stderr
    assert not proxy.writes


def test_a_job_read_from_the_cluster_can_be_submitted_again(cluster, vcctl):
    exported = json.dumps(cluster.create(build.job("a", phase="Failed")))
    cluster.delete("Job", "a")
    assert vcctl("job", "run", "-f", "-", "-o", "name", stdin=exported, code=0).stdout == "job/a\n"


def test_one_refused_job_does_not_stop_the_next_but_a_lost_connection_does(cluster, vcctl, proxy):
    cluster.create(build.job("a"))
    result = vcctl("job", "run", "-f", "-", stdin=f"{A}---\n{B}", code=4)
    assert (result.stdout, "already exists" in result.stderr) == ("run job b successfully\n", True)
    proxy.clear()
    proxy.drop(method="POST")
    assert "not tried" in vcctl("job", "run", "-f", "-", stdin=f"{A}---\n{B}", code=1).stderr
    assert len(proxy.writes) == 1


def test_a_dry_run_writes_nothing_and_notices_a_taken_name(cluster, vcctl, proxy):
    cluster.create(build.job("a"))
    assert "job/b (default) would be created" in vcctl("job", "run", "b", "--dry-run", code=0).stdout
    assert "already exists" in vcctl("job", "run", "a", "--dry-run=client", code=1).stderr
    assert "would be deleted" in vcctl("job", "delete", "a", "--dry-run", code=0).stdout
    assert all("dryRun" in request.query for request in proxy.writes)


def test_the_contexts_namespace_is_the_default(cluster, vcctl):
    cluster.create(build.obj("Namespace", "ml"))
    vcctl("job", "run", "a", kubeconfig=cluster.plane.write_kubeconfig(namespace="ml"), code=0)
    assert cluster.names("Job", "ml") == ["a"]


def test_all_short_programs_follow_the_same_environment(cluster, vcctl):
    cluster.create(build.obj("Namespace", "ml"))
    env = {"VOLCANO_DEFAULT_JOB_NAMESPACE": "ml", "VOLCANO_DEFAULT_IMAGE": "my:1", "VOLCANO_SCHEDULER_NAME": "other"}
    as_program(vcctl, "vsub")("-n", "a", "-S", "volcano", env=env, code=0)
    job = cluster.get("Job", "a", "ml")
    assert (container(job)["image"], job["spec"]["schedulerName"]) == ("my:1", "volcano")
    assert as_program(vcctl, "vjobs")(env=env, code=0).rows[1][0] == "a"
    as_program(vcctl, "vcancel")("a", env=env, code=0)
    assert cluster.names("Job") == []


def test_deleting_by_file_keeps_dashes_in_a_name_and_checks_the_kind(cluster, vcctl):
    cluster.create(build.obj("JobFlow", "a"), flow := build.obj("JobFlow", "a---b"))
    assert "expected a JobTemplate" in vcctl("jobtemplate", "delete", "-f", "-", stdin=yaml.dump(flow), code=1).stderr
    vcctl("jobflow", "delete", "-f", "-", stdin=yaml.dump(flow), code=0)
    assert cluster.names("JobFlow") == ["a"]


def test_several_described_objects_form_one_document(cluster, vcctl):
    cluster.create(build.obj("JobFlow", "a"), build.obj("JobFlow", "b"))
    listed = vcctl.json("jobflow", "describe")["items"]
    assert listed == list(yaml.safe_load_all(vcctl("jobflow", "describe", code=0).stdout))
    assert [(each["metadata"]["name"], "managedFields" in each["metadata"]) for each in listed] == [
        ("a", False),
        ("b", False),
    ]


def test_without_volcano(cluster, vcctl):
    cluster.remove_crd("Job")
    for words in ("run a", "delete a", "list", "view a"):
        assert "not to be installed" in vcctl("job", *words.split(), code=1).stderr

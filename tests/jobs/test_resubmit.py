"""Replacing a job with an edited copy, and never losing it."""

import json
import signal
import stat

import pytest

from tests.support import build
from tests.support.programs import eventually

MOVE = json.dumps([{"op": "replace", "path": "/spec/queue", "value": "other"}])
SECRET = {"env": [{"name": "TOKEN", "value": "hunter2"}]}
CREATE = r"/jobs\?fieldValidation"


@pytest.fixture
def job(cluster):
    return cluster.create(build.job("a", phase="Pending", tasks=[build.task(container=SECRET)]))


def copies(tmp_path):
    return list(tmp_path.glob("home/.local/state/vcctl/jobs/*"))


def is_untouched(cluster, job):
    return cluster.get("Job", "a")["metadata"]["uid"] == job["metadata"]["uid"]


def test_it_is_vetted_saved_and_replaced(cluster, vcctl, proxy, job, tmp_path):
    result = vcctl("job", "resubmit", "a", "--patch", MOVE, "--yes", code=0)
    assert "/spec/queue: default -> other" in result.stdout
    assert cluster.get("Job", "a")["spec"] == job["spec"] | {"queue": "other"}
    assert [(w.method, "dryRun" in w.query) for w in proxy.writes[1:]] == [
        *[("POST", True), ("DELETE", False), ("POST", False)]
    ]
    assert proxy.writes[-2].json["preconditions"]["uid"] == job["metadata"]["uid"]
    [copy] = copies(tmp_path)
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600
    cluster.delete("Job", "a")
    vcctl("job", "run", "-f", copy, code=0)
    assert cluster.get("Job", "a")["spec"] == job["spec"]


def test_no_environment_value_is_ever_shown(vcctl, job):
    env = "/spec/tasks/0/template/spec/containers/0/env"
    for step, code in (
        ({"op": "replace", "path": f"{env}/0/value", "value": "x"}, 0),
        ({"op": "copy", "from": "/spec/tasks/0", "path": "/spec/tasks/-"}, 0),
        ({"op": "test", "path": f"{env}/0/value", "value": "x"}, 1),
        ({"op": "remove", "path": f"{env}/0/absent/x"}, 1),
    ):
        result = vcctl("job", "resubmit", "a", "--dry-run", "--patch", json.dumps([step]), code=code)
        assert "hunter2" not in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("patch", "more", "code", "message"),
    [
        (MOVE, [], 2, "--yes"),
        (MOVE, ["--dry-run"], 0, ""),
        (MOVE, ["--yes", "--save-to", "no/such/folder"], 1, "cannot save"),
        ('{"spec": {}}', ["--yes"], 2, "JSON Patch"),
        ('[{"op": "add"}]', ["--yes"], 2, "JSON Patch"),
        ('[{"op": "add", "path": "/spec/queu", "value": "x"}]', ["--yes"], 1, "would refuse"),
        ('[{"op": "add", "path": "/spec/maxRetry", "value": -1}]', ["--yes"], 1, "would refuse"),
        ('[{"op": "add", "path": "/metadata/name", "value": "b"}]', ["--yes"], 2, "may not change"),
        ('[{"op": "replace", "path": "", "value": 1}]', ["--yes"], 1, "valid Job"),
    ],
)
def test_what_leaves_the_job_alone(cluster, vcctl, job, patch, more, code, message):
    assert message in vcctl("job", "resubmit", "a", "--patch", patch, *more, code=code).stderr
    assert is_untouched(cluster, job)


def test_running_work_and_volumes_need_force(cluster, vcctl):
    volume = {"mountPath": "/data", "volumeClaim": {"storageClassName": "s"}}
    cluster.create(build.job("a", phase="Running"))
    cluster.create(build.job("b", phase="Aborted", volumes=[volume | {"volumeClaimName": "b-pvc-x"}]))
    assert "is running" in vcctl("job", "resubmit", "a", "--patch", MOVE, "--yes", code=3).stderr
    assert "volume claim" in vcctl("job", "resubmit", "b", "--patch", MOVE, "--yes", code=3).stderr
    vcctl("job", "resubmit", "b", "--patch", MOVE, "--yes", "--force", code=0)
    assert cluster.get("Job", "b")["spec"]["volumes"] == [volume]


def test_a_file_can_only_rehearse(offline, saved):
    words = ["job", "resubmit", "a", "--patch", MOVE, "--from", saved(build.job("a"))]
    assert offline.json(*words, "--dry-run")["items"][0]["differences"] == [
        {"path": "/spec/queue", "old": "default", "new": "other"}
    ]
    assert "live cluster" in offline(*words, "--yes", code=2).stderr


def test_a_job_that_starts_during_the_prompt_is_spared(cluster, vcctl, job):
    running = vcctl.start("job", "resubmit", "a", "--patch", MOVE, terminal=True)
    running.expect("in context 'test'? [y/N]")
    cluster.patch("Job", "a", {"status": {"state": {"phase": "Running"}}})
    running.type("y\n")
    assert running.wait().code == 3
    assert is_untouched(cluster, job)


def test_the_old_job_is_put_back_on_failure(cluster, vcctl, proxy, job):
    proxy.fail(403, CREATE)
    assert "was put back" in vcctl("job", "resubmit", "a", "--patch", MOVE, "--yes", code=1).stderr
    assert cluster.get("Job", "a")["spec"] == job["spec"]


def test_a_lost_reply_is_not_taken_for_a_failure(cluster, vcctl, proxy, job):
    proxy.drop(CREATE, after=True)
    vcctl("job", "resubmit", "a", "--patch", MOVE, "--yes", code=0)
    assert cluster.get("Job", "a")["spec"]["queue"] == "other"


def test_when_all_fails_the_copy_is_named(vcctl, proxy, job, tmp_path):
    proxy.fail(500, method="POST", nth=3, times=None)
    result = vcctl("job", "resubmit", "a", "--patch", MOVE, "--yes", code=4)
    assert f"vcctl job run -f {copies(tmp_path)[0]}" in result.stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_it_waits_for_the_old_pods_and_an_interruption_puts_the_job_back(cluster, vcctl, job, ending):
    cluster.create(build.job_members(job, on="gpu-0"))
    cluster.delete("Pod", "a-worker-0", grace=60)
    running = vcctl.start("job", "resubmit", "a", "--patch", MOVE, "--yes")
    eventually(lambda: not cluster.get("Job", "a"))
    assert running.signal(ending).code == 130
    assert cluster.get("Job", "a")["spec"] == job["spec"]


def test_under_nohup_a_closed_terminal_does_not_stop_it(cluster, vcctl, job):
    cluster.create(build.job_members(job, on="gpu-0"))
    cluster.delete("Pod", "a-worker-0", grace=60)
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    running = vcctl.start("job", "resubmit", "a", "--patch", MOVE, "--yes")
    signal.signal(signal.SIGHUP, before)
    eventually(lambda: not cluster.get("Job", "a"))
    running.process.send_signal(signal.SIGHUP)
    cluster.delete("Pod", "a-worker-0")
    assert (running.wait().code, cluster.get("Job", "a")["spec"]["queue"]) == (0, "other")


def test_with_the_real_controller_and_collector_the_new_job_gets_its_own_objects(cluster, vcctl, volcano, kubelet):
    cluster.create(build.nodes(1), build.queue("other"))
    cluster.start_controllers("garbagecollector")
    volcano.start()
    cluster.create(build.job("a", 2, plugins={"svc": []}))
    vcctl("job", "wait", "a", "--for", "running", "--timeout", "1m", code=0)
    kubelet.linger["a-"] = 1
    vcctl("job", "resubmit", "a", "--patch", MOVE, "--yes", "--force", code=0)
    vcctl("job", "wait", "a", "--for", "running", "--timeout", "1m", code=0)
    owned = [*cluster.items("Pod"), *cluster.items("PodGroup"), cluster.get("ConfigMap", "a-svc")]
    uid = cluster.get("Job", "a")["metadata"]["uid"]
    assert [each["metadata"]["ownerReferences"][0]["uid"] for each in owned] == [uid] * 4

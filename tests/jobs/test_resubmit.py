"""Replacing a job with an edited copy, and never losing it."""

import json
import signal
import stat
import time

import pytest

from tests.support import build
from tests.support.programs import eventually

MOVE = json.dumps([{"op": "replace", "path": "/spec/queue", "value": "other"}])
SECRET = {"env": [{"name": "TOKEN", "value": "hunter2"}]}
RESTORE = "vcctl job resubmit a -n default --restore"
CREATE = r"/jobs\?fieldValidation"


@pytest.fixture
def job(cluster):
    """No garbage collector runs, so vcctl finishes each deletion itself once no pod is left."""
    return cluster.create(build.job("a", phase="Pending", tasks=[build.task(container=SECRET)]))


def copies(tmp_path):
    return list(tmp_path.glob("home/.local/state/vcctl/jobs/*"))


def notes(tmp_path):
    return list(tmp_path.glob("home/.local/state/vcctl/resubmits/*"))


def is_leaving(cluster):
    return cluster.get("Job", "a")["metadata"].get("deletionTimestamp")


def linger(cluster, job):
    cluster.create(build.job_members(job, on="gpu-0"))
    cluster.delete("Pod", "a-worker-0", grace=60)
    cluster.empty("PodGroup")


def is_untouched(cluster, job):
    return cluster.get("Job", "a")["metadata"]["uid"] == job["metadata"]["uid"]


def test_it_is_vetted_saved_and_replaced(cluster, vcctl, proxy, job, tmp_path):
    result = vcctl("job", "resubmit", "a", "--patch", MOVE, "--yes", code=0)
    assert "/spec/queue: default -> other" in result.stdout
    assert cluster.get("Job", "a")["spec"] == job["spec"] | {"queue": "other"}
    assert [(w.method, "dryRun" in w.query) for w in proxy.writes[1:]] == [
        *[("POST", True), ("DELETE", False), ("DELETE", False), ("POST", False)]
    ]
    assert [(w.json["propagationPolicy"], w.json["preconditions"]["uid"]) for w in proxy.writes[-3:-1]] == [
        (policy, job["metadata"]["uid"]) for policy in ("Foreground", "Background")
    ]
    assert not notes(tmp_path)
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
    assert str(copies(tmp_path)[0]) in result.stderr
    assert RESTORE in result.stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_it_waits_for_the_old_pods_and_an_interruption_puts_the_job_back(cluster, vcctl, job, ending):
    linger(cluster, job)
    running = vcctl.start("job", "resubmit", "a", "--patch", MOVE, "--yes")
    eventually(lambda: is_leaving(cluster))
    running.process.send_signal(ending)
    running.expect("will be put back")
    cluster.delete("Pod", "a-worker-0")
    assert running.wait().code == 130
    assert not is_leaving(cluster)
    assert cluster.get("Job", "a")["spec"] == job["spec"]


def test_under_nohup_a_closed_terminal_does_not_stop_it(cluster, vcctl, job):
    linger(cluster, job)
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    running = vcctl.start("job", "resubmit", "a", "--patch", MOVE, "--yes")
    signal.signal(signal.SIGHUP, before)
    eventually(lambda: is_leaving(cluster))
    running.process.send_signal(signal.SIGHUP)
    cluster.delete("Pod", "a-worker-0")
    assert (running.wait().code, cluster.get("Job", "a")["spec"]["queue"]) == (0, "other")


def test_with_the_real_controller_and_collector_the_new_job_gets_its_own_objects(cluster, vcctl, volcano, kubelet):
    cluster.create(build.nodes(1), build.queue("other"))
    cluster.start_controllers("garbagecollector")
    volcano.start()
    cluster.create(build.job("a", 2, plugins={"svc": []}))
    vcctl("job", "wait", "a", "--for", "running", "--timeout", "1m", code=0)
    kubelet.linger["a-"] = 3
    vcctl("job", "resubmit", "a", "--patch", MOVE, "--yes", "--force", code=0)
    vcctl("job", "wait", "a", "--for", "running", "--timeout", "1m", code=0)
    owned = [*cluster.items("Pod"), *cluster.items("PodGroup"), cluster.get("ConfigMap", "a-svc")]
    uid = cluster.get("Job", "a")["metadata"]["uid"]
    assert [each["metadata"]["ownerReferences"][0]["uid"] for each in owned] == [uid] * 4
    time.sleep(3)  # until the controller's last check of the old job, had it been deleted in the background
    for pod in cluster.names("Pod"):
        cluster.patch("Pod", pod, {"status": {"phase": "Succeeded"}})
    vcctl("job", "wait", "a", "--timeout", "20s", code=0)


@pytest.mark.parametrize(
    ("method", "path", "nth", "after", "queue"),
    [
        ("DELETE", "/jobs/", 1, True, "default"),
        ("DELETE", "/jobs/", 2, True, "default"),
        ("POST", CREATE, 1, True, "other"),
        ("GET", "/jobs/a", 3, False, "default"),
    ],
)
def test_killed_at_any_step_it_is_reported_and_restored(
    cluster, vcctl, proxy, job, tmp_path, method, path, nth, after, queue
):
    proxy.on(lambda _: running.process.kill(), path, method=method, nth=nth, after=after)
    running = vcctl.start("job", "resubmit", "a", "--patch", MOVE, "--yes")
    eventually(running.process.poll)
    proxy.clear()
    if queue == "default":
        again = vcctl("job", "resubmit", "a", "--patch", MOVE, "--yes")
        assert again.code and RESTORE in again.stderr
    if not cluster.get("Job", "a"):
        for words in ("job view a", "job wait a", "job logs a", "job delete a", "diagnose pending job/a"):
            assert RESTORE in vcctl(*words.split(), code=1).stderr
        assert RESTORE in vcctl("job", "list", code=0).stderr
        assert "--restore" not in vcctl("job", "list", "-n", "other", code=0).stderr
        assert "--restore" not in vcctl("job", "view", "b", code=1).stderr
        assert vcctl.json(*RESTORE.split()[1:], "--dry-run")["items"][0]["outcome"] == "planned"
    elif queue != "default":
        assert "--restore" not in vcctl("job", "list", "-l", "no=such", code=0).stderr
    result = vcctl.json(*RESTORE.split()[1:])
    assert result["items"][0]["outcome"] == ("done" if queue == "default" else "unchanged")
    assert cluster.get("Job", "a")["spec"] == job["spec"] | {"queue": queue}
    assert not is_leaving(cluster)
    assert not notes(tmp_path)
    assert "no unfinished resubmit" in vcctl(*RESTORE.split()[1:], code=1).stderr


def test_pods_that_will_not_go_leave_it_restorable_with_the_edit(cluster, vcctl):
    job = build.job("a", phase="Pending")
    job["spec"]["tasks"][0]["template"]["spec"]["terminationGracePeriodSeconds"] = 0
    linger(cluster, cluster.create(job))
    assert RESTORE in vcctl("job", "resubmit", "a", "--patch", MOVE, "--yes", "--timeout", "1s", code=4).stderr
    assert "timed out" in vcctl(*RESTORE.split()[1:], "--timeout", "1s", code=1).stderr
    cluster.delete("Pod", "a-worker-0")
    vcctl(*RESTORE.split()[1:], "--patch", MOVE, code=0)
    assert cluster.get("Job", "a")["spec"]["queue"] == "other"


def test_a_refused_delete_leaves_no_note(cluster, vcctl, proxy, job, tmp_path):
    proxy.fail(403, method="DELETE")
    vcctl("job", "resubmit", "a", "--patch", MOVE, "--yes", code=1)
    assert is_untouched(cluster, job)
    assert not notes(tmp_path)

"""Listing, viewing, suspending, resuming, awaiting and deleting jobs."""

import json

import pytest

from tests.support import build
from tests.support.cluster import rule
from tests.support.programs import eventually
from vcctl.objects.stored import holds


def set_phase(cluster, name, phase):
    cluster.patch("Job", name, {"status": {"state": {"phase": phase}}})


def test_list_filters_by_phase_and_label(offline, saved):
    jobs = [build.job("a", phase="Running", labels={"team": "x"}), build.job("b", phase="Failed"), build.job("new")]

    def listed(*words):
        return offline("job", "list", "--from", saved(jobs), "-o", "name", *words, code=0).stdout.split()

    assert listed("--phase", "pending,Failed") == ["job/b", "job/new"]
    assert listed("-l", "team=x") == ["job/a"]
    assert "no phase 'Done'" in offline("job", "list", "--phase", "done", code=2).stderr


def test_a_long_list_comes_whole_and_in_the_servers_order(cluster, vcctl):
    spaces = ("ml", "ml-2", "web")
    cluster.create(build.obj("Namespace", name) for name in spaces)
    cluster.create_all(
        build.job(f"j{n}", n % 5 + 1, namespace=spaces[n % 3], labels={"kept": str(n > 9)}) for n in range(240)
    )

    def wanted(**query):
        stored = cluster.items("Job", **query)
        return [(job["metadata"]["name"], str(job["spec"]["minAvailable"])) for job in stored]

    def listed(*words, **options):
        return [(row[1], row[5]) for row in vcctl("job", "list", "-A", *words, code=0, **options).rows[1:]]

    assert listed() == listed(kubeconfig=cluster.user("no-namespaces", [rule("list", "jobs")])) == wanted()
    assert listed("-l", "kept=True") == wanted(labelSelector="kept=True")
    assert [(job["name"], str(job["gpus"])) for job in vcctl.json("job", "list", "-A")["items"]] == wanted()


def event(name, about, reason, **subject):
    involved = {key: about["metadata"][key] for key in ("name", "namespace", "uid")}
    involved |= {"apiVersion": about["apiVersion"], "kind": about["kind"]} | subject
    return build.obj("Event", name, involvedObject=involved, reason=reason, type="Normal")


def test_view_shows_the_real_spec_and_only_this_jobs_events(cluster, vcctl):
    policies = [{"event": "PodEvicted", "action": "RestartJob"}]
    job = cluster.create(build.job("a", 2, gpus=4, phase="Running", policies=policies, plugins={"pytorch": ["--p=1"]}))
    group = cluster.create_all(build.job_members(job, on="gpu-0"))[0]
    cluster.create(
        event("a.1", job, "OfTheJob"),
        event("g.1", group, "OfTheGroup"),
        event("a.2", job, "OfAnEarlierJob", uid="other"),
        event("a.3", job, "OfAService", kind="Service"),
    )
    shown = vcctl("job", "view", "job/a", code=0)
    for row in (["nvidia.com/gpu:", "4"], ["pytorch:", '["--p=1"]'], ["Event:", "PodEvicted"], ["Queue:", "default"]):
        assert row in shown.rows
    assert [row for row in shown.rows if "Phase:" in row] == [["Phase:", "Running"]]
    item = vcctl.json("job", "view", "a")["items"][0]
    assert sorted(each["reason"] for each in item["events"]) == ["OfTheGroup", "OfTheJob"]
    assert (len(item["podList"]), item["podGroup"]["name"]) == (2, group["metadata"]["name"])


def test_view_and_wait_need_only_the_right_to_get_jobs(cluster, vcctl):
    cluster.create(build.job("a", phase="Running", status={"running": 1}))
    viewer = cluster.user("viewer", [rule("get", "jobs")], namespace="default")
    answer = vcctl.json("job", "view", "a", "-v", "1", kubeconfig=viewer)
    assert (answer["items"][0]["events"], "You may not list events." in answer["warnings"]) == (None, True)
    vcctl("job", "wait", "a", "--for", "running", kubeconfig=viewer, code=0)


@pytest.mark.parametrize(
    ("verb", "phase", "retries", "code", "message"),
    [
        ("suspend", "Completed", 0, 3, "nothing to suspend"),
        ("suspend", "Restarting", 0, 3, "would ignore"),
        ("suspend", "Aborted", 0, 0, "already suspended"),
        ("resume", "Running", 0, 3, "not suspended"),
        ("resume", "Aborted", 2, 3, "would fail it"),
    ],
)
def test_a_command_that_cannot_apply_is_not_sent(cluster, vcctl, verb, phase, retries, code, message):
    cluster.create(build.job("a", phase=phase, status={"retryCount": retries}))
    assert message in vcctl("job", verb, "a", code=code).stderr
    assert not cluster.items("Command")


def test_the_last_retry_is_warned_of_and_can_be_forced(cluster, vcctl):
    cluster.create(build.job("a", phase="Running", status={"retryCount": 2}))
    assert "no retry left" in vcctl("job", "suspend", "a", "--dry-run", code=0).stderr
    assert not cluster.items("Command")
    set_phase(cluster, "a", "Aborted")
    vcctl("job", "resume", "a", "--force", code=0)
    assert [command["action"] for command in cluster.items("Command")] == ["ResumeJob"]


def test_a_command_never_reaches_a_newer_job_of_the_same_name(cluster, vcctl, proxy):
    cluster.create(build.job("a", phase="Running"))
    proxy.on(lambda _: (cluster.delete("Job", "a"), cluster.create(build.job("a"))), "/jobs/a", nth=2)
    assert "replaced" in vcctl("job", "suspend", "a", code=3).stderr
    assert not proxy.writes


def test_a_job_that_a_preemption_holds_is_left_to_it(cluster, vcctl):
    record = json.dumps({"version": 1, "kind": "jobs.batch.volcano.sh", "lever": "abort"})
    cluster.create(build.job("a", phase="Aborted", annotations={holds.KEY: record}))
    assert "vcctl release job/a" in vcctl("job", "resume", "a", code=3).stderr
    assert "timed out" in vcctl("job", "wait", "a", "--timeout", "0.2", code=1).stderr


@pytest.mark.parametrize(
    ("goal", "end", "code"),
    [("running", "Running", 0), ("running", "Completed", 0), ("completed", "Failed", 3), ("completed", None, 3)],
)
def test_wait_tells_how_it_ended(cluster, vcctl, proxy, goal, end, code):
    cluster.create(build.job("a", phase="Pending", status={"running": 1}))
    proxy.fail(503, "/jobs/a", nth=2, times=5)
    proxy.on(lambda _: set_phase(cluster, "a", end) if end else cluster.delete("Job", "a"), "/jobs/a", nth=8)
    vcctl("job", "wait", "a", "--for", goal, code=code)


def test_a_job_scaled_to_zero_is_not_running(cluster, vcctl):
    cluster.create(build.job("a", 0, phase="Running"))
    vcctl("job", "wait", "a", "--for", "running", "--timeout", "100ms", code=1)


def test_delete_takes_the_names_that_list_prints_and_no_doubtful_ones(cluster, vcctl):
    cluster.create(map(build.job, ("train", "b", "c")))
    assert "Did you mean 'train'" in vcctl("job", "delete", "trian", code=1).stderr
    vcctl("job", "delete", "-N", "b", "c", code=2)
    vcctl("job", "delete", "b", "-n", "", code=2)
    vcctl("job", "delete", "job/", code=2)
    vcctl("job", "delete", "job/b", "job/c", code=0)
    assert cluster.names("Job") == ["train"]


def test_a_deleted_job_keeps_its_name_until_its_pods_are_gone(cluster, vcctl):
    old = cluster.create(build.job("a", phase="Running"))
    cluster.create(build.job_members(old, on="gpu-0"))
    vcctl("job", "delete", "a", code=0)
    assert cluster.get("Job", "a")["metadata"]["finalizers"] == ["foregroundDeletion"]
    running = vcctl.start("job", "run", "a", "--no-check")
    running.expect("Waiting for the old job a")
    cluster.empty("PodGroup")
    cluster.delete("Pod", "a-worker-0")
    assert running.wait().code == 0
    assert cluster.get("Job", "a")["metadata"]["uid"] != old["metadata"]["uid"]


def test_with_the_real_controller(cluster, vcctl, volcano):
    cluster.create(build.nodes(1))
    volcano.start()
    vcctl("queue", "create", "q", "--wait", code=0)
    vcctl("job", "run", "-f", "-", stdin=json.dumps(build.job("a", queue="q", maxRetry=2)), code=0)
    vcctl("job", "wait", "a", "--for", "running", "--timeout", "1m", code=0)
    vcctl("job", "suspend", "a", "--wait", code=0)
    vcctl("job", "resume", "a", "--wait", code=0)
    vcctl("job", "wait", "a", "--for", "running", "--timeout", "1m", code=0)
    vcctl("job", "suspend", "a", "--wait", code=0)
    vcctl("job", "resume", "a", code=3)
    assert "is Failed" in vcctl("job", "resume", "a", "--force", "--wait", code=3).stderr
    vcctl("job", "resubmit", "a", "--patch", "[]", "--yes", "--timeout", "1s", code=0)
    vcctl("job", "wait", "a", "--for", "running", "--timeout", "1m", code=0)
    assert "is Closing" in vcctl("queue", "operate", "q", "-a", "close", "--wait", code=0).stderr
    vcctl("queue", "create", "shut", "-S", "Closed", code=0)
    eventually(lambda: cluster.get("Queue", "shut")["status"]["state"] == "Closed")

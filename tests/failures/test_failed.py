"""`diagnose failed`, and the short reason in the commands on jobs."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.failures.scenes import answer, at, ended, failed_job, faulty, heading
from tests.faults.running import call
from tests.support import build
from vcctl.analysis.failures import order
from vcctl.objects import decoding
from vcctl.objects.kubernetes import exits
from vcctl.objects.kubernetes.pods import POD

CASES = Path(__file__).parent.parent / "diagnosis/cases"
OOM = {"code": 137, "reason": "OOMKilled"}
RESTART = [{"event": "PodFailed", "action": "RestartJob"}]


def case(name, line):
    return answer(line, CASES / name / "cluster.json.gz", "-n", "ml")["items"]


def codes(item):
    return [cause["code"] for cause in item["causes"]]


def event(subject, reason, message, seconds):
    about = {key: value for key, value in build.reference(subject).items() if key != "controller"}
    name = f"{about['name']}.{reason.lower()}"
    return build.obj("Event", name, involvedObject=about, reason=reason, message=message, lastTimestamp=at(seconds))


def test_the_worker_that_ran_out_of_memory_is_told_from_those_that_followed():
    (item,) = case("out-of-memory-first", "diagnose failed job/train")
    assert item["firstFailure"] == {
        "pod": "train-worker-2",
        "container": "main",
        "node": "gpu-1",
        "exitCode": 137,
        "signal": "SIGKILL",
        "reason": "OOMKilled",
        "time": "2027-01-02T16:49:24Z",
        "restarts": 0,
    }
    assert (item["blame"], codes(item), len(item["followers"])) == ("job", ["out-of-memory"], 3)
    assert case("out-of-memory-first", "diagnose failed pod/train-worker-0") == [item]
    assert case("out-of-memory-first", "diagnose failed") == [item]


def test_list_and_view_give_the_short_reason():
    brief = {"reason": "OOMKilled", "cause": "out-of-memory", "pod": "train-worker-2"}
    assert case("out-of-memory-first", "job list")[0]["failure"] == brief
    assert case("out-of-memory-first", "job list --causes")[0]["cause"] == "out-of-memory"
    assert case("out-of-memory-first", "job view train")[0]["failure"] == brief
    assert "ablate-worker-2 failed first, with OOMKilled." in call("job view ablate --demo").stdout
    rows = [line.split() for line in call("job list --demo").stdout.splitlines()]
    assert [row[-1] for row in rows[:3]] == ["Reason", "OOMKilled", "<none>"]


def test_list_finds_a_crash_loop_when_asked_for_causes(saved):
    job, pod = failed_job("a", OOM | {"restarts": 5}, phase="Running", status={"running": 1})
    job["spec"]["tasks"][0]["template"]["spec"]["restartPolicy"] = "OnFailure"
    assert answer("job list --causes", saved(heading(), job, pod))["items"][0]["cause"] == "out-of-memory"


def test_a_node_is_blamed_for_four_programs_and_not_for_one():
    (item,) = case("one-node-fails-every-job", "diagnose failed job/bert-on-1")
    assert (item["blame"], codes(item)[0]) == ("node", "bad-node") and "kubectl cordon gpu-1" in item["commands"]
    assert [each["blame"] for each in case("one-bug-on-one-node", "diagnose failed")] == ["job"] * 5


def test_an_eviction_is_blamed_when_no_pod_is_left_and_the_policy_is_named():
    (item,) = case("failure-policy-wins", "diagnose failed")
    assert (item["blame"], item["policy"], item["firstFailure"]) == ("eviction", "PodFailed -> TerminateJob", None)


def test_a_pod_that_the_kubelet_refused_is_named_and_can_be_replaced():
    (item,) = case("kubelet-rejects-pod", "diagnose failed batch")
    assert (item["firstFailure"]["reason"], codes(item)) == ("OutOfcpu", ["kubelet-rejected"])
    (waiting,) = case("kubelet-rejects-pod", "diagnose pending job/batch")
    assert "batch-worker-1 (OutOfcpu on n1)" in str(waiting["causes"])
    assert (waiting["fixes"][0]["verified"], waiting["fixes"][0]["commands"]) == (
        True,
        ["kubectl delete pod batch-worker-1 -n ml"],
    )


def test_the_demo_has_a_failure_of_a_job_and_one_of_a_node():
    found = {each["target"]: each for each in call("diagnose failed --demo -o json").json["items"]}
    assert {name: each["blame"] for name, each in found.items()} == {"job/ablate": "job", "job/distill": "node"}
    assert found["job/distill"]["firstFailure"]["node"] == "a100-3"
    assert "shows no failure" in call("diagnose failed pretrain --demo").stdout


EVICTED = {
    "code": 137,
    "conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}],
}
GANGS = {
    "a tie names nobody": ([{}, {}], None, "unknown", "tied"),
    "nor does a crash loop": ([{"restarts": 4}, {"restarts": 4, "seconds": 200}], None, "unknown", "tied"),
    "unless one is out of memory": ([{"restarts": 4}, OOM | {"restarts": 4, "seconds": 99}], 1, "job", "out-of-memory"),
    "all out of memory at once": ([OOM, OOM], None, "job", "out-of-memory"),
    "a killed pod takes a second to end": ([{}, OOM | {"seconds": 61}], 1, "job", "out-of-memory"),
    "but not a minute": ([{}, OOM | {"seconds": 120}], 0, "unknown", "exit-code"),
    "a pod that was stopped followed": ([{"code": 143}, {"code": 139}], 1, "unknown", "crashed"),
    "a missing command": ([{"code": 127}], 0, "job", "command-not-found"),
    "an eviction": ([{"seconds": 70}, EVICTED], 1, "eviction", "evicted"),
}


@pytest.mark.parametrize(("ends", "first", "blame", "code"), GANGS.values(), ids=list(GANGS))
def test_who_was_first(saved, ends, first, blame, code):
    (item,) = answer("diagnose failed a", saved(heading(), failed_job("a", *ends)))["items"]
    named = item["firstFailure"] and item["firstFailure"]["pod"]
    assert (named, item["blame"], codes(item)[0]) == (None if first is None else f"a-worker-{first}", blame, code)


@pytest.mark.parametrize(
    ("reason", "message", "blame"),
    [
        ("Evicted", "The node was low on resource: memory.", "eviction"),
        ("Evicted", "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi.", "job"),
        ("Terminated", "Pod was terminated in response to imminent node shutdown.", "node"),
        ("DeadlineExceeded", "Pod was active on the node longer than the specified deadline", "job"),
    ],
)
def test_what_the_kubelet_says_of_the_pod(saved, reason, message, blame):
    job, pod = failed_job("a", {"code": 137})
    pod["status"] |= {"reason": reason, "message": message}
    assert answer("diagnose failed a", saved(heading(), job, pod))["items"][0]["blame"] == blame


@pytest.mark.parametrize(("since", "blame"), [(90, "node"), (3000, "unknown")])
def test_a_fault_that_began_long_after_the_failure_is_not_blamed(saved, since, blame):
    file = saved(heading(), failed_job("a", {}), faulty(build.node("gpu-0"), seconds=since))
    assert answer("diagnose failed a", file)["items"][0]["blame"] == blame


def test_the_pods_that_lost_an_evicted_peer_are_not_first(saved):
    job, gone, left = failed_job("a", {}, {"seconds": 90})
    (item,) = answer("diagnose failed a", saved(heading(), job, left, event(gone, "Evict", "reclaim", 60)))["items"]
    assert (item["blame"], item["firstFailure"], item["followers"][0]["pod"]) == ("eviction", None, "a-worker-1")


def test_after_a_restart_the_evidence_is_gone(saved):
    job = build.job("a", phase="Restarting", status={"retryCount": 1}, policies=RESTART, hours=2)
    file = saved(heading(), job, event(job, "ExecuteAction", "Start to execute action RestartJob ", 60))
    (item,) = answer("diagnose failed a", file)["items"]
    assert (item["blame"], codes(item), item["policy"]) == ("unknown", ["evidence-gone"], "PodFailed -> RestartJob")
    assert item["retries"] == {"used": 1, "left": 1, "limit": "maxRetry 3"}


def test_a_job_that_its_owner_suspended_has_not_failed(saved):
    job, pod = failed_job("a", {"code": 143}, phase="Aborted")
    file = saved(heading(), job, pod, event(job, "ExecuteAction", "Start to execute action AbortJob ", 60))
    assert answer("diagnose failed", file)["items"] == []


def test_a_batch_job_is_explained_by_its_last_attempt(saved):
    failed = {"failed": 3, "conditions": [{"type": "Failed", "status": "True", "reason": "BackoffLimitExceeded"}]}
    job = build.obj("Job", "b", apiVersion="batch/v1", spec={"backoffLimit": 2}, status=failed)
    pods = [
        ended(build.pod(f"b-{n}", node=f"gpu-{n}", owner=job, hours=1 - n / 36), 2, n * 100 + 50, start=n * 100)
        for n in range(3)
    ]
    (item,) = answer("diagnose failed", saved(heading(), job, pods))["items"]
    assert (item["target"], item["firstFailure"]["pod"], item["followers"]) == ("job.batch/b", "b-2", [])
    assert (item["blame"], item["policy"], item["retries"]["left"]) == ("job", "BackoffLimitExceeded", 0)


@pytest.mark.parametrize(
    ("api_version", "kind", "spec", "retries"),
    [
        ("kubeflow.org/v1", "PyTorchJob", {"runPolicy": {"backoffLimit": 9}}, (3, 5)),
        ("jobset.x-k8s.io/v1alpha2", "JobSet", {"failurePolicy": {"maxRestarts": 2}}, (0, 2)),
        ("ray.io/v1", "RayJob", {"backoffLimit": 1}, (0, 1)),
        ("sparkoperator.k8s.io/v1beta2", "SparkApplication", {"restartPolicy": {"type": "Never"}}, None),
        ("apps/v1", "StatefulSet", {"replicas": 1}, None),
    ],
)
def test_a_crash_loop_in_other_kinds(saved, api_version, kind, spec, retries):
    job = build.obj(kind, "a", apiVersion=api_version, spec=spec)
    pod = ended(build.pod("a-0", node="gpu-0", owner=job, hours=2), restarts=3, **OOM)
    file = saved(heading(), job, pod)
    (item,) = answer("diagnose failed", file)["items"]
    assert answer(f"diagnose failed {kind}/a", file)["items"] == [item]
    assert (item["blame"], item["policy"]) == ("job", "restartPolicy OnFailure")
    assert (item["retries"] and (item["retries"]["used"], item["retries"]["left"])) == retries
    assert item["commands"] == ["kubectl logs a-0 -c main -n default --previous"]


@pytest.mark.parametrize("flags", [(), ("--anonymize",)])
def test_a_snapshot_gives_the_same_blame(tmp_path, flags):
    def blames(file):
        return [each["blame"] for each in answer("diagnose failed -A", file)["items"]]

    source, copy = CASES / "one-node-fails-every-job/cluster.json.gz", tmp_path / "copy.json"
    assert call("snapshot", str(copy), "--from", str(source), *flags).code == 0
    assert blames(copy) == blames(source) == ["node"] * 4


@given(st.lists(st.tuples(st.integers(1, 900), st.sampled_from([1, 2, 139])), min_size=1, max_size=6), st.randoms())
def test_with_no_other_evidence_the_earliest_are_first_in_any_order(ends, random):
    _, *pods = failed_job("a", *({"seconds": seconds, "code": code} for seconds, code in ends))
    expected = {f"a-worker-{n}" for n, end in enumerate(ends) if end[0] == min(ends)[0]}
    pods = [decoding.convert(POD, pod) for pod in random.sample(pods, len(pods))]
    attempt = order.last_attempt([exits.of(pod) for pod in pods], pods)
    assert {end.pod.name for end in order.earliest(attempt, {})} == expected

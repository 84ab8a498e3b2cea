"""Shedding pods from a real API server, once and with --watch."""

import json
import signal
import time

import pytest

from tests.evict.scenes import RESTART, leaving, replica_set, running_job
from tests.pressure import scenes
from tests.pressure.scenes import GI, gauge, going
from tests.support import build, crds
from tests.support.cluster import rule
from tests.support.programs import eventually
from tests.workloads.scenes import training_job
from vcctl.objects.stored import holds

COMMAND = ("evict", "pressure", "--memory", "80:70")
PATIENT_WATCH = (*COMMAND, "--watch", "--yes", "--interval", "0.2s")
WATCH = (*PATIENT_WATCH, "--samples", "1")
USES = {"a": 25, "b": 22, "c": 21}


def measure(cluster, use, pods):
    """A sample that is later, to the second, than all that has happened."""
    time.sleep(2.1)
    cluster.patch("NodeMetric", "n1", {"status": scenes.node_metric(use, pods)["status"]})


def test_it_evicts_what_it_planned_and_a_second_run_waits_for_a_newer_sample(cluster, kubelet, vcctl):
    cluster.add_crd(*scenes.METRICS_API)
    owner = cluster.create(scenes.node(), replica_set())
    cluster.create([scenes.pod(name, owner=owner) for name in USES], scenes.metrics(90, USES))
    assert "--yes" in vcctl(*COMMAND, code=2).stderr
    result = vcctl.json(*COMMAND, "--yes", "--reason", "too hot")
    assert [(v["pods"], v["outcome"]) for v in result["victims"]] == [(["a"], "evicted")]
    told = {event["reason"]: event["message"] for event in cluster.items("Event")}
    assert told["PressureRelieved"].endswith(": too hot. Evicted: pod default/a")
    assert gauge(vcctl.json(*COMMAND, "--yes"))["state"] == "waiting"
    assert cluster.names("Pod") == ["b", "c"]


def test_a_node_relieved_by_a_job_policy_waits_for_a_newer_sample_too(cluster, vcctl):
    scenes.hot(cluster, 90, {})
    tasks = [build.task("w", 2, labels=scenes.BE)]
    running_job(cluster.create, "j", tasks=tasks, on=["n1", "n2"], policies=RESTART, hours=1)
    cluster.patch("NodeMetric", "n1", {"status": scenes.node_metric(90, {"j-w-0": 25})["status"]})
    cluster.create(scenes.node("n2"), scenes.node_metric(90, {"j-w-1": 25}, name="n2"))
    assert going(vcctl.json(*COMMAND, "n1", "--yes", "--timeout", "0")) == ["j-w-0"]
    assert gauge(vcctl.json(*COMMAND, "--dry-run"), "n2")["state"] == "waiting"


def test_a_dry_run_writes_nothing_and_calls_only_the_hot_node(cluster, proxy, vcctl):
    scenes.hot(cluster, 90, USES)
    owner = cluster.get("ReplicaSet", "web")
    for name in ("n2", "n3"):
        cluster.create(scenes.node(name), scenes.pod(name, on=name, owner=owner), scenes.node_metric(10, name=name))
    assert going(vcctl.json(*COMMAND, "--dry-run")) == ["a"]
    assert not proxy.writes
    assert [each.path.split("/")[4] for each in proxy.requests if "/proxy/" in each.path] == ["n1"]
    assert going(vcctl.json(*COMMAND, "node/n1", "--dry-run")) == ["a"]
    assert going(vcctl.json(*COMMAND, "n2", "--dry-run")) == []


def test_settings_are_read_live(cluster, vcctl):
    scenes.hot(cluster, 90, USES, labels={"volcano.sh/oversubscription": "true"})
    cluster.create(scenes.volcano_map({"globalConfig": {}}))
    assert going(vcctl.json("evict", "pressure", "--dry-run")) == ["a", "b", "c"]
    cluster.create(scenes.node_slo())
    assert "Thresholds from Koordinator's NodeSLO." in vcctl("evict", "pressure", "--dry-run", code=0).stdout


def test_the_next_pod_goes_in_the_place_of_one_that_will_not(cluster, proxy, vcctl):
    scenes.hot(cluster, 90, USES)
    proxy.fail(403, "/pods/a/eviction")
    result = vcctl.json(*COMMAND, "--yes", "--timeout", "0")
    assert [(v["pods"], v["outcome"]) for v in result["victims"]] == [(["a"], "failed"), (["b"], "terminating")]
    assert (leaving(cluster), gauge(result)["freed"]) == (["b"], 22 * GI)


def test_a_person_is_asked_again_before_a_pod_that_the_plan_did_not_name(cluster, proxy, vcctl):
    scenes.hot(cluster, 90, USES)
    proxy.fail(403, "/pods/a/eviction")
    assert vcctl.tty(*COMMAND, stdin="y\nn\n", code=1).plain.count("Continue on") == 2
    assert leaving(cluster) == []


def test_less_than_planned_is_exit_4(cluster, proxy, vcctl):
    scenes.hot(cluster, 90, {"a": 12, "b": 10})
    proxy.fail(403, "/pods/a/eviction")
    assert "10Gi of memory still missing" in vcctl(*COMMAND, "--yes", "--timeout", "0", code=4).stdout


def test_budgets_that_cannot_be_read_spare_everything(cluster, vcctl):
    scenes.hot(cluster, 90, USES)
    cluster.create(build.disruption_budget("guard", {"app": "a"}))
    assert going(vcctl.json(*COMMAND, "--dry-run")) == ["b"]
    blind = cluster.user("blind", [rule("get list", "nodes pods nodemetrics replicasets")])
    result = vcctl.json(*COMMAND, "--yes", kubeconfig=blind, code=3)
    assert ({each["flag"] for each in result["spared"]}, leaving(cluster)) == ({"--allow-unchecked"}, [])


def test_a_watch_waits_for_a_newer_sample_and_keeps_to_its_cap(cluster, kubelet, vcctl):
    cluster.add_crd(*scenes.METRICS_API)
    owner = cluster.create(scenes.node(), replica_set())
    cluster.create([scenes.pod(name, owner=owner) for name in USES], scenes.metrics(90, USES))
    rights = [rule("get list", "*"), rule("create", "pods/eviction")]  # with no Event, it must remember by itself
    watch = vcctl.start(*WATCH, "--cooldown", "0", "--max-evictions", "2", kubeconfig=cluster.user("bot", rights))
    watch.expect("Waiting for a sample")
    eventually(lambda: kubelet.removed)
    time.sleep(2.5)
    assert kubelet.removed == ["a"]
    cluster.patch("NodeMetrics", "n1", {"timestamp": scenes.stamp()})
    eventually(lambda: kubelet.removed == ["a", "b"])
    time.sleep(2.5)
    cluster.patch("NodeMetrics", "n1", {"timestamp": scenes.stamp()})
    watch.expect("The cap of --max-evictions")
    assert (watch.signal(signal.SIGTERM).code, cluster.names("Pod")) == (130, ["c"])


def test_a_watch_lets_a_node_cool_down_and_outlives_an_outage(cluster, kubelet, proxy, vcctl):
    scenes.hot(cluster, 90, USES)
    watch = vcctl.start(*WATCH, "--cooldown", "1h")
    eventually(lambda: kubelet.removed == ["a"])
    proxy.fail(403, "/api/v1/nodes", nth=2)
    watch.expect("warning: ")
    measure(cluster, 90, {"b": 22, "c": 21})
    watch.expect("Cooling down")
    assert (watch.signal().code, cluster.names("Pod")) == (130, ["b", "c"])


def test_a_node_that_stays_under_pressure_is_never_exit_0(cluster, kubelet, vcctl):
    scenes.hot(cluster, 99, {"a": 5})
    assert "still pressure on n1" in vcctl(*COMMAND, "--yes", code=4).stderr
    assert kubelet.removed == ["a"]
    assert "too little was freed on n1" in vcctl(*COMMAND, "--yes", code=3).stderr
    measure(cluster, 50, {})
    vcctl(*COMMAND, "--yes", code=0)


def test_a_watch_acts_only_on_distinct_samples_in_a_row(cluster, proxy, vcctl):
    def sample(use, ago):
        cluster.patch("NodeMetric", "n1", {"status": scenes.node_metric(use, USES, ago=ago)["status"]})
        looks = lambda: sum(each.path.endswith("/nodemetrics") for each in proxy.requests)  # noqa: E731
        before = looks()
        eventually(lambda: looks() >= before + 4 or leaving(cluster))

    scenes.hot(cluster, 10, USES)
    watch = vcctl.start(*PATIENT_WATCH)
    for use, ago in ((90, 150), (90, 120), (50, 90), (90, 60), (90, 30)):
        sample(use, ago)
    watch.expect("Waiting until 3 samples in a row")
    assert leaving(cluster) == []
    sample(90, 0)
    eventually(lambda: leaving(cluster) == ["a"])


def test_the_cap_outlives_a_process_that_is_killed_while_it_evicts(cluster, kubelet, proxy, vcctl):
    scenes.hot(cluster, 90, USES)
    words = (*WATCH, "--cooldown", "0", "--max-evictions", "1")
    proxy.on(lambda _: first.process.kill(), "/eviction", after=True)
    first = vcctl.start(*words)
    eventually(lambda: kubelet.removed == ["a"] and first.process.poll())
    measure(cluster, 90, {"b": 22, "c": 21})
    vcctl.start(*words).expect("The cap of --max-evictions")
    assert kubelet.removed == ["a"]
    vcctl.start(*words, "n1")  # a watch of one node has a cap of its own
    eventually(lambda: kubelet.removed == ["a", "b"])


def test_an_eviction_that_was_refused_does_not_count_after_a_restart(cluster, kubelet, proxy, vcctl):
    scenes.hot(cluster, 90, {"a": 25})
    words = (*WATCH, "--max-evictions", "1")
    proxy.fail(403, "/eviction", times=None)
    first = vcctl.start(*words)
    first.expect("nothing was evicted")
    first.signal()
    proxy.clear()
    vcctl.start(*words)
    eventually(lambda: kubelet.removed == ["a"])


def test_a_watch_that_cannot_read_its_count_takes_nothing(cluster, proxy, vcctl):
    scenes.hot(cluster, 90, USES)
    proxy.fail(500, "PressureShedding", times=None)
    assert "in the last hour" in vcctl(*WATCH, code=1).stderr
    assert not proxy.writes


@pytest.mark.parametrize(
    ("words", "stop", "code"),
    [((*COMMAND, "--yes"), None, 0), ((*COMMAND, "--yes", "--timeout", "0"), None, 0), (WATCH, signal.SIGTERM, 130)],
)
def test_a_suspended_job_is_resumed_only_after_its_last_pod(cluster, vcctl, words, stop, code):
    cluster.add_crd(*scenes.KOORDINATOR, crds.crd("kubeflow.org/v1", "PyTorchJob"))
    job, labels = cluster.create(training_job()), scenes.BE | {"training.kubeflow.org/replica-type": "worker"}
    pods = [scenes.pod(name, on=on, owner=job, labels=labels) for name, on in (("a", "n1"), ("b", "n2"))]
    cluster.create(scenes.node(), scenes.node("n2"), pods, scenes.node_metric(90, {"a": 25}))

    def is_suspended():
        return cluster.get("kubeflow.org/v1/PyTorchJob", "j")["spec"].get("runPolicy", {}).get("suspend")

    command = vcctl.start(*words)
    eventually(is_suspended)
    if stop:
        command.process.send_signal(stop)
    for name in "ab":  # as its operator would
        time.sleep(0.5)
        assert is_suspended() and leaving(cluster) == []
        cluster.kubectl("delete", "pod", name, "--force", "--grace-period=0")
    assert (command.wait().code, is_suspended()) == (code, False)


def test_a_watch_lifts_an_expired_hold(cluster, vcctl):
    scenes.hot(cluster, 10, {})
    record = {"version": 1, "kind": "nodes", "lever": "reserve", "run": "dead", "expires": build.ago(1)}
    marks = {"annotations": {holds.KEY: json.dumps(record)}, "labels": {holds.LABEL: "true"}}
    cluster.patch("Node", "n1", {"metadata": marks})
    command = vcctl.start(*WATCH)
    command.expect("Released an expired hold: node/n1")
    command.signal()

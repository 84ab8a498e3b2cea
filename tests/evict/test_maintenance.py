"""`evict node` for several nodes, with time for jobs to finish."""

import json
import signal

import pytest

from tests.evict.scenes import HOLD, held, leaving, running_job, web
from tests.faults import world
from tests.faults.running import call
from tests.support import build
from tests.support.cluster import rule


@pytest.fixture
def rack(cluster):
    """gpu-0 and gpu-1 are in rack a, and share job/wide. gpu-2 is free."""
    nodes = [build.node(f"gpu-{number}", labels={"rack": "ab"[number // 2]}) for number in range(3)]
    cluster.create(build.volcano(), nodes)
    running_job(cluster.create, "wide", on=["gpu-0", "gpu-1"], gpus=4)
    return cluster


def cordoned(cluster):
    return [node["metadata"]["name"] for node in cluster.items("Node") if node["spec"].get("unschedulable")]


def record(cluster, node="gpu-0"):
    return json.loads(cluster.get("Node", node)["metadata"]["annotations"][HOLD])


def waiting(vcctl, *words):
    command = vcctl.start("evict", "node", "-l", "rack=a", "--yes", "--no-check", "--timeout", "0s", *words)
    command.expect("Waiting until")
    return command


@pytest.mark.parametrize("which", ["gpu-0 node/gpu-1 gpu-0", "-l rack=a"])
def test_all_nodes_are_cordoned_before_a_job_on_both_is_evicted_once(rack, kubelet, proxy, vcctl, which):
    result = vcctl.json("evict", "node", *which.split(), "--yes")
    assert [(each["target"], each["outcome"], each["fitsElsewhere"]) for each in result["victims"]] == [
        ("job/wide", "evicted", True)
    ]
    assert result["nodes"] == cordoned(rack) == ["gpu-0", "gpu-1"]
    real = (each.path for each in proxy.writes if "dryRun" not in str(each.query) + str(each.body))
    order = ["cordon" if "/nodes/" in path else "evict" for path in real if "/nodes/" in path or "eviction" in path]
    assert order == ["cordon", "cordon", "evict", "evict"]


def test_a_job_does_not_count_as_fitting_on_another_drained_node(saved):
    job = build.job("one", gpus=8, phase="Running")
    dump = saved(build.volcano(), build.nodes(2), job, build.job_members(job, on="gpu-0"))

    def fits(nodes):
        return call(f"evict node {nodes} --dry-run -o json --from", dump).json["victims"][0]["fitsElsewhere"]

    assert (fits("gpu-0"), fits("gpu-0 gpu-1"), fits("gpu-0 --no-check")) == (True, False, None)


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        ("", 2, "name the nodes"),
        ("-l ' '", 2, "name the nodes"),
        ("gpu-0 -l rack=a", 2, "not both"),
        ("gpu-0 ''", 2, "is empty"),
        ("gpu-0 --after soon", 2, "not a duration"),
        ("gpu-0 gpu-7", 1, "no node named 'gpu-7'"),
        ("-l rack=z", 1, "matches rack=z"),
        ("gpu-0 taken", 3, "while it is reserved by bob"),
    ],
)
def test_a_wrong_choice_of_nodes_is_refused(saved, words, code, said):
    taken = build.node("taken", annotations=world.held("nodes", "reserve", by="bob"))
    dump = saved(build.volcano(), build.nodes(1), taken, build.gang("old", on="gpu-0"))
    result = call(f"evict node {words} --dry-run --from", dump)
    assert (result.code, said in result.stderr) == (code, True), result.stderr


def test_a_node_that_may_not_be_cordoned_leaves_all_of_them_alone(rack, vcctl):
    carol = rack.user("carol", [rule("get list create", "*"), rule("patch", "nodes", names=["gpu-0"])])
    vcctl("evict", "node", "gpu-0", "gpu-1", "--yes", kubeconfig=carol, code=1)
    assert (cordoned(rack), leaving(rack)) == ([], [])


def test_the_plan_reads_only_the_jobs_on_the_node_and_is_shown_before_the_rest_arrives(rack, proxy, vcctl):
    running_job(rack.create, "other", on="gpu-2")
    vcctl("evict", "node", "gpu-0", "--dry-run", "--no-check", code=0)
    lists = [each for each in proxy.requests if each.path.endswith(("/pods", "/podgroups", "/jobs", "/nodes"))]
    assert len(lists) == 4 and all("Selector" in str(each.query) for each in lists)
    proxy.hang("/queues")
    vcctl.start("evict", "node", "gpu-0", "--dry-run").expect("To uncordon")


def test_jobs_that_finish_in_time_are_not_evicted_and_the_wait_ends_with_the_last(rack, proxy, vcctl):
    command = waiting(vcctl, "--after", "1h", "--reason", "new driver")
    assert cordoned(rack) == ["gpu-0", "gpu-1"]
    for words in (["status"], ["gpu", "nodes", "--no-usage"]):
        shown = call("", *words, "--kubeconfig", rack.kubeconfig).stdout
        assert f"gpu-0 and gpu-1 by {record(rack)['by']} (new driver)" in shown and "eviction planned in 59m" in shown
    for name in rack.names("Pod"):
        rack.patch("Pod", name, {"status": {"phase": "Succeeded"}})
    result = command.wait()
    assert (result.code, "All jobs have finished." in result.stdout) == (0, True)
    assert not [each for each in proxy.writes if "eviction" in each.path]
    assert (record(rack)["evictsAt"], record(rack)["reason"]) == ("", "new driver")


def test_what_is_left_at_the_end_is_evicted(rack, vcctl):
    web(rack)
    command = waiting(vcctl, "--after", "4s")
    assert leaving(rack) == []
    rack.patch("Pod", "web-0", {"status": {"phase": "Succeeded"}})
    assert (command.wait().code, leaving(rack)) == (0, ["wide-worker-0", "wide-worker-1"])


def test_a_pod_that_has_become_protected_meanwhile_stops_the_eviction(rack, vcctl):
    command = waiting(vcctl, "--after", "4s")
    rack.patch("Pod", "wide-worker-1", {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}})
    result = command.wait()
    assert (result.code, leaving(rack), "--ignore-do-not-disrupt" in result.stderr) == (4, [], True)


def test_uncordoning_calls_the_eviction_off(rack, vcctl):
    command = waiting(vcctl, "--after", "1h")
    rack.kubectl("uncordon", "gpu-0", "gpu-1")
    result = command.wait()
    assert (result.code, leaving(rack), "gpu-0 and gpu-1 not drained" in result.stderr) == (4, [], True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_a_stopped_wait_evicts_nothing_and_can_be_finished_or_undone(rack, vcctl, number):
    command = waiting(vcctl, "--after", "1h", "--reason", "new driver")
    command.signal(number)
    result = command.wait()
    assert (leaving(rack), cordoned(rack)) == ([], ["gpu-0", "gpu-1"])
    if number != signal.SIGKILL:
        assert (result.code, "--after 59m" in result.stderr, record(rack)["evictsAt"]) == (130, True, "")
    assert call("evict node gpu-0 --yes --no-check --timeout 0s --kubeconfig", rack.kubeconfig).code == 0
    assert (len(leaving(rack)), record(rack)["evictsAt"], record(rack)["reason"]) == (2, "", "new driver")
    assert call("release node/gpu-0 node/gpu-1 --kubeconfig", rack.kubeconfig).code == 0
    assert (cordoned(rack), held(rack)) == ([], [])


def test_a_cordon_by_hand_gets_the_reason_and_outlasts_its_release(rack):
    def run(line):
        return call(line, "--kubeconfig", rack.kubeconfig)

    rack.kubectl("cordon", "gpu-2")
    assert run("evict node gpu-2 --yes --reason fan").code == 0
    assert [each["cordon"] and each["cordon"]["reason"] for each in run("gpu nodes -o json").json["items"]] == [
        *(None, None, "fan")
    ]
    assert [(each["nodes"], each["reason"]) for each in run("status -o json").json["cordons"]] == [(["gpu-2"], "fan")]
    assert (run("release node/gpu-2").code, cordoned(rack), held(rack)) == (0, ["gpu-2"], [])

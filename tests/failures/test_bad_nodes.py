"""Which nodes are bad, and that no plan or fix counts on one."""

import random
import time

import pytest

from tests.failures.scenes import answer, at, breaking, ended, faulty, heading, run
from tests.faults.running import call
from tests.faults.world import EMPTY_LISTS
from tests.support import build
from vcctl.analysis.failures import bad_nodes
from vcctl.objects import decoding
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Snapshot

OTHERS = ("gpu-1", "gpu-2", "gpu-3")
RANKS = [build.priority_class("low", 1), build.priority_class("high", 9)]


def flagged(pods=(), nodes=()):
    objects = {POD: [decoding.convert(POD, p) for p in pods], NODE: [decoding.convert(NODE, n) for n in nodes]}
    return sorted(bad_nodes.of(Snapshot(objects, now=time.time())))


def elsewhere(images, **more):
    return [run(f"{image}-{node}", image, node, 0, **more) for image in images for node in OTHERS]


def follower(image):
    first = ended(build.pod(f"{image}-0", group=image, node=f"gpu-{image}", container={"image": image}), 1, 50)
    return [first, run(image, image, "gpu-0", 1)]


INNOCENT = {
    "one bug, a hundred times": [*(run(f"s{n}", "a", "gpu-0", 1) for n in range(100)), *elsewhere("abcd")],
    "programs that run nowhere else": [*(run(i, i, "gpu-0", 1) for i in "wxyz"), *elsewhere("abcd")],
    "one user's images after a shared library broke": [
        *(run(i, i, "gpu-0", 1, 900, start=800) for i in "abcd"),
        *elsewhere("abcd"),
    ],
    "out of memory": [*(run(i, i, "gpu-0", 137, reason="OOMKilled") for i in "abcd"), *elsewhere("abcd")],
    "deleted by their owners": [*(run(i, i, "gpu-0", 143) for i in "abcd"), *elsewhere("abcd")],
    "pods that followed another node's": [*(pod for i in "abcd" for pod in follower(i)), *elsewhere("abcd")],
    "they have run well there since": [
        *breaking("gpu-0", *OTHERS),
        *(run(f"{i}-again", i, "gpu-0", 0, 900, start=800, namespace=f"team-{i}") for i in "ab"),
    ],
}


@pytest.mark.parametrize("pods", INNOCENT.values(), ids=list(INNOCENT))
def test_a_node_is_not_blamed_for(pods):
    assert flagged(pods, build.nodes(4)) == []


def test_a_node_is_bad_until_it_restarts_or_is_marked_as_repaired():
    pods, rebooted = breaking("gpu-0", *OTHERS), build.node("gpu-0")
    rebooted["status"]["conditions"][0]["lastTransitionTime"] = at(100)
    assert flagged(pods, build.nodes(4)) == ["gpu-0"]
    assert flagged(pods, [rebooted]) == []
    assert flagged(pods, [build.node("gpu-0", annotations={"vcctl.volcano.sh/repaired": at(100)})]) == []


def busy_day(seed, share, bad=None):
    """400 jobs of 40 programs on 20 nodes. That share fails by its own bugs, and all that runs on the bad node."""
    draw = random.Random(seed)
    for n in range(400):
        user, node, start = draw.randrange(40), f"gpu-{draw.randrange(20)}", draw.randrange(3000)
        fails = node == bad or draw.random() < share
        yield run(f"j{n}", f"i{user}", node, int(fails), start + 60, start=start, namespace=f"team-{user % 8}")


@pytest.mark.parametrize("share", [0.15, 0.43])
def test_users_bugs_flag_no_node_and_do_not_hide_a_bad_one(share):
    nodes = build.nodes(20)
    assert [flagged(busy_day(seed, share), nodes) for seed in range(5)] == [[]] * 5
    assert [flagged(busy_day(seed, share, "gpu-7"), nodes) for seed in range(5)] == [["gpu-7"]] * 5


@pytest.mark.parametrize(
    ("condition", "reason", "status", "is_bad"),
    [
        ("KernelDeadlock", "DockerHung", "True", True),
        ("KernelDeadlock", "KernelHasNoDeadlock", "False", False),
        ("SysLogsXIDError", "SysLogsXIDErrorIsNotHealthy", "True", True),
        ("GpuMemWatch", "GpuMemWatchIsHealthy", "False", False),
        ("AcmeGPUMissing", "", "True", True),
        ("GpuHealthy", "", "True", False),
        ("NoGpuErrors", "", "True", False),
        ("NTPProblem", "NTPIsDown", "True", False),
    ],
)
def test_conditions(condition, reason, status, is_bad):
    assert bool(flagged(nodes=[faulty(build.node("gpu-0"), condition, reason, status=status)])) is is_bad


@pytest.fixture(params=["by failures", "by a condition"])
def cluster_file(request, saved):
    """gpu-0 is bad."""

    def save(*objects, nodes=None):
        nodes = nodes or build.nodes(4)
        evidence = breaking("gpu-0", *OTHERS) if request.param == "by failures" else []
        if not evidence:
            faulty(nodes[0])
        return saved(heading(), EMPTY_LISTS, build.volcano(), RANKS, nodes, evidence, *objects)

    return save


def running(name, node, gpus, hours):
    job = build.job(name, gpus=gpus, phase="Running", priorityClassName="low", hours=hours)
    return [job, *build.job_members(job, on=node, hours=hours)]


def waiting(size=1, **more):
    return build.gang("train", size, gpus=8, priorityClassName="high", priority=9, phase="Inqueue", **more)


def test_the_views_show_it(cluster_file, tmp_path):
    file, copy = cluster_file(), str(tmp_path / "copy.json")
    first, *rest = answer("gpu nodes", file)["items"]
    assert (first["usableCards"], first["reasons"]) == (0, ["bad node"]) and first["bad"]
    assert not any(each["bad"] for each in rest)
    assert call("snapshot", copy, "--anonymize", "--from", file).code == 0
    for problems in (answer("status", file)["problems"], answer("diagnose cluster", copy)["items"]):
        assert [each["severity"] for each in problems if each["code"] == "bad-node"] == ["error"]


@pytest.mark.parametrize("command", ["preempt", "reserve", "defrag"])
def test_a_plan_passes_over_the_bad_node_though_it_costs_least(cluster_file, command):
    work = [running("young", "gpu-0", 5, 0.1), *(running(f"old-{n}", node, 4, 9) for n, node in enumerate(OTHERS))]
    result = call(f"{command} train --dry-run", "--from", cluster_file(work, waiting()))
    assert result.code == 0, result.stderr
    assert "young" not in result.stdout and "gpu-0" not in result.stdout
    assert "gpu-0 is a bad node" in result.stderr


def test_a_plan_is_refused_while_the_scheduler_could_choose_the_bad_node(cluster_file):
    work = [running(f"old-{n}", node, 8, 9) for n, node in enumerate(OTHERS)]
    result = call("preempt train --dry-run", "--from", cluster_file(work, waiting(2)))
    assert result.code == 3 and "kubectl cordon gpu-0" in result.stderr
    nodes = [build.node("gpu-0", unschedulable=True), *build.nodes(4)[1:]]
    assert len(answer("preempt train --dry-run", cluster_file(work, waiting(2), nodes=nodes))["victims"]) == 2


@pytest.mark.parametrize("closed", [{"unschedulable": True}, {"taints": [{"key": "team", "effect": "NoSchedule"}]}])
def test_no_fix_opens_the_bad_node(cluster_file, saved, closed):
    def fixes(file):
        return [fix["summary"] for fix in answer("diagnose pending train", file)["items"][0]["fixes"]]

    def opens(summaries):
        return any(each.startswith(("Uncordon", "Tolerate")) for each in summaries)

    nodes = [build.node("gpu-0", **closed), *(build.node(name, gpus=4) for name in OTHERS)]
    assert opens(fixes(saved(heading(), EMPTY_LISTS, build.volcano(), RANKS, nodes, waiting())))
    assert not opens(fixes(cluster_file(waiting(), nodes=nodes)))


def test_recover_makes_no_room_on_the_bad_node(cluster_file, saved):
    def planned(file):
        found = answer("recover --after 0s --allow clean --dry-run", file)["items"]
        return [each for each in found if each["action"] == "clean"]

    leaked = build.podgroup("leaked", needs=build.amounts(8), phase="Inqueue", hours=2)
    work = [leaked, build.gang("train", gpus=8, hours=1)]
    nodes = [build.node("gpu-0"), *(build.node(name, gpus=0) for name in OTHERS)]
    assert "podgroup/train" in str(planned(saved(heading(), EMPTY_LISTS, build.volcano(), nodes, work)))
    assert "podgroup/train" not in str(planned(cluster_file(work, nodes=nodes)))

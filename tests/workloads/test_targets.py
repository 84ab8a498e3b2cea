"""Preempting for, and from, jobs whose podgroups say less than the whole truth."""

import pytest

from tests.evict.scenes import RANKS, collect, held, leaving, running_job
from tests.support import build
from tests.workloads import scenes

TARGET = ("preempt", "jobset/j")


@pytest.fixture
def plan(offline, saved):
    def run(objects, *words, code=0):
        file = saved(build.volcano(), RANKS, objects)
        return offline(*words, "-n", "default", "--dry-run", "--from", file, "-o", "json", code=code)

    return run


def full(count, create=None):
    """Nodes with one job each; the first has lost least."""
    objects = []
    create = create or collect(objects)
    create(build.nodes(count))
    for n in range(count):
        running_job(create, f"old{n}", 1, on=f"gpu-{n}", hours=n + 1, gpus=8, priorityClassName="low")
    return objects


def waiting_job_set(jobs, minimum, phase="Inqueue", first_on=None, create=None):
    """Each Job has two pods of 8 GPUs, and the podgroup that Volcano makes for it."""
    objects = [top := scenes.owner("JobSet", spec={}, uid="set")]
    create = create or collect(objects)
    for n in range(jobs):
        job = create(scenes.owner("Job", f"j-{n}", owner=top, spec={"template": scenes.template()}))
        create(build.gang(f"j-{n}", 2, minimum=minimum, gpus=8, phase=phase, owner=job, priorityClassName="high"))
    if first_on:
        objects[3]["spec"]["nodeName"], objects[3]["status"] = first_on, {"phase": "Running"}
    return objects


def taken(result):
    return [victim["target"].removeprefix("job/") for victim in result.json["victims"]]


@pytest.mark.parametrize("phase", ["Pending", "Inqueue"])
@pytest.mark.parametrize(("jobs", "minimum"), [(1, 1), (2, 1), (2, 2)])
def test_room_is_made_for_every_pod_of_a_job_set(plan, jobs, minimum, phase):
    result = plan([full(5), waiting_job_set(jobs, minimum, phase)], *TARGET)
    assert taken(result) == [f"old{n}" for n in range(2 * jobs)]
    groups = [hold["target"] for hold in result.json["holds"] if hold["lever"] in ("admit", "claim")]
    assert groups == [f"podgroup/j-{n}" for n in range(jobs)]


def test_nothing_is_evicted_for_a_part_of_a_job_set(plan):
    assert taken(plan([full(3), waiting_job_set(2, 2)], *TARGET, code=3)) == []


@pytest.mark.parametrize(("nodes", "victims"), [(3, set()), (4, {f"job/old{n}" for n in range(4)})])
def test_diagnosis_offers_only_a_preemption_that_starts_the_whole_set(offline, saved, nodes, victims):
    spare = build.node("spare", gpus=64, taints=[{"key": "spare", "effect": "NoSchedule"}])
    file = saved(build.volcano(), RANKS, full(nodes), spare, waiting_job_set(2, 1))
    items = offline("diagnose", "pending", "jobset/j", "-n", "default", "--from", file, "-o", "json").json["items"]
    fixes = [fix for item in items for fix in item["fixes"] if "vcctl preempt" in " ".join(fix["commands"])]
    assert items and {name for fix in fixes for name in fix["delays"]} == victims


def test_pods_that_run_already_need_no_room(plan):
    objects = [full(3), build.node("own"), waiting_job_set(1, 1, "Running", first_on="own")]
    assert taken(plan(objects, *TARGET)) == ["old0"]


def test_one_podgroup_of_several_can_be_named(plan):
    assert taken(plan([full(4), waiting_job_set(2, 2)], "preempt", "podgroup/j-1")) == ["old0", "old1"]


def test_podgroups_in_different_queues_are_not_joined(plan):
    objects = waiting_job_set(2, 2)
    objects[2]["spec"]["queue"] = "other"
    assert "2 waiting podgroups" in plan([full(4), build.queue("other"), objects], *TARGET, code=2).stderr


def test_a_run_lasts_until_the_pods_of_every_podgroup_are_bound(cluster, vcctl):
    cluster.create(build.volcano(), RANKS)
    waiting_job_set(2, 1, "Pending", create=cluster.create)
    pods = [f"j-{job}-{n}" for job in range(2) for n in range(2)]
    full(4, cluster.create)
    command = vcctl.start(*TARGET, "--yes")
    command.expect("Waiting for the victims")
    assert [cluster.get("PodGroup", f"j-{n}")["status"]["phase"] for n in range(2)] == ["Inqueue"] * 2
    assert all("reserved" in cluster.get("Pod", pod)["spec"]["tolerations"][-1]["key"] for pod in pods)
    for victim in leaving(cluster):
        cluster.delete("Pod", victim)
    for n, pod in enumerate(pods):
        if pod == pods[-1]:
            command.expect("to be placed")
        binding = {"metadata": {"name": pod}, "target": {"kind": "Node", "name": f"gpu-{n}"}}
        cluster.must("POST", cluster.path("Pod", pod) + "/binding", binding)
    assert (command.wait().code, held(cluster)) == (0, [])


def test_nothing_is_evicted_for_a_leader_whose_workers_come_later(plan):
    top, leaders, leader, _, group, *_ = scenes.leader_worker_set()
    top["spec"]["startupPolicy"] = "LeaderReady"
    group["spec"]["priorityClassName"], group["status"] = "high", {"phase": "Inqueue"}
    leader["status"] = {"phase": "Pending"}
    del leader["spec"]["nodeName"]
    objects, words = [full(1), top, leaders, leader, group], ("preempt", "leaderworkerset/j")
    assert "only once their leader is ready" in plan(objects, *words, code=3).json["refusal"]
    assert taken(plan(objects, *words, "--allow-unmodelled")) == ["old0"]


@pytest.mark.parametrize(("of_group", "code"), [(None, 3), ("low", 0)])
def test_the_priority_of_its_pods_protects_a_podgroup_that_has_none(plan, of_group, code):
    objects = scenes.leader_worker_set()
    for each in objects:
        if each["kind"] == "Pod":
            each["spec"] |= {"priorityClassName": "high", "priority": 1000}
        elif each["kind"] == "PodGroup" and of_group:
            each["spec"]["priorityClassName"] = of_group
    urgent = build.gang("urgent", gpus=8, phase="Inqueue", priorityClassName="mid")
    result = plan([build.nodes(1), objects, urgent], "preempt", "podgroup/urgent", code=code)
    assert ("its priority 1000 is not below the target's 100" in result.stdout) == bool(code)

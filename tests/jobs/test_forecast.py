"""What the scheduler model adds to the job and queue commands."""

import pytest

from tests.support import build
from tests.support.cluster import rule

RECLAIM = build.scheduler_config("enqueue, allocate, reclaim, backfill", shares="capacity")


def gpus(count):
    return build.amounts(gpus=count)


def pending_job(name, size, **more):
    job = build.job(name, size, phase="Pending", **more)
    return [job, build.job_members(job, phase="Pending")[0]]


def test_a_job_that_can_never_start_is_submitted_with_a_warning(cluster, vcctl):
    cluster.create(build.volcano(), build.nodes(1), build.gang("busy", gpus=8, on="gpu-0"))
    assert vcctl("job", "run", "waits", "--gpus", "8", code=0).stderr == ""
    assert (
        "job/huge cannot start unless something is changed"
        in vcctl("job", "run", "huge", "--gpus", "9", "--dry-run", code=0).stderr
    )
    result = vcctl("job", "run", "huge", "--gpus", "9", code=0)
    assert (result.stdout, "job/huge cannot start unless something is changed" in result.stderr) == (
        "run job huge successfully\n",
        True,
    )
    assert vcctl("job", "run", "quiet", "--gpus", "9", "--no-check", code=0).stderr == ""


def test_a_tenant_who_sees_little_gets_no_false_alarm(cluster, vcctl):
    cluster.create(build.volcano(), build.nodes(1))
    for name, rules in (("a", rule("create get list", "jobs")), ("b", rule("create get list", "jobs pods podgroups"))):
        tenant = cluster.user(name, [rules], namespace="default")
        assert vcctl("job", "run", name, "--gpus", "1", kubeconfig=tenant, code=0).stderr == ""
    cluster.create(build.job("c"))
    assert vcctl("job", "list", "-o", "wide", kubeconfig=cluster.user("a"), code=0).rows[-1][-3] == "unknown"


@pytest.fixture
def capped(saved):
    return saved(
        [build.volcano(), build.nodes(2), build.queue("small", capability=gpus(8))],
        build.gang("old", gpus=6, queue="small", on="gpu-0"),
        pending_job("big", 2, gpus=2, queue="small"),
        pending_job("next", 1, gpus=1, queue="small"),
        build.job("done", phase="Completed"),
    )


def test_list_and_view_say_why_a_job_waits(offline, capped):
    rows = offline("job", "list", "-o", "wide", "--from", capped, code=0).rows
    assert [(row[0], *row[-5:-2]) for row in rows[1:]] == [
        ("big", "small", "4", "queue-capability-full"),
        ("done", "default", "1", "<none>"),
        ("next", "small", "1", "starting"),
    ]
    assert offline.json("job", "list", "--causes", "--from", capped)["items"][0]["cause"] == "queue-capability-full"
    assert (
        "queue-capability-full" in offline("job", "view", "big", "--from", capped, code=0).stdout.split("Diagnosis:")[1]
    )
    assert offline.json("job", "view", "big", "--from", capped)["items"][0]["diagnosis"]["verdict"] == "waiting"


def effects(offline, dump, words):
    found = offline.json("queue", *words.split(), "--dry-run", "--from", dump)["effects"]
    return found and {each["target"]: each["effect"] for each in found}


@pytest.mark.parametrize(
    ("words", "wanted"),
    [
        ("operate small -a update --capability nvidia.com/gpu-", {"job/big": "starts"}),
        ("operate small -a update --capability nvidia.com/gpu=3", {"job/big": "stalls", "job/next": "stalls"}),
        ("operate small -a update -w 2", []),
        ("operate small -a close", {"job/big": "stalls", "job/next": "stalls"}),
        ("delete small --force", {"job/big": "stalls", "job/next": "stalls"}),
    ],
)
def test_a_dry_run_lists_the_gangs_that_would_start_or_stall(offline, capped, words, wanted):
    assert effects(offline, capped, words) == wanted


def test_a_new_guarantee_stalls_other_queues(offline, capped):
    words = "--guarantee nvidia.com/gpu=16 --dry-run"
    shown = offline("queue", "create", "vip", *words.split(), "--from", capped, code=0).stdout
    assert "job/next" in shown.split("Would stall:")[1]


@pytest.mark.parametrize(("config", "wanted"), [(RECLAIM, {"podgroup/old": "reclaimable"}), (None, [])])
def test_work_becomes_reclaimable_only_where_the_scheduler_reclaims(offline, saved, config, wanted):
    queue = build.queue("a", deserved=gpus(8))
    dump = saved(build.volcano(config), build.nodes(1), queue, build.gang("old", gpus=8, queue="a", on="gpu-0"))
    assert effects(offline, dump, "operate a -a update --deserved nvidia.com/gpu=4") == wanted


def test_opening_a_parent_opens_only_the_children_that_it_closed(offline, saved):
    dump = saved(
        [build.volcano(), build.nodes(1), build.queue("top", state="Closed")],
        build.queue("a", state="Closed", parent="top", annotations={"volcano.sh/closed-by-parent": "true"}),
        build.queue("b", state="Closed", parent="top"),
        [build.gang("in-a", queue="a"), build.gang("in-b", queue="b")],
    )
    assert effects(offline, dump, "operate top -a open") == {"podgroup/in-a": "starts"}


def test_unknown_effects_are_not_called_none(offline, saved):
    assert effects(offline, saved(build.queue("a"), build.gang("g", queue="a")), "operate a -a update -w 2") is None

"""The scheduler's rules, one small cluster for each."""

import pytest

from tests.gpu import stacks
from tests.model import scenes
from tests.model.scenes import (
    FULL,
    HIGH,
    LEAKED,
    LOW,
    PORT,
    RACKS,
    RANKS,
    SCENES,
    STARTING,
    STUCK,
    TEAMS,
    WAITING,
    config,
    hard,
    snapshot_of,
    unstated,
)
from tests.support import build
from tests.support.build import amounts, gang, job, node, nodes, queue
from vcctl.analysis.diagnosis import pending
from vcctl.scheduler import cycles
from vcctl.scheduler.api import gangs
from vcctl.scheduler.framework.session import Session


def findings(snapshot):
    return {finding.target.partition("/")[2]: finding for finding in pending.diagnose(snapshot).items}


def verdicts(snapshot, names):
    found = findings(snapshot)
    return {name: found[name].verdict for name in names}


def settled(*objects, **options):
    session = Session(snapshot_of(*objects), **options)
    cycles.settle(session)
    return session


def named(session, name):
    return next(each for each in session.gangs.values() if each.group.name.partition("-")[0] == name)


@pytest.mark.parametrize("title", SCENES)
def test_scene(title):
    scene = SCENES[title]
    objects = build.volcano(scene.config), scene.objects
    assert verdicts(snapshot_of(objects), scene.verdicts) == scene.verdicts
    assert len(settled(objects).evicted) == scene.evicted


SIDECAR = {"name": "side", "restartPolicy": "Always", "resources": {"requests": {"cpu": "40"}}}
NEVER = build.priority_class("meek", 1000, preemptionPolicy="Never")
BY_RELEASE = {
    "sidecars add up": (
        ("v1.9.0", STARTING, "v1.10.0", STUCK),
        config(),
        [nodes(1), unstated("new", cpu=40, initContainers=[SIDECAR])],
    ),
    "only requested resources are compared": (
        ("v1.9.0", WAITING, "v1.10.0", STARTING),
        config(),
        [
            nodes(1),
            queue("a", capability=amounts(2)),
            gang("old", gpus=4, on="gpu-0", queue="a"),
            gang("new", gpus=0, queue="a"),
        ],
    ),
    "queue priority": (
        ("v1.9.0", WAITING, "v1.10.0", STARTING),
        config(shares="capacity"),
        [nodes(1), queue("a"), queue("b", priority=1), gang("one", gpus=8, queue="a"), gang("new", gpus=8, queue="b")],
    ),
    "nodes that are not ready count towards shares": (
        ("v1.10.0", STUCK, "v1.11.0", STARTING),
        config(),
        [nodes(1), node("down", ready=False), queue("a", guarantee=amounts(4)), gang("new", gpus=8)],
    ),
    "a Job's pods inherit its class, and Never is honoured": (
        ("v1.10.0", STARTING, "v1.11.0", WAITING),
        build.scheduler_config("allocate, preempt"),
        [FULL, NEVER, job("new", gpus=4, priorityClassName="meek")],
    ),
    "proportion minds a closed queue": (
        ("v1.11.0", STARTING, "v1.12.0", STUCK),
        config(),
        [nodes(1), queue("a", state="Closed"), gang("new", queue="a")],
    ),
    "HyperNodes": (
        ("v1.11.0", STARTING, "v1.12.0", STUCK),
        config(**scenes.AWARE),
        [RACKS, gang("new", 3, gpus=8, group=hard(1))],
    ),
    "a nominated pod does not preempt": (
        ("v1.12.0", STARTING, "v1.13.0", WAITING),
        config("preempt"),
        [
            FULL,
            node("spare", unschedulable=True),
            unstated("new", gpus=4, status={"nominatedNodeName": "gpu-0"}, **HIGH),
        ],
    ),
    "HyperNodes are passed over by their sums": (
        ("v1.13.0", STARTING, "v1.14.0", STUCK),
        config(**scenes.AWARE),
        [RACKS, gang("new", 3, minimum=2, gpus=8, group=hard(1))],
    ),
    "pod-level resources": (
        ("v1.14.0", STARTING, "v1.15.0", STUCK),
        config(),
        [nodes(1), unstated("new", resources={"requests": {"cpu": "100"}})],
    ),
    "reserved GPUs count at their size": (
        ("v1.15.0", STARTING, "v1.15.1", STUCK),
        config(drop=["overcommit"]),
        [nodes(1), LEAKED, gang("new")],
    ),
}


@pytest.mark.parametrize("title", BY_RELEASE)
def test_release(title):
    (old, before, new, after), text, objects = BY_RELEASE[title]
    found = [findings(snapshot_of(build.volcano(text, version=each), objects))["new"].verdict for each in (old, new)]
    assert found == [before, after]


@pytest.mark.parametrize(("version", "evicted"), [("v1.13.0", 1), ("v1.14.0", 0)])
def test_reclaim_once_evicted_for_a_gang_that_could_not_start(version, evicted):
    work = [gang("old", 2, gpus=4, on="gpu-0", queue="a"), unstated("new", 2, gpus=4, queue="b")]
    assert len(settled(build.volcano(config("reclaim"), version=version), nodes(1), TEAMS, work).evicted) == evicted


def test_a_waiting_time_that_has_yet_to_run_out_is_not_stuck():
    late = gang("new", group={"annotations": {"sla-waiting-time": "5h"}})
    assert verdicts(snapshot_of(build.volcano(config(first=["sla"])), nodes(1), LEAKED, late), ["new"]) == {
        "new": WAITING
    }


def leaving(name, where, **options):
    pod = build.pod(name, node=where, schedulerName="default-scheduler", **options)
    pod["metadata"]["deletionTimestamp"] = build.ago()
    return pod


@pytest.mark.parametrize("phase", ["Pending", "Inqueue"])
def test_a_pipelined_gang_binds_nothing_and_keeps_later_gangs_out(phase):
    work = [unstated("new", 2, gpus=8, phase=phase, **HIGH), unstated("small", **LOW)]
    session = settled(build.volcano(), nodes(2), RANKS, leaving("gone", "gpu-0", gpus=8), work)
    assert [task.state for name in ("new", "small") for task in named(session, name).tasks] == [gangs.PENDING] * 3
    assert not session.timed_out


def test_a_surplus_pod_is_not_left_pipelined():
    session = settled(build.volcano(), nodes(2), leaving("gone", "gpu-0", gpus=8), gang("new", 2, minimum=1, gpus=8))
    assert [task.state for task in named(session, "new").tasks] == [gangs.RUNNING, gangs.PENDING]
    assert not session.timed_out


def test_endless_evictions_are_noticed():
    """The port is held by a pod that cannot be evicted, so the victim takes its room back each time."""
    victim = job("old", gpus=4, phase="Running", **LOW)
    holder = build.pod("holder", node="gpu-0", gpus=4, schedulerName="default-scheduler", **PORT)
    work = [victim, build.job_members(victim, on="gpu-0"), holder, unstated("new", gpus=4, **HIGH, **PORT)]
    session = settled(build.volcano(config("gangpreempt")), nodes(1), RANKS, work)
    assert not session.timed_out
    assert "again and again" in session.unsure[named(session, "new")]
    assert (named(session, "old").has_started, named(session, "new").has_started) == (True, False)


def quota(gpus):
    hard = {"requests.nvidia.com/gpu": str(gpus)}
    return build.obj("ResourceQuota", "gpus", spec={"hard": hard}, status={"hard": hard, "used": {}})


def test_jobs_that_are_admitted_together_race_for_a_quota():
    session = settled(build.volcano(), nodes(1), quota(4), job("one", gpus=4), job("two", gpus=4))
    assert {each.job.name for each in session.unsure} == {"one", "two"}
    assert not settled(build.volcano(), nodes(1), quota(8), job("one", gpus=4), job("two", gpus=4)).unsure


def test_which_of_a_jobs_pods_get_the_quota_is_luck():
    assert settled(build.volcano(), nodes(1), quota(2), scenes.partitioned("new", 2, 2, 1, 1)).unsure


def test_a_queue_reserves_for_a_gang_that_a_later_gate_refuses():
    work = [job("large", gpus=8), job("small")]
    session = settled(build.volcano(config(add=["resourcequota"])), nodes(1), quota(4), work)
    assert named(session, "small").phase == "Pending"
    assert not any(session.queues.queue_states["default"].reserved.values())


def test_a_pod_with_no_group_takes_its_topology_from_annotations():
    elsewhere = {"nodeSelector": {scenes.HOST: "alone"}}
    bound = build.pod("bound", annotations={"volcano.sh/network-topology-highest-tier": "1"}, **elsewhere)
    objects = build.volcano(config(**scenes.AWARE)), RACKS, node("alone"), bound, build.pod("free", **elsewhere)
    assert verdicts(snapshot_of(objects), ["bound", "free"]) == {"bound": STUCK, "free": STARTING}


@pytest.mark.parametrize("other", ["gpu-3", "(invalid"])
def test_members_are_chosen_by_pattern(other):
    def rack(name, pattern):
        member = {"type": "Node", "selector": {"regexMatch": {"pattern": pattern}}}
        return build.obj("HyperNode", name, spec={"tier": 1, "members": [member]})

    racks = rack("rack0", "-[12]$"), rack("rack1", other)
    session = settled(build.volcano(config(**scenes.AWARE)), nodes(4), racks, gang("new", 2, gpus=8, group=hard(1)))
    assert sorted(task.node for task in named(session, "new").tasks) == [1, 2]


def test_a_gang_with_no_stated_minimum_goes_to_the_fuller_rack():
    parts = {"subGroupPolicy": [{"name": "parts", "matchLabelKeys": ["app"]}]}
    work = gang("old", on="gpu-3"), unstated("new", group=hard(1) | parts)
    assert named(settled(build.volcano(config(**scenes.AWARE)), RACKS, work), "new").tasks[0].node in (2, 3)


def test_other_ties_show_an_outcome_that_is_luck():
    """The small pod may land on the only node that the large one can use."""
    work = [gang("small", hours=1), gang("large", gpus=8, nodeSelector={scenes.HOST: "gpu-0"})]
    outcomes = {named(settled(build.volcano(), nodes(2), work, ties=ties), "large").has_started for ties in (0, 1)}
    assert outcomes == {True, False}


def test_a_session_past_its_limit_says_so():
    session = settled(build.volcano(), nodes(1), gang("new"), steps=0)
    assert session.timed_out
    assert not named(session, "new").has_started


def test_each_scheduler_places_its_own_pods_on_its_own_nodes():
    _, second, _ = build.installation(args=["--scheduler-name=other", "--node-selector=pool:b"])
    second["metadata"] |= {"name": "other", "uid": "other"}
    pools = [node("small", gpus=2, labels={"pool": "b"}), node("large")]
    work = [gang("ours", gpus=4), gang("theirs", gpus=4, schedulerName="other"), gang("tiny", schedulerName="other")]
    expected = {"ours": STARTING, "theirs": STUCK, "tiny": STARTING}
    assert (
        verdicts(snapshot_of(build.volcano(config(drop=["overcommit", "proportion"])), second, pools, work), expected)
        == expected
    )


@pytest.mark.parametrize(
    ("limit", "claims", "verdict"),
    [
        (2, stacks.claiming(template="one"), STARTING),
        (1, stacks.claiming(template="one"), STUCK),
        (0, stacks.claiming(template="one"), STARTING),
        (1, stacks.claiming("shared"), STARTING),
    ],
)
def test_a_device_class_capability_limits_claims(limit, claims, verdict):
    shared = stacks.claim("shared", node="gpu-0", on=(3,))
    stock = [nodes(1), stacks.dra_slice("gpu-0", 4), stacks.device_class(), stacks.template("one"), shared]
    limited = queue("a", capability={f"deviceclass/{stacks.DRIVER}": str(limit)})
    work = gang("new", 2, queue="a", **claims)
    found = findings(snapshot_of(build.volcano(config(shares="capacity")), stock, limited, work))["new"]
    assert (found.verdict, [cause.code for cause in found.causes]) == (
        verdict,
        ["queue-dra-quota"] * (verdict == STUCK),
    )

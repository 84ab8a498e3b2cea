"""Properties of the choice of victims, against sums worked out here from the scene."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.evict.scenes import RESTART, collect, running_job
from tests.pressure import scenes
from tests.support import build
from vcctl.analysis.pressure import thresholds
from vcctl.analysis.pressure.planner import Planner, Request
from vcctl.objects import clock, decoding, kinds
from vcctl.objects.integrations.yarn import Roster, YarnContainer
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Snapshot

NODES, HIGH, LOW = ("n1", "n2"), 80, 70
USE = st.tuples(st.integers(0, 15), st.integers(0, 15))
POD_TRAITS = st.fixed_dictionaries(
    {
        "on": st.sampled_from(NODES),
        "use": USE,
        "priority": st.integers(0, 2),
        "sort": st.sampled_from(["plain", "plain", "guarded", "gang", "online", "leaving"]),
    }
)
LEVELS = st.tuples(*[st.tuples(st.integers(70, 100), st.integers(70, 100))] * len(NODES))


def planned(traits, levels, allowed=0, tasks=(), limit=None):
    objects = [*map(scenes.node, NODES), build.disruption_budget("guard", {"guarded": "y"}, allowed=allowed, healthy=9)]
    gang = [each for each in traits if each["sort"] == "gang"]
    if gang:
        task = build.task("w", len(gang), labels=scenes.BE)
        running_job(collect(objects), "j", tasks=[task], on=[each["on"] for each in gang], policies=RESTART, hours=1)
    pods = {f"j-w-{number}": each for number, each in enumerate(gang)}
    for number, each in enumerate(each for each in traits if each["sort"] != "gang"):
        labels = {"online": {}, "guarded": scenes.BE | {"guarded": "y"}}.get(each["sort"], scenes.BE)
        objects.append(scenes.pod(f"p{number}", on=each["on"], labels=labels, priority=each["priority"]))
        objects[-1]["metadata"]["deletionTimestamp"] = build.ago() if each["sort"] == "leaving" else None
        pods[f"p{number}"] = each
    objects.append(scenes.pod("nm", labels=scenes.BE | {"app.kubernetes.io/component": "node-manager"}))
    for node, level in zip(NODES, levels, strict=True):
        objects.append(scenes.node_metric(level, {n: p["use"] for n, p in pods.items() if p["on"] == node}, name=node))
    typed = {}
    for each in objects:
        kind = kinds.named(each["apiVersion"], each["kind"])
        typed.setdefault(kind, []).append(decoding.convert(kind, each))
    snapshot = Snapshot(typed, now=clock.moment(scenes.stamp()))
    request = Request(
        triggers=[thresholds.parse(resource, f"{HIGH}:{LOW}") for resource in ("memory", "cpu")], limit=limit
    )
    planner, manager = Planner(snapshot, request), snapshot.get(POD, "nm", "default")
    containers = []
    for number, use in enumerate(tasks, start=2):
        size = {"memory": use[0] * scenes.GI * 1000, "cpu": use[1] * 1000}
        containers.append(YarnContainer(f"container_1_0001_01_{number:06}", manager, size))
        pods[containers[-1].id] = {"on": "n1", "use": use, "sort": "plain"}
    planner.rosters = [Roster(manager, containers)]
    return planner.plan(), pods


def shortfalls(pods, levels, gone):
    gone = {*gone, *(name for name, each in pods.items() if each["sort"] == "leaving")}
    return [
        max(level[r] - LOW - sum(pods[name]["use"][r] for name in gone if pods[name]["on"] == node), 0)
        for node, level in zip(NODES, levels, strict=True)
        for r in (0, 1)
        if level[r] >= HIGH
    ]


@settings(max_examples=400)
@given(
    st.lists(POD_TRAITS, max_size=12),
    LEVELS,
    st.integers(0, 2),
    st.lists(USE, max_size=3),
    st.none() | st.integers(0, 4),
)
def test_only_what_may_go_goes_and_none_of_it_needlessly(traits, levels, allowed, tasks, limit):
    plan, pods = planned(traits, levels, allowed, tasks, limit)
    gang = {name for name, each in pods.items() if each["sort"] == "gang"}

    def with_gang(names):
        return {*names, *(gang if gang & {*names} else ())}

    def sorts(names):
        return [pods[name]["sort"] for name in names]

    taken = {pod.name for pod in plan.pods} | {each.id for each in plan.containers}
    gone = with_gang(taken)
    missing = shortfalls(pods, levels, gone)
    assert not plan.objections
    assert set(sorts(gone)) <= {"plain", "guarded", "gang"}
    assert sorts(gone).count("guarded") <= allowed
    assert len(gone) == plan.size <= (len(pods) if limit is None else limit)
    reported = [
        plan.missing(g)
        for node_pressure in plan.planner.node_pressures
        for g in node_pressure.gauges
        if g.state == "pressed"
    ]
    assert [amount // 1000 // (scenes.GI if amount > 10**9 else 1) for amount in reported] == missing
    for name in taken:
        assert shortfalls(pods, levels, with_gang(taken - {name})) != missing, f"{name} is needless"
    for name in pods.keys() - gone:
        more = with_gang(taken | {name})
        permitted = sorts([name])[0] in ("plain", "guarded") and sorts(more).count("guarded") <= allowed
        if permitted and (limit is None or len(more) <= limit):
            assert shortfalls(pods, levels, more) == missing, f"{name} would have helped"


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 15)), min_size=1, max_size=10), st.integers(80, 100))
def test_no_priority_is_touched_while_those_below_it_would_do(sizes, level):
    traits = [{"on": "n1", "use": (size, 0), "priority": rank, "sort": "plain"} for rank, size in sizes]
    plan, _ = planned(traits, [(level, 0), (0, 0)])
    highest = max(pod.spec.priority for pod in plan.pods)
    assert sum(size for rank, size in sizes if rank < highest) < level - LOW

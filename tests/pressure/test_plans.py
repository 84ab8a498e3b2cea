"""Plans from files: marks, samples and victims."""

import pytest

from tests.evict.scenes import RESTART, collect, running_job
from tests.pressure import scenes
from tests.pressure.scenes import BE, GI, gauge, going, metrics, node, node_metric, node_slo, pod, spared
from tests.support import build

BATCH_CPU, BATCH_MEMORY = "kubernetes.io/batch-cpu", "kubernetes.io/batch-memory"
OVERSUBSCRIBED = {"volcano.sh/oversubscription": "true"}


@pytest.fixture
def plan(offline, saved):
    def run(objects, *flags, code=0):
        return offline.json("evict", "pressure", "--dry-run", "--from", saved(objects), *flags, code=code)

    return run


def leaving(made):
    made["metadata"]["deletionTimestamp"] = build.ago()
    return made


def job(name, size, **options):
    objects = []
    running_job(collect(objects), name, tasks=[build.task("w", size, labels=BE, gpus=0)], hours=1, **options)
    return objects


VICTIMS = {
    "lowest priority goes first": ([pod("a", priority=2), pod("b", priority=1)], {"a": 30, "b": 20}, ["b"]),
    "then the largest": ([pod("a"), pod("b"), pod("c")], {"a": 12, "b": 15, "c": 9}, ["a", "b"]),
    "a needless victim is put back": ([pod("a", priority=1), pod("b", priority=2)], {"a": 1, "b": 20}, ["b"]),
    "unmarked work stays": ([pod("a", labels={}), pod("b")], {"a": 50, "b": 20}, ["b"]),
    "Volcano's annotation marks": (
        [pod("a", labels={}, annotations={"volcano.sh/qos-level": "BE"})],
        {"a": 20},
        ["a"],
    ),
    "terminating pods count as freed": (
        [leaving(pod("old", labels={})), pod("a"), pod("b")],
        {"old": 12, "a": 10, "b": 10},
        ["a"],
    ),
    "so do pods that have gone": ([pod("a")], {"gone": 15, "a": 20}, []),
    "a protected pod gives way to the next": (
        [pod("a", annotations={"karpenter.sh/do-not-disrupt": "true"}), pod("b", priority=5)],
        {"a": 30, "b": 20},
        ["b"],
    ),
    "an owner's eviction policy is kept": (
        [pod("a", annotations={"koordinator.sh/eviction-policy": '["CPUEvict"]'}), pod("b")],
        {"a": 30, "b": 20},
        ["b"],
    ),
    "a NodeManager stays": (
        [pod("a", labels=BE | {"app.kubernetes.io/component": "node-manager"}), pod("b")],
        {"a": 30, "b": 20},
        ["b"],
    ),
}


@pytest.mark.parametrize(("pods", "uses", "victims"), VICTIMS.values(), ids=list(VICTIMS))
def test_victims_for_twenty_gibibytes(plan, pods, uses, victims):
    assert going(plan([node(), pods, node_metric(90, uses)], "--memory", "80:70")) == victims


@pytest.mark.parametrize(("used", "needed"), [(79, 0), (80, 2)])
def test_it_acts_at_the_high_mark_and_aims_two_points_below(plan, used, needed):
    result = plan([node(), pod("a"), node_metric(used, {"a": 5})], "--memory", "80%")
    assert (gauge(result)["needed"], going(result)) == (needed * GI, ["a"] if needed else [])


def test_one_victim_serves_both_resources(plan):
    objects = [node(), pod("a"), pod("b"), metrics((90, 90), {"a": (15, 1), "b": (10, 10)})]
    result = plan(objects, "--memory", "90:80", "--cpu", "90:80")
    assert [(v["pods"], v["frees"]) for v in result["victims"]] == [(["b"], {"cpu": 10, "memory": 10 * GI})]


def test_a_selector_marks_more_and_what_is_missing_is_said(plan, offline, saved):
    objects = [node(), pod("a"), pod("b", labels={"tier": "x"}), pod("c"), node_metric(95, {"a": 3, "b": 4})]
    result = plan(objects, "--memory", "80:70", "-l", "tier=x")
    assert (going(result), gauge(result)["missing"]) == (["a", "b"], 18 * GI)
    assert spared(result) == {"pod/c": "no fresh sample says what it uses"}
    shown = offline("evict", "pressure", "--dry-run", "--memory", "80:70", "--from", saved(objects), code=0).stdout
    assert "25Gi of memory must be freed; this plan frees 3Gi; still missing: 22Gi" in shown


def test_a_hot_node_with_nothing_to_shed_is_a_no(plan):
    result = plan([node(), pod("a", labels={}), node_metric(95, {"a": 50})], "--memory", "80", code=3)
    assert (going(result), gauge(result)["missing"]) == ([], 17 * GI)


def test_a_pod_reborn_since_the_sample_does_not_answer_for_its_predecessor(plan):
    reborn = pod("a", status={"startTime": scenes.stamp()})
    assert going(plan([node(), reborn, node_metric(90, {"a": 30}, ago=60)], "--memory", "80:70")) == []


@pytest.mark.parametrize(("ago", "source", "victims"), [(60, "metrics.k8s.io", ["b"]), (0, "NodeMetric", ["a"])])
def test_the_freshest_source_decides(plan, ago, source, victims):
    samples = [node_metric(90, {"a": 30, "b": 1}, ago=ago), metrics(90, {"a": 1, "b": 30}, ago=30)]
    result = plan([node(), pod("a"), pod("b"), samples], "--memory", "80")
    assert (gauge(result)["sample"]["source"], going(result)) == (source, victims)


def test_a_stale_sample_justifies_nothing(plan):
    objects = [node(), pod("a"), node_metric(99, {"a": 30}, ago=3000), build.queue()]
    result = plan(objects, "--memory", "80", code=3)
    assert (going(result), gauge(result)["state"], gauge(result)["needed"]) == ([], "stale", None)
    assert going(plan(objects, "--memory", "80", "--max-age", "1h")) == ["a"]


@pytest.mark.parametrize(("window", "victims"), [(300, []), (30, ["a"])])
def test_an_average_must_start_after_the_last_eviction(plan, window, victims):
    told = {"involvedObject": {"kind": "Node", "name": "n1"}, "lastTimestamp": scenes.stamp(60)}
    event = build.obj("Event", "e", reason="PressureRelieved", hours=1, **told)
    result = plan([node(), pod("a"), event, node_metric(90, {"a": 30}, window=window)], "--memory", "80")
    assert going(result) == victims


def test_an_eviction_from_a_machine_whose_clock_is_behind_is_not_repeated(plan):
    told = {"involvedObject": {"kind": "Node", "name": "n1"}, "lastTimestamp": scenes.stamp(3600)}
    event = build.obj("Event", "e", reason="PressureRelieved", **told)
    event["metadata"]["creationTimestamp"] = scenes.stamp(60)
    assert going(plan([node(), pod("a"), event, node_metric(90, {"a": 30}, window=300)], "--memory", "80")) == []


def test_a_budget_is_counted_across_nodes(plan):
    guarded = [pod(name, on=on, labels=BE | {"app": "x"}) for name, on in (("a", "n1"), ("b", "n2"))]
    objects = [node(), node("n2"), guarded, pod("c", on="n2", priority=9)]
    objects += [node_metric(95, {"a": 20}), node_metric(90, {"b": 20, "c": 20}, name="n2")]
    result = plan([objects, build.disruption_budget("guard", {"app": "x"}, allowed=1, healthy=2)], "--memory", "80")
    assert (going(result), spared(result)) == (["a", "c"], {"pod/b": "disruption budget guard allows no more"})


def test_pods_that_a_policy_deletes_count_as_freed_on_their_own_nodes(plan):
    objects = [node(), node("n2"), job("j", 2, on=["n1", "n2"], policies=RESTART), pod("c", on="n2")]
    objects += [node_metric(95, {"j-w-0": 20}), node_metric(90, {"j-w-1": 15, "c": 20}, name="n2")]
    result = plan(objects, "--memory", "80")
    assert [(v["pods"], v["alsoDeleted"], v["retries"]) for v in result["victims"]] == [(["j-w-0"], ["j-w-1"], 1)]


def test_retries_add_up_and_a_job_is_not_ended(plan):
    members = job("j", 3, on="n1", policies=[{"event": "PodEvicted", "action": "RestartPod"}])
    objects = [node(), members, node_metric(95, {f"j-w-{n}": 6 for n in range(3)})]
    result = plan(objects, "--memory", "80")
    assert [(len(v["pods"]), v["hold"], v["retries"]) for v in result["victims"]] == [(3, "abort", 1)]
    assert plan(objects, "--memory", "80", "--allow-job-end")["victims"][0]["hold"] == "abort"
    assert [(len(v["pods"]), v["hold"]) for v in plan(objects, "--memory", "85")["victims"]] == [(2, None)]


def test_a_policy_never_takes_down_work_that_is_not_best_effort(plan):
    members = job("j", 2, on="n1", policies=RESTART)
    del members[-1]["metadata"]["labels"]["koordinator.sh/qosClass"]
    result = plan([node(), members, node_metric(95, {"j-w-0": 30})], "--memory", "80", code=3)
    assert "pod/j-w-1 would be deleted too" in spared(result)["job/j"]


def test_the_cap_holds_for_one_run_too(plan):
    objects = [node(), pod("a"), pod("b"), node_metric(95, {"a": 5, "b": 6})]
    assert going(plan(objects, "--memory", "80", "--max-evictions", "1")) == ["b"]


STRATEGIES = {
    "clusterStrategy": {"enable": True, "memoryEvictThresholdPercent": 85, "memoryEvictLowerPercent": 60},
    "nodeStrategies": [
        {"name": "none", "memoryEvictThresholdPercent": 61},
        {"nodeSelector": {"matchLabels": {"pool": "a"}}, "memoryEvictThresholdPercent": 75},
        {"nodeSelector": {}, "memoryEvictThresholdPercent": 65},
    ],
}
AGENT = {
    "globalConfig": {"evictingConfig": {"evictingMemoryLowWatermark": 50}},
    "nodesConfig": [
        {"selector": {}, "evictingConfig": {"evictingMemoryHighWatermark": 55}},
        {"selector": {"matchLabels": {"pool": "a"}}, "evictingConfig": {"evictingMemoryHighWatermark": 77}},
    ],
}
POOL = OVERSUBSCRIBED | {"pool": "a"}
SETTINGS = {
    "a NodeSLO's defaults": ([node(), node_slo()], (70, 68, "Koordinator's NodeSLO")),
    "a NodeSLO before the ConfigMap": (
        [node(), node_slo(memoryEvictThresholdPercent=88), scenes.koordinator_map(STRATEGIES)],
        (88, 86, "Koordinator's NodeSLO"),
    ),
    "Koordinator's first matching strategy": (
        [node(labels=POOL), scenes.koordinator_map(STRATEGIES)],
        (75, 60, "Koordinator's configmap koordinator-system/slo-controller-config"),
    ),
    "Volcano's last matching section": (
        [node(labels=POOL), scenes.volcano_map(AGENT), node_slo(enable=False)],
        (77, 50, "Volcano's configmap volcano-system/volcano-agent-configuration"),
    ),
    "Volcano's annotations": (
        [node(labels=POOL, annotations={"volcano.sh/evicting-memory-high-watermark": "83"}), scenes.volcano_map(AGENT)],
        (83, 50, "Volcano's node annotations"),
    ),
}


@pytest.mark.parametrize(("objects", "marks"), SETTINGS.values(), ids=list(SETTINGS))
def test_marks_come_from_the_cluster_and_survive_a_snapshot(plan, offline, saved, objects, marks):
    objects = [objects, pod("a"), node_metric(90, {"a": 50})]
    found = gauge(first := plan(objects))
    assert (found["actsAt"], found["aimsFor"], found["marksFrom"]) == marks
    offline("snapshot", "s.json", "--from", saved(objects, build.podgroup("g", hours=1)), code=0)
    assert offline.json("evict", "pressure", "--dry-run", "--from", "s.json")["nodes"] == first["nodes"]


def test_an_anonymized_snapshot_gives_the_same_amounts(plan, offline, saved):
    objects = [node(), node_slo(), pod("a"), pod("b"), node_metric(90, {"a": 5, "b": 50})]
    offline("snapshot", "s.json", "--anonymize", "--from", saved(objects, build.podgroup("g", hours=1)), code=0)
    result = offline.json("evict", "pressure", "--dry-run", "--from", "s.json")
    assert [victim["frees"] for victim in result["victims"]] == [{"memory": 50 * GI}]


NO_MARKS = {
    "disabled": ([node(), node_slo(enable=False)], "Give the thresholds"),
    "a node that is not oversubscribed": ([node(), scenes.volcano_map(AGENT)], "Give the thresholds"),
    "a tenant's ConfigMap": ([node(labels=POOL), scenes.volcano_map(AGENT, "default")], "ConfigMap was not read"),
    "broken JSON": ([node(), scenes.koordinator_map('{"clusterStrategy": ')], "is not valid"),
    "low above high": ([node(), node_slo(memoryEvictLowerPercent=80)], "70:80"),
}


@pytest.mark.parametrize(("objects", "said"), NO_MARKS.values(), ids=list(NO_MARKS))
def test_without_settings_the_flags_are_required(offline, saved, objects, said):
    file = saved(objects, pod("a"), node_metric(99, {"a": 50}))
    assert said in offline("evict", "pressure", "--dry-run", "--from", file, code=2).stderr


@pytest.mark.parametrize(
    ("policy", "cores", "victims"), [("evictByAllocatable", 2, ["a"]), ("evictByAllocatable", 1, []), (None, 2, [])]
)
def test_cpu_satisfaction(plan, policy, cores, victims):
    """6 cores on offer for 12 asked is 50%; 80% of 12 is 3.6 more than the offer."""
    bounds = {"cpuEvictBESatisfactionLowerPercent": 60, "cpuEvictBESatisfactionUpperPercent": 80}
    pods = [pod(name, extra={BATCH_CPU: "4k"}) for name in "abc"]
    objects = [node(extra={BATCH_CPU: 6000}), node_slo(cpuEvictPolicy=policy, **bounds), pods]
    result = plan([objects, node_metric(10, dict.fromkeys("abc", (1, cores)))])
    assert going(result) == victims
    if policy:
        assert gauge(result, position=1)["needed"] == (3.6 if victims else 0)
    else:
        assert "evictByRealLimit" in result["warnings"][0]


@pytest.mark.parametrize(("offered", "ago", "victims"), [("20Gi", 0, ["b"]), ("22Gi", 0, []), ("0", 3000, [])])
def test_requests_over_allocatable(offline, saved, offered, ago, victims):
    marks = {"memoryAllocatableEvictThresholdPercent": 110, "memoryAllocatableEvictLowerPercent": 100}
    sizes = {"a": ("10Gi", 5500), "b": ("14Gi", 0), "above": ("50Gi", 7500)}
    pods = [
        pod(name, extra={BATCH_MEMORY: size}, priority=rank, labels=scenes.OPTED_IN)
        for name, (size, rank) in sizes.items()
    ]
    objects = [node(extra={BATCH_MEMORY: offered}), node_slo(allocatableEvictPriorityThreshold=5999, **marks), pods]
    file = saved(objects, node_metric(10, ago=ago), build.queue())
    assert going(offline.json("evict", "pressure", "--dry-run", "--from", file, code=3 if ago else 0)) == victims


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--memory", "70:80"], "HIGH:LOW"),
        (["--memory", "0.85"], "not 0.85"),
        (["--cpu", "101"], "up to 100"),
        (["--cpu", "8Gi"], "in percent"),
        (["--cpu", ""], "in percent"),
        (["", "--cpu", "80"], "name is empty"),
        (["--cpu", "80", "-l", "a=b=c"], "not a selector"),
        (["--cpu", "80", "--yarn-via", "ssh"], "proxy or copilot"),
        (["--cpu", "80", "--yarn-rm", "rm"], "NAMESPACE/SERVICE"),
        (["--cpu", "80", "--watch"], "needs a live cluster"),
    ],
)
def test_wrong_usage(offline, words, said):
    assert said in offline("evict", "pressure", "--demo", "--dry-run", *words, code=2).stderr


def test_no_sample_and_no_such_node_are_errors(offline, saved):
    command = ["evict", "pressure", "--dry-run", "--cpu", "80", "--from", saved(node("node-1"), pod("a", on="node-1"))]
    assert "no usage sample" in offline(*command, code=1).stderr
    assert "Did you mean 'node-1'" in offline(*command, "node1", code=1).stderr


def test_the_demo_has_one_hot_node(offline):
    result = offline.json("evict", "pressure", "--demo", "--dry-run")
    assert [each["name"] for each in result["nodes"] if each["state"] != "calm"] == ["h100-3"]
    assert (going(result), result["warnings"]) == (["sweep-a-worker-0"], [])


ALLOCATABLE = {
    "memoryAllocatableEvictThresholdPercent": 110,
    "memoryAllocatableEvictLowerPercent": 100,
    "allocatableEvictPriorityThreshold": 5999,
}


@pytest.mark.parametrize(
    ("marks", "use", "policy", "victim"),
    [
        (ALLOCATABLE, 10, None, "in"),
        ({"cpuEvictThresholdPercent": 80}, (10, 85), None, "in"),
        ({}, 75, None, "silent"),
        ({}, 75, '["MemoryEvict"]', "in"),
    ],
)
def test_koordinators_triggers_by_priority_take_only_pods_that_opted_in(offline, saved, marks, use, policy, victim):
    notes = {"koordinator.sh/eviction-policy": policy} if policy else {}
    labels = {
        "silent": scenes.BE,
        "out": scenes.BE | {"koordinator.sh/eviction-enabled": "True"},
        "in": scenes.OPTED_IN,
    }
    sizes = {"silent": 12, "out": 11, "in": 10}
    pods = [pod(n, labels=labels[n], annotations=notes, extra={BATCH_MEMORY: f"{size}Gi"}) for n, size in sizes.items()]
    metric = node_metric(use, {name: (size, size) for name, size in sizes.items()})
    file = saved(node(extra={BATCH_MEMORY: "25Gi"}), node_slo(**marks), pods, metric, build.queue())
    plan = offline.json("evict", "pressure", "--dry-run", "--from", file)
    assert going(plan) == [victim]
    assert victim != "in" or "eviction-enabled=true" in spared(plan)["pod/silent"]


def test_a_pod_that_usage_does_not_need_is_not_kept_for_a_trigger_that_it_did_not_opt_into(offline, saved):
    pods = [
        pod("silent", priority=1, extra={BATCH_MEMORY: "10Gi"}),
        pod("large", priority=2),
        pod("in", priority=3, labels=scenes.OPTED_IN, extra={BATCH_MEMORY: "10Gi"}),
    ]
    metric = node_metric(80, {"silent": 1, "large": 20, "in": 1})
    file = saved(node(extra={BATCH_MEMORY: "15Gi"}), node_slo(**ALLOCATABLE), pods, metric, build.queue())
    assert going(offline.json("evict", "pressure", "--dry-run", "--from", file)) == ["in", "large"]


def with_a_fragile_job(saved, web, other=scenes.BE):
    workers = {"Worker": {"replicas": 2, "restartPolicy": "Never"}}
    known = build.obj("PyTorchJob", "t", apiVersion="kubeflow.org/v1", spec={"pytorchReplicaSpecs": workers})
    unknown = build.obj("Training", "u", apiVersion="example.org/v1", spec={})
    role = {"training.kubeflow.org/replica-type": "worker"}
    own = [pod("t-0", owner=known, labels=scenes.BE | role), pod("t-1", on="n2", owner=known, labels=other | role)]
    metric = node_metric(90, {"t-0": 30, "u-0": 30, "web": web})
    file = saved(node(), node("n2"), known, unknown, own, pod("u-0", owner=unknown), pod("web"), metric, build.queue())
    return "evict", "pressure", "--memory", "80:70", "--dry-run", "--from", file


def test_a_job_that_an_eviction_may_end_stays_if_others_free_enough(offline, saved):
    plan = offline.json(*with_a_fragile_job(saved, 20))
    assert going(plan) == ["web"]
    assert [(each["target"], each["flag"]) for each in plan["spared"]] == [("pod/u-0", "--allow-job-end")]


def test_as_a_last_choice_it_is_suspended_whole(offline, saved):
    words = with_a_fragile_job(saved, 5)
    (victim,) = offline.json(*words)["victims"]
    assert (victim["hold"], victim["pods"]) == ("suspend", ["t-0", "t-1"])
    assert "with no hold" in victim["note"] and "frees 30Gi of memory on n1" in victim["note"]
    assert going(offline(*words, "--max-evictions", "1", "-o", "json").json) == ["web"]


def test_it_is_not_suspended_if_a_part_of_it_is_not_best_effort(offline, saved):
    plan = offline(*with_a_fragile_job(saved, 5, other={}), "-o", "json").json
    assert going(plan) == ["web"]
    assert "pod/t-1 would be deleted too" in scenes.spared(plan)["pytorchjob/t"]

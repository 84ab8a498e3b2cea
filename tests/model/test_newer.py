"""Releases after v1.15.1 and forks: their new rules, and `unknown` for whatever the model has never seen."""

from pathlib import Path

import pytest

from tests.faults.running import call
from tests.support import build
from tests.support.build import gang, node, queue, scheduler_config
from tests.support.volcano import TAG
from vcctl.analysis.diagnosis import chance
from vcctl.objects.snapshot import Snapshot
from vcctl.scheduler import installation

CASES = Path(__file__).parent.parent / "diagnosis/cases"
ALPHA, NEWER = "v1.16.0-alpha.1", "v1.16.0"
LIMITS = "volcano.sh/nodegroup-resource-limits"


def items(path):
    found = call("diagnose pending -A -o json --from", str(path)).json["items"]
    return {item["target"].partition("/")[2]: item for item in found}


def verdicts(path):
    return {name: item["verdict"] for name, item in items(path).items()}


def test_versions_are_in_order():
    tags = "v1.14.4 v1.15.0-alpha.0 v1.15.0 v1.15.1 v1.15.2 v1.16.0-alpha.0 v1.16.0-alpha.2 v1.16.0-alpha.10"
    tags += " v1.16.0-beta.0 v1.16.0-rc.1 v1.16.0 v1.16.1"
    found = [installation.schedulers(Snapshot({}, now=0), tag)[0].release for tag in tags.split()]
    assert found == sorted(set(found))


def pair(version, config=None, args=(), on_queue=None, on_node=None, **pods):
    """One gang that fits, and one that never can."""
    installed = [build.installation(config, version=version, args=args), queue("root"), queue(**on_queue or {})]
    return [installed, node("n", annotations=on_node), gang("small", **pods), gang("huge", gpus=9, **pods)]


NOVELTIES = {
    "backoff": {"config": scheduler_config(add=["backoff"])},
    "the action rebalance": {"config": scheduler_config("enqueue, allocate, rebalance")},
    "the argument strict of gang": {"config": scheduler_config(gang={"arguments": {"strict": True}})},
    "the switch enableBorrow of drf": {"config": scheduler_config(drf={"enableBorrow": True})},
    "the flag --": {"args": ["--split-pods=true"]},
    "the feature gate Split": {"args": ["--feature-gates=CSIStorage=true,Split=true"]},
    "volcano.sh/pool on its pods": {"annotations": {"volcano.sh/pool": "a"}},
    "volcano.sh/burst on queue default": {"on_queue": {"annotations": {"volcano.sh/burst": "1"}}},
    "the node annotation volcano.sh/spare": {"on_node": {"volcano.sh/spare": "1"}},
    "spec.maxJobs on queue default": {"on_queue": {"maxJobs": 1}},
    "spec.dequeueStrategy on queue default": {"on_queue": {"dequeueStrategy": "fifo"}},
    "spec.deadline on its podgroup": {"group": {"deadline": "1h"}},
}


@pytest.mark.parametrize("novelty", NOVELTIES)
def test_what_is_unknown_leaves_no_firm_verdict_on_a_newer_release(novelty, saved, tmp_path):
    path = saved(pair(NEWER, **NOVELTIES[novelty]))
    for item in items(path).values():
        assert item["verdict"] == "unknown" and any(novelty in note for note in item["notes"])
    for name, flags in (("plain", ""), ("anonymous", "--anonymize")):
        call(f"snapshot {tmp_path}/{name}.json {flags} --from", path)
        assert list(verdicts(tmp_path / f"{name}.json").values()) == ["unknown"] * 2
    assert verdicts(saved(pair("v1.15.1", **NOVELTIES[novelty]))) == {"small": "starting", "huge": "stuck"}


@pytest.mark.parametrize("version", ["v1.15.2", "v1.16.0-rc.1", "latest"])
def test_other_builds_that_may_know_more(version, saved):
    assert set(verdicts(saved(pair(version, **NOVELTIES["backoff"]))).values()) == {"unknown"}


def test_a_standard_installation_of_a_newer_release_has_firm_verdicts(saved):
    args = ["--logtostderr", "--enable-healthz=true", "--leader-elect=false", "--kube-api-qps=2000", "-v=3", "2>&1"]
    on_queue = {"dequeueStrategy": "traverse", "type": "x", "paused": False}
    objects = pair(NEWER, args=args, on_queue=on_queue, annotations={"volcano.sh/job-version": "0", "a.io/b": "c"})
    assert verdicts(saved(objects)) == {"small": "starting", "huge": "stuck"}


def test_unknown_fields_are_found_on_a_live_cluster(cluster, vcctl):
    cluster.create(pair(NEWER, on_queue={"dequeueStrategy": "fifo"}))
    assert [item["verdict"] for item in vcctl.json("diagnose", "pending")["items"]] == ["unknown"] * 2


def test_preempt_does_not_evict_for_a_gang_with_something_unknown(saved):
    urgent = gang("urgent", gpus=8, priorityClassName="high", priority=9, annotations={"volcano.sh/pool": "a"})
    running = [node("n"), build.priority_class("high", 9), gang("old", gpus=8, on="n")]
    words = "preempt urgent --dry-run --force -o json --from"
    assert "volcano.sh/pool" in call(words, saved(build.volcano(version=NEWER), running, urgent)).json["refusal"]
    assert call(words, saved(build.volcano(), running, urgent)).json["victims"]


def limited(version, limits, *gangs):
    affinity = {"nodeGroupAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": ["g1", "g2"]}}
    return [
        build.installation(scheduler_config(add=["nodegroup"]), version=version),
        [queue("root"), queue(annotations={LIMITS: limits}, affinity=affinity)],
        [node(name, labels={"volcano.sh/nodegroup-name": name}) for name in ("g1", "g2")],
        gangs,
    ]


FOUR_AND_TWO = '{"g1": {"nvidia.com/gpu": "4"}, "g2": {"nvidia.com/gpu": 2}}'
LIMITED = {
    "its pods spread over the groups": (limited(ALPHA, FOUR_AND_TWO, gang("a", 3, gpus=2)), "starting"),
    "the gang is above the limits together": (limited(ALPHA, FOUR_AND_TWO, gang("a", 4, gpus=2)), "stuck"),
    "the queue uses its limit": (limited(ALPHA, FOUR_AND_TWO, gang("a", gpus=3), gang("b", 2, on="g1")), "waiting"),
    "the annotation is invalid": (limited(ALPHA, "g1: 4", gang("a")), "stuck"),
    "v1.15 ignores the limits": (limited("v1.15.1", FOUR_AND_TWO, gang("a", 4, gpus=2)), "starting"),
}


@pytest.mark.parametrize(("objects", "verdict"), LIMITED.values(), ids=LIMITED)
def test_limits_for_node_groups(objects, verdict, saved, tmp_path):
    item = items(path := saved(objects))["a"]
    codes = [] if verdict == "starting" else ["nodegroup-limit-reached"]
    assert (item["verdict"], [cause["code"] for cause in item["causes"]][:1]) == (verdict, codes)
    call(f"snapshot {tmp_path}/kept.json --anonymize --from", path)
    assert list(verdicts(tmp_path / "kept.json").values()) == [verdict]


@pytest.mark.skipif(TAG != ALPHA, reason=f"VOLCANO_TAG is not {ALPHA}")
@pytest.mark.parametrize("title", list(LIMITED)[:-1])
def test_volcano_applies_the_limits_so(title, cluster, volcano):
    objects, verdict = LIMITED[title]
    cluster.create(objects)
    volcano.start(controllers=())
    volcano.settle()
    assert bool(cluster.get("Pod", "a-0", "default")["spec"].get("nodeName")) == (verdict == "starting")


def test_the_limit_is_named_with_its_amounts():
    item = items(CASES / "nodegroup-limits-v1.16.0-alpha.1/cluster.json.gz")["urgent"]
    assert item["verdict"] == "stuck"
    assert "queue default may use 2 GPUs in node group g1" in item["causes"][0]["message"]


def test_from_v1_16_a_gang_that_a_quota_refuses_reserves_nothing_in_its_queue(saved):
    hard = {"hard": {build.GPU: "1"}}
    quota = build.obj("ResourceQuota", "q", namespace="tight", spec=hard, status=hard | {"used": {build.GPU: "0"}})
    rest = [queue("root"), queue(capability=build.amounts(8)), build.nodes(2), quota]
    gangs = [gang("first", gpus=8, namespace="tight", hours=1), gang("second", gpus=8)]
    for version in ("v1.15.1", ALPHA):
        installed = build.installation(scheduler_config(add=["resourcequota"]), version=version)
        assert (verdicts(saved(installed, rest, gangs))["second"] == "starting") == (version == ALPHA)


@pytest.mark.parametrize(("version", "verdict"), [("v1.15.1", "waiting"), ("v1.15.2", "starting"), (NEWER, "starting")])
def test_preempt_evicts_until_a_host_port_is_free(version, verdict, saved):
    port = {"container": {"ports": [{"containerPort": 80, "hostPort": 80}]}}
    installed = build.volcano(scheduler_config("enqueue, allocate, preempt"), version=version)
    gangs = [gang("old", on="n", **port), gang("urgent", priorityClassName="high", priority=9, **port)]
    assert verdicts(saved(installed, node("n"), build.priority_class("high", 9), gangs)) == {"urgent": verdict}


def test_fairshare_leaves_unknown_only_what_depends_on_past_use(saved):
    def cluster(version, *namespaces):
        rivals = [gang(f"g{i}", gpus=8, namespace=each, hours=9 - i) for i, each in enumerate(namespaces)]
        config = scheduler_config(add=["fairshare"], fairshare={"arguments": {"fairshare.halfLifeMinutes": "60"}})
        return saved(build.volcano(config, version=version), node("n"), rivals, gang("huge", gpus=10))

    found = items(cluster(NEWER, "a", "b"))
    assert [found[name]["notes"] for name in ("g0", "g1")] == [[chance.FAIRSHARE]] * 2
    assert found["huge"]["verdict"] == "stuck"
    firm = {"g0": "starting", "g1": "waiting", "huge": "stuck"}
    assert verdicts(cluster(NEWER, "a", "a")) == verdicts(cluster(ALPHA, "b", "a")) == firm


@pytest.mark.parametrize(("seed", "unsteady"), [(90038, {"w2", "w4"}), (90042, {"w0", "w3", "w4"})])
def test_a_verdict_that_depends_on_the_victims_drawn_is_unknown(seed, unsteady):
    found = items(CASES / f"seed-{seed}/cluster.json.gz")
    assert {name for name, item in found.items() if item["verdict"] == "unknown"} == unsteady

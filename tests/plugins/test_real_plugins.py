"""numa-aware, tdm and proportional reserves against Volcano's own scheduler.

Each node is a small random cluster of its own, so one run of the scheduler judges many. VCCTL_PLUGIN_NODES and
VCCTL_PLUGIN_SEED ask for more, and VOLCANO_TAG names the release of the programs.
"""

import os
import random
import shlex

import pytest

from tests.plugins import scenes
from tests.plugins.scenes import CLOSED, OPEN, POLICY, SINGLE, ZONE
from tests.support import build

NODES, SEED = int(os.environ.get("VCCTL_PLUGIN_NODES", "40")), os.environ.get("VCCTL_PLUGIN_SEED", "")
TAG = os.environ.get("VOLCANO_TAG", "v1.15.1")
IS_OLD = int(TAG.split(".")[1]) < 13


def drawn(rng, name):
    size, width = rng.choice([(8, 2), (8, 2), (4, 4)])
    policy = rng.choice([SINGLE, SINGLE, "restricted", "restricted", "best-effort", "none"])
    zone = rng.choice([None] * 7 + ["open", "open", "closed", "unlisted"])
    yield build.node(name, gpus=rng.choice([0, 0, 1, 2]), cpu=20, memory=40, labels=zone and {ZONE: zone})
    if rng.random() < 0.85:
        free = [rng.choice([size, size, rng.randint(1, size)]) for _ in range(width)]
        manager, reserved = rng.choice(["static"] * 7 + ["none"]), rng.choice([None, None, "500m", "2"])
        yield scenes.topology(name, free, size, policy, manager, reserved)
    for rank in range(3):
        notes = {POLICY: rng.choice([policy, policy, SINGLE])} if rng.random() < 0.4 else {}
        notes |= rng.choice([{}, {ZONE: "*"}, {ZONE: "*"}, {ZONE: "open"}, {"volcano.sh/preemptable": "true"}])
        asks = {"gpus": rng.choice([0, 0, 0, 1]), "cpu": rng.choice([1, 2, 3, 4, 5, 7, 9, 2.5])}
        asks["memory"] = rng.choice([0, 1, 1, 1, 1, 12])
        where = {"nodeSelector": {"kubernetes.io/hostname": name}, "priorityClassName": f"rank-{rank}"}
        yield build.gang(f"{name}-{rank}", rng.choice([1, 1, 2]), annotations=notes, **asks, **where)


def test_the_gangs_that_start_are_those_that_the_model_says(cluster, volcano, vcctl):
    settings = {"numa-aware": {}} | scenes.zones(open=OPEN, closed=CLOSED) | scenes.reserve(5, 12.5, old=IS_OLD)
    text, rng = scenes.config(settings, drop=["overcommit", "proportion", "drf"]), random.Random(f"plugins{SEED}")
    cluster.create(build.volcano(text, version=TAG), [build.priority_class(f"rank-{i}", i + 1) for i in range(3)])
    cluster.create_all(build.flatten(list(drawn(rng, f"n{i}")) for i in range(NODES)))
    items = {item["target"].partition("/")[2]: item for item in vcctl.json("diagnose", "pending", "-A")["items"]}
    volcano.start(text, controllers=())
    volcano.settle(5)
    pods = cluster.items("Pod")
    started = {pod["metadata"]["labels"]["app"] for pod in pods if pod["spec"].get("nodeName")}
    assert {name for name, item in items.items() if item["verdict"] == "starting"} == started
    codes = {cause["code"] for item in items.values() for cause in item["causes"]}
    print(len(started), "of", len(items), "gangs start")
    assert codes >= {"numa-cores-unavailable", "numa-policy-mismatch", "proportional-reserve", "revocable-node"}


def test_an_open_zone_still_refuses_a_pod_that_is_not_revocable(cluster, volcano):
    cluster.create(build.node("n", labels={ZONE: "night"}), build.gang("plain"))
    cluster.create(build.gang("revocable", annotations={ZONE: "*"}))
    volcano.start(scenes.config(scenes.zones(night=OPEN)), controllers=())
    volcano.settle(5)
    assert [cluster.get("Pod", name)["spec"].get("nodeName") for name in ("plain-0", "revocable-0")] == [None, "n"]


def test_the_fix_of_each_starts_its_job(cluster, volcano, vcctl):
    def alone(name, **options):
        return build.job(name, tasks=[build.task(nodeSelector={"for": name}, **options)])

    cluster.create(
        [build.node(name, gpus=0, labels={"for": name}) for name in ("wide", "strict")],
        [scenes.topology(name) for name in ("wide", "strict")],
        build.node("lent", labels={"for": "lent", ZONE: "night"}),
        build.node("plain", labels={"for": "plain"}),
    )
    cluster.start_controllers("garbage-collector-controller")
    volcano.start(scenes.config({"numa-aware": {}} | scenes.zones(night=OPEN) | scenes.reserve(8, old=IS_OLD)))
    strict = alone("strict", gpus=0, fields={"topologyPolicy": "restricted"})
    cluster.create(alone("wide", gpus=0, cpu=9), strict, alone("lent"), alone("plain", gpus=0, cpu=4))
    volcano.settle()
    summaries = {
        "wide": "Request 8 cores per container",
        "strict": "Ask for the NUMA policy single-numa-node",
        "lent": "Let its pods run in revocable zone night",
        "plain": "Keep only 7.5 cores for each idle nvidia.com/gpu",
    }
    for name, summary in summaries.items():
        (item,) = vcctl.json("diagnose", "pending", f"job/{name}")["items"]
        fix = next(each for each in item["fixes"] if each["summary"].startswith(summary))
        assert (item["verdict"], fix["verified"]) == ("stuck", True)
        words = shlex.split(fix["commands"][0])[1:]
        vcctl(*words, *(["--yes"] if "resubmit" in words else []), code=0)
    volcano.settle()
    assert {pod["spec"].get("nodeName") for pod in cluster.items("Pod")} == summaries.keys()


@pytest.mark.parametrize(("preemptable", "starts"), [("false", True), ("true", False)])
def test_under_tdm_only_a_pod_that_is_not_preemptable_preempts(cluster, volcano, vcctl, preemptable, starts):
    text = "actions: enqueue, allocate, preempt\ntiers: [{plugins: [{name: tdm}]}, {plugins: [{name: predicates}]}]"
    cluster.create(build.volcano(text, version=TAG), build.node("n"), build.gang("old", 2, gpus=4, on="n"))
    cluster.create(build.gang("new", gpus=4, annotations={"volcano.sh/preemptable": preemptable}))
    assert (vcctl.json("diagnose", "pending")["items"][0]["verdict"] == "starting") == starts
    volcano.start(text, controllers=())
    volcano.settle()
    assert bool(cluster.get("Pod", "new-0")["spec"].get("nodeName")) == starts

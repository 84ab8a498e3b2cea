"""The per-card rules against Volcano's own scheduler.

Outside a pod it cannot read its device ConfigMap, so it runs on the built-in settings, which ignore a percentage.
"""

import json
import os
import random

import pytest

from tests.gpu import stacks
from tests.gpu.stacks import claiming, request, template, typed, vgpu
from tests.support import build
from tests.support.programs import eventually
from tests.support.volcano import TAG
from vcctl.objects.integrations import device_settings, gpu_marks
from vcctl.scheduler.api.devices import fit, ledger
from vcctl.scheduler.api.devices import vgpu as vgpu_rules
from vcctl.scheduler.api.devices.state import Devices

ROUNDS = int(os.environ.get("VCCTL_VGPU_ROUNDS", "12"))
RELEASE = tuple(map(int, TAG.removeprefix("v").partition("-")[0].split(".")))
PERCENT = "volcano.sh/vgpu-memory-percentage"


@pytest.fixture
def start(cluster, volcano):
    def start(config=None, **options):
        volcano.start(config, **options)
        for name in cluster.names("Node"):  # it sees a node's cards only from the node's next update
            cluster.patch("Node", name, {"metadata": {"labels": {"touched": "yes"}}})
        volcano.settle(3)

    return start


def drawn(rng, name):
    def asks():
        wanted = vgpu(
            rng.choice([1, 1, 1, 2, 4, None]),
            rng.choice([1000, 3000, 6000, 9000, None]),
            rng.choice([0, 0, 30, 50, 100]),
        )
        wanted["extra"] |= {PERCENT: rng.choice([0, 0, 0, 25])}
        return wanted

    types = [{}, {}, {}, {gpu_marks.USE_TYPE: "a10"}, {gpu_marks.AVOID_TYPE: "T4,V100"}, {gpu_marks.VGPU_MODE: "mig"}]
    types += [{gpu_marks.USE_TYPE: "T4", gpu_marks.AVOID_TYPE: "T4"}, {gpu_marks.VGPU_GROUP_POLICY: "spread"}]
    pod = build.pod(name, group="all", annotations=rng.choice(types), **asks())
    if rng.random() < 0.25:
        pod["spec"]["containers"].append(build.pod_spec(**asks())["containers"][0] | {"name": "second"})
    return pod


@pytest.mark.parametrize("policy", ["binpack", "spread", ""])
def test_vgpu_pods_get_the_cards_that_the_model_says(cluster, volcano, start, policy):
    node = stacks.vgpu_node("n", 3, slots=3, models=("NVIDIA-A100", "NVIDIA-Tesla T4"), health="false")
    node["metadata"]["annotations"][gpu_marks.VGPU_HANDSHAKE] = "Requesting_2099.01.01 00:00:00"  # never times out
    register = node["metadata"]["annotations"][gpu_marks.VGPU_REGISTER]
    node["metadata"]["annotations"][gpu_marks.VGPU_REGISTER] = register.replace("16000", "15000", 1)
    for amounts in node["status"]["capacity"], node["status"]["allocatable"]:  # so that only the cards decide
        amounts |= dict.fromkeys((stacks.NUMBER, stacks.MEMORY, stacks.CORES, PERCENT), "1000000")
    cluster.create(node, build.queue("root"), build.queue(), build.podgroup("all"))
    start(stacks.deviceshare(SchedulePolicy=policy), controllers=())
    rng, bound, outcomes = random.Random(policy), [], set()
    for number in range(ROUNDS):
        pod = drawn(rng, f"p{number}")
        snapshot = stacks.snapshot(node, cluster.dump("Pod"))
        devices = Devices(snapshot, {"deviceshare.VGPUEnable": True, "deviceshare.SchedulePolicy": policy}, RELEASE)
        if (demand := devices.demand(typed(pod))) is None:
            continue
        shared_node = snapshot.derived(ledger.shared_nodes)["n"]
        shared_node = vgpu_rules.as_read(shared_node, device_settings.VGPU_DEFAULTS, RELEASE)
        held = shared_node.shares
        expected = fit.place(demand.cards, shared_node, held, ledger.loads(held))
        cluster.patch("Node", "n", {"metadata": {"labels": {"round": str(number)}}})  # some releases recount only then
        volcano.settle(1)
        cluster.create(pod)
        volcano.settle(3)
        real = typed(cluster.get("Pod", f"p{number}"))
        assert bool(real.node) == (devices.refusal(demand, "n") is None), (pod, expected)
        outcomes.add(bool(real.node))
        if real.node:
            given = ledger.shares(real, shared_node.sharing, shared_node.block)
            assert [(s.card, s.memory, s.cores) for s in given] == [(s.card, s.memory, s.cores) for s in expected]
            bound.append(real.name)
        if not real.node or len(bound) > 3:
            cluster.delete("Pod", bound.pop(rng.randrange(len(bound))) if real.node else real.name)
    assert outcomes == {True, False}


@pytest.mark.parametrize("memory", [5000, 8000] if "VOLCANO_TAG" in os.environ else [8000])
def test_a_gang_shares_one_card_as_this_release_lets_it(cluster, offline, saved, volcano, start, memory):
    node, gang = stacks.vgpu_node("n", 1), build.gang("g", 2, **vgpu(1, memory))
    node["metadata"]["annotations"][gpu_marks.VGPU_HANDSHAKE] = "Requesting_2099.01.01 00:00:00"
    file = saved(build.volcano(stacks.deviceshare(), version=TAG), node, gang)
    [item] = offline("diagnose", "pending", "g", "--from", file, "-o", "json").json["items"]
    cluster.create(node, build.queue("root"), build.queue())
    start(stacks.deviceshare(), controllers=())
    cluster.create(gang)
    volcano.settle()
    assert (item["verdict"] == "starting") == all(pod["spec"].get("nodeName") for pod in cluster.items("Pod"))


def test_volcano_does_not_skip_hamis_memory_resource(cluster, volcano, start):
    cluster.create(stacks.hami_node("n"), build.queue("root"), build.queue(), build.gang("plain"))
    cluster.create(build.gang("part", extra={"nvidia.com/gpumem": 1000}))
    start(stacks.deviceshare(), controllers=())
    volcano.settle()
    assert [pod["spec"].get("nodeName") for pod in cluster.items("Pod")] == [None, "n"]


def share(name, size=1, **asked):
    return build.gang(name, size, gpus=0, extra={f"volcano.sh/gpu-{key}": amount for key, amount in asked.items()})


BIG = "device.capacity['gpu.nvidia.com'].memory.isGreaterThan(quantity('40Gi'))"
MIXED = stacks.dra_slice("n", [*(stacks.device("n", i) for i in range(3)), stacks.device("n", 3, memory="16Gi")])
SCENES = {
    "vGPU gangs": (
        stacks.deviceshare(),
        [stacks.vgpu_node("n")],
        [
            build.gang(f"g{i}", size, **vgpu(1, memory))
            for i, (size, memory) in enumerate([(3, 9000), (2, 9000), (1, 7001), (2, 7000)])
        ],
        [False, True, False, True],
    ),
    "gpu-share": (
        stacks.deviceshare("GPUSharing"),
        [stacks.share_node("n")],
        [share("a", 2, memory=9000), share("b", memory=7001), share("c", memory=7000)],
        [True, False, True],
    ),
    "gpu-share by number": (
        stacks.deviceshare("GPUNumber"),
        [stacks.share_node("n", 3, annotations={gpu_marks.SHARE_UNHEALTHY: "1"})],
        [share("a", number=3), share("b", number=2)],
        [False, True],
    ),
    "DRA": (
        None,
        [
            build.node("n", gpus=0),
            stacks.device_class(),
            MIXED,
            template("big", request(1, BIG)),
            template("any"),
            stacks.claim("ours"),
        ],
        [
            [stacks.claim("five", count=5), *build.gang("a", **claiming("five"))],
            build.gang("b", 2, **claiming(template="big")),
            build.gang("c", 2, **claiming(template="big")),
            build.gang("d", 2, **claiming("ours")),
            build.gang("one-first", 2, minimum=1, **claiming("ours")),
            build.gang("then-all", 2, **claiming("ours")),
            build.gang("e", **claiming("typo")),
        ],
        [False, True, False, False, True, True, False],
    ),
}


@pytest.mark.parametrize(("config", "setting", "gangs", "expected"), SCENES.values(), ids=list(SCENES))
def test_the_verdict_foretells_which_gangs_start(cluster, vcctl, volcano, start, config, setting, gangs, expected):
    cluster.create(build.queue("root"), build.queue(), setting)
    if config is None:
        cluster.start_controllers("resourceclaim-controller")
    start(config, controllers=())
    foretold, started = [], []
    for *others, last in gangs:
        name = last["metadata"]["labels"]["app"]
        vcctl("snapshot", "before.json", code=0)
        new = build.write_list(vcctl.folder / "new.json", others, last)
        [item] = vcctl.json("diagnose", "pending", name, "--from", "before.json", "--from", new)["items"]
        foretold.append(item["verdict"] == "starting")
        cluster.create(others, last)
        volcano.settle()
        started.append(all(pod["spec"].get("nodeName") for pod in cluster.items("Pod", labelSelector=f"app={name}")))
        for pod in () if started[-1] else cluster.names("Pod", labelSelector=f"app={name}"):
            cluster.delete("Pod", pod)
        if not started[-1]:
            cluster.delete("PodGroup", name)
    assert foretold == started == expected


def test_the_fix_for_a_share_that_is_too_large_starts_the_job(cluster, vcctl, volcano, start):
    cluster.create(build.queue("root"), build.queue(), stacks.vgpu_node("n"))
    start(stacks.deviceshare())
    cluster.create(build.job("big", 3, **vgpu(1, 9000)))
    volcano.settle()
    [item] = vcctl.json("diagnose", "pending", "big")["items"]
    assert (item["verdict"], item["fixes"][0]["summary"]) == ("stuck", "Request 8000 volcano.sh/vgpu-memory")
    [change] = item["fixes"][0]["changes"]
    cluster.start_controllers("garbagecollector")
    vcctl("job", "resubmit", "big", "--patch", json.dumps(change["jsonPatch"]), "--yes", code=0)
    eventually(lambda: [pod["spec"].get("nodeName") for pod in cluster.items("Pod")] == ["n"] * 3, 60)

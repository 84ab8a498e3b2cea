"""`gpu nodes`, `cards` and `pods` on each stack."""

import pytest

from tests.gpu import stacks
from tests.gpu.stacks import GIB, MIB, dcgm, gfd, hami_node, hami_pod, monitor, reading
from tests.support import build
from tests.support.cluster import rule

FIGURES = ("sharing", "cards", "freeCards", "usableCards", "reasons")
NO_PODS = build.pod("done", phase="Succeeded", node="elsewhere")


@pytest.fixture
def gpu(offline, saved):
    """The items of a GPU command on a file of these objects."""
    return lambda command, *objects: offline.json("gpu", *command.split(), "--from", saved(NO_PODS, *objects))


def pick(items, *fields):
    return [tuple(item[field] for field in fields) for item in items["items"]]


def unhealthy(node, left):
    node["status"]["allocatable"][build.GPU] = str(left)
    return node


def test_the_same_count_means_cards_slices_instances_or_slots(gpu):
    mixed = {"nvidia.com/mig-1g.5gb": 7, "nvidia.com/mig-3g.20gb": 2}
    found = gpu(
        "nodes",
        build.node("a-plain", labels=gfd(count=8, replicas=1)),
        build.node("b-sliced", labels=gfd("Tesla-T4-SHARED", count=2, replicas=4, sharing_strategy="time-slicing")),
        build.node("c-mps", gpus=0, extra={"nvidia.com/gpu.shared": 8}, labels=gfd(replicas=2, sharing_strategy="mps")),
        build.node("d-single", labels=gfd("A100-SXM4-40GB-MIG-3g.20gb", count=8)),
        build.node("e-mixed", gpus=2, extra=mixed, labels=gfd(count=4)),
        hami_node("f-hami", 1, slots=8),
        stacks.vgpu_node("g-vgpu", 2, slots=4),
        stacks.share_node("h-share", 2),
        build.node("i-amd", gpus=0, extra={"amd.com/gpu": 8}),
        build.node("j-neuron", gpus=0, extra={"aws.amazon.com/neuron": 4, "aws.amazon.com/neuroncore": 8}),
        build.node("k-dcu", gpus=0, extra={"hygon.com/dcunum": 8}, annotations={"hami.io/node-dcu-register": "?"}),
        build.node("l-cpu", gpus=0),
        build.pod("slice", node="b-sliced"),
        build.pod("instance", node="e-mixed", gpus=0, extra={"nvidia.com/mig-1g.5gb": 1}),
        build.pod("cores", node="j-neuron", gpus=0, extra={"aws.amazon.com/neuroncore": 3}),
    )
    assert pick(found, "sharing", "cards", "freeCards", "slots", "freeSlots") == [
        ("none", 8, 8, None, None),
        ("time-slicing", 2, 1, 8, 7),
        ("mps", 4, 4, 8, 8),
        ("mig", None, 0, 8, 8),
        ("mig", 4, 2, 9, 8),
        ("hami", 1, 1, 8, 8),
        ("volcano-vgpu", 2, 2, 8, 8),
        ("gpu-share", 2, 2, None, None),
        ("none", 8, 8, None, None),
        ("shared", 4, 2, None, None),
        ("hami", None, None, 8, 8),
    ]
    assert (found["total"]["cards"], found["total"]["freeCards"], found["total"]["uncountedNodes"]) == (35, 30, 2)


def test_free_cards_are_often_not_usable(gpu):
    leaving = build.pod("leaving", node="g-fine", gpus=2)
    leaving["metadata"]["deletionTimestamp"] = build.ago()
    found = gpu(
        "nodes",
        build.node("a-cordoned", unschedulable=True),
        build.node("b-down", ready=False),
        unhealthy(build.node("c-sick"), 6),
        build.node("d-cpu"),
        build.node("e-memory"),
        build.node("f-pressed", taints=[{"key": "node.kubernetes.io/disk-pressure", "effect": "NoSchedule"}]),
        build.node("g-fine", taints=[{"key": build.GPU, "effect": "NoSchedule"}]),
        build.pod("on-sick", node="c-sick"),
        build.pod("cpu", node="d-cpu", gpus=0, cpu="63500m"),
        build.pod("memory", node="e-memory", memory=512),
        build.pod("failed", node="g-fine", gpus=6, phase="Failed"),
        leaving,
    )
    assert pick(found, *FIGURES[2:]) == [
        (8, 0, ["cordoned"]),
        (8, 0, ["not ready"]),
        (7, 5, ["2 unhealthy"]),
        (8, 0, ["no CPU left"]),
        (7, 0, ["no memory left"]),
        (8, 0, ["tainted disk-pressure"]),
        (6, 6, []),
    ]
    assert found["total"]["podsThatFit"] == {"1": 11, "2": 5, "4": 2, "8": 0}


def test_hami_charges_each_card_as_its_scheduler_does(gpu):
    two = hami_pod("two", memory=1000, cores=10, node="n")
    main = two["spec"]["containers"][0]
    two["spec"]["containers"] += [{"name": "logs"}, main | {"name": "second"}]
    two["spec"]["initContainers"] = [main | {"name": "warm"}]
    record = "GPU-n-0,NVIDIA,5000,0:;GPU-n-0,NVIDIA,1000,10:;;GPU-n-0,NVIDIA,2000,20:;"
    two["metadata"]["annotations"]["hami.io/vgpu-devices-allocated"] = record
    unbound = hami_pod("unbound", memory=3000, node="n", on=(1, 2), phase="Pending")
    del unbound["spec"]["nodeName"]
    node = hami_node("n", 5, health=[True, True, True, False, True], marks={"hami.io/device-cordon": "GPU-n-4"})
    objects = [node, two, unbound, hami_pod("over", memory=9000, node="n", phase="Succeeded")]
    assert pick(gpu("cards", objects), "memoryAllocatedBytes", "coresAllocatedPercent", "healthy", "pods") == [
        (5000 * MIB, 30, True, ["default/two"]),
        (3000 * MIB, 0, True, ["default/unbound"]),
        (3000 * MIB, 0, True, ["default/unbound"]),
        (0, 0, False, []),
        (0, 0, True, []),
    ]
    assert pick(gpu("nodes", objects), *FIGURES) == [("hami", 5, 2, 0, ["1 unhealthy", "1 closed to new pods"])]
    two["status"]["initContainerStatuses"] = [{"name": "warm", "state": {"terminated": {"exitCode": 0}}}]
    assert pick(gpu("pods", objects), "pod", "container", "memoryAllocatedBytes", "devices") == [
        ("two", "main", 1000 * MIB, 1),
        ("two", "second", 2000 * MIB, 1),
        ("unbound", "main", 6000 * MIB, 2),
    ]


def test_free_slots_with_no_memory_are_no_room(gpu):
    found = gpu("nodes", hami_node("n", 1), hami_pod("all", memory=16000, node="n"))
    assert pick(found, "freeSlots", "largestShareBytes", "reasons") == [(9, 0, ["slots but no memory or cores"])]


def test_a_broken_record_is_unknown_and_spares_other_nodes(gpu):
    garbled = hami_pod(
        "p", memory=1, node="b", annotations={"hami.io/vgpu-devices-allocated": "GPU-b-0,NVIDIA,lots,0:;"}
    )
    found = gpu("nodes", hami_node("a", register="\x1b[2Jnonsense"), hami_node("b"), hami_node("c"), garbled)
    assert pick(found, "cards", "freeCards") == [(None, None), (2, None), (2, 2)]
    assert found["warnings"] == [
        "On a, its list of cards is unreadable: a card has 1 fields, not 5, 6, 7 or 9 (and 1 more such)."
    ]


def test_what_an_uninstalled_stack_left_behind_is_ignored(gpu):
    left = hami_node("a")["metadata"]["annotations"], stacks.vgpu_node("b")["metadata"]["annotations"]
    found = gpu(
        "nodes",
        build.node("a", gpus=2, annotations=left[0]),
        build.node("b", gpus=2, annotations=left[1]),
        unhealthy(hami_node("c"), 0),
        build.pod("p", node="a"),
    )
    assert pick(found, *FIGURES) == [
        ("none", 2, 1, 1, []),
        ("none", 2, 2, 2, []),
        ("hami", 2, 2, 0, ["device plugin is down"]),
    ]


@pytest.mark.parametrize("command", ["cards", "pods"])
def test_volcanos_block_size_is_found_where_the_scheduler_is_told_to_look(gpu, command):
    found = gpu(
        command,
        build.volcano(stacks.deviceshare(KnownGeometriesCMName="cards", KnownGeometriesCMNamespace="gpu")),
        stacks.device_config("cards", "gpu", gpuMemoryFactor=10),
        stacks.vgpu_node("a", 1, memory=8192),
        build.pod("v", node="a", **stacks.vgpu_held("a", 1024, 25)),
    )
    assert pick(found, "memoryAllocatedBytes") == [(10 * GIB,)]


def test_one_mig_instances_use_is_not_its_shared_cards(gpu):
    text = "".join(
        dcgm("a", 0, FB_USED=used, GPU_UTIL=used, labels={"GPU_I_ID": instance, "GPU_I_PROFILE": "1g.5gb"})
        for instance, used in ((1, 90), (2, 0))
    )
    found = gpu("cards", hami_node("a", 1), reading("a", text))
    assert pick(found, "memoryUsedBytes", "utilizationPercent", "temperatureCelsius") == [(None, None, 40)]


@pytest.mark.parametrize(("model", "part"), [("A100", 0.143), ("A30", 0.25), ("RTX-PRO-6000-Blackwell", 0.25)])
def test_a_mig_instance_is_its_share_of_the_models_slices(gpu, model, part):
    instance = "nvidia.com/mig-1g.6gb"
    node = build.node("a", gpus=0, extra={instance: 4}, labels=gfd(f"NVIDIA-{model}", count=1))
    assert pick(gpu("pods", node, build.pod("p", node="a", gpus=0, extra={instance: 1})), "gpus") == [(part,)]


def test_volcanos_memory_is_in_blocks_and_gpu_share_goes_by_index(gpu):
    found = gpu(
        "cards",
        stacks.device_config(gpuMemoryFactor=10),
        stacks.vgpu_node("a", 1, memory=8192),
        build.pod("v", node="a", **stacks.vgpu_held("a", 1024, 25)),
        stacks.share_node("b", 3, annotations={"volcano.sh/gpu-unhealthy-ids": "2"}),
        stacks.share_pod("part", memory=4000, node="b"),
        stacks.share_pod("whole", number=1, node="b", on="1"),
    )
    assert pick(found, "memoryBytes", "memoryAllocatedBytes", "healthy", "pods") == [
        (80 * GIB, 10 * GIB, True, ["default/v"]),
        (16000 * MIB, 4000 * MIB, True, ["default/part"]),
        (16000 * MIB, 16000 * MIB, True, ["default/whole"]),
        (16000 * MIB, 0, False, []),
    ]


def test_dra_counts_devices_and_not_holders(vcctl, cluster):
    lost = {"taints": [{"key": "gpu.nvidia.com/gpu-lost", "effect": "NoSchedule"}]}
    part = stacks.device(
        "a", 9, memory="10Gi", attributes={"type": "mig", "parentUUID": "GPU-a-2", "profile": "1g.10gb"}
    )
    cluster.create(
        build.node("a", gpus=0),
        build.node("b", gpus=0),
        stacks.dra_slice("a", 8),
        stacks.dra_slice("a", [*(stacks.device("a", i) for i in range(3)), part], generation=2),
        stacks.dra_slice("b", [stacks.device("b", 0), stacks.device("b", 1, **lost)]),
        stacks.dra_slice("b", 4, driver="compute-domain.nvidia.com"),
        stacks.claim("pair", node="a", users=["p", "q"]),
        stacks.claim("part", node="a", on=[9], users=["r"]),
        [
            build.pod(name, node="a", **stacks.claiming(held))
            for name, held in [("p", "pair"), ("q", "pair"), ("r", "part")]
        ],
    )
    assert pick(vcctl.json("gpu", "nodes"), "sharing", "cards", "freeCards") == [("dra", 3, 1), ("dra", 2, 2)]
    assert pick(vcctl.json("gpu", "cards", "a"), "uuid", "memoryAllocatedBytes", "pods") == [
        ("GPU-a-0", 80 * GIB, ["default/p", "default/q"]),
        ("GPU-a-1", 0, []),
        ("GPU-a-2", 10 * GIB, ["default/r"]),
    ]
    assert pick(vcctl.json("gpu", "pods"), "pod", "gpus") == [("p", 0.5), ("q", 0.5), ("r", 0.125)]


def test_dra_in_its_first_beta_with_taints_and_shared_capacity(gpu):
    lost = {"taints": [{"key": "gpu.nvidia.com/xid", "value": "79", "effect": "NoSchedule"}]}
    noted = {"taints": [{"key": "gpu.nvidia.com/unmonitored", "effect": "None"}]}
    devices = [
        stacks.device("a", 0, allowMultipleAllocations=True),
        stacks.device("a", 1, **lost),
        stacks.device("a", 2, **noted),
    ]
    old = stacks.dra_slice("a", [{"name": each.pop("name"), "basic": each} for each in devices])
    found = gpu(
        "cards",
        build.node("a", gpus=0),
        old | {"apiVersion": "resource.k8s.io/v1beta1"},
        [stacks.claim(n, node="a", users=[n], consumedCapacity={"cores": "30", "memory": "4Gi"}) for n in "pq"],
        stacks.claim("monitor", node="a", on=[2], adminAccess=True),
        [build.pod(name, node="a", **stacks.claiming(name)) for name in "pq"],
    )
    assert pick(found, "memoryAllocatedBytes", "coresAllocatedPercent", "healthy") == [
        (8 * GIB, 60, True),
        (0, 0, False),
        (0, 0, True),
    ]


def test_an_exporter_names_cards_and_only_a_fatal_xid_counts(gpu):
    text = dcgm("n", 0, XID_ERRORS=79) + dcgm("n", 1, pod="p", GPU_UTIL=90, FB_USED=100, XID_ERRORS=31) + dcgm("n", 2)
    objects = unhealthy(build.node("n", gpus=4), 2), build.pod("p", node="n"), reading("n", text)
    assert pick(gpu("cards", objects), "uuid", "healthy", "fatalXid", "utilizationPercent", "pods") == [
        ("GPU-n-0", False, 79, 0, []),
        ("GPU-n-1", True, None, 90, ["default/p"]),
        ("GPU-n-2", True, None, 0, []),
        (None, False, None, None, []),
    ]
    assert pick(gpu("nodes", objects), *FIGURES[2:]) == [(3, 1, ["1 with XID 79", "1 unhealthy"])]


def test_use_is_never_guessed_onto_a_pod(gpu):
    objects = [
        build.node("nameless", gpus=2),
        build.pod("a", node="nameless"),
        reading("nameless", dcgm("nameless", 0) + dcgm("nameless", 1, GPU_UTIL=99)),
        build.node("sliced", gpus=4, labels=gfd(count=1, replicas=4)),
        [build.pod(name, node="sliced") for name in "bc"],
        reading("sliced", dcgm("sliced", 0, pod="b", GPU_UTIL=70, FB_USED=900)),
    ]
    assert pick(gpu("pods", objects), "gpus", "utilizationPercent", "memoryUsedBytes") == [
        (1, None, None),
        (0.25, None, None),
        (0.25, None, None),
    ]
    assert pick(gpu("cards", objects), "pods") == [(None,), (None,), (["default/b", "default/c"],)]
    assert gpu("pods --idle", objects)["items"] == []


def test_mig_instances_take_their_use_from_the_profiling_field(gpu):
    text = "".join(
        dcgm(
            "n",
            i // 2,
            pod=pod,
            GPU_UTIL=None,
            GR_ENGINE_ACTIVE=use,
            labels={"GPU_I_ID": i, "GPU_I_PROFILE": "3g.20gb"},
        )
        for i, (pod, use) in enumerate([(None, 0), ("p", 0.425), (None, 0), (None, 0)])
    )
    objects = (
        build.node("n", gpus=4, labels=gfd("A100-MIG-3g.20gb", count=4)),
        build.pod("p", node="n"),
        reading("n", text),
    )
    assert pick(gpu("nodes", objects), "cards", "slots", "freeSlots") == [(2, 4, 3)]
    assert pick(gpu("pods", objects), "gpus", "utilizationPercent") == [(0.429, 42.5)]


def test_idle_gpus_are_totalled_by_queue_with_their_evidence(gpu, offline, saved):
    whole = [dcgm("w", i, pod="wide-0", GPU_UTIL=0 if i else 95) for i in range(4)]
    shares = [("asleep", 7200), ("paused", 2)]
    objects = [
        build.node("w", gpus=4),
        build.gang("wide", queue="a", gpus=4, on="w"),
        reading("w", "".join(whole)),
        hami_node("h", 1),
        build.podgroup("g", queue="b"),
        [hami_pod(name, memory=4000, node="h", group="g") for name in ("asleep", "paused", "untouched")],
        reading(
            "h", "".join(monitor("h", 0, pod, used=MIB, busy=0, kernel=age) for pod, age in shares), "hami-monitor"
        ),
    ]
    found = gpu("pods --idle", objects)
    assert pick(found, "pod", "idleGpus", "idleSeconds", "evidence") == [
        ("wide-0", 3, None, "3 of 4 cards at 0% in one sample"),
        ("asleep", 0.25, 7200, "no kernel for 120m"),
    ]
    assert [(queue["name"], queue["idleGpus"]) for queue in found["queues"]] == [("a", 3), ("b", 0.25)]
    assert found["coverage"] == {"containers": 4, "measured": 3}
    assert pick(gpu("pods --idle-for 1h", objects), "pod") == [("asleep",)]
    blind = offline("gpu", "pods", "--idle", "--from", saved(build.node("w"), build.pod("p", node="w")), code=0)
    assert "Whether any GPU is idle is not known" in blind.stdout


def test_a_tenant_sees_their_own_pods_and_no_false_room(vcctl, cluster):
    cluster.create(
        hami_node("n"), hami_pod("mine", memory=4000, node="n", namespace="ml"), hami_pod("x", memory=1, node="n")
    )
    alice = cluster.user("alice", [rule("list", "pods")], namespace="ml")
    found = vcctl.json("gpu", "pods", kubeconfig=alice)
    assert pick(found, "pod", "memoryAllocatedBytes", "uuids", "gpus") == [("mine", 4000 * MIB, ["GPU-n-0"], None)]
    assert "forbidden" in vcctl("gpu", "nodes", kubeconfig=alice, code=1).stderr
    cluster.user("alice", [rule("list", "nodes")])
    found = vcctl.json("gpu", "nodes", kubeconfig=alice)
    assert pick(found, "cards", "freeCards", "usableCards") == [(2, None, None)]
    assert found["warnings"] == ["You may list pods only in namespace 'ml'."]
    assert pick(vcctl.json("gpu", "cards", kubeconfig=alice), "memoryAllocatedBytes", "pods") == [(None, None)] * 2


def test_a_misspelt_node_gets_a_suggestion(offline):
    assert "Did you mean 'h100-1'?" in offline("--demo", "gpu", "cards", "h1001", code=1).stderr


@pytest.mark.parametrize("command", ["nodes", "nodes --by use", "cards", "pods -A", "pods -A --idle"])
def test_screens_fit_80_columns(offline, command):
    lines = offline.tty("--demo", "gpu", *command.split(), columns=80, code=0).plain.splitlines()
    assert len(lines) > 2
    assert max(map(len, lines)) <= 80


def test_the_map_has_a_cell_for_each_card_and_folds_when_large(offline, saved):
    small = saved(unhealthy(build.node("n"), 7), build.gang("g", queue="research", gpus=3, on="n"))
    screen = offline.tty("gpu", "nodes", "--from", small, code=0).plain
    assert "n ■■■x□□□□" in screen
    assert "■ research" in screen
    assert "■" not in offline("gpu", "nodes", "--from", small, code=0).stdout
    large = saved(build.nodes(200, labels=gfd()), [build.pod(f"p{i}", gpus=8, node=f"gpu-{i}") for i in range(100)])
    screen = offline.tty("gpu", "nodes", "--from", large, columns=80, code=0).plain
    assert f"A100-SXM4-40GB {'■' * 23}{'□' * 23} 800 of 1600 usable" in screen


def test_an_exporter_gives_away_time_slicing_that_no_label_declares(gpu):
    found = gpu("nodes", build.node("n", gpus=80), reading("n", "".join(dcgm("n", i) for i in range(8))))
    assert pick(found, "sharing", "cards", "slots") == [("time-slicing", 8, 80)]


def test_one_long_kernel_is_not_idleness(gpu):
    said = reading("n", monitor("n", 0, "p", used=MIB, busy=99, kernel=7200))
    assert gpu("pods --idle", hami_node("n"), hami_pod("p", memory=1, node="n"), said)["items"] == []


def test_a_card_with_no_memory_in_use_is_idle(gpu):
    said = reading("n", "".join(monitor("n", i, "p", used=GIB * (not i), busy=None, old=True) for i in range(4)))
    found = gpu("pods --idle", hami_node("n", 4), hami_pod("p", memory=16000, node="n", on=range(4)), said)
    assert pick(found, "idleGpus") == [(3,)]

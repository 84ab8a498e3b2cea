"""Counting every vendor's accelerators, from the names that their device plugins advertise."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.gpu import stacks
from tests.support import build
from vcctl.analysis.eviction import work
from vcctl.analysis.gpu import accounting
from vcctl.analysis.privacy import anonymizing, stripping
from vcctl.objects import resources
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.quantity import UNIT
from vcctl.sources.exporters import parsing, scraping

KOORD = "koordinator.sh/gpu"
KOORDINATOR = {build.GPU: 8, KOORD: 800, f"{KOORD}-core": 800, f"{KOORD}-memory-ratio": 800, f"{KOORD}-memory": "640Gi"}
VCORE = "cambricon.com/mlu.smlu.vcore"


@pytest.mark.parametrize(
    ("asked", "cards"),
    [
        ({KOORD: 50}, 0.5),
        ({f"{KOORD}-core": 30, f"{KOORD}-memory-ratio": 60, f"{KOORD}.shared": 1}, 0.6),
        ({"huawei.com/Ascend310P-VPro": 2, "huawei.com/Ascend910B4-1": 1}, 3),
        ({"huawei.com/Ascend310P": 1, "huawei.com/Ascend310P-memory": 4096, "huawei.com/Ascend310P-core": 50}, 1),
        ({"huawei.com/Ascend310P-4c.3cpu": 1}, 0.5),
        ({"huawei.com/Ascend910-5c.1cpu.16g": 1}, 0.25),
        ({"huawei.com/npu-core": 4}, 0.5),
        ({"amd.com/cpx_nps4": 4, "amd.com/spx_nps1": 1}, 1.5),
        ({"cambricon.com/mlu370": 2}, 2),
        ({"cambricon.com/vmlu": 1, VCORE: 25, "cambricon.com/mlu.smlu.vmemory": 20}, 0.25),
        ({"metax-tech.com/sgpu": 1, "metax-tech.com/vcore": 60, "metax-tech.com/vmemory": 4}, 0.6),
        ({"kunlunxin.com/vxpu": 1, "kunlunxin.com/vxpu-memory": 24576}, 1),
        ({"enflame.com/drs-gcu": 1, "enflame.com/gcu-count": 8}, 1),
        ({"iluvatar.ai/BI-V150-vgpu": 1, "iluvatar.ai/BI-V150.vCore": 50, "iluvatar.ai/BI-V150.vMem": 64}, 0.5),
        ({"nvidia.com/mig-1g.5gb": 7, "nvidia.com/mig-2g.12gb": 1}, 1.5),
        ({"requests.nvidia.com/gpu": 8, "rdma/hca": 1, "cpu": 4}, 0),
    ],
)
def test_a_request_counts_as_the_cards_that_it_takes(asked, cards):
    assert resources.gpus({name: amount * UNIT for name, amount in asked.items()}) == cards * UNIT


def test_an_accelerators_memory_is_not_shown_as_bytes():
    assert resources.phrase("huawei.com/Ascend310P-memory", 4096 * UNIT) == "4096 huawei.com/Ascend310P-memory"


def cluster(offer, *asks, marks=(), **node):
    notes = [*marks, *[None] * len(asks)]
    pods = [build.pod(f"p{i}", node="n", gpus=0, extra=ask, annotations=notes[i]) for i, ask in enumerate(asks)]
    return stacks.snapshot(build.node("n", gpus=0, extra=offer, **node), pods)


def minor(index):
    return {"scheduling.koordinator.sh/device-allocated": json.dumps({"gpu": [{"minor": index}]})}


CHIPS = [{"id": f"a{i}", "count": 7, "devmem": 20000, "devcore": 8, "type": "Ascend310P", "health": True} for i in "01"]
REGISTER = {"hami.io/node-register-Ascend310P": json.dumps(CHIPS)}
GRANT = {"hami.io/Ascend310P-devices-allocated": "a0,Ascend310P,5000,0:;"}
ASCEND = "huawei.com/Ascend310P"
NODES = {
    "Koordinator, whole cards": (cluster(KOORDINATOR, {build.GPU: 8}), 8, 0, [8]),
    "Koordinator, percents": (cluster(KOORDINATOR, {KOORD: 50}, {KOORD: 200}, {build.GPU: 1}), 8, 4, [0.5, 2, 1]),
    "Koordinator's record": (cluster(KOORDINATOR, {KOORD: 50}, {KOORD: 25}, marks=[minor(3)] * 2), 8, 7, [0.5, 0.25]),
    "Koordinator, by memory": (cluster(KOORDINATOR, {f"{KOORD}-memory": "20Gi"}), 8, 7, [0.25]),
    "Koordinator alone": (cluster({KOORD: 400, f"{KOORD}-core": 400}), 4, 4, []),
    "AMD, mixed": (cluster({"amd.com/cpx_nps4": 16, "amd.com/spx_nps1": 6}, {"amd.com/spx_nps1": 2}), 8, 6, [2]),
    "AMD, single": (
        cluster({"amd.com/gpu": 64}, {"amd.com/gpu": 2}, labels={"amd.com/compute-memory-partition": "cpx_nps4"}),
        8,
        6,
        [0.25],
    ),
    "dynamic vNPUs": (
        cluster({"huawei.com/npu-core": 160}, {"huawei.com/npu-core": 5}, labels={"servertype": "Ascend910B-20"}),
        8,
        7,
        [0.25],
    ),
    "static vNPUs": (cluster({f"{ASCEND}-2c": 8}, {f"{ASCEND}-2c": 1}), None, None, [0.25]),
    "Ascend under HAMi": (cluster({ASCEND: 14}, {ASCEND: 1}, marks=[GRANT], annotations=REGISTER), 2, 1, [0.25]),
    "a pod that HAMi did not place": (cluster({ASCEND: 14}, {ASCEND: 1}, annotations=REGISTER), 2, None, [1]),
    "HAMi is uninstalled": (cluster({ASCEND: 2}, {ASCEND: 1}, annotations=REGISTER), 2, 1, [1]),
    "Cambricon": (cluster({"cambricon.com/vmlu": 40, VCORE: 400}, {"cambricon.com/vmlu": 2, VCORE: 30}), 4, 2, [0.6]),
    "Metax": (
        cluster(
            {"metax-tech.com/sgpu": 32},
            {"metax-tech.com/sgpu": 1, "metax-tech.com/vcore": 60},
            annotations={"metax-tech.com/node-gpu-devices": '[{"uuid": "a"}, {"uuid": "b"}]'},
        ),
        2,
        1,
        [0.6],
    ),
    "Enflame": (
        cluster({"enflame.com/shared-gcu": 12, "enflame.com/gcu-count": 2}, {"enflame.com/shared-gcu": 3}),
        2,
        1,
        [0.5],
    ),
    "slots alone": (cluster({"kunlunxin.com/vxpu": 32}, {"kunlunxin.com/vxpu": 1}), None, None, [1]),
    "time-slices": (cluster({build.GPU: 8}, {build.GPU: 1}, labels=stacks.gfd(replicas=4)), 2, 1, [0.25]),
}


@pytest.mark.parametrize(("snapshot", "cards", "free", "held"), NODES.values(), ids=list(NODES))
def test_a_nodes_cards_and_what_an_eviction_would_cost(snapshot, cards, free, held):
    for each in snapshot, anonymizing.anonymized(stripping.stripped(snapshot), "ml")[0]:
        (account,) = accounting.accounts(each)
        assert (account.cards, account.free) == (cards, free)
        assert [work.gpus(each, pod) / UNIT for pod in each.all(POD)] == held


def test_an_anonymized_snapshot_has_no_name_from_a_record_of_cards():
    marks = {"hami.io/node-dcu-register": '[{"id": "acme-1", "type": "acme"}]'}
    marks["metax-tech.com/node-gpu-devices"] = '[{"uuid": "acme"}]'
    record = {"hami.io/dcu-devices-allocated": "acme-1,acme,1,1:;"}
    record["scheduling.koordinator.sh/device-allocated"] = '{"gpu": [{"id": "acme"}]}'
    snapshot = cluster({"hygon.com/dcunum": 4}, {"hygon.com/dcunum": 1}, marks=[record], annotations=marks)
    assert "acme" not in repr(anonymizing.anonymized(snapshot, "ml")[0].objects)


@given(st.lists(st.sampled_from([10, 50, 100, 200]), max_size=4))
def test_cards_that_seem_free_are_free_however_the_percents_lie(percents):
    (account,) = accounting.accounts(cluster(KOORDINATOR, *({KOORD: each} for each in percents)))
    assert account.free == 8 - sum(-(-each // 100) for each in percents)
    assert sum(share.part for gpu in account.devices for share in gpu.shares) == pytest.approx(sum(percents) / 100)


def taint_rule(selector):
    spec = {"deviceSelector": selector, "taint": {"key": "example.com/repair", "effect": "NoSchedule"}}
    rule = build.obj("DeviceTaintRule", "repair", apiVersion="resource.k8s.io/v1alpha3", spec=spec)
    del rule["metadata"]["namespace"]
    return rule


@pytest.mark.parametrize(
    ("selector", "usable"), [({"pool": "n", "device": "gpu-1"}, 1), ({}, 0), ({"driver": "other"}, 2), (None, 2)]
)
def test_a_taint_rule_closes_the_cards_that_it_selects(selector, usable):
    rule = taint_rule(selector)
    rule["spec"]["deviceSelector"] = selector
    snapshot = stacks.snapshot(build.node("n", gpus=0), stacks.dra_slice("n"), rule, empty=("Pod", "ResourceClaim"))
    for each in snapshot, anonymizing.anonymized(snapshot, "ml")[0]:
        assert accounting.totals(each).usable == usable


def test_a_taint_rule_is_named_as_the_cause(offline, saved):
    claims = stacks.dra_slice("n"), stacks.device_class(), stacks.template("one"), stacks.claim("unused")
    gang = build.gang("g", **stacks.claiming(template="one"))
    installed = build.volcano(args=["--feature-gates=DRADeviceTaints=true"])
    file = saved(build.node("n", gpus=0), installed, claims, gang, taint_rule({"pool": "n"}))
    (item,) = offline("diagnose", "pending", "-A", "--from", file, "-o", "json").json["items"]
    assert (item["verdict"], item["causes"][0]["code"]) == ("stuck", "dra-claim-unsatisfied")
    assert "device taint example.com/repair" in item["causes"][0]["message"]


@pytest.mark.parametrize(("model", "devmem", "mib"), [("H100 80GB HBM3", 8155, 81550), ("A100-40GB", 16000, 16000)])
def test_the_plugins_own_memory_factor_shows_in_the_size_of_the_card(model, devmem, mib):
    (account,) = accounting.accounts(stacks.snapshot(stacks.vgpu_node("n", memory=devmem, models=(f"NVIDIA-{model}",))))
    assert account.devices[0].card.memory == mib * stacks.MIB


def series(labels, **values):
    return "".join(f"{name}{{{labels}}} {value} 1700000000000\n" for name, value in values.items())


def test_ascends_exporter_gives_use_health_and_the_pod():
    owner = 'container_name="main",id="0",model_name="910B3",namespace="ml",pod_name="p0",vdie_id="A-0"'
    text = series(owner, npu_chip_info_utilization=87, npu_chip_info_hbm_used_memory=1024)
    text += series(owner, npu_chip_info_hbm_total_memory=65536, npu_chip_info_total_memory=0)
    text += series('id="1",pod_name="",vdie_id="A-1"', npu_chip_info_health_status=0, npu_chip_info_total_memory=2048)
    busy, broken = parsing.cards(text)
    assert (busy.utilization_percent, busy.memory_used_bytes, busy.memory_bytes) == (87, stacks.GIB, 64 * stacks.GIB)
    assert [use.pod for use in busy.uses] == ["p0"]
    assert (broken.index, broken.healthy, broken.memory_bytes) == (1, False, 2 * stacks.GIB)


def test_amds_exporter_is_read_with_or_without_its_prefix_and_partitions_are_not_cards():
    text = series('gpu_id="0",card_model="MI300X"', gpu_gfx_activity=55, amd_gpu_used_vram=2048, gpu_health=1)
    text += series('gpu_id="1",gpu_compute_partition_type="cpx",gpu_partition_id="0"', gpu_used_vram=1)
    whole, part = parsing.cards(text)
    assert (whole.utilization_percent, whole.memory_used_bytes, whole.healthy) == (55, 2 * stacks.GIB, True)
    assert (whole.instance, part.instance) == ("", "0")


@pytest.mark.parametrize(
    ("labels", "image", "found"),
    [
        ({"app": "npu-exporter"}, "x", ("npu-exporter", 8082)),
        ({"app": "gpu-amdgpu-metrics-exporter"}, "x", ("amd-exporter", 5000)),
        ({"app.kubernetes.io/name": "metrics-exporter"}, "rocm/device-metrics-exporter:v1", ("amd-exporter", 5000)),
        ({"app.kubernetes.io/name": "metrics-exporter"}, "postgres-exporter", None),
    ],
)
def test_only_a_vendors_exporter_is_scraped(labels, image, found):
    pod = build.pod("e", node="n", gpus=0, labels=labels)
    pod["spec"]["containers"][0]["image"] = image
    assert scraping._identify(stacks.typed(pod)) == found


def test_the_demo_says_why_queues_count_more_gpus_than_there_are_cards(offline):
    assert "Queues count the 62 cards as 67 GPUs" in offline("status", "--demo").stdout

"""Shared cards under each release of Volcano: what it skips, whose cards it reads, MIG geometry, and the fixes."""

import json
from pathlib import Path

import pytest

from tests.gpu import stacks
from tests.gpu.stacks import CORES, MEMORY, NUMBER, typed, vgpu, vgpu_held, vgpu_node
from tests.support import build
from vcctl.analysis.privacy import anonymizing, stripping
from vcctl.objects.kubernetes.daemon_sets import DAEMON_SET
from vcctl.scheduler.api.devices.state import Devices

CASES = Path(__file__).parent.parent / "diagnosis" / "cases"
PERCENT, HANDSHAKE = "volcano.sh/vgpu-memory-percentage", "volcano.sh/node-vgpu-handshake"
V11, V12, V13, V14, V15 = (1, 11, 2), (1, 12, 2), (1, 13, 2), (1, 14, 4), (1, 15, 1)


def devices(release, *objects, switch="VGPU", anonymized=False):
    snapshot = stacks.snapshot(*objects)
    snapshot = anonymizing.anonymized(stripping.stripped(snapshot), "ml")[0] if anonymized else snapshot
    return Devices(snapshot, {f"deviceshare.{switch}Enable": True}, release)


def reason(ledger, pod, node="n"):
    refusal = ledger.refusal(ledger.demand(typed(pod)), node)
    return refusal[1] if refusal else ""


def shaken(node, handshake):
    node["metadata"]["annotations"][HANDSHAKE] = handshake
    return node


def asking(**extra):
    return build.pod("p", gpus=0, extra={NUMBER: 1} | extra)


FULL = build.pod("x", node="n", **vgpu_held("n", 16000))
RULES = {
    "five fields before v1.12": (V11, [vgpu_node("n", 1, mode="")], build.pod("p", **vgpu(2)), "the node has 1"),
    "five fields refuse": (V13, [vgpu_node("n", mode="")], asking(), "older than Volcano v1.12"),
    "five fields pass unchecked": (V14, [vgpu_node("n", 1, mode="")], build.pod("p", **vgpu(2)), ""),
    "a dead plugin": (V12, [shaken(vgpu_node("n"), "Deleted_2026.01.02 03:04:05")], asking(), "stopped answering"),
    "no handshake": (V13, [vgpu_node("n"), shaken(vgpu_node("m"), "Reported")], asking(), "does not write"),
    "no handshake in the whole file": (V13, [vgpu_node("n")], asking(), ""),
    "no register": (V12, [build.node("n", gpus=0, extra={NUMBER: 10})], asking(), "no vGPU device plugin"),
    "half a card is nothing": (V12, [vgpu_node("n", 1), FULL], asking(**{PERCENT: 50}), ""),
    "a whole card is": (V12, [vgpu_node("n", 1), FULL], asking(**{PERCENT: 100}), "needs 16000Mi"),
}


@pytest.mark.parametrize(("release", "objects", "pod", "said"), RULES.values(), ids=list(RULES))
def test_each_release_has_its_own_rules(release, objects, pod, said):
    found = reason(devices(release, objects), pod)
    assert (said in found, bool(found)) == (True, bool(said))


def test_vgpu_memory_and_cores_are_skipped_until_v1_13_even_with_the_plugin_off():
    assert Devices(stacks.snapshot(), None, (1, 12, 4)).skipped == {MEMORY, CORES, PERCENT}
    assert not devices((1, 13, 0)).skipped


def npu_node(word):
    register = json.dumps([{"id": "a", "count": 4, "devmem": 65536, "type": word, "health": True}])
    marks = {f"hami.io/node-register-{word}": register}
    return build.node(word.lower(), gpus=0, extra={f"huawei.com/{word}": 4}, annotations=marks)


def test_ascends_memory_is_skipped_for_the_configured_chips_when_the_switch_is_on():
    name = "huawei.com/Ascend910B3"
    chip = {"commonWord": "Ascend910B3", "resourceName": name, "resourceMemoryName": f"{name}-memory"}
    config = stacks.device_config()
    config["data"]["device-config.yaml"] = json.dumps({"vnpus": {"configs": [chip]}})
    objects = npu_node("Ascend910B3"), npu_node("Ascend310P"), config
    assert devices(V15, objects, switch="AscendHAMiVNPU").skipped == {f"{name}-memory"}
    assert devices((1, 16, 0), objects, switch="AscendHAMiVNPU").skipped == {f"{name}-memory", f"{name}-core"}
    assert devices(V15, objects, switch="AscendHAMiVNPU", anonymized=True).skipped == {f"{name}-memory"}
    assert not devices(V13, objects, switch="AscendHAMiVNPU").skipped
    assert not devices(V15, objects).skipped


def geometry(group, *instances):
    return {"group": group, "geometries": [{"name": f"{m}gb", "memory": m * 1024, "count": n} for m, n in instances]}


GEOMETRIES = [geometry("group1", (5, 7)), geometry("group2", (10, 3), (5, 1)), geometry("group3", (20, 2))]
MIG = [
    vgpu_node("n", 1, memory=40960, models=("NVIDIA-A100",), mode="mig"),
    stacks.device_config(knownMigGeometries=[{"models": ["A100"], "allowedGeometries": GEOMETRIES}]),
]


def on(*places):
    marks = [{"volcano.sh/vgpu-ids-new": f"GPU-n-0[{place}],NVIDIA,1000,0:"} for place in places]
    return [build.pod(f"x{i}", node="n", annotations=each, **vgpu(1, 1000)) for i, each in enumerate(marks)]


@pytest.mark.parametrize(
    ("held", "memory", "fits"),
    [
        ((), 20000, True),
        ((), 30000, False),
        (("group1-0",), 5120, True),
        (("group1-0",), 6000, False),
        (("group2-0", "group2-1"), 8000, True),
        (("group2-0", "group2-1", "group2-2"), 1000, False),
        (("group3-0", "group3-1"), 1000, False),
    ],
)
def test_a_card_in_use_keeps_its_mig_geometry(held, memory, fits):
    ledger, pod = devices(V15, MIG, on(*held)), build.pod("p", **vgpu(1, memory))
    assert (not reason(ledger, pod), ledger.demand(typed(pod)).undecidable) == (fits, "")


def test_a_share_is_charged_its_whole_instance_also_in_an_anonymized_snapshot():
    for anonymized in False, True:
        ledger = devices(V15, MIG, anonymized=anonymized)
        (node,) = ledger._rules.shared_nodes
        assert ledger.tally(typed(build.pod("p", **vgpu(1, 10241))), [node], 9)[0] == 2


def test_instances_in_use_with_no_geometry_at_hand_make_it_unknown():
    demand = devices(V15, MIG[0], stacks.device_config(), on("group1-0")).demand(typed(asking()))
    assert "MIG geometries" in demand.undecidable


def case(offline, name, *command):
    return offline(*command, "--from", str(CASES / name / "cluster.json.gz"))


@pytest.mark.parametrize(
    ("name", "verdict", "said", "fix"),
    [
        ("ascend-vnpu", "unknown", "", ""),
        ("vgpu-v1.12-percentage", "starting", "", ""),
        ("mig-model-without-geometry", "stuck", "no MIG geometry for", "remove the annotation volcano.sh/vgpu-mode"),
        ("old-vgpu-register", "stuck", "older than Volcano v1.12", "Upgrade volcano-vgpu-device-plugin on n1"),
        ("unequal-cards", "stuck", "The cards differ in size", f"Request 23000 {MEMORY}"),
        ("percentage-fix-changes-unit", "stuck", f"No node offers {PERCENT}", f"Request 12000 {MEMORY}"),
    ],
)
def test_reported_clusters(offline, name, verdict, said, fix):
    (listed,) = case(offline, name, "diagnose", "pending", "-A", "-o", "json").json["items"]
    (item,) = case(offline, name, "diagnose", "pending", listed["target"], "-n", "ml", "-o", "json").json["items"]
    assert (item["verdict"], bool(item["fixes"])) == (verdict, bool(fix))
    if fix:
        assert said in item["causes"][0]["message"]
        assert fix in item["fixes"][0]["summary"]


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("koordinator-gpu", [(8, 0)]),
        ("dra-taint-rule", [(1, 0)]),
        ("old-vgpu-register-cards", [(1, None)]),
        ("vendors", [(1, 0), (8, 4), *[(None, None)] * 3, (8, 4), *[(None, None)] * 4]),
    ],
)
def test_reported_nodes(offline, name, counts):
    items = case(offline, name, "gpu", "nodes", "-o", "json").json["items"]
    assert [(item["cards"], item["usableCards"]) for item in items] == counts


def test_a_queue_says_what_its_pods_have_on_all_their_cards(offline):
    said = " ".join(case(offline, "vgpu-memory-per-card", "queue", "describe", "cards").stdout.split())
    assert f"Its pods have 7500 {MEMORY}, above the capability of 6000" in said


def test_a_capability_on_skipped_memory_limits_nothing(offline, saved):
    queue = build.queue("q", capability={MEMORY: 1})
    volcano = build.volcano(stacks.deviceshare(), version="v1.12.2")
    file = saved(volcano, queue, vgpu_node("n"), build.gang("g", queue="q", **vgpu(1, 8000)))
    assert offline("diagnose", "pending", "g", "--from", file, "-o", "json").json["items"][0]["verdict"] == "starting"
    assert f"ignores {MEMORY}" in offline("queue", "describe", "q", "--from", file).stdout


def test_a_request_in_hamis_words_is_converted_to_blocks(offline, saved):
    gang = build.gang("g", gpus=1, extra={"nvidia.com/gpumem": 3005})
    config = stacks.device_config(gpuMemoryFactor=10)
    file = saved(build.volcano(stacks.deviceshare()), vgpu_node("n", memory=1600), config, gang)
    (item,) = offline("diagnose", "pending", "g", "--from", file, "-o", "json").json["items"]
    assert item["fixes"][0]["summary"].startswith(f"Request 1 {NUMBER} and 301 {MEMORY}, not")


def test_no_fix_shrinks_a_share_to_scraps():
    ledger = devices(V15, vgpu_node("n", 1), build.pod("x", node="n", **vgpu_held("n", 15000)))
    assert list(ledger.smaller(typed(build.pod("p", **vgpu(1, 2000))), ["n"], 1)) == [{MEMORY: 1000_000}]
    assert not list(ledger.smaller(typed(build.pod("p", **vgpu(1, 12000))), ["n"], 1))


@pytest.mark.parametrize(("version", "verdict"), [("v1.12.2", "stuck"), ("v1.12.3", "starting")])
def test_some_releases_charge_a_gangs_new_shares_twice(offline, saved, version, verdict):
    volcano = build.volcano(stacks.deviceshare(), version=version)
    file = saved(volcano, vgpu_node("n", 1), build.gang("g", 2, **vgpu(1, 8000)))
    (item,) = offline("diagnose", "pending", "g", "--from", file, "-o", "json").json["items"]
    assert item["verdict"] == verdict
    assert all("charges twice" in cause["message"] for cause in item["causes"])


def test_the_plugins_flag_overrides_the_memory_factor_and_is_all_that_a_snapshot_keeps(offline, saved):
    container = {"name": "plugin", "args": ["--token=hush", "--gpu-memory-factor", "10"]}
    plugin = build.obj(
        "DaemonSet", "plugin", apiVersion="apps/v1", spec={"template": {"spec": {"containers": [container]}}}
    )
    file = saved(vgpu_node("n", 1, memory=1536), plugin, stacks.device_config(gpuMemoryFactor=1))
    assert offline("gpu", "cards", "--from", file, "-o", "json").json["items"][0]["memoryBytes"] == 15 * stacks.GIB
    snapshot = anonymizing.anonymized(stripping.stripped(stacks.snapshot(plugin)), "ml")[0]
    assert [each.gpu_memory_factor for each in snapshot.all(DAEMON_SET)] == [10]
    assert "hush" not in repr(typed(plugin))

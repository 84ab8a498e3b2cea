"""The ledger that the scheduler model asks about cards and claims."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.gpu import stacks
from tests.gpu.stacks import claim, claiming, hami_node, hami_pod, request, template, typed, vgpu, vgpu_held, vgpu_node
from tests.support import build
from vcctl.objects.integrations import device_settings
from vcctl.objects.kubernetes.pods import POD
from vcctl.scheduler.api.devices.state import Devices

VGPU = {"deviceshare.VGPUEnable": True}
DRA_KINDS = ("Pod", "ResourceClaim", "ResourceClaimTemplate", "DeviceClass", "ResourceSlice")


def ledger(*objects, plugin=VGPU):
    return Devices(stacks.snapshot(*objects, empty=DRA_KINDS), plugin)


def reason(devices, pod, node="n"):
    refusal = devices.refusal(devices.demand(typed(pod)), node)
    return refusal and refusal[1]


def marked(key, value, **asks):
    return hami_pod("p", memory=1000, annotations={f"nvidia.com/{key}": value}, **asks)


ONE, BUSY = hami_node("n", 1), hami_pod("x", memory=1000, cores=60, node="n")
CASES = {
    "slots are not cards": ([ONE], hami_pod("p", count=2), "needs 2 distinct cards and the node has 1"),
    "slots are not memory": (
        [ONE, hami_pod("x", memory=16000, node="n")],
        hami_pod("p", memory=3000),
        "9 slots are free but the card's memory is not: needs 3000Mi on one card, 0 left",
    ),
    "memory does not add up over cards": (
        [hami_node("n"), hami_pod("x", memory=10000, node="n", on=(0, 1))],
        hami_pod("p", memory=8192),
        "18 slots are free but the cards' memory is not: needs 8Gi on one card, 6000Mi left",
    ),
    "more than any card": ([ONE], hami_pod("p", memory=16001), "needs 16001Mi on one card and the largest has 16000Mi"),
    "an exact fit": ([ONE, BUSY], hami_pod("p", memory=15000, cores=40), None),
    "cores": ([ONE, BUSY], hami_pod("p", memory=1, cores=41), "cores are not: needs 41%, 40% left"),
    "no cores asked, none left": (
        [ONE, hami_pod("x", memory=1, cores=100, node="n")],
        hami_pod("p", memory=1),
        "cores",
    ),
    "all cores need an empty card": (
        [ONE, hami_pod("x", memory=1, node="n")],
        hami_pod("p", memory=1, cores=100),
        "wants a card to itself",
    ),
    "a bare request is a whole card": ([ONE, BUSY], hami_pod("p"), "needs 16000Mi"),
    "HAMi prefers the amount to the percentage": ([ONE, BUSY], hami_pod("p", memory=10, percent=99), None),
    "a percentage": ([ONE, BUSY], hami_pod("p", percent=95), "needs 15200Mi"),
    "HAMi's factor": (
        [ONE, stacks.device_config("hami-scheduler-device", memoryFactor=10)],
        hami_pod("p", memory=2000),
        "20000Mi",
    ),
    "out of slots": ([hami_node("n", 1, slots=1), BUSY], hami_pod("p", memory=1), "1 out of slots"),
    "unhealthy": ([hami_node("n", health=[True, False])], hami_pod("p", count=2), "1 of 2 would do: 1 unhealthy"),
    "a type is a substring": ([hami_node("n", model="NVIDIA A100")], marked("use-gputype", "v100, a10"), None),
    "an excluded type": ([ONE], marked("nouse-gputype", "t4"), "type that the pod excludes"),
    "a UUID": ([ONE], marked("use-gpuuuid", "GPU-other"), "excluded by UUID"),
    "NUMA": ([hami_node("n", numa=[0, 1])], marked("numa-bind", "true", count=2), "on one NUMA node"),
    "Volcano ignores health": ([vgpu_node("n", health="false")], build.pod("p", **vgpu(2)), None),
    "Volcano lets an old plugin's node pass": ([vgpu_node("n", 1, mode="")], build.pod("p", **vgpu(2)), None),
    "vGPU memory is in blocks": (
        [vgpu_node("n", memory=2048), stacks.device_config(gpuMemoryFactor=10)],
        build.pod("p", **vgpu(1, 3072)),
        "needs 30Gi on one card and the largest has 20Gi",
    ),
}


@pytest.mark.parametrize(("objects", "pod", "expected"), CASES.values(), ids=list(CASES))
def test_a_pod_on_a_node(objects, pod, expected):
    found = reason(ledger(objects), pod)
    assert found is None if expected is None else expected in found


def test_gpu_share_by_memory_and_by_number():
    objects = (
        stacks.share_node("n"),
        stacks.share_pod("x", memory=9000, node="n"),
        stacks.share_pod("y", memory=8000, node="n", on="1"),
    )
    by_memory = ledger(objects, plugin={"deviceshare.GPUSharingEnable": True})
    assert reason(by_memory, stacks.share_pod("p", memory=8000)) is None
    assert reason(by_memory, stacks.share_pod("p", memory=8001)) == "needs 8001Mi on one card, 8000Mi left"
    by_number = ledger(objects[:2], plugin={"deviceshare.GPUNumberEnable": True})
    assert reason(by_number, stacks.share_pod("p", number=1)) is None
    assert "1 of 2 would do" in reason(by_number, stacks.share_pod("p", number=2))


def test_an_ordinary_cluster_needs_nothing_more():
    snapshot = stacks.snapshot(build.volcano(), build.nodes(2), build.gang("g"))
    assert device_settings.wants(snapshot) == []
    assert Devices(snapshot, None).demand(snapshot.all(POD)[0]) is None
    assert ledger(vgpu_node("n"), plugin=None).demand(typed(build.pod("p", **vgpu()))) is None


def test_the_scheduler_configuration_can_move_the_device_config():
    config = stacks.deviceshare(KnownGeometriesCMName="cards", KnownGeometriesCMNamespace="gpu")
    [want] = device_settings.wants(stacks.snapshot(build.volcano(config), vgpu_node("n")))
    assert (want.namespace, want.name) == ("gpu", "cards")


def test_only_hamis_scheduler_skips_card_memory_in_node_fit():
    devices = ledger(ONE)
    assert "nvidia.com/gpumem" in devices.ignored(typed(hami_pod("p", memory=1)))
    assert not devices.ignored(typed(hami_pod("p", memory=1, schedulerName="volcano")))


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(1, 9000), st.integers(0, 100)), max_size=12), st.booleans())
def test_cards_are_never_overfilled_and_giving_back_undoes_taking(asks, hami):
    empty = ledger(hami_node("n", 3, slots=3) if hami else vgpu_node("n", 3, slots=3))
    devices, taken = empty.copy(), []

    def make(name, count, memory, cores):
        return (
            hami_pod(name, count=count, memory=memory, cores=cores)
            if hami
            else build.pod(name, **vgpu(count, memory, cores))
        )

    for number, ask in enumerate(asks):
        if reason(devices, make(f"p{number}", *ask)) is None:
            taken.append((typed(make(f"p{number}", *ask)), ask))
            devices.take(taken[-1][0], "n")
    for part, whole in ((lambda a: 1, 9), (lambda a: a[1], 48000), (lambda a: a[2], 300)):
        assert sum(ask[0] * part(ask) for _, ask in taken) <= whole
    everything = make("all", 3, 16000, 100)
    assert reason(empty, everything) is None
    for pod, _ in taken:
        assert reason(devices, everything)
        devices.give_back(pod, "n")
    assert reason(devices, everything) is None


def test_a_bound_pod_that_is_put_back_gets_its_own_card():
    held = build.pod("x", node="n", **vgpu_held("n", 16000))
    devices = ledger(vgpu_node("n", models=("NVIDIA-A10", "NVIDIA-T4")), held)
    wants_a10 = build.pod("p", annotations={"nvidia.com/use-gputype": "A10"}, **vgpu())
    devices.give_back(typed(held), "n")
    assert reason(devices, wants_a10) is None
    devices.take(typed(held), "n")
    assert reason(devices, wants_a10)


BASE = [
    build.node("n", gpus=0),
    build.node("m", gpus=0),
    stacks.device_class(),
    stacks.dra_slice("n"),
    stacks.dra_slice("m"),
]


def test_claims_take_free_matching_devices():
    holder = build.pod("x", node="n", **claiming("held"))
    devices = ledger(BASE, template("two", request(2)), claim("held", node="n", users=["x"]), holder)
    pod = build.pod("p", **claiming(template="two"))
    assert devices.demand(typed(pod)) == devices.demand(typed(build.pod("q", **claiming(template="two"))))
    assert reason(devices, pod) == "needs 2 devices of class gpu.nvidia.com and 1 of 2 is free"
    devices.give_back(typed(holder), "n")
    assert reason(devices, pod) is None
    devices.take(typed(pod), "n")
    assert "0 of 2" in reason(devices, pod)


def test_a_shared_claim_ties_its_pods_to_one_node_until_the_last_leaves():
    devices = ledger(BASE, claim("ours", count=2))
    first, second = (build.pod(name, **claiming("ours")) for name in "pq")
    devices.take(typed(first), "n")
    assert (reason(devices, second), reason(devices, second, "m")) == (
        None,
        "claim ours already has its devices on another node",
    )
    devices.take(typed(second), "n")
    devices.give_back(typed(first), "n")
    assert reason(devices, first, "m")
    devices.give_back(typed(second), "n")
    assert reason(devices, first, "m") is None


def test_a_picky_request_is_not_starved_by_an_easy_one():
    big = "device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('40Gi')) >= 0"
    mixed = stacks.dra_slice("n", [stacks.device("n", 0), stacks.device("n", 1, memory="16Gi")])
    templates = template("ok", request(), request(1, big, "b")), template("no", request(1, big), request(1, big, "b"))
    devices = ledger(BASE[:3], mixed, templates)
    assert reason(devices, build.pod("p", **claiming(template="ok"))) is None
    assert "2 distinct devices" in reason(devices, build.pod("p", **claiming(template="no")))


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        (claiming("gone"), "ResourceClaim 'gone' does not exist"),
        (claiming(template="gone"), "ResourceClaimTemplate 'gone' does not exist"),
        (claiming(template="t"), "DeviceClass 'typo' does not exist"),
    ],
)
def test_a_missing_object_is_a_fault(asked, said):
    devices = ledger(BASE, template("t", request(deviceClassName="typo")))
    assert devices.fault(typed(build.pod("p", **asked))) == ("dra-claim-unsatisfied", said)


@pytest.mark.parametrize(
    ("objects", "asked", "why"),
    [
        ([BASE, template("t", request(1, "device.driver == 'a' || true"))], claiming(template="t"), "selector"),
        ([BASE, template("t", request(allocationMode="All"))], claiming(template="t"), "all devices"),
        ([BASE, template("t", {"name": "r", "firstAvailable": [{}]})], claiming(template="t"), "firstAvailable"),
        ([vgpu_node("n", mode="mig")], vgpu(), "MIG"),
        ([hami_node("n", register="?")], {"schedulerName": "hami-scheduler"}, "unreadable"),
    ],
)
def test_what_is_not_modelled_says_so(objects, asked, why):
    assert why in ledger(objects).demand(typed(build.pod("p", **asked))).undecidable


def test_claims_that_were_not_read_are_not_called_missing():
    devices = Devices(stacks.snapshot(BASE), None)
    pod = typed(build.pod("p", **claiming("c")))
    assert devices.fault(pod) is None
    assert "could not be read" in devices.demand(pod).undecidable


def test_a_tally_and_the_largest_request_that_would_fit():
    devices = ledger(vgpu_node("n"), vgpu_node("m", 1), build.pod("x", node="n", **vgpu_held("n", 10000)))
    pod = typed(build.pod("p", **vgpu(1, 9000, 10)))
    count, (_, why) = devices.tally(pod, "nm", 5)
    assert (count, "7000Mi left" in why) == (2, True)
    assert devices.tally(pod, "nm", 2) == (2, None)
    assert list(devices.smaller(pod, "nm", 4)) == [{stacks.MEMORY: 8000 * 1000}]
    assert list(devices.smaller(typed(build.pod("p", **vgpu(3, 100))), "nm", 1)) == [{stacks.NUMBER: 2 * 1000}]


def test_a_refusal_is_remembered_until_the_node_frees_something():
    held = build.pod("x", node="n", **vgpu_held("n", 16000))
    devices, position = ledger(vgpu_node("m", 1), vgpu_node("n", 1), held), {"m": 0, "n": 1}
    demand = devices.demand(typed(build.pod("p", **vgpu())))
    assert list(devices.refusing(demand, position)) == [0, 0]
    assert [bool(devices.refusal(demand, name)) for name in position] == [False, True]
    assert list(devices.refusing(demand, position)) == [0, 1]
    devices.give_back(typed(held), "n")
    assert list(devices.refusing(demand, position)) == [0, 0]

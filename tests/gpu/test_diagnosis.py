"""Diagnosis and preemption on shared cards and DRA devices."""

import pytest

from tests.gpu import stacks
from tests.gpu.stacks import claiming, hami_node, hami_pod, request, template, vgpu, vgpu_held, vgpu_node
from tests.support import build

CARD, CLAIM = "gpu-card-unavailable", "dra-claim-unsatisfied"
VGPU, PLAIN = build.volcano(stacks.deviceshare()), build.volcano()
DRA = [
    PLAIN,
    build.node("n", gpus=0),
    stacks.device_class(),
    stacks.dra_slice("n"),
    template("one"),
    stacks.claim("spare"),
]


def gang(name, size=1, **options):
    return build.gang(name, size, **{"phase": None if "on" in options else "Inqueue"} | options)


def holder(name, memory, card=0, **options):
    return gang(name, on="n", **vgpu_held("n", memory, on=[card]) | options)


CASES = {
    "slots are not cards": (
        [VGPU, vgpu_node("n", 1), gang("g", **vgpu(2, 1000))],
        "stuck",
        CARD,
        "needs 2 distinct cards and the node has 1",
    ),
    "memory does not add up over cards": (
        [VGPU, vgpu_node("n"), holder("a", 10000), holder("b", 10000, 1), gang("g", **vgpu(1, 8000))],
        *("waiting", CARD, "18 slots are free but the cards' memory is not"),
    ),
    "a gang's own pods fill the cards": (
        [VGPU, vgpu_node("n"), gang("g", 3, **vgpu(1, 9000))],
        "stuck",
        CARD,
        "memory",
    ),
    "it fits": ([VGPU, vgpu_node("n"), holder("a", 10000), gang("g", 2, **vgpu(1, 8000))], "starting", None, ""),
    "without the plugin only totals count": (
        [PLAIN, vgpu_node("n", 1), gang("g", **vgpu(2, 1000))],
        "starting",
        None,
        "",
    ),
    "MIG on demand": ([VGPU, vgpu_node("n", mode="mig"), gang("g", **vgpu(1, 1000))], "unknown", None, "MIG"),
    "HAMi, too few cards": (
        [PLAIN, hami_node("n", 1), hami_pod("g", count=2, memory=1)],
        "stuck",
        CARD,
        "needs 2 distinct cards and the node has 1",
    ),
    "HAMi, no memory": (
        [PLAIN, hami_node("n", 1), hami_pod("a", memory=16000, node="n"), hami_pod("g", memory=3000)],
        *("waiting", CARD, "9 slots are free but the card's memory is not"),
    ),
    "a claim fits": ([DRA, gang("g", 2, **claiming(template="one"))], "starting", None, ""),
    "too few devices": ([DRA, gang("g", 3, **claiming(template="one"))], "stuck", CLAIM, "take 2 of its 3 pods"),
    "the devices are held": (
        [
            DRA,
            stacks.claim("c", node="n", on=(0, 1), users=["a-0"]),
            gang("a", on="n", **claiming("c")),
            gang("g", **claiming(template="one")),
        ],
        *("waiting", CLAIM, "0 of 2 are free"),
    ),
    "a missing claim": ([DRA, gang("g", **claiming("typo"))], "stuck", CLAIM, "'typo' does not exist"),
    "a selector beyond the model": (
        [DRA, template("t", request(1, "device.driver.matches('gpu')")), gang("g", **claiming(template="t"))],
        *("unknown", None, "selector"),
    ),
}


@pytest.mark.parametrize(("objects", "verdict", "code", "said"), CASES.values(), ids=list(CASES))
def test_the_verdict_and_cause(offline, saved, objects, verdict, code, said):
    result = offline("diagnose", "pending", "g", "--from", saved(objects), "-o", "json", code=0)
    [item] = result.json["items"]
    assert (item["verdict"], [cause["code"] for cause in item["causes"]]) == (verdict, [code] if code else [])
    assert said in result.stdout


def contested():
    """Evicting the newest frees the wrong card: only `b` leaves 12000 on one."""
    low = {"priorityClassName": "low", "priority": 1}
    return [
        VGPU,
        [build.priority_class(name, value) for name, value in (("low", 1), ("high", 9))],
        vgpu_node("n"),
        holder("a", 6000, hours=1, **low),
        holder("keep", 8000, hours=9, priorityClassName="high", priority=9),
        holder("b", 9000, 1, hours=5, **low),
        holder("c", 3000, 1, hours=2, **low),
        gang("g", priorityClassName="high", priority=9, **vgpu(1, 12000)),
    ]


def test_preempt_frees_one_card_and_not_scraps_of_two(offline, saved):
    plan = offline.json("preempt", "g", "--dry-run", "--force", "--from", saved(contested()))
    assert [victim["target"] for victim in plan["victims"]] == ["podgroup/b"]


def test_the_cards_are_named_even_when_the_nodes_totals_are_short_too(offline, saved):
    [item] = offline.json("diagnose", "pending", "g", "--from", saved(contested()))["items"]
    assert [cause["code"] for cause in item["causes"]][-2:] == ["insufficient-free-resources", CARD]

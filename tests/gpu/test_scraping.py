"""Exporters, through a real API server's pod proxy."""

import pytest

from tests.gpu import stacks
from tests.gpu.stacks import GIB, MIB, dcgm, monitor
from tests.support import build
from tests.support.cluster import rule
from tests.support.netns import ADDRESSES

pytestmark = pytest.mark.netns


@pytest.fixture
def exporters():
    with stacks.Exporters() as running:
        yield running


def test_each_exporter_is_found_and_a_snapshot_keeps_what_it_said(vcctl, cluster, exporters):
    heat = dcgm("h", 0, GPU_UTIL=35, GPU_TEMP=71, pod="someone-else")
    cluster.create(
        build.node("d", gpus=1),
        stacks.hami_node("h", 1),
        stacks.vgpu_node("v", 1),
        build.gang("a", queue="research", on="d"),
        stacks.hami_pod("b", memory=4000, cores=50, node="h"),
        build.pod("c", node="v", **stacks.vgpu_held("v", 2000)),
        exporters.pod("d", ADDRESSES[0], dcgm("d", 0, pod="a-0", GPU_UTIL=97, FB_USED=30000)),
        exporters.pod("h", ADDRESSES[1], monitor("h", 0, "b", used=GIB, busy=35), kind="hami"),
        exporters.pod("h", ADDRESSES[1], heat),
        exporters.pod("v", ADDRESSES[2], monitor("v", 0, "c", used=MIB, busy=0, kernel=900, old=True), kind="volcano"),
    )
    pods = vcctl.json("gpu", "pods")
    assert [(p["pod"], p["queue"], p["memoryUsedBytes"], p["utilizationPercent"]) for p in pods["items"]] == [
        ("a-0", "research", 30000 * MIB, 97),
        ("b", None, GIB, 35),
        ("c", None, MIB, 0),
    ]
    assert pods["warnings"] == []
    cards = vcctl.json("gpu", "cards")
    assert [card["temperatureCelsius"] for card in cards["items"]] == [40, 71, None]
    assert {path for _, path in exporters.scrapes} == {"/metrics"}
    vcctl("snapshot", "saved.json.gz", code=0)
    exporters.scrapes.clear()
    assert vcctl.json("gpu", "pods", "--from", "saved.json.gz") == pods
    assert vcctl.json("gpu", "cards", "--from", "saved.json.gz") == cards
    vcctl("gpu", "cards", "--no-usage", code=0)
    vcctl("gpu", "cards", "d", code=0)
    assert exporters.scrapes == [("d", "/metrics")]


def test_failing_exporters_are_null_with_one_warning(vcctl, cluster, exporters):
    faults = {
        "down": {"text": None},
        "empty": {"text": b"\xff<html>"},
        "fine": {"text": dcgm("fine", 0, GPU_UTIL=12)},
        "hangs": {"text": "", "delay": 600},
        "huge": {"text": "#" * (9 << 20)},
        "locked": {"text": "who are you?", "code": 401},
        "refuses": {"text": "no", "code": 403},
    }
    for address, (name, fault) in zip(ADDRESSES, faults.items(), strict=False):
        cluster.create(build.node(name, gpus=1), exporters.pod(name, address, **fault))
    found = vcctl.json("gpu", "cards", "--scrape-timeout", "2s")
    assert [card["utilizationPercent"] for card in found["items"]] == [None, None, 12, None, None, None, None]
    assert found["warnings"] == [
        "No readings from 6 of 7 GPU exporters: the API server cannot reach it (down); its reply names no card (empty);"
        " no answer in 2s (hangs); its reply is over 8 MiB (huge); it answered 401 (locked); it answered 403 (refuses)."
    ]


def test_allocation_shows_without_the_right_to_proxy(vcctl, cluster, exporters):
    cluster.create(
        stacks.hami_node("n", 1),
        stacks.hami_pod("p", memory=4000, node="n"),
        exporters.pod("n", ADDRESSES[0], monitor("n", 0, "p", used=GIB, busy=5), kind="hami"),
    )
    viewer = cluster.user("viewer", [rule("list", "pods nodes")])
    found = vcctl.json("gpu", "pods", kubeconfig=viewer)
    assert [(p["memoryAllocatedBytes"], p["memoryUsedBytes"]) for p in found["items"]] == [(4000 * MIB, None)]
    assert found["warnings"] == ["No readings from 1 of 1 GPU exporter: you may not get pods/proxy in monitoring (n)."]
    cluster.user("viewer", [rule("get", "pods/proxy")], namespace="monitoring")
    assert vcctl.json("gpu", "pods", kubeconfig=viewer)["items"][0]["memoryUsedBytes"] == GIB


def test_a_firewall_is_not_waited_out_for_every_node(vcctl, cluster, exporters):
    pods = [exporters.pod(f"gpu-{i}", ADDRESSES[0], None if i else "", delay=600) for i in range(150)]
    cluster.create_all(build.nodes(150), pods)
    found = vcctl.json("gpu", "nodes", "--scrape-timeout", "1s")
    assert found["total"]["usableCards"] == 1200
    assert "150 of 150" in found["warnings"][0]
    assert "not tried" in found["warnings"][0]
    assert len(exporters.scrapes) < 100

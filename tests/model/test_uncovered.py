"""Known releases that place a gang in a way that the model does not follow."""

import pytest

from tests.gpu import stacks
from tests.model.scenes import snapshot_of
from tests.model.test_rules import findings
from tests.support import build

DRA_ON = {"predicates": {"arguments": {"predicate.DynamicResourceAllocationEnable": True}}}


@pytest.mark.parametrize(
    ("version", "settings", "verdict"),
    [
        ("v1.11.2", DRA_ON, "unknown"),
        ("v1.12.2", {}, "unknown"),
        ("v1.12.2", DRA_ON, "starting"),
        ("v1.14.4", {}, "unknown"),
        ("v1.15.1", {}, "starting"),
    ],
)
def test_claims_need_a_switch_before_v1_15(version, settings, verdict):
    devices = [stacks.device_class(), stacks.dra_slice("a"), stacks.template("one", stacks.request())]
    installed = build.volcano(build.scheduler_config(**settings), version=version)
    gangs = build.gang("claims", **stacks.claiming(template="one")), build.gang("plain", gpus=0)
    found = findings(snapshot_of(installed, build.node("a", gpus=0), devices, *gangs))
    assert (found["claims"].verdict, found["plain"].verdict) == (verdict, "starting")
    assert ("DynamicResourceAllocationEnable" in str(found["claims"].notes)) == (verdict == "unknown")


@pytest.mark.parametrize(("version", "verdict"), [("v1.14.0", "unknown"), ("v1.14.1", "starting")])
def test_sub_groups_without_a_hard_topology(version, verdict):
    policy = [{"name": "pair", "subGroupSize": 2, "labelSelector": {"matchLabels": {"app": "g"}}}]
    gang = build.gang("g", 2, group={"subGroupPolicy": policy})
    assert findings(snapshot_of(build.volcano(version=version), build.node("a"), gang))["g"].verdict == verdict

"""What differs between Volcano's releases."""

from pathlib import Path

import pytest

from tests.faults.running import call
from tests.model.by_release import FLAT, HISTORIES, OVERDRAWN, shared
from tests.model.scenes import TREE, config, snapshot_of
from tests.model.test_rules import findings, settled
from tests.support import build
from tests.support.build import amounts, gang, nodes, queue
from vcctl.scheduler import releases

CASES = Path(__file__).parents[1] / "diagnosis/cases"
TAGS = ["v1.9.0", "v1.10.2", "v1.11.2", "v1.12.2", "v1.13.0", "v1.13.2", "v1.14.4", "v1.15.1"]


@pytest.mark.parametrize("title", HISTORIES)
def test_history(title):
    history = HISTORIES[title]
    expected = {tag: history.under(tag) for tag in TAGS if history.under(tag)}
    if not history.has_cause:
        expected = {tag: verdict.replace("stuck", "unknown") for tag, verdict in expected.items()}
    snapshots = {tag: snapshot_of(build.volcano(history.config, version=tag), history.objects) for tag in expected}
    assert {tag: findings(snapshot)["new"].verdict for tag, snapshot in snapshots.items()} == expected


def test_a_backport_does_not_reach_the_next_series():
    asked = [(1, 13, 9), (1, 14, 2), (1, 14, 3), (1, 15, 0), (1, 15, 1)]
    assert [releases.has(each, "reserves-devices-in-full") for each in asked] == [False, False, True, False, True]


def test_a_capability_above_the_cluster_is_named_and_lowered():
    path = CASES / "child-cap-above-cluster/cluster.json.gz"
    (item,) = call("diagnose pending job/other -n ml -o json --from", path).json["items"]
    message = "No queue is scheduled, because queue qa has a capability of 32 GPUs, and the cluster has 31."
    assert (item["verdict"], item["causes"][0]["message"]) == ("stuck", message)
    assert (item["fixes"][0]["summary"], item["fixes"][0]["verified"]) == (
        "Set capability of queue qa to 31 GPUs",
        True,
    )
    assert message in " ".join(call("diagnose cluster --from", path).stdout.split())


def test_capacity_has_a_say_beside_proportion():
    path = CASES / "both-share-plugins/cluster.json.gz"
    (item,) = call("diagnose pending job/owed -n ml -o json --from", path).json["items"]
    assert (item["verdict"], item["causes"][0]["code"]) == ("waiting", "ancestor-queue-full")


@pytest.mark.parametrize(("version", "codes"), [("v1.11.2", ["guarantees-crash-scheduler"]), ("v1.12.0", [])])
def test_guarantees_crash_an_old_scheduler(version, codes):
    found = findings(snapshot_of(build.volcano(config(), version=version), OVERDRAWN))["new"]
    assert [cause.code for cause in found.causes] == codes


def test_an_old_reclaim_is_explained_by_the_resource_without_a_share():
    history = HISTORIES["reclaim needs a share of every resource"]
    found = findings(snapshot_of(build.volcano(history.config, version="v1.12.2"), history.objects))["new"]
    assert "Queue b deserves no cpu. Before v1.13.1" in str(found.no_eviction[0].message)


def test_hidden_nodes_prove_no_fault_in_the_tree():
    objects = build.volcano(config(**TREE), version="v1.12.2"), queue("a", capability=amounts(4), deserved=amounts(4))
    assert not settled(objects, gang("new", queue="a")).queues.is_broken


@pytest.mark.parametrize(("version", "evicted"), [("v1.13.2", 2), ("v1.14.4", 1)])
def test_reclaim_once_freed_the_whole_request(version, evicted):
    work = [gang("old", 3, minimum=1, gpus=2, on="gpu-0", queue="a"), gang("new", gpus=4, queue="b")]
    objects = build.volcano(config("reclaim", **FLAT), version=version), nodes(1), shared("a", 2), shared("b", 6), work
    assert len(settled(objects).evicted) == evicted

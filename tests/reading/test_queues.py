import copy

import pytest

from tests.support import build, crds
from tests.support.cluster import rule

UPSTREAM = ["Name", "Weight", "State", "Parent", "Inqueue", "Pending", "Running", "Unknown", "Completed"]
NONE = dict.fromkeys(("pending", "inqueue", "running", "unknown", "completed"), 0)


def by_name(reply):
    return {item["name"]: item for item in reply["items"]}


@pytest.fixture
def busy(cluster):
    stale = build.queue("nlp", parent="research", weight=2, capability=build.amounts(16), allocated=build.amounts(12))
    stale["status"]["running"] = 99
    phases = ["Pending", "Pending", "Inqueue", "Running", "Running", "Running", "Unknown", "Completed"]
    cluster.create(build.volcano(), build.queue("research", allocated=build.amounts(12)), stale)
    cluster.create(
        build.podgroup(f"g{n}", queue="nlp", phase=p, namespace=("ml", "cv")[n % 2]) for n, p in enumerate(phases)
    )


def test_podgroups_are_counted_for_their_own_queue_and_stale_counters_are_ignored(busy, vcctl):
    result = vcctl("queue", "list", code=0)
    assert result.rows == [
        [*UPSTREAM, "GPUs"],
        ["default", "1", "Open", "root", "0", "0", "0", "0", "0", "0"],
        ["nlp", "2", "Open", "research", "1", "2", "3", "1", "1", "12/16"],
        ["research", "1", "Open", "root", "0", "0", "0", "0", "0", "12"],
        ["root", "1", "Open", "<none>", "0", "0", "0", "0", "0", "0"],
    ]
    assert result.stderr == ""


def test_get_takes_the_name_either_way_and_suggests_the_nearest(busy, vcctl):
    (nlp,) = vcctl.json("queue", "get", "-n", "nlp")["items"]
    assert nlp["podGroups"] == {"pending": 2, "inqueue": 1, "running": 3, "unknown": 1, "completed": 1}
    assert (nlp["allocated"], nlp["capability"]) == ({build.GPU: 12}, {build.GPU: 16})
    assert vcctl.json("queue", "get", "nlp") == {"items": [nlp], "orphans": [], "warnings": []}
    assert "Did you mean 'research'?" in vcctl("queue", "get", "reserch", code=1).stderr
    assert "name is missing" in vcctl("queue", "get", code=2).stderr


def test_odd_podgroups_are_reported_and_never_dropped(cluster, vcctl):
    leaving = build.podgroup("leaving", phase="Running")
    leaving["metadata"]["finalizers"] = ["example.com/keep"]
    cluster.create(
        build.volcano(),
        build.podgroup("unseen", phase=None),
        build.podgroup("strange", phase="Paused"),
        build.podgroup("unqueued", queue=""),
        build.podgroup("orphan", queue="gone"),
        leaving,
    )
    cluster.delete("PodGroup", "leaving")
    reply = vcctl.json("queue", "list")
    default = by_name(reply)["default"]
    assert (default["podGroups"], default["otherPodGroups"]) == (NONE | {"pending": 1, "running": 1}, 2)
    assert reply["orphans"] == [{"queue": "gone", "podGroups": NONE | {"pending": 1}, "otherPodGroups": 0}]
    assert reply["warnings"] == [
        "1 podgroup names queue 'gone', which does not exist.",
        "2 podgroups are in no column, having no phase yet or one that is not Volcano's.",
        "1 podgroup names no queue and is counted in 'default'.",
    ]


def test_counting_asks_for_a_table_and_manages_without_its_columns(busy, cluster, proxy, vcctl):
    counted = vcctl.json("queue", "list")
    assert len(proxy.seen("/podgroups")) == 1
    groups, bare = cluster.dump("PodGroup"), copy.deepcopy(crds.VOLCANO["PodGroup"])
    bare["spec"]["versions"][0]["additionalPrinterColumns"] = []
    cluster.add_crd(bare)
    cluster.create(group | {"metadata": {k: group["metadata"][k] for k in ("name", "namespace")}} for group in groups)
    assert vcctl.json("queue", "list") == counted


def test_a_tenant_gets_what_they_may_see_and_is_told_the_rest(busy, cluster, vcctl):
    assert "forbidden" in vcctl("queue", "list", kubeconfig=cluster.user("nobody"), code=1).stderr

    alice = cluster.user("alice", [rule("get list", "queues")])
    blind = vcctl("queue", "get", "nlp", kubeconfig=alice, code=0)
    assert blind.rows[1][4:] == [*["<unknown>"] * 5, "12/16"]
    assert blind.stderr == "warning: You may not list podgroups.\n"

    alice = cluster.user("alice", [rule("list", "podgroups")], namespace="ml")
    assert vcctl("queue", "get", "nlp", kubeconfig=alice, code=0).rows[1][4:9] == [*["1+"] * 4, "<unknown>"]
    reply = vcctl.json("queue", "list", kubeconfig=alice)
    assert by_name(reply)["nlp"]["podGroups"] is None
    assert by_name(reply)["nlp"]["readablePodGroups"]["running"] == 1
    assert reply["warnings"] == ["You may list podgroups only in namespace 'ml'."]


def test_a_cluster_without_volcano_says_so(cluster, vcctl):
    cluster.remove_crd("Queue", "PodGroup")
    for command in (["queue", "list"], ["queue", "get", "a"], ["podgroup", "list"]):
        assert "Volcano seems not to be installed" in vcctl(*command, code=1).stderr


def test_one_malformed_queue_does_not_hide_the_others(cluster, vcctl):
    cluster.create(build.queue("good"), build.queue("bad", capability={"cpu": "lots"}))
    reply = vcctl.json("queue", "list")
    assert list(by_name(reply)) == ["good"]
    assert "Queue bad is malformed" in reply["warnings"][0]
    assert "'lots' is not a quantity" in vcctl("queue", "get", "bad", code=1).stderr

"""queue describe and tree, diagnose fit and cluster, and status."""

import json

import pytest
import yaml

from tests.diagnosis.scenes import TREE, train
from tests.support import build
from tests.support.build import GPU, amounts, gang, nodes, podgroup, queue
from tests.support.build import scheduler_config as config
from tests.support.cluster import rule


def test_describe_gives_the_accounts_and_the_limit_that_binds(offline, saved):
    work = [
        gang("running", gpus=4, queue="a", on="gpu-0"),
        gang("admitted", gpus=3, queue="a", phase="Inqueue", hours=1),
        gang("older", gpus=8, queue="a", hours=2),
        gang("rival", 2, gpus=8, queue="b"),
    ]
    path = saved(build.volcano(), nodes(3), queue("a", weight=2, capability=amounts(9)), queue("b"), work)
    a, b = offline.json("queue", "describe", "a", "b", "--from", path)["items"]
    assert [a[key][GPU] for key in ("allocated", "reserved", "deserved", "capability", "available")] == [4, 3, 9, 9, 2]
    assert (a["limitedBy"][GPU], b["limitedBy"][GPU], b["available"][GPU]) == ("capability", "share", 15)
    assert [(holder["target"], holder["amount"]) for holder in a["reservedBy"]] == [("podgroup/admitted", 3)]
    assert [waiter["target"] for waiter in a["waiting"]] == ["podgroup/older", "podgroup/admitted"]


def test_describe_says_null_for_what_a_tenant_cannot_know(cluster, vcctl):
    cluster.create(build.volcano(), nodes(1), queue("a", allocated=amounts(4)))
    alice = cluster.user("alice", [rule("get list", "queues podgroups")])
    (item,) = vcctl.json("queue", "describe", "a", kubeconfig=alice)["items"]
    assert [item[key] for key in ("allocated", "reserved", "deserved", "available")] == [{GPU: 4}, None, None, None]


def test_the_tree_sums_upward_and_survives_a_cycle(offline, saved):
    queues = queue("org", capability=amounts(6)), queue("a", parent="org"), queue("b", parent="org")
    cluster = build.volcano(TREE), nodes(1), queues, gang("x", gpus=4, queue="a", on="gpu-0")
    rows = offline("queue", "tree", "--from", saved(cluster), code=0).stdout.splitlines()[1:]
    assert [row[:8].rstrip() for row in rows] == ["root", "  defaul", "  org", "    a", "    b"]
    assert [(row.split()[1], row.split()[5]) for row in rows[2:]] == [("4", "2"), ("4", "2"), ("0", "2")]
    looped = saved(cluster, queue("p", parent="q"), queue("q", parent="p"))
    assert len(offline("queue", "tree", "-o", "name", "--from", looped, code=0).rows) == 7


def test_fit_answers_before_submission_and_creates_nothing(cluster, proxy, vcctl):
    cluster.create(build.volcano(), nodes(1), gang("old", gpus=4, on="gpu-0"))
    for gpus, verdict, code in ((4, "starting", 0), (8, "waiting", 0), (9, "stuck", 3)):
        answer = vcctl.json("diagnose", "fit", "-f", "-", stdin=yaml.safe_dump(train(gpus=gpus)), code=code)
        assert [item["verdict"] for item in answer["items"]] == [verdict]
    assert {request.query["dryRun"] for request in proxy.writes} == {"All"}


def test_fit_takes_a_podgroup_with_pods_or_a_lone_pod(offline, saved, tmp_path):
    path, service = saved(build.volcano(), nodes(1)), {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "s"}}
    (tmp_path / "gang.yaml").write_text(yaml.safe_dump_all([service, *gang("train", 3, gpus=4)]))
    answer = offline.json("diagnose", "fit", "-f", "gang.yaml", "--from", path, code=3)
    assert [(item["target"], item["causes"][0]["code"]) for item in answer["items"]] == [
        ("podgroup/train", "cluster-too-small")
    ]
    lone = offline.json("diagnose", "fit", "-f", "-", "--from", path, stdin=json.dumps(build.pod("solo")))
    assert [(item["target"], item["verdict"]) for item in lone["items"]] == [("pod/solo", "starting")]
    assert (
        "only a Service"
        in offline("diagnose", "fit", "-f", "-", "--from", path, stdin=json.dumps(service), code=1).stderr
    )


MISTAKES = {
    "": [build.volcano()],
    "scheduler-config-invalid": [build.volcano(config("enqueue, alocate"))],
    "switch-misspelt": [build.volcano(config(gang={"enabledPreemptable": False}))],
    "plugin-unknown": [build.volcano(config(add=["binpak"]))],
    "scheduler-down": [build.volcano(scheduler=False)],
    "queue-hierarchy-broken": [build.volcano(TREE), queue("a", parent="gone")],
    "queue-hierarchy-ignored": [build.volcano(), queue("org", capability=amounts(4)), queue("a", parent="org")],
    "guarantees-exceed-cluster": [build.volcano(), queue("a", guarantee=amounts(6)), queue("b", guarantee=amounts(6))],
    "podgroup-leaked": [build.volcano(), podgroup("left", needs=amounts(2), phase="Inqueue")],
    "queue-missing": [build.volcano(), gang("lost", queue="gone")],
    "reclaim-breaks-gangs reclaim-ignores-shares": [build.volcano(config("enqueue, allocate, reclaim"))],
    "preempt-breaks-gangs": [build.volcano(config("enqueue, allocate, preempt"))],
}


@pytest.mark.parametrize("codes", MISTAKES)
def test_diagnose_cluster_finds_each_mistake_and_no_other(codes, offline, saved):
    answer = offline.json("diagnose", "cluster", "--from", saved(nodes(1), MISTAKES[codes]))
    assert [item["code"] for item in answer["items"]] == codes.split()


def test_status_brings_it_together(offline):
    answer = offline.json("status", "--demo")
    assert answer["schedulers"] == [
        {"names": ["volcano"], "version": "v1.15.1", "ready": True, "actions": ["enqueue", "allocate", "backfill"]}
    ]
    assert answer["gpus"] == offline.json("gpu", "nodes", "--demo")["total"]
    assert sum(each["gangs"] for each in answer["pending"]) == len(
        offline.json("diagnose", "pending", "-A", "--demo")["items"]
    )
    assert max(map(len, offline.tty("status", "--demo", columns=80).plain.replace("...", "\n").splitlines())) <= 80

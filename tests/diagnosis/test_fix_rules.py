"""What a fix may be, and in which order fixes come."""

from pathlib import Path

import pytest

from tests.diagnosis.scenes import train
from tests.model.chance import Draw
from tests.model.scenes import snapshot_of
from tests.support import build
from tests.support.build import GPU, amounts, gang, node, nodes, obj, queue
from vcctl.analysis.diagnosis import pending
from vcctl.analysis.diagnosis.scope import Scope
from vcctl.analysis.fixes import paths, policy, search
from vcctl.objects import decoding, ownership
from vcctl.objects.kubernetes.core import LIMIT_RANGE
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.sources import reading
from vcctl.sources.files import loading

CASES = Path(__file__).parent / "cases"
H100 = {"labels": {"gpu": "h100"}}


def examined(*objects):
    return finding_of(snapshot_of(*objects))


def finding_of(snapshot, target="train", namespace="default"):
    (finding,) = search.diagnose(snapshot, Scope.of(ownership.resolve(snapshot, target, namespace))).items
    return finding


def fixes(*objects, config=None, **options):
    return examined(build.volcano(config, **options), *objects).fixes


def summaries(*objects, **options):
    return [fix.summary for fix in fixes(*objects, **options)]


def recorded(name, target, namespace="ml"):
    source = loading.load([str(CASES / name / "cluster.json.gz")])
    return finding_of(reading.read_cluster(source, namespace), target, namespace)


def full(count=2, **options):
    return [nodes(count, **options), *(gang(f"old-{i}", gpus=8, on=f"gpu-{i}", hours=1) for i in range(count))]


def test_for_a_typo_on_a_full_cluster_the_fix_is_the_typo():
    (fix,) = fixes(full(**H100), train(gpus=8, nodeSelector={"gpu": "H100"}))
    assert (fix.summary, fix.outcome, fix.verified) == ("Select gpu=h100; it then waits its turn", "waiting", False)


def test_another_model_is_no_typo():
    (fix,) = fixes(nodes(1, **H100), train(nodeSelector={"gpu": "h200"}))
    assert (fix.summary, fix.notes) == ("Select gpu=h100", ["Check that it can run there."])


def test_a_job_that_only_waits_gets_reserve_then_defrag_then_preempt():
    classes = build.priority_class("low", 1), build.priority_class("high", 9)
    olds = [build.job(f"old-{i}", gpus=4, phase="Running", priorityClassName="low") for i in range(2)]
    running = [build.job_members(old, on=f"gpu-{i}", hours=i + 1) for i, old in enumerate(olds)]
    found = fixes(nodes(2), classes, olds, running, gang("train", gpus=8, priorityClassName="high"))
    assert [str(fix.commands[0]) for fix in found[:3]] == [
        f"vcctl {verb} podgroup/train -n default" for verb in ("reserve", "defrag", "preempt")
    ]
    assert found[1].summary == "Move job/old-0 to other nodes, losing 4.0 GPU-hours"


def test_a_change_of_policy_comes_last_and_says_whom_it_delays_and_how_to_undo_it(offline, saved):
    waiting = gang("train", 3, gpus=4, queue="a"), gang("other", 3, gpus=4, queue="b")
    screen = offline(
        "diagnose", "pending", "train", "--from", saved(build.volcano(), nodes(2), queue("a"), queue("b"), waiting)
    ).stdout
    patch = """kubectl patch queues.scheduling.volcano.sh a --type merge -p '{"spec":{"weight":%d}}'"""
    assert [line.strip() for line in screen.splitlines()[-6:]] == [
        "1. Add 1 node like gpu-0",
        "2. Raise the weight of queue a to 3",
        "This change is lasting, and can delay the jobs of queue b.",
        patch % 3,
        "To undo it:",
        patch % 1,
    ]


def test_a_setting_is_undone_to_what_volcano_takes_without_it():
    fix = recorded("empty-preempt-fix", "job/j45356", "nlp").fixes
    assert fix[0].summary == "Suspend job/typo, which requests 16 GPUs and cannot run"
    assert list(map(str, fix[-1].undo)) == ["vcctl scheduler set overcommit-factor=1.2 --was overcommit-factor=1.21"]


def test_a_limit_is_undone_from_the_child_up():
    tree = queue("org", capability=amounts(4)), queue("a", parent="org", capability=amounts(4))
    fix = fixes(nodes(1), tree, train(6, "a"))[0]
    assert [str(line).split()[3] for line in (*fix.commands, *fix.undo)] == ["org", "a", "a", "org"]


def with_condition(made, kind):
    made["status"]["conditions"].append({"type": kind, "status": "True"})
    return made


def with_gpus(made, allocatable):
    made["status"]["allocatable"][GPU] = str(allocatable)
    return made


@pytest.mark.parametrize(
    "cordoned",
    [
        with_condition(node("b", unschedulable=True), "GPUXidError"),
        with_gpus(node("b", gpus=9, unschedulable=True), 8),
        node("b", unschedulable=True, annotations={"vcctl.volcano.sh/hold": "{}"}, ready=False),
        node("b", unschedulable=True, taints=[{"key": "ToBeDeletedByClusterAutoscaler", "effect": "PreferNoSchedule"}]),
    ],
)
def test_a_node_that_is_out_of_use_for_a_reason_stays_so(cordoned):
    found = fixes(node("a"), cordoned, train(2, gpus=8))
    assert found and not [change for fix in found for change in fix.changes if change.get("name") == "b"]


@pytest.mark.parametrize(
    "key", ["nvidia.com/gpu-unhealthy", "node.kubernetes.io/disk-pressure", "node-role.kubernetes.io/control-plane"]
)
def test_no_warning_taint_is_tolerated(key):
    assert summaries(nodes(1, taints=[{"key": key, "effect": "NoSchedule"}]), train()) == []


def test_a_job_that_only_waits_takes_no_cordoned_or_tainted_node():
    others = node("c", unschedulable=True), node("t", taints=[{"key": "team", "value": "x", "effect": "NoSchedule"}])
    found = summaries(full(1), others, train(gpus=8))
    assert found and not [each for each in found if each.startswith(("Uncordon", "Tolerate"))]


@pytest.mark.parametrize(
    ("wrong", "offered"),
    [
        ("example.com/card-memory", "example.com/card-number"),
        ("example.com/card-memory-percent", "example.com/card-memory"),
        ("nvidia.com/mig-1g.5gb", "nvidia.com/mig-1g.6gb"),
    ],
)
def test_no_fix_changes_a_unit(wrong, offered):
    assert summaries(nodes(1, extra={offered: 8000}), train(gpus=0, extra={wrong: 50})) == []


def test_no_node_is_larger_than_nodes_are():
    assert summaries(nodes(8), train(gpus=64)) == ["Run it as 8 pods of 8 GPUs", "Request 8 GPUs per pod"]


def test_no_more_nodes_are_added_than_the_job_fills():
    found = recorded("fix-adds-42-nodes", "job/t5", "vision").fixes
    assert found and all(fix.plan for fix in found)


def test_the_root_queue_is_not_edited_where_the_webhook_protects_it():
    objects = [
        each
        for each in build.volcano(build.scheduler_config(shares="capacity", capacity={"enableHierarchy": True}))
        if each["metadata"]["name"] != "root"
    ]
    found = examined(objects, queue("root", capability=amounts(4)), nodes(1), train(6)).fixes
    assert not [change for fix in found for change in fix.changes if change.get("name") == "root"]


@pytest.mark.parametrize(("version", "op"), [("v1.10.2", "resubmit"), ("v1.11.2", "patch")])
def test_a_priority_class_is_patched_only_where_the_webhook_allows_it(version, op):
    waiting = gang("rival", gpus=8, hours=2), train(gpus=8)
    found = fixes(nodes(1), build.priority_class("high", 9), waiting, config=build.scheduler_config(), version=version)
    assert [fix.changes[0]["op"] for fix in found if fix.summary == "Give it priority class high"] == [op]


def test_no_pod_is_made_smaller_than_a_limit_range_allows():
    least = obj("LimitRange", "sizes", spec={"limits": [{"type": "Container", "min": {"memory": "101Gi"}}]})
    snapshot = snapshot_of(build.volcano(), nodes(1, memory=100), train(memory=101))
    found = finding_of(snapshot.edited([(LIMIT_RANGE, decoding.convert(LIMIT_RANGE, least))])).fixes
    assert [fix.summary for fix in found] == ["Add 1 node like gpu-0, with 101Gi of memory"]


def test_a_node_that_has_lost_a_gpu_is_named_and_repaired():
    finding = recorded("fix-names-invented-node", "job/wants")
    assert finding.causes[0].detail.endswith("takes 1 GPU from n1 (0 allocatable of 1).")
    assert [fix.summary.partition(";")[0] for fix in finding.fixes] == [
        "Repair the unhealthy devices of n1, or the device plugin",
        "Add 1 node like n1",
    ]


def test_a_quota_is_traced_to_the_job_that_cannot_use_it():
    finding = recorded("quota-held-by-unplaceable", "job/small")
    assert [(each.target, each.amount, each.state) for each in finding.causes[0].holders] == [
        ("job/toobig", 2000, "has no node")
    ]
    assert (finding.fixes[0].summary, finding.fixes[0].verified) == (
        "Suspend job/toobig, which requests 2 GPUs and cannot run",
        True,
    )


def test_reclaim_takes_no_pod_that_has_not_started():
    (cause,) = recorded("holders-never-started", "job/owed").no_eviction
    assert "job/hung have nodes but have not started, and reclaim takes only running pods" in str(cause.message)


def test_a_holder_that_fails_to_start_is_named_and_suspended():
    hung = build.job("hung", gpus=8, phase="Pending")
    group, member = build.job_members(hung, on="gpu-0", hours=3)
    waiting = {"name": "main", "state": {"waiting": {"reason": "ImagePullBackOff"}}}
    member["status"] = {"phase": "Pending", "containerStatuses": [waiting]}
    finding = examined(build.volcano(), nodes(1), hung, group, member, train(gpus=8))
    assert finding.causes[-1].holders[0].state == "not started: ImagePullBackOff"
    assert finding.fixes[0].summary == "Suspend job/hung, which uses 8 GPUs and has not started"


def test_the_gang_plugin_is_named_with_its_switch():
    (cause,) = recorded("gang-shields-from-reclaim", "job/late").no_eviction
    assert cause.message.endswith("keep their minAvailable pods, unless the plugin has enableReclaimable: false.")


def test_a_node_that_its_own_pods_use_is_not_called_too_small():
    cause = recorded("empty-node-claim", "deployment/web").causes[-1]
    assert (cause.code, cause.message.rpartition(". ")[2]) == (
        "insufficient-free-resources",
        "Its own pods use 3 cores.",
    )


def test_new_nodes_say_that_enqueue_hides_the_job_from_the_autoscaler():
    fix = fixes(nodes(1, labels={"karpenter.sh/nodepool": "gpu"}), train(2, gpus=8))[0]
    assert fix.summary == "Add 1 node like gpu-0"
    assert fix.notes[0].startswith("Enqueue hides this demand from Karpenter")


def test_swapped_letters_are_a_slip_and_another_digit_is_not():
    assert summaries(nodes(1), queue("nlp"), gang("train", queue="npl"))[0] == "Move it to queue nlp"
    assert summaries(nodes(1), queue("research-1"), gang("train", queue="research-2")) == ["Create queue research-2"]


def test_a_deployment_is_moved_to_a_queue_by_the_annotation_of_its_template():
    owner, key = obj("Deployment", "train", spec={"replicas": 1}), "scheduling.volcano.sh/queue-name"
    fix = fixes(nodes(1), queue("nlp"), owner, build.pod("train-0", owner=owner, annotations={key: "npl"}))[0]
    body = f'{{"spec":{{"template":{{"metadata":{{"annotations":{{"{key}":"nlp"}}}}}}}}}}'
    assert (fix.verified, list(map(str, fix.commands))) == (
        True,
        [f"kubectl patch deployments.apps train -n default -p '{body}'"],
    )


@pytest.mark.parametrize("seed", range(4))
def test_on_random_clusters_every_fix_keeps_the_rules(seed):
    snapshot = snapshot_of(Draw(seed).everything())
    names = {each.name for each in snapshot.all(NODE)}
    found = [item.fixes for item in search.diagnose(snapshot, Scope()).items]
    assert any(found)
    for offered in found:
        is_policy = [any(map(policy.sets_order, fix.changes)) for fix in offered]
        assert is_policy == sorted(is_policy)
        for fix in offered:
            assert bool(fix.undo) == any(map(policy.is_lasting, fix.changes))
            assert "like " not in fix.summary or fix.summary.split("like ")[1].split()[0].strip(",;") in names


@pytest.fixture
def replays(monkeypatch):
    """The scopes that the search has replayed."""
    seen = []

    def counted(snapshot, scope, **options):
        seen.append(scope.label)
        return pending.Examination(snapshot, scope, **options)

    monkeypatch.setattr(paths, "Examination", counted)
    monkeypatch.setattr(paths, "_FEW_NODES", 0)
    return seen


def typos(count, queue_of=lambda _: "default"):
    return [gang(f"typo-{i}", gpus=8, queue=queue_of(i), nodeSelector={"gpu": "H100"}) for i in range(count)]


def test_alike_gangs_share_replays_and_each_gets_its_own_command(replays):
    config = build.scheduler_config(drop=["overcommit"])
    objects = (
        build.volcano(config),
        full(**H100),
        [build.job(f"typo-{i}", tasks=[build.task(gpus=8, nodeSelector={"gpu": "H100"})]) for i in range(20)],
    )
    items = search.diagnose(snapshot_of(objects), Scope()).items
    assert len(items) == 20 and len(replays) == 2  # for the two that are admitted, and for the others
    assert all(f"resubmit {item.job.name} " in str(item.fixes[0].commands[0]) for item in items)


def test_the_work_for_many_gangs_is_bounded_and_the_rest_say_so(replays, monkeypatch):
    monkeypatch.setattr(search, "_WHOLE_EFFORT", 0)
    queues = [queue(f"q{i}") for i in range(9)]
    items = search.diagnose(snapshot_of(build.volcano(), full(**H100), queues, typos(9, "q{}".format)), Scope()).items
    assert len(replays) == 4
    assert all(item.fixes or f"vcctl diagnose pending {item.target}" in str(item.notes[-1]) for item in items)


def test_a_reader_of_the_whole_cluster_is_told_what_needs_an_administrator(cluster, vcctl):
    cluster.create(build.volcano(), nodes(2), queue("team", capability=amounts(8)), train(2, "team", gpus=8))
    everything = {"apiGroups": ["*"], "resources": ["*"]}
    cluster.user("alice", [everything | {"verbs": ["get", "list"]}])
    alice = cluster.user("alice", [everything | {"verbs": ["*"]}], namespace="default")
    (item,) = vcctl.json("diagnose", "pending", "train", "-n", "default", kubeconfig=alice)["items"]
    marks = [(fix["changes"][0]["kind"], fix["needsAdministrator"]) for fix in item["fixes"]]
    assert marks == [("Job", False), ("Queue", True)]


def test_only_the_wanted_items_are_searched_and_each_comes_as_it_is_ready(replays):
    snapshot = snapshot_of(
        build.volcano(), full(**H100), queue("a"), queue("b"), queue("c"), typos(3, "abc".__getitem__)
    )
    fixer = search.Fixer(snapshot, Scope())
    fixer.diagnosis.items = [item for item in fixer.diagnosis.items if item.queue != "a"]
    first = next(fixer.fixed())
    assert first.fixes and set(replays) == {"podgroup/typo-1"}


def test_a_queue_is_filtered_before_the_search(offline, saved):
    path = saved(build.volcano(), full(**H100), queue("a"), queue("b"), typos(4, lambda i: "ab"[i % 2]))
    screen = offline("diagnose", "pending", "-A", "--fixes", "-q", "b", "--from", path).stdout
    assert [line.split()[0] for line in screen.splitlines() if line[:1].strip()] == [
        "podgroup/typo-1",
        "podgroup/typo-3",
    ]
    assert screen.count("1. Select gpu=h100") == 2

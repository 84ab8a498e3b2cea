"""Which remedy is chosen, and what stops one, from files."""

import json
from unittest.mock import Mock

import pytest

from tests.recover import scenes
from tests.recover.scenes import NOWHERE, OURS, RESTART, base, detail, hog, outcomes, running_job, waiting_job
from tests.support import build
from vcctl.actions.recovery.options import Options
from vcctl.actions.recovery.rounds import RecoveryInput
from vcctl.analysis.recovery import waits
from vcctl.objects import kinds, ownership
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Want
from vcctl.objects.stored.policy import Policy
from vcctl.sources.files import loading

ELASTIC = {OURS + "min-workers": "2"}


@pytest.fixture
def create():
    made = scenes.collect(objects := [])
    made.objects = objects
    return made


@pytest.fixture
def report(create, offline, saved, tmp_path):
    def run(policy=""):
        (tmp_path / "p.yaml").write_text(f"version: 1\n{policy}")
        create(build.obj("Namespace", "now"))  # the newest object of a file gives its time
        return offline.json("recover", "-A", "--from", saved(create.objects), "--policy", "p.yaml", "--dry-run")

    return run


def ledger(*attempts):
    uid = build.job("hog")["metadata"]["uid"]
    listed = [{"id": str(hours), "action": "restart", "at": build.ago(hours)} for hours in attempts]
    return {OURS + "attempts": json.dumps({"version": 1, "uid": uid, "attempts": listed})}


def test_with_nothing_allowed_it_only_reports(create, offline, saved):
    scenes.blocked(create)
    create(build.obj("Namespace", "now"))
    result = offline("recover", "--from", saved(create.objects), code=0)
    assert result.stdout == (
        "job/hog (default)  stuck 60m  node-selector-mismatch\n"
        "  could suspend: suspend it, which frees resources for job/next\n"
        "job/next (default)  stuck 60m  cluster-overcommitted\n"
    )
    assert "No action is allowed" in result.stderr
    assert "live cluster" in offline("recover", "--from", saved(create.objects), "--allow=suspend", "-y", code=2).stderr


HOGS = {
    "opted out": ({"annotations": {OURS + "recover": "false"}}, "opts out"),
    "a misspelt opt-out": ({"annotations": {OURS + "recover": "flase"}}, "opts out"),
    "consents to other actions": ({"labels": {OURS + "recover": "notify"}}, "opts out"),
    "cooling down": ({"annotations": ledger(0.1)}, "cools down"),
    "out of attempts": ({"annotations": ledger(9, 8, 7)}, "3 attempts"),
    "a ledger from a later release": ({"annotations": {OURS + "attempts": '{"version":2}'}}, "later vcctl"),
    "its last retry": ({"policies": RESTART, "status": {"retryCount": 1}}, "last retry"),
    "no retry left": ({"policies": RESTART, "status": {"retryCount": 2}}, "last retry"),
    "ends when a pod goes": ({"policies": [{"event": "PodEvicted", "action": "TerminateJob"}]}, "permanently"),
    "kept by GitOps": ({"labels": {"argocd.argoproj.io/instance": "a"}}, "Argo CD"),
}


@pytest.mark.parametrize(("options", "words"), HOGS.values(), ids=list(HOGS))
def test_what_keeps_a_job_from_being_suspended(create, report, options, words):
    scenes.blocked(create, **options)
    found = report("allow: suspend")
    assert outcomes(found)["job/hog", "suspend"] == "skipped"
    assert words in detail(found, "job/hog", "suspend")


@pytest.mark.parametrize("options", [{"annotations": ledger(9, 1)}, {"policies": RESTART}])
def test_old_attempts_and_spare_retries_do_not(create, report, options):
    scenes.blocked(create, **options)
    assert outcomes(report("allow: suspend"))["job/hog", "suspend"] == "would"


def test_a_stuck_job_in_nobodys_way_stays_until_the_policy_gives_up(create, report):
    base(create)
    hog(create)
    assert detail(report("allow: suspend"), "job/hog", "suspend") == "that would start no other job"
    assert outcomes(report("allow: suspend\ngiveUpAfter: 2h")) == {("job/hog", "suspend"): "skipped"}
    assert outcomes(report("allow: suspend\ngiveUpAfter: 30m")) == {("job/hog", "suspend"): "would"}


def test_only_as_many_are_suspended_as_it_takes(create, report):
    base(create, nodes=2, capability=6)
    for name in ("a", "b", "c"):
        hog(create, name, gpus=2)
    waiting_job(create, "next", gpus=4)
    assert list(outcomes(report("allow: suspend")).values()).count("would") == 2


def test_one_is_enough_if_either_would_do(create, report):
    base(create, nodes=2)
    hog(create, "a", gpus=4)
    hog(create, "b", gpus=4)
    waiting_job(create, "next", gpus=4)
    assert list(outcomes(report("allow: suspend")).values()).count("would") == 1


def test_nothing_is_done_while_the_scheduler_is_down(create, report):
    base(create, scheduler=False)
    hog(create)
    create(scenes.leak())
    found = report("allow: [suspend, clean, notify]\ngiveUpAfter: 0")
    assert {key[1] for key, outcome in outcomes(found).items() if outcome == "would"} == {"notify"}
    assert detail(found, "job/hog", "suspend") == "Volcano's scheduler is down"


def test_nothing_is_done_on_an_unknown_verdict(create, report):
    scenes.blocked(create)
    create(build._deployment("cluster-autoscaler", "autoscaler", "cluster-autoscaler:1", True))
    assert detail(report("allow: suspend\ngiveUpAfter: 0"), "job/hog", "suspend") == "its verdict is unknown"


def test_a_job_that_runs_is_never_suspended_for_its_surplus(create, report):
    base(create)
    made = create(build.job("wide", 2, minimum=1, gpus=8, queue="team", phase="Running", hours=1))
    group, first, _ = build.job_members(made, on="gpu-0", hours=1)
    create(group, first, build.job_members(made, hours=1)[2])
    found = report("allow: [suspend, preempt, restart]\ngiveUpAfter: 0")
    assert [(item["cause"], item["action"]) for item in found["items"]] == [("surplus-pods-pending", None)]


@pytest.mark.parametrize(("state", "cleaned"), [("Succeeded", True), ("Running", False)])
def test_a_podgroup_is_cleaned_only_once_its_owner_has_ended(create, report, state, cleaned):
    base(create)
    status = {"conditions": [{"type": state, "status": "True"}]}
    create(build.obj("PyTorchJob", "leak", apiVersion="kubeflow.org/v1", status=status), scenes.leak())
    waiting_job(create, "next", gpus=4)
    assert outcomes(report("allow: clean")) == ({("pytorchjob/leak", "clean"): "would"} if cleaned else {})


@pytest.mark.parametrize(
    ("version", "kind", "outcome"),
    [
        ("kubeflow.org/v1", "PyTorchJob", "would"),
        ("jobset.x-k8s.io/v1alpha2", "JobSet", "would"),
        ("ray.io/v1", "RayCluster", "would"),
        ("sparkoperator.k8s.io/v1beta2", "SparkApplication", "would"),
        ("elastic.iml.github.io/v1alpha1", "ElasticJob", "skipped"),
    ],
)
def test_suspending_an_operators_job(create, report, version, kind, outcome):
    base(create)
    owner = create(build.obj(kind, "hog", apiVersion=version, spec={}))
    create(build.gang("hog", gpus=8, queue="team", phase="Inqueue", owner=owner, hours=1, **NOWHERE))
    waiting_job(create, "next", gpus=4)
    found = report("allow: suspend")
    assert outcomes(found)[f"{kind.lower()}/hog", "suspend"] == outcome
    assert outcome == "would" or "no way to keep" in detail(found, "elasticjob/hog", "suspend")


@pytest.mark.parametrize(
    ("used", "marks", "words"),
    [
        (2, ELASTIC, "from 8 to 6 workers"),
        (6, ELASTIC, "from 8 to 2 workers"),
        (7, ELASTIC, "even at its minimum of 2"),
        (2, {OURS + "min-workers": "two"}, "whole number"),
        (2, ELASTIC | {OURS + "elastic-task": "wroker"}, "must name the task"),
    ],
)
def test_shrinking_to_what_fits(create, report, used, marks, words):
    base(create)
    running_job(create, "old", used, queue="team")
    waiting_job(create, "wide", tasks=[build.task("master", gpus=0), build.task("worker", 8)], annotations=marks)
    assert words in detail(report("allow: shrink"), "job/wide", "shrink")


@pytest.mark.parametrize(
    ("reason", "options", "words"),
    [
        ("CreateContainerError", {}, "replace train-worker-1 on gpu-0"),
        ("InvalidImageName", {}, "would meet InvalidImageName too"),
        ("ContainerCreating", {}, "verdict is unknown"),
        ("CreateContainerError", {"policies": RESTART, "status": {"retryCount": 2}}, "fails it permanently"),
    ],
)
def test_restarting_a_pod_that_cannot_start(create, report, reason, options, words):
    base(create)
    running_job(create, "train", 2, queue="team", hours=1, **options)
    scenes.broken_pod(create.objects[-1], reason)
    assert words in detail(report("allow: restart"), "job/train", "restart")


@pytest.mark.parametrize(
    ("healthy", "outcome"),
    [
        ({"node": "gpu-1"}, "would"),
        ({"node": "gpu-0"}, "skipped"),
        ({"node": "gpu-1", "container": {"image": "registry.test/train:2"}}, "skipped"),
        ({"node": "gpu-1", "namespace": "with-its-own-pull-secret"}, "skipped"),
    ],
)
def test_a_failed_pull_is_restarted_only_if_another_node_runs_the_image(create, report, healthy, outcome):
    base(create, nodes=2)
    create(build.pod("other", **healthy))
    running_job(create, "train", 1, queue="team", hours=1)
    scenes.broken_pod(create.objects[-1], "ImagePullBackOff")
    assert outcomes(report("allow: restart")) == {("job/train", "restart"): outcome}


@pytest.mark.parametrize(("restarted", "words"), [(1.01, "did not help"), (30, "replace hog-worker-0")])
def test_a_restart_that_did_not_help_is_not_repeated(create, report, restarted, words):
    base(create)
    running_job(create, "hog", 1, queue="team", hours=1, annotations=ledger(restarted))
    scenes.broken_pod(create.objects[-1])
    assert words in detail(report("allow: restart"), "job/hog", "restart")


@pytest.mark.parametrize(("relaunches", "outcome"), [("0", "would"), ("3", "skipped")])
def test_restarting_a_dlrover_worker(create, report, relaunches, outcome):
    base(create)
    owner = create(build.obj("ElasticJob", "e", apiVersion="elastic.iml.github.io/v1alpha1"))
    labels = {"elasticjob.dlrover/relaunch-count": relaunches}
    scenes.broken_pod(create(build.gang("e", 2, on="gpu-0", owner=owner, hours=1, labels=labels)))
    assert outcomes(report("allow: restart")) == {("elasticjob/e", "restart"): outcome}


def test_a_restart_that_would_give_the_room_away_is_not_made(create, report):
    base(create, capability=16)
    running_job(create, "train", 1, gpus=8, queue="team", hours=1)
    scenes.broken_pod(create.objects[-1])
    waiting_job(create, "rival", gpus=8, admitted=True, priorityClassName="high")
    assert outcomes(report("allow: restart")) == {("job/train", "restart"): "skipped"}


def contest(create, **options):
    base(create)
    low = {"gpus": 4, "queue": "team", "priorityClassName": "low"}
    running_job(create, "young", 1, hours=1, namespace="other", **low, **options)
    running_job(create, "old", 1, hours=2, **low)
    waiting_job(create, "high", gpus=4, priorityClassName="high")


def test_preemption_keeps_to_its_limit_and_names_its_victim(create, report):
    contest(create)
    assert detail(report("allow: preempt"), "job/high", "preempt").startswith(
        "evict job/young (other), which loses 4.0"
    )
    assert "the policy allows 3" in detail(report("allow: preempt\nmaxGpuHours: 3"), "job/high", "preempt")


@pytest.mark.parametrize(
    ("marks", "rules"),
    [({OURS + "recover": "false"}, ""), (None, "rules: [{match: {namespaces: other}, spare: true}]")],
)
def test_preemption_goes_round_what_is_spared(create, report, marks, rules):
    contest(create, annotations=marks)
    assert detail(report(f"allow: preempt\n{rules}"), "job/high", "preempt").startswith("evict job/old")


def two_tasks(**worker):
    """Only the second task's pods opt out."""
    return [build.task("master", gpus=0), build.task("worker", annotations={OURS + "recover": "false"}, **worker)]


def test_any_pod_of_a_victim_can_opt_it_out(create, report):
    base(create)
    running_job(create, "low", tasks=two_tasks(gpus=8), queue="team", priorityClassName="low")
    waiting_job(create, "high", gpus=8, priorityClassName="high")
    assert outcomes(report("allow: preempt")) == {("job/high", "preempt"): "skipped"}


def test_any_pod_of_a_waiting_job_can_opt_it_out(create, report):
    base(create)
    waiting_job(create, "hog", admitted=True, tasks=two_tasks(gpus=8, **NOWHERE))
    waiting_job(create, "next", gpus=4)
    assert "opts out" in detail(report("allow: suspend"), "job/hog", "suspend")


def test_nobody_is_evicted_for_a_job_that_a_gentler_remedy_starts(create, report):
    base(create, nodes=2)
    running_job(create, "low", 1, gpus=4, queue="team", priorityClassName="low")
    create(scenes.leak(gpus=4))
    waiting_job(create, "high", gpus=4, priorityClassName="high")
    assert outcomes(report("allow: [clean, preempt]")) == {("pytorchjob/leak", "clean"): "would"}


def test_pods_of_another_scheduler_are_grouped_by_owner(create, report):
    base(create)
    owner = create(build.obj("StatefulSet", "db", spec={"replicas": 2}))
    create(build.pod(f"db-{n}", owner=owner, schedulerName="default-scheduler", hours=1) for n in range(2))
    assert outcomes(report("allow: [notify, suspend]\ngiveUpAfter: 0")) == {("statefulset/db", "notify"): "would"}


def test_a_restart_that_costs_its_place_in_line_waits_for_the_line_to_clear(create, report):
    base(create, capability=16)
    running_job(create, "train", 1, gpus=8, queue="team", hours=2, policies=RESTART)
    scenes.broken_pod(create.objects[-1])
    assert outcomes(report("allow: restart")) == {("job/train", "restart"): "would"}
    waiting_job(create, "rival", gpus=8, admitted=True)
    assert outcomes(report("allow: restart")) == {("job/train", "restart"): "skipped"}


def test_an_urgent_gang_is_looked_into_before_an_older_backlog(create, saved):
    base(create)
    running_job(create, "low", 1, gpus=8, queue="team", priorityClassName="low")
    waiting_job(create, "older", gpus=8, priorityClassName="mid", hours=5)
    waiting_job(create, "urgent", gpus=8, priorityClassName="high")
    source = loading.load([saved(create.objects)])
    look = RecoveryInput(source, Options(policy=Policy().overridden(allow=frozenset({"preempt"})), namespace=None))
    assert next(look.planner.proposals(look.overdue, look.snapshot.now)).case.finding.target == "job/urgent"


def test_many_waits_that_end_together_take_one_pass_over_the_pods(saved, monkeypatch):
    owners = [build.obj("StatefulSet", f"s{number}") for number in range(50)]
    pods = [build.pod(f"s{number}-0", owner=owner, node="gpu-0") for number, owner in enumerate(owners)]
    kind = kinds.named("apps/v1", "StatefulSet")
    snapshot = loading.load([saved(owners, pods)]).read(Want(kind), Want(POD))
    monkeypatch.setattr(ownership, "chain", chain := Mock(wraps=ownership.chain))
    assert [waits.progress(snapshot, owner) for owner in snapshot.all(kind)] == ["started"] * 50
    assert chain.call_count <= len(pods)

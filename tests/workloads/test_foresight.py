"""An operator's podgroup that has no pods yet, because it has not been admitted."""

import pytest

from tests.evict.scenes import RANKS, collect, running_job
from tests.support import build
from tests.workloads import scenes


def waiting(kind="PyTorchJob", phase="Pending", pods=None, **options):
    job = scenes.training_job(kind, "train", pods=pods or scenes.template(priorityClassName="high"), **options)
    needs = build.amounts(6, 3, 3)
    return [job, build.podgroup("train", minimum=3, needs=needs, phase=phase, owner=job, priorityClassName="high")]


@pytest.fixture
def file(saved):
    def make(target, used=8):
        running_job(collect(objects := []), "old", 1, gpus=used, hours=1, priorityClassName="low")
        return saved(build.volcano(), RANKS, build.nodes(1), objects, target)

    return make


@pytest.mark.parametrize("kind", scenes.FIELDS)
def test_preempt_plans_for_it(offline, file, kind):
    plan = offline.json("preempt", f"{kind.lower()}/train", "--dry-run", "--from", file(waiting(kind)))
    assert [victim["target"] for victim in plan["victims"]] == ["job/old"]


NOWHERE = scenes.template(nodeSelector={"pool": "none"})


@pytest.mark.parametrize(
    ("target", "used", "verdict"),
    [(waiting(), 2, "starting"), (waiting(), 8, "waiting"), (waiting(pods=NOWHERE), 2, "stuck")],
)
def test_its_templates_decide_its_verdict(offline, file, target, used, verdict):
    (item,) = offline.json("diagnose", "pending", "pytorchjob/train", "--from", file(target, used))["items"]
    assert item["verdict"] == verdict


@pytest.mark.parametrize(
    "target",
    [
        waiting(phase="Inqueue"),
        waiting(spec={"runPolicy": {"suspend": True}}),
        waiting(pods=scenes.template(container={"resources": {"requests": {"cpu": "much"}}})),
    ],
    ids=["its operator is late", "suspended", "a bad quantity"],
)
def test_pods_that_may_never_come_are_not_foreseen(offline, file, target):
    (item,) = offline.json("diagnose", "pending", "pytorchjob/train", "--from", file(target, 2))["items"]
    assert item["verdict"] != "starting"


@pytest.mark.parametrize(("make", "verdict"), [(scenes.ray_job, "waiting"), (scenes.ray_cluster, "stuck")])
def test_only_a_kind_that_ends_is_waited_for(offline, saved, make, verdict):
    file = saved(build.volcano(), build.nodes(1), make(), build.gang("next", gpus=8, phase="Inqueue"))
    (item,) = offline.json("diagnose", "pending", "podgroup/next", "--from", file)["items"]
    assert item["verdict"] == verdict


def fixes(offline, saved, target, gpus=8):
    file = saved(build.volcano(), RANKS, build.node("gpu-0", gpus=gpus), target)
    (item,) = offline.json("diagnose", "pending", "pytorchjob/train", "--from", file)["items"]
    return {fix["summary"]: fix for fix in item["fixes"]}


def test_fewer_workers_shrink_the_podgroup_too(offline, saved):
    fix = fixes(offline, saved, waiting(), gpus=4)["Run with 1 worker pod"]
    (command,) = fix["commands"]
    assert fix["verified"] and command.startswith("kubectl patch pytorchjob train") and '{"replicas":1}' in command


def test_the_queue_is_changed_on_the_job_since_the_operator_rewrites_the_podgroup(offline, saved):
    job, group = waiting(spec={"runPolicy": {"schedulingPolicy": {"queue": "defaullt"}}})
    group["spec"]["queue"] = "defaullt"
    fix = fixes(offline, saved, [job, group])["Move it to queue default"]
    (change,) = fix["changes"]
    assert fix["verified"] and (change["op"], change["kind"]) == ("resubmit", "PyTorchJob")
    assert change["jsonPatch"] == [{"op": "add", "path": "/spec/runPolicy/schedulingPolicy/queue", "value": "default"}]


def test_a_spark_drivers_min_resources_covers_its_executors(offline, saved):
    group = build.podgroup("crunch", minimum=1, needs={"cpu": "1000"}, phase="Pending")
    driver = build.pod("driver", group="crunch", labels={"spark-role": "driver"})
    file = saved(build.volcano(), build.nodes(1), group, driver)
    (item,) = offline.json("diagnose", "pending", "podgroup/crunch", "--from", file)["items"]
    assert [cause["code"] for cause in item["causes"]] == ["cluster-too-small"]

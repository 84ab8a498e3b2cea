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

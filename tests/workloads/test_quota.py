"""An operator's job whose podgroup is admitted, and whose pods a quota refuses."""

import pytest

from tests.support import build
from tests.workloads import scenes


@pytest.mark.parametrize(("limit", "verdict"), [(6, "waiting"), (12, "unknown")])
def test_its_pods_are_foreseen_only_where_the_quota_explains_their_absence(offline, saved, limit, verdict):
    key = "requests.nvidia.com/gpu"
    hard = {key: str(limit)}
    quota = build.obj("ResourceQuota", "q", spec={"hard": hard}, status={"hard": hard, "used": {key: "6"}})
    job = scenes.training_job()
    admitted = build.podgroup("j", minimum=3, phase="Inqueue", owner=job)
    file = saved(build.volcano(), build.nodes(2), quota, build.gang("old", 1, gpus=6, on="gpu-0"), job, admitted)
    (item,) = offline.json("diagnose", "pending", "j", "--from", file)["items"]
    assert item["verdict"] == verdict
    assert ("pod-creation-refused" in [cause["code"] for cause in item["causes"]]) == (verdict == "waiting")

"""`stuck` and `waiting` must hold in whatever order jobs end and pods are taken. Else the verdict is `unknown`."""

import gzip
import json
from pathlib import Path

import pytest

from tests.model.scenes import config, snapshot_of
from tests.support import build
from tests.support.build import gang, nodes
from vcctl import sentences
from vcctl.analysis.diagnosis import pending, scope

CASES = Path(__file__).parents[1] / "diagnosis/cases"
HOST = "kubernetes.io/hostname"


def findings(*objects, within=scope.EVERYTHING):
    return {f.target.partition("/")[2]: f for f in pending.diagnose(snapshot_of(*objects), within).items}


def beside(app):
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": HOST}
    return {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


@pytest.mark.parametrize(
    ("case", "name", "why"),
    [
        ("behind-a-partly-placed-gang", "new", "placed before podgroup/w4"),
        ("affinity-to-a-job-that-ends", "w0", "its pod affinity names still run"),
    ],
)
def test_gangs_that_volcano_started_are_not_stuck(case, name, why):
    found = findings(json.loads(gzip.decompress((CASES / case / "cluster.json.gz").read_bytes()))["items"])[name]
    assert found.verdict == "unknown" and why in sentences.render(found.notes[0])


@pytest.mark.parametrize(("app", "gpus", "verdict"), [("db", 4, "unknown"), ("db", 8, "stuck"), ("none", 4, "stuck")])
def test_affinity_to_a_job_that_may_end_last(app, gpus, verdict):
    old = [gang("db", gpus=2, on="gpu-0"), gang("other", gpus=6, on="gpu-0")]
    found = findings(build.volcano(), nodes(1), old, gang("new", gpus=gpus, affinity=beside(app)))
    assert found["new"].verdict == verdict


@pytest.mark.parametrize("roles", [("a", "b"), ("b", "a")])
def test_new_pods_that_fit_in_one_order_only(roles):
    """One role has to be beside the other, and Volcano orders the two pods by UIDs that they do not have yet."""
    tasks = [build.task(roles[0], labels={"app": "first"}), build.task(roles[1], affinity=beside("first"))]
    job = build.job("new", tasks=tasks)
    assert findings(build.volcano(), nodes(1), gang("old", gpus=8, on="gpu-0"), job)["new"].verdict == "unknown"


@pytest.mark.parametrize(("gpus", "verdict"), [(4, "unknown"), (8, "waiting")])
@pytest.mark.parametrize("within", [scope.EVERYTHING, scope.Scope(label="x", groups=frozenset({("default", "new")}))])
def test_a_gang_ahead_of_one_that_will_be_admitted_and_never_run(gpus, verdict, within):
    """If one old job ends before the other, a gang of 4 GPUs overtakes it and keeps the queue shut."""
    old = [gang(name, gpus=4, on="gpu-0") for name in ("old0", "old1")]
    lost = gang("lost", gpus=gpus, nodeSelector={"pool": "none"})
    found = findings(build.volcano(), nodes(1), old, lost, gang("new", gpus=8, hours=1), within=within)
    assert found["new"].verdict == verdict


@pytest.mark.parametrize(("is_on", "verdict"), [(False, "starting"), (True, "unknown")])
def test_topology_aware_preemption_leaves_a_preemptor_unknown(is_on, verdict):
    setting = build.volcano(config("preempt", arguments={"preempt": {"enableTopologyAwarePreemption": is_on}}))
    urgent = gang("new", gpus=8, group={"priorityClassName": "high"}, phase="Inqueue")
    found = findings(setting, build.priority_class("high", 9), nodes(1), gang("old", gpus=8, on="gpu-0"), urgent)
    assert found["new"].verdict == verdict

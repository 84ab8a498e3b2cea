"""What the model leaves out gives `unknown` where it could change a verdict, and only there."""

import pytest

from tests.model.scenes import FULL, HIGH, IDLE, LOW, PORT, RANKS, TEAMS, config, snapshot_of, unstated
from tests.support import build
from tests.support.build import amounts, gang, job, node, nodes, queue
from vcctl.analysis.diagnosis import pending

GATE = "scheduling.volcano.sh/queue-allocation-gate"


def answer(name, *objects):
    (finding,) = (f for f in pending.diagnose(snapshot_of(*objects)).items if f.target.endswith(f"/{name}"))
    return finding.verdict, " ".join(finding.notes)


def scores(is_on, rivals=2):
    """Two small pods go to two nodes, or to one if that has their image. The large one needs a whole node."""
    machines = nodes(2)
    machines[0]["status"]["images"] = [{"names": ["trainer"], "sizeBytes": 10**10}] * is_on
    return [build.volcano(config(drop=["binpack"])), machines, gang("small", rivals, hours=1), gang("new", gpus=8)]


def policies(is_on):
    old = job(
        "old", 2, gpus=4, phase="Running", policies=[{"event": "PodEvicted", "action": "AbortJob"}] * is_on, **LOW
    )
    work = [old, build.job_members(old, on="gpu-0"), unstated("urgent", gpus=4, **HIGH), unstated("new", gpus=4, **LOW)]
    return [build.volcano(config("preempt")), nodes(1), RANKS, work]


def own_pods(is_on):
    rank = {"volcano.sh/task-priority": "9" if is_on else "1"}
    pods = [build.pod("new-0", group="new", gpus=4, node="gpu-0"), build.pod("new-1", group="new", annotations=rank)]
    work = [build.podgroup("new", minimum=2, phase="Inqueue"), pods, gang("old", gpus=4, on="gpu-0")]
    return [build.volcano(config("preempt")), nodes(1), work]


def host_port(is_on):
    work = [gang("old", on="gpu-0", **PORT), gang("new", **PORT, **IDLE)]
    return [build.volcano(config("preempt" * is_on)), nodes(1), work]


def shuffle(is_on):
    service = build.obj("Deployment", "serve", namespace="default", spec={"replicas": 2})
    work = [service, gang("serve", 2, gpus=1, on=["gpu-0", "gpu-1"], owner=service), gang("new", gpus=8)]
    return [build.volcano(config("shuffle" * is_on, first=["pdb"])), nodes(2), work]


def hierarchy(is_on):
    text = config(shares="capacity", drf={"enableHierarchy": is_on})
    return [build.volcano(text), nodes(1), TEAMS, unstated("new", gpus=8, queue="a"), unstated("b", gpus=8, queue="b")]


def own_gate(is_on):
    setting = build.volcano(config(shares="capacity"))
    for each in setting:
        if each["kind"] == "Deployment" and "scheduler" in each["metadata"]["name"]:
            flag = f"--feature-gates=SchedulingGatesQueueAdmission={str(is_on).lower()}"
            each["spec"]["template"]["spec"]["containers"][0]["args"].append(flag)
    lost = unstated("lost", gpus=4, queue="a", annotations={GATE: "true"}, nodeSelector={"pool": "none"})
    return [setting, nodes(1), queue("a", capability=amounts(4)), lost, unstated("new", gpus=4, queue="a")]


CASES = {
    scores: ("waiting", "scores"),
    policies: ("waiting", "victims do"),
    own_pods: ("waiting", "own pods"),
    host_port: ("waiting", "host port"),
    shuffle: ("stuck", "shuffle"),
    hierarchy: ("starting", "Hierarchical drf"),
    own_gate: ("starting", "own gate"),
}


@pytest.mark.parametrize("scene", CASES, ids=lambda scene: scene.__name__)
def test_a_verdict_that_it_could_change_is_unknown(scene):
    usual, words = CASES[scene]
    assert answer("new", scene(False)) == (usual, "")
    verdict, notes = answer("new", scene(True))
    assert verdict == "unknown" and words in notes


def test_scores_leave_a_verdict_that_does_not_depend_on_the_node():
    assert answer("small", scores(True)) == ("starting", "")
    assert answer("new", scores(True, rivals=1)) == ("starting", "")


def test_victims_that_leave_at_different_times_still_make_room():
    old = [gang(f"old{grace}", gpus=4, on="gpu-0", terminationGracePeriodSeconds=grace, **LOW) for grace in (5, 600)]
    work = [node("gpu-0"), RANKS, old, unstated("new", gpus=8, **HIGH)]
    assert answer("new", build.volcano(config("preempt")), work) == ("starting", "")


def test_a_limit_on_a_dimension_of_a_device_class():
    limited = queue("a", capability={"memory.deviceclass/gpu.example.com": "40Gi"})
    setting = build.volcano(config(shares="capacity")), nodes(1), limited
    assert answer("new", setting, gang("new", queue="a")) == ("starting", "")
    claims = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
    template = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate", "spec": {"spec": {}}}
    template["metadata"] = {"name": "gpu", "namespace": "default"}
    verdict, notes = answer("new", setting, template, gang("new", queue="a", resourceClaims=claims))
    assert verdict == "unknown" and "memory.deviceclass/gpu.example.com" in notes


def test_the_schedulers_victims_are_named_as_likely(offline, saved):
    file = saved(build.volcano(config("preempt")), FULL, unstated("new", gpus=4, **HIGH))
    said = " ".join(offline("diagnose", "pending", "podgroup/new", "--from", file, code=0).stdout.split())
    assert "podgroup/old may be evicted" in said

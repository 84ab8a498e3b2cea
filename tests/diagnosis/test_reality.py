"""A gang that the model starts and the real scheduler does not is `unknown`, and nothing is evicted on that model."""

import time

import pytest

from tests.faults.running import call
from tests.support import build
from tests.support.cluster import rule
from tests.support.programs import eventually
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.snapshot import Want
from vcctl.sources.client import api, kubeconfig
from vcctl.sources.cluster import watch
from vcctl.sources.cluster.live import Cluster

SAID = "0/2 nodes are unavailable: 2 rack is locked."
SECOND = 1 / 3600


def served(*objects):
    """As an API server gives them, with whatever has no age made a day old."""
    found = build.flatten(objects)
    for meta in (each["metadata"] for each in found):
        meta["resourceVersion"] = "7"
        if meta["creationTimestamp"] == build.ago():
            meta["creationTimestamp"] = build.ago(24)
    return found


def refused(name="train", said=SAID, hours=1, **more):
    condition = {"type": "PodScheduled", "status": "False", "message": said, "lastTransitionTime": build.ago(hours)}
    status = {"conditions": [condition] if said else []}
    return build.gang(name, 1, **{"gpus": 8, "phase": "Inqueue", "hours": hours, "status": status} | more)


def scene(*more, used=8, **installed):
    """Two nodes, of which one is free. A dump is as old as its newest object, here a namespace."""
    rest = [build.queue("root"), build.queue("default", allocated=build.amounts(used, 1, 1)), build.nodes(2)]
    rest += [build.priority_class("high", 100), build.gang("old", gpus=8, on="gpu-0", hours=5)]
    objects = served(build.installation(**installed), rest, more)
    return [*objects, build.obj("Namespace", "default")]


def diagnosed(path, name="train"):
    items = call("diagnose pending -A -o json --from", path).json["items"]
    return next(item for item in items if item["target"].endswith(f"/{name}"))


def outcome(item):
    return item["verdict"], [cause["code"] for cause in item["causes"]]


def lease(hours):
    return build.obj("Lease", "volcano", namespace="volcano-system", spec={"renewTime": build.ago(hours)})


def scheduler_pod(*, restarts, up):
    crash = {"terminated": {"exitCode": 2, "startedAt": build.ago(up + 20 * SECOND), "finishedAt": build.ago(up)}}
    state = {"restartCount": restarts, "state": {"running": {"startedAt": build.ago(up)}}, "lastState": crash}
    owner = build.obj("ReplicaSet", "volcano-scheduler-5d8f", namespace="volcano-system")
    place = {"node": "gpu-0", "namespace": "volcano-system", "schedulerName": "default-scheduler", "owner": owner}
    return build.pod("volcano-scheduler-5d8f-x", gpus=0, hours=9, status={"containerStatuses": [state]}, **place)


def ended(hours):
    state = {"state": {"terminated": {"finishedAt": build.ago(hours)}}}
    return build.pod("other", node="gpu-1", phase="Succeeded", status={"containerStatuses": [state]})


def reconfigured(objects):
    objects[0]["metadata"]["managedFields"] = [{"manager": "kubectl-edit", "time": build.ago(70 * SECOND)}]
    return objects


WRONG, STALLED, FINE = ("unknown", ["model-contradicted"]), ("unknown", ["scheduler-stalled"]), ("starting", [])
JUST_PLACED = build.gang("new", gpus=0, on="gpu-0", hours=SECOND)
CASES = {
    "refused for an hour": (scene(refused()), WRONG),
    "refused, with a live Lease": (scene(refused(), lease(SECOND)), WRONG),
    "refused, while other jobs come": (scene(refused(), JUST_PLACED), WRONG),
    "refused, and a pod ended long ago": (scene(refused(), ended(1)), WRONG),
    "never admitted": (scene(build.job_members(job := build.job("train"), phase="Pending")[0], job), WRONG),
    "passed over while others are placed": (scene(refused(said=""), JUST_PLACED), WRONG),
    "never looked at": (scene(refused(said="")), STALLED),
    "the Lease has expired": (scene(refused(), lease(0.5)), STALLED),
    "new, and the scheduler keeps crashing": (
        scene(refused(said="", hours=SECOND), scheduler_pod(restarts=9, up=5 * SECOND)),
        STALLED,
    ),
    "a Lease that is no longer used": (scene(refused(), lease(1), args=["--leader-elect=false"]), WRONG),
    "refused a moment ago": (scene(refused(hours=5 * SECOND)), FINE),
    "a scheduler with long cycles": (scene(refused(hours=0.1), args=["--schedule-period=1m"]), FINE),
    # More GPUs or cores than the pods explain would mark the file as a dump of one namespace.
    "a job was deleted since the last cycle": (scene(refused(), build.queue(allocated=build.amounts(8, 1, 2))), FINE),
    "a pod ended a moment ago": (scene(refused(), ended(SECOND)), FINE),
    "a terminating pod has just gone": (scene(refused(said="can be assigned, once resource is released")), FINE),
    "a queue is new": (scene(refused(), build.queue("new", hours=SECOND)), FINE),
    "the configuration has not reached the pod": (reconfigured(scene(refused())), FINE),
    "the scheduler has just started": (scene(refused(), scheduler_pod(restarts=1, up=5 * SECOND)), FINE),
    "admitted, and its pods are yet to be made": (scene(build.job_members(job)[0], job), FINE),
    "written by hand": ([*build.volcano(), build.node("n"), refused(said="")], FINE),
}


@pytest.mark.parametrize(("objects", "expected"), CASES.values(), ids=CASES)
def test_the_verdict_follows_the_evidence(objects, expected, saved):
    assert outcome(diagnosed(saved(objects))) == expected


def test_the_screen_relays_the_schedulers_message(saved):
    screen = " ".join(call("diagnose pending train --from", saved(scene(refused()))).stdout.split())
    assert "The model lacks a rule." in screen and f"The scheduler says: {SAID}" in screen


@pytest.mark.parametrize("flags", ["", "--anonymize"])
@pytest.mark.parametrize("title", ["refused for an hour", "the Lease has expired", "a queue is new"])
def test_a_snapshot_keeps_the_evidence(title, flags, saved, tmp_path):
    objects, expected = CASES[title]
    assert call(f"snapshot {tmp_path}/kept.json {flags} --from", saved(objects)).code == 0
    (item,) = call(f"diagnose pending -A -o json --from {tmp_path}/kept.json").json["items"]
    assert outcome(item) == expected


def test_a_fix_is_still_verified_for_a_gang_that_was_rightly_refused(saved):
    item = call("diagnose pending train -o json --from", saved(scene(refused(nodeSelector={"rack": "9"})))).json
    assert item["items"][0]["verdict"] == "stuck" and item["items"][0]["fixes"][0]["verified"]


def test_preempt_refuses_a_target_that_the_model_is_wrong_about(saved):
    result = call("preempt train --dry-run --force --allow-unmodelled --from", saved(scene(refused())))
    assert result.code and "The model does not match this cluster" in " ".join(result.stderr.split())


def test_another_gang_stops_preempt_unless_that_is_overridden(saved):
    pinned = {"nodeSelector": {"kubernetes.io/hostname": "gpu-0"}, "priorityClassName": "high", "priority": 100}
    words, urgent = "preempt urgent --dry-run --force -o json", refused("urgent", **pinned)
    assert call(f"{words} --from", saved(scene(urgent))).json["victims"]
    path = saved(scene(urgent, refused()))
    assert "podgroup/train" in call(f"{words} --from", path).json["refusal"]
    assert call(f"{words} --allow-unmodelled --from", path).json["victims"]
    assert "Lease" in call(f"{words} --allow-unmodelled --from", saved(scene(urgent, lease(1)))).json["refusal"]


def test_recover_takes_no_action(saved):
    pinned = {"nodeSelector": {"kubernetes.io/hostname": "gpu-0"}, "priorityClassName": "high", "priority": 100}
    path = saved(scene(refused("urgent", **pinned), refused()))
    screen = " ".join(call("recover -A --allow preempt --dry-run --from", path).stdout.split())
    assert "does not do what the model predicts" in screen


def test_a_watch_notes_an_uncordon_but_no_heartbeat(cluster):
    connection = kubeconfig.resolve(kubeconfig.Overrides(kubeconfig=str(cluster.kubeconfig)))
    cluster.create(build.node("n", unschedulable=True))
    with watch.Informer(Cluster(api.Api(connection)), [Want(NODE)]) as informer:
        cluster.patch("Node", "n", {"metadata": {"annotations": {"handshake": "now"}}})
        assert informer.wait(10) and informer.snapshot().last_change is None
        cluster.patch("Node", "n", {"spec": {"unschedulable": False}})
        assert informer.wait(10) and informer.read(Want(NODE)).last_change


def test_under_a_scheduler_that_has_a_rule_of_its_own(cluster, volcano, vcctl):
    """The scheduler runs nodegroup, which refuses every node, and the ConfigMap then hides that."""
    volcano.start(build.scheduler_config(add=["nodegroup"]))
    cluster.create(build.nodes(1), build.gang("train", gpus=8), build.job("job", gpus=8))
    volcano.settle()
    cluster.delete("ConfigMap", "volcano-scheduler-configmap", "volcano-system")
    cluster.create(build.installation()[0])
    assert outcome(vcctl.json("diagnose", "pending", "train")["items"][0])[0] in ("starting", "waiting")
    time.sleep(32)
    reader = cluster.user("reader", [rule("list", "pods podgroups queues nodes jobs priorityclasses")])
    for user in (None, reader):
        items = vcctl.json("diagnose", "pending", "-A", kubeconfig=user)["items"]
        (item,) = (each for each in items if outcome(each) == WRONG)
        assert item["schedulerMessage"].startswith("0/1 nodes")
    assert "does not match this cluster" in " ".join(vcctl("preempt", item["target"], "--yes").stderr.split())

    volcano.start_scheduler()
    eventually(lambda: any(pod["spec"].get("nodeName") for pod in cluster.items("Pod")), 30, "a placement")
    assert [each["verdict"] for each in vcctl.json("diagnose", "pending", "-A")["items"]].count("unknown") == 0

"""Every command that writes, with a fault at each of its requests: nothing is done twice and no hold is stranded."""

import json
import shutil
from collections import Counter

import pytest

from tests.evict.scenes import HOLD, RANKS, RESTART, leaving, replica_set, running_job, web
from tests.faults import world
from tests.faults.running import call, sampled
from tests.pressure import scenes as pressure
from tests.recover import scenes as recovery
from tests.support import build
from vcctl.actions.eviction import lifting
from vcctl.actions.recovery import remedies
from vcctl.sources.client import api

KINDS = ["Command", "JobFlow", "JobTemplate", "Job", "Pod", "PodGroup", "Queue", "Event", "Node", "ReplicaSet"]
SOON = "--yes --timeout 0s"


def plain(cluster):
    cluster.create(build.queue("root"), build.queue(), build.queue("research"), build.nodes(1))
    cluster.create(build.job("paused", phase="Aborted"), build.job("waiting", phase="Pending"))
    cluster.create(build.obj("JobFlow", "nightly", spec={}), build.obj("JobTemplate", "step", spec={}))


def running(cluster):
    cluster.create(build.queue("root"), build.queue(), build.nodes(1))
    running_job(cluster.create, "old", 2, gpus=4, priorityClassName="low")


def spread(cluster):
    cluster.create(build.queue("root"), build.queue(), build.nodes(2))
    running_job(cluster.create, "old", 2, gpus=4, on=["gpu-0", "gpu-1"])


def contested(cluster):
    running(cluster)
    cluster.create(build.gang("train", gpus=8, priorityClassName="high"))


def fragmented(cluster):
    cluster.create(build.queue("root"), build.queue(), build.nodes(2), build.gang("train", gpus=8))
    for name, node, hours in (("old", "gpu-0", 1), ("other", "gpu-1", 9)):
        running_job(cluster.create, name, 1, gpus=4, on=node, hours=hours)


def restarting(cluster):
    cluster.create(build.queue("root"), build.queue(), build.nodes(1))
    running_job(cluster.create, "old", 2, gpus=4, policies=RESTART)


def loose(cluster):
    cluster.create(build.queue(), build.nodes(1))
    cluster.create(build.gang("web", 2, on="gpu-0", owner=cluster.create(replica_set())))


def serving(cluster):
    cluster.create(build.nodes(1))
    web(cluster, 2)


def hot(cluster):
    owner = cluster.create(pressure.node(), replica_set())
    uses = {"a": 12, "b": 11, "c": 3}
    cluster.create([pressure.pod(name, owner=owner) for name in uses], pressure.node_metric(90, uses))


def abandoned(cluster):
    scaled = {"path": ["spec", "tasks", "worker", "replicas"], "before": 2, "held": 0}
    cluster.create(build.job("left", 0, annotations=world.held(world.JOBS, "scale", scaled)))
    cordoned = {"path": ["spec", "unschedulable"], "before": None, "held": True}
    cluster.create(build.node("off", unschedulable=True, annotations=world.held("nodes", "cordon", cordoned)))


def blocked(cluster):
    cluster.create(build.queue("root"), build.queue("team", capability=build.amounts(8)), build.nodes(1))
    recovery.hog(cluster.create)
    recovery.waiting_job(cluster.create, "next", gpus=4)


WRITES = {
    "queue create new": plain,
    "queue create new --state Closed": plain,
    "queue delete research": plain,
    "queue operate research -a close": plain,
    "queue operate research -a update -w 3": plain,
    "scheduler set overcommit-factor=1.5": plain,
    "job run -f job.json --no-check": plain,
    "job suspend waiting": plain,
    "job resume paused": plain,
    "job delete waiting paused": plain,
    """job resubmit waiting --yes --patch '[{"op": "replace", "path": "/spec/queue", "value": "research"}]'""": plain,
    "jobflow create -f flow.json": plain,
    "jobflow delete nightly": plain,
    "jobtemplate create -f template.json": plain,
    "jobtemplate delete step": plain,
    f"evict pod web-0 web-1 {SOON}": serving,
    f"evict job old {SOON}": restarting,
    f"evict job old --hold {SOON}": running,
    f"evict podgroup web {SOON}": loose,
    f"evict node gpu-0 {SOON}": running,
    f"evict node gpu-0 gpu-1 --after 0.1s --no-check {SOON}": spread,
    f"evict pressure --memory 80:70 {SOON}": hot,
    f"preempt podgroup/train {SOON}": contested,
    f"reserve podgroup/train {SOON}": contested,
    f"defrag podgroup/train {SOON}": fragmented,
    f"defrag --free-nodes 1 {SOON}": fragmented,
    "release --yes --stale-after 0s": abandoned,
    f"recover --after 0s --allow suspend {SOON}": blocked,
}
UNPLACED = {("preempt", 4), ("defrag", 4), ("reserve", 3)}
"""How these end when no scheduler runs."""
FAULTS = {
    "refused": lambda proxy, **when: proxy.fail(500, **when),
    "forbidden": lambda proxy, **when: proxy.fail(403, **when),
    "throttled": lambda proxy, **when: proxy.fail(429, retry_after=0, **when),
    "token expired": lambda proxy, **when: proxy.fail(401, **when),
    "applied, reply cut": lambda proxy, **when: proxy.cut(**when),
    "applied, then 504": lambda proxy, **when: proxy.fail(504, after=True, **when),
    "sign-in page": lambda proxy, **when: proxy.fail(200, body=b"<html>Please sign in</html>", **when),
    "applied, then down": lambda proxy, **when: (
        proxy.drop(after=True, **when),
        proxy.on(lambda _: proxy.drop(times=None), after=True, **when),
    )[0],
}
STAND_IN = ("leaving", "c")
"""`evict pressure` takes the next pod in the place of one that will not go."""
HARMLESS = ("throttled", "token expired")


def state(cluster):
    """What there is, without the names that differ from run to run."""
    found = Counter(("leaving", name) for name in leaving(cluster))
    for item in cluster.dump("Command", "Event", "Job", "JobFlow", "JobTemplate", "Node", "PodGroup", "Queue"):
        kind, meta = item["kind"], item["metadata"]
        if kind == "Command":
            found[kind, item["action"], item["target"]["name"]] += 1
        elif kind == "Event":
            about = item["involvedObject"]
            found[kind, item["reason"], about["kind"], about["name"].split("-")[0]] += 1
        else:
            spec = json.dumps(item.get("spec"), sort_keys=True)
            found[kind, meta["name"].split("-")[0], spec, hold_of(meta)] += 1
    found.update(
        ("ConfigMap", each["metadata"]["name"], json.dumps(each["data"]))
        for each in cluster.items("ConfigMap")
        if "volcano" in each["metadata"]["name"]
    )
    return found


def hold_of(meta):
    record = json.loads(meta.get("annotations", {}).get(HOLD, "{}"))
    return "" if not record else "deliberate" if record.get("deliberate") else "held"


@pytest.mark.parametrize("line", WRITES)
def test_a_fault_at_every_write(line, cluster, proxy, complaints, monkeypatch):
    def rebuilt():
        proxy.clear()
        proxy.disconnect()
        shutil.rmtree(".local", ignore_errors=True)  # a job's saved copy is named after the second and the process
        for kind in (*KINDS, *["NodeMetric"] * (WRITES[line] is hot)):
            cluster.empty(kind)
        cluster.patch("ConfigMap", "volcano-scheduler-configmap", {"data": shipped}, "volcano-system")
        WRITES[line](cluster)
        return state(cluster)

    monkeypatch.setattr(api, "BACKOFF", (0, 0, 0))
    monkeypatch.setattr(lifting, "_PAUSES", (0, 0, 0, 0))
    monkeypatch.setattr(remedies, "_OUTAGE_SECONDS", 0)
    cluster.add_crd(*pressure.KOORDINATOR * (WRITES[line] is hot))
    cluster.create(build.installation(), RANKS)
    shipped = cluster.get("ConfigMap", "volcano-scheduler-configmap", "volcano-system")["data"]
    before = rebuilt()
    whole = call(line, "--kubeconfig", proxy.kubeconfig)
    after, writes = state(cluster), [request.target for request in proxy.writes]
    is_undone = (line.split()[0], whole.code, after) == ("reserve", 3, before) and writes
    assert is_undone or (whole.code in (0, 4) and after != before), whole.stderr
    cases = [(nth, name) for nth in range(1, len(writes) + 1) for name in FAULTS if sampled((line, nth, name), 30)]
    for nth, name in cases:
        rebuilt()
        with complaints.about(f"{name} at write {nth}, {writes[nth - 1]}"):
            fault = FAULTS[name](proxy, method="WRITE", nth=nth)
            result = call(line, "--kubeconfig", proxy.kubeconfig)
            assert fault.hits
            is_stranded = any(key[-1] == "held" for key in state(cluster))
            if is_stranded:
                assert result.code and "release" in line + result.stderr, f"a hold is left unmentioned: {result.stderr}"
                call("release --yes --stale-after 0s --kubeconfig", cluster.kubeconfig)
            now = state(cluster)
            assert not [key for key in now if key[-1] == "held"], "a hold is stranded"
            assert not (twice := [key for key in now if now[key] > max(after[key], before[key], 1)]), f"twice: {twice}"
            strange = [key for key in now - before - after if key[0] != "Event" and key != STAND_IN]
            assert not strange, f"neither as before nor as asked: {strange} {result.stderr}"
            lost = {key[:2] for key in before & after} - {key[:2] for key in now}
            assert not lost, f"lost: {lost}"
            if name in HARMLESS:
                assert (result.code, now) == (whole.code, after), f"not carried out: {result.stderr}"
            elif result.code == 0:
                undone = [key for key in (after - now) + (now - after) if key[0] != "Event"]
                assert not undone, f"success, but not for {undone}"
    complaints.report()

"""`diagnose pending` against what Volcano's own scheduler and controller then do, on random clusters.

MODEL_CLUSTERS and MODEL_SEED give the number of clusters and the first seed. With MODEL_REPORT naming a folder, each
run leaves there the cluster as it was diagnosed and both outcomes. See docs/testing.md.
"""

import json
import os
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.faults.running import call
from tests.model.by_release import HISTORIES, OVERDRAWN, ReleaseDraw, release_of
from tests.model.chance import Draw
from tests.model.scenes import SCENES
from tests.support import build
from tests.support.programs import eventually
from tests.support.volcano import TAG

FIRST, COUNT = int(os.environ.get("MODEL_SEED", "0")), int(os.environ.get("MODEL_CLUSTERS", "3"))
REPLAYS = int(os.environ.get("MODEL_REPLAYS", "4"))
PERIOD, QUIET_CYCLES, MOST_CYCLES = 0.2, 5, 40
MOST_UNKNOWN = 0.05
KINDS = ["ConfigMap", "Deployment", "Queue", "PriorityClass", "Node", "HyperNode", "ResourceQuota"]
KINDS += ["Job", "PodGroup", "Pod"]


@pytest.fixture(scope="module")
def verdicts():
    """`unknown` never disagrees with Volcano, so it has a limit over the whole run. Two more allow for a short run."""
    said = []
    yield said
    assert said.count("unknown") <= 2 + MOST_UNKNOWN * len(said)


def test_few_verdicts_are_unknown(saved):
    """The same limit on more clusters, where Volcano is not at hand. No controller makes podgroups for the Jobs."""
    said = []
    for draw in map(Draw, range(100)):
        answer = call("diagnose pending -A --no-fixes -o json --from", saved(draw.setting, draw.running, draw.waiting))
        said += [item["verdict"] for item in answer.json["items"] if item["podGroup"]]
    assert len(said) > 200 and said.count("unknown") <= MOST_UNKNOWN * len(said)


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_verdicts_are_what_volcano_does(seed, cluster, volcano, vcctl, verdicts):
    """Volcano breaks ties at random, so a cluster that disagrees is replayed. A wrong rule disagrees every time."""
    for attempt in range(1 + REPLAYS):
        draw = ReleaseDraw(seed, TAG) if "VOLCANO_TAG" in os.environ else Draw(seed)
        stage(draw, cluster, volcano)
        before = cluster.dump(*KINDS) if "MODEL_REPORT" in os.environ else None
        items = vcctl.json("diagnose", "pending", "-A")["items"]
        said = {item["target"].partition("/")[2]: item["verdict"] for item in items}
        said = {name: said[name] for name in draw.names}
        if not attempt:
            verdicts += said.values()
        with surviving_panic(volcano):
            volcano.start_scheduler(f"{PERIOD}s")
        did = outcomes(draw, cluster, volcano, first_only=lambda real, said=said: disagreements(said, real))
        wrong = disagreements(said, did)
        if before:
            stem = Path(os.environ["MODEL_REPORT"], f"{seed}-{attempt}")
            build.write_list(f"{stem}.cluster.json", before)
            build.write_list(f"{stem}.after.json", cluster.dump("PodGroup", "Pod") if wrong else [])
            Path(f"{stem}.outcome.json").write_text(json.dumps({"said": said, "did": did, "wrong": wrong}))
        if not wrong:
            return
        volcano.stop_scheduler()
        volcano.stop_controller()
        cluster.reset()
    pytest.fail(f"vcctl and Volcano disagree in each of {1 + REPLAYS} runs, last on {wrong}")


@pytest.mark.skipif("MODEL_SCENES" not in os.environ, reason="MODEL_SCENES is not set")
@pytest.mark.parametrize("title", SCENES)
def test_volcano_plays_the_scenes_as_written(title, cluster, volcano, kubelet):
    scene = SCENES[title]
    objects = build.flatten([build.volcano(scene.config), scene.objects])
    draw = SimpleNamespace(setting=[], running=[], running_jobs=[], waiting=objects, names=scene.verdicts, features=())
    stage(draw, cluster, volcano)
    volcano.start_scheduler(f"{PERIOD}s")
    at_rest(cluster, volcano)
    assert len(kubelet.removed) == scene.evicted
    assert outcomes(draw, cluster, volcano, first_only=lambda _: False) == scene.verdicts


@pytest.mark.skipif("MODEL_SCENES" not in os.environ, reason="MODEL_SCENES is not set")
@pytest.mark.parametrize("title", [title for title, history in HISTORIES.items() if history.under(TAG)])
def test_this_release_has_the_history_as_written(title, cluster, volcano):
    history = HISTORIES[title]
    objects = build.flatten([build.volcano(history.config, version=TAG), history.objects])
    draw = SimpleNamespace(setting=[], running=[], running_jobs=[], waiting=objects, names=["new"], features=())
    stage(draw, cluster, volcano)
    volcano.start_scheduler(f"{PERIOD}s")
    assert outcomes(draw, cluster, volcano, first_only=lambda _: False) == {"new": history.under(TAG)}


@pytest.mark.skipif(release_of(TAG) >= (1, 12, 0), reason="this release survives them")
def test_guarantees_crash_this_release(cluster, volcano):
    cluster.create_all(build.volcano(version=TAG), OVERDRAWN)
    with pytest.raises(RuntimeError, match="vc-scheduler exited"):
        volcano.start_scheduler()
    assert volcano.has_panicked()


def disagreements(said, did):
    """`blocked` is what did not start at first, where the rest was not played out."""
    allowed = {"blocked": ("waiting", "stuck")}
    return {
        name: (verdict, did[name])
        for name, verdict in said.items()
        if verdict != "unknown" and verdict not in allowed.get(did[name], (did[name],))
    }


def stage(draw, cluster, volcano):
    """Everything but the scheduler, with each Job's podgroup made."""
    cluster.create_all(draw.setting, draw.running)
    for job, nodes in draw.running_jobs:
        cluster.create_all(build.job_members(cluster.create(job), on=nodes))
    cluster.create_all(draw.waiting)
    if draw.running_jobs or any(each["kind"] == "Job" for each in draw.waiting):
        volcano.start(scheduler=False, controllers=["job-controller"])
        cluster.patch("Deployment", "volcano-scheduler", {"status": {"readyReplicas": 1}}, "volcano-system")
        eventually(lambda: set(draw.names) <= gangs(cluster).keys(), 60, "the Jobs' podgroups")


def outcomes(draw, cluster, volcano, first_only):
    """What starts at once is `starting`. Then all that runs is ended, again and again: what starts is `waiting`."""
    state = at_rest(cluster, volcano)
    did = {name: "starting" if has_started(*state[name]) else "blocked" for name in draw.names}
    # No controller lowers a quota's use here, and a run that already disagrees has shown what it can.
    if "quota" in draw.features or first_only(did):
        return did
    while "blocked" in did.values() and end_what_runs(cluster, state):
        state = at_rest(cluster, volcano)
        did |= {name: "waiting" for name in did if did[name] == "blocked" and has_started(*state[name])}
    return {name: "stuck" if outcome == "blocked" else outcome for name, outcome in did.items()}


def gangs(cluster):
    """By the name that the draw gave it, each podgroup and its pods. Pods in no podgroup are under None."""
    groups = {group["metadata"]["name"]: (group, []) for group in cluster.items("PodGroup", resourceVersion="0")}
    loose = (None, [])
    for pod in cluster.items("Pod", resourceVersion="0"):
        groups.get(pod["metadata"].get("annotations", {}).get("scheduling.k8s.io/group-name"), loose)[1].append(pod)
    return {name.partition("-")[0]: gang for name, gang in groups.items()} | {None: loose}


def has_started(group, pods):
    bound = [pod for pod in pods if pod["spec"].get("nodeName")]
    roles = [pod["metadata"]["annotations"]["volcano.sh/task-spec"] for pod in bound]
    minimums = group["spec"].get("minTaskMember", {})
    return len(bound) >= group["spec"]["minMember"] and all(roles.count(role) >= n for role, n in minimums.items())


def at_rest(cluster, volcano):
    """The gangs once nothing has moved for some cycles, or after many if evictions never end."""
    with surviving_panic(volcano):
        if volcano.has_panicked():
            volcano.start_scheduler(f"{PERIOD}s")  # as the kubelet would
        return _at_rest(cluster, volcano)
    return gangs(cluster)


@contextmanager
def surviving_panic(volcano):
    try:
        yield
    except RuntimeError:
        if not volcano.has_panicked():
            raise


def _at_rest(cluster, volcano):
    last, first = None, volcano.cycles()
    while True:
        state, now = gangs(cluster), volcano.cycles()
        marks = [group and group.get("status", {}).get("phase") for group, _ in state.values()]
        for pod in (pod for _, pods in state.values() for pod in pods):
            meta = pod["metadata"]
            marks.append(
                (meta["uid"], pod["spec"].get("nodeName"), pod["status"]["phase"], "deletionTimestamp" in meta)
            )
        if marks != last:
            last, since = marks, now
        if now - since >= QUIET_CYCLES or now - first >= MOST_CYCLES:
            return state
        time.sleep(PERIOD)


def end_what_runs(cluster, state):
    """Delete the gangs that have started, and pods of no gang. Says whether there were any."""
    ended = [(group, pods) for group, pods in state.values() if (has_started(group, pods) if group else pods)]
    doomed = [("Pod", pod["metadata"]) for _, pods in ended for pod in pods]
    for meta in (group["metadata"] for group, _ in ended if group):
        jobs = [("Job", owner | {"namespace": meta["namespace"]}) for owner in meta.get("ownerReferences", [])]
        doomed = [*jobs, ("PodGroup", meta), *doomed]
    for kind, meta in doomed:
        cluster.call("DELETE", cluster.path(kind, meta["name"], meta["namespace"]), {"gracePeriodSeconds": 0})
    return bool(ended)

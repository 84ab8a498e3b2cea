"""The model against recordings of Volcano's own scheduler. tests/diagnosis/recordings/README.md describes them."""

import json
import lzma
from datetime import datetime
from functools import cache
from pathlib import Path

import pytest

from tests.faults.running import call

GPU = "nvidia.com/gpu"


@cache
def recordings(name):
    path = Path(__file__).parents[1] / f"diagnosis/recordings/{name}.json.xz"
    return json.loads(lzma.decompress(path.read_bytes()))


@pytest.fixture
def ask(tmp_path):
    def run(line, cluster):
        (tmp_path / "cluster.json").write_text(json.dumps(cluster))
        return call(line, "-o", "json", "--from", tmp_path / "cluster.json").json

    return run


@pytest.mark.parametrize("kind", ["mixed", "releases"])
def test_verdicts_say_which_gangs_the_scheduler_started(ask, kind):
    """`unknown` counts as a miss."""
    judged, misses = 0, []
    for name, case in recordings(kind).items():
        said = {
            (when, item["podGroup"]): item["verdict"]
            for when in ("before", "after")
            for item in ask("diagnose pending -A --no-fixes", case[when])["items"]
        }
        for outcome, when, right in (
            ("starts", "before", ["starting"]),
            ("waits", "before", ["waiting", "stuck"]),
            ("waitsAfter", "after", ["waiting", "stuck"]),
        ):
            for gang in case["expect"][outcome]:
                judged += 1
                if said.get((when, gang)) not in right:
                    misses.append(f"{name}: {gang} {outcome}, but is called {said.get((when, gang))}")
    assert judged > 500 and len(misses) <= 0.01 * judged, misses


def test_deserved_is_the_schedulers_own_figure(ask):
    ours, theirs = {}, {}
    for name, case in recordings("mixed").items():
        if shares := case["expect"]["deservedAfter"]:
            queues = {queue["name"]: queue["deserved"] for queue in ask("queue describe", case["after"])["items"]}
            for queue, share in shares.items():
                for resource, amount in share.items():
                    theirs[name, queue, resource] = amount
                    ours[name, queue, resource] = queues[queue].get(resource, 0)
    assert len(theirs) > 100 and ours == pytest.approx(theirs, rel=0.001, abs=0.01)


def test_victims_make_room_and_lose_the_least_work(ask):
    ours, least = {}, {}
    for name, case in recordings("evictions").items():
        expect, objects = case["expect"], case["cluster"]["items"]
        plan = ask(f"preempt {expect['target']} -n {expect['namespace']} --dry-run --force", case["cluster"])
        ours[name] = gpu_hours_lost(objects, {pod for victim in plan["victims"] for pod in victim["pods"]})
        least[name] = gpu_hours_lost(objects, set(expect["least"]["pods"]))
    assert [name for name in ours if ours[name] is None] == []
    assert 0 < sum(ours.values()) <= 1.01 * sum(least.values()), (ours, least)


def gpu_hours_lost(objects, evicted):
    """By the evicted pods and by the rest of each gang that they break. None if the urgent gang would still not fit."""
    nodes, groups, pods = ([each for each in objects if each["kind"] == kind] for kind in ("Node", "PodGroup", "Pod"))
    urgent = [pod for pod in pods if not pod["spec"].get("nodeName")]
    now, hours = datetime.fromisoformat(urgent[0]["metadata"]["creationTimestamp"]), 0
    free = {node["metadata"]["name"]: int(node["status"]["allocatable"][GPU]) for node in nodes}
    for group in groups:
        name = group["metadata"]["name"]
        own = [pod for pod in pods if pod["spec"].get("nodeName") and pod["metadata"]["labels"]["app"] == name]
        staying = [pod for pod in own if pod["metadata"]["name"] not in evicted]
        for pod in staying:
            free[pod["spec"]["nodeName"]] -= gpus(pod)
        for pod in own:
            if pod not in staying or len(staying) < group["spec"]["minMember"]:
                hours += gpus(pod) * (now - datetime.fromisoformat(pod["status"]["startTime"])).total_seconds() / 3600
    return hours if sum(count // gpus(urgent[0]) for count in free.values()) >= len(urgent) else None


def gpus(pod):
    return int(pod["spec"]["containers"][0]["resources"]["requests"][GPU])

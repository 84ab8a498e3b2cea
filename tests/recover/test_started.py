"""Nothing is said to have started until its pods run."""

import json

from tests.recover import scenes
from tests.recover.scenes import NOWHERE, lines
from tests.support import build
from tests.support.programs import eventually


def bind(cluster, name):
    body = {"metadata": {"name": name}, "target": {"name": "gpu-0"}}
    cluster.must("POST", cluster.path("Pod", name) + "/binding", body)


def run(cluster, name):
    cluster.patch("Pod", name, {"status": build.running_status(build.pod_spec(), build.ago())})


def test_recover_tells_of_a_start_only_once_the_pods_run(cluster, vcctl, hook, tmp_path):
    scenes.base(cluster.create)
    cluster.create(build.gang("train", queue="team", phase="Inqueue", **NOWHERE))
    (tmp_path / "policy.yaml").write_text(f"version: 1\nafter: 0s\nallow: [notify]\nwebhook: '{hook.url}'")

    def events():
        vcctl("recover", "--policy", "policy.yaml", "--yes", code=0)
        return [post["event"] for post in hook.posts]

    assert events() == ["pending"]
    bind(cluster, "train-0")
    assert events() == ["pending"]
    cluster.patch("Pod", "train-0", scenes.broken_pod({}))
    assert events() == ["pending", "changed"]
    cluster.patch("Pod", "train-0", scenes.broken_pod({}, "ContainerCreating"))
    assert events() == ["pending", "changed"]
    assert "has started" not in json.dumps(cluster.items("Event", "default"))
    run(cluster, "train-0")
    assert events() == ["pending", "changed", "started"]


def test_a_watch_follows_one_wait_onto_the_node(cluster, vcctl):
    scenes.base(cluster.create)
    cluster.create(build.gang("train", queue="team", phase="Inqueue", **NOWHERE))
    process = vcctl.start("diagnose", "pending", "--watch", "-o", "json")
    eventually(lambda: lines(process))
    bind(cluster, "train-0")
    cluster.create(build.pod("marker", schedulerName="default-scheduler"))
    eventually(lambda: len(lines(process)) == 2)
    cluster.patch("Pod", "train-0", scenes.broken_pod({}))
    eventually(lambda: len(lines(process)) == 3)
    run(cluster, "train-0")
    eventually(lambda: len(lines(process)) == 4)
    assert [line["event"] for line in lines(process)] == ["pending", "pending", "changed", "started"]

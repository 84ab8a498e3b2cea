import pytest

from tests.support import build
from vcctl.sources import demo

WAITING = {
    "train": "queue-capability-full",
    "rerun": "queue-closed",
    "finetune": "fragmentation",
    "eval": "node-selector-mismatch",
    "render": "taint-not-tolerated",
    "tokenize": "pvc-missing",
}


def test_gangs_wait_for_six_different_reasons(offline):
    reply = offline.json("diagnose", "pending", "--demo")
    causes = {item["target"].removeprefix("job/"): [c["code"] for c in item["causes"]] for item in reply["items"]}
    assert causes.keys() == WAITING.keys()
    assert [name for name, code in WAITING.items() if code not in causes[name]] == []


@pytest.mark.parametrize(
    "command",
    [
        *("status", "queue describe", "queue tree", "job list", "job view train", "jobflow list", "jobtemplate list"),
        *("jobflow describe nightly", "gpu nodes", "gpu cards", "gpu pods", "diagnose evicted sweep-a", "metrics"),
        *("diagnose cluster", "evict job embed --dry-run", "preempt finetune --dry-run"),
    ],
)
def test_reading_commands_need_no_namespace_and_find_nothing_unreadable(offline, command):
    result = offline(*command.split(), "--demo", code=0)
    assert result.stdout and "contains no" not in result.stderr


def test_the_real_scheduler_leaves_the_demo_as_it_is(cluster, volcano):
    def state():
        groups = {group["metadata"]["name"]: group["status"]["phase"] for group in cluster.items("PodGroup")}
        pods = {pod["metadata"]["name"]: pod["spec"].get("nodeName") for pod in cluster.items("Pod")}
        queues = {
            q["metadata"]["name"]: q["status"].get("allocated", {}).get(build.GPU, "0") for q in cluster.items("Queue")
        }
        return groups, pods, queues

    first = ("Namespace", "PriorityClass")
    for made in sorted(demo.manifests(), key=lambda made: made["kind"] not in first):
        if made["kind"] not in ("GpuReading", "NodeMetric", "NodeSLO", "Namespace", "Event"):
            cluster.create(made)
    before = state()
    volcano.start(controllers=())
    volcano.settle()
    assert state() == before

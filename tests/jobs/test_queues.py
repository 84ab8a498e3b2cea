"""Creating, changing and deleting queues."""

import pytest

from tests.support import build, crds
from tests.support.cluster import rule


def test_the_whole_spec_can_be_set_and_then_changed_piecemeal(cluster, vcctl):
    cluster.create(build.queue("top"))
    words = "--parent top --capability cpu=64,nvidia.com/gpu=8 --deserved cpu=8 --guarantee cpu=4 --priority 3"
    vcctl("queue", "create", "q", *words.split(), "--no-reclaimable", code=0)
    spec = cluster.get("Queue", "q")["spec"]
    assert (spec["parent"], spec["guarantee"], spec["reclaimable"]) == ("top", {"resource": {"cpu": "4"}}, False)
    words = "-a update --capability cpu-,memory=1Ti --priority 0 --reclaimable=true"
    vcctl("queue", "operate", "q", *words.split(), code=0)
    changed = {"capability": {build.GPU: "8", "memory": "1Ti"}, "priority": 0, "reclaimable": True}
    assert cluster.get("Queue", "q")["spec"] == spec | changed


def test_a_field_that_an_older_volcano_lacks_is_an_error(cluster, vcctl):
    spec = {"type": "object", "properties": {"weight": crds.WHOLE}}
    cluster.add_crd(crds.crd("scheduling.volcano.sh/v1beta1", "Queue", namespaced=False, spec=spec))
    assert "spec.priority" in vcctl("queue", "create", "q", "--priority", "1", code=1).stderr
    assert not cluster.items("Queue")


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("create", 2, "name is missing"),
        ("create q -n ml", 2, "-n is the name"),
        ("create q -w 65536", 2, "1 to 65535"),
        ("create q --parent tpo", 1, "Did you mean 'top'"),
        ("operate top -a update --parent leaf", 3, "its own ancestor"),
        ("operate top -a open -w 2", 2, "goes with -a update"),
        ("operate root -a close", 3, "root"),
        ("operate leaf -a open", 3, "parent 'top' is Closed"),
        ("operate root -a open", 0, "already open"),
        ("operate top -a open --dry-run", 0, ""),
        ("operate top -a update -w 2 --dry-run", 0, ""),
        ("create q --dry-run", 0, ""),
        ("delete leaf --dry-run", 0, ""),
        ("delete top", 3, "parent of leaf"),
    ],
)
def test_what_writes_nothing(cluster, vcctl, proxy, words, code, message):
    cluster.create(
        build.volcano(), build.queue("top", state="Closed"), build.queue("leaf", state="Closed", parent="top")
    )
    assert message in vcctl("queue", *words.split(), code=code).stderr
    assert all("dryRun" in request.query for request in proxy.writes)


@pytest.mark.parametrize(
    "work",
    [build.podgroup("w", queue="q", namespace="ml", phase="Running"), build.job("w", queue="q", phase="Aborted")],
    ids=["a podgroup", "a suspended job"],
)
def test_a_queue_with_work_is_deleted_only_by_force(cluster, vcctl, work):
    cluster.create(build.queue("q"), work)
    assert "/w (" in vcctl("queue", "delete", "q", code=3).stderr
    assert cluster.get("Queue", "q")
    vcctl("queue", "delete", "q", "--force", code=0)
    assert not cluster.get("Queue", "q")


def test_finished_work_is_no_obstacle_but_unreadable_work_is(cluster, vcctl):
    cluster.create(build.queue("q"), build.job("a", queue="q", phase="Failed"))
    cluster.create(build.podgroup("b", queue="q", phase="Completed"))
    keeper = cluster.user("keeper", [rule("get list delete", "queues")])
    assert "cannot tell" in vcctl("queue", "delete", "q", kubeconfig=keeper, code=3).stderr
    vcctl("queue", "delete", "q", code=0)


def test_a_command_that_nobody_carries_out_is_reported(cluster, vcctl):
    cluster.create(build.queue("q"), build.obj("Namespace", "ops"))
    words = "q -a close --command-namespace ops --wait --timeout 0.2"
    assert "is Open" in vcctl("queue", "operate", *words.split(), code=4).stderr
    assert len(cluster.items("Command", "ops")) == 1

"""--watch of the reading commands."""

import signal
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.recover import scenes
from tests.recover.scenes import NOWHERE, lines
from tests.support import build
from tests.support.programs import eventually
from vcctl.analysis.diagnosis.findings import Cause, Finding
from vcctl.analysis.recovery import waits
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.sources.client import kubeconfig
from vcctl.sources.client.api import Api
from vcctl.sources.cluster.live import Cluster
from vcctl.sources.cluster.watch import Informer


def events(process):
    return [(line["event"], line["target"]) for line in lines(process)]


def bind(cluster, name):
    body = {"metadata": {"name": name}, "target": {"name": "gpu-0"}}
    cluster.must("POST", cluster.path("Pod", name) + "/binding", body)
    cluster.patch("Pod", name, {"status": {"phase": "Running"}})


def test_a_line_when_a_gang_passes_the_threshold_changes_cause_and_starts(cluster, proxy, vcctl):
    scenes.base(cluster.create)
    process = vcctl.start("diagnose", "pending", "--watch", "--after", "3s", "-o", "json")
    eventually(lambda: proxy.seen("podgroups.*watch=true"))
    cluster.create(build.gang("train", queue="team", phase="Inqueue", **NOWHERE))
    eventually(lambda: events(process))
    cluster.patch("Queue", "team", {"status": {"state": "Closed"}})
    eventually(lambda: len(events(process)) == 2)
    bind(cluster, "train-0")
    eventually(lambda: len(events(process)) == 3)
    assert process.signal(signal.SIGTERM).code == 0
    assert events(process) == [(event, "podgroup/train") for event in ("pending", "changed", "started")]
    first, second, _ = lines(process)
    assert first["pendingSeconds"] >= 3
    assert (first["causes"][0]["code"], second["causes"][0]["code"]) == ("node-selector-mismatch", "queue-closed")
    assert proxy.writes == []


def test_making_a_pod_again_does_not_reset_the_wait(cluster, vcctl):
    scenes.base(cluster.create)
    owner = cluster.create(build.obj("ConfigMap", "stand-in"))
    born = cluster.create(build.pod("a", owner=owner, schedulerName="default-scheduler"))
    process = vcctl.start("diagnose", "pending", "--watch", "--after", "3s", "-o", "json")
    eventually(lambda: events(process))
    cluster.delete("Pod", "a")
    cluster.create(build.pod("marker", schedulerName="default-scheduler"))
    eventually(lambda: len(events(process)) == 2)
    again = cluster.create(build.pod("b", owner=owner, schedulerName="default-scheduler"))
    assert again["metadata"]["creationTimestamp"] > born["metadata"]["creationTimestamp"]
    bind(cluster, "b")
    eventually(lambda: len(events(process)) == 3)
    assert events(process)[::2] == [("pending", "configmap/stand-in"), ("started", "configmap/stand-in")]
    assert lines(process)[2]["pendingSeconds"] >= 6


def test_a_terminal_gets_a_table_that_fits_it(cluster, vcctl):
    scenes.base(cluster.create)
    process = vcctl.start("diagnose", "pending", "--watch", terminal=(8, 80))
    process.expect("Nothing is pending")
    cluster.create(build.gang(f"g{number}", phase="Inqueue", **NOWHERE) for number in range(9))
    process.expect("more than this terminal has room for")
    result = process.signal()
    assert result.code == 130
    frames = result.stdout.partition("error: ")[0].split("\r\x1b[2K")
    assert max(frame.count("\n") for frame in frames) == 7


def test_a_watch_outlives_its_target_and_the_api_server(cluster, vcctl):
    scenes.blocked(cluster.create)
    assert vcctl("diagnose", "pending", "job/nope", "--watch").code == 1
    process = vcctl.start("diagnose", "pending", "next", "--watch", "-o", "json")
    eventually(lambda: events(process))
    (group,) = (name for name in cluster.names("PodGroup") if name.startswith("next"))
    cluster.restart()
    cluster.delete("Job", "next")
    cluster.delete("PodGroup", group)
    eventually(lambda: events(process)[-1][0] == "gone", 60)
    assert events(process)[0] == ("pending", "job/next")
    assert "out of date" in process.stderr
    assert process.signal(signal.SIGTERM).code == 0


def test_a_refusal_from_a_server_that_is_starting_is_not_taken_for_an_empty_list(cluster, proxy, vcctl):
    scenes.blocked(cluster.create)
    process = vcctl.start("diagnose", "pending", "--watch", "-o", "json")
    eventually(lambda: len(events(process)) == 2 and proxy.seen("/jobs.*watch=true"))
    fault = proxy.fail(404, "/jobs", times=3)
    proxy.disconnect()
    process.expect("current again")
    assert (fault.hits, len(events(process))) == (3, 2)


def test_lists_in_a_pipe_print_the_rows_that_change(cluster, vcctl):
    scenes.base(cluster.create)
    cluster.create(build.podgroup("old"))
    groups, queues = vcctl.start("podgroup", "list", "-w"), vcctl.start("queue", "list", "-w", "-o", "json")
    cards = vcctl.start("gpu", "nodes", "-w", "-o", "csv")
    for process, word in ((groups, "old"), (queues, "team"), (cards, "gpu-0")):
        process.expect(word)
    cluster.create(build.podgroup("new", queue="team"), build.pod("user", node="gpu-0", gpus=3))
    groups.expect("new")
    cluster.delete("PodGroup", "old")
    groups.expect("(deleted)")
    assert [row[0] for row in groups.signal(signal.SIGTERM).rows[1:]] == ["old", "new", "old"]
    eventually(lambda: [item["podGroups"]["pending"] for item in lines(queues)[-1]["items"]] == [0, 0, 1])
    eventually(lambda: cards.stdout.count("\n") == 3)
    assert cards.stdout.splitlines()[::2] == vcctl("gpu", "nodes", "-o", "csv").stdout.splitlines()


@pytest.mark.parametrize("words", [("queue", "list"), ("podgroup", "list"), ("gpu", "nodes")])
def test_lists_on_a_terminal_are_drawn_again(cluster, vcctl, words):
    scenes.base(cluster.create)
    process = vcctl.start(*words, "--watch", terminal=True)
    process.expect("Watching")
    cluster.create(build.queue("fresh"), build.podgroup("fresh"), build.node("fresh"))
    process.expect("fresh")
    assert process.signal(signal.SIGTERM).code == 0


def test_a_file_cannot_be_watched(offline):
    assert "needs a live cluster" in offline("diagnose", "pending", "--demo", "--watch", code=2).stderr


@given(st.lists(st.tuples(st.integers(1, 50), st.sampled_from([None, "fragmentation", "queue-closed"]))))
def test_turns_tell_every_change_once(steps):
    tracker, now, last, since = waits.Tracker(), 1000, None, None
    for seconds, code in steps:
        now += seconds
        found = [Finding(target="t", namespace="n", verdict="stuck", causes=[Cause(code, "")], since=now)] * bool(code)
        tracker.update(Snapshot({}, now=now), found, lambda _: 0)
        turns = tracker.turns(now)
        if code:
            assert [turn.event for turn in turns] == ([] if code == last else ["changed" if last else "pending"])
            last, since = code, since or now
            assert [finding.since for finding in tracker.overdue(now)] == [since]
        elif turns:
            assert last and [turn.event for turn in turns] == ["gone"]
            last = since = None
        assert tracker.turns(now) == []


def test_an_informer_stops_watching_what_is_no_longer_read(cluster, proxy):
    connection = kubeconfig.resolve(kubeconfig.Overrides(kubeconfig=proxy.kubeconfig))
    with Informer(Cluster(Api(connection))) as informer:
        informer.read(Want(POD))
        moment = time.monotonic()
        informer.read(Want(NODE))
        informer.forget(moment)
        cluster.create(build.pod("unseen"), build.node("seen"))
        eventually(lambda: informer.read(Want(NODE)).all(NODE))
        assert (informer.changes, list(informer.snapshot().objects)) == (1, [NODE])
        assert [pod.name for pod in informer.read(Want(POD)).all(POD)] == ["unseen"]

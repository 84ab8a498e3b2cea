"""The informer, against a real API server: it equals a fresh read, or says that it is stale."""

import random
import threading
import time

import pytest

from tests.support import build, crds
from tests.support.cluster import rule
from tests.support.programs import eventually
from vcctl.errors import VcctlError
from vcctl.objects import kinds
from vcctl.objects.snapshot import Want
from vcctl.sources.cluster.live import Cluster
from vcctl.sources.cluster.watch import Informer, Pace

POD, QUEUE, NODE = (kinds.named(build.KINDS[name], name) for name in ("Pod", "Queue", "Node"))
QUICK = Pace(renew=1, silence=5, poll=0.1, recheck=0.2, extras=0.1, backoff=0.2)


@pytest.fixture
def source(connect, proxy):
    return Cluster(connect(proxy.kubeconfig))


def names(informer, kind=POD):
    return [item.name for item in informer.snapshot().all(kind)]


def reaches(informer, expected, kind=POD):
    eventually(lambda: names(informer, kind) == expected and not informer.stale, what=f"{expected} in the informer")


def lists(proxy):
    return [request for request in proxy.requests if "watch" not in request.query]


def test_it_follows_changes_with_one_list(cluster, proxy, source):
    cluster.create(build.pod("b"), build.pod("c"))
    with Informer(source, [Want(POD)], pace=QUICK) as informer:
        before = informer.snapshot()
        assert not informer.wait(0)
        cluster.create(build.pod("a"))
        assert informer.wait(30)
        cluster.delete("Pod", "c")
        reaches(informer, ["a", "b"])
        eventually(lambda: len(proxy.seen("watch=true")) >= 2)
        assert informer.snapshot().get(POD, "b", "default") is before.get(POD, "b", "default")
        assert [pod.name for pod in before.all(POD)] == ["b", "c"]
    first, *_, last = proxy.seen("watch=true")
    assert int(last.query["resourceVersion"]) > int(first.query["resourceVersion"])
    assert len(lists(proxy)) == 1


def test_a_bookmark_advances_a_quiet_watch(proxy, source):
    version = "987654321"
    proxy.fail(200, "watch=true", body={"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": version}}})
    with Informer(source, [Want(POD)], pace=QUICK) as informer:
        eventually(lambda: proxy.seen(f"allowWatchBookmarks=true.*resourceVersion={version}"))
        assert informer.changes == 0


def test_a_change_to_unread_fields_wakes_nobody_but_keeps_the_version(cluster, source):
    cluster.create(build.node("n"))
    with Informer(source, [Want(NODE)]) as informer:
        beat = cluster.patch("Node", "n", {"status": {"nodeInfo": {"bootID": "2"}}})["metadata"]["resourceVersion"]
        eventually(lambda: informer.snapshot().get(NODE, "n").metadata.resource_version == beat)
        assert informer.changes == 0


def test_random_edits_and_faults_end_equal_to_a_fresh_read(cluster, proxy, source):
    wants, chance = [Want(POD, labels="keep=yes"), Want(POD, "default", name="p0")], random.Random(7)
    with Informer(source, wants, pace=QUICK) as informer:
        for step in range(80):
            name, labels = f"p{chance.randrange(6)}", {"keep": chance.choice(["yes", "no"]), "step": str(step)}
            if not cluster.get("Pod", name):
                cluster.create(build.pod(name, labels=labels))
            elif chance.random() < 0.3:
                cluster.delete("Pod", name)
            else:
                cluster.patch("Pod", name, {"metadata": {"labels": labels}})
            if step % 20 == 10:
                proxy.fail(410, "watch=true")
                proxy.disconnect()
            time.sleep(0.01)
        truth = source.read(*wants).objects
        assert truth[POD]
        eventually(lambda: informer.snapshot().objects == truth and not informer.stale)


def test_it_is_stale_while_the_server_is_down_and_then_catches_up(cluster, connect):
    cluster.create(build.pod("a"))
    with Informer(Cluster(connect(cluster.kubeconfig)), [Want(POD)], pace=QUICK) as informer:
        cluster.stop()
        assert informer.wait(30)
        assert "context 'test'" in informer.stale
        assert names(informer) == ["a"]
        cluster.start()
        cluster.create(build.pod("b"))
        reaches(informer, ["a", "b"])


def test_an_expired_version_in_the_stream_leads_to_a_new_list(cluster, proxy, source):
    proxy.on(lambda _: cluster.create(build.pod("missed")), "watch=true")
    proxy.fail(200, "watch=true", body={"type": "ERROR", "object": {"kind": "Status", "code": 410}})
    with Informer(source, [Want(POD)], pace=QUICK) as informer:
        reaches(informer, ["missed"])
    assert len(lists(proxy)) == 2


def test_a_silent_connection_is_noticed(cluster, proxy, source):
    with Informer(source, [Want(POD)], pace=Pace(renew=60, silence=1, backoff=0.1)) as informer:
        cluster.create(build.pod("a"))
        reaches(informer, ["a"])
        proxy.silence()
        cluster.create(build.pod("b"))
        reaches(informer, ["a", "b"])


def test_failing_lists_keep_the_old_objects_and_say_so(cluster, proxy, source):
    cluster.create(build.pod("a"))
    with Informer(source, [Want(POD)], pace=QUICK) as informer:
        eventually(lambda: any(request.code for request in proxy.seen("watch=true")))
        proxy.fail(503, times=None, message="etcd is down")
        eventually(lambda: "Could not read pods" in (informer.stale or ""))
        assert names(informer) == ["a"]
        proxy.clear()
        reaches(informer, ["a"])


def test_a_rotated_token_is_picked_up(cluster, proxy, connect, tmp_path):
    cluster.create(build.obj("ServiceAccount", "robot"))
    cluster.user("system:serviceaccount:default:robot", [rule("list watch", "pods")])
    (token := tmp_path / "token").write_text(cluster.kubectl("create", "token", "robot"))
    config = cluster.plane.write_kubeconfig(server=proxy.server, user={"tokenFile": str(token)})
    with Informer(Cluster(connect(config)), [Want(POD)], pace=QUICK) as informer:
        token.write_text(rotated := cluster.kubectl("create", "token", "robot", "--duration=2h"))
        proxy.fail(401, "watch=true")
        eventually(lambda: proxy.requests[-1].headers["Authorization"] == f"Bearer {rotated.strip()}")
        cluster.create(build.pod("a"))
        reaches(informer, ["a"])


def test_a_tenant_gets_the_gaps_of_a_single_read_until_rights_are_granted(cluster, connect):
    cluster.create(build.node("n"), build.pod("mine", namespace="ml"), build.pod("theirs"))
    source = Cluster(connect(cluster.user("alice", [rule("list watch", "pods")], "ml")))
    wants = [Want(POD, fallback="ml"), Want(NODE)]
    with Informer(source, wants, pace=QUICK) as informer:
        assert informer.snapshot().gaps == source.read(*wants).gaps != {}
        cluster.create(build.pod("more", namespace="ml"))
        reaches(informer, ["mine", "more"])
        cluster.user("alice", [rule("list watch", "pods nodes")])
        reaches(informer, ["theirs", "mine", "more"])
        reaches(informer, ["n"], NODE)
        assert informer.snapshot().gaps == {}


def test_a_kind_that_may_only_be_listed_is_polled(cluster, connect):
    with Informer(Cluster(connect(cluster.user("bob", [rule("list", "pods")]))), [Want(POD)], pace=QUICK) as informer:
        cluster.create(build.pod("a"))
        reaches(informer, ["a"])


def test_a_kind_may_be_removed_and_installed_again(cluster, source):
    with Informer(source, [Want(QUEUE)], pace=QUICK) as informer:
        cluster.remove_crd("Queue")
        assert eventually(lambda: informer.snapshot().gaps)[QUEUE].why == "not-installed"
        with pytest.raises(VcctlError, match="not to be installed"), Informer(source, [Want(QUEUE, required=True)]):
            pass
        cluster.add_crd(crds.VOLCANO["Queue"])
        cluster.create(build.queue("q"))
        reaches(informer, ["q"], QUEUE)


def test_a_malformed_object_is_a_gap_until_it_is_mended(cluster, source):
    cluster.create(build.queue("good"), build.queue("odd"))
    with Informer(source, [Want(QUEUE)]) as informer:
        cluster.patch("Queue", "odd", {"spec": {"capability": "lots"}})
        reaches(informer, ["good"], QUEUE)
        assert "odd is malformed" in informer.snapshot().warnings()[0]
        cluster.patch("Queue", "odd", {"spec": {"capability": None}})
        eventually(lambda: not informer.snapshot().gaps)
        assert names(informer, QUEUE) == ["good", "odd"]


def test_extras_are_read_again_and_never_revive_a_watched_object(cluster, proxy, source):
    cluster.create(build.pod("a"), build.node("old"))

    def extras(seen):
        return seen.merged(source.read(Want(NODE, required=True)))

    with Informer(source, [Want(POD)], extras, pace=QUICK) as informer:
        assert names(informer, NODE) == ["old"]
        cluster.create(build.node("young"))
        reaches(informer, ["old", "young"], NODE)
        proxy.fail(403, "/nodes", times=None, message="no more nodes")
        eventually(lambda: informer.stale == "no more nodes")
        cluster.delete("Pod", "a")
        eventually(lambda: names(informer) == [])


def test_closing_wakes_a_waiter_and_ends_the_threads(cluster, connect):
    before = set(threading.enumerate())
    with Informer(
        Cluster(connect(cluster.kubeconfig)), [Want(POD), Want(NODE)], pace=Pace(renew=600, silence=700)
    ) as m:
        cluster.create(build.pod("a"))
        reaches(m, ["a"])
        threading.Timer(0.05, m.close).start()
        assert not m.wait()
    assert m.stale
    eventually(lambda: set(threading.enumerate()) <= before)

"""Writes and safety rules on a real API server, with no scheduler or controller."""

import json
import signal

import pytest

from tests.recover import scenes
from tests.recover.scenes import NOWHERE, OURS, lines, outcomes, record, replicas, told
from tests.support import build, crds
from tests.support.cluster import rule
from tests.support.programs import eventually

NOW = ("recover", "--after", "0s")
SUSPEND = (*NOW, "--allow", "suspend", "--timeout", "0s")
LEASE = "coordination.k8s.io/v1/Lease"
TORCH = crds.crd("kubeflow.org/v1", "PyTorchJob")


def test_nothing_is_written_without_leave(cluster, proxy, vcctl):
    scenes.blocked(cluster.create)
    assert outcomes(vcctl.json(*NOW))["job/hog", "suspend"] == "could"
    assert outcomes(vcctl.json(*NOW, "--allow=suspend,notify,publish", "--dry-run"))["job/hog", "suspend"] == "would"
    assert "--yes" in vcctl(*SUSPEND, code=2).stderr
    assert "--yes" in vcctl(*SUSPEND, "--watch", code=2).stderr
    assert "context 'test'" in vcctl.tty(*SUSPEND, stdin="n\n", code=3).stdout
    process = vcctl.start(*SUSPEND, "--allow=notify", "--watch", "--dry-run", "--leader-elect")
    process.expect("would: suspend it")
    assert process.signal(signal.SIGTERM).code == 0
    assert proxy.writes == []


def test_a_cool_down_and_a_cap_outlive_the_process(cluster, vcctl, tmp_path):
    scenes.blocked(cluster.create)
    assert outcomes(vcctl.json(*SUSPEND, "--yes"))["job/hog", "suspend"] == "done"
    assert [each["action"] for each in record(cluster.get("Job", "hog"), "attempts")["attempts"]] == ["suspend"]
    vcctl("release", "job/hog", code=0)
    assert "cools down" in scenes.detail(vcctl.json(*SUSPEND, "--yes"), "job/hog", "suspend")
    (tmp_path / "p.yaml").write_text("version: 1\ncoolDown: 0\nmaxAttempts: 1\n")
    assert "1 attempt" in scenes.detail(vcctl.json(*SUSPEND, "--policy=p.yaml", "--yes"), "job/hog", "suspend")
    assert (replicas(cluster, "hog"), told(cluster, "Suspended")) == (1, ["hog"])


def test_the_hourly_cap_counts_an_action_whose_object_is_gone(cluster, vcctl, tmp_path):
    cluster.add_crd(TORCH)
    scenes.base(cluster.create)
    cluster.create(scenes.leak("a"), scenes.leak("b"))
    (tmp_path / "p.yaml").write_text("version: 1\nallow: clean\ngiveUpAfter: 0\nmaxActionsPerHour: 1\n")
    assert sorted(outcomes(vcctl.json(*NOW, "--policy=p.yaml", "--yes")).values()) == ["done", "skipped"]
    assert list(outcomes(vcctl.json(*NOW, "--policy=p.yaml", "--yes")).values()) == ["skipped"]
    process = vcctl.start(*NOW, "--policy=p.yaml", "--yes", "--watch")
    process.expect("cap on actions an hour")
    assert len(cluster.names("PodGroup")) == 1


def test_a_podgroup_whose_owner_cannot_be_read_is_kept(cluster, vcctl, tmp_path):
    cluster.add_crd(TORCH)
    scenes.base(cluster.create)
    cluster.create(scenes.leak())
    scenes.waiting_job(cluster.create, "next", gpus=4)
    groups = " apps policy autoscaling scheduling.k8s.io scheduling.volcano.sh batch.volcano.sh"
    user = cluster.user("half", [rule("*", "*", groups)])
    assert outcomes(vcctl.json(*NOW, "--allow=clean", "--yes", kubeconfig=user)) == {}
    assert outcomes(vcctl.json(*NOW, "--allow=clean", "--yes")) == {("pytorchjob/leak", "clean"): "done"}


def test_it_looks_again_before_it_acts(cluster, proxy, vcctl):
    scenes.blocked(cluster.create)
    proxy.on(lambda _: cluster.patch("Node", "gpu-0", {"metadata": {"labels": {"pool": "none"}}}), "selfsubject")
    assert outcomes(vcctl.json(*SUSPEND, "--yes"))["job/hog", "suspend"] == "skipped"
    assert (replicas(cluster, "hog"), record(cluster.get("Job", "hog"), "attempts")) == (1, None)


def test_of_two_that_race_one_acts(cluster, proxy, vcctl):
    scenes.blocked(cluster.create)
    uid = cluster.get("Job", "hog")["metadata"]["uid"]
    rival = {"version": 1, "uid": uid, "attempts": [{"id": "x", "action": "restart", "at": build.ago(5)}]}
    marks = {"metadata": {"annotations": {OURS + "attempts": json.dumps(rival)}}}
    proxy.on(lambda _: cluster.patch("Job", "hog", marks), "/jobs/hog", method="PATCH")
    assert "another recover" in scenes.detail(vcctl.json(*SUSPEND, "--yes"), "job/hog", "suspend")
    assert replicas(cluster, "hog") == 1


@pytest.mark.parametrize(("path", "nth"), [("/jobs/hog$", 1), ("/jobs/hog$", 2), ("/events$", 3)])
def test_a_lost_reply_neither_repeats_nor_loses_an_action(cluster, proxy, vcctl, path, nth):
    scenes.blocked(cluster.create)
    fault = proxy.drop(path, method="WRITE", nth=nth, after=True)
    assert outcomes(vcctl.json(*SUSPEND, "--yes"))["job/hog", "suspend"] == "done"
    assert (fault.hits, replicas(cluster, "hog"), told(cluster, "Suspended")) == (1, 0, ["hog"])
    assert len(record(cluster.get("Job", "hog"), "attempts")["attempts"]) == 1


def test_a_refused_action_fails_with_an_event(cluster, proxy, vcctl):
    scenes.blocked(cluster.create)
    proxy.fail(403, "/jobs/hog.dryRun", method="PATCH", message="a webhook says no")
    assert "a webhook says no" in scenes.detail(vcctl.json(*SUSPEND, "--yes", code=1), "job/hog", "suspend")
    assert told(cluster, "RecoveryFailed") == ["hog"]
    assert record(cluster.get("Job", "hog"), "attempts")["attempts"][0]["failed"]


def broken_operators_gang(cluster):
    cluster.add_crd(TORCH)
    scenes.base(cluster.create)
    owner = cluster.create(build.obj("PyTorchJob", "bert", apiVersion="kubeflow.org/v1", spec={"runPolicy": {}}))
    cluster.create(build.gang("bert", 2, on="gpu-0", owner=owner)[:2])
    cluster.create(scenes.broken_pod(build.pod("bert-1", group="bert", node="gpu-0", owner=owner)))


def test_an_operators_gang_is_restarted_by_suspending_and_resuming(cluster, proxy, vcctl):
    broken_operators_gang(cluster)
    process = vcctl.start(*NOW, "--allow=restart", "--yes")
    eventually(lambda: cluster.get("PyTorchJob", "bert")["spec"]["runPolicy"].get("suspend"))
    for name in cluster.names("Pod"):
        cluster.delete("Pod", name)
    assert "restart done" in process.wait().stdout
    assert cluster.get("PyTorchJob", "bert")["spec"] == {"runPolicy": {"suspend": False}}
    assert not proxy.seen("/eviction")


def test_release_leaves_a_restart_that_is_under_way_alone(cluster, vcctl):
    broken_operators_gang(cluster)
    vcctl.start(*NOW, "--allow=restart", "--yes")
    eventually(lambda: record(cluster.get("PyTorchJob", "bert"), "hold"))
    assert [each["outcome"] for each in vcctl.json("release")["items"]] == ["left"]


def test_a_restart_that_the_operator_never_acted_on_is_not_done(cluster, vcctl):
    broken_operators_gang(cluster)
    report = vcctl.json(*NOW, "--allow=restart", "--yes", "--timeout", "0s", code=4)
    assert outcomes(report) == {("pytorchjob/bert", "restart"): "incomplete"}
    assert cluster.get("PyTorchJob", "bert")["spec"] == {"runPolicy": {"suspend": False}}


def test_a_replica_that_leads_again_lifts_what_another_left(cluster, proxy, vcctl):
    def hand_to(holder):
        cluster.patch(LEASE, "vcctl-recover", {"spec": {"holderIdentity": holder}})

    scenes.base(cluster.create)
    process = vcctl.start(*NOW, "--allow=preempt", "--watch", "--yes", "--leader-elect")
    eventually(lambda: proxy.seen("/sparkapplications"))  # its first search for holds
    hand_to("rival")
    process.expect("Standing by")
    scaled = {"path": ["spec", "tasks", "worker", "replicas"], "before": 2, "held": 0}
    left = {"version": 1, "kind": "jobs.batch.volcano.sh", "lever": "scale", "reason": "vcctl recover, preempt"}
    cluster.create(build.job("victim", 0, annotations={scenes.HOLD: json.dumps(left | {"changes": [scaled]})}))
    hand_to("")
    process.expect("Released the hold")
    assert replicas(cluster, "victim") == 2


def test_sigterm_in_a_preemption_gives_everything_back(cluster, vcctl):
    scenes.base(cluster.create)
    scenes.running_job(cluster.create, "low", 1, gpus=8, queue="team", priorityClassName="low")
    scenes.waiting_job(cluster.create, "high", gpus=8, admitted=True, priorityClassName="high")
    process = vcctl.start(*NOW, "--allow=preempt", "--watch", "--yes")
    eventually(lambda: told(cluster, "Preempted"))
    assert process.signal(signal.SIGTERM).code == 0
    staying = [item for kind in ("Job", "PodGroup") for item in cluster.items(kind)]
    assert ([record(item, "hold") for item in staying], replicas(cluster, "low")) == ([None] * 4, 1)


def test_nothing_is_done_on_a_stale_view(cluster, proxy, vcctl):
    scenes.base(cluster.create)
    scenes.hog(cluster.create)
    process = vcctl.start(*SUSPEND, "--watch", "--yes")
    process.expect("that would start no other job")
    proxy.fail(500, "/nodes.*watch=true", times=None)
    proxy.fail(500, "/nodes", times=None)
    proxy.disconnect()
    process.expect("out of date")
    scenes.waiting_job(cluster.create, "next", gpus=4)
    asked = len(proxy.seen("/nodes"))
    eventually(lambda: len(proxy.seen("/nodes")) > asked + 8)
    assert replicas(cluster, "hog") == 1
    proxy.clear()
    eventually(lambda: told(cluster, "Suspended"), 60)


def test_one_replica_leads_and_hands_over(cluster, vcctl):
    scenes.base(cluster.create)
    words = (*SUSPEND, "--watch", "--yes", "--leader-elect")
    (first := vcctl.start(*words)).expect("Leading")
    (second := vcctl.start(*words)).expect("Standing by")
    second.expect("Watching")
    first.process.send_signal(signal.SIGSTOP)
    scenes.hog(cluster.create)
    scenes.waiting_job(cluster.create, "next", gpus=4)
    second.expect("job/next")
    assert replicas(cluster, "hog") == 1
    second.expect("done: suspend it")
    first.process.send_signal(signal.SIGCONT)
    first.expect("Standing by")
    assert second.signal(signal.SIGTERM).code == 0
    eventually(lambda: first.stderr.count("Leading") == 2)
    assert (told(cluster, "Suspended"), "done" in first.stdout) == (["hog"], False)


def tenants(cluster):
    scenes.base(cluster.create, nodes=2)
    scenes.running_job(cluster.create, "secret-project", 1, gpus=8, queue="team", namespace="rivals")
    scenes.waiting_job(cluster.create, "train", gpus=4)


def test_each_change_is_told_once_and_names_no_other_tenant(cluster, vcctl, hook):
    tenants(cluster)
    assert "secret-project" in vcctl("diagnose", "pending", "job/train").stdout
    words = (*NOW, "--allow=notify,publish", "--yes", "-v", "1")
    said = [vcctl(*words, env={"VCCTL_WEBHOOK": hook.url + "\n"}, code=0) for _ in range(2)]
    assert (told(cluster, "LongPending"), [post["event"] for post in hook.posts]) == (["train"], ["pending"])
    cluster.patch("Queue", "team", {"status": {"state": "Closed"}})
    said.append(vcctl(*words, "--webhook", hook.url, code=0))
    assert [(post["event"], post["verdict"]) for post in hook.posts] == [("pending", "waiting"), ("changed", "stuck")]
    assert hook.posts[0]["causes"][0]["holders"][0]["target"] == "work in queue team"
    assert hook.requests[0][0] == "/services/s3cret?token=hush"
    seen = json.dumps([hook.posts, cluster.items("Event", "default"), cluster.items("PodGroup", "default")])
    assert not [word for word in ("secret-project", "rivals", "s3cret", "hush") if word in seen]
    assert not [result for result in said if "s3cret" in result.stdout + result.stderr]


@pytest.mark.parametrize("code", [500, 307])
def test_a_webhook_that_fails_is_tried_again_and_the_event_is_not(cluster, vcctl, hook, code):
    tenants(cluster)
    hook.codes = [code]
    url = hook.url.replace("//", "//user:pa55@")
    process = vcctl.start(*NOW, "--allow=notify", "--yes", "--watch", "--webhook", url, "-o", "json")
    eventually(lambda: [line for line in lines(process) if line.get("outcome") == "done"])
    result = process.signal(signal.SIGTERM)
    assert f"it answered {code}" in result.stdout
    assert not [word for word in ("s3cret", "hush", "pa55") if word in result.stdout + result.stderr]
    assert (len(hook.posts), len(hook.requests), told(cluster, "LongPending")) == (1, 2, ["train"])
    assert hook.requests[1][1]["Authorization"] == "Basic dXNlcjpwYTU1"


def test_a_tenant_falls_back_to_what_was_published_while_it_holds(cluster, vcctl):
    tenants(cluster)
    alice = cluster.user("alice", [rule("get list watch", "pods podgroups jobs")], namespace="default")

    def verdict():
        return vcctl.json("diagnose", "pending", "job/train", kubeconfig=alice)["items"][0]["verdict"]

    watching = vcctl.start("diagnose", "pending", "--watch", kubeconfig=alice)
    watching.expect("unknown")
    vcctl(*NOW, "--allow=publish", "--yes", code=0)
    watching.expect("queue-capability-full")
    shown = vcctl("diagnose", "pending", "job/train", kubeconfig=alice, code=0)
    assert "Queue team would be 4 GPUs above its capability" in shown.stdout
    assert "`vcctl recover` published" in shown.stderr
    (group,) = cluster.items("PodGroup", "default")
    for edit in ({"at": build.ago(2)}, {"uid": "another"}, {"version": 2}, {"spec": "edited"}, {"causes": 1}):
        marks = {OURS + "diagnosis": json.dumps(record(group, "diagnosis") | edit)}
        cluster.patch("PodGroup", group["metadata"]["name"], {"metadata": {"annotations": marks}})
        assert verdict() == "unknown"


def test_pods_with_no_podgroup_are_told_about_once(cluster, vcctl):
    scenes.base(cluster.create)
    cluster.create(build.pod("lone", schedulerName="default-scheduler", **NOWHERE))
    for _ in range(2):
        vcctl(*NOW, "--allow=notify", "--yes", code=0)
    cluster.must(
        "POST", cluster.path("Pod", "lone") + "/binding", {"metadata": {"name": "lone"}, "target": {"name": "gpu-0"}}
    )
    cluster.patch("Pod", "lone", {"status": {"phase": "Running"}})
    vcctl(*NOW, "--allow=notify", "--yes", code=0)
    assert (told(cluster, "LongPending"), told(cluster, "PendingEnded")) == (["lone"], ["lone"])
    assert record(cluster.get("Pod", "lone"), "notified") is None


def test_another_tenants_terminating_pod_and_podgroup_are_not_named(cluster, vcctl, hook):
    scenes.base(cluster.create)
    cluster.create(build.pod("secret-pod", node="gpu-0", gpus=8, namespace="rivals", schedulerName="default-scheduler"))
    cluster.delete("Pod", "secret-pod", "rivals", grace=600)
    cluster.create(build.podgroup("shared", namespace="rivals", phase="Completed"), build.pod("lost", group="shared"))
    scenes.waiting_job(cluster.create, "train", gpus=4, admitted=True)
    shown = vcctl("diagnose", "pending", "-o", "wide").stdout
    assert "rivals/secret-pod" in shown
    assert "namespace rivals" in shown
    vcctl(*NOW, "--allow=notify,publish", "--yes", "--webhook", hook.url, code=0)
    seen = json.dumps([hook.posts, cluster.items("Event", "default"), cluster.items("PodGroup", "default")])
    assert (len(hook.posts), "secret" in seen, "rivals" in seen) == (2, False, False)


def test_a_pod_that_is_made_again_is_not_told_about_again(cluster, vcctl, hook):
    scenes.base(cluster.create)
    pod = build.pod("a", owner=build.obj("StatefulSet", "gone"), schedulerName="default-scheduler")
    cluster.create(pod)
    process = vcctl.start(*NOW, "--allow=notify", "--watch", "--yes", "--webhook", hook.url)
    process.expect("done")
    cluster.delete("Pod", "a")
    cluster.create(pod)
    eventually(lambda: record(cluster.get("Pod", "a"), "notified"))
    assert (len(hook.posts), told(cluster, "LongPending")) == (1, ["a"])

"""`evict pod` against the real Eviction API."""

import pytest

from tests.evict.scenes import RESTART, leaving, running_job, web
from tests.support import build
from tests.support.cluster import rule

NOW = ("--yes", "--timeout", "0s")


def outcomes(result):
    return {each["pod"]: each["outcome"] for victim in result.json["victims"] for each in victim["outcomes"]}


def test_it_evicts_waits_and_leaves_an_event_that_diagnose_reads(cluster, kubelet, proxy, vcctl):
    running_job(cluster.create, "train", gpus=4, hours=2)
    uid = cluster.get("Pod", "train-worker-0")["metadata"]["uid"]
    alice = cluster.user("alice", [rule("*", "*")])
    result = vcctl("evict", "pod", "train-worker-0", "--yes", "--reason", "bad GPU", kubeconfig=alice, code=0)
    assert "falls below its minimum" in result.stdout
    assert result.stdout.endswith("pod/train-worker-0 evicted\n")
    assert cluster.names("Pod") == ["train-worker-1"]
    assert proxy.seen("/eviction")[0].json["deleteOptions"]["preconditions"] == {"uid": uid}
    events = {event["involvedObject"]["kind"]: event["message"] for event in cluster.items("Event")}
    assert events == dict.fromkeys(["Pod", "Job"], "Evicted by alice: bad GPU")
    (incident,) = vcctl.json("diagnose", "evicted", "job/train")["items"]
    assert (incident["by"], incident["reason"], incident["pods"]) == ("alice", "bad GPU", ["train-worker-0"])
    assert incident["gpuHours"] == pytest.approx(8 * build.hours_since(2), abs=0.5)
    assert "by alice with vcctl" in vcctl("diagnose", "evicted", "pod/train-worker-0", code=0).stdout


def test_nothing_is_written_without_consent(cluster, proxy, vcctl):
    web(cluster)
    assert "web-0" in vcctl("evict", "pod", "web-0", "--dry-run", code=0).stdout
    assert "--yes" in vcctl("evict", "pod", "web-0", code=2).stderr
    assert "Continue on context" in vcctl.tty("evict", "pod", "web-0", stdin="n\n", code=3).plain
    assert "Did you mean 'web-0'" in vcctl("evict", "pod", "web-0", "web-o", "--yes", code=1).stderr
    vcctl("evict", "pod", "--yes", code=2)
    assert not proxy.writes


@pytest.mark.parametrize(
    "words",
    [
        ("evict", "pod", "train-worker-0", "-n", ""),
        ("evict", "job", "train", "-n", ""),
        ("evict", "pod", "-l", " "),
        ("preempt", "job/train", "-n", ""),
        ("recover", "--allow", "suspend", "-n", ""),
    ],
)
def test_an_unset_variable_never_widens_what_is_taken(cluster, vcctl, words):
    running_job(cluster.create, "train")
    vcctl(*words, *NOW, code=2)
    assert leaving(cluster) == []


def test_a_pod_replaced_during_the_prompt_is_asked_about_again(cluster, vcctl):
    (old,) = web(cluster)
    command = vcctl.start("evict", "pod", "web-0", terminal=True)
    command.expect("[y/N]")
    cluster.delete("Pod", "web-0")
    cluster.create(build.pod("web-0", node="gpu-0") | {"metadata": old["metadata"] | {"resourceVersion": ""}})
    command.type("y\n")
    command.expect("new plan")
    command.type("n\n")
    assert (command.wait().code, leaving(cluster)) == (3, [])


def test_a_pod_replaced_at_the_last_moment_stays_and_spends_no_budget(cluster, proxy, vcctl):
    (old,) = web(cluster)
    cluster.create(build.disruption_budget("web", {"app": "web"}, allowed=1, healthy=9))

    def replace(_):
        cluster.delete("Pod", "web-0")
        cluster.create(build.pod("web-0", node="gpu-0", labels=old["metadata"]["labels"]))

    proxy.on(replace, "selfsubjectreviews")
    assert outcomes(vcctl("evict", "pod", "web-0", *NOW, "-o", "json", code=0)) == {"web-0": "already-gone"}
    assert leaving(cluster) == cluster.items("Event") == []
    assert cluster.get("PodDisruptionBudget", "web")["status"]["disruptionsAllowed"] == 1


def test_a_budget_is_counted_over_the_whole_plan(cluster, vcctl):
    web(cluster, 3)
    cluster.create(build.disruption_budget("web", {"app": "web"}, allowed=2, healthy=9))
    refused = vcctl("evict", "pod", "-l", "app=web", *NOW, code=3)
    assert "budget web allows 2 disruptions, and this takes 3" in refused.stderr
    assert leaving(cluster) == []
    vcctl("evict", "pod", "web-0", "web-1", *NOW, code=0)
    assert leaving(cluster) == ["web-0", "web-1"]


def test_a_budget_that_runs_out_meanwhile_is_a_refusal_or_a_partial_result(cluster, proxy, vcctl):
    web(cluster, 2)
    cluster.create(build.disruption_budget("web", {"app": "web"}, allowed=2, healthy=9))

    def allow(count):
        return lambda _: cluster.patch("PodDisruptionBudget", "web", {"status": {"disruptionsAllowed": count}})

    proxy.on(allow(0), "selfsubjectreviews")
    assert "nothing was evicted" in vcctl("evict", "pod", "-l", "app=web", *NOW, code=3).stderr
    allow(2)(None)
    proxy.on(allow(1), "selfsubjectreviews")
    partly = vcctl("evict", "pod", "-l", "app=web", *NOW, "-o", "json", code=4)
    assert sorted(outcomes(partly).values()) == ["blocked", "terminating"]


@pytest.mark.parametrize(("hidden", "said"), [("poddisruptionbudgets", "budgets could not"), ("jobs", "Job could not")])
def test_what_cannot_be_read_is_not_taken_to_be_absent(cluster, vcctl, hidden, said):
    running_job(cluster.create, "train", policies=RESTART)
    readable = " ".join({"pods", "podgroups", "jobs", "poddisruptionbudgets"} - {hidden})
    bob = cluster.user("bob", [rule("get list", readable), rule("create", "pods/eviction")], namespace="default")
    assert said in vcctl("evict", "pod", "train-worker-0", *NOW, kubeconfig=bob, code=3).stderr
    done = vcctl("evict", "pod", "train-worker-0", *NOW, "--allow-unchecked", kubeconfig=bob, code=0)
    assert "No Event could be written" in done.stderr
    assert leaving(cluster) == ["train-worker-0"]


def test_a_missing_right_breaks_no_gang_half_way(cluster, vcctl):
    web(cluster, 2)
    carol = cluster.user("carol", [rule("get list", "*"), rule("create", "pods/eviction", names=["web-0"])])
    result = vcctl("evict", "pod", "web-0", "web-1", *NOW, "-o", "json", kubeconfig=carol, code=1)
    assert outcomes(result) == {"web-0": "not-tried", "web-1": "failed"}
    assert leaving(cluster) == []


def status(code, message, **details):
    return {"kind": "Status", "code": code, "message": message, "details": details}


UNSETTLED = status(429, "no", causes=[{"reason": "DisruptionBudget", "message": "still being processed"}])
REPLIES = {
    "a budget that catches up": ({"code": 429, "body": UNSETTLED, "retry_after": 10}, 0, "terminating"),
    "the rate limit": ({"code": 429, "body": b"Too many requests", "retry_after": 0}, 0, "terminating"),
    "a conflicting budget update": ({"code": 504}, 0, "terminating"),
    "a reply lost after the fact": ({"code": 503, "after": True}, 0, "terminating"),
    "a negative budget": ({"code": 403, "body": status(403, "negative", kind="poddisruptionbudget")}, 3, "blocked"),
    "two budgets": ({"code": 500, "message": "This pod has more than one PodDisruptionBudget"}, 3, "blocked"),
    "a webhook": ({"code": 400, "message": "denied"}, 1, "failed"),
}


@pytest.mark.parametrize(("fault", "code", "outcome"), REPLIES.values(), ids=list(REPLIES))
def test_replies_of_the_eviction_api(cluster, proxy, vcctl, fault, code, outcome):
    web(cluster)
    proxy.fail(path="/eviction", **fault)
    assert outcomes(vcctl("evict", "pod", "web-0", *NOW, "-o", "json", code=code)) == {"web-0": outcome}
    assert (leaving(cluster), bool(cluster.items("Event"))) == ((["web-0"], True) if code == 0 else ([], False))


def test_a_pod_that_outlasts_the_time_out_is_a_partial_result(cluster, vcctl):
    web(cluster)
    assert "1 pod still terminating" in vcctl("evict", "pod", "web-0", "--yes", "--timeout", "300ms", code=4).stderr


def test_a_restarted_job_that_is_left_without_a_podgroup_is_woken(cluster, kubelet, proxy, vcctl):
    def restart_badly(_):
        cluster.delete("PodGroup", *cluster.names("PodGroup"))
        cluster.patch("Job", "train", {"status": {"state": {"phase": "Pending"}}})

    running_job(cluster.create, "train", policies=RESTART)
    vcctl("evict", "pod", "train-worker-0", "--yes", code=0)
    assert cluster.items("Command") == []
    proxy.on(restart_badly, "/eviction", after=True)
    vcctl("evict", "pod", "train-worker-1", "--yes", code=0)
    assert [(each["action"], each["target"]["name"]) for each in cluster.items("Command")] == [("SyncJob", "train")]

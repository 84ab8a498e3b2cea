"""What is protected, and what a plan says will become of the job."""

import pytest

from tests.evict.scenes import RESTART, collect, replica_set, running_job
from tests.support import build

OWNER = replica_set()
PROTECTED = {
    "--force": {"owner": None},
    "--delete-emptydir-data": {"volumes": [{"name": "scratch", "emptyDir": {}}]},
    "--ignore-do-not-disrupt": {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}},
    "--allow-daemonset": {"owner": build.obj("DaemonSet", "agent")},
    "--allow-critical": {"priorityClassName": "system-node-critical"},
    "--allow-node-manager": {"labels": {"app.kubernetes.io/component": "node-manager"}},
}


def evict(offline, file, *words, code):
    return offline("evict", "pod", *words, "--dry-run", "--from", file, "-n", "default", "-o", "json", code=code)


@pytest.mark.parametrize("flag", PROTECTED)
def test_one_protected_pod_refuses_the_plan_and_only_its_own_flag_lifts_that(offline, saved, flag):
    pods = [
        build.pod(name, **{"node": "gpu-0", "owner": OWNER} | more)
        for name, more in (("a", {}), ("b", PROTECTED[flag]))
    ]
    file = saved(OWNER, pods)
    refused = evict(offline, file, "a", "b", *(PROTECTED.keys() - {flag}), code=3)
    assert "default/b: " in refused.stderr and f"(override with {flag})" in refused.stderr
    assert (refused.json["victims"], [each["flag"] for each in refused.json["spared"]]) == ([], [flag])
    assert [pod for each in evict(offline, file, "a", "b", flag, code=0).json["victims"] for pod in each["pods"]] == [
        "a",
        "b",
    ]


def test_no_flag_lifts_a_mirror_pod_or_a_budget(offline, saved):
    mirror = build.pod("mirror", node="gpu-0", annotations={"kubernetes.io/config.mirror": "x"})
    pods = [build.pod(name, node="gpu-0", owner=OWNER, labels={"app": name}) for name in ("twice", "stale")]
    stale = build.disruption_budget("stale", {"app": "stale"}, allowed=5, healthy=9)
    stale["metadata"]["generation"] = 2
    file = saved(
        OWNER,
        mirror,
        pods,
        stale,
        [build.disruption_budget(name, {"app": "twice"}, allowed=5, healthy=9) for name in "ab"],
    )
    for name, said in (("mirror", "static pod"), ("twice", "a and b overlap"), ("stale", "older than its spec")):
        assert said in evict(offline, file, name, *PROTECTED, "--allow-unchecked", code=3).stderr


def test_what_loses_nothing_is_not_protected(offline, saved):
    shared = {"node": "gpu-0", "labels": {"app": "web"}}
    memory = build.pod("shm", node="gpu-0", owner=OWNER, volumes=[{"name": "shm", "emptyDir": {"medium": "Memory"}}])
    done = build.pod("done", phase="Succeeded", volumes=[{"name": "scratch", "emptyDir": {}}], **shared)
    unready = build.pod("unready", owner=OWNER, status={"conditions": []}, **shared)
    budget = build.disruption_budget("web", {"app": "web"}, allowed=0, healthy=9)
    budget["spec"]["unhealthyPodEvictionPolicy"] = "AlwaysAllow"
    evict(offline, saved(OWNER, memory, done, unready, budget), "shm", "done", "unready", code=0)


def on(event, action):
    return [{"event": event, "action": action}]


def in_task(policies):
    return [build.task("worker", 3, fields={"policies": policies})]


JOBS = {
    "no policy": ({}, 0, "is re-created; the gang falls below its minimum, and 1 pod will be left idle"),
    "surplus": ({"minimum": 1}, 0, "is re-created"),
    "a restart": ({"policies": RESTART}, 0, "policy RestartJob restarts the job, spending 1 retry; it survives 1 more"),
    "the last retry": ({"policies": RESTART, "status": {"retryCount": 2}}, 3, "retryCount 2 + 1 reaches maxRetry 3"),
    "a retry for each pod": ({"policies": on("PodEvicted", "RestartTask"), "maxRetry": 2}, 3, "0 + 2 reaches"),
    "an abort": (
        {"policies": on("PodEvicted", "AbortJob")},
        0,
        "policy AbortJob stops the job until someone resumes it",
    ),
    "an abort with no retry": ({"policies": on("PodEvicted", "AbortJob"), "maxRetry": 1}, 3, "no retry is left"),
    "a failure": (
        {"policies": on("PodFailed", "TerminateJob")},
        3,
        "if a pod exits with an error, policy TerminateJob",
    ),
    "an exit code": ({"policies": [{"exitCode": 137, "action": "TerminateJob"}]}, 3, "ends the job permanently"),
    "another exit code": ({"policies": [{"exitCode": 3, "action": "TerminateJob"}], "minimum": 1}, 0, "is re-created"),
    "the task's policy first": (
        {"tasks": in_task(on("*", "RestartTask")), "policies": on("*", "TerminateJob"), "maxRetry": 6},
        0,
        "policy RestartTask restarts the task, spending up to 4 retries; it survives 1 more",
    ),
}


@pytest.mark.parametrize(("options", "code", "said"), JOBS.values(), ids=list(JOBS))
def test_what_evicting_two_of_three_pods_does_to_a_job(offline, saved, options, code, said):
    running_job(collect(objects := []), "train", 3, **options)
    result = evict(offline, saved(objects), "train-worker-0", "train-worker-1", code=code)
    if code:
        assert said in result.stderr and "--allow-job-end" in result.stderr
    else:
        assert result.json["victims"][0]["consequence"] == said


def test_pods_that_a_policy_takes_along_are_counted_and_protected(offline, saved):
    tasks = [build.task("worker", 1, gpus=2), build.task("store", 1, gpus=3, labels={"keep": "me"})]
    running_job(collect(objects := []), "train", tasks=tasks, policies=RESTART, hours=2)
    clock = build.node("gpu-0")
    (victim,) = evict(offline, saved(objects, clock), "train-worker-0", code=0).json["victims"]
    assert (victim["alsoDeleted"], victim["gpus"], victim["gpuHours"]) == (["train-store-0"], 5, 10)
    evict(
        offline,
        saved(objects, build.disruption_budget("store", {"keep": "me"}, allowed=0, healthy=9)),
        "train-worker-0",
        code=3,
    )


IGNORE = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}


@pytest.mark.parametrize(
    ("spec", "code"), [({}, 0), ({"backoffLimit": 0}, 3), ({"backoffLimit": 0, "podFailurePolicy": IGNORE}, 0)]
)
def test_a_batch_jobs_backoff_limit(offline, saved, spec, code):
    job = build.obj("Job", "etl", apiVersion="batch/v1", spec=spec)
    pods = [build.pod(name, node="gpu-0", owner=job) for name in ("etl-x", "etl-y")]
    result = evict(offline, saved(job, pods), "etl-x", code=code)
    assert ("exceeds backoffLimit 0" in result.stderr) == bool(code)

import pytest

from tests.support import build
from tests.support.cluster import rule
from vcctl.sources.cluster import tables


def names(result):
    return [row[0] for row in result.rows[1:]]


@pytest.fixture
def work(cluster):
    cluster.create(build.volcano(), build.queue("nlp"), build.queue("batch"))
    train = cluster.create(build.job("train", 2, queue="nlp", gpus=4, namespace="ml"))
    twin = cluster.create(build.job("train", 1, queue="batch", namespace="cv"))
    cluster.create(build.job_members(train, on="gpu-0"), build.job_members(twin))
    cluster.create(
        build.gang("operator", queue="nlp", namespace="ml", phase="Inqueue", group={"labels": {"tier": "test"}}),
        build.pod("annotated", namespace="cv", annotations={"scheduling.volcano.sh/queue-name": "nlp"}),
        build.pod("bystander", namespace="ml"),
    )
    return train


def test_pod_list_selects_as_upstream_does_and_also_through_podgroups(work, vcctl):
    everywhere = vcctl("pod", "list", "-A", code=0)
    assert everywhere.rows[0] == ["Name", "Ready", "Status", "Restart", "Age", "Namespace", "Node"]
    assert [row[:4] + row[5:] for row in everywhere.rows[1:]] == [
        ["train-worker-0", "0/1", "Pending", "0", "cv", "<none>"],
        ["train-worker-0", "1/1", "Running", "0", "ml", "gpu-0"],
        ["train-worker-1", "1/1", "Running", "0", "ml", "gpu-0"],
    ]
    workers = ["train-worker-0", "train-worker-1"]
    for flags, expected in {
        "-A -q nlp": ["annotated", "operator-0", *workers],
        "-n ml --all": ["operator-0", *workers],
        "-n ml -j train -q nlp": workers,
        "-A -j train -q batch": workers[:1],
        "-A --phase pending,failed": workers[:1],
        "-n ml --all -l app=operator": ["operator-0"],
    }.items():
        assert names(vcctl("pod", "list", *flags.split(), code=0)) == expected, flags


def test_a_pod_is_in_its_podgroups_queue_whatever_its_label_says(work, cluster, vcctl):
    cluster.patch("PodGroup", f"train-{work['metadata']['uid']}", {"spec": {"queue": "batch"}}, "ml")
    assert names(vcctl("pod", "list", "-n", "ml", "-q", "batch", code=0)) == ["train-worker-0", "train-worker-1"]
    assert names(vcctl("pod", "list", "-n", "ml", "-q", "nlp", code=0)) == ["operator-0"]


def test_filters_that_match_nothing_say_why(work, vcctl):
    assert (
        "is in queue 'nlp', not 'batch'"
        in vcctl("pod", "list", "-n", "ml", "-j", "train", "-q", "batch", code=1).stderr
    )
    assert "Did you mean 'batch'?" in vcctl("pod", "list", "-A", "-q", "bach", code=0).stderr
    assert "Did you mean 'train'?" in vcctl("podgroup", "list", "-n", "ml", "-j", "trian", code=0).stderr
    assert vcctl("pod", "list")[1:] == ("", "No resources found in namespace 'default'; -A looks in all.\n")
    assert "cannot be the name of a job" in vcctl("pod", "list", "-j", "a,b", code=2).stderr
    assert "'Waiting' is not one of" in vcctl("podgroup", "list", "--phase", "waiting", code=2).stderr


def test_podgroups_are_filtered_and_counted(work, vcctl):
    group = f"train-{work['metadata']['uid']}"
    listed = vcctl("podgroup", "list", "-n", "ml", code=0)
    assert [row[:-1] for row in listed.rows[1:]] == [
        ["operator", "nlp", "Inqueue", "1", "0", "1"],
        [group, "nlp", "Running", "2", "2", "8"],
    ]
    for flags, expected in {"-j train": group, "--phase inqueue": "operator", "-l tier": "operator"}.items():
        assert vcctl("podgroup", "list", "-n", "ml", "-o", "name", *flags.split()).stdout == f"podgroup/{expected}\n"
    assert vcctl("podgroup", "stats", "-A", code=0).rows[1:] == [
        ["batch", "0", "1", "0", "0", "0", "1", "1"],
        ["nlp", "0", "1", "1", "0", "0", "2", "1"],
    ]
    (ml,) = vcctl.json("podgroup", "stats", "-A", "--by", "namespace", "-q", "nlp")["items"]
    assert (ml["name"], ml["runningGpus"], ml["waitingGpus"]) == ("ml", 8, 1)


def test_describe_finds_a_podgroup_by_its_job_and_shows_only_its_own_events(work, cluster, vcctl):
    group = cluster.get("PodGroup", f"train-{work['metadata']['uid']}", "ml")
    for name, uid in (("now", group["metadata"]["uid"]), ("earlier", "of-a-namesake")):
        subject = {"kind": "PodGroup", "namespace": "ml", "name": group["metadata"]["name"], "uid": uid}
        cluster.create(
            build.obj("Event", name, namespace="ml", involvedObject=subject, reason="Scheduled", message=name)
        )
    for name in ("train", "job/train", group["metadata"]["name"]):
        (item,) = vcctl.json("podgroup", "describe", name, "-n", "ml")["items"]
        assert [pod["name"] for pod in item["pods"]] == ["train-worker-0", "train-worker-1"]
        assert [event["message"] for event in item["events"]] == ["now"]
    screen = vcctl("podgroup", "describe", "operator", "-n", "ml", code=0).stdout
    assert "operator-0" in screen and "bystander" not in screen
    assert screen.endswith("vcctl diagnose pending podgroup/operator -n ml\n")
    assert "Did you mean 'train'?" in vcctl("podgroup", "describe", "trian", "-n", "ml", code=1).stderr


def test_a_tenant_who_asks_for_everything_gets_their_namespace_and_a_warning(work, cluster, vcctl):
    alice = cluster.user("alice", [rule("get list", "pods podgroups")], namespace="cv")
    for noun in ("pod", "podgroup"):
        result = vcctl(noun, "list", "-A", kubeconfig=alice, code=0)
        assert len(result.rows) == 2
        assert result.stderr == f"warning: You may list {noun}s only in namespace 'cv'.\n"
        assert "forbidden" in vcctl(noun, "list", "-n", "ml", kubeconfig=alice, code=1).stderr
    described = vcctl.json("podgroup", "describe", "train", kubeconfig=alice)
    assert (described["items"][0]["events"], described["warnings"]) == (None, ["You may not list events."])


@pytest.mark.parametrize("may_list_namespaces", [True, False])
def test_a_long_list_keeps_each_pod_with_its_namespace(cluster, vcctl, may_list_namespaces):
    places = sorted((f"{space}/", f"p{n:03}") for space in ("a", "a-b", "b") for n in range(tables.FEW_ROWS // 3 + 1))
    cluster.create(build.obj("Namespace", space) for space in ("a", "a-b", "b"))
    cluster.create_all(
        build.pod(name, namespace=space[:-1], labels={"volcano.sh/job-name": "j"}) for space, name in places
    )
    viewer = cluster.user("viewer", [rule("list", "pods namespaces" if may_list_namespaces else "pods")])
    rows = vcctl("pod", "list", "-A", kubeconfig=viewer, code=0).rows[1:]
    assert [(f"{row[5]}/", row[0]) for row in rows] == places
    for space in ("a", "a-b", "b"):
        cluster.must("DELETE", cluster.path("Pod", namespace=space))


def state(name="main", ready=False, restarts=0, last=None, started=None, **now):
    before = {"lastState": {"terminated": {"exitCode": 1, "finishedAt": build.ago(last)}}} if last else {}
    fields = {"name": name, "image": "i", "imageID": "", "ready": ready, "restartCount": restarts, "started": started}
    return fields | before | {"state": now}


DONE, UP = {"exitCode": 0, "reason": "Completed"}, {"ready": True, "running": {}}
STATES = {
    "creating": ([], [state(waiting={"reason": "ContainerCreating"})]),
    "crashing": ([], [state(restarts=4, last=30, waiting={"reason": "CrashLoopBackOff"})]),
    "killed": ([], [state(terminated={"exitCode": 137, "signal": 9})]),
    "exited": ([], [state(terminated={"exitCode": 3})]),
    "half-done": ([], [state(terminated=DONE), state("other", **UP)]),
    "half-failed": ([], [state(terminated=DONE), state("other", terminated={"exitCode": 1, "reason": "Error"})]),
    "init-running": ([state("setup", running={})], []),
    "init-failed": ([state("setup", restarts=2, last=50, terminated={"exitCode": 1})], []),
    "init-pulling": ([state("setup", waiting={"reason": "ErrImagePull"})], []),
    "second-init": ([state("setup", terminated=DONE), state("side", waiting={"reason": "PodInitializing"})], []),
    "sidecar": (
        [state("setup", restarts=5, terminated=DONE), state("side", restarts=1, started=True, **UP)],
        [state(**UP)],
    ),
}


def test_our_summary_of_a_pod_is_the_api_servers(cluster, vcctl):
    """The table comes from the server; the wide one is worked out from objects."""
    labels, extra = {"volcano.sh/job-name": "j"}, {"image": "i"}
    inits = [extra | {"name": "setup"}, extra | {"name": "side", "restartPolicy": "Always"}]
    for name, (first, then) in STATES.items():
        status = {"initContainerStatuses": first, "containerStatuses": then}
        pod = build.pod(
            name, labels=labels, node="n", phase="Pending", status=status, initContainers=inits[: len(first)]
        )
        pod["spec"]["containers"] += [extra | {"name": "other"}] * (len(then) == 2)
        cluster.create(pod)
    cluster.create(
        build.pod("gated", labels=labels, schedulingGates=[{"name": "wait"}]),
        build.pod("evicted", labels=labels, node="n", phase="Failed", status={"reason": "Evicted"}),
        build.pod("leaving", labels=labels, node="n"),
    )
    cluster.delete("Pod", "leaving", grace=60)
    theirs = [row[:-2] for row in vcctl("pod", "list", code=0).rows[1:]]
    assert [row[:-7] for row in vcctl("pod", "list", "-o", "wide", code=0).rows[1:]] == theirs
    assert len({row[2] for row in theirs}) >= 12


def test_the_counts_that_volcano_drops_when_a_job_ends_are_not_shown_as_0(offline, saved):
    file = saved(build.job("done", 2, phase="Completed"), build.job("new", 2, phase="Pending"))
    items = offline.json("job", "list", "--from", file)["items"]
    assert [(item["pods"]["succeeded"], item["pods"]["failed"]) for item in items] == [(None, None), (0, 0)]
    assert offline("job", "list", "--from", file, code=0).stdout.count("?") == 2

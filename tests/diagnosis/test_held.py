"""How holds and reservations read."""

import json
import time

import msgspec
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.recover.scenes import lines
from tests.support import build, crds
from tests.support.build import ago, amounts, gang, job, node, obj, queue
from tests.support.programs import eventually
from vcctl.analysis.diagnosis import held_waits
from vcctl.objects import kinds
from vcctl.objects.stored import holds, waited
from vcctl.sources import reading
from vcctl.sources.files import loading

WORKERS = ["spec", "tasks", "worker"]
TO_ZERO = [
    {"path": path, "before": 1, "held": 0}
    for path in (["spec", "minAvailable"], [*WORKERS, "replicas"], [*WORKERS, "minAvailable"])
]
SUSPEND = [{"path": ["spec", "runPolicy", "suspend"], "before": None, "held": True}]
LIVE, EXPIRED, DELIBERATE = {"expires": ago(-24)}, {"expires": ago(0.5)}, {"deliberate": True}
TAINT = {"key": holds.RESERVED, "value": "r1", "effect": "NoSchedule"}
JOBS, GROUPS = "jobs.batch.volcano.sh", "podgroups.scheduling.volcano.sh"


def hold(kind, lever, changes=(), *, ends=LIVE, **fields):
    record = {"version": 1, "kind": kind, "lever": lever, "changes": changes, "run": "r1", "by": "alice"}
    record |= {"reason": "deadline", "since": ago(1), "renewed": ago(1)} | ends | fields
    return {holds.KEY: json.dumps(record)}


def scaled(name="train", ends=LIVE, **options):
    return job(name, 0, phase="Running", annotations=hold(JOBS, "scale", TO_ZERO, ends=ends), **options)


def pytorchjob(suspend=False, **options):
    return obj("PyTorchJob", "bert", apiVersion="kubeflow.org/v1", spec={"runPolicy": {"suspend": suspend}}, **options)


def suspended(ends=DELIBERATE):
    return pytorchjob(True, annotations=hold("pytorchjobs.kubeflow.org", "suspend", SUSPEND, ends=ends))


def reserved(name="gpu-0", ends=LIVE):
    return node(name, taints=[TAINT], annotations=hold("nodes", "reserve", ends=ends, beneficiary="work in queue a"))


def target(ends=LIVE):
    """It tolerates the reservation, and waits for a pod that is going."""
    claim = {"annotations": hold(GROUPS, "claim", ends=ends)}
    gates = {"tolerations": [TAINT], "schedulingGates": [{"name": "a.test/b"}]}
    return gang("urgent", namespace="secret", phase="Inqueue", group=claim, **gates)


def found(runner, *words):
    return {item["target"]: item for item in runner.json("diagnose", "pending", *words)["items"]}


def codes(item):
    return [cause["code"] for cause in item["causes"]]


def series(text, name):
    return [s for family in text_string_to_metric_families(text) for s in family.samples if s.name == name]


def test_the_list_shows_who_holds_a_job_and_why(offline, saved):
    trimmed = hold(JOBS, "scale", [{"path": [*WORKERS, "replicas"], "before": 3, "held": 1}])
    running = {"phase": "Running", "status": {"running": 1}}
    by_hand = job("scaled-up-by-hand", annotations=hold(JOBS, "scale", TO_ZERO), **running)
    file = saved(scaled(ends=DELIBERATE), job("trimmed", annotations=trimmed, **running), by_hand, job("z", **running))
    shown = offline("job", "list", "--from", file, code=0)
    phases = {row[0]: row[2] for row in shown.rows[1:]}
    assert phases == {"train": "Held", "trimmed": "Running", "scaled-up-by-hand": "Running", "z": "Running"}
    assert "scaled to 0 by alice (deadline), until released" in shown.stdout
    (item,) = offline.json("job", "list", "--phase", "held", "--from", file)["items"]
    assert (item["phase"], item["hold"]["by"], item["hold"]["stopsJob"]) == ("Running", "alice", True)
    assert "train" not in offline("job", "list", "--phase", "Running", "--from", file, code=0).stdout
    assert "vcctl release job/train -n default" in offline("job", "view", "train", "--from", file, code=0).stdout


@pytest.mark.parametrize(
    ("ends", "verdict", "commands"),
    [(LIVE, "waiting", []), (DELIBERATE, "stuck", []), (EXPIRED, "stuck", [["vcctl release job/train -n default"]])],
)
@pytest.mark.parametrize("lever", ["scale", "abort"])
def test_only_an_expired_hold_has_a_fix(offline, saved, lever, ends, verdict, commands):
    made = scaled(ends=ends)
    rest = build.job_members(made, phase="Completed")
    if lever == "abort":
        made, rest = job("train", phase="Aborted", annotations=hold(JOBS, "abort", ends=ends)), []
    (item,) = found(offline, "train", "--from", saved(build.volcano(), node("gpu-0"), made, rest)).values()
    assert (item["verdict"], codes(item)) == (verdict, ["held-by-vcctl"])
    assert "by alice (deadline)" in item["causes"][0]["message"]
    assert [fix["commands"] for fix in item["fixes"]] == commands


def test_owners_with_nothing_left_are_found(cluster, proxy, vcctl):
    cluster.add_crd(crds.crd("kubeflow.org/v1", "PyTorchJob"))
    template = {"metadata": {"labels": {"a": "b"}}, "spec": build.pod_spec(restartPolicy="Always")}
    serve = obj(
        "Deployment",
        "serve",
        annotations=hold("deployments.apps", "scale", [{"path": ["spec", "replicas"], "before": 2, "held": 0}]),
        spec={"replicas": 0, "selector": {"matchLabels": {"a": "b"}}, "template": template},
    )
    cluster.create(build.volcano(), node("gpu-0"), suspended(), serve, gang("other"))
    assert list(found(vcctl, "podgroup/other")) == ["podgroup/other"]
    assert not proxy.seen("pytorchjobs")
    listed = found(vcctl)
    assert codes(listed["pytorchjob/bert"]) == codes(listed["deployment/serve"]) == ["held-by-vcctl"]
    cluster.create(scaled())
    assert found(vcctl)["podgroup/other"]["waitingInQueue"] == 1
    cluster.delete("Job", "train")
    assert list(found(vcctl, "bert")) == list(found(vcctl, "pytorchjobs/bert")) == ["pytorchjob/bert"]
    assert list(found(vcctl, "deploy/serve")) == ["deployment/serve"]
    assert [item["code"] for item in vcctl.json("diagnose", "cluster")["items"]] == ["held-by-vcctl"] * 2
    held = series(vcctl("metrics", code=0).stdout, "vcctl_hold")
    assert {s.labels["target"]: s.labels["status"] for s in held} == {
        "pytorchjob/bert": "deliberate",
        "deployment/serve": "active",
    }
    vcctl("snapshot", "saved.json.gz", code=0)
    assert "by alice" in found(vcctl, "bert", "--from", "saved.json.gz")["pytorchjob/bert"]["causes"][0]["message"]
    vcctl("snapshot", "anonymous.json.gz", "--anonymize", code=0)
    assert "alice" not in vcctl("diagnose", "cluster", "--from", "anonymous.json.gz", code=0).stdout


def test_a_held_job_is_not_running(cluster, vcctl):
    released = job("released", phase="Running", status={"minAvailable": 0})
    cluster.create(scaled("brief"), scaled("meant", DELIBERATE), released)
    words = ("--for", "running", "--timeout", "1s")
    assert "1s; job 'brief' is held: scaled to 0 by alice" in vcctl("job", "wait", "brief", *words, code=1).stderr
    assert "vcctl release job/meant" in vcctl("job", "wait", "meant", *words, code=3).stderr
    assert "too few running pods" in vcctl("job", "wait", "released", *words, code=1).stderr


def test_the_audit_and_the_metrics_name_what_was_forgotten(offline, saved):
    more = [{"path": [*holds.GUARANTEE, build.GPU], "before": None, "held": "4"}]
    raised = queue("a", guarantee=amounts(4), annotations=hold("queues.scheduling.volcano.sh", "guarantee", more))
    old = job("old", 0, annotations=hold(JOBS, "scale", TO_ZERO, ends=DELIBERATE, since=ago(50)))
    dead = job("dead", 0, annotations=hold(JOBS, "scale", TO_ZERO, ends=EXPIRED, run="r2"))
    odd = job("odd", 0, annotations={holds.KEY: "{"})
    copy = build.podgroup("copy", owner=odd, annotations={holds.KEY: "{"}, phase="Completed")
    stray = node("gpu-1", taints=[TAINT | {"value": "r3"}])
    file = saved(build.volcano(), reserved(), stray, raised, old, dead, odd, copy)
    problems = offline.json("diagnose", "cluster", "--from", file)["items"]
    assert sorted((item["code"], item["severity"], *item["commands"]) for item in problems) == [
        ("guarantee-raised", "warning"),
        ("hold-damaged", "error"),
        ("hold-expired", "error", "vcctl release"),
        ("hold-long", "warning", "vcctl release job/old -n default"),
        ("nodes-reserved", "warning"),
        ("reservation-unrecorded", "error", f"kubectl taint nodes gpu-1 {holds.RESERVED}-"),
    ]
    page = offline("metrics", "--from", file, code=0).stdout
    assert {s.labels["target"]: s.labels["status"] for s in series(page, "vcctl_hold")} == {
        "node/gpu-0": "active",
        "node/gpu-1": "unrecorded",
        "queue/a": "active",
        "job/old": "deliberate",
        "job/dead": "expired",
        "job/odd": "damaged",
    }
    assert max(s.value for s in series(page, "vcctl_hold_age_seconds")) == 50 * 3600
    assert not series(page, "vcctl_pending_gangs")


@pytest.mark.parametrize("ends", [LIVE, EXPIRED, None], ids=["live", "expired", "unrecorded"])
def test_work_behind_a_reservation_only_waits(offline, saved, ends):
    taken = reserved(ends=ends) if ends else node("gpu-0", taints=[TAINT])
    file = saved(build.volcano(), taken, target(ends) if ends else [], gang("train", gpus=4))
    (item,) = found(offline, "train", "--from", file).values()
    assert (item["verdict"], codes(item)) == ("waiting", ["nodes-reserved"])
    if ends:
        said = f"Node gpu-0 is reserved by alice for podgroup/urgent (secret) (deadline) until {ends['expires']}"
        assert item["causes"][0]["message"].startswith(said)
    fixes = [(fix["commands"], fix["verified"]) for fix in item["fixes"]]
    assert fixes == ([(["vcctl release"], True)] if ends is EXPIRED else [])


def test_a_reservation_hides_no_lasting_cause(offline, saved):
    team = node("gpu-1", taints=[{"key": "team", "effect": "NoSchedule"}])
    typo = job("typo", tasks=[build.task(nodeSelector={"kubernetes.io/hostname": "gpu-00"})])
    file = saved(build.volcano(), reserved(), team, typo, gang("train", gpus=4))
    items = found(offline, "--fixes", "--from", file)
    assert (items["job/typo"]["verdict"], codes(items["job/typo"])) == ("stuck", ["node-selector-mismatch"])
    assert any(fix["summary"].endswith("waits for a reservation to end") for fix in items["job/typo"]["fixes"])
    assert (items["podgroup/train"]["verdict"], codes(items["podgroup/train"])) == ("waiting", ["nodes-reserved"])
    assert holds.RESERVED not in json.dumps([item["fixes"] for item in items.values()])


def test_a_raised_guarantee_is_part_of_the_reservation(offline, saved):
    more = [{"path": [*holds.GUARANTEE, build.GPU], "before": None, "held": "8"}]
    raised = queue("a", guarantee=amounts(8), annotations=hold("queues.scheduling.volcano.sh", "guarantee", more))
    file = saved(build.volcano(), node("gpu-0"), raised, gang("train", gpus=4))
    (item,) = found(offline, "train", "--from", file).values()
    assert (item["verdict"], codes(item), item["fixes"]) == ("waiting", ["nodes-reserved"], [])
    assert "guarantee of queue a is raised by alice" in item["causes"][0]["message"]


def test_no_fix_lifts_a_deliberate_cordon(offline, saved):
    cordon = hold("nodes", "cordon", [{"path": holds.UNSCHEDULABLE, "before": None, "held": True}], ends=DELIBERATE)
    nodes = node("gpu-0", unschedulable=True, annotations=cordon), node("gpu-1", unschedulable=True)
    (item,) = found(offline, "train", "--from", saved(build.volcano(), nodes, gang("train"))).values()
    assert [fix["summary"] for fix in item["fixes"]] == ["Uncordon gpu-1"]
    assert "node/gpu-0 was cordoned by alice" in item["causes"][0]["detail"]


def test_a_full_node_shows_as_reserved_too(offline, saved):
    file = saved(build.volcano(), reserved(), reserved("gpu-1"), node("gpu-2"), gang("old", gpus=8, on="gpu-0"))
    items = offline.json("gpu", "nodes", "--from", file)["items"]
    assert [(n["reasons"], n["usableCards"]) for n in items] == [(["reserved"], 0), (["reserved"], 0), ([], 8)]
    assert items[0]["reservation"]["by"] == "alice"
    assert "gpu-0 and gpu-1 are reserved by alice" in offline("gpu", "nodes", "--from", file, code=0).stdout


def test_recover_leaves_held_work_alone_and_publishes_no_names(cluster, vcctl, tmp_path):
    made = cluster.create(scaled(ends=DELIBERATE))
    cluster.create(build.volcano(), reserved(), build.job_members(made, phase="Inqueue"), gang("next", gpus=4))
    (tmp_path / "policy.yaml").write_text("version: 1\nafter: 0s\ngiveUpAfter: 0s\nallow: [notify, publish, suspend]")
    report = vcctl.json("recover", "--policy", "policy.yaml", "--yes")
    assert {(item["target"], item["action"]) for item in report["items"]} == {
        ("podgroup/next", "notify"),
        ("podgroup/next", "publish"),
    }
    told = json.dumps([cluster.get("PodGroup", "next"), cluster.items("Event", "default")])
    assert told.count("Node gpu-0 is reserved for work in queue a until") == 2
    assert not any(word in told for word in ("alice", "deadline"))


def paused(manifest, file, lever, since):
    kind = kinds.named(manifest["apiVersion"], manifest["kind"])
    record = msgspec.convert({"version": 1, "kind": repr(kind), "lever": lever, "since": since}, holds.Record)
    held_waits.pause(manifest, kind, record, reading.read_cluster(loading.load([file])))
    return kind


@pytest.mark.parametrize(("recreated", "hours"), [(1, 3), (0.25, 0.25)], ids=["at the release", "after it has run"])
def test_an_operators_new_podgroup_goes_on_waiting(offline, saved, recreated, hours):
    owner, world = pytorchjob(hours=10), [build.volcano(), node("gpu-0", gpus=0)]
    kind = paused(owner, saved(world, owner, gang("bert", owner=owner, hours=10)), "suspend", ago(8))
    held_waits.resume(owner, kind, build.NOW.timestamp() - 3600)
    file = saved(world, owner, gang("bert", owner=owner, hours=recreated))
    assert found(offline, "--from", file)["pytorchjob/bert"]["pendingSeconds"] == hours * 3600
    oldest = series(offline("metrics", "--from", file, code=0).stdout, "vcctl_pending_oldest_seconds")
    assert max(s.value for s in oldest) == hours * 3600


def test_a_job_that_runs_has_no_wait_to_keep(saved):
    owner = pytorchjob(annotations={waited.KEY: "from an earlier hold"})
    paused(owner, saved(node("gpu-0"), owner, gang("bert", owner=owner, on="gpu-0")), "suspend", ago())
    assert owner["metadata"]["annotations"] == {}


@pytest.mark.parametrize("lever", ["scale", "abort"])
@pytest.mark.parametrize("shape", [{"gpus": 16}, {"nodeSelector": {"a": "b"}}], ids=["at enqueue", "admitted"])
def test_a_wait_survives_volcanos_phases(cluster, volcano, vcctl, tmp_path, lever, shape):
    volcano.start()
    cluster.create(node("gpu-0"), job("train", tasks=[build.task(**shape)]))
    volcano.settle()
    before = cluster.get("Job", "train")
    vcctl("snapshot", "before.json", code=0)

    def become(replicas, verb, annotate):
        fresh = cluster.get("Job", "train")
        if lever == "scale":
            fresh["spec"]["minAvailable"] = replicas
            fresh["spec"]["tasks"][0] |= {"replicas": replicas, "minAvailable": replicas}
        annotate(fresh)
        cluster.patch(
            "Job", "train", {"metadata": {"annotations": fresh["metadata"]["annotations"]}, "spec": fresh["spec"]}
        )
        if lever == "abort":
            vcctl("job", verb, "train", "--wait", code=0)
        volcano.settle()

    become(0, "suspend", lambda fresh: paused(fresh, str(tmp_path / "before.json"), lever, ago(-2)))
    eventually(lambda: cluster.get("Job", "train")["status"]["state"]["phase"] in ("Running", "Aborted"))
    kind = kinds.named(before["apiVersion"], "Job")
    become(1, "resume", lambda fresh: held_waits.resume(fresh, kind, time.time()))
    assert 3600 < found(vcctl)["job/train"]["pendingSeconds"] < 7300
    vcctl("job", "wait", "train", "--for", "running", "--timeout", "1s", code=1)


def test_a_watch_follows_a_job_through_a_hold(cluster, vcctl):
    cluster.add_crd(crds.crd("kubeflow.org/v1", "PyTorchJob"))
    owner = cluster.create(pytorchjob())
    cluster.create(build.volcano(), node("gpu-0"), gang("first", gpus=16, owner=owner))
    process = vcctl.start("diagnose", "pending", "--watch", "-o", "json")
    eventually(lambda: lines(process))
    held = suspended()
    cluster.patch(
        "PyTorchJob", "bert", {"metadata": {"annotations": held["metadata"]["annotations"]}, "spec": held["spec"]}
    )
    eventually(lambda: len(lines(process)) == 2)
    cluster.delete("PodGroup", "first")
    cluster.delete("Pod", "first-0")
    cluster.create(gang("second", owner=owner, on="gpu-0"))
    cluster.patch("PyTorchJob", "bert", {"metadata": {"annotations": None}, "spec": pytorchjob()["spec"]})
    eventually(lambda: len(lines(process)) == 3)
    assert [line["event"] for line in lines(process)] == ["pending", "changed", "started"]
    assert codes(lines(process)[1]) == ["held-by-vcctl"]


def test_a_job_that_ran_until_its_hold_waits_only_from_its_release(cluster, volcano, vcctl):
    volcano.start()
    cluster.create(node("gpu-0"), job("train", gpus=8))
    vcctl("job", "wait", "train", "--for", "running", "--timeout", "1m", code=0)
    vcctl("evict", "job", "train", "--hold", "--yes", code=0)
    cluster.create(job("other", gpus=8))
    vcctl("job", "wait", "other", "--for", "running", "--timeout", "1m", code=0)
    assert vcctl("job", "list", "--phase", "Held", code=0).rows[1][0] == "train"
    time.sleep(5)
    released = time.time()
    vcctl("release", "job/train", code=0)
    volcano.settle()
    item = found(vcctl)["job/train"]
    assert item["verdict"] == "waiting"
    assert item["pendingSeconds"] <= time.time() - released + 2
    assert vcctl.json("job", "view", "train")["items"][0]["diagnosis"]["verdict"] == "waiting"

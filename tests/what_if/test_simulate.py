"""`simulate`, from files."""

import json

import pytest
import yaml

from tests.diagnosis.scenes import rack
from tests.evict.scenes import RANKS, RESTART, collect, replica_set, running_job
from tests.faults.running import call
from tests.model.chance import Draw
from tests.support import build
from tests.support.build import GPU, amounts
from tests.workloads import scenes as workloads

PREEMPT = build.scheduler_config("allocate, preempt, backfill")
KEEP = {"volcano.sh/preemptable": "false"}
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


@pytest.fixture
def simulate(saved, tmp_path):
    """`simulate(objects, words, *files)`, where a file is text or an object."""

    def run(objects, words="", *files, code=0, output="json"):
        paths = [tmp_path / f"change-{number}.yaml" for number in range(len(files))]
        for path, content in zip(paths, files, strict=True):
            path.write_text(content if isinstance(content, str) else yaml.safe_dump(content))
        result = call(f"simulate -o {output} {words}", *(f"-f{path}" for path in paths), "--from", saved(objects))
        assert result.code == code, result.stderr
        return result.json if output == "json" and not code else result

    return run


def effects(answer):
    return [(each["target"], each["effect"]) for each in answer["effects"]]


def written(kind, name, **body):
    """As a person writes it, with nothing that a server adds."""
    return build.obj(kind, name, **body) | {"metadata": {"name": name}}


def queue(name="small", **spec):
    return written("Queue", name, spec=spec)


def job(name, size=1, **options):
    objects = []
    running_job(collect(objects), name, size, **options)
    return objects


def capped(**more):
    return [
        [build.volcano(), build.nodes(2), build.queue("small", capability=amounts(8), **more)],
        build.gang("old", gpus=6, queue="small", on="gpu-0"),
        build.gang("big", 2, gpus=2, queue="small"),
    ]


def full(config=None):
    return [build.volcano(config), RANKS, build.nodes(1), job("old", gpus=8, priorityClassName="low")]


def test_a_higher_capability_starts_a_job_and_changes_the_share(simulate):
    answer = simulate(capped(), "", queue(capability={GPU: 12}))
    assert [(e["target"], e["effect"], e["before"], e["after"]) for e in answer["effects"]] == [
        ("podgroup/big", "starts", "waiting", "starting")
    ]
    small = next(each for each in answer["queues"] if each["name"] == "small")
    assert [small[side][what][GPU] for what in ("allocated", "deserved") for side in ("before", "after")] == [
        6,
        10,
        8,
        10,
    ]
    assert answer["changes"] == ["queue/small: capability.nvidia.com/gpu 8 -> 12"]


@pytest.mark.parametrize(
    ("applied", "file", "is_lifted"),
    [
        (None, queue(weight=2), False),
        (None, queue(capability={GPU: None}), True),
        (None, build.queue("small"), True),
        (queue(capability={GPU: 8}), queue(weight=2), True),
    ],
    ids=["left out", "null", "saved from the cluster", "applied earlier"],
)
def test_a_field_is_removed_as_kubectl_would_remove_it(simulate, applied, file, is_lifted):
    answer = simulate(capped(annotations=applied and {LAST_APPLIED: json.dumps(applied)}), "", file)
    assert effects(answer) == ([("podgroup/big", "starts")] if is_lifted else [])
    assert ("keeps capability.nvidia.com/gpu" in str(answer["warnings"])) != is_lifted


def test_a_queues_dry_run_gives_the_same_answer(simulate, saved):
    answer = simulate(capped(), "", queue(capability={GPU: 3}))
    dry = call(f"queue operate small -a update --capability {GPU}=3 --dry-run -o json --from", saved(capped())).json
    assert effects(answer) == [("podgroup/big", "stalls")]
    assert all(dry[field] == answer[field] for field in ("effects", "queues", "problems"))


def test_creating_a_missing_queue_starts_its_job_and_corrects_the_mistake(simulate):
    objects = [build.volcano(), build.nodes(1), build.job("new", queue="small"), build.gang("lost", queue="small")]
    assert effects(simulate(objects, "", queue())) == [("job/new", "starts"), ("podgroup/lost", "starts")]
    assert "Mistakes that it corrects: queue-missing" in simulate(objects, "", queue(), output="table").stdout


def test_mistakes_that_the_change_makes_are_marked_as_new(simulate):
    answer = simulate(capped(), "", queue("vip", guarantee={"resource": {GPU: 99, "gpu": 1}}))
    assert {(each["code"], each["new"]) for each in answer["problems"]} == {("guarantees-exceed-cluster", True)}
    assert "Did you mean nvidia.com/gpu?" in str(answer["warnings"]) and "webhook" in str(answer["warnings"])


@pytest.mark.parametrize(
    "file", [PREEMPT, written("ConfigMap", "volcano-scheduler-configmap", data={"volcano-scheduler.conf": PREEMPT})]
)
def test_another_configuration_and_a_new_job_act_together(simulate, file):
    urgent = build.job("urgent", gpus=8, priorityClassName="high")
    assert effects(simulate(full(), "", urgent)) == [("job/urgent", "stalls")]
    assert effects(simulate(full(), "", file)) == []
    answer = simulate(full(), "", urgent, file)
    assert effects(answer) == [("job/urgent", "starts"), ("job/old", "may-be-evicted")]
    assert "preempt-breaks-gangs" in [each["code"] for each in answer["problems"]]


def test_every_job_that_volcano_could_draw_may_be_evicted(simulate):
    objects = [
        [build.volcano(PREEMPT), RANKS, build.nodes(3), build.node("small", gpus=4)],
        [job(f"low-{n}", gpus=8, on=f"gpu-{n}", priorityClassName="low") for n in range(2)],
        job("protected", on="gpu-2", tasks=[build.task(gpus=8, annotations=KEEP)]),
        job("no-use", gpus=4, on="small", priorityClassName="low"),
    ]
    answer = simulate(objects, "", build.job("urgent", gpus=8, priorityClassName="high"))
    assert effects(answer) == [
        ("job/urgent", "starts"),
        ("job/low-0", "may-be-evicted"),
        ("job/low-1", "may-be-evicted"),
    ]


def test_an_invalid_configuration_leaves_the_present_one_in_force(simulate):
    urgent = build.job("urgent", gpus=8, priorityClassName="high")
    answer = simulate(full(PREEMPT), "", urgent, "actions: allocate\ntiers: [{plugins: [{enableJobOrder: maybe}]}]")
    assert effects(answer) == [("job/urgent", "starts"), ("job/old", "may-be-evicted")]
    assert [each["code"] for each in answer["problems"]] == ["scheduler-config-invalid"]


def test_no_argument_of_the_configuration_is_printed(simulate):
    config = build.scheduler_config(binpack={"arguments": {"password": "hunter2"}})
    answer = simulate(full(), "", config)
    assert answer["changes"] == ["configmap/volcano-scheduler-configmap: changes binpack"]
    assert "hunter2" not in str(answer)


def test_the_dry_run_of_a_setting_shows_its_effects(saved):
    dump = saved(build.volcano(), build.nodes(1), build.gang("next"))
    answer = call("scheduler set actions=enqueue --dry-run -o json --from", dump).json
    assert effects(answer) == [("podgroup/next", "stalls")]


def test_a_new_node_is_healthy_and_has_only_the_pods_of_every_node(simulate):
    agent = build.pod("agent", node="gpu-0", gpus=0, cpu=4, owner=build.obj("DaemonSet", "agent"))
    objects = [
        [build.volcano(), build.node("gpu-0", unschedulable=True, ready=False), agent, job("old", gpus=8)],
        [build.gang("fits", gpus=8, cpu=60), build.gang("too-big", gpus=8, cpu=61)],
    ]
    assert effects(simulate(objects, "--add-nodes 2:gpu-0")) == [("podgroup/fits", "starts")]


def test_a_new_node_keeps_its_models_taints_and_joins_its_hypernode(simulate):
    near = {"networkTopology": {"mode": "hard", "highestTierAllowed": 1}}
    objects = [
        build.volcano(build.scheduler_config(add=["network-topology-aware"])),
        [build.node("gpu-0"), build.node("own", taints=[{"key": "team", "effect": "NoSchedule"}])],
        [rack("r0", 1, "Node", "gpu-0"), rack("r1", 1, "Node", "own"), build.gang("pair", 2, gpus=8, group=near)],
    ]
    assert effects(simulate(objects, "--add-nodes 2:own")) == []
    assert effects(simulate(objects, "--add-nodes 1:gpu-0")) == [("podgroup/pair", "starts")]


@pytest.mark.parametrize(
    "which", ["gpu-0", "node/gpu-0", "kubernetes.io/hostname=gpu-0", "'kubernetes.io/hostname!=gpu-1'"]
)
def test_a_job_on_a_lost_node_stalls_unless_another_has_room(simulate, which):
    objects = [build.volcano(), build.nodes(2), job("a", gpus=8), job("b", gpus=8, on="gpu-1")]
    assert effects(simulate(objects, f"--remove-nodes {which}")) == [("job/a", "stalls"), ("job/a", "may-be-evicted")]
    (lost,) = simulate(objects, f"--remove-nodes {which} --add-nodes 1:gpu-0")["effects"]
    assert (lost["target"], lost["effect"], lost["after"]) == ("job/a", "may-be-evicted", "starting")


@pytest.mark.parametrize(
    ("policies", "starts"), [([], False), (RESTART, True), ([{"event": "PodEvicted", "action": "TerminateJob"}], True)]
)
def test_a_jobs_policy_decides_whether_its_other_pods_go_too(simulate, policies, starts):
    wide = job("wide", 2, gpus=8, on=["gpu-0", "gpu-1"], policies=policies)
    answer = simulate([build.volcano(), build.nodes(2), wide, build.gang("next", gpus=8)], "--remove-nodes gpu-0")
    assert any((e["target"], e["after"]) == ("podgroup/next", "starting") for e in answer["effects"]) == starts


def test_the_pods_of_other_controllers_come_back_and_bare_ones_do_not(simulate):
    owner = replica_set()
    objects = [
        build.volcano(),
        build.nodes(2),
        owner,
        build.gang("web", on="gpu-0", owner=owner),
        build.gang("bare", on="gpu-0"),
    ]
    found = simulate(objects, "--remove-nodes gpu-0")["effects"]
    assert {e["target"]: e["after"] for e in found if e["effect"] == "may-be-evicted"}["replicaset/web"] == "starting"
    assert [e["reason"] for e in found if e["target"] == "podgroup/bare"] == [
        "It loses 1 pod on gpu-0: is not re-created."
    ]


def test_a_file_can_add_a_node_or_change_one(simulate):
    objects = [build.volcano(), build.nodes(1), build.gang("a", gpus=8), build.gang("b", gpus=16)]
    assert effects(simulate(objects, "", build.node("big", gpus=16))) == [("podgroup/b", "starts")]
    cordoned = written("Node", "gpu-0", spec={"unschedulable": True})
    assert effects(simulate(objects, "", cordoned)) == [("podgroup/a", "stalls")]


def test_new_jobs_compete_and_generated_names_are_told_apart(simulate):
    sweep = build.job("x", gpus=8) | {"metadata": {"generateName": "sweep-"}}
    answer = simulate([build.volcano(), build.nodes(2), job("old", gpus=8)], "", sweep, sweep)
    assert effects(answer) == [("job/sweep-1", "starts"), ("job/sweep-2", "stalls")]


def test_an_operators_job_can_be_new(simulate):
    answer = simulate(full(), "--add-nodes 1:gpu-0", workloads.training_job())
    assert [(each["target"], each["before"]) for each in answer["effects"]] == [("pytorchjob/j", "new")]


@pytest.mark.parametrize(
    ("words", "files", "code", "said"),
    [
        ("", [], 2, "no change to simulate"),
        ("--add-nodes gpu-0", [], 2, "such as 2:gpu-0"),
        ("--add-nodes 0:gpu-0", [], 2, "such as 2:gpu-0"),
        ("--add-nodes 10001:gpu-0", [], 2, "at most"),
        ("--add-nodes 1:gpu0", [], 1, "Did you mean 'gpu-0'"),
        ("--remove-nodes ''", [], 2, "neither"),
        ("--remove-nodes a=b", [], 1, "matches a=b"),
        ("--remove-nodes 'a in ('", [], 2, "not a selector"),
        ("", [""], 1, "contains no queue, job or scheduler configuration"),
        ("", [written("Service", "web")], 1, "only service/web"),
        ("", [queue(capabilty={GPU: 9})], 1, 'did you mean "capability"'),
        ("", [queue(capability={GPU: "many"})], 1, "not a valid Queue"),
        ("", [queue("Small")], 1, "only lower-case"),
        ("", [queue() | {"kind": "queue"}, PREEMPT], 1, "Did you mean Queue of"),
        ("", [queue() | {"apiVersion": "volcano.sh/v1"}], 1, "Did you mean Queue of"),
        ("", [written("Node", "typo", spec={"unschedulable": True})], 1, "no node of that name"),
        ("", [queue(weight=0)], 1, "from 1 to 65535"),
        ("", ["metadata: {name: small}\nspec: {weight: 2}"], 1, "has no kind"),
        ("", [PREEMPT, PREEMPT], 1, "second configuration"),
        ("", [written("ConfigMap", "typo", data={"volcano-scheduler.conf": PREEMPT})], 1, "would not read"),
        ("", [written("ConfigMap", "volcano-scheduler-configmap", data={"conf": PREEMPT})], 1, "would not read"),
        ("", [build.job("a"), build.job("a")], 1, "given twice"),
        ("", [build.job("a", minimum=5)], 3, "would refuse"),
    ],
)
def test_bad_input_is_named(simulate, words, files, code, said):
    assert said in simulate(capped(), words, *files, code=code).stderr


def test_a_partial_view_gets_no_answer(simulate):
    assert "must be readable" in simulate([build.queue("a"), build.gang("g", queue="a")], "", queue(), code=1).stderr


def test_it_only_reads(cluster, proxy, vcctl, tmp_path):
    cluster.create(build.volcano(), build.nodes(1))
    path = build.write_list(tmp_path / "all.json", queue(), build.job("new", queue="small"))
    assert effects(vcctl.json("simulate", "-f", path)) == [("job/new", "starts")]
    assert {request.method for request in proxy.requests} == {"GET"}


@pytest.mark.parametrize("seed", range(15))
def test_applying_what_is_there_already_has_no_effect(simulate, seed):
    draw = Draw(seed)
    queues = [each for each in draw.setting if each["kind"] == "Queue"]
    answer = simulate(draw.everything(), "", draw.config, *queues)
    assert answer["effects"] == [] and not any(each["new"] for each in answer["problems"])
    assert all(each["before"] == each["after"] for each in answer["queues"])


def test_the_demo_trades_one_node_for_another():
    answer = call("simulate --add-nodes 1:h100-1 --remove-nodes a100-1 --demo -o json").json
    assert effects(answer) == [
        *(("job/finetune", "starts"), ("job/train", "starts")),
        *(("job/detect", "stalls"), ("job/detect", "may-be-evicted")),
    ]


def test_the_node_after_a_count_is_completed(offline):
    offered = offline("__complete", "simulate", "--demo", "--add-nodes", "2:a1").stdout.split()
    assert offered == ["2:a100-1", "2:a100-2", "2:a100-3", ":4"]


@pytest.mark.parametrize(("limit", "expected"), [(8, [("job/new", "stalls")]), (10, [("job/new", "starts")])])
@pytest.mark.parametrize("has_quota", [False, True], ids=["new quota", "new limit"])
def test_a_new_limit_counts_the_pods_that_exist(simulate, limit, expected, has_quota):
    pods = {"hard": {"pods": "50"}}
    earlier = build.obj("ResourceQuota", "team", spec=pods, status=pods | {"used": {"pods": "1"}})
    objects = [build.volcano(), build.nodes(2), job("old", gpus=6), [earlier] * has_quota]
    quota = written("ResourceQuota", "team", spec={"hard": {f"requests.{GPU}": str(limit)}})
    assert effects(simulate(objects, "", quota, build.job("new", gpus=4))) == expected


@pytest.mark.parametrize(("gpus", "effect"), [(1, "starts"), (5, "stalls")])
def test_the_lost_pods_of_another_scheduler_take_room_elsewhere(simulate, gpus, effect):
    owner = build.obj("ReplicaSet", "web", spec={"replicas": 1})
    pod = build.pod("web-0", node="gpu-0", gpus=gpus, owner=owner, schedulerName="default-scheduler")
    answer = simulate([build.volcano(), build.nodes(2), owner, pod], "--remove-nodes gpu-0", build.job("new", gpus=4))
    assert ("job/new", effect) in effects(answer)
    assert "Another scheduler places the new pods of replicaset/web." in str(answer["warnings"])

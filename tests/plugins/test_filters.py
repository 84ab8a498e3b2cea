"""Verdicts and causes under numa-aware, tdm, proportional reserves, usage, an extender and a vendor's plugin."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.plugins import scenes
from tests.plugins.scenes import CLOSED, OPEN, POLICY, SINGLE, ZONE, config, reserve, topology, zones
from tests.support import build
from tests.support.build import gang, node
from tests.support.cluster import rule
from vcctl.analysis.diagnosis import pending
from vcctl.scheduler import settings
from vcctl.scheduler.simulation import Simulation

NUMA = config({"numa-aware": {}})
REVOCABLE = {ZONE: "*"}


def cpus(name, cores, size=1, **options):
    return gang(name, size, gpus=0, cpu=cores, **options)


def said(message):
    return {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}]}


def extender(**more):
    stated = {"predicateVerb": "predicate"} | more
    return config({"extender": {"arguments": {f"extender.{key}": value for key, value in stated.items()}}})


def numa_job(policy, cores=4):
    return build.job("train", tasks=[build.task(gpus=0, cpu=cores, fields={"topologyPolicy": policy})])


# name: configuration, objects, verdict, causes, words of the first cause, release
SCENES = {
    "a container fits one NUMA node": (NUMA, [node("n"), topology("n"), cpus("train", 8)], "starting", "", ""),
    "no NUMA node is large enough": (
        NUMA,
        [node("n"), topology("n"), cpus("train", 9)],
        "stuck",
        "numa-cores-unavailable",
        "needs 9 cores on one NUMA node, and even when empty the most there is 8",
    ),
    "the system's cores are not counted": (
        NUMA,
        [node("n"), topology("n", reserved="500m"), cpus("train", 8)],
        "stuck",
        "numa-cores-unavailable",
        "the most there is 7",
    ),
    "cores come back when their pods end": (
        NUMA,
        [node("n"), topology("n", (3, 3)), cpus("old", 5, 2, on="n"), cpus("train", 4)],
        "waiting",
        "numa-cores-unavailable",
        "have 3 + 3 free",
    ),
    "a pod that the Numatopology does not show yet holds cores too": (
        NUMA,
        [node("n"), topology("n"), cpus("old", 5, 2, on="n"), cpus("train", 4)],
        "waiting",
        "numa-cores-unavailable",
        "have 3 + 3 free",
    ),
    "a Numatopology is out of date": (
        NUMA,
        [node("n"), topology("n", (3, 3)), cpus("train", 4)],
        "stuck",
        "numa-cores-unavailable",
        "lacks 10 cores that no pod there has",
    ),
    "a gang's pods compete for NUMA nodes": (
        NUMA,
        [node("n"), topology("n"), cpus("train", 5, 3)],
        "stuck",
        "numa-cores-unavailable",
        "take some of its 3 pods, but not all",
    ),
    "restricted allows the fewest NUMA nodes": (
        NUMA,
        [node("n"), topology("n", policy="restricted"), cpus("train", 9)],
        "starting",
        "",
        "",
    ),
    "a pod that is not Guaranteed is not asked": (
        NUMA,
        [node("n"), topology("n"), cpus("train", 9, memory=0, annotations={POLICY: "restricted"})],
        "starting",
        "",
        "",
    ),
    "a Job's topologyPolicy must be the node's": (
        NUMA,
        [node("n"), topology("n"), numa_job("restricted")],
        "stuck",
        "numa-policy-mismatch",
        "restricted, and the kubelet's topology manager policy is single-numa-node",
    ),
    "no exporter runs on the node": (
        NUMA,
        [node("n"), topology("gone"), numa_job(SINGLE)],
        "stuck",
        "numa-policy-mismatch",
        "there is no Numatopology",
    ),
    "an open zone takes a revocable pod": (
        config(zones(night=OPEN)),
        [node("n", labels={ZONE: "night"}), build.job("train", annotations=REVOCABLE)],
        "starting",
        "",
        "",
    ),
    "a closed zone opens later": (
        config(zones(night=CLOSED)),
        [node("n", labels={ZONE: "night"}), gang("train", annotations=REVOCABLE)],
        "waiting",
        "revocable-zone-closed",
        "revocable zone night is open only from",
    ),
    "an open zone refuses an ordinary pod": (
        config(zones(night=OPEN)),
        [node("n", labels={ZONE: "night"}), gang("train")],
        "stuck",
        "revocable-node",
        "even then only to pods with the annotation",
    ),
    "a zone has no hours": (
        config(zones(night="1-4")),
        [node("n", labels={ZONE: "night"}), gang("train", annotations=REVOCABLE)],
        "stuck",
        "revocable-node",
        "never opens",
    ),
    "two zones are never open together": (
        config(zones(a=OPEN, b=CLOSED)),
        [node("a", labels={ZONE: "a"}), node("b", labels={ZONE: "b"}), gang("train", 2, gpus=8, annotations=REVOCABLE)],
        "stuck",
        "revocable-zone-closed",
        "zone b",
    ),
    "cores beyond the reserve are free": (config(reserve()), [node("n"), cpus("train", 32)], "starting", "", ""),
    "idle GPUs keep cores": (
        config(reserve()),
        [node("n"), cpus("train", 33)],
        "stuck",
        "proportional-reserve",
        "With 8 GPUs idle, that is 32 cores, and 64 cores are free",
    ),
    "idle GPUs keep decimal gigabytes": (
        config(reserve()),
        [node("n", memory="65G"), cpus("train", 1, memory="1001M")],
        "stuck",
        "proportional-reserve",
        "memory",
    ),
    "a GPU pod ignores the reserve": (config(reserve(8)), [node("n"), gang("train", cpu=60)], "starting", "", ""),
    "predicates keeps the reserve up to v1.12": (
        config(reserve(old=True)),
        [node("n"), cpus("train", 33)],
        "stuck",
        "proportional-reserve",
        "32 cores",
        "v1.12.2",
    ),
    "and not after": (config(reserve(old=True)), [node("n"), cpus("train", 33)], "starting", "", "", "v1.13.0"),
    "v1.12 has no resource-strategy-fit": (
        config(reserve()),
        [node("n"), cpus("train", 33)],
        "starting",
        "",
        "",
        "v1.12.2",
    ),
    "usage with its filter off only scores": (
        config({"usage": {"enablePredicate": False}}),
        [node("n"), gang("train")],
        "starting",
        "",
        "",
    ),
    "an extender is not asked about other pods": (
        extender(managedResources=["example.com/npu"]),
        [node("n"), gang("train")],
        "starting",
        "",
        "",
    ),
    "before v1.13 it is": (
        extender(managedResources=["example.com/npu"]),
        [node("n"), gang("train", status=said("0/1 nodes are unavailable: 1 no npu, sorry."))],
        "unknown",
        "plugin-filter-rejected",
        "The extender refuses 1 node: no npu, sorry. The extender is asked about every pod; extender.managedResources",
        "v1.12.2",
    ),
    "Volcano's own reasons are not laid on the extender": (
        extender(),
        [node("n"), gang("train", status=said("0/2 nodes are unavailable: 1 Insufficient cpu, 1 node(s) had taints."))],
        "unknown",
        "",
        "",
    ),
    "an extender's refusal is added to the model's causes": (
        extender(),
        [
            [node("n"), gang("old", gpus=8, on="n"), node("small", gpus=1)],
            gang("train", gpus=2, status=said("0/2 nodes are unavailable: 2 link is down.")),
        ],
        "unknown",
        "plugin-filter-rejected",
        "",
    ),
}


@pytest.mark.parametrize("name", SCENES)
def test_verdict_and_cause(name, saved):
    text, objects, verdict, codes, phrase, *release = SCENES[name]
    snapshot = scenes.loaded(saved(build.volcano(text, version=[*release, "v1.15.1"][0]), objects))
    (finding,) = (each for each in pending.diagnose(snapshot).items if each.target.endswith("/train"))
    found = [cause.code for cause in finding.causes]
    assert (finding.verdict, found[-1:]) == (verdict, codes.split()[-1:])
    assert not phrase or (found == codes.split() and phrase in finding.causes[0].message)


RECORDED = {
    "numa-no-single-node": ("stuck", "numa-cores-unavailable", "22 cores on one NUMA node", 22, 20),
    "tdm-zone-closed": ("stuck", "revocable-node", "opens from 1:00 to 4:00", None, None),
    "proportional-reserve": ("stuck", "proportional-reserve", "that is 64 cores", 4, 0),
    "extender-refuses": ("unknown", "plugin-filter-rejected", "list them in extender.managedResources", None, None),
    "ascend-fork-pending": ("unknown", "plugin-filter-rejected", "node label accelerator-type", None, None),
}


@pytest.mark.parametrize("name", RECORDED)
def test_recorded_clusters(name, offline):
    (item,) = offline.json("diagnose", "pending", "-A", "--from", scenes.case(name))["items"]
    verdict, code, phrase, needed, available = RECORDED[name]
    (cause,) = item["causes"]
    assert (item["verdict"], cause["code"], cause["needed"], cause["available"]) == (verdict, code, needed, available)
    assert phrase in cause["message"]


def test_a_job_fits_where_usage_has_its_filter_off(offline):
    path, manifest = scenes.case("usage-filter-off"), json.dumps(build.job("probe", namespace="ml"))
    assert (
        offline.json("diagnose", "fit", "-f", "-", "--from", path, stdin=manifest)["items"][0]["verdict"] == "starting"
    )


def test_an_anonymized_snapshot_gives_the_same_causes(offline, saved):
    text = config({"numa-aware": {}} | zones(night=CLOSED) | reserve())
    work = [
        [node("n", gpus=0), topology("n", (3, 8), reserved="1"), node("gpu"), node("lent", labels={ZONE: "night"})],
        numa_job(SINGLE, 9),
        cpus("wide", 40, memory=0, nodeSelector={"kubernetes.io/hostname": "gpu"}),
        gang("late", annotations=REVOCABLE, nodeSelector={ZONE: "night"}),
    ]
    path = saved(build.volcano(text), work)
    offline("snapshot", "hidden.json", "--anonymize", "--from", path, code=0)

    def answers(source):
        items = offline.json("diagnose", "pending", "-A", "--from", source)["items"]
        return sorted((i["verdict"], i["causes"][0]["code"], i["causes"][0]["available"]) for i in items)

    expected = [("stuck", "numa-cores-unavailable", 7), ("stuck", "proportional-reserve", 32)]
    assert answers("hidden.json") == answers(path) == [*expected, ("waiting", "revocable-zone-closed", None)]


def test_numatopologies_are_read_only_for_the_plugin_and_may_be_forbidden(cluster, proxy, vcctl):
    cluster.create(build.volcano(), node("n"), topology("n"), cpus("train", 9))
    vcctl("diagnose", "pending", code=0)
    assert not any("numatopologies" in request.path for request in proxy.requests)
    cluster.patch(
        "ConfigMap", "volcano-scheduler-configmap", {"data": {"volcano-scheduler.conf": NUMA}}, "volcano-system"
    )
    assert vcctl.json("diagnose", "pending")["items"][0]["verdict"] == "stuck"
    reader = cluster.user("reader", [rule("get list", "pods nodes podgroups queues deployments configmaps")])
    answer = vcctl.json("diagnose", "pending", kubeconfig=reader)
    assert answer["items"][0]["verdict"] == "unknown"
    assert any("numatopologies could not be read" in warning for warning in answer["warnings"])


def test_trying_things_out_leaves_the_numa_cores_as_they_were(saved):
    running = [cpus(f"old-{cores}", cores, on="n") for cores in (2, 3, 5)]
    waiting = [cpus(f"new-{cores}", cores) for cores in range(1, 9)]
    simulation = Simulation(
        scenes.loaded(saved(build.volcano(NUMA), node("n"), topology("n", (1, 5)), running, waiting))
    )
    gangs = sorted(simulation.gangs.values(), key=lambda each: each.key)

    @given(st.lists(st.sampled_from([each.tasks[0] for each in gangs]), max_size=8))
    def check(tasks):
        with simulation.supposing():
            for task in tasks:
                simulation.put(task, None if task.pod.node else 0)
                simulation.fits(gangs[3])
        assert [bool(simulation.fits(each)) for each in gangs[:8]] == [True] * 5 + [False] * 3

    check()


@pytest.mark.parametrize("old", [False, True])
def test_a_proportion_is_edited_where_its_release_keeps_it(old):
    name = f"proportional.{build.GPU}.cpu"
    edited = settings.edited(config(reserve(8, old=old)), name, "7.5")
    assert (edited, settings.current(edited, name)) == (config(reserve(7.5, old=old)), "7.5")
    with pytest.raises(ValueError, match="no proportional reserve"):
        settings.edited(NUMA, name, "1")

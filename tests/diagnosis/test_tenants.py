"""What a tenant is told, under the roles in deploy/tenant."""

import json
import signal

import pytest
import yaml

from tests.support import build, crds
from tests.support.build import amounts, gang, nodes, queue
from tests.support.cluster import rule
from tests.support.programs import eventually
from tests.support.runner import ROOT
from vcctl.objects import workloads

KEY = "vcctl.volcano.sh/diagnosis"
PUBLISH = ("recover", "-A", "--allow=publish", "--yes")
NOWHERE = {"nodeSelector": {"pool": "a10"}}


def role(name):
    return yaml.safe_load((ROOT / f"deploy/tenant/{name}.yaml").read_text())


def recovers_rules(name):
    documents = yaml.safe_load_all((ROOT / f"deploy/recover/{name}.yaml").read_text())
    return next(each["rules"] for each in documents if each["kind"] == "ClusterRole")


def tenant(cluster, *, wide):
    """Alice of namespace ml; if `wide`, she may also read queues and nodes."""
    if wide:
        cluster.user("alice", [rule("get list watch", "queues nodes")])
    return cluster.user("alice", role("namespace")["rules"], namespace="ml")


def busy(cluster):
    """Queue team is full, mostly with another tenant's work."""
    full = queue("team", capability=amounts(24), allocated=amounts(24))
    cluster.create(build.volcano(), nodes(4, labels={"pool": "a100"}), full)
    cluster.create(
        gang("secret", 2, gpus=8, queue="team", on=["gpu-0", "gpu-1"], namespace="rivals"),
        gang("earlier", gpus=8, queue="team", namespace="rivals", hours=1),
        gang("mine", gpus=8, queue="team", on="gpu-2", namespace="ml"),
    )


def submit(cluster, name, size=1, *, queue="default", **pods):
    job = build.job(name, queue=queue, namespace="ml", phase="Pending", tasks=[build.task(replicas=size, **pods)])
    cluster.create(build.job_members(cluster.create(job))[0])


def brief(answer):
    return {item["target"]: (item["verdict"], *(c["code"] for c in item["causes"])) for item in answer["items"]}


def test_the_queues_status_stands_for_what_others_use(cluster, vcctl):
    busy(cluster)
    submit(cluster, "train", gpus=8, queue="team")
    (item,) = vcctl.json("diagnose", "pending", "train", kubeconfig=tenant(cluster, wide=True))["items"]
    (cause,) = item["causes"]
    assert (item["verdict"], cause["code"], cause["available"]) == ("unknown", "queue-capability-full", 0)
    assert "24 used (16 in other namespaces), 0 free" in cause["detail"]
    assert item["placeInQueue"] is None


def test_free_resources_are_an_upper_bound(cluster, vcctl):
    busy(cluster)
    submit(cluster, "train", 2, gpus=8)
    submit(cluster, "small", gpus=8)
    alice = tenant(cluster, wide=True)
    assert brief(vcctl.json("diagnose", "pending", kubeconfig=alice))["job/small"] == ("unknown",)
    (item,) = vcctl.json("diagnose", "pending", "train", kubeconfig=alice)["items"]
    assert "at most 8 of 32 are free" in item["causes"][0]["message"]
    assert {stage["now"] for stage in item["funnel"]} == {None}


def test_a_cause_that_holds_on_an_empty_cluster_is_firm(cluster, vcctl):
    busy(cluster)
    submit(cluster, "selector", **NOWHERE)
    submit(cluster, "large-pod", gpus=9)
    submit(cluster, "large-gang", 5, gpus=8)
    submit(cluster, "typo", extra={"nvidia.com/gpus": 1})
    submit(cluster, "ports", 5, container={"ports": [{"containerPort": 80, "hostPort": 80}]})
    cluster.create(gang("few", 1, minimum=2, namespace="ml"))
    truth = brief(vcctl.json("diagnose", "pending", "-n", "ml"))
    assert {verdict for verdict, *_ in truth.values()} == {"stuck"}
    narrow = brief(vcctl.json("diagnose", "pending", kubeconfig=tenant(cluster, wide=False)))
    assert {target for target, found in narrow.items() if found != ("unknown",)} == {"podgroup/few"}
    assert narrow["podgroup/few"] == ("stuck", "gang-too-few-pods")
    for target, (verdict, *causes) in brief(
        vcctl.json("diagnose", "pending", kubeconfig=tenant(cluster, wide=True))
    ).items():
        assert verdict == "stuck", target
        assert causes[0] in truth[target]


def test_a_taint_is_not_blamed_on_nodes_that_only_seem_free(cluster, vcctl):
    tainted = build.node("spare", taints=[{"key": "team", "effect": "NoSchedule"}])
    cluster.create(build.volcano(), nodes(1), tainted, gang("mine", gpus=8, on="gpu-0", namespace="ml"))
    submit(cluster, "train", gpus=8)
    answer = vcctl.json("diagnose", "pending", kubeconfig=tenant(cluster, wide=True))
    assert brief(answer) == {"job/train": ("unknown", "insufficient-free-resources")}


@pytest.mark.parametrize("wide", [False, True])
def test_missing_rights_take_one_line(cluster, vcctl, wide):
    busy(cluster)
    submit(cluster, "train", gpus=8, queue="team")
    alice = tenant(cluster, wide=wide)
    for words in ("diagnose pending", "diagnose pending train", "status", "job view train", "diagnose cluster"):
        (line,) = vcctl(*words.split(), kubeconfig=alice).stderr.splitlines()
        assert line.startswith("warning: You may not read other namespaces")
        assert words == "diagnose cluster" or "recover --allow publish" in line
    assert "You may list pods only in namespace 'ml'." in vcctl("diagnose", "pending", "-v", kubeconfig=alice).stderr


def test_hidden_counts_are_not_zero(cluster, vcctl):
    busy(cluster)
    alice = tenant(cluster, wide=True)
    assert [row[-1] for row in vcctl("queue", "tree", kubeconfig=alice, code=0).rows[1:]] == ["<unknown>"] * 3
    (item,) = vcctl.json("queue", "describe", "team", kubeconfig=alice)["items"]
    assert [item[key] for key in ("waiting", "holders", "reservedBy", "readableWaiting")] == [None, None, None, []]
    assert vcctl("queue", "get", "team", kubeconfig=alice, code=0).rows[1][4:7] == ["<unknown>", "<unknown>", "1+"]


def test_fixes_that_the_user_may_apply_come_first(cluster, vcctl):
    cluster.create(build.volcano(), nodes(2), queue("team", capability=amounts(8)))
    submit(cluster, "train", 2, gpus=8, queue="team")

    def fixes(kubeconfig):
        (item,) = vcctl.json("diagnose", "pending", "train", "-n", "ml", kubeconfig=kubeconfig)["items"]
        return [(fix["changes"][0]["kind"], fix["needsAdministrator"]) for fix in item["fixes"]]

    alice = tenant(cluster, wide=True)
    assert fixes(cluster.kubeconfig) == [("Queue", False), ("Job", False)]
    assert fixes(alice) == [("Job", False), ("Queue", True)]
    assert "16 GPUs (for an administrator)" in vcctl("diagnose", "pending", "train", kubeconfig=alice).stdout
    cluster.user("alice", [rule("patch", "queues")])
    assert sorted(fixes(alice)) == [("Job", False), ("Queue", False)]
    cluster.user("bob", [rule("list", "queues nodes")])
    viewer = cluster.user("bob", [rule("list", "pods podgroups jobs")], namespace="ml")
    assert sorted(fixes(viewer)) == [("Job", True), ("Queue", True)]


@pytest.mark.parametrize("wide", [False, True])
def test_a_new_wait_is_published_with_its_place_and_own_fixes(cluster, vcctl, wide):
    cluster.add_crd(crds.crd("kubeflow.org/v1", "PyTorchJob"))
    busy(cluster)
    alice = tenant(cluster, wide=wide)
    recover = vcctl.start(*PUBLISH, "--watch")
    submit(cluster, "train", gpus=8, queue="team", **NOWHERE)
    owner = cluster.create(build.obj("PyTorchJob", "bert", namespace="ml", apiVersion="kubeflow.org/v1", spec={}))
    cluster.create(build.podgroup("bert", queue="teem", needs=amounts(8), namespace="ml", owner=owner))

    def published():
        groups = cluster.items("PodGroup", "ml")
        return sum(KEY in group["metadata"].get("annotations", {}) for group in groups) == 2

    eventually(published)
    assert recover.signal(signal.SIGTERM).code == 0
    assert brief(vcctl.json("diagnose", "pending", kubeconfig=alice)) == brief(
        vcctl.json("diagnose", "pending", "-n", "ml")
    )
    (item,) = vcctl.json("diagnose", "pending", "train", kubeconfig=alice)["items"]
    place = vcctl.json("diagnose", "pending", "train", "-n", "ml", "--no-fixes")["items"][0]["placeInQueue"]
    assert (item["verdict"], item["placeInQueue"], item["waitingInQueue"]) == ("stuck", place, 2)
    own = [fix for fix in item["fixes"] if not fix["needsAdministrator"]]
    assert own[0]["commands"][0].startswith("vcctl job resubmit train -n ml --patch")
    assert {change["namespace"] for fix in own for change in fix["changes"]} == {"ml"}
    shown = vcctl("diagnose", "pending", "train", kubeconfig=alice, code=0)
    (warning,) = shown.stderr.splitlines()
    assert "`vcctl recover` published this verdict" in warning
    everything = shown.stdout + json.dumps(cluster.items("PodGroup", "ml"))
    assert not [name for name in ("rivals", "secret", "earlier") if name in everything]
    assert "work in queue team" in shown.stdout


def test_under_volcano_a_tenant_follows_a_wait_to_its_end(cluster, vcctl, volcano):
    cluster.create(build.volcano(), nodes(2), queue("team", capability=amounts(8)))
    volcano.start()
    cluster.create(build.job("secret", queue="team", gpus=8, namespace="rivals"))
    volcano.settle()
    cluster.create(build.job("train", queue="team", gpus=4, namespace="ml"))
    volcano.settle()
    alice = tenant(cluster, wide=True)

    def item():
        return vcctl.json("diagnose", "pending", "train", kubeconfig=alice)["items"][0]

    assert "8 used (8 in other namespaces), 0 free" in item()["causes"][0]["detail"]
    recover = vcctl.start(*PUBLISH, "--watch")
    recover.expect("publish ")
    assert (item()["verdict"], item()["placeInQueue"]) == ("waiting", 1)
    cluster.patch("Queue", "team", {"spec": {"capability": amounts(12)}})
    eventually(lambda: KEY not in cluster.items("PodGroup", "ml")[0]["metadata"].get("annotations", {}))
    assert recover.signal(signal.SIGTERM).code == 0


def test_a_job_with_no_podgroup_is_published_in_an_event(cluster, vcctl):
    cluster.create(build.volcano(controller=False), nodes(1), build.job("train", namespace="ml"))
    alice = tenant(cluster, wide=False)
    assert brief(vcctl.json("diagnose", "pending", kubeconfig=alice))["job/train"][0] == "unknown"
    vcctl(*PUBLISH, code=0)
    assert brief(vcctl.json("diagnose", "pending", kubeconfig=alice)) == {"job/train": ("stuck", "controller-down")}
    assert "controller-down" in vcctl("job", "list", "-o", "wide", kubeconfig=alice, code=0).stdout
    assert "controller-down" in vcctl("job", "view", "train", kubeconfig=alice, code=0).stdout
    assert KEY not in cluster.get("Job", "train", "ml")["metadata"].get("annotations", {})


def test_an_operators_job_with_a_misspelt_queue_is_published_with_its_fix(cluster, vcctl):
    cluster.add_crd(crds.crd("kubeflow.org/v1", "PyTorchJob"))
    busy(cluster)
    roles = {"Master": {"replicas": 1, "template": {"spec": build.pod_spec()}}}
    spec = {"runPolicy": {"schedulingPolicy": {"queue": "teams"}}, "pytorchReplicaSpecs": roles}
    cluster.create(build.obj("PyTorchJob", "bert", namespace="ml", apiVersion="kubeflow.org/v1", spec=spec))
    alice = tenant(cluster, wide=False)
    assert brief(vcctl.json("diagnose", "pending", kubeconfig=alice))["pytorchjob/bert"][0] == "unknown"
    cluster.user("recover", [each for name in ("read", "report") for each in recovers_rules(name)])
    vcctl(*PUBLISH, kubeconfig=cluster.user("recover"), code=0)
    answer = vcctl.json("diagnose", "pending", "pytorchjob/bert", kubeconfig=alice)
    assert brief(answer) == {"pytorchjob/bert": ("stuck", "queue-missing")}
    assert [fix["summary"] for fix in answer["items"][0]["fixes"]] == ["Move it to queue team"]


def test_an_earlier_record_opens_whole_and_a_forged_command_is_dropped(cluster, vcctl):
    busy(cluster)
    submit(cluster, "train", gpus=8, queue="team", **NOWHERE)
    alice = tenant(cluster, wide=False)
    vcctl(*PUBLISH, code=0)
    (group,) = (each for each in cluster.items("PodGroup", "ml") if each["metadata"]["name"] != "mine")
    stored = json.loads(group["metadata"]["annotations"][KEY])

    def shown(record):
        marks = {"metadata": {"annotations": {KEY: json.dumps(record)}}}
        cluster.patch("PodGroup", group["metadata"]["name"], marks, namespace="ml")
        return vcctl.json("diagnose", "pending", "train", kubeconfig=alice)["items"][0]

    whole = shown(stored)
    first = ("version", "uid", "at", "state", "verdict", "spec", "causes", "noEviction", "notes")
    old = shown({key: stored[key] for key in first})
    assert stored["version"] == 1
    assert [old[key] for key in first[4:] if key != "spec"] == [whole[key] for key in first[4:] if key != "spec"]
    fix = stored["fixes"][0]
    forged = [fix | {"commands": [["echo forged"]]}, fix | {"changes": [{"op": 1}]}]
    lines = ("get pods --server=https://other.test", "get pods -s other.test", "delete pod a -n prod", "exec a")
    forged += [fix | {"commands": [[["kubectl", line]]]} for line in (*lines, "create -f https://other.test/a")]
    assert shown(stored | {"fixes": forged})["fixes"] == []
    (quoted,) = shown(stored | {"fixes": [fix | {"commands": [[["vcctl", "release a; echo"]]]}]})["fixes"]
    assert quoted["commands"] == ["vcctl release 'a;' echo"]


def test_the_shipped_roles_cover_every_kind_and_reach_no_other_tenant(cluster, vcctl):
    granted = {(group, each) for r in role("namespace")["rules"] for group in r["apiGroups"] for each in r["resources"]}
    assert {(entry.kind.group, entry.kind.plural) for entry in workloads.TABLE} - granted == set()
    busy(cluster)
    for name, namespace in (("cluster", None), ("commands", "ml"), ("namespace", "ml")):
        made = cluster.create(role(name))["metadata"]["name"]
        cluster.create(
            {
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "RoleBinding" if namespace else "ClusterRoleBinding",
                "metadata": {"name": made, "namespace": "ml"},
                "roleRef": {"kind": "ClusterRole", "name": made},
                "subjects": [{"kind": "User", "name": "carol"}],
            }
        )
    carol = cluster.user("carol", [rule("get", "nothing")], namespace="ml")
    submit(cluster, "train", gpus=8, queue="team")
    for words in (
        *("job list", "job view train", "pod list", "podgroup list", "diagnose pending train", "status", "queue tree"),
        *(
            "job run new --image busybox",
            "job suspend train",
            "job delete new",
            "evict podgroup mine --force --dry-run",
        ),
    ):
        assert "secret" not in vcctl(*words.split(), kubeconfig=carol, code=0).stdout
    for words in ("pod list -n rivals", "queue operate team -a update -w 5"):
        vcctl(*words.split(), kubeconfig=carol, code=1)

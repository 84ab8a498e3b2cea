"""The manifests under deploy/recover, applied to a real API server and run under the rights that they grant."""

import json
import signal

import pytest
import yaml

from tests.recover import scenes
from tests.recover.scenes import OURS, outcomes, replicas, told
from tests.support import build, crds
from tests.support.programs import eventually
from tests.support.runner import ROOT

ACCOUNT = "system:serviceaccount:vcctl:vcctl-recover"
MARKERS = {
    "read": {"verb": "list", "resource": "nodes"},
    "report": {"verb": "create", "group": "coordination.k8s.io", "resource": "leases", "namespace": "vcctl"},
    "act": {"verb": "create", "resource": "pods", "subresource": "eviction"},
}


def documents(name):
    return list(yaml.safe_load_all((ROOT / f"deploy/recover/{name}.yaml").read_text()))


def may(cluster, attributes):
    review = {"spec": {"user": ACCOUNT, "resourceAttributes": attributes}}
    return cluster.must("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"]["allowed"]


@pytest.fixture
def install(cluster, tmp_path):
    """Returns a kubeconfig with the service account's token, which is in a file as it is in a pod."""

    def apply(*names):
        cluster.create(map(documents, names))
        for name, marker in MARKERS.items():
            eventually(lambda name=name, marker=marker: may(cluster, marker) == (name in names))
        reply = cluster.must("POST", cluster.path("ServiceAccount", "vcctl-recover", "vcctl") + "/token", {"spec": {}})
        (tmp_path / "token").write_text(reply["status"]["token"])
        return cluster.plane.write_kubeconfig(user={"tokenFile": str(tmp_path / "token")}, namespace="vcctl")

    return apply


def denied(proxy):
    return sorted({f"{request.method} {request.path}" for request in proxy.requests if request.code == 403})


def test_the_deployment_runs_as_shipped_and_can_change_nothing(cluster, proxy, vcctl, install, tmp_path):
    scenes.blocked(cluster.create)
    kubeconfig = install("read")
    cluster.patch("Namespace", "vcctl", {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}})
    settings, deployment = documents("run")
    for each in (settings, deployment):
        cluster.must("POST", cluster.path(each["kind"], namespace="vcctl") + "?dryRun=All&fieldValidation=Strict", each)
    pod = deployment["spec"]["template"]["spec"]
    cluster.must(
        "POST", cluster.path("Pod", namespace="vcctl") + "?dryRun=All", {"metadata": {"name": "p"}, "spec": pod}
    )
    (tmp_path / "policy.yaml").write_text(settings["data"]["policy.yaml"])
    words = [word.replace("/etc/vcctl/", "") for word in pod["containers"][0]["args"]]
    process = vcctl.start(*words, "--after=0s", kubeconfig=kubeconfig)
    process.expect('"could"')
    assert "warning" not in process.signal(signal.SIGTERM).stderr
    assert (denied(proxy), proxy.writes) == ([], [])
    refused = vcctl("recover", "-A", "--after=0s", "--allow=suspend,notify,publish", "--yes", kubeconfig=kubeconfig)
    assert (refused.code, replicas(cluster, "hog"), cluster.items("Event")) == (1, 1, [])


def test_reporting_needs_no_right_over_workloads(cluster, proxy, vcctl, install):
    scenes.blocked(cluster.create)
    kubeconfig = install("read", "report")
    words = ("recover", "-A", "--after=0s", "--allow=notify,publish", "--watch", "--leader-elect", "--yes")
    process = vcctl.start(*words, kubeconfig=kubeconfig)
    eventually(lambda: process.stdout.count("done") == 4)
    assert process.signal(signal.SIGTERM).code == 0
    assert (denied(proxy), told(cluster, "LongPending")) == ([], ["hog", "next"])
    assert not may(cluster, {"verb": "patch", "group": "batch.volcano.sh", "resource": "jobs"})


def test_work_with_no_podgroup_is_reported_though_that_cannot_be_recorded(cluster, vcctl, install):
    scenes.base(cluster.create)
    cluster.create(build.pod("lone", schedulerName="default-scheduler"))
    kubeconfig = install("read", "report")
    result = vcctl("recover", "-A", "--after=0s", "--allow=notify", "--yes", kubeconfig=kubeconfig, code=0)
    assert "may repeat a notice" in result.stderr
    assert told(cluster, "LongPending") == ["lone"]


def test_no_role_reaches_secrets_or_deletes_pods(cluster, install):
    install("read", "report", "act")
    for verb, resource in (("get", "secrets"), ("list", "configmaps"), ("delete", "pods"), ("create", "pods")):
        assert not may(cluster, {"verb": verb, "resource": resource})
    assert not [r for name in MARKERS for d in documents(name) for r in d.get("rules", ()) if "*" in json.dumps(r)]


def test_remedies_work_under_the_acting_role(cluster, proxy, vcctl, install, volcano):
    cluster.add_crd(crds.crd("kubeflow.org/v1", "PyTorchJob"))
    queues = [build.queue(name, capability=build.amounts(8)) for name in "abcd"]
    cluster.create(build.volcano(), scenes.RANKS, build.nodes(6), queues)
    volcano.start()
    cluster.create(
        scenes.leak(queue="a", phase=None),
        build.job("hog", queue="b", tasks=[build.task(gpus=8, **scenes.NOWHERE)]),
        build.job("low", queue="c", gpus=8, priorityClassName="low"),
        build.job("wide", 10, queue="d", annotations={OURS + "min-workers": "1"}),
    )
    volcano.settle()
    cluster.create(build.job(f"next-{queue}", queue=queue, gpus=4, priorityClassName="high") for queue in "abc")
    volcano.settle()
    kubeconfig = install("read", "report", "act")
    words = ("recover", "-A", "--after=0s", "--allow=clean,shrink,suspend,restart,preempt", "--yes")
    done = {key for key, outcome in outcomes(vcctl.json(*words, kubeconfig=kubeconfig)).items() if outcome == "done"}
    assert {action for _, action in done} == {"clean", "shrink", "suspend", "preempt"}
    eventually(lambda: all(scenes.running(cluster, name) for name in ("next-a", "next-b", "next-c", "wide")))
    assert denied(proxy) == []


def test_a_restart_works_under_the_acting_role(cluster, proxy, vcctl, install):
    scenes.base(cluster.create)
    made = cluster.create(build.job("sick", phase="Pending"))
    group, pod = build.job_members(made, on="gpu-0")
    cluster.create(group, scenes.broken_pod(pod))
    words = ("recover", "-A", "--after=0s", "--allow=restart", "--timeout=0s", "--yes")
    assert outcomes(vcctl.json(*words, kubeconfig=install("read", "report", "act"))) == {
        ("job/sick", "restart"): "done"
    }
    assert "deletionTimestamp" in cluster.get("Pod", "sick-worker-0")["metadata"]
    assert denied(proxy) == []

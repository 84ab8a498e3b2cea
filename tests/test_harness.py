"""The harness's own promises, on which the other tests rely."""

import signal
import socket
import subprocess
import sys
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from tests.support import build, crds, netns
from tests.support.programs import eventually, free_port
from tests.support.runner import ROOT, Vcctl


def test_every_builder_makes_what_the_server_accepts_and_reset_removes_it(cluster):
    cluster.add_crd(crds.crd("kubeflow.org/v1", "PyTorchJob"))
    cluster.remove_crd("HyperNode")
    cluster.create(build.volcano(), build.nodes(2, ready=False), build.priority_class("high", 9))
    job = cluster.create(build.job("train", 2, gpus=4, namespace="ml", phase="Running", priorityClassName="high"))
    cluster.create_all(build.job_members(job, on="gpu-0"), build.gang("wait", 2))
    cluster.create(build.disruption_budget("guard", {"app": "train"}, namespace="ml"))
    cluster.create(build.obj("PyTorchJob", "torch", apiVersion="kubeflow.org/v1"))
    assert [pod["status"]["phase"] for pod in cluster.items("Pod")] == ["Pending"] * 2 + ["Running"] * 2
    assert cluster.items("PodGroup", "ml")[0]["spec"]["minResources"][build.GPU] == "8"
    assert cluster.get("Queue", "default")["status"] == {"state": "Open"}

    cluster.reset()

    assert cluster.dump("Pod", "PodGroup", "Job", "Queue", "Node", "Deployment", "HyperNode") == []
    assert "ml" not in cluster.names("Namespace")
    assert cluster.call("GET", "/apis/kubeflow.org/v1/pytorchjobs")[0] == 404
    assert cluster.create(build.pod("again", namespace="ml"))


def test_the_kubelet_starts_and_removes_pods(cluster, kubelet):
    cluster.create(build.pod("a", node="gpu-0", phase="Pending"))
    eventually(lambda: cluster.get("Pod", "a")["status"]["phase"] == "Running")
    cluster.delete("Pod", "a", grace=30)
    eventually(lambda: cluster.get("Pod", "a") is None)
    assert kubelet.removed == ["a"]


def test_the_real_volcano_runs_on_our_crds(volcano, cluster):
    cluster.create(build.nodes(1))
    volcano.start()
    cluster.create(build.job("fits", 2, gpus=4), build.job("huge", 3, gpus=8))
    volcano.settle()
    assert [job["status"]["state"]["phase"] for job in cluster.items("Job")] == ["Running", "Pending"]


@pytest.mark.netns
def test_the_pod_proxy_reaches_a_backend_in_the_namespace(cluster):
    with HTTPServer((netns.ADDRESSES[0], 8042), SimpleHTTPRequestHandler) as backend:
        threading.Thread(target=backend.handle_request, daemon=True).start()
        cluster.create(build.pod("a", node="gpu-0", status={"podIP": netns.ADDRESSES[0]}))
        assert cluster.call("GET", "/api/v1/namespaces/default/pods/a:8042/proxy/")[0] == 200


def test_a_server_dies_with_a_parent_that_is_killed(tmp_path):
    port = free_port()
    argv = [sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", str(tmp_path), str(port)]
    script = f"from tests.support.programs import *; s = Server({argv}, '{tmp_path}/log'); time.sleep(60)"

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT) as parent:
        eventually(listening)
        parent.kill()
    eventually(lambda: not listening())


def test_the_runner_gives_a_terminal_and_catches_tracebacks(tmp_path):
    python = Vcctl(tmp_path)
    python.command = (sys.executable, "-c")
    assert python("print(input())", stdin="piped\n").stdout == "piped\n"
    assert "True y" in python.tty("import os; print(os.isatty(1), input())", stdin="y\n").plain
    running = python.start("import signal; signal.signal(2, signal.SIG_DFL); input('ready')", terminal=True)
    running.expect("ready")
    running.type("\x03")
    assert running.wait().code == -signal.SIGINT
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        python("1 / 0")

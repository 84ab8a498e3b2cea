"""Logs through the real API server, from a stand-in for the kubelet's endpoint."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.support import build
from tests.support.cluster import rule

STAMP = "2027-01-01T00:00:00.{:09}Z "


class Logs(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        pod, query = url.path.split("/")[3], dict(parse_qsl(url.query))
        self.server.asked.append((pod, query))
        lines = list(enumerate(self.server.logs.get(pod, ())))[-int(query.get("tailLines", 0)) :]
        self.send_response(200 if pod in self.server.logs else 500)
        self.end_headers()
        for number, line in lines:
            self.wfile.write(
                (STAMP.format(number).encode() if query.get("timestamps") == "true" else b"") + line + b"\n"
            )

    def log_message(self, *_):
        pass


@pytest.fixture
def node(cluster):
    """Its streams end at once, as one that a load balancer cuts does."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Logs) as server:
        server.logs, server.asked = {}, []
        context = cluster.plane.authority.server_context()
        server.socket = context.wrap_socket(server.socket, server_side=True)
        made = build.node("gpu-0", address="127.0.0.1")
        made["status"]["daemonEndpoints"] = {"kubeletEndpoint": {"Port": server.server_port}}
        cluster.create(made)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def job(cluster, node):
    made = cluster.create(build.job("a", tasks=[build.task("master"), build.task("worker", 2)], phase="Running"))
    cluster.create(build.job_members(made, on="gpu-0")[:3])
    node.logs |= {"a-master-0": [b"one", b"two"], "a-worker-0": [b"three"]}
    return made


def test_every_line_names_its_pod(cluster, vcctl, job):
    cluster.create(build.job_members(job)[3])
    result = vcctl("job", "logs", "a", code=0)
    assert result.stdout == "[a-master-0] one\n[a-master-0] two\n[a-worker-0] three\n"
    assert "1 of 3 pods have not started" in result.stderr
    assert vcctl("job", "logs", "a", "--task", "master", "--tail", "1", "--raw", code=0).stdout == "two\n"
    assert "Did you mean 'main'" in vcctl("job", "logs", "a", "-c", "mian", code=1).stderr


def test_a_log_cannot_act_on_the_terminal(vcctl, node, job):
    node.logs["a-worker-0"] = [b"\x1b[31mred\x1b[0m\t\x1b]0;title\x07\xff", b"\r1%\r2%\r"]
    assert vcctl("job", "logs", "a", "--task", "worker", code=0).stdout.splitlines() == [
        "[a-worker-0] red\t\\x1b]0;title\\x07\ufffd",
        "[a-worker-0] 1%",
        "[a-worker-0] 2%",
    ]


def test_one_unreadable_log_does_not_hide_the_others(cluster, vcctl, node, job):
    del node.logs["a-master-0"]
    result = vcctl("job", "logs", "a", code=1)
    assert (result.stdout, "pod a-master-0" in result.stderr) == ("[a-worker-0] three\n", True)
    tenant = cluster.user("tenant", [rule("get list", "jobs pods")], namespace="default")
    assert "pods/log" in vcctl("job", "logs", "a", "-f", kubeconfig=tenant, code=1).stderr


def test_following_takes_in_late_pods_repeats_nothing_and_ends_with_the_job(cluster, vcctl, node, job):
    running = vcctl.start("job", "logs", "a", "-f")
    running.expect("three")
    node.logs |= {"a-worker-0": [b"three", b"four"], "a-worker-1": [b"late"]}
    cluster.create(build.job_members(job, on="gpu-0")[3])
    running.expect("four")
    running.expect("late")
    for pod in cluster.names("Pod"):
        cluster.patch("Pod", pod, {"status": {"phase": "Succeeded"}})
    cluster.patch("Job", "a", {"status": {"state": {"phase": "Completed"}}})
    result = running.wait()
    assert (result.code, sorted(row[1] for row in result.rows)) == (0, ["four", "late", "one", "three", "two"])
    assert any("sinceTime" in query for _, query in node.asked)

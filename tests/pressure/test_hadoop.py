"""Against a real ResourceManager and NodeManager. Slow, so it runs only with VCCTL_TEST_HADOOP=1."""

import contextlib
import os
import shutil
import signal
import socket
import socketserver
import subprocess
import threading
import zlib
from pathlib import Path

import pytest
import urllib3

from tests.evict.scenes import leaving
from tests.pressure import backends, scenes
from tests.support import programs
from tests.support.programs import eventually

HERE = Path(__file__).with_name("hadoop")
WANTED = os.environ.get("VCCTL_TEST_HADOOP") == "1" and all(map(shutil.which, ("java", "javac", "mvn")))
JAVA = [shutil.which("java"), "--add-opens=java.base/java.lang=ALL-UNNAMED", "-Xmx256m", "-XX:TieredStopAtLevel=1"]
RM, NM = "http://127.0.0.1:8088/ws/v1/cluster", "http://127.0.0.1:8042/ws/v1/node"


def cached_jars():
    folder = programs.CACHE / f"hadoop-{zlib.crc32((HERE / 'pom.xml').read_bytes()):08x}"
    if not (folder / "complete").exists():
        goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", f"-DoutputDirectory={folder}"]
        subprocess.run(["mvn", "-q", "-B", "-f", HERE / "pom.xml", *goal], check=True)
        (folder / "complete").touch()
    return folder


JARS = cached_jars() if WANTED else None  # now, as nothing can be downloaded inside the network namespace
pytestmark = pytest.mark.netns if WANTED else pytest.mark.skip("needs VCCTL_TEST_HADOOP=1, a JDK and Maven")


def configure(folder):
    hosts = {f"yarn.{d}manager.{k}": "127.0.0.1" for d in ("resource", "node") for k in ("hostname", "bind-host")}
    node = {"address": "127.0.0.1:8041", "log-dirs": folder / "logs", "resource.memory-mb": 8192}
    node |= dict.fromkeys(("vmem-check-enabled", "pmem-check-enabled", "disk-health-checker.enable"), "false")
    queues = {"root.queues": "default", "root.default.capacity": 100, "maximum-am-resource-percent": 1}
    for name, values in {
        "core-site": {"hadoop.tmp.dir": folder / "data"},
        "yarn-site": hosts | {f"yarn.nodemanager.{key}": value for key, value in node.items()},
        "capacity-scheduler": {f"yarn.scheduler.capacity.{key}": value for key, value in queues.items()},
    }.items():
        properties = "".join(f"<property><name>{k}</name><value>{v}</value></property>" for k, v in values.items())
        (folder / f"{name}.xml").write_text(f"<configuration>{properties}</configuration>")


def call(url, method="GET", body=None):
    with contextlib.suppress(urllib3.exceptions.HTTPError):
        reply = urllib3.request(method, url, json=body, retries=False, timeout=30)
        return (reply.json() if reply.data else {}) if reply.status < 300 else None
    return None


def running():
    listed = call(f"{NM}/containers")["containers"].get("container", [])
    return sorted(each["id"] for each in listed if each["state"] == "RUNNING")


class Forwarder(socketserver.BaseRequestHandler):
    """From a pod's address to the same port on loopback."""

    def handle(self):
        def pump(source, sink):
            with contextlib.suppress(OSError):
                while data := source.recv(1 << 16):
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_WR)

        with socket.create_connection(("127.0.0.1", self.server.server_address[1])) as inner:
            threading.Thread(target=pump, args=(self.request, inner), daemon=True).start()
            pump(inner, self.request)


def end_containers(folder):
    """Each runs in a session of its own, which outlives the NodeManager. A file holds its leader's id."""
    for file in folder.glob("data/**/container_*.pid"):
        with contextlib.suppress(OSError, ValueError):
            if Path(f"/proc/{(pid := int(file.read_text()))}/cwd").resolve().is_relative_to(folder):
                os.killpg(pid, signal.SIGKILL)


@pytest.fixture
def application(tmp_path):
    """The id of a running application with a master and four tasks of 1 GiB."""
    (folder := tmp_path / "hadoop").mkdir()
    configure(folder)
    path = f"{folder}:{JARS}/*"
    subprocess.run(["javac", "-proc:none", "-cp", path, "-d", folder, HERE / "Sleepers.java"], check=True)
    with backends.Backends() as stack:
        stack.callback(end_containers, folder)
        daemons = []
        for main, is_up in (
            ("resourcemanager.ResourceManager", lambda: call(f"{RM}/info")),
            ("nodemanager.NodeManager", lambda: call(f"{RM}/metrics")["clusterMetrics"]["activeNodes"]),
        ):
            argv = [*JAVA, "-cp", path, f"org.apache.hadoop.yarn.server.{main}"]
            daemons.append(programs.Server(argv, folder / f"{main}.log"))
            stack.callback(daemons[-1].stop)
            eventually(lambda is_up=is_up: daemons[-1].check() or is_up(), 180, main)
        for address in ((backends.NM_ADDRESS, 8042), (backends.RM_ADDRESS, 8088)):
            stack.run(socketserver.ThreadingTCPServer(address, Forwarder))
        name = call(f"{RM}/apps/new-application?user.name=alice", "POST")["application-id"]
        command = " ".join([*JAVA, "-cp", f"'{path}'", "Sleepers", "><LOG_DIR>/out 2>&1"])
        spec = {"am-container-spec": {"commands": {"command": command}}, "resource": {"memory": 1024, "vCores": 1}}
        assert (
            call(f"{RM}/apps?user.name=alice", "POST", {"application-id": name, "application-type": "YARN"} | spec)
            == {}
        )
        eventually(lambda: len(running()) == 5, 180, "the tasks")
        yield name


def test_exactly_the_planned_containers_die_and_the_application_survives(cluster, vcctl, application):
    scenes.hot(cluster, 80, {"a": 25})
    cluster.create(backends.yarn_pods())
    master, *tasks = running()
    command = ("evict", "pressure", "--memory", "80:78", "--yarn-grace", "4s")
    plan = vcctl.json(*command, "--dry-run")
    assert [each["id"] for each in plan["containers"]] == [tasks[3], tasks[2]]
    assert (plan["warnings"], scenes.spared(plan)[f"container/{master}"]) == ([], "an ApplicationMaster")
    assert running() == [master, *tasks]

    done = vcctl(*command, "--yes", "-v", "6", "-o", "json", code=0)
    assert {each["id"]: each["outcome"] for each in done.json["containers"]} == dict.fromkeys(tasks[2:], "killed")
    assert f"{tasks[3]}/signal/FORCEFUL_SHUTDOWN" in done.stderr
    assert (running(), leaving(cluster)) == ([master, *tasks[:2]], [])
    attempts = call(f"{RM}/apps/{application}/appattempts")["appAttempts"]["appAttempt"]
    assert [each["finishedTime"] for each in attempts] == [0]
    assert call(f"{RM}/apps/{application}/state") == {"state": "RUNNING"}

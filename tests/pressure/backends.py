"""Stand-ins for what sits behind the API server's proxy. Use them only inside the private network namespace."""

import base64
import contextlib
import hashlib
import json
import socketserver
import struct
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from tests.pressure import scenes
from tests.support import build, netns

NODE_ADDRESS, NM_ADDRESS, RM_ADDRESS, STANDBY_ADDRESS = netns.ADDRESSES[:4]
APP = "1798873609003_0001"


def container(number, app=APP):
    return f"container_{app}_01_{number:06}"


def pod(name, address, labels, **options):
    return scenes.pod(name, labels=labels, status={"podIP": address, "podIPs": [{"ip": address}]}, **options)


def yarn_pods(labels=scenes.BE):
    return [
        pod("nm", NM_ADDRESS, labels | {"app.kubernetes.io/component": "node-manager"}, namespace="yarn"),
        pod("rm-1", RM_ADDRESS, {"app.kubernetes.io/component": "yarn-rm"}, namespace="yarn", on="elsewhere"),
    ]


def service(name, target, port):
    """A Service and the Endpoints by which the proxy finds `target`, a pod as the server stored it."""
    meta, ports = {"namespace": target["metadata"]["namespace"]}, [{"port": port}]
    address = {"ip": target["status"]["podIP"], "targetRef": {"kind": "Pod", "name": target["metadata"]["name"]} | meta}
    return [
        build.obj("Service", name, spec={"ports": ports}, **meta),
        build.obj("Endpoints", name, subsets=[{"addresses": [address], "ports": ports}], **meta),
    ]


class Backends(contextlib.ExitStack):
    def serve(self, address, answer, tls=None):
        """`answer(request)` returns a status and a body, or nothing if it has replied by itself."""

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.route, self.query = urlsplit(self.path).path, parse_qs(urlsplit(self.path).query, True)
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if reply := answer(self):
                    body = reply[1] if isinstance(reply[1], bytes) else json.dumps(reply[1]).encode()
                    self.send_response(reply[0])
                    self.send_header("Content-Length", str(len(body)))
                    self.end_headers()
                    self.wfile.write(body)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        server = (socketserver.ThreadingUnixStreamServer if isinstance(address, str) else _Server)(address, Handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        return self.run(server)

    def run(self, server):
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self.callback(server.server_close)
        self.callback(server.shutdown)
        return server

    def kubelet(self, cluster, answer):
        """For node n1."""
        self.serve((NODE_ADDRESS, 10250), answer, cluster.plane.authority.server_context([NODE_ADDRESS]))
        status = {"addresses": [{"type": "InternalIP", "address": NODE_ADDRESS}]}
        cluster.patch("Node", "n1", {"status": status | {"daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}}}})


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def server_bind(self):
        socketserver.TCPServer.server_bind(self)  # without looking up the host's name


class Yarn:
    """A NodeManager, a ResourceManager and a copilot agent over one list of containers, 10 GiB each."""

    def __init__(self, numbers=(1, 2, 3, 4, 5)):
        self.states = {container(number): "RUNNING" for number in numbers}
        self.master, self.opportunistic = container(1), set()
        self.deaf, self.broken, self.signals = set(), set(), []

    @property
    def alive(self):
        return [int(name[-6:]) for name, state in self.states.items() if state == "RUNNING"]

    def node_manager(self, request):
        assert request.route == "/ws/v1/node/containers"
        size = {"user": "alice", "totalMemoryNeededMB": 10240, "totalVCoresNeeded": 1}
        listed = [
            {
                "id": name,
                "state": state,
                "executionType": "OPPORTUNISTIC" if name in self.opportunistic else "GUARANTEED",
            }
            for name, state in self.states.items()
        ]
        return 200, {"containers": {"container": [each | size for each in listed]} if listed else {}}

    def resource_manager(self, request):
        words = request.route.split("/")[4:]
        if words == ["info"]:
            return 200, {"clusterInfo": {"haState": "ACTIVE"}}
        if words[0] == "apps":
            master = self.master if request.query.get("user.name") == ["alice"] else ""
            return 200, {"appAttempts": {"appAttempt": [{"id": 1, "finishedTime": 0, "containerId": master}]}}
        _, name, _, command = words
        self.signals.append((int(name[-6:]), command))
        if name in self.broken or self.states[name] != "RUNNING":
            return 500, f"Trying to signal an absent container {name}".encode()
        if name not in self.deaf or command == "FORCEFUL_SHUTDOWN":
            self.states[name] = "DONE"
        return 200, b""

    def copilot(self, request):
        if (request.command, request.route) == ("GET", "/v1/containers"):
            size = {"requests": {"cpu": "1", "memory": "10Gi"}}
            return 200, [
                {"name": n, "labels": None, "resources": size} for n, s in self.states.items() if s == "RUNNING"
            ]
        assert (request.command, request.route) == ("POST", "/v1/killContainer")
        name = json.loads(request.body)["containerID"]
        self.signals.append((int(name[-6:]), "SIGKILL"))
        if name in self.broken:
            return 400, {}
        self.states[name] = "DONE"
        return 200, {"items": [{"name": name}]}


def executor(socket, commands):
    """A kubelet's exec route over a websocket. It really runs the command, but only one aimed at `socket`."""

    def answer(request):
        if not request.route.startswith("/exec/"):
            return 404, b""
        commands.append((request.route, argv := request.query["command"]))
        if argv[0] != "perl" or argv[4] != socket:
            return 400, b"not this test's socket"
        key = request.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        head = "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        head += f"Sec-WebSocket-Accept: {accept}\r\nSec-WebSocket-Protocol: v4.channel.k8s.io\r\n\r\n"
        request.wfile.write(head.encode())
        done = subprocess.run(argv, capture_output=True)
        verdict = json.dumps({"status": "Failure" if done.returncode else "Success"}).encode()
        for channel, data in enumerate((done.stdout, done.stderr, verdict), start=1):
            for start in range(0, len(data), 100):
                piece = data[start : start + 100]
                request.wfile.write(struct.pack("BBB", 0x82, len(piece) + 1, channel) + piece)
        request.wfile.write(b"\x88\x00")
        return None

    return answer

"""TLS and proxies."""

import contextlib
import json
import select
import socket
import socketserver
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support import pki
from tests.support.plane import b64
from tests.support.runner import ROOT
from vcctl.errors import VcctlError
from vcctl.sources.client.api import Unreachable
from vcctl.sources.client.transport import environment_proxy

CA = "certificate-authority-data"


@pytest.fixture
def kind_at(cluster, connect):
    """What a list of pods calls itself, when fetched with these fields in the kubeconfig's cluster."""
    return lambda fields: json.loads(connect(cluster.plane.write_kubeconfig(**fields)).get("/api/v1/pods"))["kind"]


def test_the_server_s_name_is_checked_against_tls_server_name(kind_at):
    assert kind_at({"tls-server-name": "api.cluster.test"}) == "PodList"
    with pytest.raises(Unreachable, match=r"certificate is not trusted .*other\.test") as caught:
        kind_at({"tls-server-name": "other.test"})
    assert not caught.value.sent


def test_the_system_s_roots_count_only_when_no_authority_is_given(cluster, kind_at, monkeypatch):
    with pytest.raises(Unreachable, match="not trusted"):
        kind_at({CA: None})
    monkeypatch.setenv("SSL_CERT_FILE", str(cluster.plane.folder / "ca.crt"))
    assert kind_at({CA: None}) == "PodList"
    with pytest.raises(Unreachable, match="not trusted"):
        kind_at({CA: b64(pki.Authority("another").pem)})


def test_a_relative_authority_file(kind_at):
    assert kind_at({CA: None, "certificate-authority": "ca.crt"}) == "PodList"


@pytest.mark.filterwarnings("error")
def test_verification_can_be_turned_off_without_noise(kind_at):
    assert kind_at({CA: None, "insecure-skip-tls-verify": True}) == "PodList"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"insecure-skip-tls-verify": True}, "both a certificate authority and"),
        ({CA: "DATA+OMITTED!"}, "is not base64"),
        ({CA: b64(b"junk")}, "not a PEM certificate"),
        ({CA: None, "certificate-authority": "gone.crt"}, "cannot read .*gone.crt"),
        ({"proxy-url": "ftp://me:SECRET@127.0.0.1"}, "^'127.0.0.1' is not the address of"),
    ],
)
def test_bad_settings_are_named(kind_at, fields, message):
    with pytest.raises(VcctlError, match=message):
        kind_at(fields)


def test_no_credentials_go_over_plain_http(cluster, connect):
    class Echo(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(self.headers.as_bytes())

    with HTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        sent = connect(cluster.kubeconfig, server=f"127.0.0.1:{server.server_port}").get("/version")
    assert b"vcctl/" in sent
    assert b"Authorization" not in sent


class Tunnel(socketserver.StreamRequestHandler):
    """An HTTP CONNECT and SOCKS5 proxy that notes what it is asked for, and always leads to the test's API server."""

    def handle(self):
        if self.rfile.peek(1)[:1] == b"\x05":
            self.rfile.read(self.rfile.read(2)[1])
            self.wfile.write(b"\x05\x00")
            self.server.asked = self.rfile.read(self.rfile.read(5)[4] + 2)
            self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
        else:
            self.server.asked = b"".join(iter(self.rfile.readline, b"\r\n"))
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.relay()

    def relay(self):
        with socket.create_connection(("127.0.0.1", self.server.upstream)) as upstream, contextlib.suppress(OSError):
            other = {self.connection: upstream, upstream: self.connection}
            while data := (source := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[source].sendall(data)


@pytest.fixture
def tunnel(cluster):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads, server.upstream = True, cluster.plane.port
        server.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_proxy_url(cluster, kind_at, tunnel, scheme):
    if scheme == "https":
        secured = cluster.plane.authority.server_context()
        accept = tunnel.get_request
        tunnel.get_request = lambda: (secured.wrap_socket(accept()[0], server_side=True), None)
    assert kind_at({"server": "https://api.cluster.test", "proxy-url": f"{scheme}://{tunnel.address}"}) == "PodList"
    assert b"api.cluster.test" in tunnel.asked


def test_https_proxy_with_a_password(kind_at, tunnel, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"me:p%40ss@{tunnel.address}")
    assert kind_at({"server": "https://api.cluster.test"}) == "PodList"
    assert b64(b"me:p@ss").encode() in tunnel.asked


@pytest.mark.parametrize(
    ("server", "exempt", "proxied"),
    [
        ("https://api.corp.test", "", True),
        ("https://api.corp.test", "x, corp.test", False),
        ("https://api.corp.test", "*.CORP.test", False),
        ("https://corp.test", ".corp.test", True),
        ("https://notcorp.test", "corp.test", True),
        ("https://api.corp.test:6443", "corp.test:443", True),
        ("https://api.corp.test", "corp.test:443", False),
        ("https://api.corp.test", "*", False),
        ("https://10.96.0.1", "10.96.0.0/12", False),
        ("https://10.96.0.1", "10.0.0.0/24,0.1", True),
        ("https://[fd00::1]:6443", "fd00::/8", False),
        ("https://[fd00::1]:6443", "[fd00::1]:6443", False),
        ("https://127.0.0.1:6443", "", False),
        ("http://api.corp.test", "", False),
    ],
)
def test_no_proxy_is_read_as_go_reads_it(server, exempt, proxied):
    assert bool(environment_proxy(server, {"https_proxy": "proxy.test", "NO_PROXY": exempt})) == proxied


def test_a_token_login_loads_no_heavy_module(cluster):
    script = "import sys; from vcctl.sources.client import api, kubeconfig as k\n"
    script += "api.Api(k.resolve(k.Overrides(kubeconfig=sys.argv[1]))).get('/version'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, cluster.kubeconfig], text=True, cwd=ROOT).split()
    assert "urllib3" in loaded
    assert not {"kubernetes", "socks", "vcctl.sources.client.oidc", "vcctl.sources.client.credential_plugin"} & set(
        loaded
    )

"""Each way to log in, judged by who the real API server takes us for."""

import base64
import gzip
import json
import os
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

import pytest
import yaml

from tests.support import pki
from tests.support.plane import ADMIN_TOKEN, b64
from tests.support.runner import Vcctl
from vcctl.sources.client.api import ApiError
from vcctl.sources.client.login import LoginError

VERSION = "client.authentication.k8s.io/v1"


def identity(api):
    return json.loads(api.write("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {}))["status"]["userInfo"]


@pytest.fixture
def login(cluster, connect):
    return lambda user, **options: connect(cluster.plane.write_kubeconfig(user=user), **options)


@pytest.fixture
def plugin(tmp_path):
    """A kubeconfig user whose plugin runs `code`, which may call `reply` and read `run`, its count of earlier runs."""

    def make(code, **fields):
        (tmp_path / "plugin.py").write_text(
            "import json, os, sys, time\n"
            f"log = open({str(tmp_path / 'runs')!r}, 'a+'); log.seek(0); run = len(log.readlines())\n"
            "print(os.environ['KUBERNETES_EXEC_INFO'], file=log, flush=True)\n"
            f"def reply(**status): print(json.dumps(dict(apiVersion={VERSION!r}, status=status)))\n"
            f"TOKEN = {ADMIN_TOKEN!r}\n{code}\n"
        )
        return {"exec": {"apiVersion": VERSION, "command": sys.executable, "args": [f"{tmp_path}/plugin.py"]} | fields}

    make.runs = lambda: [json.loads(line) for line in (tmp_path / "runs").read_text().splitlines()]
    return make


def test_a_client_certificate_as_data_or_as_files(cluster, login, tmp_path, monkeypatch):
    certificate, key = cluster.plane.authority.issue("carol")
    data = {"client-certificate-data": b64(certificate), "client-key-data": b64(key)}
    assert identity(login(data))["username"] == "carol"
    (tmp_path / "crt").write_bytes(certificate)
    (tmp_path / "key").write_bytes(key)
    files = {"client-certificate": f"{tmp_path}/crt", "client-key": f"{tmp_path}/key"}
    assert identity(login(files))["username"] == "carol"

    monkeypatch.delattr(os, "memfd_create", raising=False)  # as on macOS and Windows
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    assert identity(login(data))["username"] == "carol"
    assert list(scratch.iterdir()) == []
    with pytest.raises(LoginError, match="not a matching"):
        identity(login(data | {"client-key-data": b64(pki.key_pem(pki.new_key()))}))


def test_a_token_file_beats_the_token_and_is_read_again_on_401(login, tmp_path):
    (file := tmp_path / "token").write_text("old")
    api = login({"token": ADMIN_TOKEN, "tokenFile": str(file)})
    with pytest.raises(ApiError, match=r"the login for context 'test' \(https://127.0.0.1:\d+\) has expired"):
        identity(api)
    file.write_text(f"{ADMIN_TOKEN}\n")
    assert identity(api)["username"] == "admin"


def test_a_token_file_as_people_save_it_works_or_is_named(login, tmp_path):
    file = tmp_path / "token"
    file.write_bytes(f" {ADMIN_TOKEN}\r\n\r\n".encode("utf-8-sig"))
    assert identity(login({"tokenFile": str(file)}))["username"] == "admin"
    for data in (ADMIN_TOKEN.encode("utf-16"), gzip.compress(ADMIN_TOKEN.encode()), f"# ours\n{ADMIN_TOKEN}".encode()):
        file.write_bytes(data)
        with pytest.raises(LoginError, match=re.escape(f"tokenFile {file} contains")) as caught:
            identity(login({"tokenFile": str(file)}))
        assert "UTF-8" in caught.value.hint and ADMIN_TOKEN not in caught.value.message
    for data, why in ((b"\n", "is empty"), (b"a" * (9 << 20), "larger than the limit of 8 MiB")):
        file.write_bytes(data)
        with pytest.raises(LoginError, match=why):
            identity(login({"tokenFile": str(file)}))


@pytest.mark.parametrize("same_cluster", [True, False])
def test_a_new_login_in_the_kubeconfig_is_used_only_for_the_same_server(cluster, connect, proxy, same_cluster):
    path = Path(cluster.plane.write_kubeconfig(user={"token": "old"}, server=proxy.server))
    api = connect(path)
    path.write_text(Path(proxy.kubeconfig if same_cluster else cluster.kubeconfig).read_text())
    if same_cluster:
        assert identity(api)["username"] == "admin"
    else:
        with pytest.raises(ApiError):
            identity(api)
        assert {request.headers["Authorization"] for request in proxy.requests} == {"Bearer old"}


def test_impersonation_from_the_file_and_from_flags(login):
    user = {"token": ADMIN_TOKEN, "as": "zoë", "as-uid": "7", "as-groups": ["a", "b"]}
    user["as-user-extra"] = {"example.test/team": ["ml"]}
    assert identity(login(user)) == {
        "username": "zoë",
        "uid": "7",
        "groups": ["a", "b", "system:authenticated"],
        "extra": {"example.test/team": ["ml"]},
    }
    flagged = identity(login(user, as_user="bo", as_groups=("c",)))
    assert (flagged["username"], flagged["groups"][0]) == ("bo", "c")
    with pytest.raises(LoginError, match="control character"):
        login(user, as_user="bo\nX: y")


def test_tokens_stay_out_of_logs_and_errors(login, capsys):
    identity(login({"token": ADMIN_TOKEN}, verbosity=9))
    with pytest.raises(LoginError) as caught:
        identity(login({"token": f"{ADMIN_TOKEN}\nmore"}))
    logged = capsys.readouterr().err
    assert "selfsubjectreviews 201" in logged
    assert ADMIN_TOKEN not in logged + caught.value.message


def test_a_plugin_runs_once_for_many_threads_and_is_told_about_the_cluster(cluster, login, plugin):
    env = [{"name": "GIVEN", "value": ADMIN_TOKEN}]
    api = login(plugin("reply(token=os.environ['GIVEN'])", env=env, provideClusterInfo=True))
    with ThreadPoolExecutor(8) as pool:
        assert {who["username"] for who in pool.map(identity, [api] * 8)} == {"admin"}
    (run,) = plugin.runs()
    assert run["spec"]["cluster"]["server"] == cluster.server
    assert base64.b64decode(run["spec"]["cluster"]["certificate-authority-data"]) == cluster.plane.authority.pem


def test_a_plugin_runs_again_once_on_401(login, plugin):
    api = login(plugin("reply(token=TOKEN if run > 1 else 'revoked')"))
    with pytest.raises(ApiError):
        identity(api)
    assert len(plugin.runs()) == 2
    assert identity(api)["username"] == "admin"


def test_a_plugin_s_expired_certificate_is_replaced_on_a_new_connection(cluster, login, plugin):
    pairs = [[part.decode() for part in cluster.plane.authority.issue(name)] for name in ("first", "second")]
    expiry = "expirationTimestamp='2000-01-01T00:00:00Z'"
    api = login(plugin(f"c, k = {pairs}[run]; reply(clientCertificateData=c, clientKeyData=k, {expiry})"))
    assert [identity(api)["username"] for _ in pairs] == ["first", "second"]


FAILURES = {
    "its own words": ("sys.exit('SSO session has expired')", {}, "failed with status 1: SSO session has expired"),
    "hangs": ("time.sleep(600)", {}, "gave no answer in 3s"),
    "prints junk": ("print(TOKEN)", {}, "did not print an ExecCredential"),
    "prints nothing of use": ("reply()", {}, "neither a token nor a certificate"),
    "another version": ("reply(token=TOKEN)", {"apiVersion": "v0"}, "asks for 'v0'"),
    "not installed": ("", {"command": "no-such-plugin"}, "cannot run .*No such file"),
    "needs a person": ("", {"interactiveMode": "Always"}, "needs a terminal"),
}


@pytest.mark.parametrize(("code", "fields", "message"), FAILURES.values(), ids=list(FAILURES))
def test_a_failing_plugin_gives_its_own_error(login, plugin, code, fields, message):
    with pytest.raises(LoginError, match=message) as caught:
        identity(login(plugin(code, **fields), timeout=3))
    assert ADMIN_TOKEN not in caught.value.message


@pytest.mark.parametrize("patient", [True, False])
def test_a_plugin_may_prompt_on_a_terminal_but_not_during_completion(cluster, plugin, tmp_path, patient):
    user = plugin("print('Password?', file=sys.stderr); reply(token=sys.stdin.readline().strip() or TOKEN)")
    python = Vcctl(tmp_path, cluster.plane.write_kubeconfig(user=user))
    python.command = (sys.executable, "-c")
    script = "from vcctl.sources.client import api, kubeconfig as k, credential_plugin as p\n"
    script += "p.IMPATIENT_SECONDS = 60\n"
    script += f"print(api.Api(k.resolve(k.Overrides()), timeout=60, patient={patient}).get('/api/v1/pods'))"
    shown = python.tty(script, stdin=f"{ADMIN_TOKEN}\n" if patient else None, code=0).stdout
    assert "PodList" in shown
    assert ("Password?" in shown) == plugin.runs()[0]["spec"]["interactive"] == patient


def jwt(expires):
    return f"e30.{base64.urlsafe_b64encode(json.dumps({'exp': expires}).encode()).decode().rstrip('=')}.c2ln"


@pytest.fixture
def issuer(cluster):
    """An OIDC issuer that accepts each refresh token once."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply(200, {"token_endpoint": f"{server.url}/token"})

        def do_POST(self):
            form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
            if form["refresh_token"] != f"refresh-{server.renewals}":
                return self.reply(400, {"error": "invalid_grant"})
            server.renewals += 1
            return self.reply(200, {"id_token": server.token, "refresh_token": f"refresh-{server.renewals}"})

        def reply(self, code, body):
            self.send_response_only(code)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = cluster.plane.authority.server_context().wrap_socket(server.socket, server_side=True)
        server.url, server.renewals = f"https://127.0.0.1:{server.server_port}", 0
        server.token = jwt(time.time() + 3600)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def oidc_kubeconfig(cluster, proxy, issuer):
    def make(changes=None):
        config = {"idp-issuer-url": issuer.url, "client-id": "k", "id-token": jwt(1), "refresh-token": "refresh-0"}
        config["idp-certificate-authority-data"] = b64(cluster.plane.authority.pem)
        user = {"auth-provider": {"name": "oidc", "config": config | (changes or {})}}
        return Path(cluster.plane.write_kubeconfig(user=user, server=proxy.server))

    proxy.fail(200, body=b"ok", times=None)  # the API server itself does not know this issuer
    return make


def test_an_oidc_token_is_renewed_once_and_saved_for_kubectl(connect, proxy, issuer, oidc_kubeconfig, tmp_path):
    (path := oidc_kubeconfig()).chmod(0o600)
    (link := tmp_path / "link").symlink_to(path)
    for api in [connect(link), connect(link)]:
        api.get("/version")
    assert {request.headers["Authorization"] for request in proxy.requests} == {f"Bearer {issuer.token}"}
    saved = yaml.safe_load(path.read_text())["users"][0]["user"]["auth-provider"]["config"]
    assert (saved["refresh-token"], saved["id-token"], issuer.renewals) == ("refresh-1", issuer.token, 1)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o600)


def test_kubectl_can_still_read_a_kubeconfig_after_a_renewal(cluster, connect, oidc_kubeconfig):
    like_other_types = {"client-id": "012345678901", "client-secret": "1e3", "extra-scopes": "y"}
    connect(path := oidc_kubeconfig(like_other_types)).get("/version")
    view = json.loads(cluster.kubectl("config", "view", "--raw", "-o", "json", "--kubeconfig", str(path)))
    saved = view["users"][0]["user"]["auth-provider"]["config"]
    assert saved.items() >= (like_other_types | {"refresh-token": "refresh-1"}).items()


def test_an_oidc_refresh_token_is_kept_from_an_unverified_issuer_and_from_completion(connect, issuer, oidc_kubeconfig):
    with pytest.raises(LoginError, match="certificate is not trusted"):
        connect(oidc_kubeconfig({"idp-certificate-authority-data": ""})).get("/version")
    connect(oidc_kubeconfig(), patient=False).get("/version")
    assert issuer.renewals == 0
    with pytest.raises(LoginError, match="invalid_grant"):
        connect(oidc_kubeconfig({"refresh-token": "spent"})).get("/version")

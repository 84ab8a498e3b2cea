"""A real etcd and kube-apiserver on loopback. Needs no pytest: `with ControlPlane(folder) as plane: ...`."""

import base64
import contextlib
import itertools
import json
from pathlib import Path

import urllib3

from tests.support import pki
from tests.support.programs import Server, eventually, free_port, kubernetes

ADMIN_TOKEN = "admin-secret-token"
HOSTS = ("127.0.0.1", "localhost", "api.cluster.test")


def b64(data):
    return base64.b64encode(data).decode()


class ControlPlane:
    def __init__(self, folder, *, flags=()):
        """`flags` are extra arguments for kube-apiserver."""
        self.folder, self.flags = Path(folder).resolve(), list(flags)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.authority, self.port = pki.Authority(), free_port()
        self.server = f"https://127.0.0.1:{self.port}"
        self._etcd = self._apiserver = None
        self._numbers = itertools.count()
        self._pool = urllib3.HTTPSConnectionPool(
            "127.0.0.1", self.port, ssl_context=self.authority.client_context(), maxsize=32, retries=False, timeout=120
        )
        certificate, key = self.authority.issue("kube-apiserver", hosts=HOSTS)
        for name, content in {
            "ca.crt": self.authority.pem,
            "server.crt": certificate,
            "server.key": key,
            "accounts.key": pki.key_pem(pki.new_key()),
            "tokens.csv": f"{ADMIN_TOKEN},admin,admin,system:masters\n".encode(),
        }.items():
            (self.folder / name).write_bytes(content)
        self.kubeconfig = self.write_kubeconfig()

    def __enter__(self):
        self.store = f"http://127.0.0.1:{free_port()}"
        etcd = [
            kubernetes("etcd"),
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={self.store}",
            f"--advertise-client-urls={self.store}",
            f"--listen-peer-urls=http://127.0.0.1:{free_port()}",
            f"--quota-backend-bytes={4 << 30}",
            "--unsafe-no-fsync",
        ]
        self._etcd = Server(etcd, self.folder / "etcd.log")
        try:
            self.start_apiserver()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop_apiserver()
        self._etcd.stop()

    def start_apiserver(self):
        """Start it unless it is running, and wait until it is ready."""
        if self._apiserver:
            return
        folder = self.folder
        argv = [
            kubernetes("kube-apiserver"),
            f"--etcd-servers={self.store}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            f"--tls-cert-file={folder / 'server.crt'}",
            f"--tls-private-key-file={folder / 'server.key'}",
            f"--client-ca-file={folder / 'ca.crt'}",
            f"--token-auth-file={folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://api.cluster.test",
            f"--service-account-key-file={folder / 'accounts.key'}",
            f"--service-account-signing-key-file={folder / 'accounts.key'}",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--endpoint-reconciler-type=none",
            "--allow-privileged",
            # These rely on controllers that do not run here.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            *self.flags,
        ]
        self._apiserver = Server(argv, folder / "kube-apiserver.log")
        eventually(self._ready, 180, "the API server")

    def stop_apiserver(self):
        if self._apiserver:
            self._apiserver.stop()
            self._apiserver = None

    def _ready(self):
        self._etcd.check()
        self._apiserver.check()
        try:
            return self.call("GET", "/readyz")[0] == 200
        except urllib3.exceptions.HTTPError:
            return False

    def call(self, method, path, body=None, content_type="application/json"):
        """One request as the administrator: the status code, and the reply, decoded if it is JSON."""
        headers = {"Authorization": f"Bearer {ADMIN_TOKEN}", "Content-Type": content_type}
        reply = self._pool.urlopen(method, path, None if body is None else json.dumps(body), headers)
        return reply.status, reply.json() if "json" in reply.headers.get("Content-Type", "") else reply.data

    def watch(self, path):
        """The events of a watch, until the server ends it or stops."""
        headers = {"Authorization": f"Bearer {ADMIN_TOKEN}"}
        reply = self._pool.urlopen("GET", path, headers=headers, preload_content=False, timeout=None)
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            yield from map(json.loads, reply)

    def write_kubeconfig(self, *, user=None, namespace=None, **cluster):
        """A new kubeconfig with the one context "test". `user` and `cluster` are the fields of those entries."""
        cluster = {"server": self.server, "certificate-authority-data": b64(self.authority.pem)} | cluster
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": ADMIN_TOKEN} if user is None else user}],
        }
        path = self.folder / f"kubeconfig-{next(self._numbers)}"
        path.write_text(json.dumps(document, indent=1))
        return str(path)

"""Running a program in a container, over the API server's exec websocket.

The Kubernetes client's stream is not used. It opens the connection itself, and then drops `--as`, follows redirects
with our token, wants the private key in a file and waits for ever.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

import msgspec
import urllib3

from vcctl.errors import VcctlError
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.sources.client import transport
from vcctl.sources.client.credentials import Credentials, impersonation
from vcctl.sources.client.kubeconfig import Connection
from vcctl.sources.client.login import material

MOST_BYTES = 16 << 20
_STDOUT, _STDERR, _STATUS = b"\1", b"\2", b"\3"
"""In the protocol v4.channel.k8s.io, the first byte of each message names its channel."""


class NotStarted(VcctlError):
    """The program certainly did not run."""


class _Verdict(msgspec.Struct):
    status: str = ""
    message: str = ""


class Exec:
    """Safe to share among threads."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._credentials = Credentials(connection, patient=True, timeout=None)

    def run(self, pod: Pod, container: str, argv: Sequence[str], seconds: float) -> bytes:
        """The standard output of a program that succeeds. No shell reads `argv`."""
        import websocket  # late: it is slow to import

        query = [("container", container), ("stdout", "true"), ("stderr", "true"), *(("command", a) for a in argv)]
        try:
            opened = self._open(f"{POD.path(pod.namespace, pod.name)}/exec?{urlencode(query)}", seconds)
        except websocket.WebSocketBadStatusException as error:
            raise NotStarted(_verdict(error.resp_body).message or f"exec answered {error.status_code}") from None
        except (OSError, urllib3.exceptions.HTTPError, websocket.WebSocketException) as error:
            raise VcctlError(f"exec failed: {transport.describe(error)}") from None
        channels = _receive(opened, seconds)
        verdict = _verdict(channels[_STATUS])
        if verdict.status != "Success":
            said = channels[_STDERR][:300].decode(errors="replace").strip()
            raise VcctlError(said or verdict.message or "the connection was lost")
        return bytes(channels[_STDOUT])

    def _open(self, target: str, seconds: float) -> Any:
        import websocket

        server, endpoint, credential = self._connection.server, self._connection.endpoint, self._credentials.get()
        authority = material("CA", endpoint.certificate_authority_data, endpoint.certificate_authority)
        verify, secure = not endpoint.insecure_skip_tls_verify, server.startswith("https:")
        tls = transport.tls_context(authority, credential.certificate, verify=verify) if secure else None
        pool = transport.Route(server, tls, proxy=endpoint.proxy_url, server_name=endpoint.tls_server_name).pool
        link: Any = pool._new_conn()
        link.timeout = seconds
        if pool.proxy:
            pool._prepare_proxy(link)
        if link.is_closed:
            link.connect()
        link.sock.settimeout(seconds)
        names = impersonation(self._connection.login)
        headers = [f"{name}: {value.encode('latin-1').decode()}" for name, value in names]
        headers += [f"Authorization: {credential.authorization}"] if credential.authorization else []
        return websocket.create_connection(
            "ws" + server.removeprefix("http").removesuffix("/") + target,
            timeout=seconds,
            socket=link.sock,
            header=headers,
            subprotocols=["v4.channel.k8s.io"],
            redirect_limit=0,
        )


def _receive(opened: Any, seconds: float) -> dict[bytes, bytearray]:
    """All that arrives on each channel until the server hangs up."""
    import websocket

    deadline, channels = time.monotonic() + seconds, defaultdict[bytes, bytearray](bytearray)
    try:
        while (left := deadline - time.monotonic()) > 0:
            opened.settimeout(left)
            kind, message = opened.recv_data(control_frame=True)
            if kind == websocket.ABNF.OPCODE_CLOSE:
                return channels
            if kind in (websocket.ABNF.OPCODE_BINARY, websocket.ABNF.OPCODE_TEXT):
                channels[message[:1]] += message[1:]
            if sum(map(len, channels.values())) > MOST_BYTES:
                raise VcctlError(f"its reply is over {MOST_BYTES >> 20} MiB")
    except (OSError, websocket.WebSocketException):
        if time.monotonic() < deadline:
            return channels  # a server may hang up without a closing frame; the verdict shows whether all arrived
    finally:
        opened.shutdown()
    raise VcctlError(f"no answer in {seconds:g}s")


def _verdict(body: bytes | bytearray | None) -> _Verdict:
    try:
        return msgspec.json.decode(body or b"", type=_Verdict)
    except ValueError:
        return _Verdict()

"""Running a program in a container, through the Kubernetes client's exec stream.

That client would open the connection itself, and then drop `--as`, follow redirects with our token, want the private
key in a file and wait for ever. So it is handed a websocket on a connection of ours.
"""

import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

import msgspec
import urllib3

from vcctl.errors import VcctlError
from vcctl.objects.pods import POD, Pod
from vcctl.sources import transport
from vcctl.sources.credentials import Credentials, impersonation
from vcctl.sources.kubeconfig import Connection
from vcctl.sources.login import material

MOST_BYTES = 16 << 20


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
        import websocket  # late, as is the client: both are slow to import
        from kubernetes.stream import ws_client

        query = [("container", container), ("stdout", "true"), ("stderr", "true"), *(("command", a) for a in argv)]
        try:
            opened = self._open(f"{POD.path(pod.namespace, pod.name)}/exec?{urlencode(query)}", seconds)
        except websocket.WebSocketBadStatusException as error:
            raise NotStarted(_verdict(error.resp_body).message or f"exec answered {error.status_code}") from None
        except (OSError, urllib3.exceptions.HTTPError, websocket.WebSocketException) as error:
            raise VcctlError(f"exec failed: {transport.describe(error)}") from None
        ws_client.create_websocket = lambda socket, *_: socket
        stream = ws_client.WSClient(opened, "", None, capture_all=False, binary=True)
        deadline, output = time.monotonic() + seconds, bytearray()
        try:
            while stream.is_open():
                if (left := deadline - time.monotonic()) <= 0:
                    raise VcctlError(f"no answer in {seconds:g}s")
                output += stream.read_stdout(timeout=left)
                if len(output) > MOST_BYTES:
                    raise VcctlError(f"its reply is over {MOST_BYTES >> 20} MiB")
        except (OSError, websocket.WebSocketException):
            pass  # a server may hang up without a closing frame; the verdict shows whether all arrived
        finally:
            opened.shutdown()
        output += stream.read_stdout(timeout=0)
        verdict = _verdict(stream.read_channel(ws_client.ERROR_CHANNEL))
        if verdict.status != "Success":
            said = stream.read_stderr(timeout=0)[:300].decode(errors="replace").strip()
            raise VcctlError(said or verdict.message or "the connection was lost")
        return bytes(output)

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


def _verdict(body: bytes | None) -> _Verdict:
    try:
        return msgspec.json.decode(body or b"", type=_Verdict)
    except ValueError:
        return _Verdict()

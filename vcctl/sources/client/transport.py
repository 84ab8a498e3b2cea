"""Bytes to and from a server: TLS, proxies, a pool, and a deadline that a trickling reply cannot stretch."""

import contextlib
import io
import ipaddress
import os
import socket
import ssl
import threading
from collections.abc import Iterator, Mapping
from typing import Any, Self
from urllib.parse import unquote, urlsplit

import urllib3

from vcctl.errors import VcctlError
from vcctl.sources.client.alarms import Alarms
from vcctl.sources.client.login import LoginError
from vcctl.sources.client.slicing import Slicer

POOL_SIZE = 64
PIECE_BYTES = 1 << 18
CONNECT_SECONDS = 10.0
# Load balancers forget an idle connection without a word. A write sent on one, after a long look at a prompt,
# would fail with no way to tell whether it was applied. macOS calls the idle time TCP_KEEPALIVE.
_PROBES = {"TCP_NODELAY": 1, "TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 15}
SOCKET_OPTIONS = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
    (socket.IPPROTO_TCP, getattr(socket, name), value) for name, value in _PROBES.items() if hasattr(socket, name)
]

_this_thread = threading.local()
_alarms = Alarms()


def tls_context(authority: bytes, certificate: bytes = b"", *, verify: bool = True) -> ssl.SSLContext:
    """Trust `authority` alone, or the system's roots when it is empty.

    Not `ssl.create_default_context`: from Python 3.13 that sets VERIFY_X509_STRICT, which older EKS CAs fail.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as in Go, an intermediate CA may be the anchor
    context.hostname_checks_common_name = False
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)  # the kubeconfig asks for it
    elif not authority:
        context.load_default_certs()
    else:
        try:
            context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError):
            raise LoginError("the kubeconfig's certificate authority is not a PEM certificate") from None
    if certificate:
        try:
            with _as_file(certificate) as path:
                context.load_cert_chain(path, password="")  # without one, OpenSSL would prompt
        except ssl.SSLError:
            raise LoginError("the login's client certificate and key are not a matching, unencrypted pair") from None
    return context


@contextlib.contextmanager
def _as_file(secret: bytes) -> Iterator[str]:
    """OpenSSL loads keys only by path. On Linux the file exists in memory alone."""
    if hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd"):
        with open(os.memfd_create("key"), "wb", buffering=0) as file:
            file.write(secret)
            yield f"/proc/self/fd/{file.fileno()}"
    else:
        import tempfile

        with tempfile.TemporaryDirectory() as folder:
            with open(path := os.path.join(folder, "key"), "wb", buffering=0) as file:
                file.write(secret)
            yield path


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def environment_proxy(server: str, environment: Mapping[str, str] = os.environ) -> str:
    """The proxy that a Go program would use. Unlike urllib's, its NO_PROXY takes CIDR ranges, as clusters need."""
    url = urlsplit(server)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    proxy = environment.get(f"{url.scheme.upper()}_PROXY") or environment.get(f"{url.scheme}_proxy")
    if not proxy or is_loopback(host):
        return ""
    exempt = (environment.get("NO_PROXY") or environment.get("no_proxy") or "").lower().split(",")
    return "" if any(_covers(entry.strip(), host, port) for entry in exempt) else proxy


def _covers(entry: str, host: str, port: int) -> bool:
    if entry == "*":
        return True
    name = entry.removesuffix(f":{port}")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        name = name.removeprefix("*") if name.startswith("*.") else name
        return bool(name) and (host == name or host.endswith(name if name.startswith(".") else f".{name}"))
    for spelling in (entry, name.strip("[]")):
        with contextlib.suppress(ValueError):
            return address in ipaddress.ip_network(spelling, strict=False)
    return False


class Route:
    """A pool of connections to one server, direct or through a proxy."""

    def __init__(self, server: str, tls: ssl.SSLContext | None, *, proxy: str = "", server_name: str = "") -> None:
        options: dict[str, Any] = {"maxsize": POOL_SIZE}
        if tls:
            options |= {"ssl_context": tls, "cert_reqs": tls.verify_mode, "server_hostname": server_name or None}
        proxy = proxy or environment_proxy(server)
        self.proxy = proxy.rpartition("@")[2]  # fit to show
        try:
            manager = _manager(proxy, tls, options | {"socket_options": SOCKET_OPTIONS})
        except (ValueError, urllib3.exceptions.HTTPError):
            raise VcctlError(f"{self.proxy!r} is not the address of an http, https or socks5 proxy") from None
        self.pool = manager.connection_from_url(server)
        self.pool.ConnectionCls = type("Connection", (_Tracked, self.pool.ConnectionCls), {})
        # A proxy that relays plain HTTP wants the whole URL; a tunnel or a server, only the path.
        relayed = isinstance(manager, urllib3.ProxyManager) and not tls
        self.prefix = server if relayed else urllib3.util.parse_url(server).request_uri.removesuffix("/")


def _manager(proxy: str, tls: ssl.SSLContext | None, options: dict[str, Any]) -> urllib3.PoolManager:
    if not proxy:
        return urllib3.PoolManager(**options)
    url = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
    address, user, password = url.netloc.rpartition("@")[2], unquote(url.username or ""), unquote(url.password or "")
    if url.scheme in ("socks5", "socks5h"):
        from urllib3.contrib.socks import SOCKSProxyManager

        # In Go the proxy resolves the name under either spelling.
        return SOCKSProxyManager(f"socks5h://{address}", user or None, password or None, **options)
    headers = urllib3.make_headers(proxy_basic_auth=f"{user}:{password}") if user else None
    return urllib3.ProxyManager(f"{url.scheme}://{address}", proxy_headers=headers, proxy_ssl_context=tls, **options)


class _Tracked:
    """Tells the thread's Exchange which socket its request is about to use, which urllib3 does not reveal."""

    def request(self: Any, *args: Any, **kwargs: Any) -> None:
        if self.is_closed:
            self.connect()
        _this_thread.exchange.begin(self.sock)
        super().request(*args, **kwargs)  # type: ignore[misc]


class Exchange:
    """One request and its reply, cut off after `seconds` or by `abort` from any thread."""

    response: urllib3.BaseHTTPResponse

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.sent = False
        self.aborted = False
        self._socket: Any = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(
        self, route: Route, method: str, target: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> urllib3.BaseHTTPResponse:
        """Return once the reply's headers have arrived."""
        _this_thread.exchange = self
        _alarms.set(self.abort, self.seconds)
        self.response = route.pool.urlopen(
            method,
            route.prefix + target,
            body=body,
            headers=headers,
            retries=False,
            redirect=False,
            assert_same_host=False,
            preload_content=False,
            timeout=urllib3.Timeout(connect=min(self.seconds, CONNECT_SECONDS), read=self.seconds),
        )
        return self.response

    def begin(self, connected: Any) -> None:
        with self._lock:
            if self.aborted:
                raise TimeoutError
            self._socket = getattr(connected, "socket", connected)  # TLS inside a proxy's TLS wraps the socket
            self._socket.settimeout(self.seconds)
            self.sent = True

    def read(self, most: int | None = None, slicer: Slicer[Any] | None = None) -> bytes:
        """In pieces, since reading a long reply at once holds it twice. With a `slicer`, what that leaves of it."""
        body = slicer or io.BytesIO()
        if most is None:
            while piece := self.response.read(PIECE_BYTES):
                body.write(piece)
        else:
            body.write(self.response.read(most))
        if self.aborted:  # a reply with no stated length just seems to end
            raise TimeoutError
        return body.getvalue()

    def linger(self, idle: float | None) -> None:
        """Lift the deadline, for a stream: now only `idle` seconds of silence end it."""
        _alarms.cancel(self.abort)
        self._socket.settimeout(idle)

    def abort(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            self.aborted = True
            if self._socket:
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # beneath TLS, which is not thread-safe

    def close(self) -> None:
        _alarms.cancel(self.abort)
        with self._lock:
            self._socket = None
        if hasattr(self, "response"):
            self.response.close()  # a connection whose reply was read whole is already back in the pool
            self.response.release_conn()


def root_cause(error: BaseException) -> BaseException:
    """The system's own error, from inside urllib3's wrappers."""
    while isinstance(error, urllib3.exceptions.HTTPError):
        inner = next((arg for arg in error.args if isinstance(arg, BaseException)), error.__cause__)
        if inner is None:
            break
        error = inner
    return error


def describe(error: BaseException) -> str:
    cause = root_cause(error)
    if isinstance(cause, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({cause.verify_message.rstrip('.')})"
    if isinstance(cause, ssl.SSLError):
        return f"TLS failed ({(getattr(cause, 'reason', None) or 'error').lower().replace('_', ' ')})"
    if isinstance(cause, socket.gaierror):
        return "its name does not resolve"
    if isinstance(cause, OSError):
        text = cause.strerror or str(cause) or "timed out"
        return text[:1].lower() + text[1:]
    return "its reply was cut short or garbled"

"""Requests to the API server: deadlines, retries, paging, and failures as one plain sentence."""

import re
import ssl
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any, Self, TypeVar
from urllib.parse import urlencode, urlsplit

import msgspec
import urllib3

import vcctl
from vcctl.errors import VcctlError
from vcctl.objects import clock
from vcctl.sources.client import transport
from vcctl.sources.client.credentials import Credentials, impersonation
from vcctl.sources.client.kubeconfig import Connection
from vcctl.sources.client.login import Credential, LoginError, material
from vcctl.sources.client.slicing import Slicer

JSON = "application/json"
DEFAULT_SECONDS = 65.0  # the API server gives up after 60, and its answer says more than ours would
IMPATIENT_SECONDS = 2.0
PAGE_SIZE = 20_000  # a continued page often comes from etcd rather than the watch cache, several times slower
BACKOFF = (0.1, 0.3, 0.9)  # after a 5xx or a broken reply
THROTTLED_TRIES = 10  # as client-go
RESTARTS = 3  # of a list whose continue token has expired
MOST_ERROR_BYTES = 1 << 20
MOST_LINE_BYTES = 16 << 20

P = TypeVar("P")
Query = Mapping[str, str] | None
_OBJECT_PATH = re.compile(r"/apis?/(?!v1/(nodes|namespaces/[^/]+/(pods|services))/[^/]+/(proxy|log)\b)")
"""Where the server itself answers, always with a Kubernetes object."""
_NETWORK = (OSError, urllib3.exceptions.HTTPError)


class ApiError(VcctlError):
    """The server answered, and not with success."""

    def __init__(self, connection: Connection, code: int, body: bytes = b"", retry_after: float | None = None) -> None:
        self.code, self.body, self.retry_after = code, body, retry_after
        self.status = _status(body)
        self.reason = str(self.status.get("reason") or "")
        said = _one_line(str(self.status.get("message") or "") or body[:300].decode(errors="replace"))
        said = "" if said.startswith("<") else said  # a load balancer's HTML page
        answered = f"{connection} answered {code}" + (f": {said}" if said else "")
        if code == 401:
            super().__init__(f"the login for {connection} has expired or is not valid", hint="Log in again.")
        elif code < 400:
            hint = "Check the server's address; a sign-in page may stand in front of it."
            super().__init__(f"{connection} answered with a redirect ({code}), which vcctl never follows", hint=hint)
        elif code == 429 and not _has_causes(self.status):
            super().__init__(answered, hint="The server is overloaded; try again later.")
        else:
            super().__init__(said if said and self.status and code < 500 else answered)


class Unreachable(VcctlError):
    """No whole answer came. `sent` is false only if the request certainly never reached the server."""

    def __init__(self, connection: Connection, why: str, *, sent: bool, timed_out: bool = False, hint: str = ""):
        lead = "no answer from" if timed_out and sent else "lost the connection to" if sent else "cannot reach"
        super().__init__(f"{lead} {connection}: {why}", hint=hint)
        self.sent, self.timed_out = sent, timed_out


class NotKubernetes(Unreachable):
    """Success, but with a body that no API server sends. It must not pass for an empty list or a finished write."""

    def __init__(self, connection: Connection) -> None:
        hint = "Check the server's address; a sign-in page or a gateway may stand in front of it."
        super().__init__(connection, "its reply is not a whole Kubernetes object", sent=True, hint=hint)


class TooLarge(VcctlError):
    """A reply is longer than the caller's limit."""


def may_pass(error: ApiError | Unreachable) -> bool:
    """Whether it is the kind of fault that a long wait should outlast."""
    return isinstance(error, Unreachable) or error.code == 429 or error.code >= 500


class Api:
    """One cluster's API server. Safe to share among threads.

    `timeout` covers a whole call, retries included. With `patient` false, as for shell completion, nothing is
    retried, nobody is prompted and time-outs are short.
    """

    has_written = False

    def __init__(
        self, connection: Connection, *, timeout: float | None = None, patient: bool = True, verbosity: int = 0
    ) -> None:
        self.connection = connection
        self._timeout = timeout or (DEFAULT_SECONDS if patient else IMPATIENT_SECONDS)
        self._patient, self._verbosity = patient, verbosity
        self._credentials = Credentials(connection, patient=patient, timeout=timeout)
        self._lock = threading.Lock()
        self._routes: dict[bytes, transport.Route] = {}
        self._warned: set[str] = set()
        self._headers = [("User-Agent", f"vcctl/{vcctl.__version__}"), *impersonation(connection.login)]
        host, endpoint = urlsplit(connection.server).hostname or "", connection.endpoint
        self.is_local = transport.is_loopback(host) and not endpoint.proxy_url
        self._gzip = not (self.is_local or endpoint.disable_compression)  # there, compressing takes longer than sending

    def get(
        self,
        path: str,
        query: Query = None,
        *,
        accept: str = JSON,
        timeout: float | None = None,
        retry: bool = True,
        limit: int | None = None,
        slicer: Slicer[Any] | None = None,
    ) -> bytes:
        """The body of a successful reply, of at most `limit` bytes. With a `slicer`, what that leaves of it."""
        headers = {"Accept": accept, "Accept-Encoding": "gzip" if self._gzip else "identity"}
        target = _target(path, query)
        return self._call("GET", target, headers, timeout=timeout, retry=retry, limit=limit, slicer=slicer)[1]

    def pages(
        self, path: str, query: Query, decode: Callable[[bytes], tuple[P, str]], *, accept: str = JSON
    ) -> list[P]:
        """One consistent list, in parts, decoded as they arrive. `decode` returns a part and its continue token."""
        first = {"limit": str(PAGE_SIZE), **(query or {})}
        pages: list[P] = []
        token, restarts, slicer = "", 0, Slicer(decode)
        while True:
            try:
                rest = self.get(path, first | {"continue": token} if token else first, accept=accept, slicer=slicer)
                page, following = decode(rest)
            except ApiError as error:
                if error.code != 410 or restarts == RESTARTS:
                    raise
                pages, token, restarts = [], "", restarts + 1
                if restarts == RESTARTS:
                    del first["limit"]  # a list in one piece cannot expire
                continue
            except msgspec.ValidationError:
                raise
            except msgspec.DecodeError as error:
                raise NotKubernetes(self.connection) from error
            pages += (*(part for part, _ in slicer.decoded), page)
            if not following:
                return pages
            if following == token:
                raise VcctlError(f"{self.connection} keeps sending the same page of {path}")
            token = following

    def write(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Query = None,
        content_type: str = JSON,
        timeout: float | None = None,
        repeatable: bool = False,
    ) -> bytes:
        """Send `body` (bytes as they are, else as JSON).

        Unless it is `repeatable`, it is sent again only if the server turned it away unread.
        """
        data = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        headers = {"Accept": JSON} | ({} if data is None else {"Content-Type": content_type})
        exchange, reply = self._call(
            method, _target(path, query), headers, data, timeout=timeout, repeatable=repeatable
        )
        self._relay_warnings(exchange.response.headers.getlist("Warning"))
        self.has_written |= "dryRun" not in (query or {})
        return reply

    def stream(self, path: str, query: Query = None, *, idle: float | None) -> "Stream":
        """Open a watch or a log now. Reading fails with Unreachable after `idle` seconds of silence."""
        exchange, _ = self._call("GET", _target(path, query), {"Accept": f"{JSON}, */*"}, streaming=True)
        exchange.linger(idle)
        return Stream(self.connection, exchange, idle)

    def _call(
        self,
        method: str,
        target: str,
        headers: dict[str, str],
        body: bytes | None = None,
        *,
        timeout: float | None = None,
        retry: bool = True,
        limit: int | None = None,
        slicer: Slicer[Any] | None = None,
        streaming: bool = False,
        repeatable: bool = False,
    ) -> tuple[transport.Exchange, bytes]:
        credential = self._credentials.get()  # before the clock starts: a person may be signing in
        seconds = min(timeout or self._timeout, 86400.0)
        deadline = time.monotonic() + seconds
        reloaded, failures = False, 0
        while True:
            exchange = transport.Exchange(max(deadline - time.monotonic(), 0.001))
            route = self._route(credential)
            try:
                return exchange, self._attempt(
                    exchange, route, credential, method, target, headers, body, limit, slicer, streaming
                )
            except _NETWORK as cause:
                error: ApiError | Unreachable = self._unreachable(cause, exchange, route, seconds)
            except (ApiError, NotKubernetes) as refusal:
                error = refusal
            if isinstance(error, ApiError) and error.code == 401 and self._patient and not reloaded:
                rejected, credential = credential, self._credentials.get(rejected=credential)
                if credential[:2] == rejected[:2] and not retry:
                    raise error
                reloaded, deadline = True, time.monotonic() + seconds
                continue
            pause = _pause(error, "GET" if repeatable else method, failures) if retry and self._patient else None
            if pause is None or time.monotonic() + pause >= deadline:
                raise error
            failures += 1
            time.sleep(pause)

    def _attempt(
        self,
        exchange: transport.Exchange,
        route: transport.Route,
        credential: Credential,
        method: str,
        target: str,
        headers: dict[str, str],
        body: bytes | None,
        limit: int | None,
        slicer: Slicer[Any] | None,
        streaming: bool,
    ) -> bytes:
        fields = urllib3.HTTPHeaderDict([*self._headers, *headers.items()])
        if credential.authorization:
            fields["Authorization"] = credential.authorization
        started, outcome, keep_open = time.monotonic(), "failed", False
        try:
            asked, response = time.time(), exchange.send(route, method, target, fields, body)
            if _OBJECT_PATH.match(target) and (date := parsedate_tz(response.headers.get("Date"))):
                clock.follow(mktime_tz(date), asked, time.time())
            outcome = str(response.status)
            if not 200 <= response.status < 300:
                wait = response.headers.get("Retry-After", "")
                retry_after = float(wait) if wait.isdecimal() else None
                raise ApiError(self.connection, response.status, exchange.read(MOST_ERROR_BYTES), retry_after)
            if keep_open := streaming:
                return b""
            if slicer:
                slicer.clear()  # of an earlier page or try
            reply = exchange.read(None if limit is None else limit + 1, slicer)
            if limit is not None and len(reply) > limit:
                raise TooLarge(f"the reply to {target} is longer than the limit of {limit:,} bytes")
            outcome += f", {slicer.received if slicer else len(reply):,} bytes"
            if _OBJECT_PATH.match(target) and not _is_object(reply):
                raise NotKubernetes(self.connection)
            return reply
        finally:
            if not keep_open:
                exchange.close()
            if self._verbosity:
                elapsed = (time.monotonic() - started) * 1000
                sys.stderr.write(f"{method} {self.connection.server}{_one_line(target)} {outcome}, {elapsed:.0f} ms\n")

    def _route(self, credential: Credential) -> transport.Route:
        """A client certificate belongs to the connection, so a new one needs a new pool."""
        with self._lock:
            if credential.certificate not in self._routes:
                endpoint = self.connection.endpoint
                route = transport.Route(
                    self.connection.server,
                    self._tls(credential) if self.connection.server.startswith("https:") else None,
                    proxy=endpoint.proxy_url,
                    server_name=endpoint.tls_server_name,
                )
                self._routes = {credential.certificate: route}
            return self._routes[credential.certificate]

    def _tls(self, credential: Credential) -> ssl.SSLContext:
        endpoint = self.connection.endpoint
        authority = material(
            "certificate-authority", endpoint.certificate_authority_data, endpoint.certificate_authority
        )
        if authority and endpoint.insecure_skip_tls_verify:
            raise LoginError(
                f"{self.connection} has both a certificate authority and insecure-skip-tls-verify",
                hint="Remove one of them from the kubeconfig.",
            )
        return transport.tls_context(authority, credential.certificate, verify=not endpoint.insecure_skip_tls_verify)

    def _unreachable(
        self, error: BaseException, exchange: transport.Exchange, route: transport.Route, seconds: float
    ) -> Unreachable:
        cause = transport.root_cause(error)
        timed_out = exchange.aborted or isinstance(cause, TimeoutError)
        why = transport.describe(error)
        hint = "Check the network or VPN, and that this is the context you meant."
        if timed_out and exchange.sent:
            why, hint = f"timed out after {seconds:g}s", "Try again, or allow longer with --request-timeout."
        elif timed_out:
            why = "timed out while connecting"
        elif isinstance(cause, ssl.SSLCertVerificationError):
            hint = "Check certificate-authority and tls-server-name in the kubeconfig."
        if route.proxy:
            why += f" (through proxy {route.proxy})"
        return Unreachable(self.connection, _one_line(why), sent=exchange.sent, timed_out=timed_out, hint=hint)

    def _relay_warnings(self, headers: list[str]) -> None:
        """Admission policies and field validation warn about a write in `Warning: 299 - "text"`."""
        for header in headers:
            if self._patient and header.startswith("299 ") and header not in self._warned:
                self._warned.add(header)
                text = header.partition('"')[2].removesuffix('"').replace('\\"', '"')
                sys.stderr.write(f"warning: {_one_line(text)}\n")


class Stream(Iterator[bytes]):
    """The lines of a reply as they arrive, without their newline. `close` ends it, from any thread."""

    def __init__(self, connection: Connection, exchange: transport.Exchange, idle: float | None) -> None:
        self._exchange = exchange
        self._lines = _lines(connection, exchange, idle)

    def __next__(self) -> bytes:
        return next(self._lines)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exchange.close()

    def close(self) -> None:
        self._exchange.abort()


def _lines(connection: Connection, exchange: transport.Exchange, idle: float | None) -> Iterator[bytes]:
    partial = bytearray()
    with exchange:
        try:
            while not exchange.aborted and (chunk := exchange.response.read1(1 << 16)):
                *whole, rest = chunk.split(b"\n")
                if whole and partial:
                    whole[0] = bytes(partial) + whole[0]
                    partial.clear()
                yield from whole
                partial += rest
                if len(partial) > MOST_LINE_BYTES:  # a progress bar in a log may never end its line
                    yield bytes(partial)
                    partial.clear()
        except _NETWORK as error:
            if not exchange.aborted:
                silent = isinstance(transport.root_cause(error), TimeoutError)
                why = f"silent for {idle:g}s" if silent and idle else transport.describe(error)
                raise Unreachable(connection, why, sent=True, timed_out=silent) from None
    if partial and not exchange.aborted:
        yield bytes(partial)


def _pause(error: ApiError | Unreachable, method: str, failures: int) -> float | None:
    """How long to wait before another try; None if there must be none."""
    backoff = BACKOFF[failures] if failures < len(BACKOFF) else None
    if isinstance(error, Unreachable):
        return backoff if method == "GET" and error.sent and not error.timed_out else None
    if error.code == 429:
        # Flow control turns a request away unread. A 429 with causes is an answer: a disruption budget's no.
        if method != "GET" and (error.retry_after is None or _has_causes(error.status)):
            return None
        return backoff if error.retry_after is None else error.retry_after if failures < THROTTLED_TRIES else None
    if method == "GET" and error.code >= 500 and error.code != 501 and backoff is not None:
        return error.retry_after or backoff
    return None


def _target(path: str, query: Query) -> str:
    return f"{path}?{urlencode(query)}" if query else path


def _is_object(body: bytes) -> bool:
    """A glance, as a list may be hundreds of megabytes."""
    return body[:64].lstrip().startswith(b"{") and body[-64:].rstrip().endswith(b"}") and b'"kind"' in body


def _status(body: bytes) -> dict[str, Any]:
    try:
        status = msgspec.json.decode(body, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return {}
    return status if status.get("kind") == "Status" else {}


def _has_causes(status: dict[str, Any]) -> bool:
    return isinstance(details := status.get("details"), dict) and bool(details.get("causes"))


def _one_line(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text.split())))

"""The HTTP side of `metrics --serve`. A page is made when the cluster changes, so a scrape only copies bytes."""

import contextlib
import gzip
import socket
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from vcctl.errors import UsageError, VcctlError
from vcctl.views import metrics

LOOPBACK = "127.0.0.1"
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def address(text: str) -> tuple[str, int]:
    """`9470`, `:9470`, `HOST:9470` or `[::]:9470`. With no host it is loopback."""
    host, _, port = text.strip().rpartition(":")
    bare_v6 = ":" in host and not (host.startswith("[") and host.endswith("]"))
    if bare_v6 or not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) < 65536):
        raise UsageError(
            f"{text!r} is not an address to serve on", hint="Give PORT or HOST:PORT, such as 0.0.0.0:9470."
        )
    return host.strip("[]") or LOOPBACK, int(port)


class Page:
    def __init__(self, plain: bytes) -> None:
        self.plain, self.packed = plain, gzip.compress(plain, 1)


class Server(ThreadingTCPServer):
    """Listens from the start, so that a port in use fails early, and answers from `start` on."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, host: str, port: int) -> None:
        self.page: Page | None = None
        self.outage = Page(metrics.outage())
        self._is_stale: Callable[[], object] = lambda: False
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except (OSError, TypeError, UnicodeError) as error:
            why = (getattr(error, "strerror", None) or "that is not a host name").lower()
            raise VcctlError(f"cannot listen on {host}:{port}: {why}") from error
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}/metrics"

    def start(self, is_stale: Callable[[], object]) -> None:
        self._is_stale = is_stale
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def publish(self, text: bytes | None) -> None:
        self.page = None if text is None else Page(text)

    def current(self) -> Page | None:
        return None if self._is_stale() else self.page


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30
    server_version, sys_version = "vcctl", ""

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # the scraper hung up
            super().handle()

    def do_GET(self) -> None:
        page = self.server.current()
        match self.path.partition("?")[0]:
            case "/metrics":
                page = page or self.server.outage
                packed = "gzip" in self.headers.get("Accept-Encoding", "")
                self._reply(200, page.packed if packed else page.plain, packed)
            case "/healthz":  # a restart cures no outage, and would hide vcctl_up
                self._reply(200, b"ok\n")
            case _:
                self._reply(404, b"See /metrics.\n")

    def do_HEAD(self) -> None:
        self.do_GET()

    def _reply(self, code: int, body: bytes, packed: bool = False) -> None:
        self.send_response(code)
        self.send_header("Content-Type", CONTENT_TYPE)
        self.send_header("Content-Length", str(len(body)))
        if packed:
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass

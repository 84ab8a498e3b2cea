"""Posting notices to a webhook."""

import time
from collections.abc import Mapping
from urllib.parse import urlsplit

import msgspec
import urllib3

from vcctl.errors import VcctlError
from vcctl.sources.client import transport, webhook

SECONDS = 10.0
_LONGEST_PAUSE = 300.0


class Webhook:
    """After a failure it rests, for twice as long each time, so that one that is down delays nothing else."""

    def __init__(self, url: str) -> None:
        parts, self._origin = urlsplit(url), webhook.origin(url)
        self._target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        self._headers = webhook.headers(url) | {"Content-Type": "application/json"}
        self._tls = transport.tls_context(b"") if parts.scheme == "https" else None
        self._route = transport.Route(self._origin, self._tls)
        self._pause, self._until = 1.0, 0.0
        self.trouble = ""
        """Why it last failed."""

    @property
    def is_resting(self) -> bool:
        return time.monotonic() < self._until

    def post(self, body: Mapping[str, object]) -> None:
        """A redirect is a failure, since following it would hand the notice to an address that nobody chose."""
        data = msgspec.json.encode(body)
        try:
            with transport.Exchange(SECONDS) as exchange:
                status = exchange.send(self._route, "POST", self._target, self._headers, data).status
            why = "" if 200 <= status < 300 else f"it answered {status}"
        except (OSError, urllib3.exceptions.HTTPError) as error:
            why = "timed out" if exchange.aborted else transport.describe(error)
        self._pause = min(self._pause * 2, _LONGEST_PAUSE) if why else 1.0
        if why:
            self._until, self.trouble = time.monotonic() + self._pause, f"the webhook at {self._origin} failed: {why}"
            raise VcctlError(self.trouble)

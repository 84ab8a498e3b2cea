"""Electing one of several replicas with a Lease, as Kubernetes' own controllers do.

The Python client's elector is not used: it can give two leaders when the Lease is deleted or a clock steps. Like
client-go, this never compares two machines' clocks: a Lease is free once it has been seen unchanged for its duration.
"""

import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Self

import msgspec

from vcctl.errors import VcctlError
from vcctl.objects.kubernetes.leases import LEASE
from vcctl.objects.manifest import Manifest
from vcctl.sources.client.api import ApiError
from vcctl.sources.cluster.live import Cluster

DURATION, TENURE, PERIOD = 15, 10.0, 2.0
"""Seconds. A leader stops acting TENURE after its last renewal, well before another may take over."""
_REQUEST_SECONDS = 5.0


class Lease:
    """Entering fails if the Lease cannot be used at all. Leaving hands it over at once."""

    def __init__(self, cluster: Cluster, namespace: str, name: str, say: Callable[[str], object]) -> None:
        self._api, self._namespace, self._name, self._say = cluster.api, namespace, name, say
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._renewed, self._seen, self._seen_at = -TENURE, "", 0.0
        self._led: bool | None = None
        self._done, self._lock = threading.Event(), threading.Lock()

    def is_held(self) -> bool:
        return time.monotonic() - self._renewed < TENURE and not self._done.is_set()

    def __enter__(self) -> Self:
        self._contend()
        threading.Thread(target=self._keep, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        with self._lock, suppress(VcctlError):
            if self._led and (lease := self._get()) and lease["spec"].get("holderIdentity") == self.identity:
                self._put(lease, lease["spec"] | {"holderIdentity": "", "leaseDurationSeconds": 1})

    def _keep(self) -> None:
        while True:
            if self._led != (leads := self.is_held()) and not self._done.is_set():
                self._led, lease = leads, f"Lease {self._namespace}/{self._name}"
                self._say(f"Leading, by {lease}." if leads else f"Standing by for {lease}.")
            if self._done.wait(PERIOD):
                return
            with self._lock, suppress(VcctlError, ValueError, KeyError):
                if not self._done.is_set():
                    self._contend()

    def _contend(self) -> None:
        began, lease = time.monotonic(), self._get()
        spec = lease.get("spec", {}) if lease else {}
        if lease and (version := lease["metadata"]["resourceVersion"]) != self._seen:
            self._seen, self._seen_at = version, time.monotonic()
        elif not lease and self._seen and not self.is_held():
            if self._seen != "deleted":
                self._seen, self._seen_at = "deleted", began
            if began - self._seen_at < DURATION:
                return  # the leader has yet to notice
        holder, now = spec.get("holderIdentity"), f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        if holder != self.identity:
            if holder and began - self._seen_at < spec.get("leaseDurationSeconds", DURATION):
                self._renewed = -TENURE
                return
            spec |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        try:
            self._put(
                lease, spec | {"holderIdentity": self.identity, "leaseDurationSeconds": DURATION, "renewTime": now}
            )
            self._renewed = began
        except ApiError as error:
            if error.code != 409:
                raise

    def _get(self) -> Manifest | None:
        try:
            body = self._api.get(LEASE.path(self._namespace, self._name), timeout=_REQUEST_SECONDS)
        except ApiError as error:
            if error.code == 404:
                return None
            raise
        return msgspec.json.decode(body, type=Manifest)

    def _put(self, lease: Manifest | None, spec: Manifest) -> None:
        body = (lease or {"metadata": {"name": self._name}}) | {"spec": spec}
        path = LEASE.path(self._namespace, self._name if lease else "")
        self._api.write("PUT" if lease else "POST", path, body, timeout=_REQUEST_SECONDS)

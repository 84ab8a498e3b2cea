"""The hourly cap of `evict pressure --watch`. It is kept in Events, so a restart forgets nothing and needs no disk."""

import secrets
from typing import Annotated, Literal

import msgspec
from msgspec import Struct

from vcctl.actions import events
from vcctl.actions.hourly_cap import HourlyCap
from vcctl.analysis.words import count
from vcctl.errors import VcctlError
from vcctl.objects.integrations import usage
from vcctl.objects.kubernetes.core import EVENT
from vcctl.objects.kubernetes.nodes import NODE, Node
from vcctl.objects.snapshot import Want
from vcctl.sources.cluster.live import Cluster

_REASON = "PressureShedding"
_FORGETS = "so --max-evictions starts again when this command restarts"


class _Count(Struct):
    version: Literal[1]
    scope: str
    """The node that the watch was given; empty for all. Watches of one scope share a cap."""
    round: str
    step: int
    """Of a round's counts, the one of the last step holds."""
    count: Annotated[int, msgspec.Meta(ge=0)]


class PressureRateLimit(HourlyCap):
    def __init__(self, cluster: Cluster, most: int, scope: str) -> None:
        super().__init__(most)
        self._cluster, self._scope = cluster, scope
        self._own: set[str] = set()
        self._latest = _Count(1, scope, "", 0, 0)

    def start_round(self) -> str:
        """Learn what other processes have shed. Returns a warning if the user may not."""
        self._latest = _Count(1, self._scope, secrets.token_hex(8), 0, 0)
        read = self._cluster.read(Want(EVENT, "default", fields=f"involvedObject.kind=Node,reason={_REASON}"))
        if gap := read.gaps.get(EVENT):
            if gap.why == "forbidden":
                return f"You may not list Events in namespace default, {_FORGETS}."
            if gap.why != "malformed":
                raise VcctlError(f"cannot tell how many pods were evicted in the last hour: {gap.message}")
        found = []
        for event in read.all(EVENT):
            try:
                found.append((msgspec.json.decode(event.annotations.get(usage.RELIEF_NOTE, ""), type=_Count), event))
            except (ValueError, RecursionError):
                continue
        self._own &= self._taken.keys()
        for each, event in sorted(found, key=lambda pair: pair[0].step):
            if each.scope == self._scope and each.round not in self._own:
                self.spend(each.round, each.count, event.time)
        return ""

    def charge(self, node: Node, size: int) -> str:
        """Say how many this round takes in all: before they go, in case of a crash, and again if fewer went.

        Returns a warning if that could not be recorded.
        """
        if size == self._latest.count:
            return ""
        self._latest = latest = msgspec.structs.replace(self._latest, step=self._latest.step + 1, count=size)
        self._own.add(latest.round)
        self.spend(latest.round, size)
        message = f"This round of evict pressure --watch counts {count(size, 'eviction')} against its hourly cap"
        note = {usage.RELIEF_NOTE: msgspec.json.encode(latest).decode()}
        failure = events.post(self._cluster, NODE, node, _REASON, message, annotations=note)
        return failure and f"{failure.rstrip('.')}, {_FORGETS}."

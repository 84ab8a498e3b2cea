"""Reading usage samples and eviction settings."""

from collections.abc import Collection
from functools import partial

import msgspec

from vcctl.errors import VcctlError
from vcctl.objects import decoding
from vcctl.objects.integrations import colocation, usage
from vcctl.objects.integrations.usage import NODE_METRIC, NODE_USAGE, POD_USAGE, SUMMARY, Summary
from vcctl.objects.kubernetes.core import CONFIG_MAP, EVENT
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.meta import Meta
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.sources.client.api import Api, ApiError, Unreachable
from vcctl.sources.client.transport import POOL_SIZE
from vcctl.sources.source import Source, live
from vcctl.sources.threads import side_by_side

SECONDS = 5.0
MOST_BYTES = 16 << 20


def wants(node: str = "") -> list[Want]:
    """The samples of one node or of all, and the Events that say when each was last relieved."""
    relieved = Want(EVENT, "default", fields=f"involvedObject.kind=Node,reason={usage.RELIEVED}")
    return [Want(NODE_METRIC, name=node), Want(NODE_USAGE, name=node), relieved]


def settings(node: str = "") -> list[Want]:
    maps = (colocation.KOORDINATOR_MAP, *colocation.VOLCANO_MAPS)
    return [Want(colocation.NODE_SLO, name=node), *(Want(CONFIG_MAP, space, name=name) for space, name in maps)]


def with_usage(source: Source, snapshot: Snapshot, *, scrape: bool = True) -> Snapshot:
    """With all that `evict pressure` reads, for saving. Kubelets are asked only if no API lists samples."""
    every = [*wants(), *settings(), Want(POD_USAGE)]
    unread = [want for want in every if want.kind in (CONFIG_MAP, EVENT) or want.kind not in snapshot.objects]
    further = source.read(*unread)
    # These few ConfigMaps and Events say nothing about whether the others could be read.
    gaps = {kind: gap for kind, gap in further.gaps.items() if kind not in (CONFIG_MAP, EVENT)}
    found = {kind: items for kind, items in further.objects.items() if items or kind not in (CONFIG_MAP, EVENT)}
    snapshot = snapshot.merged(Snapshot(found, now=snapshot.now, gaps=gaps))
    if not live(source):
        return with_summaries(source, snapshot, ())
    if not scrape or any(snapshot.objects.get(kind) for kind in (NODE_METRIC, NODE_USAGE)):
        return snapshot
    shared = {pod.node for pod in snapshot.all(POD) if pod.holds_room and colocation.is_best_effort(pod)}
    return with_summaries(source, snapshot, shared)


def with_summaries(source: Source, snapshot: Snapshot, nodes: Collection[str]) -> Snapshot:
    """With what these nodes' kubelets say now, or with every summary that a file holds."""
    if cluster := live(source):
        kubelets = _Kubelets(cluster.api)
        found = side_by_side([partial(kubelets.ask, node) for node in sorted(nodes)], POOL_SIZE)
    else:
        found = list(source.read(Want(SUMMARY)).all(SUMMARY))
    return snapshot.merged(Snapshot({SUMMARY: found}, now=snapshot.now)) if found else snapshot


class _Kubelets:
    def __init__(self, api: Api) -> None:
        self._api, self._forbidden = api, False
        self._silent = 0
        """How many in a row have timed out."""

    def ask(self, node: str) -> Summary:
        outcome = self._summary(node)
        if isinstance(outcome, str):
            return Summary(Meta(name=node), error=outcome)
        return msgspec.structs.replace(outcome, metadata=Meta(name=node), error="")

    def _summary(self, node: str) -> Summary | str:
        if self._forbidden:
            return "you may not get nodes/proxy"
        if self._silent >= POOL_SIZE // 2:
            return "not tried, as so many others timed out"
        path, query = NODE.path(name=node) + "/proxy/stats/summary", {"only_cpu_and_memory": "true"}
        try:
            summary = decoding.one(SUMMARY, self._api.get(path, query, timeout=SECONDS, retry=False, limit=MOST_BYTES))
        except (ValueError, RecursionError):
            return "its reply is not a summary"
        except VcctlError as error:
            if isinstance(error, Unreachable) and error.timed_out:
                self._silent += 1
                return f"no answer in {SECONDS:g}s"
            if isinstance(error, ApiError) and error.code == 403 and error.status:
                self._forbidden = True
                return "you may not get nodes/proxy"
            return "the API server cannot reach it" if isinstance(error, ApiError) else error.message
        self._silent = 0
        return summary

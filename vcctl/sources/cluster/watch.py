"""List and watch: a copy of part of the cluster that keeps itself current, and knows when it is not.

    with Informer(cluster, wants) as informer:
        while True:
            show(informer.stale or informer.snapshot())
            informer.wait(60)

An informer is also a source: `informer.read(*wants)` answers from memory, and starts to watch whatever is new to it.
So the code that reads a cluster once can be run again and again to follow it.

The server is asked to end each watch after half a minute, and it is then renewed from the last version or bookmark.
So a healthy connection is never silent for long, whatever the kind, and a dead one is noticed. After any other end
the kind is listed again, because only a list shows that the copy has caught up.
"""

import random
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from vcctl.errors import VcctlError
from vcctl.objects import clock, decoding
from vcctl.objects.kubernetes.core import Event
from vcctl.objects.kubernetes.leases import Lease
from vcctl.objects.kubernetes.nodes import Node
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.meta import Object
from vcctl.objects.snapshot import Gap, Snapshot, Want
from vcctl.objects.stored import recovery
from vcctl.objects.volcano.scheduling import PodGroup
from vcctl.sources.client.api import ApiError, Stream
from vcctl.sources.cluster.live import Cluster, Listed, query
from vcctl.sources.threads import side_by_side


class Pace(msgspec.Struct, frozen=True, kw_only=True):
    """Intervals, in seconds."""

    renew: int = 30
    """How long the server keeps one watch open."""
    silence: float = 40
    """With no word from the server for this long, the view is stale."""
    poll: float = 10
    """Between lists of a kind that may be listed but not watched."""
    recheck: float = 60
    """Between tries at a kind that is forbidden or not installed."""
    extras: float = 30
    backoff: float = 10
    """The longest pause between tries while the server fails."""


class Informer:
    """Entering reads everything once, and fails as `cluster.read(*wants)` would. Later faults only make it `stale`.

    `extras` reads what is not watched, such as the owners of the pods in the snapshot that it is given. It is called
    on entering and then at intervals, in a thread; what it returns is merged into every snapshot.
    """

    def __init__(
        self,
        cluster: Cluster,
        wants: Iterable[Want] = (),
        extras: Callable[[Snapshot], Snapshot] | None = None,
        *,
        pace: Pace | None = None,
    ) -> None:
        self.cluster, self.pace = cluster, pace or Pace()
        self.origin, self.namespace, self.manifests = cluster.origin, cluster.namespace, cluster.manifests
        self.changes = 0
        """Grows whenever a field that vcctl reads, a gap or `stale` changes."""
        self._seen = 0
        self._last_change: float | None = None
        self._lock = threading.Condition()
        self._stopping = threading.Event()
        self._wants, self._feeds = list(wants), dict[Want, _Feed]()
        self._read_extras, self._extras_lock = extras, threading.Lock()
        self._extras = Snapshot({}, now=0)
        self._extras_problem: str | None = None

    def __enter__(self) -> Self:
        try:
            self.read(*self._wants)
            self.refresh_extras()
            self._seen = self.changes
        except BaseException:
            self.close()
            raise
        if self._read_extras:
            threading.Thread(target=self._follow_extras, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop at once, and wake every `wait`. A list that is under way is abandoned to its thread."""
        self._stopping.set()
        with self._lock:
            for feed in self._feeds.values():
                feed.stop()
            self._lock.notify_all()

    def read(self, *wants: Want) -> Snapshot:
        """As `Cluster.read`, with the extras. For one thread only."""
        fresh = [_Feed(self, want) for want in dict.fromkeys(wants) if want not in self._feeds]
        side_by_side([partial(feed.relist, first=True) for feed in fresh])
        with self._lock:
            self._feeds = self._feeds | {feed.want: feed for feed in fresh}  # a copy, which `stale` reads unlocked
            for feed in fresh:
                threading.Thread(target=feed.run, daemon=True).start()
            for want in wants:
                self._feeds[want].asked = time.monotonic()
            return self._assembled(wants).merged(self._extras)

    def forget(self, before: float) -> None:
        """Stop watching what no `read` has asked for since this moment of `time.monotonic`."""
        with self._lock:
            for feed in self._feeds.values():
                if feed.asked < before:
                    feed.stop()
            self._feeds = {want: feed for want, feed in self._feeds.items() if feed.asked >= before}

    @property
    def stale(self) -> str | None:
        """Why `snapshot()` may be behind the cluster; None while it is current."""
        if self._stopping.is_set():
            return "the watch has been stopped"
        return next(filter(None, (feed.stale for feed in self._feeds.values())), self._extras_problem)

    def snapshot(self) -> Snapshot:
        """The objects as last heard of, with the present time as `now`. Unchanged ones are the same objects."""
        with self._lock:
            self._seen = self.changes
            return self._watched().merged(self._extras)

    def wait(self, timeout: float | None = None) -> bool:
        """Block until something has changed since the last `snapshot` or `wait`. False if the time ran out first."""
        with self._lock:
            self._lock.wait_for(lambda: self.changes != self._seen or self._stopping.is_set(), timeout)
            changed, self._seen = self.changes != self._seen, self.changes
            return changed

    def refresh_extras(self) -> None:
        """Call `extras` now, in this thread, as before acting on what it reads. Raises what it raises."""
        if not self._read_extras:
            return
        with self._extras_lock:
            with self._lock:
                given = self._watched()
            fresh = _beyond(given, self._read_extras(given))
            with self._lock:
                if self._extras_problem or _content(fresh) != _content(self._extras):
                    self._changed()
                self._extras, self._extras_problem = fresh, None

    def _follow_extras(self) -> None:
        while not self._stopping.wait(self.pace.extras / (5 if self._extras_problem else 1)):
            try:
                self.refresh_extras()
            except Exception as error:  # a thread that died would leave a view that only looks current
                with self._lock:
                    if self._extras_problem is None:
                        self._changed()
                    self._extras_problem = _sentence(error)

    def _watched(self) -> Snapshot:
        return self._assembled(list(self._feeds))

    def _assembled(self, wants: Sequence[Want]) -> Snapshot:
        snapshot = self.cluster.assemble(wants, [self._feeds[want].listed() for want in wants])
        snapshot.last_change = self._last_change
        return snapshot

    def _changed(self) -> None:
        self.changes += 1
        self._lock.notify_all()


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Name(msgspec.Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""


class _Header(msgspec.Struct):
    """As much of an event's object as even a malformed one, a bookmark or a Status has."""

    metadata: _Name = msgspec.field(default_factory=_Name)


_EVENT, _HEADER = msgspec.json.Decoder(_Event), msgspec.json.Decoder(_Header)


class _Feed:
    """Keeps one want current, in a thread of its own. What others read is changed only under the informer's lock."""

    def __init__(self, informer: Informer, want: Want) -> None:
        self.want, self.asked = want, 0.0
        self._stream: Stream | None = None
        self._stopping = threading.Event()
        self._refused: float | None = None
        self._informer, self._pace = informer, informer.pace
        self._last = Listed(None)  # its items are only a cache of `_items`
        self._items: dict[tuple[str, str], Object] = {}
        self._edited = False
        self._watching = False
        self._problem: str | None = None
        self._heard = time.time()  # the wall clock, which also runs while a laptop sleeps

    @property
    def stale(self) -> str | None:
        if self._last.items is not None and self._last.path and time.time() - self._heard > self._pace.silence:
            return self._problem or f"{self._informer.cluster.origin} has gone silent about {self.want.kind.plural}"
        return self._problem

    def listed(self) -> Listed:
        if self._edited and self._last.items is not None:
            # In the server's order, so that the outcome never depends on the order of events.
            self._last.items = [self._items[key] for key in sorted(self._items, key="/".join)]
            self._edited = False
        return self._last

    def stop(self) -> None:
        self._stopping.set()
        if self._stream:
            self._stream.close()

    def run(self) -> None:
        stopping, failures = self._stopping, 0
        while not stopping.is_set():
            started = time.monotonic()
            try:
                if failures:
                    self.relist()
                pause = self._follow()
                if stopping.wait(max(pause, self._breather(started))):
                    return
                self.relist()
                failures = 0
            except Exception as error:  # a thread that died would leave a view that only looks current
                with self._informer._lock:
                    if self._problem is None:
                        self._informer._changed()
                    self._problem = _sentence(error)
                failures = 1 if time.monotonic() - started > self._pace.renew else min(failures + 1, 20)
                stopping.wait(min(0.1 * 2**failures, self._pace.backoff) * random.uniform(0.5, 1))

    def relist(self, *, first: bool = False) -> None:
        fresh = self._informer.cluster.fetch(self.want)
        if fresh.gap and fresh.gap.why == "failed" and self._watching:
            raise VcctlError(fresh.gap.message)  # old objects marked stale say more than none
        if fresh.gap and fresh.gap.why != "malformed" and self._problem and not self._last.gap:
            # A server that is starting up answers 403 or 404 until it has loaded its roles and CRDs.
            self._refused = self._refused or time.monotonic()
            if time.monotonic() - self._refused < self._pace.renew:
                raise VcctlError(fresh.gap.message)
        self._refused = None
        with self._informer._lock:
            items, changed = {}, (fresh.gap, fresh.items is None) != (self._last.gap, self._last.items is None)
            for item in fresh.items or ():
                old = self._items.get(item.key)
                same = old is not None and old.metadata.resource_version == item.metadata.resource_version != ""
                items[item.key] = old if old is not None and same and old.uid == item.uid else item
                changed = changed or not _alike(old, item)
            if not first and (changed or len(items) != len(self._items) or self._problem):
                self._informer._last_change = clock.now()
                self._informer._changed()
            self._last, self._items, self._edited = fresh, items, True
            self._problem, self._heard = None, time.time()

    def _follow(self) -> float:
        """Apply events for as long as that is enough. Returns how long to wait before listing again."""
        listed_at = time.monotonic()
        if not self._last.path:
            self._watching = False
            return self._pace.poll if self._last.gap and self._last.gap.why == "failed" else self._pace.recheck
        while not self._stopping.is_set():
            opened = time.monotonic()
            try:
                stream = self._open()
            except ApiError as error:
                if error.code not in (403, 404, 405):
                    raise
                watched, self._watching = self._watching, False
                return 0 if watched else self._pace.poll
            with stream:
                if self.want.name:
                    self.relist()  # the object may have changed between its get and the start of the watch
                if not all(map(self._apply, stream)):
                    return 0
            if self._last.gap and self._last.gap.why == "forbidden" and opened - listed_at > self._pace.recheck:
                return 0  # the rights may have grown
            self._stopping.wait(self._breather(opened))
        return 0

    def _breather(self, since: float) -> float:
        """Something in between may end every watch at once, which must not become a busy loop."""
        return max(0.0, min(1.0, self._pace.renew / 4) - (time.monotonic() - since))

    def _open(self) -> Stream:
        want, path = self.want, self._last.path
        asked = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(self._pace.renew)}
        if want.name:
            escaped = want.name.replace("\\", "\\\\").replace(",", "\\,").replace("=", "\\=")
            # Without a version to start from the server tries a streaming list, which fails on an old etcd.
            only = {"fieldSelector": f"metadata.name={escaped}"}
            listed = _HEADER.decode(self._informer.cluster.api.get(path, only))
            asked |= only | {"resourceVersion": listed.metadata.resource_version}
        else:
            asked |= query(want) | {"resourceVersion": self._last.resource_version}
        stream = self._informer.cluster.api.stream(path, asked, idle=self._pace.silence)
        with self._informer._lock:
            self._stream, self._watching, self._heard = stream, True, time.time()
            if self._stopping.is_set():
                stream.close()
        return stream

    def _apply(self, line: bytes) -> bool:
        """Take in one event. False if only a new list can say how things stand."""
        event = _EVENT.decode(line)
        if event.type == "ERROR":
            code = msgspec.json.decode(event.object).get("code", 500)
            if code == 410:  # routine for a quiet kind when the server sends no bookmarks, as it need not
                return False
            raise ApiError(self._informer.cluster.api.connection, code, bytes(event.object))
        meta = _HEADER.decode(event.object).metadata
        key = meta.namespace, meta.name
        batch = decoding.each(self.want.kind, [event.object] if event.type in ("ADDED", "MODIFIED") else [])
        with self._informer._lock:
            last, self._heard = self._last, time.time()
            last.resource_version = meta.resource_version
            if event.type == "BOOKMARK":
                return True
            old, gap = self._items.pop(key, None), last.gap
            self._edited = True
            if batch.items:
                self._items[key] = batch.items[0]
            elif batch.malformed and not (gap and gap.why == "malformed"):
                last.gap = Gap.of_malformed(batch.malformed)
            if old and _may_unblock(old, self._items.get(key)):
                self._informer._last_change = clock.now()
            if last.gap is not gap or not _alike(old, self._items.get(key)):
                self._informer._changed()
            # An object that was left out as malformed has been mended or removed; others may remain.
            return not (
                gap and gap.why == "malformed" and old is None and event.type != "ADDED" and not batch.malformed
            )


def _unversioned(item: Object) -> Object:
    """Also without what is rewritten at intervals and bears on no answer."""
    kept = {key: value for key, value in item.annotations.items() if key not in (recovery.NOTICE, recovery.DIAGNOSIS)}
    item = replace(item, metadata=replace(item.metadata, resource_version="", generation=0, annotations=kept))
    if isinstance(item, Lease):
        return Lease(item.metadata)
    if isinstance(item, PodGroup):  # older schedulers stamp every condition anew each minute
        conditions = [replace(each, last_transition_time=None) for each in item.status.conditions]
        return replace(item, status=replace(item.status, conditions=conditions))
    return item


def _alike(old: Object | None, new: Object | None) -> bool:
    """Whether nothing that vcctl reads differs, as after a node's heartbeat."""
    return old is new if old is None or new is None else _unversioned(old) == _unversioned(new)


def _may_unblock(old: Object, new: Object | None) -> bool:
    """Whether an object was deleted, or changed in a way that the scheduler may act on."""
    if isinstance(old, Node) and isinstance(new, Node):
        return (old.spec, old.labels, old.allocatable) != (new.spec, new.labels, new.allocatable)
    if new is None:
        return not isinstance(old, Event)
    return not isinstance(old, Lease) and getattr(old, "spec", None) != getattr(new, "spec", None) and not _is_bind(new)


def _is_bind(item: Object) -> bool:
    return isinstance(item, Pod) and bool(item.node)


def _beyond(given: Snapshot, result: Snapshot) -> Snapshot:
    """`result` without what it took over from `given`, which would go on overriding newer events."""
    known = {id(item) for items in given.objects.values() for item in items}
    objects = {kind: [item for item in items if id(item) not in known] for kind, items in result.objects.items()}
    return Snapshot(
        {kind: items for kind, items in objects.items() if items or kind not in given.objects},
        now=result.now,
        gaps={kind: gap for kind, gap in result.gaps.items() if gap is not given.gaps.get(kind)},
    )


def _content(snapshot: Snapshot) -> tuple[Any, Any]:
    return snapshot.gaps, {kind: list(map(_unversioned, items)) for kind, items in snapshot.objects.items()}


def _sentence(error: Exception) -> str:
    return error.message if isinstance(error, VcctlError) else f"a reply made no sense ({error})"

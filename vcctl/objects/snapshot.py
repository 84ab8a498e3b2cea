"""The objects of a cluster at one moment, and an honest account of which could not be read."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeVar, cast

from msgspec import Struct

from vcctl.errors import NotFound, VcctlError
from vcctl.objects.meta import AnyKind, Kind, Object, T
from vcctl.sentences import MissingRight

V = TypeVar("V")


class Want(Struct, frozen=True):
    """A request for objects of one kind."""

    kind: AnyKind
    namespace: str | None = None
    """None means all namespaces."""
    labels: str = ""
    fields: str = ""
    name: str = ""
    """Just this object, which needs only the right to get it."""
    fallback: str | None = None
    """The namespace to settle for if all of them may not be listed."""
    required: bool = False
    """Whether failing to read it is an error rather than a gap."""


class Gap(Struct, frozen=True, omit_defaults=True):
    """Why a snapshot lacks some or all objects of a kind."""

    why: Literal["forbidden", "failed", "not-in-file", "malformed", "not-installed"]
    """With `not-installed` the cluster has no such kind, so nothing is hidden."""
    message: str
    readable: tuple[str, ...] = ()
    """Namespaces that were read whole all the same."""

    @classmethod
    def of_malformed(cls, sentences: Sequence[str]) -> "Gap | None":
        more = f" (and {len(sentences) - 1} more)" if len(sentences) > 1 else ""
        return cls("malformed", sentences[0] + more) if sentences else None


class Snapshot:
    def __init__(
        self,
        objects: Mapping[AnyKind, Sequence[Object]],
        *,
        now: float,
        origin: str = "the cluster",
        gaps: Mapping[AnyKind, Gap] | None = None,
        is_live: bool = False,
    ) -> None:
        self.objects = objects
        """A kind that was read has an entry, even if it is empty."""
        self.now = now
        self.origin = origin
        """For messages: `context 'prod'` or `file 'dump.json'`."""
        self.gaps = gaps or {}
        self.is_live = is_live
        """Whether it is known to come from a server. A file's objects may have been stripped or rewritten."""
        self.last_change: float | None = None
        """When a watch last saw a change that could let a gang start, and that leaves no time on any object."""
        self._original: Snapshot | None = None
        self._indexes: dict[AnyKind, dict[tuple[str, str], Object]] = {}
        self._derived: dict[Callable[[Snapshot], Any], Any] = {}

    @classmethod
    def of(
        cls, reads: Iterable[tuple[AnyKind, Sequence[Object] | None, Gap | None]], *, now: float, origin: str
    ) -> "Snapshot":
        """From the outcomes of several reads, any of which may be of the same kind. None means nothing was read."""
        lists, gaps = defaultdict[AnyKind, list[Sequence[Object]]](list), dict[AnyKind, Gap]()
        for kind, items, gap in reads:
            if items is not None:
                lists[kind].append(items)
            if gap:
                gaps.setdefault(kind, gap)
        return cls({kind: _united(*parts) for kind, parts in lists.items()}, now=now, origin=origin, gaps=gaps)

    @property
    def original(self) -> "Snapshot":
        """The cluster as it was read: itself, unless it is a what-if."""
        return self._original or self

    def all(self, kind: Kind[T]) -> Sequence[T]:
        return cast(Sequence[T], self.objects.get(kind, ()))

    def get(self, kind: Kind[T], name: str, namespace: str = "") -> T | None:
        if (index := self._indexes.get(kind)) is None:
            index = self._indexes[kind] = {item.key: item for item in self.all(kind)}
        return cast("T | None", index.get((namespace if kind.namespaced else "", name)))

    def require(self, kind: Kind[T], name: str, namespace: str = "") -> T:
        """Like `get`, but a name that nothing has is an error that suggests the nearest."""
        if (found := self.get(kind, name, namespace)) is not None:
            return found
        if (gap := self.gaps.get(kind)) and not self.sees(kind, namespace or None):
            raise VcctlError(
                f"no {kind.name.lower()} named {name!r} could be read from {self.origin}", hint=gap.message
            )
        where = f"namespace {namespace!r} of {self.origin}" if kind.namespaced else self.origin
        known = (item.name for item in self.all(kind) if item.namespace == namespace or not kind.namespaced)
        raise NotFound(kind.name.lower(), name, where=where, known=known)

    def sees(self, kind: AnyKind, namespace: str | None = None) -> bool:
        """Whether an object of this kind that was asked for, and is not here, can be taken not to exist."""
        if gap := self.gaps.get(kind):
            return gap.why == "not-installed" or namespace in gap.readable
        return kind in self.objects

    def warnings(self, *kinds: AnyKind) -> list[str]:
        """What could not be read of these kinds; of any kind if none is given."""
        return [
            MissingRight.of(gap.message, kind.plural, *gap.readable[:1]) if gap.why == "forbidden" else gap.message
            for kind, gap in self.gaps.items()
            if gap.why != "not-installed" and (not kinds or kind in kinds)
        ]

    def derived(self, compute: Callable[["Snapshot"], V]) -> V:
        """`compute(self)`, worked out once. For indexes that many callers share."""
        if compute not in self._derived:
            self._derived[compute] = compute(self)
        return cast(V, self._derived[compute])

    def merged(self, other: "Snapshot") -> "Snapshot":
        """This snapshot with the objects and gaps of a further read."""
        objects = dict(self.objects)
        for kind, items in other.objects.items():
            objects[kind] = _united(objects.get(kind, ()), items)
        both = Snapshot(
            objects, now=self.now, origin=self.origin, gaps={**other.gaps, **self.gaps}, is_live=self.is_live
        )
        both.last_change, both._original = self.last_change, self._original
        return both

    def edited(
        self, put: Iterable[tuple[AnyKind, Object]] = (), drop: Iterable[tuple[AnyKind, Object]] = ()
    ) -> "Snapshot":
        """A what-if: a copy without the objects in `drop`, and with those in `put` added or replaced."""
        changed: dict[AnyKind, dict[tuple[str, str], Object]] = {}
        for keep, edits in ((False, drop), (True, put)):
            for kind, item in edits:
                if kind not in changed:
                    changed[kind] = {old.key: old for old in self.all(kind)}
                if keep:
                    changed[kind][item.key] = item
                else:
                    changed[kind].pop(item.key, None)
        objects = {**self.objects, **{kind: list(items.values()) for kind, items in changed.items()}}
        copy = Snapshot(objects, now=self.now, origin=self.origin, gaps=self.gaps)
        copy._indexes, copy._original = {**self._indexes, **changed}, self.original
        return copy


def _united(*parts: Sequence[Object]) -> Sequence[Object]:
    """Of objects with the same name, the last counts."""
    if len(filled := [part for part in parts if part]) == 1:
        return filled[0]
    return list({item.key: item for part in filled for item in part}.values())

"""Snapshots and kubectl dumps as a source of objects."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from vcctl import sentences
from vcctl.errors import VcctlError
from vcctl.objects import clock, decoding
from vcctl.objects.kubernetes import selectors
from vcctl.objects.meta import AnyKind, Kind, Object, Part, T
from vcctl.objects.snapshot import Gap, Snapshot, Want
from vcctl.sentences import Sentence
from vcctl.sources.files import archive, bundles, documents
from vcctl.sources.files.documents import BadFile, Document, describe
from vcctl.sources.source import Source

if TYPE_CHECKING:
    from vcctl.sources.files.coverage import Coverage

_GroupAndName = tuple[str, str]
_Part = tuple[Literal["namespace", "owner"], str] | None
"""The objects in one namespace, those with an owner of one kind, or all."""
_DUMP = sentences.kubectl("get", "KINDS", "-A", "-o", "json")
_HOW = "Give it the output of '" + sentences.vcctl("snapshot", "FILE") + "' or of '" + _DUMP + "'."


def load(given: Sequence[str | Sequence[str]]) -> Source:
    """Each is a path, or the paths that a glob matched. Where several hold the same object, the last one's counts."""
    found, origin = [], ""
    for paths in dict.fromkeys((each,) if isinstance(each, str) else tuple(each) for each in given):
        read, is_bundle = bundles.read(paths)
        path, is_folder = paths[0], os.path.isdir(os.path.expanduser(paths[0]))
        origin = f"the set of {len(paths)} files" if paths[1:] else f"folder {path!r}" if is_folder else describe(path)
        if is_bundle and not read:
            raise VcctlError(f"{origin} contains no Kubernetes objects", hint=_HOW)
        if not any(document.kind and document.api_version for document in read):
            if any(document.api_version for document in read):
                raise documents.cut_short(path)
            if read or len(given) == 1:
                raise BadFile(path, "it contains no Kubernetes objects", hint=_HOW)
        elif stray := next((d for d in read if not (d.kind and d.api_version)), None):
            raise BadFile(path, "this document lacks apiVersion or kind", line=stray.line)
        found += read
    return Files(found, origin if len(given) == 1 else f"the set of {len(given)} files")


def demo() -> Source:
    from vcctl.sources import demo as sample

    found = documents.parse(msgspec.json.encode(sample.manifests()), "demo")
    return Files(found, "the demo cluster", namespace=sample.NAMESPACE, now=sample.NOW)


class Files:
    """Each kind is decoded when it is first asked for."""

    def __init__(
        self, found: Iterable[Document], origin: str, *, namespace: str = "default", now: float | None = None
    ) -> None:
        self.origin, self.namespace = origin, namespace
        self._captured = now
        self._has_archive = False
        self._documents: dict[_GroupAndName, list[Document]] = defaultdict(list)
        self._recorded_gaps: dict[_GroupAndName, Gap] = {}
        self._decoded: dict[tuple[AnyKind, type, _Part], tuple[list[tuple[Object, Document]], Gap | None]] = {}
        self._parts: dict[_GroupAndName, dict[_Part, list[int]]] = {}
        for document in found:
            if document.kind == archive.KIND and archive.is_archive(document):
                self._unpack(document)
            elif document.kind.endswith("List"):
                self._documents.setdefault(_key(document.api_version, document.kind.removesuffix("List")), [])
            else:
                self._documents[_key(document.api_version, document.kind)].append(document)

    def read(self, *wants: Want) -> Snapshot:
        reads = (
            (want.kind, None if chosen is None else [item for item, _ in chosen], gap)
            for want in wants
            for chosen, gap in [self._select(want)]
        )
        return Snapshot.of(reads, now=self._now, origin=self.origin)

    def manifests(self, want: Want) -> list[dict[str, Any]]:
        chosen, _ = self._select(msgspec.structs.replace(want, required=True))
        return [document.manifest() for _, document in chosen or ()]

    def _unpack(self, document: Document) -> None:
        saved = archive.decode(document)
        self._has_archive, self.namespace = True, saved.namespace or "default"
        self._captured = max(self._captured or 0, clock.moment(saved.captured) or 0)
        for shelf in saved.kinds:
            key = _key(shelf.api_version, shelf.kind)
            if shelf.gap:
                self._recorded_gaps[key] = shelf.gap
            if shelf.objects is not None:
                self._documents[key] += (
                    Document(raw, shelf.api_version, shelf.kind, "", document.file, document.place)
                    for raw in shelf.objects
                )

    @cached_property
    def _now(self) -> float:
        if self._captured is not None:
            return self._captured
        stamps = {document.created for shelf in self._documents.values() for document in shelf}
        return max(filter(None, map(clock.moment, stamps)), default=time.time())

    def _select(self, want: Want) -> tuple[list[tuple[Object, Document]] | None, Gap | None]:
        kind, key = want.kind, (want.kind.group, want.kind.name)
        gap = self._recorded_gaps.get(key) or self._left_out(want)
        if key not in self._documents:
            if not gap and self._is_truly_empty(kind):
                return [], None
            gap = gap or Gap("not-in-file", f"{self._subject} contains no {kind.plural}.")
        elif gap and gap.why == "not-installed" and self._documents[key]:
            gap = None  # another file supplies them
        namespace = want.namespace if kind.namespaced else None
        if gap and namespace in gap.readable:
            gap = None
        unread = key not in self._documents or bool(gap and gap.readable and namespace)
        if want.required and gap and (unread or gap.why == "not-installed"):
            scope = f" of namespace {namespace!r}" if gap.readable else ""
            dump = Sentence(sentences.Command("kubectl", f"get {kind!r} -A -o json > more.json"))
            hint = "Add them: " + dump + ", then repeat --from with that file."
            hint = f"It has those of {', '.join(gap.readable[:3])}; choose with -n. " + hint if gap.readable else hint
            raise VcctlError(
                f"{self.origin} contains no {kind.plural}{scope}",
                hint=hint if gap.why == "not-in-file" else f"When it was saved: {gap.message}",
            )
        if unread:
            return None, gap
        pairs, malformed = self._decode(kind, ("namespace", namespace) if namespace else None)
        if namespace:
            pairs = [pair for pair in pairs if pair[0].metadata.namespace in (namespace, "")]
        if want.name:
            pairs = [pair for pair in pairs if pair[0].metadata.name == want.name]
        if want.labels:
            matches = _selector(want.labels).matches
            pairs = [pair for pair in pairs if matches(pair[0].metadata.labels)]
        for rule in _selector(want.fields).match_expressions:
            pairs = [pair for pair in pairs if rule.matches({rule.key: _field(pair[0], rule.key)})]
        return pairs, gap or malformed

    def _decode(self, kind: AnyKind, part: _Part = None) -> tuple[list[tuple[Object, Document]], Gap | None]:
        """At least that part, in the API server's order."""
        if (whole := self._decoded.get((kind, kind.struct, None))) and not whole[1]:
            return whole
        if (kind, kind.struct, part) not in self._decoded:
            by_key: dict[str, tuple[Object, Document]] = {}
            broken: list[tuple[Document, Exception]] = []
            for document in self._chosen((kind.group, kind.name), part):
                try:
                    item = decoding.one(kind, document.raw)
                    if not item.metadata.name:
                        raise ValueError("it has no metadata.name")
                except (ValueError, RecursionError) as error:
                    broken.append((document, error))
                    continue
                meta = item.metadata
                if kind.namespaced and not meta.namespace and (kind.group, kind.name) in _declared():
                    meta.namespace = self.namespace
                by_key[f"{meta.namespace}/{meta.name}"] = item, document
            gap = None
            if broken:
                first, why = broken[0][0], documents.explain(broken[0][1])
                sentence = f"The {kind.name} in {first.where} is malformed and was left out: {why}"
                gap = Gap.of_malformed([sentence] * len(broken))
            self._decoded[kind, kind.struct, part] = [by_key[key] for key in sorted(by_key)], gap
        return self._decoded[kind, kind.struct, part]

    def _chosen(self, key: _GroupAndName, part: _Part) -> Sequence[Document]:
        shelf = self._documents.get(key, [])
        if part is None:
            return shelf
        if key not in self._parts:
            self._parts[key] = defaultdict(list)
            for position, document in enumerate(shelf):
                for each in _parts_of(document):
                    self._parts[key][each].append(position)
        return [shelf[position] for position in sorted({*self._parts[key][part], *self._parts[key][None]})]

    def _all(self, kind: Kind[T], owner: str = "") -> list[T]:
        return [item for item, _ in self._decode(kind, ("owner", owner) if owner else None)[0]]  # type: ignore[misc]

    @property
    def _subject(self) -> str:
        return self.origin[:1].upper() + self.origin[1:]

    @cached_property
    def _coverage(self) -> "Coverage":
        from vcctl.sources.files.coverage import Coverage

        return Coverage(self._all, lambda kind: self._documents.get((kind.group, kind.name), ()))

    def _left_out(self, want: Want) -> Gap | None:
        """The other namespaces, if a dump was taken without -A."""
        shelf = self._documents.get((want.kind.group, want.kind.name))
        if self._captured is not None or shelf is None or not want.kind.namespaced:
            return None
        if want.namespace and any(document.namespace == want.namespace for document in shelf):
            return None
        if not (found := self._coverage.of(want.kind)):
            return None
        spaces, why = found
        named = f"namespace {spaces[0]}" if len(spaces) == 1 else f"{len(spaces)} namespaces"
        return Gap("not-in-file", f"{self._subject} has only the work of {named}{why}. Take it with -A.", spaces)

    def _is_truly_empty(self, kind: AnyKind) -> bool:
        """A snapshot names each kind that was read. kubectl does not, so its dumps are judged by what they hold."""
        from vcctl.sources.files import dumps

        return not self._has_archive and dumps.is_whole(self._all) and not dumps.implies(self._all, kind)


class _Owner(Part):
    kind: str = ""


class _Placing(Part):
    namespace: str = ""
    owner_references: list[_Owner] = []


class _Glance(Part):
    metadata: _Placing


_GLANCE = msgspec.json.Decoder(_Glance)


def _parts_of(document: Document) -> list[_Part]:
    """Found in a fraction of the time that decoding takes. None means that it could be in any."""
    try:
        meta = _GLANCE.decode(document.raw).metadata
    except (ValueError, RecursionError):
        return [None]
    parts: list[_Part] = [("owner", owner.kind) for owner in meta.owner_references]
    return [("namespace", meta.namespace), *parts] if meta.namespace else [None]


def _selector(text: str) -> selectors.LabelSelector:
    """It may hold a name from the file that no API server would have accepted."""
    try:
        return selectors.parse(text)
    except ValueError as error:
        raise VcctlError(str(error)) from error


def _declared() -> Iterable[_GroupAndName]:
    from vcctl.objects import kinds

    return kinds.known()


def _key(api_version: str, kind: str) -> _GroupAndName:
    return api_version.rpartition("/")[0], kind


def _field(item: object, path: str) -> str:
    """What a field selector such as `spec.nodeName` compares."""
    for step in path.split("."):
        names = getattr(item, "__struct_encode_fields__", ())
        item = getattr(item, item.__struct_fields__[names.index(step)]) if step in names else None  # type: ignore[attr-defined]
    return "" if item is None else str(item).lower() if isinstance(item, bool) else str(item)

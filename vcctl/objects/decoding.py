"""JSON into typed objects, so that one malformed object never hides the others."""

from collections.abc import Iterable
from functools import cache
from typing import Any, Generic

import msgspec

from vcctl.objects.meta import Evolving, Kind, Object, T


class ListMeta(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    token: str = msgspec.field(default="", name="continue")


class _List(msgspec.Struct, Generic[T]):
    metadata: ListMeta = msgspec.field(default_factory=ListMeta)
    items: list[T] | None = None


class _RawList(msgspec.Struct):
    metadata: ListMeta = msgspec.field(default_factory=ListMeta)
    items: list[msgspec.Raw] | None = None


class _Loose(msgspec.Struct, gc=False):
    spec: dict[str, Any] | None = None


_LOOSE, _LOOSE_LIST = msgspec.json.Decoder(_Loose), msgspec.json.Decoder(_List[_Loose])  # type: ignore[type-var]


class Batch(msgspec.Struct, Generic[T]):
    items: list[T]
    malformed: list[str]
    """A sentence for each object that was left out."""
    metadata: ListMeta = msgspec.field(default_factory=ListMeta)


@cache
def _decoder(struct: type[Object], listed: bool) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(_List[struct] if listed else struct)  # type: ignore[valid-type]


def page(kind: Kind[T], body: bytes) -> Batch[T]:
    """One reply to a list request. Raises ValueError if it is not a list at all."""
    try:
        whole = _decoder(kind.struct, True).decode(body)
        for item in whole.items or ():
            item.check()
            item.share()
        if issubclass(kind.struct, Evolving):
            for item, loose in zip(whole.items or (), _LOOSE_LIST.decode(body).items or (), strict=True):
                _note_unknown(item, loose.spec)
        return Batch(whole.items or [], [], whole.metadata)
    except ValueError:
        raw = msgspec.json.decode(body, type=_RawList)
        return msgspec.structs.replace(each(kind, raw.items or ()), metadata=raw.metadata)


def each(kind: Kind[T], documents: Iterable[bytes | msgspec.Raw]) -> Batch[T]:
    batch: Batch[T] = Batch([], [])
    for document in documents:
        try:
            batch.items.append(one(kind, document))
        except ValueError as error:
            batch.malformed.append(f"{kind.name} {_identify(document)} is malformed and was left out: {error}")
    return batch


def one(kind: Kind[T], document: bytes | msgspec.Raw) -> T:
    """Raises ValueError, naming the field."""
    try:
        item: T = _decoder(kind.struct, False).decode(document)
    except msgspec.ValidationError:
        return convert(kind, msgspec.json.decode(document))
    item.check()
    if isinstance(item, Evolving):
        _note_unknown(item, _LOOSE.decode(document).spec)
    return item


def convert(kind: Kind[T], manifest: object) -> T:
    """From plain dicts and lists, in which null means absent, as it does to the API server. Raises ValueError."""
    item = msgspec.convert(without_nulls(manifest), kind.struct)
    item.check()
    if isinstance(item, Evolving):
        _note_unknown(item, msgspec.convert(manifest, _Loose).spec)
    return item


def _note_unknown(item: Any, spec: dict[str, Any] | None) -> None:
    if spec and (further := spec.keys() - item.spec.__struct_encode_fields__):
        known = (name for name, harmless in item.UNREAD.items() if harmless in (None, spec.get(name)))
        item.unknown_fields = tuple(sorted(name for name in further.difference(known) if spec[name]))


def without_nulls(value: object) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(inner) for key, inner in value.items() if inner is not None}
    return [without_nulls(inner) for inner in value] if isinstance(value, list) else value


def _identify(document: bytes | msgspec.Raw) -> str:
    try:
        meta = msgspec.json.decode(document)["metadata"]
        return f"{meta.get('namespace') or ''}/{meta['name']}".lstrip("/")
    except (ValueError, TypeError, KeyError, AttributeError):
        return "with no name"

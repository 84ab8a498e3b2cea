"""The one reader of users' files: JSON or YAML, compressed or not, one document, a `List` or a stream.

Each document is handed on as JSON text, so that a large dump is decoded once, straight into typed objects.
"""

import importlib
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import msgspec
from msgspec import Raw, Struct

from vcctl.errors import VcctlError
from vcctl.sentences import Text

MOST_BYTES = 2 << 30
"""Of a file, after decompression."""
MOST_GZIP_RATIO = 400
"""Dumps of near-identical pods shrink about 60-fold; deflate's ceiling is 1,032."""
FREE_GZIP_BYTES = 64 << 20
"""What a gzipped file may expand to whatever its ratio."""
MOST_DEPTH = 100

CHUNK = 1 << 20
_COMPRESSED = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ\0": "lzma"}
_JSON_START = re.compile(rb'\s*(?:\[\s*)?\{\s*"')
_SLIPS = {
    rb"(?m)^(Error from server|error: )": "It holds an error of kubectl, so it may lack objects. Remove that line.",
    rb"(?m)^```": "Remove the lines of backticks around it.",
    rb"(?m)^[ \t]*//": "Neither JSON nor YAML has // comments.",
    rb"(?m)(^ *|[:-])\xc2\xa0": "It has non-breaking spaces, as text pasted from a web page can. Use plain ones.",
    rb"(?m)^ *\t+[\w-]": "Indent YAML with spaces, not tabs.",
}
_TOO_DEEP = f"it is nested more than {MOST_DEPTH} levels deep"


class BadFile(VcctlError):
    def __init__(self, file: str, why: str, *, line: int | None = None, hint: Text = "") -> None:
        super().__init__(f"cannot read {describe(file, line)}: {why}", hint=hint)


class Document(Struct, gc=False):
    """One mapping from a file. `api_version` and `kind` are empty if it is not a Kubernetes object."""

    raw: Raw
    """As JSON."""
    api_version: str
    kind: str
    created: str
    file: str
    place: int | bytes
    """Its line; or, from JSON, the file's text, in which the line is looked up only when someone asks."""
    namespace: str = ""
    version: int = 0
    """Its resourceVersion, or 0 if that is not a number."""

    @property
    def line(self) -> int:
        if isinstance(self.place, int):
            return self.place
        return self.place.count(b"\n", 0, max(self.place.find(bytes(self.raw)), 0)) + 1

    @property
    def where(self) -> str:
        """For messages: `file 'job.yaml', line 12`."""
        return describe(self.file, self.line)

    def manifest(self) -> dict[str, Any]:
        """As plain dicts and lists, a new copy each time."""
        try:
            manifest: dict[str, Any] = msgspec.json.decode(self.raw)
        except (ValueError, RecursionError) as error:
            raise BadFile(self.file, explain(error), line=self.line) from error
        if bytes(self.raw).count(b"{") + bytes(self.raw).count(b"[") > MOST_DEPTH and _is_too_deep(manifest):
            raise BadFile(self.file, _TOO_DEEP, line=self.line)
        return {"apiVersion": self.api_version, "kind": self.kind, **manifest} if self.kind else manifest


class _Born(Struct, rename="camel", gc=False):
    creation_timestamp: Any = None
    namespace: Any = None
    resource_version: Any = None


class _Head(Struct, rename="camel", gc=False):
    api_version: Any = None
    kind: Any = None
    metadata: _Born | str | float | bool | list[Raw] | None = None
    items: list[Raw] | str | float | bool | dict[str, Raw] | None = None

    @property
    def is_list(self) -> bool:
        return isinstance(self.kind, str) and self.kind.endswith("List") and isinstance(self.items, list | None)


_HEAD = msgspec.json.Decoder(_Head)


def describe(file: str, line: int | None = None) -> str:
    return ("standard input" if file == "-" else f"file {file!r}") + (f", line {line}" if line else "")


def explain(error: Exception) -> str:
    """Why JSON could not be decoded."""
    if isinstance(error, UnicodeError):
        return "it is not UTF-8 or UTF-16 text"
    return _TOO_DEEP if isinstance(error, RecursionError) else str(error)


def read(path: str) -> list[Document]:
    """The documents of a file, or of standard input for `-`. A list gives its items; empty documents are skipped.

    A list with no items stays, as a document whose kind ends in `List`, only if it is typed, such as `PodList`.
    """
    return parse(contents(path), path)


def files_in(path: str) -> list[str]:
    """The path itself, or the JSON and YAML files directly in a folder, as kubectl takes them."""
    if path == "-" or not os.path.isdir(folder := os.path.expanduser(path)):
        return [path]
    try:
        names = sorted(name for name in os.listdir(folder) if name.endswith((".json", ".yaml", ".yml")))
    except OSError as error:
        raise BadFile(path, (error.strerror or str(error)).lower()) from error
    if found := [os.path.join(path, name) for name in names if os.path.isfile(os.path.join(folder, name))]:
        return found
    raise VcctlError(f"folder {path!r} contains no .yaml, .yml or .json file", hint="Its subfolders are not read.")


def contents(path: str, most: int = MOST_BYTES) -> bytes:
    """The text of a file, or of standard input for `-`, as UTF-8. `most` bounds it before and after decompression."""
    return as_utf8(joined(decompressed(stored(path, most), path), path, most), path)


def stored(path: str, most: int = MOST_BYTES) -> bytes:
    """Its bytes as they are."""
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else open(os.path.expanduser(path), "rb") as stream:
            if (size := os.fstat(stream.fileno()).st_size) > most:
                raise BadFile(path, too_large(most))
            return joined(iter(partial(stream.read, max(size, CHUNK)), b""), path, most)
    except OSError as error:
        raise BadFile(path, (error.strerror or str(error)).lower()) from error


def as_utf8(data: bytes, file: str) -> bytes:
    try:
        encoding = json.detect_encoding(data)
        return data if encoding == "utf-8" else data.decode(encoding).encode()
    except UnicodeError as error:
        raise BadFile(file, explain(error)) from error


def parse(data: bytes, file: str) -> list[Document]:
    """As `read`, from UTF-8 text."""
    try:
        if _JSON_START.match(data):
            try:
                return list(_from_json(data, file))
            except BadFile:
                if b"\n---" not in data:  # only YAML can separate documents so
                    raise
        return _from_yaml(data, file)
    except BadFile as error:
        error.hint = error.hint or slip(data)
        raise
    except (UnicodeError, RecursionError) as error:
        raise BadFile(file, explain(error)) from error


def slip(data: bytes) -> str:
    """A hint for text that cannot be read, if it shows a common slip that the parsers' own errors do not name."""
    return next((hint for pattern, hint in _SLIPS.items() if re.search(pattern, data[:CHUNK])), "")


def too_large(most: int) -> str:
    return "it is larger than the limit of " + (f"{most >> 30} GiB" if most >> 30 else f"{most >> 20} MiB")


def cut_short(file: str) -> BadFile:
    return BadFile(file, "it lacks apiVersion or kind", hint="Was it cut short? kubectl writes kind last.")


def joined(pieces: Iterable[bytes], file: str, most: int = MOST_BYTES) -> bytes:
    kept, total = [], 0
    for piece in pieces:
        if (total := total + len(piece)) > most:
            raise BadFile(file, too_large(most))
        kept.append(piece)
    return b"".join(kept)


def decompressed(data: bytes, file: str) -> Iterator[bytes]:
    """In pieces; just the data itself if it is not compressed."""
    module = next((name for start, name in _COMPRESSED.items() if data.startswith(start)), None)
    if not module:
        yield data
        return
    library, packed = importlib.import_module(module), io.BytesIO(data)
    try:
        with library.open(packed) as unpacked:
            while piece := unpacked.read(CHUNK):
                check_expansion(packed.tell(), unpacked.tell(), file)
                yield piece
    except (EOFError, OSError, zlib.error, getattr(library, "LZMAError", EOFError)) as error:
        raise BadFile(file, "its compressed data is cut short or damaged") from error


def check_expansion(packed: int, expanded: int, file: str) -> None:
    if expanded > max(FREE_GZIP_BYTES, MOST_GZIP_RATIO * packed):
        raise BadFile(file, f"it expands to more than the limit of {MOST_GZIP_RATIO} times its size")


def _from_yaml(data: bytes, file: str) -> list[Document]:
    from vcctl.objects import yamlstream  # late: importing yaml takes longer than reading a small dump

    try:
        parsed = yamlstream.documents(data, MOST_DEPTH)
        return [found for raw, line, lines in parsed for found in _unwrapped(raw, file, line, lines)]
    except yamlstream.Unreadable as error:
        raise BadFile(file, error.why, line=error.line, hint=error.hint) from error


def _from_json(data: bytes, file: str) -> Iterator[Document]:
    try:
        head = _HEAD.decode(data)
    except msgspec.DecodeError:
        pass  # several values, an array, or broken
    else:
        yield from _unwrapped(Raw(data), file, data, head=head)
        return
    try:
        values = msgspec.json.Decoder(Raw).decode_lines(data)
    except msgspec.DecodeError as error:
        if broken := re.fullmatch(r"JSON is malformed: (.*) \(byte (\d+)\)", str(error)):
            line = data.count(b"\n", 0, int(broken[2])) + 1
            raise BadFile(file, f"it is not valid JSON: {broken[1]}", line=line) from error
        raise BadFile(file, "it ends in the middle of its JSON", line=data.rstrip().count(b"\n") + 1) from error
    for value in values:
        is_array = memoryview(value)[0] == ord("[")
        for each in msgspec.json.decode(value, type=list[Raw]) if is_array else [value]:
            yield from _unwrapped(each, file, data)


def _unwrapped(
    raw: Raw, file: str, place: int | bytes, lines: Sequence[int] = (), head: _Head | None = None, depth: int = 0
) -> Iterator[Document]:
    """The document itself, or its items if it is a list. `lines` are those of the items, where known."""
    try:
        head = head or _HEAD.decode(raw)
    except msgspec.DecodeError as error:
        line = Document(raw, "", "", "", file, place).line
        raise BadFile(file, "it holds something other than a JSON or YAML mapping", line=line) from error
    if depth > 2:
        raise BadFile(file, "it has lists inside lists inside lists")
    if not head.is_list or (not head.items and head.kind != "List"):
        meta = head.metadata if isinstance(head.metadata, _Born) else _Born()
        born, version = _text(meta.creation_timestamp), _text(meta.resource_version)
        number = int(version) if version.isdecimal() and len(version) < 40 else 0
        yield Document(raw, _text(head.api_version), _text(head.kind), born, file, place, _text(meta.namespace), number)
        return
    for number, item in enumerate(head.items if isinstance(head.items, list) else ()):
        for found in _unwrapped(item, file, lines[number] if number < len(lines) else place, depth=depth + 1):
            if not found.kind and head.kind != "List":  # the API server leaves these off a typed list's items
                found.api_version, found.kind = _text(head.api_version), head.kind.removesuffix("List")
            yield found


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""


def _is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MOST_DEPTH):
        inside = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        if not (level := [inner for values in inside for inner in values if isinstance(inner, dict | list)]):
            return False
    return True

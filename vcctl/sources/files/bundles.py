"""What one `--from` names: a file, or a bundle of them, which is a folder, an archive or the matches of a glob.

A bundle holds logs and notes too, which are passed over. Archives are read in memory, and links in them are ignored.
"""

import glob
import io
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, NoReturn

from vcctl.errors import VcctlError
from vcctl.sources.files import archive, documents, moments, transcripts
from vcctl.sources.files.documents import CHUNK, BadFile, Document

MOST_NESTING = 3
"""Of archives in archives."""

_LOG = re.compile(r"(^|[._-])logs?([.-][0-9-]+)?(\.txt)?(\.gz)?$", re.IGNORECASE)
_DATA = re.compile(r"\.(json|ya?ml|tar|tgz|zip|gz|bz2|xz)$", re.IGNORECASE)
_OF_OBJECTS = re.compile(rb'(?m)^[ -]{0,2}apiVersion:|"apiVersion"\s*:')
_OF_KUBECTL = re.compile(rb'(?m)\A\W*(apiVersion|kind)\b|^items:|^ *"items":')
_GLANCE = 16 << 10
_BLOCK = 512


def read(paths: Sequence[str]) -> tuple[list[Document], bool]:
    """Its documents, and whether it is a bundle. Of several copies of an object, the one that counts comes last."""
    reader, matched = _Reader(), _matches(paths[0]) if len(paths) == 1 else paths
    if not matched:
        raise VcctlError(f"no file matches {paths[0]!r}")
    reader.is_bundle = len(matched) > 1
    found = [document for path in matched for document in reader.path(path)]
    return _reconciled(found) if reader.is_bundle else found, reader.is_bundle


def covers(path: str, file: str) -> bool:
    """Whether reading the path may read that file, which exists."""
    above = Path(file).resolve()
    found = filter(os.path.exists, map(os.path.expanduser, _matches(path)))
    return any(each.samefile(given) for given in found for each in (above, *above.parents))


def _matches(path: str) -> Sequence[str]:
    """A pattern in quotes, or from a shell that expands none, is expanded here."""
    if os.path.lexists(pattern := os.path.expanduser(path)) or not re.search("[*?[]", pattern):
        return [path]
    return sorted(glob.glob(pattern, recursive=True))


def _reconciled(found: list[Document]) -> list[Document]:
    """The order of a bundle's files means nothing. A manifest beside a dump is not one of the cluster's objects."""
    if len(saved := sorted({document.file for document in found if archive.is_archive(document)})) > 1:
        raise VcctlError(f"{saved[0]!r} and {saved[1]!r} are both snapshots", hint="Give --from one of them.")
    moments.check(found)
    dumped = {document.kind for document in found if document.created}
    kept = (document for document in found if document.created or document.kind not in dumped)
    return sorted(kept, key=lambda document: document.version)


class _Reader:
    """The limits on size hold for all its files together."""

    def __init__(self) -> None:
        self.is_bundle = False
        self._on_disk = self._expanded = self._kept = 0

    def path(self, path: str) -> Iterator[Document]:
        if path != "-" and os.path.isdir(folder := os.path.expanduser(path)):
            self.is_bundle = True
            for parent, folders, names in os.walk(folder, onerror=_refuse):
                folders[:] = sorted(name for name in folders if not _is_hidden(name))
                files = (os.path.join(parent, name) for name in sorted(names) if not _is_hidden(name))
                yield from chain.from_iterable(map(self.path, filter(os.path.isfile, files)))
        elif not self.is_bundle or not os.path.isfile(path) or self._is_worth_reading(path):
            self._on_disk += len(data := documents.stored(path))
            yield from self._file(path, [data], 0)

    def _is_worth_reading(self, path: str) -> bool:
        try:
            with open(path, "rb") as stream:
                return not _LOG.search(os.path.basename(path)) and _may_hold_objects(path, stream.read(_GLANCE))
        except OSError as error:
            _refuse(error)

    def _file(self, name: str, stored: Iterable[bytes], depth: int) -> Iterator[Document]:
        data = documents.joined(stored, name, documents.MOST_BYTES)
        first = next(pieces := documents.decompressed(data, name), b"")
        whole = chain([first], pieces) if first is data else self._metered(chain([first], pieces), name)
        is_tar, is_zip = first[257:262] == b"ustar", first.startswith((b"PK\x03\x04", b"PK\x05\x06"))
        if is_tar or is_zip:
            if depth == MOST_NESTING:
                raise BadFile(name, f"its archives are nested more than {MOST_NESTING} deep")
            self.is_bundle = True
            members = _of_tar(whole, name) if is_tar else _of_zip(documents.joined(whole, name), name)
            for inner, content in members:
                if not any(map(_is_hidden, inner.split("/"))) and not _LOG.search(inner.rpartition("/")[2]):
                    yield from self._member(
                        f"{name}/{inner}", self._metered(content, name) if is_zip else content, depth
                    )
        elif not self.is_bundle:
            yield from transcripts.parse(documents.as_utf8(documents.joined(whole, name), name), name)
        elif _may_hold_objects(re.sub(r"\.(gz|bz2|xz)$", "", name), first):
            yield from self._objects(name, documents.as_utf8(documents.joined(whole, name), name))

    def _member(self, name: str, content: Iterator[bytes], depth: int) -> Iterator[Document]:
        if _may_hold_objects(name, first := next(content, b"")):
            yield from self._file(name, chain([first], content), depth + 1)

    def _objects(self, name: str, text: bytes) -> Iterator[Document]:
        """A file that has objects and is broken is an error, as an answer without them could be wrong."""
        if not _OF_OBJECTS.search(text):
            return
        self._kept += len(text)
        if self._kept > documents.MOST_BYTES:
            raise BadFile(name, f"with the files before it, {documents.too_large(documents.MOST_BYTES)}")
        try:
            found = transcripts.parse(text, name)
        except BadFile as error:
            if not _DATA.search(name) and not _OF_KUBECTL.search(text):
                return  # notes that quote a manifest
            error.hint = error.hint or "If it is not needed, give --from the other files."
            raise
        for document in found:
            if document.api_version and not document.kind and "items" in document.manifest():
                raise documents.cut_short(name)
            if document.created and not (document.api_version and document.kind):
                raise BadFile(name, "this document lacks apiVersion or kind", line=document.line)
        yield from (document for document in found if document.api_version and document.kind)

    def _metered(self, pieces: Iterable[bytes], name: str) -> Iterator[bytes]:
        for piece in pieces:
            self._expanded += len(piece)
            documents.check_expansion(self._on_disk, self._expanded, name)
            yield piece


def _is_hidden(name: str) -> bool:
    return (name.startswith(".") and name not in (".", "..")) or name == "__MACOSX"


def _may_hold_objects(name: str, start: bytes) -> bool:
    """Zero bytes are dropped for UTF-16's sake."""
    text = start[:_GLANCE].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
    return bool(_DATA.search(name) or _OF_OBJECTS.search(text))


def _refuse(error: OSError) -> NoReturn:
    raise BadFile(str(error.filename), (error.strerror or str(error)).lower()) from error


class _Stream(io.RawIOBase):
    """Pieces as a file, which remembers how far anything but padding went."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._piece = pieces, io.BytesIO()
        self.length = self.filled = 0

    def read(self, size: int = -1) -> bytes:
        while not (data := self._piece.read(size)):
            if (piece := next(self._pieces, None)) is None:
                return b""
            self._piece = io.BytesIO(piece)
        if used := len(data.rstrip(b"\0")):
            self.filled = self.length + used
        self.length += len(data)
        return data


def _of_tar(pieces: Iterator[bytes], name: str) -> Iterator[tuple[str, Iterator[bytes]]]:
    import tarfile

    stream, errors = _Stream(pieces), (tarfile.TarError, ValueError, RecursionError)
    try:
        with tarfile.open(fileobj=stream, mode="r|") as tar:
            for member in tar:
                if member.isfile() and not member.issparse():
                    yield member.name, _content(partial(tar.extractfile, member), errors, name)  # type: ignore[arg-type]
            while stream.read(CHUNK):
                pass
            # tarfile takes a damaged or missing header for the end.
            if not stream.filled <= tar.offset <= stream.length - _BLOCK:
                raise _damaged(name)
    except errors as error:
        raise _damaged(name) from error


def _of_zip(data: bytes, name: str) -> Iterator[tuple[str, Iterator[bytes]]]:
    import zipfile

    errors = zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, OverflowError
    try:
        opened = zipfile.ZipFile(io.BytesIO(data))
    except errors as error:
        raise _damaged(name) from error
    for member in opened.infolist():
        if member.flag_bits & 1:
            raise BadFile(name, "it is encrypted", hint="Unpack it, and give --from the folder.")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # zipfile sets the others no bound
            raise BadFile(name, "it is not compressed with deflate", hint="Unpack it, and give --from the folder.")
        if not member.filename.endswith("/"):
            yield member.filename.replace("\\", "/"), _content(partial(opened.open, member), errors, name)


def _content(
    opener: Callable[[], AbstractContextManager[IO[bytes]]], errors: tuple[type[Exception], ...], name: str
) -> Iterator[bytes]:
    try:
        with opener() as stream:
            yield from iter(partial(stream.read, CHUNK), b"")
    except errors as error:
        raise _damaged(name) from error


def _damaged(name: str) -> BadFile:
    return BadFile(name, "the archive is cut short or damaged")

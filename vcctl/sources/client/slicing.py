"""Decoding a long list while it arrives, so that its text is never held whole.

msgspec has no incremental decoder. So the text is cut where one item seems to end and the next to begin, and each slice
is closed as a list of its own. A cut anywhere else leaves a bracket or a quote open, and that slice does not decode.
"""

import re
from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

P = TypeVar("P")
SLICE_BYTES = 1 << 19
_OPENING = re.compile(rb'(\{[^[]{0,4096}"items":\[)(\{[^{}]{0,256}"metadata":\{)')
"""The list up to its first item, and how its items begin."""


class Slicer(Generic[P]):
    """Takes a reply as a file does. What it has not decoded into `decoded` is left as a list with the last items."""

    def __init__(self, decode: Callable[[bytes], P]) -> None:
        self._decode = decode
        self.clear()

    def clear(self) -> None:
        self.decoded: list[P] = []
        self.received, self._text, self._due = 0, bytearray(), SLICE_BYTES

    def write(self, piece: bytes) -> None:
        self.received += len(piece)
        self._text += piece
        if len(self._text) >= self._due:
            self._cut()
            self._due = max(SLICE_BYTES, 2 * len(self._text))  # so that failed tries add up to linear time

    def getvalue(self) -> bytes:
        return bytes(self._text)

    def _cut(self) -> None:
        if not (opening := _OPENING.match(self._text)) or (end := self._text.rfind(b"}," + opening[2])) < 0:
            return
        try:
            self.decoded.append(self._decode(b"".join((memoryview(self._text)[: end + 1], b"]}"))))
        except msgspec.DecodeError:
            return
        del self._text[opening.end(1) : end + 2]

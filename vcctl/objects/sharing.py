"""Keeping equal parts of objects once. A gang's pods differ in little but their names and nodes.

Objects are never changed once decoded, so no reader can tell that a part is shared.
"""

from functools import lru_cache
from typing import Any, Generic, TypeVar

import msgspec

V = TypeVar("V")
_MOST = 4096
_encode = msgspec.json.Encoder().encode
_tables: list[dict[bytes, Any]] = []


class Pool(Generic[V]):
    """For parts of one type. It forgets all when it is full, so parts that all differ cost no memory."""

    def __init__(self) -> None:
        self._kept: dict[bytes, V] = {}
        _tables.append(self._kept)

    def one(self, part: V) -> V:
        """An equal part that was seen before, else this one."""
        if len(self._kept) > _MOST:
            self._kept.clear()
        return self._kept.setdefault(_encode(part), part)


@lru_cache(maxsize=16384)
def word(text: str) -> str:
    """An equal string that was seen before, else this one. `sys.intern` never frees any in Python 3.12."""
    return text


def forget() -> None:
    """After a list, so that a program which runs for days keeps no parts of objects that are gone."""
    for table in _tables:
        table.clear()
    word.cache_clear()

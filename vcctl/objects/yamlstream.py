"""YAML as Kubernetes reads it, into JSON and back.

This builds on libyaml's events rather than on `yaml.load`, which crashes on deep nesting, leaves alias bombs for its
caller to walk into, drops a repeated key in silence, turns timestamps and `22:22` into other types than kubectl does,
and holds a whole dump as nodes. Here a list's items become JSON one at a time.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import msgspec
import yaml
from msgspec import Raw

FREE_ALIAS_BYTES, MOST_ALIAS_BYTES = 16 << 20, 128 << 20
MOST_ALIAS_RATIO = 10
"""Between those bounds, aliases may add this many times the text's size. The upper one is for gzipped text."""
MOST_SETTINGS_BYTES = 1 << 20
"""Of a file in a ConfigMap, and of what its aliases add. The API server stores no larger ConfigMap."""
MOST_SETTINGS_DEPTH = 32

_WORDS: dict[str, bool | None] = {
    spelling: value
    for words, value in (("y yes true on", True), ("n no false off", False), ("null ~", None))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(?:(0[0-7]{1,21})|0|[1-9][0-9]{0,19}|0x[0-9a-fA-F]{1,16}|0o[0-7]{1,22}|0b[01]{1,64})")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]{1,40}|[0-9]{1,40}(?:\.[0-9]{0,40})?)(?:[eE][-+]?[0-9]{1,2})?")
_NODE_BYTES = 8


class Unreadable(ValueError):
    def __init__(self, why: str, line: int | None, hint: str = "") -> None:
        super().__init__(f"line {line}: {why}" if line else why)
        self.why, self.line, self.hint = why, line, hint


def documents(data: bytes, most_depth: int, *, strict: bool = True) -> Iterator[tuple[Raw, int, list[int]]]:
    """Each document that is not empty: its JSON, its line, and the lines of its `items`.

    A repeated key is an error if `strict`; else the last counts. No error quotes a value, which may be a secret.
    """
    allowance = min(max(FREE_ALIAS_BYTES, MOST_ALIAS_RATIO * len(data)), MOST_ALIAS_BYTES)
    builder = _Builder(data, most_depth, allowance, strict=strict)
    with _explaining(data, most_depth):
        while not isinstance(event := builder.next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent):
                builder.item_lines = []
                if (value := builder.node(event, 1)) is not None:
                    if isinstance(value, list):
                        value = {"kind": "List", "items": value}
                    yield Raw(msgspec.json.encode(value)), _line(event), builder.item_lines


def settings(text: str) -> Any:
    """A file in a ConfigMap as go-yaml reads it: only the first document counts, and the last of a repeated key."""
    if len(data := text.encode(errors="replace")) > MOST_SETTINGS_BYTES:
        raise Unreadable(f"it is larger than the limit of {MOST_SETTINGS_BYTES >> 20} MiB", None)
    builder = _Builder(data, MOST_SETTINGS_DEPTH, MOST_SETTINGS_BYTES, strict=False)
    with _explaining(data, MOST_SETTINGS_DEPTH):
        while not isinstance(event := builder.next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent):
                return msgspec.json.decode(msgspec.json.encode(builder.node(event, 1)))  # so that aliases share nothing
    return None


def written(value: object) -> str:
    """Plain data as YAML that Go reads back unchanged."""
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


class _Dumper(yaml.SafeDumper):
    def quote_if_ambiguous(self, text: str) -> yaml.ScalarNode:
        """PyYAML leaves `y`, `1e3` and `089` bare, which Go reads as a boolean and numbers."""
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if plain(text) == text else "'")


_Dumper.add_representer(str, _Dumper.quote_if_ambiguous)


@contextmanager
def _explaining(data: bytes, most_depth: int) -> Iterator[None]:
    try:
        yield
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, and can meet its own limit before ours
            raise Unreadable(f"it is nested more than {most_depth} levels deep", line) from error
        raise Unreadable(f"it is not valid YAML: {error.problem}", line) from error
    except yaml.reader.ReaderError as error:
        raise Unreadable("it is not UTF-8 or UTF-16 text", data.count(b"\n", 0, error.position) + 1) from error


class _Builder:
    def __init__(self, data: bytes, most_depth: int, allowance: int, *, strict: bool) -> None:
        self.next: Any = yaml.CBaseLoader(data).get_event
        self.most_depth, self.strict = most_depth, strict
        self.allowance = self.whole_allowance = allowance
        self.anchors: dict[str, tuple[object, int, int]] = {}
        """The value, its size and its height."""
        self.size = self.deepest = 0
        self.item_lines: list[int] = []

    def node(self, event: Any, depth: int, *, items: bool = False) -> object:
        if type(event) is yaml.AliasEvent:
            return self._alias(event, depth)
        if event.anchor is None:
            return self._value(event, depth, items)
        size, deepest, self.deepest = self.size, self.deepest, depth - 1
        value = self._value(event, depth, items)
        self.anchors[event.anchor] = value, self.size - size, self.deepest - depth + 1
        self.deepest = max(deepest, self.deepest)
        return value

    def _value(self, event: Any, depth: int, items: bool) -> object:
        if type(event) is yaml.ScalarEvent:
            self.size += _NODE_BYTES + len(event.value)
            is_plain = event.implicit[0] or (event.tag or "").endswith((":int", ":float", ":bool", ":null"))
            return plain(event.value) if is_plain else event.value
        self.size += _NODE_BYTES
        self._reach(depth, event)
        if type(event) is yaml.MappingStartEvent:
            return self._mapping(depth)
        values = []
        while type(event := self.next()) is not yaml.SequenceEndEvent:
            value = self.node(event, depth + 1)
            if items:
                self.item_lines.append(_line(event))
            values.append(Raw(msgspec.json.encode(value)) if items else value)
        return values

    def _mapping(self, depth: int) -> dict[str, object]:
        pairs: dict[str, object] = {}
        merged: dict[str, object] = {}
        while type(event := self.next()) is not yaml.MappingEndEvent:
            if type(event) is yaml.ScalarEvent and event.anchor is None:
                key: Any = event.value
                self.size += len(key)
            elif not isinstance(key := self.node(event, depth + 1), str):
                raise Unreadable("a key is not text", _line(event), "Is this a template that was not rendered?")
            value = self.node(self.next(), depth + 1, items=depth == 1 and key == "items")
            if key == "<<":
                for other in value if isinstance(value, list) else [value]:
                    if not isinstance(other, dict):
                        raise Unreadable("<< can merge only mappings", _line(event))
                    merged.update((name, each) for name, each in other.items() if name not in merged)
            elif key in pairs and self.strict:
                hint = "Is a line with --- missing between two documents?" if depth == 1 else ""
                raise Unreadable(f"the key {key!r} appears twice", _line(event), hint)
            else:
                pairs[key] = value
        return merged | pairs if merged else pairs

    def _alias(self, event: Any, depth: int) -> object:
        if event.anchor not in self.anchors:
            hint = "Put a value that starts with * in quotes."
            raise Unreadable("an alias has no finished anchor before it", _line(event), hint)
        value, size, height = self.anchors[event.anchor]
        self._reach(depth + height - 1, event)
        self.size += size
        self.allowance -= size
        if self.allowance < 0:
            limit = f"{self.whole_allowance >> 20} MiB"
            raise Unreadable(f"its aliases expand to more than the limit of {limit}", _line(event))
        return value

    def _reach(self, depth: int, event: Any) -> None:
        if depth > self.deepest:
            self.deepest = depth
            if depth > self.most_depth:
                raise Unreadable(f"it is nested more than {self.most_depth} levels deep", _line(event))


@lru_cache(maxsize=4096)
def plain(text: str) -> object:
    """An unquoted scalar by the rules of go-yaml v2, which kubectl uses."""
    if text in _WORDS:
        return _WORDS[text]
    digits = text if text[0] == "_" else text.replace("_", "")
    if whole := _INTEGER.fullmatch(digits):
        return int(digits, 8 if whole[1] else 0)
    return float(digits) if _FLOAT.fullmatch(digits) else text


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1

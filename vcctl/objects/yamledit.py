"""Setting one value in a YAML file that a person wrote, and leaving every other character where it is.

The parser only says where things are. Whoever uses the result must parse it again: an anchor that is used elsewhere, or
a layout that nobody foresaw, can make an edit mean more than was intended.
"""

import json
import re
from collections.abc import Sequence
from typing import Any, Literal

import yaml
from msgspec import Struct

Path = Sequence[str | int]
_BOM = "\ufeff"
_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")


class _Node(Struct):
    kind: Literal["scalar", "mapping", "sequence"]
    start: int
    end: int
    """After its last character that is not white space or a comment."""
    value: str = ""
    style: str = ""
    """A scalar's quote or block indicator, or `flow` for a collection in brackets."""
    inside: int = 0
    """Where a collection's content begins."""
    children: list["_Node"] = []
    """A mapping's keys and values take turns."""


def with_value(text: str, path: Path, value: object) -> str:
    """What is missing on the path is added; an index one past a list's end adds an item. `text` must be valid YAML."""
    if text.startswith(_BOM):
        return _BOM + with_value(text[1:], path, value)
    file = _File(text)
    if (node := file.root()) is None:
        return file.add_lines(len(text.rstrip("\r\n")), 0, _block(_nested(path, value)))
    for depth, step in enumerate(path):
        if node.kind == "scalar":
            return file.replace(node, _nested(path[depth:], value))
        if (child := _child(node, step)) is None:
            return file.add(node, _nested(path[depth:], value))
        node = child
    return file.replace(node, value)


def _child(node: _Node, step: str | int) -> _Node | None:
    """Of a repeated key, the last counts."""
    if isinstance(step, int):
        return node.children[step] if step < len(node.children) else None
    pairs = zip(node.children[::2], node.children[1::2], strict=False)
    return {key.value: value for key, value in pairs}.get(step)


def _nested(path: Path, value: object) -> object:
    for step in reversed(path):
        value = [value] if isinstance(step, int) else {step: value}
    return value


def _block(value: object) -> list[str]:
    return yaml.safe_dump(value, sort_keys=False, width=1000).splitlines()


class _File:
    def __init__(self, text: str) -> None:
        self._text = text
        self._lines = [0, *(found.end() for found in _LINE_BREAK.finditer(text))]
        self._next: Any = yaml.CBaseLoader(text).get_event

    def root(self) -> _Node | None:
        """Of the first document; None if that is empty."""
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent):
                node = self._node(event)
                return node if node.kind != "scalar" or node.value else None
        return None

    def _at(self, mark: Any) -> int:
        """The parser counts a line more where the file has no final newline."""
        return int(self._lines[mark.line] + mark.column) if mark.line < len(self._lines) else len(self._text)

    def _node(self, event: Any) -> _Node:
        start, end = self._at(event.start_mark), self._at(event.end_mark)
        if not isinstance(event, yaml.CollectionStartEvent):
            end = start + len(self._text[start:end].rstrip())
            return _Node("scalar", start, end, getattr(event, "value", ""), getattr(event, "style", None) or "")
        children = []
        while not isinstance(inner := self._next(), yaml.CollectionEndEvent):
            children.append(self._node(inner))
        return _Node(
            "mapping" if isinstance(event, yaml.MappingStartEvent) else "sequence",
            start,
            self._at(inner.end_mark) if event.flow_style else children[-1].end,
            style="flow" if event.flow_style else "",
            inside=end,
            children=children,
        )

    def _spliced(self, start: int, end: int, new: str) -> str:
        return self._text[:start] + new + self._text[end:]

    def replace(self, node: _Node, value: object) -> str:
        """A string keeps the quotes, or the lack of them, that it had."""
        old, new = self._text[node.start : node.end], json.dumps(value)
        if isinstance(value, str) and re.fullmatch(r"[a-z]+(, [a-z]+)*", value):
            if node.style in ("|", ">") and (body := re.search(r"[\r\n]\s*", old)):
                return self._spliced(node.start + body.end(), node.end, value)
            if node.style == "'":
                new = f"'{value}'"
            elif not node.style and "," in old:  # so it is not within brackets, where a comma would end it
                new = value
        return self._spliced(node.start, node.end, new if old else f" {new}")

    def add(self, node: _Node, entry: object) -> str:
        """`entry` is a mapping or a list with one member."""
        if node.style == "flow":
            new = json.dumps(entry)[1:-1]
            if not node.children:
                return self._spliced(node.inside, node.inside, new)
            if node.inside == node.start:  # a single pair in a list needs no braces, as in [name: gang]
                return self._spliced(node.start, node.end, f"{{{self._text[node.start : node.end]}, {new}}}")
            after = node.children[-1].end
            return self._spliced(after, after, f", {new}")
        first = node.children[0]
        if node.kind == "mapping":
            return self.add_lines(node.children[1].end, self._column(first.start), _block(entry))
        dash = re.compile(r"^ *-", re.MULTILINE).search(self._text, node.start - self._column(node.start))
        return self.add_lines(node.end, len(dash[0]) - 1 if dash else 0, _block(entry))

    def _column(self, position: int) -> int:
        return position - max(start for start in self._lines if start <= position)

    def add_lines(self, after: int, indent: int, lines: Sequence[str]) -> str:
        """Below the line that holds the position `after`."""
        newline = "\r\n" if "\r\n" in self._text else "\n"
        end = found.start() if (found := _LINE_BREAK.search(self._text, after)) else len(self._text)
        added = "".join(newline + " " * indent + line for line in lines)
        return self._spliced(end, end, added if end else added.removeprefix(newline))

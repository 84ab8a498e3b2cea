"""A view in each output format."""

import io
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from itertools import groupby, islice
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from vcctl import sentences
from vcctl.sentences import Sentence
from vcctl.views.render import text
from vcctl.views.render.text import Line, Span
from vcctl.views.render.view import Column, View

R = TypeVar("R")
_GAP = 3
_MOST_TABULATED = 1000
"""Rows. A longer Markdown table is left unaligned, as tabulate would be most of the command's time."""


def table(
    rows: Sequence[R], columns: Sequence[Column[R]], *, wide: bool = False, indent: int = 0, width: int | None = None
) -> list[Line]:
    """Aligned columns with their styles, for a terminal or as part of a screen. They close up to fit in `width`."""
    shown = [column for column in columns if wide or not column.wide]
    padded = _padded(rows, shown, width and width - indent)
    spans: list[Iterable[Span]] = []
    for style, run in groupby(zip(shown, padded, strict=True), key=lambda pair: pair[0].style):
        joined = map("".join, zip(*(cells[1:] for _, cells in run), strict=True))  # each span costs a long list dearly
        spans.append(zip(joined, map(style, rows), strict=True) if style else joined)
    header = text.line(("".join(cells[0] for cells in padded), "bold"), indent=indent)
    return [header, *(Line(row, indent) for row in zip(*spans, strict=True))]


def plain_table(view: View[Any], *, wide: bool) -> str:
    columns = _padded(view.rows, [column for column in view.columns if wide or not column.wide])
    return "\n".join(map("".join, islice(zip(*columns, strict=True), 0 if view.headers else 1, None))) + "\n"


def _cells(rows: Sequence[R], column: Column[R]) -> list[str]:
    values = map(column.cell, rows)
    cells = [column.header, *[text.NONE if v is None else str(v) or text.NONE for v in values]]
    return cells if "".join(cells).isprintable() else list(map(text.safe, cells))


def _padded(rows: Sequence[R], columns: Sequence[Column[R]], room: int | None = None) -> list[list[str]]:
    result = [_cells(rows, column) for column in columns]
    widths = [max(map(len, cells)) for cells in result]
    fitting = (gap for gap in range(_GAP, 0, -1) if not room or sum(widths) + gap * (len(widths) - 1) <= room)
    gap = next(fitting, 2)
    for position, width in enumerate(widths[:-1]):
        result[position] = [cell.ljust(width + gap) for cell in result[position]]
    return result


def with_options(columns: Sequence[Column[R]], cluster_options: str) -> Sequence[Column[R]]:
    """The same columns, with the options that choose the cluster in each suggested command."""

    def cell(column: Column[R], row: R) -> object:
        value = column.cell(row)
        return sentences.render(value, cluster_options) if isinstance(value, Sentence) else value

    return [replace(column, cell=partial(cell, column)) for column in columns] if cluster_options else columns


def document(view: View[Any]) -> dict[str, object]:
    return {**view.data(), "warnings": list(view.warnings)}


def as_json(data: object, cluster_options: str = "", *, indent: int = 2) -> str:
    """JSON on several lines, or with `indent` 0 on one."""
    encoded = msgspec.json.encode(data, enc_hook=sentences.encoder(cluster_options))
    return inert_json(msgspec.json.format(encoded, indent=indent).decode()) + "\n"


def inert_json(encoded: str) -> str:
    """JSON escapes only C0 controls; a terminal also obeys C1 and direction marks."""
    if encoded.isascii():
        return encoded
    import json

    return re.sub(r"[^\n -~]", lambda c: c[0] if c[0].isprintable() else json.dumps(c[0])[1:-1], encoded)


def as_yaml(data: object, cluster_options: str = "") -> str:
    """Straight to libyaml's emitter: `yaml.dump` first builds a node for each value, which takes five times as long."""
    import yaml

    from vcctl.objects import yamlstream

    out = io.StringIO()
    dumper: Any = yaml.CSafeDumper(out, width=2**20)
    mapping = yaml.MappingStartEvent(None, None, True, flow_style=False), yaml.MappingEndEvent()
    sequence = yaml.SequenceStartEvent(None, None, True, flow_style=False), yaml.SequenceEndEvent()

    @lru_cache(maxsize=4096, typed=True)
    def scalar(value: object) -> yaml.ScalarEvent:
        node = dumper.represent_data(value)
        # kubectl reads `y` and `1e3` as a boolean and a number, though PyYAML takes them for text.
        is_plain = dumper.resolve(yaml.ScalarNode, node.value, (True, False)) == node.tag and (
            not isinstance(value, str) or yamlstream.plain(value) == value
        )
        return yaml.ScalarEvent(None, None, (is_plain, isinstance(value, str)), node.value)

    def emit(value: object) -> None:
        if isinstance(value, dict):
            dumper.emit(mapping[0])
            for key, inner in value.items():
                dumper.emit(scalar(key))
                emit(inner)
            dumper.emit(mapping[1])
        elif isinstance(value, list | tuple):
            dumper.emit(sequence[0])
            for inner in value:
                emit(inner)
            dumper.emit(sequence[1])
        else:
            dumper.emit(scalar(value))

    dumper.open()
    dumper.emit(yaml.DocumentStartEvent())
    emit(msgspec.to_builtins(data, enc_hook=sentences.encoder(cluster_options)))
    dumper.emit(yaml.DocumentEndEvent())
    dumper.close()
    return out.getvalue()


def as_names(view: View[Any]) -> str:
    return "".join(text.safe(view.name(row)) + "\n" for row in view.rows)


def as_csv(view: View[Any]) -> str:
    import csv

    def inert(value: object) -> object:
        if value is None or isinstance(value, int | float):
            return value
        cell = text.safe(str(value))
        return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    if view.headers:
        writer.writerow(column.header for column in view.columns)
    writer.writerows([inert(column.cell(row)) for column in view.columns] for row in view.rows)
    return out.getvalue()


def as_markdown(view: View[Any]) -> str:
    escapes = str.maketrans({c: f"\\{c}" for c in "\\`*_[]<>|&~"})
    columns = [[cell.translate(escapes) for cell in _cells(view.rows, column)] for column in view.columns]
    header, *body = zip(*columns, strict=True)
    if len(body) > _MOST_TABULATED:
        return "".join(f"| {' | '.join(cells)} |\n" for cells in (header, ["---"] * len(header), *body))
    from tabulate import tabulate

    return tabulate(body, header, "github", disable_numparse=True) + "\n"

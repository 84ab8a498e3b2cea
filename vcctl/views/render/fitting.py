"""Tables on a terminal that is too narrow for them. A pipe and `-o wide` always get every column."""

from collections.abc import Sequence
from typing import TypeVar

from vcctl.views.render import formats, text
from vcctl.views.render.text import Line
from vcctl.views.render.view import Column, Screen

R = TypeVar("R")
_LEAST_TELLING = (
    *("JobType", "Unknown", "Creation", "RetryCount", "Replicas"),
    *("Weight", "Parent", "Min", "Completed", "Succeeded", "Failed", "Kind"),
)


def table(rows: Sequence[R], columns: Sequence[Column[R]], screen: Screen, indent: int = 0) -> list[Line]:
    """With the gaps closed up as far as the screen needs."""
    width = screen.width if screen.is_terminal else None
    columns = formats.with_options(columns, screen.cluster_options)
    return formats.table(rows, columns, wide=screen.wide, indent=indent, width=width)


def fitted(rows: Sequence[R], columns: Sequence[Column[R]], screen: Screen, spare: Sequence[str]) -> list[Column[R]]:
    """The columns to show: those headed `spare` go, in that order, until the rest fit."""
    shown = [column for column in columns if screen.wide or not column.wide]
    if screen.wide or not screen.is_terminal:
        return shown
    kept = _without(spare, _widths(rows, shown), screen.width)
    return [column for column in shown if column.header in kept]


def listing(rows: Sequence[R], columns: Sequence[Column[R]], screen: Screen) -> list[Line]:
    """A list that scripts also read. It loses columns only if that keeps its rows from wrapping, and says which."""
    shown = [column for column in columns if not column.wide]
    if screen.wide or not screen.is_terminal or not any(column.header in _LEAST_TELLING for column in shown):
        return table(rows, columns, screen)
    widths = _widths(rows, shown)
    kept = _without(_LEAST_TELLING, widths, screen.width)
    if _span(widths, 1) <= screen.width or _span(kept, 1) > screen.width:
        return table(rows, columns, screen)
    note = f"Left out to fit: {', '.join(header for header in widths if header not in kept)} (see -o wide)"
    return [*table(rows, [column for column in shown if column.header in kept], screen), text.prose((note, "dim"))]


def _widths(rows: Sequence[R], columns: Sequence[Column[R]]) -> dict[str, int]:
    return {c.header: max(map(len, (c.header, *map(text.cell, map(c.cell, rows))))) for c in columns}


def _span(widths: dict[str, int], gap: int) -> int:
    return sum(widths.values()) + gap * (len(widths) - 1)


def _without(spare: Sequence[str], widths: dict[str, int], room: int) -> dict[str, int]:
    kept = dict(widths)
    for header in spare:
        if _span(kept, 2) > room:
            kept.pop(header, None)
    return kept

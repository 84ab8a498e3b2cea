"""What the GPU tables share: figures that may be unknown, and fitting a narrow terminal."""

from collections.abc import Sequence
from typing import TypeVar

from vcctl.objects import resources
from vcctl.objects.quantity import MEMORY, UNIT
from vcctl.views import formats, text
from vcctl.views.text import Line
from vcctl.views.view import Column, Screen

R = TypeVar("R")
UNKNOWN = "?"
"""Not `<none>`, which would read as no GPUs or no use."""


def known(value: object) -> object:
    return UNKNOWN if value is None else value


def amount(value: float | None, unit: str = "") -> str:
    return UNKNOWN if value is None else f"{value:.{0 if unit else 2}f}".removesuffix(".00") + unit


def size(memory: float | None) -> str:
    return UNKNOWN if memory is None else resources.figure(MEMORY, int(memory) * UNIT)


def fitted(rows: Sequence[R], columns: Sequence[Column[R]], screen: Screen, spare: Sequence[str]) -> list[Column[R]]:
    """The columns to show. On a narrow terminal those headed `spare` go, in that order, until the rest fit."""
    shown = [column for column in columns if screen.wide or not column.wide]
    if screen.is_terminal and not screen.wide:
        widths = {c.header: max(len(c.header), *(len(text.cell(c.cell(row))) for row in rows)) + 2 for c in shown}
        for header in spare:
            if sum(widths.values()) - 2 > screen.width:
                widths.pop(header, None)
        shown = [column for column in shown if column.header in widths]
    return shown


def table(rows: Sequence[R], columns: Sequence[Column[R]], screen: Screen) -> list[Line]:
    return formats.table(rows, columns, wide=True, width=screen.width if screen.is_terminal else None)

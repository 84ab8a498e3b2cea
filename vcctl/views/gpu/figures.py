"""Figures of the GPU tables, which may be unknown."""

from vcctl.objects import resources
from vcctl.objects.quantity import MEMORY, UNIT

UNKNOWN = "?"
"""Not `<none>`, which would read as no GPUs or no use."""


def known(value: object) -> object:
    return UNKNOWN if value is None else value


def amount(value: float | None, unit: str = "") -> str:
    return UNKNOWN if value is None else f"{value:.{0 if unit else 2}f}".removesuffix(".00") + unit


def size(memory: float | None) -> str:
    return UNKNOWN if memory is None else resources.figure(MEMORY, int(memory) * UNIT)

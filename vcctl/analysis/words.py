"""Small pieces of sentences."""

from collections.abc import Iterable


def count(number: float, noun: str, plural: str = "") -> str:
    return f"{number:.10g} {noun if number == 1 else plural or noun + 's'}"


def few(names: Iterable[str], most: int = 3, *, total: int = 0) -> str:
    """`a, b, c and 4 more`. Give `total` when `names` holds only the first."""
    listed = list(dict.fromkeys(names))
    more = max(total, len(listed)) - most
    *start, last = [*listed[:most], f"{more} more"] if more > 0 else listed or [""]
    return f"{', '.join(start)} and {last}" if start else last

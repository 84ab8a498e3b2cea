"""Small pieces of sentences."""

from collections.abc import Iterable

from vcctl import sentences
from vcctl.sentences import Text


def count(number: float, noun: str, plural: str = "") -> str:
    return f"{number:.10g} {noun if number == 1 else plural or noun + 's'}"


def few(names: Iterable[str], most: int = 3, *, total: int = 0) -> str:
    """`a, b, c and 4 more`. Give `total` when `names` holds only the first."""
    return sentences.render(several(names, most, total=total))


def several(names: Iterable[Text], most: int = 3, *, total: int = 0) -> Text:
    """The same for names that are values."""
    listed = list({sentences.render(name): name for name in names}.values())
    more = max(total, len(listed)) - most
    *start, last = [*listed[:most], f"{more} more"] if more > 0 else listed or [""]
    return sentences.join(", ", start) + " and " + last if start else last

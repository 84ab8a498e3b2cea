"""Lines of a screen, and the rule that text from a cluster stays text."""

from collections.abc import Iterable

from msgspec import Struct

from vcctl.sentences import Sentence, Text

NONE = "<none>"
Span = Text | tuple[Text, str]
"""Plain text, or text and a rich style. Text is never read as markup."""


class Line(Struct):
    spans: tuple[Span, ...]
    indent: int = 0
    hang: int | None = None
    """If set, the line is prose: a terminal wraps it, indenting the rest by this much more."""


def line(*spans: Span, indent: int = 0) -> Line:
    """A line that is never wrapped: a table row, or a command to paste."""
    return Line(spans, indent)


def prose(*spans: Span, indent: int = 0, hang: int = 0) -> Line:
    return Line(spans, indent, hang)


def safe(text: str) -> str:
    """With control characters spelt out, so that no escape sequence, newline or change of direction takes effect."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def fields(pairs: Iterable[tuple[str, object]], indent: int = 0) -> list[Line]:
    """Labels and values in two aligned columns."""
    pairs = list(pairs)
    width = max((len(label) for label, _ in pairs), default=0) + 3
    texts = ((label, value if isinstance(value, Sentence) else cell(value)) for label, value in pairs)
    return [prose((f"{label}:".ljust(width), "bold"), value, indent=indent, hang=width) for label, value in texts]


def cell(value: object) -> str:
    return NONE if value is None or value == "" else str(value)

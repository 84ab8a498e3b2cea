"""Sentences that keep names of work and suggested commands as values, until it is known who reads them and where.

Write one with `+`, as in `"To lift it: " + vcctl("release", label)`. A string is always plain text, so nothing that
a cluster says can pass for a value. An f-string would flatten the values, and mypy refuses that.
"""

import shlex
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple


class Command(NamedTuple):
    program: str
    arguments: str
    """Quoted for a shell."""


class Private(NamedTuple):
    text: "Text"
    namespace: str
    """The tenant who may read it; empty if none may."""
    public: str
    """What other tenants read in its place."""


class Sentence:
    __slots__ = ("parts",)

    def __init__(self, *parts: str | Command | Private) -> None:
        self.parts = parts

    def __add__(self, other: "Text") -> "Sentence":
        return Sentence(*self.parts, *_parts(other))

    def __radd__(self, other: str) -> "Sentence":
        return Sentence(*_parts(other), *self.parts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sentence) and self.parts == other.parts

    def __hash__(self) -> int:
        return hash(self.parts)

    def __str__(self) -> str:
        return render(self)


Text = str | Sentence


class MissingRight(str):
    """A warning that the user's rights hide something. Several of them are printed as one line."""

    kind: str
    namespace: str
    is_outcome: bool

    @classmethod
    def of(cls, text: str, kind: str = "", namespace: str = "", *, is_outcome: bool = False) -> "MissingRight":
        """`kind` is hidden, except in `namespace`. An outcome says what follows from that, and is always printed."""
        warning = cls(text)
        warning.kind, warning.namespace, warning.is_outcome = kind, namespace, is_outcome
        return warning


def vcctl(*words: str) -> Sentence:
    return Sentence(Command("vcctl", shlex.join(words)))


def kubectl(*words: str) -> Sentence:
    return Sentence(Command("kubectl", shlex.join(words)))


def private(text: Text, *, public: str, namespace: str = "") -> Sentence:
    return Sentence(Private(text, namespace, public))


def work(name: str, namespace: str, queue: str) -> Sentence:
    """A job, podgroup or pod, which other tenants know by its queue alone."""
    return private(name, namespace=namespace, public=f"work in queue {queue}" if queue else "other work")


def join(separator: str, texts: Iterable[Text]) -> Text:
    """Those that are not empty."""
    parts = [part for text in texts if text for part in (separator, *_parts(text))][1:]
    plain = [part for part in parts if isinstance(part, str)]
    return "".join(plain) if len(plain) == len(parts) else Sentence(*parts)


def lines(text: Text) -> list[Text]:
    found: list[Text] = [""]
    for part in _parts(text):
        first, *rest = part.split("\n") if isinstance(part, str) else [Sentence(part)]
        found[-1:] = found[-1] + first, *rest
    return list(filter(None, found))


def unstopped(text: Text) -> Text:
    """Without its full stop."""
    if isinstance(text, str):
        return text.rstrip(".")
    *start, last = text.parts
    return Sentence(*start, last.rstrip(".") if isinstance(last, str) else last)


def render(text: Text, cluster_options: str = "", *, tenant: str | None = None) -> str:
    """With the options that choose the cluster in each command. A `tenant` is the one namespace that may be named."""
    if isinstance(text, str):
        return str(text)
    return "".join(words for words, _ in pieces(text, cluster_options, tenant))


def pieces(text: Text, cluster_options: str, tenant: str | None = None) -> Iterator[tuple[str, bool]]:
    """The same bit by bit, each with whether it is a command."""
    for part in _parts(text):
        if isinstance(part, str):
            yield part, False
        elif isinstance(part, Command):
            yield " ".join(filter(None, (part.program, cluster_options, part.arguments))), True
        else:
            may_read = tenant is None or (tenant and tenant == part.namespace)
            yield from pieces(part.text if may_read else part.public, cluster_options, tenant)


def encoder(cluster_options: str = "") -> Callable[[object], str]:
    """For msgspec's `enc_hook`."""

    def encode(value: object) -> str:
        if not isinstance(value, Sentence | MissingRight):
            raise TypeError(f"cannot encode {type(value).__name__}")
        return render(value, cluster_options)

    return encode


def _parts(text: Text) -> tuple[str | Command | Private, ...]:
    return text.parts if isinstance(text, Sentence) else (text,) if text else ()

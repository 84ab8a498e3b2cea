"""How a running action talks to the user. The terminal implements it."""

from contextlib import AbstractContextManager, suppress
from typing import Protocol, TypeVar

R = TypeVar("R", contravariant=True)


class Console(Protocol):
    def note(self, sentence: str) -> None: ...

    def warn(self, sentence: str) -> None: ...

    def confirm(self, question: str, *, yes: bool) -> None:
        """Return only if the user agrees."""

    def progress(self, doing: str) -> AbstractContextManager[None]: ...


class Printer(Protocol[R]):
    """Prints an action's plans and results in the format that the user chose."""

    def show(self, result: R, /) -> None: ...

    def preview(self, plan: R, /) -> None:
        """Ahead of a question: for a person, and not on stdout."""


def try_note(console: Console, sentence: str) -> None:
    with suppress(OSError):  # a terminal that has hung up must not stop the undoing
        console.note(sentence)

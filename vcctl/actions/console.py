"""How a running action talks to the user. The terminal implements it."""

from contextlib import AbstractContextManager, suppress
from typing import Protocol


class Console(Protocol):
    def note(self, sentence: str) -> None: ...

    def warn(self, sentence: str) -> None: ...

    def confirm(self, question: str, *, yes: bool) -> None:
        """Return only if the user agrees."""

    def progress(self, doing: str) -> AbstractContextManager[None]: ...


def try_note(console: Console, sentence: str) -> None:
    with suppress(OSError):  # a terminal that has hung up must not stop the undoing
        console.note(sentence)

"""How a running action talks to the user. The terminal implements it."""

from contextlib import AbstractContextManager, suppress
from typing import Protocol

from vcctl.sentences import Text


class Console(Protocol):
    def note(self, sentence: Text) -> None: ...

    def warn(self, sentence: Text) -> None: ...

    def confirm(self, question: str, *, yes: bool) -> None:
        """Return only if the user agrees."""

    def progress(self, doing: str) -> AbstractContextManager[None]: ...


def try_note(console: Console, sentence: Text) -> None:
    with suppress(OSError):  # a terminal that has hung up must not stop the undoing
        console.note(sentence)

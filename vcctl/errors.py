"""Errors as the user meets them: one sentence, what to try, and an exit code."""

from collections.abc import Iterable

from vcctl import sentences
from vcctl.sentences import Text


class VcctlError(Exception):
    """The command failed."""

    exit_code = 1

    def __init__(self, message: Text, *, hint: Text = "") -> None:
        super().__init__(message)
        self.sentence, self.hint = message, hint
        self.message = sentences.render(message)
        """As plain text. A refused plan may suggest a command, so what prints any error takes `sentence`."""


class UsageError(VcctlError):
    """The command line is wrong or incomplete."""

    exit_code = 2


class Refused(VcctlError):
    """The answer is no: no plan exists, a safeguard objects, or the job can never start."""

    exit_code = 3


class Incomplete(VcctlError):
    """An action was only partly carried out."""

    exit_code = 4


class NotFound(VcctlError):
    """Nothing has the name that the user gave."""

    def __init__(self, noun: str, name: str, *, where: str, known: Iterable[str] = ()) -> None:
        near = nearest(name, known)
        super().__init__(f"{where} has no {noun} named {name!r}", hint=f"Did you mean {near!r}?" if near else "")
        self.noun, self.name = noun, name


def nearest(word: str, known: Iterable[str], *, likeness: float = 0.6) -> str | None:
    """The known word that `word` is most likely a misspelling of."""
    import difflib  # late: a command that succeeds rarely needs it

    return next(iter(difflib.get_close_matches(word, sorted(set(known)), n=1, cutoff=likeness)), None)

"""The user's terminal, or the pipes that stand in for it. Results go to stdout; everything else to stderr."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import accumulate
from typing import Any, TextIO, cast

from msgspec.structs import replace

from vcctl import sentences
from vcctl.errors import Refused, UsageError
from vcctl.sentences import Text
from vcctl.views.render import fitting, formats, text
from vcctl.views.render.text import Line
from vcctl.views.render.view import Screen, View

_COLOURS = {"red": 196, "green": 28, "yellow": 136, "cyan": 31, "magenta": 133}
"""Of the 256, with a contrast of 3 or more on white and on black. A terminal's own yellow or cyan fades on white."""


class Terminal:
    _shows_progress = False

    def __init__(
        self, format: str = "table", cluster_options: str = "", fold: Callable[[Sequence[Text]], list[Text]] = list
    ) -> None:
        """`fold` gives the warnings to print for those that a result has."""
        self.format, self.cluster_options, self.fold = format, cluster_options, fold

    @property
    def is_structured(self) -> bool:
        """Whether stdout is for a program, and so must hold one document and nothing else."""
        return self.format not in ("table", "wide")

    def screen(self, stream: TextIO) -> Screen:
        return Screen(self.format == "wide", stream.isatty(), shutil.get_terminal_size().columns, self.cluster_options)

    def with_options(self, view: View[Any]) -> View[Any]:
        return replace(view, columns=formats.with_options(view.columns, self.cluster_options))

    def show(self, view: View[Any]) -> None:
        """Print a result in the chosen format."""
        view = replace(view, warnings=self.fold(view.warnings))
        match self.format:
            case "json":
                sys.stdout.write(formats.as_json(formats.document(view), self.cluster_options))
            case "yaml":
                sys.stdout.write(formats.as_yaml(formats.document(view), self.cluster_options))
            case "name":
                sys.stdout.write(formats.as_names(view))
            case "csv":
                sys.stdout.write(formats.as_csv(self.with_options(view)))
            case "markdown":
                sys.stdout.write(formats.as_markdown(self.with_options(view)))
            case _:
                self.draw(view, sys.stdout)
        if self.format not in ("json", "yaml"):
            for warning in view.warnings:
                self.warn(warning)

    def draw(self, view: View[Any], stream: TextIO) -> None:
        """Print a result for people, whatever the chosen format."""
        screen = self.screen(stream)
        if view.screen:
            self.write(view.screen(screen), stream)
        elif not view.rows:
            self.note(view.empty)
        elif screen.is_terminal:
            self.write(fitting.listing(view.rows, view.columns, screen)[0 if view.headers else 1 :], stream)
        else:
            stream.write(formats.plain_table(self.with_options(view), wide=screen.wide))
        stream.flush()

    def write(self, lines: Iterable[Line], stream: TextIO) -> None:
        stream.write("".join(f"{row}\n" for row in render(lines, self.screen(stream))))
        stream.flush()

    def say(self, sentence: Text) -> None:
        """A result that is one line."""
        self.write([text.line(sentence)], sys.stdout)

    def note(self, sentence: Text) -> None:
        self._wipe_progress()
        self.write([text.prose(sentence)], sys.stderr)

    def warn(self, sentence: Text) -> None:
        self.write([text.prose(("warning: ", "yellow"), sentence, hang=2)], sys.stderr)

    def confirm(self, question: str, *, yes: bool) -> None:
        """Return only if the user agrees. The question should name the context."""
        if yes:
            return
        if not sys.stdin.isatty():
            raise UsageError("there is no terminal to ask for confirmation on", hint="Add --yes, or --dry-run to look.")
        print(f"{text.safe(question)} [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise Refused("cancelled; nothing was changed")

    @contextmanager
    def progress(self, doing: str) -> Iterator[None]:
        """A line on a terminal that says what is taking time, and is wiped afterwards."""
        shown = self._shows_progress = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        if shown:
            # Only the cursor's row is wiped, so the line must not wrap.
            print(f"{text.safe(doing)}..."[: self.screen(sys.stderr).width - 1], end="", file=sys.stderr, flush=True)
        try:
            yield
        finally:
            self._wipe_progress()

    def _wipe_progress(self) -> None:
        if self._shows_progress:
            self._shows_progress = False
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def render(lines: Iterable[Line], screen: Screen) -> Iterator[str]:
    """Rows of text: wrapped and coloured for a terminal, plain for a pipe."""
    coloured = screen.is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    for line in lines:
        styled = [span if isinstance(span, tuple) else (span, "") for span in line.spans]
        spans = [(text.safe(sentences.render(words, screen.cluster_options)), style) for words, style in styled]
        rows = [spans]
        if screen.is_terminal and line.hang is not None:
            glued = "".join(_glued(words, screen.cluster_options) for words, _ in styled)
            rows = _wrapped(spans, glued, screen.width - line.indent, line.hang)
        for row in rows:
            painted = [words.join(_escapes(style)) if coloured and style and words else words for words, style in row]
            yield (" " * line.indent + "".join(painted)).rstrip()


@cache
def _escapes(style: str) -> list[str]:
    """What goes before and after text in that style."""
    from rich.color import ColorSystem
    from rich.style import Style

    legible = " ".join(f"color({_COLOURS[word]})" if word in _COLOURS else word for word in style.split())
    return Style.parse(legible).render("\0", color_system=ColorSystem.EIGHT_BIT).split("\0")


def _wrapped(spans: list[tuple[str, str]], glued: str, width: int, hang: int) -> list[list[tuple[str, str]]]:
    if glued.isascii() and len(glued) <= width:
        return [spans]
    from rich.text import Text as RichText

    # rich cuts a word that is wider than a row, so it is only asked how many words go on each. It needs no console.
    rows = RichText(glued[hang:]).wrap(cast(Any, None), max(width - hang, 20), overflow="crop")
    starts = [hang + word.start() for word in re.finditer(r"\S+", glued[hang:])]
    breaks = [starts[count] for count in accumulate(len(row.plain.split()) for row in rows[:-1])]
    whole = RichText.assemble(*((words, style or "none") for words, style in spans))
    wrapped: list[list[tuple[str, str]]] = []
    for row in whole.divide(breaks):
        row.rstrip()
        indent = " " * hang if wrapped else ""
        wrapped.append([(indent, ""), *((row.plain[start:end], str(style)) for start, end, style in row.spans)])
    return wrapped


def _glued(sentence: Text, cluster_options: str) -> str:
    """With each command as one word of the same length. A line break in it would be copied, and run half of it."""
    pieces = sentences.pieces(sentence, cluster_options)
    return "".join("x" * len(text.safe(words)) if is_command else text.safe(words) for words, is_command in pieces)

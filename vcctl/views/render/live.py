"""Output that goes on: a table redrawn in place, the rows that changed, or a log."""

import os
import sys
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from vcctl import sentences
from vcctl.errors import UsageError
from vcctl.objects import clock
from vcctl.views.render import fitting, formats, text
from vcctl.views.render.terminal import Terminal, render
from vcctl.views.render.text import Line
from vcctl.views.render.view import View


def is_screen(terminal: Terminal) -> bool:
    return sys.stdout.isatty() and not terminal.is_structured and os.environ.get("TERM") != "dumb"


class Display:
    """A view on a terminal, cut to its size. It leaves the terminal's modes alone, so nothing needs restoring."""

    def __init__(self, terminal: Terminal) -> None:
        from rich.console import Console  # late: a watch in a pipe needs neither
        from rich.live import Live

        self._terminal = terminal
        console = Console(force_terminal=True, force_interactive=True, color_system="256")
        self._live = Live(console=console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False)
        self._view: View[Any] | None = None
        self._shown: object = None
        self._changed = ""

    def update(self, view: View[Any] | None, stale: str | None) -> None:
        size = os.get_terminal_size(sys.stdout.fileno())
        if view is None and (stale, size) == self._shown:
            return
        if view:
            self._view, self._changed = view, time.strftime("%H:%M:%S")
        assert self._view
        screen, height = self._terminal.screen(sys.stdout), (size.lines or 24) - 1
        status: text.Span = (f"Out of date: {stale}", "bold red") if stale else ("Watching; Ctrl-C stops.", "dim")
        folded = self._terminal.fold(self._view.warnings)
        warnings = [text.prose(("warning: ", "yellow"), each, hang=2) for each in folded[:3]]
        foot = list(render([*warnings, text.prose((f"{self._changed}  ", "dim"), status, hang=2)], screen))
        foot = foot[-max(height - 2, 1) :]
        room = max(height - len(foot), 1)
        rows = list(islice(render(self._lines(self._view), screen), room + 1))
        if len(rows) > room:
            rows[room - 1 :] = ["... more than this terminal has room for"]
        self._draw([*rows, *foot], (size.columns or screen.width, height + 1))
        self._shown = stale, size

    def _draw(self, rows: list[str], size: tuple[int, int]) -> None:
        from rich.text import Text

        console = self._live.console
        if not self._live.is_started:
            self._live.start()
            console.show_cursor()
        elif size != console.size:
            console.clear()  # the terminal may have folded the old rows
        console.size = size
        frame = Text("\n", no_wrap=True, overflow="crop").join(map(Text.from_ansi, [*rows, ""]))
        self._live.update(frame, refresh=True)

    def _lines(self, view: View[Any]) -> Iterable[Line]:
        screen = self._terminal.screen(sys.stdout)
        if view.screen:
            return view.screen(screen)
        if not view.rows:
            return [text.line(view.empty)]
        return fitting.listing(view.rows[:1000], view.columns, screen)[0 if view.headers else 1 :]


class Warnings:
    """Warnings on stderr, each once for as long as it holds."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal, self._warned, self._stale = terminal, set[sentences.Text](), False

    def warn(self, warnings: Sequence[sentences.Text]) -> None:
        warnings = self._terminal.fold(warnings)
        for warning in warnings:
            if warning not in self._warned:
                self._terminal.warn(warning)
        self._warned = set(warnings)

    def mark(self, stale: str | None) -> None:
        if stale and not self._stale:
            self._terminal.warn(f"The view is out of date: {stale}")
        elif self._stale and not stale:
            self._terminal.note("The view is current again.")
        self._stale = bool(stale)


class Rows:
    """A list in a pipe: all of it, then each row that changes. JSON and YAML repeat the whole document."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal, self._asides = terminal, Warnings(terminal)
        self._known: dict[object, tuple[object, str]] | None = None

    def update(self, view: View[Any] | None, stale: str | None) -> None:
        self._asides.mark(stale)
        if not view:
            return
        form = self._terminal.format
        head, lines = self._text(self._terminal.with_options(view))
        columns = [c for c in view.columns if c.header != "Age" and (form != "table" or not c.wide)]
        place = next((column.cell for column in view.columns if column.header == "Namespace"), lambda _: "")
        rows: dict[object, tuple[object, str]] = {
            (place(row), view.name(row)): ([column.cell(row) for column in columns], line)
            for row, line in zip(view.rows, lines, strict=True)
        }
        known = self._known or {}
        new = [line for key, (cells, line) in rows.items() if key not in known or known[key][0] != cells]
        gone = [line for key, (_, line) in known.items() if key not in rows]
        if form in ("json", "yaml"):
            if new or gone or self._known is None:
                _write_document(
                    self._terminal, formats.document(view) | {"warnings": self._terminal.fold(view.warnings)}
                )
        else:
            new += (f"{line}   (deleted)" for line in gone if form in ("table", "wide"))
            sys.stdout.write("".join(f"{line}\n" for line in [*(head if self._known is None else ()), *new]))
            self._asides.warn(view.warnings)
        sys.stdout.flush()
        self._known = rows

    def _text(self, view: View[Any]) -> tuple[list[str], list[str]]:
        """The heading, and one line for each row."""
        form = self._terminal.format
        if form in ("table", "wide"):
            whole = formats.plain_table(view, wide=form == "wide")
        else:
            whole = {"csv": formats.as_csv, "markdown": formats.as_markdown}.get(form, formats.as_names)(view)
        lines = whole.split("\n")[:-1] if view.rows or view.headers else []
        return lines[: len(lines) - len(view.rows)], lines[len(lines) - len(view.rows) :]


class Log(Warnings):
    """A line, or a JSON line, for each thing that happens. Safe to share among threads."""

    def __init__(self, terminal: Terminal) -> None:
        if terminal.format not in ("table", "wide", "json", "yaml"):
            raise UsageError(f"this --watch prints lines, JSON or YAML, not -o {terminal.format}")
        super().__init__(terminal)
        self._lock = threading.Lock()

    def write(self, now: float, data: Mapping[str, object], *spans: text.Span) -> None:
        with self._lock:
            if self._terminal.is_structured:
                _write_document(self._terminal, {"time": clock.stamp(now), **data})
                sys.stdout.flush()
            else:
                self._terminal.write([text.line((clock.stamp(now), "dim"), "  ", *spans)], sys.stdout)


def _write_document(terminal: Terminal, data: object) -> None:
    if terminal.format == "json":
        sys.stdout.write(formats.as_json(data, terminal.cluster_options, indent=0))
    else:
        sys.stdout.write(f"---\n{formats.as_yaml(data, terminal.cluster_options)}")

"""What recover did or could do, as a report and as lines of a log."""

import sys
from collections.abc import Iterator, Sequence
from itertools import groupby

from vcctl.actions.recovery.records import Entry, Report
from vcctl.analysis.recovery.waits import Turn
from vcctl.sentences import Text
from vcctl.views import diagnosis, waits
from vcctl.views.render import cells
from vcctl.views.render.live import Log
from vcctl.views.render.terminal import Terminal
from vcctl.views.render.text import Line, prose
from vcctl.views.render.view import Column, Screen, View

_STYLES = {"done": "green", "would": "cyan", "could": "cyan", "skipped": "dim", "incomplete": "red", "failed": "red"}
_PHRASES = {"would": "would {}", "could": "could {}", "skipped": "will not {}"}


def view(report: Report) -> View[Entry]:
    rows, now = sorted(report.entries, key=_work), report.now
    columns: list[Column[Entry]] = [
        Column("Namespace", lambda entry: entry.finding.namespace),
        Column("Target", lambda entry: entry.finding.target),
        Column("Pending", lambda entry: cells.age(entry.finding.since, now) if entry.finding.since else None),
        Column("Verdict", _verdict),
        Column("Cause", _cause),
        Column("Action", lambda entry: entry.action),
        Column("Outcome", lambda entry: entry.outcome),
        Column("Detail", lambda entry: entry.detail),
    ]

    def screen(_: Screen) -> Iterator[Line]:
        for (namespace, target), group in groupby(rows, _work):
            own = list(group)
            lead = max(own, key=lambda entry: bool(entry.finding.causes))
            verdict, cause = _verdict(lead), _cause(lead)
            state = f"{verdict} {cells.age(lead.finding.since, now)}" if verdict else ""
            style = diagnosis.STYLES.get(verdict or "", "")
            yield prose((target, "bold"), f" ({namespace})  ", (state, style), f"  {cause or ''}", hang=4)
            for entry in own:
                if entry.outcome:
                    yield prose((f"{_phrase(entry)}:", _STYLES[entry.outcome]), " " + entry.detail, indent=2, hang=2)

    return View(
        rows=rows,
        columns=columns,
        name=lambda entry: entry.finding.target,
        data=lambda: {"items": [item(entry, now) for entry in rows]},
        warnings=report.warnings,
        screen=screen if rows else None,
        empty=report.empty,
    )


def item(entry: Entry, now: float) -> dict[str, object]:
    return {
        **diagnosis.subject(entry.finding, now),
        "verdict": _verdict(entry),
        "cause": _cause(entry),
        "action": entry.action,
        "outcome": entry.outcome,
        "detail": entry.detail or None,
    }


class TerminalOutput:
    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal

    def show(self, report: Report) -> None:
        self._terminal.show(view(report))

    def preview(self, plan: Report) -> None:
        self._terminal.draw(view(plan), sys.stderr)


class WatchLog:
    def __init__(self, terminal: Terminal) -> None:
        self._log = Log(terminal)

    def state(self, stale: str | None, warnings: Sequence[Text]) -> None:
        self._log.mark(stale)
        self._log.warn(warnings)

    def turn(self, turn: Turn, now: float) -> None:
        waits.write(self._log, turn, now)

    def entry(self, entry: Entry, now: float) -> None:
        finding, style = entry.finding, _STYLES[entry.outcome or "skipped"]
        spans = f"{entry.action:<9}", (finding.target, "bold"), f" ({finding.namespace})  ", (f"{entry.outcome}", style)
        self._log.write(now, {"event": "action", **item(entry, now)}, *spans, ": " + entry.detail)


def _phrase(entry: Entry) -> str:
    return _PHRASES.get(entry.outcome or "", f"{{}} {entry.outcome}").format(entry.action)


def _work(entry: Entry) -> tuple[str, str]:
    return entry.finding.namespace, entry.finding.target


def _verdict(entry: Entry) -> str | None:
    """Work that does not wait, such as a job to be grown back, has none."""
    return entry.finding.verdict if entry.finding.since else None


def _cause(entry: Entry) -> str | None:
    return entry.finding.main_cause.code if entry.finding.main_cause else None

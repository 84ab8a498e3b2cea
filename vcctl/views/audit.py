"""The mistakes that `diagnose cluster` finds."""

from collections.abc import Iterator
from operator import attrgetter

from vcctl.analysis.audit import Audit
from vcctl.analysis.checks.problem import Problem
from vcctl.views.render.text import Line, line, prose
from vcctl.views.render.view import Column, Screen, View

STYLES = {"error": "red", "warning": "yellow"}
_FEW_COMMANDS = 3


def view(audit: Audit) -> View[Problem]:
    def screen(where: Screen) -> Iterator[Line]:
        for problem in audit.items:
            yield headline(problem)
            yield prose(problem.remedy, indent=2)
            shown = problem.commands[: None if where.wide else _FEW_COMMANDS]
            yield from (line((command, "cyan"), indent=2) for command in shown)
            if more := len(problem.commands) - len(shown):
                yield line((f"and {more} more; -o wide shows all", "dim"), indent=2)
        if not audit.items:
            yield line("No mistakes found in what could be read." if audit.warnings else "No mistakes found.")

    return View(
        rows=audit.items,
        columns=[Column(name.title(), attrgetter(name)) for name in ("severity", "code", "message", "remedy")],
        name=attrgetter("code"),
        data=lambda: {"items": audit.items},
        warnings=audit.warnings,
        screen=screen,
    )


def headline(problem: Problem, indent: int = 0) -> Line:
    return prose((problem.code, f"bold {STYLES[problem.severity]}"), "  ", problem.message, indent=indent, hang=2)

"""What a change that was not made would do."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any, TypeVar

from msgspec.structs import asdict, replace

from vcctl.analysis import words
from vcctl.analysis.holds import reservations
from vcctl.analysis.queues.report import Report
from vcctl.analysis.what_if.comparison import Comparison, Shares
from vcctl.analysis.what_if.effects import Effect
from vcctl.objects import quantity, resources
from vcctl.objects.quantity import Amounts
from vcctl.objects.volcano.scheduling import ROOT
from vcctl.views import audit
from vcctl.views.render import fitting, text
from vcctl.views.render.text import Line
from vcctl.views.render.view import Column, Screen, View

R = TypeVar("R")

_HEADINGS = {
    "starts": ("Would start:", "bold green"),
    "stalls": ("Would stall:", "bold red"),
    "may-be-evicted": ("May be evicted:", "bold red"),
    "reclaimable": ("Would become reclaimable:", "bold yellow"),
    "unknown": ("May be affected:", "bold magenta"),
}
_FEW = 12


def view(result: Comparison) -> View[Effect]:
    def screen(where: Screen) -> Iterator[Line]:
        yield text.line(("If this changed (nothing is written):", "bold"))
        yield from _some([text.prose(change, indent=2, hang=2) for change in result.changes], where)
        yield text.line()
        yield from _screen(result, where)

    return View(
        rows=result.effects or (),
        columns=[Column(name.title(), attrgetter(name)) for name in Effect.__struct_fields__],
        name=attrgetter("target"),
        data=lambda: {"changes": result.changes, **_data(result)},
        warnings=result.warnings,
        screen=screen,
    )


def below(shown: View[R], result: Comparison) -> View[R]:
    """The view of a dry run, with the comparison added."""

    def screen(where: Screen) -> Iterator[Line]:
        yield from shown.screen(where) if shown.screen else ()
        yield from _screen(result, where)

    warnings = [*shown.warnings, *result.warnings]
    return replace(shown, data=lambda: shown.data() | _data(result), warnings=warnings, screen=screen)


def _data(result: Comparison) -> dict[str, object]:
    return {
        "effects": result.effects,
        "queues": [{"name": q.name, "before": _share(q.before), "after": _share(q.after)} for q in result.queues],
        "problems": [asdict(each) | {"new": result.is_new(each)} for each in result.problems],
    }


def _share(report: Report | None) -> dict[str, Any] | None:
    def numbers(amounts: Amounts | None) -> dict[str, float] | None:
        return None if amounts is None else {resource: quantity.number(n) for resource, n in amounts.items()}

    return {"allocated": numbers(report.allocated), "deserved": numbers(report.deserved)} if report else None


def _screen(result: Comparison, screen: Screen) -> Iterator[Line]:
    if result.effects is None:
        yield text.prose("What that would do to the gangs is not known.")
        return
    if not result.effects:
        yield text.prose("No gang would start, stall, be evicted or become reclaimable.")
    evicted = {(each.namespace, each.target) for each in result.effects if each.effect == "may-be-evicted"}
    for kind, heading in _HEADINGS.items():
        listed = [each for each in result.effects if each.effect == kind]
        if kind == "reclaimable":
            listed = [each for each in listed if (each.namespace, each.target) not in evicted]
        if listed:
            yield text.line(heading)
            yield from _some([_effect(each) for each in listed], screen)
    yield from _shares(result.queues, screen)
    yield from _problems(result)


def _effect(each: Effect) -> Line:
    where = f" ({each.namespace}, new)  " if each.before == "new" else f" ({each.namespace})  "
    where += f"queue {each.queue}  " if each.queue else ""
    return text.prose((each.target, "bold"), where, each.reason, indent=2, hang=2)


def _some(rows: Sequence[Line], screen: Screen) -> Iterator[Line]:
    yield from rows if screen.wide else rows[:_FEW]
    if not screen.wide and len(rows) > _FEW:
        yield text.line((f"and {len(rows) - _FEW} more; -o wide lists them all", "dim"), indent=2)


def _shares(queues: Sequence[Shares], screen: Screen) -> Iterator[Line]:
    """For the most important resource; under `-o wide` for each."""
    every = {r for each in queues for side in (each.before, each.after) if side for r in side.allocated}
    used = {r for q in queues for side in (q.before, q.after) if side for r, n in side.allocated.items() if n}
    ranked = sorted(every, key=lambda r: (resources.importance(r)[0], r not in used, r != "nvidia.com/gpu", r))
    changed = [r for r in ranked if any(_has_changed(each, r) for each in queues)]
    for resource in ranked if screen.wide else (changed or ranked)[:1]:
        rows = [q for q in queues if q.name != ROOT and (screen.wide or _is_of_interest(q, resource))]
        rows.sort(key=lambda each: not _has_changed(each, resource))
        if rows:
            table = fitting.table(rows, _columns(resource), screen)
            yield from (text.line(), table[0])
            yield from _some(table[1:], screen)


def _columns(resource: str) -> list[Column[Shares]]:
    def cell(queue: Shares, field: str) -> str:
        before, after = _figures(queue, field, resource)
        return before if before == after else f"{before} -> {after}"

    return [
        Column(f"Queue ({'GPUs' if resource == 'nvidia.com/gpu' else resource})", attrgetter("name")),
        Column("Deserved", lambda queue: cell(queue, "deserved")),
        Column("Allocated", lambda queue: cell(queue, "allocated")),
    ]


def _figures(queue: Shares, field: str, resource: str) -> tuple[str, str]:
    def figure(report: Report | None) -> str:
        amounts = getattr(report, field, None)
        return text.NONE if amounts is None else resources.figure(resource, amounts.get(resource, 0))

    return figure(queue.before), figure(queue.after)


def _has_changed(queue: Shares, resource: str) -> bool:
    return any(len(set(_figures(queue, field, resource))) > 1 for field in ("deserved", "allocated"))


def _is_of_interest(queue: Shares, resource: str) -> bool:
    figures = {each for field in ("deserved", "allocated") for each in _figures(queue, field, resource)}
    return _has_changed(queue, resource) or not figures <= {"0", text.NONE}


def _problems(result: Comparison) -> Iterator[Line]:
    new = [each for each in result.problems if result.is_new(each)]
    if new or result.old_problems:
        yield text.line()
    if new:
        yield text.line(("New mistakes in the set-up:", "bold"))
    for problem in new:
        yield audit.headline(problem, 2)
        yield text.prose(problem.remedy, indent=4)
    if solved := [each.code for each in result.solved]:
        yield text.prose(("Mistakes that it corrects: ", "bold"), f"{words.few(solved, _FEW)}.", hang=2)
    old = (each.code for each in result.problems if not result.is_new(each))
    if staying := [code for code in old if code not in reservations.NO_MISTAKES]:
        yield text.prose(("Mistakes that stay: ", "bold"), f"{words.few(staying, _FEW)}.", hang=2)

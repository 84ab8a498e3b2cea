"""Who holds the most GPUs, and who used them over a period."""

import math
from collections.abc import Iterator

from vcctl.analysis.usage.report import Lost, Report, Tally, largest_first
from vcctl.analysis.words import count
from vcctl.objects import clock
from vcctl.objects.stored.series import EVICTION, FAILURE, Past
from vcctl.views.gpu.figures import UNKNOWN, known
from vcctl.views.render import fitting, text
from vcctl.views.render.text import Line
from vcctl.views.render.view import Column, Screen, View


def view(report: Report, *, is_of_period: bool) -> View[Tally]:
    """`is_of_period` says what was asked for, whether or not the period could be read."""
    rows, grouping = report.rows, report.grouping
    names: list[Column[Tally]] = [Column(grouping.key or grouping.by.title(), lambda row: row.key[-1])]
    if grouping.by == "job":
        names.insert(0, Column("Namespace", lambda row: row.key[0], wide=report.namespace is not None))
    columns = [
        *names,
        *_amounts(report, of_models=grouping.by == "model"),
        *(_delays() if report.past and grouping.by != "model" else ()),
    ]
    if grouping.by != "model":
        columns.append(Column("Models", _models, wide=True))

    def data() -> dict[str, object]:
        return {
            "by": f"label:{grouping.key}" if grouping.key else grouping.by,
            "items": [_named(report, row) | _data(report, row, is_of_period) for row in rows],
            "total": _data(report, report.total, is_of_period),
            "period": report.past and _period(report.past),
        }

    where = f" in namespace {report.namespace}; -A looks in all" if report.namespace else ""
    return View(
        rows=rows,
        columns=columns,
        name=lambda row: row.key[-1] if grouping.by == "job" else f"{grouping.key or grouping.by}/{row.key[-1]}",
        data=data,
        warnings=list(dict.fromkeys(report.warnings)),
        screen=(lambda screen: _screen(report, rows, columns, screen)) if rows or report.past else None,
        empty=f"Nothing holds or waits for GPUs{where}.",
    )


def _number(value: float | None, digits: int = 3) -> float | None:
    if value is None:
        return None
    return int(rounded) if (rounded := round(float(value), digits)).is_integer() else rounded


def _hours(value: float | None) -> object:
    return known(_number(value, 0 if (value or 0) >= 100 else 1))


def _cell(row: Tally, which: str, figure: object) -> object:
    """`8+` is at least 8."""
    return figure if which not in row.at_least else f"{figure}+" if figure else UNKNOWN


def _amounts(report: Report, *, of_models: bool) -> list[Column[Tally]]:
    over = report.past is not None
    present: list[Column[Tally]] = [
        Column("GPUs", lambda row: _cell(row, "gpus", _number(row.gpus, 2)), wide=over),
        *(() if over else [Column[Tally]("GPUHours", lambda row: _cell(row, "hours", _hours(row.running_gpu_hours)))]),
        Column("Idle", lambda row: known(_number(_idle(row), 2)), wide=over),
        Column("Waiting", lambda row: _cell(row, "waiting", _number(row.waiting_gpus, 2)), wide=over),
    ]
    past: list[Column[Tally]] = [
        Column("GPUHours", lambda row: _hours(row.gpu_hours)),
        Column("IdleHours", lambda row: _hours(row.idle_gpu_hours if row.gpu_hours else 0)),
        Column("WaitingGPUHours", lambda row: _hours(row.waiting_gpu_hours), wide=not of_models),
    ]
    return [*(past if over else ()), *(present if report.has_present else ())]


def _delays() -> list[Column[Tally]]:
    return [
        Column("Waits", lambda row: len(row.waits)),
        Column("Median", lambda row: _span(row.median_wait)),
        Column("Worst", lambda row: _span(row.worst_wait)),
        Column("Evicted", lambda row: _lost(row.lost[EVICTION])),
        Column("Failed", lambda row: _lost(row.lost[FAILURE])),
        Column("Cause", lambda row: next((cause for cause, _ in row.waited.most_common(1)), None), wide=True),
    ]


def _idle(row: Tally) -> float | None:
    return None if "hours" in row.at_least else row.idle_gpus if row.gpus else 0


def _span(seconds: float | None) -> str | None:
    return None if seconds is None else clock.age(seconds)


def _lost(lost: Lost) -> object:
    if not lost.unpriced:
        return _hours(lost.gpu_hours)
    return UNKNOWN if lost.unpriced == lost.times else f">{_hours(lost.gpu_hours)}"


def _models(row: Tally) -> str:
    return ",".join(each.key[0] for each in largest_first(row.models.values()) if each.gpus or each.gpu_hours)


def _named(report: Report, row: Tally) -> dict[str, object]:
    return {"name": row.key[-1] or None} | ({"namespace": row.key[0]} if report.grouping.by == "job" else {})


def _figures(report: Report, row: Tally, is_of_period: bool) -> dict[str, object]:
    present = {
        "gpus": None if "gpus" in row.at_least else row.gpus,
        "gpuHours": None if "hours" in row.at_least else row.running_gpu_hours,
        "idleGpus": _idle(row),
        "waitingGpus": None if "waiting" in row.at_least else row.waiting_gpus,
    }
    past = {"gpuHours": row.gpu_hours, "idleGpuHours": row.idle_gpu_hours, "waitingGpuHours": row.waiting_gpu_hours}
    found: dict[str, object] = {key: _number(value) if report.has_present else None for key, value in present.items()}
    return found | {key: _number(value) if report.past else None for key, value in past.items() if is_of_period}


def _data(report: Report, row: Tally, is_of_period: bool) -> dict[str, object]:
    found = _figures(report, row, is_of_period)
    if report.past and (row is report.total or report.grouping.by != "model"):
        found["waits"] = {
            "count": len(row.waits),
            "medianSeconds": _number(row.median_wait, 0),
            "worstSeconds": _number(row.worst_wait, 0),
            "byCause": [{"cause": code, "hours": _number(time / 3600)} for code, time in row.waited.most_common()],
        }
        found["losses"] = {
            reason: {"count": lost.times, "gpuHours": _number(lost.gpu_hours), "costUnknown": lost.unpriced}
            for reason, lost in row.lost.items()
        }
    models = largest_first(row.models.values())
    return found | {"models": [{"name": each.key[0], **_figures(report, each, is_of_period)} for each in models]}


def _period(past: Past) -> dict[str, object]:
    times = {"start": clock.stamp(past.start), "end": clock.stamp(past.end)}
    return {**times, "coveredSeconds": round(past.covered), "coverage": _number(past.covered / (past.end - past.start))}


def _screen(report: Report, rows: list[Tally], columns: list[Column[Tally]], screen: Screen) -> Iterator[Line]:
    past, total = report.past, report.total

    def is_shown(row: Tally) -> bool:
        """Only a wide table of a period has the columns of the present."""
        has_past = row.gpu_hours or row.waiting_gpu_hours or row.waits or any(each.times for each in row.lost.values())
        return bool(has_past or screen.wide or not past)

    if past:
        length = past.end - past.start
        percent = math.floor(100 * past.covered / length + 1e-6) or "under 1"
        rest = "" if percent == 100 else f" ({clock.age(past.covered)}); the rest is not counted"
        yield text.prose((f"The last {clock.age(length)}", "bold"), f"  {percent}% of it has data{rest}")
        yield text.line()
    if not (rows := list(filter(is_shown, rows))):
        yield text.prose(
            "Nothing held or waited for GPUs" + (f" in namespace {report.namespace}." if report.namespace else ".")
        )
        return
    yield from fitting.table(rows, fitting.fitted(rows, columns, screen, ("Waits", "IdleHours")), screen)
    if past and report.grouping.by != "model":
        yield text.prose(("Median and Worst are of waits. Evicted and Failed are lost GPU-hours.", "dim"))
    if total.models and report.grouping.by != "model":
        yield text.line()
        of_model: list[Column[Tally]] = [Column("Model", lambda row: row.key[0]), *_amounts(report, of_models=True)]
        yield from fitting.table(largest_first(filter(is_shown, total.models.values())), of_model, screen)
    if total.waited:
        yield text.line()
        of_cause: list[Column[tuple[str, int]]] = [
            Column("Cause", lambda row: row[0]),
            Column("HoursWaited", lambda row: _hours(row[1] / 3600)),
        ]
        yield from fitting.table(total.waited.most_common(), of_cause, screen)
    yield text.line()
    yield text.prose(_summary(report))


def _summary(report: Report) -> str:
    total, where = report.total, f"In namespace {report.namespace}" if report.namespace else "In all"
    if not report.past:
        held, waiting = ("at least " * (which in total.at_least) for which in ("gpus", "waiting"))
        is_measured = total.idle_gpus is not None and "hours" not in total.at_least
        idle = f", {_number(total.idle_gpus, 2)} of them idle" * is_measured
        wanted = f"; jobs wait for {waiting}{_number(total.waiting_gpus, 2)}" * bool(total.waiting_gpus or not waiting)
        return f"{where}: {held}{count(round(total.gpus, 2), 'GPU')} allocated{idle}{wanted}."
    lost = " and ".join(f"{_lost(each)} to {count(each.times, reason)}" for reason, each in total.lost.items())
    unpriced = sum(each.unpriced for each in total.lost.values())
    unknown = f" The cost of {unpriced} of those is not known." if unpriced else ""
    return f"{where}: {_hours(total.gpu_hours)} GPU-hours used; lost {lost}.{unknown}"

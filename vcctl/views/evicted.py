"""Who evicted a job, what it cost, and whether it helped."""

from collections import Counter
from collections.abc import Iterator, Sequence

from vcctl import sentences
from vcctl.analysis.eviction import benefit
from vcctl.analysis.eviction.history import History, Loop
from vcctl.analysis.eviction.incidents import VOLCANO, Incident
from vcctl.analysis.words import count, few
from vcctl.objects import clock
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import holds
from vcctl.objects.stored.holds import Found
from vcctl.views.render import cells, fitting, text
from vcctl.views.render.text import Line
from vcctl.views.render.view import Column, Screen, View

Row = tuple[History, Incident]
_EXPIRY = "Events expire, by default after an hour, and a plain delete leaves none."


def of_job(snapshot: Snapshot, history: History, warnings: Sequence[str]) -> View[Incident]:
    job, key = history.work.job, (history.namespace, history.label)
    held = [hold for hold in holds.found(snapshot) if (hold.subject.namespace, hold.label) == key]

    def data() -> dict[str, object]:
        return {
            "target": history.label,
            "namespace": history.namespace,
            "items": [_data(each) for each in history.incidents],
            "loop": history.loop and loop_data(history.loop),
            "untracedPods": history.untraced,
            "evictionsOfNamesakes": history.of_namesakes,
            "phase": job.phase if job else None,
            "retryCount": job.status.retry_count if job else None,
            "restartsLeft": job.restarts_left if job else None,
            "holds": [hold.state for hold in held],
        }

    return View(
        rows=history.incidents,
        columns=[
            Column("Time", lambda each: each.time and clock.stamp(each.time)),
            Column("By", lambda each: each.by),
            Column("For", lambda each: _for(history, each)),
            Column("Pods", lambda each: len(each.pods)),
            Column("GPUHours", _hours),
            Column("Reason", lambda each: each.reason),
        ],
        name=lambda _: history.label,
        data=data,
        warnings=warnings,
        screen=lambda _: _screen(history, held, snapshot.now),
    )


def listing(histories: Sequence[History], now: float, warnings: Sequence[str], *, namespaces: bool) -> View[Row]:
    rows = sorted(((h, each) for h in histories for each in h.incidents), key=lambda row: -(row[1].time or 0.0))
    columns: list[Column[Row]] = [
        Column("Namespace", lambda row: row[0].namespace, wide=not namespaces),
        Column("Target", lambda row: row[0].label + " (gone)" * row[0].is_gone),
        Column("Age", lambda row: cells.age(row[1].time, now)),
        Column("By", lambda row: row[1].by.partition(",")[0]),
        Column("Pods", lambda row: len(row[1].pods) or "?"),
        Column("GPUHours", lambda row: "?" if row[1].gpu_hours is None else round(row[1].gpu_hours, 1)),
        Column("For", lambda row: _for(*row), wide=True),
        Column("Reason", lambda row: row[1].reason, wide=True),
    ]

    def data() -> dict[str, object]:
        return {
            "items": [{"target": h.label, "namespace": h.namespace, "gone": h.is_gone, **_data(e)} for h, e in rows],
            "loops": [loop_data(each.loop) for each in histories if each.loop],
        }

    def screen(screen: Screen) -> Iterator[Line]:
        yield from fitting.table(rows, fitting.fitted(rows, columns, screen, ("Pods", "GPUHours")), screen)
        for history in histories:
            said = Counter(remark.message for each in history.incidents for remark in each.remarks)
            lines = [_loop(history.loop, now)] if history.loop else []
            lines += (message + f" ({times} evictions)" * (times > 1) for message, times in said.items())
            if lines:
                yield from (text.line(), text.prose((f"{history.label} ({history.namespace})", "bold")))
                yield from (text.prose((each, "yellow"), indent=2) for each in lines)

    return View(
        rows=rows,
        columns=columns,
        name=lambda row: row[0].label,
        data=data,
        warnings=warnings,
        screen=screen if rows else None,
        empty=f"No eviction is on record. {_EXPIRY}",
    )


def loops(found: Sequence[Loop]) -> sentences.Text:
    """In one sentence, for `status`."""
    first, others = found[0], few(f"{each.target} ({each.namespace})" for each in found[1:])
    said = f"{first.target} ({first.namespace}): {first.summary}" + (f"; also {others}" if others else "")
    return f"{said}; see `" + sentences.vcctl("diagnose", "evicted", "-A") + "`"


def loop_data(loop: Loop) -> dict[str, object]:
    times = {"first": clock.stamp(loop.first), "last": clock.stamp(loop.last), "goesOn": loop.goes_on}
    return {"target": loop.target, "namespace": loop.namespace, "by": loop.by, "evictions": loop.times, **times}


def _loop(loop: Loop, now: float) -> str:
    return f"It {'is' if loop.goes_on else 'was'} in a loop: {loop.summary}, last {clock.age(now - loop.last)} ago."


def _hours(incident: Incident) -> float | None:
    return None if incident.gpu_hours is None else round(incident.gpu_hours, 3)


def _for(history: History, incident: Incident) -> str:
    if not incident.likely_for:
        return incident.beneficiary
    names = few(benefit.name(key, history.namespace) for key in incident.likely_for)
    return f"probably {'one of ' * (len(incident.likely_for) > 1)}{names}"


def _data(incident: Incident) -> dict[str, object]:
    said = {name: getattr(incident, name) or None for name in ("by", "through", "reason", "beneficiary", "consequence")}
    return {
        "time": incident.time and clock.stamp(incident.time),
        **said,
        "likelyFor": [{"target": target, "namespace": namespace} for namespace, target in incident.likely_for],
        "pods": sorted(incident.pods),
        "gpuHours": _hours(incident),
        "estimated": incident.estimated,
        "remarks": [{"code": remark.code, "message": remark.message} for remark in incident.remarks],
    }


def _screen(history: History, held: Sequence[Found], now: float) -> Iterator[Line]:
    found = count(len(history.incidents), "eviction") if history.incidents else "no eviction"
    yield text.prose((f"{history.label} ({history.namespace})", "bold"), f"  {found} on record")
    if history.loop:
        yield text.prose((_loop(history.loop, now), "yellow"), indent=2)
    for each in history.incidents:
        when = f"{clock.age(now - each.time)} ago" if each.time else "At an unknown time"
        yield text.line()
        yield text.prose(f"{when}, by ", (each.by, "bold"), each.through and f" with {each.through}", indent=2, hang=2)
        hours = f"{'about ' * each.estimated}{each.gpu_hours or 0:,.1f} GPU-hours"
        rows = {
            "for": _for(history, each) or ("not recorded" if each.by == VOLCANO else ""),
            "why": each.reason,
            "pods": ", ".join(sorted(each.pods)),
            "cost": "not recorded" if each.gpu_hours is None else hours,
            "then": each.consequence,
        }
        yield from (text.prose((f"{k:<6}", "dim"), value, indent=4, hang=6) for k, value in rows.items() if value)
        yield from (text.prose((remark.message, "yellow"), indent=4) for remark in each.remarks)
    yield text.line()
    yield from (text.prose(each, indent=2) for each in _closing(history, held))


def _closing(history: History, held: Sequence[Found]) -> Iterator[sentences.Text]:
    if not history.incidents:
        yield _EXPIRY
    if history.untraced:
        yield f"Volcano evicted {count(history.untraced, 'more pod')} of it, whose Events are gone."
    if history.of_namesakes:
        yield f"An older job of the same name had {count(history.of_namesakes, 'eviction')}, not counted here."
    if job := history.work.job:
        retries = f"has used {job.status.retry_count} of {count(job.spec.max_retry or 3, 'retry', 'retries')}"
        yield f"The job is {job.phase or 'new'} and {retries}."
    elif history.is_gone:
        yield "It no longer exists, or you may not see it."
    futile = (each for each in history.incidents if any(remark.code != "excessive" for remark in each.remarks))
    for namespace, target in next((each.likely_for[:1] for each in futile), ()):
        yield "Why that job waits: `" + sentences.vcctl("diagnose", "pending", target, "-n", namespace) + "`"
    for hold in held:
        release = sentences.vcctl("release", hold.label, "-n", history.namespace)
        yield f"It is still {hold.state}; `" + release + "` undoes that."

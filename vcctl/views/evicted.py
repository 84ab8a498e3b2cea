"""Who evicted a job, and what it cost."""

from collections.abc import Iterator

from vcctl import sentences
from vcctl.analysis.eviction.history import History, Incident
from vcctl.analysis.words import count
from vcctl.objects import clock
from vcctl.views.render import text
from vcctl.views.render.text import Line
from vcctl.views.render.view import Column, View


def view(history: History, now: float) -> View[Incident]:
    job = history.job

    def data() -> dict[str, object]:
        return {
            "target": history.label,
            "namespace": history.namespace,
            "items": [_data(each) for each in history.incidents],
            "phase": job.phase if job else None,
            "retryCount": job.status.retry_count if job else None,
            "restartsLeft": job.restarts_left if job else None,
            "holds": [hold.state for hold in history.holds],
        }

    return View(
        rows=history.incidents,
        columns=[
            Column("Time", lambda each: each.time and clock.stamp(each.time)),
            Column("By", lambda each: each.by),
            Column("For", lambda each: each.beneficiary),
            Column("Pods", lambda each: len(each.pods)),
            Column("GPUHours", _hours),
            Column("Reason", lambda each: each.reason),
        ],
        name=lambda _: history.label,
        data=data,
        warnings=history.warnings,
        screen=lambda _: _screen(history, now),
    )


def _hours(incident: Incident) -> float | None:
    return None if incident.gpu_hours is None else round(incident.gpu_hours, 3)


def _data(incident: Incident) -> dict[str, object]:
    said = {name: getattr(incident, name) or None for name in ("by", "through", "reason", "beneficiary", "consequence")}
    cost = {"gpuHours": _hours(incident), "estimated": incident.estimated}
    return {"time": incident.time and clock.stamp(incident.time), **said, "pods": sorted(incident.pods), **cost}


def _screen(history: History, now: float) -> Iterator[Line]:
    found = count(len(history.incidents), "eviction") if history.incidents else "no eviction"
    yield text.prose((f"{history.label} ({history.namespace})", "bold"), f"  {found} on record")
    for each in history.incidents:
        when = f"{clock.age(now - each.time)} ago" if each.time else "At an unknown time"
        yield text.line()
        yield text.prose(f"{when}, by ", (each.by, "bold"), each.through and f" with {each.through}", indent=2, hang=2)
        hours = f"{'about ' * each.estimated}{each.gpu_hours or 0:,.1f} GPU-hours"
        rows = {
            "for": each.beneficiary,
            "why": each.reason,
            "pods": ", ".join(sorted(each.pods)),
            "cost": "not recorded" if each.gpu_hours is None else hours,
            "then": each.consequence,
        }
        yield from (text.prose((f"{k:<6}", "dim"), value, indent=4, hang=6) for k, value in rows.items() if value)
    yield text.line()
    if not history.incidents:
        yield text.prose("Events expire, by default after an hour, and a plain delete leaves none.", indent=2)
    if job := history.job:
        retries = f"has used {job.status.retry_count} of {count(job.spec.max_retry or 3, 'retry', 'retries')}"
        yield text.prose(f"The job is {job.phase or 'new'} and {retries}.", indent=2)
    for hold in history.holds:
        release = sentences.vcctl("release", hold.label, "-n", history.namespace)
        yield text.prose(f"It is still {hold.state}; `" + release + "` undoes that.", indent=2)

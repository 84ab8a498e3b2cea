"""A diagnosis as a screen, a table and JSON."""

from collections.abc import Iterator, Sequence
from functools import partial
from operator import attrgetter

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.diagnosis import catalogue
from vcctl.analysis.diagnosis.findings import IGNORED, Cause, Diagnosis, Finding, Fix, Holder, Stage
from vcctl.analysis.holds import reservations
from vcctl.analysis.holds import status as hold_status
from vcctl.objects import clock, quantity, resources
from vcctl.objects.ownership import Target
from vcctl.objects.quantity import PODS
from vcctl.sentences import Text
from vcctl.views import expected_start
from vcctl.views.render import cells, fitting
from vcctl.views.render.text import Line, line, prose
from vcctl.views.render.view import Column, Screen, View

STYLES = {"starting": "green", "waiting": "yellow", "stuck": "red", "unknown": "magenta"}
_HOLDER_VERBS = {"queue-held-by-inqueue": "reserved", "cluster-overcommitted": "used or reserved"}
_FUNNEL: list[Column[Stage]] = [
    Column("Pod", lambda stage: stage.pod),
    Column("Nodes left after", lambda stage: stage.constraint),
    Column("Now", lambda stage: cells.UNKNOWN if stage.now is None else stage.now),
    Column("If empty", lambda stage: stage.if_empty),
]


def view(diagnosis: Diagnosis, *, in_full: bool, empty: str = "Nothing is pending.") -> View[Finding]:
    """`in_full` shows each finding with its arithmetic and fixes; otherwise there is a line for each, by cause."""
    now = diagnosis.now
    return View(
        rows=diagnosis.items,
        columns=columns(now),
        name=lambda finding: finding.target,
        data=lambda: {"items": [item(finding, now) for finding in diagnosis.items]},
        warnings=diagnosis.warnings,
        screen=partial(_details if in_full else _overview, diagnosis) if diagnosis.items else None,
        empty=empty,
    )


def state(target: Target) -> str:
    """What a target is when it is not pending, to end a sentence: `: its phase is Running`."""
    pods = target.pods if target.label.startswith("pod/") else ()
    jobs = [] if pods else [job.phase for job in target.jobs]
    phase = words.few(filter(None, jobs or [each.status.phase for each in pods or target.groups or target.pods]))
    return phase and f": its phase is {phase}"


def columns(now: float) -> list[Column[Finding]]:
    return [
        Column("Namespace", lambda f: f.namespace),
        Column("Target", lambda f: f.target),
        Column("Queue", lambda f: f.queue),
        Column("Verdict", lambda f: f.verdict, style=lambda f: STYLES[f.verdict]),
        Column("Pending", lambda f: cells.age(f.since, now)),
        Column("GPUs", lambda f: cells.gpus(f.needs) if f.group or f.job or f.pods else cells.UNKNOWN),
        Column("Cause", lambda f: f.main_cause and f.main_cause.code),
        Column("Starts in", expected_start.cell, wide=True),
        Column("Message", lambda f: f.main_cause and f.main_cause.message, wide=True),
    ]


def subject(finding: Finding, now: float) -> dict[str, object]:
    """The JSON fields that say what waits, and since when."""
    return {
        "target": finding.target,
        "namespace": finding.namespace,
        "podGroup": finding.group.name if finding.group else None,
        "queue": finding.queue,
        "pendingSeconds": cells.seconds(finding.since, now),
    }


def item(finding: Finding, now: float) -> dict[str, object]:
    return {
        **subject(finding, now),
        "verdict": finding.verdict,
        "causes": [_cause(cause) for cause in finding.causes],
        "noEviction": [{"code": cause.code, "message": cause.message} for cause in finding.no_eviction],
        "fixes": [_fix(fix) for fix in finding.fixes],
        "needs": quantity.numbers(finding.needs),
        "placeInQueue": finding.place and finding.place[0],
        "waitingInQueue": finding.place and finding.place[1],
        "evicts": finding.evicts,
        **expected_start.fields(finding),
        "schedulerMessage": finding.scheduler_message,
        "notes": finding.notes,
        "publishedAt": finding.published_at,
        "funnel": [
            {"pod": s.pod, "constraint": s.constraint, "now": s.now, "ifEmpty": s.if_empty} for s in finding.funnel
        ],
    }


def _cause(cause: Cause) -> dict[str, object]:
    return {
        "code": cause.code,
        "message": cause.message,
        "resource": cause.resource,
        "needed": None if cause.needed is None else quantity.number(cause.needed),
        "available": None if cause.available is None else quantity.number(cause.available),
        "holders": [holder_item(holder) for holder in cause.holders],
        "detail": cause.detail or None,
    }


def holder_item(holder: Holder) -> dict[str, object]:
    amount = quantity.number(holder.amount)
    found = {
        "target": holder.target,
        "namespace": holder.namespace or None,
        "amount": amount,
        "seconds": holder.seconds,
    }
    return {**found, "state": holder.state} if holder.state else {**found}


def _fix(fix: Fix) -> dict[str, object]:
    keys = ("summary", "verified", "commands", "changes", "delays", "outcome", "notes", "undo")
    return {
        **{key: getattr(fix, key) for key in keys},
        "plan": fix.plan or None,
        "preempts": fix.plan == "preempt",
        "needsAdministrator": fix.needs_administrator,
    }


def by_cause(findings: Sequence[Finding]) -> list[tuple[str, list[Finding]]]:
    """Grouped by first cause, the one that blocks most GPUs first. Gangs that have none come last."""
    groups: dict[str, list[Finding]] = {}
    for finding in sorted(findings, key=lambda f: (-resources.gpus(f.needs), f.since or 0)):
        groups.setdefault(finding.main_cause.code if finding.main_cause else finding.verdict, []).append(finding)
    return sorted(
        groups.items(), key=lambda g: (g[0] in STYLES, -sum(resources.gpus(f.needs) for f in g[1]), -len(g[1]))
    )


def weight(findings: Sequence[Finding]) -> str:
    """`3 gangs, 24 GPUs`."""
    gpus = sum(resources.gpus(finding.needs) for finding in findings)
    return words.count(len(findings), "gang") + (f", {resources.phrase('nvidia.com/gpu', gpus)}" if gpus else "")


def _overview(diagnosis: Diagnosis, screen: Screen) -> Iterator[Line]:
    groups = by_cause(diagnosis.items)
    shown = [column for column in columns(diagnosis.now) if column.header != "Cause"]
    ordered = [finding for _, findings in groups for finding in findings]
    header, *rest = fitting.table(ordered, shown, screen, indent=2)
    rows = iter(rest)
    yield header
    for code, findings in groups:
        yield line((code, "bold"), (f"  {weight(findings)}", "dim"))
        yield from (next(rows) for _ in findings)
    if screen.is_terminal:
        yield line()
        yield line(
            ("For details and fixes: ", "dim"),
            sentences.vcctl("diagnose", "pending", ordered[0].target, "-n", ordered[0].namespace),
        )


def _details(diagnosis: Diagnosis, screen: Screen) -> Iterator[Line]:
    for position, finding in enumerate(diagnosis.items):
        yield from [line()] * bool(position)
        yield from lines(finding, diagnosis.now, screen)


def lines(finding: Finding, now: float, screen: Screen, indent: int = 0) -> Iterator[Line]:
    """One finding in full."""
    facts = [f"queue {finding.queue}"] if finding.queue else []
    facts += [f"position {finding.place[0]} of {finding.place[1]}"] if finding.place and finding.place[1] > 1 else []
    waited = f"pending for {cells.age(finding.since, now)}" if finding.since and now > finding.since else ""
    verdict = (finding.verdict, f"bold {STYLES[finding.verdict]}")
    first, more = f"  {waited}" * bool(waited), "  ".join(filter(None, (*facts, _size(finding))))
    place = f" ({finding.namespace})  "
    if more and not (
        screen.is_terminal and indent + len(f"{finding.target}{place}{finding.verdict}{first}  {more}") > screen.width
    ):
        first, more = f"{first}  {more}", ""
    yield prose((finding.target, "bold"), place, verdict, first, indent=indent, hang=2)
    yield from [prose(more, indent=indent + 2)] * bool(more)
    yield line()
    main = finding.main_cause
    for cause in sorted(finding.causes, key=lambda each: each is not main and each.subject != IGNORED):
        yield prose((cause.code, "bold"), "  ", cause.message, indent=indent + 2, hang=2)
        yield from [prose(cause.detail, indent=indent + 4)] * bool(cause.detail)
        if held := _held(cause):
            yield prose((held, "dim"), indent=indent + 4)
    for cause in finding.no_eviction:
        yield prose((f"{cause.code}  " + cause.message, "dim"), indent=indent + 2, hang=2)
    if finding.funnel:
        yield line()
        yield from fitting.table(finding.funnel, _FUNNEL, screen, indent + 2)
    yield from [line()] * bool(finding.causes)
    yield prose(_outlook(finding), indent=indent + 2)
    if finding.fixes:
        yield prose(_lead_in(finding), indent=indent + 2)
    for number, fix in enumerate(finding.fixes, 1):
        mark = " (not verified)" * (not _is_checked(fix) and any(map(_is_checked, finding.fixes)))
        if fix.needs_administrator:
            mark += " (for an administrator)"
        yield prose((f"{number}. {fix.summary}", "bold"), mark, indent=indent + 2, hang=3)
        delays = "This delays " + words.several(fix.delays) + "." if fix.delays and not fix.plan else ""
        if notes := sentences.join(" ", [delays, *fix.notes]):
            yield prose(notes, indent=indent + 5)
        yield from (line((command, "cyan"), indent=indent + 5) for command in fix.commands)
        if fix.undo:
            yield line(("To undo it:", "dim"), indent=indent + 5)
        yield from (line((command, "dim"), indent=indent + 5) for command in fix.undo)


def _size(finding: Finding) -> str:
    def main(request: quantity.Amounts) -> str:
        resource = min(request, key=resources.importance)
        return "no requests" if resource == PODS else resources.phrase(resource, request[resource])

    if claims := [claim.name for pod in finding.pods[:1] for claim in pod.spec.resource_claims]:
        return f"{words.count(sum(count for count, _ in finding.shapes), 'pod')} x claim {words.few(claims)}"
    counts: dict[str, int] = {}
    for count, request in finding.shapes:
        counts[main(request)] = counts.get(main(request), 0) + count
    sizes = [f"{words.count(count, 'pod')} x {size}" for size, count in counts.items()]
    return " + ".join([*sizes[:3], "..."][: len(sizes)]) or (main(finding.needs) if finding.needs else "")


def holdings(resource: str, holders: Sequence[Holder], *, more: bool) -> str:
    """`job/a (8 GPUs, 6h) and job/b (4 GPUs, 2h)`; with `more`, there are others."""
    facts = ((resources.phrase(resource, h.amount), clock.age(h.seconds), h.state) for h in holders)
    named = [f"{h.target} ({', '.join(filter(None, each))})" for h, each in zip(holders, facts, strict=True)]
    return words.few([*named, "others"] if more else named, len(named) + 1)


def _held(cause: Cause) -> str:
    first = [holder for holder in cause.holders if holder.amount and holder.is_work][:3]
    verb = _HOLDER_VERBS.get(cause.code, "used")
    return f"{verb} by {holdings(cause.resource or PODS, first, more=len(cause.holders) > 3)}" if first else ""


def _outlook(finding: Finding) -> Text:
    notes = " " + sentences.join(" ", finding.notes) if finding.notes else ""
    said = f"The scheduler says: {finding.scheduler_message}" if finding.scheduler_message else ""
    cause = finding.main_cause
    match finding.verdict:
        case "starting":
            evicts = " For that, " + words.several(finding.evicts) + " may be evicted." if finding.evicts else ""
            placed = "With nothing changed, the scheduler's next cycles place it." + evicts + notes
            return "It is starting." if cause else placed
        case _ if cause and cause.code == hold_status.CODE:
            return "It is scheduled again once the hold is released."
        case "waiting" if cause and cause.code == reservations.CODE:
            return "It gets its turn once the reservation ends." + notes
        case "waiting" if cause and cause.code == "held-by-kueue":
            return "It reaches Volcano once Kueue admits it."
        case "waiting":
            holders = {h.target for each in finding.causes for h in each.holders if h.is_work}
            until = f"{min(holders)} ends" if len(holders) == 1 and len(finding.causes) == 1 else "other jobs end"
            idle = {h.target for each in finding.causes for h in each.holders if h.state.startswith("not started")}
            if holders <= idle and until.endswith(" ends") and idle:
                until += ", but that job has not started and may never end"
            return expected_start.sentence(finding, until) + notes
        case "stuck":
            return "It will not start until someone changes something." + notes
    relayed = cause and finding.scheduler_message and finding.scheduler_message in sentences.render(cause.message)
    return sentences.join(" ", ["Whether it will start is not known.", *finding.notes, "" if relayed else said])


def _is_checked(fix: Fix) -> bool:
    return fix.verified or fix.outcome != "unknown"


def _lead_in(finding: Finding) -> str:
    how = "verified" if any(map(_is_checked, finding.fixes)) else "not verified"
    if finding.verdict != "waiting":
        return f"Fixes ({how} in the model):"
    only_secures = any(fix.plan == "reserve" for fix in finding.fixes)
    return f"To start it sooner{' or keep its place' * only_secures} ({how} in the model):"


def manual(entry: catalogue.Entry) -> View[catalogue.Entry]:
    def screen(_: Screen) -> Iterator[Line]:
        yield line((entry.code, "bold"), (f"  {entry.stage.lower()}", "dim"))
        yield prose(entry.meaning, indent=2)
        yield prose(("What to do: ", "bold"), entry.remedy, indent=2)

    fields = ("code", "stage", "meaning", "remedy")
    return View(
        rows=[entry],
        columns=[Column(name.title(), attrgetter(name)) for name in fields],
        name=attrgetter("code"),
        data=lambda: {"items": [entry]},
        screen=screen,
    )

"""The whole cluster on one screen."""

from collections.abc import Iterator

from msgspec.structs import asdict

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.holds import reservations
from vcctl.analysis.holds import status as hold_status
from vcctl.analysis.queues.report import Report
from vcctl.analysis.status import Status
from vcctl.objects import quantity, resources
from vcctl.objects.stored.holds import Found
from vcctl.sentences import Text
from vcctl.views import audit, diagnosis, evicted, hold_cells
from vcctl.views.gpu import nodes as gpu_nodes
from vcctl.views.queues import shares as queue_shares
from vcctl.views.render import text
from vcctl.views.render.text import Line, line, prose
from vcctl.views.render.view import Column, Screen, View

_FEW_QUEUES, _FEW_CAUSES = 8, 5
_IN_SUMMARY = (*reservations.NO_MISTAKES, hold_status.CODE)
_OF_RESERVATIONS = ("reserve", "guarantee", "claim", "admit")


def view(status: Status) -> View[tuple[str, Text]]:
    warnings = [*status.pending.warnings, *status.queues.warnings, *status.audit.warnings, *status.loops_warnings]
    return View(
        rows=_summary(status),
        columns=[Column("Topic", lambda row: row[0]), Column("Status", lambda row: row[1])],
        name=lambda row: row[0].lower(),
        data=lambda: _data(status),
        warnings=list(dict.fromkeys(warnings)),
        screen=lambda screen: _screen(status, screen),
    )


def _data(status: Status) -> dict[str, object]:
    return {
        "schedulers": [asdict(each) for each in status.schedulers],
        "controllerReady": status.controller_ready,
        "gpus": status.gpus and gpu_nodes.totals_data(status.gpus),
        "queues": [queue_shares.item(report, status.queues.now) for report in status.queues.items],
        "pending": [
            {"cause": code, "gangs": len(found), "gpus": quantity.number(sum(resources.gpus(f.needs) for f in found))}
            for code, found in diagnosis.by_cause(status.pending.items)
        ],
        "seesAllWork": status.sees_all_work,
        "evictionLoops": status.loops and [evicted.loop_data(loop) for loop in status.loops],
        "problems": status.audit.items,
        "holds": [
            {"target": h.label, "namespace": h.subject.namespace or None, "state": h.state} for h in status.holds
        ],
        "cordons": [{"nodes": each.nodes, **hold_cells.cordon(each)} for each in status.cordons],
    }


def _summary(status: Status) -> list[tuple[str, Text]]:
    states = {True: "ready", False: "NOT READY", None: "not found" if status.sees_deployments else "unknown"}
    rows: list[tuple[str, Text]] = [("Cluster", status.origin)]
    for each in status.schedulers:
        facts = [each.version, states[each.ready], ", ".join(each.actions or ())]
        rows.append(("Scheduler", "  ".join(filter(None, [each.names[0], *facts]))))
    rows.append(("Controller", states[status.controller_ready]))
    if (gpus := status.gpus) and gpus.cards:
        known = f": {gpus.allocated} allocated, {gpus.free} free, {gpus.usable} usable" * (gpus.free is not None)
        rows.append(
            ("GPUs", f"{words.count(gpus.cards, 'card')} on {words.count(gpus.nodes - gpus.uncounted, 'node')}{known}")
        )
    verdicts = [finding.verdict for finding in status.pending.items]
    tally = ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in diagnosis.STYLES if verdict in verdicts)
    pending = f"{diagnosis.weight(status.pending.items)}: {tally}" if verdicts else "nothing"
    rows.append(("Pending", pending + ", in what could be read" * (not status.sees_all_work)))
    rows += [("Loop", evicted.loops(status.loops))] if status.loops else []
    rows += (("Cordoned", each.summary(status.pending.now)) for each in status.cordons)
    rows += (("Reserved", each.message) for each in status.audit.items if each.code in reservations.NO_MISTAKES)
    if others := [hold for hold in status.holds if not _has_own_row(status, hold)]:
        held = words.few(f"{hold.label} ({hold.state})" for hold in others)
        rows.append(("Held", f"{held}; see `" + sentences.vcctl("release") + "`"))
    return rows


def _has_own_row(status: Status, hold: Found) -> bool:
    if not (record := hold.record):
        return False
    return record.lever == "cordon" or (record.lever in _OF_RESERVATIONS and record.run in status.reserving)


def _is_busy(report: Report) -> bool:
    return bool(report.holders or report.waiting or (report.reserved is None and any(report.allocated.values())))


def _screen(status: Status, screen: Screen) -> Iterator[Line]:
    yield from text.fields(_summary(status))
    busy = sorted(filter(_is_busy, status.queues.items), key=lambda report: -resources.gpus(report.allocated))
    if busy:
        shown = busy[: None if screen.wide else _FEW_QUEUES]
        yield line()
        yield from queue_shares.table(shown, screen)
        if more := len(busy) - len(shown):
            yield line((f"and {more} more; see " + sentences.vcctl("queue", "tree"), "dim"))
        if status.gpus_note:
            yield prose((status.gpus_note, "dim"))
    blocked = [group for group in diagnosis.by_cause(status.pending.items) if group[0] not in diagnosis.STYLES]
    if blocked:
        yield line()
        yield line(
            ("Why jobs are pending", "bold"), ("  (" + sentences.vcctl("diagnose", "pending", "-A") + ")", "dim")
        )
    first = blocked[: None if screen.wide else _FEW_CAUSES]
    width = max((len(code) for code, _ in first), default=0) + 2
    for code, findings in first:
        names = words.few((finding.target for finding in findings[:2]), 2, total=len(findings))
        yield prose((code.ljust(width), "yellow"), f"{diagnosis.weight(findings)}: {names}", indent=2, hang=width)
    if more := len(blocked) - len(first):
        yield line((f"and {words.count(more, 'more cause')}", "dim"), indent=2)
    if mistakes := [each for each in status.audit.items if each.code not in _IN_SUMMARY]:
        yield line()
        yield line(("Mistakes in the set-up", "bold"), ("  (" + sentences.vcctl("diagnose", "cluster") + ")", "dim"))
    yield from (audit.headline(problem, 2) for problem in mistakes)

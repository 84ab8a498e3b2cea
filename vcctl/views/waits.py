"""A turn in a wait, as a line of a log."""

from vcctl.analysis.recovery.waits import Turn
from vcctl.views import diagnosis
from vcctl.views.render import cells
from vcctl.views.render.live import Log
from vcctl.views.render.text import Span


def write(log: Log, turn: Turn, now: float) -> None:
    finding, waited = turn.finding, cells.age(turn.finding.since, now)
    data = {"event": turn.event, **diagnosis.item(finding, now)}
    spans: list[Span] = [f"{turn.event:<9}", (finding.target, "bold"), f" ({finding.namespace})  "]
    if turn.event in ("started", "gone"):
        data |= {"verdict": None, "causes": [], "noEviction": []}
        spans.append(f"after {waited}")
    else:
        spans.append((f"{finding.verdict} {waited}", diagnosis.STYLES[finding.verdict]))
        if cause := finding.main_cause:
            spans.append(f"  {cause.code}  " + cause.message)
    log.write(now, data, *spans)

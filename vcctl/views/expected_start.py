"""When a waiting gang will start, as a sentence, a cell and JSON."""

from vcctl.analysis import words
from vcctl.analysis.diagnosis.findings import Finding
from vcctl.objects import clock
from vcctl.sentences import Text
from vcctl.views.render import cells

_BASES = {
    "declared": " That is by declared run times, and it is sooner if jobs end early.",
    "history": " That is a rough estimate, from like jobs that have finished.",
}


def sentence(finding: Finding, otherwise: str) -> Text:
    """`otherwise` says what must end, where the model has not looked that far."""
    lead, expected = "It could start" if finding.is_starving else "It starts by itself", finding.expected_start
    if not expected or (expected.seconds is None and otherwise != "other jobs end") or not expected.after:
        return f"{lead} when {otherwise}."
    names = words.several(expected.after)
    if expected.seconds is None:
        return f"{lead} when other jobs end, such as " + names + "."
    ending = " ends." if len(expected.after) == 1 else " end."
    return f"{lead} in about {_rounded(expected.seconds)}, when " + names + ending + _BASES[expected.basis or "history"]


def cell(finding: Finding) -> str | None:
    expected = finding.expected_start
    if not expected or expected.seconds is None:
        return cells.UNKNOWN if finding.verdict == "waiting" else None
    return ("~" if expected.basis == "history" else "") + _rounded(expected.seconds)


def fields(finding: Finding) -> dict[str, object]:
    expected = finding.expected_start
    return {
        "overtakenBy": finding.overtaken_by,
        "expectedStart": expected and {"seconds": expected.seconds, "basis": expected.basis, "after": expected.after},
    }


def _rounded(seconds: int) -> str:
    return clock.age(max(seconds, 1) if seconds < 120 else round(seconds / 60) * 60)

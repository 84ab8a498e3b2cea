"""Which of a gang's causes outlast the jobs that run now. Those are what a fix removes; the rest it leaves to time."""

from contextlib import ExitStack

from vcctl.analysis.diagnosis import catalogue
from vcctl.analysis.diagnosis.blockers import Blockers
from vcctl.analysis.diagnosis.findings import IGNORED, Cause, Diagnosis, Finding
from vcctl.analysis.diagnosis.pending import Examination

_CROWDED = ("insufficient-free-resources", "fragmentation")


class Outlook:
    """An examination's final verdicts and lasting causes. Unlike `looking_ahead`, it leaves the model at rest."""

    def __init__(self, examination: Examination) -> None:
        self._lasting: dict[int, list[Cause]] = {}
        with ExitStack() as stack:
            for simulation in examination.simulations:
                stack.enter_context(simulation.supposing())
            self.diagnosis: Diagnosis = examination.looking_ahead()
            for simulation, blocked in examination.blocked.items():
                stuck = {g: f for g, f in blocked.items() if f.verdict == "stuck" and g.key in simulation.gangs}
                if examination.is_blind or not stuck:
                    continue
                remaining = Blockers(simulation)
                for gang, finding in stuck.items():
                    codes = {cause.code for cause in remaining.of(gang)}
                    self._lasting[id(finding)] = [cause for cause in finding.causes if cause.code in codes]

    def lasting(self, finding: Finding) -> list[Cause]:
        """What blocks it whatever others do, if anything does. Else the causes that remain once other jobs end."""
        if finding.verdict != "stuck":
            return by_code(finding) if finding.verdict == "unknown" else []
        causes = self._lasting.get(id(finding)) or finding.causes
        own = [cause for cause in by_code(finding) if cause in causes]
        return own or causes


def by_code(finding: Finding) -> list[Cause]:
    """Without looking ahead. A filter that is listed after the nodes were found crowded only shuts out further ones."""
    found = []
    for cause in finding.causes:
        if cause.code in _CROWDED:
            break
        if cause.code not in catalogue.PASSING and cause.subject != IGNORED and not _is_filled_quota(cause):
            found.append(cause)
    return found


def _is_filled_quota(cause: Cause) -> bool:
    return bool(cause.shortages) and all(each.quota and each.needed <= each.limit for each in cause.shortages)

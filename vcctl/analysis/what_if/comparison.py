"""The cluster with a change beside the cluster without it. `simulate` and the dry runs of settings both end here."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from vcctl.analysis import audit
from vcctl.analysis.acceptance import refusals
from vcctl.analysis.checks.problem import Problem
from vcctl.analysis.diagnosis import blockers, pending
from vcctl.analysis.diagnosis.findings import Diagnosis
from vcctl.analysis.diagnosis.scope import EVERYTHING
from vcctl.analysis.queues import report as queue_report
from vcctl.analysis.queues.report import Report
from vcctl.analysis.what_if import applying, effects, nodes
from vcctl.analysis.what_if.effects import Effect
from vcctl.analysis.what_if.scenario import Scenario
from vcctl.objects.snapshot import Snapshot
from vcctl.sentences import Text


class Shares(Struct):
    """A queue once the scheduler has come to rest. None where it does not exist."""

    name: str
    before: Report | None
    after: Report | None


class Comparison(Struct, kw_only=True):
    effects: list[Effect] | None = None
    """None if too little could be read to tell."""
    queues: Sequence[Shares] = ()
    problems: Sequence[Problem] = ()
    """All that `diagnose cluster` would find."""
    old_problems: Sequence[Problem] = ()
    """All that it finds now."""
    changes: Sequence[str] = ()
    warnings: Sequence[Text] = ()

    def is_new(self, problem: Problem) -> bool:
        return all((old.code, old.message) != (problem.code, problem.message) for old in self.old_problems)

    @property
    def solved(self) -> list[Problem]:
        return [old for old in self.old_problems if all(old.code != each.code for each in self.problems)]


def of(before: Snapshot, scenario: Scenario, *, version: str = "") -> Comparison:
    if blockers.is_blind(before):
        return Comparison(changes=scenario.changes, warnings=before.warnings(*blockers.WHOLE))
    after, ignored = applying.in_force(before, scenario.snapshot, version)
    after = nodes.with_others_placed(after, scenario.displaced, version)
    was, old_risks, old_shares = _played(before, version)
    now, risks, shares = _played(after, version)
    refusals.apply(now, scenario.refusals)
    old_audit, new_audit = (audit.take(each, version=version) for each in (before, scenario.snapshot))
    names = sorted({*old_shares, *shares}) if old_shares and shares else []
    return Comparison(
        effects=effects.between(was.items, now.items, old_risks, risks, scenario.displaced),
        queues=[Shares(name, old_shares.get(name), shares.get(name)) for name in names],
        problems=new_audit.items,
        old_problems=old_audit.items,
        changes=scenario.changes,
        warnings=list(dict.fromkeys([*scenario.warnings, *ignored, *now.warnings, *was.warnings, *new_audit.warnings])),
    )


def _played(snapshot: Snapshot, version: str) -> tuple[Diagnosis, effects.Risks, Mapping[str, Report]]:
    examination = pending.Examination(snapshot, EVERYTHING, version=version)
    risks = effects.risks(examination)
    reports = queue_report.of(examination.simulations[0]).items if not _misses_something(examination) else ()
    return examination.looking_ahead(), risks, {report.count.queue.name: report for report in reports}


def _misses_something(examination: pending.Examination) -> bool:
    """Whether a kind that decides who starts was refused or failed. The figures at rest could then be wrong."""
    snapshot, warnings = examination.snapshot, examination.warnings
    unread = (kind for kind, gap in snapshot.gaps.items() if gap.why != "not-in-file")
    return any(warning in warnings for kind in unread for warning in snapshot.warnings(kind))

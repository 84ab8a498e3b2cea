"""One round of `vcctl recover`: plan, show, confirm, act."""

from collections.abc import Sequence
from typing import Protocol

from vcctl.actions import signals
from vcctl.actions.console import Console
from vcctl.actions.eviction import release
from vcctl.actions.interrupt import Interrupt
from vcctl.actions.recovery import rounds
from vcctl.actions.recovery.options import Options
from vcctl.actions.recovery.rate_limit import RateLimit
from vcctl.actions.recovery.records import Entry, Notification, Report
from vcctl.actions.recovery.remedies import Remedies
from vcctl.actions.recovery.reports import Reporter
from vcctl.actions.recovery.rounds import RecoveryInput
from vcctl.analysis.recovery import allowance, waits
from vcctl.analysis.recovery.cases import Proposal
from vcctl.analysis.recovery.planner import UNEXAMINED
from vcctl.analysis.words import count
from vcctl.errors import Incomplete, VcctlError
from vcctl.objects import clock
from vcctl.sources.cluster.live import Cluster
from vcctl.sources.source import Source


class Output(Protocol):
    def show(self, report: Report) -> None: ...

    def preview(self, plan: Report) -> None:
        """Ahead of a question: for a person, and not on stdout."""


def run(source: Source, options: Options, reporter: Reporter, console: Console, output: Output) -> None:
    """Only a live cluster is acted on."""
    cluster = source if options.acts and isinstance(source, Cluster) else None
    limit = RateLimit(options.policy.max_actions_per_hour)
    if cluster and options.yes:
        if options.may_leave_holds:
            Remedies(cluster, limit, Interrupt(), options.timeout).lift_leftovers(console)
        release.lift_expired(cluster, console)
    with console.progress(f"Examining {source.origin}"):
        seen = RecoveryInput(source, options)
        now = seen.snapshot.now
        notifications = reporter.notifications(seen.planner, seen.overdue, seen.waiting, seen.waiting, now)
        cap = options.policy.max_actions_per_hour
        proposals = list(seen.planner.proposals(seen.overdue, now, most_work=allowance.ROUND, most_ready=cap))
    ready = [each for each in proposals if not each.obstacle]
    if ready and options.policy.allowed:
        limit.note(seen.snapshot)
        limit.note(source.read(RateLimit.want(options.namespace)))
        counted = [each for each in ready if not each.finishes]
        for each in counted[limit.left(now) :]:
            each.obstacle = limit.spent
        ready = [each for each in ready if not each.obstacle]
    skipped = [rounds.preview(each, options.policy) for each in proposals if each.obstacle]
    planned = [*(each.entry for each in notifications), *(rounds.preview(each, options.policy) for each in ready)]
    plan = _report(options, seen, [*planned, *skipped])
    if not cluster or not (ready or notifications):
        output.show(plan)
        if not options.policy.allowed and seen.overdue:
            console.note("No action is allowed, so nothing was changed. See --allow and --policy.")
        return
    if not options.yes:
        output.preview(plan)
        console.confirm(f"Continue on {source.origin}?", yes=False)
    done: list[Entry] = []
    try:
        with console.progress("Acting"):
            _carry_out(cluster, options, reporter, notifications, ready, limit, done)
    finally:
        output.show(_report(options, seen, [*done, *skipped], reporter.warnings))
    if failed := [each for each in done if each.outcome in ("failed", "incomplete")]:
        error = Incomplete if any(each.outcome in ("done", "incomplete") for each in done) else VcctlError
        first = f"{failed[0].action} of {failed[0].finding.target}"
        raise error(f"{count(len(failed), 'action')} did not go as planned, such as the {first}")


def _carry_out(
    cluster: Cluster,
    options: Options,
    reporter: Reporter,
    notifications: Sequence[Notification],
    ready: Sequence[Proposal],
    limit: RateLimit,
    done: list[Entry],
) -> None:
    with signals.orderly_stop() as stop:
        for notification in notifications:
            if not stop.is_set() and (entry := reporter.carry_out(cluster, notification)):
                done.append(entry)
        remedies = Remedies(cluster, limit, stop, options.timeout) if ready else None
        for proposal in ready:

            def objection(fresh: Proposal, agreed: Proposal = proposal) -> str:
                if stop.is_set():
                    return "interrupted"
                return "" if options.yes or fresh.terms == agreed.terms else "the plan is no longer the one agreed to"

            if remedies and not stop.is_set():
                try:
                    done.append(rounds.take(proposal, RecoveryInput(cluster, options), remedies, limit, objection))
                except VcctlError as error:
                    done.append(Entry(proposal.case.finding, proposal.action, "failed", error.message))
    if stop.is_set():
        raise KeyboardInterrupt


def _report(options: Options, seen: RecoveryInput, entries: Sequence[Entry], more: Sequence[str] = ()) -> Report:
    """Work that nothing suits is listed too."""
    covered = {waits.key_of(entry.finding) for entry in entries}
    rest = [Entry(each) for each in seen.overdue if waits.key_of(each) not in covered]
    warnings = [*seen.diagnosis.warnings, *more]
    if unexamined := sum(entry.detail == UNEXAMINED for entry in entries):
        warnings.append(f"The limit on planning left out {count(unexamined, 'case')}; use -n, or --watch.")
    where = f" in namespace {options.namespace}" if options.namespace else ""
    long = "too long" if options.policy.rules else f"for {clock.age(options.policy.defaults.after)}"
    return Report([*entries, *rest], seen.snapshot.now, warnings, f"Nothing has been pending {long}{where}.")

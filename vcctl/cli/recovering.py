"""One round of `vcctl recover`: plan, show, confirm, act."""

import sys
from collections.abc import Iterable, Sequence

from msgspec import Struct

from vcctl.actions.interrupt import Interrupt
from vcctl.actions.recovery import rounds
from vcctl.actions.recovery.allowance import Allowance
from vcctl.actions.recovery.records import Entry
from vcctl.actions.recovery.remedies import Remedies
from vcctl.actions.recovery.reports import Errand, Reporter
from vcctl.actions.recovery.rounds import Look
from vcctl.actions.recovery.webhook import Webhook
from vcctl.analysis.diagnosis.findings import Finding
from vcctl.analysis.recovery import waits
from vcctl.analysis.recovery.cases import Proposal
from vcctl.analysis.recovery.desk import UNEXAMINED
from vcctl.analysis.words import count
from vcctl.cli import evicting
from vcctl.cli.env import Env
from vcctl.errors import Incomplete, VcctlError
from vcctl.objects import clock
from vcctl.objects.policy import Policy
from vcctl.views import diagnosis
from vcctl.views import recovery as views
from vcctl.views.view import View

SEARCH_SECONDS = 10.0
"""For each kind of remedy. The longest waits are looked into first."""


class Setup(Struct):
    env: Env
    policy: Policy
    namespace: str | None
    dry_run: bool
    yes: bool
    timeout: float | None

    @property
    def acts(self) -> bool:
        return bool(self.policy.allowed) and not self.dry_run

    @property
    def holds_in_passing(self) -> bool:
        """Whether a crash could leave a hold behind."""
        return self.acts and not self.policy.allowed.isdisjoint(("restart", "preempt"))

    def look(self, known: Iterable[Finding] = ()) -> Look:
        env = self.env
        return Look(env.source, self.policy, self.namespace, version=env.volcano_version, live=env.is_live, known=known)

    def reporter(self) -> Reporter:
        return Reporter(self.namespace, Webhook(self.policy.webhook) if self.policy.webhook else None, diagnosis.item)

    def foreseen(self, proposal: Proposal) -> Entry:
        """How a proposal is reported while it is not being carried out."""
        finding, action = proposal.case.finding, proposal.action
        if proposal.obstacle:
            return Entry(finding, action, "skipped", proposal.obstacle)
        return Entry(finding, action, "would" if self.policy.allowed else "could", proposal.summary)

    def lift_leftovers(self, remedies: Remedies) -> bool:
        """Says whether some remain."""
        results, remain = remedies.lift_leftovers()
        for each in results:
            if each.outcome == "released":
                self.env.terminal.note(f"Lifted the hold that an interrupted recover left on {each.found.name}.")
        return remain


def once(setup: Setup) -> None:
    env, terminal = setup.env, setup.env.terminal
    origin = env.cluster.origin if setup.acts else env.source.origin
    allowance, reporter = Allowance(setup.policy.max_actions_per_hour), setup.reporter()
    if setup.holds_in_passing and setup.yes:
        setup.lift_leftovers(Remedies(env.cluster, allowance, Interrupt(), setup.timeout))
    if setup.acts and setup.yes:
        evicting.lift_expired(env)
    with terminal.progress(f"Examining {origin}"):
        look = setup.look()
        now = look.snapshot.now
        errands = reporter.errands(look.desk, look.overdue, look.waiting, now)
        proposals = list(look.desk.proposals(look.overdue, now, seconds=SEARCH_SECONDS))
    ready = [each for each in proposals if not each.obstacle]
    if ready and setup.policy.allowed:
        allowance.note(look.snapshot)
        allowance.note(env.source.read(Allowance.want(setup.namespace)))
        counted = [each for each in ready if not each.finishes]
        for each in counted[allowance.left(now) :]:
            each.obstacle = allowance.spent
        ready = [each for each in ready if not each.obstacle]
    skipped = [setup.foreseen(each) for each in proposals if each.obstacle]
    plan = _view(setup, look, [*(each.entry for each in errands), *map(setup.foreseen, ready), *skipped])
    if not setup.acts or not (ready or errands):
        terminal.show(plan)
        if not setup.policy.allowed and look.overdue:
            terminal.note("Nothing is allowed, so nothing was done; see --allow and --policy.")
        return
    if not setup.yes:
        terminal.draw(plan, sys.stderr)
        terminal.confirm(f"Go ahead on {origin}?", yes=False)
    done: list[Entry] = []
    try:
        _carry_out(setup, reporter, errands, ready, allowance, done)
    finally:
        terminal.show(_view(setup, look, [*done, *skipped], reporter.warnings))
    if failed := [each for each in done if each.outcome in ("failed", "incomplete")]:
        error = Incomplete if any(each.outcome in ("done", "incomplete") for each in done) else VcctlError
        first = f"{failed[0].action} of {failed[0].finding.target}"
        raise error(f"{count(len(failed), 'action')} did not go as planned, such as the {first}")


def _carry_out(
    setup: Setup,
    reporter: Reporter,
    errands: Sequence[Errand],
    ready: Sequence[Proposal],
    allowance: Allowance,
    done: list[Entry],
) -> None:
    cluster = setup.env.cluster
    with setup.env.terminal.progress("Acting"), evicting.orderly_stop() as stop:
        for errand in errands:
            if not stop.is_set() and (entry := reporter.carry_out(cluster, errand)):
                done.append(entry)
        remedies = Remedies(cluster, allowance, stop, setup.timeout) if ready else None
        for proposal in ready:

            def objection(fresh: Proposal, agreed: Proposal = proposal) -> str:
                if stop.is_set():
                    return "interrupted"
                return "" if setup.yes or fresh.terms == agreed.terms else "the plan is no longer the one agreed to"

            if remedies and not stop.is_set():
                try:
                    done.append(rounds.take(proposal, setup.look(), remedies, allowance, objection))
                except VcctlError as error:
                    done.append(Entry(proposal.case.finding, proposal.action, "failed", error.message))
    if stop.is_set():
        raise KeyboardInterrupt


def _view(setup: Setup, look: Look, entries: Sequence[Entry], more: Sequence[str] = ()) -> View[Entry]:
    """Work that nothing suits is listed too."""
    covered = {waits.key_of(entry.finding) for entry in entries}
    rest = [Entry(each) for each in look.overdue if waits.key_of(each) not in covered]
    warnings = [*look.diagnosis.warnings, *more]
    if unexamined := sum(entry.detail == UNEXAMINED for entry in entries):
        warnings.append(f"There was no time to look into {count(unexamined, 'case')}; use -n, or --watch.")
    where = f" in namespace {setup.namespace}" if setup.namespace else ""
    long = "too long" if setup.policy.rules else f"for {clock.age(setup.policy.defaults.after)}"
    return views.view([*entries, *rest], look.snapshot.now, warnings, f"Nothing has been pending {long}{where}.")

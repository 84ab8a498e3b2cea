"""Taking a remedy that was chosen from an earlier view of the cluster."""

from collections.abc import Callable, Iterable

from vcctl.actions.recovery.options import Options
from vcctl.actions.recovery.rate_limit import RateLimit
from vcctl.actions.recovery.records import Entry
from vcctl.actions.recovery.remedies import Remedies
from vcctl.analysis.diagnosis import pending
from vcctl.analysis.diagnosis.findings import Finding
from vcctl.analysis.diagnosis.scope import Scope
from vcctl.analysis.recovery import waits
from vcctl.analysis.recovery.cases import Proposal
from vcctl.analysis.recovery.planner import RecoveryPlanner
from vcctl.objects.stored.policy import Policy
from vcctl.sources import reading
from vcctl.sources.cluster.live import Cluster
from vcctl.sources.source import Source

OUTDATED = "the cluster has changed, and this is no longer called for"


class RecoveryInput:
    """One consistent reading of the cluster, with what has waited too long in it."""

    def __init__(self, source: Source, options: Options, known: Iterable[Finding] = ()) -> None:
        """`known` are earlier findings, whose waits may have begun before their objects say."""
        namespace, version, live = options.namespace, options.version, isinstance(source, Cluster)
        self.snapshot = reading.read_cluster(
            source, namespace, also=reading.job_wants(source, namespace or source.namespace)
        )
        self.diagnosis = pending.diagnose(
            self.snapshot, Scope(namespace), version=version, use_published=False, estimates=True
        )
        self.planner = RecoveryPlanner(self.snapshot, options.policy, namespace, version=version, live=live)
        began = {waits.key_of(each): each.since for each in known}
        self.waiting = list(filter(waits.is_waiting, self.diagnosis.items))
        for each in self.waiting:
            each.since = min(filter(None, (each.since, began.get(waits.key_of(each)))), default=self.snapshot.now)
        now = self.snapshot.now
        self.overdue = [
            each for each in self.waiting if now - (each.since or now) >= self.planner.case(each).terms.after
        ]


def preview(proposal: Proposal, policy: Policy) -> Entry:
    """How a proposal is reported while it is not being carried out."""
    finding, action = proposal.case.finding, proposal.action
    if proposal.obstacle:
        return Entry(finding, action, "skipped", proposal.obstacle)
    return Entry(finding, action, "would" if policy.allowed else "could", proposal.summary)


def take(
    proposal: Proposal,
    seen: RecoveryInput,
    remedies: Remedies,
    limit: RateLimit,
    may_act: Callable[[Proposal], str],
    on_waiting: Callable[[], object] = lambda: None,
) -> Entry:
    """Plan it again from `seen`, which must be new, and carry out what comes of that.

    `may_act` has the last word on the new plan: it returns an objection, or nothing.
    """
    now, question = seen.snapshot.now, (proposal.action, proposal.case.key)
    fresh = next(seen.planner.proposals(seen.overdue, now, only=question), None)
    if fresh is None:
        return Entry(proposal.case.finding, proposal.action, "skipped", OUTDATED)
    limit.note(seen.snapshot)
    if obstacle := fresh.obstacle or ("" if fresh.finishes else limit.bar(now)) or may_act(fresh):
        return Entry(fresh.case.finding, fresh.action, "skipped", obstacle)
    return remedies.carry_out(fresh, on_waiting)

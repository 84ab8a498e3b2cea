"""A piece of waiting work with the policy applied to it: what is allowed, and what its own record forbids."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from vcctl.analysis.diagnosis.findings import Finding
from vcctl.analysis.eviction.plans import Plan
from vcctl.analysis.eviction.work import Work
from vcctl.analysis.holds import reservations
from vcctl.analysis.recovery import waits
from vcctl.analysis.words import count
from vcctl.objects import clock, ownership, podless
from vcctl.objects.integrations.kueue import WORKLOAD
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import holds, recovery
from vcctl.objects.stored.holds import Hold
from vcctl.objects.stored.policy import ACTIONS, MAKING_ROOM, Policy, Terms
from vcctl.objects.stored.recovery import Ledger
from vcctl.objects.volcano.jobs import JOB, Job
from vcctl.objects.volcano.scheduling import PODGROUP, PodGroup
from vcctl.sentences import Text

GROW = "grow"
"""The second half of `shrink`."""
RETRY_SECONDS = 30.0
"""The cool-down after an attempt that changed nothing."""
_TRIES_OF_AN_ATTEMPT = 3
"""On a busy cluster a plan to make room is often overtaken before it changes anything. So many such count as one."""

Subject = tuple[AnyKind, Object]


class Case(Struct, eq=False):
    finding: Finding
    subject: Subject | None
    """What people know it by. Its Events go there, and its ledger, which must outlive pods and podgroups."""
    terms: Terms
    consents: frozenset[str]
    """The actions that its annotation leaves open."""

    @property
    def key(self) -> waits.Key:
        return waits.key_of(self.finding)

    def allows(self, action: str) -> bool:
        return action in self.terms.allow and action in self.consents

    def is_given_up(self, now: float) -> bool:
        """Never while only a reservation keeps it out, or a command is making room for it."""
        cause, group = self.finding.main_cause, self.finding.group
        claim = holds.on(PODGROUP, group) if group else None
        if (cause and cause.code == reservations.CODE) or (claim and claim.record and now < (claim.record.expiry or 0)):
            return False
        return now - (self.finding.since or now) >= self.terms.give_up_after


class Proposal(Struct, eq=False):
    action: str
    case: Case
    summary: Text = ""
    """What it does and what that brings. It names other namespaces' work by queue alone."""
    obstacle: Text = ""
    """Why it must not be done."""
    plan: Plan | None = None
    hold: Hold | None = None
    serves: frozenset[tuple[str, str]] = frozenset()
    """The podgroups that then start."""
    together: frozenset[tuple[str, str]] = frozenset()
    """The podgroups that must all go for that, if this one alone is not enough."""
    finishes: bool = False
    """It only completes an earlier action, and so counts against no limit."""

    @property
    def terms(self) -> object:
        """What the user agrees to."""
        return self.action, self.case.key, self.plan and self.plan.terms, self.hold and self.hold.changes


def of(snapshot: Snapshot, policy: Policy, finding: Finding) -> Case:
    subject = subject_of(snapshot, finding)
    bearers = [each for each in (*finding.pods[:1], finding.group, subject and subject[1]) if each]
    codes = {cause.code for cause in finding.causes}
    terms = policy.terms(finding.namespace, finding.queue or "", _labels(bearers), codes, _priority_class(bearers))
    members = ownership.members(snapshot, finding.group) if finding.group else ()
    return Case(finding, subject, terms, _consents([*bearers, *finding.pods, *members]))


def of_carrier(snapshot: Snapshot, policy: Policy, subject: Subject, *, since: float | None = None) -> Case:
    """For work that is in no diagnosis: a leaked podgroup, a shrunk Job, or whatever has stopped waiting."""
    kind, item = subject
    group = item if isinstance(item, PodGroup) else None
    if isinstance(item, Job):
        group = ownership.group_of(snapshot, item)
    label = ownership.label_of(snapshot, item) if isinstance(item, Pod | PodGroup) else ownership.label(kind, item.name)
    finding = Finding(
        target=label,
        namespace=item.namespace,
        verdict="stuck",
        group=group,
        job=item if isinstance(item, Job) else ownership.job_of(snapshot, group) if group else None,
        pods=ownership.members(snapshot, group)[:1] if group else (),
        queue=group.spec.queue if group else None,
        since=since,
    )
    case = of(snapshot, policy, finding)
    return case if case.subject else Case(finding, subject, case.terms, _consents([item]))


def is_spared(policy: Policy, work: Work, now: float) -> bool:
    """Whether `preempt` and `defrag` must leave this work alone. They do not undo a remedy within its cool-down.

    Nor do they take a victim again so soon. It has the least to lose, and so would be chosen every time.
    """
    bearers = [each for each in (*work.pods[:1], *work.groups.values(), work.owner and work.owner.found) if each]
    terms = policy.terms(work.namespace, work.queue, _labels(bearers), (), _priority_class(bearers))
    ledgers = list(filter(None, (recovery.peek(each, Ledger) for each in bearers)))
    times = [each.at for ledger in ledgers for each in ledger.attempts if not each.failed]
    times += (ledger.evicted for ledger in ledgers if ledger.evicted)
    cools_down = any(now < (clock.moment(at) or now) + terms.cool_down for at in times)
    return terms.spare or cools_down or "preempt" not in _consents([*bearers, *work.pods])


def bar(subject: Object, terms: Terms, action: str, now: float) -> str:
    """Why the subject's ledger forbids another attempt now; empty if it does not."""
    try:
        ledger = recovery.read(subject, Ledger)
    except ValueError:
        return f"its {recovery.LEDGER} annotation is damaged, or is from a later vcctl"
    attempts = ledger.attempts if ledger else []
    # Growing back only undoes a shrink, so a job that is out of attempts is not left small.
    counted = [each for each in attempts if each.action != GROW or each.failed]
    counted = [each for each in counted if each.action == GROW] if action == GROW else counted
    idle = sum(each.failed and each.action in MAKING_ROOM for each in counted)
    if len(counted) - idle + idle // _TRIES_OF_AN_ATTEMPT >= terms.max_attempts:
        return f"it has had {count(len(counted), 'attempt')}, the most that the policy allows"
    if attempts:
        last = attempts[-1]
        pause = min(terms.cool_down, RETRY_SECONDS) if last.failed else terms.cool_down
        if now < (clock.moment(last.at) or now) + pause:
            return f"it cools down after {last.action} at {last.at}, for {clock.age(pause)}"
    return ""


def _labels(bearers: Iterable[Object]) -> dict[str, str]:
    return {key: value for each in bearers for key, value in each.labels.items()}


def _priority_class(bearers: Sequence[Object]) -> str:
    """The podgroup's. Some operators give that none, whatever its pods have."""
    ranked = [each for kind in (PodGroup, Job, Pod) for each in bearers if isinstance(each, kind)]
    names = (each.spec.priority_class_name for each in ranked if isinstance(each, PodGroup | Job | Pod))
    return next(filter(None, names), "")


def _consents(bearers: Sequence[Object]) -> frozenset[str]:
    """`true` is all, and a list is those. Anything else, a misspelling too, is none."""
    consents = frozenset(ACTIONS)
    for each in bearers:
        if (said := each.mark(recovery.OPT_OUT)) is not None and said.strip().lower() != "true":
            consents &= {word.strip() for word in said.lower().split(",")}
    return consents


def subject_of(snapshot: Snapshot, finding: Finding) -> Subject | None:
    if finding.job:
        return JOB, finding.job
    members = [
        (kind, each) for kind, each in ((PODGROUP, finding.group), *((POD, p) for p in finding.pods[:1])) if each
    ]
    for _, member in members:
        for link in ownership.chain(snapshot, member):
            if link.found and ownership.label(link.kind, link.reference.name) == finding.target:
                return link.kind, link.found
    stored = [(kind, found) for kind, each in members if (found := snapshot.get(kind, each.name, each.namespace))]
    if not members:
        jobs = podless.not_running(snapshot, finding.namespace)
        stored = [(job.kind, job.owner) for job in jobs if job.label == finding.target]
    held = (snapshot.get(WORKLOAD, cause.subject, finding.namespace) for cause in finding.causes[:1])
    workloads: list[Subject] = [(WORKLOAD, each) for each in held if each]
    return next(iter([*stored, *workloads] if members else [*workloads, *stored]), None)

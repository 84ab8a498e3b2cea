"""A plan: who goes, what that costs, who is spared, and what stands against it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.eviction import consequences, levers, protection, work
from vcctl.analysis.eviction.consequences import Consequence
from vcctl.analysis.eviction.protection import Objection, Rules
from vcctl.analysis.eviction.work import Work
from vcctl.errors import Refused, VcctlError
from vcctl.objects import ownership
from vcctl.objects.kubernetes.core import BUDGET
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored.holds import Hold
from vcctl.objects.volcano.jobs import JOB, Job
from vcctl.objects.volcano.scheduling import PODGROUP, PodGroup
from vcctl.sentences import Sentence, Text

_NAMED = 4


class Victim(Struct, eq=False):
    work: Work
    pods: Sequence[Pod]
    consequence: Consequence
    gpus: int
    """Thousandths, of its pods and those that go with them."""
    gpu_hours: float
    """Lost by its pods, by those that go with them, and by those left below the gang's minimum."""
    core_hours: float
    """The same for pods with no GPU."""
    hold: Hold | None = None
    note: Text = ""
    """Anything more that the command has to say about it."""
    fits: bool | None = None
    """Whether it finds room again, where a drain has worked that out."""
    destination: Sequence[str] = ()
    """The nodes that are reserved for it, if it is moved."""
    at_once: bool = False
    """Whether its pods must go together or not at all, when a drain waits for budgets."""

    def add_note(self, note: Text) -> None:
        self.note = sentences.join("; ", [self.note, note])

    @property
    def going(self) -> list[Pod]:
        return [*self.pods, *self.consequence.also]

    @property
    def by_eviction(self) -> bool:
        """Whether its pods go through the Eviction API. Under most holds their own controller deletes them."""
        return not self.hold or bool(self.work.entry and self.work.entry.evicted_under_hold)


class Spared(Struct):
    target: str
    namespace: str
    reason: Text
    flag: str | None = None


class Plan(Struct, kw_only=True):
    snapshot: Snapshot | None = None
    """What it was made from, if it has victims."""
    victims: Sequence[Victim] = ()
    spared: Sequence[Spared] = ()
    objections: Sequence[Objection] = ()
    """With any, the plan must not be carried out."""
    lifted: frozenset[str] = frozenset()
    """Codes of the objections that the user has overridden."""
    holds: Sequence[Hold] = ()
    """Those on anything but a victim."""
    optimal: bool | None = None
    """Whether no gentler plan exists; None where the user chose the victims."""
    notes: Sequence[Text] = ()
    warnings: Sequence[str] = ()
    refusal: Text = ""
    """Why no plan exists."""
    hint: Text = ""

    @property
    def is_empty(self) -> bool:
        return not (self.victims or self.holds)

    @property
    def details(self) -> dict[str, object]:
        """Further fields for JSON."""
        return {}

    @property
    def gpu_hours(self) -> float:
        return sum(victim.gpu_hours for victim in self.victims)

    @property
    def pods(self) -> list[Pod]:
        return [pod for victim in self.victims for pod in victim.pods]

    @property
    def terms(self) -> object:
        """What the user agrees to. Two plans with equal terms need only one confirmation."""
        held = (*self.holds, *(victim.hold for victim in self.victims if victim.hold))
        return (
            sorted(
                (v.work.key, sorted(pod.uid for pod in v.going), sentences.render(v.consequence.text))
                for v in self.victims
            ),
            {(hold.subject.uid, hold.lever, hold.changes) for hold in held},
            sorted(objection.code for objection in self.objections),
        )

    def raise_if_refused(self) -> None:
        if self.refusal:
            raise Refused(self.refusal, hint=self.hint)
        if self.objections:
            lines = [
                f"  {_names(each.pods)}: " + each.reason + (f" (override with {each.flag})" if each.flag else "")
                for each in self.objections
            ]
            hint = sentences.join("\n", [*lines, self.hint])
            raise Refused("nothing was evicted, because some pods are protected", hint=hint)


def _names(pods: Sequence[Pod]) -> str:
    return words.few((f"{pod.namespace}/{pod.name}" for pod in pods), _NAMED)


def require_whole(snapshot: Snapshot, purpose: str, *kinds: AnyKind) -> None:
    for kind in kinds:
        if not snapshot.sees(kind):
            why = " ".join(snapshot.warnings(kind))
            raise VcctlError(f"all {kind.plural} of {snapshot.origin} must be readable to {purpose}", hint=why)


def victim(snapshot: Snapshot, of: Work, pods: Sequence[Pod], hold: Hold | None = None) -> Victim:
    return priced(snapshot, of, pods, consequences.of(snapshot, of, pods, hold), hold)


def priced(snapshot: Snapshot, of: Work, pods: Sequence[Pod], consequence: Consequence, hold: Hold | None) -> Victim:
    hit = (*pods, *consequence.also, *consequence.stranded, *(of.placed if consequence.ends else ()))
    lost = {pod.name: pod for pod in hit if not pod.is_terminating}.values()
    checkpoint = None if consequence.ends else of.checkpoint(snapshot.now)  # a job that has ended resumes from nothing
    gpus = sum(work.gpus(snapshot, pod) for pod in (*pods, *consequence.also) if pod.holds_room)
    return Victim(
        of, pods, consequence, gpus, *work.loss(snapshot, lost, checkpoint), hold, levers.warning(hold) if hold else ""
    )


def victims(snapshot: Snapshot, pods: Iterable[Pod]) -> list[Victim]:
    """Just these pods, gathered by job."""
    return [victim(snapshot, each, own) for each, own in work.by_work(snapshot, pods).items()]


def held(snapshot: Snapshot, of: Work, *, deliberate: bool = False) -> Victim | Text:
    """All of the work under a hold, or why it can have none. A `deliberate` hold stays until it is released."""
    hold = levers.keep_away(snapshot, of)
    if isinstance(hold, Text):
        return hold
    hold.deliberate = deliberate
    return victim(snapshot, of, levers.removed_by(of, hold), hold)


def safe(snapshot: Snapshot, one: Victim, rules: Rules) -> Victim:
    """The whole job under a hold, if this eviction would or might end it.

    Where no hold saves it, the victim comes back as it is, and its consequence says why. A plan then objects to it.
    """
    if one.hold or not one.consequence.ends:
        return one
    if one.work.entry and not one.work.entry.hold_saves and not rules.preempting:
        return one  # a preemption is meant to stop a service, and its plan says what that ends
    kept = held(snapshot, one.work)
    if isinstance(kept, Text):
        text = one.consequence.text + "; it cannot be suspended first: " + kept
        return replace(one, consequence=replace(one.consequence, text=text))
    if kept.consequence.ends or kept.consequence.stops:
        return one
    if objections(snapshot, kept, rules) and not objections(snapshot, one, rules):
        return one  # the user allows its end, and something forbids the hold
    kept.add_note("with no hold, " + one.consequence.text)
    return kept


def gentlest(snapshot: Snapshot, one: Victim, rules: Rules) -> Victim:
    """Like `safe`. A job that goes whole anyway is also held if that saves a retry, or from staying aborted."""
    if one.consequence.also and not one.hold:
        one = victim(snapshot, one.work, [pod for pod in one.going if work.is_placed(pod)])
    plain = one.consequence
    if one.hold or plain.ends:
        return safe(snapshot, one, rules)
    if (plain.stops or plain.retries) and len(one.pods) == len(one.work.placed):
        kept = held(snapshot, one.work)
        if not (isinstance(kept, Text) or kept.consequence.ends or kept.consequence.stops):
            return kept if plain.stops or kept.consequence.retries < plain.retries else one
    return one


def objections(snapshot: Snapshot, one: Victim, rules: Rules) -> list[Objection]:
    """To this victim, were it the only one."""
    found = protection.objections(snapshot, one.pods, one.consequence, rules, by_eviction=one.by_eviction)
    return found + protection.overspent(snapshot, one.going)


def plan(snapshot: Snapshot, chosen: Sequence[Victim], rules: Rules) -> Plan:
    """With every objection to taking all of them together."""
    causes = defaultdict[tuple[str, Text], list[Pod]](list)
    for one in chosen:
        for each in protection.objections(snapshot, one.pods, one.consequence, rules, by_eviction=one.by_eviction):
            causes[each.code, each.reason] += each.pods
    found = [Objection(code, reason, pods, rules.flag(code)) for (code, reason), pods in causes.items()]
    found += protection.overspent(snapshot, [pod for one in chosen for pod in one.going])
    unread = {one.consequence.unread for one in chosen if one.consequence.unread} | {POD, PODGROUP, BUDGET}
    hidden = [kind for kind in unread if any(not snapshot.sees(kind, one.work.namespace) for one in chosen)]
    warnings = snapshot.warnings(*hidden) if hidden else []
    return Plan(snapshot=snapshot, victims=chosen, objections=found, lifted=rules.lifted, warnings=warnings)


def of_pods(snapshot: Snapshot, pods: Iterable[Pod], rules: Rules) -> Plan:
    """For just these pods. A job that their loss might end is suspended only if they are all that it has on nodes."""
    chosen, hints = [], []
    for one in victims(snapshot, pods):
        kept, named = safe(snapshot, one, rules), {pod.name for pod in one.pods}
        if kept.hold and any(pod.name not in named for pod in one.work.placed):
            hints.append(f"To suspend all of {one.work.label} and resume it instead: " + _command(one))
            kept = one
        chosen.append(kept)
    result = plan(snapshot, chosen, rules)
    result.hint = "" if "ends-job" in rules.lifted else sentences.join("\n", hints)
    return result


def _command(one: Victim) -> Sentence:
    """What takes the whole of its job."""
    own = one.work
    if own.job:
        target = ["job", own.job.name]
    elif own.placed[0].group in own.groups and len({pod.group for pod in own.placed}) == 1:
        target = ["podgroup", own.placed[0].group]
    else:
        target = ["pod", *(pod.name for pod in own.placed)]
    return sentences.vcctl("evict", *target, "-n", own.namespace)


def whole(snapshot: Snapshot, gang: Job | PodGroup, rules: Rules, *, hold: bool = False) -> Plan:
    """For all of a gang. With `hold`, it is kept away until it is released; pods of nobody's stay away anyhow."""
    own, label = work.of(snapshot, gang), ownership.label(JOB if isinstance(gang, Job) else PODGROUP, gang.name)
    members = own.pods if isinstance(gang, Job) else ownership.members(snapshot, gang)
    return _all_of(snapshot, own, label, members, rules, hold=hold)


def of_workload(snapshot: Snapshot, kind: AnyKind, job: Object, rules: Rules, *, hold: bool = False) -> Plan:
    """Like `whole`, for a job of any other kind in the table, with all its podgroups."""
    own = work.of_workload(snapshot, kind, job)
    for part in own.entry.parts if own.entry else ():
        if part in snapshot.gaps and not snapshot.sees(part, job.namespace):
            raise VcctlError(f"the pods of {own.label} cannot be told from others", hint=snapshot.gaps[part].message)
    members = [
        pod
        for pod in snapshot.all(POD)
        if pod.namespace == job.namespace
        and (pod is job or any(link.found is job for link in ownership.chain(snapshot, pod)))
    ]
    if kind == POD:
        own = work.of(snapshot, members[0])
    elif members and (above := work.of(snapshot, members[0])) is not own:
        command = sentences.vcctl("evict", "job", above.label, "-n", job.namespace)
        raise Refused(f"the pods of {own.label} belong to {above.label}", hint="To evict all of that: " + command)
    return _all_of(snapshot, own, ownership.label(kind, job.name), members, rules, hold=hold)


def _all_of(snapshot: Snapshot, own: Work, label: str, members: Sequence[Pod], rules: Rules, *, hold: bool) -> Plan:
    placed = {pod.name: pod for pod in members if work.is_placed(pod)}
    if not (hold and own.owner):
        if not placed:
            return Plan(notes=[f"{label} has no pod on a node, so there is nothing to evict."])
        return plan(snapshot, [safe(snapshot, one, rules) for one in victims(snapshot, placed.values())], rules)
    if any(pod.name not in placed for pod in own.placed):
        raise Refused(f"{label} cannot be held alone, as {own.label} also runs other pods", hint="Leave out --hold.")
    one = held(snapshot, own, deliberate=True)
    if isinstance(one, Text):
        raise Refused(f"{label} cannot be held: " + one, hint="Without --hold it is only evicted.")
    others = [safe(snapshot, each, rules) for each in victims(snapshot, placed.values()) if each.work is not own]
    result = plan(snapshot, [one, *others], rules)
    result.notes = ["It stays away until: " + sentences.vcctl("release", own.label, "-n", own.namespace)]
    return result

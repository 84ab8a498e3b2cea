"""A plan: who goes, what that costs, who is spared, and what stands against it."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from vcctl.analysis import words
from vcctl.analysis.eviction import consequences, levers, protection, work
from vcctl.analysis.eviction.consequences import Consequence
from vcctl.analysis.eviction.protection import Objection, Rules
from vcctl.analysis.eviction.work import Work
from vcctl.errors import Refused, VcctlError
from vcctl.objects import ownership
from vcctl.objects.core import BUDGET
from vcctl.objects.holds import Hold
from vcctl.objects.jobs import JOB, Job
from vcctl.objects.meta import AnyKind
from vcctl.objects.pods import POD, Pod
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano import PODGROUP, PodGroup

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
    note: str = ""
    """Anything more that the command has to say about it."""
    fits: bool | None = None
    """Whether it finds room again, where a drain has worked that out."""
    at_once: bool = False
    """Whether its pods must go together or not at all, when a drain waits for budgets."""

    @property
    def going(self) -> list[Pod]:
        return [*self.pods, *self.consequence.also]

    @property
    def by_eviction(self) -> bool:
        """Whether its pods go through the Eviction API. Under most holds their own controller deletes them."""
        return not self.hold or self.hold.kind.group == "apps"


class Spared(Struct):
    target: str
    namespace: str
    reason: str
    flag: str | None = None


class Plan(Struct, kw_only=True):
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
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    refusal: str = ""
    """Why no plan exists."""
    hint: str = ""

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
            sorted((v.work.key, sorted(pod.uid for pod in v.going), v.consequence.text) for v in self.victims),
            {(hold.subject.uid, hold.lever, hold.changes) for hold in held},
            sorted(objection.code for objection in self.objections),
        )

    def raise_if_refused(self) -> None:
        if self.refusal:
            raise Refused(self.refusal, hint=self.hint)
        if self.objections:
            lines = [
                f"  {_names(each.pods)}: {each.reason}" + (f" (override with {each.flag})" if each.flag else "")
                for each in self.objections
            ]
            raise Refused("nothing was evicted, because some of it is protected", hint="\n".join(lines))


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
    lost = [pod for pod in (*pods, *consequence.also, *consequence.stranded) if not pod.is_terminating]
    gpus = sum(work.gpus(snapshot, pod) for pod in (*pods, *consequence.also) if pod.holds_room)
    return Victim(of, pods, consequence, gpus, *work.loss(snapshot, lost), hold)


def victims(snapshot: Snapshot, pods: Iterable[Pod]) -> list[Victim]:
    """Just these pods, gathered by job."""
    return [victim(snapshot, each, own) for each, own in work.by_work(snapshot, pods).items()]


def held(snapshot: Snapshot, of: Work) -> Victim | str:
    """All of the work, kept away until it is released; or why it cannot be."""
    hold = levers.keep_away(snapshot, of)
    return hold if isinstance(hold, str) else victim(snapshot, of, levers.removed_by(of, hold), hold)


def objections(snapshot: Snapshot, one: Victim, rules: Rules) -> list[Objection]:
    """To this victim, were it the only one."""
    found = protection.objections(snapshot, one.pods, one.consequence, rules, by_eviction=one.by_eviction)
    return found + protection.overspent(snapshot, one.going)


def plan(snapshot: Snapshot, chosen: Sequence[Victim], rules: Rules) -> Plan:
    """With every objection to taking all of them together."""
    causes = defaultdict[tuple[str, str], list[Pod]](list)
    for one in chosen:
        for each in protection.objections(snapshot, one.pods, one.consequence, rules, by_eviction=one.by_eviction):
            causes[each.code, each.reason] += each.pods
    found = [Objection(code, reason, pods) for (code, reason), pods in causes.items()]
    found += protection.overspent(snapshot, [pod for one in chosen for pod in one.going])
    unread = {one.consequence.unread for one in chosen if one.consequence.unread} | {POD, PODGROUP, BUDGET}
    hidden = [kind for kind in unread if any(not snapshot.sees(kind, one.work.namespace) for one in chosen)]
    warnings = snapshot.warnings(*hidden) if hidden else []
    return Plan(victims=chosen, objections=found, lifted=rules.lifted, warnings=warnings)


def whole(snapshot: Snapshot, gang: Job | PodGroup, rules: Rules, *, hold: bool = False) -> Plan:
    """For all of a gang. With `hold`, it is kept away until it is released; pods of nobody's stay away anyhow."""
    own, label = work.of(snapshot, gang), ownership.label(JOB if isinstance(gang, Job) else PODGROUP, gang.name)
    members = own.pods if isinstance(gang, Job) else ownership.members(snapshot, gang)
    placed = {pod.name: pod for pod in members if work.is_placed(pod)}
    if not (hold and own.owner):
        if not placed:
            return Plan(notes=[f"{label} has no pod on a node, so there is nothing to evict."])
        return plan(snapshot, victims(snapshot, placed.values()), rules)
    if any(pod.name not in placed for pod in own.placed):
        raise Refused(f"{label} cannot be held alone, as {own.label} also runs other pods", hint="Leave out --hold.")
    one = held(snapshot, own)
    if isinstance(one, str):
        raise Refused(f"{label} cannot be held: {one}", hint="Without --hold it is evicted, and then queues again.")
    assert one.hold
    one.hold.deliberate = True
    others = [each for each in victims(snapshot, placed.values()) if each.work is not own]
    result = plan(snapshot, [one, *others], rules)
    result.notes = [f"It stays away until: {shlex.join(['vcctl', 'release', own.label, '-n', own.namespace])}"]
    return result

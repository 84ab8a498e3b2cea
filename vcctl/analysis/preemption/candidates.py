"""What a preemption may choose from: whole gangs, or pods above a gang's minimum, that nothing protects."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from msgspec import Struct

from vcctl import sentences
from vcctl.analysis.eviction import budgets, consequences, levers, plans, work
from vcctl.analysis.eviction.plans import Spared, Victim
from vcctl.analysis.eviction.protection import Rules
from vcctl.analysis.eviction.work import Work
from vcctl.analysis.preemption.solver import Option, Row
from vcctl.objects import ownership, quantity
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.quantity import Amounts
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import holds
from vcctl.objects.volcano.scheduling import PodGroup
from vcctl.sentences import Text


class Choice(Struct, eq=False, dict=True):
    victims: Sequence[Victim]
    pods: Sequence[Pod]
    """Those that give up room."""
    is_surplus: bool = False

    @cached_property
    def queue(self) -> str:
        return self.victims[0].work.queue

    @cached_property
    def amounts(self) -> Amounts:
        return quantity.total(pod.requests for pod in self.pods)

    @cached_property
    def option(self) -> Option:
        frees = defaultdict[str, Amounts](dict)
        for pod in self.pods:
            quantity.add(frees[pod.node], pod.requests)
        hours = sum(each.gpu_hours for each in self.victims), sum(each.core_hours for each in self.victims)
        return Option(frees, (*hours, len(self.pods)))


class Candidates:
    """Of work that `must_hold` picks, it offers only what can be kept from coming back."""

    def __init__(
        self, snapshot: Snapshot, rules: Rules, *, must_hold: Callable[[Work], bool] = lambda _: False
    ) -> None:
        self.choices = list[Choice]()
        self._snapshot, self._rules = snapshot, rules
        self._must_hold = must_hold
        self._rows = list[Row]()
        self._spared: dict[tuple[str, str, Text], Spared] = {}
        self._offered = set[object]()

    @property
    def spared(self) -> list[Spared]:
        return list(self._spared.values())

    def add(self, each: Work) -> None:
        """Offer what can be taken of this work, unless it was offered before."""
        if each in self._offered:
            return
        self._offered.add(each)
        if taken := _taken(each):
            self._spare(each, taken)
            return
        holding = any(pod.controller for pod in each.placed) and self._must_hold(each)
        gangs = [(group, _placed(self._snapshot, group)) for group in each.groups.values()]
        if holding:
            self._offer_held(each)
        else:
            for pods in (*(pods for _, pods in gangs), *([pod] for pod in each.placed if pod.group not in each.groups)):
                self._offer_whole(pods)
        for group, _ in gangs:
            self._offer_surplus(each, group, trimming=holding)

    def rows(self) -> list[Row]:
        """Gang minimums, disruption budgets, and that no pod is taken twice."""
        takers, spent = defaultdict[object, list[int]](list), defaultdict[object, Counter[int]](Counter)
        allowed = {}
        for number, choice in enumerate(self.choices):
            for pod in choice.pods:
                takers[pod.key].append(number)
            for charge in budgets.charges(self._snapshot, choice.pods):
                spent[charge.budget.key][number] = len(charge.pods)
                allowed[charge.budget.key] = charge.allowed
        once = (Row(dict.fromkeys(numbers, 1.0), most=1) for numbers in takers.values() if len(numbers) > 1)
        return [*self._rows, *once, *(Row(spent[key], most=most) for key, most in allowed.items())]

    def _offer_whole(self, pods: Sequence[Pod]) -> None:
        victims = [plans.gentlest(self._snapshot, one, self._rules) for one in plans.victims(self._snapshot, pods)]
        going = frozenset(pod.key for one in victims for pod in one.going)
        if going and going not in self._offered:
            self._offered.add(going)
            self._offer(victims)

    def _offer_held(self, each: Work) -> None:
        held = plans.held(self._snapshot, each)
        if isinstance(held, Text):
            self._spare(each, "its pods would be re-created at once, and it cannot be held: " + held)
        else:
            self._offer([held])

    def _offer(self, victims: Sequence[Victim], *, is_surplus: bool = False) -> int | None:
        """The number of the new choice; None if something stands against it."""
        going = [pod for one in victims for pod in one.going if work.is_placed(pod)]
        names, clear = {pod.name for pod in going}, True
        for one in victims:
            for reason, flag in _reasons(self._snapshot, one, self._rules, names):
                self._spare(one.work, reason, flag)
                clear = False
        if not (clear and going):
            return None
        self.choices.append(Choice(victims, going, is_surplus))
        return len(self.choices) - 1

    def _offer_surplus(self, each: Work, group: PodGroup, *, trimming: bool) -> None:
        """Each pod is a choice of its own, and rows keep the gang and its roles at their minimums."""
        present = consequences.occupying(self._snapshot, group)
        spare = len(present) - max(group.spec.min_member, 1)
        if spare <= 0 or group.spec.sub_group_policy or not (gang := consequences.as_gang(group, present)).is_ready():
            return
        own = [pod for pod in present if pod.holds_room]
        if len(work.by_work(self._snapshot, own)) > 1:
            return  # a gang of several owners goes whole or not at all
        least, lines = gang.role_minimums, [[pod] for pod in own]
        if trimming:
            least = least | {task.name: task.minimum for task in (each.job.spec.tasks if each.job else ())}
            lines = self._trimmable(each, group)
        numbers, costly = dict[int, Pod](), {role for role, n in least.items() if gang.role_occupied.get(role, 0) <= n}
        for line in lines:
            before = None
            for pod in line[:spare]:
                if pod.role in costly or each.leads(pod):
                    break
                effect = consequences.for_owner(self._snapshot, each, [pod], None)
                if effect.ends or effect.also or (each.job and effect.retries):
                    costly |= {pod.role} if each.job or effect.retries else set()
                    break
                number = self._offer([plans.priced(self._snapshot, each, [pod], effect, None)], is_surplus=True)
                if number is None:
                    break
                if before is not None:
                    self._rows.append(Row({number: 1, before: -1}, most=0))
                numbers[before := number] = pod
        self._rows.append(Row(dict.fromkeys(numbers, 1.0), most=self._survivable(each, [*numbers.values()][:spare])))
        for role in {pod.role for pod in numbers.values()}:
            of_role = {number: pod for number, pod in numbers.items() if pod.role == role}
            most = min(gang.role_occupied[role] - least.get(role, 0), self._survivable(each, [*of_role.values()]))
            if most < len(of_role):
                self._rows.append(Row(dict.fromkeys(of_role, 1.0), most=most))

    def _survivable(self, each: Work, pods: Sequence[Pod]) -> int:
        """How many of these it can lose. Together they may exceed a backoffLimit, or complete a task."""

        def ends_it(count: int) -> bool:
            return consequences.for_owner(self._snapshot, each, pods[:count], None).ends

        return bisect.bisect(range(1, len(pods) + 1), False, key=ends_it)

    def _trimmable(self, each: Work, group: PodGroup) -> list[list[Pod]]:
        lines = [line for line in levers.trim_order(each) or () if line and line[0].group == group.name]
        firsts = {line[0].role: line[0] for line in lines}
        roles = {role for role, pod in firsts.items() if not isinstance(levers.trim(self._snapshot, each, [pod]), Text)}
        return [line for line in lines if line[0].role in roles]

    def _spare(self, each: Work, reason: Text, flag: str | None = None) -> None:
        self._spared[(*each.key, reason)] = Spared(each.label, each.namespace, reason, flag)


def victims(snapshot: Snapshot, chosen: Sequence[Choice]) -> list[Victim]:
    """One for each job, with its surplus pods together."""
    whole = [one for choice in chosen if not choice.is_surplus for one in choice.victims]
    surplus = [pod for choice in chosen if choice.is_surplus for pod in choice.pods]
    plain = [*(pod for one in whole if not one.hold for pod in one.pods), *surplus]
    return sorted([*(one for one in whole if one.hold), *plans.victims(snapshot, plain)], key=lambda one: one.work.key)


def kept_away(snapshot: Snapshot, one: Victim, rules: Rules) -> Victim:
    """The same victim under a hold; unchanged if it needs none or can have none."""
    if one.hold or not any(pod.controller for pod in one.pods):
        return one
    if len(one.going) >= len(one.work.placed):
        held = plans.held(snapshot, one.work)
    else:
        hold = levers.trim(snapshot, one.work, one.pods)
        held = hold if isinstance(hold, Text) else plans.victim(snapshot, one.work, one.pods, hold)
    return one if isinstance(held, Text) or held.consequence.stops or plans.objections(snapshot, held, rules) else held


def _placed(snapshot: Snapshot, group: PodGroup) -> list[Pod]:
    return [pod for pod in ownership.members(snapshot, group) if work.is_placed(pod)]


def _taken(each: Work) -> Text:
    """Why it belongs to another command."""
    if any(holds.on(POD, pod) for pod in each.placed):
        return "another preempt has taken it; if that one died, run `" + sentences.vcctl("release") + "`"
    return levers.held_by(each.owner.kind, each.owner.found) if each.owner and each.owner.found else ""


def _reasons(snapshot: Snapshot, one: Victim, rules: Rules, going: set[str]) -> Iterator[tuple[Text, str | None]]:
    yield from ((each.reason, each.flag) for each in plans.objections(snapshot, one, rules))
    if one.consequence.stops:
        yield one.consequence.text, None
    if any(pod.name not in going for pod in one.consequence.stranded):
        yield "its gang has other owners' pods, which would be left below the minimum", None

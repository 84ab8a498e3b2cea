"""Choosing victims: take candidates in order until every gauge is covered, then put back whoever was not needed.

A job that an eviction might end is the last choice. It goes whole, under a hold.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from vcctl.analysis.eviction import budgets, consequences, plans, protection, work
from vcctl.analysis.eviction.plans import Spared
from vcctl.analysis.eviction.protection import Rules
from vcctl.analysis.eviction.work import Work
from vcctl.analysis.pressure.gauges import Gauge, NodePressure
from vcctl.objects.integrations.yarn import YarnContainer
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.snapshot import Snapshot
from vcctl.sentences import Text

Candidate = Pod | YarnContainer
Key = tuple[str, str]


def key_of(candidate: Candidate) -> Key:
    return candidate.key if isinstance(candidate, Pod) else (candidate.manager.node, candidate.id)


def node_of(candidate: Candidate) -> str:
    return candidate.node if isinstance(candidate, Pod) else candidate.manager.node


class Choice:
    """One for all nodes, because gangs and budgets span them."""

    def __init__(
        self,
        snapshot: Snapshot,
        node_pressures: Iterable[NodePressure],
        containers: Mapping[str, Sequence[YarnContainer]],
        may_go: Callable[[Pod], bool],
        rules: Rules,
        limit: int | None = None,
    ) -> None:
        """`containers` are those that may be killed, by node. `limit` caps how many pods and containers go."""
        self.taken: dict[Key, Candidate] = {}
        self.pods = defaultdict[Work, dict[Key, Pod]](dict)
        self.freed = Counter[Gauge]()
        self.spared: dict[Key, Spared] = {}
        self.is_capped = False
        self.size = 0
        """How many containers and pods go, with the pods that job policies delete."""
        self._snapshot, self._containers, self._may_go = snapshot, containers, may_go
        self._rules, self._limit = rules, limit
        self._strains = {node_pressure.name: node_pressure for node_pressure in node_pressures}
        self._going = defaultdict[Work, dict[Key, Pod]](dict)
        self._spent = Counter[Key]()
        self._holds: dict[Work, plans.Victim] = {}
        """Jobs that go whole, under a hold, for as long as losing their chosen pods might end them."""
        self._kept: dict[Work, plans.Victim] = {}
        self._loose: dict[Work, bool] = {}
        self._returned: set[Key] = set()
        """Pods that were put back although a gauge missed them. Each is only once, so that the search ends."""
        self._hopeless: set[tuple[Work, str]] = set()
        """Roles of jobs, any further pod of which would meet the objection that the last one met."""

    def settle(self, done: Iterable[Candidate] = (), failed: Collection[Key] = ()) -> None:
        """`done` have been taken already, and count as freed. `failed` would not go, and are passed over."""
        for candidate in done:
            self._put(candidate)
        fixed = set(self.taken)
        needs = [(s, gauge) for s in self._strains.values() for gauge in s.gauges if gauge.needed]
        queues = [(gauge, [c for c in self._in_order(s, gauge) if key_of(c) not in failed]) for s, gauge in needs]
        while True:  # whoever is put back returns a share of a budget or of the cap, which another may need
            self.is_capped, self._hopeless = False, set()
            for gauge, queue in queues:
                self._fill(gauge, queue)
            self._hopeless = set()
            for gauge, queue in queues if self._kept else ():
                self._fill(gauge, queue, may_hold=True)
            chosen = [candidate for key, candidate in self.taken.items() if key not in fixed]
            chosen.sort(key=lambda each: (isinstance(each, Pod) and self._work(each) in self._holds, _worth(each)))
            if not sum(self._put_back(candidate) for candidate in chosen[::-1]):
                return

    def gains(self, candidate: Candidate) -> Iterator[tuple[Gauge, int]]:
        """What its going frees. A container is outside every pod's requests, so it eases only usage."""
        if not (node_pressure := self._strains.get(node_of(candidate))):
            return
        for gauge in (gauge for gauge in node_pressure.gauges if gauge.needed):
            if isinstance(candidate, Pod):
                yield gauge, node_pressure.frees(gauge, candidate) or 0
            elif gauge.trigger.kind == "usage":
                yield gauge, candidate.allocation.get(gauge.trigger.resource, 0)

    def _in_order(self, node_pressure: NodePressure, gauge: Gauge) -> list[Candidate]:
        """Containers, opportunistic then newest; pods, lowest priority then largest."""
        containers = sorted(self._containers.get(node_pressure.name, ()), key=lambda each: each.birth, reverse=True)
        pods = [pod for pod in node_pressure.pods if not pod.is_terminating and self._may_go(pod)]
        pods.sort(key=lambda pod: (-(node_pressure.frees(gauge, pod) or 0), -(pod.started or 0), pod.key))
        useful = (each for each in containers if dict(self.gains(each)).get(gauge))
        candidates: list[Candidate] = [*useful, *(pod for pod in pods if node_pressure.frees(gauge, pod) != 0)]
        return sorted(candidates, key=_worth)

    def _fill(self, gauge: Gauge, queue: Sequence[Candidate], *, may_hold: bool = False) -> None:
        for candidate in queue:
            if self.freed[gauge] >= gauge.needed:
                return
            if key_of(candidate) in self.taken:
                continue
            if isinstance(candidate, Pod):
                self._try(gauge, candidate, may_hold)
            elif self._fits(1):
                self._put(candidate)

    def _try(self, gauge: Gauge, pod: Pod, may_hold: bool) -> None:
        own = self._work(pod)
        if pod.key in self._going[own] or (own, pod.role) in self._hopeless or not self._fits(1):
            return
        spared = partial(Spared, f"pod/{pod.name}", pod.namespace)
        if why := self._unsuited(gauge, pod):
            self.spared[pod.key] = spared(why)
            return
        together = [pod] if self._is_loose(own) else [*self.pods[own].values(), pod]
        consequence = consequences.for_owner(self._snapshot, own, together, None)
        if consequence.ends and (kept := self._under_hold(own, together)):
            new = [each for each in kept.going if each.key not in self._going[own]]
            against = self._objection(gauge, kept.pods, new, kept.consequence, by_eviction=kept.by_eviction)
            if not against and may_hold and self._fits(len(new)):
                self._holds[own] = kept
                self._put(pod)
                for each in new:
                    self.spared.pop(each.key, None)
                return
            if not against:
                self._hopeless.add((own, pod.role))
                return
            if "ends-job" not in self._rules.lifted:
                cost = "its eviction may end the job, which cannot be suspended instead: " + against[0]
                self.spared[pod.key] = Spared(
                    own.label, pod.namespace, cost, against[1] or self._rules.flag("ends-job")
                )
                self._hopeless.add((own, pod.role))
                return
        ends = consequence.ends and "ends-job" not in self._rules.lifted
        if ends:  # objection enough, so the many pods that go with it need no looking at
            consequence.also = ()
        new = [each for each in (pod, *consequence.also) if each.key not in self._going[own]]
        if against := self._objection(gauge, [pod], new, consequence):
            self.spared[pod.key] = spared(*against)
            if own.job and (ends or len(new) == len(own.placed) > 1):
                self.spared[pod.key].target = own.label
                self._hopeless.add((own, pod.role))
        elif self._fits(len(new)):
            self.spared.pop(pod.key, None)
            self._put(pod)

    def _under_hold(self, own: Work, pods: Sequence[Pod]) -> plans.Victim | None:
        """The whole job, if a hold saves it from what losing these pods would do."""
        if own not in self._kept and own.entry and own.entry.is_holdable:
            self._kept[own] = plans.safe(self._snapshot, plans.victim(self._snapshot, own, pods), self._rules)
        return kept if (kept := self._kept.get(own)) and kept.hold else None

    def _is_loose(self, own: Work) -> bool:
        """Whether each of its pods goes alone and at no cost, so that a gang of thousands is never weighed whole."""
        if own not in self._loose:
            one, every = (
                consequences.for_owner(self._snapshot, own, some, None) for some in (own.placed[:1], own.placed)
            )
            self._loose[own] = not (one.also or every.retries or every.ends or every.stops)
        return self._loose[own]

    def _unsuited(self, gauge: Gauge, pod: Pod) -> str:
        if why := gauge.objection(pod):
            return why
        return "" if dict(self.gains(pod))[gauge] else "no fresh sample says what it uses"

    def _objection(
        self,
        gauge: Gauge,
        pods: Sequence[Pod],
        new: Sequence[Pod],
        consequence: consequences.Consequence,
        *,
        by_eviction: bool = True,
    ) -> tuple[Text, str | None] | None:
        """To taking these pods on top of those already taken: the reason, and the flag that lifts it."""
        if other := next((each for each in new if not self._may_go(each)), None):
            return f"pod/{other.name} would be deleted too, and is not best-effort", None
        if other := next((each for each in new if gauge.objection(each)), None):
            return f"pod/{other.name} would be deleted too, and {gauge.objection(other)}", None
        if found := protection.objections(self._snapshot, pods, consequence, self._rules, by_eviction=by_eviction):
            worst = min(found, key=lambda each: bool(each.flag))
            return worst.reason, worst.flag
        for charge in budgets.charges(self._snapshot, new):
            if self._spent[charge.budget.key] + len(charge.pods) > charge.allowed:
                alone = protection.overspent(self._snapshot, new)
                return alone[0].reason if alone else f"disruption budget {charge.budget.name} allows no more", None
        return None

    def _fits(self, more: int) -> bool:
        fits = self._limit is None or self.size + more <= self._limit
        self.is_capped |= not fits
        return fits

    def _work(self, pod: Pod) -> Work:
        (own,) = work.by_work(self._snapshot, [pod])
        return own

    def _going_with(self, own: Work, pods: Sequence[Pod]) -> dict[Key, Pod]:
        if kept := self._held(own, pods):
            return {pod.key: pod for pod in (*pods, *kept.going)}
        also = consequences.for_owner(self._snapshot, own, pods, None).also if pods else ()
        return {pod.key: pod for pod in (*pods, *also)}

    def _held(self, own: Work, pods: Sequence[Pod]) -> plans.Victim | None:
        is_held = pods and own in self._holds and consequences.for_owner(self._snapshot, own, pods, None).ends
        return self._holds[own] if is_held else None

    def _put(self, candidate: Candidate) -> None:
        self.taken[key_of(candidate)] = candidate
        if isinstance(candidate, YarnContainer):
            self._count([candidate], 1)
            return
        own = self._work(candidate)
        self.pods[own][candidate.key] = candidate
        going = self._going_with(own, [candidate] if self._is_loose(own) else [*self.pods[own].values()])
        self._count([pod for key, pod in going.items() if key not in self._going[own]], 1)
        self._going[own] |= going

    def _put_back(self, candidate: Candidate) -> bool:
        """If no gauge would miss it. One that could not have taken it has no claim, and must find another."""
        staying: list[Candidate] = [candidate]
        own = self._work(candidate) if isinstance(candidate, Pod) else None
        if own and not self._is_loose(own):
            going = self._going_with(own, [pod for pod in self.pods[own].values() if pod is not candidate])
            staying = [pod for key, pod in self._going[own].items() if key not in going]
        lost = Counter[Gauge]()
        for each in staying:
            lost.update(dict(self.gains(each)))
        if missed := [gauge for gauge, amount in lost.items() if amount and self.freed[gauge] - amount < gauge.needed]:
            is_claimed = not isinstance(candidate, Pod) or any(not gauge.objection(candidate) for gauge in missed)
            if is_claimed or key_of(candidate) in self._returned:
                return False
            self._returned.add(key_of(candidate))
        self._count(staying, -1)
        del self.taken[key_of(candidate)]
        if own:
            del self.pods[own][key_of(candidate)]
            for each in staying:
                del self._going[own][key_of(each)]
        return True

    def _count(self, going: Sequence[Candidate], sign: int) -> None:
        self.size += sign * len(going)
        for each in going:
            for gauge, amount in self.gains(each):
                self.freed[gauge] += sign * amount
        for charge in budgets.charges(self._snapshot, (each for each in going if isinstance(each, Pod))):
            self._spent[charge.budget.key] += sign * len(charge.pods)

    def victims(self, done: Collection[Key]) -> list[plans.Victim]:
        """By job, leaving out the pods in `done`, whose retries and gaps in the gang still count."""
        found = []
        for own, by_key in self.pods.items():
            pods = list(by_key.values())
            if kept := self._held(own, pods):
                found.append(replace(kept, pods=[pod for pod in kept.pods if pod.key not in done]))
            elif new := [pod for pod in pods if pod.key not in done]:
                found.append(plans.priced(self._snapshot, own, new, consequences.of(self._snapshot, own, pods), None))
        return found


def _worth(candidate: Candidate) -> tuple[int, int]:
    """The least goes first, and the greatest is the first to be put back."""
    if isinstance(candidate, Pod):
        return 2, candidate.spec.priority or 0
    if candidate.master != "no":
        return 1, candidate.master == "yes"
    return 0, not candidate.opportunistic

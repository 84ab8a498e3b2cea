"""The plan that relieves the nodes under pressure."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from msgspec import Struct

from vcctl.analysis.eviction import consequences, plans, work
from vcctl.analysis.eviction.plans import Plan, Spared, Victim
from vcctl.analysis.eviction.protection import Rules
from vcctl.analysis.pressure.choice import Candidate, Choice, Key, key_of
from vcctl.analysis.pressure.gauges import WORST_FIRST, Confirmation, Gauge, NodePressure
from vcctl.analysis.pressure.thresholds import Settings, Trigger
from vcctl.analysis.words import count
from vcctl.errors import UsageError, VcctlError
from vcctl.objects import clock, resources
from vcctl.objects.integrations import colocation
from vcctl.objects.integrations.usage import NODE_METRIC, NODE_USAGE, POD_USAGE, SUMMARY
from vcctl.objects.integrations.yarn import Roster, YarnContainer
from vcctl.objects.kubernetes.core import CONFIG_MAP, EVENT
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.kubernetes.selectors import LabelSelector
from vcctl.objects.quantity import CPU, MEMORY, Amounts
from vcctl.objects.snapshot import Snapshot

_NAMED = 3


class Request(Struct, frozen=True, kw_only=True):
    node: str = ""
    """Empty for all."""
    triggers: Sequence[Trigger] = ()
    """With none, the cluster's settings give them."""
    selector: LabelSelector | None = None
    rules: Rules = Rules()
    masters: bool = False
    max_age: float = 180
    limit: int | None = None
    since: Mapping[str, float] = {}
    """For each node, the time before which no sample counts."""
    resting: Collection[str] = ()
    """Nodes to leave alone."""
    confirmation: Confirmation = Confirmation()

    def is_best_effort(self, pod: Pod) -> bool:
        return colocation.is_best_effort(pod) or bool(self.selector and self.selector.matches(pod.labels))

    def is_manager(self, pod: Pod) -> bool:
        key, value = self.rules.node_manager
        return pod.metadata.labels.get(key) == value

    def may_go(self, pod: Pod) -> bool:
        return self.is_best_effort(pod) and not self.is_manager(pod)


class PressurePlan(Plan, kw_only=True):
    planner: "Planner"
    containers: Sequence[YarnContainer] = ()
    freed: Mapping[Gauge, int] = {}
    frees: Mapping[Victim, Amounts] = {}
    """On the nodes under pressure, of the resources that they are short of."""
    size: int = 0
    """How many pods and containers go."""

    @property
    def is_empty(self) -> bool:
        return not (self.victims or self.containers)

    @property
    def terms(self) -> object:
        return super().terms, sorted(each.id for each in self.containers)

    def missing(self, gauge: Gauge) -> int:
        return max(gauge.needed - self.freed.get(gauge, 0), 0)

    @property
    def short(self) -> list[str]:
        """The nodes that it leaves under pressure."""
        return [
            node_pressure.name for node_pressure in self.planner.pressed if any(map(self.missing, node_pressure.gauges))
        ]


class Planner:
    def __init__(self, snapshot: Snapshot, request: Request) -> None:
        self.snapshot, self.request = snapshot, request
        self.rosters: Sequence[Roster] = ()
        """Of `managers`, for whoever can read them to fill in."""
        nodes = [snapshot.require(NODE, request.node)] if request.node else snapshot.all(NODE)
        self._settings = None if request.triggers else Settings(snapshot)
        marked = ((node, self._settings.of(node) if self._settings else request.triggers) for node in nodes)
        self.node_pressures = [
            NodePressure(
                snapshot, node, triggers, request.max_age, request.since.get(node.name, 0), request.confirmation
            )
            for node, triggers in marked
            if triggers
        ]
        if not self.node_pressures:
            where = f"node {request.node!r}" if request.node else f"any node of {snapshot.origin}"
            unread = snapshot.warnings(colocation.NODE_SLO, CONFIG_MAP)
            raise UsageError(
                f"found no Koordinator or Volcano setting that enables eviction on {where}",
                hint=" ".join([*self._troubles(), *unread, "Give the thresholds, as in --memory 85:75 or --cpu 90."]),
            )

    def as_of_newest_sample(self) -> Snapshot:
        """A kubectl dump has no time but its objects' creation, and it cannot have been made before its samples."""
        old, times = (
            self.snapshot,
            [sample.time for node_pressure in self.node_pressures for sample in node_pressure.samples],
        )
        return Snapshot(old.objects, now=max([old.now, *times]), origin=old.origin, gaps=old.gaps)

    @property
    def pressed(self) -> list[NodePressure]:
        """Those that must shed something, the hottest first."""
        found = [
            s for s in self.node_pressures if s.name not in self.request.resting and any(g.needed for g in s.gauges)
        ]
        return sorted(found, key=lambda s: -max(g.percent or 0 for g in s.gauges if g.needed))

    @property
    def is_blind(self) -> bool:
        """Whether no node has a fresh sample."""
        return not any(node_pressure.fresh for node_pressure in self.node_pressures)

    @property
    def needs_pods(self) -> bool:
        return self.is_blind or any(
            s.looks_hot or any(t.kind != "usage" for t in s.triggers) for s in self.node_pressures
        )

    @property
    def kubelets(self) -> list[str]:
        """The nodes worth a call of their own: those that look hot or, with no other sample, all that could shed."""
        if self.request.node:
            return [self.request.node]
        blind = self.is_blind
        return [s.name for s in self.node_pressures if (blind or s.looks_hot) and self._has_best_effort(s)]

    @property
    def managers(self) -> list[Pod]:
        """The NodeManagers whose containers are candidates."""
        return [pod for pod in self._managers() if self.request.is_best_effort(pod)]

    @property
    def may_hold(self) -> bool:
        """Whether a plan might suspend a job, were it only in the place of a victim that will not go."""
        pods = (pod for node_pressure in self.pressed for pod in node_pressure.pods if self.request.may_go(pod))
        holdable = (own for own in work.by_work(self.snapshot, pods) if own.entry and own.entry.is_holdable)
        return any(consequences.for_owner(self.snapshot, own, own.placed, None).ends for own in holdable)

    def _managers(self) -> Iterator[Pod]:
        for node_pressure in self.pressed:
            if any(gauge.needed and gauge.trigger.kind == "usage" for gauge in node_pressure.gauges):
                yield from (
                    pod for pod in node_pressure.pods if self.request.is_manager(pod) and not pod.is_terminating
                )

    def _has_best_effort(self, node_pressure: NodePressure) -> bool:
        return any(map(self.request.is_best_effort, node_pressure.pods))

    def plan(
        self, done: Sequence[Candidate] = (), failed: Collection[Key] = (), limit: int | None = None
    ) -> PressurePlan:
        """What must still go, given what is `done` and what `failed`. A `limit` replaces the request's."""
        request, pressed, killable = self.request, self.pressed, defaultdict[str, list[YarnContainer]](list)
        listed = {key_of(each): each for roster in self.rosters for each in roster.containers}
        for each in listed.values():
            if each.state == "RUNNING" and (request.masters or each.master == "no"):
                killable[each.manager.node].append(each)
        limit = request.limit if limit is None else limit
        choice = Choice(self.snapshot, pressed, killable, request.may_go, request.rules, limit)
        choice.settle(done, failed)
        past = {key_of(each) for each in done}
        checked = plans.plan(self.snapshot, choice.victims(past), request.rules)
        plan = PressurePlan(
            planner=self,
            victims=checked.victims,
            objections=checked.objections,
            containers=[c for key, c in choice.taken.items() if isinstance(c, YarnContainer) and key not in past],
            freed=choice.freed,
            size=choice.size,
            spared=[*self._spared_yarn(listed.values()), *choice.spared.values()],
            warnings=[*self._warnings(), *checked.warnings],
        )
        plan.frees = {victim: _annotate(victim, choice) for victim in plan.victims}
        plan.notes = list(self._notes(plan, choice.is_capped))
        if plan.is_empty and not done:
            plan.refusal, plan.hint = self._refusal(plan)
        return plan

    def _spared_yarn(self, containers: Iterable[YarnContainer]) -> Iterator[Spared]:
        for pod in self._managers():
            unmarked = "a YARN NodeManager that is not marked best-effort, so its containers stay too"
            if not self.request.is_best_effort(pod):
                yield Spared(f"pod/{pod.name}", pod.namespace, unmarked, "-l")
            else:
                yield Spared(f"pod/{pod.name}", pod.namespace, "a YARN NodeManager is never evicted for pressure")
        for each in containers:
            if each.master != "no" and not self.request.masters:
                why = "an ApplicationMaster" if each.master == "yes" else "may be an ApplicationMaster"
                yield Spared(f"container/{each.id}", each.manager.namespace, why, "--yarn-masters")

    def _notes(self, plan: PressurePlan, capped: bool) -> Iterator[str]:
        if resting := [s.name for s in self.node_pressures if s.name in self.request.resting and s.state == "pressed"]:
            yield f"Cooling down after an eviction: {some(resting)}."
        if capped:
            yield "The cap of --max-evictions keeps more from going."
        if plan.containers:
            yield "A container frees its allocation only by estimate, so measure again before taking more."
        if not plan.is_empty:
            yield "If an eviction fails, the next candidate is evicted."

    def _refusal(self, plan: PressurePlan) -> tuple[str, str]:
        if pressed := [node_pressure.name for node_pressure in self.pressed]:
            hint = "" if plan.spared or plan.notes else "No best-effort pod frees anything there; -l selects more."
            return f"nothing can be evicted from {some(pressed)}", hint
        if short := [s.name for s in self.node_pressures if s.state == "waiting" and s.was_left_short]:
            return f"too little was freed on {some(short)} last time", "Run this again once there is a newer sample."
        if all(node_pressure.state in ("stale", "unknown") for node_pressure in self.node_pressures):
            return (
                "no sample is fresh enough to judge by",
                f"The limit, --max-age, is {clock.age(self.request.max_age)}.",
            )
        return "", ""

    def raise_if_unmeasured(self) -> None:
        if all(node_pressure.state == "unknown" for node_pressure in self.node_pressures):
            where = f"node {self.request.node!r}" if self.request.node else f"any node of {self.snapshot.origin}"
            hint = "It reads Koordinator's NodeMetric, metrics.k8s.io, or the kubelets of nodes with best-effort pods."
            raise VcctlError(f"found no usage sample for {where}", hint=" ".join([*self._unread(), hint]))

    def _troubles(self) -> Iterator[str]:
        for what, nodes in self._settings.troubles.items() if self._settings else ():
            yield f"{what} ({some(nodes)})." if nodes else f"{what}."

    def _unread(self) -> Iterator[str]:
        for kind in (NODE_METRIC, NODE_USAGE):
            if (gap := self.snapshot.gaps.get(kind)) and gap.why not in ("not-installed", "not-in-file"):
                yield f"{kind!r}: {gap.message}"
        silent = defaultdict[str, list[str]](list)
        for node_pressure in self.node_pressures:
            if (
                not node_pressure.fresh
                and (summary := self.snapshot.get(SUMMARY, node_pressure.name))
                and summary.error
            ):
                silent[summary.error].append(node_pressure.name)
        yield from (f"The kubelet of {some(nodes)} gave no sample: {why}." for why, nodes in silent.items())

    def _warnings(self) -> Iterator[str]:
        yield from self._troubles()
        by_state = {state: [s.name for s in self.node_pressures if s.state == state] for state in WORST_FIRST}
        if stale := by_state["stale"]:
            limit = clock.age(self.request.max_age)
            yield f"The samples of {some(stale)} are stale (not within {limit} of now), and justify no eviction."
        if unknown := by_state["unknown"]:
            yield f"There is no usage sample for {some(unknown)}."
        if stale or unknown:
            yield from self._unread()
        if by_state["pressed"]:
            if (gap := self.snapshot.gaps.get(POD_USAGE)) and gap.why in ("forbidden", "failed", "malformed"):
                yield f"{POD_USAGE!r}: {gap.message}"
            if (gap := self.snapshot.gaps.get(EVENT)) and gap.why in ("forbidden", "failed"):
                yield "Events in namespace default cannot be read, so a sample may predate an earlier run's evictions."
        troubles = defaultdict[str, list[str]](list)
        for roster in (roster for roster in self.rosters if roster.error):
            troubles[roster.error].append(roster.manager.node)
        yield from (f"YARN on {some(nodes)} is left out: {why}." for why, nodes in troubles.items())


def _annotate(victim: Victim, choice: Choice) -> Amounts:
    """Note on the victim what it frees, and return that."""
    amounts, nodes = Counter[str](), dict[str, None]()
    for pod in victim.going:
        if gains := {gauge.trigger.resource: amount for gauge, amount in choice.gains(pod) if amount}:
            amounts.update(gains)
            nodes[pod.node] = None
    victim.add_note(f"frees {' and '.join(phrase(*each) for each in amounts.items())} on {some(list(nodes))}")
    return dict(amounts)


def phrase(resource: str, amount: int) -> str:
    """`4Gi of memory`, `2 cores`, `2 cores of batch-cpu`."""
    if resource in (CPU, MEMORY):
        return resources.phrase(resource, amount)
    size = resources.phrase(CPU, amount) if resource.endswith(CPU) else resources.figure(MEMORY, amount)
    return f"{size} of {resource.rpartition('/')[2]}"


def some(nodes: Sequence[str]) -> str:
    rest = len(nodes) - _NAMED
    return ", ".join(nodes[:_NAMED]) + (f" and {count(rest, 'more node')}" if rest > 0 else "")

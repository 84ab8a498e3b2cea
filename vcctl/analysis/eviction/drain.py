"""Draining nodes gang by gang."""

from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import asdict

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.eviction import consequences, levers, plans, protection, work
from vcctl.analysis.eviction.plans import Plan, Spared, Victim
from vcctl.analysis.eviction.protection import Rules
from vcctl.analysis.holds import cordons
from vcctl.errors import Refused, VcctlError
from vcctl.objects import clock, ownership
from vcctl.objects.kubernetes.nodes import NODE, Node
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import holds
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.sentences import Sentence, Text


class Drain(Plan, kw_only=True):
    nodes: Sequence[Node]
    restated: Sequence[Node] = ()
    """Those that are cordoned already, and get the new reason or time."""
    after: float = 0.0
    """Seconds that jobs get to finish."""

    @property
    def names(self) -> list[str]:
        return [node.name for node in self.nodes]

    @property
    def releasable(self) -> list[str]:
        """The nodes that `vcctl release` will uncordon: not those that were cordoned by other means."""
        return [n.name for n in self.nodes if not n.spec.unschedulable or ((own := cordons.record(n)) and own.changes)]

    @property
    def returning(self) -> list[Victim]:
        """The victims whose controllers will make their pods again."""
        lasting = (one for one in self.victims if not (one.consequence.ends or one.consequence.stops))
        return [one for one in lasting if any(pod.controller and work.is_placed(pod) for pod in one.pods)]

    @property
    def is_empty(self) -> bool:
        return super().is_empty and not self.restated

    @property
    def details(self) -> dict[str, object]:
        return {"nodes": self.names, "afterSeconds": self.after or None}

    @property
    def terms(self) -> object:
        return super().terms, self.names


def plan(snapshot: Snapshot, nodes: Sequence[Node], rules: Rules, *, after: float = 0, reason: str = "") -> Drain:
    """One plan for all the nodes, so that a job that runs on several is evicted once."""
    names = dict.fromkeys(node.name for node in nodes)
    here = [pod for name in names for pod in ownership.on_node(snapshot, name)]
    named = [pod for pod in here if not protection.belongs_to_node(pod)]
    for namespace in {pod.namespace for pod in named}:
        for kind in (POD, PODGROUP):
            if not snapshot.sees(kind, namespace):
                why = " ".join(snapshot.warnings(kind))
                raise VcctlError(
                    f"the {kind.plural} of namespace {namespace!r} must be readable to drain a node", hint=why
                )
    first = plans.victims(snapshot, named)
    going = {pod.key: pod for one in first for pod in (*one.pods, *one.consequence.stranded)}
    victims = [plans.safe(snapshot, one, rules) for one in plans.victims(snapshot, going.values())]
    for one in victims:
        one.at_once = bool(one.hold) or _breaks_a_gang(snapshot, one)
        _note_other_nodes(one, names)

    result = Drain(**asdict(plans.plan(snapshot, victims, rules)), nodes=nodes, after=after)
    waits = ["It waits until --timeout, as " + each.reason + "." for each in result.objections if each.code == "budget"]
    result.objections = [each for each in result.objections if each.code != "budget"]
    result.spared = [
        Spared(f"pod/{pod.name}", pod.namespace, "it belongs to the node")
        for pod in here
        if protection.belongs_to_node(pod)
    ]
    result.holds = [levers.cordon(node) for node in nodes if not node.spec.unschedulable]
    for node in nodes:
        if not node.spec.unschedulable:
            _check_free(node)
        elif cordons.can_record(node) and (reason or (after and victims) or _has_time(node)):
            result.restated = [*result.restated, node]
    result.notes = [*_timing(result), *waits, *_cordoned(snapshot, result)]
    return result


def release_command(names: Sequence[str]) -> Sentence:
    return sentences.vcctl("release", *(f"node/{name}" for name in names))


def _has_time(node: Node) -> bool:
    """Whether an earlier command has planned an eviction, which this one replaces."""
    return bool((record := cordons.record(node)) and record.evicts_at)


def _check_free(node: Node) -> None:
    """A node has room for one hold."""
    if (found := holds.on(NODE, node)) and not holds.is_spent(found):
        by = f" by {found.record.by}" if found.record and found.record.by else ""
        hint = "Wait until that ends, or end it with: " + release_command([node.name])
        raise Refused(f"node/{node.name} cannot be cordoned while it is {found.state}{by}", hint=hint)


def _timing(drain: Drain) -> Iterator[Text]:
    if drain.after and drain.victims:
        yield (
            f"Jobs get {clock.age(drain.after)} to finish. This command waits, and then evicts those that are left. "
            "The loss shown is that of evicting them now."
        )
        if services := [one.work.label for one in drain.victims if one.work.entry and not one.work.entry.ends]:
            yield f"It will wait the whole time, as {words.few(services)} will not finish."


def _cordoned(snapshot: Snapshot, drain: Drain) -> Iterator[Text]:
    for cordon in cordons.every(snapshot, drain.names):
        yield f"Cordoned already: {cordon.summary(snapshot.now)}."
    if by_hand := [node.name for node in drain.nodes if node.spec.unschedulable and not cordons.record(node)]:
        yield f"Cordoned already: {words.few(by_hand)}."
    if drain.releasable:
        yield "To uncordon: " + release_command(drain.releasable)


def _note_other_nodes(one: Victim, drained: Collection[str]) -> None:
    if elsewhere := [pod for pod in one.going if pod.node not in drained and work.is_placed(pod)]:
        nodes = ", ".join(sorted({pod.node for pod in elsewhere}))
        one.add_note(f"takes {words.count(len(elsewhere), 'member')} on {nodes} too")


def _breaks_a_gang(snapshot: Snapshot, one: Victim) -> bool:
    names = {pod.name for pod in one.going}
    groups = (one.work.groups[name] for name in {pod.group for pod in one.pods} if name in one.work.groups)
    for group in groups:
        left = [pod for pod in consequences.occupying(snapshot, group) if pod.name not in names]
        if group.spec.min_member > 1 and not consequences.meets_minimum(group, left):
            return True
    return bool(one.consequence.also)

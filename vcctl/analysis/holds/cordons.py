"""The cordons that `evict node` has recorded: who takes nodes out of service, why, and when their jobs must go."""

from collections.abc import Collection

from msgspec import Struct

from vcctl.analysis import words
from vcctl.analysis.holds.status import HoldStatus
from vcctl.objects import clock
from vcctl.objects.kubernetes.nodes import NODE, Node
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import holds
from vcctl.objects.stored.holds import Record


class Cordon(Struct):
    """Nodes that were cordoned together."""

    hold: HoldStatus
    evicts_at: float | None
    nodes: list[str]

    def summary(self, now: float) -> str:
        """`gpu-0 and gpu-1 by alice (new driver), 5m ago; eviction planned in 3h55m, at ...`."""
        since = f", {clock.age(now - self.hold.since)} ago" if self.hold.since else ""
        text = f"{words.few(self.nodes)}{self.hold.origin()}{since}"
        if self.evicts_at is None:
            return text
        when = clock.stamp(self.evicts_at)
        if self.evicts_at < now:
            return f"{text}; eviction was planned for {when}"
        return f"{text}; eviction planned in {clock.age(self.evicts_at - now)}, at {when}"


def record(node: Node) -> Record | None:
    """Of its cordon, if that is in force."""
    found = holds.on(NODE, node)
    return (
        found.record if found and found.record and found.record.lever == "cordon" and node.spec.unschedulable else None
    )


def can_record(node: Node) -> bool:
    """Whether it is cordoned, and has no hold of another kind."""
    return node.spec.unschedulable and (record(node) is not None or holds.on(NODE, node) is None)


def every(snapshot: Snapshot, among: Collection[str] | None = None) -> list[Cordon]:
    together: dict[tuple[str, ...], Cordon] = {}
    for node in snapshot.all(NODE):
        if (among is None or node.name in among) and (own := record(node)):
            if (key := (own.run, own.by, own.reason, own.evicts_at)) not in together:
                hold = HoldStatus(holds.Found(NODE, node, own), "deliberate")
                together[key] = Cordon(hold, clock.moment(own.evicts_at), [])
            together[key].nodes.append(node.name)
    return list(together.values())

"""Reservations as a snapshot shows them: tainted nodes and raised guarantees, by the command that made them."""

from msgspec import Struct
from msgspec.structs import replace

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.holds import status as hold_status
from vcctl.analysis.holds.status import HoldStatus
from vcctl.objects import clock, ownership
from vcctl.objects.kubernetes.nodes import NODE, Node
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import holds
from vcctl.objects.volcano.scheduling import QUEUE, Guarantee, PodGroup, Queue
from vcctl.sentences import Text

CODE, RAISED = "nodes-reserved", "guarantee-raised"
NO_MISTAKES = (CODE, RAISED)
"""What the audit reports of a reservation that is under way."""
_BY_QUEUE = "work in queue "


class Reservation(Struct):
    run: str
    nodes: list[Node] = []
    guarantees: list[HoldStatus] = []
    """The holds on queues."""
    hold: HoldStatus | None = None
    """One that speaks for all. None if there are only taints, with no record that can be read."""
    group: PodGroup | None = None
    """What it is for, if that can be read."""
    target: str = ""
    """The same, as `job/train (ml)`."""

    @property
    def is_expired(self) -> bool:
        return self.hold is not None and self.hold.status == "expired"

    @property
    def terms(self) -> Text:
        """` by alice for job/train (ml) until ...`. Tenants are told of no person, job or reason."""
        if not (self.hold and (record := self.hold.found.record)):
            return (
                f" by a {holds.RESERVED} taint that has no record; see `" + sentences.vcctl("diagnose", "cluster") + "`"
            )
        beneficiary = record.beneficiary if record.beneficiary.startswith(_BY_QUEUE) else "other work"
        origin = sentences.private(self.hold.origin(self.target), public=f" for {hold_status.shortened(beneficiary)}")
        if self.hold.expiry is None:
            return origin + " until someone releases it"
        until = origin + f" until {clock.stamp(self.hold.expiry)}"
        return until + (", which has passed" if self.is_expired else ", or longer if its command renews that")

    def sentence(self, nodes: list[str]) -> Text:
        """About these of its nodes; with none, about its guarantees."""
        if nodes:
            subject = f"Node {nodes[0]} is" if len(nodes) == 1 else f"Nodes {words.few(nodes)} are"
            return f"{subject} reserved" + self.terms + "."
        queues = words.few(hold.found.subject.name for hold in self.guarantees)
        return f"The guarantee of queue {queues} is raised" + self.terms + "."


def every(snapshot: Snapshot) -> list[Reservation]:
    """Ask through `snapshot.derived`."""
    tainted = [
        (holds.run_of(node, t), node)
        for node in snapshot.all(NODE)
        for t in node.spec.taints
        if t.key == holds.RESERVED
    ]
    if not tainted and not any(holds.KEY in queue.annotations for queue in snapshot.all(QUEUE)):
        return []
    by_run: dict[str, Reservation] = {}
    for run, node in tainted:
        by_run.setdefault(run, Reservation(run)).nodes.append(node)
    recorded = [(hold, hold.found.record) for hold in snapshot.derived(hold_status.every) if hold.found.record]
    for hold, record in recorded:
        if record.lever == "guarantee" and hold.found.kind == QUEUE:
            by_run.setdefault(record.run, Reservation(record.run)).guarantees.append(hold)
    for hold, record in recorded:
        if reservation := by_run.get(record.run):
            if hold.found.kind in (NODE, QUEUE) and record.lever in ("reserve", "guarantee"):
                reservation.hold = reservation.hold or hold
            elif isinstance(group := hold.found.subject, PodGroup):
                reservation.group = group
                reservation.target = f"{ownership.label_of(snapshot, group)} ({group.namespace})"
    return list(by_run.values())


def by_node(snapshot: Snapshot) -> dict[str, Reservation]:
    return {node.name: reservation for reservation in snapshot.derived(every) for node in reservation.nodes}


def kept_for(snapshot: Snapshot, group: PodGroup | None) -> list[str]:
    """The nodes that a running command has reserved for it."""
    live = (each for each in snapshot.derived(every) if each.hold and not each.is_expired)
    return [node.name for each in live if group and each.group and each.group.key == group.key for node in each.nodes]


def unrecorded(reservation: Reservation) -> list[Node]:
    """Its nodes whose taint no release would remove. One with a damaged record may be a later vcctl's."""

    def is_recorded(node: Node) -> bool:
        found = holds.on(NODE, node)
        return bool(found and (not found.record or found.record.run == reservation.run))

    return [node for node in reservation.nodes if not is_recorded(node)]


def lifted(snapshot: Snapshot) -> Snapshot:
    """A what-if in which every reservation has ended."""
    put: list[tuple[AnyKind, Object]] = []
    for reservation in snapshot.derived(every):
        put += ((NODE, untainted(node)) for node in reservation.nodes)
        put += ((QUEUE, restored(hold)) for hold in reservation.guarantees)
    return snapshot.edited(put)


def untainted(node: Node) -> Node:
    taints = [taint for taint in node.spec.taints if taint.key != holds.RESERVED]
    return replace(node, spec=replace(node.spec, taints=taints))


def restored(hold: HoldStatus) -> Queue:
    """The queue without its hold. An amount that someone has changed since stays, as it does in a release."""
    queue, record = hold.found.subject, hold.found.record
    assert isinstance(queue, Queue) and record
    fields = {holds.GUARANTEE: dict(queue.spec.guarantee.resource), holds.DESERVED: dict(queue.spec.deserved)}
    for change in record.changes:
        amounts, resource = fields[change.path[:-1]], change.path[-1]
        if str(amounts.get(resource)) == str(change.held):
            amounts.pop(resource, None)
            if change.before is not None:
                amounts[resource] = str(change.before)
    annotations = {key: value for key, value in queue.annotations.items() if key != holds.KEY}
    unmarked = replace(queue, metadata=replace(queue.metadata, annotations=annotations))
    spec = replace(queue.spec, guarantee=Guarantee(fields[holds.GUARANTEE]), deserved=fields[holds.DESERVED])
    try:
        (result := replace(unmarked, spec=spec)).check()
    except ValueError:  # the record holds something that is no quantity
        return unmarked
    return result

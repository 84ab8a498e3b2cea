"""Whether a reservation that is in place still starts its gang, on a new reading of the cluster."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from vcctl.analysis import words
from vcctl.analysis.eviction import work
from vcctl.analysis.preemption import reservation, shares
from vcctl.analysis.preemption.planner import Preemption
from vcctl.objects import ownership
from vcctl.objects.kubernetes.nodes import NODE, Node
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import holds
from vcctl.objects.stored.holds import Hold
from vcctl.scheduler.api.filters import Reserved
from vcctl.scheduler.api.gangs import Gang
from vcctl.scheduler.simulation import Simulation


class Review(Struct):
    lost: str = ""
    """Why the gang no longer starts; empty if it does."""
    queues: Sequence[Hold] = ()
    """What secures its queue's share further."""


def review(snapshot: Snapshot, plan: Preemption, run: str, *, confined: bool) -> Review:
    """If `confined`, only the reserved nodes count: free resources on others may be taken at any time."""
    snapshot = plan.view(snapshot)
    taint, planned = holds.taint(run), [hold.subject.name for hold in plan.of_lever("reserve")]
    tainted = [node for name in planned if (node := snapshot.get(NODE, name)) and taint in node.spec.taints]
    # The model keeps others off these nodes by itself, as pods that do not exist yet have no toleration.
    plain = (replace(n, spec=replace(n.spec, taints=[t for t in n.spec.taints if t != taint])) for n in tainted)
    simulation = Simulation(snapshot.edited((NODE, node) for node in plain), plan.scheduler)
    if not (gang := simulation.gangs.get(plan.group.key)):
        return Review(f"{plan.target} has been deleted")
    if gang.has_started:
        return Review()
    if plan.of_lever("guarantee") and shares.would_panic(simulation):
        return Review("the cluster has shrunk below the queue's guarantee, which this release cannot bear")
    node_table = simulation.node_table
    nodes = node_table.only(node_table.position[node.name] for node in tainted if node.name in node_table.position)
    outcome = reservation.play(simulation, Reserved(gang, nodes, confined), plan.victims)
    if outcome.starts or simulation.timed_out:
        return Review(queues=outcome.queues)
    return Review(_who_took_it(snapshot, plan, gang, planned, outcome.winners))


def _who_took_it(snapshot: Snapshot, plan: Preemption, gang: Gang, nodes: Sequence[str], next: Sequence[Gang]) -> str:
    if spoilt := [f"node {name} {why}" for name in nodes if (why := _unusable(snapshot.get(NODE, name)))]:
        return words.few(spoilt)
    known = {pod.uid for pod in plan.snapshot.all(POD) if pod.node}
    own = {task.pod.uid for task in gang.tasks}
    new = [pod for pod in snapshot.all(POD) if work.is_placed(pod) and pod.uid not in known and pod.uid not in own]
    if intruders := [pod for pod in new if pod.node in nodes]:
        return f"{_named(snapshot, intruders)} took resources on {words.few(pod.node for pod in intruders)}"
    if peers := [pod for pod in new if work.of(snapshot, pod).queue == gang.queue]:
        return f"{_named(snapshot, peers)} took the quota of queue {gang.queue}"
    if next:
        names = (f"{ownership.label_of(snapshot, each.group)} ({each.group.namespace})" for each in next)
        return f"{words.few(names)} would be served first"
    return f"{_named(snapshot, new)} started meanwhile" if new else "the job, its queue or its nodes have changed"


def _unusable(node: Node | None) -> str:
    if not node:
        return "is gone"
    return "was cordoned" if node.spec.unschedulable else "" if node.is_ready else "is not ready"


def _named(snapshot: Snapshot, pods: Sequence[Pod]) -> str:
    return words.few(f"{each.label} ({each.namespace})" for each in work.by_work(snapshot, pods))

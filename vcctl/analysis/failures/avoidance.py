"""Keeping plans and fixes off bad nodes.

The scheduler knows nothing of them, so the model still places pods there, and a diagnosis says what will happen.
Whatever vcctl proposes asks here, and never counts on such a node.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from vcctl import sentences
from vcctl.analysis.failures import bad_nodes
from vcctl.analysis.failures.bad_nodes import BadNode
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.snapshot import Snapshot
from vcctl.scheduler.api.gangs import ALLOCATED, PIPELINED, Gang, Task
from vcctl.scheduler.api.node_table import Mask
from vcctl.scheduler.simulation import Simulation
from vcctl.sentences import Text


def mask(simulation: Simulation) -> Mask:
    position = simulation.node_table.position
    return simulation.node_table.only(position[name] for name in bad_nodes.of(simulation.snapshot) if name in position)


def cordoned(snapshot: Snapshot) -> Snapshot:
    """A what-if in which no pod goes to a bad node."""
    nodes = filter(None, (snapshot.get(NODE, name) for name in bad_nodes.of(snapshot)))
    return snapshot.edited((NODE, replace(node, spec=replace(node.spec, unschedulable=True))) for node in nodes)


def lands_on_one(simulation: Simulation, gang: Gang) -> bool:
    """Whether the model has it on a bad node."""
    found, nodes = bad_nodes.of(simulation.snapshot), simulation.node_table.nodes
    return bool(found) and any(nodes[task.node].name in found for task in gang.having(*ALLOCATED, PIPELINED))


def open_to(simulation: Simulation, tasks: Iterable[Task]) -> list[BadNode]:
    """The bad nodes that these pods may use, now or once other jobs have ended."""
    return _fitting(simulation, tasks, is_now=False)


def with_room(simulation: Simulation, tasks: Iterable[Task], leaving: Sequence[Pod]) -> list[BadNode]:
    """The bad nodes that the scheduler could choose for these pods once those have left."""
    if not bad_nodes.of(simulation.snapshot):
        return []
    with simulation.supposing():
        simulation.remove(simulation.tasks(leaving))
        return _fitting(simulation, tasks, is_now=True)


def described(nodes: Sequence[BadNode]) -> str:
    more = f" So are {len(nodes) - 1} more." if nodes[2:] else f" So is {nodes[1].name}." if nodes[1:] else ""
    return f"{nodes[0].name} is a bad node: it {nodes[0].evidence}.{more}"


def cordon(nodes: Sequence[BadNode]) -> Text:
    return sentences.kubectl("cordon", *(node.name for node in nodes))


def caution(nodes: Sequence[BadNode]) -> Text:
    return f"{described(nodes)} The scheduler may still choose it, until an administrator runs `" + cordon(nodes) + "`."


def _fitting(simulation: Simulation, tasks: Iterable[Task], *, is_now: bool) -> list[BadNode]:
    if not (found := bad_nodes.of(simulation.snapshot)):
        return []
    table, bad = simulation.node_table, mask(simulation)
    reached, room = table.nowhere, table.future if is_now else table.allocatable
    for shape in {simulation.shape(task) for task in tasks}:
        reached = reached | table.fitting(shape.request, room, shape.eligible() & bad)
    return [found[name] for name in sorted(node.name for node in table.named(reached))]

"""What lies behind a cause: who uses a quota or a card, and nodes that have lost accelerators."""

from msgspec.structs import replace

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.diagnosis.findings import Cause
from vcctl.analysis.diagnosis.holders import Holders
from vcctl.objects import resources
from vcctl.objects.kubernetes.nodes import NODE, Node
from vcctl.objects.quantity import MEMORY, Amounts
from vcctl.objects.snapshot import Snapshot
from vcctl.scheduler.api import filters, gangs
from vcctl.scheduler.api.gangs import Gang, Task
from vcctl.scheduler.simulation import Simulation

SHORT_OF_DEVICES = (
    *("resource-not-offered", "cluster-too-small", "cluster-overcommitted", "cluster-full-at-enqueue"),
    *("pod-larger-than-any-node", "gang-larger-than-eligible-nodes", "insufficient-free-resources", "fragmentation"),
)
"""Causes that a lost accelerator can explain."""


def traced(
    simulation: Simulation, holders: Holders, gang: Gang, needed: list[Task], causes: list[Cause]
) -> list[Cause]:
    """Alike gangs share their causes, so these are copies."""
    found, is_told = [], False
    for cause in causes:
        if cause.shortages and cause.shortages[0].quota:
            using = holders.of_quota(gang.key[0], cause.shortages[0].resource)
            cause = replace(cause, holders=[holder for holder in using if holder.key != gang.key])
        elif cause.code == filters.CARDS and not cause.holders:
            cause = _with_card_holders(simulation, holders, needed, cause)
        elif cause.code in SHORT_OF_DEVICES and not is_told and (nodes := damaged(simulation, needed, cause)):
            cause, is_told = replace(cause, detail=sentences.join(". ", [cause.detail, _loss(nodes, cause)])), True
        found.append(cause)
    return found


def lost(node: Node) -> Amounts:
    """The kubelet keeps an unhealthy device in the node's capacity, and takes it out of what is allocatable."""
    missing = ((r, n - node.allocatable.get(r, 0)) for r, n in node.capacity.items() if resources.is_gpu(r))
    return {resource: amount for resource, amount in missing if amount > 0}


def damaged(simulation: Simulation, needed: list[Task], cause: Cause) -> list[Node]:
    """The nodes that the gang may use and that have lost some of what it is short of."""
    position, found = simulation.node_table.position, simulation.snapshot.derived(_with_losses)
    nodes = [node for node in found if cause.resource in lost(node) and node.name in position]
    shapes = [shape for shape in simulation.shapes(needed) if cause.resource in shape.request] if nodes else []
    return [node for node in nodes if not needed or any(shape.eligible()[position[node.name]] for shape in shapes)]


def _with_losses(snapshot: Snapshot) -> list[Node]:
    return [node for node in snapshot.all(NODE) if node.status.capacity != node.status.allocatable and lost(node)]


def _loss(nodes: list[Node], cause: Cause) -> str:
    resource = cause.resource or ""
    counts = (
        f"{node.name} ({resources.figure(resource, node.allocatable.get(resource, 0))} allocatable "
        f"of {resources.figure(resource, node.capacity[resource])})"
        for node in nodes
    )
    amount = resources.phrase(resource, sum(lost(node)[resource] for node in nodes))
    return f"A device or its plugin is unhealthy, which takes {amount} from {words.few(counts)}."


def _with_card_holders(simulation: Simulation, holders: Holders, needed: list[Task], cause: Cause) -> Cause:
    wanted = gangs.demand(needed)
    if not (shape := next((each for each in simulation.shapes(needed) if each.cards), None)):
        return cause
    resource = min([r for r in wanted if "mem" in r and r != MEMORY] or wanted, key=resources.importance)
    return replace(cause, resource=resource, holders=holders.on_nodes(shape.eligible(), resource))

"""Whether any assignment of pods to nodes has the room, however cleverly it is chosen."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from vcctl.objects.quantity import Amounts
from vcctl.scheduler.api.node_table import PLENTY, Ints, Mask, NodeTable

_MOST_BRANCHES = 500
"""A count and not a time, so that answers repeat."""


class PodSet(Struct):
    """Alike pods."""

    count: int
    request: Amounts
    nodes: Mask


def exists(node_table: NodeTable, pod_sets: Sequence[PodSet], room: Ints) -> bool | None:
    """None if the search gave up."""
    if any(
        node_table.takes(pod_set.request, room, pod_set.nodes, pod_set.count) < pod_set.count for pod_set in pod_sets
    ):
        return False
    if len(pod_sets) < 2 or _largest_first(node_table, pod_sets, room):
        return True
    anywhere = np.logical_or.reduce([node_table.fitting(pod_set.request, room, pod_set.nodes) for pod_set in pod_sets])
    for resource in {resource for pod_set in pod_sets for resource in pod_set.request}:
        if sum(pod_set.count * pod_set.request.get(resource, 0) for pod_set in pod_sets) > node_table.summed(
            room, resource, anywhere
        ):
            return False
    return _solved(node_table, pod_sets, room)


def _largest_first(node_table: NodeTable, pod_sets: Sequence[PodSet], room: Ints) -> bool:
    def size(pod_set: PodSet) -> float:
        return max(
            (amount / max(node_table.total.get(r, PLENTY), 1) for r, amount in pod_set.request.items()), default=0
        )

    room = room.copy()
    for pod_set in sorted(pod_sets, key=size, reverse=True):
        nodes = node_table.fitting(pod_set.request, room, pod_set.nodes).nonzero()[0]
        slots = node_table.slots(pod_set.request, room, pod_set.nodes)
        taken = np.clip(pod_set.count - (slots.cumsum() - slots), 0, slots)
        if taken.sum() < pod_set.count:
            return False
        for resource, amount in pod_set.request.items():
            room[node_table.row[resource]][nodes] -= taken * amount
    return True


def _solved(node_table: NodeTable, pod_sets: Sequence[PodSet], room: Ints) -> bool | None:
    import highspy  # late: few gangs need more than the tests above

    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("threads", 1)  # as for victims: HiGHS refuses a second number of threads in one process
    solver.setOptionValue("mip_max_nodes", _MOST_BRANCHES)
    uses: dict[tuple[int, str], list[tuple[int, float]]] = {}
    for pod_set in pod_sets:
        nodes, first = node_table.fitting(pod_set.request, room, pod_set.nodes).nonzero()[0], solver.getNumCol()
        columns = np.arange(first, first + len(nodes), dtype=np.int32)
        solver.addVars(
            len(nodes), np.zeros(len(nodes)), node_table.slots(pod_set.request, room, pod_set.nodes).astype(float)
        )
        solver.changeColsIntegrality(len(nodes), columns, np.ones(len(nodes), np.uint8))
        solver.addRow(pod_set.count, pod_set.count, len(nodes), columns, np.ones(len(nodes)))
        for column, node in zip(columns.tolist(), nodes.tolist(), strict=True):
            for resource, amount in pod_set.request.items():
                uses.setdefault((node, resource), []).append((column, amount / room[node_table.row[resource], node]))
    for terms in uses.values():
        if len(terms) > 1:
            solver.addRow(0, 1, len(terms), np.array([c for c, _ in terms], np.int32), np.array([f for _, f in terms]))
    solver.run()
    outcomes = {highspy.HighsModelStatus.kOptimal: True, highspy.HighsModelStatus.kInfeasible: False}
    return outcomes.get(solver.getModelStatus())

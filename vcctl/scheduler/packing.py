"""Whether any assignment of pods to nodes has the room, however cleverly it is chosen."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from vcctl.objects.quantity import Amounts
from vcctl.scheduler.fleet import PLENTY, Fleet, Ints, Mask

_SECONDS = 2.0


class Lot(Struct):
    """Alike pods."""

    count: int
    request: Amounts
    nodes: Mask


def exists(fleet: Fleet, lots: Sequence[Lot], room: Ints) -> bool | None:
    """None if the search ran out of time."""
    if any(fleet.takes(lot.request, room, lot.nodes, lot.count) < lot.count for lot in lots):
        return False
    if len(lots) < 2 or _largest_first(fleet, lots, room):
        return True
    anywhere = np.logical_or.reduce([fleet.fitting(lot.request, room, lot.nodes) for lot in lots])
    for resource in {resource for lot in lots for resource in lot.request}:
        if sum(lot.count * lot.request.get(resource, 0) for lot in lots) > fleet.summed(room, resource, anywhere):
            return False
    return _solved(fleet, lots, room)


def _largest_first(fleet: Fleet, lots: Sequence[Lot], room: Ints) -> bool:
    def size(lot: Lot) -> float:
        return max((amount / max(fleet.total.get(r, PLENTY), 1) for r, amount in lot.request.items()), default=0)

    room = room.copy()
    for lot in sorted(lots, key=size, reverse=True):
        nodes = fleet.fitting(lot.request, room, lot.nodes).nonzero()[0]
        slots = fleet.slots(lot.request, room, lot.nodes)
        taken = np.clip(lot.count - (slots.cumsum() - slots), 0, slots)
        if taken.sum() < lot.count:
            return False
        for resource, amount in lot.request.items():
            room[fleet.row[resource]][nodes] -= taken * amount
    return True


def _solved(fleet: Fleet, lots: Sequence[Lot], room: Ints) -> bool | None:
    import highspy  # late: few gangs need more than the tests above

    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("time_limit", _SECONDS)
    uses: dict[tuple[int, str], list[tuple[int, float]]] = {}
    for lot in lots:
        nodes, first = fleet.fitting(lot.request, room, lot.nodes).nonzero()[0], solver.getNumCol()
        columns = np.arange(first, first + len(nodes), dtype=np.int32)
        solver.addVars(len(nodes), np.zeros(len(nodes)), fleet.slots(lot.request, room, lot.nodes).astype(float))
        solver.changeColsIntegrality(len(nodes), columns, np.ones(len(nodes), np.uint8))
        solver.addRow(lot.count, lot.count, len(nodes), columns, np.ones(len(nodes)))
        for column, node in zip(columns.tolist(), nodes.tolist(), strict=True):
            for resource, amount in lot.request.items():
                uses.setdefault((node, resource), []).append((column, amount / room[fleet.row[resource], node]))
    for terms in uses.values():
        if len(terms) > 1:
            solver.addRow(0, 1, len(terms), np.array([c for c, _ in terms], np.int32), np.array([f for _, f in terms]))
    solver.run()
    outcomes = {highspy.HighsModelStatus.kOptimal: True, highspy.HighsModelStatus.kInfeasible: False}
    return outcomes.get(solver.getModelStatus())

"""`gpu nodes`: a row for each node, then the map and the totals."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from vcctl.analysis import words
from vcctl.analysis.failures import bad_nodes
from vcctl.analysis.gpu import accounting
from vcctl.analysis.gpu.accounting import NodeAccount, Totals
from vcctl.analysis.holds import cordons, reservations
from vcctl.analysis.holds.reservations import Reservation
from vcctl.objects.snapshot import Snapshot
from vcctl.views import hold_cells
from vcctl.views.gpu import figures as gpu_cells
from vcctl.views.gpu import map as gpu_map
from vcctl.views.gpu.figures import known
from vcctl.views.render import fitting, text
from vcctl.views.render.text import Line
from vcctl.views.render.view import Column, Screen, View


def _shared(cell: object, node: NodeAccount) -> object:
    return None if node.slots is None else known(cell)


COLUMNS: list[Column[NodeAccount]] = [
    Column("Name", lambda n: n.node.name),
    Column("Model", lambda n: n.model),
    Column("Sharing", lambda n: n.sharing),
    Column("Cards", lambda n: known(n.cards)),
    Column("Allocated", lambda n: known(n.allocated)),
    Column("Free", lambda n: known(n.free)),
    Column("Usable", lambda n: known(n.usable), style=lambda n: "yellow" if n.reasons else "green" if n.usable else ""),
    Column("Slots", lambda n: _shared(n.slots, n), wide=True),
    Column("FreeSlots", lambda n: _shared(n.free_slots, n), wide=True),
    Column("LargestShare", lambda n: None if n.largest_share is None else gpu_cells.size(n.largest_share), wide=True),
    Column("Reason", lambda n: ", ".join(n.reasons), style=lambda n: "yellow" if n.reasons else "dim"),
]


def view(snapshot: Snapshot, *, by_use: bool = False) -> View[NodeAccount]:
    nodes = snapshot.derived(accounting.accounts)
    total, reserved = accounting.summed(nodes), reservations.by_node(snapshot)
    cordoned = cordons.every(snapshot, {node.node.name for node in nodes})
    bad = {name: each.evidence for name, each in bad_nodes.of(snapshot).items()}
    stated = {name: hold_cells.cordon(each) for each in cordoned for name in each.nodes}

    def screen(screen: Screen) -> Iterator[Line]:
        columns = fitting.fitted(nodes, COLUMNS, screen, ("Reason", "Allocated", "Model"))
        yield from fitting.table(nodes, columns, screen)
        yield text.line()
        if screen.is_terminal and (drawn := gpu_map.draw(snapshot, nodes, screen.width, by_use=by_use)):
            yield from (*drawn, text.line())
        yield from _summary(nodes, total, reasons=COLUMNS[-1] not in columns)
        if note := accounting.offered_note(snapshot):
            yield text.prose((note, "dim"), hang=2)
        for reservation in snapshot.derived(reservations.every):
            if names := [node.node.name for node in nodes if reserved.get(node.node.name) is reservation]:
                yield text.prose(reservation.sentence(names), hang=2)
        for name in (node.node.name for node in nodes if node.node.name in bad):
            yield text.prose(("Bad node: ", "bold red"), f"{name} {bad[name]}.", hang=2)
        yield from (text.prose(("Cordoned: ", "bold"), f"{each.summary(snapshot.now)}.", hang=2) for each in cordoned)

    return View(
        rows=nodes,
        columns=COLUMNS,
        name=lambda node: f"node/{node.node.name}",
        data=lambda: {
            "items": [
                _item(n, reserved.get(n.node.name)) | {"cordon": stated.get(n.node.name), "bad": bad.get(n.node.name)}
                for n in nodes
            ],
            "total": totals_data(total),
        },
        warnings=accounting.warnings(snapshot, nodes),
        screen=screen if nodes else None,
        empty=f"No node of {snapshot.origin} has GPUs.",
    )


def totals_data(total: Totals) -> dict[str, object]:
    return {
        "nodes": total.nodes,
        "uncountedNodes": total.uncounted,
        "cards": total.cards,
        "allocatedCards": total.allocated,
        "freeCards": total.free,
        "usableCards": total.usable,
        "podsThatFit": total.fits and {str(size): count for size, count in total.fits.items()},
    }


def _item(node: NodeAccount, reservation: Reservation | None) -> dict[str, object]:
    return {
        "name": node.node.name,
        "model": node.model,
        "sharing": node.sharing,
        "cards": node.cards,
        "allocatedCards": node.allocated,
        "freeCards": node.free,
        "usableCards": node.usable,
        "slots": node.slots,
        "freeSlots": node.free_slots,
        "largestShareBytes": node.largest_share,
        "reasons": node.reasons,
        "reservation": hold_cells.item(reservation.hold) if reservation and reservation.hold else None,
    }


def _summary(nodes: Sequence[NodeAccount], total: Totals, *, reasons: bool) -> Iterator[Line]:
    counted = f"{words.count(total.cards, 'card')} on {words.count(total.nodes - total.uncounted, 'node')}"
    if total.fits is None:
        yield text.prose(("Total: ", "bold"), f"{counted}; how many are free is not known.", hang=2)
    else:
        figures = f"{counted}: {total.allocated} allocated, {total.free} free, "
        yield text.prose(("Total: ", "bold"), figures, (f"{total.usable} usable", "bold"), ".", hang=2)
        fits = ", ".join(f"{count} with {'1 card' if size == 1 else size}" for size, count in total.fits.items())
        yield text.prose(("Pods that would fit now: ", "bold"), f"{fits}.", hang=2)
    if shared := [node for node in nodes if node.slots and node.free_slots and not node.closed]:
        offers = defaultdict(list)
        for node in shared:
            offers[node.sharing].append(node)
        parts = []
        for sharing, members in sorted(offers.items()):
            slots = words.count(sum(node.free_slots or 0 for node in members), f"{sharing} slot")
            sizes = [node.largest_share for node in members if node.largest_share is not None]
            parts.append(f"{slots} (up to {gpu_cells.size(max(sizes))} of GPU memory)" if sizes else slots)
        yield text.prose(("Free for sharing: ", "bold"), f"{', '.join(parts)}.", hang=2)
    if total.uncounted:
        names = words.few(n.node.name for n in nodes if n.cards is None or (n.free is None and total.fits))
        yield text.prose(("Not in the total: ", "bold"), f"{names}, whose cards cannot be counted.", hang=2)
    grouped = defaultdict(list)
    for node in nodes if reasons else ():
        for reason in node.reasons:
            grouped[reason].append(node.node.name)
    if grouped:
        listed = "; ".join(f"{reason} ({words.few(names)})" for reason, names in grouped.items())
        yield text.prose(("Not usable: ", "bold"), (f"{listed}.", "yellow"), hang=2)

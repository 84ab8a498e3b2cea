"""`gpu cards`: a row for each card or MIG instance."""

from collections.abc import Iterator

from msgspec import Struct

from vcctl.analysis import gpus
from vcctl.analysis.gpu_stacks import Seat
from vcctl.objects.readings import READING, CardReading
from vcctl.objects.snapshot import Snapshot
from vcctl.views import fitting, text
from vcctl.views.gpu_cells import UNKNOWN, amount, known, size
from vcctl.views.text import Line
from vcctl.views.view import Column, Screen, View

_UNREAD = CardReading()


class Row(Struct, gc=False):
    node: str
    sharing: str
    seat: Seat
    reading: CardReading
    memory: int | None
    cores: int | None
    pods: list[str] | None

    @property
    def health(self) -> str:
        seat = self.seat
        if seat.fatal_xid:
            return f"xid-{seat.fatal_xid}"
        return {None: UNKNOWN, False: "unhealthy", True: "cordoned" if seat.card.cordoned else "ok"}[seat.healthy]

    @property
    def label(self) -> str:
        card = self.seat.card
        return "/".join(filter(None, ["" if card.index is None else str(card.index), card.profile])) or UNKNOWN


def _holders(row: Row, most: int = 1000) -> str:
    pods = row.pods
    return UNKNOWN if pods is None else ",".join(pods[:most]) + (f",+{len(pods) - most}" if len(pods) > most else "")


COLUMNS: list[Column[Row]] = [
    Column("Node", lambda r: r.node),
    Column("Card", lambda r: r.label),
    Column("Health", lambda r: r.health, style=lambda r: "red" if r.seat.healthy is False else ""),
    Column("Memory", lambda r: size(r.seat.card.memory)),
    Column("Alloc", lambda r: size(r.memory)),
    Column("Used", lambda r: size(r.reading.memory_used_bytes)),
    Column("Cores", lambda r: amount(r.cores, "%")),
    Column("Util", lambda r: amount(r.reading.utilization_percent, "%")),
    Column("Temp", lambda r: amount(r.reading.temperature_celsius, "C")),
    Column("Power", lambda r: amount(r.reading.power_watts, "W")),
    Column("Model", lambda r: gpus.short(r.seat.card.model) or UNKNOWN, wide=True),
    Column("Sharing", lambda r: r.sharing, wide=True),
    Column("UUID", lambda r: known(r.seat.card.uuid), wide=True),
    Column("Pods", _holders),
]


def rows(snapshot: Snapshot) -> list[Row]:
    def row(node: gpus.NodeAccount, seat: Seat) -> Row:
        pods = sorted({"/".join(share.pod.key) for share in seat.shares}) if seat.certain else None
        if pods is None and seat.reading:  # the exporter names some, if not all
            held = {share.pod.key for other in node.seats for share in other.shares}
            pods = sorted({f"{u.namespace}/{u.pod}" for u in seat.reading.uses if (u.namespace, u.pod) in held}) or None
        return Row(node.node.name, node.sharing, seat, seat.reading or _UNREAD, *gpus.allocation(seat), pods)

    return [row(node, seat) for node in snapshot.derived(gpus.accounts) for seat in node.seats]


def view(snapshot: Snapshot) -> View[Row]:
    cards = rows(snapshot)

    def screen(screen: Screen) -> Iterator[Line]:
        columns = list(COLUMNS)
        if screen.is_terminal and not screen.wide:
            columns[-1] = Column("Pods", lambda row: _holders(row, 1 if screen.width < 120 else 3))
            blank = {c.header for c in columns[5:10] if all(c.cell(row) == UNKNOWN for row in cards)}
            columns = [column for column in columns if column.header not in blank]
        shown = fitting.fitted(cards, columns, screen, ("Power", "Temp", "Memory", "Cores"))
        yield from fitting.table(cards, shown, screen)
        if screen.is_terminal and READING in snapshot.objects and not snapshot.all(READING):
            yield from (text.line(), text.prose(("No GPU exporter was found, so real use is not known.", "dim")))

    return View(
        rows=cards,
        columns=COLUMNS,
        name=lambda row: f"{row.node}/{row.seat.card.id if row.seat.card.uuid else row.label}",
        data=lambda: {"items": list(map(_item, cards))},
        warnings=gpus.warnings(snapshot, snapshot.derived(gpus.accounts)),
        screen=screen if cards else None,
        empty=f"No card of {snapshot.origin} can be told apart.",
    )


def _item(row: Row) -> dict[str, object]:
    card, reading = row.seat.card, row.reading
    return {
        "node": row.node,
        "uuid": card.uuid,
        "index": card.index,
        "migProfile": card.profile or None,
        "model": gpus.short(card.model) or None,
        "sharing": row.sharing,
        "healthy": row.seat.healthy,
        "cordoned": card.cordoned,
        "fatalXid": row.seat.fatal_xid,
        "lastXid": reading.xid,
        "memoryBytes": card.memory,
        "memoryAllocatedBytes": row.memory,
        "memoryUsedBytes": reading.memory_used_bytes,
        "coresAllocatedPercent": row.cores,
        "utilizationPercent": reading.utilization_percent,
        "temperatureCelsius": reading.temperature_celsius,
        "powerWatts": reading.power_watts,
        "pods": row.pods,
        "podsComplete": row.seat.certain,
    }

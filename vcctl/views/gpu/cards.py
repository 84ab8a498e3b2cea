"""`gpu cards`: a row for each card or MIG instance."""

from collections.abc import Iterator

from msgspec import Struct

from vcctl.analysis.gpu import accounting
from vcctl.analysis.gpu.stacks import GpuDevice
from vcctl.objects.integrations.readings import READING, CardReading
from vcctl.objects.snapshot import Snapshot
from vcctl.views.gpu.figures import UNKNOWN, amount, known, size
from vcctl.views.render import fitting, text
from vcctl.views.render.text import Line
from vcctl.views.render.view import Column, Screen, View

_UNREAD = CardReading()


class Row(Struct, gc=False):
    node: str
    sharing: str
    gpu: GpuDevice
    reading: CardReading
    memory: int | None
    cores: int | None
    pods: list[str] | None

    @property
    def health(self) -> str:
        gpu = self.gpu
        if gpu.fatal_xid:
            return f"xid-{gpu.fatal_xid}"
        return {None: UNKNOWN, False: "unhealthy", True: "cordoned" if gpu.card.cordoned else "ok"}[gpu.healthy]

    @property
    def label(self) -> str:
        card = self.gpu.card
        return "/".join(filter(None, ["" if card.index is None else str(card.index), card.profile])) or UNKNOWN


def _holders(row: Row, most: int = 1000) -> str:
    pods = row.pods
    return UNKNOWN if pods is None else ",".join(pods[:most]) + (f",+{len(pods) - most}" if len(pods) > most else "")


COLUMNS: list[Column[Row]] = [
    Column("Node", lambda r: r.node),
    Column("Card", lambda r: r.label),
    Column("Health", lambda r: r.health, style=lambda r: "red" if r.gpu.healthy is False else ""),
    Column("Memory", lambda r: size(r.gpu.card.memory)),
    Column("Alloc", lambda r: size(r.memory)),
    Column("Used", lambda r: size(r.reading.memory_used_bytes)),
    Column("Cores", lambda r: amount(r.cores, "%")),
    Column("Util", lambda r: amount(r.reading.utilization_percent, "%")),
    Column("Temp", lambda r: amount(r.reading.temperature_celsius, "C")),
    Column("Power", lambda r: amount(r.reading.power_watts, "W")),
    Column("Model", lambda r: accounting.short(r.gpu.card.model) or UNKNOWN, wide=True),
    Column("Sharing", lambda r: r.sharing, wide=True),
    Column("UUID", lambda r: known(r.gpu.card.uuid), wide=True),
    Column("Pods", _holders),
]


def rows(snapshot: Snapshot) -> list[Row]:
    def row(node: accounting.NodeAccount, gpu: GpuDevice) -> Row:
        pods = sorted({"/".join(share.pod.key) for share in gpu.shares}) if gpu.certain else None
        if pods is None and gpu.reading:  # the exporter names some, if not all
            held = {share.pod.key for other in node.devices for share in other.shares}
            pods = sorted({f"{u.namespace}/{u.pod}" for u in gpu.reading.uses if (u.namespace, u.pod) in held}) or None
        return Row(node.node.name, node.sharing, gpu, gpu.reading or _UNREAD, *accounting.allocation(gpu), pods)

    return [row(node, gpu) for node in snapshot.derived(accounting.accounts) for gpu in node.devices]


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
        name=lambda row: f"{row.node}/{row.gpu.card.id if row.gpu.card.uuid else row.label}",
        data=lambda: {"items": list(map(_item, cards))},
        warnings=accounting.warnings(snapshot, snapshot.derived(accounting.accounts)),
        screen=screen if cards else None,
        empty=f"No card of {snapshot.origin} can be told apart.",
    )


def _item(row: Row) -> dict[str, object]:
    card, reading = row.gpu.card, row.reading
    return {
        "node": row.node,
        "uuid": card.uuid,
        "index": card.index,
        "migProfile": card.profile or None,
        "model": accounting.short(card.model) or None,
        "sharing": row.sharing,
        "healthy": row.gpu.healthy,
        "cordoned": card.cordoned,
        "fatalXid": row.gpu.fatal_xid,
        "lastXid": reading.xid,
        "memoryBytes": card.memory,
        "memoryAllocatedBytes": row.memory,
        "memoryUsedBytes": reading.memory_used_bytes,
        "coresAllocatedPercent": row.cores,
        "utilizationPercent": reading.utilization_percent,
        "temperatureCelsius": reading.temperature_celsius,
        "powerWatts": reading.power_watts,
        "pods": row.pods,
        "podsComplete": row.gpu.certain,
    }

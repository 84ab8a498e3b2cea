"""The cluster at a glance: a cell for each card or, where those would fill the screen, a bar for each model."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from vcctl.analysis.gpu import accounting
from vcctl.analysis.gpu import use as gpu_use
from vcctl.analysis.gpu.accounting import NodeAccount
from vcctl.analysis.gpu.stacks import GpuDevice
from vcctl.objects.snapshot import Snapshot
from vcctl.views.render import text
from vcctl.views.render.text import Line, Span

Cell = tuple[str, str]
"""A glyph, which tells the state without colour, and what its colour stands for."""

HELD, PART, USABLE, UNUSABLE, BROKEN, UNSURE = "■", "▪", "□", "·", "x", "?"
MOST_ROWS = 16
_STATES = {
    PART: "partly allocated",
    USABLE: "usable",
    UNUSABLE: "free, not usable",
    BROKEN: "unhealthy",
    UNSURE: "unknown",
}
_STYLES = {USABLE: "", UNUSABLE: "dim", BROKEN: "bold red", UNSURE: "dim"}
_GREY = "color(244)"
_PALETTE = [f"color({number})" for number in (33, 166, 28, 170, 30, 136, 99)]  # legible on light and on dark
_USES = {"busy": "color(28)", "under 50%": "color(33)", "idle": "color(166)", "not measured": _GREY}


def draw(snapshot: Snapshot, nodes: Sequence[NodeAccount], width: int, *, by_use: bool) -> list[Line]:
    cells = {node.node.name: list(_cells(snapshot, node, by_use)) for node in nodes if node.devices}
    if not cells:
        return []
    held = Counter(label for row in cells.values() for _, label in row if label)
    if by_use:
        styles = {label: style for label, style in _USES.items() if label in held}
    else:
        styles = dict(zip((label for label, _ in held.most_common()), _PALETTE, strict=False))
    name_width, widest = max(map(len, cells)), max(map(len, cells.values()))
    across = (width + 3) // (name_width + 1 + widest + 3)
    if across and len(cells) <= across * MOST_ROWS:
        names, lines = list(cells), []
        for start in range(0, len(names), across):
            spans: list[Span] = []
            for name in names[start : start + across]:
                spans += [
                    f"{name:{name_width}} ",
                    *_painted(cells[name], styles),
                    " " * (widest - len(cells[name]) + 3),
                ]
            lines.append(text.line(*spans))
    else:
        lines = _bars(nodes, cells, styles, width)
    glyphs = {glyph for row in cells.values() for glyph, _ in row}
    keys = [(HELD, style, label) for label, style in styles.items()]
    keys += [(HELD, _GREY, "other queues")] * (len(held) > len(styles))
    keys += [(glyph, _STYLES.get(glyph, _GREY), state) for glyph, state in _STATES.items() if glyph in glyphs]
    return [*lines, *_legend(keys, width)]


def _cells(snapshot: Snapshot, node: NodeAccount, by_use: bool) -> Iterator[Cell]:
    spare = node.usable or 0
    for gpu in node.devices:
        if gpu.healthy is False:
            yield BROKEN, ""
        elif gpu.shares:
            part = sum(gpu_use.fraction(gpu, share) or 0 for share in gpu.shares) < 0.99 and not gpu.card.profile
            yield PART if part else HELD, _use(gpu) if by_use else _queue(snapshot, gpu)
        elif node.free is None:
            yield UNSURE, ""
        elif gpu.card.profile:
            yield UNUSABLE if node.closed else USABLE, ""
        else:
            usable = spare > 0 and not accounting.flaw(gpu)
            spare -= usable
            yield USABLE if usable else UNUSABLE, ""


def _queue(snapshot: Snapshot, gpu: GpuDevice) -> str:
    return accounting.queue_of(snapshot, max(gpu.shares, key=lambda share: share.memory or 0).pod) or "no queue"


def _use(gpu: GpuDevice) -> str:
    percent = gpu.reading.utilization_percent if gpu.reading and (gpu.certain or gpu.card.slots != 1) else None
    if percent is None:
        return "not measured"
    return "idle" if percent < gpu_use.QUIET_PERCENT else "under 50%" if percent < 50 else "busy"


def _painted(cells: Sequence[Cell], styles: dict[str, str]) -> Iterator[Span]:
    for (glyph, label), run in groupby(cells):
        yield glyph * len(list(run)), styles.get(label, _GREY) if label else _STYLES[glyph]


def _bars(nodes: Sequence[NodeAccount], cells: dict[str, list[Cell]], styles: dict[str, str], width: int) -> list[Line]:
    models: dict[str, list[NodeAccount]] = defaultdict(list)
    for node in nodes:
        if node.devices:
            models[node.model].append(node)
    tails = {}
    for model, members in models.items():
        total = accounting.summed(members)
        tails[model] = f"{'?' if total.usable is None else total.usable} of {total.cards or '?'} usable"
    name_width, tail_width = max(map(len, models)), max(map(len, tails.values()))
    length, rank = min(max(width - name_width - tail_width - 2, 10), 100), [*styles, *_STYLES]
    lines = []
    for model, members in sorted(models.items()):
        tally = Counter(
            (HELD, label if label in styles else " ") if label else (glyph, "")
            for node in members
            for glyph, label in cells[node.node.name]
        )
        bar: list[Cell] = []
        passed = 0
        for cell in sorted(tally, key=lambda c: len(styles) - 0.5 if c[1] == " " else rank.index(c[1] or c[0])):
            passed += tally[cell]
            bar += [cell] * (round(length * passed / tally.total()) - len(bar))
        lines.append(text.line(f"{model:{name_width}} ", *_painted(bar, styles), f" {tails[model]:>{tail_width}}"))
    return lines


def _legend(keys: Sequence[tuple[str, str, str]], width: int) -> list[Line]:
    rows: list[list[Span]] = [[]]
    used = 0
    for glyph, style, label in keys:
        if used and used + len(label) + 2 > width:
            rows.append([])
            used = 0
        rows[-1] += [(glyph, style), f" {label}  "]
        used += len(label) + 4
    return [text.line(), *(text.line(*row) for row in rows)]

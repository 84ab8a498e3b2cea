"""Measurements as the tables of docs/benchmarks.md."""

import statistics
from collections import defaultdict
from typing import NamedTuple

from benchmarks.measure import Figures


class Variation(NamedTuple):
    shape: str
    source: str
    format: str


class Row(NamedTuple):
    nodes: int
    variation: Variation
    command: str
    ours: Figures
    peer: str
    theirs: Figures

    @property
    def speed(self):
        return self.theirs.seconds / self.ours.seconds


def tables(rows, base):
    """Every command under `base`, then a line for each other variation. Growth is to the largest cluster."""
    sizes, runs = sorted({row.nodes for row in rows}), defaultdict(lambda: defaultdict(dict))
    for row in rows:
        runs[row.variation][row.command][row.nodes] = row
    heads = [f"{nodes:,} nodes" for nodes in sizes]
    yield _table(
        ["Command", "Peer", *heads, "MB", "Peer's MB", "Growth in time", "In memory"],
        [_command(by_size, sizes) for by_size in runs[base].values()],
    )
    if others := [_variation(each, runs, base, sizes) for each in sorted(runs, key=_rank(base)) if each != base]:
        yield _table(["Variation", *heads, "Worst growth in time", "In memory"], others)


def _rank(base):
    """Shapes, then sources, then formats."""
    return lambda variation: ([value == usual for value, usual in zip(variation, base, strict=True)], variation)


def _command(by_size, sizes):
    last = by_size[max(by_size)]
    times = [
        f"{row.ours.seconds:.2f} s ({row.speed:.{1 if row.speed >= 0.1 else 2}f}x)" if (row := by_size.get(n)) else ""
        for n in sizes
    ]
    memory = [f"{figures.megabytes:.0f}" for figures in (last.ours, last.theirs)]
    growth = [f"{each:.1f}" for each in _growth(by_size)] or ["", ""]
    return [f"`{last.command}`", last.peer, *times, *memory, *growth]


def _variation(variation, runs, base, sizes):
    """The median and the worst of its commands' times, as multiples of their times under `base`."""
    cells = [", ".join(value for value, usual in zip(variation, base, strict=True) if value != usual)]
    for nodes in sizes:
        ratios = {
            command: by_size[nodes].ours.seconds / runs[base][command][nodes].ours.seconds
            for command, by_size in runs[variation].items()
            if nodes in by_size and nodes in runs[base].get(command, ())
        }
        cells.append(f"{statistics.median(ratios.values()):.1f}; {_worst(ratios)}" if ratios else "")
    growths = {command: growth for command, by_size in runs[variation].items() if (growth := _growth(by_size))}
    return [*cells, *(_worst({command: each[at] for command, each in growths.items()}) for at in (0, 1))]


def _growth(by_size):
    """In time and memory, from a tenth of the largest cluster."""
    large, small = by_size[max(by_size)], by_size.get(max(by_size) / 10)
    return [after / before for after, before in zip(large.ours, small.ours, strict=True)] if small else []


def _worst(ratios):
    return max(((ratio, f"{ratio:.1f} `{command}`") for command, ratio in ratios.items()), default=(0, ""))[1]


def _table(header, body):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *body))

"""Writes the pages that come from the program itself: `python docs/generate.py`, with vcctl installed."""

import io
import itertools
from pathlib import Path

from rich.console import Console
from rich.text import Text

from vcctl.analysis.diagnosis import catalogue
from vcctl.analysis.diagnosis.scope import Scope
from vcctl.analysis.fixes import search
from vcctl.objects import ownership
from vcctl.sources import reading
from vcctl.sources.files import loading
from vcctl.views import diagnosis
from vcctl.views.render import terminal
from vcctl.views.render.view import Screen

DOCS = Path(__file__).parent
TARGET, WIDTH = "job/finetune", 80
SVG = """<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg" xml:space="preserve">
<style>
.{unique_id}-matrix {{ font-family: ui-monospace, Menlo, Consolas, monospace; font-size: {char_height}px }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">{backgrounds}<g class="{unique_id}-matrix">{matrix}</g></g>
</svg>
"""


def causes():
    page = ["# Causes", "", "The codes of [a diagnosis](diagnosis.md), in the order that work meets them."]
    page += ["`vcctl diagnose pending --explain CODE` prints one."]
    for stage, entries in itertools.groupby(catalogue.ENTRIES.values(), lambda entry: entry.stage):
        page += ["", f"## {stage}", "", "| Code | Meaning | What to do |", "|---|---|---|"]
        page += (f"| `{entry.code}` | {entry.meaning} | {entry.remedy} |" for entry in entries)
    return "\n".join(page) + "\n"


def picture():
    """The demo's diagnosis, as a terminal shows it."""
    snapshot = reading.read_cluster(loading.demo())
    found = search.diagnose(snapshot, Scope.of(ownership.resolve(snapshot, TARGET, None)))
    screen = Screen(wide=False, is_terminal=True, width=WIDTH)
    console = Console(record=True, width=WIDTH, file=io.StringIO(), color_system="256", no_color=False)
    console.print(Text(f"$ vcctl diagnose pending {TARGET} --demo", "dim"))
    for row in terminal.render(diagnosis.lines(found.items[0], found.now, screen), screen):
        console.print(Text.from_ansi(row))
    return console.export_svg(title="", code_format=SVG, unique_id="vcctl")


PAGES = {"causes.md": causes, "diagnosis.svg": picture}

if __name__ == "__main__":
    for name, make in PAGES.items():
        (DOCS / name).write_text(make(), encoding="utf-8")

"""A change to a queue that was not made, with what it would do."""

from collections.abc import Iterator

from vcctl.actions.writes import Write
from vcctl.analysis.queues.change import Effects
from vcctl.views import writes
from vcctl.views.render import text
from vcctl.views.render.text import Line
from vcctl.views.render.view import Screen, View

_HEADINGS = {
    "starts": ("Would start:", "bold green"),
    "stalls": ("Would stall:", "bold red"),
    "reclaimable": ("Would become reclaimable:", "bold yellow"),
    "unknown": ("May be affected:", "bold magenta"),
}


def view(write: Write, effects: Effects) -> View[Write]:
    def screen(_: Screen) -> Iterator[Line]:
        yield text.line(writes.sentence(write))
        if effects.items is None:
            yield text.prose("What that would do to the gangs is not known.")
        elif not effects.items:
            yield text.prose("No gang would start, stall or become reclaimable.")
        for kind, heading in _HEADINGS.items():
            listed = [each for each in effects.items or () if each.effect == kind]
            yield from [text.line(heading)] * bool(listed)
            for each in listed:
                where = f" ({each.namespace})  queue {text.cell(each.queue)}  "
                yield text.prose((each.target, "bold"), where, each.reason, indent=2, hang=2)

    shown = writes.view([write], {"effects": effects.items}, effects.warnings)
    shown.screen = screen
    return shown

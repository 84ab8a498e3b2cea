"""Events, as part of a screen."""

from collections.abc import Iterable

from vcctl.objects import clock
from vcctl.objects.kubernetes.core import Event
from vcctl.views.render import cells, text
from vcctl.views.render.text import Line


def lines(events: Iterable[Event], now: float, *, indent: int = 2) -> list[Line]:
    """Oldest first. A table would push the message, which matters most, off a narrow screen."""
    return [
        text.prose(
            (f"{cells.age(event.time or None, now)} ago".ljust(11), "dim"),
            (event.reason, "yellow" if event.type == "Warning" else ""),
            f" (x{event.count})" if event.count > 1 else "",
            f": {event.message.strip()}" if event.message else "",
            indent=indent,
            hang=11,
        )
        for event in sorted(events, key=lambda event: event.time)
    ]


def items(events: Iterable[Event]) -> list[dict[str, object]]:
    return [
        {"time": clock.stamp(e.time), "type": e.type, "reason": e.reason, "count": e.count, "message": e.message}
        for e in sorted(events, key=lambda event: event.time)
    ]

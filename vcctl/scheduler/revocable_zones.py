"""The hours of the tdm plugin's zones. Mirrors parseRevocableZone in pkg/scheduler/plugins/tdm/tdm.go."""

import re

from msgspec import Struct

from vcctl.scheduler.config import Plugin

PREFIX = "tdm.revocable-zone."
_TIME = r"([01]?[0-9]|2[0-3]):([0-5][0-9])"
_DAY = 24 * 3600


class Hours(Struct, frozen=True):
    """In seconds after midnight."""

    start: int
    stated_end: int

    @property
    def end(self) -> int:
        """Volcano compares with today's start, so hours that should run past midnight end there."""
        return self.stated_end if self.stated_end > self.start else _DAY

    def opens_in(self, now: float) -> float:
        """Seconds from `now` in UTC; 0 while it is open."""
        return 0 if self.start <= int(now) % _DAY <= self.end else (self.start - int(now)) % _DAY

    def __str__(self) -> str:
        return "from {}:{:02} to {}:{:02}".format(*divmod(self.start // 60, 60), *divmod(self.end // 60, 60))


def of(plugin: Plugin) -> dict[str, Hours | None]:
    """None for a zone whose hours Volcano cannot parse."""
    return {key.replace(PREFIX, "", 1): _parse(text) for key, text in plugin.arguments.items() if PREFIX in key}


def _parse(text: object) -> Hours | None:
    if not (found := re.fullmatch(f"{_TIME}-{_TIME}", str(text).strip())):
        return None
    return Hours(int(found[1]) * 3600 + int(found[2]) * 60, int(found[3]) * 3600 + int(found[4]) * 60)

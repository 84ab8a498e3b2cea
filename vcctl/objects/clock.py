"""Timestamps and durations. Objects keep timestamps as the server wrote them; times are Unix seconds."""

import re
import time
from datetime import UTC, datetime
from functools import lru_cache

_PART = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|µs|ms|s|m|h|d)")
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}
_TOLERANCE = 2.0
_ahead = 0.0
"""Seconds by which the API server's clock is ahead of this computer's."""


def now() -> float:
    """By the cluster's clock, with which its objects were stamped."""
    return time.time() + _ahead


def follow(said: float, asked: float, answered: float) -> None:
    """The API server `said` what second it was, between those two moments of this computer's clock."""
    global _ahead
    least, most = said - answered - _TOLERANCE, said + 1 - asked + _TOLERANCE
    _ahead = next((each for each in (0.0, _ahead) if least <= each <= most), said + 0.5 - answered)


@lru_cache(maxsize=65536)
def moment(stamp: str | None) -> float | None:
    """The time that an RFC 3339 timestamp names; None if it is unset, unreadable, or a placeholder such as year 1."""
    try:
        parsed = datetime.fromisoformat(stamp or "")
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp() if 1970 <= parsed.year < 9000 else None
    except (ValueError, OverflowError):
        return None


def stamp(when: float) -> str:
    return datetime.fromtimestamp(when, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def duration(text: str) -> float:
    """Seconds in `90s` or `1h30m`, as Go reads them, and in `2d` or a bare number. Raises ValueError otherwise."""
    text = text + "s" if text[-1:].isdigit() and text.replace(".", "", 1).isdigit() else text
    if not text or len(text) > 64 or _PART.sub("", text):
        raise ValueError(f"{text!r} is not a duration such as 30s, 15m or 1h30m")
    return sum(float(count) * _SECONDS[unit] for count, unit in _PART.findall(text))


def age(seconds: float | None) -> str:
    """A span of time as kubectl shows ages: two units while the smaller one still matters."""
    if seconds is None:
        return "<unknown>"
    seconds = max(int(seconds), 0)
    minutes, hours, days, years = seconds // 60, seconds // 3600, seconds // 86400, seconds // (365 * 86400)
    if seconds < 120:
        return f"{seconds}s"
    if hours < 3:
        return f"{minutes}m{seconds % 60}s" if minutes < 10 and seconds % 60 else f"{minutes}m"
    if hours < 48:
        return f"{hours}h{minutes % 60}m" if hours < 8 and minutes % 60 else f"{hours}h"
    if years < 2:
        return f"{days}d{hours % 24}h" if days < 8 and hours % 24 else f"{days}d"
    return f"{years}y{days % 365}d" if years < 8 and days % 365 else f"{years}y"

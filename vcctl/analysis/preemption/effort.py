"""The clock that limits the searches for victims and moves.

A person who gives `--solver-timeout` means real seconds. An unattended command must decide the same on a busy machine
as on an idle one, so for it the clock moves only as work is done, by about what that takes on one core.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_counted = ContextVar[float | None]("counted", default=None)
_TRY = 0.002
"""A search looks at the clock once for each thing that it tries."""


@contextmanager
def counted() -> Iterator[None]:
    """Inside, no search reads the real clock."""
    token = _counted.set(0.0)
    try:
        yield
    finally:
        _counted.reset(token)


def is_counted() -> bool:
    return _counted.get() is not None


def now(work: float = _TRY) -> float:
    """Seconds from some fixed moment. `work` is what was done since the last call."""
    if (before := _counted.get()) is None:
        return time.monotonic()
    _counted.set(before + work)
    return before + work

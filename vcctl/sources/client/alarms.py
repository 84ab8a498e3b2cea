"""Deadlines on one thread. A `threading.Timer` for each request would cost more than a small request does."""

import math
import threading
import time
from collections.abc import Callable

Alarm = Callable[[], None]


class Alarms:
    def __init__(self) -> None:
        self._due: dict[Alarm, float] = {}
        self._changed = threading.Condition()
        self._waking = math.inf
        self._thread: threading.Thread | None = None

    def set(self, alarm: Alarm, seconds: float) -> None:
        """Call `alarm` after that long, unless it is cancelled. It must not block."""
        with self._changed:
            self._due[alarm] = due = time.monotonic() + seconds
            if not self._thread:
                self._thread = threading.Thread(target=self._ring, daemon=True)
                self._thread.start()
            elif due < self._waking:
                self._changed.notify()

    def cancel(self, alarm: Alarm) -> None:
        with self._changed:
            self._due.pop(alarm, None)

    def _ring(self) -> None:
        with self._changed:
            while True:
                now = time.monotonic()
                for alarm in [alarm for alarm, due in self._due.items() if due <= now]:
                    del self._due[alarm]
                    alarm()
                self._waking = min(self._due.values(), default=math.inf)
                self._changed.wait(self._waking - now if self._due else None)

"""What every --watch shares: run a reading command again whenever the cluster changes, and show what is new."""

import gc
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from vcctl.cli.env import Env
from vcctl.errors import VcctlError

if TYPE_CHECKING:
    from vcctl.objects.snapshot import Snapshot
    from vcctl.sources.source import Source
    from vcctl.views.view import View

V = TypeVar("V")
Extras = Callable[["Snapshot"], "Snapshot"] | None
Beats = Iterator[tuple[V | None, str | None]]

TICK = 1.0
"""Seconds between beats while nothing changes."""
GATHER = 0.2
"""One change, such as a new job, is several events."""
AGES = 30.0
"""How often a list on a terminal is drawn again for its ages."""
UNUSED = 120.0
"""How long a watch that the command no longer asks for is kept."""


class Terminated(BaseException):
    """Not an Exception, so that nothing on the way mistakes it for a fault."""

    is_due = False
    """Python drops an exception that is raised inside a finalizer, so `beats` also looks here."""


def ignore_signals(*names: str) -> None:
    for name in names:
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)


@contextmanager
def until_terminated() -> Iterator[None]:
    """SIGTERM, or a terminal that hangs up, ends the block as a success."""

    def stop(*_: object) -> None:
        ignore_signals("SIGTERM", "SIGHUP")
        Terminated.is_due, sys.unraisablehook = True, lambda _: None
        raise Terminated

    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:  # as under nohup
            signal.signal(getattr(signal, name), stop)
    with suppress(Terminated):
        yield


def beats(env: Env, read: "Callable[[Source], V]", extras: Extras = None, *, lasts: Callable[[V], float]) -> Beats[V]:
    """For ever: what `read` returns if the cluster has changed, else None; and why that is out of date, if it is.

    `lasts` says for how many seconds a result holds while nothing changes. The first reading fails as the command
    would without --watch. Later faults only make the view stale.
    """
    from vcctl.sources.watch import Mirror

    with Mirror(env.cluster, (), extras) as mirror:
        if extras:
            read(mirror)
            mirror.refresh_extras()
        mirror.wait(0)
        result: V | None
        yield (result := read(mirror)), None
        expiry = time.monotonic() + lasts(result)
        behind, failure, collected = False, None, time.monotonic()
        while not Terminated.is_due:
            if mirror.wait(TICK) or behind or time.monotonic() > expiry:
                time.sleep(GATHER)
                mirror.wait(0)
                behind = True
            if (stale := mirror.stale) or not behind:
                yield None, stale or failure
                continue
            began = time.monotonic()
            try:
                result, behind, failure = read(mirror), False, None
                expiry = began + lasts(result)
                mirror.forget(began - UNUSED)
            except VcctlError as error:
                result, failure = None, error.message
            except Exception as error:  # one odd object must not end the watch; the next change may mend it
                if env.verbosity:
                    raise
                result, behind, expiry = None, False, began + UNUSED
                failure = f"a fault in vcctl ({type(error).__name__}); -v 1 gives a traceback to report"
            took = time.monotonic() - began
            yield result, failure or mirror.stale
            if time.monotonic() - collected > 2 * took + TICK:
                gc.collect()  # the model's objects form cycles, and the collector is otherwise set to run rarely
                collected = time.monotonic()
            time.sleep(min(took / 2, TICK))  # a busy cluster must not take a whole core


def show(env: Env, make: "Callable[[Source], View[Any]]", *, watch: bool, extras: Extras = None) -> None:
    """Show a list once, or keep it current."""
    if not watch:
        return env.terminal.show(make(env.source))
    from vcctl.views import live

    with until_terminated():
        on_screen = live.is_screen(env.terminal)
        display = live.Display(env.terminal) if on_screen else live.Rows(env.terminal)
        for view, stale in beats(env, make, extras, lasts=lambda _: AGES if on_screen else float("inf")):
            display.update(view, stale)
    return None

"""What Ctrl-C, a kill and a closed terminal do to a running command."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from vcctl.actions.interrupt import Interrupt


class Terminated(BaseException):
    """Not an Exception, so that nothing on the way mistakes it for a fault."""

    is_due = False
    """Python drops an exception that is raised inside a finalizer, so a watch also looks here."""


def ignore(*names: str) -> None:
    for name in names:
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)


@contextmanager
def until_terminated() -> Iterator[None]:
    """SIGTERM, or a terminal that hangs up, ends the block as a success."""

    def stop(*_: object) -> None:
        ignore("SIGTERM", "SIGHUP")
        Terminated.is_due, sys.unraisablehook = True, lambda _: None
        raise Terminated

    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:  # as under nohup
            signal.signal(getattr(signal, name), stop)
    with suppress(Terminated):
        yield


def ending() -> list[signal.Signals]:
    """Ctrl-C, a kill and a closed terminal, but for those that are ignored, as under nohup."""
    known = (each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP"))
    return [each for each in known if signal.getsignal(each) != signal.SIG_IGN]


@contextmanager
def orderly_stop(stop: Interrupt | None = None) -> Iterator[Interrupt]:
    """Ctrl-C, a kill and a closed terminal all ask the run to stop, so that none can cut its undoing short."""
    stop = stop or Interrupt()
    # The handler may interrupt a wait on the very lock that setting the event takes.
    before = {n: signal.signal(n, lambda *_: threading.Thread(target=stop.request).start()) for n in ending()}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)

"""The loop of every --watch: run a reading command again whenever the cluster changes."""

import gc
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from vcctl.actions.signals import Terminated
from vcctl.errors import VcctlError
from vcctl.objects.snapshot import Snapshot
from vcctl.sources.cluster.live import Cluster
from vcctl.sources.cluster.watch import Informer
from vcctl.sources.source import Source

V = TypeVar("V")
Extras = Callable[[Snapshot], Snapshot] | None
Updates = Iterator[tuple[V | None, str | None]]

TICK = 1.0
"""Seconds between updates while nothing changes."""
GATHER = 0.2
"""One change, such as a new job, is several events."""
UNUSED = 120.0
"""How long a watch that the command no longer asks for is kept."""


def updates(
    cluster: Cluster, read: Callable[[Source], V], extras: Extras = None, *, lasts: Callable[[V], float], debug: bool
) -> Updates[V]:
    """For ever: what `read` returns if the cluster has changed, else None; and why that is out of date, if it is.

    `lasts` says for how many seconds a result holds while nothing changes. The first reading fails as the command
    would without --watch. Later faults only make the view stale, but with `debug` a fault in vcctl is raised.
    """
    with Informer(cluster, (), extras) as informer:
        if extras:
            read(informer)
            informer.refresh_extras()
        informer.wait(0)
        result: V | None
        yield (result := read(informer)), None
        expiry = time.monotonic() + lasts(result)
        behind, failure, collected = False, None, time.monotonic()
        while not Terminated.is_due:
            if informer.wait(TICK) or behind or time.monotonic() > expiry:
                time.sleep(GATHER)
                informer.wait(0)
                behind = True
            if (stale := informer.stale) or not behind:
                yield None, stale or failure
                continue
            began = time.monotonic()
            try:
                result, behind, failure = read(informer), False, None
                expiry = began + lasts(result)
                informer.forget(began - UNUSED)
            except VcctlError as error:
                result, failure = None, error.message
            except Exception as error:  # one odd object must not end the watch; the next change may fix it
                if debug:
                    raise
                result, behind, expiry = None, False, began + UNUSED
                failure = f"a fault in vcctl ({type(error).__name__}); -v 1 gives a traceback to report"
            took = time.monotonic() - began
            yield result, failure or informer.stale
            if time.monotonic() - collected > 2 * took + TICK:
                gc.collect()  # the model's objects form cycles, and the collector is otherwise set to run rarely
                collected = time.monotonic()
            time.sleep(min(took / 2, TICK))  # a busy cluster must not take a whole core

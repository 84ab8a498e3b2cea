"""`diagnose pending --watch`."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from vcctl.analysis import hold_status
from vcctl.analysis.diagnosis.findings import Diagnosis, Finding
from vcctl.analysis.recovery import waits
from vcctl.cli import following
from vcctl.cli.env import Env
from vcctl.objects.pods import POD
from vcctl.objects.snapshot import Snapshot
from vcctl.sources.source import Source
from vcctl.views import live
from vcctl.views import waits as views
from vcctl.views.view import View

Examine = Callable[[Source], tuple[Snapshot, Diagnosis]]
_PUBLISHED_SECONDS = 3.0
"""How often a tenant's watch looks for a newly published diagnosis, which wakes no mirror."""


def diagnoses(env: Env, examine: Examine) -> following.Beats[tuple[Snapshot, Diagnosis]]:
    def expiry(result: tuple[Snapshot, Diagnosis]) -> float:
        snapshot, diagnosis = result
        if not snapshot.sees(POD):
            return _PUBLISHED_SECONDS
        # A hold, and a pod that the kubelet has yet to start, read differently as they age, though no object changes.
        has_expiry = any(hold.status == "active" for hold in snapshot.derived(hold_status.every))
        return waits.GRACE if has_expiry or any(map(waits.is_starting, diagnosis.items)) else float("inf")

    return following.beats(env, examine, lasts=expiry)


def follow(env: Env, examine: Examine, view: Callable[[Diagnosis], View[Finding]], after: float) -> None:
    display = live.Display(env.terminal) if live.is_screen(env.terminal) else None
    log, tracker = live.Log(env.terminal), waits.Tracker()
    latest, redraw = Diagnosis([], [], 0), 0.0
    with following.until_terminated():
        for result, stale in diagnoses(env, examine):
            if result:
                snapshot, latest = result
                tracker.update(snapshot, latest.items, lambda _: after)
            now = time.time()
            turns = [] if stale else tracker.turns(now)
            if not display:
                log.mark(stale)
                log.warn(latest.warnings)
                for turn in turns:
                    views.write(log, turn, now)
            elif result or turns or now >= redraw:
                began = time.process_time()
                display.update(view(replace(latest, items=tracker.overdue(now, held=True), now=now)), stale)
                redraw = now + 300 * (time.process_time() - began)  # the ages of a long list move less often
            else:
                display.update(None, stale)

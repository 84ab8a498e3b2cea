"""`diagnose pending --watch`."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from vcctl.actions import signals
from vcctl.actions.recovery import diagnoses
from vcctl.analysis.diagnosis.findings import Diagnosis, Finding
from vcctl.analysis.recovery import waits
from vcctl.cli.env import Env
from vcctl.objects import clock
from vcctl.views import waits as views
from vcctl.views.render import live
from vcctl.views.render.view import View


def follow(env: Env, examine: diagnoses.Examine, view: Callable[[Diagnosis], View[Finding]], after: float) -> None:
    display = live.Display(env.terminal) if live.is_screen(env.terminal) else None
    log, tracker = live.Log(env.terminal), waits.Tracker()
    latest, redraw = Diagnosis([], [], 0), 0.0
    with signals.until_terminated():
        for result, stale in diagnoses.updates(env.cluster, examine, debug=env.verbosity > 0):
            if result:
                snapshot, latest = result
                tracker.update(snapshot, latest.items, lambda _: after)
            now = clock.now()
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

"""The loop of `preempt`, `reserve` and `defrag`: plan again if the resources are lost before any eviction."""

import time
from collections.abc import Callable
from functools import partial

from msgspec import Struct

from vcctl.actions import events, signals
from vcctl.actions.console import Console, try_note
from vcctl.actions.eviction.moving import Moving
from vcctl.actions.eviction.preemption import Attempt, Lost
from vcctl.actions.eviction.waiting import Waiting
from vcctl.analysis.preemption.preemption import Preemption
from vcctl.sources.cluster.live import Cluster

_TRIES = 3


class Options(Struct, frozen=True, kw_only=True):
    reason: str
    grace: int | None
    timeout: float | None


def executor(plan: Preemption) -> type[Attempt]:
    return Waiting if plan.wait else Moving if plan.places else Attempt


def carry_out(
    cluster: Cluster,
    plan: Preemption | None,
    options: Options,
    console: Console,
    *,
    replan: Callable[[], Preemption | None],
    report: Callable[[Attempt], None],
) -> Preemption | None:
    """Returns the plan that placed the job, or None if `replan` had nothing to carry out. Reports the last attempt."""
    user, say, tries = events.whoami(cluster), partial(try_note, console), 0
    began = time.monotonic()
    while plan:
        tries, replans = tries + 1, False
        timeout = options.timeout
        if plan.wait and timeout and tries > 1:  # a new plan does not begin the long wait anew
            timeout = max(timeout - (time.monotonic() - began), 0.0)
        with signals.orderly_stop() as stop:
            attempt = executor(plan)(cluster, plan, user, options.reason, grace=options.grace, stop=stop, say=say)
            try:
                attempt.carry_out(timeout)
                return plan
            except Lost as error:
                if not (replans := tries < _TRIES and not stop.is_set()):
                    raise
                say(f"Planning again, as {error.message}. Nothing was evicted.")
            finally:
                if not replans:
                    report(attempt)
        plan = replan()
    return None

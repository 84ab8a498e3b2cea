"""An uncordon, or the removal of a taint, leaves no time on any object. For one cycle, the model then seems wrong."""

import time
from collections.abc import Callable
from typing import TypeVar

from vcctl.analysis.diagnosis import reality
from vcctl.cli.env import Env
from vcctl.objects.snapshot import Snapshot

S = TypeVar("S", bound=Snapshot | None)
T = TypeVar("T")
_CYCLES, _LEAST_SECONDS, _MOST_SECONDS = 3, 3.0, 30.0


def taken(env: Env, examine: Callable[[], tuple[S, T]]) -> tuple[S, T]:
    """`examine` reads the cluster and works on it. If the scheduler contradicted the model, it runs again shortly."""
    snapshot, result = examine()
    if not (env.is_live and isinstance(snapshot, Snapshot) and (schedulers := reality.contradicting(snapshot))):
        return snapshot, result
    seconds = _CYCLES * max(each.period for each in schedulers)
    with env.terminal.progress("Waiting for the scheduler's next cycles"):
        time.sleep(min(max(seconds, _LEAST_SECONDS), _MOST_SECONDS))
    return examine()

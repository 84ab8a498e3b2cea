"""A pod is no victim during its cool-down. Mirrors pkg/scheduler/plugins/cdp/cdp.go."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from vcctl.objects import clock
from vcctl.scheduler.api.gangs import Task
from vcctl.scheduler.plugins.hooks import Hooks, Vote

if TYPE_CHECKING:
    from vcctl.scheduler.framework.session import Session


def _cooled_down(session: "Session", claimant: Task, offered: Sequence[Task]) -> Iterator[Task]:
    for task in offered:
        pod, key = task.pod, "volcano.sh/cooldown-time"
        scheduled = pod.condition("PodScheduled")
        try:
            wait = clock.duration(pod.labels.get(key) or pod.annotations.get(key, "0"))
        except ValueError:
            wait = 0
        since = (scheduled and clock.moment(scheduled.last_transition_time)) or 0
        if pod.status.phase != "Running" or since + wait <= session.snapshot.now:
            yield task


HOOKS = Hooks(votes=dict.fromkeys(("preempt", "reclaim"), Vote(_cooled_down, _cooled_down)))

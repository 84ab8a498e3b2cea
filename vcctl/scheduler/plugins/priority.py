"""Higher priority goes first, and may evict lower. Mirrors pkg/scheduler/plugins/priority/priority.go."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from vcctl.scheduler.api.gangs import GONE, UNBORN, Gang, Task
from vcctl.scheduler.plugins.hooks import ABSTAIN, Hooks, Vote

if TYPE_CHECKING:
    from vcctl.scheduler.framework.session import Session


def _lower_priority(session: "Session", claimant: Task, offered: Sequence[Task]) -> Iterator[Task]:
    return (task for task in offered if task.member_of.priority < claimant.member_of.priority)


def _has_unplaced_pods(gang: Gang, placed: int) -> bool:
    return placed < sum(gang.states) - gang.states[UNBORN] - gang.states[GONE]


_VOTE = Vote(_lower_priority, _lower_priority)
HOOKS = Hooks(
    job_order=lambda _, gang: -gang.priority,
    job_starving=_has_unplaced_pods,
    votes={"preempt": _VOTE, "gangpreempt": _VOTE, "gangreclaim": ABSTAIN},
)

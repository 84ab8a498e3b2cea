"""A gang starts whole, and loses only its surplus. Mirrors pkg/scheduler/plugins/gang/gang.go."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from vcctl.scheduler.api.gangs import Gang, Task
from vcctl.scheduler.plugins.hooks import ABSTAIN, Hooks, Vote

if TYPE_CHECKING:
    from vcctl.scheduler.framework.session import Session


def _surplus(session: "Session", claimant: Task, offered: Sequence[Task]) -> Iterator[Task]:
    taken = Counter[Gang]()
    for task in offered:
        gang = task.member_of
        if gang.bound - taken[gang] > gang.minimum:
            taken[gang] += 1
            yield task


def _of_elastic_gangs(session: "Session", claimant: Task, offered: Sequence[Task]) -> list[Task]:
    elastic = {gang for gang in {task.gang for task in offered} if gang and gang.bound > gang.minimum}
    return [task for task in offered if task.gang in elastic] if elastic else []


_VOTE = Vote(_surplus, _of_elastic_gangs)
HOOKS = Hooks(
    job_order=lambda _, gang: gang.occupied >= gang.minimum,
    job_starving=lambda gang, placed: placed < gang.minimum,
    votes={"preempt": _VOTE, "reclaim": _VOTE, "gangpreempt": ABSTAIN, "gangreclaim": ABSTAIN},
)

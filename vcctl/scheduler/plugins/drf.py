"""Dominant resource fairness between jobs. Mirrors pkg/scheduler/plugins/drf/drf.go."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from vcctl.objects import quantity
from vcctl.objects.quantity import Amounts
from vcctl.scheduler.api.gangs import Gang, Task
from vcctl.scheduler.plugins.hooks import Hooks, Vote, everyone

if TYPE_CHECKING:
    from vcctl.scheduler.framework.session import Session


def _fairer(session: "Session", claimant: Task, offered: Sequence[Task]) -> Iterator[Task]:
    after = session.node_table.dominant_share(quantity.total([claimant.member_of.allocated, claimant.request]))
    left: dict[Gang, Amounts] = {}
    for task in offered:
        held = quantity.add(left.setdefault(task.member_of, dict(task.member_of.allocated)), task.request, -1)
        if after <= session.node_table.dominant_share(held) + 1e-6:
            yield task


HOOKS = Hooks(
    job_order=lambda session, gang: session.node_table.dominant_share(gang.allocated) if gang.allocated else 0.0,
    votes={"preempt": Vote(_fairer, everyone)},
)

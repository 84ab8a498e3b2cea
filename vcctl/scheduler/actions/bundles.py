"""How gangpreempt and gangreclaim group their candidates: a gang's surplus is a safe bundle, the rest a whole one."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from vcctl.objects.quantity import Amounts
from vcctl.scheduler.api import gangs
from vcctl.scheduler.api.gangs import GONE, UNBORN, Gang, Task
from vcctl.scheduler.framework import order
from vcctl.scheduler.framework.session import Session


def in_order(
    session: Session, offered: Iterable[Task], needs: Amounts, action: str, ranks: dict[Gang, Any], *, whole: bool
) -> Iterator[list[Task]]:
    """The safe bundles of one queue's candidates, or, once those have gone, the whole ones.

    `ranks` keeps each gang's place in the order as it was before it lost its surplus.
    """
    members: dict[Gang, list[Task]] = {}
    for task in offered:
        if task.gang and (whole or task.gang.bound != task.gang.minimum):
            members.setdefault(task.gang, []).append(task)
    if not members:
        return
    if action == "gangpreempt":
        key = order.gang_key(session)
        victims = sorted(members, key=lambda gang: ranks.setdefault(gang, key(gang)), reverse=True)
    else:
        victims = sorted(
            members, key=lambda gang: (-_gain(gang, members[gang], needs) if whole else 0, "/".join(gang.key))
        )
    for victim in victims:
        tasks = sorted(
            members[victim], key=lambda task: (task.priority, task.pod.uid, session.tie_breaker(task.pod.name))
        )
        if bundle := tasks if whole else list(_surplus(victim, tasks)):
            yield bundle


def _surplus(victim: Gang, tasks: list[Task]) -> Iterator[Task]:
    """What the gang can lose and keep its minimum, its roles' and its sub-groups'. One that is short can lose all."""
    spare = victim.bound - victim.minimum
    if spare < 0:
        yield from tasks
    roles = {role: victim.role_occupied.get(role, 0) - minimum for role, minimum in victim.role_minimums.items()}
    intact = {part for part in victim.parts.values() if part.occupied >= part.minimum}
    parts = Counter(part.policy for part in intact)
    parts.subtract({policy.name: policy.min_sub_groups for policy in victim.policies})
    for task in tasks:
        breaks = task.part if task.part in intact else None
        if spare > 0 and roles.get(task.role, 1) > 0 and (not breaks or parts[breaks.policy] > 0):
            spare -= 1
            if task.role in roles:
                roles[task.role] -= 1
            if breaks:
                intact.remove(breaks)
                parts[breaks.policy] -= 1
            yield task


def _gain(victim: Gang, tasks: list[Task], needs: Amounts) -> float:
    """The useful room that a whole bundle frees, over all that its gang asks for."""
    freed = gangs.demand(tasks)
    harmed = gangs.demand(task for task in victim.tasks if task.state not in (UNBORN, GONE))
    harm = sum(harmed.get(resource, 0) / amount for resource, amount in needs.items())
    return sum(min(freed.get(resource, 0) / amount, 1) for resource, amount in needs.items()) / harm

"""Victims stay within disruption budgets. Mirrors pkg/scheduler/plugins/pdb/pdb.go."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from vcctl.objects.kubernetes.core import BUDGET, Budget
from vcctl.objects.kubernetes.selectors import LabelSelector
from vcctl.objects.snapshot import Snapshot
from vcctl.scheduler.api.gangs import Task
from vcctl.scheduler.plugins.hooks import Hooks, Vote, everyone

if TYPE_CHECKING:
    from vcctl.scheduler.framework.session import Session


def _budgets(snapshot: Snapshot) -> dict[str, list[tuple[LabelSelector, Budget]]]:
    """By namespace. To the pdb plugin, an empty selector matches nothing."""
    found: dict[str, list[tuple[LabelSelector, Budget]]] = {}
    for budget in snapshot.all(BUDGET):
        if budget.spec.selector and budget.spec.selector != LabelSelector():
            found.setdefault(budget.namespace, []).append((budget.spec.selector, budget))
    return found


def _within_budget(session: "Session", claimant: Task, offered: Sequence[Task]) -> Iterator[Task]:
    budgets = session.snapshot.derived(_budgets)
    spent = Counter[tuple[str, str]]()
    for task in offered:
        pod = task.pod
        covering = [budget for selector, budget in budgets.get(pod.namespace, ()) if selector.matches(pod.labels)]
        spent.update(budget.key for budget in covering if pod.name not in budget.status.disrupted_pods)
        if pod.labels and all(spent[budget.key] <= budget.status.disruptions_allowed for budget in covering):
            yield task


HOOKS = Hooks(votes=dict.fromkeys(("preempt", "reclaim"), Vote(_within_budget, everyone)))

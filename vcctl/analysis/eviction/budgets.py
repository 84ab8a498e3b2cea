"""Disruption budgets, counted as the Eviction API counts them.

The server cannot do this for a plan: a dry run spends nothing, and scaling or aborting never asks it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec import Struct

from vcctl.objects.kubernetes.core import BUDGET, Budget
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.snapshot import Snapshot


class Charge(Struct):
    """The pods of a plan that one budget would have to allow."""

    budget: Budget
    pods: list[Pod] = []

    @property
    def allowed(self) -> int:
        """A status that is behind the spec allows nothing until the disruption controller catches up."""
        return 0 if self.is_stale else max(self.budget.status.disruptions_allowed, 0)

    @property
    def is_stale(self) -> bool:
        return self.budget.status.observed_generation < self.budget.metadata.generation


def covering(snapshot: Snapshot, pod: Pod) -> list[Budget]:
    """The budgets that the server would consult. It consults none for a pod that is pending, finished or leaving."""
    nearby = snapshot.derived(_by_namespace).get(pod.namespace)
    if not nearby or pod.status.phase == "Pending" or pod.is_finished or pod.is_terminating:
        return []
    return [budget for budget in nearby if budget.spec.selector and budget.spec.selector.matches(pod.labels)]


def charges(snapshot: Snapshot, pods: Iterable[Pod]) -> list[Charge]:
    found: dict[tuple[str, str], Charge] = {}
    for pod in pods:
        for budget in covering(snapshot, pod):
            if pod.is_ready or not _lets_unready_go(budget):
                found.setdefault(budget.key, Charge(budget)).pods.append(pod)
    return list(found.values())


def _lets_unready_go(budget: Budget) -> bool:
    healthy = budget.status.current_healthy >= budget.status.desired_healthy > 0
    return healthy or budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"


def _by_namespace(snapshot: Snapshot) -> Mapping[str, list[Budget]]:
    index = defaultdict(list)
    for budget in snapshot.all(BUDGET):
        index[budget.namespace].append(budget)
    return index

"""What one eviction action might take, with bounds that let most gangs and nodes be passed over without a vote."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from vcctl.scheduler.api import gangs
from vcctl.scheduler.api.gangs import BOUND, NOWHERE, RELEASING, RUNNING, Gang, Task
from vcctl.scheduler.api.node_table import PLENTY, Ints
from vcctl.scheduler.api.queues import QueueState
from vcctl.scheduler.framework import votes
from vcctl.scheduler.framework.session import Session


def is_exposed(task: Task, action: str) -> bool:
    """Whether an action would offer a task to the vote for a suitable claimant."""
    victim = task.gang
    if not victim or not victim.queue_state or task.node == NOWHERE or not gangs.is_preemptable(task.pod):
        return False
    if action.startswith("gang") and not gangs.is_preemptable(victim.group):
        return False
    if action.endswith("reclaim"):
        return task.state == RUNNING and victim.queue_state.queue.spec.reclaimable
    return task.state == RUNNING or (task.state == BOUND and bool(task.pod.node))  # not one placed in this cycle


class Candidates:
    """For one run of an action."""

    def __init__(self, session: Session, action: str) -> None:
        self.session, self.action, self._within_queue = session, action, action.endswith("preempt")
        self.tasks = defaultdict[QueueState, list[Task]](list)
        self._uneven: dict[QueueState, dict[Gang, None]] = {}
        self._bounds: dict[object, tuple[Ints, Ints]] = {}
        """For alike claimants, the bound as first worked out and as votes have since narrowed it."""
        self._own: QueueState | None = None
        self._own_nodes = np.zeros(0, np.intp)
        known = session.exposed.setdefault(action, {})
        for gang in session.gangs.values():
            if gang.queue_state and (gang.states[RUNNING] or gang.states[BOUND]):
                if (exposed := known.get(gang)) is None:
                    exposed = known[gang] = [task for task in gang.tasks if is_exposed(task, action)]
                self.tasks[gang.queue_state] += exposed
                if gang.bound != gang.minimum:
                    self._uneven.setdefault(gang.queue_state, {})[gang] = None
        self.everyone = set[Task]().union(*self.tasks.values())
        self._by_share = any(plugin.name == "drf" for tier in votes.voters(session, action) for plugin in tier)

    def uneven(self, queue_state: QueueState) -> Sequence[Task]:
        """Of a queue's tasks, at least those whose gang has more or fewer pods than its minimum."""
        if not (noted := self._uneven.get(queue_state)):
            return ()
        return [task for gang in noted for task in gang.tasks if task in self.everyone]

    def freeable(self, gang: Gang, queue_state: QueueState, claimant: Task) -> Ints:
        """By resource and node, no less than what the action could free for a pod of this gang."""
        first, narrowed = self._bound(gang, queue_state, claimant)
        if len(self._own_nodes):
            narrowed = narrowed.copy()
            narrowed[:, self._own_nodes] = first[:, self._own_nodes]
        return narrowed

    def learn(self, gang: Gang, queue_state: QueueState, claimant: Task, node: int, allowed: Sequence[Task]) -> None:
        """Keep the outcome of a vote on a node, if it would be the same for every alike claimant."""
        residents = () if self._within_queue else self.session.residents[node]
        if not self._by_share and not any(task.gang and task.gang.queue_state is queue_state for task in residents):
            freed, resources = gangs.demand(allowed), self.session.node_table.resources
            self._bound(gang, queue_state, claimant)[1][:, node] = [min(freed.get(r, 0), PLENTY) for r in resources]

    def note(self, evicted: Sequence[Task]) -> None:
        """Evictions may change the vote wherever the victims' gangs run."""
        for gang in {task.gang: None for task in evicted if task.gang}:
            if gang.queue_state:
                uneven = self._uneven.setdefault(gang.queue_state, {})
                uneven[gang] = None
                if gang.bound in (0, gang.minimum):
                    del uneven[gang]
            nodes = [task.node for task in gang.tasks if task.node != NOWHERE]
            for first, narrowed in self._bounds.values():
                narrowed[:, nodes] = first[:, nodes]

    def _bound(self, gang: Gang, queue_state: QueueState, claimant: Task) -> tuple[Ints, Ints]:
        if queue_state is not self._own:
            self._own = queue_state
            if self._within_queue:
                self._bounds.clear()
            else:
                self._own_nodes = np.fromiter({task.node for task in self.tasks.get(queue_state, ())}, np.intp)
        kin = queue_state.chain[1:2] if self.session.queues.reclaim_levels else ()
        by_size = not self.session.scheduler.has("reclaims-from-smaller-queues")
        asked = frozenset(claimant.request.items() if by_size else claimant.request)
        key = gang.priority if self._within_queue else (asked, *kin)
        if key not in self._bounds:
            pool = self.tasks.get(queue_state, []) if self._within_queue else self.everyone
            found = votes.conceivable(self.session, claimant, [t for t in pool if t.state != RELEASING], self.action)
            bound = self.session.node_table.spread([task.node for task in found], [task.request for task in found])
            self._bounds[key] = bound, bound.copy()
        return self._bounds[key]

"""The jobs that `defrag` may move."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property

import msgspec

from vcctl.analysis.diagnosis import placed
from vcctl.analysis.eviction import plans
from vcctl.analysis.eviction.plans import Spared
from vcctl.analysis.eviction.protection import Rules
from vcctl.analysis.eviction.work import Work
from vcctl.analysis.preemption import sparing
from vcctl.analysis.preemption.candidates import Candidates
from vcctl.analysis.preemption.entitlement import Reach
from vcctl.objects import ownership, quantity, resources
from vcctl.objects.kubernetes.core import BUDGET
from vcctl.objects.kubernetes.owners import Owner
from vcctl.objects.kubernetes.storage import CLAIM, VOLUME
from vcctl.objects.volcano.jobs import JOB
from vcctl.scheduler.api import filters
from vcctl.scheduler.api.gangs import Task
from vcctl.scheduler.simulation import Simulation
from vcctl.sentences import Text

_DEFAULT_SCHEDULER = ("", "default-scheduler")


class Movable:
    """The candidates, without the jobs that would not run again or could not be steered to their place."""

    def __init__(
        self, simulation: Simulation, rules: Rules, reach: Reach, is_own: Callable[[Work], bool] = lambda _: False
    ) -> None:
        self.simulation, self.reach, self._is_own = simulation, reach, is_own
        self.rules = rules
        self.candidates = Candidates(simulation.snapshot, self.rules)
        self._is_spared = sparing.matcher(simulation.snapshot, reach.spare)
        self._seen, self._spared = dict[tuple[str, str], Work](), list[Spared]()

    @property
    def spared(self) -> list[Spared]:
        """One reason for each job."""
        return list({(e.namespace, e.target): e for e in (*self._spared, *self.candidates.spared)}.values())

    @property
    def warnings(self) -> list[str]:
        """What could not be read of the kinds that say whether a job may move."""
        gaps = self.simulation.snapshot.gaps
        deciding = (k for k in gaps if k in (JOB, BUDGET, CLAIM, VOLUME) or issubclass(k.struct, Owner))
        unread = [kind for kind in deciding if gaps[kind].why != "not-in-file"]
        return self.simulation.snapshot.warnings(*unread) if unread else []

    def nodes_of(self, spared: Spared) -> set[str]:
        each = self._seen.get((spared.namespace, spared.target))
        return {pod.node for pod in each.placed} if each else set()

    def offer(self, each: Work) -> None:
        if each.key in self._seen or self._is_own(each):
            return
        self._seen[each.key] = each
        if not (why := next(self._obstacles(each), "")):
            self.candidates.add(each)
        elif any(resources.gpus(pod.requests) for pod in each.placed):
            self._spared.append(Spared(each.label, each.namespace, why))

    def _obstacles(self, each: Work) -> Iterator[Text]:
        simulation, snapshot = self.simulation, self.simulation.snapshot
        tasks = simulation.tasks(each.placed)
        if self._is_spared(each):
            yield f"{sparing.FLAG} names it"
        if not all(pod.controller for pod in each.placed):
            yield "no controller would re-create it"
        if each.owner and each.owner.kind.name in ("DaemonSet", "Node"):
            yield "it belongs to its node"
        if not all(link.found for pod in each.placed[:1] for link in [*ownership.chain(snapshot, pod)][:1]):
            yield "its owner is gone or cannot be read, so it might not be re-created"
        if each.owner and each.owner.found and each.owner.found.is_terminating:
            yield "it is being deleted"
        if len(tasks) < len(each.placed) or any(pod.is_unscheduled or pod.is_terminating for pod in each.pods):
            yield "some of its pods wait or are terminating"
        if placed.cannot_start(each.placed):
            yield "some of its pods fail to start, so it might not run again"
        if any(map(filters.ignores_reservations, each.placed)):
            yield "it tolerates every taint, so it cannot be kept off the freed nodes"
        if _names_its_node(each):
            yield "its template names its node"
        if each.entry and not each.entry.hold_saves and plans.victim(snapshot, each, each.placed).consequence.ends:
            yield "moving it would end what runs in it"
        for task in {(task.gang, simulation.shape(task)): task for task in tasks}.values():
            yield from filter(None, [self._unschedulable(task), simulation.shape(task).doubt])

    def _unschedulable(self, task: Task) -> str:
        simulation, gang, spec = self.simulation, task.gang, task.pod.spec
        if not (
            spec.scheduler_name in simulation.scheduler.names if gang else spec.scheduler_name in _DEFAULT_SCHEDULER
        ):
            return f"vcctl cannot tell where {spec.scheduler_name or 'default-scheduler'} would put it"
        if not gang:
            may_preempt = spec.preemption_policy != "Never" and (spec.priority or 0) > self._lowest_priority
            return "the default scheduler might preempt other pods for its new ones" if may_preempt else ""
        if simulation.is_barred(gang):
            return f"queue {gang.queue} would not take it again"
        for each in gang.queue_state.chain if gang.queue_state else ():
            if any(
                each.allocated.get(r, 0) > simulation.queues.limit(each, r) for r in task.request if r != quantity.PODS
            ):
                return f"queue {each.name} is above its capability, and would not take it again"
        return ""

    @cached_property
    def _lowest_priority(self) -> int:
        return min(task.pod.spec.priority or 0 for tasks in self.simulation.residents for task in tasks)


def _names_its_node(each: Work) -> bool:
    if each.job:
        return any(task.template.spec.node_name for task in each.job.spec.tasks)
    with suppress(ValueError):
        if each.entry and each.owner and each.owner.found:
            manifest = msgspec.to_builtins(each.owner.found)
            return any((t := role.template(manifest)) and t.spec.node_name for role in each.entry.roles(manifest))
    return False

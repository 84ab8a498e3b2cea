"""Why the scheduler's own eviction actions do nothing for a gang that lacks room."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.diagnosis.findings import Cause
from vcctl.objects import ownership
from vcctl.objects.quantity import PODS
from vcctl.scheduler.api import gangs
from vcctl.scheduler.api.gangs import ALLOCATED, BOUND, Gang, Task
from vcctl.scheduler.simulation import Simulation
from vcctl.sentences import Text

_SAMPLE = 200
_NO_VICTIMS = "no-eligible-victims"


class NoEviction:
    def __init__(self, simulation: Simulation) -> None:
        self.simulation = simulation
        self.actions = simulation.config.evicting
        self._answers: dict[object, Cause] = {}

    def causes(self, gang: Gang, needed: Sequence[Task]) -> Iterator[Cause]:
        if not self.actions:
            ignored = " Its ConfigMap is ignored." if self.simulation.scheduler.invalid else ""
            yield Cause("preemption-disabled", f"The scheduler runs no preempt or reclaim action.{ignored}")
        seen = set()
        for action in self.actions:
            if obstacle := self.simulation.eviction_obstacle(gang, action):
                cause = Cause("preemptor-ineligible", f"It may not evict: {obstacle}.")
            elif action.endswith("reclaim") and (reason := self._not_entitled(gang, needed)):
                cause = Cause("reclaim-not-entitled", reason)
            else:
                question = action, gang.queue, action.endswith("preempt") and gang.priority
                if question not in self._answers:
                    self._answers[question] = self._too_few(gang, needed, action)
                cause = self._answers[question]
            if cause.message not in seen:
                seen.add(cause.message)
                yield cause

    def _not_entitled(self, gang: Gang, needed: Sequence[Task]) -> str:
        queues, wanted = self.simulation.queues, gangs.demand(needed)
        if not self.simulation.may_reclaim(gang, wanted):
            deserving = gang.queue_state and (queues.is_proportion or queues.dimensions(gang.queue_state))
            if gang.queue_state and deserving and (lacking := queues.undeserved(gang.queue_state, wanted)):
                return f"Queue {gang.queue} deserves no {lacking}. Before v1.13.1, it needs a share of all it requests."
            return f"Queue {gang.queue} " + (
                "would be above its share." if deserving else "has no deserved share to reclaim."
            )
        lenders = (
            a
            for a in queues.queue_states.values()
            if a is not gang.queue_state and a.gangs and a.queue.spec.reclaimable
        )
        if not any(a.allocated.get(r, 0) > queues.deserved(a, r) for a in lenders for r in wanted if r != PODS):
            by = " under proportion" if queues.of("capacity") is not queues else ""
            return f"No other reclaimable queue is above its share{by}."
        return ""

    def _too_few(self, gang: Gang, needed: Sequence[Task], action: str) -> Cause:
        """Its subject is the gang plugin, if that protects the victims."""
        simulation, own = self.simulation, action.endswith("preempt")
        pools = [tasks for queue, tasks in self._running.items() if (queue == gang.queue) == own]
        candidates = self.simulation.candidates(gang, chain(*pools), action)
        if own and simulation.config.plugin("priority", "enablePreemptable"):
            candidates = (task for task in candidates if task.gang and task.gang.priority < gang.priority)
        offered = list(islice(candidates, _SAMPLE))
        if not offered or not needed:
            message = f"No preemptable job of {'lower priority runs in its queue' if own else 'another queue runs'}."
            return Cause(_NO_VICTIMS, message if own else message + self._not_running(chain(*pools), action))
        voters = (plugin.name for tier in simulation.voters(action) for plugin in tier)
        if not (shields := [name for name in voters if not simulation.victims(needed[0], offered, action, name)]):
            return Cause(_NO_VICTIMS, f"The pods that {action} may evict do not free enough for its minimum.")
        message = f"The {words.few(shields)} plugin protects every possible victim of {action}."
        if "gang" not in shields:
            return Cause(_NO_VICTIMS, message)
        switch = "enablePreemptable" if own else "enableReclaimable"
        message += f" Running gangs keep their minAvailable pods, unless the plugin has {switch}: false."
        return Cause(_NO_VICTIMS, message, subject="gang")

    def _not_running(self, tasks: Iterable[Task], action: str) -> Text:
        bound = dict.fromkeys(task.member_of for task in tasks if task.state == BOUND and task.pod.node)
        snapshot = self.simulation.snapshot
        names = words.several(sentences.work(ownership.label_of(snapshot, g.group), g.key[0], g.queue) for g in bound)
        return (
            names
            and " The pods of " + names + f" have nodes but have not started, and {action} takes only running pods."
        )

    @cached_property
    def _running(self) -> dict[str, list[Task]]:
        running: dict[str, list[Task]] = {}
        for gang in self.simulation.gangs.values():
            running.setdefault(gang.queue, []).extend(gang.having(*ALLOCATED))
        return running

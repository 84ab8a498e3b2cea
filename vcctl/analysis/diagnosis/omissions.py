"""Rules of Volcano that the model leaves out, and the verdicts that each could change."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from vcctl.analysis.diagnosis import catalogue
from vcctl.analysis.diagnosis.findings import Finding
from vcctl.objects import quantity
from vcctl.objects.quantity import Amounts
from vcctl.scheduler import variations
from vcctl.scheduler.api import class_quota, gangs
from vcctl.scheduler.api.gangs import PENDING, Gang
from vcctl.scheduler.api.queues import QueueState
from vcctl.scheduler.simulation import Simulation
from vcctl.sentences import Text

_SHUFFLING = ("rescheduling", "tdm", "pdb")
"""The plugins that name victims to the shuffle action."""
_BY_SCORES = {"greedy-placement-failed", "topology-spread-unsatisfied"}
_BY_OTHER_PODS = {*catalogue.ROOM, "host-port-conflict", "pod-anti-affinity-conflict", "topology-spread-unsatisfied"}


class Omissions:
    """For one state of the simulation: at rest, or after the look-ahead."""

    def __init__(self, simulation: Simulation, varied: Mapping[Gang, Text], *, rival_queues: bool) -> None:
        """`varied` is what replays and races put in doubt. With `rival_queues`, several queues compete."""
        self._simulation, self._varied, self._rival_queues = simulation, varied, rival_queues

    def temper(self, gang: Gang, finding: Finding) -> None:
        codes = {cause.code for cause in finding.causes}
        is_settled = finding.verdict == "unknown" or not codes.isdisjoint({*catalogue.SELF_EVIDENT, "held-by-kueue"})
        if not is_settled and (notes := list(self._doubts(gang, finding, codes))):
            finding.verdict, finding.notes = "unknown", [*notes, *finding.notes]

    def _doubts(self, gang: Gang, finding: Finding, codes: set[str]) -> Iterator[Text]:
        simulation, config, is_stuck = self._simulation, self._simulation.config, finding.verdict == "stuck"
        if gang in self._varied:
            yield self._varied[gang]
        elif is_stuck and codes & _BY_SCORES and simulation.has_unknown_scores(finding.pods):
            yield variations.SCORES
        by_order = finding.verdict == "starting" or "outranked" in codes
        if self._rival_queues and by_order and config.plugin("drf", "enableHierarchy"):
            yield "Hierarchical drf decides which queue is served first, and it is not modelled."
        if "preempt" in config.actions and finding.verdict != "starting":
            if _outranks_own_pod(gang):
                yield "The preempt action may evict one of its own pods for another, which is not modelled."
            if "host-port-conflict" in codes and any(task.is_best_effort for task in gang.tasks):
                yield "Under the preempt action, Volcano may overlook the host port of a pod that has no requests."
        if self._by_topology and self._may_preempt_otherwise(gang, finding, codes):
            yield "Topology-aware preemption may choose other victims, and it is not modelled."
        if is_stuck and self._shuffles and any(c.holders for c in finding.causes if c.code in catalogue.ROOM):
            yield "The shuffle action may evict the pods that are in its way, which is not modelled."
        if not is_stuck and gang.queue_state:
            if (key := self._device_limit(gang.queue_state)) and any(pod.spec.resource_claims for pod in finding.pods):
                yield f"Its queue limits {key}, which is not modelled."
            if self._behind_ungated(gang, gang.queue_state, finding):
                yield "Pods that passed Volcano's own gate reserve resources of its queue, which is not modelled."

    @cached_property
    def _by_topology(self) -> bool:
        config = self._simulation.config
        arguments = config.action_arguments.get("preempt", {})
        return "preempt" in config.actions and bool(arguments.get("enableTopologyAwarePreemption"))

    @cached_property
    def _preempted(self) -> tuple[set[Gang | None], set[str]]:
        """The gangs on either side of the model's preemptions, and the victims' nodes."""
        evicted = [(task, gang) for task, gang, action in self._simulation.evicted if action == "preempt"]
        return {g for task, gang in evicted for g in (task.gang, gang)}, {task.pod.node for task, _ in evicted}

    def _may_preempt_otherwise(self, gang: Gang, finding: Finding, codes: set[str]) -> bool:
        """Whether other victims, on other nodes, could change what the gang gets."""
        simulation, (involved, nodes) = self._simulation, self._preempted
        if gang in involved:
            return True
        if finding.verdict == "starting":
            return any(simulation.node_table.nodes[node].name in nodes for node in gangs.placed_on(gang.tasks))
        if codes.isdisjoint(_BY_OTHER_PODS):
            return False
        # The pods of a gang find their victims one by one, so another choice for the first can leave room for the rest.
        may_choose = len(finding.pods) > 1 and gang.group.status.phase not in ("", "Pending")
        return bool(involved) or (may_choose and self._lowest.get(gang.queue, gang.priority) < gang.priority)

    @cached_property
    def _lowest(self) -> dict[str, int]:
        """By queue, the lowest priority among gangs that run."""
        return self._simulation.lowest_priorities()

    @cached_property
    def _shuffles(self) -> bool:
        config = self._simulation.config
        return "shuffle" in config.actions and any(config.plugin(name, "enabledVictim") for name in _SHUFFLING)

    def _device_limit(self, queue_state: QueueState) -> str:
        if not (
            self._simulation.config.plugin("capacity") and self._simulation.scheduler.has("device-class-capability")
        ):
            return ""
        return min(
            (r for q in queue_state.chain for r in q.queue.capability if f".{class_quota.PREFIX}" in r), default=""
        )

    def _behind_ungated(self, gang: Gang, queue_state: QueueState, finding: Finding) -> bool:
        others = [asked for other, asked in self._ungated.get(queue_state, {}).items() if other is not gang]
        if not others:
            return False
        asked = quantity.total(others if finding.verdict == "starting" else [*others, finding.needs])
        return any(each.resource in finding.needs for each in self._simulation.queues.allocation(queue_state, asked))

    @cached_property
    def _ungated(self) -> dict[QueueState, dict[Gang, Amounts]]:
        """What is asked by pods that use Volcano's own gate, pass it, and then find no node."""
        simulation, found = self._simulation, dict[QueueState, dict[Gang, Amounts]]()
        is_on = simulation.scheduler.lifts_own_gate and simulation.config.plugin("capacity")
        for gang in simulation.active_gangs if is_on else ():
            if queue_state := gang.queue_state:
                passing = [
                    task
                    for task in gang.having(PENDING)
                    if simulation.uses_own_gate(task)
                    and not (
                        task.pod.spec.scheduling_gates and any(simulation.queues.allocation(queue_state, task.request))
                    )
                ]
                if passing and not simulation.fits(gang):
                    found.setdefault(queue_state, {})[gang] = gangs.demand(passing)
        return found


def _outranks_own_pod(gang: Gang) -> bool:
    """Whether a pod that waits has a higher priority than one of the same gang that runs."""
    running = [task.priority for task in gang.tasks if task.pod.holds_room and gangs.is_preemptable(task.pod)]
    return bool(running) and any(task.priority > min(running) for task in gang.tasks if task.pod.is_unscheduled)

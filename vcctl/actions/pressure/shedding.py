"""Carrying out a plan that relieves pressure. Where one victim will not go, the next in line is taken."""

import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import msgspec
from msgspec.structs import replace

from vcctl.actions import events
from vcctl.actions.eviction import evictor
from vcctl.actions.eviction.author import Author
from vcctl.actions.eviction.evictor import NOT_TRIED, Eviction, Outcome
from vcctl.actions.interrupt import Interrupt
from vcctl.actions.pressure.rate_limit import PressureRateLimit
from vcctl.actions.pressure.yarn import Killing
from vcctl.analysis.pressure.choice import Candidate, Key, key_of, node_of
from vcctl.analysis.pressure.planner import PressurePlan, some
from vcctl.analysis.words import count
from vcctl.errors import Incomplete, Refused, VcctlError
from vcctl.objects.integrations import usage
from vcctl.objects.kubernetes.nodes import NODE, Node
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.meta import Meta
from vcctl.sources.cluster.live import Cluster
from vcctl.sources.threads import side_by_side


class Shedding:
    """One plan being carried out. `result` and the outcomes are true at every moment."""

    def __init__(
        self,
        cluster: Cluster,
        plan: PressurePlan,
        author: Author,
        killing: Killing,
        grace: int | None,
        cap: PressureRateLimit | None = None,
        *,
        stop: Interrupt | None = None,
        say: Callable[[str], object] = lambda _: None,
    ) -> None:
        self.killing, self.stop = killing, stop or Interrupt()
        self.eviction = Eviction(cluster, replace(plan, victims=[]), author, grace=grace, stop=self.stop, say=say)
        self._cluster, self._plan, self._author = cluster, plan, author
        self._cap, self._is_settled = cap, True
        self._frees = dict(plan.frees)

    def carry_out(self, accept: Callable[[PressurePlan], bool]) -> None:
        """`accept` is asked before a pod or an ApplicationMaster goes that the plan did not name."""
        step, agreed = self._plan, _grave(self._plan)
        while not (step.is_empty or step.objections or self.stop.is_set()):
            if not (_grave(step) <= agreed or accept(step)) or self.stop.is_set():
                return
            agreed |= _grave(step)
            self._charge(step.size)
            self._is_settled = False
            if step.containers:  # first, and alone: what becomes of them decides which pods are needed
                self.killing.kill(step.containers)
            else:
                self.eviction.plan = replace(step, victims=[*self.eviction.plan.victims, *step.victims])
                self.eviction.outcomes |= {pod.uid: NOT_TRIED for pod in step.pods}
                self._frees |= step.frees
                self.eviction.take(step.victims)
                self._settle_doubts(step)
            self._is_settled = True
            step = self._plan.planner.plan(self.gone, self._failed())

    def _charge(self, size: int) -> None:
        if self._cap:
            self.eviction.warn([self._cap.charge(self._plan.planner.pressed[0].node, size)])

    def wait(self, seconds: float) -> None:
        self.eviction.wait(time.monotonic() + seconds)

    @property
    def tried(self) -> list[tuple[Candidate, Outcome]]:
        pods = ((pod, self.eviction.outcomes[pod.uid]) for pod in self.eviction.plan.pods)
        return [*self.killing.outcomes.items(), *pods]

    @property
    def gone(self) -> list[Candidate]:
        """Or going."""
        return [each for each, outcome in self.tried if outcome.is_leaving]

    @property
    def lost(self) -> list[Candidate]:
        """Those, and the placed pods that their jobs' policies delete with them, on whatever node."""
        outcomes = self.eviction.outcomes
        hit = (v for v in self.eviction.plan.victims if any(outcomes[pod.uid].is_leaving for pod in v.pods))
        return [each for each in (*self.gone, *(pod for v in hit for pod in v.consequence.also)) if node_of(each)]

    @property
    def result(self) -> PressurePlan:
        """What was tried, and what that freed."""
        planner = self._plan.planner
        rest = planner.plan(self.gone, self._failed(), limit=0)
        tried = {"victims": self.eviction.plan.victims, "containers": list(self.killing.outcomes)}
        return replace(self._plan, freed=rest.freed, frees=self._frees, size=rest.size, notes=(), **tried)

    def record(self) -> None:
        """An Event on each node, by which any later run knows that older samples are out of date.

        YARN keeps no record of who signalled a container, so it also names those.
        """
        names = defaultdict[str, list[str]](list)
        for each in self.lost:
            names[node_of(each)].append(f"pod {each.namespace}/{each.name}" if isinstance(each, Pod) else each.id)
        result, nodes, lead = self.result, self._plan.planner.snapshot, self._author.sentence("Relieved", "")
        short = set(result.short)

        def post(name: str) -> str:
            note = {usage.RELIEF_NOTE: msgspec.json.encode(usage.ReliefNote(1, name in short)).decode()}
            node, message = nodes.get(NODE, name) or Node(Meta(name=name)), f"{lead}. Evicted: {', '.join(names[name])}"
            return events.post(self._cluster, NODE, node, usage.RELIEVED, message, annotations=note)

        self.eviction.warn(side_by_side([partial(post, name) for name in names]))
        if self._is_settled:  # else a request may have worked unseen, and what was charged for it stands
            self._charge(result.size)

    def raise_if_incomplete(self, *, waited: bool) -> None:
        """A failure that others made up for is only reported."""
        self.eviction.raise_if_held("interrupted" if self.stop.is_set() else "the pods were told to stop")
        self.stop.check()
        refusals = [outcome for _, outcome in self.tried if not outcome.is_leaving]
        if refusals and not self.gone:
            error = Refused if all(each.state == "blocked" for each in refusals) else VcctlError
            raise error(f"nothing was evicted: {refusals[0].detail}")
        result = self.result
        if refusals and any(result.missing(gauge) > self._plan.missing(gauge) for gauge in self._plan.freed):
            raise Incomplete(f"less was freed than planned: {refusals[0].detail}")
        if unsure := [outcome for outcome in self.killing.outcomes.values() if outcome.state == "terminating"]:
            raise Incomplete(f"{count(len(unsure), 'container')} may still run: {unsure[0].detail}")
        if short := result.short:
            raise Incomplete(f"too little could be freed, so there is still pressure on {some(short)}")
        if waited and (slow := sum(outcome.state == "terminating" for outcome in self.eviction.outcomes.values())):
            raise Incomplete(f"timed out with {count(slow, 'pod')} still terminating", hint="The eviction stands.")

    def _failed(self) -> set[Key]:
        rosters = (roster for roster in self._plan.planner.rosters if roster.manager.key in self.killing.cut_off)
        out_of_reach = {key_of(each) for roster in rosters for each in roster.containers}
        return out_of_reach | {key_of(each) for each, outcome in self.tried if not outcome.is_leaving}

    def _settle_doubts(self, step: PressurePlan) -> None:
        """A request that failed may have worked. Nobody goes in the place of a pod unless that is seen to stay."""
        for victim in step.victims:
            if victim.hold and (outcome := self.eviction.outcome(victim)).in_doubt:
                raise Incomplete(f"stopped, as {victim.work.label} may or may not be held: {outcome.detail}")
        for pod in step.pods:
            if (outcome := self.eviction.outcomes[pod.uid]).state == "failed":
                try:
                    fresh = evictor.current(self._cluster, pod)
                except VcctlError as error:
                    raise Incomplete(
                        f"stopped, as pod {pod.name} may or may not be leaving: {outcome.detail}"
                    ) from error
                if not fresh or fresh.is_terminating:
                    self.eviction.outcomes[pod.uid] = evictor.ACCEPTED


def _grave(plan: PressurePlan) -> set[Key]:
    return {pod.key for pod in plan.pods} | {key_of(each) for each in plan.containers if each.master != "no"}

"""Choosing remedies for one snapshot. Each is tried in the model first, and what was worked out is kept."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property

from msgspec.structs import replace

from vcctl.analysis import words
from vcctl.analysis.diagnosis import blockers, catalogue, membership, reality
from vcctl.analysis.diagnosis.findings import Finding
from vcctl.analysis.eviction import consequences, plans, work
from vcctl.analysis.eviction.protection import Rules
from vcctl.analysis.recovery import allowance, cases, elastic, restarts, room, waits
from vcctl.analysis.recovery.allowance import Turn
from vcctl.analysis.recovery.cases import GROW, Case, Proposal
from vcctl.analysis.recovery.finder import RoomFinder
from vcctl.analysis.recovery.simulation import RecoverySimulation
from vcctl.objects import clock, ownership
from vcctl.objects.kubernetes.core import PRIORITY_CLASS
from vcctl.objects.kubernetes.deployments import DEPLOYMENT
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import holds, recovery
from vcctl.objects.stored.policy import MAKING_ROOM, REMEDIES, Policy
from vcctl.objects.volcano.scheduling import PODGROUP, PodGroup
from vcctl.scheduler import installation
from vcctl.scheduler.api.gangs import Gang
from vcctl.sentences import Text

Question = tuple[str, waits.Key]
UNEXAMINED = "this round reached its limit on planning before it"
_LIVE_HOLD_SECONDS, _LONG_RESERVATION_SECONDS = 60.0, 600.0
_RESERVING = recovery.reason("reserve")
_ASIDE = 40
"""In a long line, a remedy that is only shown beside another gets no more than this part of the work."""
_SHIELD = {"karpenter.sh/do-not-disrupt": "true"}
"""A mark that every plan respects and the scheduler model ignores."""


class RecoveryPlanner:
    def __init__(
        self, snapshot: Snapshot, policy: Policy, namespace: str | None, *, version: str = "", live: bool = True
    ) -> None:
        self.snapshot, self.policy, self._namespace, self._live = snapshot, policy, namespace, live
        self._schedulers = installation.schedulers(snapshot, version)
        self._simulations: dict[int, RecoverySimulation] = {}
        self._cases: dict[int, Case] = {}
        self._answers: dict[tuple[Question, bool], Proposal] = {}
        self._rooms = cache(RoomFinder)
        self._together: dict[object, tuple[list[Gang], list[Gang]]] = {}

    def case(self, finding: Finding) -> Case:
        if id(finding) not in self._cases:
            self._cases[id(finding)] = cases.of(self.snapshot, self.policy, finding)
        return self._cases[id(finding)]

    def after(self, finding: Finding) -> float:
        """Its threshold."""
        terms = cases.of(self.snapshot, self.policy, finding).terms if self.policy.rules else self.policy.defaults
        return terms.after

    def halt(self, now: float) -> str:
        """Why no remedy at all may be taken; empty if they may."""
        snapshot = self.snapshot
        if blockers.is_blind(snapshot):
            return "not all nodes, pods, podgroups and queues can be read"
        if installation.controller_is_down(snapshot):
            return "Volcano's controller is down"
        if self._live and not snapshot.sees(DEPLOYMENT):
            return "whether the scheduler is up cannot be read"
        if self._live and (failed := [gap for gap in snapshot.gaps.values() if gap.why == "failed"]):
            return f"the view has a gap ({failed[0].message})"
        if any(reality.veto(snapshot, scheduler) for scheduler in self._schedulers):
            return "the scheduler is stalled, or does not do what the model predicts"
        return "another command is making room" if self.is_room_being_made(now) else ""

    def is_room_being_made(self, now: float) -> bool:
        return now - self._last_renewal < _LIVE_HOLD_SECONDS

    def proposals(
        self,
        overdue: Sequence[Finding],
        now: float,
        *,
        most_work: float = math.inf,
        most_ready: float = math.inf,
        examined: dict[Question, float] | None = None,
        only: Question | None = None,
    ) -> Iterator[Proposal]:
        """For each remedy, gentlest first, each case that it might suit. If the policy allows nothing, all are tried.

        Each remedy may do `most_work`. If that is too little, it goes first to what was `examined` longest ago. In a
        long line, no room is planned for the cases behind `most_ready` remedies, since the hourly cap would bar it.
        """
        waiting = [self.case(each) for each in overdue if each.group and not waits.has_minimum(each)]
        examined = {} if examined is None else examined
        halt, served, pipelined = self.halt(now), set[tuple[str, str]](), set[tuple[str, str]]()
        ready = 0
        for action in (*REMEDIES, GROW):
            if only and only[0] != action:
                continue
            line = self._line(action, waiting, now)
            peers = [case for case in line if not self._bar(action, case, now)] if line and not halt else []
            is_aside = self._is_aside(action)
            is_long = not only and allowance.is_long(self.snapshot, len(line))
            cost = allowance.cost(self.snapshot, action)
            work_left = most_work / _ASIDE - cost if is_aside and is_long else most_work
            line = _in_turns(line, action, examined if len(line) * cost > work_left else {})
            turn = Turn(work_left, cost, is_long=is_long, is_final=bool(only))
            for case in line:
                question, group = (action, case.key), case.finding.group
                if only not in (None, question) or (group and group.key in served):
                    continue
                slot, barred = (question, case.is_given_up(now)), halt or self._bar(action, case, now)
                if slot not in self._answers and not barred and turn.work_left > 0:
                    turn.is_capped = is_long and ready >= most_ready
                    self._answers[slot] = _checked(self._examine(action, case, now, peers, turn))
                    examined[question] = now
                answer = None if barred else self._answers.get(slot)
                if (answer.action != action) if answer else is_aside:
                    continue
                if answer and room.waits(answer) and len(self._reserving) >= self.policy.max_reservations:
                    served |= answer.serves  # its turn will come, so nobody is evicted for it
                    yield Proposal(action, case, obstacle="as many reservations wait as the policy allows")
                    continue
                if answer and answer.serves and answer.serves <= served and group and group.key not in pipelined:
                    answer = Proposal(action, case, obstacle="another remedy is enough for the jobs that it blocks")
                yield answer or Proposal(action, case, obstacle=barred or UNEXAMINED)
                if answer and not answer.obstacle and group and not is_aside:
                    served |= answer.serves | {group.key}
                    pipelined |= answer.together
                    ready += not answer.finishes

    def _line(self, action: str, waiting: Sequence[Case], now: float) -> list[Case]:
        """The cases that an action is for, going by their causes alone."""
        allowed = self.policy.allowed
        if allowed and ("shrink" if action == GROW else action) not in allowed:
            return []
        match action:
            case "clean":
                line = [case for case in self._leaked if now - (case.finding.since or now) >= case.terms.after]
            case "restart":
                line = [case for case in waiting if restarts.applies(case.finding)]
            case "shrink":
                unplaced = (case for case in waiting if not waits.has_cause(case.finding, waits.PLACED))
                line = [case for case in unplaced if elastic.is_marked(case)]
            case "suspend":
                line = [case for case in waiting if case.finding.verdict == "stuck" or case.is_given_up(now)]
                leaked = {case.finding.group.key for case in self._leaked if case.finding.group}
                line = [case for case in line if case.finding.group and case.finding.group.key not in leaked]
            case "reserve" | "defrag" | "preempt":
                line = [case for case in waiting if any(cause.code in catalogue.ROOM for cause in case.finding.causes)]
            case _:
                return list(self._shrunk)
        return [
            case for case in line if case.finding.verdict != "starting" and (not allowed or action in case.terms.allow)
        ]

    def _bar(self, action: str, case: Case, now: float) -> str:
        if ("shrink" if action == GROW else action) not in case.consents:
            return f"it opts out with {recovery.OPT_OUT}"
        scheduler = self._schedulers[self._scheduler(case.finding)]
        if scheduler.is_down:
            return "Volcano's scheduler is down"
        if self._live and scheduler.is_assumed:
            return "the scheduler's configuration is not known"
        if case.finding.verdict == "unknown":
            return "its verdict is unknown"
        if not case.subject:
            return "it has no object on which to record an attempt"
        if action == GROW and elastic.is_growing(case.subject[1]):
            return ""
        is_within_share = action in MAKING_ROOM and not room.reach(action, case).any_queue
        if is_within_share and any(self._is_ahead(each, case.finding.group) for each in self._reserving.values()):
            return f"nodes are reserved for a job in queue {case.finding.queue}, which comes first"
        return cases.bar(case.subject[1], case.terms, action, now)

    def _is_ahead(self, first: PodGroup, other: PodGroup | None) -> bool:
        """Each plan is made to fit the queue's share by itself, so only a higher priority gets a second one."""

        def priority(group: PodGroup) -> int:
            found = self.snapshot.get(PRIORITY_CLASS, group.spec.priority_class_name)
            return found.value if found else 0

        return other is not None and first.spec.queue == other.spec.queue and priority(first) >= priority(other)

    def _examine(self, action: str, case: Case, now: float, peers: Sequence[Case], turn: Turn) -> Proposal:
        scheduler = self._scheduler(case.finding)
        if action in ("shrink", GROW):
            turn.spend()
            resize = elastic.grow if action == GROW else elastic.shrink
            return resize(self.snapshot, self._schedulers[scheduler], case)
        at_rest = self._at_rest(scheduler)
        assert case.finding.group
        if not (gang := at_rest.simulation.gangs.get(case.finding.group.key)):
            return Proposal("", case)
        if action == "restart":
            turn.spend()
            return restarts.restart(self.snapshot, at_rest, gang, case)
        if action in MAKING_ROOM:
            return self._make_room(action, at_rest, gang, case, turn)
        if not case.is_given_up(now) and not at_rest.holds_anything(gang):
            return Proposal("", case)
        if action == "clean" and not membership.is_leaked(at_rest.simulation, gang):
            return Proposal("", case)
        result = self._removal(action, case)
        if result.obstacle:
            return result
        needed, freed = ([], []) if at_rest.doubt else self._freed(action, at_rest, gang, peers, turn)
        if freed:
            others = f"with {words.count(len(needed) - 1, 'other')} " if len(needed) > 1 else ""
            result.summary += f", which {others}frees resources for {at_rest.named(freed, gang.key[0])}"
            result.serves, result.together = (frozenset(each.key for each in some) for some in (freed, needed))
        elif case.is_given_up(now):
            result.summary += f", as the policy gives up after {clock.age(case.terms.give_up_after)}"
        else:
            result.obstacle = at_rest.doubt or "that would start no other job"
        return result

    def _removal(self, action: str, case: Case) -> Proposal:
        group = case.finding.group
        assert group
        if action == "clean":
            return Proposal(action, case, f"delete podgroup {group.name}, whose pods and owner have ended")
        if not self.snapshot.get(PODGROUP, group.name, group.namespace):
            return Proposal(action, case, obstacle="its podgroup has yet to be created")
        own = work.of(self.snapshot, case.finding.job or group)
        victim = plans.held(self.snapshot, own, deliberate=True)
        if isinstance(victim, Text):
            return Proposal(action, case, obstacle=victim)
        if any(pod.group != group.name for pod in own.placed):
            return Proposal(action, case, obstacle=f"{own.label} also runs pods outside this gang")
        running = [pod for pod in own.placed if pod.status.phase == "Running"]
        if running and consequences.meets_minimum(group, running):
            return Proposal(action, case, obstacle="its other pods run, and can do without those that wait")
        return _checked(Proposal(action, case, "suspend it", plan=plans.plan(self.snapshot, [victim], Rules())))

    def _freed(
        self, action: str, at_rest: RecoverySimulation, gang: Gang, peers: Sequence[Case], turn: Turn
    ) -> tuple[list[Gang], list[Gang]]:
        """Who must go (the gang, and perhaps a few of its like that are in the way only together), and who starts."""
        if (slot := (action, at_rest, len(peers))) not in self._together:
            groups = (case.finding.group for case in peers if not self._removal(action, case).obstacle)
            found = (at_rest.simulation.gangs.get(group.key) for group in groups if group)
            removable = [each for each in found if each and at_rest.holds_anything(each)]
            self._together[slot] = at_rest.in_the_way(removable, admitted=action == "clean")
        needed, freed = self._together[slot]
        if gang in needed or not freed:
            return needed, freed
        turn.spend()
        return [gang], at_rest.freed_without([gang], admitted=action == "clean")

    def _make_room(self, action: str, at_rest: RecoverySimulation, gang: Gang, case: Case, turn: Turn) -> Proposal:
        find = self._rooms(at_rest.simulation).proposal
        if action == "reserve" and any(not find(each, gang, case, turn).obstacle for each in room.instead(case)):
            return Proposal(action, case, obstacle="a reservation has not started it")
        result = find(action, gang, case, turn)
        return Proposal("", case) if result.obstacle and self._is_aside(action) else result

    def _is_aside(self, action: str) -> bool:
        """With nothing allowed, `reserve` and `defrag` are shown beside `preempt`, and only where they have a plan."""
        return not self.policy.allowed and action in ("reserve", "defrag")

    def _scheduler(self, finding: Finding) -> int:
        names = {pod.spec.scheduler_name for pod in finding.pods[:1]}
        return next((position for position, each in enumerate(self._schedulers) if names & {*each.names}), 0)

    def _at_rest(self, scheduler: int) -> RecoverySimulation:
        if scheduler not in self._simulations:
            self._simulations[scheduler] = RecoverySimulation(self._spared, self._schedulers[scheduler])
        return self._simulations[scheduler]

    @cached_property
    def _spared(self) -> Snapshot:
        """The snapshot with the pods of spared work protected."""
        snapshot, policy = self.snapshot, self.policy
        by_policy = policy.defaults.spare or any(rule.settings.get("spare") for rule in policy.rules)
        everything = (item for items in snapshot.objects.values() for item in items)
        marks = (item.mark(key) for item in everything for key in (recovery.OPT_OUT, recovery.LEDGER))
        if not by_policy and all(mark is None for mark in marks):
            return snapshot
        works = work.by_work(snapshot, snapshot.all(POD))
        spared = [each for each in works if cases.is_spared(policy, each, snapshot.now)]
        pods = (pod for each in spared for pod in each.placed)
        put = [(POD, replace(p, metadata=replace(p.metadata, annotations=p.annotations | _SHIELD))) for p in pods]
        return snapshot.edited(put)

    @cached_property
    def _leaked(self) -> list[Case]:
        """A podgroup whose Job has ended is in no diagnosis, so these are looked for apart."""
        snapshot, found = self.snapshot, []
        for group in snapshot.all(PODGROUP):
            if (
                group.status.phase != "Inqueue"
                or group.is_terminating
                or self._namespace not in (None, group.namespace)
            ):
                continue
            live = any(not pod.is_finished for pod in ownership.members(snapshot, group))
            if not live and not membership.has_live_owner(snapshot, group):
                found.append(cases.of_carrier(snapshot, self.policy, (PODGROUP, group), since=group.created))
        return found

    @cached_property
    def _shrunk(self) -> list[Case]:
        held = (found for found in self._holds if self._namespace in (None, found.subject.namespace))
        uids = {found.subject.uid for found in held if elastic.shrunk(found.kind, found.subject)}
        groups = (g for g in self.snapshot.all(PODGROUP) if uids and g.controller and g.controller.uid in uids)
        return [cases.of_carrier(self.snapshot, self.policy, (PODGROUP, group)) for group in groups]

    @cached_property
    def _holds(self) -> list[holds.Found]:
        return holds.found(self.snapshot)

    @cached_property
    def _reserving(self) -> dict[str, PodGroup]:
        """What each `reserve` remedy is for that is under way, in any replica."""
        return {
            found.record.run: found.subject
            for found in self._holds
            if found.record and found.record.reason == _RESERVING and isinstance(found.subject, PodGroup)
            if self.snapshot.now < (found.record.expiry or 0)
        }

    @cached_property
    def _last_renewal(self) -> float:
        """A reservation that is our own, or has lasted long, only waits for jobs to end. It stops no other remedy."""
        records = [found.record for found in self._holds if found.record and not found.record.deliberate]
        old = self.snapshot.now - _LONG_RESERVATION_SECONDS
        waiting = {each.run for each in records if each.lever == "reserve" and (clock.moment(each.since) or old) < old}
        waiting -= {each.run for each in records if each.lever not in ("reserve", "claim", "admit", "guarantee")}
        waiting |= {each.run for each in records if each.reason == _RESERVING}
        return max((clock.moment(each.renewed) or 0.0 for each in records if each.run not in waiting), default=0.0)


def _in_turns(line: Sequence[Case], action: str, examined: Mapping[Question, float]) -> list[Case]:
    """The priorities take turns, highest first, so that a few urgent gangs never wait behind a long backlog."""
    taken, turns = Counter[int](), dict[Case, tuple[int, int]]()
    for case in sorted(line, key=lambda case: (examined.get((action, case.key), 0.0), case.finding.since or 0.0)):
        priority = max((pod.spec.priority or 0 for pod in case.finding.pods[:1]), default=0)
        taken[priority] += 1
        turns[case] = taken[priority], -priority
    return sorted(line, key=turns.__getitem__)


def _checked(proposal: Proposal) -> Proposal:
    """With what protects its pods as an obstacle. Only a restart may spend a job's last retry."""
    for victim in proposal.plan.victims if proposal.plan and proposal.action in ("shrink", "suspend") else ():
        cost, job = victim.consequence, victim.work.job
        if cost.stops or (job and cost.retries >= max(job.restarts_left, 1)):
            proposal.obstacle = cost.text if cost.stops else "it would cost the job its last retry"
    objections = proposal.plan.objections if proposal.plan else ()
    proposal.obstacle = proposal.obstacle or ("protected: " + objections[0].reason if objections else "")
    return proposal

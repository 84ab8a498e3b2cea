"""The remedies that make room: `reserve`, `defrag` and `preempt`, each within the limits of the policy."""

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.eviction.work import Work
from vcctl.analysis.preemption import moving, planner, waiting
from vcctl.analysis.preemption.entitlement import Reach
from vcctl.analysis.preemption.preemption import Preemption
from vcctl.analysis.recovery.cases import Case, Proposal
from vcctl.objects import clock, quantity
from vcctl.objects.stored import recovery
from vcctl.objects.stored.policy import Terms
from vcctl.objects.stored.recovery import Ledger
from vcctl.scheduler.api.gangs import Gang
from vcctl.scheduler.simulation import Simulation
from vcctl.sentences import Text

NO_PLAN = {
    "reserve": "no nodes were found that it could wait for, within its queue's limits and its priority",
    "defrag": "no moves were found that would start it",
    "preempt": "no allowed victims were found that would start it",
}


def reach(action: str, case: Case) -> Reach:
    return Reach(any_queue=action == "reserve" and case.terms.reserve_any_queue)


def find(action: str, simulation: Simulation, gang: Gang, seconds: float, allowed: Reach) -> Preemption | None:
    if action == "reserve":
        return waiting.find(simulation, gang, allowed)
    return moving.find(simulation, gang, seconds) if action == "defrag" else planner.find(simulation, gang, seconds)


def instead(case: Case) -> list[str]:
    """The remedies that come before another reservation, if the last one has not started it."""
    ledger = recovery.peek(case.subject[1], Ledger) if case.subject else None
    was_tried = ledger and any(each.action == "reserve" and not each.failed for each in ledger.attempts[-1:])
    return [action for action in ("defrag", "preempt") if was_tried and case.allows(action)]


def waits(proposal: Proposal) -> bool:
    """Whether it is a reservation that is ready, and that would wait for jobs to end."""
    plan = proposal.plan
    return not proposal.obstacle and isinstance(plan, Preemption) and bool(plan.wait and plan.wait.awaited)


def proposal(action: str, case: Case, plan: Preemption) -> Proposal:
    if obstacle := _beyond(plan, case.terms):
        return Proposal(action, case, obstacle=obstacle)
    works = [each.work for each in (plan.wait.awaited if plan.wait else plan.victims)]
    names = words.several(_name(each, plan.group.namespace) for each in works)
    if plan.wait:
        until = " until " + names + f" {'has' if len(works) == 1 else 'have'} ended" if names else ""
        summary = f"reserve {words.count(len(plan.nodes), 'node')} for it" + until + ", which evicts nothing"
    else:
        what = ("move " if plan.places else "evict ") + names if names else "reserve nodes for it"
        summary = what + f", which loses {plan.gpu_hours:.1f} GPU-hours and starts it"
    return Proposal(action, case, summary, plan=plan, serves=frozenset(group.key for group in plan.groups))


def _name(work: Work, namespace: str) -> Text:
    """The administrator's log has the name. The job's Event has only the queue of another tenant's work."""
    where = "" if work.namespace == namespace else f" ({work.namespace})"
    return sentences.work(work.label + where, work.namespace, work.queue or "")


def _beyond(plan: Preemption, terms: Terms) -> str:
    if plan.gpu_hours > terms.max_gpu_hours:
        return f"the plan loses {plan.gpu_hours:.2f} GPU-hours, and the policy allows {terms.max_gpu_hours:g}"
    if plan.places and len(plan.victims) > terms.max_moved_jobs:
        return f"the plan moves {words.count(len(plan.victims), 'job')}, and the policy allows {terms.max_moved_jobs}"
    if wait := plan.wait:
        if (idle := quantity.number(wait.idle_at_most)) > terms.max_idle_gpus:
            return f"the plan leaves up to {words.count(idle, 'GPU')} idle, and the policy allows {terms.max_idle_gpus}"
        longest = max((each.seconds or 0.0 for each in wait.awaited), default=0.0)
        if longest >= terms.max_reserve_time:
            return f"the plan waits {clock.age(longest)}, and the policy allows {clock.age(terms.max_reserve_time)}"
    return ""

"""Fixes that are plans of vcctl's own commands. They act in stages, and so are no list of changes."""

from collections.abc import Callable, Iterator, Sequence

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.diagnosis.findings import Finding, Fix
from vcctl.analysis.diagnosis.pending import Examination
from vcctl.analysis.fixes.steps import Harm
from vcctl.analysis.preemption import moving, planner, waiting
from vcctl.analysis.preemption.preemption import Preemption, Wait
from vcctl.objects import clock, resources
from vcctl.scheduler.api.gangs import Gang
from vcctl.scheduler.simulation import STEPS, Simulation

_QUEUE_IS_FULL = ("queue-share-exceeded", "queue-capability-full")


def offers(now: Examination, finding: Finding, *, is_thorough: bool) -> Iterator[tuple[Harm, Fix]]:
    """The gentlest first, each planned only when asked for. They lack a command, so alike gangs can share them."""
    simulation = now.simulation_of(finding)
    if not finding.group or now.is_blind or simulation.scheduler.is_assumed or not finding.no_eviction:
        return
    gang = simulation.gangs[finding.group.key]

    def planned(find: Callable[[Simulation, Gang], Preemption | None]) -> Preemption | None:
        with simulation.supposing(STEPS):
            return find(simulation, gang)

    if not is_thorough and any(cause.code in _QUEUE_IS_FULL for cause in finding.causes):
        # Only its own queue's jobs can make room for it, which a reservation seldom achieves.
        own = (each for each in simulation.gangs.values() if each.queue_state is gang.queue_state and each.bound)
        if any(each.priority < gang.priority for each in own) and (plan := planned(planner.find)) and plan.victims:
            yield Harm.PREEMPT, _eviction("preempt", "Preempt {}", plan)
        return
    if (reserved := planned(waiting.find)) and reserved.wait:
        yield Harm.RESERVE, _reservation(reserved.nodes, reserved.wait)
        if not reserved.wait.awaited:
            return
    if (plan := planned(moving.find)) and plan.victims:
        yield Harm.DEFRAG, _eviction("defrag", "Move {} to other nodes", plan)
    if (plan := planned(planner.find)) and plan.victims:
        yield Harm.PREEMPT, _eviction("preempt", "Preempt {}", plan)
    elif plan and not reserved:
        yield Harm.RESERVE, _fix("preempt", "Reserve resources for it, with no eviction")


def command(fix: Fix, finding: Finding) -> sentences.Text:
    return sentences.vcctl(fix.plan, finding.target, "-n", finding.namespace)


def _reservation(nodes: Sequence[str], wait: Wait) -> Fix:
    fix = _fix("reserve", f"Reserve {words.few(nodes)} for it, with no eviction")
    if wait.awaited:
        ends = f"{words.few(each.work.label for each in wait.awaited)} end{'s' if len(wait.awaited) == 1 else ''}"
        when = "" if wait.seconds is None else f", in about {clock.age(wait.seconds)}"
        idle = resources.phrase("nvidia.com/gpu", wait.idle_at_most)
        fix.outcome, fix.notes = "waiting", [f"It then starts when {ends}{when}."]
        fix.notes += [f"Up to {idle} can be idle meanwhile."] if wait.idle_at_most else []
    return fix


def _eviction(command: str, form: str, plan: Preemption) -> Fix:
    victims = [victim.work.label for victim in plan.victims]
    loss = f"{plan.gpu_hours:.1f}" if plan.gpu_hours >= 0.05 else "under 0.1"
    fix = _fix(command, f"{form.format(words.few(victims))}, losing {loss} GPU-hours")
    fix.delays = [*victims]
    return fix


def _fix(plan: str, summary: str) -> Fix:
    return Fix(summary=summary, verified=False, outcome="starting", plan=plan, commands=[], changes=[])

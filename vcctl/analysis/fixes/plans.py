"""Fixes that are plans of vcctl's own commands. They act in stages, and so are no list of changes."""

from collections.abc import Iterator

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.diagnosis.findings import Finding, Fix
from vcctl.analysis.diagnosis.pending import Examination
from vcctl.analysis.fixes.steps import Harm
from vcctl.analysis.preemption import planner
from vcctl.scheduler.simulation import STEPS


def offers(now: Examination, finding: Finding) -> Iterator[tuple[Harm, Fix]]:
    """Each without its command, so that alike gangs can share it."""
    simulation = now.simulation_of(finding)
    if not finding.group or now.is_blind or simulation.scheduler.is_assumed or not finding.no_eviction:
        return
    with simulation.supposing(STEPS):
        plan = planner.find(simulation, simulation.gangs[finding.group.key])
    if plan:
        victims = [victim.work.label for victim in plan.victims]
        loss = f"{plan.gpu_hours:.1f}" if plan.gpu_hours >= 0.05 else "under 0.1"
        summary = f"Preempt {words.few(victims)}, losing {loss} GPU-hours"
        yield (
            Harm.PREEMPT if victims else Harm.RESERVE,
            _fix("preempt", summary if victims else "Reserve resources for it, with no eviction", victims),
        )


def command(fix: Fix, finding: Finding) -> sentences.Text:
    return sentences.vcctl(fix.plan, finding.target, "-n", finding.namespace)


def _fix(plan: str, summary: str, victims: list[str]) -> Fix:
    return Fix(
        summary=summary, verified=False, outcome="starting", plan=plan, commands=[], changes=[], delays=[*victims]
    )

"""Taking back a verdict that depends on a choice which the model cannot foresee."""

from collections.abc import Callable, Sequence

from vcctl.analysis.diagnosis.findings import Finding
from vcctl.scheduler.reorderings import VICTIMS
from vcctl.scheduler.simulation import Simulation

FAIRSHARE = "The outcome depends on the past use of each namespace, which only the fairshare plugin knows."
_DRAWS = {VICTIMS: 1, FAIRSHARE: 5}
"""Each repeats the whole diagnosis, on a cluster of any size."""


def at_stake(simulation: Simulation) -> str:
    """For a model that has just come to rest: the note for a verdict that another draw changes, if one could."""
    if simulation.evicted:
        return VICTIMS
    moved = (gang for gang in simulation.active_gangs if gang.phase != (gang.group.status.phase or "Pending"))
    if any(simulation.orders_by_past_use(gang.queue) for gang in moved):
        return FAIRSHARE
    return ""


def temper(
    simulation: Simulation, findings: Sequence[Finding], note: str, redraw: Callable[[int], list[Finding]]
) -> None:
    """`redraw` gives the findings with the choices made another way. The first way is the reverse of the model's."""
    firm = {finding.identity: finding for finding in findings if finding.verdict != "unknown"}
    unsteady = _overtaken(simulation, findings)
    for draw in range(1, 1 + _DRAWS[note]) if firm else ():
        others = (other for other in redraw(draw) if other.identity in firm)
        unsteady += (firm[other.identity] for other in others if other.verdict != firm[other.identity].verdict)
    for finding in unsteady:
        if finding.verdict != "unknown":
            finding.verdict, finding.notes = "unknown", [note, *finding.notes]


def _overtaken(simulation: Simulation, findings: Sequence[Finding]) -> list[Finding]:
    """Those that fit, but lose to another namespace under fairshare. A few draws do not put every namespace first."""
    ranked = [each for each in findings if each.queue and simulation.orders_by_past_use(each.queue)]
    winners = {(each.queue, each.namespace) for each in ranked if each.verdict == "starting"}
    return [
        each
        for each in ranked
        if any(cause.code == "outranked" for cause in each.causes)
        and any(queue == each.queue and namespace != each.namespace for queue, namespace in winners)
    ]

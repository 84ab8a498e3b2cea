"""Work that waits behind a reservation.

To the scheduler a reservation is a taint and a guarantee like any other, but it ends by itself. So a blocked gang is
compared with its twin, the same gang in a replay without reservations. Only what blocks the twin is a lasting cause.
"""

from vcctl import sentences
from vcctl.analysis.diagnosis import catalogue
from vcctl.analysis.diagnosis.findings import IGNORED, Cause, Finding
from vcctl.analysis.holds import reservations
from vcctl.analysis.holds.reservations import CODE, Reservation
from vcctl.objects.stored import holds
from vcctl.scheduler.api import filters
from vcctl.scheduler.api.gangs import Gang
from vcctl.scheduler.simulation import Simulation

_ON_NODES = range(catalogue.RANK[filters.SELECTOR], catalogue.RANK["outranked"] + 1)
_BY_SHARES = {"guarantee-reserved-by-others", "queue-share-exceeded", "ancestor-queue-full", "cluster-full-at-enqueue"}


def explain(simulation: Simulation, gang: Gang, finding: Finding, twin: Finding) -> None:
    """Name the reservations among the finding's causes, in place of the taints and shares that they consist of."""
    codes, lasting = _codes(finding), _codes(twin)
    lacks_nodes = any(catalogue.RANK[code] in _ON_NODES for code in codes)
    closed, causes = _closed_nodes(simulation, gang) if lacks_nodes else {}, []
    for reservation in simulation.snapshot.derived(reservations.every):
        nodes = closed.get(reservation.run, [])
        takes_share = reservation.guarantees and (codes - lasting) & _BY_SHARES and not _is_for(reservation, gang)
        if nodes or takes_share:
            causes.append(_cause(reservation, nodes, gang))
    if not causes and filters.TAINT not in codes:
        return
    if lasting - {"outranked"}:
        finding.causes, finding.no_eviction = [*twin.causes, *causes], twin.no_eviction
    elif causes:
        crowded = [cause for cause in finding.causes if cause.code in catalogue.ROOM - _BY_SHARES]
        ignored = [cause for cause in finding.causes if cause.subject == IGNORED]
        finding.causes, finding.no_eviction = [*ignored, *causes, *crowded], finding.no_eviction if crowded else []


def settle(finding: Finding, causes: list[Cause], twin: Finding) -> None:
    """After both have their verdicts. `causes` are the finding's from before the model looked ahead."""
    is_behind = any(cause.code == CODE for cause in causes)
    if finding.verdict == "stuck" or (finding.verdict == "unknown" and is_behind):
        finding.verdict = "waiting" if twin.verdict == "starting" else twin.verdict
        finding.causes, finding.notes = twin.causes if twin.verdict == "stuck" else causes, twin.notes


def _codes(finding: Finding) -> set[str]:
    return {cause.code for cause in finding.causes if cause.subject != IGNORED}


def _is_for(reservation: Reservation, gang: Gang) -> bool:
    return reservation.group is not None and reservation.group.key == gang.key


def _closed_nodes(simulation: Simulation, gang: Gang) -> dict[str, list[str]]:
    """By run, the nodes that would suit one of the gang's pods but for that reservation."""
    node_table, found = simulation.node_table, dict[str, set[str]]()
    for shape in simulation.shapes(simulation.needed(gang)):
        if filters.TAINT not in shape.passes:
            continue
        taints = list(filters.untolerated(simulation.node_table, shape.pod, "NoSchedule", "NoExecute"))
        suitable = node_table.fitting(shape.request, node_table.allocatable, shape.eligible([filters.TAINT]))
        for taint, nodes in taints:
            if taint.key != holds.RESERVED:
                suitable = suitable & ~nodes
        for taint, nodes in taints:
            if taint.key == holds.RESERVED:
                for node in node_table.named(suitable & nodes):
                    found.setdefault(holds.run_of(node, taint), set()).add(node.name)
    return {run: sorted(names) for run, names in found.items()}


def _cause(reservation: Reservation, nodes: list[str], gang: Gang) -> Cause:
    cause = Cause(CODE, reservation.sentence(nodes), subject=reservation.run)
    if reservation.is_expired:
        cause.detail = "Its command has stopped renewing it; `" + sentences.vcctl("release") + "` releases it."
    elif _is_for(reservation, gang):
        cause.detail = "The reservation is for this job, whose pods do not tolerate it yet."
    return cause

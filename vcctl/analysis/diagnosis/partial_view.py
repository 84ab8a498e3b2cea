"""What can be known when other namespaces, nodes or queues are hidden.

Hidden work can only take resources away. So a cause that holds on an empty cluster is certain, and any other
shortage is a lower bound.
"""

from collections.abc import Iterable, Iterator

from vcctl.analysis.diagnosis import catalogue
from vcctl.analysis.diagnosis.findings import IGNORED, Cause
from vcctl.analysis.holds import reservations
from vcctl.objects.kubernetes.core import CONFIG_MAP
from vcctl.objects.kubernetes.deployments import DEPLOYMENT
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.meta import AnyKind
from vcctl.objects.snapshot import Snapshot
from vcctl.scheduler.api.gangs import ALLOCATED, RELEASING, Gang
from vcctl.scheduler.installation import Scheduler
from vcctl.scheduler.simulation import Simulation
from vcctl.sentences import MissingRight

HINT = MissingRight.of(
    "With `vcctl recover --allow publish` running, you get the administrator's verdict within a minute.",
    is_outcome=True,
)
AUTOSCALER = "A node autoscaler, if the cluster has one, could change that."

_CERTAIN = {
    *("scheduler-name-mismatch", "scheduler-config-invalid", "backfill-disabled", "queue-not-leaf"),
    *("queue-hierarchy-broken", "gang-too-few-pods", "subgroup-too-few", "scheduling-gated", "pvc-unbound"),
    *("hypernode-tree-broken", "resource-not-offered", "cluster-too-small", "no-nodes-in-scope"),
    *("node-selector-mismatch", "nodes-cordoned", "nodes-not-ready", "taint-not-tolerated", "nodegroup-mismatch"),
    *("volume-topology-conflict", "pod-larger-than-any-node", "gang-larger-than-eligible-nodes"),
}
"""With a partial view, those about nodes are only reported if they hold on empty nodes."""
CONFLICTS = ("host-port-conflict", "pod-anti-affinity-conflict")
"""Between pods. More pods can only make these worse."""
_CERTAIN_IF_TOO_LARGE = ("ancestor-queue-full", "queue-dra-quota", "namespace-quota", "pod-creation-refused")


def certain(simulation: Simulation, gang: Gang, causes: Iterable[Cause]) -> Iterator[Cause]:
    """The causes that make a gang stuck whatever else runs."""
    is_reserved = bool(simulation.snapshot.derived(reservations.every))
    for cause in causes:
        if is_reserved and cause.code in catalogue.NODES:
            continue  # a reservation ends
        if cause.code in _CERTAIN_IF_TOO_LARGE:
            holds = not cause.shortages or any(each.needed > each.limit for each in cause.shortages)
        elif cause.code in CONFLICTS:
            holds = _conflicts_with_itself(simulation, gang)
        else:
            holds = cause.code in _CERTAIN and cause.subject != IGNORED
        if holds:
            yield cause


def _conflicts_with_itself(simulation: Simulation, gang: Gang) -> bool:
    """Whether it would not fit even if no other pod ran."""
    others = [task for residents in simulation.residents for task in residents if task.gang is not gang]
    with simulation.supposing():
        simulation.remove([task for task in others if task.state in (*ALLOCATED, RELEASING)])
        return not simulation.fits(gang) and bool(simulation.fits(gang, CONFLICTS))


def can_judge_nodes(simulation: Simulation, gang: Gang) -> bool:
    """How nodes count a share of a GPU is set in the scheduler's configuration, which may be hidden."""
    asked = {resource for task in gang.tasks for resource in task.request}.union(gang.needs or ())
    shares_gpus = any(each.startswith("volcano.sh/") or "gpumem" in each or "gpucores" in each for each in asked)
    return simulation.snapshot.sees(NODE) and not (shares_gpus and simulation.scheduler.is_assumed)


def is_forbidden(snapshot: Snapshot, *kinds: AnyKind) -> bool:
    """Whether rights are why any of these kinds is hidden."""
    return any(gap.why == "forbidden" for kind in kinds if (gap := snapshot.gaps.get(kind)))


def about_configuration(snapshot: Snapshot, warning: str) -> str:
    """A warning that the scheduler's configuration was not read, which may be for want of a right."""
    return MissingRight.of(warning, "the scheduler's configuration") if is_forbidden(snapshot, CONFIG_MAP) else warning


def scheduler_warnings(snapshot: Snapshot, scheduler: Scheduler) -> Iterator[str]:
    """Without its Deployment, a scheduler's first warning says what is assumed instead."""
    for position, warning in enumerate(scheduler.warnings):
        if position or scheduler.deployment:
            yield warning
        elif scheduler.is_assumed and not scheduler.invalid:
            yield about_configuration(snapshot, warning)
        else:
            yield MissingRight.of(warning) if is_forbidden(snapshot, DEPLOYMENT) else warning

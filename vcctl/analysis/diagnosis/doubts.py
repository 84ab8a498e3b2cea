"""Taking back a verdict that rests on something unreadable or not modelled."""

from collections.abc import Iterator

from vcctl.analysis import words
from vcctl.analysis.diagnosis import (
    blockers,
    catalogue,
    membership,
    partial_view,
    placed,
    plugin_refusals,
    reality,
    unscheduled,
)
from vcctl.analysis.diagnosis.findings import Cause, Finding
from vcctl.objects import clock
from vcctl.objects.integrations.kueue import WORKLOAD
from vcctl.objects.kubernetes.core import PRIORITY_CLASS, QUOTA
from vcctl.objects.kubernetes.deployments import DEPLOYMENT
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import HYPERNODE
from vcctl.scheduler import installation, unknowns
from vcctl.scheduler.api.gangs import UNBORN, Gang
from vcctl.scheduler.controllers import operators
from vcctl.scheduler.simulation import Simulation
from vcctl.sentences import Text

TIMED_OUT = "The search reached its limit, so some verdicts are unknown."
_READING_SECONDS, _BINDING_SECONDS = 15.0, 5.0
_BEYOND_THE_SCHEDULER = {"controller-down", "scheduler-down", "job-pvc-missing", "pvc-missing", "depends-on-deadlock"}
"""Causes that no build of the scheduler could overcome."""


def kueue(snapshot: Snapshot, gang: Gang) -> Cause | None:
    if not snapshot.all(WORKLOAD):
        return None
    subjects = (gang.group, *(task.pod for task in gang.tasks[:1]))
    workload = next(filter(None, (unscheduled.held_by_kueue(snapshot, each) for each in subjects)), None)
    return unscheduled.kueue_cause(workload) if workload else None


def temper(simulation: Simulation, gang: Gang, finding: Finding, *, contested: bool, evicted: bool) -> None:
    """`contested` says that gangs compete for room, so that order matters; `evicted`, that the model took its pods."""
    snapshot, codes = simulation.snapshot, {cause.code for cause in finding.causes}
    blind, may_grow = snapshot.derived(blockers.is_blind), False
    is_starting = finding.verdict == "starting"
    if held := kueue(snapshot, gang):
        finding.causes.insert(0, held)
        finding.verdict = "waiting"
    elif (blind or simulation.timed_out) and not codes.isdisjoint(catalogue.SELF_EVIDENT):
        finding.verdict = "stuck"
    elif blind and (certain := {cause.code for cause in partial_view.certain(simulation, gang, finding.causes)}):
        finding.verdict, finding.notes = "stuck", list(_against_stuck(simulation, finding, certain))
        may_grow = certain <= catalogue.NODES and not snapshot.sees(DEPLOYMENT)
    elif blind:
        finding.notes = [partial(snapshot)]
    elif finding.verdict == "stuck":
        finding.notes = list(_against_stuck(simulation, finding, codes))
    else:
        finding.notes = list(dict.fromkeys(_against_starting(simulation, gang, finding, contested)))
    if not held and codes.isdisjoint(_BEYOND_THE_SCHEDULER) and (novel := _unknowns(simulation, gang)):
        finding.notes = list(dict.fromkeys([*finding.notes, *novel]))
    if "gang-broken" in codes and _is_being_bound(snapshot, gang):
        finding.causes = []
        finding.notes = [*finding.notes, "Its pods were being bound while the cluster was read."]
    if finding.verdict != "waiting" and gang in simulation.unsure:
        finding.notes = [*finding.notes, simulation.unsure[gang]]
        if evicted:  # its causes would describe what the evictions leave of it, not the cluster as it is
            finding.causes = []
    if finding.notes:
        finding.verdict = "unknown"
    elif may_grow:
        finding.notes = [partial_view.AUTOSCALER]
    refusal = plugin_refusals.cause(simulation.scheduler, finding.scheduler_message) if finding.notes else None
    if not finding.causes and (evidence := placed.bind_failure(finding.pods) or refusal):
        finding.verdict, finding.causes = "unknown", [evidence]
    elif refusal and (simulation.scheduler.doubts or any(task.shape and task.shape.doubt for task in gang.tasks)):
        finding.causes = [*finding.causes, refusal]
    if is_starting and not finding.causes and (contradiction := reality.contradiction(simulation, gang)):
        finding.verdict, finding.causes, finding.evicts = "unknown", [contradiction], ()
        finding.notes = [note for note in finding.notes if note != contradiction.message]
    autoscaler = snapshot.derived(installation.autoscaler) if codes & catalogue.NODES else None
    if (
        autoscaler
        and (gang.job or gang.states[UNBORN])
        and not any(snapshot.get(POD, pod.name, pod.namespace) for pod in finding.pods)
    ):
        finding.notes.append(f"A Job that has not passed enqueue has no pods, so {autoscaler} does not see its demand.")
    elif autoscaler and gang.group.status.phase in ("", "Pending") and operators.reserves_ahead(snapshot, gang):
        finding.notes.append(f"Its minResources covers pods that do not exist yet, so {autoscaler} does not see them.")


def _unknowns(simulation: Simulation, gang: Gang) -> list[str]:
    scheduler, pods = simulation.scheduler, (task.pod for task in gang.tasks)
    return [*scheduler.unknowns, *unknowns.of_gang(simulation.snapshot, scheduler, gang.group, pods)]


def partial(snapshot: Snapshot) -> str:
    hidden = [kind for kind in blockers.WHOLE if not snapshot.sees(kind)]
    kinds = words.few((kind.plural for kind in hidden), len(hidden))
    if all((gap := snapshot.gaps.get(kind)) and gap.why == "forbidden" for kind in hidden):
        return f"You cannot list all {kinds} of the cluster, so this answer is partial."
    return f"Not all {kinds} could be read, so this answer is partial."


def _against_stuck(simulation: Simulation, finding: Finding, codes: set[str]) -> Iterator[str]:
    snapshot, jobs_hidden = simulation.snapshot, not simulation.snapshot.sees(JOB, finding.namespace)
    if simulation.timed_out:
        yield TIMED_OUT
    elif not codes:
        yield "The model finds no lasting cause for a gang that it does not start."
    elif codes <= catalogue.NODES and (name := snapshot.derived(installation.autoscaler)):
        yield f"{name} may add nodes, and which it would add is not modelled."
    elif "gang-too-few-pods" in codes and jobs_hidden and finding.target.startswith("job/"):
        yield "Jobs could not be read, so the pods that they will create are not known."
    elif "gang-too-few-pods" in codes and _precedes_its_job(snapshot, finding):
        yield "A Job was created while the cluster was read, so the pods that it will create are not known yet."


def _is_being_bound(snapshot: Snapshot, gang: Gang) -> bool:
    """Volcano binds a gang's pods one by one, so a reading can have only the first of them on nodes."""

    def is_new(pod: Pod) -> bool:
        bound = pod.condition("PodScheduled") if pod.status.phase == "Pending" else None
        return bound is not None and snapshot.now - (clock.moment(bound.last_transition_time) or 0) < _BINDING_SECONDS

    on_nodes = [task.pod for task in gang.tasks if task.pod.node]
    return snapshot.is_live and bool(on_nodes) and all(map(is_new, on_nodes))


def _precedes_its_job(snapshot: Snapshot, finding: Finding) -> bool:
    """Kinds are read side by side, so a reading can have a new podgroup and lack the Job that made it."""
    group = finding.group
    if not (group and group.controller and snapshot.is_live) or finding.job:
        return False
    is_of_a_job = (group.controller.api_version, group.controller.kind) == (JOB.api_version, JOB.name)
    return is_of_a_job and snapshot.now - (group.created or 0.0) < _READING_SECONDS


def _against_starting(simulation: Simulation, gang: Gang, finding: Finding, contested: bool) -> Iterator[Text]:
    snapshot = simulation.snapshot
    yield from simulation.scheduler.doubts
    yield from filter(None, [reality.illness(snapshot, simulation.scheduler)])
    yield from filter(None, (simulation.inter_pod.doubt, *(task.shape.doubt for task in gang.tasks if task.shape)))
    if late := operators.lateness(snapshot, gang):
        yield late
    if membership.awaits_its_pods(simulation, gang):
        yield "An operator creates pods only once its podgroup is admitted, so their fit cannot be checked yet."
    if gang.has_topology:
        yield from snapshot.warnings(HYPERNODE)
    if simulation.config.plugin("resourcequota") and not snapshot.sees(QUOTA, finding.namespace):
        yield from snapshot.warnings(QUOTA)
    if finding.verdict == "starting" and contested:
        yield from snapshot.warnings(PRIORITY_CLASS)

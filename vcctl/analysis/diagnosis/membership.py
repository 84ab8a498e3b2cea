"""Causes that lie in a gang's own pods: too few of them, ones that cannot be created, gates and claims."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from vcctl.analysis import words
from vcctl.analysis.diagnosis.findings import Cause
from vcctl.analysis.diagnosis.limits import quota_cause
from vcctl.analysis.holds import status as hold_status
from vcctl.errors import nearest
from vcctl.objects import ownership, quantity
from vcctl.objects.kubernetes import exits
from vcctl.objects.kubernetes.owners import Owner
from vcctl.objects.kubernetes.storage import CLAIM
from vcctl.objects.quantity import UNIT
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import holds
from vcctl.objects.volcano.scheduling import PodGroup
from vcctl.scheduler.api.gangs import FAILED, RELEASING, UNBORN, Gang, Task
from vcctl.scheduler.controllers import admission, job_controller, needs
from vcctl.scheduler.simulation import Simulation

_GANG_SWITCHES = {
    "kubeflow.org": "run the training operator with --gang-scheduler-name=volcano, or the MPI operator with "
    "--gang-scheduling=volcano",
    "trainer.kubeflow.org": "set podGroupPolicy.volcano in its training runtime",
    "leaderworkerset.x-k8s.io": "set gangSchedulingManagement.schedulerProvider to volcano in the operator's settings",
}
"""By the API group of the job's kind."""


def has_live_owner(snapshot: Snapshot, group: PodGroup) -> bool:
    """Whether something may still create pods for it. An owner that cannot be read is taken to be alive."""
    links = list(ownership.chain(snapshot, group))
    for link in links:
        if link.found is None:
            return not snapshot.sees(link.kind, group.namespace)
        if getattr(link.found, "is_finished", False):
            return False
        if isinstance(link.found, Owner) and link.found.spec.replicas == 0:
            owners = (holds.on(each.kind, each.found) for each in links if each.found)
            return any(map(hold_status.stops, filter(None, owners)))  # it comes back when the hold is released
    return bool(links)


def awaits_its_pods(simulation: Simulation, gang: Gang) -> bool:
    """Operators such as Kubeflow's create a gang's pods only once it is admitted, so their shape is not known yet."""
    unadmitted = gang.group.status.phase in ("", "Pending")
    return (
        unadmitted
        and not (gang.job or gang.tasks or gang.other_scheduler_pods)
        and has_live_owner(simulation.snapshot, gang.group)
    )


def is_leaked(simulation: Simulation, gang: Gang) -> bool:
    """It reserves room, has no live pod, and nothing is left to create one."""
    reserves = any(simulation.charges[gang].reserved.values()) if gang in simulation.charges else False
    live = gang.other_scheduler_pods or any(not task.pod.is_finished for task in gang.tasks)
    return reserves and not live and not has_live_owner(simulation.snapshot, gang.group)


def causes(simulation: Simulation, gang: Gang, needed: Sequence[Task]) -> Iterator[Cause]:
    if gang.other_scheduler_pods:
        names = words.few(pod.spec.scheduler_name or "default-scheduler" for pod in gang.other_scheduler_pods)
        served = simulation.scheduler.names[0]
        message = (
            f"{words.count(len(gang.other_scheduler_pods), 'member')} of the gang name scheduler {names}, not {served}."
        )
        yield Cause("scheduler-name-mismatch", message, subject=served)
    elif simulation.config.plugin("gang") and not awaits_its_pods(simulation, gang):
        yield from _too_few(gang)
    yield from _not_created(simulation, gang, [task for task in needed if task.state == UNBORN])
    if gang.has_topology and simulation.network.broken:
        yield Cause("hypernode-tree-broken", f"{simulation.network.broken}.")
    if gated := [task for task in needed if simulation.is_gated(task)]:
        gates = words.few(gate.name for task in gated for gate in task.pod.spec.scheduling_gates)
        yield Cause(
            "scheduling-gated", f"Scheduling gate {gates} blocks {words.count(len(gated), 'pod')} that it needs."
        )
    for code, what in dict.fromkeys(fault for task in needed for fault in simulation.shape(task).faults):
        yield claim_cause(simulation.snapshot, code, what, gang.group.namespace)
    if "backfill" not in simulation.config.actions and any(task.is_best_effort for task in needed):
        yield Cause("backfill-disabled", "Its pods request nothing, and the backfill action is not configured.")


def above_minimum(simulation: Simulation, gang: Gang) -> Cause:
    """Why pods of a gang that has its minimum matter, or that they do not."""
    waiting, need = len(simulation.unplaced(gang)), needs.unmet(simulation.snapshot, gang)
    if not need:
        running, more = words.count(gang.bound, "pod"), words.count(waiting, "pod")
        return Cause("surplus-pods-pending", f"It runs with {running}, and waits for {more} above its minimum.")
    if not need.owner:
        message = "Its Spark driver runs, but cannot end while none of its executors has a node."
        detail = "Volcano admits a driver alone unless the podgroup's minResources also covers the executors."
        return Cause("driver-without-executors", message, detail=detail)
    message = (
        f"Gang scheduling is off for this {need.owner.kind.name}: Volcano made its podgroup, with minMember 1. "
        f"So it gets {gang.bound} of the {need.pods} pods that it needs."
    )
    advice = _GANG_SWITCHES.get(need.owner.kind.group, "set scheduling.volcano.sh/group-min-member on the pods' Job")
    return Cause("gang-scheduling-off", message, detail=f"To start such pods together, {advice}.")


def claim_cause(snapshot: Snapshot, code: str, name: str, namespace: str) -> Cause:
    if code.endswith("pvc-missing"):
        near = nearest(name, (claim.name for claim in snapshot.all(CLAIM) if claim.namespace == namespace))
        message = f"PersistentVolumeClaim {name} does not exist." + (f" There is one named {near}." if near else "")
        return Cause(code, message, subject=name)
    if code == "pvc-unbound":
        return Cause(code, f"PersistentVolumeClaim {name} has no volume.", subject=name)
    return Cause(code, f"{name[:1].upper()}{name[1:].rstrip('.')}.")


def being_replaced(gang: Gang) -> Iterator[Cause]:
    if leaving := gang.states[RELEASING]:
        message = f"Its new pods are created once it has lost {words.count(leaving, 'terminating pod')}."
        yield Cause("waiting-for-terminating-pods", message)


def _too_few(gang: Gang) -> Iterator[Cause]:
    tasks = gang.valid_tasks + gang.having(UNBORN)
    if len(tasks) < gang.minimum:
        failed = f", and {gang.states[FAILED]} failed" if gang.states[FAILED] else ""
        message = f"Its minimum is {words.count(gang.minimum, 'pod')}, but it has {len(tasks)}{failed}."
        yield Cause(
            "gang-too-few-pods", message, quantity.PODS, gang.minimum * UNIT, len(tasks) * UNIT, detail=_failed(gang)
        )
        return
    for role, have, minimum in gang.short_roles(tasks):
        present = words.few(sorted(task.role for task in tasks if task.role)) or "none"
        message = f"Role {role} needs {words.count(minimum, 'pod')} and has {have}. The pods' roles are: {present}."
        yield Cause("role-too-few-pods", message, quantity.PODS, minimum * UNIT, have * UNIT, subject=role)
    valid = set(tasks)
    complete = (part for part in gang.parts.values() if len(valid.intersection(part.tasks)) >= part.minimum)
    for policy, have, minimum in gang.short_policies(complete):
        message = f"Policy {policy} needs {words.count(minimum, 'complete sub-group')}, and the pods form {have}."
        yield Cause("subgroup-too-few", message, subject=policy, needed=minimum * UNIT, available=have * UNIT)


def _failed(gang: Gang) -> str:
    ends = filter(None, (exits.of(task.pod) for task in gang.having(FAILED)))
    named = words.few(f"{end.pod.name} ({end.word} on {end.pod.node})" for end in ends)
    return named and f"Failed: {named}."


def _not_created(simulation: Simulation, gang: Gang, unborn: Sequence[Task]) -> Iterator[Cause]:
    if not unborn:
        return
    if gang.job and simulation.controller_is_down:
        yield Cause("controller-down", "Volcano's controller has no ready replica, so its pods are not created.")
    if gang.group.namespace in simulation.admission.quotas:
        usage = quantity.total(admission.quota_usage(task.pod.spec) for task in unborn)
        if shortages := list(simulation.admission.shortages(gang.group.namespace, usage, scoped=False)):
            cause = quota_cause("pod-creation-refused", shortages[0], gang.group.namespace)
            yield replace(cause, message="Not all of its pods can be created. " + cause.message, shortages=shortages)
    if not gang.job:
        return
    for refusal in dict.fromkeys(simulation.admission.refusal(gang.job, task.pod) for task in unborn):
        if refusal:
            yield Cause("pod-creation-refused", f"The API server refuses its pods: {refusal}")
    later = job_controller.awaiting_others(gang)
    if later and simulation.all_or_nothing and not gang.has_started:
        first = [task for task in gang.valid_tasks + gang.having(UNBORN) if task.role not in later]
        if len(first) < gang.minimum or any(gang.role_minimums.get(role) for role in later):
            message = (
                f"Its minimum of {gang.minimum} includes {words.few(sorted(later))}, which dependsOn delays "
                f"until the other {words.count(len(first), 'pod')} run."
            )
            yield Cause("depends-on-deadlock", message, quantity.PODS, gang.minimum * UNIT, len(first) * UNIT)

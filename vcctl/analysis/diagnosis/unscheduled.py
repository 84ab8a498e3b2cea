"""Work that waits without being a gang that Volcano's scheduler sees: Jobs with no podgroup, and stray pods."""

from collections.abc import Collection, Iterator, Sequence

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.diagnosis import blockers, membership, waits
from vcctl.analysis.diagnosis.findings import Cause, Finding, Verdict
from vcctl.errors import nearest
from vcctl.objects import kinds, ownership, quantity
from vcctl.objects.integrations.kueue import WORKLOAD, Workload
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.meta import Object
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB, Job
from vcctl.objects.volcano.scheduling import PODGROUP, QUEUE
from vcctl.scheduler.controllers import job_controller
from vcctl.scheduler.simulation import Simulation

_CONTROLLER_DOWN = "Volcano's controller has no ready replica, so no podgroup is created for it."


def of_job(simulation: Simulation, job: Job) -> Finding | None:
    """None for a Job that has ended in the ordinary way."""
    snapshot, causes = simulation.snapshot, list[Cause]()
    if job.phase in ("", "Pending", "Terminated"):
        missing = job_controller.missing_claims(snapshot, job)
        causes += (membership.claim_cause(snapshot, "job-pvc-missing", name, job.namespace) for name in missing)
        if failure := simulation.admission.setup_failure(job):
            causes.append(Cause("job-setup-failed", f"The controller could not set it up: {failure}"))
    if job.is_finished and not causes:
        return None
    if not job_controller.is_active(job):
        state = "being deleted" if job.is_terminating else job.phase
        causes.append(Cause("job-not-active", f"The Job is {state}, so it has no podgroup."))
    elif simulation.controller_is_down:
        causes.insert(0, Cause("controller-down", _CONTROLLER_DOWN))
    if snapshot.sees(QUEUE) and not snapshot.get(QUEUE, job.spec.queue):
        causes.append(blockers.missing_queue(snapshot, job.spec.queue))
    pods = list(job_controller.missing_pods(snapshot, job, "", ()))
    sure = causes and job.phase != "Restarting"
    finding = _finding(ownership.label(JOB, job.name), job, "stuck" if sure else "unknown", causes, pods)
    finding.job, finding.queue, finding.since = job, job.spec.queue, waits.of_job(job)
    return finding


def of_pods(simulation: Simulation, pods: Sequence[Pod], served: Collection[str]) -> Finding:
    """Pods of one owner, or that name one podgroup, which no gang has taken in."""
    snapshot, pod = simulation.snapshot, pods[0]
    name, verdict = pod.spec.scheduler_name or "default-scheduler", "stuck"
    message, near = waits.message(pods), None if name in served else nearest(name, served)
    if workload := held_by_kueue(snapshot, pod):
        cause, verdict = kueue_cause(workload), "waiting"
    elif name in served and pod.group and snapshot.sees(PODGROUP, pod.namespace):
        elsewhere = words.few(group.namespace for group in snapshot.all(PODGROUP) if group.name == pod.group)
        where = sentences.private(f"namespace {elsewhere}", public="another namespace")
        hint = " One of that name is in " + where + "." if elsewhere else ""
        cause = Cause("podgroup-missing", f"Podgroup {pod.group} does not exist here." + hint, subject=pod.group)
    elif name in served and simulation.controller_is_down:
        cause = Cause("controller-down", _CONTROLLER_DOWN)
    elif near and not message and len(name) <= len(near) + 2:
        cause = Cause("scheduler-name-mismatch", f"It names scheduler {name}, not {near}.", subject=near)
    elif pod.is_foreseen:
        text = f"Its pods would belong to {name}, whose decisions are not modelled."
        cause, verdict = Cause("other-scheduler", text), "unknown"
    else:
        said = f"says: {message}" if message else "has written nothing on it."
        cause, verdict = Cause("other-scheduler", f"It belongs to {name}, which {said}"), "unknown"
    finding = _finding(ownership.label_of(snapshot, pod), pod, verdict, [cause], pods)  # type: ignore[arg-type]
    finding.scheduler_message = message
    finding.since = min(filter(None, (each.created for each in pods)), default=None)
    return finding


def of_workloads(snapshot: Snapshot) -> Iterator[Finding]:
    """Jobs that Kueue keeps suspended, and that therefore have neither pods nor a podgroup."""
    for workload in snapshot.all(WORKLOAD):
        owner = next(iter(workload.metadata.owner_references), None)
        if workload.is_held and owner and owner.kind != "Pod":
            target = ownership.label(kinds.named(owner.api_version, owner.kind), owner.name)
            yield _finding(target, workload, "waiting", [kueue_cause(workload)], ())


def held_by_kueue(snapshot: Snapshot, subject: Object) -> Workload | None:
    held = snapshot.derived(_held_workloads)
    if not held:
        return None
    names = [subject.labels.get("kueue.x-k8s.io/pod-group-name", ""), subject.uid]
    names += (link.reference.uid for link in ownership.chain(snapshot, subject))
    return next((held[subject.namespace, name] for name in names if (subject.namespace, name) in held), None)


def kueue_cause(workload: Workload) -> Cause:
    reason = next((c.message for c in workload.status.conditions if c.status == "False" and c.message), "")
    message = f"Kueue has not admitted Workload {workload.name} to queue {workload.spec.queue_name}."
    return Cause("held-by-kueue", message, detail=reason, subject=workload.name)


def _held_workloads(snapshot: Snapshot) -> dict[tuple[str, str], Workload]:
    """By their own name, and by the UID of each owner."""
    return {
        (workload.namespace, key): workload
        for workload in snapshot.all(WORKLOAD)
        if workload.is_held
        for key in (workload.name, *(owner.uid for owner in workload.metadata.owner_references if owner.uid))
    }


def _finding(target: str, subject: Object, verdict: Verdict, causes: list[Cause], pods: Sequence[Pod]) -> Finding:
    requests = [pod.requests for pod in pods]
    return Finding(
        target=target,
        namespace=subject.namespace,
        verdict=verdict,
        causes=causes,
        pods=pods,
        since=subject.created,
        needs=quantity.total(requests),
        shapes=waits.shapes(requests),
    )

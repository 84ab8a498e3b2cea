"""Remedies for what is missing or broken around a job: its queue, podgroup, claims, and Volcano itself."""

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.acceptance import webhooks
from vcctl.analysis.diagnosis.findings import Cause
from vcctl.analysis.fixes import changes, configuration, queue_tree, rules
from vcctl.analysis.fixes.changes import Operation, put
from vcctl.analysis.fixes.steps import Case, Harm, Remedy, Step
from vcctl.errors import nearest
from vcctl.objects import keys
from vcctl.objects.kubernetes.core import PRIORITY_CLASS
from vcctl.objects.kubernetes.deployments import DEPLOYMENT
from vcctl.objects.kubernetes.pods import Pod, PodTemplate
from vcctl.objects.kubernetes.storage import CLAIM
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import PODGROUP, QUEUE, ROOT
from vcctl.scheduler import installation
from vcctl.scheduler.api.queues import QueueState
from vcctl.scheduler.controllers.what_if import CLOSED_BY_PARENT


def _restore(case: Case, cause: Cause) -> Iterator[Step]:
    is_scheduler = cause.code == "scheduler-down"
    if down := case.simulation.scheduler.deployment if is_scheduler else installation.controller(case.snapshot):
        named = ["deployment", down.name, "-n", down.namespace]
        stopped = down.spec.replicas == 0
        edits = [changes.patch(DEPLOYMENT, down, {"spec": {"replicas": 1}})] * stopped
        edits.append(changes.patch(DEPLOYMENT, down, {"status": {"readyReplicas": 1}}, "status"))
        command = ["scale", *named, "--replicas=1"] if stopped else ["describe", *named]
        yield Step(
            Harm.REPAIR, f"Get deployment/{down.name} running again", edits, commands=[sentences.kubectl(*command)]
        )


def _reactivate(case: Case, cause: Cause) -> Iterator[Step]:
    if case.job and case.job.phase == "Aborted" and case.job.restarts_left:
        yield Step(Harm.REPAIR, "Resume the job, which spends a retry", [changes.order("ResumeJob", JOB, case.job)])
    elif case.job and case.job.phase != "Restarting":
        yield from case.resubmit(Harm.REPAIR, "Resubmit the job", [])


def _queue_missing(case: Case, cause: Cause) -> Iterator[Step]:
    if near := meant_queue(case.snapshot, cause.subject):
        yield from _move(case, f"Move it to queue {near}", near)
    else:
        yield from _to_usual_queue(case)
    yield create_queue(cause.subject)


def _move(case: Case, summary: str, queue: str) -> Iterator[Step]:
    """Where Volcano makes the podgroup, it copies the queue from an annotation of the pods."""

    def edit(each: PodTemplate | Pod) -> list[Operation]:
        is_named = keys.QUEUE_OF_POD in each.metadata.annotations
        return [put(["metadata", "annotations", keys.QUEUE_OF_POD], queue)] if is_named else []

    of_group = list(case.edit_group(Harm.OWN_MISTAKE, summary, "queue", queue))
    is_volcanos = case.finding.group and case.finding.group.name.startswith("podgroup-")
    for step in case.edit_pods(Harm.OWN_MISTAKE, summary, edit) if is_volcanos else ():
        step.changes += (change for each in of_group for change in each.changes)
        yield step
        return
    yield from of_group


def _to_usual_queue(case: Case) -> Iterator[Step]:
    own, namespace = case.finding.group, case.finding.namespace
    others = Counter(g.spec.queue for g in case.snapshot.all(PODGROUP) if g.namespace == namespace and g is not own)
    for name, count in others.most_common(1):
        if (
            count * 2 > others.total()
            and name != case.finding.queue
            and not any(webhooks.queue_faults(case.snapshot, name))
        ):
            yield from _move(case, f"Move it to queue {name}, which most jobs of its namespace use", name)


def meant_queue(snapshot: Snapshot, name: str) -> str | None:
    """The queue that this name is a slip for."""
    return rules.slip_for(name, (queue.name for queue in snapshot.all(QUEUE) if queue.name != ROOT))


def create_queue(name: str) -> Step:
    create = changes.create(QUEUE, name, spec={"weight": 1, "reclaimable": True})
    return Step(Harm.REPAIR, f"Create queue {name}", [create], commands=[sentences.vcctl("queue", "create", name)])


def _queue_closed(case: Case, cause: Cause) -> Iterator[Step]:
    yield from _to_usual_queue(case)
    yield open_queue(case.snapshot, cause.subject)


def open_queue(snapshot: Snapshot, name: str) -> Step:
    """The controller refuses to open a queue under a closed parent, so the highest closed one goes first."""
    line = [snapshot.require(QUEUE, name)]
    while (parent := snapshot.get(QUEUE, line[-1].spec.parent)) and not parent.is_open and parent not in line:
        line.append(parent)
    own = [queue for queue in line[::-1] if queue is line[-1] or CLOSED_BY_PARENT not in queue.annotations]
    orders, caveat = [changes.order("OpenQueue", QUEUE, q) for q in own], "Find out first who closed it, and why."
    return Step(Harm.REPAIR, f"Open queue {words.few(q.name for q in own)}", orders, caveat=caveat)


def _leaves(queue_state: QueueState) -> Sequence[str]:
    below = list(queue_state.children)
    for each in below:
        below += each.children
    return [each.name for each in below if not each.children and each.queue.is_open][:3]


def _not_leaf(case: Case, cause: Cause) -> Iterator[Step]:
    for leaf in _leaves(case.simulation.queues.queue_states[cause.subject]):
        yield from _move(case, f"Move it to the leaf queue {leaf}", leaf)


def _broken_tree(case: Case, cause: Cause) -> Iterator[Step]:
    queue = case.snapshot.get(QUEUE, cause.subject)
    if queue is None:
        yield Step(
            Harm.REPAIR,
            "Create the root queue",
            [changes.create(QUEUE, ROOT, spec={"weight": 1, "reclaimable": False})],
        )
    elif cause.resource:
        yield from queue_tree.repair(case)
    elif not cause.holders:
        yield Step(
            Harm.REPAIR,
            f"Make root the parent of queue {queue.name}",
            [changes.patch(QUEUE, queue, {"spec": {"parent": ROOT}})],
        )
    else:
        gangs = [case.simulation.gangs[holder.key] for holder in cause.holders]
        names = words.few(holder.target for holder in cause.holders)
        if not any(
            gang.job or gang.other_scheduler_pods or not all(task.pod.is_finished for task in gang.tasks)
            for gang in gangs
        ):
            yield Step(
                Harm.REPAIR,
                f"Delete {names}, which has no live pods",
                [changes.delete(PODGROUP, g.group) for g in gangs],
            )
        for leaf in _leaves(case.simulation.queues.queue_states[queue.name])[:1]:
            moves = [
                changes.resubmit(JOB, gang.job, [put(["spec", "queue"], leaf)])
                if gang.job
                else changes.patch(PODGROUP, gang.group, {"spec": {"queue": leaf}})
                for gang in gangs
            ]
            harm = Harm.DESTROY if any(gang.job and gang.bound for gang in gangs) else Harm.RELAX
            yield Step(harm, f"Move {names} to the leaf queue {leaf}", moves)


def _podgroup_missing(case: Case, cause: Cause) -> Iterator[Step]:
    pods, namespace = case.finding.pods, case.finding.namespace
    namesake = next((group for group in case.snapshot.all(PODGROUP) if group.name == cause.subject), None)
    spec = {"minMember": len(pods), "queue": pods[0].annotations.get(keys.QUEUE_OF_POD, "default")}
    create = changes.create(
        PODGROUP, cause.subject, namespace, spec=msgspec.to_builtins(namesake.spec) if namesake else spec
    )
    yield Step(Harm.OWN_MISTAKE, f"Create podgroup {cause.subject} in namespace {namespace}", [create])


def _scheduler_name(case: Case, cause: Cause) -> Iterator[Step]:
    def edit(each: PodTemplate | Pod) -> list[Operation]:
        return [put(["spec", "schedulerName"], cause.subject)] * (each.spec.scheduler_name != cause.subject)

    yield from case.edit_pods(Harm.OWN_MISTAKE, f"Set schedulerName to {cause.subject}", edit)


def _priority_class(case: Case, cause: Cause) -> Iterator[Step]:
    known, job = [each.name for each in case.snapshot.all(PRIORITY_CLASS)], case.job
    specs = [(["spec"], job.spec.priority_class_name)] if job else []
    specs += (
        (["spec", "tasks", str(i), "template", "spec"], t.template.spec.priority_class_name)
        for i, t in enumerate(job.spec.tasks if job else ())
    )
    wrong = next((name for _, name in specs if name and name not in known), "")
    if wrong and case.snapshot.sees(PRIORITY_CLASS):
        near = nearest(wrong, (name for name in known if not name.startswith("system-")))
        paths = [[*path, "priorityClassName"] for path, name in specs if name == wrong]
        summary = f"Use priority class {near}" if near else f"Drop priority class {wrong}"
        yield from case.resubmit(
            Harm.OWN_MISTAKE, summary, [put(p, near) if near else changes.remove(p) for p in paths]
        )


def _claim_missing(case: Case, cause: Cause) -> Iterator[Step]:
    name, namespace = cause.subject, case.finding.namespace
    if near := rules.slip_for(name, (claim.name for claim in case.snapshot.all(CLAIM) if claim.namespace == namespace)):

        def edit(each: PodTemplate | Pod) -> list[Operation]:
            sources = enumerate(volume.persistent_volume_claim for volume in each.spec.volumes)
            path = "persistentVolumeClaim", "claimName"
            return [put(["spec", "volumes", i, *path], near) for i, s in sources if s and s.claim_name == name]

        listed = enumerate(case.job.spec.volumes if case.job else ())
        if own := [
            put(["spec", "volumes", i, "volumeClaimName"], near) for i, v in listed if v.volume_claim_name == name
        ]:
            yield from case.resubmit(Harm.OWN_MISTAKE, f"Use claim {near}", own)
        yield from case.edit_pods(Harm.OWN_MISTAKE, f"Use claim {near}", edit)
    spec = {
        "accessModes": ["ReadWriteMany"],
        "resources": {"requests": {"storage": "1Gi"}},
        "volumeName": f"{namespace}-{name}",
    }
    create = changes.create(CLAIM, name, namespace, spec=spec, status={"phase": "Bound"})
    yield Step(Harm.REPAIR, f"Create PersistentVolumeClaim {name}, with a volume for its data", [create], commands=[])


def _claim_unbound(case: Case, cause: Cause) -> Iterator[Step]:
    claim = case.snapshot.require(CLAIM, cause.subject, case.finding.namespace)
    edits = [
        changes.patch(
            CLAIM, claim, {"spec": {"volumeName": claim.spec.volume_name or f"{claim.namespace}-{claim.name}"}}
        ),
        changes.patch(CLAIM, claim, {"status": {"phase": "Bound"}}, "status"),
    ]
    look = sentences.kubectl("describe", "pvc", claim.name, "-n", claim.namespace)
    yield Step(Harm.REPAIR, f"Bind a volume to PersistentVolumeClaim {claim.name}", edits, commands=[look])


REMEDIES: dict[str, Sequence[Remedy]] = {
    "job-not-active": [_reactivate],
    "controller-down": [_restore],
    "scheduler-down": [_restore],
    "scheduler-config-invalid": [configuration.correct_actions],
    "backfill-disabled": [configuration.correct_actions],
    "queue-missing": [_queue_missing],
    "queue-closed": [_queue_closed],
    "queue-not-leaf": [_not_leaf],
    "queue-hierarchy-broken": [_broken_tree],
    "podgroup-missing": [_podgroup_missing],
    "scheduler-name-mismatch": [_scheduler_name],
    "pod-creation-refused": [_priority_class],
    "job-pvc-missing": [_claim_missing],
    "topology-spread-unsatisfied": [configuration.retry_nodes],
    "greedy-placement-failed": [configuration.retry_nodes],
    "pvc-missing": [_claim_missing],
    "pvc-unbound": [_claim_unbound],
}

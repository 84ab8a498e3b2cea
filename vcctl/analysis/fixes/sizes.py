"""Remedies that the job's owner can apply alone to the size and make-up of the gang."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from vcctl.analysis import words
from vcctl.analysis.diagnosis.findings import Cause
from vcctl.analysis.fixes import changes, templates
from vcctl.analysis.fixes.changes import put
from vcctl.analysis.fixes.steps import Case, Harm, Remedy, Step
from vcctl.objects import keys, quantity, workloads
from vcctl.objects.kubernetes import exits
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.quantity import UNIT
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.objects.workloads.base import at
from vcctl.scheduler.api import gangs
from vcctl.scheduler.api.gangs import FAILED, UNBORN
from vcctl.scheduler.controllers import admission

COUNTS = ("spec", "minAvailable"), ("spec", "tasks", 0, "minAvailable"), ("spec", "tasks", 0, "replicas")
"""Of a Job with one task."""


def _first_stage(case: Case, cause: Cause) -> Iterator[Step]:
    if case.job and (count := (cause.available or 0) // UNIT):
        edit = changes.patch(JOB, case.job, {"spec": {"minAvailable": count}})
        yield Step(Harm.OWN_MISTAKE, f"Lower minAvailable to {count}, the pods that start first", [edit])


def _role(case: Case, cause: Cause) -> Iterator[Step]:
    if not (gang := case.gang) or gang.job:
        return
    have = Counter(task.role for task in gang.valid_tasks)
    wrong, count = cause.subject, gang.role_minimums[cause.subject]
    meant = [role for role in sorted(have) if role and role not in gang.role_minimums and have[role] >= count]
    if meant and not have[wrong]:
        yield from case.edit_group(
            Harm.OWN_MISTAKE,
            f"Rename role {wrong} to {meant[0]} in minTaskMember",
            "minTaskMember",
            {wrong: None, meant[0]: count},
        )
    else:
        yield from case.edit_group(
            Harm.GIVE_UP_RULE,
            f"Lower the minimum of role {wrong} to {have[wrong]}",
            "minTaskMember",
            {wrong: have[wrong]},
        )


def _fewer_sub_groups(case: Case, cause: Cause) -> Iterator[Step]:
    if case.gang and not case.job:
        count, policies = (cause.available or 0) // UNIT, msgspec.to_builtins(case.gang.policies)
        lowered = [p | {"minSubGroups": count} if p.get("name") == cause.subject else p for p in policies]
        yield from case.edit_group(Harm.SHRINK, f"Lower minSubGroups to {count}", "subGroupPolicy", lowered)


def _missing_pods(case: Case, cause: Cause) -> Iterator[Step]:
    """Only the gang's operator can create them. They are taken to be like the ones that exist."""
    if not (gang := case.gang) or gang.job or not gang.tasks or gang.minimum - len(gang.valid_tasks) > 5000:
        return
    have, count, edits = gang.valid_tasks, gang.minimum - len(gang.valid_tasks), list[dict[str, Any]]()
    roles = [role for role, present, minimum in gang.short_roles(have) for _ in range(minimum - present)]
    for i, role in enumerate([*roles, *[gang.tasks[-1].role] * count][: max(count, len(roles))]):
        like = next((task.pod for task in gang.tasks if task.role == role), gang.tasks[-1].pod)
        spec = msgspec.to_builtins(msgspec.structs.replace(like.spec, node_name="", priority=None, volumes=[]))
        for container in spec["containers"] + spec.get("initContainers", []):
            container["image"] = "its-own-image"
        meta = {"labels": like.labels, "annotations": {keys.GROUP: gang.group.name, keys.ROLE: role}}
        edits.append(changes.create(POD, f"{gang.group.name}-missing-{i}", like.namespace, meta, spec=spec))
    yield Step(Harm.REPAIR, f"Have its {words.count(len(edits), 'missing pod')} created", edits, commands=[])
    if have:
        yield from case.edit_group(Harm.SHRINK, f"Lower minMember to {len(have)}", "minMember", len(have))


def _replace_failed(case: Case, cause: Cause) -> Iterator[Step]:
    """Volcano leaves a failed pod in place. One that never ran can be replaced alone; else its peers have lost it."""
    ends = [end for task in case.gang.having(FAILED) if (end := exits.of(task.pod))] if case.gang else []
    if not (case.job and ends):
        return
    has_policies = case.job.spec.policies or any(task.policies for task in case.job.spec.tasks)
    if all(end.is_rejected for end in ends) and not has_policies:
        summary = f"Restart {words.few(end.pod.name for end in ends)}, which the kubelet refused, by deleting the pod"
        yield Step(Harm.REPAIR, summary, [changes.delete(POD, end.pod) for end in ends])
    else:
        yield from case.resubmit(Harm.REPAIR, "Restart the job", [])


def _fewer_pods(case: Case, cause: Cause) -> Iterator[Step]:
    job, resource = case.job, cause.resource or ""
    if job and len(job.spec.tasks) == 1 and not job.spec.tasks[0].partition_policy and case.needed:
        count = (cause.available or 0) // max(case.needed[0].request.get(resource, 0), 1)
        if 0 < count < len(case.needed):
            yield from case.resubmit(
                Harm.SHRINK, f"Run with {words.count(count, 'pod')}", [put(path, count) for path in COUNTS]
            )


def _fewer_workers(case: Case, cause: Cause) -> Iterator[Step]:
    """For an operator's job that has no pods yet and needs them all. Its largest role gives way."""
    gang, resource = case.gang, cause.resource or ""
    if not gang or gang.job or gang.policies or not 0 < gang.states[UNBORN] == len(gang.tasks) == gang.minimum:
        return
    role = Counter(task.role for task in gang.tasks).most_common(1)[0][0]
    workers = [task for task in gang.tasks if task.role == role]
    if not (each := workers[0].request.get(resource, 0)):
        return
    others = gangs.demand(task for task in gang.tasks if task.role != role).get(resource, 0)
    if not 0 < (count := ((cause.available or 0) - others) // each) < len(workers):
        return
    summary = f"Run with {words.count(count, f'{role} pod'.strip())}"
    if workers[0].pod.is_foreseen:
        needs = quantity.amounts(gang.group.spec.min_resources or {})
        quantity.add(needs, admission.quota_usage(workers[0].pod.spec), count - len(workers))
        less = {name: quantity.render(name, max(needs[name], 0)) for name in gang.group.spec.min_resources or {}}
        spec = {"minMember": gang.minimum - len(workers) + count, "minResources": less}
        gone = [changes.delete(POD, task.pod) for task in workers[count:]]
        yield Step(Harm.SHRINK, summary, [changes.patch(PODGROUP, gang.group, {"spec": spec}), *gone], commands=[])
    elif (link := templates.owner(case.snapshot, case.finding)) and (entry := workloads.of(link.kind)) and link.found:
        manifest = msgspec.to_builtins(link.found)
        path = next((each.path for each in entry.roles(manifest) if each.name == role), None)
        if path and not (entry.fewest_workers(link.found) or at(manifest, workloads.MINIMUM)):
            body = changes.nested([*path[:-1], "replicas"], count)
            yield Step(Harm.SHRINK, summary, [changes.patch(link.kind, link.found, body)])


REMEDIES: dict[str, Sequence[Remedy]] = {
    "cluster-too-small": [_fewer_pods, _fewer_workers],
    "exceeds-queue-capability": [_fewer_pods, _fewer_workers],
    "gang-larger-than-eligible-nodes": [_fewer_pods, _fewer_workers],
    "depends-on-deadlock": [_first_stage],
    "gang-too-few-pods": [_replace_failed, _missing_pods],
    "role-too-few-pods": [_role],
    "subgroup-too-few": [_fewer_sub_groups],
}

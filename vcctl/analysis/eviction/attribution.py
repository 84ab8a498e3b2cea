"""Whose a pod, podgroup or job was, when all that is left of it is its name on an Event."""

import re
from collections.abc import Iterator, Mapping

from vcctl.analysis.eviction import work as works
from vcctl.analysis.eviction.work import Work
from vcctl.objects import ownership, workloads
from vcctl.objects.kubernetes.core import EVENT, Subject
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.meta import AnyKind, Meta, Object, OwnerReference
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB, Job
from vcctl.objects.volcano.scheduling import PODGROUP

_RANDOM = "[a-z0-9]{5}"
_ROLES = r"(master|chief|worker|ps|evaluator|launcher|driver|edljob-[a-z]+)(-\d+)?|[0-9a-f]{16}-exec-\d+"
_ENDINGS = {
    **dict.fromkeys(("ReplicaSet", "DaemonSet", "ReplicationController"), _RANDOM),
    "Job": rf"(\d+-)?{_RANDOM}",
    "StatefulSet": r"\d+",
    "RayCluster": rf"head(-{_RANDOM})?|.+-worker-{_RANDOM}",
}
"""What a controller puts after its object's name to name a pod. Other operators use `_ROLES`."""
_GROUP_OF_JOB = re.compile(r"(?!podgroup-[0-9a-f]{8}-)(.+)-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def of(snapshot: Snapshot, subject: Subject, namespace: str) -> Work:
    """The work that has such a name now. It may be a younger namesake, and has no members if it is gone."""
    if subject.kind == POD.name:
        return _of_pod(snapshot, subject.name, namespace)
    if subject.kind == PODGROUP.name:
        return _of_group(snapshot, subject.name, namespace)
    noun = "job.batch" if subject.api_version == "batch/v1" else subject.kind.lower()
    return named(snapshot, f"{noun}/{subject.name}", namespace)


def named(snapshot: Snapshot, label: str, namespace: str) -> Work:
    name = label.partition("/")[2]
    for kind, job in jobs_named(snapshot, name, namespace):
        if ownership.label(kind, name) == label:
            return works.of_workload(snapshot, kind, job)
    for member in (snapshot.get(PODGROUP, name, namespace), snapshot.get(POD, name, namespace)):
        if member and (work := works.of(snapshot, member)).label == label:
            return work
    return Work(label, namespace, None)


def jobs_named(snapshot: Snapshot, name: str, namespace: str) -> Iterator[tuple[AnyKind, Object]]:
    for entry in workloads.TABLE:
        if entry.kind in snapshot.objects and (job := snapshot.get(entry.kind, name, namespace)):
            yield entry.kind, job


def is_gone(work: Work) -> bool:
    return not (work.owner or work.pods or work.groups)


def is_of_namesake(work: Work, subject: Subject, time: float) -> bool | None:
    """Whether `subject` belonged to an older job with the name of `work`. None if it all happened in one second."""
    job = work.owner.found if work.owner else None
    if job and work.owner and (subject.kind, subject.name) == (work.owner.kind.name, job.name) and subject.uid:
        return bool(job.uid) and subject.uid != job.uid
    if work.job and work.job.uid and subject.kind == PODGROUP.name and _GROUP_OF_JOB.fullmatch(subject.name):
        return subject.name not in work.job.group_names
    members: list[Object] = [*work.groups.values(), *work.pods]
    if member := next((each for each in members if subject.uid and each.uid == subject.uid), None):
        owner = member.controller
        if not (owner and job and work.owner and (owner.kind, owner.name) == (work.owner.kind.name, job.name)):
            return False
        return bool(owner.uid and job.uid) and owner.uid != job.uid
    born = job.created if job else members[0].created if members and not work.owner else None
    return None if time == born else time < (born or 0)


def like(work: Work, name: str) -> Pod | None:
    """A pod that was made from the same template as the pod of that name."""
    stem = _stem(name)
    alike = (pod for pod in work.pods if pod.name == name or (stem and _stem(pod.name) == stem))
    return max(alike, key=lambda pod: pod.name == name, default=None)


def _of_group(snapshot: Snapshot, name: str, namespace: str) -> Work:
    if group := snapshot.get(PODGROUP, name, namespace):
        return works.of(snapshot, group)
    if found := _GROUP_OF_JOB.fullmatch(name):
        return named(snapshot, ownership.label(JOB, found[1]), namespace)
    if len(jobs := list(jobs_named(snapshot, name, namespace))) == 1:  # most operators give it the job's own name
        return works.of_workload(snapshot, *jobs[0])
    return Work(ownership.label(PODGROUP, name), namespace, None)


def _of_pod(snapshot: Snapshot, name: str, namespace: str) -> Work:
    if pod := snapshot.get(POD, name, namespace):
        return works.of(snapshot, pod)
    words = name.split("-")
    for cut in range(len(words) - 1, 0, -1):
        start, ending = "-".join(words[:cut]), "-".join(words[cut:])
        for kind, job in jobs_named(snapshot, start, namespace):
            if re.fullmatch(_ending(kind, job), ending):
                return _above(snapshot, kind, job)
        if (namespace, start) in snapshot.derived(_deleted_jobs) and re.fullmatch(r"[^-]+-\d+", ending):
            return named(snapshot, ownership.label(JOB, start), namespace)
    if sibling := snapshot.derived(_by_stem).get((namespace, _stem(name))):
        return works.of(snapshot, sibling)
    return Work(ownership.label(POD, name), namespace, None)


def _ending(kind: AnyKind, job: Object) -> str:
    if isinstance(job, Job):
        return "|".join(rf"{re.escape(task.name)}-\d+" for task in job.spec.tasks)
    return _ENDINGS.get(kind.name, _ROLES)


def _above(snapshot: Snapshot, kind: AnyKind, controller: Object) -> Work:
    """The job of a pod that `controller` would own: a ReplicaSet's is its Deployment."""
    reference = OwnerReference(kind.api_version, kind.name, controller.name, controller.uid, True)
    link = ownership.owner_of(snapshot, Pod(Meta(namespace=controller.namespace, owner_references=[reference])))
    if link and link.found:
        return works.of_workload(snapshot, link.kind, link.found)
    return works.of_workload(snapshot, kind, controller)


def _stem(name: str) -> str:
    """Without the index or the random end. Empty for a name that has neither."""
    stem, _, end = name.rpartition("-")
    return f"{stem}-#" if end.isdigit() else f"{stem}-*" if re.fullmatch(_RANDOM, end) else ""


def _by_stem(snapshot: Snapshot) -> Mapping[tuple[str, str], Pod]:
    """Of stems that only one job has."""
    found, shared = dict[tuple[str, str], Pod](), set[tuple[str, str]]()
    for pod in snapshot.all(POD):
        if (pod.controller or pod.group) and (stem := _stem(pod.name)):
            first = found.setdefault((pod.namespace, stem), pod)
            if (first.controller or first.group) != (pod.controller or pod.group):
                shared.add((pod.namespace, stem))
    return {key: pod for key, pod in found.items() if key not in shared}


def _deleted_jobs(snapshot: Snapshot) -> set[tuple[str, str]]:
    """Volcano Jobs that live on in the Events of their podgroups."""
    groups = {
        (e.namespace, e.involved_object.name) for e in snapshot.all(EVENT) if e.involved_object.kind == "PodGroup"
    }
    jobs = ((namespace, found[1]) for namespace, name in groups if (found := _GROUP_OF_JOB.fullmatch(name)))
    return {(namespace, name) for namespace, name in jobs if not snapshot.get(JOB, name, namespace)}

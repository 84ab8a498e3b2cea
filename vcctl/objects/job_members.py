"""Which pods and podgroups belong to a job of any kind.

Owner references decide. Where the chain of owners breaks at an object that may not be read, the labels and names
that the operators give are followed instead.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from vcctl.objects import ownership
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.meta import AnyKind, Kind, Object, T
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import PODGROUP, PodGroup

_KUBEFLOW, _JOB_SET = "training.kubeflow.org/job-name", "jobset.sigs.k8s.io/jobset-name"
_RAY_JOB, _LEADER_WORKER_SET = "ray.io/originated-from-cr-name", "leaderworkerset.sigs.k8s.io/name"
_SPARK = "sparkoperator.k8s.io/app-name"
LABELS: Mapping[str, tuple[str, ...]] = {
    **dict.fromkeys(("pytorchjob", "tfjob", "mpijob", "xgboostjob", "paddlejob", "jaxjob"), (_KUBEFLOW,)),
    **dict.fromkeys(("trainjob", "jobset"), (_JOB_SET,)),
    **dict.fromkeys(("sparkapplication", "pod"), ("spark-role",)),
    "job.batch": ("job-name",),
    "rayjob": ("ray.io/cluster", "job-name"),
    "raycluster": ("ray.io/cluster",),
    "leaderworkerset": (_LEADER_WORKER_SET,),
    "modelserving": ("modelserving.volcano.sh/name",),
    "elasticjob": ("elasticjob.dlrover/name",),
}
"""By a kind's noun, the labels of which each of its pods has one."""
_NAMED_BY = {
    "jobset": _JOB_SET,
    "trainjob": _JOB_SET,
    "mpijob": _KUBEFLOW,
    "rayjob": _RAY_JOB,
    "leaderworkerset": _LEADER_WORKER_SET,
}
_SUFFIXES = {"RayCluster": ("rayjob", r"(-raycluster)?-[a-z0-9]{5}$"), "ReplicaSet": ("deployment", r"-[a-z0-9]+$")}
"""By the kind of a part: its job's noun, and what the part's name adds to the job's."""


class Claim(NamedTuple):
    label: str
    """As `pytorchjob/bert`."""
    uid: str = ""
    """Empty where a label or a name is all that says so."""


def noun(kind: AnyKind) -> str:
    return ownership.label(kind, "").removesuffix("/")


def claims(snapshot: Snapshot, subject: Object) -> Iterator[Claim]:
    """Everything that a pod or podgroup is a part of, the nearest first. A Spark driver is part of its own job."""
    if subject.labels.get("spark-role") == "driver":
        yield Claim(ownership.label(POD, subject.name), subject.uid)
    links = list(ownership.chain(snapshot, subject))
    yield from (Claim(ownership.label(link.kind, link.reference.name), link.reference.uid) for link in links)
    top = links[-1] if links else None
    if (not top or top.kind == POD) and (name := subject.labels.get(_SPARK)):
        yield Claim(f"sparkapplication/{name}")  # without the operator's webhook, a driver has no owner
    if top and not top.found and top.kind.name in ("Job", "JobSet", "StatefulSet", *_SUFFIXES):
        if snapshot.sees(top.kind, subject.namespace):
            return
        yield from (Claim(f"{job}/{subject.labels[key]}") for job, key in _NAMED_BY.items() if key in subject.labels)
        if suffix := _SUFFIXES.get(top.kind.name):
            yield Claim(f"{suffix[0]}/{re.sub(suffix[1], '', top.reference.name)}")


def pods(snapshot: Snapshot, kind: AnyKind, job: Object) -> list[Pod]:
    """Not those that an earlier job of this name left behind."""
    return _claimed(snapshot, POD, kind, job)


def podgroups(snapshot: Snapshot, kind: AnyKind, job: Object) -> list[PodGroup]:
    """Those that it owns, and those that its pods name."""
    named = (snapshot.get(PODGROUP, pod.group, job.namespace) for pod in pods(snapshot, kind, job))
    return list({group.name: group for group in (*_claimed(snapshot, PODGROUP, kind, job), *named) if group}.values())


def _claimed(snapshot: Snapshot, member: Kind[T], kind: AnyKind, job: Object) -> list[T]:
    found = snapshot.derived(_index).get((member, job.namespace, ownership.label(kind, job.name)), ())
    own = {each.name: each for uid, each in found if not (uid and job.uid) or uid == job.uid}
    return [each for each in own.values() if isinstance(each, member.struct)]


def _index(snapshot: Snapshot) -> Mapping[tuple[AnyKind, str, str], list[tuple[str, Object]]]:
    index = defaultdict[tuple[AnyKind, str, str], list[tuple[str, Object]]](list)
    members: tuple[AnyKind, ...] = (POD, PODGROUP)
    for kind in members:
        for each in snapshot.all(kind):
            for claim in claims(snapshot, each):
                index[kind, each.namespace, claim.label].append((claim.uid, each))
    return index

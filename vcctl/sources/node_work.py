"""Reading some nodes and the jobs that run on them, and no more of the cluster than that."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from vcctl.errors import VcctlError
from vcctl.objects import keys
from vcctl.objects.integrations import gpu_marks
from vcctl.objects.kubernetes.core import BUDGET
from vcctl.objects.kubernetes.nodes import NODE, Node
from vcctl.objects.kubernetes.owners import AUTOSCALER
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.sources import reading
from vcctl.sources.cluster import lookup
from vcctl.sources.source import Source, live
from vcctl.sources.threads import side_by_side

_FEW = 32
"""For more nodes, or more jobs in a namespace, one long list is quicker than a request for each."""
_NAMESPACES_AT_ONCE = 8


def nodes(source: Source, names: Sequence[str], labels: str = "") -> list[Node]:
    """Those with the labels, or else those named. A name that no node has is an error."""
    if labels:
        read = source.read(Want(NODE, labels=labels, required=True))
        if gap := read.gaps.get(NODE):
            raise VcctlError(gap.message)
        return list(read.all(NODE))
    wants = [Want(NODE, name=name, required=True) for name in names]
    read = source.read(*(wants if len(names) <= _FEW else [Want(NODE, required=True)]))
    return [lookup.among(read, NODE, name) or lookup.require(source, NODE, name) for name in names]


def pods(source: Source, names: Sequence[str]) -> list[Pod]:
    """Those that use resources on these nodes."""
    fields = [f"spec.nodeName={name}" for name in names] if len(names) <= _FEW and live(source) else [""]
    read, wanted = source.read(*(Want(POD, fields=each, required=True) for each in fields)), set(names)
    if gap := read.gaps.get(POD):
        raise VcctlError(f"not all pods of {source.origin} could be read", hint=gap.message)
    return [pod for pod in read.all(POD) if pod.holds_room and pod.node in wanted]


def with_jobs(source: Source, hosts: Sequence[Node], present: Sequence[Pod], going: Sequence[Pod]) -> Snapshot:
    """The nodes and their pods. For those `going`, also their jobs' other pods, podgroups, owners and budgets."""
    by_namespace = defaultdict[str, list[Pod]](list)
    for pod in going:
        by_namespace[pod.namespace].append(pod)
    calls = [partial(_jobs, source, namespace, own) for namespace, own in by_namespace.items()]
    snapshot = source.read()
    snapshot = snapshot.merged(Snapshot({NODE: hosts, POD: present}, now=snapshot.now))
    for part in side_by_side(calls, _NAMESPACES_AT_ONCE if live(source) else 1):
        snapshot = snapshot.merged(part)
    if any(gpu_marks.is_read(key) for pod in going for key in pod.annotations):  # a share is a part of its node's card
        snapshot = snapshot.merged(source.read(Want(NODE)))
    return reading.with_devices(source, snapshot, source.namespace)


def _jobs(source: Source, namespace: str, going: Sequence[Pod]) -> Snapshot:
    """A Volcano Job's pods are found by their label. No selector finds the other members of any other gang."""
    names = {_job_name(pod) for pod in going}
    if "" in names or len(names) > _FEW or not live(source):
        wants = [Want(kind, namespace) for kind in (POD, PODGROUP, JOB, AUTOSCALER)]
    else:
        wants = [
            Want(POD, namespace, labels=f"{keys.JOB} in ({','.join(sorted(names))})"),
            *(Want(JOB, namespace, fields=f"metadata.name={name}") for name in sorted(names)),
            *(Want(PODGROUP, namespace, fields=f"metadata.name={name}") for name in sorted({p.group for p in going})),
        ]
    return reading.with_owners(source, source.read(*wants, Want(BUDGET, namespace)), namespace, everywhere=False)


def _job_name(pod: Pod) -> str:
    """Empty unless Volcano's job controller made the pod."""
    owner = pod.controller
    is_ours = owner and (owner.api_version, owner.kind) == (JOB.api_version, JOB.name) and pod.group
    return owner.name if owner and is_ours and pod.labels.get(keys.JOB) == owner.name else ""

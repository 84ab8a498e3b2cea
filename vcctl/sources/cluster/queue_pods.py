"""Reading the pods that may be in a queue, without reading all the others."""

import re
from collections import defaultdict

from msgspec.structs import replace

from vcctl.objects import keys
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.sources.cluster import tables
from vcctl.sources.source import Source, live

LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_UID = re.compile(r"-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
_NAMES_AT_ONCE = 200


def read(source: Source, want: Want, queue: str) -> Snapshot:
    """The queue of each podgroup, and the wanted pods, perhaps less those of Jobs in other queues than `queue`.

    A Job's pods carry its queue in a label, which the server can select by. The scheduler goes by the podgroup, though,
    so where one was moved to this queue, its Job's pods are asked for by name.
    """

    def labelled(selector: str, namespace: str | None = want.namespace) -> Want:
        return replace(want, namespace=namespace, labels=",".join(filter(None, (selector, want.labels))))

    groups = Want(PODGROUP, want.namespace, fallback=want.fallback)
    if not (live(source) and LABEL_VALUE.fullmatch(queue)):
        return tables.read_with_queues(source, groups, want)
    snapshot = tables.read_with_queues(
        source, groups, labelled(f"{keys.JOB},{keys.QUEUE}={queue}"), labelled(f"!{keys.JOB}")
    )
    moved = [
        labelled(f"{keys.JOB} in ({','.join(jobs[at : at + _NAMES_AT_ONCE])}),{keys.QUEUE}!={queue}", namespace)
        for namespace, jobs in _jobs_with_no_pod(snapshot, queue).items()
        for at in range(0, len(jobs), _NAMES_AT_ONCE)
    ]
    snapshot = snapshot.merged(source.read(*moved))
    pods = sorted(snapshot.all(POD), key=lambda pod: f"{pod.metadata.namespace}/{pod.metadata.name}")
    return Snapshot({**snapshot.objects, POD: pods}, now=snapshot.now, origin=snapshot.origin, gaps=snapshot.gaps)


def _jobs_with_no_pod(snapshot: Snapshot, queue: str) -> dict[str, list[str]]:
    """By namespace. The controller names a podgroup after its Job, since v1.5 with the Job's UID."""
    seen, jobs = {(pod.namespace, pod.group) for pod in snapshot.all(POD)}, defaultdict[str, list[str]](list)
    for group in snapshot.all(PODGROUP):
        if group.spec.queue in (queue, "") and group.key not in seen:
            jobs[group.namespace] += filter(LABEL_VALUE.fullmatch, sorted({group.name, _UID.sub("", group.name)}))
    return jobs

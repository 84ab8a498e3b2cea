"""Reading everything that the scheduler model, diagnosis and eviction plans look at."""

from collections.abc import Iterable, Sequence

from vcctl.objects import kinds, ownership, podless, workloads
from vcctl.objects.integrations import device_settings
from vcctl.objects.integrations.kueue import WORKLOAD
from vcctl.objects.kubernetes import leases
from vcctl.objects.kubernetes.core import (
    BUDGET,
    CONFIG_MAP,
    EVENT,
    LIMIT_RANGE,
    NAMESPACE,
    PRIORITY_CLASS,
    QUOTA,
    RUNTIME_CLASS,
)
from vcctl.objects.kubernetes.deployments import DEPLOYMENT, USUAL_SCHEDULER_CONF
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.owners import AUTOSCALER, Owner
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.kubernetes.storage import CLAIM, CSI_NODE, STORAGE_CLASS, VOLUME
from vcctl.objects.meta import AnyKind
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.numa import NUMATOPOLOGY
from vcctl.objects.volcano.scheduling import HYPERNODE, PODGROUP, QUEUE
from vcctl.sources.source import Source, live

_OPTIONAL: tuple[AnyKind, ...] = (
    *(POD, JOB, NODE, QUEUE, DEPLOYMENT, PRIORITY_CLASS, BUDGET, QUOTA, HYPERNODE, NAMESPACE, WORKLOAD),
    *(CLAIM, VOLUME, STORAGE_CLASS, CSI_NODE, AUTOSCALER),
)
_LONG_WAIT = 60
_FEW_NAMESPACES = 4
"""For more than this, one list of all namespaces is quicker than a list of each."""
_OF_OWNERS = ",".join(
    ["type=Warning", *(f"involvedObject.apiVersion!={kind.api_version}" for kind in (POD, PODGROUP, JOB))]
)


def wants(namespace: str) -> list[Want]:
    """The first round of reading the cluster. A tenant who may not list a kind everywhere gets it for `namespace`."""
    return [
        *(Want(kind, fallback=namespace) for kind in _OPTIONAL),
        Want(PODGROUP, fallback=namespace, required=True),
    ]


def read_cluster(source: Source, namespace: str | None = None, *, also: Iterable[Want] = ()) -> Snapshot:
    """`also` is read in the same round, where it names further kinds."""
    namespace = namespace or source.namespace
    first = {want.kind: want for want in (*also, *wants(namespace))}
    return completed(source, source.read(*first.values()), namespace)


def read_without_work(source: Source, namespaces: Sequence[str], *, volumes: bool, also: Iterable[Want]) -> Snapshot:
    """What new work in these namespaces would meet on the cluster if it were empty. It seems to have no jobs."""
    own: tuple[AnyKind, ...] = (QUOTA, CLAIM) if volumes else (QUOTA,)
    shared: tuple[AnyKind, ...] = (NODE, QUEUE, DEPLOYMENT, PRIORITY_CLASS, HYPERNODE)
    shared += (VOLUME, STORAGE_CLASS, CSI_NODE) if volumes else ()
    snapshot = source.read(
        *also,
        *(Want(kind, fallback=namespaces[0]) for kind in shared),
        *(Want(kind, space) for kind in own for space in namespaces),
        *(Want(NAMESPACE, fields=f"metadata.name={space}") for space in namespaces),
    )
    snapshot = snapshot.merged(source.read(*_settings(snapshot)))
    return snapshot.merged(Snapshot({POD: [], PODGROUP: [], JOB: []}, now=snapshot.now))


def completed(source: Source, snapshot: Snapshot, namespace: str) -> Snapshot:
    """With what only the first round's objects can point to: settings, owners and the job controller's events."""
    further = [
        *_settings(snapshot),
        *_job_events(snapshot),
        *_pod_rules(snapshot, namespace),
        *_owners(snapshot, namespace),
    ]
    snapshot = snapshot.merged(source.read(*further))
    snapshot = with_owners(source, with_devices(source, _with_leases(source, snapshot), namespace), namespace)
    return with_owner_events(source, snapshot, namespace)


def job_wants(source: Source, namespace: str) -> list[Want]:
    """Every kind of job that is installed, for the jobs that no pod or podgroup leads to."""
    listed = [entry.kind for entry in workloads.TABLE if entry.is_listed]
    if live(source):
        from vcctl.sources.cluster import jobs  # a reader of files does without the HTTP stack

        listed = jobs.served(source, listed)
    return [Want(kind, fallback=namespace) for kind in listed]


def with_jobs(source: Source, snapshot: Snapshot, namespace: str) -> Snapshot:
    """With the kinds of job that were not asked for yet."""
    asked = snapshot.objects.keys() | snapshot.gaps.keys()
    unread = [want for want in job_wants(source, namespace) if want.kind not in asked]
    return with_owner_events(source, snapshot.merged(source.read(*unread)), namespace)


def with_owner_events(source: Source, snapshot: Snapshot, namespace: str) -> Snapshot:
    """Only an event says why a controller could not create a job's pods. With no such job, nothing is read."""
    spaces = sorted({job.owner.namespace for job in podless.not_running(snapshot) if job.lacks_pods})
    if len(spaces) > _FEW_NAMESPACES:
        return snapshot.merged(source.read(Want(EVENT, fields=_OF_OWNERS, fallback=namespace)))
    further = [Want(EVENT, space, fields=_OF_OWNERS) for space in spaces]
    return snapshot.merged(source.read(*further)) if further else snapshot


def with_devices(source: Source, snapshot: Snapshot, namespace: str) -> Snapshot:
    """With the settings and claims of whichever GPU sharing stacks the cluster uses, and its NUMA nodes."""
    further = [*device_settings.wants(snapshot, namespace)]
    if any("numa-aware" in text for each in snapshot.all(CONFIG_MAP) for text in each.data.values()):
        further.append(Want(NUMATOPOLOGY))
    return snapshot.merged(source.read(*further)) if further else snapshot


def with_owners(source: Source, snapshot: Snapshot, namespace: str, *, everywhere: bool = True) -> Snapshot:
    """With the owners of its pods and podgroups, of whatever kind, and theirs in turn."""
    while further := _owners(snapshot, namespace, everywhere):
        snapshot = snapshot.merged(source.read(*further))
    return snapshot


def _owners(snapshot: Snapshot, namespace: str, everywhere: bool = True) -> list[Want]:
    named = {
        (reference.api_version, reference.kind)
        for kind, items in snapshot.objects.items()
        if kind in (POD, PODGROUP) or (issubclass(kind.struct, Owner) and kind != DEPLOYMENT)
        for item in items
        for reference in item.metadata.owner_references
    }
    unread = {kinds.named(*each) for each in sorted(named)} - snapshot.objects.keys() - snapshot.gaps.keys()
    return [Want(kind, None if everywhere else namespace, fallback=namespace) for kind in sorted(unread, key=repr)]


def _settings(snapshot: Snapshot) -> Iterable[Want]:
    found = {(d.namespace, conf[0]) for d in snapshot.all(DEPLOYMENT) if (conf := d.scheduler_conf)}
    return (Want(CONFIG_MAP, namespace, name=name) for namespace, name in sorted(found or {USUAL_SCHEDULER_CONF[:2]}))


def _pod_rules(snapshot: Snapshot, namespace: str) -> list[Want]:
    """What the API server adds to new pods, or refuses them for. It matters for a job that waits, and for its fixes."""
    waiting = [g for g in snapshot.all(PODGROUP) if g.status.phase in ("", "Pending", "Inqueue") and g.controller]
    jobs = [job for job in snapshot.all(JOB) if job.phase in ("", "Pending")]
    of_operators = any(g.controller and g.controller.api_version != JOB.api_version for g in waiting)
    has_class = of_operators or any(task.template.spec.runtime_class_name for job in jobs for task in job.spec.tasks)
    needed: list[AnyKind] = [*[LIMIT_RANGE] * bool(waiting or jobs), *[RUNTIME_CLASS] * has_class]
    return [Want(kind, fallback=namespace) for kind in needed if kind not in snapshot.objects.keys() | snapshot.gaps]


def _with_leases(source: Source, snapshot: Snapshot) -> Snapshot:
    """The scheduler's Lease is further evidence once a gang has waited. No answer needs it, so it leaves no gap."""
    waiting = (group for group in snapshot.all(PODGROUP) if group.status.phase not in ("Running", "Completed"))
    if all(snapshot.now - (group.created or 0) < _LONG_WAIT for group in waiting):
        return snapshot
    held = sorted(set(filter(None, map(leases.of_scheduler, snapshot.all(DEPLOYMENT)))))
    found = source.read(*(Want(leases.LEASE, namespace, name=name) for name, namespace in held)) if held else None
    return snapshot.merged(found) if found and not found.gaps else snapshot


def _job_events(snapshot: Snapshot) -> Iterable[Want]:
    """Only an event says why the controller could not set a job up or create its pods."""
    troubled = set()
    for job in snapshot.all(JOB):
        if job.phase in ("", "Pending", "Terminated"):
            group = ownership.group_of(snapshot, job)
            admitted = group and group.status.phase not in ("", "Pending")
            if not group or (admitted and len(ownership.members(snapshot, group)) < job.replicas):
                troubled.add(job.namespace)
    return (Want(EVENT, space, fields="involvedObject.kind=Job,type=Warning") for space in sorted(troubled))

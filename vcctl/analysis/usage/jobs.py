"""What each job holds and waits for now, by GPU model."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec
from msgspec import Struct

from vcctl.analysis.diagnosis.findings import Finding
from vcctl.analysis.eviction import work as works
from vcctl.analysis.eviction.work import Work
from vcctl.analysis.gpu import accounting, stacks
from vcctl.analysis.gpu import use as gpu_use
from vcctl.analysis.holds import status as hold_status
from vcctl.objects import accelerators, ownership, resources
from vcctl.objects.kubernetes.nodes import NODE, Node
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.meta import Meta, Object
from vcctl.objects.quantity import UNIT
from vcctl.objects.snapshot import Snapshot
from vcctl.scheduler.api import filters

ANY, NO_MODEL, UNKNOWN = "any", "no match", "unknown"
"""In place of a model: a pod that would take any, one that fits none, and one whose node was not read."""
_NOT_WAITING = (hold_status.CODE, "job-not-active")


class Identity(Struct, frozen=True, order=True):
    namespace: str
    workload: str
    queue: str
    labels: tuple[str, ...] = ()
    """The values of the labels that were asked for."""


class Use(Struct, kw_only=True):
    """Of one job on one model."""

    gpus: float = 0
    gpu_hours: float = 0
    idle_gpus: float | None = None
    """None if no exporter measures any of them."""
    waiting_gpus: float = 0
    has_more: bool = False
    """Whether it also holds shares whose size is not known."""


class Wait(Struct):
    job: Identity
    cause: str
    since: float


def uses(
    snapshot: Snapshot, findings: Iterable[Finding], keys: Sequence[str] = (), namespace: str | None = None
) -> dict[tuple[Identity, str], Use]:
    """By job and model. `keys` are the labels to keep."""
    found, models, idle = defaultdict[tuple[Identity, str], Use](Use), _Models(snapshot), _idle(snapshot)
    pods = (pod for pod in snapshot.all(POD) if pod.holds_room and namespace in (None, pod.namespace))
    for work, holders in works.by_work(snapshot, (pod for pod in pods if works.gpus(snapshot, pod))).items():
        job = identity(snapshot, work, keys)
        for pod in holders:
            use, gpus = found[job, models.of_node(pod)], works.gpus(snapshot, pod) / UNIT
            if not snapshot.get(NODE, pod.node) and accelerators.is_share(pod.requests):
                use.has_more = True
                continue
            use.gpus += gpus
            use.gpu_hours += gpus * works.hours_run(pod, snapshot.now)
            if pod.key in idle:
                use.idle_gpus = (use.idle_gpus or 0) + min(idle[pod.key], gpus)
    for finding in filter(_waits, findings):
        if gpus := resources.gpus(finding.needs) / UNIT:
            found[_of_finding(snapshot, finding, keys), models.wanted(finding)].waiting_gpus += gpus
    return found


def waits(snapshot: Snapshot, findings: Iterable[Finding], keys: Sequence[str] = ()) -> Iterable[Wait]:
    """Each job's longest. A gang that runs with its minimum does not count, though it would take more."""
    found = dict[Identity, Wait]()
    for finding in filter(_waits, findings):
        if finding.since is not None and not (finding.group and finding.group.status.phase == "Running"):
            job, cause = _of_finding(snapshot, finding, keys), finding.main_cause
            if job not in found or finding.since < found[job].since:
                found[job] = Wait(job, cause.code if cause else finding.verdict, finding.since)
    return found.values()


def identity(snapshot: Snapshot, work: Work, keys: Sequence[str]) -> Identity:
    queue = work.queue or next((accounting.queue_of(snapshot, pod) for pod in work.pods), None)
    bearers = [work.owner.found if work.owner else None, *work.pods[:1], *work.groups.values()]
    return Identity(work.namespace, work.label, queue or "", _values(keys, bearers))


def _of_finding(snapshot: Snapshot, finding: Finding, keys: Sequence[str]) -> Identity:
    subject = finding.group or next(iter(finding.pods), None)
    link = ownership.owner_of(snapshot, subject) if subject and keys else None
    bearers = [finding.job, link.found if link else None, *finding.pods[:1], finding.group]
    return Identity(finding.namespace, finding.target, finding.queue or "", _values(keys, bearers))


def _values(keys: Sequence[str], bearers: Sequence[Object | None]) -> tuple[str, ...]:
    return tuple(next((each.labels[key] for each in bearers if each and key in each.labels), "") for key in keys)


def _waits(finding: Finding) -> bool:
    """A job that is held or suspended is not waiting for resources, and neither is one whose pods have their nodes."""
    is_placed = bool(finding.pods) and all(pod.node for pod in finding.pods)
    return not is_placed and not any(cause.code in _NOT_WAITING for cause in finding.causes)


def _idle(snapshot: Snapshot) -> Mapping[tuple[str, str], float]:
    """For each pod that an exporter measures."""
    found = defaultdict[tuple[str, str], float](float)
    for holder in snapshot.derived(gpu_use.holders) if snapshot.derived(stacks.readings) else ():
        if holder.is_measured:
            idle = gpu_use.idle(holder)
            found[holder.pod.key] += (idle.gpus or 0) if idle else 0
    return found


class _Models:
    def __init__(self, snapshot: Snapshot) -> None:
        self._accounts = {each.node.name: each for each in snapshot.derived(accounting.accounts)}
        self._wanted = dict[bytes, str]()

    def of_node(self, pod: Pod) -> str:
        account = self._accounts.get(pod.node)
        return account.model if account else _selected(pod)

    def wanted(self, finding: Finding) -> str:
        """The models of the nodes that offer its accelerators and that its selector and affinity allow."""
        pod = next((each for each in finding.pods if resources.gpus(each.requests)), None)
        if not pod or not self._accounts:
            return _selected(pod) if pod else UNKNOWN
        asked, required = accelerators.advertised(pod.requests), filters.node_affinity(pod.spec)
        key = msgspec.json.encode([asked, pod.spec.node_selector, required])
        if key not in self._wanted:
            offering = [a for a in self._accounts.values() if all(r in a.node.capacity for r in asked)]
            allowed = {
                each.model
                for each in offering
                if pod.spec.node_selector.items() <= each.node.labels.items()
                and (not required or required.matches(each.node.name, each.node.labels))
            }
            is_any = len(allowed) > 1 and allowed == {each.model for each in offering}
            self._wanted[key] = ANY if is_any else " or ".join(sorted(allowed)) or NO_MODEL
        return self._wanted[key]


def _selected(pod: Pod) -> str:
    return accounting.short(stacks.model_of(Node(Meta(labels=pod.spec.node_selector)))) or UNKNOWN


def labelled(job: Identity, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Its labels in the series, where `names` are those of the labels that it keeps."""
    yield from (("namespace", job.namespace), ("workload", job.workload), ("queue", job.queue))
    yield from zip(names, job.labels, strict=True)

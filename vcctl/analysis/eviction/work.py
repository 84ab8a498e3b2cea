"""Work: the pods and podgroups that people know by one name, such as `job/train` or `deployment/api`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from msgspec import Struct

from vcctl.analysis.gpu import use as gpu_use
from vcctl.objects import clock, keys, ownership, resources, workloads
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.meta import AnyKind, Object, OwnerReference
from vcctl.objects.ownership import Link
from vcctl.objects.quantity import CPU, UNIT
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB, Job
from vcctl.objects.volcano.scheduling import PODGROUP, PodGroup
from vcctl.objects.workloads.base import WorkloadKind

_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)")


class Work(Struct, eq=False, dict=True):
    label: str
    namespace: str
    owner: Link | None
    """What `label` names, unless that is a podgroup or a pod of nobody's."""
    pods: list[Pod] = []
    """Finished and terminating ones included."""
    groups: dict[str, PodGroup] = {}

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.label

    @property
    def job(self) -> Job | None:
        return self.owner.found if self.owner and isinstance(self.owner.found, Job) else None

    @cached_property
    def entry(self) -> WorkloadKind | None:
        """What the table of workloads knows of its kind."""
        return workloads.of(self.owner.kind) if self.owner else None

    @property
    def queue(self) -> str:
        """Empty for work that Volcano does not schedule."""
        return next((group.spec.queue for group in self.groups.values()), self.job.spec.queue if self.job else "")

    @cached_property
    def placed(self) -> list[Pod]:
        return [pod for pod in self.pods if is_placed(pod)]

    @cached_property
    def _successes(self) -> Counter[str]:
        return Counter(pod.role for pod in self.pods if pod.status.phase == "Succeeded")

    def succeeded(self, role: str) -> int:
        return self._successes[role]

    def leads(self, pod: Pod) -> bool:
        """Whether the rest cannot run without this pod: a master, chief, launcher, head or driver."""
        entry = workloads.of_pod(pod, self.owner.kind if self.owner else None)
        return (entry or WorkloadKind()).leads(pod)

    def checkpoint(self, now: float) -> float | None:
        """When it last saved its progress. A time that is unreadable, lacks a zone or lies ahead counts as none."""
        bearer = self.owner.found if self.owner else next(iter(self.groups.values() or self.pods), None)
        text = bearer.annotations.get(keys.LAST_CHECKPOINT, "").strip().upper() if bearer else ""
        moment = clock.moment(text) if _RFC_3339.fullmatch(text) else None
        return moment if moment and moment <= now else None


def is_placed(pod: Pod) -> bool:
    """Whether it holds room and is not on its way out."""
    return pod.holds_room and not pod.is_terminating


def of(snapshot: Snapshot, subject: Pod | PodGroup | Job) -> Work:
    works = snapshot.derived(_Index).of_namespace(subject.namespace)
    if isinstance(subject, PodGroup) and (members := ownership.members(snapshot, subject)):
        subject = members[0]
    if isinstance(subject, Job):
        label = ownership.label(JOB, subject.name)
        return works.get(label) or Work(label, subject.namespace, _link_to(JOB, subject))
    return works[ownership.label_of(snapshot, subject)]


def of_workload(snapshot: Snapshot, kind: AnyKind, job: Object) -> Work:
    """Also of one that has neither pods nor a podgroup."""
    label = ownership.label(kind, job.name)
    found = snapshot.derived(_Index).of_namespace(job.namespace).get(label)
    if found and (not found.owner or found.owner.reference.uid in ("", job.uid)):
        return found
    return Work(label, job.namespace, _link_to(kind, job))


def by_work(snapshot: Snapshot, pods: Iterable[Pod]) -> dict[Work, list[Pod]]:
    index, grouped = snapshot.derived(_Index), defaultdict[Work, list[Pod]](list)
    for pod in pods:
        index.of_namespace(pod.namespace)
        grouped[index.of_pod[pod.key]].append(pod)
    return grouped


def _link_to(kind: AnyKind, job: Object) -> Link:
    return Link(kind, OwnerReference(kind.api_version, kind.name, job.name, job.uid, True), job)


class _Index:
    """Worked out one namespace at a time, as most commands look at few."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.of_pod: dict[tuple[str, str], Work] = {}
        self._snapshot = snapshot
        self._works: dict[str, dict[str, Work]] = {}
        self._subjects = defaultdict[str, list[Pod | PodGroup]](list)
        subjects: list[Pod | PodGroup] = [*snapshot.all(POD), *snapshot.all(PODGROUP)]
        for subject in subjects:
            self._subjects[subject.metadata.namespace].append(subject)

    def of_namespace(self, namespace: str) -> Mapping[str, Work]:
        if namespace not in self._works:
            self._works[namespace] = self._gather(namespace, self._subjects[namespace])
        return self._works[namespace]

    def _gather(self, namespace: str, subjects: Sequence[Pod | PodGroup]) -> dict[str, Work]:
        snapshot, works, siblings = self._snapshot, dict[str, Work](), dict[object, Work]()

        def named(subject: Pod | PodGroup) -> Work:
            label = ownership.label_of(snapshot, subject)
            if label not in works:
                works[label] = Work(label, namespace, None)
            works[label].owner = works[label].owner or ownership.owner_of(snapshot, subject)
            return works[label]

        for subject in subjects:
            if isinstance(subject, PodGroup):
                if not ownership.members(snapshot, subject):
                    named(subject).groups[subject.name] = subject
                continue
            group = snapshot.get(PODGROUP, subject.group, namespace)
            owners = [(each.kind, each.name, each.uid) for each in subject.metadata.owner_references]
            family = (subject.group, *owners) if owners or group else subject.name
            if family not in siblings:
                siblings[family] = named(subject)
                if group:
                    siblings[family].groups[group.name] = group
            siblings[family].pods.append(subject)
            self.of_pod[subject.key] = siblings[family]
        return works


def hours_run(pod: Pod, now: float, checkpoint: float | None = None) -> float:
    """How much running an eviction throws away. A pod that has not started, or has finished, loses none."""
    if not pod.holds_room or pod.status.phase == "Pending":
        return 0.0
    return max(now - max(pod.started or pod.created or now, checkpoint or 0.0), 0.0) / 3600


def gpus(snapshot: Snapshot, pod: Pod) -> int:
    """Thousandths of physical cards. For a shared card or a claim, the request does not tell."""
    cards = snapshot.derived(gpu_use.physical).get(pod.key)
    return round(cards * UNIT) if cards else resources.gpus(pod.requests)


def loss(snapshot: Snapshot, pods: Iterable[Pod], checkpoint: float | None = None) -> tuple[float, float]:
    """GPU-hours, and the core-hours of the pods that have no GPU."""
    gpu_hours = core_hours = 0.0
    for pod in pods:
        if held := gpus(snapshot, pod):
            gpu_hours += held * hours_run(pod, snapshot.now, checkpoint)
        else:
            core_hours += pod.requests.get(CPU, 0) * hours_run(pod, snapshot.now, checkpoint)
    return gpu_hours / UNIT, core_hours / UNIT

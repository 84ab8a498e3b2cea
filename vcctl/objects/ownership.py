"""Who owns what: the links between pods, podgroups, Jobs and other owners, and the names that users call them by."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from vcctl.errors import NotFound, UsageError
from vcctl.objects import kinds, workloads
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.meta import AnyKind, Object, OwnerReference
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB, Job
from vcctl.objects.volcano.scheduling import PODGROUP, PodGroup
from vcctl.objects.workloads.base import WorkloadKind

_DEEPEST = 8
_ALIASES = {"vcjob": "job", "vj": "job", "pg": "podgroup", "po": "pod", "deploy": "deployment", "sts": "statefulset"}


class Link(Struct, frozen=True):
    """One owner in a chain. `found` is None where it is gone or was not read: `Snapshot.sees` tells which."""

    kind: AnyKind
    reference: OwnerReference
    found: Object | None


class Target(Struct, frozen=True):
    """What a TARGET argument stands for."""

    label: str
    namespace: str
    jobs: Sequence[Job] = ()
    groups: Sequence[PodGroup] = ()
    pods: Sequence[Pod] = ()


def label(kind: AnyKind, name: str) -> str:
    """`job/train`, `pytorchjob/bert`. Kubernetes' own Job is `job.batch`, since `job` is Volcano's."""
    return f"{kind.name.lower()}{'.batch' if kind.group == 'batch' and kind.name == 'Job' else ''}/{name}"


def chain(snapshot: Snapshot, subject: Object) -> Iterator[Link]:
    """The controlling owner of `subject`, then that one's, as far up as they were read."""
    current: Object | None = subject
    for _ in range(_DEEPEST):
        if current is None or not current.metadata.owner_references:
            return
        reference = current.controller or current.metadata.owner_references[0]
        kind = kinds.named(reference.api_version, reference.kind)
        # An owner with no namespace is of a cluster-wide kind.
        current = snapshot.get(kind, reference.name, subject.namespace) or snapshot.get(kind, reference.name)
        if current is not None and current.uid and reference.uid and current.uid != reference.uid:
            current = None
        yield Link(kind, reference, current)


def owner_of(snapshot: Snapshot, subject: Object) -> Link | None:
    """The job that `subject` belongs to: the nearest owner in the table of workloads, whatever owns that.

    An owner that is only a part of another, as a ReplicaSet is of a Deployment, gives way to it. With none in the table
    it is the nearest owner that is no pod, else the topmost pod.
    """
    job, other, below = None, None, set[AnyKind]()
    for link in chain(snapshot, subject):
        entry = workloads.of(link.kind)
        if entry and (job is None or below <= entry.parts):
            job, below = link, set()
            if link.kind == JOB:
                break
        elif link.kind.name != "Node" and (other is None or other.kind == POD):
            other = link
        below.add(link.kind)
    return job or other


def workload_of(snapshot: Snapshot, pod: Pod) -> WorkloadKind | None:
    """The entry of the table that holds for this pod."""
    link = owner_of(snapshot, pod)
    return workloads.of_pod(pod, link.kind if link else None)


def label_of(snapshot: Snapshot, subject: Pod | PodGroup) -> str:
    """The name that people know this work by: its job, else its podgroup or itself."""
    if link := owner_of(snapshot, subject):
        return label(link.kind, link.reference.name)
    if isinstance(subject, PodGroup):
        return label(PODGROUP, subject.name)
    group = snapshot.get(PODGROUP, subject.group, subject.namespace)
    return label_of(snapshot, group) if group else label(POD, subject.name)


def job_of(snapshot: Snapshot, subject: Pod | PodGroup) -> Job | None:
    link = next(chain(snapshot, subject), None)
    return link.found if link and isinstance(link.found, Job) else None


def group_of(snapshot: Snapshot, job: Job) -> PodGroup | None:
    current, legacy = job.group_names
    if found := snapshot.get(PODGROUP, current, job.metadata.namespace):
        return found
    old = snapshot.get(PODGROUP, legacy, job.namespace)
    return old if old and job_of(snapshot, old) is job else None


def members(snapshot: Snapshot, group: PodGroup) -> Sequence[Pod]:
    """The pods that name this podgroup, finished and terminating ones included."""
    return snapshot.derived(_by_group).get(group.key, ())


def on_node(snapshot: Snapshot, node: str) -> Sequence[Pod]:
    """The pods that hold room on a node."""
    return snapshot.derived(_by_node).get(node, ())


def _by_group(snapshot: Snapshot) -> Mapping[tuple[str, str], list[Pod]]:
    index = defaultdict(list)
    for pod in snapshot.all(POD):
        index[pod.metadata.namespace, pod.group].append(pod)
    return index


def _by_node(snapshot: Snapshot) -> Mapping[str, list[Pod]]:
    index = defaultdict(list)
    for pod in snapshot.all(POD):
        if pod.holds_room:
            index[pod.spec.node_name].append(pod)
    return index


def resolve(snapshot: Snapshot, text: str, namespace: str | None) -> Target:
    """What `kind/name`, or a bare name that only one thing has, stands for. No namespace means any."""
    noun, _, name = text.rpartition("/")
    noun = noun.lower() if noun.lower().endswith(".batch") else noun.lower().partition(".")[0]
    nouns = {_ALIASES.get(noun, noun), noun.replace("s.", ".").removesuffix("s")}
    found: dict[tuple[str, str], list[Object]] = defaultdict(list)
    for item, kind, each in _names(snapshot, namespace):
        if each == name:
            found[item.namespace, label(kind, name)].append(item)
    matches = [key for key in found if not noun or key[1].partition("/")[0] in nouns]
    if not matches and "job" in nouns:
        matches = [key for key in found if key[1].startswith("job.batch/")]
    targets = [_target(snapshot, each, space, found[space, each]) for space, each in matches]
    if not targets:
        where = f"namespace {namespace!r} of {snapshot.origin}" if namespace else snapshot.origin
        spelt = (label(kind, each) if noun else each for _, kind, each in _names(snapshot, namespace))
        raise NotFound("job, podgroup, pod or owner", text, where=where, known=spelt)
    # An operator often gives its podgroup the job's own name, and both then stand for the same gang.
    if len({(t.namespace, *(g.name for g in t.groups)) if t.groups else id(t) for t in targets}) > 1:
        choices = ", ".join(f"{t.label} -n {t.namespace}" for t in targets[:5])
        raise UsageError(f"several things are named {name!r}", hint=f"Say which: {choices}.")
    return next((t for t in targets if t.groups and t.label == label_of(snapshot, t.groups[0])), targets[0])


def _names(snapshot: Snapshot, namespace: str | None) -> Iterator[tuple[Object, AnyKind, str]]:
    """Each Job, podgroup and pod, with its own kind and name and then those of its owners."""
    for kind in (JOB, PODGROUP, POD):
        for item in snapshot.all(kind):
            if namespace is None or namespace == item.metadata.namespace:
                yield item, kind, item.metadata.name
                for link in chain(snapshot, item):
                    yield item, link.kind, link.reference.name


def _target(snapshot: Snapshot, name: str, namespace: str, items: Sequence[Object]) -> Target:
    jobs = [item for item in items if isinstance(item, Job)]
    pods = [item for item in items if isinstance(item, Pod)]
    groups = [
        *(item for item in items if isinstance(item, PodGroup)),
        *(snapshot.get(PODGROUP, pod.group, namespace) for pod in pods),
        *(group_of(snapshot, job) for job in jobs),
    ]
    return Target(name, namespace, jobs, list({group.name: group for group in groups if group}.values()), pods)

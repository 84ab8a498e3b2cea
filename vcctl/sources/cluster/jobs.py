"""What a job's name stands for, among all the kinds in the table of workloads.

A Volcano Job is asked for first and alone, so it wins and costs one request. Only then does one discovery request
say which other kinds are installed, and those are asked side by side.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from vcctl.errors import NotFound, UsageError, VcctlError, nearest
from vcctl.objects import ownership, workloads
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import AnyKind, Kind, Object
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.objects.workloads import spark
from vcctl.objects.workloads.base import WorkloadKind
from vcctl.sources.cluster import lookup
from vcctl.sources.source import Source, live

if TYPE_CHECKING:  # a file needs no HTTP stack
    from vcctl.sources.client.api import Api

KINDS: tuple[AnyKind, ...] = (*(entry.kind for entry in workloads.TABLE if entry.is_listed), POD)
"""A pod is a job only if it is a Spark driver."""

_SHORT = {
    **dict.fromkeys(("vcjob", "vcjobs", "vj"), "job"),
    "deploy": "deployment",
    "sts": "statefulset",
    "rs": "replicaset",
    "po": "pod",
    "lws": "leaderworkerset",
    "sparkapp": "sparkapplication",
}
_MEMBERS: dict[str, AnyKind] = {
    word: kind for kind, short in ((POD, "po"), (PODGROUP, "pg")) for word in (kind.name.lower(), kind.plural, short)
}
_ALWAYS_SERVED = ("", "apps", "batch")
_JSON = "application/json"
_AGGREGATED = ",".join(
    [*(f"{_JSON};g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList" for version in ("v2", "v2beta1")), _JSON]
)


class Found(Struct, frozen=True):
    kind: AnyKind
    """In the version that the server serves."""
    job: Any
    """Of its kind's own type."""

    @property
    def label(self) -> str:
        return ownership.label(self.kind, self.job.name)

    @property
    def entry(self) -> WorkloadKind:
        return workloads.of(self.kind) or spark.SparkDrivers()


def noun(kind: AnyKind) -> str:
    """`pytorchjob`, `job.batch`."""
    return ownership.label(kind, "").removesuffix("/")


def kind_named(text: str) -> AnyKind:
    """Takes the spellings that kubectl takes, except that `job` is Volcano's."""
    word = _SHORT.get(text.lower(), text.lower())
    name, _, group = word.partition(".")
    for kind in KINDS:
        version = kind.api_version.rpartition("/")[2]
        if name in (kind.name.lower(), kind.plural) and group in ("", kind.group, f"{version}.{kind.group}"):
            return kind
    nouns = [noun(kind) for kind in KINDS]
    near = nearest(word, nouns)
    hint = f"Did you mean {near!r}?" if near else f"The kinds are: {', '.join(nouns)}."
    raise UsageError(f"{text!r} is no kind of job that vcctl knows", hint=hint)


def parse(text: str) -> tuple[AnyKind | None, str]:
    """The kind, if `text` is KIND/NAME, and the name."""
    before, slash, name = text.partition("/")
    if not slash:
        return None, text
    if not name:
        raise UsageError("the job's name is empty")
    return kind_named(before), name


def find(source: Source, text: str, namespace: str) -> Found:
    """Needs only the right to get the job itself. Kinds that may not be read are passed over."""
    kind, name = parse(text)
    if kind is None:
        try:
            job = lookup.find(source, JOB, name, namespace)
        except VcctlError as error:
            return _other(source, name, namespace, error)
        return Found(JOB, job) if job else _other(source, name, namespace)
    kind = as_served(source, kind)
    found = Found(kind, lookup.require(source, kind, name, namespace))
    if not is_job(found.job):
        raise UsageError(f"{found.label} is no job: only a Spark driver that no other job owns is")
    return found


def behind(source: Source, text: str, namespace: str) -> Found:
    """As `find`, but a pod or podgroup stands for its job. A pod that has none stands for itself."""
    noun, _, name = text.partition("/")
    member: AnyKind | None = _MEMBERS.get(noun.lower())
    if not (member and name):
        return find(source, text, namespace)
    from vcctl.sources import reading  # late: few targets are named this way

    subject = lookup.require(source, member, name, namespace)
    around = reading.with_owners(source, Snapshot({member: [subject]}, now=0), namespace, everywhere=False)
    link = ownership.owner_of(around, subject)
    if link and link.found and link.kind in KINDS:
        return Found(link.kind, link.found)
    if member != POD:
        raise UsageError(f"podgroup/{name} belongs to no job that can be read", hint="Name one of its pods instead.")
    return Found(POD, subject)


def whole(source: Source, text: str, namespace: str) -> tuple[Found, Manifest]:
    """Typed, and as a manifest, from one read of it."""
    kind, name = parse(text)
    if kind is None:
        try:
            job, manifest = lookup.whole(source, JOB, name, namespace)
            return Found(JOB, job), manifest
        except VcctlError as error:
            kind = _other(source, name, namespace, None if isinstance(error, NotFound) else error).kind
    else:
        kind = find(source, text, namespace).kind if kind == POD else as_served(source, kind)
    job, manifest = lookup.whole(source, kind, name, namespace)
    return Found(kind, job), manifest


def others(source: Source, name: str, namespace: str) -> tuple[list[Found], Snapshot]:
    """The jobs of that name that are no Volcano Jobs, and the read that says which kinds were hidden."""
    kinds = served(source, KINDS[1:])
    read = source.read(*(Want(kind, namespace, name=name) for kind in kinds))
    found = [Found(kind, job) for kind in kinds for job in read.all(kind) if is_job(job)]
    # A RayJob's Job, a TrainJob's JobSet and a LeaderWorkerSet's StatefulSet have their owner's name.
    owners = {(each.kind.name, name) for each in found}
    return [each for each in found if not ((by := each.job.controller) and (by.kind, by.name) in owners)], read


def _other(source: Source, name: str, namespace: str, failure: VcctlError | None = None) -> Found:
    """`failure` is why no Volcano Job could be read. If one may exist and be readable, no other kind is tried."""
    if failure and not _rules_out_volcano_jobs(source, failure, namespace):
        raise failure
    found, read = others(source, name, namespace)
    if len(found) > 1:
        labels = [each.label for each in found]
        raise UsageError(f"several jobs are named {name!r}: {' and '.join(labels)}", hint="Say which, as KIND/NAME.")
    if found:
        return found[0]
    if failure:
        raise failure
    if broken := next((gap for gap in read.gaps.values() if gap.why in ("failed", "malformed")), None):
        raise VcctlError(f"no job named {name!r} could be read from {source.origin}", hint=broken.message)
    raise _missing(source, name, namespace, read)


def _rules_out_volcano_jobs(source: Source, failure: VcctlError, namespace: str) -> bool:
    if not live(source):
        return JOB not in source.read(Want(JOB, namespace)).objects
    return any(getattr(error, "code", 0) in (403, 404) for error in (failure, failure.__cause__))


def _missing(source: Source, name: str, namespace: str, read: Snapshot) -> NotFound:
    kinds = [JOB, *(kind for kind in read.objects if kind != POD and kind not in read.gaps)]
    listed = source.read(*(Want(kind, namespace) for kind in kinds))
    known = (job.name for kind in kinds for job in listed.all(kind))
    error = NotFound("job", name, where=f"namespace {namespace!r} of {source.origin}", known=known)
    hidden = [kind for kind, gap in read.gaps.items() if gap.why == "forbidden" and kind.group not in _ALWAYS_SERVED]
    if hidden and not error.hint:
        error.hint = f"You may not read {', '.join(kind.plural for kind in hidden)}, so it may be one of those."
    return error


def is_job(found: Object) -> bool:
    return not isinstance(found, Pod) or (found.labels.get(spark.ROLE) == "driver" and not is_part(POD, found))


def is_part(kind: AnyKind, found: Object) -> bool:
    """Whether another job runs through it, as a JobSet does through its Jobs."""
    if not (owner := found.controller):
        return False
    group = owner.api_version.rpartition("/")[0]
    for entry in workloads.TABLE:
        if (entry.kind.group, entry.kind.name) == (group, owner.kind):
            return kind == POD or kind in entry.parts
    return kind.name == "StatefulSet" and owner.kind == POD.name  # the workers of a LeaderWorkerSet's leader


def as_served(source: Source, kind: AnyKind) -> AnyKind:
    """In the version that the server serves; as it is if the server has none."""
    return next(iter(served(source, [kind])), kind)


def served(source: Source, kinds: Iterable[AnyKind]) -> list[AnyKind]:
    """Those that are installed, each in a version that is served. All of them where the source cannot tell."""
    cluster, found = live(source), []
    for kind in kinds:
        if not cluster or kind == JOB or kind.group in _ALWAYS_SERVED or (groups := _discover(cluster.api)) is None:
            found.append(kind)
        elif versions := [f"{kind.group}/{each.version}" for each in groups.get(kind.group, ()) if each.has(kind)]:
            version = next((each for each in (kind.api_version, *kind.older) if each in versions), versions[0])
            found.append(kind if version == kind.api_version else Kind(version, kind.name, kind.struct))
    return found


class _Resource(Struct):
    resource: str = ""


class _Version(Struct):
    version: str = ""
    resources: list[_Resource] | None = None
    """None from a server before v1.27, which names only groups and versions."""

    def has(self, kind: AnyKind) -> bool:
        return self.resources is None or any(each.resource == kind.plural for each in self.resources)


class _Named(Struct):
    name: str = ""


class _Group(_Named):
    metadata: _Named = msgspec.field(default_factory=_Named)
    versions: list[_Version] = []


class _Discovery(Struct):
    items: list[_Group] = []
    groups: list[_Group] = []


@cache
def _discover(api: "Api") -> Mapping[str, Sequence[_Version]] | None:
    from vcctl.sources.client.api import ApiError

    try:
        reply = msgspec.json.decode(api.get("/apis", accept=_AGGREGATED), type=_Discovery)
    except ApiError as error:
        if error.code == 401:
            raise
        return None
    except msgspec.DecodeError:
        return None
    return {group.name or group.metadata.name: group.versions for group in (*reply.items, *reply.groups)} or None

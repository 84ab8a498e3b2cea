"""The columns of the table of workload kinds."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal

import msgspec
from msgspec import Struct

from vcctl.objects.kubernetes.pods import Pod, PodTemplate
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import AnyKind
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.workloads.forecast import Forecast, PodSet, Unit
from vcctl.sentences import Text

Path = tuple[str | int, ...]
"""Keys and list indexes from the top of a manifest."""

REPLICAS, SUSPEND = ("spec", "replicas"), ("spec", "suspend")
KILLED = (143, 137)
"""The exit codes of a container that SIGTERM or SIGKILL ended."""
LEADERS = frozenset({"master", "mpimaster", "chief", "launcher", "head", "headgroup", "driver"})
"""Roles that the rest of a job cannot run without."""


class Role(Struct, frozen=True):
    """The pods that a job makes from one template."""

    name: str
    replicas: int
    path: Path | None
    """Where the template is. None if the operator builds the pods from other fields."""

    def template(self, manifest: Manifest) -> PodTemplate | None:
        """Raises ValueError if it is malformed."""
        found = None if self.path is None else at(manifest, self.path)
        return msgspec.convert(found, PodTemplate) if found else None

    def pods(self, manifest: Manifest) -> PodSet:
        if not (template := self.template(manifest)) or not template.spec.containers:
            raise ValueError(f"{'.'.join(map(str, self.path or ()))} is missing or has no containers")
        return PodSet(self.name, self.replicas, template)


class Group(Struct, frozen=True):
    """The podgroup that an operator makes. Where it makes one for each replica, this is the first."""

    name: str
    """Ends in `*` where the rest is a hash or a UID."""
    minimum: int | None
    """None if another object decides."""


class Loss(Struct, kw_only=True):
    """Some pods of one job are deleted."""

    snapshot: Snapshot
    owner: Any
    """The job, of its kind's own type. None if it was not read."""
    pods: Sequence[Pod]
    placed: Sequence[Pod]
    """All of the job's pods that are on nodes."""
    lever: str = ""
    """Of the hold that deletes them, if one does."""
    deliberate: bool = False
    """Whether that hold stays after the command."""
    replicas: Mapping[str, int] = {}
    """By role, the counts that the hold sets."""
    succeeded: Callable[[str], int] = lambda _: 0
    """How many pods of a role have succeeded."""

    @property
    def others(self) -> list[Pod]:
        names = {pod.name for pod in self.pods}
        return [pod for pod in self.placed if pod.name not in names]

    @property
    def after_hold(self) -> str:
        if self.deliberate:
            return "starts again when the hold is released"
        return "is resumed only after its pods are gone, and queues again"

    def sharing(self, unit: Callable[[Pod], object]) -> list[Pod]:
        """The other pods that are in the same unit as one of those deleted."""
        units = {unit(pod) for pod in self.pods}
        return [pod for pod in self.others if unit(pod) in units]


class Consequence(Struct):
    text: Text
    retries: int = 0
    ends: bool = False
    """The job fails or ends for good, or might."""
    stops: bool = False
    """The job stays aborted until someone resumes it."""
    also: Sequence[Pod] = ()
    """Further pods that the job's controller deletes."""
    stranded: Sequence[Pod] = ()
    """Pods left running in a gang that has fallen below its minimum."""
    unread: AnyKind | None = None
    """The kind that would have to be read to know."""
    deletes_claims: bool = False
    """Volume claims are deleted along with the pods."""


class Retries(Struct):
    used: int
    left: int
    """The further failures that it survives."""
    limit: str
    """The field that sets them, with its value."""


class WorkloadKind:
    """One entry of the table. The defaults are the safe ones for a batch job."""

    kind: AnyKind
    parts: frozenset[AnyKind] = frozenset()
    """The kinds through which it runs its pods. They belong to this job, which would revert a hold on them."""
    ends = True
    """Whether it ends by itself."""
    switch: tuple[str, ...] | None = None
    """The field that makes it remove its pods and keep them away."""
    hold_saves = True
    """Whether a hold saves what an eviction would end."""
    minimum: tuple[str, ...] | None = None
    """The field that lowers its podgroup's minimum while it keeps all its pods."""
    group_fields: Mapping[str, tuple[str, ...]] = MappingProxyType({})
    """For the fields of its podgroup that its operator keeps rewriting, the job's own fields that they come from."""
    scales_down: Literal["any", "highest", ""] = ""
    """Which of its pods a lower replica count can be made to remove."""
    evicted_under_hold = False
    """Whether its pods can still go through the Eviction API when it is held."""
    keeps_names = False
    """Whether a pod's replacement has the same name, and so waits until the old pod is gone."""
    replaces_pods = False
    """Whether an edit of a template replaces the pods. If not, the job must be resubmitted or suspended and resumed."""
    fixed_templates = False
    """Whether its webhook refuses most edits of a template, even while it is suspended."""
    awaits_admission = False
    """Whether it creates no pod while its podgroup is Pending."""
    reserves_ahead = False
    """Whether its podgroup's minResources also covers pods that are created only once the first ones run."""
    needs_all_pods = False
    """Whether it has started only once all its pods run, though it has several podgroups or their minimum is 1."""
    scratch: tuple[str, ...] = ()
    """How the names of the emptyDir volumes begin that the operator adds for its own use."""
    is_listed = True
    """Whether a snapshot holds all objects of the kind, and not only if they own pods."""

    @property
    def lever(self) -> Literal["scale", "suspend"]:
        return "scale" if self.switch == REPLICAS else "suspend"

    @property
    def is_holdable(self) -> bool:
        return self.switch is not None

    def may_hold(self, path: Path) -> bool:
        return path in (self.switch, self.minimum)

    def roles(self, manifest: Manifest) -> list[Role]:
        """Empty if the templates are in another object."""
        return []

    def podgroup(self, manifest: Manifest) -> Group | None:
        """None if Volcano's podgroup controller makes one for the pods."""
        return None

    def forecast(self, manifest: Manifest, snapshot: Snapshot) -> Forecast:
        """The podgroups and pods that it will have. Raises ValueError, with the reason, if they cannot be known."""
        return Forecast([Unit(name_of(manifest), self.pod_sets(manifest))])

    def pod_sets(self, manifest: Manifest) -> list[PodSet]:
        """For each role that has pods."""
        return [role.pods(manifest) for role in self.roles(manifest) if role.replicas]

    def role(self, pod: Pod) -> str:
        return pod.role

    def leads(self, pod: Pod) -> bool:
        """Whether the job cannot run without this pod, whatever its gang's minimum."""
        return self.role(pod).lower() in LEADERS

    def fewest_workers(self, owner: Any) -> int | None:
        """With how few workers its own spec says that it can run."""
        return None

    def later_pods(self, owner: Any, waiting: Sequence[Pod]) -> str:
        """A sentence on pods that it needs, and creates only once these run; empty if there are none."""
        return ""

    def retries(self, owner: Any, pods: Sequence[Pod]) -> Retries | None:
        """None if it has no limit, or its status does not count them."""
        return None

    def obstacle(self, owner: Any) -> str:
        """Why this one's switch must not be used; empty if it may."""
        return ""

    def evicted(self, loss: Loss) -> Consequence:
        """Of losing unfinished pods. Where that depends on timing or on how they take SIGTERM, the worse case."""
        raise NotImplementedError

    def held(self, loss: Loss) -> Consequence:
        """Of the hold that removes the pods."""
        return Consequence(loss.after_hold)

    def unread(self) -> Consequence:
        return Consequence(f"its {self.kind.name} could not be read, so the eviction may end it", ends=True)


def worst(outcomes: Iterable[Consequence]) -> Consequence:
    """The gravest, with all the pods that go along in any."""
    ranked = sorted(outcomes, key=lambda c: (c.ends, c.stops, bool(c.unread), len(c.also), c.retries))
    if len(ranked) == 1:
        return ranked[0]
    also = {pod.name: pod for each in ranked for pod in each.also}
    return msgspec.structs.replace(ranked[-1], also=list(also.values()))


def at(manifest: object, path: Path, default: Any = None) -> Any:
    for step in path:
        if isinstance(manifest, list) and isinstance(step, int):
            manifest = manifest[step] if step < len(manifest) else None
        else:
            manifest = manifest.get(step) if isinstance(manifest, dict) else None
    return default if manifest is None else manifest


def number(manifest: Manifest, path: Path, default: int = 1) -> int:
    """Raises ValueError if the field is no count."""
    value = at(manifest, path, default)
    if type(value) is not int or value < 0:
        raise ValueError(f"{'.'.join(map(str, path))} must be a whole number")
    return value


def entries(manifest: Manifest, path: Path) -> list[Path]:
    """The path of each item of a list or map."""
    found = at(manifest, path)
    steps = range(len(found)) if isinstance(found, list) else found if isinstance(found, dict) else ()
    return [(*path, step) for step in steps]


def name_of(manifest: Manifest) -> str:
    return str(at(manifest, ("metadata", "name"), ""))


def annotation(manifest: Manifest, key: str) -> str:
    return str(at(manifest, ("metadata", "annotations", key), ""))


def label(manifest: Manifest, key: str) -> str:
    return str(at(manifest, ("metadata", "labels", key), ""))


def total(roles: Iterable[Role]) -> int:
    return sum(role.replicas for role in roles)

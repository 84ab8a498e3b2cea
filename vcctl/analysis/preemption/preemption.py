"""The plan that `preempt`, `reserve` and `defrag` all make, and that one executor carries out."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from vcctl.analysis.eviction.plans import Plan
from vcctl.analysis.eviction.work import Work
from vcctl.analysis.preemption.joining import Joined
from vcctl.objects import quantity
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored.holds import Hold, Lever
from vcctl.objects.volcano.scheduling import PodGroup
from vcctl.scheduler.installation import Scheduler
from vcctl.sentences import Text

_PLACING_SECONDS, _UNKNOWN_WAIT_SECONDS = 300.0, 12 * 3600.0


class Awaited(Struct):
    """A job that must end, with its pods on the reserved nodes."""

    work: Work
    pods: Sequence[Pod]
    nodes: Sequence[str]
    gpus: int
    seconds: float | None
    """Until its declared end; None if it declares none, or is past it."""


class Wait(Struct):
    """What a reservation that evicts nothing costs. GPUs are in thousandths."""

    awaited: Sequence[Awaited]
    idle_now: int
    idle_at_most: int
    idle_gpu_hours: float | None
    is_polite: bool
    """Whether it gives way to a job of higher priority that arrives meanwhile."""

    @property
    def seconds(self) -> float | None:
        known = [each.seconds for each in self.awaited if each.seconds is not None]
        return max(known, default=0.0) if len(known) == len(self.awaited) else None


class Place(Struct, eq=False):
    """Where the pods of one job go in a defragmentation."""

    work: Work | None
    """None for the target."""
    roles: Mapping[str, Mapping[str, int]]
    """By role and node, how many pods. Volcano wants the same tolerations on all pods of a role."""
    after: Sequence["Place"] = ()
    """These get their nodes first, as this job could otherwise take their resources."""

    @property
    def nodes(self) -> list[str]:
        return sorted({node for nodes in self.roles.values() for node in nodes})


class Preemption(Plan, kw_only=True):
    """`holds` are on the gang's podgroup, its nodes and its queue. With none, there is nothing to carry out."""

    target: str
    """Empty if nodes are freed for nobody in particular. `group` then has no name."""
    group: PodGroup
    snapshot: Snapshot
    scheduler: Scheduler
    has_pods: bool = True
    """Whether the gang's pods can exist before the victims are gone."""
    gap: float | None = None
    """The fraction by which another plan might lose less."""
    joined: Joined | None = None
    """The podgroups that `group` stands for, if it is not one of the cluster's own."""
    needs_diagnosis: bool = False
    """Whether it is refused for a reason that the gang's diagnosis explains."""
    wait: Wait | None = None
    """Only for `reserve`."""
    places: Sequence[Place] = ()
    """Only for `defrag`: one for each victim, and one for the target."""
    freed: Sequence[str] = ()
    """With no target, the nodes whose GPUs are all free afterwards."""

    @property
    def groups(self) -> Sequence[PodGroup]:
        """As they are in the cluster."""
        return self.joined.parts if self.joined else [self.group] if self.group.name else []

    def view(self, snapshot: Snapshot) -> Snapshot:
        """A later reading of the cluster, with `group` as the plan has it."""
        return self.joined.view(snapshot) if self.joined else snapshot

    def of_lever(self, *levers: Lever) -> list[Hold]:
        return [hold for hold in self.holds if hold.lever in levers]

    @property
    def nodes(self) -> list[str]:
        """Those that are reserved."""
        return [hold.subject.name for hold in self.of_lever("reserve")]

    @property
    def patience(self) -> float:
        """The time-out, unless the user gives one: five minutes more than the slowest job may take to stop."""
        if self.wait:
            return _UNKNOWN_WAIT_SECONDS if self.wait.seconds is None else _PLACING_SECONDS + 1.25 * self.wait.seconds
        graces = (pod.spec.termination_grace_period_seconds for victim in self.victims for pod in victim.going)
        return _PLACING_SECONDS + max(graces, default=0)

    @property
    def terms(self) -> object:
        """Which free nodes are reserved, and how much is guaranteed, change all the time and harm nobody."""
        return Plan(victims=self.victims, objections=self.objections).terms, self.is_empty

    @property
    def details(self) -> dict[str, object]:
        return {
            "target": self.target or None,
            "namespace": self.group.namespace or None,
            "gap": self.gap,
            "refusal": self.refusal or None,
            "nodes": self.nodes,
            **(_wait_details(self.wait) if self.wait else {}),
            **({"places": list(map(self._place_details, self.places))} if self.places else {}),
            **({} if self.target else {"freeNodes": list(self.freed)}),
        }

    def _place_details(self, place: Place) -> dict[str, object]:
        namespace, label = place.work.key if place.work else (self.group.namespace, self.target)
        return {"target": label, "namespace": namespace, "nodes": place.nodes}


class Costs(Struct):
    """What further whole nodes would cost."""

    free_now: Sequence[str]
    free_gpus: int
    plans: Sequence[Preemption]
    refusal: Text
    """Why there is no plan for one more; empty if that was not looked into."""
    warnings: Sequence[str]


def _wait_details(wait: Wait) -> dict[str, object]:
    def whole(seconds: float | None) -> int | None:
        return None if seconds is None else round(seconds)

    return {
        "waitsFor": [
            {
                "target": each.work.label,
                "namespace": each.work.namespace,
                "nodes": list(each.nodes),
                "gpus": quantity.number(each.gpus),
                "seconds": whole(each.seconds),
            }
            for each in wait.awaited
        ],
        "waitSeconds": whole(wait.seconds),
        "idleGpusNow": quantity.number(wait.idle_now),
        "idleGpus": quantity.number(wait.idle_at_most),
        "idleGpuHours": None if wait.idle_gpu_hours is None else round(wait.idle_gpu_hours, 3),
    }

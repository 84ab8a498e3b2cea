"""What the API server makes of a new pod, and whether it lets one be created: quotas, classes and past refusals."""

import re
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from vcctl.objects import quantity
from vcctl.objects.kubernetes import pods
from vcctl.objects.kubernetes.core import EVENT, PRIORITY_CLASS, QUOTA, Event, Quota
from vcctl.objects.kubernetes.placement import Toleration
from vcctl.objects.kubernetes.pods import Pod, PodSpec
from vcctl.objects.quantity import CPU, MEMORY, PODS, UNIT, Amounts
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import Job
from vcctl.scheduler.api.queues import Shortage

_SERVER_MESSAGE = re.compile(r'Message:"((?:[^"\\]|\\.)*)"')


_ADMITTED = [Toleration(f"node.kubernetes.io/{k}", "Exists", "", "NoExecute") for k in ("not-ready", "unreachable")]


def quota_usage(spec: PodSpec, *, admitted: bool = True) -> Amounts:
    """What a pod counts against a ResourceQuota. Before admission, limits do not yet stand in for requests."""

    def summed(side: str) -> Amounts:
        def only(containers: list[pods.Container]) -> list[pods.Container]:
            return [replace(c, resources=pods.Requirements(getattr(c.resources, side))) for c in containers]

        both = replace(spec, containers=only(spec.containers), init_containers=only(spec.init_containers))
        return pods.requests(both)

    usage = {"count/pods": UNIT, PODS: UNIT}
    for resource, amount in (pods.requests(spec) if admitted else summed("requests")).items():
        if resource != PODS:
            usage[resource] = usage[f"requests.{resource}"] = amount
    limits = summed("limits")
    return usage | {f"limits.{r}": limits[r] for r in (CPU, MEMORY, "ephemeral-storage") if r in limits}


def admitted_spec(snapshot: Snapshot, spec: PodSpec, scheduler: str = "", priority_class: str = "") -> PodSpec:
    """A template's spec as the API server stores it. The scheduler and priority class apply if it names none."""
    rank = spec.priority_class_name or priority_class
    found = snapshot.get(PRIORITY_CLASS, rank)
    return replace(
        spec,
        scheduler_name=spec.scheduler_name or scheduler or "volcano",
        priority_class_name=rank,
        priority=priority(snapshot, rank),
        preemption_policy=found.preemption_policy if found else spec.preemption_policy,
        tolerations=spec.tolerations + _ADMITTED,
    )


def priority(snapshot: Snapshot, name: str) -> int:
    found = snapshot.get(PRIORITY_CLASS, name)
    return found.value if found else 0


def counts_all(quota: Quota) -> bool:
    """Whether it covers every pod of its namespace. The model does not follow one that has a scope."""
    return not (quota.spec.scopes or quota.spec.scope_selector)


class Admission:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.quotas: dict[str, list[Quota]] = defaultdict(list)
        for quota in sorted(snapshot.all(QUOTA), key=lambda quota: quota.key):
            self.quotas[quota.namespace].append(quota)
        self._growth: dict[str, Amounts] = defaultdict(dict)
        self._events: dict[tuple[str, str], list[Event]] = defaultdict(list)
        for event in sorted(snapshot.all(EVENT), key=lambda event: (event.time, event.name)):
            if event.involved_object.kind == "Job":
                self._events[event.namespace, event.involved_object.name].append(event)

    def count(self, pod: Pod, sign: int) -> None:
        """A pod is created, or with -1 deleted."""
        quantity.add(self._growth[pod.namespace], quota_usage(pod.spec), sign)

    def shortages(
        self, namespace: str, usage: Amounts, *, scoped: bool, reserved: Amounts | None = None
    ) -> Iterator[Shortage]:
        """The quotas that `usage` would exceed; those limited to a scope only if `scoped`."""
        for quota in self.quotas.get(namespace, ()):
            if scoped or counts_all(quota):
                for name in sorted(quota.hard.keys() & usage.keys()):
                    used = max(quota.used.get(name, 0) + self._growth[namespace].get(name, 0), 0)
                    shortage = Shortage(
                        gate="quota",
                        quota=quota.name,
                        resource=name,
                        needed=usage[name],
                        limit=quota.hard[name],
                        allocated=used,
                        reserved=(reserved or {}).get(name, 0),
                    )
                    if shortage.gap > 0:
                        yield shortage

    def exceeds_quota(self, pod: Pod) -> bool:
        limited = pod.namespace in self.quotas
        return limited and any(self.shortages(pod.namespace, quota_usage(pod.spec), scoped=False))

    def refusal(self, job: Job, pod: Pod) -> str:
        """Why the server turns a Job's pod down, apart from the quotas that the model follows; empty if it does not."""
        rank = pod.spec.priority_class_name
        if rank and self.snapshot.sees(PRIORITY_CLASS) and not self.snapshot.get(PRIORITY_CLASS, rank):
            return f"no PriorityClass is named {rank}"
        message = self._latest(job, "FailedCreate")
        quotas = (q.name for q in self.quotas.get(job.namespace, ()) if counts_all(q))
        decided = ["already exists", *(f"exceeded quota: {name}," for name in quotas)]
        decided += ["no PriorityClass with name"] if self.snapshot.sees(PRIORITY_CLASS) else []
        return "" if any(words in message for words in decided) else message

    def setup_failure(self, job: Job) -> str:
        return self._latest(job, "PluginError", "PodGroupError")

    def _latest(self, job: Job, *reasons: str) -> str:
        for event in reversed(self._events.get(job.key, ())):
            if event.reason in reasons and event.involved_object.uid in ("", job.uid):
                quoted = _SERVER_MESSAGE.search(event.message)
                return quoted[1].replace('\\"', '"') if quoted else event.message
        return ""

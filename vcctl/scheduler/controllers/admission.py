"""What the API server makes of a new pod, and whether it lets one be created: quotas, classes and past refusals."""

import re
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from vcctl.objects import quantity, resources
from vcctl.objects.kubernetes import pods
from vcctl.objects.kubernetes.core import EVENT, LIMIT_RANGE, PRIORITY_CLASS, QUOTA, RUNTIME_CLASS, Event, Limit, Quota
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


def admitted_spec(
    snapshot: Snapshot, spec: PodSpec, scheduler: str = "", priority_class: str = "", *, namespace: str = ""
) -> PodSpec:
    """A template's spec as the API server stores it. The scheduler and priority class apply if it names none."""
    spec = defaulted(snapshot, spec, namespace)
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


def defaulted(snapshot: Snapshot, spec: PodSpec, namespace: str) -> PodSpec:
    """With what its namespace's LimitRanges and its RuntimeClass add. Applying it twice adds no more."""
    for _, limit in _limits(snapshot, namespace):
        if limit.type == "Container":
            spec = replace(
                spec,
                containers=[_filled(each, limit) for each in spec.containers],
                init_containers=[_filled(each, limit) for each in spec.init_containers],
            )
    if runtime := spec.runtime_class_name and snapshot.get(RUNTIME_CLASS, spec.runtime_class_name):
        spec = replace(
            spec,
            overhead=spec.overhead or runtime.overhead.pod_fixed,
            node_selector=runtime.scheduling.node_selector | spec.node_selector,
            tolerations=spec.tolerations + [t for t in runtime.scheduling.tolerations if t not in spec.tolerations],
        )
    return spec


def _limits(snapshot: Snapshot, namespace: str) -> list[tuple[str, Limit]]:
    ranges = (each for each in snapshot.all(LIMIT_RANGE) if each.namespace == namespace)
    return [(each.name, limit) for each in ranges for limit in each.spec.limits]


def _filled(container: pods.Container, limit: Limit) -> pods.Container:
    """A container's own limit stands in for its request before any default does."""
    own, limits = container.resources, limit.max | limit.default
    requests = limit.min | limits | limit.default_request
    return replace(container, resources=pods.Requirements(requests | own.effective, limits | own.limits))


def objection(snapshot: Snapshot, spec: PodSpec, namespace: str, *, at_once: bool) -> str:
    """Why a RuntimeClass, LimitRange or quota refuses this pod; empty if none does.

    A controller tries again when a quota has room, so what is in use counts only for a pod that is created `at_once`.
    """
    if name := spec.runtime_class_name:
        if not (runtime := snapshot.get(RUNTIME_CLASS, name)) and snapshot.sees(RUNTIME_CLASS):
            return f"no RuntimeClass is named {name}"
        for key, value in runtime.scheduling.node_selector.items() if runtime else ():
            if spec.node_selector.get(key, value) != value:
                return f"its nodeSelector contradicts the {key}={value} of RuntimeClass {name}"
    spec = defaulted(snapshot, spec, namespace)
    each = [
        (quantity.amounts(c.resources.effective), quantity.amounts(c.resources.limits))
        for c in spec.containers + spec.init_containers
    ]
    for requests, limits in each:
        for resource in sorted(quantity.excess(requests, limits).keys() & limits.keys()):
            asked, most = (resources.phrase(resource, side[resource]) for side in (requests, limits))
            return f"a container requests {asked}, above its limit of {most}, which may be a LimitRange's default"
    usage = quota_usage(spec)
    whole = pods.requests(spec), {r.removeprefix("limits."): n for r, n in usage.items() if r.startswith("limits.")}
    for name, limit in _limits(snapshot, namespace):
        for requests, limits in {"Container": each, "Pod": [whole]}.get(limit.type, []):
            if broken := next(_broken(limit, requests, limits), ""):
                return f"LimitRange {name} {broken} for each {limit.type.lower()}"
    for quota in snapshot.all(QUOTA):
        if quota.namespace == namespace and counts_all(quota):
            for resource, hard in sorted(quota.hard.items()):
                side, _, plain = resource.rpartition(".")
                must_say = plain in (CPU, MEMORY) and side in ("", "requests", "limits") and not spec.resources
                if must_say and any(plain not in sides[side == "limits"] for sides in each):
                    return f"ResourceQuota {quota.name} demands that each container sets {resource}"
                if at_once and resource in usage and usage[resource] + quota.used.get(resource, 0) > hard:
                    return f"ResourceQuota {quota.name} has too little {resource} left"
    return ""


def _broken(limit: Limit, requests: Amounts, limits: Amounts) -> Iterator[str]:
    for resource, least in quantity.amounts(limit.min).items():
        if min(requests.get(resource, -1), limits.get(resource, least)) < least:
            yield f"demands at least {resources.phrase(resource, least)}"
    for resource, most in quantity.amounts(limit.max).items():
        if resource not in limits or max(limits[resource], requests.get(resource, 0)) > most:
            yield f"demands a limit of at most {resources.phrase(resource, most)}"
    for resource, ratio in quantity.amounts(limit.max_limit_request_ratio).items():
        if not 0 < limits.get(resource, 0) * UNIT <= ratio * requests.get(resource, 0):
            yield f"demands a {resource} limit of at most {quantity.number(ratio)} times the request"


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
        self._objections: dict[int, tuple[PodSpec, str]] = {}
        """The pods of a task share one spec, which is kept so that its id stays its own."""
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
        if self.snapshot.sees(LIMIT_RANGE, job.namespace):  # without its defaults, a pod may only seem to lack limits
            if (key := id(pod.spec)) not in self._objections:
                self._objections[key] = pod.spec, objection(self.snapshot, pod.spec, job.namespace, at_once=False)
            if why := self._objections[key][1]:
                return why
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

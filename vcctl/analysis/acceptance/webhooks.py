"""What Volcano's webhooks refuse in a Job. Mirrors pkg/webhooks/admission/jobs/validate."""

import graphlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from vcctl.objects import decoding, quantity
from vcctl.objects.kubernetes.pods import PodSpec
from vcctl.objects.manifest import Manifest
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB, Policy, Task
from vcctl.objects.volcano.scheduling import QUEUE, ROOT
from vcctl.objects.workloads.base import at, entries

_EVENTS = ("*", "PodFailed", "PodEvicted", "PodPending", "Unknown", "TaskCompleted", "TaskFailed", "JobUpdated")
_ACTIONS = (
    *("AbortJob", "CompleteJob", "ResumeJob", "TerminateJob"),
    *("RestartJob", "RestartTask", "RestartPod", "RestartPartition"),
)
_PLUGINS = ("env", "ssh", "svc", "mpi", "pytorch", "tensorflow", "ray", "hcclrank")
_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_LONGEST_NAME = 63


def job_faults(manifest: Manifest) -> Iterator[str]:
    """Those that need no other object to see."""
    job = decoding.convert(JOB, manifest)
    tasks = [(task.name or f"default{position}", task) for position, task in enumerate(job.spec.tasks)]
    if job.name and not re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", job.name):
        yield "its name may contain only lower-case letters, digits, '-' and '.'"
    if not tasks:
        yield "it has no tasks"
    yield from (f"two tasks are named {name}" for name, count in Counter(n for n, _ in tasks).items() if count > 1)
    if not 0 <= job.spec.min_available <= job.replicas:
        yield f"minAvailable {job.spec.min_available} is not between 0 and the sum of its replicas, {job.replicas}"
    for position, (name, task) in enumerate(tasks):
        if not re.fullmatch(_LABEL, name):
            yield f"task name {name!r} may contain only lower-case letters, digits and '-'"
        if len(f"{job.name}-{name}-{position}") > _LONGEST_NAME:
            yield f"the names of the pods of task {name} are longer than {_LONGEST_NAME} characters"
        yield from (f"task {name}: {fault}" for fault in _task_faults(task))
    yield from _policy_faults(job.spec.policies)
    plugins = (path[-1] for path in entries(manifest, ("spec", "plugins")))
    yield from (f"no job plugin is named {name}" for name in plugins if name not in _PLUGINS)
    yield from _dependency_faults({name: task.depends_on.name if task.depends_on else [] for name, task in tasks})
    mounts = [at(manifest, (*volume, "mountPath")) for volume in entries(manifest, ("spec", "volumes"))]
    if not all(mounts) or any(mounts.count(path) > 1 for path in mounts):
        yield "each of spec.volumes needs a mountPath of its own"
    if any(bool(each.volume_claim_name) == (each.volume_claim is not None) for each in job.spec.volumes):
        yield "each of spec.volumes needs either volumeClaim or volumeClaimName"


def queue_faults(snapshot: Snapshot, name: str) -> Iterator[str]:
    """Why this queue takes no Job."""
    if not snapshot.sees(QUEUE):
        return
    if not (queue := snapshot.get(QUEUE, name)):
        yield f"no queue is named {name}"
    elif queue.status.state in ("Closing", "Closed"):
        yield f"queue {name} is {queue.status.state}"
    elif name == ROOT or any(each.spec.parent == name for each in snapshot.all(QUEUE)):
        yield f"queue {name} is not a leaf queue"


def _task_faults(task: Task) -> Iterator[str]:
    if task.replicas < 0:
        yield "replicas is negative"
    elif not 0 <= (task.min_available or 0) <= task.replicas:
        yield f"minAvailable {task.min_available} is not between 0 and its replicas, {task.replicas}"
    if (parts := task.partition_policy) and not 0 < parts.total_partitions * parts.partition_size == task.replicas:
        yield "replicas must be totalPartitions times partitionSize"
    yield from _policy_faults(task.policies)
    yield from _template_faults(task.template.spec)


def _template_faults(spec: PodSpec) -> Iterator[str]:
    if not spec.containers:
        yield "it has no containers"
    containers = spec.containers + spec.init_containers
    if len({each.name for each in containers}) < len(containers):
        yield "two containers have the same name"
    for container in containers:
        if not re.fullmatch(_LABEL, container.name):
            yield f"container name {container.name!r} may contain only lower-case letters, digits and '-'"
        if not container.image:
            yield f"container {container.name} has no image"
        requests, limits = map(quantity.amounts, (container.resources.requests, container.resources.limits))
        for resource, amount in (limits | requests).items():
            if "/" in resource and "kubernetes.io/" not in resource:
                if limits.get(resource) != amount or amount % quantity.UNIT:
                    yield f"{resource} needs a limit that is a whole number and equals its request"
            elif not re.fullmatch("cpu|memory|ephemeral-storage|hugepages-.+|.+/.+", resource):
                yield f"{resource} is no resource of Kubernetes; a device's name has a domain, as in nvidia.com/gpu"
            elif amount > limits.get(resource, amount):
                yield f"the request for {resource} is above its limit"


def _policy_faults(policies: Sequence[Policy]) -> Iterator[str]:
    seen = Counter[str]()
    for policy in policies:
        events = sorted({*policy.events, policy.event} - {""})
        if bool(events) == (policy.exit_code is not None):
            yield "a policy needs either an event or an exitCode"
        if policy.exit_code == 0:
            yield "a policy's exitCode cannot be 0"
        if events and policy.action not in _ACTIONS:
            yield f"{policy.action!r} is no policy action"
        yield from (f"{event!r} is no policy event" for event in events if event not in _EVENTS)
        seen.update([f"event {event}" for event in events] or [f"exitCode {policy.exit_code}"])
    yield from (f"two policies have {trigger}" for trigger, count in seen.items() if count > 1)
    if "event *" in seen and sum(trigger.startswith("event") for trigger in seen) > 1:
        yield "a policy for event * cannot stand beside one for another event"


def _dependency_faults(awaited: dict[str, list[str]]) -> Iterator[str]:
    for name, others in awaited.items():
        yield from (f"task {name} depends on {other}, which is no task" for other in others if other not in awaited)
    try:
        graphlib.TopologicalSorter(awaited).prepare()
    except graphlib.CycleError:
        yield "its tasks depend on each other in a circle"

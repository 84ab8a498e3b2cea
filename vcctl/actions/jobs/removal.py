"""Deleting a Job so that its name can be used again.

Volcano's job controller (pkg/controllers/cache/cache.go) keeps the entry of a deleted Job until its pods are gone, and
checks again after ever longer pauses. The last check drops whatever entry has that name by then, so a Job that was
created meanwhile never gets pods or never completes. Deleted in the foreground, a Job outlives its pods, and the first
check is the last.
"""

import contextlib
import time
from collections.abc import Callable

from vcctl.actions import writes
from vcctl.errors import Refused, VcctlError
from vcctl.objects import keys, ownership, workloads
from vcctl.objects.kubernetes.core import CONFIG_MAP
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.snapshot import Want
from vcctl.objects.volcano.jobs import JOB, Job
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.objects.workloads.base import at
from vcctl.sources.client.api import ApiError
from vcctl.sources.cluster import lookup
from vcctl.sources.cluster.live import Cluster
from vcctl.sources.source import Source

_CONTROLLER_SECONDS = 1.0
"""For the controller to hear that the pods and the Job have gone, which it does over separate watches."""
_COLLECTOR_SECONDS = 5.0
"""For the garbage collector to delete what else the Job owned."""
_NAME_SECONDS = 120.0
_CLAIM_POLICIES = {
    "StatefulSet": ("spec", "persistentVolumeClaimRetentionPolicy"),
    "LeaderWorkerSet": ("spec", "leaderWorkerTemplate", "persistentVolumeClaimRetentionPolicy"),
    "JobSet": ("spec", "volumeClaimPolicies"),
}
"""Where the kinds that make volume claims say what becomes of them."""


def delete(cluster: Cluster, write: writes.Write, uid: str = "") -> writes.Write:
    """It does not wait. A Volcano Job that surely has no pods goes at once. With `uid`, no namesake is deleted."""
    has_none, preconditions = False, {"uid": uid} if uid else {}
    if write.kind == JOB:
        pods = cluster.read(Want(POD, write.namespace, labels=f"{keys.JOB}={write.name}"))
        has_none = pods.sees(POD, write.namespace) and not pods.all(POD)
    return writes.delete(cluster, write, propagation="" if has_none else "Foreground", **preconditions)


def check_claims(source: Source, write: writes.Write) -> None:
    if write.kind.name in _CLAIM_POLICIES and deletes_claims(
        write.kind, lookup.manifest(source, write.kind, write.name, write.namespace)
    ):
        raise Refused(
            f"deleting {ownership.label(write.kind, write.name)} would delete its volume claims and their data",
            hint="Add --force to delete it regardless.",
        )


def deletes_claims(kind: AnyKind, manifest: Manifest) -> bool:
    """A JobSet has a list of policies, and deletes by default. The others have one, and retain by default."""
    policy = at(manifest, _CLAIM_POLICIES[kind.name]) if kind.name in _CLAIM_POLICIES else None
    if isinstance(policy, list):
        return any(at(each, ("retentionPolicy", "whenDeleted")) != "Retain" for each in policy)
    return bool(at(policy, ("whenDeleted",)) == "Delete")


def create(cluster: Cluster, write: writes.Write, *, tell: Callable[[str], None]) -> writes.Write:
    """If a Job that is being deleted still has the name, once that has gone."""
    try:
        return writes.create(cluster, write)
    except ApiError as error:
        if error.reason != "AlreadyExists" or "object is being deleted" not in error.message:
            raise
        old = cluster.read(Want(JOB, write.namespace, name=write.name))
        if not old.sees(JOB, write.namespace):
            raise
        if job := old.get(JOB, write.name, write.namespace):
            tell(f"Waiting for the old job {write.name} and its pods to terminate")
            if not wait(cluster, job, time.monotonic() + _NAME_SECONDS):
                error.hint = "See what keeps it or its pods, such as a finalizer or a node that is down."
                raise
    return writes.create(cluster, write)


def start(cluster: Cluster, job: Object, kind: AnyKind = JOB) -> None:
    """Of exactly this version of it."""
    write = writes.Write("delete", kind, *job.key)
    writes.delete(cluster, write, propagation="Foreground", uid=job.uid, resourceVersion=job.metadata.resource_version)


def wait(cluster: Cluster, job: Object, deadline: float, kind: AnyKind = JOB) -> bool:
    """Whether it has gone by that time, which is on the monotonic clock."""
    started = time.monotonic()
    for now in lookup.follow(cluster, kind, job, max(deadline - started, 0.001)):
        if now is None or _hurry(cluster, kind, now, time.monotonic() - started):
            time.sleep(_CONTROLLER_SECONDS)
            return True
    return False


def _hurry(cluster: Cluster, kind: AnyKind, job: Object, waited: float) -> bool:
    """A Job that has no pods need not wait for a garbage collector that is behind. True if it has gone."""
    if "foregroundDeletion" not in job.metadata.finalizers:  # whoever deleted it may want what it owns to stay
        return False
    with contextlib.suppress(VcctlError):
        if _is_bare(cluster, job, waited) if isinstance(job, Job) else _owns_no_pod(cluster, kind, job, waited):
            writes.delete(cluster, writes.Write("delete", kind, *job.key), propagation="Background", uid=job.uid)
            return lookup.find(cluster, kind, job.name, job.namespace) is None
    return False


def _is_bare(cluster: Cluster, job: Job, waited: float) -> bool:
    read = cluster.read(
        Want(POD, job.namespace, labels=f"{keys.JOB}={job.name}"),
        Want(PODGROUP, job.namespace, name=job.group_names[0]),
        Want(CONFIG_MAP, job.namespace, name=f"{job.name}-svc"),
    )
    left = {kind for kind, items in read.objects.items() if any(_owns(job, each) for each in items)}
    sees_pods = read.sees(POD, job.namespace)
    has_no_pods = POD not in left if sees_pods else _never_had_pods(job)
    return has_no_pods and waited >= (_CONTROLLER_SECONDS if sees_pods and not left else _COLLECTOR_SECONDS)


def _owns_no_pod(cluster: Cluster, kind: AnyKind, job: Object, waited: float) -> bool:
    """Never said of a kind that runs through other objects, whose names the next job will need."""
    if waited < _COLLECTOR_SECONDS or not (entry := workloads.of(kind)) or entry.parts:
        return False
    read = cluster.read(Want(POD, job.namespace))
    return read.sees(POD, job.namespace) and not any(_owns(job, pod) for pod in read.all(POD))


def _never_had_pods(job: Job) -> bool:
    status = job.status
    counted = status.pending or status.running or status.terminating or status.succeeded or status.failed
    return job.phase in ("", "Pending") and not (counted or status.retry_count)


def _owns(job: Object, item: Object) -> bool:
    return bool(item.controller and item.controller.uid == job.uid)

"""Suspending and resuming a job that is no Volcano Job, by its kind's switch.

Kubeflow's operator counts a pod that is being deleted as failed unless the job is suspended, so a job is resumed only
after its last old pod is gone. KubeRay resumes only on `suspend: false`, so the switch is never removed.
"""

from collections.abc import Callable

import msgspec

from vcctl import sentences
from vcctl.actions import editing
from vcctl.actions.jobs import lifecycle
from vcctl.analysis.eviction import keepers
from vcctl.analysis.words import count
from vcctl.errors import Incomplete, Refused
from vcctl.objects import decoding, kinds, ownership
from vcctl.objects.kubernetes.owners import Owner
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.manifest import Manifest
from vcctl.objects.workloads import phases
from vcctl.objects.workloads.base import at
from vcctl.sources.cluster import job_pods, jobs, lookup
from vcctl.sources.cluster.jobs import Found
from vcctl.sources.cluster.live import Cluster
from vcctl.sources.source import Source

_STATES = (("status", "jobDeploymentStatus"), ("status", "applicationState", "state"))
"""Where a RayJob and a SparkApplication say that they are suspended. The other kinds have a condition."""


def has_switch(found: Found) -> bool:
    return found.entry.is_holdable and found.entry.lever == "suspend"


def check_suspend(found: Found) -> None:
    job = found.job
    if lifecycle.is_held_briefly(job, found.kind):
        lifecycle.check_not_held(job, found.kind)
    _check_switch(found, "suspended")
    if job.is_terminating or phases.is_finished(job):
        state = "being deleted" if job.is_terminating else phases.of(job)
        raise Refused(f"{found.label} is {state}, so there is nothing to suspend")
    if job.is_suspended:
        return
    if obstacle := found.entry.obstacle(job):
        raise Refused(f"{found.label} cannot be suspended: {obstacle}")
    _check_owner(found, "suspend")
    if keeper := keepers.of(job):
        raise Refused(f"{found.label} cannot be suspended: {keeper} manages it and would put it straight back")


def check_resume(found: Found, *, force: bool) -> None:
    job = found.job
    if not force or not has_switch(found):
        lifecycle.check_not_held(job, found.kind)
    _check_switch(found, "resumed")
    if job.is_terminating or phases.is_finished(job) or not job.is_suspended:
        state = "being deleted" if job.is_terminating else phases.of(job)
        raise Refused(f"{found.label} is {state}, not suspended, so it cannot be resumed")
    _check_owner(found, "resume")
    if not force and (keeper := keepers.of(job)):
        raise Refused(f"{keeper} manages {found.label} and decides when it runs", hint="Add --force to resume it.")


def _check_switch(found: Found, done: str) -> None:
    if has_switch(found):
        return
    if not found.entry.is_holdable:
        raise Refused(f"{found.label} cannot be {done}: its kind has no switch that stops its pods")
    hold = sentences.vcctl("evict", "job", found.label, "-n", found.job.namespace, "--hold")
    raise Refused(
        f"{found.label} cannot be {done}: its kind has only a replica count",
        hint="To scale it to 0 until `" + sentences.vcctl("release") + "` restores the count: " + hold,
    )


def _check_owner(found: Found, verb: str) -> None:
    """What starts a batch job only watches it. What runs a service, or runs through it, keeps its spec in step."""
    if not (owner := found.job.controller):
        return
    kind = kinds.named(owner.api_version, owner.kind)
    label = ownership.label(kind, owner.name)
    if jobs.is_part(found.kind, found.job):
        command = sentences.vcctl("job", verb, label, "-n", found.job.namespace)
        raise Refused(f"{found.label} is a part of {label}", hint="Use: " + command)
    if not found.entry.ends:
        raise Refused(f"{found.label} belongs to {label}, which would put it straight back")


def suspend(cluster: Cluster, found: Found) -> None:
    if not _switch(cluster, found, True, check_suspend).is_suspended:
        raise Refused(
            f"{found.label} was not suspended: the server dropped the field {'.'.join(found.entry.switch or ())}",
            hint="Its operator is too old to suspend a job.",
        )


def resume(cluster: Cluster, found: Found, seconds: float, *, force: bool, tell: Callable[[str], None]) -> None:
    """Waits for the old pods first. With `force`, not for longer than `seconds`, nor for pods that are hidden."""
    left: list[Pod] | None = []
    for number, left in enumerate(lookup.polling(lambda: old_pods(cluster, found), seconds)):
        if not left:
            break
        if not number:
            tell(f"Waiting for the old pods of {found.label} to terminate, before it is resumed.")
    if left != [] and not force:
        why = f"{count(len(left), 'old pod')} remained after {seconds:g}s" if left else "its old pods cannot be listed"
        raise Refused(
            f"{found.label} was not resumed: {why}",
            hint="Its operator may fail the job for a pod that is still stopping. Add --force to resume regardless.",
        )
    _switch(cluster, found, False, lambda fresh: check_resume(fresh, force=force))


def old_pods(source: Source, found: Found) -> list[Pod] | None:
    """Those that a suspension has yet to remove; None if that cannot be seen."""
    read = job_pods.read(source, found.kind, found.job)
    if not read.sees(POD, found.job.namespace):
        return None
    return [pod for pod in job_pods.pods_of(read, found.kind, found.job) if pod.is_terminating or not pod.is_finished]


def _switch(cluster: Cluster, found: Found, value: bool, check: Callable[[Found], None]) -> Owner:
    """`check` sees the very version that is changed."""

    def edit(manifest: Manifest) -> None:
        check(Found(found.kind, decoding.convert(found.kind, manifest)))
        editing.put(manifest, found.entry.switch or (), value)

    if (stored := editing.update(cluster, found.kind, found.job, edit)) is None:
        raise Refused(f"{found.label} has been deleted or replaced meanwhile, so nothing was changed")
    job: Owner = decoding.convert(found.kind, stored)
    return job


def await_suspension(source: Source, found: Found, seconds: float) -> None:
    """Until its pods are gone or, where those are hidden, its operator calls it suspended."""

    def reached(job: Owner) -> bool:
        left = old_pods(source, found)
        return _reports_suspension(job) if left is None else not left

    _await(source, found, reached, seconds, "still has pods")


def await_resumption(source: Source, found: Found, seconds: float) -> None:
    """Until its operator has noticed. It may still have to wait for resources."""
    _await(source, found, lambda job: not _reports_suspension(job), seconds, "is still suspended by its operator")


def _await(source: Source, found: Found, reached: Callable[[Owner], bool], seconds: float, late: str) -> None:
    for job in lookup.follow(source, found.kind, found.job, seconds):
        if job is None:
            raise Refused(f"{found.label} was deleted")
        if phases.of(job) == "Failed":
            raise Refused(f"{found.label} is Failed" + (f": {why}" if (why := phases.reason(job)) else ""))
        if reached(job):
            return
    raise Incomplete(f"timed out after {seconds:g}s; {found.label} {late}")


def _reports_suspension(job: Owner) -> bool:
    fields = msgspec.to_builtins(job)
    states = [at(fields, path, "") for path in _STATES]
    states += [each.type for each in job.status.conditions if each.status == "True"]
    return any("suspend" in state.lower() for state in states)

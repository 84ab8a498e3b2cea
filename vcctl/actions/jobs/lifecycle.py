"""Suspending, resuming and awaiting a Job. The rules are those of the job controller's states."""

from collections.abc import Callable

from vcctl import sentences
from vcctl.analysis import job_progress
from vcctl.errors import Incomplete, Refused
from vcctl.objects import ownership
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.stored import holds
from vcctl.objects.volcano.jobs import ABORTED, JOB, Job
from vcctl.sentences import Sentence
from vcctl.sources.cluster import lookup
from vcctl.sources.source import Source


def resubmit_hint(job: Job) -> Sentence:
    return sentences.vcctl("job", "resubmit", job.name, "-n", job.namespace)


def named(kind: AnyKind, name: str) -> str:
    """For a message: `job 'train'`, `pytorchjob/bert`."""
    return f"job {name!r}" if kind == JOB else ownership.label(kind, name)


def check_not_held(job: Object, kind: AnyKind = JOB) -> None:
    """A hold has its own way back, which restores what it changed and removes its record."""
    if hold := holds.on(kind, job):
        raise Refused(
            f"{named(kind, job.name)} has been {hold.state} by an eviction or preemption",
            hint="Undo that with: " + sentences.vcctl("release", hold.label, "-n", job.namespace),
        )


def is_held_briefly(job: Object, kind: AnyKind = JOB) -> bool:
    """Whether vcctl has stopped it to make room, and will start it again."""
    return bool((hold := holds.on(kind, job)) and hold.record and not hold.record.deliberate)


def check_suspend(job: Job) -> None:
    if is_held_briefly(job):
        check_not_held(job)
    if job.is_finished or job.is_terminating:
        state = "being deleted" if job.is_terminating else job.phase
        raise Refused(f"job {job.name!r} is {state}, so there is nothing to suspend")
    if job.phase == "Restarting":
        raise Refused(
            f"job {job.name!r} is Restarting, and Volcano would ignore a suspension now", hint="Try again in a moment."
        )


def check_resume(job: Job, *, force: bool) -> None:
    if job.phase not in ABORTED:
        raise Refused(f"job {job.name!r} is {job.phase or 'new'}, not suspended, so it cannot be resumed")
    if not force:
        check_not_held(job)
    if not job.restarts_left and not force:
        raise Refused(
            f"resuming job {job.name!r} would fail it: a resume counts as a retry, and this would be {_retry(job)}",
            hint="Add --force to resume regardless, or resubmit it, which resets its retries:\n  " + resubmit_hint(job),
        )


def _retry(job: Job) -> str:
    return f"number {job.status.retry_count + 1} with maxRetry {job.spec.max_retry or 3}"


def is_suspended(job: Job) -> bool:
    return job.phase == "Aborted"


def is_resumed(job: Job) -> bool:
    return job.phase in ("Pending", "Running") or job_progress.has_started(job)


def await_suspension(source: Source, job: Job, seconds: float) -> Job:
    return _await(source, job, is_suspended, seconds, lambda now: now.is_finished)


def await_resumption(source: Source, job: Job, seconds: float) -> Job:
    """Until the job is back with the scheduler. It may still have to wait for room."""
    return _await(source, job, is_resumed, seconds, lambda _: False)


def _await(
    source: Source,
    job: Job,
    reached: Callable[[Job], bool],
    seconds: float,
    hopeless: Callable[[Job], bool],
) -> Job:
    for now in lookup.follow(source, JOB, job, seconds):
        if now is None:
            raise Refused(f"job {job.name!r} was deleted")
        if reached(job := now):
            return job
        if job.phase in ("Failed", "Terminating", "Terminated") or hopeless(job):
            why = job.status.state.message or job.status.state.reason
            raise Refused(f"job {job.name!r} is {job.phase}" + (f": {why}" if why else ""))
    raise Incomplete(f"timed out after {seconds:g}s; job {job.name!r} is {job.phase or 'not yet seen by Volcano'}")

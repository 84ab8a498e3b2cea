"""Waiting until jobs of any kind run or complete."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from vcctl.actions.jobs import lifecycle
from vcctl.analysis import job_progress
from vcctl.analysis.holds import status as hold_status
from vcctl.analysis.holds.status import HoldStatus
from vcctl.errors import Refused, UsageError, VcctlError
from vcctl.objects import clock, keys
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.volcano.jobs import ABORTED, JOB, Job
from vcctl.objects.workloads import phases
from vcctl.sentences import Text
from vcctl.sources.cluster import lookup
from vcctl.sources.cluster.jobs import Found
from vcctl.sources.source import Source

Goal = Literal["running", "completed"]
Outcome = tuple[Found, VcctlError | None]
"""The job as it was last seen, and why it did not get there."""


def outcomes(
    source: Source, jobs: Sequence[Found], goal: Goal, seconds: float, *, may_list: bool, tell: Callable[[Text], None]
) -> Iterator[Outcome]:
    """One for each job, as soon as it is known. With `may_list`, a poll costs one request for each kind."""
    if goal == "completed" and (service := next((each for each in jobs if not each.entry.ends), None)):
        raise UsageError(f"{service.label} does not end by itself, so it never completes", hint="Use --for running.")
    waiting, told = {each.label: each for each in jobs}, dict[str, str | None]()

    def read() -> Snapshot:
        wants = (
            Want(each.kind, each.job.namespace, name="" if may_list else each.job.name, required=True)
            for each in waiting.values()
        )
        return source.read(*dict.fromkeys(wants))

    for snapshot in lookup.polling(read, seconds):
        for label, last in list(waiting.items()):
            job = lookup.among(snapshot, last.kind, last.job.name, last.job.namespace)
            if job is None or job.uid != last.job.uid:
                yield waiting.pop(label), Refused(f"{_name(last)} was deleted")
                continue
            now = waiting[label] = Found(last.kind, job)
            hold = _stopped_by(now)
            if hold and hold.status in ("deliberate", "damaged"):
                yield waiting.pop(label), Refused(f"{_name(now)} is held: {hold.summary}", hint=hold.outlook)
                continue
            if hold and hold.status != told.get(label):
                tell(f"{label} is held: {hold.summary}. " + hold.outlook)
            told[label] = hold.status if hold else None
            if not hold and _has_reached(now, goal):
                yield waiting.pop(label), None
            elif refusal := _dead_end(now):
                yield waiting.pop(label), refusal
        if not waiting:
            return
    for last in waiting.values():
        yield last, _late(last, seconds)


def _name(found: Found) -> str:
    return lifecycle.named(found.kind, found.job.name)


def _stopped_by(found: Found) -> HoldStatus | None:
    hold = hold_status.on(found.kind, [found.job], clock.now()).get(found.job.key)
    return hold if hold and hold_status.stops(hold.found) else None


def _has_reached(found: Found, goal: Goal) -> bool:
    phase = phases.of(found.job)
    if goal == "completed":
        return phase == "Completed"
    return job_progress.has_started(found.job) if found.kind == JOB else phase in ("Running", "Completed")


def _dead_end(found: Found) -> Refused | None:
    """Kueue keeps a job suspended until its turn comes, and a brief hold until its command ends."""
    job, phase = found.job, phases.of(found.job)
    is_queued = phase == "Suspended" and job.mark(keys.KUEUE_QUEUE) is not None
    is_stopped = phase in (*ABORTED, "Suspended") and not (is_queued or lifecycle.is_held_briefly(job, found.kind))
    if not is_stopped and phase not in ("Failed", "Terminating", "Terminated"):
        return None
    why = job.status.state.message or job.status.state.reason if isinstance(job, Job) else phases.reason(job)
    return Refused(f"{_name(found)} is {phase}" + (f": {why}" if why else ""))


def _late(found: Found, seconds: float) -> VcctlError:
    job, late = found.job, f"timed out after {seconds:g}s; {_name(found)}"
    if hold := _stopped_by(found):
        return VcctlError(f"{late} is held: {hold.summary}", hint=hold.outlook)
    if not isinstance(job, Job):
        return VcctlError(f"{late} is {phases.of(job)}")
    if job.phase == "Running" and not job_progress.runs(job):
        return VcctlError(f"{late} has too few running pods, although Volcano calls it Running")
    return VcctlError(f"{late} is {job.phase or 'not yet seen by Volcano'}")

"""The Commands of an `abort` hold. Unlike a write they act later, so each is awaited, or else withdrawn."""

import time

from vcctl.actions import commands, editing, writes
from vcctl.errors import VcctlError
from vcctl.objects import decoding
from vcctl.objects.volcano.jobs import ABORTED, JOB, Job
from vcctl.sources.client.api import ApiError
from vcctl.sources.cluster.live import Cluster

_COMMAND_SECONDS = 20.0


def abort(cluster: Cluster, job: Job, run: str, *, dry_run: bool) -> None:
    """A Command cannot carry a UID, but the hold's record was written with one just now."""
    body = commands.manifest(JOB, job, "AbortJob")
    body["metadata"] |= {"name": _name(job, run), "generateName": None}
    writes.send(cluster, "POST", commands.COMMAND.path(job.namespace), body, writes.DRY_RUN if dry_run else None)
    if not dry_run:
        _await_phase(cluster, job, aborted=True)


def withdraw(cluster: Cluster, job: Job, run: str) -> bool:
    """False if the run's Command is not there, as when the controller has taken it."""
    try:
        writes.send(cluster, "DELETE", commands.COMMAND.path(job.namespace, _name(job, run)))
    except ApiError as error:
        if error.code != 404:
            raise
        return False
    return True


def resume(cluster: Cluster, job: Job) -> None:
    commands.send(cluster, JOB, job, "ResumeJob")
    _await_phase(cluster, job, aborted=False)


def _name(job: Job, run: str) -> str:
    return f"vcctl-abort-{run}-{job.uid}"


def _await_phase(cluster: Cluster, job: Job, *, aborted: bool) -> None:
    deadline = time.monotonic() + _COMMAND_SECONDS
    while manifest := editing.read(cluster, JOB, job):
        fresh = decoding.convert(JOB, manifest)
        if (fresh.phase in ABORTED) == aborted or fresh.is_finished:
            return
        if time.monotonic() > deadline:
            verb = "abort" if aborted else "resume"
            raise VcctlError(f"Volcano's controller has not yet acted on the Command to {verb} job/{job.name}")
        time.sleep(0.1)

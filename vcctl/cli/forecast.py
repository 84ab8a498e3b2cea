"""What the scheduler model adds to the job and queue commands. Where it cannot be run, they work all the same."""

import sys
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from vcctl import sentences
from vcctl.actions.writes import Write
from vcctl.analysis import submission
from vcctl.analysis.diagnosis import pending
from vcctl.analysis.diagnosis.findings import Diagnosis
from vcctl.analysis.diagnosis.scope import Key, Scope
from vcctl.analysis.fixes import search
from vcctl.analysis.queues import change as queue_change
from vcctl.cli.env import Env
from vcctl.errors import VcctlError
from vcctl.objects import decoding
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB, Job
from vcctl.objects.volcano.scheduling import QUEUE
from vcctl.sentences import Text
from vcctl.sources import reading
from vcctl.views.queues import change as views

SECONDS = 10.0
"""For the model's search, which is a sideline here."""


def _scope(jobs: Sequence[Job]) -> Scope:
    return Scope(label="jobs", jobs=frozenset(job.key for job in jobs))


def _surveyed(env: Env, namespace: str | None) -> Snapshot:
    with env.terminal.progress(f"Reading {env.source.origin}"):
        return reading.read_cluster(env.source, namespace)


def causes(env: Env, jobs: Sequence[Job]) -> tuple[dict[Key, str], list[Text]]:
    """For each job the code of its first cause, else `starting` or `unknown`; and warnings."""
    try:
        snapshot = _surveyed(env, jobs[0].namespace)
    except VcctlError as error:
        return {job.key: "unknown" for job in jobs}, [f"Cannot find the causes: {error.message}"]
    examined = pending.Examination(snapshot, _scope(jobs), version=env.volcano_version, seconds=SECONDS)
    found = {f.job.key: f.main_cause.code if f.main_cause else f.verdict for f in examined.findings if f.job}
    return found, examined.warnings


def diagnosis(env: Env, job: Job) -> Diagnosis:
    try:
        snapshot = _surveyed(env, job.namespace)
    except VcctlError as error:
        return Diagnosis([], [f"Cannot diagnose the job: {error.message}"], 0)
    return search.diagnose(snapshot, _scope([job]), version=env.volcano_version)


def warn_if_stuck(env: Env, submitted: Sequence[Write]) -> None:
    """The jobs exist by now, so nothing here may make the command fail: a script would submit them again."""
    try:
        snapshot = _surveyed(env, submitted[0].namespace)
        jobs = [_as_admitted(write, snapshot) for write in submitted]
        snapshot = snapshot.edited(put=[(JOB, job) for job in jobs])
        found = pending.diagnose(snapshot, _scope(jobs), version=env.volcano_version, seconds=SECONDS)
    except Exception as error:
        if not isinstance(error, VcctlError):
            env.terminal.warn(f"could not check whether it can start: internal error ({type(error).__name__})")
        elif sys.stderr.isatty():
            env.terminal.note(f"Not checked whether it can start: {error.message}")
        return
    for finding in found.items:
        if finding.verdict == "stuck":
            why = finding.main_cause.message if finding.main_cause else ""
            env.terminal.warn(sentences.join(" ", [f"{finding.target} cannot start unless something is changed.", why]))
            if submitted[0].outcome == "done":
                command = sentences.vcctl("diagnose", "pending", finding.target, "-n", finding.namespace)
                env.terminal.note("For the fixes: " + command)


def _as_admitted(write: Write, snapshot: Snapshot) -> Job:
    """A dry run has not been through the server or Volcano's webhook."""
    job = snapshot.get(JOB, write.name, write.namespace) or decoding.convert(JOB, write.manifest)
    return submission.admitted_job(snapshot, replace(job, metadata=replace(job.metadata, name=write.name)))


def show_effects(env: Env, write: Write, change: Callable[[Snapshot], Snapshot]) -> None:
    try:
        snapshot = _surveyed(env, None)
    except VcctlError as error:
        effects = queue_change.Effects(None, [error.message])
    else:
        effects = queue_change.Effects(None, snapshot.warnings())
        if snapshot.sees(QUEUE):
            with env.terminal.progress("Replaying the scheduler"):
                effects = queue_change.effects(snapshot, change(snapshot), version=env.volcano_version)
    env.terminal.show(views.view(write, effects))

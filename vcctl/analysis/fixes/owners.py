"""Fixes for a job that has no podgroup or pod. The model has no gang to replay for it, so none is verified."""

from collections.abc import Iterator

from vcctl import sentences
from vcctl.analysis.diagnosis import owners
from vcctl.analysis.diagnosis.findings import Finding, Fix
from vcctl.analysis.fixes import changes, setup
from vcctl.analysis.fixes.steps import Harm, Step
from vcctl.objects import podless
from vcctl.objects.podless import Workload
from vcctl.objects.snapshot import Snapshot


def fixes(snapshot: Snapshot, finding: Finding) -> list[Fix]:
    cause, steps = finding.causes[0], list[Step]()
    if cause.code == "queue-missing":
        jobs = (job for job in podless.not_running(snapshot, finding.namespace) if job.label == finding.target)
        steps += (step for job in jobs for step in _move(snapshot, job))
        steps.append(setup.create_queue(cause.subject))
    elif cause.code == "queue-closed":
        steps.append(setup.open_queue(snapshot, cause.subject))
    return [
        Fix(
            summary=step.summary,
            verified=False,
            commands=step.commands or [changes.command(change) for change in step.changes],
            changes=step.changes,
            notes=[step.caveat] if step.caveat else [],
        )
        for step in steps
    ]


def _move(snapshot: Snapshot, job: Workload) -> Iterator[Step]:
    """Kubeflow's kinds do not let their queue be edited. The job has no pods, so resubmitting it loses nothing."""
    if (named := owners.queue_of(job)) and (near := setup.meant_queue(snapshot, named[0])):
        patch = [changes.put(named[1], near)]
        command = sentences.vcctl(
            "job", "resubmit", job.label, "-n", job.owner.namespace, "--patch", changes.as_json(patch)
        )
        change = changes.resubmit(job.kind, job.owner, patch)
        yield Step(Harm.OWN_MISTAKE, f"Move it to queue {near}", [change], commands=[command])

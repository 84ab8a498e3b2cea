"""Whether a Volcano Job has really started, going by the Job alone."""

from vcctl.objects.volcano.jobs import Job


def runs(job: Job) -> bool:
    """The phase is not enough: a Job reads Running with no replicas, and after that until it has pods again."""
    status = job.status
    started = status.running + status.succeeded + status.failed
    return job.phase == "Running" and job.replicas > 0 and started >= max(job.spec.min_available, 1)


def has_started(job: Job) -> bool:
    return job.phase in ("Completing", "Completed") or runs(job)

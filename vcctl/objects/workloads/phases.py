"""The phase of a job of any kind, in Volcano's words where it has one for that."""

from vcctl.objects.kubernetes.owners import Owner
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.meta import Object
from vcctl.objects.volcano.jobs import FINAL_PHASES, Job
from vcctl.objects.workloads.dlrover import ElasticJob
from vcctl.objects.workloads.ray import RayJob

_OF_DRIVER = {"Running": "Running", "Succeeded": "Completed", "Failed": "Failed"}


def of(job: Object) -> str:
    """A Volcano Job's own. Of others: Pending, Running, Restarting, Suspended, Completed, Terminated or Failed."""
    if isinstance(job, Job):
        return job.phase or "Pending"
    if isinstance(job, Pod):
        return _OF_DRIVER.get(job.status.phase, "Pending")
    if not isinstance(job, Owner):
        raise TypeError(f"{type(job).__name__} is not a job")
    if isinstance(job, RayJob) and job.phase == "Completed" and job.status.job_status == "STOPPED":
        return "Terminated"  # KubeRay calls it Complete, but counts no success
    if isinstance(job, ElasticJob) and job.phase == "Suspended" and _is_true(job, "Running"):
        return "Running"  # `suspend` leaves its pods running
    if job.spec.replicas == 0:
        return "Suspended"  # a Deployment with no replicas is Available
    if job.phase in ("Pending", "Running") and _is_true(job, "RestartingJobSet"):
        return "Restarting"
    return job.phase


def is_finished(job: Object) -> bool:
    return of(job) in FINAL_PHASES


def reason(job: Object) -> str:
    """Why it failed, in its controller's words; empty if it has not, or they are not among its conditions."""
    if of(job) != "Failed":
        return ""
    if isinstance(job, Job):
        return job.status.state.message or job.status.state.reason
    conditions = job.status.conditions if isinstance(job, Owner) else ()
    return next((each.message or each.reason for each in conditions if each.type == "Failed"), "")


def _is_true(job: Owner, condition: str) -> bool:
    return any(each.type == condition and each.status == "True" for each in job.status.conditions)

"""Volcano's Job. Mirrors pkg/controllers/job: job_controller_handler.go raises events, and applyPolicies acts."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

from vcctl.objects import keys
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.manifest import Manifest
from vcctl.objects.volcano.jobs import ABORTED, JOB, Job, Policy
from vcctl.objects.workloads.base import (
    KILLED,
    Consequence,
    Group,
    Loss,
    Path,
    Retries,
    Role,
    WorkloadKind,
    at,
    entries,
    name_of,
    number,
)

_RESTARTS = ("RestartPod", "RestartPartition", "RestartTask", "RestartJob")
_SEVERITY = (*_RESTARTS, "AbortJob", "CompleteJob", "TerminateJob")
_TASKS = ("spec", "tasks")


class _Fired(Struct):
    pod: Pod
    policy: Policy
    condition: str
    """What must happen for it to fire; empty if it surely does."""


class VolcanoJobs(WorkloadKind):
    kind = JOB
    scales_down = "highest"
    keeps_names = awaits_admission = True

    @property
    def is_holdable(self) -> bool:
        """It has no switch: its tasks are scaled to 0, or a Command aborts it."""
        return True

    def may_hold(self, path: Path) -> bool:
        in_task = len(path) == 4 and path[:2] == _TASKS and path[3] in ("replicas", "minAvailable")
        return in_task or path == ("spec", "minAvailable")

    def roles(self, manifest: Manifest) -> list[Role]:
        return [
            Role(
                str(at(manifest, (*task, "name")) or f"default{task[-1]}"),
                number(manifest, (*task, "replicas"), 0),
                (*task, "template"),
            )
            for task in entries(manifest, _TASKS)
        ]

    def podgroup(self, manifest: Manifest) -> Group:
        of_tasks = sum(
            number(manifest, (*task, "minAvailable"), number(manifest, (*task, "replicas"), 0))
            for task in entries(manifest, _TASKS)
        )
        return Group(f"{name_of(manifest)}-*", number(manifest, ("spec", "minAvailable"), 0) or of_tasks)

    def retries(self, owner: Job, pods: Sequence[Pod]) -> Retries:
        """Only a policy restarts a Job."""
        policies = (*owner.spec.policies, *(policy for task in owner.spec.tasks for policy in task.policies))
        if not (owner.status.retry_count or any(policy.action in _RESTARTS for policy in policies)):
            return Retries(0, 0, "no policy restarts it")
        return Retries(owner.status.retry_count, owner.restarts_left, f"maxRetry {owner.spec.max_retry or 3}")

    def held(self, loss: Loss) -> Consequence:
        """Its policies fire for pods that scaling removes, just as for evicted ones."""
        return self.evicted(loss)

    def evicted(self, loss: Loss) -> Consequence:
        job: Job | None = loss.owner
        if not job:
            return Consequence("unknown, as its Job's policies could not be read", unread=JOB)
        if job.is_finished or job.phase in ABORTED:
            return Consequence(f"none, as the job is {job.phase}")
        if loss.lever == "abort":
            return _spending(job, 1, "starts again when resumed", ())
        rerun = sum(pod.is_finished for pod in loss.pods)
        again = f"; {rerun} finished pod{'s' if rerun > 1 else ''} will run again" if rerun else ""
        if not (fired := [*(each for pod in loss.pods for each in _on_deletion(job, pod)), *_on_success(job, loss)]):
            return Consequence((loss.after_hold if loss.lever else "is re-created") + again)
        gravest = max(fired, key=lambda each: (_SEVERITY.index(each.policy.action), not each.condition))
        policy = gravest.policy
        when = gravest.condition + (f"unless it runs again within {policy.timeout}, " if policy.timeout else "")
        lead = f"{when}policy {policy.action}"
        if policy.action in ("TerminateJob", "CompleteJob"):
            return Consequence(f"{lead} ends the job permanently", ends=True, also=loss.others)
        if policy.action == "AbortJob":
            ends = not job.restarts_left
            fate = "permanently, as no retry is left to resume it with" if ends else "until someone resumes it"
            return Consequence(f"{lead} stops the job {fate}", ends=ends, stops=not ends, also=loss.others)
        scopes = {_scope(each.policy.action, each.pod) for each in fired}
        also = [pod for pod in loss.others if any(_scope(action, pod) in scopes for action in _RESTARTS)]
        # RestartJob makes every later event stale. The narrower restarts silence only pods that still exist, so pods
        # that go together can each spend a retry.
        narrow = sum(each.policy.action != "RestartJob" for each in fired)
        what = policy.action.removeprefix("Restart").lower()
        return _spending(job, narrow + (narrow < len(fired)), f"{lead} restarts the {what}{again}", also)


def _scope(action: str, pod: Pod) -> tuple[str, ...]:
    """What a restart of this pod takes with it. Pods with equal scopes go together."""
    match action:
        case "RestartJob":
            return (action,)
        case "RestartTask":
            return action, pod.role
        case "RestartPartition":
            return action, pod.role, pod.labels.get(keys.PARTITION, "")
    return action, pod.name


def _spending(job: Job, retries: int, what: str, also: Sequence[Pod]) -> Consequence:
    if retries > job.restarts_left:
        used = f"retryCount {job.status.retry_count} + {retries} reaches maxRetry {job.spec.max_retry or 3}"
        return Consequence(f"{what}, which fails it permanently ({used})", retries, ends=True, also=also)
    left = job.restarts_left - retries
    spent = "1 retry" if retries == 1 else f"up to {retries} retries"
    return Consequence(f"{what}, spending {spent}; it survives {left or 'no'} more", retries, also=also)


def policy_for(job: Job, role: str, event: str, code: int | None = None) -> Policy | None:
    """The first that matches, the task's before the job's, if it does any harm."""
    for policy in (
        *(each for task in job.spec.tasks if task.name == role for each in task.policies),
        *job.spec.policies,
    ):
        if {event, "*"} & {policy.event, *policy.events} or (code and policy.exit_code == code):
            return policy if policy.action in _SEVERITY else None
    return None


def _on_deletion(job: Job, pod: Pod) -> Iterator[_Fired]:
    """Deletion always raises PodEvicted. A container that stops with an error raises PodFailed first."""
    if evicted := policy_for(job, pod.role, "PodEvicted"):
        yield _Fired(pod, evicted, "")
    if pod.holds_room and (
        failed := [each for code in KILLED if (each := policy_for(job, pod.role, "PodFailed", code))]
    ):
        yield _Fired(pod, max(failed, key=lambda each: _SEVERITY.index(each.action)), "if a pod exits with an error, ")


def _on_success(job: Job, loss: Loss) -> Iterator[_Fired]:
    """A container that exits with 0 as it is stopped succeeds. A task with that many successes raises TaskCompleted."""
    running = [pod for pod in loss.pods if pod.status.phase == "Running"]
    stopped = Counter(pod.role for pod in running)
    for task in job.spec.tasks:
        policy = policy_for(job, task.name, "TaskCompleted") if stopped[task.name] else None
        if not policy or policy is policy_for(job, task.name, "PodFailed"):
            continue  # a pod fails or succeeds, never both
        if 0 < loss.replicas.get(task.name, task.replicas) <= stopped[task.name] + loss.succeeded(task.name):
            pod = next(pod for pod in running if pod.role == task.name)
            yield _Fired(pod, policy, f"if task {task.name} exits with 0 on SIGTERM, that is TaskCompleted, and ")

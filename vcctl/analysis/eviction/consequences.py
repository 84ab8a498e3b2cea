"""What losing some pods does to their job: policies that fire, retries spent, a gang left below its minimum.

Where the outcome depends on how a container takes SIGTERM, or on timing, the worse case is assumed.
"""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from vcctl.analysis.eviction.work import Work, is_placed
from vcctl.analysis.words import count
from vcctl.objects import keys, ownership
from vcctl.objects.holds import Hold
from vcctl.objects.jobs import ABORTED, JOB, Job, Policy
from vcctl.objects.meta import AnyKind
from vcctl.objects.owners import Owner, RestartLimit
from vcctl.objects.pods import Pod
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano import PODGROUP, PodGroup
from vcctl.scheduler.controllers import PARTITION
from vcctl.scheduler.gangs import RUNNING, Gang, Task

KILLED = (143, 137)
"""The exit codes of a container that SIGTERM or SIGKILL ended."""
_RESTARTS = ("RestartPod", "RestartPartition", "RestartTask", "RestartJob")
_SEVERITY = (*_RESTARTS, "AbortJob", "CompleteJob", "TerminateJob")
_INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"
_HEADS = {
    ("spark-role", "driver"): "Spark driver",
    ("ray.io/node-type", "head"): "Ray head",
    ("training.kubeflow.org/replica-type", "launcher"): "MPI launcher",
    ("training.kubeflow.org/job-role", "launcher"): "MPI launcher",
    ("elasticjob.dlrover/replica-type", "dlrover-master"): "DLRover master",
}


class Consequence(Struct):
    text: str
    retries: int = 0
    ends: bool = False
    """The job fails or ends for good."""
    stops: bool = False
    """The job stays aborted until someone resumes it."""
    uncertain: bool = False
    """An operator decides, by rules that vcctl does not know."""
    also: Sequence[Pod] = ()
    """Further pods that the job's controller deletes."""
    stranded: Sequence[Pod] = ()
    """Pods left running in a gang that has fallen below its minimum."""
    unread: AnyKind | None = None
    """The kind that would have to be read to know."""


def of(snapshot: Snapshot, work: Work, pods: Sequence[Pod], hold: Hold | None = None) -> Consequence:
    """Of evicting `pods`, or of the hold that removes them."""
    pods = [pod for pod in pods if not pod.is_terminating]
    if not pods and not hold:
        return Consequence("already terminating")
    result = for_owner(snapshot, work, pods, hold)
    if result.ends or result.stops or not pods:
        return result
    gone, notes = {pod.name for pod in (*pods, *result.also)}, [result.text]
    for name in sorted({pod.group for pod in pods} - {""}):
        if group := snapshot.get(PODGROUP, name, work.namespace):
            if left := stranded(snapshot, group, gone):
                result.stranded = [*result.stranded, *left]
                notes.append(f"the gang falls below its minimum, and {count(len(left), 'pod')} left will wait idle")
        elif not snapshot.sees(PODGROUP, work.namespace):
            notes.append("its gang's minimum is unknown")
    result.text = "; ".join(notes)
    return result


def stranded(snapshot: Snapshot, group: PodGroup, gone: set[str]) -> list[Pod]:
    """The members that would be left running below the gang's minimum, which it meets now."""
    present = occupying(snapshot, group)
    left = [pod for pod in present if pod.name not in gone]
    if not left or meets_minimum(group, left) or not meets_minimum(group, present):
        return []
    return [pod for pod in left if pod.holds_room]


def occupying(snapshot: Snapshot, group: PodGroup) -> list[Pod]:
    """The members that count towards the minimum."""
    return [pod for pod in ownership.members(snapshot, group) if is_placed(pod) or pod.status.phase == "Succeeded"]


def as_gang(group: PodGroup, pods: Sequence[Pod]) -> Gang:
    """The podgroup as the scheduler would count it with these pods running."""
    gang = Gang(group, group.spec.queue, 0, job=None, sub_groups=True)
    for pod in pods:
        gang.adopt(task := Task(pod, pod.requests, gang))
        task.state = RUNNING
        gang.count(task, 1)
    return gang


def meets_minimum(group: PodGroup, pods: Sequence[Pod]) -> bool:
    return len(pods) >= group.spec.min_member and as_gang(group, pods).is_ready()


def has_minimum_placed(snapshot: Snapshot, group: PodGroup) -> bool:
    present = occupying(snapshot, group)
    return bool(present) and meets_minimum(group, present)


def for_owner(snapshot: Snapshot, work: Work, pods: Sequence[Pod], hold: Hold | None) -> Consequence:
    """What the pods' controller does, leaving the gang's minimum aside."""
    if work.job:
        return _for_volcano_job(work.job, work, pods, hold)
    if hold:
        return Consequence("starts again when the hold is lifted")
    if work.owner and work.owner.kind == JOB and not snapshot.sees(JOB, work.namespace):
        return Consequence("unknown, as its Job's policies could not be read", unread=JOB)
    live = [pod for pod in pods if not pod.is_finished]
    if not live:
        return Consequence("has finished; only its logs are lost")
    heads = (name for pod in live for (key, value), name in _HEADS.items() if pod.labels.get(key) == value)
    if head := next(heads, ""):
        return Consequence(f"the whole job may end with its {head}", ends=True, also=_others(work, pods))
    if any(not pod.controller for pod in live):
        return Consequence("is not re-created")
    link = next(ownership.chain(snapshot, live[0]))
    if link.found is None and snapshot.sees(link.kind, work.namespace):
        return Consequence("is not re-created, as its owner is gone")
    if (link.kind.group, link.kind.name) == ("batch", "Job"):
        outcomes = [_for_batch_job(snapshot, work, [p for p in live if p.controller == each]) for each in _owners(live)]
        return max(outcomes, key=lambda each: (each.ends, bool(each.unread), len(each.also), each.retries))
    if work.owner and work.owner.kind.name == "LeaderWorkerSet":
        index = "leaderworkerset.sigs.k8s.io/group-index"
        groups = {pod.labels.get(index) for pod in live}
        peers = [pod for pod in _others(work, pods) if pod.labels.get(index) in groups]
        return Consequence("its leader and workers are all re-created", also=peers)
    if link.kind.group == "apps" or link.kind.name == "ReplicationController":
        return Consequence("is re-created")
    return Consequence(f"its {link.kind.name} decides whether to re-create it or count a failure", uncertain=True)


def _owners(pods: Sequence[Pod]) -> list[object]:
    return list({pod.controller.name: pod.controller for pod in pods if pod.controller}.values())


def _others(work: Work, pods: Sequence[Pod]) -> list[Pod]:
    names = {pod.name for pod in pods}
    return [pod for pod in work.placed if pod.name not in names]


def _for_volcano_job(job: Job, work: Work, pods: Sequence[Pod], hold: Hold | None) -> Consequence:
    if job.is_finished or job.phase in ABORTED:
        return Consequence(f"none, as the job is {job.phase}")
    if hold and hold.lever == "abort":
        return _spending(job, 1, "starts again when resumed", ())
    fired = [(pod, *each) for pod in pods for each in _policies(job, pod)]
    rerun = sum(pod.is_finished for pod in pods)
    again = f"; {count(rerun, 'finished pod')} will run again" if rerun else ""
    if not fired:
        return Consequence(("starts again when the hold is lifted" if hold else "is re-created") + again)
    _, policy, certain = max(fired, key=lambda each: (_SEVERITY.index(each[1].action), each[2]))
    when = "" if certain else "if a pod exits with an error, "
    when += f"unless it runs again within {policy.timeout}, " if policy.timeout else ""
    lead = f"{when}policy {policy.action}"
    if policy.action in ("TerminateJob", "CompleteJob"):
        return Consequence(f"{lead} ends the job for good", ends=True, also=_others(work, pods))
    if policy.action == "AbortJob":
        fate = "until someone resumes it" if job.restarts_left else "for good, as no retry is left to resume it with"
        ends = not job.restarts_left
        return Consequence(f"{lead} stops the job {fate}", ends=ends, stops=not ends, also=_others(work, pods))
    scopes = {_scope(each.action, pod) for pod, each, _ in fired}
    also = [pod for pod in _others(work, pods) if any(_scope(action, pod) in scopes for action in _RESTARTS)]
    # RestartJob makes every later event stale. The narrower restarts silence only pods that still exist, so pods that
    # go together can each spend a retry.
    narrow = sum(each.action != "RestartJob" for _, each, _ in fired)
    retries = narrow + (narrow < len(fired))
    what = policy.action.removeprefix("Restart").lower()
    return _spending(job, retries, f"{lead} restarts the {what}{again}", also)


def _scope(action: str, pod: Pod) -> tuple[str, ...]:
    """What a restart of this pod takes with it. Pods with equal scopes go together."""
    match action:
        case "RestartJob":
            return (action,)
        case "RestartTask":
            return action, pod.role
        case "RestartPartition":
            return action, pod.role, pod.labels.get(PARTITION, "")
    return action, pod.name


def _spending(job: Job, retries: int, what: str, also: Sequence[Pod]) -> Consequence:
    if retries > job.restarts_left:
        used = f"retryCount {job.status.retry_count} + {retries} reaches maxRetry {job.spec.max_retry or 3}"
        return Consequence(f"{what}, which fails it for good ({used})", retries, ends=True, also=also)
    left = job.restarts_left - retries
    spent = "1 retry" if retries == 1 else f"up to {retries} retries"
    text = f"{what}, spending {spent}; it survives {left or 'no'} more"
    return Consequence(text, retries, also=also)


def _policies(job: Job, pod: Pod) -> Iterator[tuple[Policy, bool]]:
    """The policies that the pod's deletion can fire, and whether each surely does.

    Deletion always raises PodEvicted. A container that exits with an error as it is stopped raises PodFailed first.
    """
    role = pod.annotations.get(keys.ROLE) or pod.role
    policies = [*(each for task in job.spec.tasks if task.name == role for each in task.policies), *job.spec.policies]

    def first(event: str, code: int | None) -> Policy | None:
        matches = (p for p in policies if {event, "*"} & {p.event, *p.events} or (code and p.exit_code == code))
        found = next(matches, None)
        return found if found and found.action in _SEVERITY else None

    if policies and (evicted := first("PodEvicted", None)):
        yield evicted, True
    if policies and pod.holds_room and (failed := [found for code in KILLED if (found := first("PodFailed", code))]):
        yield max(failed, key=lambda each: _SEVERITY.index(each.action)), False


def _for_batch_job(snapshot: Snapshot, work: Work, pods: Sequence[Pod]) -> Consequence:
    link = next(ownership.chain(snapshot, pods[0]))
    job = link.found
    if not isinstance(job, Owner):
        return Consequence("unknown, as its Job's backoffLimit could not be read", unread=link.kind)
    action = _failure_action(job)
    if action == "Ignore":
        return Consequence("is re-created; its Job ignores disruptions")
    limit, failed = 6 if job.spec.backoff_limit is None else job.spec.backoff_limit, job.status.failed + len(pods)
    if job.spec.backoff_limit_per_index is not None:
        earlier = (pod.annotations.get(_INDEX_FAILURES, "0") for pod in pods)
        limit, failed = job.spec.backoff_limit_per_index, 1 + max(int(n) if n.isdecimal() else 0 for n in earlier)
    if action == "Count" and failed <= limit:
        return Consequence(f"is re-created, and counts as failure {failed} of {limit} allowed", len(pods))
    top = work.owner.found if work.owner else None
    if isinstance(top, Owner) and isinstance(restarts := top.spec.failure_policy, RestartLimit):  # noqa: SIM102
        if top.status.restarts < restarts.max_restarts:
            text = f"the whole set restarts, for time {top.status.restarts + 1} of {restarts.max_restarts} allowed"
            return Consequence(text, 1, also=_others(work, pods))
    why = f"failure {failed} exceeds backoffLimit {limit}" if action == "Count" else f"podFailurePolicy says {action}"
    return Consequence(f"the job fails for good ({why})", len(pods), ends=True, also=_others(work, pods))


def _failure_action(job: Owner) -> str:
    """What a batch Job's podFailurePolicy makes of an evicted pod. The first rule that matches decides."""
    for rule in job.spec.pod_failure_policy.rules if job.spec.pod_failure_policy else ():
        if any(each.type == "DisruptionTarget" and each.status in ("", "True") for each in rule.on_pod_conditions):
            return rule.action
        if codes := rule.on_exit_codes:
            hits = [(code in codes.values) == (codes.operator == "In") for code in KILLED]
            if all(hits) or (any(hits) and rule.action != "Ignore"):
                return rule.action
    return "Count"

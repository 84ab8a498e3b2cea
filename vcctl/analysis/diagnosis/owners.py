"""Jobs of other kinds than Volcano's that the scheduler cannot start: they are suspended, or their pods are missing."""

import re
from collections import defaultdict
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from vcctl import sentences
from vcctl.analysis.diagnosis import blockers, held
from vcctl.analysis.diagnosis.catalogue import RANK
from vcctl.analysis.diagnosis.findings import Cause, Finding
from vcctl.analysis.diagnosis.scope import Scope
from vcctl.analysis.holds import status as hold_status
from vcctl.errors import NotFound
from vcctl.objects import clock, keys, ownership, podless, quantity, workloads
from vcctl.objects.kubernetes.core import EVENT, Event
from vcctl.objects.ownership import Target
from vcctl.objects.podless import Workload
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import PODGROUP, QUEUE
from vcctl.objects.workloads.base import Path, at, total

SUSPENDED, NO_PODS, REFUSED = "job-suspended", "no-pods-created", "pod-creation-refused"

_QUEUE_FIELDS: tuple[Path, ...] = (
    ("spec", "runPolicy", "schedulingPolicy", "queue"),
    ("spec", "batchSchedulerOptions", "queue"),
)
_RAY_QUEUE: Path = ("metadata", "labels", keys.QUEUE)
_TOO_FEW = ("gang-too-few-pods", "role-too-few-pods", "subgroup-too-few", "gang-broken")
_KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"
_USUAL_DELAY = 60
"""Seconds within which a controller is expected to act on a new job."""
_LONGEST_RETRY = 1500
"""Seconds within which a failure that lasts is reported again: the longest back-off, and the event's own delay."""
_LONGEST_MESSAGE = 600
_PASSING = re.compile(
    r'already exists|object has been modified|serviceaccount "default" not found|status unknown for quota'
    r"|[Tt]oo many requests|etcdserver"
)
_QUOTA = re.compile(r"exceeded quota: .*requested: (\S+), used: \S+, limited: (\S+)")


def resolve(snapshot: Snapshot, text: str, namespace: str | None) -> Target:
    """As `held.resolve`, and also for an owner that has no podgroup or pod. A part stands for its job."""
    try:
        return held.resolve(snapshot, text, namespace)
    except NotFound:
        stand_ins = [(PODGROUP, podless.stand_in(*each)) for each in podless.owners(snapshot, namespace)]
        name = text.rpartition("/")[2]
        named = [each for each in stand_ins if each[1].metadata.owner_references[0].name == name]
        found = ownership.resolve(snapshot.edited(named or stand_ins), text, namespace)  # all, to suggest a name
        return Target(ownership.label_of(snapshot, found.groups[0]), found.namespace)


def reviewed(snapshot: Snapshot, scope: Scope, findings: list[Finding]) -> list[Finding]:
    """With what the owners add. A finding that they overrule is replaced, so that the look-ahead leaves it alone."""
    by_job: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for finding in findings:
        by_job[finding.namespace, finding.target].append(finding)
    for job in podless.not_running(snapshot, scope.namespace):
        key = job.owner.namespace, job.label
        known, is_named = by_job.get(key, []), scope.label == job.label
        codes = {cause.code for finding in known for cause in finding.causes}
        if (scope.label and not (known or is_named)) or codes & {hold_status.CODE, "held-by-kueue"}:
            continue
        if job.is_suspended:
            by_job[key] = [_suspended(job)] if known or is_named else []
        elif known:
            by_job[key] = [_overruled(snapshot, job, finding) for finding in known]
        elif job.failure or job.lacks_pods:
            by_job[key] = list(filter(None, [_without_pods(snapshot, job, is_named)]))
    return [finding for each in by_job.values() for finding in each]


def queue_of(job: Workload) -> tuple[str, Path] | None:
    """The queue that its operator puts on its podgroup, and the field that names it."""
    manifest = msgspec.to_builtins(job.owner)
    paths = (_RAY_QUEUE,) if job.kind.group == "ray.io" else _QUEUE_FIELDS
    return next(((str(name), path) for path in paths if (name := at(manifest, path))), None)


def _finding(job: Workload) -> Finding:
    group, named = next(iter(job.groups), None), queue_of(job)
    return Finding(
        target=job.label,
        namespace=job.owner.namespace,
        verdict="stuck",
        group=group,
        queue=group.spec.queue if group else named[0] if named else job.owner.mark(keys.QUEUE_OF_POD),
        since=job.owner.created,
    )


def _suspended(job: Workload) -> Finding:
    """Someone meant that, so there is no fix: the cause only says how to resume it."""
    finding, message = _finding(job), f"The {job.kind.name} is suspended, so its controller runs no pods for it."
    since = (c.last_transition_time for c in job.owner.status.conditions if (c.type, c.status) == ("Suspended", "True"))
    finding.since = clock.moment(next(since, None)) or finding.since
    if queue := job.owner.labels.get(_KUEUE_QUEUE):
        finding.verdict, finding.causes = "unknown", [Cause(SUSPENDED, message)]
        finding.notes = [f"Kueue resumes {job.label} when it admits the job to queue {queue}."]
    else:
        resume = sentences.vcctl("job", "resume", job.label, "-n", job.owner.namespace)
        finding.causes = [Cause(SUSPENDED, message, detail="It stays so until someone runs `" + resume + "`.")]
    return finding


def _overruled(snapshot: Snapshot, job: Workload, finding: Finding) -> Finding:
    """The model does not know why pods are missing, nor that they are on their way."""
    is_told = any(cause.code == REFUSED for cause in finding.causes)
    if is_told or not job.lacks_pods:
        return finding
    if not (failure := _failure(snapshot, job)):
        is_early = finding.causes and all(each.code in _TOO_FEW for each in finding.causes)
        note = f"The controller of {job.label} may still create its pods. If they do not come, read its log."
        return replace(finding, verdict="unknown", notes=[note]) if is_early and _may_grow(snapshot, job) else finding
    cause, doubt = failure
    causes = [*finding.causes]
    causes.insert(sum(RANK[each.code] < RANK[cause.code] for each in causes), cause)
    return replace(finding, verdict="unknown" if doubt else "stuck", causes=causes, notes=[doubt] if doubt else [])


def _may_grow(snapshot: Snapshot, job: Workload) -> bool:
    """Whether it has no pod yet, or has just got some of the pods that its spec asks for."""
    if not job.pods:
        return True
    is_recent = any(snapshot.now - (pod.created or 0) < _USUAL_DELAY for pod in job.pods)
    return is_recent and len(job.pods) < (_size(job) or 0)


def _without_pods(snapshot: Snapshot, job: Workload, is_named: bool) -> Finding | None:
    finding = _finding(job)
    finding.group = None  # any that it has does not wait
    finding.since = _resumed(snapshot, job) or finding.since
    if not (job.pods or job.groups) and (cause := _queue_refusal(snapshot, job)):
        finding.causes = [cause]
    elif failure := _failure(snapshot, job):
        cause, doubt = failure
        finding.causes = [cause]
        if job.failure:
            finding.since = clock.moment(job.failure.last_transition_time) or finding.since
        if doubt:
            finding.verdict, finding.notes = "unknown", [doubt]
    elif job.pods or job.groups or job.owner.phase == "Running" or _size(job) == 0:
        return None
    elif job.kind.group == "apps" and not is_named:
        return None  # nothing ties a silent Deployment to Volcano
    else:
        finding.verdict, finding.causes = "unknown", [_silence(snapshot, job)]
    return finding


def _resumed(snapshot: Snapshot, job: Workload) -> float | None:
    """For a job that is not suspended. If its status still says that it is, its controller has yet to notice."""
    for condition in job.owner.status.conditions:
        if condition.type == "Suspended":
            return snapshot.now if condition.status == "True" else clock.moment(condition.last_transition_time)
    return None


def _size(job: Workload) -> int | None:
    """How many pods its spec asks for; None if that is not read."""
    entry = workloads.of(job.kind)
    try:
        roles = entry.roles(msgspec.to_builtins(job.owner)) if entry else []
    except ValueError:
        roles = []
    return total(roles) if roles else None


def _queue_refusal(snapshot: Snapshot, job: Workload) -> Cause | None:
    """Volcano's webhook refuses a podgroup unless its queue is open. Kubeflow's operator only logs that."""
    if not (named := queue_of(job)) or not snapshot.sees(QUEUE):
        return None
    detail = "Volcano refuses a podgroup for it, so its operator creates no pods."
    if not (queue := snapshot.get(QUEUE, named[0])):
        return replace(blockers.missing_queue(snapshot, named[0]), detail=detail)
    if not queue.is_open:
        return Cause("queue-closed", f"Queue {queue.name} is not open.", detail=detail, subject=queue.name)
    return None


def _silence(snapshot: Snapshot, job: Workload) -> Cause:
    resumed, named = _resumed(snapshot, job), queue_of(job)
    age = snapshot.now - (resumed or job.owner.created or snapshot.now)
    checks = [] if age < _USUAL_DELAY else ["Check that its controller runs, and read its log."]
    if named and not snapshot.sees(QUEUE):
        checks.insert(0, f"It gets none unless queue {named[0]} exists and is open, and queues could not be read.")
    if (gap := snapshot.gaps.get(EVENT)) and not snapshot.sees(EVENT, job.owner.namespace):
        checks.append(f"Its events may say why. {gap.message}")
    began = "resumed" if resumed else "created"
    message = f"It was {began} {clock.age(max(age, 0))} ago, and has no podgroup or pod yet."
    return Cause(NO_PODS, message, detail=" ".join(checks))


def _failure(snapshot: Snapshot, job: Workload) -> tuple[Cause, str] | None:
    """What its controller last could not create; and why that may pass by itself, or an empty string."""
    condition = job.failure
    if condition and condition.message:
        reason, message, age = condition.reason, condition.message, 0.0
    elif event := _last_event(snapshot, job):
        reason, message, age = event.reason, event.message.removeprefix("Error creating: "), snapshot.now - event.time
    elif condition:
        reason, message, age = condition.reason, "the reason is not recorded", 0.0
    else:
        return None
    said = message if len(message) <= _LONGEST_MESSAGE else message[:_LONGEST_MESSAGE] + "..."
    if podless.POD_REFUSED.fullmatch(reason):
        cause = Cause(REFUSED, f"The API server refuses its pods: {said}")
    else:
        cause = Cause("job-setup-failed", f"Its operator could not set it up: {said}")
    if age > _LONGEST_RETRY:
        return cause, f"The last failure of {job.label} is {clock.age(age)} old, and may no longer hold."
    if _PASSING.search(message):
        return cause, f"The controller of {job.label} tries again, and such a failure usually passes."
    if "exceeded quota" in message and not _is_above_quota(message):
        return cause, f"The pods of {job.label} are created once the quota has room. Whether it will is not known."
    return cause, ""


def _last_event(snapshot: Snapshot, job: Workload) -> Event | None:
    """Of the job or its parts, unless it has been resumed or has got a pod since."""
    index = snapshot.derived(_failures)
    events = (
        event
        for kind, part in job.parts
        for event in index.get((part.namespace, kind.name, part.name), ())
        if event.involved_object.uid in ("", part.uid) or not part.uid
    )
    resumed = (clock.moment(c.last_transition_time) for c in job.owner.status.conditions if c.type == "Suspended")
    progress = max(filter(None, (*resumed, *(pod.created for pod in job.pods))), default=0)
    return max((event for event in events if event.time >= progress), key=lambda e: (e.time, e.name), default=None)


def _failures(snapshot: Snapshot) -> Mapping[tuple[str, str, str], list[Event]]:
    index = defaultdict(list)
    for event in filter(podless.reports_failure, snapshot.all(EVENT)):
        index[event.namespace, event.involved_object.kind, event.involved_object.name].append(event)
    return index


def _is_above_quota(message: str) -> bool:
    """Whether, by the server's message, one pod asks for more than the whole quota."""
    if not (match := _QUOTA.search(message)):
        return False
    try:
        asked, limit = (quantity.amounts(dict(re.findall(r"([^=,]+)=([\w.]+)", each))) for each in match.groups())
    except ValueError:
        return False
    return any(amount > limit.get(name, amount) for name, amount in asked.items())

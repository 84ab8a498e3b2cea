"""The holds that keep a job's pods away, and why some work cannot be held."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

import msgspec

from vcctl import sentences
from vcctl.analysis.eviction import consequences, keepers, protection
from vcctl.analysis.eviction.work import Work
from vcctl.objects.kubernetes.nodes import NODE, Node
from vcctl.objects.kubernetes.owners import AUTOSCALER, Owner
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import holds
from vcctl.objects.stored.holds import Change, Hold
from vcctl.objects.volcano.jobs import ABORTED, JOB, Job
from vcctl.objects.volcano.scheduling import PODGROUP, PodGroup
from vcctl.objects.workloads.base import REPLICAS, WorkloadKind, at
from vcctl.sentences import Text

_INSTANCE = "app.kubernetes.io/instance"
"""By which Argo CD 2.x tracks what it manages. Helm charts set it too."""


def keep_away(snapshot: Snapshot, work: Work) -> Hold | Text:
    """The gentlest hold that removes all of the work's pods until it is released, or why there is none."""
    if obstacle := _obstacle(snapshot, work):
        return obstacle
    if job := work.job:
        return _for_job(snapshot, work, job)
    assert work.owner and work.owner.found and work.entry and work.entry.switch
    owner, path, lever = work.owner.found, work.entry.switch, work.entry.lever
    change = Change(path, at(msgspec.to_builtins(owner), path), 0 if lever == "scale" else True)
    return Hold(work.owner.kind, owner, lever, (change,))


def warning(hold: Hold) -> str:
    """Who may revert this hold; empty if nothing shows that anyone will."""
    if hold.changes and (keeper := keepers.of(hold.subject)):
        return f"{keeper} may revert the hold, if its source states a field that changes"
    if hold.changes and _INSTANCE in hold.subject.labels:
        return f"Argo CD may revert the hold, if it is what set the label {_INSTANCE} and it self-heals"
    return ""


def trim(snapshot: Snapshot, work: Work, pods: Sequence[Pod]) -> Hold | Text:
    """The hold that keeps just these surplus pods away, or why there is none."""
    if obstacle := _obstacle(snapshot, work):
        return obstacle
    assert work.owner and work.owner.found
    going, lines = {pod.name for pod in pods}, trim_order(work)
    if lines is None or not going <= {pod.name for line in lines for pod in line}:
        return "it cannot be scaled down by part"
    if any(b.name in going and a.name not in going for line in lines for a, b in pairwise(line)):
        return "scaling down removes the highest indexes, not these pods"
    kept = Counter(pod.role for pod in work.placed if pod.name not in going)
    if job := work.job:
        tasks = [task for task in job.spec.tasks if task.name in {pod.role for pod in pods}]
        if any(kept[task.name] < task.minimum for task in tasks):
            return "a task would have fewer replicas than its minAvailable"
        changes = tuple(Change(("spec", "tasks", t.name, "replicas"), t.replicas, kept[t.name]) for t in tasks)
        return Hold(JOB, job, "scale", changes)
    owner = work.owner.found
    assert isinstance(owner, Owner)
    return Hold(work.owner.kind, owner, "scale", (Change(REPLICAS, owner.spec.replicas, kept.total()),))


def trim_order(work: Work) -> list[list[Pod]] | None:
    """Lines of placed pods, each of which scaling down can take only from the front. None if it cannot at all."""
    order, placed = work.entry.scales_down if work.entry else "", work.placed
    if order == "any":
        settled = len({pod.controller.name for pod in placed if pod.controller}) == 1
        return [[pod] for pod in placed] if settled else None
    if work.job and not any(pod.is_finished for pod in work.pods):
        tasks = [task.name for task in work.job.spec.tasks if not task.partition_policy]
        lines = [[pod for pod in placed if pod.role == task] for task in tasks]
    elif order == "highest" and not work.job:
        lines = [placed]
    else:
        return None
    ordered = (sorted(line, key=lambda pod: -_index(pod)) for line in lines)
    return [line for line in ordered if [_index(pod) for pod in line] == list(reversed(range(len(line))))]


def _index(pod: Pod) -> int:
    suffix = pod.name.rpartition("-")[2]
    return int(suffix) if suffix.isdecimal() else -1


def removed_by(work: Work, hold: Hold) -> list[Pod]:
    """The pods that a hold on the whole of the work removes. Only scaling a Volcano Job takes finished ones too."""
    everything = hold.kind == JOB and hold.lever == "scale"
    return [pod for pod in work.pods if not pod.is_terminating and (everything or not pod.is_finished)]


def admit(group: PodGroup) -> Hold:
    """Let a podgroup past enqueue, so that its pods exist before the room is freed."""
    return Hold(PODGROUP, group, "admit", (Change(holds.PHASE, group.status.phase or None, "Inqueue"),))


def claim(group: PodGroup) -> Hold:
    """Changes nothing, and keeps a second preempt from making the same room again."""
    return Hold(PODGROUP, group, "claim")


def cordon(node: Node) -> Hold:
    return Hold(NODE, node, "cordon", (Change(holds.UNSCHEDULABLE, None, True),), deliberate=True)


def held_by(kind: AnyKind, subject: Object) -> Text:
    """Who already holds it, as a reason to leave it alone; empty if nobody does."""
    found = holds.on(kind, subject)
    if not found:
        return ""
    by = f" by {found.record.by}" if found.record and found.record.by else ""
    return f"already {found.state}{by}; `" + sentences.vcctl("release") + "` undoes a hold left by a stopped command"


def _obstacle(snapshot: Snapshot, work: Work) -> Text:
    if not work.owner:
        return "it has no owner to scale or suspend"
    kind, owner = work.owner.kind, work.owner.found
    if not (work.entry and work.entry.is_holdable):
        return f"vcctl knows no way to keep a {kind.name}'s pods away"
    if owner is None:
        return f"its {kind.name} {'is gone' if snapshot.sees(kind, work.namespace) else 'could not be read'}"
    if held := held_by(kind, owner):
        return held
    if keeper := keepers.of(owner):
        return f"{keeper} manages it and would put it straight back"
    return next(_owner_obstacles(snapshot, work.entry, owner), "") if isinstance(owner, Owner) else ""


def _owner_obstacles(snapshot: Snapshot, entry: WorkloadKind, owner: Owner) -> Iterator[str]:
    if owner.is_suspended or owner.is_finished:
        yield "it is already suspended or finished"
    if obstacle := entry.obstacle(owner):
        yield obstacle
    # What starts a batch job only watches it, but what runs a service keeps its spec in step.
    if owner.controller and not entry.ends:
        yield f"its {owner.controller.kind} would put it straight back"
    if entry.lever == "scale":
        if protection.is_hidden(snapshot, AUTOSCALER, owner.namespace):
            yield "autoscalers could not be read, and one would put it straight back"
        if scaler := snapshot.derived(_scaled).get((owner.namespace, entry.kind.name, owner.name)):
            yield f"autoscaler {scaler} would put it straight back"


def _scaled(snapshot: Snapshot) -> dict[tuple[str, str, str], str]:
    scalers = ((each, each.spec.scale_target_ref) for each in snapshot.all(AUTOSCALER))
    return {(each.namespace, target.kind, target.name): each.name for each, target in scalers}


def _for_job(snapshot: Snapshot, work: Work, job: Job) -> Hold | Text:
    """Scaling to zero costs nothing unless a policy fires or finished pods rerun. Aborting always costs one retry."""
    if job.is_finished or job.phase in ABORTED:
        return f"it is already {job.phase}"
    counts: list[tuple[tuple[str, ...], int]] = [(("spec", "minAvailable"), job.spec.min_available)]
    for task in job.spec.tasks:
        where = ("spec", "tasks", task.name)
        counts += [((*where, "replicas"), task.replicas), ((*where, "minAvailable"), task.min_available or 0)]
    scale = Hold(JOB, job, "scale", tuple(Change(path, before, 0) for path, before in counts if before))
    abort = Hold(JOB, job, "abort")
    scaling = consequences.of(snapshot, work, removed_by(work, scale), scale)
    if scaling.ends and not scaling.retries:
        return scale  # its policy says that it must not run again after losing a pod, so protection will object
    if any(task.partition_policy for task in job.spec.tasks):
        return abort
    costly = scaling.stops or scaling.retries > 1 or any(pod.status.phase == "Succeeded" for pod in work.pods)
    return abort if costly and job.restarts_left else scale

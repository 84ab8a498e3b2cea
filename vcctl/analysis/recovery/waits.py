"""Following waits from one diagnosis to the next: when each began, and when it turns."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from vcctl.analysis.diagnosis import catalogue, owners
from vcctl.analysis.diagnosis.findings import Finding
from vcctl.analysis.eviction import consequences, work
from vcctl.analysis.holds import status as hold_status
from vcctl.objects import ownership
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.meta import Object
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB, Job
from vcctl.objects.volcano.scheduling import PODGROUP, PodGroup
from vcctl.sentences import Text

GRACE = 30.0
"""Seconds for which work may be missing, as while its pods are re-created, or be about to start, without a word."""
PLACED, SURPLUS = "bound-not-started", "surplus-pods-pending"
_ORDINARY = {f"waiting {code}" for code in catalogue.PASSING - catalogue.ABOVE_MINIMUM - {"gang-broken"}}

Key = tuple[str, ...]
Event = Literal["pending", "changed", "started", "gone"]
Progress = Literal["placed", "started"]


class Turn(Struct):
    event: Event
    finding: Finding


class Wait(Struct, eq=False):
    finding: Finding
    due: float
    """When it passes the threshold."""
    changed: float
    """When its state last changed."""
    told: Finding | None = None
    """The latest finding whose state has been reported."""
    missing: float | None = None
    """Since when no diagnosis has had it."""
    is_placed: bool = False
    """It is missing because it has its nodes, and the kubelet has yet to start it."""


def has_cause(finding: Finding, code: str) -> bool:
    return any(cause.code == code for cause in finding.causes)


def has_minimum(finding: Finding) -> bool:
    """Whether Volcano counts it as running."""
    return any(cause.code in catalogue.ABOVE_MINIMUM for cause in finding.causes)


def key_of(finding: Finding) -> Key:
    """A Job keeps its key when its podgroup is made again. Waiting for a node and waiting on one are two waits."""
    which = finding.job.uid if finding.job else finding.group.name if finding.group else ""
    stage = PLACED if has_cause(finding, PLACED) else SURPLUS if has_minimum(finding) else ""
    return finding.namespace, finding.target, which, stage


def state_of(finding: Finding) -> str:
    """What must differ for a wait to have changed."""
    return f"{finding.verdict} {finding.main_cause.code if finding.main_cause else ''}".strip()


def is_news(told: str, state: str) -> bool:
    """On a busy cluster, which limit a waiting gang meets first changes with every job that starts or ends."""
    return told != state and not {told, state} <= _ORDINARY


def is_held(finding: Finding) -> bool:
    return has_cause(finding, hold_status.CODE)


def is_starting(finding: Finding) -> bool:
    """Pods that have just got their nodes are starting in the ordinary way."""
    return finding.verdict == "starting" and has_cause(finding, PLACED)


def is_waiting(finding: Finding) -> bool:
    """Whether it is any of recover's business."""
    return not (is_starting(finding) or is_held(finding) or has_cause(finding, owners.SUSPENDED))


def progress(snapshot: Snapshot, subject: Object) -> Progress | None:
    """Of a podgroup's minimum, or of all the pods of an owner. None while that lacks nodes."""
    if isinstance(subject, Job):
        group = ownership.group_of(snapshot, subject)
        return progress(snapshot, group) if group else None
    if isinstance(subject, PodGroup):
        if not consequences.has_minimum_placed(snapshot, subject):
            return None
        started = list(filter(_has_started, consequences.occupying(snapshot, subject)))
        return "started" if started and consequences.meets_minimum(subject, started) else "placed"
    if isinstance(subject, Pod):
        return _progress_of([subject])
    pods = snapshot.derived(_pods_by_owner).get((subject.namespace, subject.uid), ())
    return _progress_of([pod for pod in pods if work.is_placed(pod) or pod.is_unscheduled])


def _progress_of(pods: Sequence[Pod]) -> Progress | None:
    if pods and all(map(_has_started, pods)):
        return "started"
    return "placed" if pods and all(map(work.is_placed, pods)) else None


def _has_started(pod: Pod) -> bool:
    """A node is not enough: the image may never be pulled, or the kubelet may reject the pod."""
    if pod.status.phase == "Failed":
        return any(status.state.terminated for status in pod.status.container_statuses)
    return pod.status.phase in ("Running", "Succeeded") and not pod.is_terminating


def _pods_by_owner(snapshot: Snapshot) -> Mapping[tuple[str, str], list[Pod]]:
    """By the namespace and UID of each owner, however far up."""
    index = defaultdict(list)
    for pod in snapshot.all(POD):
        for link in ownership.chain(snapshot, pod):
            index[pod.namespace, link.reference.uid].append(pod)
    return index


class Tracker:
    def __init__(self, settle: float = 0) -> None:
        """A change is reported once it has lasted for `settle` seconds."""
        self.waits: dict[Key, Wait] = {}
        self.last_start = 0.0
        """When any work that had waited was last seen to get its nodes."""
        self._settle, self._ended = settle, list[Turn]()

    def update(self, snapshot: Snapshot, findings: Iterable[Finding], after: Callable[[Finding], float]) -> None:
        """`after` gives a finding's threshold."""
        now, earlier, self.waits = snapshot.now, self.waits, {}
        current: dict[Key, Finding] = {}
        for finding in findings:
            if not is_starting(finding):
                current.setdefault(key_of(finding), finding)
        left = {key[:2]: key for key in earlier if key not in current}
        for key, finding in current.items():
            old = earlier.pop(key, None)
            goes_on = old and not is_held(old.finding) and not is_held(finding)
            since = min(filter(None, (finding.since, old.finding.since if old and goes_on else None)), default=now)
            if not old and (last := left.get(key[:2])) in earlier and _follows(earlier[last].finding, finding):
                old = earlier.pop(last)
                self.last_start = now if has_cause(finding, PLACED) else self.last_start
            finding = replace(finding, since=since)
            same = old is not None and state_of(old.finding) == state_of(finding)
            wait = Wait(
                finding, since + after(finding), old.changed if old and same else now, old.told if old else None
            )
            if wait.told and state_of(wait.told) == state_of(finding):
                wait.told = finding
            self.waits[key] = wait
        for key, wait in earlier.items():
            event = _ending(snapshot, wait.finding)
            if event in ("placed", "started") and not wait.is_placed:
                self.last_start = now
            if event is None or event == "placed":
                wait.missing = now if wait.is_placed else wait.missing or now
                wait.is_placed, self.waits[key] = event == "placed", wait
            elif wait.told:
                self._ended.append(Turn(event, wait.finding))

    def turns(self, now: float) -> list[Turn]:
        """What has happened since the last call."""
        turns, self._ended = self._ended, []
        for key, wait in list(self.waits.items()):
            if wait.missing is not None:
                if now - wait.missing >= GRACE and not wait.is_placed:
                    del self.waits[key]
                    if wait.told:
                        turns.append(Turn("gone", wait.finding))
            elif wait.told is not wait.finding and (wait.told or now >= wait.due):
                patience = GRACE if wait.finding.verdict == "starting" else self._settle if wait.told else 0
                if now - wait.changed >= patience:
                    turns.append(Turn("changed" if wait.told else "pending", wait.finding))
                    wait.told = wait.finding
        return turns

    def new_doubts(self, now: float) -> set[Text]:
        """The notes of verdicts that have only just become unknown, as while an operator creates a gang's pods."""
        new = (wait.finding for wait in self.waits.values() if now - wait.changed < self._settle)
        return {note for finding in new if finding.verdict == "unknown" for note in finding.notes}

    def overdue(self, now: float, *, held: bool = False) -> list[Finding]:
        """Held work is left out unless asked for, so that no remedy ever sees it."""
        due = (wait.finding for wait in self.waits.values() if wait.missing is None and now >= wait.due)
        return [finding for finding in due if held or not is_held(finding)]


def _follows(old: Finding, new: Finding) -> bool:
    """Whether a wait of the same target under another key is, to a reader, a change in the old one."""
    return is_held(old) or is_held(new) or (has_cause(new, PLACED) and key_of(old)[2] == key_of(new)[2])


def _ending(snapshot: Snapshot, finding: Finding) -> Progress | Literal["gone"] | None:
    """Why a wait is in no diagnosis; None if its pods may only be on their way back."""
    space = finding.namespace
    if finding.job:
        job = snapshot.get(JOB, finding.job.name, space)
        if not job or job.uid != finding.job.uid or job.is_terminating or not job.replicas:
            return "gone"
        reached = "started" if job.phase == "Completed" else progress(snapshot, job)
        return "gone" if reached != "started" and (job.is_finished or job.phase == "Aborted") else reached
    if is_held(finding) or (has_cause(finding, owners.NO_PODS) and not finding.group):  # its podgroup is a new one
        groups = (group for group in snapshot.all(PODGROUP) if group.namespace == space)
        own = next((group for group in groups if ownership.label_of(snapshot, group) == finding.target), None)
        return progress(snapshot, own) if own else None
    if finding.group and (group := snapshot.get(PODGROUP, finding.group.name, space)):
        return progress(snapshot, group)
    same = [pod for each in finding.pods if (pod := snapshot.get(POD, each.name, space))]
    if same:
        return _progress_of(same)
    subject = finding.group or next(iter(finding.pods), None)
    above = [link.found for link in ownership.chain(snapshot, subject) if link.found] if subject else []
    if above and (reached := progress(snapshot, above[-1])):
        return reached
    return None if above or not finding.group else "gone"

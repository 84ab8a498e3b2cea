"""Following waits from one diagnosis to the next: when each began, and when it turns."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from vcctl.analysis.diagnosis.findings import Finding
from vcctl.analysis.eviction import consequences, work
from vcctl.objects import ownership
from vcctl.objects.jobs import JOB, Job
from vcctl.objects.meta import Object
from vcctl.objects.pods import POD, Pod
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano import PODGROUP, PodGroup

GRACE = 30.0
"""Seconds for which work may be missing, as while its pods are re-created, or be about to start, without a word."""
PLACED, SURPLUS = "bound-not-started", "surplus-pods-pending"

Key = tuple[str, ...]
Event = Literal["pending", "changed", "started", "gone"]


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


def has_cause(finding: Finding, code: str) -> bool:
    return any(cause.code == code for cause in finding.causes)


def key_of(finding: Finding) -> Key:
    """A Job keeps its key when its podgroup is made again. Waiting for a node and waiting on one are two waits."""
    which = finding.job.uid if finding.job else finding.group.name if finding.group else ""
    stage = next((code for code in (PLACED, SURPLUS) if has_cause(finding, code)), "")
    return finding.namespace, finding.target, which, stage


def state_of(finding: Finding) -> str:
    """What must differ for a wait to have changed."""
    return f"{finding.verdict} {finding.main_cause.code if finding.main_cause else ''}".strip()


def is_waiting(finding: Finding) -> bool:
    """Pods that have just got their nodes are starting in the ordinary way."""
    return not (finding.verdict == "starting" and has_cause(finding, PLACED))


def has_started(snapshot: Snapshot, subject: Object) -> bool:
    """For a podgroup, whether its minimum has nodes. For a pod or an owner, whether all of its pods have."""
    if isinstance(subject, Job):
        group = ownership.group_of(snapshot, subject)
        return group is not None and has_started(snapshot, group)
    if isinstance(subject, PodGroup):
        return consequences.has_minimum_placed(snapshot, subject)
    if isinstance(subject, Pod):
        return bool(subject.node) and not subject.is_terminating
    pods = snapshot.derived(_pods_by_owner).get((subject.namespace, subject.uid), ())
    return any(map(work.is_placed, pods)) and not any(pod.is_unscheduled for pod in pods)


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
        """When any work that had waited was last seen to start."""
        self._settle, self._ended = settle, list[Turn]()

    def update(self, snapshot: Snapshot, findings: Iterable[Finding], after: Callable[[Finding], float]) -> None:
        """`after` gives a finding's threshold."""
        now, earlier, self.waits = snapshot.now, self.waits, {}
        for finding in filter(is_waiting, findings):
            if (key := key_of(finding)) in self.waits:
                continue
            old = earlier.pop(key, None)
            since = min(filter(None, (finding.since, old.finding.since if old else None)), default=now)
            finding = replace(finding, since=since)
            same = old is not None and state_of(old.finding) == state_of(finding)
            wait = Wait(
                finding, since + after(finding), old.changed if old and same else now, old.told if old else None
            )
            if wait.told and state_of(wait.told) == state_of(finding):
                wait.told = finding
            self.waits[key] = wait
        for key, wait in earlier.items():
            if event := _ending(snapshot, wait.finding):
                self.last_start = now if event == "started" else self.last_start
                if wait.told:
                    self._ended.append(Turn(event, wait.finding))
            else:
                wait.missing = wait.missing or now
                self.waits[key] = wait

    def turns(self, now: float) -> list[Turn]:
        """What has happened since the last call."""
        turns, self._ended = self._ended, []
        for key, wait in list(self.waits.items()):
            if wait.missing is not None:
                if now - wait.missing >= GRACE:
                    del self.waits[key]
                    if wait.told:
                        turns.append(Turn("gone", wait.finding))
            elif wait.told is not wait.finding and (wait.told or now >= wait.due):
                patience = GRACE if wait.finding.verdict == "starting" else self._settle if wait.told else 0
                if now - wait.changed >= patience:
                    turns.append(Turn("changed" if wait.told else "pending", wait.finding))
                    wait.told = wait.finding
        return turns

    def overdue(self, now: float) -> list[Finding]:
        return [wait.finding for wait in self.waits.values() if wait.missing is None and now >= wait.due]


def _ending(snapshot: Snapshot, finding: Finding) -> Event | None:
    """Why a wait is over; None if its pods may only be on their way back."""
    space = finding.namespace
    if finding.job:
        job = snapshot.get(JOB, finding.job.name, space)
        if not job or job.uid != finding.job.uid or job.is_terminating or not job.replicas:
            return "gone"
        if job.phase == "Completed" or has_started(snapshot, job):
            return "started"
        return "gone" if job.is_finished or job.phase == "Aborted" else None
    if finding.group and (group := snapshot.get(PODGROUP, finding.group.name, space)):
        return "started" if has_started(snapshot, group) else None
    same = [pod for each in finding.pods if (pod := snapshot.get(POD, each.name, space))]
    if same:
        return "started" if all(pod.node for pod in same) else None
    subject = finding.group or next(iter(finding.pods), None)
    owners = [link.found for link in ownership.chain(snapshot, subject) if link.found] if subject else []
    if owners and has_started(snapshot, owners[-1]):
        return "started"
    return None if owners or not finding.group else "gone"

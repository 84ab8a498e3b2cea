"""The evictions of each job that are still on record, and which of them loop.

No object records an eviction for good. Events expire, by default after an hour, and a plain delete leaves none.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from vcctl.analysis.eviction import aftermath, attribution, incidents
from vcctl.analysis.eviction import work as works
from vcctl.analysis.eviction.incidents import CYCLE_SECONDS, Incident
from vcctl.analysis.eviction.work import Work
from vcctl.analysis.words import count
from vcctl.errors import NotFound, UsageError
from vcctl.objects import clock, ownership
from vcctl.objects.kubernetes.core import EVENT, Event, Subject
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import evictions
from vcctl.objects.volcano.jobs import JOB, Job
from vcctl.objects.volcano.scheduling import PodGroup

LOOP_TIMES, LOOP_SECONDS = 3, 600.0
"""A loop is so many evictions by one party, each at most so long after the one before."""
_Key = tuple[str, str, bool]
"""Namespace, target, and whether it is an older job of that name."""


class Loop(Struct):
    target: str
    namespace: str
    by: str
    times: int
    first: float
    last: float
    goes_on: bool

    @property
    def summary(self) -> str:
        return f"{self.by} evicted it {count(self.times, 'time')} in {clock.age(self.last - self.first)}"


class History(Struct, kw_only=True):
    label: str
    work: Work
    """Has no members if the job is gone."""
    incidents: Sequence[Incident] = ()
    """The newest first."""
    untraced: int = 0
    """Further pods that Volcano has counted on the podgroup, and whose own Events are gone."""
    loop: Loop | None = None
    of_namesakes: int = 0
    """The evictions of older jobs with its name."""

    @property
    def namespace(self) -> str:
        return self.work.namespace

    @property
    def is_gone(self) -> bool:
        return attribution.is_gone(self.work)


def every(snapshot: Snapshot) -> list[History]:
    """Ask through `snapshot.derived`."""
    owners, events, marked = (
        dict[_Key, Work](),
        defaultdict[_Key, list[Event]](list),
        defaultdict[_Key, list[Incident]](list),
    )
    told = set[str]()

    def key(work: Work, is_older: bool) -> _Key:
        owners.setdefault((*work.key, is_older), Work(work.label, work.namespace, None) if is_older else work)
        return *work.key, is_older

    for event, work, is_older in _attributed(snapshot):
        events[key(work, is_older)].append(event)
        told.add(event.involved_object.uid)
    for pod in snapshot.all(POD):
        if (incident := incidents.from_pod(pod)) and not (pod.uid and pod.uid in told):
            work, subject = works.of(snapshot, pod), Subject(kind=POD.name, name=pod.name, uid=pod.uid)
            marked[key(work, bool(attribution.is_of_namesake(work, subject, snapshot.now)))].append(incident)
    found = {each: _history(snapshot, work, events[each], marked[each]) for each, work in sorted(owners.items())}
    return [history for history in found.values() if history.incidents]


def loops(snapshot: Snapshot) -> list[Loop]:
    """Those that go on, the longest first."""
    found = (each.loop for each in snapshot.derived(every) if each.loop and each.loop.goes_on)
    return sorted(found, key=lambda loop: -loop.times)


def of(snapshot: Snapshot, text: str, namespace: str | None) -> History:
    """Of one TARGET. No namespace means any."""
    label, work = _resolve(snapshot, text, namespace)
    alike = [each for each in snapshot.derived(every) if each.work.key == work.key]
    own = next((each for each in alike if each.is_gone == attribution.is_gone(work)), History(label=label, work=work))
    older = sum(len(each.incidents) for each in alike if each is not own)
    own = replace(own, label=label, of_namesakes=older)
    if label == work.label or not label.startswith("pod/"):
        return own
    mine = [each for each in own.incidents if label.removeprefix("pod/") in each.pods]
    return replace(own, incidents=mine, untraced=0, of_namesakes=0, loop=_loop(snapshot, work, mine))


def warnings(snapshot: Snapshot, namespace: str | None) -> list[str]:
    unseen = [kind for kind in (EVENT, POD, JOB) if not snapshot.sees(kind, namespace)]
    return snapshot.warnings(*unseen) if unseen else []


def _resolve(snapshot: Snapshot, text: str, namespace: str | None) -> tuple[str, Work]:
    try:
        target = ownership.resolve(snapshot, text, namespace)
    except NotFound:
        if not (found := dict(_without_members(snapshot, text, namespace))):
            raise
        if len({work.key for work in found.values()}) > 1:
            choices = ", ".join(f"{label} -n {space}" for label, space in list(found)[:5])
            raise UsageError(f"several things are named {text!r}", hint=f"Say which: {choices}.") from None
        return next((label, work) for (label, _), work in found.items())
    members: list[Job | Pod | PodGroup] = [*target.jobs, *target.pods, *target.groups]
    return target.label, works.of(snapshot, members[0])


def _without_members(snapshot: Snapshot, text: str, namespace: str | None) -> Iterator[tuple[tuple[str, str], Work]]:
    """A job may have no pods left, and what was evicted may be gone and known only from its Events."""
    known = [(each.label, each.work) for each in snapshot.derived(every)]
    known += ((f"pod/{name}", h.work) for h in snapshot.derived(every) for each in h.incidents for name in each.pods)
    known.sort(key=lambda pair: not attribution.is_gone(pair[1]))  # of two with one name, the last counts
    for kind, job in attribution.jobs_named(snapshot, text.rpartition("/")[2], namespace) if namespace else ():
        known.append((ownership.label(kind, job.name), works.of_workload(snapshot, kind, job)))
    for label, work in known:
        if text in (label, label.partition("/")[2]) and namespace in (None, work.namespace):
            yield (label, work.namespace), work


def _attributed(snapshot: Snapshot) -> Iterator[tuple[Event, Work, bool]]:
    """Each Event of an eviction, the oldest first, with its job and whether it is an older namesake's."""
    read = ((event, evictions.note_on(event) if event.annotations else None) for event in snapshot.all(EVENT))
    traces = sorted(((e, note) for e, note in read if note or incidents.from_event(e)), key=lambda pair: pair[0].time)
    cancelled = {(note.run, event.involved_object.uid) for event, note in traces if note and note.cancelled}
    found, by_run = [], dict[tuple[str, str, str], bool]()
    for event, note in traces:
        subject = event.involved_object
        if note and (note.run, subject.uid) in cancelled:
            continue
        work = attribution.of(snapshot, subject, event.namespace)
        if note and note.target and note.target != work.label:
            work = attribution.named(snapshot, note.target, event.namespace)
        is_older = attribution.is_of_namesake(work, subject, event.time)
        if note and is_older is not None and subject.kind != POD.name:  # the job's own UID decides for its pods
            by_run[*work.key, note.run] = is_older
        found.append((event, note, work, is_older))
    for event, note, work, is_older in found:
        # No scheduler evicts a job in the second in which it is created.
        yield event, work, by_run.get((*work.key, note.run), bool(is_older)) if note else is_older is not False


def _history(snapshot: Snapshot, work: Work, events: Sequence[Event], traces: list[Incident]) -> History:
    ours, of_groups = dict[str, Incident](), list[tuple[Event, Incident]]()
    told = {e.involved_object.uid for e in events if e.involved_object.kind == POD.name and evictions.note_on(e)}
    for event in incidents.without_own_aborts(events):
        subject = event.involved_object
        if note := evictions.note_on(event):
            run = ours.setdefault(note.run, incidents.noted(event, note))
            run.pods |= {subject.name: subject.uid} if subject.kind == POD.name else {}
        elif (incident := incidents.from_event(event)) and subject.kind == "PodGroup":
            of_groups.append((event, incident))
        elif incident and not (incident.pods and subject.uid and subject.uid in told):
            traces.append(incident)
            told.add(subject.uid)
    untraced = 0
    for event, incident in of_groups:  # one Event counts every pod, and keeps only the first and the last time
        first, last = incidents.first_time(event), event.time
        times = [
            t.time
            for t in traces
            if t.by == incident.by and t.time and first - CYCLE_SECONDS <= t.time <= last + CYCLE_SECONDS
        ]
        unmatched = [end for end in {first, last} if all(abs(end - time) > CYCLE_SECONDS for time in times)]
        traces += (replace(incident, time=end, pods={}, remarks=[]) for end in unmatched)
        untraced += max(event.count - len(times) - len(unmatched), 0) if last - first > CYCLE_SECONDS else 0
    found = sorted([*ours.values(), *incidents.joined(traces)], key=lambda each: -(each.time or 0.0))
    for incident, until in zip(found, [math.inf, *(each.time or 0.0 for each in found)], strict=False):
        aftermath.fill(snapshot, work, incident, until)
    return History(label=work.label, work=work, incidents=found, untraced=untraced, loop=_loop(snapshot, work, found))


def _loop(snapshot: Snapshot, work: Work, found: Sequence[Incident]) -> Loop | None:
    """The latest. A job that loses one pod after another is not in a loop: its pods must come back."""
    by_party = defaultdict[str, list[Incident]](list)
    for incident in found:
        if incident.time and incident.pods and not incident.beneficiary:  # each `vcctl preempt` was asked for
            by_party[incident.by].append(incident)
    size, job = sum(not (pod.is_finished or pod.is_terminating) for pod in work.pods), work.job
    for by, own in by_party.items():
        runs = [[own[0]]]
        for later, earlier in pairwise(own):
            if (later.time or 0) - (earlier.time or 0) > LOOP_SECONDS:
                runs.append([])
            runs[-1].append(earlier)
        for run in (run for run in runs if len(run) >= LOOP_TIMES):
            names = Counter(name for incident in run for name in incident.pods)
            if max(names.values()) >= LOOP_TIMES or (not job and 0 < size * LOOP_TIMES <= names.total()):
                first, last = run[-1].time or 0.0, run[0].time or 0.0
                can_return = not attribution.is_gone(work) and not (job and job.is_finished)
                goes_on = can_return and snapshot.now - last <= LOOP_SECONDS
                return Loop(work.label, work.namespace, by, len(run), first, last, goes_on)
    return None

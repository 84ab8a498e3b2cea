"""Why a job failed: its first failure, who is to blame, and what to do.

The evidence comes in stages, since each costs more than the last: the job's own objects, its logs, the node of the
first failure, and then all other nodes. `Failure` answers from whatever it has been given.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from msgspec import Struct

from vcctl import sentences
from vcctl.analysis import words
from vcctl.analysis.eviction import history
from vcctl.analysis.eviction.incidents import Incident
from vcctl.analysis.failures import bad_nodes, order, policies
from vcctl.analysis.failures.log_rules import Blame, Reading
from vcctl.errors import NotFound
from vcctl.objects import clock, job_members, ownership, resources, workloads
from vcctl.objects.kubernetes import exits
from vcctl.objects.kubernetes.core import EVENT, Event
from vcctl.objects.kubernetes.exits import Exit
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.owners import Owner
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.quantity import MEMORY, amounts
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import Job
from vcctl.objects.workloads import phases
from vcctl.objects.workloads.base import Retries
from vcctl.sentences import Text

_STOPS = ("Restarting", "Aborting", "Terminating", "Failed")
_REACTION = 120
"""Seconds from an eviction to the controller's answer: a pod's grace period comes between."""
_RECENT = 3600
_OWN_STORAGE = ("ephemeral local storage", "local ephemeral storage limit", "Usage of EmptyDir volume")


class Cause(Struct):
    code: str
    message: Text


class Verdict(Struct):
    blame: Blame
    causes: list[Cause]
    is_certain: bool = True
    """If not, what the node shows can change it."""


class Failure:
    def __init__(self, kind: AnyKind, job: Object, pods: Sequence[Pod], events: Sequence[Event], around: Snapshot):
        self.kind, self.job, self.pods, self._events, self._around = kind, job, pods, events, around
        self.label, self.now = ownership.label(kind, job.name), around.now
        self.phase = phases.of(job)
        ends = [end for pod in pods if (end := exits.of(pod))]
        self._all = [end for end in ends if self.phase == "Failed" or not exits.has_recovered(end, self.now)]
        self.exits = order.last_attempt(self._all, pods)
        self.logs: dict[Exit, Reading] = {}
        self.nodes: Snapshot | None = None
        """At least the node of the first failure, and its pods."""

    @property
    def is_failing(self) -> bool:
        """Whether it has failed, is restarting or crashes in a loop. A job that its owner has stopped is none."""
        if self.phase in ("Failed", "Restarting"):
            return True
        if self.phase in ("Completing", "Completed", "Suspended"):
            return False
        if isinstance(self.job, Job) and (action := policies.executed(self.job, self._events)):
            is_by_policy = policies.fired(self.job, None, self._events, is_evicted=True)
            if is_by_policy and (self.phase != "Running" or self.now - action[1] < _RECENT):
                return True
        if self.phase in ("Aborting", "Aborted", "Terminating", "Terminated"):
            is_ended = self.phase.startswith("Terminat") and self.policy
            return bool(is_ended) or any(not end.was_stopped for end in self.exits)
        # Volcano leaves a failed pod in place. Other controllers replace it, and may then run for weeks.
        return any(isinstance(self.job, Job) or not self._is_history(end) for end in self.exits)

    def _is_history(self, end: Exit) -> bool:
        is_replaced = any((pod.created or 0) >= (end.time or 0) for pod in self.pods if pod is not end.pod)
        return end.pod.is_finished and is_replaced and self.now - (end.time or 0) > _RECENT

    @property
    def tied(self) -> list[Exit]:
        """The failures that may have been the first."""
        return order.earliest(self.exits, self.logs) if self.exits else []

    @property
    def first(self) -> Exit | None:
        """None if the evidence is gone or tied, or if the first pod to go was evicted and has left no status."""
        tied, evicted = self.tied, self._eviction
        if len(tied) != 1 or (evicted and not tied[0].is_evicted and tied[0].pod.name not in evicted.pods):
            return None
        return tied[0]

    @property
    def followers(self) -> list[Exit]:
        first = self.tied if self.first or not self._eviction else []
        return [end for end in self.exits if end not in first]

    @property
    def log(self) -> tuple[Exit, Reading] | None:
        return next(((end, self.logs[end]) for end in self.tied if end in self.logs), None)

    @property
    def retries(self) -> Retries | None:
        return entry.retries(self.job, self.pods) if (entry := workloads.of(self.kind)) else None

    @property
    def policy(self) -> str:
        first = next(iter(self.tied), None)
        return policies.fired(self.job, first, self._events, is_evicted=self._eviction is not None)

    @property
    def reason(self) -> str:
        """One word, for a table."""
        code = self._own.causes[0].code
        if code in ("evicted", "deadline-exceeded"):
            return "Evicted" if code == "evicted" else exits.DEADLINE
        found = {end.word for end in self.tied}
        return found.pop() if len(found) == 1 else "Unknown"

    @property
    def summary(self) -> str:
        """A clause with no text from a log."""
        if self.reason == "Evicted" and self._eviction:
            return f"evicted by {self._eviction.by}"
        if first := self.first:
            return f"{first.pod.name} failed{' first' if self.followers else ''}, with {self.reason}"
        return "" if self.reason == "Unknown" else self.reason

    @property
    def suspects(self) -> list[str]:
        """The nodes that are worth reading."""
        return [] if self._own.is_certain else sorted({end.pod.node for end in self.tied} - {""})

    @property
    def verdict(self) -> Verdict:
        own = self._own
        return own if own.is_certain else self._with_nodes(own)

    @property
    def _own(self) -> Verdict:
        """From the job's objects and logs alone."""
        tied, evicted = self.tied, self._eviction
        if self._is_past_deadline:
            return Verdict("job", [Cause("deadline-exceeded", "It ran longer than its activeDeadlineSeconds.")])
        if evicted and not any(end.lost_its_node or _overfilled(end) for end in tied):
            why = f": {evicted.reason.rstrip('.')}" if evicted.reason else ""
            return Verdict("eviction", [Cause("evicted", f"It was evicted by {evicted.by}{why}.")])
        if not tied:
            return Verdict("unknown", [Cause("evidence-gone", self._why_gone)])
        verdicts = [_of_exit(end, self.logs.get(end)) for end in tied]
        if all(end in self.logs and self.logs[end].rule.follows for end in tied) and not verdicts[0].is_certain:
            return Verdict("unknown", [*verdicts[0].causes, self._no_culprit], is_certain=False)
        if len(tied) == 1:
            return verdicts[0]
        names = words.few(end.pod.name for end in tied)
        is_loop = any(end.restarts > 1 for end in tied)
        how = "all crash in a loop, and keep only their last exit" if is_loop else "failed at the same time"
        tie = Cause("tied", f"{names} {how}, so it is not known which was first.")
        if (
            len({(each.blame, each.causes[0].code) for each in verdicts}) == 1
            and verdicts[0].causes[0].code != "exit-code"
        ):
            return Verdict(verdicts[0].blame, [*verdicts[0].causes, tie], verdicts[0].is_certain)
        return Verdict("unknown", [tie], is_certain=False)

    @property
    def _no_culprit(self) -> Cause:
        failed = {end.pod.name for end in self.exits}
        running = words.few(pod.name for pod in self.pods if pod.holds_room and pod.name not in failed)
        where = f"Look at {running}, which did not fail and may hang." if running else "It hung, or its pod is gone."
        return Cause("no-culprit", f"No log shows the rank at fault. {where}")

    def _with_nodes(self, own: Verdict) -> Verdict:
        tied, nodes = self.tied, self.nodes
        if nodes:
            found = bad_nodes.of(nodes)
            if bad := next(
                (found[e.pod.node] for e in tied if e.pod.node in found and found[e.pod.node].explains(e)), None
            ):
                return Verdict("node", [Cause(bad_nodes.CODE, f"Node {bad.name} {bad.evidence}."), *own.causes])
            if lost := next((end.pod.node for end in tied if _went_down(nodes, end)), ""):
                return Verdict("node", [Cause("node-lost", f"Node {lost} stopped being ready then."), *own.causes])
        first, reading = self.first, self.log
        if own.blame != "unknown" or not first or first.was_stopped or (reading and reading[1].rule.follows):
            return own
        earlier = [end for end in self._all if end not in self.exits and end.code == first.code]
        if places := {end.pod.node for end in earlier} - {first.pod.node}:
            said = f"Earlier attempts ended the same way on {words.few(sorted(places))}."
        elif own.causes[0].code == "exit-code" and nodes and bad_nodes.ran_well_since(nodes, first):
            said = f"Other work ran well on {first.pod.node} at that time or later."
        else:
            return own
        return Verdict("job", [*own.causes, Cause("not-the-node", said)])

    @property
    def _is_past_deadline(self) -> bool:
        conditions = self.job.status.conditions if isinstance(self.job, Owner) else ()
        said = (c for c in conditions if c.type == "Failed" and c.status == "True")
        is_said = any(c.reason == exits.DEADLINE or "longer than specified deadline" in c.message for c in said)
        return is_said or any(end.reason == exits.DEADLINE for end in self.tied)

    @property
    def _why_gone(self) -> str:
        if not self._around.sees(POD, self.job.namespace) and not self.pods:
            return "Its pods could not be read, so the cause is not known."
        if isinstance(self.job, Job) and self.job.status.retry_count:
            return "Volcano deletes the pods when it restarts a job, and their exit codes and logs go with them."
        return "No pod that is left shows a failure."

    @cached_property
    def _incidents(self) -> Sequence[Incident]:
        if not any(event.reason != "ExecuteAction" for event in self._events) and not any(
            e.is_evicted for e in self.exits
        ):
            return ()
        objects = {**self._around.objects, POD: self.pods, EVENT: self._events}
        own = Snapshot(objects | {self.kind: self.pods if self.kind == POD else [self.job]}, now=self.now)
        try:
            return history.of(own, self.label, self.job.namespace).incidents
        except NotFound:  # a job of another kind is known only through its pods or Events
            return ()

    @property
    def _eviction(self) -> Incident | None:
        """The one that came just before the first failure, or with no pod left, before the job was last stopped."""
        if tied := self.tied:
            first, until = tied[0], (tied[0].time or self.now) + order.CLOSE
            if first.reason == exits.OUT_OF_MEMORY or first.is_rejected:
                return None
            since = max(first.started or first.pod.created or 0, until - order.LONGEST_WAIT)
            if first.is_evicted:
                return next((each for each in self._incidents if first.pod.name in each.pods), None)
            if (reading := self.logs.get(first)) and reading.rule.is_certain:
                return None
        else:
            conditions = self.job.status.conditions if isinstance(self.job, Job | Owner) else ()
            stops = [clock.moment(c.last_transition_time) or 0 for c in conditions if {c.status, c.type} & {*_STOPS}]
            until = max(stops, default=0) + order.CLOSE
            since = until - _REACTION
        return next((each for each in self._incidents if each.time and since <= each.time <= until), None)

    def commands(self, verdict: Verdict) -> list[Text]:
        space, found = ("-n", self.job.namespace), list[Text]()
        first = next(iter(self.tied), None)
        if verdict.blame == "eviction":
            return [sentences.vcctl("diagnose", "evicted", self.label, *space)]
        if first and first.container and not first.lost_its_node:
            previous = ["--previous"] if first.is_previous else []
            found.append(sentences.kubectl("logs", first.pod.name, "-c", first.container, *space, *previous))
        if first and verdict.blame == "node":
            bad = bad_nodes.of(self.nodes) if self.nodes else {}
            node = next((end.pod.node for end in self.tied if end.pod.node in bad), first.pod.node)
            found.append(sentences.kubectl("describe", "node", node))
            if node in bad and not bad[node].is_cordoned:
                found.append(bad[node].cordon)
            if self.kind != POD and (
                self.phase in ("Failed", "Terminated") or (isinstance(self.job, Job) and first.pod.is_finished)
            ):
                found.append(sentences.vcctl("job", "resubmit", self.label, *space))
        return found


def of(around: Snapshot, jobs: Iterable[tuple[AnyKind, Object]]) -> Iterator[Failure]:
    """For each job, whether or not it is failing. `around` has their pods and Events."""
    events = defaultdict[tuple[str, str], list[Event]](list)
    for event in around.all(EVENT):
        # Controllers name pods and podgroups after the job.
        parts = event.involved_object.name.split("-")
        for length in range(1, len(parts) + 1):
            events[event.namespace, "-".join(parts[:length])].append(event)
    for kind, job in jobs:
        pods = job_members.pods(around, kind, job) or ([job] if isinstance(job, Pod) else [])
        yield Failure(kind, job, pods, events.get(job.key, ()), around)


def _of_exit(end: Exit, reading: Reading | None) -> Verdict:
    pod, said = end.pod, f": {end.pod.status.message.rstrip('.')}" if end.pod.status.message else ""
    if end.reason == exits.OUT_OF_MEMORY:
        return _out_of_memory(end)
    if _overfilled(end):
        return Verdict("job", [Cause("out-of-storage", f"The kubelet evicted it for passing its own limit{said}.")])
    if end.lost_its_node:
        return Verdict("node", [Cause("node-lost", f"Node {pod.node} shut down or was lost{said}.")])
    if end.is_evicted:
        return Verdict("eviction", [Cause("evicted", f"It was evicted{said}.")])
    if end.is_rejected:
        blame: Blame = "job" if end.reason in ("SysctlForbidden", "AppArmor", "SMTAlignmentError") else "node"
        message = f"The kubelet of {pod.node} refused the pod with {end.reason}{said}."
        return Verdict(blame, [Cause("kubelet-rejected", message)], is_certain=end.reason != "UnexpectedAdmissionError")
    if reading and (rule := reading.rule).code:
        rank = "" if reading.rank is None else f"Rank {reading.rank}: "
        return Verdict(rule.blame, [Cause(rule.code, rank + rule.message)], rule.is_certain)
    if end.code in exits.NOT_RUNNABLE:
        return Verdict("job", [Cause("command-not-found", "Its command was not found, or cannot be executed.")])
    if end.reason in ("StartError", "ContainerCannotRun"):
        cause = Cause("start-failed", "The runtime could not start the container. The pod's events say why.")
    elif end.was_stopped:
        cause = Cause(
            "stopped", "It was told to stop, as by a delete or a liveness probe. Who did that is not recorded."
        )
    elif end.signal == exits.KILL:
        cause = Cause("killed", "SIGKILL ended it: for lack of memory, by a liveness probe, or after a delete.")
    elif end.signal:
        cause = Cause("crashed", f"It crashed with {exits.signal_name(end.signal)}.")
    elif end.code and end.reason != "ContainerStatusUnknown":
        cause = Cause("exit-code", f"Its program exited with code {end.code}.")
    else:
        cause = Cause("evidence-gone", f"The kubelet has no exit code for the pod{said}.")
    return Verdict("unknown", [cause], is_certain=False)


def _out_of_memory(end: Exit) -> Verdict:
    spec = end.pod.spec
    own = next((each for each in spec.containers + spec.init_containers if each.name == end.container), None)
    limits = (amounts(each.limits).get(MEMORY) for each in (own and own.resources, spec.resources) if each)
    if limit := next(filter(None, limits), None):
        message = f"It was OOMKilled, with a limit of {resources.phrase(MEMORY, limit)}. Raise that, or use less."
    else:
        message = "It was OOMKilled with no limit of its own, so the node ran out of memory. Request what it needs."
    return Verdict("job" if limit else "unknown", [Cause("out-of-memory", message)])


def _overfilled(end: Exit) -> bool:
    return end.reason == "Evicted" and any(sign in end.pod.status.message for sign in _OWN_STORAGE)


def _went_down(nodes: Snapshot, end: Exit) -> bool:
    node = nodes.get(NODE, end.pod.node)
    changes = (c.last_transition_time for c in node.status.conditions if c.type == "Ready") if node else ()
    since = next((clock.moment(stamp) for stamp in changes), None)
    return bool(node and not node.is_ready and since and end.time and abs(since - end.time) <= _REACTION)

"""A finding as its own tenant may see it: other namespaces' work is named by its queue alone."""

import re

from msgspec.structs import replace

from vcctl.analysis.diagnosis.findings import Cause, Finding, Holder
from vcctl.objects import ownership
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import PODGROUP, PodGroup

_NAMED = re.compile(r"(?<![\w./-])([a-z0-9.-]+/[\w.:-]*\w)(?: \(([a-z0-9-]+)\))?")
"""`job/train` or `ml/train-0`, and perhaps its namespace or an amount after it."""
_NAMESPACES = re.compile(r"\bis in namespace .*?(?=\.(?: |$))")


def for_tenant(snapshot: Snapshot, finding: Finding) -> Finding:
    queues, own = snapshot.derived(_queues), finding.namespace

    def other(name: str, namespace: str | None = None) -> str:
        places = queues.get(name, {})
        candidates = {places[namespace]} if namespace in places else set(places.values())
        queue = candidates.pop() if len(candidates) == 1 else ""
        return f"work in queue {queue}" if queue else "other work"

    def named(found: re.Match[str]) -> str:
        name, places = found[1], queues.get(found[1], {})
        if found[2] in places:
            return found[0] if found[2] == own else other(name, found[2])
        return found[0] if not places or own in places else other(name) + found[0][len(name) :]

    def text(sentence: str) -> str:
        return _NAMESPACES.sub("is in another namespace", _NAMED.sub(named, sentence))

    def holder(one: Holder) -> Holder:
        if one.namespace in (own, ""):
            return one
        return Holder(other(one.target, one.namespace), "", one.amount, one.seconds)

    def cause(one: Cause) -> Cause:
        holders = list(map(holder, one.holders))
        message, detail = one.public or (one.message, one.detail)
        return replace(one, message=text(message), detail=text(detail), holders=holders, shortages=())

    return replace(
        finding,
        causes=list(map(cause, finding.causes)),
        no_eviction=list(map(cause, finding.no_eviction)),
        notes=list(map(text, finding.notes)),
        evicts=list(map(text, finding.evicts)),
        fixes=[],
    )


def _queues(snapshot: Snapshot) -> dict[str, dict[str, str]]:
    """For each way in which a sentence names work: the namespaces that have such work, and its queue there."""
    index: dict[str, dict[str, str]] = {}

    def note(subject: Pod | PodGroup, queue: str, *names: str) -> None:
        for name in (ownership.label_of(snapshot, subject), *names):
            index.setdefault(name, {})[subject.metadata.namespace] = queue

    for pod in snapshot.all(POD):
        group = snapshot.get(PODGROUP, pod.group, pod.namespace)
        note(pod, group.spec.queue if group else "", f"{pod.namespace}/{pod.name}", f"pod/{pod.name}")
    for group in snapshot.all(PODGROUP):
        note(group, group.spec.queue, f"podgroup/{group.name}")
    for job in snapshot.all(JOB):
        index.setdefault(ownership.label(JOB, job.name), {})[job.namespace] = job.spec.queue
    return index

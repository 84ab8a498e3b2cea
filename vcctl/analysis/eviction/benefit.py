"""Whom past evictions were for, and whether they helped.

Volcano does not record for whom it evicts. But in the same cycle it writes on each pod that it has pipelined to which
node that "can possibly be assigned, once resource is released". So the beneficiary is likely, and never certain.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from vcctl.analysis import words
from vcctl.analysis.eviction import attribution, history, incidents
from vcctl.analysis.eviction.history import History
from vcctl.analysis.eviction.incidents import CYCLE_SECONDS, SAME_SECONDS, VOLCANO, Incident, Remark
from vcctl.analysis.eviction.work import Work
from vcctl.objects import ownership, quantity, resources
from vcctl.objects.kubernetes.core import EVENT
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.quantity import CPU, MEMORY, Amounts
from vcctl.objects.snapshot import Snapshot

FAR_MORE = 2
"""An eviction is excessive if it takes more than this many times all that its beneficiary asks for."""
_PIPELINED = re.compile(r"can possibly be assigned to (\S+), once resource is released")


class _Promise(Struct):
    work: Work
    uid: str
    node: str
    first: float
    last: float


def is_open(snapshot: Snapshot) -> bool:
    """Whether the objects of other namespaces could tell more."""
    return any(each.by == VOLCANO for found in snapshot.derived(history.every) for each in found.incidents)


def judge(snapshot: Snapshot) -> None:
    """Adds the likely beneficiary and remarks to the snapshot's incidents."""
    promises, sees_all = _promises(snapshot), snapshot.sees(EVENT) and snapshot.sees(POD)
    served = defaultdict[tuple[str, str], list[Incident]](list)
    needs = dict[tuple[str, str], Amounts]()
    for found in snapshot.derived(history.every):
        for incident in found.incidents:
            if incident.by == VOLCANO and incident.time:
                made = _matching(promises, found.work, incident, sees_all)
                claimants = {each.work.key: each.work for each in made}
                incident.likely_for = sorted(claimants)
                if made and _still_wait(snapshot, found, incident, made):
                    incident.remarks.append(_futile(snapshot, found, incident, list(claimants.values()), sees_all))
                if len(claimants) == 1 and sees_all:
                    served[made[0].work.key].append(incident)
                    needs[made[0].work.key] = quantity.total(
                        p.requests for p in made[0].work.pods if not p.is_terminating
                    )
            elif incident.beneficiary and incident.time and snapshot.now - incident.time > SAME_SECONDS:
                work = attribution.named(snapshot, incident.beneficiary, found.namespace)
                older = [pod for pod in work.pods if (pod.created or 0) <= incident.time]
                if older and all(pod.is_unscheduled for pod in work.pods) and not _is_leaving(found, incident):
                    incident.remarks.append(Remark("helped-nobody", f"It helped nobody: {work.label} still waits."))
    for key, own in served.items():
        for incident in own:
            cycle = [each for each in own if abs((each.time or 0) - (incident.time or 0)) <= CYCLE_SECONDS]
            incident.remarks += filter(None, [_excess(key[1], needs[key], cycle)])


def _promises(snapshot: Snapshot) -> list[_Promise]:
    return [
        _Promise(work, event.involved_object.uid, found[1], incidents.first_time(event), event.time)
        for event in snapshot.all(EVENT)
        if event.reason == "FailedScheduling" and (found := _PIPELINED.search(event.message))
        for work in [attribution.of(snapshot, event.involved_object, event.namespace)]
        if not attribution.is_of_namesake(work, event.involved_object, event.time)
    ]


def _matching(promises: Sequence[_Promise], victim: Work, incident: Incident, sees_all: bool) -> list[_Promise]:
    """Those for the victim's nodes, if there are any. Volcano also evicts on nodes that it then does not use."""

    def is_allowed(claimant: Work) -> bool:
        if not (claimant.queue and victim.queue):
            return True
        barred = incidents.RECLAIMED if claimant.queue == victim.queue else incidents.PREEMPTED
        return incident.reason != barred

    time = incident.time or 0.0
    then = [each for each in promises if each.first - CYCLE_SECONDS <= time <= each.last + 1]
    then = [each for each in then if each.work.key != victim.key and is_allowed(each.work)]
    return [each for each in then if each.node in incident.nodes] or (then if sees_all else [])


def _is_leaving(found: History, incident: Incident) -> bool:
    return any(pod.holds_room and incident.pods.get(pod.name) == pod.uid for pod in found.work.pods)


def _still_wait(snapshot: Snapshot, found: History, incident: Incident, made: Sequence[_Promise]) -> bool:
    """Whether the very pods are still without a node, though the victims have gone and the scheduler has seen that."""
    pods = [pod for each in made for pod in each.work.pods if pod.uid == each.uid and pod.is_unscheduled]
    if len(pods) < len(made) or _is_leaving(found, incident):
        return False
    later = found.incidents[: found.incidents.index(incident)]
    if any(each.pods.keys() & incident.pods.keys() for each in later):  # the victim has even run again
        return True
    said = (pod.condition("PodScheduled") for pod in pods)
    leaving = (pod.is_terminating for each in made for pod in ownership.on_node(snapshot, each.node))
    return all(each and not _PIPELINED.search(each.message) for each in said) and not any(leaving)


def _futile(
    snapshot: Snapshot, found: History, incident: Incident, claimants: Sequence[Work], sees_all: bool
) -> Remark:
    names = words.few(name(each.key, found.namespace) for each in claimants)
    waits = f"{names} still {'waits' if len(claimants) == 1 else 'wait'}"
    if not sees_all:
        return Remark("still-waiting", f"{waits}. You cannot see whether a job in another namespace gained.")
    resource, idle = _main(incident.taken), 0
    for node in filter(None, (snapshot.get(NODE, each) for each in incident.nodes)):
        used = sum(pod.requests.get(resource, 0) for pod in ownership.on_node(snapshot, node.name))
        idle += max(node.allocatable.get(resource, 0) - used, 0)
    idle = min(idle, incident.taken.get(resource, 0))
    unused = f", and {resources.phrase(resource, idle)} that it freed {'is' if idle == quantity.UNIT else 'are'} idle"
    return Remark("helped-nobody", f"It helped nobody: {waits}{unused if idle else ''}.")


def _excess(label: str, needed: Amounts, cycle: Sequence[Incident]) -> Remark | None:
    """Any one resource may have been the scarce one, so there must be too much of each."""
    taken = quantity.total(each.taken for each in cycle)
    both = {r: amount for r, amount in needed.items() if taken.get(r) and (r in (CPU, MEMORY) or resources.is_gpu(r))}
    if not both or any(taken[resource] <= FAR_MORE * amount for resource, amount in both.items()):
        return None
    resource, whose = _main(both), f" from {len(cycle)} jobs" if len(cycle) > 1 else ""
    took, asks = resources.phrase(resource, taken[resource]), resources.figure(resource, both[resource])
    return Remark("excessive", f"It took far more than was needed: {took}{whose}, and {label} asks for {asks}.")


def _main(amounts: Amounts) -> str:
    return min(amounts, key=resources.importance, default=CPU)


def name(key: tuple[str, str], namespace: str) -> str:
    """Of work, for a reader who looks at `namespace`."""
    return key[1] if key[0] == namespace else f"{key[1]} ({key[0]})"

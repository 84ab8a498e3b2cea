"""What losing some pods does to their job: policies that fire, retries spent, a gang left below its minimum.

Each kind's rules are in the table of workloads. An eviction under a kind that is not there may end the job.
"""

from collections import defaultdict
from collections.abc import Sequence

from vcctl import sentences
from vcctl.analysis.eviction.work import Work, is_placed
from vcctl.analysis.words import count
from vcctl.objects import ownership, workloads
from vcctl.objects.kubernetes.owners import Owner
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored.holds import Hold
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import PODGROUP, PodGroup
from vcctl.objects.workloads.base import Consequence as Consequence
from vcctl.objects.workloads.base import Loss, WorkloadKind, worst
from vcctl.scheduler.api import gangs
from vcctl.scheduler.api.gangs import RUNNING, Gang


def of(snapshot: Snapshot, work: Work, pods: Sequence[Pod], hold: Hold | None = None) -> Consequence:
    """Of evicting `pods`, or of the hold that removes them."""
    pods = [pod for pod in pods if not pod.is_terminating]
    if not pods and not hold:
        return Consequence("already terminating")
    result = for_owner(snapshot, work, pods, hold)
    gone, notes = {pod.name for pod in (*pods, *result.also)}, [result.text]
    for name in sorted({pod.group for pod in pods} - {""}):
        if group := snapshot.get(PODGROUP, name, work.namespace):
            if left := stranded(snapshot, group, gone):
                result.stranded = [*result.stranded, *left]
                notes.append(f"the gang falls below its minimum, and {count(len(left), 'pod')} will be left idle")
        elif not snapshot.sees(PODGROUP, work.namespace):
            notes.append("its gang's minimum is unknown")
    result.text = result.text if result.ends else sentences.join("; ", notes)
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
    return gangs.counted(group, ((pod, RUNNING) for pod in pods))


def meets_minimum(group: PodGroup, pods: Sequence[Pod]) -> bool:
    return len(pods) >= group.spec.min_member and as_gang(group, pods).is_ready()


def has_minimum_placed(snapshot: Snapshot, group: PodGroup) -> bool:
    present = occupying(snapshot, group)
    return bool(present) and meets_minimum(group, present)


def for_owner(snapshot: Snapshot, work: Work, pods: Sequence[Pod], hold: Hold | None) -> Consequence:
    """What the pods' controller does, leaving the gang's minimum aside."""
    owner, entry = work.owner.found if work.owner else None, work.entry

    def loss(some: Sequence[Pod]) -> Loss:
        return Loss(snapshot=snapshot, owner=owner, pods=some, placed=work.placed, succeeded=work.succeeded)

    if entry and hold:
        held = loss(pods)
        held.lever, held.deliberate = hold.lever, hold.deliberate
        held.replicas = {c.path[-2]: int(c.held or 0) for c in hold.changes if c.path[-1] == "replicas"}
        return entry.held(held)
    if entry and entry.kind == JOB and (owner or not snapshot.sees(JOB, work.namespace)):
        return entry.evicted(loss(pods))  # it also minds the loss of finished pods
    if not (live := [pod for pod in pods if not pod.is_finished]):
        return Consequence("has finished; only its logs are lost")
    if entry and isinstance(owner, Owner) and (owner.is_finished or (owner.is_suspended and entry.switch)):
        return Consequence(f"none, as the job is {owner.phase}")
    by_entry = defaultdict[WorkloadKind | None, list[Pod]](list)
    for pod in live:
        by_entry[workloads.of_pod(pod, entry.kind if entry else None)].append(pod)
    return worst(_under(each, work, loss(own)) for each, own in by_entry.items())


def _under(entry: WorkloadKind | None, work: Work, loss: Loss) -> Consequence:
    if entry and entry is not work.entry:
        return entry.evicted(loss)
    if any(not pod.controller for pod in loss.pods):
        return Consequence("is not re-created")
    link = next(ownership.chain(loss.snapshot, loss.pods[0]))
    if not work.owner:
        return Consequence("is re-created by its kubelet")
    if link.found is None and loss.snapshot.sees(link.kind, work.namespace):
        return Consequence("is not re-created, as its owner is gone")
    if entry:
        return entry.evicted(loss)
    return Consequence(f"vcctl does not know what a {link.kind.name} does then, so the job may end", ends=True)

"""One gang made of all that a job waits for, where its podgroups ask for less.

A JobSet has a podgroup for each of its Jobs, by default with a minimum of one pod. Starting just one of them would
evict for nothing. The podgroups are joined only in what vcctl reads: those in the cluster stay as they are.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from vcctl.analysis.eviction import consequences, work
from vcctl.objects import keys, ownership, quantity
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import PODGROUP, PodGroup
from vcctl.scheduler.controllers import admission


class Joined(Struct, frozen=True):
    parts: Sequence[PodGroup]
    """The first gives the gang its name."""
    minimum: int

    def view(self, snapshot: Snapshot) -> Snapshot:
        """With one podgroup in place of the parts, or with none if one of them is gone."""
        parts = [
            now
            for part in self.parts
            if (now := snapshot.get(PODGROUP, part.name, part.namespace)) and now.uid == part.uid
        ]
        drop = [(PODGROUP, part) for part in self.parts]
        if len(parts) < len(self.parts):
            return snapshot.edited(drop=drop)
        first, pods = parts[0], [pod for part in parts for pod in ownership.members(snapshot, part)]
        needs = quantity.total(admission.quota_usage(pod.spec) for pod in pods if pod.is_unscheduled)
        is_admitted = all(part.status.phase not in ("", "Pending") for part in parts)
        whole = replace(
            first,
            spec=replace(first.spec, min_member=self.minimum, min_resources=quantity.rendered(needs)),
            status=replace(first.status, phase="Inqueue" if is_admitted else "Pending"),
        )
        return snapshot.edited([(PODGROUP, whole), *((POD, _moved(pod, first)) for pod in pods)], drop)


def of(snapshot: Snapshot, groups: Sequence[PodGroup]) -> Joined | None:
    """For podgroups of one job. None if they say what it needs as they are, or cannot be treated as one."""
    parts, minimum = list[PodGroup](), 0
    for group in sorted(groups, key=lambda group: group.name):
        pods = [p for p in ownership.members(snapshot, group) if not p.is_terminating and p.status.phase != "Failed"]
        if len(consequences.occupying(snapshot, group)) == len(pods):
            continue
        entry, spec = ownership.workload_of(snapshot, pods[0]), group.spec
        if not (entry and entry.needs_all_pods) or spec.min_member not in (1, len(pods)):
            return None
        if spec.network_topology or spec.sub_group_policy or spec.min_task_member:
            return None
        parts.append(group)
        minimum += len(pods)
    if len({(part.spec.queue, part.spec.priority_class_name) for part in parts}) != 1:
        return None
    return Joined(parts, minimum) if minimum > parts[0].spec.min_member else None


def around(snapshot: Snapshot, group: PodGroup) -> Joined | None:
    """For the job that this podgroup belongs to."""
    members = ownership.members(snapshot, group)
    if not (members and (entry := ownership.workload_of(snapshot, members[0])) and entry.needs_all_pods):
        return None
    return of(snapshot, [*work.of(snapshot, group).groups.values()])


def _moved(pod: Pod, group: PodGroup) -> Pod:
    return replace(pod, metadata=replace(pod.metadata, annotations=pod.annotations | {keys.GROUP: group.name}))

"""Work that a hold has stopped. It may have no pod and no podgroup left."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from vcctl.analysis.diagnosis.findings import Cause, Finding
from vcctl.analysis.diagnosis.scope import Scope
from vcctl.analysis.holds import status as hold_status
from vcctl.analysis.holds.status import HoldStatus
from vcctl.objects import clock, keys, ownership, podless
from vcctl.objects.meta import Object
from vcctl.objects.ownership import Target
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import waited
from vcctl.objects.volcano.jobs import JOB, Job
from vcctl.objects.volcano.scheduling import PODGROUP, PodGroup


def stopped(snapshot: Snapshot) -> dict[tuple[str, str], HoldStatus]:
    """By the namespace and target of the work. Ask through `snapshot.derived`."""
    return {
        (hold.found.subject.namespace, ownership.label_of(snapshot, _stand_in(hold))): hold
        for hold in snapshot.derived(hold_status.every)
        if hold_status.stops(hold.found)
    }


def resolve(snapshot: Snapshot, text: str, namespace: str | None) -> Target:
    """As `ownership.resolve`, and also for an owner of which a hold has left nothing else."""
    bare = (hold for hold in snapshot.derived(stopped).values() if hold.found.kind != JOB)
    stand_ins = [(PODGROUP, _stand_in(hold)) for hold in bare if not groups_of(snapshot, hold.found.subject)]
    return ownership.resolve(snapshot.edited(stand_ins), text, namespace)


def groups_of(snapshot: Snapshot, owner: Object) -> Sequence[PodGroup]:
    return snapshot.derived(_groups_by_owner).get((owner.namespace, owner.uid or owner.name), ())


def findings(snapshot: Snapshot, scope: Scope) -> Iterator[Finding]:
    for (namespace, target), hold in snapshot.derived(stopped).items():
        subject = hold.found.subject
        job, groups = subject if isinstance(subject, Job) else None, groups_of(snapshot, subject)
        is_named = (
            (namespace, target) == (scope.namespace, scope.label)
            or (job is not None and job.key in scope.jobs)
            or any(group.key in scope.groups for group in (*groups, _stand_in(hold)))
        )
        if not (is_named if scope.label else scope.namespace in (None, namespace)):
            continue
        ago = f" {clock.age(snapshot.now - hold.since)} ago" if hold.since else ""
        message = f"It was {hold.found.state}{ago}{hold.origin()}." if hold.found.record else "It is held."
        before = waited.on(subject)
        queue = job.spec.queue if job else groups[0].spec.queue if groups else subject.mark(keys.QUEUE_OF_POD)
        yield Finding(
            target=target,
            namespace=namespace,
            verdict="waiting" if hold.status == "active" else "stuck",
            causes=[Cause(hold_status.CODE, message, detail=hold.outlook)],
            group=groups[0] if groups else None,
            job=job,
            queue=queue,
            since=hold.since and hold.since - (before.seconds if before and not before.released else 0),
        )


def _stand_in(hold: HoldStatus) -> PodGroup:
    return podless.stand_in(hold.found.kind, hold.found.subject)


def _groups_by_owner(snapshot: Snapshot) -> Mapping[tuple[str, str], list[PodGroup]]:
    index = defaultdict(list)
    for group in snapshot.all(PODGROUP):
        for link in ownership.chain(snapshot, group):
            if link.found:
                index[group.namespace, link.found.uid or link.found.name].append(group)
    return index

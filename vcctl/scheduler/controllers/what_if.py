"""The one what-if: a snapshot with objects changed, and with what the controllers then do about it."""

from typing import Any

from msgspec.structs import replace

from vcctl.objects import clock, ownership, quantity
from vcctl.objects.kubernetes.core import QUOTA, Quota, QuotaStatus
from vcctl.objects.kubernetes.nodes import Node
from vcctl.objects.kubernetes.owners import Owner
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import JOB, Job, JobState
from vcctl.objects.volcano.scheduling import PODGROUP, QUEUE, ROOT, Queue
from vcctl.scheduler.api import filters
from vcctl.scheduler.controllers import admission, job_controller, operators

CLOSED_BY_PARENT = "volcano.sh/closed-by-parent"


def updated(snapshot: Snapshot, kind: AnyKind, item: Object) -> Snapshot:
    what_if = WhatIf(snapshot)
    what_if.update(kind, item)
    return what_if.result()


class WhatIf:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._changed: dict[tuple[AnyKind, tuple[str, str]], Object | None] = {}
        self._dropped: list[tuple[AnyKind, Object]] = []

    def get(self, kind: AnyKind, name: str, namespace: str = "") -> Any:
        return self._changed.get((kind, (namespace, name)), self._snapshot.get(kind, name, namespace))

    def result(self) -> Snapshot:
        kept = [(kind, item) for (kind, _), item in self._changed.items() if item is not None]
        return self._snapshot.edited(kept, self._dropped)

    def create(self, kind: AnyKind, item: Object) -> None:
        item = replace(item, metadata=replace(item.metadata, creation_timestamp=clock.stamp(self._snapshot.now)))
        if isinstance(item, Queue):
            item = replace(item, status=replace(item.status, state="Open"))
        elif isinstance(item, Quota):
            item = self._recounted(replace(item, status=QuotaStatus()))
        self._changed[kind, item.key] = item
        if isinstance(item, Pod):
            self._count(item, 1)
            self._shrink_group(item)
        elif isinstance(item, Owner):
            self._sync_operator(kind, item)

    def update(self, kind: AnyKind, item: Object) -> None:
        if isinstance(item, Node):
            lifted = {filters.CORDON: not item.spec.unschedulable, filters.NOT_READY: item.is_ready}
            taints = [taint for taint in item.spec.taints if not lifted.get(filters.kind_of(taint))]
            item = replace(item, spec=replace(item.spec, taints=taints))
        elif isinstance(item, Quota):
            item = self._recounted(item)
        elif isinstance(item, Job):
            self._sync(item)
        elif isinstance(item, Owner):
            self._sync_operator(kind, item)
        elif isinstance(item, Pod) and item.is_terminating and not item.metadata.finalizers:
            return self.delete(kind, item)
        self._changed[kind, item.key] = item
        return None

    def _recounted(self, quota: Quota) -> Quota:
        """The quota controller copies the limits, and counts the pods that exist against each new one."""
        hard, used = quota.status.hard | quota.spec.hard, dict(quota.status.used)
        if (new := hard.keys() - quota.status.hard.keys() - used.keys()) and admission.counts_all(quota):
            total: quantity.Amounts = {}
            for pod in self.result().all(POD):
                if pod.namespace == quota.namespace and not (pod.is_finished or pod.is_foreseen):
                    total = quantity.add(total, admission.quota_usage(pod.spec), 1)
            used |= {name: quantity.render(name, total.get(name, 0)) for name in new}
        return replace(quota, status=QuotaStatus(hard, used))

    def _sync(self, job: Job) -> None:
        """The job controller rewrites the podgroup, and deletes the pods above each task's replicas."""
        old = self._snapshot.get(JOB, job.name, job.namespace)
        if group := old and ownership.group_of(self._snapshot, old):
            self._changed[PODGROUP, group.key] = replace(group, spec=job_controller.podgroup_spec(self._snapshot, job))
            wanted = {pod.name for pod in job_controller.missing_pods(self._snapshot, job, group.name, ())}
            for pod in ownership.members(self._snapshot, group):
                if pod.name not in wanted:
                    self.delete(POD, pod)

    def _sync_operator(self, kind: AnyKind, job: Owner) -> None:
        old = self._snapshot.get(kind, job.name, job.namespace)
        if group := old and operators.synced(self._snapshot, kind, old, job):
            self._changed[PODGROUP, group.key] = group

    def _shrink_group(self, pod: Pod) -> None:
        """For a job that is not submitted yet, smaller pods make a smaller minResources."""
        old = self._snapshot.get(POD, pod.name, pod.namespace) if pod.is_foreseen else None
        if not (old and (group := self.get(PODGROUP, pod.group, pod.namespace)) and group.spec.min_resources):
            return
        if any(each is old for each in ownership.members(self._snapshot, group)[: group.spec.min_member]):
            needs = quantity.amounts(group.spec.min_resources)
            freed = quantity.excess(admission.quota_usage(old.spec), admission.quota_usage(pod.spec))
            less = quantity.rendered({name: max(amount - freed.get(name, 0), 0) for name, amount in needs.items()})
            self._changed[PODGROUP, group.key] = replace(group, spec=replace(group.spec, min_resources=less))

    def delete(self, kind: AnyKind, item: Object) -> None:
        if self._changed.get((kind, item.key), item) is None:
            return
        self._changed[kind, item.key] = None
        self._dropped.append((kind, item))
        if isinstance(item, Pod) and not item.is_finished:
            self._count(item, -1)
        elif isinstance(item, Job):
            self._clear(item)

    def _clear(self, job: Job) -> None:
        old = self._snapshot.get(JOB, job.name, job.namespace)
        if group := old and ownership.group_of(self._snapshot, old):
            self.delete(PODGROUP, group)
            for pod in ownership.members(self._snapshot, group):
                self.delete(POD, pod)

    def _count(self, pod: Pod, sign: int) -> None:
        if pod.is_foreseen:
            return
        for each in self._snapshot.all(QUOTA):
            if each.namespace == pod.namespace and admission.counts_all(each):
                quota: Quota = self.get(QUOTA, each.name, each.namespace)
                used = quantity.add(dict(quota.used), admission.quota_usage(pod.spec), sign)
                counted = {name: quantity.render(name, max(used.get(name, 0), 0)) for name in quota.hard}
                self._changed[QUOTA, quota.key] = replace(quota, status=replace(quota.status, used=counted))

    def command(self, action: str, name: str, namespace: str) -> None:
        if action.endswith("Queue"):
            # Closing reaches every descendant; opening, those that were closed along with their parent.
            state, children = "Open" if action == "OpenQueue" else "Closed", dict[str, list[Queue]]()
            for queue in self._snapshot.all(QUEUE):
                if state == "Closed" or queue.annotations.get(CLOSED_BY_PARENT) == "true":
                    children.setdefault(queue.spec.parent or ROOT, []).append(self.get(QUEUE, queue.name))
            reached = [self.get(QUEUE, name)]
            for queue in reached:
                reached += children.pop(queue.name, [])
                self._changed[QUEUE, queue.key] = replace(queue, status=replace(queue.status, state=state))
        else:
            job: Job = self.get(JOB, name, namespace)
            self._clear(job)
            phase = JobState("Aborted" if action == "AbortJob" else "Pending")
            self._changed[JOB, job.key] = replace(job, status=replace(job.status, state=phase))

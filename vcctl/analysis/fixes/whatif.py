"""A snapshot with changes applied, and with what Kubernetes' and Volcano's controllers then do about them."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from vcctl.analysis.diagnosis.findings import Change
from vcctl.analysis.fixes import changes
from vcctl.objects import clock, decoding, kinds, ownership, quantity
from vcctl.objects.core import QUOTA, Quota
from vcctl.objects.jobs import JOB, Job, JobState
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.nodes import Node
from vcctl.objects.pods import POD, Pod
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano import PODGROUP, QUEUE, ROOT, Queue
from vcctl.scheduler import admission, controllers, filters, settings

CLOSED_BY_PARENT = "volcano.sh/closed-by-parent"


def applied(snapshot: Snapshot, wanted: Iterable[Change]) -> Snapshot:
    edits = _Edits(snapshot)
    for change in wanted:
        edits.apply(change)
    kept = [(kind, item) for (kind, _), item in edits.changed.items() if item is not None]
    return snapshot.edited(kept, edits.dropped)


class _Edits:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.changed: dict[tuple[AnyKind, tuple[str, str]], Object | None] = {}
        self.dropped: list[tuple[AnyKind, Object]] = []

    def apply(self, change: Change) -> None:
        op, _, namespace, name, _ = changes.identity(change)
        subject = change.get("object", change)
        if subject["kind"] == "Command":
            return self._obey(subject["action"], subject["target"]["name"], namespace)
        kind = kinds.named(subject["apiVersion"], subject["kind"])
        if op == "create":
            return self._create(kind, subject)
        old = self._get(kind, name, namespace)
        if old is None:
            return None
        if op == "configure":
            text = old.data[change["key"]]
            for setting, values in change["settings"].items():
                text = settings.edited(text, setting, values["new"])
            return self._put(kind, replace(old, data=old.data | {change["key"]: text}))
        if op == "patch":
            return self._put(kind, decoding.convert(kind, changes.merge(msgspec.to_builtins(old), change["patch"])))
        self._drop(kind, old)
        if op == "resubmit":
            manifest = changes.patched(msgspec.to_builtins(old), change["jsonPatch"])
            uid = f"{old.uid}-2" if kind in (JOB, POD) else old.uid  # an operator's job keeps its podgroup
            self._create(kind, {**manifest, "status": None, "metadata": {**manifest["metadata"], "uid": uid}})
        return None

    def _get(self, kind: AnyKind, name: str, namespace: str = "") -> Any:
        return self.changed.get((kind, (namespace, name)), self.snapshot.get(kind, name, namespace))

    def _create(self, kind: AnyKind, manifest: dict[str, Any]) -> None:
        defaults = {"metadata": {"creationTimestamp": clock.stamp(self.snapshot.now)}}
        item = decoding.convert(
            kind, changes.merge(manifest, defaults | ({"status": {"state": "Open"}} if kind == QUEUE else {}))
        )
        self.changed[kind, item.key] = item
        if isinstance(item, Pod):
            self._count(item, 1)

    def _put(self, kind: AnyKind, item: Object) -> None:
        if isinstance(item, Node):
            lifted = {filters.CORDON: not item.spec.unschedulable, filters.NOT_READY: item.is_ready}
            taints = [taint for taint in item.spec.taints if not lifted.get(filters.kind_of(taint))]
            item = replace(item, spec=replace(item.spec, taints=taints))
        elif isinstance(item, Quota):
            item = replace(item, status=replace(item.status, hard=item.status.hard | item.spec.hard))
        elif isinstance(item, Job):
            self._sync(item)
        elif isinstance(item, Pod) and item.is_terminating and not item.metadata.finalizers:
            return self._drop(kind, item)
        self.changed[kind, item.key] = item
        return None

    def _sync(self, job: Job) -> None:
        """The job controller rewrites the podgroup, and deletes the pods above each task's replicas."""
        old = self.snapshot.get(JOB, job.name, job.namespace)
        if group := old and ownership.group_of(self.snapshot, old):
            self.changed[PODGROUP, group.key] = replace(group, spec=controllers.podgroup_spec(self.snapshot, job))
            wanted = {pod.name for pod in controllers.missing_pods(self.snapshot, job, group.name, ())}
            for pod in ownership.members(self.snapshot, group):
                if pod.name not in wanted:
                    self._drop(POD, pod)

    def _drop(self, kind: AnyKind, item: Object) -> None:
        if self.changed.get((kind, item.key), item) is None:
            return
        self.changed[kind, item.key] = None
        self.dropped.append((kind, item))
        if isinstance(item, Pod) and not item.is_finished:
            self._count(item, -1)
        elif isinstance(item, Job):
            self._clear(item)

    def _clear(self, job: Job) -> None:
        old = self.snapshot.get(JOB, job.name, job.namespace)
        if group := old and ownership.group_of(self.snapshot, old):
            self._drop(PODGROUP, group)
            for pod in ownership.members(self.snapshot, group):
                self._drop(POD, pod)

    def _count(self, pod: Pod, sign: int) -> None:
        for each in self.snapshot.all(QUOTA):
            if each.namespace == pod.namespace and admission.counts_all(each):
                quota: Quota = self._get(QUOTA, each.name, each.namespace)
                used = quantity.add(dict(quota.used), controllers.quota_usage(pod.spec), sign)
                counted = {name: quantity.render(name, max(used.get(name, 0), 0)) for name in quota.hard}
                self.changed[QUOTA, quota.key] = replace(quota, status=replace(quota.status, used=counted))

    def _obey(self, action: str, name: str, namespace: str) -> None:
        if action.endswith("Queue"):
            # Closing reaches every descendant; opening, those that were closed along with their parent.
            state, children = "Open" if action == "OpenQueue" else "Closed", dict[str, list[Queue]]()
            for queue in self.snapshot.all(QUEUE):
                if state == "Closed" or queue.annotations.get(CLOSED_BY_PARENT) == "true":
                    children.setdefault(queue.spec.parent or ROOT, []).append(self._get(QUEUE, queue.name))
            reached = [self._get(QUEUE, name)]
            for queue in reached:
                reached += children.pop(queue.name, [])
                self.changed[QUEUE, queue.key] = replace(queue, status=replace(queue.status, state=state))
        else:
            job: Job = self._get(JOB, name, namespace)
            self._clear(job)
            phase = JobState("Aborted" if action == "AbortJob" else "Pending")
            self.changed[JOB, job.key] = replace(job, status=replace(job.status, state=phase))

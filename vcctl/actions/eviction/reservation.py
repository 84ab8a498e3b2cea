"""Reserving nodes for a gang: the taints, its admission, its pods' tolerations and its queue's share."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import msgspec

from vcctl.actions import writes
from vcctl.actions.eviction.holds import Run
from vcctl.analysis.eviction import levers
from vcctl.analysis.preemption.planner import Preemption
from vcctl.errors import Refused
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.stored import holds
from vcctl.objects.stored.holds import Hold
from vcctl.sources.client.api import ApiError
from vcctl.sources.cluster.live import Cluster
from vcctl.sources.threads import side_by_side

_NO_SUCH_POD = "vcctl.checks.its.rights"
_WEBHOOK_PAUSES = (0.2, 0.5, 1.0)


class Reservation:
    def __init__(self, cluster: Cluster, plan: Preemption, run: Run) -> None:
        self._cluster, self._plan, self._run = cluster, plan, run
        self._taint = holds.taint(run.id)
        self.is_late = bool(plan.scheduler.config.evicting)
        """Volcano would evict for a gang that is admitted or has a larger share, so both wait for our evictions."""
        self._admission = plan.of_lever("admit")

    @property
    def is_admitted(self) -> bool:
        return not self._admission

    def begin(self) -> None:
        """Do all that can be done before the evictions, and have the server check the rest."""
        with _needing_rights():
            # Two runs for one gang meet here, and the second then takes nothing.
            for group in self._plan.groups:
                self._run.place(levers.claim(group))
            self._check_pod_rights()
            side_by_side([partial(self._run.place, hold) for hold in self._plan.of_lever("reserve")])
            if self._plan.has_pods and not self.is_late:
                self.admit()
            if self.is_late:
                for hold in self._plan.of_lever("guarantee")[:1]:  # a child is refused until its parent has changed
                    self._run.place(hold, dry_run=True)
            else:
                self.secure(self._plan.of_lever("guarantee"))

    def admit(self) -> None:
        for hold in self._admission:
            self._run.place(hold)
        self._admission = []

    def secure(self, queues: Sequence[Hold]) -> None:
        for number, hold in enumerate(queues):
            for pause in (*(_WEBHOOK_PAUSES if number else ()), None):
                try:
                    self._run.place(hold)
                    break
                except ApiError as error:
                    if error.code != 400 or pause is None:
                        raise
                    time.sleep(pause)  # the webhook has not yet seen the change to the parent

    def tolerate(self, members: Sequence[Pod]) -> None:
        """A toleration cannot be taken off a pod. It names this run, so it is of no use afterwards."""
        waiting = (pod for pod in members if pod.is_unscheduled)
        barred = [pod for pod in waiting if not any(each.tolerates(self._taint) for each in pod.spec.tolerations)]
        side_by_side([partial(self._tolerate, pod) for pod in barred])

    def _tolerate(self, pod: Pod) -> None:
        toleration = msgspec.structs.asdict(self._taint) | {"operator": "Equal"}
        path, value = (
            ("/spec/tolerations/-", toleration) if pod.spec.tolerations else ("/spec/tolerations", [toleration])
        )
        patch = [
            {"op": "replace", "path": "/metadata/uid", "value": pod.uid},
            {"op": "add", "path": path, "value": value},
        ]
        try:
            self._cluster.api.write(
                "PATCH", POD.path(pod.namespace, pod.name), patch, content_type="application/json-patch+json"
            )
        except ApiError as error:
            if error.code not in (404, 409) and "metadata.uid" not in error.message:  # gone or replaced
                raise

    def _check_pod_rights(self) -> None:
        """The pods may not exist yet. The server looks at the rights before it looks for the pod."""
        try:
            writes.send(self._cluster, "PATCH", POD.path(self._plan.group.namespace, _NO_SUCH_POD), {}, writes.DRY_RUN)
        except ApiError as error:
            if error.code != 404:
                raise


@contextmanager
def _needing_rights() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.code != 403:
            raise
        hint = "A reservation needs `get` and `patch` on nodes, queues, podgroups and pods."
        raise Refused(f"the resources cannot be reserved: {error.message}", hint=hint) from error

"""Reserving nodes for a gang: the taints, its admission, its pods' tolerations and its queue's share."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import msgspec

from vcctl.actions import writes
from vcctl.actions.eviction.holds import Run
from vcctl.analysis.eviction import levers
from vcctl.analysis.preemption.preemption import Place, Preemption
from vcctl.errors import Refused
from vcctl.objects.kubernetes.placement import Taint
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.meta import AnyKind
from vcctl.objects.stored import holds
from vcctl.objects.stored.holds import Hold
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.sources.client.api import ApiError
from vcctl.sources.cluster.live import Cluster
from vcctl.sources.threads import side_by_side

_NO_SUCH_NAME = "vcctl.checks.its.rights"
_WEBHOOK_PAUSES = (0.2, 0.5, 1.0)


class Reservation:
    def __init__(self, cluster: Cluster, plan: Preemption, run: Run) -> None:
        self._cluster, self._plan, self._run = cluster, plan, run
        self._taints = {hold.subject.name: holds.taint(run.id, hold.place) for hold in plan.of_lever("reserve")}
        self.is_late = bool(plan.scheduler.config.evicting)
        """Volcano would evict for a gang that is admitted or has a larger share, so both wait for our evictions."""
        self.secures_late = self.is_late or bool(plan.wait and not plan.scheduler.config.plugin("capacity"))
        """Under proportion, a share that is raised during a long wait would go to the queue's other jobs."""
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
            moved = {place.work.namespace for place in self._plan.places if place.work}
            for namespace in sorted({group.namespace for group in self._plan.groups} | moved):
                self._check_rights(POD, namespace)
            for namespace in sorted(moved):
                self._check_rights(PODGROUP, namespace)
            side_by_side([partial(self._run.place, hold) for hold in self._plan.of_lever("reserve")])
            if self._plan.has_pods and not self.is_late:
                self.admit()
            if self.secures_late:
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

    def tolerate(self, members: Sequence[Pod], place: Place | None = None) -> None:
        """With no place, every reserved node.

        A toleration cannot be taken off a pod. It names this run, so it is of no use afterwards.
        """
        calls = []
        for pod in (pod for pod in members if pod.is_unscheduled):
            nodes = place.roles.get(pod.role, place.nodes) if place else self._taints
            taints = {taint.value: taint for taint in map(self._taints.__getitem__, nodes)}.values()
            if barring := [t for t in taints if not any(each.tolerates(t) for each in pod.spec.tolerations)]:
                calls.append(partial(self._tolerate, pod, barring))
        side_by_side(calls)

    def _tolerate(self, pod: Pod, taints: Sequence[Taint]) -> None:
        new = [msgspec.structs.asdict(taint) | {"operator": "Equal"} for taint in taints]
        patch: list[dict[str, object]] = [{"op": "replace", "path": "/metadata/uid", "value": pod.uid}]
        if pod.spec.tolerations:
            patch += ({"op": "add", "path": "/spec/tolerations/-", "value": each} for each in new)
        else:
            patch.append({"op": "add", "path": "/spec/tolerations", "value": new})
        try:
            self._cluster.api.write(
                "PATCH", POD.path(pod.namespace, pod.name), patch, content_type="application/json-patch+json"
            )
        except ApiError as error:
            if error.code not in (404, 409) and "metadata.uid" not in error.message:  # gone or replaced
                raise

    def _check_rights(self, kind: AnyKind, namespace: str) -> None:
        """The objects may not exist yet. The server looks at the rights before it looks for the object."""
        try:
            writes.send(self._cluster, "PATCH", kind.path(namespace, _NO_SUCH_NAME), {}, writes.DRY_RUN)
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

"""Whether a kubectl dump was taken without -A. It does not say so, and its nodes would then look empty."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property

from vcctl.objects import accelerators
from vcctl.objects.kubernetes.deployments import DEPLOYMENT
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.meta import AnyKind
from vcctl.objects.quantity import CPU
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import PODGROUP, QUEUE, ROOT
from vcctl.sources.files.documents import Document
from vcctl.sources.files.dumps import Dump

_SYSTEM = "kube-system"
"""`cluster-info dump` adds it to the current namespace."""
_DRIFT = 0.1
"""The part of what queues hold that may come and go while kubectl lists one kind after another."""


class Coverage:
    def __init__(self, dump: Dump, listed: Callable[[AnyKind], Sequence[Document]]) -> None:
        self._dump, self._listed = dump, listed
        self._spaces = self._in(POD) or self._in(PODGROUP) | self._in(JOB)

    def of(self, kind: AnyKind) -> tuple[tuple[str, ...], str] | None:
        """If other namespaces' objects of this kind are missing: those that are there, and a clause on how it shows."""
        if not self._spaces or not self._in(kind) <= self._spaces:
            return None
        # Judging several namespaces takes decoding all pods, which only a question about pods should pay for.
        if kind != POD and not self._is_narrow:
            return None
        return None if self._evidence is None else (tuple(sorted(self._spaces)), self._evidence)

    def _in(self, kind: AnyKind) -> set[str]:
        return {document.namespace for document in self._listed(kind)} - {""}

    @property
    def _is_narrow(self) -> bool:
        return len(self._spaces - {_SYSTEM}) <= 1

    @cached_property
    def _evidence(self) -> str | None:
        schedulers = [each for each in self._dump(DEPLOYMENT) if each.scheduler]
        is_stale = any(not each.status.ready_replicas for each in schedulers)  # only a scheduler updates a status
        if not is_stale and self._queues_hold_more():
            return ": the queues hold more than that asks for"
        if not is_stale and self._is_narrow and self._runs_elsewhere():
            return ": podgroups run in others"
        return "" if self._is_narrow and not schedulers and self._lacks_volcano() else None

    def _queues_hold_more(self) -> bool:
        queues = self._dump(QUEUE)
        parents = {ROOT, *(queue.spec.parent for queue in queues)}  # whose figures include their children's
        holding = [queue for queue in queues if queue.name not in parents and any(queue.allocated.values())]
        if not holding:
            return False
        if not self._listed(POD):
            used = {group.spec.queue or "default" for group in self._dump(PODGROUP)}
            return bool(used) and any(queue.name not in used for queue in holding)
        held, explained = Counter[str](), Counter[str]()
        for queue in holding:
            held.update(queue.allocated)
        for pod in self._dump(POD):
            if pod.node and pod.group:  # also one that has ended, which a status may still count
                explained.update(pod.requests)
        trusted = 1 if len(self._spaces) == 1 else 1 - _DRIFT
        return any(amount * trusted > explained[resource] for resource, amount in held.items() if _is_plain(resource))

    def _runs_elsewhere(self) -> bool:
        if self._in(PODGROUP) <= self._spaces:
            return False
        others = (group for group in self._dump(PODGROUP) if group.namespace not in self._spaces)
        return any(group.status.phase == "Running" and group.status.running for group in others)

    def _lacks_volcano(self) -> bool:
        """A real cluster runs Volcano somewhere. Objects that no server stored are somebody's example, and whole."""
        if not any(document.version for document in self._listed(NODE)):
            return False
        if not self._in(PODGROUP) | self._in(JOB) <= self._spaces:
            return False
        return not any(pod.name.startswith("volcano-") for pod in self._dump(POD))


def _is_plain(resource: str) -> bool:
    """Whether a queue counts it just as pods ask for it, which is not so for shares of a card."""
    row = accelerators.of(resource)
    return resource == CPU or bool(row and row.role is accelerators.Role.CARD)

"""Asking the plugins which nodes a pod may use, once for all pods that are alike."""

from itertools import compress
from typing import TYPE_CHECKING

import msgspec

from vcctl.objects import keys
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.quantity import Amounts
from vcctl.scheduler.api import filters
from vcctl.scheduler.api.filters import Reach, Shape
from vcctl.scheduler.api.node_table import Mask
from vcctl.scheduler.plugins.predicates import static, volumes

if TYPE_CHECKING:
    from vcctl.scheduler.framework.session import Session
from vcctl.scheduler import plugins


class Shapes:
    def __init__(self, session: "Session") -> None:
        self._session, self._node_table = session, session.node_table
        self._predicates = plugins.enabled(session.config, "enablePredicate", lambda hooks: hooks.predicate)
        made = plugins.enabled(session.config, "enablePredicate", lambda hooks: hooks.filters)
        self.filters = {each.name: each for plugin, make in made for each in make(session, plugin)}
        self._static = [each for each in self.filters.values() if each.name not in filters.DYNAMIC]
        self._shapes: dict[object, Shape] = {}
        self._masks: dict[bytes, tuple[dict[str, Mask], Reach, dict[tuple[str, ...], Mask]]] = {}
        """Shapes that differ only in size share these."""

    def of(self, pod: Pod, queue: str, request: Amounts) -> Shape:
        session, everywhere = self._session, self._node_table.everywhere
        spec, cards, fault, claims = (
            pod.spec,
            session.devices.demand(pod),
            session.devices.fault(pod),
            filters.claims(pod),
        )
        constraints = spec.node_selector, spec.affinity and spec.affinity.node_affinity, spec.tolerations, claims
        traits = [each.trait(pod) for each in self._static]
        # nodegroup before v1.13 reads the queue from the pod.
        queues = (queue, pod.mark(keys.QUEUE) or pod.mark(keys.QUEUE_OF_POD)) if self._predicates else ()
        wishes = msgspec.msgpack.encode((constraints, pod.namespace if claims else "", queues, traits))
        key = wishes, tuple(request.items()), cards, fault
        if key not in self._shapes:
            if wishes not in self._masks:
                is_checked = claims and filters.VOLUME not in session.filters_off
                reach = volumes.reach(session.snapshot, self._node_table, pod) if is_checked else Reach(everywhere)
                passing = [
                    *static.passing(self._node_table, pod),
                    *(
                        each
                        for plugin, predicate in self._predicates
                        for each in predicate(session, plugin, pod, queue)
                    ),
                    (filters.VOLUME, reach.nodes),
                ]
                bare = Shape(pod, queue, request, {"": everywhere}, reach, {})
                for each in compress(self._static, traits):
                    passing.append((each.name, each.passing(pod, bare)))
                    reach.doubt = reach.doubt or each.doubt(pod)
                masks = {name: mask for name, mask in passing if name not in session.filters_off and not mask.all()}
                self._masks[wishes] = {"": everywhere, **masks}, reach, {}
            shape = self._shapes[key] = Shape(pod, queue, request, *self._masks[wishes])
            shape.cards, shape.faults = cards, [*shape.faults, *([fault] if fault else [])]
            shape.doubt = shape.doubt or (cards.undecidable if cards else "")
        return self._shapes[key]

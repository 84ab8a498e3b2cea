"""Which of the nodes that fit the scheduler likes best: nodeorder, binpack and nodegroup.

Image locality is left out. Where Volcano draws among equals at random, the model takes the first in the fleet.
"""

import numpy as np

from vcctl.objects.pods import Pod
from vcctl.objects.quantity import CPU, MEMORY, Amounts
from vcctl.objects.selectors import Requirement
from vcctl.scheduler.config import Config, Plugin
from vcctl.scheduler.filters import GROUP_LABEL, Filters, Shape
from vcctl.scheduler.fleet import Floats, Ints
from vcctl.scheduler.neighbours import Neighbours

_DEFAULT_WEIGHTS = {
    "leastrequested": 1,
    "mostrequested": 0,
    "balancedresource": 1,
    "nodeaffinity": 2,
    "podaffinity": 2,
    "tainttoleration": 3,
    "podtopologyspread": 2,
}
_BALANCED_GPU = "nvidia.com/gpu"
_Plan = tuple[Ints, Floats, int, Floats]
"""For one shape: the rows that score, its request in them, how many are balanced, and their weights in binpack."""


class Scoring:
    def __init__(self, config: Config, filters: Filters, neighbours: Neighbours) -> None:
        self.filters, self.neighbours, self.fleet = filters, neighbours, filters.fleet
        order = config.plugin("nodeorder", "enableNodeOrder")
        self.weights = {k: order.number(f"{k}.weight", usual) if order else 0 for k, usual in _DEFAULT_WEIGHTS.items()}
        self.by_group = config.plugin("nodegroup", "enableNodeOrder") is not None
        pack = config.plugin("binpack", "enableNodeOrder")
        self.packing = 100 * pack.number("binpack.weight", 1) if pack else 0
        self.packed = _packed(pack) if pack else {}
        self._size = np.maximum(self.fleet.allocatable, 1).astype(float)
        self._plans: dict[Shape, _Plan] = {}

    def ranked(
        self, pod: Pod, shape: Shape, nodes: Ints, more: Floats | float = 0.0, *, evicting: bool = False
    ) -> Ints:
        """These nodes, best first. `more` holds the scores of other plugins.

        While `evicting`, nodeorder sees victims as gone and pipelined pods as come, but binpack does not.
        """
        if len(nodes) == 1:
            return nodes
        scores = self._by_use(shape, nodes, evicting) + self._by_wish(pod, shape, nodes) + more
        return nodes[np.argsort(-scores.round(9), kind="stable")]

    def _by_use(self, shape: Shape, nodes: Ints, evicting: bool) -> Floats:
        fleet, weights = self.fleet, self.weights
        if shape not in self._plans:
            self._plans[shape] = self._plan(shape.request)
        rows, request, balanced, packing = self._plans[shape]
        size = self._size.take(nodes, 1)[rows]
        full = np.minimum(1 - (fleet.idle.take(nodes, 1)[rows] - request) / size, 1)
        scores: Floats = packing @ full
        if evicting:
            full = np.minimum(1 - (fleet.future.take(nodes, 1)[rows] - request) / size, 1)
        scores += weights["leastrequested"] * (_percent(1 - full[:2]).sum(0) // 2)
        if weights["mostrequested"]:
            scores += weights["mostrequested"] * (_percent(full[:2]).sum(0) // 2)
        if balanced:
            spread = full[:balanced] - full[:balanced].sum(0) / balanced
            scores += weights["balancedresource"] * _percent(1 - np.sqrt((spread * spread).sum(0) / balanced))
        return scores

    def _plan(self, request: Amounts) -> _Plan:
        names = [CPU, MEMORY, *(r for r in (_BALANCED_GPU,) if r in request and r in self.fleet.row)]
        balanced = 0 if request.keys().isdisjoint(names) else len(names)
        names += [r for r in self.packed if r in request and r in self.fleet.row and r not in names]
        packed = np.array([self.packed.get(r, 0) if r in request else 0 for r in names], float)
        amounts = np.array([[float(request.get(r, 0))] for r in names])
        return (
            np.array([self.fleet.row[r] for r in names]),
            amounts,
            balanced,
            packed * self.packing / (packed.sum() or 1),
        )

    def _by_wish(self, pod: Pod, shape: Shape, nodes: Ints) -> Floats | float:
        scores: Floats | float = 0.0
        affinity, fleet = pod.spec.affinity, self.fleet
        if affinity and affinity.node_affinity and affinity.node_affinity.preferred:
            wishes = (fleet.matching(w.preference)[nodes] * float(w.weight) for w in affinity.node_affinity.preferred)
            scores += self.weights["nodeaffinity"] * _scaled(np.sum(list(wishes), axis=0), from_zero=True)
        if shunned := [mask[nodes] * 1.0 for _, mask in self.filters.untolerated(pod, "PreferNoSchedule")]:
            scores -= self.weights["tainttoleration"] * _scaled(np.sum(shunned, axis=0), from_zero=True)
        for name, raw in zip(("podaffinity", "podtopologyspread"), self.neighbours.liking(pod), strict=True):
            if raw is not None:
                scores += self.weights[name] * _scaled(raw[nodes], from_zero=False)
        if self.by_group:
            likes, dislikes = self.filters.node_groups(shape.queue)
            required, preferred, avoided = (
                fleet.meeting([Requirement(GROUP_LABEL, "In", groups)])[nodes]
                for groups in (likes.required, likes.preferred, dislikes.preferred)
            )
            scores += np.where(avoided, -1.0, 100.0 * required + 50.0 * preferred)
        return scores


def _packed(binpack: Plugin) -> dict[str, float]:
    listed = binpack.arguments.get("binpack.resources")
    named = [name.strip() for name in listed.split(",") if name.strip()] if isinstance(listed, str) else []
    arguments = {**{name: f"binpack.resources.{name}" for name in named}, CPU: "binpack.cpu", MEMORY: "binpack.memory"}
    return {name: weight if (weight := binpack.number(key, 1)) >= 0 else 1 for name, key in arguments.items()}


def _percent(fraction: Floats) -> Floats:
    return np.floor(fraction * 100 + 1e-9)


def _scaled(raw: Floats, *, from_zero: bool) -> Floats:
    low = 0.0 if from_zero else raw.min()
    return _percent((raw - low) / (raw.max() - low or 1))

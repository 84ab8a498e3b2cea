"""Which of the nodes that fit the plugins like best. Where Volcano draws among equals, the model takes the first."""

from typing import TYPE_CHECKING

import numpy as np

from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.quantity import CPU, MEMORY
from vcctl.scheduler.api.filters import Shape
from vcctl.scheduler.api.node_table import Floats, Ints
from vcctl.scheduler.plugins import nodeorder
from vcctl.scheduler.plugins.hooks import Usage

if TYPE_CHECKING:
    from vcctl.scheduler.framework.session import Session
from vcctl.scheduler import plugins


class Scoring:
    def __init__(self, session: "Session") -> None:
        self._node_table = session.node_table
        enabled = plugins.enabled(session.config, "enableNodeOrder", lambda hooks: hooks.node_order)
        self._scorers = [
            make(session, plugin) for plugin, make in {p.name: (p, make) for p, make in enabled[::-1]}.values()
        ]
        self._size = np.maximum(self._node_table.allocatable, 1).astype(float)
        self._requests: dict[Shape, tuple[list[str], Ints, Floats]] = {}
        self.noise: Floats | None = None
        """By node, points that stand for the scores that are not modelled."""

    def ranked(
        self, pod: Pod, shape: Shape, nodes: Ints, more: Floats | float = 0.0, *, evicting: bool = False
    ) -> Ints:
        """These nodes, best first. `more` is added to their scores."""
        if len(nodes) == 1:
            return nodes
        table, (resources, rows, request) = self._node_table, self._request(shape)
        size = self._size.take(nodes, 1)[rows]
        full = 1 - (table.idle.take(nodes, 1)[rows] - request) / size
        later = 1 - (table.future.take(nodes, 1)[rows] - request) / size if evicting else full
        usage, scores = Usage(shape, nodes, resources, full, later), np.zeros(len(nodes)) + more
        if self.noise is not None:
            scores += self.noise[nodes]
        for score in self._scorers:
            scores += score(pod, usage)
        return nodes[np.argsort(-scores.round(9), kind="stable")]

    def _request(self, shape: Shape) -> tuple[list[str], Ints, Floats]:
        if shape not in self._requests:
            row, others = self._node_table.row, shape.request.keys() - {CPU, MEMORY}
            names = [CPU, MEMORY, *sorted(others & row.keys(), key=lambda r: (r != nodeorder.BALANCED_GPU, r))]
            amounts = np.array([[float(shape.request.get(r, 0))] for r in names])
            self._requests[shape] = names, np.array([row[r] for r in names]), amounts
        return self._requests[shape]

"""The fullest node scores best. Mirrors pkg/scheduler/plugins/binpack/binpack.go."""

from typing import TYPE_CHECKING

import numpy as np

from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.quantity import CPU, MEMORY
from vcctl.scheduler.api.filters import Shape
from vcctl.scheduler.api.node_table import Floats
from vcctl.scheduler.config import Plugin
from vcctl.scheduler.plugins.hooks import Hooks, Scorer, Usage

if TYPE_CHECKING:
    from vcctl.scheduler.framework.session import Session

_FULL = 1 + 1e-12


def _scorer(session: "Session", plugin: Plugin) -> Scorer:
    packed, most, by_shape = _packed(plugin), 100 * plugin.number("binpack.weight", 1), dict[Shape, Floats]()

    def score(pod: Pod, usage: Usage) -> Floats:
        if (shape := usage.shape) not in by_shape:
            weights = np.array([packed.get(r, 0) if r in shape.request else 0 for r in usage.resources], float)
            by_shape[shape] = weights * most / (weights.sum() or 1)
        scores: Floats = by_shape[shape] @ usage.full
        if usage.full.max() > _FULL:  # a node that has yet to lose pods gets nothing
            scores[(usage.full[by_shape[shape] > 0] > _FULL).any(0)] = 0
        return scores

    return score


def _packed(binpack: Plugin) -> dict[str, float]:
    listed = binpack.arguments.get("binpack.resources")
    named = [name.strip() for name in listed.split(",") if name.strip()] if isinstance(listed, str) else []
    arguments = {**{name: f"binpack.resources.{name}" for name in named}, CPU: "binpack.cpu", MEMORY: "binpack.memory"}
    return {name: weight if (weight := binpack.number(key, 1)) >= 0 else 1 for name, key in arguments.items()}


HOOKS = Hooks(node_order=_scorer)

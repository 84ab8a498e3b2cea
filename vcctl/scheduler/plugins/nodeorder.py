"""Kubernetes' own node scores, but for image locality. Mirrors pkg/scheduler/plugins/nodeorder/nodeorder.go."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from vcctl.objects.kubernetes.pods import Pod
from vcctl.scheduler.api import filters
from vcctl.scheduler.api.node_table import Floats, Ints
from vcctl.scheduler.config import Plugin
from vcctl.scheduler.plugins.hooks import Hooks, Scorer, Usage

if TYPE_CHECKING:
    from vcctl.scheduler.framework.session import Session

BALANCED_GPU = "nvidia.com/gpu"
_DEFAULT_WEIGHTS = {
    "leastrequested": 1,
    "mostrequested": 0,
    "balancedresource": 1,
    "nodeaffinity": 2,
    "podaffinity": 2,
    "tainttoleration": 3,
    "podtopologyspread": 2,
}


def _scorer(session: "Session", plugin: Plugin) -> Scorer:
    weights = {name: plugin.number(f"{name}.weight", usual) for name, usual in _DEFAULT_WEIGHTS.items()}
    return lambda pod, usage: _by_use(session, weights, usage) + _by_wish(session, weights, pod, usage.nodes)


def _by_use(session: "Session", weights: Mapping[str, float], usage: Usage) -> Floats:
    full = np.minimum(usage.full_later, 1)
    scores: Floats = weights["leastrequested"] * (_percent(1 - full[:2]).sum(0) // 2)
    if weights["mostrequested"]:
        scores += weights["mostrequested"] * (_percent(full[:2]).sum(0) // 2)
    balanced = 3 if BALANCED_GPU in usage.resources else 2
    if not usage.shape.request.keys().isdisjoint(usage.resources[:balanced]):
        balance = _balance(full[:balanced])
        if session.scheduler.has("scores-the-change-in-balance"):
            table, names = session.node_table, usage.resources[:balanced]
            sizes = np.maximum(table.allocatable.take(usage.nodes, 1)[[table.row[r] for r in names]], 1)
            added = np.array([[float(usage.shape.request.get(r, 0))] for r in names]) / sizes
            balance = 50 + (50 + balance - _balance(np.clip(usage.full_later[:balanced] - added, 0, 1))) // 2
        scores += weights["balancedresource"] * balance
    return scores


def _balance(full: Floats) -> Floats:
    spread = full - full.sum(0) / len(full)
    return _percent(1 - np.sqrt((spread * spread).sum(0) / len(full)))


def _by_wish(session: "Session", weights: Mapping[str, float], pod: Pod, nodes: Ints) -> Floats | float:
    scores: Floats | float = 0.0
    affinity, table = pod.spec.affinity, session.node_table
    if affinity and affinity.node_affinity and affinity.node_affinity.preferred:
        wishes = (table.matching(w.preference)[nodes] * float(w.weight) for w in affinity.node_affinity.preferred)
        scores += weights["nodeaffinity"] * _scaled(np.sum(list(wishes), axis=0), from_zero=True)
    if avoided := [mask[nodes] * 1.0 for _, mask in filters.untolerated(table, pod, "PreferNoSchedule")]:
        scores -= weights["tainttoleration"] * _scaled(np.sum(avoided, axis=0), from_zero=True)
    for name, raw in zip(("podaffinity", "podtopologyspread"), session.inter_pod.liking(pod), strict=True):
        if raw is not None:
            scores += weights[name] * _scaled(raw[nodes], from_zero=False)
    return scores


def _percent(fraction: Floats) -> Floats:
    return np.floor(fraction * 100 + 1e-9)


def _scaled(raw: Floats, *, from_zero: bool) -> Floats:
    low = 0.0 if from_zero else raw.min()
    return _percent((raw - low) / (raw.max() - low or 1))


HOOKS = Hooks(node_order=_scorer)

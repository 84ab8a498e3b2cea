"""A queue may be tied to groups of nodes. Mirrors pkg/scheduler/plugins/nodegroup/nodegroup.go."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from vcctl.objects import keys, quantity, resources
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.kubernetes.selectors import Requirement
from vcctl.objects.quantity import Amounts, Quantity
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import QUEUE, ROOT, NodeGroups, Queue, QueueAffinity
from vcctl.scheduler.api.filters import GROUP_LABEL, GROUP_LIMIT, NODE_GROUP, NodeFilter, Refusal, Shape
from vcctl.scheduler.api.gangs import ALLOCATED, PIPELINED, Task
from vcctl.scheduler.api.node_table import Floats, Mask
from vcctl.scheduler.config import Config, Plugin
from vcctl.scheduler.plugins.hooks import Hooks, Scorer, Usage

if TYPE_CHECKING:
    from vcctl.scheduler.framework.session import Session

LIMITS = keys.NODEGROUP_LIMITS


def node_groups(snapshot: Snapshot, config: Config, name: str) -> tuple[NodeGroups, NodeGroups]:
    """A queue's affinity and anti-affinity; under a hierarchy, those of the nearest ancestor that has any."""
    plugin = config.plugin("nodegroup", "enablePredicate")
    inherits, seen, queue = plugin and plugin.on("enableHierarchy"), {name}, snapshot.get(QUEUE, name)
    while inherits and queue and not queue.spec.affinity and (name := queue.spec.parent or ROOT) not in seen:
        seen.add(name)
        queue = snapshot.get(QUEUE, name)
    affinity = (queue and queue.spec.affinity) or QueueAffinity()
    return affinity.node_group_affinity or NodeGroups(), affinity.node_group_anti_affinity or NodeGroups()


def _has_queue(session: "Session", pod: Pod) -> bool:
    is_new = session.scheduler.has("nodegroup-strict-and-by-podgroup")
    return bool(is_new or pod.mark(keys.QUEUE) or pod.mark(keys.QUEUE_OF_POD))


def _passing(session: "Session", plugin: Plugin, pod: Pod, queue: str) -> Iterator[tuple[str, Mask]]:
    """Older releases take the queue from the pod, and let one that names none go anywhere."""
    is_new, table = session.scheduler.has("nodegroup-strict-and-by-podgroup"), session.node_table
    if not _has_queue(session, pod):
        return
    likes, dislikes = node_groups(session.snapshot, session.config, queue)
    if likes == dislikes == NodeGroups():
        is_lenient = is_new and not plugin.flag("strict", True)
        yield NODE_GROUP, table.meeting([Requirement(GROUP_LABEL, "DoesNotExist")]) if is_lenient else table.nowhere
    else:
        allowed = {*likes.required, *likes.preferred} - {*dislikes.required} | {*dislikes.preferred}
        yield NODE_GROUP, table.meeting([Requirement(GROUP_LABEL, "In", sorted(allowed))])


def _scorer(session: "Session", plugin: Plugin) -> Scorer:
    def score(pod: Pod, usage: Usage) -> Floats:
        if not _has_queue(session, pod):
            return np.zeros(len(usage.nodes))
        likes, dislikes = node_groups(session.snapshot, session.config, usage.shape.queue)
        required, preferred, avoided = (
            session.node_table.meeting([Requirement(GROUP_LABEL, "In", groups)])[usage.nodes]
            for groups in (likes.required, likes.preferred, dislikes.preferred)
        )
        return np.where(avoided, -1.0, 100.0 * required + 50.0 * preferred)

    return score


def _stated_limits(queue: Queue) -> dict[str, Amounts] | None:
    """By node group; None if Volcano cannot read them."""
    try:
        stated = msgspec.json.decode(queue.annotations[LIMITS], type=dict[str, dict[str, Quantity] | None] | None)
        return {group: quantity.amounts(each or {}) for group, each in (stated or {}).items()}
    except ValueError:
        return None


class _Limits(NodeFilter):
    name = GROUP_LIMIT

    def __init__(self, session: "Session") -> None:
        self._session, self._table = session, session.node_table
        self._limits = {q.name: _stated_limits(q) for q in session.snapshot.all(QUEUE) if q.annotations.get(LIMITS)}
        self._used: dict[tuple[str, str], Amounts] = {}

    def trait(self, pod: Pod) -> object:
        gang = self._session.gangs.get((pod.namespace, pod.group))
        return gang.queue in self._limits if gang else bool(self._limits)

    def enter(self, task: Task, node: int, sign: int) -> None:
        if task.gang and task.gang.queue in self._limits and task.state in (*ALLOCATED, PIPELINED):
            quantity.add(self._used.setdefault((task.gang.queue, self._group(node)), {}), task.request, sign)

    def passing(self, pod: Pod, shape: Shape) -> Mask:
        if (limits := self._limits.get(shape.queue, {})) is None:
            return self._table.nowhere
        full = [group for group in limits if self._exceeded(shape, group)]
        return ~self._table.meeting([Requirement(GROUP_LABEL, "In", full)]) if full else self._table.everywhere

    def refusal(self, pod: Pod, shape: Shape, node: int) -> Refusal:
        if (limits := self._limits.get(shape.queue, {})) is None:
            return Refusal(f"Volcano cannot read the annotation {LIMITS} of queue {shape.queue}", subject=shape.queue)
        limit = limits.get(group := self._group(node), {})
        if not (named := self._exceeded(shape, group) or [r for r in limit if r in shape.request]):
            return Refusal("")
        resource = min(named, key=resources.importance)
        used, needed = self._used.get((shape.queue, group), {}).get(resource, 0), shape.request.get(resource, 0)
        most, uses, needs = (resources.phrase(resource, each) for each in (limit[resource], used, needed))
        reason = f"queue {shape.queue} may use {most} in node group {group}; it uses {uses}, and a pod needs {needs}"
        return Refusal(reason, resource, needed, max(limit[resource] - used, 0), shape.queue)

    def _exceeded(self, shape: Shape, group: str) -> list[str]:
        """A resource that is over its limit keeps out even a pod that asks for none of it."""
        used, limit = self._used.get((shape.queue, group), {}), (self._limits.get(shape.queue) or {}).get(group, {})
        return [r for r, most in limit.items() if used.get(r, 0) + shape.request.get(r, 0) > most]

    def _group(self, node: int) -> str:
        return self._table.nodes[node].labels.get(GROUP_LABEL, "")


def _filters(session: "Session", plugin: Plugin) -> Iterator[NodeFilter]:
    if session.scheduler.has("nodegroup-limits") and any(
        queue.annotations.get(LIMITS) for queue in session.snapshot.all(QUEUE)
    ):
        yield _Limits(session)


HOOKS = Hooks(predicate=_passing, filters=_filters, node_order=_scorer)

"""A queue may be tied to groups of nodes. Mirrors pkg/scheduler/plugins/nodegroup/nodegroup.go."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from vcctl.objects import keys
from vcctl.objects.kubernetes.pods import Pod
from vcctl.objects.kubernetes.selectors import Requirement
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import QUEUE, ROOT
from vcctl.scheduler.api.filters import GROUP_LABEL, NODE_GROUP
from vcctl.scheduler.api.node_table import Floats, Mask
from vcctl.scheduler.config import Config, Plugin
from vcctl.scheduler.plugins.hooks import Hooks, Scorer, Usage

if TYPE_CHECKING:
    from vcctl.scheduler.framework.session import Session
from vcctl.objects.volcano.scheduling import NodeGroups, QueueAffinity


def node_groups(snapshot: Snapshot, config: Config, name: str) -> tuple[NodeGroups, NodeGroups]:
    """A queue's affinity and anti-affinity; under a hierarchy, those of the nearest ancestor that has any."""
    plugin = config.plugin("nodegroup", "enablePredicate")
    inherits, seen, queue = plugin and plugin.on("enableHierarchy"), {name}, snapshot.get(QUEUE, name)
    while inherits and queue and not queue.spec.affinity and (name := queue.spec.parent or ROOT) not in seen:
        seen.add(name)
        queue = snapshot.get(QUEUE, name)
    affinity = (queue and queue.spec.affinity) or QueueAffinity()
    return affinity.node_group_affinity or NodeGroups(), affinity.node_group_anti_affinity or NodeGroups()


def _passing(session: "Session", plugin: Plugin, pod: Pod, queue: str) -> Iterator[tuple[str, Mask]]:
    """Older releases take the queue from the pod, and let one that names none go anywhere."""
    is_new, table = session.scheduler.has("nodegroup-strict-and-by-podgroup"), session.node_table
    if not (is_new or pod.mark(keys.QUEUE) or pod.mark(keys.QUEUE_OF_POD)):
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
        likes, dislikes = node_groups(session.snapshot, session.config, usage.shape.queue)
        required, preferred, avoided = (
            session.node_table.meeting([Requirement(GROUP_LABEL, "In", groups)])[usage.nodes]
            for groups in (likes.required, likes.preferred, dislikes.preferred)
        )
        return np.where(avoided, -1.0, 100.0 * required + 50.0 * preferred)

    return score


HOOKS = Hooks(predicate=_passing, node_order=_scorer)

"""Nodes that the scheduler's configuration keeps jobs from using, or from using rightly."""

from collections.abc import Iterator

from vcctl.analysis import words
from vcctl.analysis.checks import plugins
from vcctl.analysis.checks.problem import Problem
from vcctl.objects import keys
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.meta import Meta
from vcctl.objects.volcano.scheduling import QUEUE, ROOT, NodeGroups, PodGroup
from vcctl.scheduler import releases
from vcctl.scheduler.api import filters
from vcctl.scheduler.api.gangs import Gang, Task
from vcctl.scheduler.simulation import Simulation

_SWITCHES = {
    "volcano.sh/vgpu-number": ("VGPU",),
    "volcano.sh/gpu-memory": ("GPUSharing", "GPUNumber"),
    "volcano.sh/gpu-number": ("GPUNumber", "GPUSharing"),
}
"""For a resource of Volcano's device plugins, the modes of deviceshare that choose cards for it."""


def problems(simulation: Simulation) -> Iterator[Problem]:
    if simulation.snapshot.sees(NODE):
        yield from _shared_gpus(simulation)
        yield from _node_groups(simulation)


def _shared_gpus(simulation: Simulation) -> Iterator[Problem]:
    scheduler, said = simulation.scheduler, set[str]()
    if plugins.added(scheduler) or scheduler.release < releases.OLDEST:
        return  # another plugin may choose the cards
    plugin = scheduler.config.plugin("deviceshare", "enablePredicate")
    offered = [resource for resource in _SWITCHES if simulation.node_table.total.get(resource)]
    ours = (pod for pod in simulation.snapshot.all(POD) if pod.spec.scheduler_name in scheduler.names)
    asked = {resource for pod in ours for resource in offered if resource in pod.requests} if offered else set()
    for resource in sorted(offered, key=lambda each: each not in asked):
        modes = _SWITCHES[resource][: 1 if resource in asked else None]
        if said.isdisjoint(modes) and not (plugin and any(plugin.flag(f"deviceshare.{m}Enable", False) for m in modes)):
            said.update(modes)
            nodes = words.few(node.name for node in simulation.node_table.nodes if node.allocatable.get(resource))
            message = (
                f"{resource} is offered by {nodes}, but deviceshare is off for it. A pod that requests it is given "
                "no card, and the kubelet refuses it."
            )
            remedy = f"Turn the deviceshare plugin on, with the argument deviceshare.{modes[0]}Enable: true."
            yield Problem("error" if resource in asked else "warning", "deviceshare-off", message, remedy)


def _node_groups(simulation: Simulation) -> Iterator[Problem]:
    queues = simulation.snapshot.all(QUEUE)
    if not simulation.config.plugin("nodegroup", "enablePredicate"):
        bound = sorted(q.name for q in queues if any(g != NodeGroups() for g in simulation.node_groups(q.name)))
        if bound and not plugins.added(simulation.scheduler):
            message = f"The node group affinity of queue {words.few(bound)} is ignored: the nodegroup plugin is off."
            yield Problem("warning", "nodegroup-plugin-off", message, "Add the nodegroup plugin.")
        return
    parents = {ROOT, *(queue.spec.parent for queue in queues)}
    waiting = {gang.queue for gang in simulation.active_gangs if not gang.has_started}
    shut = sorted(
        queue.name
        for queue in queues
        if (queue.name in waiting or (queue.name not in parents and queue.status.state != "Closed"))
        if not _has_nodes(simulation, queue.name)
    )
    unbound = [name for name in shut if simulation.node_groups(name) == (NodeGroups(), NodeGroups())]
    if unbound:
        plugin, remedy = simulation.config.plugin("nodegroup"), "Give each a nodeGroupAffinity"
        why = "the nodegroup plugin gives none to a queue with no affinity"
        if not simulation.scheduler.has("nodegroup-strict-and-by-podgroup"):
            remedy += "."
        elif plugin and plugin.flag("strict", True):
            remedy += ", or set the plugin's argument strict: false to open the nodes that are in no group."
        else:
            why, remedy = "it has no affinity, and every node is in a group", f"{remedy}."
        message = f"Queue {words.few(unbound)} can use no node: {why}."
        yield Problem("error" if waiting & {*unbound} else "warning", "nodegroup-excludes-queue", message, remedy)
    for name in (name for name in shut if name not in unbound):
        likes, _ = simulation.node_groups(name)
        why = "it has only an anti-affinity, which allows no group"
        if groups := words.few(likes.required + likes.preferred):
            why = f"no node that it may use has the label {filters.GROUP_LABEL} with {groups}"
        remedy = "Label the nodes, or name their group in the queue's nodeGroupAffinity."
        message = f"Queue {name} can use no node: {why}."
        yield Problem("error" if name in waiting else "warning", "nodegroup-excludes-queue", message, remedy)


def _has_nodes(simulation: Simulation, queue: str) -> bool:
    """Asked for a pod that has no wish of its own. A cluster with no node is not the plugin's fault."""
    gang = Gang(PodGroup(), queue, 0, job=None, sub_groups=False)
    task = Task(Pod(Meta(annotations={keys.QUEUE: queue})), {}, gang)
    nodes = simulation.shape(task).passes.get(filters.NODE_GROUP)
    return nodes is None or bool(nodes.any())

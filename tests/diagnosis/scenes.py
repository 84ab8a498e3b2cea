"""Clusters in which `train` does not start: its causes, its verdict and the first fix."""

from typing import NamedTuple

from tests.support.build import amounts, gang, job, node, nodes, obj, pod, podgroup, priority_class, queue, task
from tests.support.build import scheduler_config as config

TREE = config(shares="capacity", capacity={"enableHierarchy": True})
TAINT = {"key": "team", "value": "vision", "effect": "NoSchedule"}


class Scene(NamedTuple):
    objects: list
    verdict: str
    causes: str
    fix: str
    config: str | None = None


def train(size=1, queue="default", **pods):
    return job("train", queue=queue, tasks=[task("worker", size, labels={"app": "train"}, **pods)])


def serving(name, on, **spec):
    """A pod of the default scheduler that never ends."""
    owner = obj("StatefulSet", "serve", apiVersion="apps/v1")
    return pod(name, node=on, schedulerName="default-scheduler", owner=owner, **spec)


def rack(name, tier, kind, *members):
    chosen = [{"type": kind, "selector": {"exactMatch": {"name": member}}} for member in members]
    return obj("HyperNode", name, spec={"tier": tier, "members": chosen})


def required(kind, app):
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": "kubernetes.io/hostname"}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def among(key, *values):
    terms = [{"matchExpressions": [{"key": key, "operator": "In", "values": list(values)}]}]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


SCENES = {
    "capability is raised by the gap": Scene(
        [
            nodes(3),
            queue("a", capability=amounts(10)),
            gang("old", 2, gpus=4, queue="a", on="gpu-0"),
            train(2, "a", gpus=2),
        ],
        "waiting",
        "queue-capability-full",
        "Raise the capability of queue a to 12 GPUs",
    ),
    "two resources are short at once": Scene(
        [nodes(2), queue("a", capability=amounts(2, 3)), train(4, "a")],
        "stuck",
        "exceeds-queue-capability",
        "Raise the capability of queue a to 4 GPUs and 4 cores",
    ),
    "three blockers need one complete fix": Scene(
        [
            nodes(1, taints=[TAINT], labels={"gpu": "h100"}),
            queue("a", capability=amounts(1)),
            train(2, "a", nodeSelector={"gpu": "H100"}),
        ],
        "stuck",
        "exceeds-queue-capability node-selector-mismatch taint-not-tolerated",
        "Raise the capability of queue a to 2 GPUs; select gpu=h100; tolerate team=vision:NoSchedule",
    ),
    "a key is misspelt in a node affinity": Scene(
        [nodes(1, labels={"accelerator": "a100"}), train(affinity=among("acelerator", "a100"))],
        "stuck",
        "node-selector-mismatch",
        "Select accelerator=a100",
    ),
    "bare pods are created anew": Scene(
        [nodes(1, taints=[TAINT]), gang("train", 2)], "stuck", "taint-not-tolerated", "Tolerate team=vision:NoSchedule"
    ),
    "only the fewest nodes are uncordoned": Scene(
        [node("a"), node("b", unschedulable=True), node("c", unschedulable=True), train(2, gpus=8)],
        "stuck",
        "nodes-cordoned gang-larger-than-eligible-nodes",
        "Uncordon b",
    ),
    "a queue is misspelt": Scene(
        [nodes(1), queue("research"), gang("train", queue="reserch")],
        "stuck",
        "queue-missing",
        "Move it to queue research",
    ),
    "a queue is missing": Scene(
        [nodes(1), gang("train", queue="speech")], "stuck", "queue-missing", "Create queue speech"
    ),
    "an ancestor is raised with its child": Scene(
        [nodes(2), queue("org", capability=amounts(4)), queue("a", parent="org", capability=amounts(4)), train(6, "a")],
        "stuck",
        "exceeds-queue-capability ancestor-queue-full",
        "Raise the capability of queue a and its ancestors to 6 GPUs",
        TREE,
    ),
    "a leaked podgroup is deleted, not a node added": Scene(
        [nodes(1), podgroup("left", needs=amounts(8), phase="Inqueue"), train(gpus=4)],
        "stuck",
        "cluster-overcommitted queue-held-by-inqueue",
        "Delete the leaked podgroup default/left",
    ),
    "an idle guarantee is lowered by the gap": Scene(
        [nodes(1), queue("idle", guarantee=amounts(6)), train(gpus=3)],
        "stuck",
        "guarantee-reserved-by-others",
        "Lower the guarantee of queue idle to 5 GPUs",
    ),
    "a service never ends": Scene(
        [nodes(1), serving("serve-0", "gpu-0", gpus=1), train(gpus=8)],
        "stuck",
        "insufficient-free-resources",
        "Add 1 node like gpu-0",
    ),
    "memory is trimmed to what is free": Scene(
        [nodes(1, memory=100), train(memory=101)],
        "stuck",
        "cluster-too-small pod-larger-than-any-node",
        "Request 100Gi of memory per pod",
    ),
    "anti-affinity becomes a preference": Scene(
        [nodes(2), train(3, affinity=required("podAntiAffinity", "train"))],
        "stuck",
        "pod-anti-affinity-conflict",
        "Make its pod anti-affinity a preference",
    ),
    "the large pod goes first": Scene(
        [
            node("big"),
            node("small", gpus=2),
            podgroup("train", minimum=2),
            [pod(f"train-w-{i}", group="train", task=f"r{i}", gpus=n) for i, n in enumerate((2, 8))],
        ],
        "stuck",
        "greedy-placement-failed",
        "Have the larger pods placed first",
    ),
    "a Job is allowed a higher tier": Scene(
        [
            nodes(2),
            [rack("r0", 1, "Node", "gpu-0"), rack("r1", 1, "Node", "gpu-1"), rack("spine", 2, "HyperNode", "r0", "r1")],
            job("train", 2, gpus=8, networkTopology={"mode": "hard", "highestTierAllowed": 1}),
        ],
        "stuck",
        "network-topology-unsatisfied",
        "Allow network tier 2",
        config(add=["network-topology-aware"]),
    ),
    "a priority class does not exist": Scene(
        [nodes(1), priority_class("urgent", 9), job("train", priorityClassName="urgnet")],
        "stuck",
        "pod-creation-refused",
        "Use priority class urgent",
    ),
    "surplus pods wait for another job": Scene(
        [
            nodes(1),
            gang("old", gpus=4, on="gpu-0"),
            gang("train", 1, gpus=4, on="gpu-0"),
            pod("train-1", group="train", gpus=4),
        ],
        "waiting",
        "surplus-pods-pending queue-share-exceeded insufficient-free-resources",
        "Add 1 node like gpu-0",
    ),
}

"""The node conditions by which node-problem-detector and NVSentinel report a fault. Volcano reads none of them."""

import re

from vcctl.objects.kubernetes.nodes import Node
from vcctl.objects.meta import Condition

DETECTOR, SENTINEL = "node-problem-detector", "NVSentinel"
_SHIPPED = frozenset(
    {"KernelDeadlock", "ReadonlyFilesystem", "XfsShutdown", "CperHardwareErrorFatal", "CorruptDockerOverlay2"}
    | {"KubeletUnhealthy", "ContainerRuntimeUnhealthy", "FrequentUnregisterNetDevice"}
    | {"FrequentKubeletRestart", "FrequentDockerRestart", "FrequentContainerdRestart"}
)
_HARDWARE = re.compile("gpu|xid|nvlink|nvswitch|nvidia|infiniband|rdma|(?-i:ECC|Ecc|NPU|Npu)", re.IGNORECASE)
_TROUBLE = re.compile("problem|error|unhealthy|nothealthy|fail|fault(?<!default)|missing|lost", re.IGNORECASE)
_DENIAL = re.compile("No[A-Z]|Free$")
_UNHEALTHY = "IsNotHealthy"
"""NVSentinel's reason is its check's name and this. It sets a condition only for a fatal event."""


def reporter(condition: Condition) -> str:
    """Who says by this condition that the node is faulty; empty if it says no such thing."""
    name = condition.type
    if condition.status != "True" or name == "Ready":
        return ""
    if condition.reason == name + _UNHEALTHY:
        return SENTINEL
    if name in _SHIPPED:
        return DETECTOR
    return "a health check" if _HARDWARE.search(name) and _TROUBLE.search(name) and not _DENIAL.search(name) else ""


def faults(node: Node) -> list[Condition]:
    return [condition for condition in node.status.conditions if reporter(condition)]


def nameless(condition: Condition) -> Condition:
    """The same fault without the name that a cluster's administrator may have chosen for the check."""
    name = condition.type if condition.type in _SHIPPED else "GpuProblem"
    reason = name + _UNHEALTHY if reporter(condition) == SENTINEL else ""
    return Condition(name, "True", reason, last_transition_time=condition.last_transition_time)

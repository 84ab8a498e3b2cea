"""Koordinator's marks and samples. One node is short of memory."""

from collections.abc import Iterator, Sequence

from vcctl.objects import quantity
from vcctl.objects.integrations.colocation import NODE_SLO
from vcctl.objects.integrations.usage import NODE_METRIC
from vcctl.objects.manifest import Manifest
from vcctl.objects.quantity import CPU, MEMORY
from vcctl.sources.demo import hardware
from vcctl.sources.demo.parts import ago, make

HOT = "h100-3"
MARKS = {"enable": True, "memoryEvictThresholdPercent": 70, "memoryEvictLowerPercent": 65}
_SYSTEM = {CPU: quantity.parse("2"), MEMORY: quantity.parse("12Gi")}
_DATA_CACHE = {MEMORY: quantity.parse("575Gi")}
"""A daemon on the hot node, outside every pod."""


def samples(pods: Sequence[Manifest]) -> Iterator[Manifest]:
    for node in hardware.MACHINES:
        own = [pod for pod in pods if pod["spec"].get("nodeName") == node and pod["status"]["phase"] == "Running"]
        uses = [_use(pod) for pod in own]
        listed = [
            {"namespace": pod["metadata"]["namespace"], "name": pod["metadata"]["name"], "podUsage": _usage(use)}
            for pod, use in zip(own, uses, strict=True)
        ]
        whole = {"nodeUsage": _usage(quantity.total([_SYSTEM, _DATA_CACHE if node == HOT else {}, *uses]))}
        status = {"updateTime": ago(25 / 3600), "nodeMetric": whole, "podsMetric": listed}
        yield make(NODE_METRIC.api_version, NODE_METRIC.name, node, None, status=status)
        yield make(NODE_SLO.api_version, NODE_SLO.name, node, None, spec={"resourceUsedThresholdWithBE": MARKS})


def _use(pod: Manifest) -> quantity.Amounts:
    asked = quantity.amounts(pod["spec"]["containers"][0]["resources"]["requests"])
    return {CPU: asked.get(CPU, 0) // 2, MEMORY: asked.get(MEMORY, 0) * 3 // 4}


def _usage(use: quantity.Amounts) -> Manifest:
    return {"resources": {resource: quantity.render(resource, amount) for resource, amount in use.items()}}

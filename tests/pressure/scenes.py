"""Hot nodes for the tests of this folder. Every node has 100 GiB and 100 cores, so amounts are percentages too."""

import datetime
import json

from tests.evict.scenes import replica_set
from tests.support import build, crds

GI = 1 << 30
BE = {"koordinator.sh/qosClass": "BE"}
OPTED_IN = BE | {"koordinator.sh/eviction-enabled": "true"}
SLO, METRICS = "slo.koordinator.sh/v1alpha1", "metrics.k8s.io/v1beta1"
KOORDINATOR = [crds.crd(SLO, kind, namespaced=False, status=False) for kind in ("NodeMetric", "NodeSLO")]
METRICS_API = [
    crds.crd(METRICS, "NodeMetrics", plural="nodes", namespaced=False, status=False),
    crds.crd(METRICS, "PodMetrics", plural="pods", status=False),
]


def stamp(ago=0):
    return f"{datetime.datetime.now(datetime.UTC) - datetime.timedelta(seconds=ago):%Y-%m-%dT%H:%M:%SZ}"


def node(name="n1", **options):
    return build.node(name, cpu=100, memory=100, hours=24, **options)


def pod(name, *, on="n1", labels=BE, owner=None, **options):
    """Best-effort and an hour old. On a cluster, pass the `owner` that the server made."""
    options = {"gpus": 0, "hours": 1} | options
    return build.pod(name, node=on, labels=labels, owner=owner or replica_set(hours=1), **options)


def _figures(use):
    """GiB, or GiB and cores."""
    memory, cpu = use if isinstance(use, tuple) else (use, 0)
    return {"memory": f"{memory}Gi", "cpu": f"{cpu}000000000n"}


def node_metric(use, pods=None, *, name="n1", ago=0, window=None):
    listed = [
        {"namespace": "default", "name": pod, "podUsage": {"resources": _figures(own)}}
        for pod, own in (pods or {}).items()
    ]
    status = {"updateTime": stamp(ago), "nodeMetric": {"nodeUsage": {"resources": _figures(use)}}, "podsMetric": listed}
    spec = window and {"metricCollectPolicy": {"aggregateDurationSeconds": window}}
    return build.obj("NodeMetric", name, namespace=None, apiVersion=SLO, hours=24, spec=spec, status=status)


def metrics(use, pods=None, *, name="n1", ago=0):
    shared = {"apiVersion": METRICS, "timestamp": stamp(ago), "window": "20.05s", "hours": 24}
    return [
        build.obj("NodeMetrics", name, namespace=None, usage=_figures(use), **shared),
        *(build.obj("PodMetrics", p, containers=[{"usage": _figures(u)}], **shared) for p, u in (pods or {}).items()),
    ]


def summary(gibibytes, pods):
    """A kubelet's. `pods` pairs each pod, as the server stored it, with its GiB."""

    def stats(size):
        return {
            "cpu": {"time": stamp(), "usageNanoCores": 0},
            "memory": {"time": stamp(), "workingSetBytes": size * GI},
        }

    own = [{"podRef": {k: p["metadata"][k] for k in ("namespace", "name", "uid")}} | stats(size) for p, size in pods]
    return {"node": stats(gibibytes), "pods": own}


def node_slo(name="n1", **thresholds):
    spec = {"resourceUsedThresholdWithBE": {"enable": True} | thresholds}
    return build.obj("NodeSLO", name, namespace=None, apiVersion=SLO, hours=24, spec=spec)


def koordinator_map(settings):
    data = {"resource-threshold-config": settings if isinstance(settings, str) else json.dumps(settings)}
    return build.obj("ConfigMap", "slo-controller-config", namespace="koordinator-system", data=data, hours=24)


def volcano_map(settings, namespace="volcano-system"):
    data = {"colocation-config": json.dumps(settings)}
    return build.obj("ConfigMap", "volcano-agent-configuration", namespace=namespace, data=data, hours=24)


def hot(cluster, use, pods, **options):
    """Node n1 on a cluster with Koordinator, and best-effort pods that use so much. Returns the pods."""
    cluster.add_crd(*KOORDINATOR)
    owner = cluster.create(node(**options), replica_set())
    made = [cluster.create(pod(name, owner=owner, labels=BE | {"app": name})) for name in pods]
    cluster.create(node_metric(use, pods))
    return made


def going(plan):
    return sorted(name for victim in plan["victims"] for name in victim["pods"])


def gauge(plan, name="n1", position=0):
    return next(each for each in plan["nodes"] if each["name"] == name)["triggers"][position]


def spared(plan):
    return {each["target"]: each["reason"] for each in plan["spared"]}

"""Volcano as its chart installs it, with the demo's queues, priorities and storage."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from vcctl.objects import keys, quantity
from vcctl.objects.kubernetes.deployments import USUAL_SCHEDULER_CONF
from vcctl.objects.manifest import Manifest
from vcctl.sources.demo.parts import GPU, NAMESPACE, SCHEDULING, make, present

PRIORITIES = {"low": 10, "normal": 100, "high": 1000}
CONFIG = """\
actions: "enqueue, allocate, backfill"
tiers:
- plugins:
  - name: priority
  - name: gang
    enablePreemptable: false
  - name: conformance
- plugins:
  - name: overcommit
  - name: drf
    enablePreemptable: false
  - name: predicates
  - name: proportion
  - name: nodeorder
  - name: binpack
"""


def volcano() -> Iterator[Manifest]:
    namespace, config_map, key = USUAL_SCHEDULER_CONF
    yield make("v1", "ConfigMap", config_map, namespace, data={key: CONFIG})
    configured = {
        "args": [f"--scheduler-conf=/volcano.scheduler/{key}", "--leader-elect=false"],
        "volumeMounts": [{"name": "config", "mountPath": "/volcano.scheduler"}],
    }
    for name, image in (("volcano-scheduler", "vc-scheduler"), ("volcano-controllers", "vc-controller-manager")):
        pod: Manifest = {"containers": [{"name": name, "image": f"docker.io/volcanosh/{image}:v1.15.1"}]}
        if image == "vc-scheduler":
            pod["containers"][0] |= configured
            pod["volumes"] = [{"name": "config", "configMap": {"name": config_map}}]
        spec = replicated(name, 1, pod)
        yield make("apps/v1", "Deployment", name, namespace, spec=spec, status={"replicas": 1, "readyReplicas": 1})
    for name, value in PRIORITIES.items():
        yield make("scheduling.k8s.io/v1", "PriorityClass", name, None, value=value)


def replicated(app: str, replicas: int, pod: Manifest) -> Manifest:
    """The spec of a Deployment, ReplicaSet or StatefulSet."""
    labels = {"app": app}
    template = {"metadata": {"labels": labels}, "spec": pod}
    return {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}


def queues(table: Iterable[tuple[str, int, int, str]], pods: Iterable[Manifest]) -> Iterator[Manifest]:
    held: dict[str, quantity.Amounts] = defaultdict(dict)
    for pod in pods:
        marks = pod["metadata"]["annotations"]
        if pod["status"]["phase"] == "Running" and (queue := marks.get(keys.QUEUE) or marks.get(keys.QUEUE_OF_POD)):
            for name in (queue, "root"):
                quantity.add(
                    held[name], quantity.amounts(pod["spec"]["containers"][0]["resources"]["requests"] | {"pods": 1})
                )
    for name, weight, most, state in (("root", 1, 0, "Open"), *table):
        below = {"parent": name != "root" and "root", "capability": most and {GPU: str(most)}}
        allocated = {resource: quantity.render(resource, amount) for resource, amount in held[name].items()}
        spec = {"weight": weight, "reclaimable": name != "root"} | present(below)
        yield make(SCHEDULING, "Queue", name, None, spec=spec, status={"state": state, "allocated": allocated})


def storage(claim: str) -> Iterator[Manifest]:
    size, shared = {"storage": "20Ti"}, {"accessModes": ["ReadWriteMany"], "storageClassName": "shared"}
    yield make("storage.k8s.io/v1", "StorageClass", "shared", None, provisioner="nfs.csi.k8s.io")
    place = {"nfs": {"server": "files.example.com", "path": f"/{claim}"}}
    bound = {"capacity": size, "claimRef": {"namespace": NAMESPACE, "name": claim}}
    yield make("v1", "PersistentVolume", f"pv-{claim}", None, spec=shared | place | bound, status={"phase": "Bound"})
    spec = shared | {"volumeName": f"pv-{claim}", "resources": {"requests": size}}
    done = {"pv.kubernetes.io/bind-completed": "yes"}
    yield make("v1", "PersistentVolumeClaim", claim, annotations=done, spec=spec, status={"phase": "Bound"})

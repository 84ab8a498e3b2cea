"""Objects as plain dicts with dull defaults, so that a test shows only what matters to it.

Every builder takes `labels`, `annotations`, `owner` (another built or created object) and `hours` (its age; files
keep that, while an API server sets its own creation time). Other keywords in camelCase go into the spec.
"""

import datetime
import json
import uuid
from pathlib import Path

import yaml

GPU = "nvidia.com/gpu"
NOW = datetime.datetime.now(datetime.UTC).replace(microsecond=0)

_KINDS_BY_VERSION = {
    "v1": "ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolume PersistentVolumeClaim Pod "
    "ResourceQuota Secret Service ServiceAccount",
    "apps/v1": "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
    "batch.volcano.sh/v1alpha1": "Job",
    "bus.volcano.sh/v1alpha1": "Command",
    "coordination.k8s.io/v1": "Lease",
    "flow.volcano.sh/v1alpha1": "JobFlow JobTemplate",
    "policy/v1": "PodDisruptionBudget",
    "scheduling.k8s.io/v1": "PriorityClass",
    "scheduling.volcano.sh/v1beta1": "PodGroup Queue",
    "storage.k8s.io/v1": "CSINode StorageClass",
    "topology.volcano.sh/v1alpha1": "HyperNode",
}
KINDS = {kind: version for version, kinds in _KINDS_BY_VERSION.items() for kind in kinds.split()}
CLUSTER_WIDE = {"CSINode", "HyperNode", "Namespace", "Node", "PersistentVolume", "PriorityClass", "Queue"}
CLUSTER_WIDE |= {"StorageClass"}
_META = ("namespace", "labels", "annotations", "owner", "hours")


def flatten(things):
    return [leaf for thing in things for leaf in ([thing] if isinstance(thing, dict) else flatten(thing))]


def ago(hours=0):
    return f"{NOW - datetime.timedelta(hours=hours):%Y-%m-%dT%H:%M:%SZ}"


def hours_since(hours):
    """How long before the present `ago(hours)` is, as the tests take their time."""
    return hours + (datetime.datetime.now(datetime.UTC) - NOW) / datetime.timedelta(hours=1)


def _present(**fields):
    return {key: value for key, value in fields.items() if value is not None}


def _take_meta(options):
    return {key: options.pop(key) for key in _META if key in options}


def obj(kind, name, *, namespace="default", labels=None, annotations=None, owner=None, hours=0, **body):
    """Any object. A kind that is not in KINDS needs `apiVersion`."""
    namespace = None if kind in CLUSTER_WIDE else namespace
    metadata = _present(
        name=name,
        namespace=namespace,
        uid=str(uuid.uuid5(uuid.NAMESPACE_URL, f"{kind}/{namespace}/{name}")),
        creationTimestamp=ago(hours),
        labels=labels or None,
        annotations=annotations or None,
        ownerReferences=owner and [reference(owner)],
    )
    return {"apiVersion": KINDS.get(kind), "kind": kind, "metadata": metadata} | _present(**body)


def reference(owner):
    """On a cluster, pass what `cluster.create` returned: the server chooses the UID."""
    identity = {key: owner["metadata"][key] for key in ("name", "uid")}
    return {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True} | identity


def amounts(gpus=0, cpu=0, memory=0, extra=None):
    """A resource list; `memory` is GiB if it is a number. Zeros are left out."""
    memory = memory if isinstance(memory, str) or not memory else f"{memory}Gi"
    listed = {GPU: gpus, "cpu": cpu, "memory": memory} | (extra or {})
    return {resource: str(amount) for resource, amount in listed.items() if amount}


def node(name, *, gpus=8, cpu=64, memory=512, pods=110, extra=None, ready=True, address=None, **spec):
    meta = _take_meta(spec)
    meta["labels"] = {"kubernetes.io/hostname": name} | (meta.get("labels") or {})
    troubles = {"not-ready": not ready, "unschedulable": spec.get("unschedulable")}
    taints = [{"key": f"node.kubernetes.io/{key}", "effect": "NoSchedule"} for key, has in troubles.items() if has]
    if taints:
        spec["taints"] = [*spec.get("taints", []), *taints]
    room = amounts(gpus, cpu, memory, {"pods": pods} | (extra or {}))
    status = _present(
        capacity=room,
        allocatable=dict(room),
        conditions=[{"type": "Ready", "status": str(ready)}],
        addresses=address and [{"type": "InternalIP", "address": address}],
    )
    return obj("Node", name, spec=spec, status=status, **meta)


def nodes(count, **options):
    """gpu-0, gpu-1, ..."""
    return [node(f"gpu-{number}", **options) for number in range(count)]


def queue(name="default", *, state="Open", allocated=None, guarantee=None, **spec):
    """`capability`, `deserved`, `guarantee` and `allocated` take `amounts(...)`."""
    meta = _take_meta(spec)
    defaults = _present(
        weight=1,
        reclaimable=name != "root",
        parent=None if name == "root" else "root",
        guarantee=guarantee and {"resource": guarantee},
    )
    status = _present(state=state, allocated=allocated)
    return obj("Queue", name, spec=_present(**defaults | spec), status=status, **meta)


def priority_class(name, value, **fields):
    return obj("PriorityClass", name, value=value, **fields)


def pod_spec(*, gpus=1, cpu=1, memory=1, extra=None, container=None, **spec):
    wanted = amounts(gpus, cpu, memory, extra)
    main = {"name": "main", "image": "registry.test/train:1", "resources": {"requests": wanted, "limits": dict(wanted)}}
    return {"schedulerName": "volcano", "restartPolicy": "Never", "containers": [main | (container or {})]} | spec


def running_status(spec, since):
    """What a kubelet reports once every container is up."""
    conditions = ("PodScheduled", "Initialized", "ContainersReady", "Ready")
    up = {"imageID": "", "ready": True, "restartCount": 0, "state": {"running": {"startedAt": since}}}
    return {
        "phase": "Running",
        "startTime": since,
        "conditions": [{"type": kind, "status": "True", "lastTransitionTime": since} for kind in conditions],
        "containerStatuses": [{"name": each["name"], "image": each["image"]} | up for each in spec["containers"]],
    }


def pod(name, *, group=None, task="worker", node=None, phase=None, status=None, **spec):
    """Running if it has a `node`, else Pending. It asks for one GPU; see `pod_spec`."""
    meta = _take_meta(spec)
    if group:
        membership = {"scheduling.k8s.io/group-name": group, "volcano.sh/task-spec": task}
        meta["annotations"] = membership | (meta.get("annotations") or {})
    spec = pod_spec(**spec) | _present(nodeName=node)
    phase = phase or ("Running" if node else "Pending")
    usual = running_status(spec, ago(meta.get("hours", 0))) if phase == "Running" else {"phase": phase}
    return obj("Pod", name, spec=spec, status=usual | (status or {}), **meta)


def podgroup(name, *, queue="default", minimum=1, needs=None, phase="Pending", status=None, **spec):
    """`needs` is minResources. With `phase=None` it has no status, as before the scheduler has seen it."""
    meta = _take_meta(spec)
    spec = _present(minMember=minimum, queue=queue, minResources=needs) | spec
    return obj("PodGroup", name, spec=spec, status=_present(phase=phase) | (status or {}) or None, **meta)


def gang(name, size=1, *, queue="default", minimum=None, on=None, phase=None, group=None, **pods):
    """A PodGroup and its pods NAME-0, NAME-1, ... labelled app=NAME.

    `on` is the node, or the nodes taken in turn, where it already runs. `group` holds more keywords for `podgroup`;
    the rest go to `pod`.
    """
    minimum, on = size if minimum is None else minimum, [on] if isinstance(on, str) else on
    pods["labels"] = {"app": name} | pods.get("labels", {})
    shared = {key: pods[key] for key in ("namespace", "owner", "hours", "priorityClassName") if key in pods}
    needs = amounts(*(pods.get(resource, 1) * minimum for resource in ("gpus", "cpu", "memory")))
    state = {"phase": phase or ("Running" if on else "Pending"), "status": on and {"running": size}}
    head = podgroup(name, **{"queue": queue, "minimum": minimum, "needs": needs} | state | shared | (group or {}))
    return [head, *(pod(f"{name}-{i}", group=name, node=on and on[i % len(on)], **pods) for i in range(size))]


def task(name="worker", replicas=1, *, minimum=None, labels=None, annotations=None, fields=None, **spec):
    """One of a Job's tasks. `fields` are the task's own; the rest go to `pod_spec`."""
    template = {"metadata": _present(labels=labels, annotations=annotations), "spec": pod_spec(**spec)}
    counts = {"replicas": replicas, "minAvailable": replicas if minimum is None else minimum, "maxRetry": 3}
    return {"name": name, "template": template} | counts | (fields or {})


def job(name, size=1, *, queue="default", minimum=None, tasks=None, phase=None, status=None, **spec):
    """A Volcano Job as the admission webhook leaves it. gpus, cpu, memory and extra size its one task's pods."""
    meta = _take_meta(spec)
    shape = {key: spec.pop(key) for key in ("gpus", "cpu", "memory", "extra") if key in spec}
    tasks = tasks or [task("worker", size, minimum=minimum, labels={"app": name}, **shape)]
    minimum = sum(each["minAvailable"] for each in tasks) if minimum is None else minimum
    spec = {"schedulerName": "volcano", "queue": queue, "minAvailable": minimum, "maxRetry": 3, "tasks": tasks} | spec
    state = {"state": {"phase": phase}, "minAvailable": minimum} if phase else {}
    return obj("Job", name, spec=spec, status=state | (status or {}) or None, **meta)


def job_members(made, *, on=None, phase=None, hours=0):
    """The PodGroup and pods that Volcano's controller makes for a Job, running `on` those nodes if any."""
    name, spec, on = made["metadata"]["name"], made["spec"], [on] if isinstance(on, str) else on
    group = f"{name}-{made['metadata']['uid']}"
    meta = {"namespace": made["metadata"]["namespace"], "owner": made, "hours": hours}
    rank = _present(priorityClassName=spec.get("priorityClassName"))
    pods = []
    for each in spec["tasks"]:
        marks = {"volcano.sh/job-name": name, "volcano.sh/queue-name": spec["queue"]}
        marks["volcano.sh/task-spec"] = each["name"]
        for index in range(each["replicas"]):
            member = pod(
                f"{name}-{each['name']}-{index}",
                group=group,
                node=on and on[len(pods) % len(on)],
                **{key: each["template"].get("metadata", {}).get(key, {}) | marks for key in ("labels", "annotations")},
                **meta,
                **rank | each["template"]["spec"],
            )
            pods.append(member)
    head = podgroup(
        group,
        queue=spec["queue"],
        minimum=spec["minAvailable"],
        needs=_total_requests(pods[: spec["minAvailable"]]),
        phase=phase or ("Running" if on else "Inqueue"),
        status=on and {"running": len(pods)},
        minTaskMember={each["name"]: each["minAvailable"] for each in spec["tasks"]},
        **meta | rank,
    )
    return [head, *pods]


def _total_requests(pods):
    from kubernetes.utils import parse_quantity  # late: it is slow to import

    total = {}
    for container in (container for each in pods for container in each["spec"]["containers"]):
        for resource, amount in container.get("resources", {}).get("requests", {}).items():
            total[resource] = total.get(resource, 0) + parse_quantity(amount)
    return {resource: f"{amount:f}" for resource, amount in total.items()}


def disruption_budget(name, selector, *, allowed=0, healthy=1, **spec):
    """With the status that the disruption controller would write; `selector` is a dict of labels."""
    meta = _take_meta(spec)
    counts = {"currentHealthy": healthy, "expectedPods": healthy, "desiredHealthy": healthy - allowed}
    spec = {"selector": {"matchLabels": selector}} | (spec or {"minAvailable": healthy - allowed})
    status = counts | {"observedGeneration": 1, "disruptionsAllowed": allowed}
    made = obj("PodDisruptionBudget", name, spec=spec, status=status, **meta)
    made["metadata"]["generation"] = 1
    return made


def scheduler_config(actions="enqueue, allocate, backfill", *, shares="proportion", add=(), drop=(), **settings):
    """The configuration that Volcano ships, varied: `scheduler_config(capacity={"enableHierarchy": True}, ...)`."""
    settings = {name: {"enablePreemptable": False} for name in ("gang", "drf")} | settings
    first = ["priority", "gang", "conformance"]
    second = ["overcommit", "drf", "predicates", shares, "nodeorder", "binpack", *add]
    tiers = [[{"name": name} | settings.get(name, {}) for name in tier if name not in drop] for tier in (first, second)]
    return yaml.safe_dump({"actions": actions, "tiers": [{"plugins": tier} for tier in tiers]}, sort_keys=False)


def _deployment(name, app, image, ready, args=(), **spec):
    container = {"name": name, "image": f"docker.io/volcanosh/{image}", "args": list(args)} | spec.pop("container", {})
    template = {"metadata": {"labels": {"app": app}}, "spec": {"containers": [container]} | spec}
    return obj(
        "Deployment",
        name,
        namespace="volcano-system",
        labels={"app": app},
        spec={"replicas": 1, "selector": {"matchLabels": {"app": app}}, "template": template},
        status={"replicas": 1, "readyReplicas": int(ready), "availableReplicas": int(ready)},
    )


def installation(config=None, *, scheduler=True, controller=True, version="v1.15.1", args=()):
    """The ConfigMap and two Deployments by which Volcano is found. `scheduler=False` shows it with no ready pod."""
    data = {"volcano-scheduler.conf": scheduler_config() if config is None else config}
    return [
        obj("ConfigMap", "volcano-scheduler-configmap", namespace="volcano-system", data=data),
        _deployment(
            "volcano-scheduler",
            "volcano-scheduler",
            f"vc-scheduler:{version}",
            scheduler,
            ["--scheduler-conf=/volcano.scheduler/volcano-scheduler.conf", *args],
            container={"volumeMounts": [{"name": "scheduler-config", "mountPath": "/volcano.scheduler"}]},
            volumes=[{"name": "scheduler-config", "configMap": {"name": "volcano-scheduler-configmap"}}],
        ),
        _deployment("volcano-controllers", "volcano-controller", f"vc-controller-manager:{version}", controller),
    ]


def volcano(config=None, **options):
    """A fresh installation together with its two queues, root and default."""
    return [*installation(config, **options), queue("root"), queue("default")]


def write_list(path, *objects):
    """Save objects as a `List` for `--from`, and return the path as text."""
    Path(path).write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": flatten(objects)}))
    return str(path)

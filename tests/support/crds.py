"""Minimal definitions of Volcano's kinds: the names, subresources, columns and defaults of v1.15, little else.

Unknown fields are kept, except directly under a Job's spec, and phases are free text, so tests can store odd objects.
"""

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


def record(**fields):
    return {"type": "object", "x-kubernetes-preserve-unknown-fields": True, "properties": fields}


def array(items):
    return {"type": "array", "items": items}


def column(name, path, kind="string", **more):
    return {"name": name, "jsonPath": path, "type": kind, **more}


def crd(api_version, kind, *, plural=None, namespaced=True, status=True, columns=(), short=(), spec=None):
    """A CustomResourceDefinition that accepts any fields: `crd("kubeflow.org/v1", "PyTorchJob")`."""
    group, version = api_version.split("/")
    plural = plural or kind.lower() + "s"
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": record(spec=spec) if spec else record()},
        "subresources": {"status": {}} if status else {},
        "additionalPrinterColumns": list(columns),
    }
    approval = {"api-approved.kubernetes.io": "unapproved, for tests"} if group.endswith("k8s.io") else {}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}", "annotations": approval},
        "spec": {
            "group": group,
            "scope": "Namespaced" if namespaced else "Cluster",
            "names": {"kind": kind, "plural": plural, "singular": kind.lower(), "shortNames": list(short)},
            "versions": [served],
        },
    }


_COUNT = WHOLE | {"minimum": 0}
_QUEUE_NAME = TEXT | {"default": "default"}
_TOPOLOGY = record(mode=TEXT | {"default": "hard"})
_CREATED = ".metadata.creationTimestamp"
_JOB_FIELDS = {
    "maxRetry": _COUNT | {"default": 3},
    "minAvailable": _COUNT,
    "minSuccess": WHOLE | {"minimum": 1},
    "networkTopology": _TOPOLOGY,
    "plugins": record(),
    "policies": array(record()),
    "priorityClassName": TEXT,
    "queue": _QUEUE_NAME,
    "runningEstimate": TEXT,
    "schedulerName": TEXT,
    "tasks": array(record(name=TEXT, replicas=_COUNT, minAvailable=_COUNT)),
    "ttlSecondsAfterFinished": _COUNT,
    "volumes": array(record()),
}


def _gang_columns(phase, minimum, minimum_path):
    return [
        column("STATUS", phase),
        column(minimum, minimum_path, "integer"),
        column("RUNNINGS", ".status.running", "integer"),
        column("AGE", _CREATED, "date"),
        column("QUEUE", ".spec.queue", priority=1),
    ]


_DEFINITIONS = [
    crd(
        "scheduling.volcano.sh/v1beta1",
        "Queue",
        namespaced=False,
        short=["q"],
        columns=[column("PARENT", ".spec.parent")],
        spec=record(
            weight=WHOLE | {"default": 1, "minimum": 1, "maximum": 65535},
            priority=_COUNT,
            dequeueStrategy=TEXT | {"default": "traverse"},
        ),
    ),
    crd(
        "scheduling.volcano.sh/v1beta1",
        "PodGroup",
        status=False,
        short=["pg"],
        columns=_gang_columns(".status.phase", "minMember", ".spec.minMember"),
        spec=record(
            minMember=_COUNT,
            queue=_QUEUE_NAME,
            networkTopology=_TOPOLOGY,
            subGroupPolicy=array(
                record(
                    subGroupSize=WHOLE | {"default": 1},
                    minSubGroups=_COUNT | {"default": 0},
                    networkTopology=_TOPOLOGY,
                )
            ),
        ),
    ),
    crd(
        "batch.volcano.sh/v1alpha1",
        "Job",
        short=["vcjob", "vj"],
        columns=_gang_columns(".status.state.phase", "minAvailable", ".status.minAvailable"),
        spec={"type": "object", "properties": _JOB_FIELDS},
    ),
    crd("batch.volcano.sh/v1alpha1", "CronJob"),
    crd("bus.volcano.sh/v1alpha1", "Command", status=False),
    crd(
        "flow.volcano.sh/v1alpha1",
        "JobFlow",
        short=["jf"],
        columns=[column("Status", ".status.state.phase"), column("Age", _CREATED, "date")],
    ),
    crd("flow.volcano.sh/v1alpha1", "JobTemplate", short=["jt"]),
    crd(
        "topology.volcano.sh/v1alpha1",
        "HyperNode",
        namespaced=False,
        short=["hn"],
        columns=[
            column("Tier", ".spec.tier"),
            column("TierName", ".spec.tierName"),
            column("NodeCount", ".status.nodeCount", "integer"),
            column("Age", _CREATED, "date"),
        ],
    ),
    # Volcano's own programs wait for these two.
    crd("nodeinfo.volcano.sh/v1alpha1", "Numatopology", plural="numatopologies", namespaced=False, status=False),
    crd("shard.volcano.sh/v1alpha1", "NodeShard", namespaced=False),
]
VOLCANO = {definition["spec"]["names"]["kind"]: definition for definition in _DEFINITIONS}

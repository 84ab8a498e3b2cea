"""The demo's workloads, each with the objects that its controller and the scheduler would have made."""

from collections.abc import Iterator, Sequence

from msgspec import Struct, json

from vcctl.objects import keys
from vcctl.objects.integrations import colocation
from vcctl.objects.manifest import Manifest
from vcctl.objects.stored import evictions
from vcctl.sources.demo import hardware
from vcctl.sources.demo.installation import PRIORITIES, replicated
from vcctl.sources.demo.parts import GPU, NAMESPACE, SCHEDULING, ago, event, make, present, reference, uid

FLOW = "flow.volcano.sh/v1alpha1"


class Gang(Struct):
    name: str
    queue: str
    size: int
    gpus: int
    """For each pod."""
    hours: float
    on: Sequence[str] = ()
    """Each pod's node. Empty while it waits."""
    priority: str = "normal"
    selector: dict[str, str] = {}
    claim: str = ""
    policies: list[dict[str, str]] = []
    protected: bool = False
    estimate: str = ""
    finished: bool = False
    lost_hours: float = 0
    """How long it had run before an administrator evicted it, and it started again."""
    admitted: bool = True
    said: str = ""
    """Volcano's reason for not placing it."""
    busy: int = 0
    """How hard it works its cards, in percent."""


def job(gang: Gang) -> Iterator[Manifest]:
    phase = "Completed" if gang.finished else "Running" if gang.on else "Pending"
    counter = "running" if gang.on else "pending"
    counts = {counter: gang.size} if gang.admitted and not gang.finished else {}
    state = {"phase": phase, "lastTransitionTime": ago(gang.hours - 2 if gang.finished else gang.hours)}
    spec = _job_spec(gang)
    status = {"state": state, "minAvailable": gang.size} | counts
    age = gang.hours + gang.lost_hours
    yield (made := make("batch.volcano.sh/v1alpha1", "Job", gang.name, hours=age, spec=spec, status=status))
    if gang.lost_hours:
        former = make("v1", "Pod", f"{gang.name}-worker-0")
        former["metadata"]["uid"] = uid(f"former {gang.name}")
        yield from (_eviction(gang, subject) for subject in (made, former))
    name, template = f"{gang.name}-{made['metadata']['uid']}", spec["tasks"][0]["template"]
    why = f"0/{len(hardware.MACHINES)} nodes are unavailable: {gang.said}."
    if not gang.finished:
        yield from _podgroup(gang, name, made, why if gang.admitted else gang.said)
    for index in range(gang.size if gang.admitted else 0):
        marks = {keys.JOB: gang.name, keys.QUEUE: gang.queue, keys.ROLE: "worker", keys.TASK_INDEX: str(index)}
        pod = make(
            "v1",
            "Pod",
            f"{gang.name}-worker-{index}",
            hours=gang.hours,
            labels=template["metadata"]["labels"] | marks,
            annotations=template["metadata"].get("annotations", {}) | marks | {keys.GROUP: name},
            owner=made,
            spec=template["spec"] | {"priorityClassName": gang.priority, "priority": PRIORITIES[gang.priority]},
        )
        if gang.on:
            yield _bound(pod, gang.on[index], gang.hours, finished=gang.finished)
        else:
            refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": why}
            yield pod | {"status": {"phase": "Pending", "conditions": [refusal]}}
            yield event(pod, "Warning", "FailedScheduling", why, hours=gang.hours)


def _eviction(gang: Gang, subject: Manifest) -> Manifest:
    by, why = "ops@example.com", f"XID 79 on {hardware.CORDONED}"
    made = event(subject, "Warning", "Evicted", f"Evicted by {by}: {why}", hours=gang.hours)
    note = evictions.Note(
        version=evictions.VERSION,
        target=f"job/{gang.name}",
        by=by,
        reason=why,
        gpu_hours=gang.lost_hours * gang.size * gang.gpus,
        consequence="is re-created",
    )
    made["metadata"]["annotations"] = {evictions.KEY: json.encode(note).decode()}
    return made | {"source": {"component": "vcctl"}}


def _needs(gpus: int, times: int = 1) -> Manifest:
    cores = max(gpus, 1) * 8 * times
    return present({"cpu": str(cores), "memory": f"{cores * 6}Gi", GPU: gpus and str(gpus * times)})


def _pod_spec(app: str, needs: Manifest, scheduler: str = "volcano", **more: object) -> Manifest:
    main = {
        "name": "main",
        "image": f"registry.example.com/{app}:1.4",
        "resources": {"requests": needs, "limits": needs},
    }
    return {"schedulerName": scheduler, "containers": [main]} | present(more)


def _job_spec(gang: Gang) -> Manifest:
    volumes = gang.claim and [{"name": "data", "persistentVolumeClaim": {"claimName": gang.claim}}]
    pod = _pod_spec(gang.name, _needs(gang.gpus), restartPolicy="Never", nodeSelector=gang.selector, volumes=volumes)
    guard = gang.protected and {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
    labels = {"app": gang.name} | ({colocation.KOORDINATOR_QOS: "BE"} if gang.priority == "low" else {})
    template = {"metadata": present({"labels": labels, "annotations": guard}), "spec": pod}
    return {
        "schedulerName": "volcano",
        "queue": gang.queue,
        "priorityClassName": gang.priority,
        "minAvailable": gang.size,
        "maxRetry": 3,
        "tasks": [{"name": "worker", "replicas": gang.size, "minAvailable": gang.size, "template": template}],
    } | present({"policies": gang.policies, "runningEstimate": gang.estimate})


def _podgroup(gang: Gang, name: str, owner: Manifest, why: str) -> Iterator[Manifest]:
    size = gang.size
    spec = {
        "queue": gang.queue,
        "priorityClassName": gang.priority,
        "minMember": size,
        "minTaskMember": {"worker": size},
        "minResources": _needs(gang.gpus, size) | {"pods": str(size)},
    }
    if gang.on:
        condition = {"type": "Scheduled", "reason": "tasks in gang are ready to be scheduled"}
        status: Manifest = {"phase": "Running", "running": size}
    else:
        if gang.admitted:
            why = f"{size}/{size} tasks in gang unschedulable. Origin reason is {gang.name}-worker-0: {why}"
        condition = {"type": "Unschedulable", "reason": "NotEnoughResources", "message": why}
        status = {"phase": "Inqueue" if gang.admitted else "Pending"}
    if gang.on or gang.admitted:
        status["conditions"] = [condition | {"status": "True", "lastTransitionTime": ago(gang.hours)}]
    yield (group := make(SCHEDULING, "PodGroup", name, hours=gang.hours, owner=owner, spec=spec, status=status))
    if gang.said:
        kind = "Warning" if gang.admitted else "Normal"
        yield event(group, kind, "Unschedulable", why, hours=gang.hours, count=int(gang.hours * 3600))
    elif gang.on and gang.hours < 1:  # events are kept for an hour
        yield event(group, "Normal", "Scheduled", "pod group is ready", hours=gang.hours)


def _bound(pod: Manifest, node: str, hours: float, *, finished: bool = False) -> Manifest:
    since = {"startedAt": ago(hours)}
    ended = since | {"exitCode": 0, "reason": "Completed", "finishedAt": ago(hours - 2)}
    state = {"terminated": ended} if finished else {"running": since}
    status = {
        "phase": "Succeeded" if finished else "Running",
        "startTime": ago(hours),
        "conditions": [{"type": "Ready", "status": str(not finished)}],
        "containerStatuses": [{"name": "main", "ready": not finished, "restartCount": 0, "state": state}],
    }
    return pod | {"spec": pod["spec"] | {"nodeName": node}, "status": status}


def _tolerating(node: str) -> list[Manifest]:
    return [{"operator": "Equal"} | hardware.TAINTS[node]]


def flow(name: str, made: Sequence[Manifest]) -> Iterator[Manifest]:
    """A JobFlow whose first step is the job NAME-prepare among those `made`, which it adopts."""
    first = next(each for each in made if each["kind"] == "Job" and each["metadata"]["name"] == f"{name}-prepare")
    steps = [{"name": "prepare"}, {"name": "report", "dependsOn": {"targets": ["prepare"]}}]
    status = {"state": {"phase": "Running"}, "runningJobs": [first["metadata"]["name"]]}
    owner = make(FLOW, "JobFlow", name, hours=0.4, spec={"flows": steps, "jobRetainPolicy": "retain"}, status=status)
    first["metadata"]["ownerReferences"] = [reference(owner) | {"controller": True}]
    yield owner
    for step in ("prepare", "report"):
        yield make(FLOW, "JobTemplate", step, spec=_job_spec(Gang(step, "default", 1, 0, hours=0)))


def service(name: str, node: str, replicas: int = 2, hours: float = 24 * 12) -> Iterator[Manifest]:
    """A Deployment that Volcano schedules, under a disruption budget that allows nothing."""
    space, labels, queue = "serving", {"app": name}, {keys.QUEUE_OF_POD: "serving"}
    pod = _pod_spec(name, _needs(1), tolerations=_tolerating(node), priorityClassName="high")
    spec, ready = replicated(name, replicas, pod), {"replicas": replicas, "readyReplicas": replicas}
    yield (deployment := make("apps/v1", "Deployment", name, space, hours=hours, spec=spec, status=ready))
    made = make(
        "apps/v1", "ReplicaSet", f"{name}-6d4f9b", space, hours=hours, owner=deployment, spec=spec, status=ready
    )
    yield made
    group = f"podgroup-{made['metadata']['uid']}"
    asks = {"queue": "serving", "minMember": 1, "minResources": _needs(1), "priorityClassName": "high"}
    running = {"phase": "Running", "running": replicas}
    yield make(SCHEDULING, "PodGroup", group, space, hours=hours, owner=made, spec=asks, status=running)
    for index in range(replicas):
        called, marks = f"{name}-6d4f9b-{uid(f'{name}{index}')[:5]}", queue | {keys.GROUP: group}
        ranked = pod | {"priority": PRIORITIES["high"]}
        member = make(
            "v1", "Pod", called, space, hours=hours, labels=labels, annotations=marks, owner=made, spec=ranked
        )
        yield _bound(member, node, hours)
    healthy = dict.fromkeys(("currentHealthy", "desiredHealthy", "expectedPods"), replicas)
    yield make(
        "policy/v1",
        "PodDisruptionBudget",
        name,
        space,
        spec={"minAvailable": replicas, "selector": {"matchLabels": labels}},
        status=healthy | {"observedGeneration": 1, "disruptionsAllowed": 0},
    )


def shared_notebooks(node: str, hours: float = 70) -> Iterator[Manifest]:
    """A StatefulSet whose pods HAMi's scheduler has put on parts of cards."""
    needs = {"cpu": "4", "memory": "16Gi", GPU: "1", "nvidia.com/gpumem": "6000", "nvidia.com/gpucores": "30"}
    pod = _pod_spec("lab", needs, "hami-scheduler", tolerations=_tolerating(node))
    ready = {"replicas": 3, "readyReplicas": 3}
    yield (made := make("apps/v1", "StatefulSet", "lab", NAMESPACE, spec=replicated("lab", 3, pod), status=ready))
    for index in range(3):
        grant = f"{hardware.card(node, index % 2)},NVIDIA,6000,30:;"
        marks = {"hami.io/vgpu-devices-allocated": grant, "hami.io/vgpu-node": node, "hami.io/bind-phase": "success"}
        member = make("v1", "Pod", f"lab-{index}", hours=hours, labels={"app": "lab"}, annotations=marks, owner=made)
        yield _bound(member | {"spec": pod}, node, hours)

"""Dropping from a snapshot what the analysis never reads and a secret could hide in.

Typed objects already lack environment values, commands and every other undeclared field. What is left to do is
annotations, images, Deployments' command lines, ConfigMaps and free text.
"""

import hashlib
import re
from functools import cache
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from vcctl.analysis.privacy import config_maps, marks, redaction
from vcctl.objects import keys, podless
from vcctl.objects.integrations import colocation, device_settings
from vcctl.objects.integrations.kueue import Workload
from vcctl.objects.integrations.training_runtimes import Runtime
from vcctl.objects.kubernetes import leases
from vcctl.objects.kubernetes.core import ConfigMap, Event
from vcctl.objects.kubernetes.deployments import (
    DEPLOYMENT,
    USUAL_SCHEDULER_CONF,
    Deployment,
    Program,
    Programs,
    ProgramTemplate,
)
from vcctl.objects.kubernetes.owners import Owner
from vcctl.objects.kubernetes.pods import Container, Pod, PodSpec, PodTemplate
from vcctl.objects.meta import Meta, Object
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.jobs import Job
from vcctl.objects.volcano.scheduling import PodGroup
from vcctl.scheduler import unknowns

S = TypeVar("S", bound=Object)

DIGEST = re.compile("#[0-9a-f]{12}")
"""What stands for the image of a pod's container."""

SCHEDULER_FLAGS = (
    *("scheduler-conf", "scheduler-name", "default-queue", "node-selector", "priority-class", "feature-gates"),
    *("scheduler-sharding-mode", "scheduler-sharding-name", "schedule-period", "csi-storage", "ignored-provisioners"),
    *("minimum-feasible-nodes", "minimum-percentage-nodes-to-find", "percentage-nodes-to-find", "plugins-dir"),
    *leases.FLAGS,
)
_OTHER_FLAG = "--not-saved=true"
"""Stands for the flags that vcctl does not know, which make a newer scheduler's verdicts unknown."""
CONTROLLER_FLAGS = ("scheduler-name", "controllers", "max-requeue-num", "feature-gates", "inherit-owner-annotations")

_POD_EVENTS = frozenset(
    {"FailedScheduling", "Evict", "Evicted", "Preempted", "TaintManagerEviction", "Descheduled", "evictPodSuccess"}
    | {"ScaleDown", "TriggeredScaleUp", "NotTriggerScaleUp", "Nominated", "Scheduled"}
)
_READ_CONDITIONS = ("PodScheduled", "DisruptionTarget", podless.REPLICA_FAILURE)


def stripped(snapshot: Snapshot) -> Snapshot:
    files = {USUAL_SCHEDULER_CONF[2], *(conf[1] for d in snapshot.all(DEPLOYMENT) if (conf := d.scheduler_conf))}
    files |= {device_settings.FILE, colocation.KOORDINATOR_KEY, colocation.VOLCANO_KEY}
    objects = {
        kind: [_strip(item, files) for item in items if not isinstance(item, Event) or matters(item)]
        for kind, items in snapshot.objects.items()
    }
    return Snapshot(objects, now=snapshot.now, origin=snapshot.origin, gaps=snapshot.gaps)


def matters(event: Event) -> bool:
    """Whether it tells of scheduling or eviction. The kubelet's other events quote commands and probes' output."""
    subject = event.involved_object
    return (
        subject.api_version.partition("/")[0].endswith("volcano.sh")
        or (subject.kind in ("Job", "PodGroup", "Queue") and not subject.api_version)
        or (subject.kind == "Pod" and event.reason in _POD_EVENTS)
        or (subject.kind != "Pod" and podless.POD_REFUSED.fullmatch(event.reason) is not None)
        or any(key.startswith(keys.OURS) for key in event.annotations)
    )


def _meta(meta: Meta) -> Meta:
    kept = marks.kept(meta.annotations)
    return meta if kept == meta.annotations else replace(meta, annotations=kept)


def _strip(item: S, files: set[str]) -> S:
    changes: dict[str, Any] = {"metadata": _meta(item.metadata)}
    status: Any = getattr(item, "status", None)
    if any(condition.message for condition in getattr(status, "conditions", ())):
        # The conditions of nodes and of operators' jobs relay logs and termination messages.
        read = isinstance(item, PodGroup | Workload)
        conditions = [
            replace(c, message=redaction.message(c.message) if read or c.type in _READ_CONDITIONS else "")
            for c in status.conditions
        ]
        status = changes["status"] = replace(status, conditions=conditions)
    if isinstance(item, Pod):
        changes["spec"] = _pod_spec(item.spec)
        if status.message:
            changes["status"] = replace(status, message=redaction.message(status.message) if status.reason else "")
    elif isinstance(item, Job):
        state = replace(status.state, message=redaction.message(status.state.message))
        changes |= {"spec": _templates(item.spec), "status": replace(status, state=state)}
    elif isinstance(item, Event):
        changes["message"] = redaction.message(item.message)
    elif isinstance(item, Deployment):
        changes["spec"] = replace(item.spec, template=ProgramTemplate(_programs(item)))
    elif isinstance(item, Owner | Runtime):
        changes["spec"] = _templates(item.spec)
    elif isinstance(item, ConfigMap):
        changes["data"] = {key: config_maps.kept(key, text) for key, text in item.data.items() if key in files}
    return replace(item, **changes)


def _templates(value: Any) -> Any:
    """A part of a job's spec, with every pod template in it stripped as a pod is."""
    if isinstance(value, PodTemplate):
        return PodTemplate(_meta(value.metadata), _pod_spec(value.spec))
    if isinstance(value, Meta):
        return _meta(value)
    if isinstance(value, Struct):
        return replace(value, **{name: _templates(getattr(value, name)) for name in value.__struct_fields__})
    if isinstance(value, dict):
        return {key: _templates(each) for key, each in value.items()}
    return [_templates(each) for each in value] if isinstance(value, list) else value


def _pod_spec(spec: PodSpec) -> PodSpec:
    def hidden(containers: list[Container]) -> list[Container]:
        return [replace(each, image=_digest(each.image)) for each in containers]

    return replace(spec, containers=hidden(spec.containers), init_containers=hidden(spec.init_containers))


@cache
def _digest(image: str) -> str:
    """Only whether two images are the same is ever asked."""
    if not image or DIGEST.fullmatch(image):
        return image
    return "#" + hashlib.sha256(image.encode()).hexdigest()[:12]


def _programs(deployment: Deployment) -> Programs:
    """Only what shows that it is one of Volcano's programs or an autoscaler, and how Volcano is set up."""
    pod, kept = deployment.spec.template.spec, Programs()
    for program, flags in (
        (deployment.scheduler, SCHEDULER_FLAGS),
        (deployment.volcano_controller, CONTROLLER_FLAGS),
        (deployment.volcano_webhook, ("enabled-admission",)),
    ):
        if program:
            command = [word for word in program.command[:1] if word.rpartition("/")[2].startswith("vc-")]
            args = [f"--{flag}={value}" for flag in flags for value in program.flag(flag)]
            args += [_OTHER_FLAG] if flags is SCHEDULER_FLAGS and unknowns.flags(program) else []
            mounts = program.volume_mounts if flags is SCHEDULER_FLAGS else []
            kept.containers.append(Program(program.name, program.image, command, args, mounts, program.has_local_time))
            kept.volumes += (v for v in pod.volumes if v.config_map and any(m.name == v.name for m in mounts))
    if deployment.is_autoscaler:
        kept.containers += (Program(each.name, each.image) for each in pod.containers)
    return kept

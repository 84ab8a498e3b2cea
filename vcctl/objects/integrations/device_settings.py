"""The ConfigMaps of HAMi and Volcano vGPU, and which further objects a cluster's GPU stacks make worth reading."""

import re
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from vcctl.objects.integers import Int32
from vcctl.objects.integrations import gpu_marks
from vcctl.objects.kubernetes.core import CONFIG_MAP
from vcctl.objects.kubernetes.deployments import DEPLOYMENT
from vcctl.objects.kubernetes.dra import CLAIM_TEMPLATE, DEVICE_CLAIM, DEVICE_CLASS, SLICE
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.volcano.jobs import JOB

FILE = "device-config.yaml"
COMPONENT = "app.kubernetes.io/component"


class Settings(Struct, frozen=True, rename="camel"):
    """The `nvidia` section of the file."""

    resource_count_name: str = ""
    resource_memory_name: str = ""
    resource_memory_percentage_name: str = ""
    resource_core_name: str = ""
    default_memory: Int32 = 0
    default_cores: Int32 = 0
    default_count: Int32 = msgspec.field(default=1, name="defaultGPUNum")
    memory_factor: Int32 = 1
    """HAMi multiplies requests by it."""
    gpu_memory_factor: Int32 = 1
    """MiB in each of Volcano's blocks."""
    doubt: str = ""
    """Not in the file: why these are only the defaults, if the file may say otherwise."""


HAMI_DEFAULTS = Settings("nvidia.com/gpu", "nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores")
VGPU_DEFAULTS = Settings("volcano.sh/vgpu-number", "volcano.sh/vgpu-memory", "", "volcano.sh/vgpu-cores")


def wants(snapshot: Snapshot, namespace: str | None = None) -> list[Want]:
    """What per-card accounting needs and the snapshot lacks; nothing on a cluster that has neither sharing nor DRA.

    It looks at nodes, pods, Jobs, Deployments and the scheduler's ConfigMap, so ask once those are read.
    """
    places = [
        *([_hami_place(snapshot)] if _has(snapshot, *gpu_marks.HAMI_REGISTERS) else []),
        *([_vgpu_place(snapshot)] if _has(snapshot, gpu_marks.VGPU_REGISTER) else []),
    ]
    further = [
        Want(CONFIG_MAP, space, name=name) for space, name in places if not snapshot.get(CONFIG_MAP, name, space)
    ]
    if uses_dra(snapshot):
        unread = (k for k in (SLICE, DEVICE_CLAIM, CLAIM_TEMPLATE, DEVICE_CLASS) if k not in snapshot.objects)
        further += [Want(kind, fallback=namespace) for kind in unread if kind not in snapshot.gaps]
    return further


def uses_dra(snapshot: Snapshot) -> bool:
    """Whether work names a claim, or a node has cards that no device plugin advertises."""
    return (
        any(pod.spec.resource_claims or pod.status.extended_resource_claim_status for pod in snapshot.all(POD))
        or any(task.template.spec.resource_claims for job in snapshot.all(JOB) for task in job.spec.tasks)
        or any(
            node.labels.get("nvidia.com/gpu.present") == "true" and not any("gpu" in r for r in node.capacity)
            for node in snapshot.all(NODE)
        )
    )


def hami(snapshot: Snapshot) -> Settings:
    return _read(snapshot, _hami_place(snapshot), HAMI_DEFAULTS)


def vgpu(snapshot: Snapshot) -> Settings:
    return _read(snapshot, _vgpu_place(snapshot), VGPU_DEFAULTS)


def _has(snapshot: Snapshot, *annotations: str) -> bool:
    return any(key in node.metadata.annotations for key in annotations for node in snapshot.all(NODE))


def _hami_place(snapshot: Snapshot) -> tuple[str, str]:
    """Beside HAMi's scheduler, and named after its Deployment."""

    def found() -> Iterator[tuple[str, str]]:
        for deployment in snapshot.all(DEPLOYMENT):
            if deployment.labels.get(COMPONENT) == "hami-scheduler":
                yield deployment.namespace, f"{deployment.name}-device"
        for pod in snapshot.all(POD):
            if pod.metadata.labels.get(COMPONENT) == "hami-scheduler" and pod.controller:
                yield pod.namespace, f"{pod.controller.name.rpartition('-')[0]}-device"
        yield from (each.key for each in snapshot.all(CONFIG_MAP) if each.name.endswith("-scheduler-device"))

    return next(found(), ("kube-system", "hami-scheduler-device"))


def _vgpu_place(snapshot: Snapshot) -> tuple[str, str]:
    """Where the deviceshare plugin's arguments say. Only the scheduler's configuration can hold these keys."""

    def argument(name: str, default: str) -> str:
        pattern = re.compile(rf"^[^#\n]*?deviceshare\.{name}[\"']?: *[\"']?([a-z0-9.-]+)", re.MULTILINE)
        texts = (text for each in snapshot.all(CONFIG_MAP) for text in each.data.values())
        return next((found[1] for text in texts if (found := pattern.search(text))), default)

    return (
        argument("KnownGeometriesCMNamespace", "kube-system"),
        argument("KnownGeometriesCMName", "volcano-vgpu-device-config"),
    )


def _read(snapshot: Snapshot, place: tuple[str, str], defaults: Settings) -> Settings:
    namespace, name = place
    found = snapshot.get(CONFIG_MAP, name, namespace)
    if found is None or FILE not in found.data:
        gap = snapshot.gaps.get(CONFIG_MAP)
        hidden = found is None and gap is not None and gap.why in ("forbidden", "failed")
        return msgspec.structs.replace(defaults, doubt=f"ConfigMap {namespace}/{name} is unreadable" if hidden else "")
    from vcctl.objects import yamlstream  # late: most clusters have no such file

    try:
        section = yamlstream.settings(found.data[FILE])["nvidia"]
        given = {key: value for key, value in section.items() if value not in (None, "") and key != "doubt"}
        return msgspec.convert(msgspec.to_builtins(defaults) | given, Settings, strict=False)
    except (ValueError, TypeError, KeyError, AttributeError):
        return msgspec.structs.replace(defaults, doubt=f"ConfigMap {namespace}/{name} is malformed")

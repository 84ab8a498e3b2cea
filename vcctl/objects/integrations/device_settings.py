"""The ConfigMaps of HAMi and Volcano vGPU, and which further objects a cluster's GPU stacks make worth reading."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from vcctl.objects.integers import Int32
from vcctl.objects.integrations import gpu_marks
from vcctl.objects.kubernetes.core import CONFIG_MAP
from vcctl.objects.kubernetes.deployments import DEPLOYMENT
from vcctl.objects.kubernetes.dra import CLAIM_TEMPLATE, DEVICE_CLAIM, DEVICE_CLASS, SLICE, TAINT_RULE
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.volcano.jobs import JOB

FILE = "device-config.yaml"
_GEOMETRIES = "knownMigGeometries"
COMPONENT = "app.kubernetes.io/component"


class Instance(Struct, frozen=True):
    name: str = ""
    memory: Int32 = 0
    """In MiB."""
    count: Int32 = 0


class Geometry(Struct, frozen=True):
    """One way to cut a card into MIG instances."""

    group: str = ""
    geometries: tuple[Instance, ...] = ()


class KnownGeometries(Struct, frozen=True, rename="camel"):
    models: tuple[str, ...] = ()
    allowed_geometries: tuple[Geometry, ...] = ()


class Chip(Struct, frozen=True, rename="camel"):
    """An entry of the file's `vnpus` section."""

    common_word: str = ""
    resource_name: str = ""
    resource_memory_name: str = ""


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
    known_mig_geometries: tuple[KnownGeometries, ...] = ()
    """Volcano's. HAMi's have another shape, and are not read."""
    doubt: str = ""
    """Not in the file: why these are only the defaults, if the file may say otherwise."""

    def geometries(self, model: str) -> tuple[Geometry, ...]:
        known = (each for each in self.known_mig_geometries if any(name in model for name in each.models))
        return next((each.allowed_geometries for each in known), ())


HAMI_DEFAULTS = Settings("nvidia.com/gpu", "nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores")
VGPU_DEFAULTS = Settings("volcano.sh/vgpu-number", "volcano.sh/vgpu-memory", "", "volcano.sh/vgpu-cores")


def wants(snapshot: Snapshot, namespace: str | None = None) -> list[Want]:
    """What per-card accounting needs and the snapshot lacks; nothing on a cluster that has neither sharing nor DRA.

    It looks at nodes, pods, Jobs, Deployments and the scheduler's ConfigMap, so ask once those are read.
    """
    places = [
        *([_hami_place(snapshot)] if _has(snapshot, *gpu_marks.HAMI_REGISTERS) else []),
        *([_vgpu_place(snapshot)] if _has(snapshot, gpu_marks.VGPU_REGISTER) or _has_vnpus(snapshot) else []),
    ]
    further = [
        Want(CONFIG_MAP, space, name=name) for space, name in places if not snapshot.get(CONFIG_MAP, name, space)
    ]
    if uses_dra(snapshot):
        unread = (
            k for k in (SLICE, DEVICE_CLAIM, CLAIM_TEMPLATE, DEVICE_CLASS, TAINT_RULE) if k not in snapshot.objects
        )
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


def vnpus(snapshot: Snapshot) -> tuple[dict[str, Chip], bool]:
    """The Ascend chips that Volcano shares, by name, and whether it is certain that there are no others."""
    from vcctl.objects import yamlstream  # late: most clusters have no such file

    namespace, name = _vgpu_place(snapshot)
    built_in = {"Ascend310P": usual_chip("Ascend310P")}
    if (found := snapshot.get(CONFIG_MAP, name, namespace)) is None:
        return built_in, snapshot.is_live and not snapshot.derived(vgpu).doubt
    try:
        chips = _chips(yamlstream.settings(found.data[FILE]))
    except (ValueError, TypeError, KeyError, AttributeError):
        return built_in, False
    return {chip.common_word: chip for chip in chips}, True


def hardware(file: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """What is read of a parsed file's lists, which name only models: for its `nvidia` section, and for the top."""
    try:
        known = msgspec.convert(file.get("nvidia", {}).get(_GEOMETRIES) or [], list[KnownGeometries], strict=False)
    except ValueError:  # HAMi's
        known = []
    lists = msgspec.json.decode(msgspec.json.encode([known, _chips(file)]))
    return {_GEOMETRIES: lists[0]} if known else {}, {"vnpus": lists[1]} if lists[1] else {}


def _chips(file: Any) -> list[Chip]:
    section = file.get("vnpus") or []
    return msgspec.convert(section.get("configs", []) if isinstance(section, dict) else section, list[Chip])


def usual_chip(word: str) -> Chip:
    return Chip(word, f"huawei.com/{word}", f"huawei.com/{word}-memory")


def _has_vnpus(snapshot: Snapshot) -> bool:
    return any(key.startswith(gpu_marks.ASCEND_REGISTER) for node in snapshot.all(NODE) for key in node.annotations)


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
        return (
            msgspec.structs.replace(defaults, doubt=f"ConfigMap {namespace}/{name} is unreadable")
            if hidden
            else defaults
        )
    from vcctl.objects import yamlstream  # late: most clusters have no such file

    try:
        section = yamlstream.settings(found.data[FILE])
        section = section.get("nvidia", {}) if "vnpus" in section else section["nvidia"]
        unread = ("doubt",) if defaults is VGPU_DEFAULTS else ("doubt", _GEOMETRIES)
        given = {key: value for key, value in section.items() if value not in (None, "") and key not in unread}
        return msgspec.convert(msgspec.to_builtins(defaults) | given, Settings, strict=False)
    except (ValueError, TypeError, KeyError, AttributeError):
        return msgspec.structs.replace(defaults, doubt=f"ConfigMap {namespace}/{name} is malformed")

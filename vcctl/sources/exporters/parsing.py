"""From an exporter's Prometheus text to readings of cards. A line that makes no sense costs only its own figure."""

import math
import re
from collections.abc import Iterator

from vcctl.objects.integrations import gpu_marks
from vcctl.objects.integrations.readings import CardReading, Use

_MIB = 1 << 20
_DCGM = {
    "DCGM_FI_DEV_GPU_UTIL": "utilization",
    "DCGM_FI_PROF_GR_ENGINE_ACTIVE": "active",
    "DCGM_FI_DEV_FB_USED": "used",
    "DCGM_FI_DEV_FB_FREE": "free",
    "DCGM_FI_DEV_FB_RESERVED": "reserved",
    "DCGM_FI_DEV_GPU_TEMP": "temperature",
    "DCGM_FI_DEV_POWER_USAGE": "power",
    "DCGM_FI_DEV_XID_ERRORS": "xid",
}
_MONITOR = {
    **dict.fromkeys(("hami_host_gpu_memory_used_bytes", "HostGPUMemoryUsage"), "bytes"),
    **dict.fromkeys(("hami_host_gpu_utilization_ratio", "HostCoreUtilization"), "utilization"),
    **dict.fromkeys(("hami_vgpu_memory_used_bytes", "vGPU_device_memory_usage_in_bytes"), "bytes"),
    **dict.fromkeys(("hami_container_device_memory_bytes", "Device_memory_desc_of_container"), "bytes"),
    **dict.fromkeys(("hami_container_device_utilization_ratio", "Device_utilization_desc_of_container"), "utilization"),
    **dict.fromkeys(("hami_container_last_kernel_elapsed_seconds", "Device_last_kernel_of_container"), "kernel"),
}
_ASCEND = {
    "npu_chip_info_utilization": "utilization",
    "npu_chip_info_hbm_used_memory": "used",
    "npu_chip_info_hbm_total_memory": "total",
    "npu_chip_info_used_memory": "ddr used",
    "npu_chip_info_total_memory": "ddr total",
    "npu_chip_info_temperature": "temperature",
    "npu_chip_info_power": "power",
    "npu_chip_info_health_status": "health",
}
_AMD_PLAIN = {
    "gpu_gfx_activity": "utilization",
    "gpu_used_vram": "used",
    "gpu_total_vram": "total",
    "gpu_junction_temperature": "temperature",
    "gpu_power_usage": "power",
    "gpu_health": "health",
}
_AMD = _AMD_PLAIN | {f"amd_{name}": figure for name, figure in _AMD_PLAIN.items()}
"""With and without the usual prefix."""
_FIGURES = _DCGM | _MONITOR | _ASCEND | _AMD
_HIGHEST = {"active": 1, "bytes": 2**46, "kernel": 10**9}
"""Other figures stay under 2**30. DCGM writes larger numbers for a blank, and a kernel's age can be the epoch's."""

# Not prometheus_client's parser: it reads every series a character at a time, which takes seconds on a large cluster.
_SAMPLE = re.compile(rf"^({'|'.join(_FIGURES)})[ \t]*\{{(.*)\}}[ \t]*([^\s}}]+)", re.MULTILINE)
_LABEL = re.compile(r'\b(\w++)\s*=\s*"((?:[^"\\]++|\\.)*+)"')

Figures = dict[str, float]
_Holder = tuple[str, str, str]
_NOBODY = "", "", ""


def cards(text: str) -> list[CardReading]:
    """Old and new names may stand side by side, and a card's values repeat for each pod, so series are merged."""
    found: dict[tuple[str, str], tuple[CardReading, dict[_Holder, Figures]]] = {}
    copied = False
    for name, labels, value in _samples(text):
        uuid, instance = _identity(name, labels)
        if not uuid:
            continue
        card, series = found.setdefault((uuid, instance), (CardReading(uuid, instance), {}))
        card.profile = card.profile or labels.get("GPU_I_PROFILE", "")
        card.model = card.model or _any(labels, "modelName", "device_type", "devicetype", "model_name", "card_model")
        index = _any(labels, "gpu", "device_index", "deviceidx", "deviceid", "id", "gpu_id")
        if index.isascii() and index.isdigit() and len(index) < 5:
            card.index = int(index)
        holder = (
            _any(labels, "namespace", "pod_namespace", "podnamespace"),
            _any(labels, "pod", "pod_name", "podname"),
            _any(labels, "container", "container_name", "ctrname"),
        )
        figures, figure = series.setdefault(holder if holder[1] else _NOBODY, {}), _FIGURES[name]
        if 0 <= value <= _HIGHEST.get(figure, 2**30):
            figures[figure] = value
        copied = name not in _MONITOR
    return [_finished(card, series, copied) for _, (card, series) in sorted(found.items())]


def _identity(name: str, labels: dict[str, str]) -> tuple[str, str]:
    """The card, and the partition if the series is of one. Ascend and AMD may give no UUID, but always an index."""
    if name in _ASCEND:
        is_named = labels.get("vdie_id", "") not in ("", "NA")
        return labels["vdie_id"] if is_named else labels.get("id", ""), labels.get("v_dev_id", "")
    if name in _AMD:
        is_whole = labels.get("gpu_compute_partition_type", "").lower() in ("", "none", "spx")
        return _any(labels, "gpu_uuid", "gpu_id"), "" if is_whole else labels.get("gpu_partition_id", "")
    uuid = _any(labels, "UUID", "uuid", "device_uuid", "deviceuuid")
    return gpu_marks.bare(uuid.strip("\0 ")), labels.get("GPU_I_ID", "")


def _samples(text: str) -> Iterator[tuple[str, dict[str, str], float]]:
    parsed: dict[str, dict[str, str]] = {}
    for name, labels, number in _SAMPLE.findall(text):
        if labels not in parsed:
            parsed[labels] = dict(_LABEL.findall(labels))
        try:
            value = float(number)
        except ValueError:
            value = math.nan
        yield name, parsed[labels], value


def _any(labels: dict[str, str], *names: str) -> str:
    for name in names:
        if value := labels.get(name):
            return value
    return ""


def _finished(card: CardReading, series: dict[_Holder, Figures], copied: bool) -> CardReading:
    """A vendor's exporter puts a pod's name on the card's own figures, unless the card has a series without one too."""
    own = series.pop(_NOBODY, {})
    whole = dict(own)
    for holder, figures in sorted(series.items()):
        if copied:
            whole = figures | whole
            figures = {figure: value for figure, value in figures.items() if figure in own}
        card.uses.append(Use(*holder, _used(figures), figures.get("utilization"), figures.get("kernel")))
    if not whole.get("total") and whole.get("ddr total"):  # an Ascend chip with no HBM
        whole |= {key.removeprefix("ddr "): value for key, value in whole.items()}
    card.memory_used_bytes = _used(whole)
    card.memory_bytes = int(whole.get("total", 0) * _MIB) or None
    card.healthy = bool(whole["health"]) if "health" in whole else None
    if "used" in whole and "free" in whole:
        card.memory_bytes = int((whole["used"] + whole["free"] + whole.get("reserved", 0)) * _MIB)
    active = round(whole["active"] * 100, 2) if "active" in whole else None
    card.utilization_percent = whole.get("utilization", active)
    card.temperature_celsius, card.power_watts = whole.get("temperature"), whole.get("power")
    card.xid = int(whole["xid"]) if "xid" in whole else None
    return card


def _used(figures: Figures) -> int | None:
    used = figures["used"] * _MIB if "used" in figures else figures.get("bytes")
    return None if used is None else int(used)

"""Kubernetes' Pod Security Standards, as a namespace's `enforce` label applies them.

Where releases differ, only what all of them forbid counts. Exemptions are in the API server's own settings, which
nobody can read.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from vcctl.objects.manifest import Manifest
from vcctl.objects.workloads.base import at, entries

ENFORCE = "pod-security.kubernetes.io/enforce"

_USUAL_CAPABILITIES = (
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE", "SETFCAP"),
    *("SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
)
_SAFE_SYSCTLS = (
    *("kernel.shm_rmid_forced", "net.ipv4.ip_local_port_range", "net.ipv4.ip_local_reserved_ports"),
    *("net.ipv4.ip_unprivileged_port_start", "net.ipv4.ping_group_range", "net.ipv4.tcp_syncookies"),
    *("net.ipv4.tcp_keepalive_time", "net.ipv4.tcp_keepalive_intvl", "net.ipv4.tcp_keepalive_probes"),
    *("net.ipv4.tcp_fin_timeout", "net.ipv4.tcp_rmem", "net.ipv4.tcp_wmem"),
)
_SELINUX_TYPES = ("", "container_t", "container_init_t", "container_kvm_t", "container_engine_t")
_RESTRICTED_VOLUMES = {
    *("name", "configMap", "csi", "downwardAPI", "emptyDir", "ephemeral", "image", "persistentVolumeClaim"),
    *("projected", "secret"),
}
_CONFINED = ("RuntimeDefault", "Localhost")


def objection(labels: Mapping[str, str], spec: Manifest) -> str:
    """Why a namespace with these labels refuses a pod with this spec; empty if it does not."""
    level = labels.get(ENFORCE)
    if level not in ("baseline", "restricted"):
        return ""
    minor = labels.get(f"{ENFORCE}-version", "").removeprefix("v1.")
    found = list(_baseline(spec))
    if level == "restricted":
        found += _restricted(spec, int(minor) if minor.isdecimal() else 1000)
    return f"the namespace's Pod Security level {level} forbids {', '.join(dict.fromkeys(found))}" if found else ""


def _each(value: Any, *path: str) -> list[Any]:
    return [at(value, item) for item in entries(value, path)]


def _contexts(spec: Manifest) -> list[Any]:
    """Each container's securityContext."""
    return [at(each, ("securityContext",), {}) for each in _each(spec, "containers") + _each(spec, "initContainers")]


def _baseline(spec: Manifest) -> Iterator[str]:
    yield from (f"{field}=true" for field in ("hostNetwork", "hostPID", "hostIPC") if spec.get(field))
    if any(at(volume, ("hostPath",)) is not None for volume in _each(spec, "volumes")):
        yield "hostPath volumes"
    for container in _each(spec, "containers") + _each(spec, "initContainers"):
        if any(at(port, ("hostPort",)) for port in _each(container, "ports")):
            yield "hostPort"
    for sysctl in _each(spec, "securityContext", "sysctls"):
        if (name := at(sysctl, ("name",))) not in _SAFE_SYSCTLS:
            yield f"sysctl {name}"
    for context in (spec.get("securityContext"), *_contexts(spec)):
        if at(context, ("privileged",)):
            yield "privileged=true"
        if at(context, ("windowsOptions", "hostProcess")):
            yield "hostProcess=true"
        if at(context, ("procMount",), "Default") != "Default" and spec.get("hostUsers") is not False:
            yield "an unmasked procMount"
        added = _each(context, "capabilities", "add")
        yield from (f"capability {name}" for name in added if name not in _USUAL_CAPABILITIES)
        for profile in ("seccompProfile", "appArmorProfile"):
            if at(context, (profile, "type")) == "Unconfined":
                yield f"{profile} Unconfined"
        user, role, type = (at(context, ("seLinuxOptions", field), "") for field in ("user", "role", "type"))
        if user or role or type not in _SELINUX_TYPES:
            yield "these seLinuxOptions"


def _restricted(spec: Manifest, minor: int) -> Iterator[str]:
    pod, contexts = spec.get("securityContext"), _contexts(spec)
    for volume in _each(spec, "volumes"):
        yield from (f"{source} volumes" for source in volume if source not in _RESTRICTED_VOLUMES)
    if spec.get("hostUsers") is not False:
        inherited = at(pod, ("runAsNonRoot",))
        if inherited is False or not all(at(each, ("runAsNonRoot",), inherited) for each in contexts):
            yield "a container without runAsNonRoot=true"
        if minor >= 23 and any(at(each, ("runAsUser",)) == 0 for each in (pod, *contexts)):
            yield "runAsUser=0"
    if at(spec, ("os", "name")) == "windows":
        return
    for context in contexts:
        if minor >= 8 and at(context, ("allowPrivilegeEscalation",)) is not False:
            yield "a container without allowPrivilegeEscalation=false"
        if (
            minor >= 19
            and at(context, ("seccompProfile", "type"), at(pod, ("seccompProfile", "type"))) not in _CONFINED
        ):
            yield "a container without a seccompProfile"
        if minor >= 22:
            if "ALL" not in _each(context, "capabilities", "drop"):
                yield "a container that does not drop ALL capabilities"
            added = _each(context, "capabilities", "add")
            yield from (f"capability {name}" for name in added if name != "NET_BIND_SERVICE")

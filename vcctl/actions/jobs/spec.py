"""The Job that flags describe."""

import re
from collections.abc import Sequence

from msgspec import Struct

from vcctl.actions.manifests import Entry
from vcctl.analysis import words
from vcctl.errors import UsageError, VcctlError
from vcctl.objects import quantity
from vcctl.objects.manifest import Manifest
from vcctl.objects.volcano.jobs import JOB

USUAL = {"cpu": "1", "memory": "100Mi"}
"""Go vcctl's requests and limits."""
Listed = dict[str, str]
_NAME = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_LABEL = re.compile(rf"([-a-z0-9.]{{1,253}}/)?{_NAME}=({_NAME})?", re.ASCII)
_VOLUME = re.compile(r"(?:(pvc|configmap|secret)/)?([a-z0-9][-a-z0-9.]*):(/[^:]*)(?::(ro|rw))?")
_OWN_LABEL = "job.volcano.sh"


class Flags(Struct, kw_only=True):
    """None is a flag that was not given."""

    name: str | None = None
    image: str | None = None
    minimum: int | None = None
    replicas: int | None = None
    requests: str | None = None
    limits: str | None = None
    scheduler: str | None = None
    queue: str | None = None
    priority_class: str | None = None
    gpus: int | None = None
    gpu_resource: str | None = None
    command: Sequence[str] | None = None
    env: Sequence[str] | None = None
    labels: Sequence[str] | None = None
    node_selector: Sequence[str] | None = None
    volumes: Sequence[str] | None = None
    shm: str | None = None


def resource_list(text: str, flag: str) -> Listed:
    """Read `cpu=2,memory=8Gi`."""
    listed = {}
    for item in filter(None, map(str.strip, text.split(","))):
        resource, equals, amount = map(str.strip, item.partition("="))
        if not (resource and equals):
            raise UsageError(f"{flag} has {item!r} where <resource>=<value> is expected, as in cpu=2,memory=8Gi")
        try:
            thousandths = quantity.parse(amount)
        except ValueError as error:
            raise UsageError(f"{flag} {resource}: {error}", hint="Write it like 2, 500m or 8Gi.") from error
        if thousandths < 0:
            raise UsageError(f"{flag} {resource}: {amount} is negative")
        is_decimal = amount[:-1].isdecimal() and amount[-1] in "kMGTPE"
        listed[resource] = amount if is_decimal else quantity.render(resource, thousandths)
    return listed


def build(flags: Flags) -> Manifest:
    """With no namespace yet."""
    if not flags.name:
        raise UsageError("the job needs a name", hint="Give one, or a manifest with -f.")
    for flag, count in (("--replicas", flags.replicas), ("--min", flags.minimum), ("--gpus", flags.gpus)):
        if not 0 <= (count or 0) < 2**31:
            raise UsageError(f"{flag} cannot be {count}")
    replicas = 1 if flags.replicas is None else flags.replicas
    minimum = replicas if flags.minimum is None else flags.minimum
    if minimum > replicas:
        raise UsageError(f"--min {minimum} is more than the job's {words.count(replicas, 'replica')}")
    labels = _labels(flags.labels, "--label")
    if _OWN_LABEL in labels:
        raise UsageError(f"--label cannot set {_OWN_LABEL}, which holds the job's name")
    volumes, mounts = _volumes(flags)
    container = _given(
        name=flags.name,
        image=flags.image or "busybox",
        command=list(flags.command or ()),
        env=_env(flags.env),
        resources=_resources(flags),
        volumeMounts=mounts,
        imagePullPolicy="IfNotPresent",
    )
    selector = _labels(flags.node_selector, "--node-selector")
    template = {
        "metadata": {"name": flags.name, "labels": {_OWN_LABEL: flags.name} | labels},
        "spec": _given(containers=[container], restartPolicy="Never", nodeSelector=selector, volumes=volumes),
    }
    spec = _given(
        schedulerName="volcano" if flags.scheduler is None else flags.scheduler,
        queue=flags.queue,
        priorityClassName=flags.priority_class,
        minAvailable=minimum,
        tasks=[{"replicas": replicas, "template": template}],
    )
    metadata = _given(name=flags.name, labels=labels)
    return {"apiVersion": JOB.api_version, "kind": JOB.name, "metadata": metadata, "spec": spec}


def _env(given: Sequence[str] | None) -> list[Listed]:
    """A value may hold commas, so each variable takes an option of its own."""
    variables = {}
    for item in given or ():
        name, equals, value = item.partition("=")
        if not (equals and re.fullmatch(r"[-.A-Za-z_][-.\w]*", name, re.ASCII)):
            raise UsageError(f"--env has {name!r} where NAME=VALUE is expected")
        variables[name] = value
    return [{"name": name, "value": value} for name, value in variables.items()]


def _labels(given: Sequence[str] | None, flag: str) -> Listed:
    labels: Listed = {}
    for item in (item.strip() for each in given or () for item in each.split(",")):
        if not _LABEL.fullmatch(item):
            raise UsageError(f"{flag} has {item!r} where a label is expected, as in team=nlp")
        key, _, value = item.partition("=")
        if labels.setdefault(key, value) != value:
            raise UsageError(f"{flag} gives {key} two values")
    return labels


def _volumes(flags: Flags) -> tuple[list[Manifest], list[Manifest]]:
    """The pod's volumes, and the container's mounts."""
    volumes: list[Manifest] = []
    mounts: list[Manifest] = []
    for item in flags.volumes or ():
        if not (found := _VOLUME.fullmatch(item)):
            hint = "Write CLAIM:/path, configmap/NAME:/path or secret/NAME:/path; add :ro to mount it read-only."
            raise UsageError(f"--volume cannot be {item!r}", hint=hint)
        kind, name, path, mode = found.groups()
        sources = {"configmap": {"configMap": {"name": name}}, "secret": {"secret": {"secretName": name}}}
        source = sources.get(kind, {"persistentVolumeClaim": {"claimName": name}})
        # The kubelet never starts a pod that has one claim as two volumes.
        if not (volume := next((each for each in volumes if each | source == each), None)):
            volumes.append(volume := {"name": f"volume-{len(volumes)}", **source})
        mounts.append(_given(name=volume["name"], mountPath=path.rstrip("/") or "/", readOnly=mode == "ro"))
    if flags.shm is not None:
        size = resource_list(f"memory={flags.shm.replace(',', '_')}", "--shm")["memory"]
        if quantity.parse(size) < quantity.parse("1Mi"):
            raise UsageError(f"--shm {flags.shm} is less than 1Mi", hint="Give a unit, as in 8Gi.")
        volumes.append({"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": size}})
        mounts.append({"name": "shm", "mountPath": "/dev/shm"})
    paths = [mount["mountPath"] for mount in mounts]
    if twice := next((path for path in paths if paths.count(path) > 1), None):
        raise UsageError(f"two volumes are mounted at {twice}")
    return volumes, mounts


def _given(**fields: object) -> Manifest:
    return {name: value for name, value in fields.items() if value}


def _resources(flags: Flags) -> Manifest:
    """Where only one of requests and limits is given, the other's default gives way to it."""
    requests = dict(USUAL) if flags.requests is None else resource_list(flags.requests, "--requests")
    # No GPU program lives in 100Mi.
    usual_limits = {} if flags.gpus else dict(USUAL)
    if flags.shm is not None or (flags.requests is not None and "memory" not in requests):
        usual_limits.pop("memory", None)  # nor does a program that was given cores or shared memory
    limits = usual_limits if flags.limits is None else resource_list(flags.limits, "--limits")
    for resource, asked in list(requests.items()):
        above = resource in limits and quantity.parse(asked) > quantity.parse(limits[resource])
        # Kubernetes wants a limit for devices and huge pages.
        needs_limit = "/" in resource or resource.startswith("hugepages-")
        if flags.limits is None and (above or needs_limit):
            limits[resource] = asked
        elif above and flags.requests is None:
            requests[resource] = limits[resource]
        elif above:
            raise UsageError(f"--requests has {resource}={asked}, above the {limits[resource]} of --limits")
    if flags.gpus:
        resource = flags.gpu_resource or "nvidia.com/gpu"
        if {requests.get(resource), limits.get(resource)} - {None, str(flags.gpus)}:
            raise UsageError(f"--gpus {flags.gpus} contradicts the {resource} of --requests or --limits")
        requests[resource] = limits[resource] = str(flags.gpus)
    elif flags.gpu_resource:
        raise UsageError("--gpu-resource needs --gpus")
    return _given(limits=limits, requests=requests)


def check_beside_file(flags: Flags) -> None:
    shaping = {"--image": flags.image, "--min": flags.minimum, "--replicas": flags.replicas, "--gpus": flags.gpus}
    shaping |= {"--requests": flags.requests, "--limits": flags.limits, "--gpu-resource": flags.gpu_resource}
    lists = {"--env": flags.env, "--label": flags.labels, "--node-selector": flags.node_selector}
    shaping |= {flag: len(given or ()) or None for flag, given in (lists | {"--volume": flags.volumes}).items()}
    shaping["--shm"] = flags.shm
    shaping["a command"] = " ".join(flags.command) if flags.command else None
    if given := [flag for flag, value in shaping.items() if value is not None]:
        raise UsageError(f"{' and '.join(given)} cannot be combined with -f", hint="Edit the file instead.")


def completed(entry: Entry, flags: Flags) -> Manifest:
    """A file's job, with what flags say where it says nothing. A flag that contradicts it is an error."""
    manifest, where = entry.manifest, entry.where
    if entry.kind != JOB and (flags.queue or flags.scheduler or flags.priority_class):
        raise UsageError(
            f"{where}: --queue, --scheduler and --priority-class are for Volcano Jobs, and this is {entry.label}",
            hint="Edit the file instead.",
        )
    for part, field, value in (
        ("metadata", "name", flags.name),
        ("spec", "queue", flags.queue),
        ("spec", "schedulerName", flags.scheduler),
        ("spec", "priorityClassName", flags.priority_class),
    ):
        if not value:
            continue
        section = manifest.get(part) or {}
        if (written := section.get(field)) and written != value:
            raise UsageError(f"{where}: {part}.{field} is {written!r}, but the command line says {value!r}")
        manifest = manifest | {part: section | {field: value}}
    if entry.kind == JOB and not (manifest.get("spec") or {}).get("tasks"):
        raise VcctlError(f"{where}: the Job has no spec.tasks", hint="Nothing was sent.")
    return manifest

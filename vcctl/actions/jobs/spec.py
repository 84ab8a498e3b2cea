"""The Job that flags describe."""

from collections.abc import Sequence

from msgspec import Struct

from vcctl.analysis import words
from vcctl.errors import UsageError, VcctlError
from vcctl.objects import quantity
from vcctl.objects.manifest import Manifest
from vcctl.objects.volcano.jobs import JOB

USUAL = {"cpu": "1", "memory": "100Mi"}
"""Go vcctl's requests and limits."""
Listed = dict[str, str]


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
    container = _given(
        name=flags.name,
        image=flags.image or "busybox",
        command=list(flags.command or ()),
        resources=_resources(flags),
        imagePullPolicy="IfNotPresent",
    )
    template = {
        "metadata": {"name": flags.name, "labels": {"job.volcano.sh": flags.name}},
        "spec": {"containers": [container], "restartPolicy": "Never"},
    }
    spec = _given(
        schedulerName="volcano" if flags.scheduler is None else flags.scheduler,
        queue=flags.queue,
        priorityClassName=flags.priority_class,
        minAvailable=minimum,
        tasks=[{"replicas": replicas, "template": template}],
    )
    return {"apiVersion": JOB.api_version, "kind": JOB.name, "metadata": {"name": flags.name}, "spec": spec}


def _given(**fields: object) -> Manifest:
    return {name: value for name, value in fields.items() if value}


def _resources(flags: Flags) -> Manifest:
    """Where only one of requests and limits is given, the other's default gives way to it."""
    requests = dict(USUAL) if flags.requests is None else resource_list(flags.requests, "--requests")
    # No GPU program lives in 100Mi.
    usual_limits = {} if flags.gpus else dict(USUAL)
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
    shaping["a command"] = " ".join(flags.command) if flags.command else None
    if given := [flag for flag, value in shaping.items() if value is not None]:
        raise UsageError(f"{' and '.join(given)} cannot be combined with -f", hint="Edit the file instead.")


def completed(manifest: Manifest, flags: Flags, where: str) -> Manifest:
    """A file's Job, with what flags say where it says nothing. A flag that contradicts it is an error."""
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
    if not (manifest.get("spec") or {}).get("tasks"):
        raise VcctlError(f"{where}: the Job has no spec.tasks", hint="Nothing was sent.")
    return manifest

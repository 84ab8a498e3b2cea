"""Reading the traces of past evictions."""

from vcctl.objects.kubernetes.core import EVENT
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.sources import reading
from vcctl.sources.source import Source

_CHATTER = (
    *("Unschedulable", "PodGroupPending", "Pulling", "Pulled", "Created", "Started", "Killing", "BackOff", "Unhealthy"),
    *("SuccessfulCreate", "SuccessfulDelete", "SuccessfulCreatePod", "SuccessfulCreateService", "FailedMount"),
)
"""The reasons of most Events. A field selector has no "or", so it can only leave these out."""
_PLACEMENTS = ("Scheduled", "FailedScheduling")


def events(namespace: str | None, fallback: str, *, placements: bool = False) -> Want:
    """With `placements`, also the many Events that tell where pods ran and whom an eviction was for."""
    unwanted = _CHATTER if placements else _CHATTER + _PLACEMENTS
    return Want(EVENT, namespace, fields=",".join(f"reason!={reason}" for reason in unwanted), fallback=fallback)


def read(source: Source, namespace: str | None, fallback: str) -> Snapshot:
    """The Events of one namespace or of all, and the objects that they may be about."""
    wants = [Want(kind, namespace, fallback=fallback) for kind in (POD, PODGROUP, JOB)]
    wants += [events(namespace, fallback, placements=True), *([] if namespace else [Want(NODE)])]
    return reading.with_owners(source, source.read(*wants), fallback, everywhere=namespace is None)


def with_jobs(source: Source, snapshot: Snapshot, namespace: str | None, fallback: str) -> Snapshot:
    """With the kinds of job that no pod leads to: an eviction may have left its job without any."""
    asked = snapshot.objects.keys() | snapshot.gaps.keys()
    kinds = [want.kind for want in reading.job_wants(source, fallback) if want.kind not in asked]
    return snapshot.merged(source.read(*(Want(kind, namespace, fallback=fallback) for kind in kinds)))

"""Creating jobs, after the claims and settings that stand beside them in their files."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from vcctl.actions import writes
from vcctl.actions.jobs import removal
from vcctl.actions.manifests import Entry
from vcctl.actions.writes import Write
from vcctl.errors import VcctlError, nearest
from vcctl.objects import workloads
from vcctl.objects.kubernetes.core import CONFIG_MAP
from vcctl.objects.snapshot import Want
from vcctl.objects.volcano.jobs import JOB
from vcctl.sources.client.api import ApiError
from vcctl.sources.cluster.live import Cluster

_BESIDE = {
    "": ("PersistentVolumeClaim", "ConfigMap", "Secret", "Service", "ServiceAccount"),
    "scheduling.volcano.sh": ("PodGroup",),
    "resource.k8s.io": ("ResourceClaim", "ResourceClaimTemplate"),
    "trainer.kubeflow.org": ("TrainingRuntime",),
}
"""By API group, the kinds that serve a job and concern nobody outside its namespace."""


def ordered(entries: Sequence[Entry], origin: str) -> list[Entry]:
    """The jobs last."""
    for entry in entries:
        if not entry.is_job and entry.kind.name not in _BESIDE.get(entry.kind.group, ()):
            jobs = (f"{each.kind.name} of {each.kind.api_version}" for each in workloads.TABLE)
            by_lower = {job.lower(): job for job in jobs}
            near = nearest(f"{entry.kind.name} of {entry.kind.api_version}".lower(), by_lower, likeness=0.9)
            advice = f"Did you mean a {by_lower[near]}?" if near else "Apply that with kubectl, and leave it out here."
            raise VcctlError(
                f"{entry.where}: job run does not create a {entry.kind.name} of {entry.kind.api_version}",
                hint=f"Nothing was sent. {advice}",
            )
    if not any(entry.is_job for entry in entries):
        raise VcctlError(f"{origin} contains no job")
    return sorted(entries, key=lambda entry: entry.is_job)


def each(planned: Sequence[Write], act: Callable[[Write], Write]) -> Iterator[Write]:
    """No job is tried once something that it may need has failed."""
    failed: list[Write] = []

    def guarded(write: Write) -> Write:
        if failed and workloads.of(write.kind):
            raise writes.Rejected(f"{write.name} was not tried, as {failed[0].kind.name} {failed[0].name} failed")
        return act(write)

    for write in writes.each(planned, guarded):
        if write.error and not workloads.of(write.kind):
            failed.append(write)
        yield write


def create(cluster: Cluster, write: Write, *, tell: Callable[[str], None]) -> Write:
    if write.kind == JOB:
        return removal.create(cluster, write, tell=tell)
    try:
        return writes.create(cluster, write)
    except ApiError as error:
        return kept(cluster, write, error)


def kept(cluster: Cluster, write: Write, error: ApiError) -> Write:
    """After a refusal. What exists already serves the job only if it is what the file says; nothing is overwritten."""
    if error.reason != "AlreadyExists" or workloads.of(write.kind) or "object is being deleted" in error.message:
        raise error
    if write.kind.name == "Secret":
        raise writes.Rejected(f"Secret {write.name} exists, and vcctl reads no Secret to compare it. Leave it out.")
    if write.kind.name != "PersistentVolumeClaim":  # which holds data, and is meant to outlive the job
        wanted = {field: value for field, value in (write.manifest or {}).items() if field != "metadata"}
        stored = next(iter(cluster.manifests(Want(write.kind, write.namespace, name=write.name))), {})
        has_more = write.kind == CONFIG_MAP and (stored.get("data") or {}) != (wanted.get("data") or {})
        if has_more or not _within(wanted, stored):
            raise writes.Rejected(f"{write.kind.name} {write.name} exists with other contents. Apply it with kubectl.")
    return replace(write, outcome="unchanged")


def _within(wanted: object, stored: object) -> bool:
    """Whether they are the same but for the server's defaults."""
    if isinstance(wanted, dict) and isinstance(stored, dict):
        return all(_within(value, stored.get(field)) for field, value in wanted.items())
    if isinstance(wanted, list) and isinstance(stored, list):
        return len(wanted) == len(stored) and all(map(_within, wanted, stored))
    return wanted == stored or (stored is None and not wanted)

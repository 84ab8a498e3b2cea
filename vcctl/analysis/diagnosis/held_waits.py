"""Carrying a job's wait across a hold. Both calls edit the manifest that the hold's own write sends."""

import msgspec
from msgspec.structs import replace

from vcctl.analysis.diagnosis import held, waits
from vcctl.objects import clock, decoding, ownership
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.stored import waited
from vcctl.objects.stored.holds import Record
from vcctl.objects.stored.waited import Waited
from vcctl.objects.volcano.jobs import JOB, Job
from vcctl.scheduler.api import gangs


def pause(manifest: Manifest, kind: AnyKind, record: Record, snapshot: Snapshot) -> None:
    """For any hold, once its changes are in `manifest`. `snapshot` is from before the hold."""
    metadata = manifest["metadata"]
    subject = snapshot.get(kind, metadata["name"], metadata.get("namespace", ""))
    if not subject or not _stops_all(manifest, kind, record):
        return
    annotations = metadata.setdefault("annotations", {})
    annotations.pop(waited.KEY, None)
    if (since := _waiting_since(snapshot, subject)) is not None:
        seconds = max(round((clock.moment(record.since) or snapshot.now) - since), 0)
        _store(manifest, Waited(version=waited.VERSION, uid=metadata["uid"], seconds=seconds))


def resume(manifest: Manifest, kind: AnyKind, now: float) -> None:
    """For any hold that is being lifted."""
    record = waited.on(msgspec.convert({"metadata": manifest["metadata"]}, Object))
    if record and not record.released:
        last_ran = waits.last_ran(decoding.convert(JOB, manifest)) if kind == JOB else ""
        _store(manifest, replace(record, released=clock.stamp(now), last_ran=last_ran))


def _stops_all(manifest: Manifest, kind: AnyKind, record: Record) -> bool:
    if record.lever != "scale":
        return record.lever in ("suspend", "abort")
    return (decoding.convert(JOB, manifest).replicas if kind == JOB else manifest["spec"].get("replicas")) == 0


def _waiting_since(snapshot: Snapshot, subject: Object) -> float | None:
    """None if any of its gangs has started."""
    times = []
    for group in held.groups_of(snapshot, subject):
        members = ((pod, gangs.state_of(pod)) for pod in ownership.members(snapshot, group))
        gang = gangs.counted(group, members, ownership.job_of(snapshot, group))
        if gang.has_started:
            return None
        times.append(waits.of_gang(gang, snapshot))
    if not times and isinstance(subject, Job) and subject.phase in ("", "Pending"):
        return waits.of_job(subject)
    return min(filter(None, times), default=None)


def _store(manifest: Manifest, record: Waited) -> None:
    manifest["metadata"]["annotations"][waited.KEY] = msgspec.json.encode(record).decode()

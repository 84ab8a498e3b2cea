"""Listing the jobs of other kinds than Volcano's own, for one round of requests after discovery."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from msgspec import Struct, to_builtins

from vcctl.objects import decoding, workloads
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import AnyKind, Kind, Object
from vcctl.objects.snapshot import Gap, Snapshot, Want
from vcctl.objects.volcano.jobs import JOB
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.objects.workloads import spark
from vcctl.sources.cluster import job_pods, jobs, tables
from vcctl.sources.source import Source, live
from vcctl.sources.threads import side_by_side

BATCH_KINDS = tuple(entry.kind for entry in workloads.TABLE if entry.ends and entry.kind != JOB)


class _Whole(Object):
    spec: dict[str, Any] = {}
    status: dict[str, Any] = {}


class Listed(Struct):
    jobs: list[tuple[AnyKind, Object, Manifest]]
    around: Snapshot
    """At least their pods, and their podgroups if those were asked for."""
    gaps: dict[AnyKind, Gap]
    """Of the kinds that are installed, and could not be read whole."""

    @property
    def problems(self) -> list[str]:
        """What went wrong, apart from kinds that are forbidden."""
        around = [gap for gap in self.around.gaps.values() if gap.why in ("failed", "malformed")]
        return [gap.message for gap in (*self.gaps.values(), *around) if gap.why != "forbidden"]


def read(source: Source, kinds: Sequence[AnyKind], namespace: str | None, labels: str, *, groups: bool) -> Listed:
    """`kinds` are served. A part of another job, such as a JobSet's Job, is left out."""

    def want(kind: AnyKind) -> Want:
        chosen = ",".join(filter(None, (f"{spark.ROLE}=driver" if kind == POD else "", labels)))
        return Want(Kind(kind.api_version, kind.name, _Whole, older=kind.older), namespace, chosen)

    snapshot = source.read(*map(want, kinds))
    gaps = {kind: gap for kind, gap in snapshot.gaps.items() if gap.why not in ("not-installed", "not-in-file")}
    found: list[tuple[AnyKind, Object, Manifest]] = []
    for kind in kinds:
        for whole in (each for each in snapshot.all(kind) if not jobs.is_part(kind, each)):
            manifest = {"metadata": to_builtins(whole.metadata), "spec": whole.spec, "status": whole.status}
            try:
                found.append((kind, decoding.convert(kind, manifest), manifest))
            except (ValueError, RecursionError) as error:
                name = f"{kind.name} {whole.namespace}/{whole.name}"
                gaps.setdefault(kind, Gap("malformed", f"{name} is malformed and was left out: {error}"))
    if not found:
        return Listed([], Snapshot({}, now=snapshot.now), gaps)
    wants = job_pods.wants(((kind, job) for kind, job, _ in found), namespace)
    if groups:
        wants += (Want(PODGROUP, space) for space in job_pods.narrowed(job.namespace for _, job, _ in found))
    around = source.read(*wants)
    has_parts = any((entry := workloads.of(kind)) and entry.parts for kind, _, _ in found)
    return Listed(found, job_pods.with_parts(source, around) if has_parts else around, gaps)


def names(source: Source, namespace: str | None) -> list[tuple[AnyKind, str]]:
    """Of the Volcano Jobs and the operators' jobs that may be listed, and of Kubernetes' own Jobs."""

    def of(kind: AnyKind) -> list[tuple[AnyKind, str]]:
        return [(kind, name) for name in tables.names(source, Want(kind, namespace))]

    kinds = jobs.served(source, (kind for kind in jobs.KINDS if kind.group not in ("", "apps")))
    parts = side_by_side([partial(of, kind) for kind in kinds]) if live(source) else map(of, kinds)
    return [each for part in parts for each in part]

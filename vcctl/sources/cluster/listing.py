"""A long list of whole objects, read a namespace at a time: the server encodes each reply on one core."""

from msgspec import field

from vcctl.objects import clock, decoding
from vcctl.objects.decoding import Batch
from vcctl.objects.kubernetes.pods import PodTemplate
from vcctl.objects.meta import AnyKind, Kind, Object
from vcctl.objects.snapshot import Gap, Snapshot, Want
from vcctl.objects.volcano.jobs import JOB, Job, JobSpec, Task
from vcctl.sources.cluster import tables
from vcctl.sources.source import Source, live

FEW = 100
_NO_TEMPLATE = PodTemplate()


class _BareTask(Task):
    template: PodTemplate = field(default_factory=lambda: _NO_TEMPLATE, name="(not read)")


class _BareSpec(JobSpec):
    tasks: list[_BareTask] = []  # type: ignore[assignment]


class _BareJob(Job):
    """Without its pod templates, which are most of it."""

    spec: _BareSpec = field(default_factory=_BareSpec)

    def check(self) -> object:
        return None

    def share(self) -> None:
        pass


def jobs(source: Source, want: Want, *, templates: bool) -> Snapshot:
    return spread(source, want, JOB if templates else Kind(JOB.api_version, JOB.name, _BareJob))


def spread(source: Source, want: Want, read_as: AnyKind | None = None) -> Snapshot:
    """As `source.read(want)`, which is also what words a failure. Not all of one moment, so only for showing."""
    if (pages := _pages(source, want, read_as or want.kind)) is None:
        return source.read(want)
    gap = Gap.of_malformed([sentence for page in pages for sentence in page.malformed])
    items = [item for page in pages for item in page.items]
    return Snapshot.of([(want.kind, items, gap)], now=clock.now(), origin=source.origin)


def _pages(source: Source, want: Want, kind: AnyKind) -> list[Batch[Object]] | None:
    if not (cluster := live(source)):
        return None
    from vcctl.sources.client.api import ApiError  # late: a file needs no HTTP stack
    from vcctl.sources.cluster.live import query

    def whole(part: Want) -> list[Batch[Object]]:
        return cluster.pages(kind, kind.path(part.namespace), query(part))

    try:
        if want.namespace:
            return whole(want)
        first = decoding.page(kind, cluster.api.get(kind.path(), query(want) | {"limit": str(FEW)}))
        if not first.metadata.token:
            return [first]
        parts = tables.in_each_namespace(source, want, whole) or [whole(want)]
    except ApiError as error:
        if error.code not in (403, 404):
            raise
        return None
    return [page for pages in parts for page in pages]

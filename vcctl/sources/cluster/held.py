"""Finding the objects that carry a hold, without reading the others.

A hold has a label, so the server picks them out. Those of vcctl 0.1.0 and 0.2.0 have only the annotation, and are
looked for in lists of metadata.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from vcctl.objects import clock, decoding
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.snapshot import Gap, Snapshot, Want
from vcctl.objects.stored import holds
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.sources.source import Source, live
from vcctl.sources.threads import side_by_side

if TYPE_CHECKING:  # a file needs no HTTP stack
    from vcctl.sources.cluster.live import Cluster

_MANY = (POD, PODGROUP)
_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
_FEW = 32
"""For more held objects of a kind in one namespace, one list is quicker than a request for each."""


def read(source: Source, namespace: str | None, *, everywhere: bool = False) -> Snapshot:
    """At least the held objects of a namespace, or of all, and the held nodes and queues.

    Across namespaces, pods and podgroups with no label are searched only in the user's own. They are searched in all
    with `everywhere`, or once a hold shows that an old `preempt` has not finished.
    """
    if not (cluster := live(source)):
        return source.read(*holds.wants(namespace, source.namespace))
    wants = holds.wants(namespace, source.namespace, labels=holds.LABEL)
    later = [] if namespace or everywhere else [want for want in wants if want.kind in _MANY]
    searches = [partial(_read, cluster, want, unlabelled=want not in later) for want in wants]
    searches += (partial(_read, cluster, replace(want, namespace=source.namespace)) for want in later)
    snapshot = _merged(cluster, side_by_side(searches))
    old = (each for each in holds.found(snapshot) if holds.LABEL not in each.subject.labels)
    if later and any(not (each.record and each.record.deliberate) for each in old):
        return _merged(cluster, [snapshot, *side_by_side([partial(_read, cluster, want) for want in later])])
    return snapshot


def _read(cluster: "Cluster", want: Want, *, unlabelled: bool = True) -> Snapshot:
    """The list by label also tells at which path, if any, the user may list the kind."""
    from vcctl.sources.client.api import ApiError

    listed = cluster.fetch(want)
    labelled = cluster.assemble([want], [listed])
    if not (unlabelled and listed.path):
        return labelled
    try:
        found = _annotated(cluster, want.kind, listed.path)
    except ApiError as error:
        gap = Gap("failed", f"Could not read {want.kind.plural}: {error.message}")
        return Snapshot({}, now=labelled.now, gaps={want.kind: gap}).merged(labelled)
    return labelled.merged(cluster.read(*_whole(want.kind, found))) if found else labelled


def _annotated(cluster: "Cluster", kind: AnyKind, path: str) -> list[Object]:
    def decode(body: bytes) -> tuple[list[Object], str]:
        page = decoding.page(kind.bare(), body)
        return [each for each in page.items if holds.on(kind, each)], page.metadata.token

    pages = cluster.api.pages(path, {"labelSelector": f"!{holds.LABEL}"}, decode, accept=_METADATA)
    return [each for page in pages for each in page]


def _whole(kind: AnyKind, found: Collection[Object]) -> Iterator[Want]:
    """As lists, which need no further right."""
    names = defaultdict[str, list[str]](list)
    for each in found:
        names[each.namespace].append(each.name)
    for space, own in names.items():
        selectors = [f"metadata.name={name}" for name in own] if len(own) <= _FEW else [""]
        yield from (Want(kind, space or None, fields=each) for each in selectors)


def _merged(cluster: "Cluster", parts: Sequence[Snapshot]) -> Snapshot:
    snapshot = Snapshot({}, now=clock.now(), origin=cluster.origin, is_live=True)
    for part in parts:
        snapshot = snapshot.merged(part)
    return snapshot

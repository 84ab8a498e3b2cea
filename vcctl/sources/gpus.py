"""Reading what the GPU views look at."""

from vcctl.objects import device_settings
from vcctl.objects.dra import DEVICE_CLAIM, SLICE
from vcctl.objects.nodes import NODE
from vcctl.objects.pods import POD
from vcctl.objects.resources import is_gpu
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.volcano import PODGROUP
from vcctl.sources import exporters, listing, survey
from vcctl.sources.cluster import Cluster, side_by_side
from vcctl.sources.source import Source

_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


def for_nodes(source: Source, *, names: list[str], labels: str, queues: bool, timeout: float | None) -> Snapshot:
    """The cluster's cards and their holders. With no `timeout`, no exporter is scraped."""
    wants = node_wants(source, labels=labels, queues=queues)
    if isinstance(source, Cluster):
        pods = wants.pop([want.kind for want in wants].index(POD))
        snapshot = Snapshot.merged(
            *side_by_side([lambda: source.read(*wants), lambda: listing.spread(source, pods, POD)])
        )
    else:
        snapshot = source.read(*wants)
    for name in names:
        snapshot.require(NODE, name)
    return only(for_nodes_extras(source, snapshot, names=names, timeout=timeout), names)


def node_wants(source: Source, *, labels: str, queues: bool) -> list[Want]:
    """Even for one node all pods are needed, since HAMi charges a pod to it before the pod is bound."""
    return [
        Want(NODE, labels=labels, required=True),
        Want(POD, fields=_UNFINISHED, fallback=source.namespace),
        Want(SLICE),
        *[Want(PODGROUP, fallback=source.namespace)] * queues,
    ]


def for_nodes_extras(source: Source, snapshot: Snapshot, *, names: list[str], timeout: float | None) -> Snapshot:
    """With what only the nodes and pods can point to: settings, claims and readings."""
    snapshot, nodes = with_devices(source, snapshot, None), {*names} or {node.name for node in snapshot.all(NODE)}
    return snapshot if timeout is None else exporters.with_readings(source, snapshot, timeout=timeout, nodes=nodes)


def only(snapshot: Snapshot, names: list[str]) -> Snapshot:
    """Without the other nodes, if any are named."""
    return snapshot.edited(drop=((NODE, n) for n in snapshot.all(NODE) if n.name not in names)) if names else snapshot


def for_pods(source: Source, namespace: str | None, *, labels: str, timeout: float | None) -> Snapshot:
    """Some pods, with what names their job and queue, and the readings of their nodes."""
    pods = Want(POD, namespace, labels=labels, fields=_UNFINISHED, required=True)
    snapshot = source.read(pods, Want(NODE), Want(SLICE), Want(PODGROUP, namespace))
    snapshot = with_devices(source, snapshot, namespace)
    holders = [
        pod
        for pod in snapshot.all(POD)
        if pod.spec.resource_claims or any("gpu" in r or is_gpu(r) for r in pod.requests)
    ]
    # Only a ReplicaSet or the like stands between a pod and the name that people know.
    indirect = [pod for pod in holders if pod.controller and pod.controller.api_version in ("apps/v1", "batch/v1")]
    owners = survey.with_owners(source, Snapshot({POD: indirect}, now=snapshot.now), namespace or source.namespace)
    snapshot = snapshot.merged(Snapshot({k: v for k, v in owners.objects.items() if k != POD}, now=snapshot.now))
    if timeout is None:
        return snapshot
    among = source.read(*exporters.wants()).all(POD) if namespace or labels else None
    return exporters.with_readings(source, snapshot, timeout=timeout, among=among, nodes={pod.node for pod in holders})


def with_devices(source: Source, snapshot: Snapshot, namespace: str | None) -> Snapshot:
    """With the sharing stacks' settings, and the claims if any driver publishes devices."""
    further = [want for want in device_settings.wants(snapshot) if want.name]
    if (snapshot.all(SLICE) or device_settings.uses_dra(snapshot)) and DEVICE_CLAIM not in snapshot.objects:
        further.append(Want(DEVICE_CLAIM, namespace, fallback=source.namespace))
    return snapshot.merged(source.read(*further)) if further else snapshot

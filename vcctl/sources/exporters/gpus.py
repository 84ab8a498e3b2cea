"""Reading what the GPU views look at."""

from collections.abc import Callable

from vcctl.objects.integrations import device_settings, gpu_marks
from vcctl.objects.kubernetes.core import CONFIG_MAP
from vcctl.objects.kubernetes.daemon_sets import DAEMON_SET
from vcctl.objects.kubernetes.deployments import DEPLOYMENT
from vcctl.objects.kubernetes.dra import DEVICE_CLAIM, SLICE, TAINT_RULE
from vcctl.objects.kubernetes.nodes import NODE
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.resources import is_gpu
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.objects.volcano.scheduling import PODGROUP
from vcctl.sources import reading
from vcctl.sources.cluster import listing
from vcctl.sources.exporters import scraping
from vcctl.sources.source import Source, live
from vcctl.sources.threads import side_by_side

_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


def for_nodes(
    source: Source,
    *,
    names: list[str],
    labels: str,
    queues: bool,
    timeout: float | None,
    compares: Callable[[Snapshot], bool] | None = None,
) -> Snapshot:
    """The cluster's cards and their holders. With no `timeout`, no exporter is scraped.

    With `compares` it has the failed pods too, and if that says so of them, those that succeeded.
    """
    wants = [Want(NODE, labels=labels, required=True), Want(SLICE)]
    wants += [Want(PODGROUP, fallback=source.namespace)] * queues
    # Even for one node all pods are needed, since HAMi charges a pod to it before the pod is bound.
    pods = Want(POD, fields="status.phase!=Succeeded" if compares else _UNFINISHED, fallback=source.namespace)
    reads = [lambda: source.read(*wants), lambda: listing.spread(source, pods)]
    snapshot = Snapshot.merged(*side_by_side(reads)) if live(source) else source.read(*wants, pods)
    if compares and compares(snapshot):
        snapshot = snapshot.merged(source.read(Want(POD, fields="status.phase=Succeeded", fallback=source.namespace)))
    chosen = {snapshot.require(NODE, name).name for name in names} or {node.name for node in snapshot.all(NODE)}
    snapshot = _with_devices(source, snapshot, None)
    if timeout is not None:
        snapshot = scraping.with_readings(source, snapshot, timeout=timeout, nodes=chosen)
    return snapshot.edited(drop=((NODE, node) for node in snapshot.all(NODE) if node.name not in chosen))


def for_pods(source: Source, namespace: str | None, *, labels: str, timeout: float | None) -> Snapshot:
    """Some pods, with what names their job and queue, and the readings of their nodes."""
    pods = Want(POD, namespace, labels=labels, fields=_UNFINISHED, required=True)
    snapshot = source.read(pods, Want(NODE), Want(SLICE), Want(PODGROUP, namespace))
    snapshot = _with_devices(source, snapshot, namespace)
    holders = [
        pod
        for pod in snapshot.all(POD)
        if pod.spec.resource_claims or any("gpu" in r or is_gpu(r) for r in pod.requests)
    ]
    # Only a ReplicaSet or the like stands between a pod and the name that people know.
    indirect = [pod for pod in holders if pod.controller and pod.controller.api_version in ("apps/v1", "batch/v1")]
    owners = reading.with_owners(source, Snapshot({POD: indirect}, now=snapshot.now), namespace or source.namespace)
    snapshot = snapshot.merged(Snapshot({k: v for k, v in owners.objects.items() if k != POD}, now=snapshot.now))
    if timeout is None:
        return snapshot
    among = source.read(*scraping.wants()).all(POD) if namespace or labels else None
    return scraping.with_readings(source, snapshot, timeout=timeout, among=among, nodes={pod.node for pod in holders})


def _with_devices(source: Source, snapshot: Snapshot, namespace: str | None) -> Snapshot:
    """With the sharing stacks' settings, and the claims if any driver publishes devices."""
    if any(gpu_marks.VGPU_REGISTER in node.annotations for node in snapshot.all(NODE)):
        # The scheduler's configuration may move the settings, which give the unit of vGPU memory.
        # Its release decides which lists of cards it reads, and the device plugin's flag may set another unit.
        installed = source.read(Want(DEPLOYMENT, fallback=source.namespace), Want(DAEMON_SET))
        installed = reading.completed(source, installed, source.namespace)
        found = {kind: items for kind in (DEPLOYMENT, DAEMON_SET, CONFIG_MAP) if (items := installed.objects.get(kind))}
        snapshot = snapshot.merged(Snapshot(found, now=snapshot.now))
    further = [want for want in device_settings.wants(snapshot) if want.name]
    if (snapshot.all(SLICE) or device_settings.uses_dra(snapshot)) and DEVICE_CLAIM not in snapshot.objects:
        further.append(Want(DEVICE_CLAIM, namespace, fallback=source.namespace))
    if snapshot.all(SLICE):
        further.append(Want(TAINT_RULE))
    return snapshot.merged(source.read(*further)) if further else snapshot

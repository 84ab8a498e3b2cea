"""Finding GPU exporters among the pods, and scraping them side by side through the API server's pod proxy."""

import random
from collections import Counter
from collections.abc import Collection, Iterable
from functools import partial

from vcctl.errors import VcctlError
from vcctl.objects import clock
from vcctl.objects.integrations.readings import READING, CardReading, Reading
from vcctl.objects.kubernetes.pods import POD, Pod
from vcctl.objects.meta import Meta
from vcctl.objects.snapshot import Snapshot, Want
from vcctl.sources.client.api import Api, ApiError, TooLarge, Unreachable
from vcctl.sources.client.transport import POOL_SIZE
from vcctl.sources.exporters import parsing as exporter_text
from vcctl.sources.source import Source, live
from vcctl.sources.threads import side_by_side

SECONDS = 5.0
MOST_BYTES = 8 << 20
GIVE_UP = 32
"""So many time-outs and no answer mean a firewall, and waiting for each of a thousand would take minutes."""
EXPORTERS = {
    ("app.kubernetes.io/component", "hami-device-plugin"): ("hami-monitor", 9394),
    ("name", "volcano-device-plugin"): ("volcano-monitor", 9394),
    ("app.kubernetes.io/name", "dcgm-exporter"): ("dcgm-exporter", 9400),
    ("app", "nvidia-dcgm-exporter"): ("dcgm-exporter", 9400),
    ("app", "npu-exporter"): ("npu-exporter", 8082),
    ("app.kubernetes.io/name", "metrics-exporter"): ("amd-exporter", 5000),
}
"""A label of the pod, then the exporter's name and usual port."""
_AMD_CHARTS = ("amdgpu-metrics-exporter", "amd-device-metrics-exporter")
"""AMD's Helm chart puts the release's name before these."""


def with_readings(
    source: Source,
    snapshot: Snapshot,
    *,
    timeout: float = SECONDS,
    among: Iterable[Pod] | None = None,
    nodes: Collection[str] | None = None,
) -> Snapshot:
    """The snapshot with a Reading for each exporter: scraped now from a cluster, or as a file saved it.

    Exporters are looked for `among` these pods, by default the snapshot's. One that fails gets a Reading that says why.
    """
    if cluster := live(source):
        pods = snapshot.all(POD) if among is None else among
        found = [(pod, *what) for pod in pods if (what := _identify(pod)) and (nodes is None or pod.node in nodes)]
        random.Random(0).shuffle(found)  # so that one dead rack does not look like a firewall
        scraper = _Scraper(cluster.api, timeout)
        readings = side_by_side([partial(scraper.read, *each) for each in found], POOL_SIZE)
        readings.sort(key=lambda reading: reading.key)
    else:
        readings = [each for each in source.read(Want(READING)).all(READING) if nodes is None or each.node in nodes]
    objects = {**snapshot.objects, READING: readings}
    return Snapshot(objects, now=snapshot.now, origin=snapshot.origin, gaps=snapshot.gaps, is_live=snapshot.is_live)


def wants() -> list[Want]:
    """The exporters' pods alone, for a command that does not list every pod."""
    keys = dict.fromkeys(key for key, _ in EXPORTERS)
    return [Want(POD, labels=f"{key} in ({','.join(v for k, v in EXPORTERS if k == key)})") for key in keys]


def _identify(pod: Pod) -> tuple[str, int] | None:
    labels = pod.metadata.labels
    if labels.get("app", "").endswith(_AMD_CHARTS) and pod.holds_room:
        return "amd-exporter", next((port.container_port for c in pod.spec.containers for port in c.ports), 5000)
    for (key, value), (exporter, usual) in EXPORTERS.items():
        if labels.get(key) == value and pod.holds_room:
            containers = pod.spec.containers
            if exporter == "volcano-monitor" and not any("monitor" in container.name for container in containers):
                return None  # gpu-share's plugin has the same label, and no monitor
            if exporter == "amd-exporter" and not any("device-metrics-exporter" in c.image for c in containers):
                return None  # the operator's label is one that any exporter might have
            ports = [port for container in containers for port in container.ports if "metrics" in port.name]
            return exporter, ports[0].container_port if ports else usual  # the proxy takes no port name
    return None


class _Scraper:
    def __init__(self, api: Api, timeout: float) -> None:
        self._api, self._timeout = api, timeout
        self._forbidden: dict[str, str] = {}
        self._silent: Counter[tuple[str, int]] = Counter()
        """Time-outs, by namespace and port."""
        self._heard: set[tuple[str, int]] = set()

    def read(self, pod: Pod, exporter: str, port: int) -> Reading:
        outcome = self._cards(pod, port)
        meta = Meta(name=pod.name, namespace=pod.namespace, creation_timestamp=clock.stamp(clock.now()))
        if isinstance(outcome, str):
            return Reading(meta, exporter, pod.node, error=outcome)
        return Reading(meta, exporter, pod.node, cards=outcome)

    def _cards(self, pod: Pod, port: int) -> list[CardReading] | str:
        if pod.status.phase != "Running" or not pod.status.pod_ip:
            return "its pod is not running"
        if pod.namespace in self._forbidden:
            return self._forbidden[pod.namespace]
        route = pod.namespace, port
        if self._silent[route] >= GIVE_UP and route not in self._heard:
            return f"not tried, as {GIVE_UP} others timed out and none answered"
        path = f"{POD.path(pod.namespace, pod.name)}:{port}/proxy/metrics"
        try:
            body = self._api.get(path, accept="text/plain, */*", timeout=self._timeout, retry=False, limit=MOST_BYTES)
        except VcctlError as error:
            self._silent[route] += isinstance(error, Unreachable) and error.timed_out
            return self._explained(pod, error)
        self._heard.add(route)
        return exporter_text.cards(body.decode(errors="replace")) or "its reply names no card"

    def _explained(self, pod: Pod, error: VcctlError) -> str:
        if isinstance(error, Unreachable) and error.timed_out:
            return f"no answer in {self._timeout:g}s"
        if isinstance(error, TooLarge):
            return f"its reply is over {MOST_BYTES >> 20} MiB"
        if not isinstance(error, ApiError):
            return "the connection was lost"
        if not error.status:  # only the API server's own replies are a Status
            return f"it answered {error.code}"
        if error.code == 403:
            return self._forbidden.setdefault(pod.namespace, f"you may not get pods/proxy in {pod.namespace}")
        return {404: "its pod is gone", 503: "the API server cannot reach it"}.get(error.code, f"error {error.code}")

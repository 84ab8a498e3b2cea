"""The Events of a job that the kubelet evicted again and again, until its owner deleted it."""

from collections.abc import Iterator

from vcctl.objects.manifest import Manifest
from vcctl.sources.demo.parts import SCHEDULING, event, make, uid

_HOURS_AGO = (0.6, 0.53, 0.45)


def loop(name: str) -> Iterator[Manifest]:
    group = make(SCHEDULING, "PodGroup", f"{name}-{uid(f'Job/{name}')}")
    yield event(group, "Normal", "Scheduled", "pod group is ready", hours=_HOURS_AGO[0] + 0.1)
    for hours in _HOURS_AGO:
        pod = make("v1", "Pod", f"{name}-worker-0")
        pod["metadata"]["uid"] = uid(f"{name}{hours}")
        evicted = event(pod, "Warning", "Evicted", "The node was low on resource: memory.", hours=hours)
        yield evicted | {"source": {"component": "kubelet"}}

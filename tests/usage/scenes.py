"""Objects whose times are seconds before a moment that the file states."""

import uuid
from pathlib import Path

from tests.support import build
from vcctl.objects import clock

CASES = Path(__file__).parents[1] / "diagnosis/cases"
PRODUCT = "nvidia.com/gpu.product"
NOW = build.NOW.timestamp()


def ago(seconds):
    return build.ago(seconds / 3600)


def heading(now=NOW):
    head = {"apiVersion": "vcctl.volcano.sh/v1", "kind": "Snapshot", "formatVersion": 1, "kinds": []}
    empty = [{"apiVersion": version, "kind": f"{kind}List", "items": []} for kind, version in build.KINDS.items()]
    return [head | {"namespace": "default", "captured": clock.stamp(now)}, *empty]


def event(name, seconds, reason="Evict", message="Pod is evicted, because of reclaim", *, uid=None, **more):
    subject = {"kind": more.pop("kind", "Pod"), "name": name, "uid": uid or f"{name}-{seconds}"}
    times = {"firstTimestamp": ago(more.pop("first", seconds)), "lastTimestamp": ago(seconds)}
    told = {"reason": reason, "message": message, "source": {"component": "kubelet" if reason == "Evicted" else ""}}
    return build.obj("Event", f"{name}.{uuid.uuid4().hex}", involvedObject=subject, **told, **times, **more)


def promise(pod, seconds, node="gpu-0"):
    meta = pod["metadata"]
    said = f"Pod {meta['namespace']}/{meta['name']} can possibly be assigned to {node}, once resource is released"
    return event(meta["name"], seconds, "FailedScheduling", said, uid=meta["uid"], namespace=meta["namespace"])

"""What all of the demo's objects are made of."""

import zlib

from vcctl.objects import clock
from vcctl.objects.manifest import Manifest

NAMESPACE = "ml"
NOW = 1_790_000_000.0
GPU = "nvidia.com/gpu"
SCHEDULING = "scheduling.volcano.sh/v1beta1"
OLD = 24.0 * 90


def ago(hours: float) -> str:
    return clock.stamp(NOW - hours * 3600)


def uid(seed: str) -> str:
    digits = "".join(f"{zlib.crc32(f'{seed}{salt}'.encode()) * 2654435761 % 2**32:08x}" for salt in range(4))
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:]}"


def make(
    api_version: str,
    kind: str,
    name: str,
    namespace: str | None = NAMESPACE,
    *,
    hours: float = OLD,
    labels: dict[str, str] | None = None,
    annotations: dict[str, str] | None = None,
    owner: Manifest | None = None,
    **body: object,
) -> Manifest:
    metadata = {
        "name": name,
        "namespace": namespace,
        "uid": uid(f"{kind}/{name}"),
        "generation": 1,
        "creationTimestamp": ago(hours),
        "labels": labels,
        "annotations": annotations,
        "ownerReferences": owner and [reference(owner) | {"controller": True}],
    }
    return {"apiVersion": api_version, "kind": kind, "metadata": present(metadata), **body}


def reference(subject: Manifest) -> Manifest:
    meta = subject["metadata"]
    return {"apiVersion": subject["apiVersion"], "kind": subject["kind"], "name": meta["name"], "uid": meta["uid"]}


def present(fields: Manifest) -> Manifest:
    return {key: value for key, value in fields.items() if value}


def event(subject: Manifest, kind: str, reason: str, message: str, *, hours: float, count: int = 1) -> Manifest:
    """A repeated event last happened a moment ago."""
    meta = subject["metadata"]
    return make(
        "v1",
        "Event",
        f"{meta['name']}.{uid(meta['uid'] + reason)[:8]}",
        meta["namespace"],
        hours=hours,
        involvedObject=reference(subject) | {"namespace": meta["namespace"]},
        type=kind,
        reason=reason,
        message=message,
        count=count,
        source={"component": "volcano"},
        firstTimestamp=ago(hours),
        lastTimestamp=ago(hours if count == 1 else 0.01),
    )

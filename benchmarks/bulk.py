"""Storing many objects that differ only in names and numbers, straight into etcd.

The first of each pattern goes through the API server. The rest are laid over what it stored, so they have its defaults
and managed fields too.
"""

import re

import msgspec
import urllib3

from tests.support import build

_VARYING = re.compile(rb"[0-9a-f-]{36}|[0-9]+")
_MOST_PUTS, _MOST_BYTES = 128, 1 << 20  # of one transaction, under etcd's defaults


class Bulk:
    def __init__(self, cluster):
        self._cluster, self._patterns, self._puts, self._bytes = cluster, {}, [], 0

    def store(self, manifest):
        """The object as stored, at the latest once `flush` is called."""
        pattern = _VARYING.sub(b"", msgspec.json.encode(manifest))
        if pattern not in self._patterns:
            self._patterns[pattern] = self._cluster.create(manifest)
            return self._patterns[pattern]
        made = _overlaid(self._patterns[pattern], manifest)
        meta, group = made["metadata"], made["apiVersion"].rpartition("/")[0]
        meta["creationTimestamp"] = build.ago(0)
        del meta["resourceVersion"]
        steps = "/registry", group, f"{made['kind'].lower()}s", meta["namespace"], meta["name"]
        value = msgspec.json.encode(made)
        self._puts.append({"requestPut": {"key": "/".join(filter(None, steps)).encode(), "value": value}})
        self._bytes += len(value)
        if len(self._puts) == _MOST_PUTS or self._bytes > _MOST_BYTES:
            self.flush()
        return made

    def flush(self):
        body = msgspec.json.encode({"success": self._puts})
        reply = urllib3.request("POST", f"{self._cluster.plane.store}/v3/kv/txn", body=body, timeout=300)
        assert reply.status == 200, reply.data
        self._puts, self._bytes = [], 0


def _overlaid(stored, own):
    if isinstance(own, dict) and isinstance(stored, dict):
        return stored | {key: _overlaid(stored.get(key), value) for key, value in own.items()}
    if isinstance(own, list) and isinstance(stored, list):
        return [*map(_overlaid, stored, own), *stored[len(own) :]]
    return own

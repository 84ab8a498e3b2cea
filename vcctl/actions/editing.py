"""Changing a stored object in place. Each write carries the UID and resourceVersion that were just read."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from vcctl.actions import writes
from vcctl.objects.kubernetes.pods import POD
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import AnyKind, Object
from vcctl.sources.client.api import ApiError
from vcctl.sources.cluster.live import Cluster

_REQUEST_SECONDS = 10.0
_CONFLICT_TRIES = 10


def _step(value: Any, key: str) -> Any:
    if isinstance(value, list):
        return next((item for item in value if item.get("name") == key), None)
    return value.get(key) if isinstance(value, dict) else None


def get(manifest: Manifest, path: Sequence[str]) -> Any:
    value: Any = manifest
    for key in path:
        value = _step(value, key)
    return value


def put(manifest: Manifest, path: Sequence[str], value: object) -> None:
    parent: Any = manifest
    for key in path[:-1]:
        parent = parent.setdefault(key, {}) if isinstance(parent, dict) else _step(parent, key) or {}
    if value is None:
        parent.pop(path[-1], None)
    else:
        parent[path[-1]] = value


def bare(manifest: Manifest) -> Object:
    """Just its metadata, which decodes whatever the rest holds."""
    return msgspec.convert({"metadata": manifest["metadata"]}, Object)


def read(cluster: Cluster, kind: AnyKind, subject: Object) -> Manifest | None:
    """None if it is gone, or its name now belongs to another object."""
    for version in (kind.api_version, *kind.older):
        try:
            path = kind.path(subject.namespace, subject.name, api_version=version)
            manifest: Manifest = msgspec.json.decode(cluster.api.get(path, timeout=_REQUEST_SECONDS))
            return manifest if manifest["metadata"]["uid"] == subject.uid else None
        except ApiError as error:
            if error.code != 404:
                raise
    return None


def update(
    cluster: Cluster, kind: AnyKind, subject: Object, edit: Callable[[Manifest], None], *, dry_run: bool = False
) -> Manifest | None:
    """Read, edit and patch, again after a conflict. Returns what was stored; None if the object is gone."""
    for tries_left in reversed(range(_CONFLICT_TRIES)):
        if (old := read(cluster, kind, subject)) is None:
            return None
        edit(new := copy.deepcopy(old))
        patch = _difference(old, new)
        patch.setdefault("metadata", {}).update({key: old["metadata"][key] for key in ("uid", "resourceVersion")})
        path = kind.path(subject.namespace, subject.name, api_version=old["apiVersion"])
        if kind == POD:
            path += "/status"  # which also takes annotations, so a pod's condition and its record are one write
        try:
            query = writes.DRY_RUN if dry_run else None
            reply = writes.send(cluster, "PATCH", path, patch, query, timeout=_REQUEST_SECONDS)
            return msgspec.json.decode(reply, type=Manifest)
        except ApiError as error:
            if error.code not in (404, 409) or not tries_left:
                raise
    return None


def _difference(old: Manifest, new: Manifest) -> Manifest:
    """The merge patch that turns one into the other."""
    patch: Manifest = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        if key not in old or value != old[key]:
            nested = isinstance(value, dict) and isinstance(old.get(key), dict)
            patch[key] = _difference(old[key], value) if nested else value
    return patch

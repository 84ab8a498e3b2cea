"""Queues, the scheduler's configuration and other settings from users' files, as `kubectl apply` would store them."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from vcctl.analysis import words
from vcctl.analysis.fixes import changes
from vcctl.analysis.what_if.scenario import Scenario
from vcctl.errors import VcctlError
from vcctl.objects import decoding, ownership
from vcctl.objects.kubernetes.core import (
    BUDGET,
    CONFIG_MAP,
    NAMESPACE,
    PRIORITY_CLASS,
    QUOTA,
    ConfigMap,
    WrittenMeta,
)
from vcctl.objects.kubernetes.deployments import USUAL_SCHEDULER_CONF
from vcctl.objects.kubernetes.nodes import NODE, Node
from vcctl.objects.manifest import Manifest
from vcctl.objects.meta import AnyKind, Object
from vcctl.objects.snapshot import Snapshot
from vcctl.objects.volcano.scheduling import HYPERNODE, QUEUE
from vcctl.scheduler import installation
from vcctl.scheduler.config import Config
from vcctl.scheduler.controllers.what_if import WhatIf
from vcctl.scheduler.installation import Scheduler

KINDS: tuple[AnyKind, ...] = (QUEUE, CONFIG_MAP, PRIORITY_CLASS, QUOTA, HYPERNODE, NAMESPACE, NODE, BUDGET)
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_FEW = 6


def apply(scenario: Scenario, kind: AnyKind, manifest: Manifest, *, is_whole: bool) -> None:
    """If `is_whole`, what the manifest leaves out is removed. Raises ValueError."""
    new: Object = decoding.convert(kind, manifest)
    if kind == CONFIG_MAP:
        assert isinstance(new, ConfigMap)
        return _config_map(scenario, new)
    what_if, label = WhatIf(scenario.snapshot), ownership.label(kind, new.name)
    if (old := scenario.snapshot.get(kind, new.name, new.namespace)) is None:
        if isinstance(new, Node) and not new.allocatable:
            raise ValueError("the cluster has no node of that name, and it has no status.allocatable")
        what_if.create(kind, new)
        scenario.changes.append(f"new {label}")
    else:
        new = _updated(kind, old, manifest, is_whole)
        what_if.update(kind, new)
        before, after, stated = _settings(old), _settings(new), dict(_leaves(manifest))
        edits = [
            f"{path.removeprefix('spec.')} {before.get(path, 'unset')} -> {after.get(path, 'unset')}"
            for path in sorted(before.keys() | after.keys())
            if before.get(path) != after.get(path)
        ]
        scenario.changes.append(f"{label}: {words.few(edits, _FEW) or 'no change'}")
        limits = ("spec.capability.", "spec.deserved.", "spec.guarantee.", "spec.hard.")
        if kept := [path.removeprefix("spec.") for path in after if path.startswith(limits) and path not in stated]:
            scenario.warnings.append(
                f"{label} keeps {words.few(kept, _FEW)}, which the file leaves out. Set a field to null to remove it."
            )
    scenario.snapshot = what_if.result()
    return None


def _updated(kind: AnyKind, old: Object, manifest: Manifest, is_whole: bool) -> Object:
    stored = msgspec.to_builtins(old)
    if is_whole:
        identity = {key: value for key, value in stored["metadata"].items() if key not in ("labels", "annotations")}
        stored = {"metadata": identity, "status": stored.get("status")}
    else:
        with suppress(ValueError, RecursionError):
            earlier = msgspec.json.decode(old.annotations.get(_LAST_APPLIED, ""), type=Manifest)
            stored = changes.merge(stored, _dropped({"spec": earlier.get("spec")}, manifest))
    updated: Object = decoding.convert(kind, changes.merge(stored, manifest))
    return updated


def _dropped(earlier: Manifest, now: Manifest) -> Manifest:
    """The merge patch that removes what the last `kubectl apply` set and this one does not."""
    patch: Manifest = dict.fromkeys(earlier.keys() - now.keys())
    for key in earlier.keys() & now.keys():
        if isinstance(earlier[key], dict) and isinstance(now[key], dict):
            patch[key] = _dropped(earlier[key], now[key])
    return patch


def _settings(item: Object) -> dict[str, str]:
    """Its own fields by path. Those of a queue include the defaults, which otherwise read as unset."""
    fields = {key: value for key, value in msgspec.to_builtins(item).items() if key not in ("metadata", "status")}
    found = dict(_leaves(fields | {"labels": item.labels}))
    if isinstance(item, QUEUE.struct):
        found = {"spec.weight": "1", "spec.priority": "0", "spec.reclaimable": "true", "spec.parent": "root"} | found
    return found


def _leaves(value: object, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}.{key}" if path else key)
    else:
        yield path, value if isinstance(value, str) else msgspec.json.encode(value).decode()


def configure(scenario: Scenario, text: str) -> None:
    """The file itself, for the scheduler that serves `volcano`."""
    scheduler = installation.schedulers(scenario.snapshot)[0]
    if not (place := _place(scheduler)):
        raise VcctlError("the scheduler reads no configuration file from a ConfigMap, so none can be simulated")
    namespace, name, key = place
    _config_map(scenario, ConfigMap(WrittenMeta(name, namespace), {key: text}))


def _place(scheduler: Scheduler) -> tuple[str, str, str] | None:
    """Namespace, ConfigMap and key."""
    if not (deployment := scheduler.deployment):
        return USUAL_SCHEDULER_CONF
    return (deployment.namespace, *deployment.scheduler_conf) if deployment.scheduler_conf else None


def _config_map(scenario: Scenario, new: ConfigMap) -> None:
    """Only the scheduler's actions and plugins are told. Its arguments can hold a password."""
    before = installation.schedulers(scenario.snapshot)
    places = [place for scheduler in before if (place := _place(scheduler))]
    namespace = new.namespace or next((space for space, name, _ in places if name == new.name), "")
    old = scenario.snapshot.get(CONFIG_MAP, new.name, namespace)
    is_schedulers = any((space, name) == (namespace, new.name) and key in new.data for space, name, key in places)
    if not is_schedulers and (not old or any(old.key == place[:2] for place in places)):
        if places and any(new.name == name or key in new.data for _, name, key in places):
            raise VcctlError(
                "the scheduler would not read configmap/{}: it reads the key {} of ConfigMap {}/{}".format(
                    new.name, places[0][2], *places[0][:2]
                )
            )
        scenario.warnings.append(f"configmap/{new.name} is left out, as no scheduler reads it.")
        return
    stored = replace(old, data=old.data | new.data) if old else ConfigMap(WrittenMeta(new.name, namespace), new.data)
    scenario.snapshot = scenario.snapshot.edited([(CONFIG_MAP, stored)])
    pairs = zip(before, installation.schedulers(scenario.snapshot), strict=True)
    edits = [edit for was, now in pairs for edit in (["invalid"] if now.invalid else _edits(was.config, now.config))]
    same = "no change" if old and old.data == stored.data else "changed"
    scenario.changes.append(f"configmap/{new.name}: {'; '.join(edits) or same}")


def _edits(was: Config, now: Config) -> Iterator[str]:
    if was.actions != now.actions:
        yield f"actions {','.join(was.actions)} -> {','.join(now.actions) or 'none'}"
    old, new = ({plugin.name: plugin for plugin in each.plugins} for each in (was, now))
    edited = {name for name in old.keys() & new.keys() if old[name].settings != new[name].settings}
    for verb, names in (("adds", new.keys() - old.keys()), ("drops", old.keys() - new.keys()), ("changes", edited)):
        if names:
            yield f"{verb} {words.few(sorted(names), _FEW)}"


def in_force(before: Snapshot, after: Snapshot, version: str) -> tuple[Snapshot, list[str]]:
    """Volcano goes on with its last valid configuration. Also warnings."""
    pairs = zip(installation.schedulers(before, version), installation.schedulers(after, version), strict=False)
    kept = [was.config_map for was, now in pairs if now.invalid and was.config_map and not was.invalid]
    warning = "Volcano would ignore the new configuration, so the effects are those of the present one."
    return after.edited([(CONFIG_MAP, each) for each in kept]) if kept else after, [warning] if kept else []

"""Changing settings in the scheduler's ConfigMap. The file is read and written by this process, and shown to nobody."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from vcctl.actions import writes
from vcctl.errors import NotFound, Refused
from vcctl.objects.kubernetes.core import CONFIG_MAP, ConfigMap
from vcctl.objects.snapshot import Snapshot
from vcctl.scheduler import config, settings
from vcctl.sources.client.api import ApiError
from vcctl.sources.cluster import lookup
from vcctl.sources.cluster.live import Cluster
from vcctl.sources.source import Source

_UNCHANGED = "Nothing was changed."


class Setting(Struct):
    name: str
    old: str
    """Empty if the file did not set it."""
    new: str


class Plan(Struct):
    config_map: ConfigMap
    key: str
    settings: list[Setting]
    text: str
    warnings: list[str]

    @property
    def is_empty(self) -> bool:
        return self.text == self.config_map.data[self.key]

    def applied(self, snapshot: Snapshot) -> Snapshot:
        changed = replace(self.config_map, data=self.config_map.data | {self.key: self.text})
        return snapshot.edited([(CONFIG_MAP, changed)])


def plan(source: Source, namespace: str, name: str, key: str, new: Mapping[str, str], was: Mapping[str, str]) -> Plan:
    """Refused if a setting is neither what it `was` nor what it is to be."""
    where = f"ConfigMap {namespace}/{name}"
    if (config_map := lookup.find(source, CONFIG_MAP, name, namespace)) is None:  # the others are never listed
        raise NotFound("configmap", name, where=f"namespace {namespace!r} of {source.origin}")
    if key not in config_map.data:
        raise NotFound("key", key, where=where, known=config_map.data)
    text, found = config_map.data[key], []
    try:
        for setting, value in new.items():
            old = settings.current(text, setting)
            if not (old == value or settings.is_same(old, was.get(setting, old))):
                raise Refused(
                    f"{setting} in {where} is now {_described(old)}, not {_described(was[setting])}",
                    hint=f"{_UNCHANGED} Diagnose again, for a fix that suits the file as it is now.",
                )
            found.append(Setting(setting, old, value))
            text = settings.edited(text, setting, value)
    except config.InvalidConfig as error:
        raise Refused(f"cannot edit {where}: {error}", hint=f"{_UNCHANGED} Edit it by hand.") from error
    return Plan(config_map, key, found, text, _warnings(text))


def _described(value: str) -> str:
    return repr(value) if value else "unset"


def _warnings(text: str) -> list[str]:
    try:
        config.parse(text)
    except config.InvalidConfig as error:
        return [f"Volcano will ignore the file, because {error}."]
    return []


def carry_out(cluster: Cluster, plan: Plan) -> None:
    read = {"uid": plan.config_map.uid, "resourceVersion": plan.config_map.metadata.resource_version}
    try:
        write = writes.Write("update", CONFIG_MAP, *plan.config_map.key)
        writes.patch(cluster, write, {"metadata": read, "data": {plan.key: plan.text}})
    except ApiError as error:
        if error.code == 409:
            raise Refused(
                "the ConfigMap has changed since it was read", hint=f"{_UNCHANGED} Run this again."
            ) from error
        raise

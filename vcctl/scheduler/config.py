"""The scheduler's configuration file: its actions, and its tiers of plugins. Mirrors pkg/scheduler/conf."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Struct

from vcctl.errors import nearest
from vcctl.objects import yamlstream
from vcctl.scheduler import arguments, releases
from vcctl.scheduler.releases import LATEST, Release

EVICTING = ("preempt", "reclaim", "gangpreempt", "gangreclaim")
_ACTIONS = ("enqueue", "allocate", "backfill", "shuffle", *EVICTING)
ONLY_SCORING = {"task-topology", "rescheduling", "resource-strategy-fit", "usage"}
"""Their scores or evictions are not modelled."""
SWITCHES = {
    *("enableJobOrder", "enableHierarchy", "enableJobReady", "enableJobPipelined", "enableTaskOrder"),
    *("enablePreemptable", "enableReclaimable", "enablePreemptive", "enableQueueOrder", "EnabledClusterOrder"),
    *("enablePredicate", "enableBestNode", "enableNodeOrder", "enableTargetJob", "enableReservedNodes"),
    *("enableJobEnqueued", "enabledVictim", "enableJobStarving", "enabledOverused", "enabledAllocatable"),
    *("enabledHyperNodeOrder", "enabledSubJobReady", "enabledSubJobPipelined", "enabledSubJobOrder"),
    "enabledHyperNodeGradient",
}


class Plugin(Struct):
    name: str
    settings: dict[str, Any] = {}
    arguments: dict[str, Any] = {}

    def on(self, switch: str) -> bool:
        return bool(self.settings.get(switch, switch != "enableHierarchy"))

    def number(self, argument: str, default: float) -> float:
        """Volcano falls back to the default for a value of the wrong type, a quoted number included."""
        value = self.arguments.get(argument)
        return value if isinstance(value, int | float) and not isinstance(value, bool) else default

    def flag(self, argument: str, default: bool) -> bool:
        value = self.arguments.get(argument)
        return value if isinstance(value, bool) else default


class Config(Struct, dict=True):
    actions: tuple[str, ...]
    tiers: list[list[Plugin]]
    action_arguments: dict[str, dict[str, Any]] = {}
    unknown_actions: tuple[str, ...] = ()

    @property
    def plugins(self) -> Iterator[Plugin]:
        return (plugin for tier in self.tiers for plugin in tier)

    @property
    def evicting(self) -> list[str]:
        """The eviction actions that it runs."""
        return [action for action in self.actions if action in EVICTING]

    def plugin(self, name: str, switch: str = "") -> Plugin | None:
        """The plugin, if it is configured and the hook behind `switch` is on."""
        for plugin in self._named.get(name, ()):
            if not switch or plugin.on(switch):
                return plugin
        return None

    @cached_property
    def _named(self) -> dict[str, list[Plugin]]:
        return {each.name: [plugin for plugin in self.plugins if plugin.name == each.name] for each in self.plugins}

    def voters(self, switch: str, *names: str) -> list[list[Plugin]]:
        """Tier by tier, those of the named plugins whose hook is on."""
        if (question := (switch, *names)) not in self._voters:
            self._voters[question] = [
                [p for p in tier if p.name in names and (not switch or p.on(switch))] for tier in self.tiers
            ]
        return self._voters[question]

    @cached_property
    def _voters(self) -> dict[tuple[str, ...], list[list[Plugin]]]:
        return {}

    def misspelt_switches(self) -> Iterator[tuple[str, str, str | None]]:
        """Plugin, key and likely meaning of each key that Volcano silently ignores."""
        for plugin in self.plugins:
            for key in plugin.settings.keys() - SWITCHES - {"name", "arguments"}:
                yield plugin.name, key, nearest(key, {*SWITCHES, "arguments"})


class InvalidConfig(ValueError):
    """Volcano would refuse this file and keep the configuration that it had."""


class _Tier(Struct):
    plugins: list[dict[str, Any]] | None = None


class _Action(Struct):
    name: str = ""
    arguments: dict[str, Any] | None = None


class _File(Struct):
    actions: str | None = None
    tiers: list[_Tier] | None = None
    configurations: list[_Action] | None = None


def known_actions(release: Release) -> tuple[str, ...]:
    return tuple(
        action for action in _ACTIONS if releases.has(release, "gang-eviction-actions") or not action.startswith("gang")
    )


def load(text: str) -> dict[str, Any]:
    """The file as plain data. Raises InvalidConfig."""
    try:
        return msgspec.convert(yamlstream.settings(text) or {}, dict[str, Any])
    except ValueError as error:
        raise InvalidConfig(f"it does not parse ({' '.join(str(error).split())})") from error


def parse(text: str, release: Release = LATEST, *, is_known: bool = True) -> Config:
    """Raises InvalidConfig. Unless the build `is_known`, it may have further actions, but none that is a mere slip."""
    try:
        file = msgspec.convert(load(text), _File)
        tiers = [[_plugin(entry, release) for entry in tier.plugins or ()] for tier in file.tiers or ()]
    except msgspec.ValidationError as error:
        raise InvalidConfig(f"it does not parse ({error})") from error
    actions = [action.strip() for action in (file.actions or "").split(",")]
    unknown = [action for action in actions if action not in known_actions(release)]
    may_exist = not is_known and all(a in _ACTIONS or (a and not nearest(a, _ACTIONS, likeness=0.85)) for a in unknown)
    if unknown and not (may_exist or releases.has(release, "skips-unknown-actions")):
        raise InvalidConfig(f"it names the unknown action {unknown[0]!r}")
    for tier in tiers:
        if any(p.name == "drf" and p.on("enableHierarchy") for p in tier) and any(p.name == "proportion" for p in tier):
            raise InvalidConfig("it has hierarchical drf beside proportion")
    stated = {a.name: arguments.unquoted(release, a.name, a.arguments or {}) for a in file.configurations or ()}
    return Config(tuple(action for action in actions if action not in unknown), tiers, stated, tuple(unknown))


def _plugin(entry: dict[str, Any], release: Release) -> Plugin:
    settings = {key: value for key, value in entry.items() if value is not None}
    msgspec.convert({key: value for key, value in settings.items() if key in SWITCHES}, dict[str, bool])
    name = msgspec.convert(settings.get("name", ""), str)
    stated = msgspec.convert(settings.get("arguments", {}), dict[str, Any])
    return Plugin(name, settings, arguments.unquoted(release, name, stated))


def built_in() -> Config:
    """What the scheduler runs when it starts with no usable file."""
    tiers = [["priority", "gang", "conformance"], ["overcommit", "drf", "predicates", "proportion", "nodeorder"]]
    return Config(("enqueue", "allocate", "backfill"), [[Plugin(name) for name in tier] for tier in tiers])


def shipped(release: Release = LATEST) -> Config:
    """What Volcano's installer puts in the ConfigMap."""
    config = built_in()
    config.tiers[1].append(Plugin("binpack"))
    for plugin in config.plugins:
        if plugin.name in ("gang", "drf"):
            plugin.settings["enablePreemptable"] = False
        if plugin.name == "proportion" and releases.has(release, "ships-capacity"):
            plugin.name = "capacity"
    return config

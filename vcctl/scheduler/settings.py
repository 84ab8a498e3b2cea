"""The settings of the scheduler's configuration file that vcctl can change, one at a time and in place.

The file can hold the login of a metrics server, so nothing here returns or quotes any part of it but a setting's value.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from vcctl.objects import yamledit, yamlstream
from vcctl.scheduler import config, releases
from vcctl.scheduler.config import InvalidConfig

ACTIONS, OVERCOMMIT_FACTOR, ERROR_CACHE = "actions", "overcommit-factor", "predicateErrorCacheEnable"
NAMES = (ACTIONS, OVERCOMMIT_FACTOR, ERROR_CACHE)
PROPORTION = re.compile(r"proportional\.([\w./-]{1,317}\.(?:cpu|memory))")
"""The settings for what each idle device keeps, such as `proportional.nvidia.com/gpu.cpu`."""
_NUMBER = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9})?")


def is_known(name: str) -> bool:
    return name in NAMES or PROPORTION.fullmatch(name) is not None


def value(name: str, written: str) -> object:
    """What a setting's value, as it is written on a command line, stands for. Raises ValueError."""
    if name == ACTIONS:
        actions, known = [word.strip() for word in written.split(",")], config.known_actions(releases.LATEST)
        if wrong := [action for action in actions if action not in known]:
            raise ValueError(f"Volcano has no action named {wrong[0]!r}; it has {', '.join(known)}")
        return ", ".join(actions)
    if name != ERROR_CACHE:
        least = int(name == OVERCOMMIT_FACTOR)
        if not _NUMBER.fullmatch(written) or float(written) < least:
            raise ValueError(f"{name} takes a number from {least} up, not {written!r}")
        return float(written)
    if written not in ("true", "false"):
        raise ValueError(f"{name} takes true or false, not {written!r}")
    return written == "true"


def current(text: str, name: str) -> str:
    """As it is written on a command line; empty if the file does not set it. Raises InvalidConfig."""
    found: Any = config.load(text)
    for step in next(_places(found, name), ()):
        try:
            found = found[step]
        except (LookupError, TypeError):
            return ""
    return written(found)


def written(stated: object) -> str:
    """One spelling for each value, so that two can be compared. A list or mapping is no value of any setting."""
    if isinstance(stated, bool):
        return str(stated).lower()
    if isinstance(stated, int | float):
        return repr(float(stated)).removesuffix(".0")
    if isinstance(stated, str):
        return ",".join(word.strip() for word in stated.split(","))
    return ""


def is_same(one: str, other: str) -> bool:
    """Of two values as they are written on a command line, such as 1.5 and 1.50."""
    return written(yamlstream.plain(one)) == written(yamlstream.plain(other))


def edited(text: str, name: str, new: str) -> str:
    """The file with that one setting changed. Raises InvalidConfig if that cannot be done without changing more."""
    wanted, stated = config.load(text), value(name, new)
    edits = [(path, stated) for path in _places(wanted, name)]
    if not edits and name == OVERCOMMIT_FACTOR:
        raise InvalidConfig("it does not use the overcommit plugin")
    if not edits and PROPORTION.fullmatch(name):
        raise InvalidConfig("it has no proportional reserve")
    with suppress(InvalidConfig, TypeError, AttributeError, LookupError):  # the last three: data of the wrong shape
        if not edits:
            end = len(wanted.get("configurations") or ())
            edits = [(["configurations", end], {"name": "allocate", "arguments": {name: stated}})]
        for path, each in edits:
            if _meaning(changed := _with_value(wanted, path, each)) != _meaning(wanted):
                text, wanted = yamledit.with_value(text, path, each), changed
            if _meaning(config.load(text)) != _meaning(wanted):
                break
        else:
            return text
    raise InvalidConfig(f"{name} is written in a way that cannot be edited alone, such as through a YAML anchor")


def _meaning(data: dict[str, Any]) -> dict[str, Any]:
    """Volcano ignores the white space around an action."""
    return data | {ACTIONS: written(data.get(ACTIONS))}


def _places(data: dict[str, Any], name: str) -> Iterator[yamledit.Path]:
    """Where the setting is, or belongs. An action or a plugin that is listed twice has it twice."""
    if name == ACTIONS:
        yield [ACTIONS]
    elif name != ERROR_CACHE:
        for i, tier in _entries(data.get("tiers")):
            for j, plugin in _entries(tier.get("plugins")):
                if inside := _argument(plugin, name):
                    yield "tiers", i, "plugins", j, "arguments", *inside
    else:
        actions = (i for i, action in _entries(data.get("configurations")) if action.get("name") == "allocate")
        yield from (("configurations", i, "arguments", name) for i in actions)


def _argument(plugin: dict[str, Any], name: str) -> tuple[str, ...]:
    """Where the setting belongs among this plugin's arguments, if it does."""
    if not (rate := PROPORTION.fullmatch(name)):
        return (name,) if plugin.get("name") == "overcommit" else ()
    stated = plugin["arguments"] if isinstance(plugin.get("arguments"), dict) else {}
    if plugin.get("name") == "resource-strategy-fit" and "proportional" in stated:
        return "proportional", "resourceProportion", rate[1]
    is_older = plugin.get("name") == "predicates" and "predicate.ProportionalEnable" in stated
    return (f"predicate.resources.{rate[1]}",) if is_older else ()


def _entries(listed: object) -> list[tuple[int, dict[str, Any]]]:
    return [(i, each) for i, each in enumerate(listed) if isinstance(each, dict)] if isinstance(listed, list) else []


def _with_value(data: Any, path: yamledit.Path, stated: object) -> Any:
    if not path:
        return stated
    step, *rest = path
    if isinstance(step, str):
        return (data or {}) | {step: _with_value((data or {}).get(step), rest, stated)}
    items = data or []
    return [*items[:step], _with_value(items[step] if step < len(items) else None, rest, stated), *items[step + 1 :]]

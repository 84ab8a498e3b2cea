"""The files in ConfigMaps, written anew with only what vcctl reads. A file that was invalid stays invalid.

Of a setting that is unknown or not modelled, the model asks only for its name, its type and whether it is empty.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from vcctl.analysis.privacy.redaction import BLANK
from vcctl.objects import yamlstream
from vcctl.objects.integrations import colocation, device_settings
from vcctl.scheduler import arguments, unknowns

INVALID = "{ # what stood here was not valid either\n"
JSON_FILES = {
    colocation.KOORDINATOR_KEY: colocation.KoordinatorSettings,
    colocation.VOLCANO_KEY: colocation.VolcanoSettings,
}
_READ_TEXTS = re.compile(
    r"((hypernode\.)?binpack|predicate)\.resources|deviceshare\.(SchedulePolicy|KnownGeometriesCMName(space)?)"
    r"|extender\.managedResources|fairshare\.(targetQueues|enableEnqueueGate)|sla-waiting-time|tdm\.revocable-zone\..*"
)
"""The arguments whose text the model reads. Of any other known argument, a number or a switch is kept."""
_DEVICE_FIELDS = {field.encode_name for field in msgspec.structs.fields(device_settings.Settings)} - {"doubt"}
_NOT_SYNTAX = re.compile(r"""[^\s\-:#,\[\]{}&*!|>'"%@`?]+""")


def kept(file: str, text: str) -> str:
    """Any file that is not known by its name is the scheduler's."""
    if not text.strip():
        return text
    try:
        if file in JSON_FILES:
            return msgspec.json.encode(msgspec.json.decode(text, type=JSON_FILES[file])).decode()
        parsed = yamlstream.settings(text)
    except yamlstream.Unreadable:
        return _only_syntax(text)
    except (ValueError, RecursionError):
        return INVALID
    return yamlstream.written(_devices(parsed) if file == device_settings.FILE else _scheduler(parsed))


def _only_syntax(text: str) -> str:
    """Without its words, a file mostly fails at the same line for the same reason."""
    try:
        yamlstream.settings(bare := _NOT_SYNTAX.sub("x", text))
    except yamlstream.Unreadable:
        return bare
    return INVALID


def _blank(value: Any) -> Any:
    """A value of the same type, which is empty if this one is."""
    blanks = {str: BLANK, int: 1, float: 1.0, list: [BLANK], dict: {BLANK: BLANK}}
    return blanks.get(type(value), value) if value else value


def _flat(value: Any) -> Any:
    return _blank(value) if isinstance(value, dict | list) else value


def _number(value: Any) -> Any:
    return value if isinstance(value, int | float) else _blank(value)


def _each(values: Any, keep: Callable[[Any], Any]) -> Any:
    return [keep(value) for value in values] if isinstance(values, list) else _blank(values)


def _only(section: Any, **fields: Callable[[Any], Any]) -> Any:
    if not isinstance(section, dict):
        return _blank(section)
    return {key: fields[key](value) for key, value in section.items() if key in fields}


def _scheduler(file: Any) -> Any:
    return _only(
        file,
        actions=_flat,
        tiers=lambda tiers: _each(tiers, lambda tier: _only(tier, plugins=lambda plugins: _each(plugins, _entry))),
        configurations=lambda actions: _each(actions, _entry),
    )


def _entry(entry: Any) -> Any:
    """A plugin or an action."""
    if not isinstance(entry, dict):
        return _blank(entry)
    left = {key: _flat(value) if key == "name" else _blank(value) for key, value in entry.items()}
    if isinstance(stated := entry.get("arguments"), dict):
        left["arguments"] = {key: _argument(str(entry.get("name")), key, value) for key, value in stated.items()}
    return left


def _argument(owner: str, key: str, value: Any) -> Any:
    if not unknowns.is_argument(owner, key):
        return _blank(value)
    if _READ_TEXTS.fullmatch(key):
        return _each(value, _flat) if isinstance(value, list) else _flat(value)
    if key == "proportional" and isinstance(value, dict):
        read = {"enable": _number, "resources": _flat, "resourceproportion": _rates}
        return {field: read[field.lower()](each) for field, each in value.items() if field.lower() in read}
    return value if isinstance(value, str) and arguments.boolean(value) is not None else _number(value)


def _rates(rates: Any) -> Any:
    return {key: _number(rate) for key, rate in rates.items()} if isinstance(rates, dict) else _blank(rates)


def _devices(file: Any) -> Any:
    """A list that cannot be read stays, as a blank that cannot be read either."""
    left = _only(
        file, nvidia=lambda section: _only(section, **dict.fromkeys(_DEVICE_FIELDS, _flat)), vnpus=lambda _: BLANK
    )
    if isinstance(file, dict) and isinstance(file.get("nvidia"), dict):
        left["nvidia"] |= device_settings.hardware({"nvidia": file["nvidia"]})[0]
    if isinstance(file, dict) and "vnpus" in file:
        with suppress(ValueError):
            left["vnpus"] = device_settings.hardware({"vnpus": file["vnpus"]})[1].get("vnpus", [])
    return left

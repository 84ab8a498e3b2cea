"""Replacing the names in the YAML settings of Volcano's scheduler and of the GPU sharing stacks."""

import re
from collections.abc import Callable
from typing import Any

from vcctl import errors
from vcctl.analysis.privacy import words
from vcctl.objects import yamlstream
from vcctl.objects.integrations import device_settings
from vcctl.scheduler import arguments, config, unknowns

_ABOUT_A_NAME = re.compile(r"(.*?\.(?:resources|revocable-zone|resourceKey|resourceWeight|resourceProportion)\.)(.+)")
_WITH_NAMES = ("binpack.", "hypernode.binpack.", "predicate.", "tdm.", "fairshare.", "sra.", "proportional.")
_SETTINGS = {name.lower() for names in (config.SWITCHES, *arguments.OF_ALL.values()) for name in names}


class Settings:
    def __init__(self, rename: Callable[[str], str]) -> None:
        self._rename = rename

    def renamed(self, file: str, text: str) -> str:
        """Raises ValueError, or what looking into data of the wrong shape raises."""
        parsed = yamlstream.settings(text)
        if file == device_settings.FILE:
            flat = {k: self._value(v) for k, v in parsed.get("nvidia", {}).items() if not isinstance(v, dict | list)}
            geometries, chips = device_settings.hardware(parsed)
            for chip in chips.get("vnpus", ()):
                chip |= {key: self._rename(chip[key]) for key in ("resourceName", "resourceMemoryName")}
            return yamlstream.written({"nvidia": flat | geometries} | chips)
        return yamlstream.written(self._section(parsed))

    def _section(self, section: Any) -> Any:
        if isinstance(section, list):
            return [self._section(each) for each in section]
        if not isinstance(section, dict):
            return self._value(section)
        renamed = {}
        for key, value in section.items():
            if key == "arguments" and isinstance(value, dict):
                argument = self._argument if _is_volcanos(str(section.get("name"))) else self._rename
                renamed[key] = {argument(name): self._value(each) for name, each in value.items()}
            else:
                renamed[key if _is_setting(key) else self._word(key)] = self._section(value)
        return renamed

    def _argument(self, name: str) -> str:
        if found := _ABOUT_A_NAME.fullmatch(name):
            start = found[1] if found[1].startswith(_WITH_NAMES) else self._rename(found[1])
            return start + self._rename(found[2])
        stem = name.removesuffix("Verb")  # by which an extender is asked at all
        return name if _is_setting(name) else self._word(stem) + name[len(stem) :]

    def _value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._value(key): self._value(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self._value(each) for each in value]
        return re.sub(r"[^\s,]+", lambda found: self._word(found[0]), value) if isinstance(value, str) else value

    def _word(self, word: str) -> str:
        return word if words.MEASURE.fullmatch(word) or _is_volcanos(word) else self._rename(word)


def _is_setting(key: str) -> bool:
    """Whether it is a switch or an argument of Volcano's, or a slip for one."""
    near = errors.nearest(key.lower(), _SETTINGS, likeness=0.9)
    is_newer = key.count(".") == 1 and unknowns.is_argument(key.partition(".")[0], key)
    return is_newer or (near is not None and abs(len(near) - len(key)) < 2)


def _is_volcanos(word: str) -> bool:
    """Or a slip for one of its words: a misspelt action or plugin is itself the finding."""
    if word in words.SETTINGS:
        return True
    near = errors.nearest(word, words.SETTINGS)
    return bool(near and len(near) > 5 and abs(len(near) - len(word)) < 2 and near[:3] == word[:3])

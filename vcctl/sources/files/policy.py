"""Reading a recovery policy. It drives unattended evictions, so nothing in it is guessed at or skipped."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from vcctl.objects import clock
from vcctl.objects.kubernetes import selectors
from vcctl.objects.kubernetes.selectors import LabelSelector
from vcctl.objects.stored.policy import ACTIONS, NEVER, Policy, Rule, Terms, choice
from vcctl.sources.client import webhook
from vcctl.sources.files import documents
from vcctl.sources.files.documents import BadFile

VERSION = 1
MOST_BYTES = 1 << 20
MOST_ATTEMPTS = 100
"""Each attempt is recorded in an annotation, and those are limited in size."""

Readers = Mapping[str, Callable[[Any], Any]]


class _Mistake(Exception):
    def __init__(self, why: str) -> None:
        self.why, self.path = why, list[str | int]()


def read(path: str, causes: Collection[str]) -> Policy:
    """`causes` are the codes that a rule may name."""
    data = documents.contents(path, MOST_BYTES)
    if pasted := re.search(rb"(?m)^[^#\n]*\xc2\xa0", data):  # YAML would take it for part of a word
        line = data.count(b"\n", 0, pasted.start()) + 1
        raise BadFile(path, "it has a no-break space, as text copied from a web page may", line=line)
    found = documents.parse(data, path)
    if len(found) != 1:
        why, place = ("a policy is one document", found[1].line) if found else ("it is empty", None)
        raise BadFile(path, why, line=place)
    try:
        return _policy(found[0].manifest(), causes)
    except _Mistake as mistake:
        raise BadFile(path, mistake.why, line=_line(data, mistake.path) or found[0].line) from None


def _policy(given: dict[str, Any], causes: Collection[str]) -> Policy:
    if "version" not in given:
        raise _Mistake(f"a policy needs the line 'version: {VERSION}'")
    with _at("version"):
        if str(given["version"]) != str(VERSION):
            raise ValueError(f"this vcctl reads version {VERSION}, not {given['version']!r}")
    overall: Readers = {
        "maxActionsPerHour": partial(_whole, most=100_000),
        "maxReservations": partial(_whole, most=100),
        "webhook": lambda value: webhook.checked(value if isinstance(value, str) else ""),
        "rules": partial(_rules, causes=causes),
    }
    fields = _fields(given, {"version": str, **_TERMS, **overall})
    own = {name: fields.pop(name) for name in map(_snake, overall) if name in fields}
    del fields["version"]
    return Policy(defaults=Terms(**fields), **own)


def _rules(value: object, causes: Collection[str]) -> list[Rule]:
    if not isinstance(value, list):
        raise ValueError("it must be a list, in which each rule begins with '- '")
    criteria: Readers = {
        "namespaces": _patterns,
        "queues": _patterns,
        "priorityClasses": _patterns,
        "labels": _labels,
        "causes": lambda words: _some(_words(words, lambda word: choice(word, causes, "cause"))),
    }
    rules = []
    for position, each in enumerate(value):
        with _at(position):
            settings = _fields(each, {"match": lambda match: _some(_fields(match, criteria)), **_TERMS})
            if "match" not in settings:
                raise ValueError("a rule needs 'match'; settings for all jobs go at the top of the file")
            rules.append(Rule(**settings.pop("match"), settings=settings))
    return rules


def _fields(given: object, readers: Readers) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise ValueError(f"expected keys such as '{next(iter(readers))}:' here")
    fields = {}
    for key, value in given.items():
        with _at(key, named=False):
            choice(key, readers, "key")
        with _at(key):
            if value is None:
                raise ValueError("it has no value")
            fields[_snake(key)] = readers[key](value)
    return fields


@contextmanager
def _at(step: str | int, *, named: bool = True) -> Iterator[None]:
    try:
        try:
            yield
        except ValueError as error:
            raise _Mistake(f"{step}: {error}" if named and isinstance(step, str) else str(error)) from None
    except _Mistake as mistake:
        mistake.path.insert(0, step)
        raise


def _snake(key: str) -> str:
    return re.sub("[A-Z]", lambda letter: f"_{letter[0].lower()}", key)


def _duration(value: object) -> float:
    text = str(value)
    if text.replace(".", "", 1).isdecimal() and float(text):
        raise ValueError(f"{text} needs a unit, as in {text}m")
    return clock.duration(text)


def _whole(value: object, most: int) -> int:
    if type(value) is not int or not 0 <= value <= most:
        raise ValueError(f"{value!r} is not a whole number from 0 to {most}{_unquote(value)}")
    return value


def _amount(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e12:
        raise ValueError(f"{value!r} is not a number, 0 or more{_unquote(value)}")
    return float(value)


def _unquote(value: object) -> str:
    return "; remove the quotes" if isinstance(value, str) and re.fullmatch(r"[0-9.]+|true|false", value) else ""


def _switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{value!r} is neither true nor false{_unquote(value)}")
    return value


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"YAML reads a value here as {value!r}, not as text; put it in quotes")
    return value


def _words(value: object, check: Callable[[str], str]) -> list[str]:
    """A list, or one text with commas."""
    words: list[str] = []
    for position, each in enumerate(value if isinstance(value, list) else [value]):
        with _at(position):
            words += (check(word.strip()) for word in _text(each).split(","))
    return words


def _some(values: Any) -> Any:
    if not values:
        raise ValueError("it is empty, which could mean everything or nothing")
    return values


def _patterns(value: object) -> list[str]:
    def check(word: str) -> str:
        if not re.fullmatch(r"[a-z0-9.*-]{1,253}", word):
            raise ValueError(f"{word!r} is not a name, or a pattern such as team-*")
        return word

    return list(_some(_words(value, check)))


def _labels(value: object) -> LabelSelector:
    if isinstance(value, dict):
        if "matchLabels" in value or "matchExpressions" in value:
            raise ValueError("give the labels themselves, or a selector such as 'tier in (a,b)'")
        return LabelSelector({key: _text(each) for key, each in _some(value).items()})
    return selectors.parse(_some(_text(value).strip()))


_TERMS: Readers = {
    "after": _duration,
    "allow": lambda value: frozenset(_words(value, lambda word: choice(word, ACTIONS, "action"))),
    "coolDown": _duration,
    "maxAttempts": partial(_whole, most=MOST_ATTEMPTS),
    "maxGpuHours": _amount,
    "maxMovedJobs": partial(_whole, most=100_000),
    "maxIdleGpus": partial(_whole, most=100_000),
    "maxReserveTime": _duration,
    "reserveAnyQueue": _switch,
    "giveUpAfter": lambda value: NEVER if value == "never" else _duration(value),
    "spare": _switch,
}


def _line(data: bytes, path: list[str | int]) -> int | None:
    """Of the key or item at `path`, or of the nearest that leads to it."""
    import yaml

    try:
        # Tabs may indent JSON, which is otherwise YAML.
        roots = yaml.compose_all(data.replace(b"\t", b" "), yaml.CSafeLoader)
        node, line = next(root for root in roots if not isinstance(root, yaml.ScalarNode)), None
    except (yaml.YAMLError, StopIteration):
        return None
    for step in path:
        if isinstance(node, yaml.MappingNode):
            found = next(((key, value) for key, value in node.value if key.value == step), None)
        else:
            listed = isinstance(node, yaml.SequenceNode) and isinstance(step, int)
            found = (node.value[step],) * 2 if listed else None
        if not found:
            break
        line, node = found[0].start_mark.line + 1, found[1]
    return line

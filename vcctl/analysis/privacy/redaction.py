"""Blanking the parts of free text that may be secret, and leaving the rest as it was."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import yaml

from vcctl.objects import yamlstream

BLANK = "REDACTED"

_SECRET = r"(?:password|passwd|secret|token|credential|api[-_.]?key|access[-_.]?key|username|authorization)"
_IS_SECRET = re.compile(_SECRET, re.IGNORECASE)
_QUOTING = re.compile(
    r"((?:Invalid|Unsupported|Duplicate) value|denied (?:the )?request|BadValue|&(?:core)?v1\.\w+\{|core\.\w+\{).+",
    re.DOTALL,
)
"""What follows these is a user's own field, or whatever a webhook chose to say."""
_ASSIGNED = re.compile(rf"({_SECRET}[\w.-]{{0,40}}[\"']?\s*[:=][ \t]*)\S.*", re.IGNORECASE)
_LOGIN = re.compile(r"(://)(?:[^\s/]{1,2000}|[^\s/:]{1,200}:(?![0-9]+/)\S{1,2000})@")
_QUERY = re.compile(r"(://[^\s?\"']{1,2000}\?)[^\s\"']+")
_OPENING = (
    *(yaml.BlockMappingStartToken, yaml.BlockSequenceStartToken),
    *(yaml.FlowMappingStartToken, yaml.FlowSequenceStartToken),
)
_CLOSING = yaml.BlockEndToken, yaml.FlowMappingEndToken, yaml.FlowSequenceEndToken


def message(text: str) -> str:
    """Of an event or a condition."""
    kept = text and _plain(_QUOTING.sub(rf"\1: {BLANK}", text))
    # Volcano's controller prints the server's refusal as a Go value, from which the diagnosis takes the quoted message.
    return kept + '"' if kept.endswith(BLANK) and 'Message:"' in kept else kept


def mentions_secret(text: str) -> bool:
    return bool(_IS_SECRET.search(text)) or _urls(text) != text


def settings(text: str) -> str:
    """A YAML file, which keeps its layout. Volcano's can hold the login of a metrics server."""
    if not _IS_SECRET.search(text):
        return _urls(text)
    pieces, position = list[str](), 0
    for start, end, is_secret in _scalars(text):
        if start >= position:
            written = text[start:end]
            pieces += (
                _plain(text[position:start]),
                f'"{BLANK}"' + "\n" * written.endswith("\n") if is_secret else _urls(written),
            )
            position = end
    return "".join(pieces) + _plain(text[position:])


def _scalars(text: str) -> Iterator[tuple[int, int, bool]]:
    """Where each scalar lies, and whether it is a secret key's value, a part of that, or what it is an alias of."""
    marked = list(_within_secrets(_tokens(text)))
    aliased = {token.value for token, within in marked if within and isinstance(token, yaml.AliasToken)}
    is_key = is_aliased = False
    for place, (token, within) in enumerate(marked):
        if isinstance(token, yaml.ScalarToken) and token.start_mark and token.end_mark:
            is_secret = is_aliased or (within and not is_key)
            is_before_list = any(isinstance(each, _OPENING) for each, _ in marked[place + 2 : place + 3])
            # A secret key is left to the search by line unless its value turns out to be readable.
            if is_secret or is_before_list or not _IS_SECRET.search(token.value):
                yield token.start_mark.index, token.end_mark.index, is_secret
        if isinstance(token, yaml.AnchorToken):
            is_aliased = token.value in aliased
        elif not isinstance(token, yaml.TagToken):
            is_key, is_aliased = isinstance(token, yaml.KeyToken), False


def _tokens(text: str) -> Iterator[tuple[Any, int]]:
    """With the depth of each. It stops where the text stops being YAML, or is nested too deeply to be settings."""
    depth = 0
    with suppress(yaml.YAMLError):
        for token in yaml.scan(text, yaml.SafeLoader):
            depth += isinstance(token, _OPENING) - isinstance(token, _CLOSING)
            if depth > yamlstream.MOST_SETTINGS_DEPTH:
                return
            yield token, depth


def _within_secrets(tokens: Iterable[tuple[Any, int]]) -> Iterator[tuple[Any, bool]]:
    """With whether each lies in the value of a secret key, which ends at the next key that is no deeper."""
    key, level = "", None
    for token, depth in tokens:
        if level is not None and (depth < level or (depth == level and isinstance(token, yaml.KeyToken))):
            level = None
        if isinstance(token, yaml.ScalarToken):
            key = token.value
        elif level is None and isinstance(token, yaml.ValueToken) and _IS_SECRET.search(key):
            level = depth
        yield token, level is not None


def _plain(text: str) -> str:
    return _ASSIGNED.sub(rf"\1{BLANK}", _urls(text))


def _urls(text: str) -> str:
    return _QUERY.sub(rf"\1{BLANK}", _LOGIN.sub(rf"\1{BLANK}@", text)) if "://" in text else text

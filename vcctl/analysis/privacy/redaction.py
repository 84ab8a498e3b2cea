"""Blanking the parts of free text that may be secret, and leaving the rest as it was."""

import re
from collections.abc import Iterator

BLANK = "REDACTED"

_SECRET = r"(?:password|passwd|secret|token|credential|api[-_.]?key|access[-_.]?key|username|authorization)"
_QUOTING = re.compile(
    r"((?:Invalid|Unsupported|Duplicate) value|denied (?:the )?request|BadValue|&(?:core)?v1\.\w+\{|core\.\w+\{).+",
    re.DOTALL,
)
"""What follows these is a user's own field, or whatever a webhook chose to say."""
_ASSIGNED = re.compile(rf"({_SECRET}[\w.-]{{0,40}}[\"']?\s*[:=][ \t]*)\S.*", re.IGNORECASE)
_LOGIN = re.compile(r"(://)[^\s/]{1,2000}@")
_QUERY = re.compile(r"(://[^\s?\"']{1,2000}\?)[^\s\"']+")


def message(text: str) -> str:
    """Of an event or a condition."""
    kept = text and _plain(_QUOTING.sub(rf"\1: {BLANK}", text))
    # Volcano's controller prints the server's refusal as a Go value, from which the diagnosis takes the quoted message.
    return kept + '"' if kept.endswith(BLANK) and 'Message:"' in kept else kept


def settings(text: str) -> str:
    """A YAML file, which keeps its layout. Volcano's can hold the login of a metrics server."""
    if not re.search(_SECRET, text, re.IGNORECASE):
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
    """Where each scalar lies, and whether it is the value of a secret key. It stops where the text stops being YAML."""
    import yaml

    key, is_value = "", False
    try:
        for token in yaml.scan(text, yaml.SafeLoader):
            if isinstance(token, yaml.ScalarToken) and token.start_mark and token.end_mark:
                is_secret = is_value and bool(re.search(_SECRET, key, re.IGNORECASE))
                # A secret key is left to the search by line unless its value turns out to be readable.
                if is_secret or not re.search(_SECRET, token.value, re.IGNORECASE):
                    yield token.start_mark.index, token.end_mark.index, is_secret
                key = token.value
            if not isinstance(token, yaml.AnchorToken | yaml.TagToken):
                is_value = isinstance(token, yaml.ValueToken)
    except yaml.YAMLError:
        return


def _plain(text: str) -> str:
    return _ASSIGNED.sub(rf"\1{BLANK}", _urls(text))


def _urls(text: str) -> str:
    return _QUERY.sub(rf"\1{BLANK}", _LOGIN.sub(rf"\1{BLANK}@", text)) if "://" in text else text

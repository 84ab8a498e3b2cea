"""Blanking the parts of free text that may be secret, and leaving the rest as it was."""

import re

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
_QUERY = re.compile(r"(://[^\s?\"']{1,2000}\?)[^\s\"'\\]+")


def message(text: str) -> str:
    """Of an event or a condition."""
    kept = text and _plain(_QUOTING.sub(rf"\1: {BLANK}", text))
    # Volcano's controller prints the server's refusal as a Go value, from which the diagnosis takes the quoted message.
    return kept + '"' if kept.endswith(BLANK) and 'Message:"' in kept else kept


def mentions_secret(text: str) -> bool:
    return bool(_IS_SECRET.search(text)) or _urls(text) != text


def _plain(text: str) -> str:
    return _ASSIGNED.sub(rf"\1{BLANK}", _urls(text))


def _urls(text: str) -> str:
    return _QUERY.sub(rf"\1{BLANK}", _LOGIN.sub(rf"\1{BLANK}@", text)) if "://" in text else text

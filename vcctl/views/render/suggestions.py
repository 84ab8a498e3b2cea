"""Commands that vcctl suggests. Pasted as they are, they must reach the cluster that was asked about."""

import re

IN_PROSE = re.compile(r"`[^`]+`|'vcctl [^']+'|(?:^ +|(?<=: ))(?:vcctl|kubectl) .*?(?=[,.] |$)")
_VCCTL = r"vcctl (?=(?:status|queue|podgroup|pod|job|gpu|diagnose|evict|preempt|release|recover|scheduler|metrics)\b)"
_PROSE_START = re.compile(rf"(?:^ *|: |[`'(]|see ){_VCCTL}")
_QUOTED_OR_START = re.compile(rf"""'[^']*'|"[^"]*"|((?:^|\| )(?:{_VCCTL}|kubectl ))""")


def aimed(command: str, options: str) -> str:
    """A shell line with `options` given to each vcctl and kubectl in it."""
    return _QUOTED_OR_START.sub(lambda found: f"{found[1]}{options} " if found[1] else found[0], command)


def aimed_in_prose(words: str, options: str) -> str:
    return _PROSE_START.sub(lambda found: f"{found[0]}{options} ", words)


def aim_in_document(data: object, options: str) -> None:
    """Change each list of `commands`. It looks only where they occur, as a document may be very long."""
    for each in data if isinstance(data, list) else [data]:
        if isinstance(each, dict):
            if "commands" in each:
                each["commands"] = [aimed(command, options) for command in each["commands"]]
            for key in each.keys() & {"items", "diagnosis", "fixes"}:
                aim_in_document(each[key], options)

"""A shell turns `--from dump/*` into several words. This tells those from the command's own arguments."""

import os
import re
from collections.abc import Sequence

SEPARATOR = "\0"
"""Between the paths that one `--from` stands for. No argument can contain it."""

_DATA = re.compile(r"\.(json|ya?ml|txt|log|md|tar|tgz|zip|gz|bz2|xz)$", re.IGNORECASE)


def gathered(groups: Sequence[list[str]], arguments: Sequence[str]) -> list[list[str]]:
    """`groups` are options with their values, and single words. `arguments` are the metavars of the command's own."""
    result: list[list[str]] = []
    left = list(groups)
    while left:
        result.append(group := left.pop(0))
        if group[0] != "--from" or len(group) < 2 or group[1] == "-":
            continue
        paths = group[1:]
        while left and _is_word(left[0]) and os.path.lexists(left[0][0]):
            paths += left.pop(0)
        needs_output = "FILE" in arguments and not any(map(_is_word, (*result, *left)))
        while arguments and len(paths) > 1 and (needs_output or not _is_path(paths[-1], paths[0])):
            if needs_output and len(paths) > 2 and os.path.dirname(paths[-1]) == os.path.dirname(paths[-2]):
                break  # more likely the glob's last match, which must not be overwritten
            left.insert(0, [paths.pop()])
            needs_output = False
        result[-1] = [group[0], SEPARATOR.join(paths)]
    return result


def _is_word(group: list[str]) -> bool:
    return group[0] == "-" or not group[0].startswith("-")


def _is_path(word: str, first: str) -> bool:
    """A job may well be named like a folder beside the dump, so to exist is not enough."""
    top, slash, _ = first.partition("/")
    return bool(slash and word.startswith(top + slash)) or word.endswith("/") or bool(_DATA.search(word))

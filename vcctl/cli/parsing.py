"""The command-line forms that Go programs accept and typer's parser does not, since scripts were written for those.

`-q=x`, `--all-namespaces=false`, `--all_namespaces`, and a command's options before its name.
"""

import os
from collections.abc import Mapping, Sequence

import typer
from typer.core import TyperOption

from vcctl.cli import globs, tree

AFTER_DASHES = "[-- "
"""An argument whose metavar starts with this takes the words after `--`, and no others."""

_TRUTH = dict.fromkeys(("1", "t", "true"), True) | dict.fromkeys(("0", "f", "false"), False)
_KUBECTL = {("--dry-run", "client"): True, ("--dry-run", "none"): False}
# Until the command is known, any other option is taken to have a value.
_SWITCHES = ("-h", "--help", "--version", "--demo", "-A", "--all-namespaces", "--dry-run", "-y", "--yes")


def find_command(args: Sequence[str]) -> tuple[str, list[str]]:
    """The longest path in the tree that the words name, and all the other words."""
    path, words, position = "", list(args), 0
    while position < len(words) and words[position] != "--" and (children := tree.children(path)):
        word = words[position]
        if word.startswith("-"):
            alone = word.replace("_", "-") in _SWITCHES or "=" in word or (len(word) > 2 and word[1] != "-")
            position += 1 if alone else 2
        elif word in children:
            path = f"{path} {words.pop(position)}".strip()
        elif "--from" in words[:position] and os.path.lexists(word):
            position += 1  # a further match of its glob
        else:
            break
    return path, words


def for_typer(args: Sequence[str], ctx: typer.Context) -> tuple[list[str], list[str]]:
    """The words in the forms that typer reads, and those that are left from `--` on."""
    params = (param for param in ctx.command.get_params(ctx) if isinstance(param, TyperOption))
    options = {flag: option for option in params for flag in (*option.opts, *option.secondary_opts)}
    groups: list[list[str]] = []
    left = list(args)
    while left and left[0] != "--" and (ctx.allow_interspersed_args or left[0].startswith("-")):
        flag, equals, value = _take_flag(left, options)
        option = options.get(flag)
        if not option:
            groups.append([flag + equals + value])
        elif not option.is_flag:
            groups.append([flag, value] if equals else [flag, left.pop(0)] if left else [flag])
        elif not equals or _is_true(flag, value):
            groups.append([flag])
        else:
            groups = [group for group in groups if options.get(group[0]) is not option]
            opposite = option.secondary_opts if flag in option.opts else option.opts
            groups += [opposite[:1]] if opposite else []
    arguments = [param.metavar or "" for param in ctx.command.params if not isinstance(param, TyperOption)]
    return [word for group in globs.gathered(groups, arguments) for word in group], left


def _take_flag(words: list[str], options: Mapping[str, TyperOption]) -> tuple[str, str, str]:
    """Remove the first word, and split it at its `=`. Of joined short options, as in `-Aqx`, only the first goes."""
    word = words.pop(0)
    flag, equals, value = word.partition("=")
    if flag.startswith("--") and flag.replace("_", "-") in options:
        return flag.replace("_", "-"), equals, value
    if len(flag) > 2 and (first := options.get(word[:2])) and first.is_flag and word[2] != "-":
        words.insert(0, f"-{word[2:]}")
        return word[:2], "", ""
    return flag, equals, value


def _is_true(flag: str, value: str) -> bool:
    truth = _KUBECTL.get((flag, value), _TRUTH.get(value.lower()))
    if truth is None:
        raise typer.TyperException(f"Option {flag!r} takes true or false, not {value!r}.")
    return truth

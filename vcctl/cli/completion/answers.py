"""Answers the shell's question of what the word under the cursor could become.

`vcctl __complete WORD... PARTIAL` speaks cobra's protocol, which kubectl asks of plugins: a line for each candidate,
with any description after a tab, then `:DIRECTIVE`. `vcctl __complete-line LINE [TAIL]` is for our own scripts. It
splits the line itself and answers with whole words, or with what replaces TAIL where bash cuts a word at `=` or `:`.
"""

import contextlib
import faulthandler
import os
import re
import shlex
import sys
from collections.abc import Sequence
from typing import Any

from typer.core import TyperArgument, TyperOption

from vcctl.cli import app, parsing
from vcctl.cli.env import Env

SECONDS = 3.0
FILES, NO_SPACE, NO_FILES = 0, 2, 4
Candidates = list[tuple[str, str]]
_CURSOR = "\0"
# A candidate lands on a command line, so it may hold nothing that any shell would act on.
_INERT = re.compile(r"-{0,2}\w[-\w.:/@+=]*")
_FILE = re.compile(r"\b(FILE|PATH|DIR)\b")


def answer(program: str, args: Sequence[str]) -> int:
    with open(os.devnull, "r+") as nowhere, contextlib.suppress(Exception):
        os.dup2(nowhere.fileno(), 0)
        os.dup2(nowhere.fileno(), 2)
        # Unlike a Python timer, this one ends the process even while a decoder holds the interpreter.
        faulthandler.dump_traceback_later(SECONDS, exit=True, file=sys.stderr)
        whole_line = args[0] == "__complete-line"
        *words, partial = _split(args[1]) if whole_line else args[1:] or [""]
        flag = found[0] if (found := re.match(r"-[^=]+=", partial)) else ""
        candidates = _candidates(program, words, flag, partial.removeprefix(flag))
        if candidates is None:
            print(f":{FILES}")
            return 0
        candidates = [each for each in candidates if _INERT.fullmatch(each[0])]
        cut = max(len(partial) - len(args[2]), 0) if whole_line and len(args) > 2 else 0
        for value, about in candidates:
            print(f"{(flag + value)[cut:] if whole_line else value}\t{about}".rstrip("\t"))
        goes_on = candidates and all(value.endswith(("/", "=")) for value, _ in candidates)
        print(f":{NO_FILES | (NO_SPACE if goes_on else 0)}")
    return 0


def _split(line: str) -> list[str]:
    """The words after the program's name, the last being the one under the cursor. Nothing in them is run."""
    for closing in ("", "'", '"'):  # the cursor may be inside quotes
        with contextlib.suppress(ValueError):
            *words, partial = shlex.split(line + _CURSOR + closing)
            break
    while words and re.match(r"\w+=", words.pop(0)):
        pass
    return [*(os.path.expanduser(os.path.expandvars(word)) for word in words), partial.removesuffix(_CURSOR)]


def _candidates(program: str, words: list[str], flag: str, partial: str) -> Candidates | None:
    """None means file names."""
    asks_help = words[:1] == ["help"]
    command, title, words = app.find(program, words[asks_help:])
    env = Env()
    env.patient = False
    ctx = command.make_context(title, list(words), obj=env, resilient_parsing=True)
    if "--" in words and command.after_dashes:
        return None
    taker = _taker(command, ctx, [*words, flag + _CURSOR])
    if not isinstance(taker, TyperOption):
        if flag:
            return []
        if partial.startswith("-") and "--" not in words:
            return [(item.value, item.help or "") for item in command.shell_complete(ctx, partial)]
        if command.children and not ctx.args:
            return [(name, summary) for name, summary in command.children.items() if name.startswith(partial)]
    if taker is None or asks_help:
        return []
    if _FILE.search(taker.metavar or str(taker.name).upper()):
        return None
    given = ctx.params.get(str(taker.name)) if taker.nargs == -1 else None
    return [(item.value, "") for item in taker.shell_complete(ctx, partial) if item.value not in (given or ())]


def _taker(command: app.Command, ctx: Any, words: list[str]) -> TyperOption | TyperArgument | None:
    """The option or argument that the parser hands the last word to."""
    before, after = parsing.for_typer(words, ctx)
    values, _, order = command.make_parser(ctx).parse_args(before + after)
    for param in order:
        value = values.get(str(param.name))
        if _CURSOR in (value if isinstance(value, list | tuple) else [value]):
            return param if isinstance(param, TyperOption | TyperArgument) else None
    return None

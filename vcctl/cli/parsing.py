"""The command-line forms that Go programs accept and typer's parser does not, since scripts were written for those.

`-q=x`, `--all-namespaces=false`, `--all_namespaces`, and a command's options before its name.
"""

from collections.abc import Sequence

from typer._click.exceptions import BadOptionUsage
from typer._click.parser import _OptionParser, _ParsingState

from vcctl.cli import tree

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
        else:
            break
    return path, words


class Parser(_OptionParser):
    def _process_opts(self, arg: str, state: _ParsingState) -> None:
        flag, equals, value = arg.partition("=")
        flag = flag.replace("_", "-") if flag.startswith("--") else flag
        option = self._long_opt.get(flag) or self._short_opt.get(flag)
        if not (option and equals):
            super()._process_opts(flag + equals + value, state)
        elif option.takes_value:
            option.process(value, state)
        else:
            truth = _KUBECTL.get((flag, value), _TRUTH.get(value.lower()))
            if truth is None:
                raise BadOptionUsage(flag, f"Option {flag!r} takes true or false, not {value!r}.")
            option.process(None, state)
            if not truth:
                state.opts[str(option.dest)] = not option.const

    def _process_args_for_args(self, state: _ParsingState) -> None:
        if self._args and (self._args[-1].obj.metavar or "").startswith(AFTER_DASHES):
            self._args.pop().process(tuple(state.rargs), state)
            state.rargs = []
        super()._process_args_for_args(state)

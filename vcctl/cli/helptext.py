"""The words beside each option in help and in the manual, and where help may not break a line."""

import re

import typer
from typer.core import TyperArgument, TyperOption

_GLUE = {"-": "\N{NON-BREAKING HYPHEN}", " ": "\N{NO-BREAK SPACE}"}
_WHOLE = re.compile(r"`[^`]+`|Default: \S{1,20}(?!\S)|At least \d|-")


def row(param: object, ctx: typer.Context) -> tuple[str, str] | None:
    """How it is typed and what it means; None if it is hidden or there is nothing to say."""
    assert isinstance(param, TyperOption | TyperArgument)
    record = param.get_help_record(ctx)
    if not (record and param.help):
        return None
    meaning, _, remark = param.help.partition("Default: ")
    default = ", ".join(filter(None, [_default(param), remark.removesuffix(".")]))
    facts = [meaning.strip(), _range(param.type), default and f"Default: {default}."]
    facts.append("Required." * (param.required and isinstance(param, TyperOption)))
    return record[0], " ".join(filter(None, facts))


def glued(text: str) -> str:
    """With stand-ins that keep typer from breaking a flag, a path or a command across lines."""
    return _WHOLE.sub(lambda whole: whole[0].translate(str.maketrans(_GLUE)), text)


def loosened(text: str) -> str:
    return text.translate({ord(glue): plain for plain, glue in _GLUE.items()})


def _range(kind: object) -> str:
    least, most = getattr(kind, "min", None), getattr(kind, "max", None)
    if least is None:
        return ""
    return f"At least {least}." if most is None else f"From {least} to {most}."


def _default(param: TyperOption | TyperArgument) -> str:
    value = param.default
    if not value or not param.show_default:
        return ""
    if value is True:
        return param.opts[-1]
    if param.metavar == "DURATION" and isinstance(value, int | float):
        return f"{value:g}s" if value % 60 else f"{value / 60:g}m"
    return str(value)

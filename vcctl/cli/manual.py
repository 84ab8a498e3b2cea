"""Writes man/ and completions/ from the command tree: `python -m vcctl.cli.manual`, in the project's root."""

import inspect
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import typer

from vcctl.cli import app, tree
from vcctl.cli.commands import completion

_ENVIRONMENT = (
    ("KUBECONFIG", "The kubeconfig files to use, as for kubectl."),
    ("NO_COLOR", "If set, nothing is coloured."),
)
_EXIT_CODES = (
    ("0", "Done."),
    ("1", "An error."),
    ("2", "Wrong usage, or a missing --yes."),
    ("3", "The answer is no: no plan exists, a safeguard refused, or the job can never start."),
    ("4", "An action was only partly carried out."),
    ("130", "Interrupted."),
    ("141", "The output pipe was closed."),
)


def files() -> dict[str, str]:
    """The text of every generated file, by its path."""
    made = {f"man/{_name(path)}.1": "\n".join(_page(path)) + "\n" for path in ("", *tree.COMMANDS, *tree.PROGRAMS)}
    made["completions/zsh/_vcctl"] = completion.script("zsh")
    made["completions/powershell/vcctl.ps1"] = completion.script("powershell")
    # bash and fish load a program's completion from the file of its name.
    made["completions/bash/vcctl"] = completion.script("bash")
    made["completions/fish/vcctl.fish"] = completion.script("fish")
    for program in tree.PROGRAMS:
        made[f"completions/bash/{program}"] = 'source "${BASH_SOURCE[0]%/*}/vcctl"\n'
        made[f"completions/fish/{program}.fish"] = "source (status dirname)/vcctl.fish\n"
    return made


def _title(path: str) -> str:
    return path if path in tree.PROGRAMS else f"vcctl {path}".strip()


def _name(path: str) -> str:
    return _title(path).replace(" ", "-")


def _roff(text: str) -> str:
    """Text that formats as itself, so that a pasted example has the right hyphens and quotes."""
    escaped = text.translate(str.maketrans({"\\": r"\e", "-": r"\-", "'": r"\(aq", "`": r"\(ga", "~": r"\(ti"}))
    return rf"\&{escaped}" if escaped.startswith(".") else escaped


def _listed(title: str, rows: Iterable[tuple[str, str]]) -> Iterator[str]:
    yield f".SH {title.upper()}"
    for term, meaning in rows:
        yield from (".TP", rf"\fB{_roff(term)}\fR", _roff(" ".join(meaning.split())))


def _page(path: str) -> Iterator[str]:
    command = app.load(path)
    ctx = typer.Context(command, info_name=_title(path), **command.context_settings)
    description, _, examples = inspect.cleandoc(command.help or "").partition("\b\nExamples:\n")
    paragraphs = description.strip().split("\n\n")
    yield f'.TH {_roff(_name(path).upper())} 1 "" vcctl "User Commands"'
    yield from (".nh", ".ad l", ".SH NAME", rf"{_roff(_name(path))} \- {_roff(' '.join(paragraphs[0].split()))}")
    yield from (".SH SYNOPSIS", rf"\fB{_title(path)}\fR {_roff(' '.join(command.collect_usage_pieces(ctx)))}")
    yield ".SH DESCRIPTION"
    for number, paragraph in enumerate(paragraphs):
        yield from [".PP"] * bool(number)
        if paragraph.startswith("\b\n"):
            yield from (".nf", *map(_roff, paragraph.splitlines()[1:]), ".fi")
        else:
            yield _roff(" ".join(paragraph.split()))
    for title, rows in command.sections(ctx):
        if title != "Shared options" or not path or path in tree.PROGRAMS:
            yield from _listed(title, rows)
    yield from (".SH EXAMPLES", ".nf", *(_roff(line.strip()) for line in examples.splitlines()), ".fi")
    if not path:
        yield from _listed("Environment", _ENVIRONMENT)
        yield from _listed("Exit status", _EXIT_CODES)
    related = [f"{path} {child}".strip() for child in command.children] + ([] if path else list(tree.PROGRAMS))
    yield ".SH SEE ALSO"
    if path:
        yield r"\fBvcctl\fR(1) for the shared options and the exit status" + "," * bool(related)
    if related:
        yield ", ".join(rf"\fB{_roff(_name(each))}\fR(1)" for each in related)


def write(root: Path) -> None:
    made = files()
    for stale in [*root.glob("man/*"), *root.glob("completions/*/*")]:
        stale.unlink()
    for name, content in made.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content, encoding="utf-8")


if __name__ == "__main__":
    if not Path("vcctl/cli/tree.py").exists():
        sys.exit("Run this in the project's root.")
    write(Path())

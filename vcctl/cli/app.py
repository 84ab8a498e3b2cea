"""The command tree as typer commands, each built when it is needed from the table in `tree`."""

import importlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption

from vcctl.cli import helptext, options, parsing, tree
from vcctl.cli.completion import names
from vcctl.cli.env import Env
from vcctl.errors import UsageError

FORMATS = ("table", "wide", "json", "yaml", "name", "csv", "markdown")
Section = tuple[str, list[tuple[str, str]]]
_SETTINGS = {"help_option_names": ["-h", "--help"]}
_SHARED = "shared_"


def _shared(name: str, *flags: str, read: Callable[[Any], object] = lambda value: value, **more: Any) -> TyperOption:
    def store(ctx: typer.Context, _: object, value: object) -> None:
        if value and not more.get("hidden"):
            setattr(Env.of(ctx), name, read(value))

    return TyperOption(param_decls=[_SHARED + name, *flags], callback=store, expose_value=False, **more)


def _format(name: str) -> str:
    if name not in FORMATS:
        raise typer.BadParameter(f"{name!r} is not one of {', '.join(FORMATS)}")
    return name


def shared_options() -> list[TyperOption]:
    """Options that mean the same everywhere, and are accepted before or after the subcommand."""
    return [
        _shared(
            "output",
            "-o",
            "--output",
            read=_format,
            metavar="FORMAT",
            help=f"One of {', '.join(FORMATS)}.",
            autocompletion=lambda *_: FORMATS,
        ),
        _shared("files", "--from", multiple=True, metavar="FILE", help="Read a snapshot, dump, folder or archive."),
        _shared("demo", "--demo", is_flag=True, default=False, help="Read the bundled sample cluster."),
        _shared("kubeconfig", "-k", "--kubeconfig", metavar="FILE", help="The kubeconfig file to use."),
        _shared(
            "context",
            "--context",
            metavar="NAME",
            help="The kubeconfig context to use.",
            autocompletion=lambda ctx, _, incomplete: names.contexts(ctx, incomplete),
        ),
        _shared("server", "-s", "--server", "--master", metavar="URL", help="Replaces the context's API server."),
        _shared("as_user", "--as", metavar="USER", help="Act as this user."),
        _shared("as_group", "--as-group", multiple=True, metavar="GROUP", help="Act as a member of this group."),
        _shared(
            "request_timeout",
            "--request-timeout",
            read=lambda text: options.seconds(text) or None,
            metavar="DURATION",
            help="How long to wait for each request.",
        ),
        _shared("volcano_version", "--volcano-version", metavar="X.Y", help="Default: from the scheduler's image."),
        _shared(
            "verbosity",
            "-v",
            "--v",
            type=int,
            read=lambda level: max(level, 0),
            metavar="LEVEL",
            help="Above 0, log requests on stderr.",
        ),
        # Go's logging flags, which scripts may still pass.
        _shared("vmodule", "--vmodule", hidden=True),
        _shared("log_flush_frequency", "--log-flush-frequency", hidden=True),
    ]


class Command(TyperCommand):
    """A command, or a group of them, which only prints its help. `Any` stands for types that typer keeps private."""

    path = ""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words, left = parsing.for_typer(args, ctx)
        if not (name := self.after_dashes):
            return super().parse_args(ctx, words + left)
        extra = super().parse_args(ctx, words)
        if ctx.params[name] and not ctx.resilient_parsing:
            ctx.fail(f"Got unexpected extra argument(s) ({' '.join(ctx.params[name])})")
        ctx.params[name] = tuple(left[1:])
        return extra

    @property
    def after_dashes(self) -> str | None:
        """The name of the argument that takes the words after `--`."""
        return next((each.name for each in self.params if (each.metavar or "").startswith(parsing.AFTER_DASHES)), None)

    @property
    def children(self) -> dict[str, str]:
        return tree.children(self.path)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        pieces = [piece.strip("{}") for piece in super().collect_usage_pieces(ctx)]
        return ["COMMAND", *pieces] if self.children else pieces

    def sections(self, ctx: typer.Context) -> list[Section]:
        """What help and the manual list under the description."""
        rows: dict[str, list[tuple[str, str]]] = {"Commands": list(self.children.items())}
        rows |= {"Arguments": [], "Options": [], "Shared options": []}
        for param in self.params:
            if row := helptext.row(param, ctx):
                own = "Options" if isinstance(param, TyperOption) else "Arguments"
                rows["Shared options" if str(param.name).startswith(_SHARED) else own].append(row)
        rows["Shared options"].append(("-h, --help", "Show this help."))
        return [(title, listed) for title, listed in rows.items() if listed]

    def get_help(self, ctx: Any) -> str:
        return helptext.loosened(super().get_help(ctx))

    def format_help_text(self, ctx: Any, formatter: Any) -> None:
        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_text(helptext.glued(inspect.cleandoc(self.help or "")))

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, rows in self.sections(ctx):
            with formatter.section(title):
                formatter.write_dl([(term, helptext.glued(meaning)) for term, meaning in rows], col_max=28)

    def invoke(self, ctx: Any) -> Any:
        if self.children:
            return self._explain(ctx)
        if ctx.args:
            ctx.ensure_object(Env).terminal.warn(
                f"{ctx.command_path} takes no arguments; ignoring {' '.join(ctx.args)!r}"
            )
        return super().invoke(ctx)

    def _explain(self, ctx: typer.Context) -> None:
        if not ctx.args:
            print(self.get_help(ctx))
            return
        from vcctl.cli import guessing  # late: only a mistake needs it

        program = ctx.command_path.removesuffix(self.path).strip()
        if meant := guessing.meant(self.path, ctx.args):
            hint = f"Did you mean '{program} {meant}'?"
        else:
            hint = f"Its commands are {', '.join(self.children)}. See '{ctx.command_path} --help'."
        raise UsageError(f"{ctx.command_path} has no command {ctx.args[0]!r}", hint=hint)


def load(path: str) -> Command:
    """The group or command at `path`, such as `queue list`, or the short program of that name."""
    if tree.children(path):
        summary = tree.COMMANDS.get(path, tree.SUMMARY)
        examples = "".join(f"\n  {example}" for example in tree.EXAMPLES[path])
        # Parsing stops at a misspelt command: the options after it are not the mistake to report.
        settings = _SETTINGS | {"allow_extra_args": True, "allow_interspersed_args": False}
        command = Command(
            path, context_settings=settings, help=f"{summary}\n\n\b\nExamples:{examples}", rich_markup_mode=None
        )
    else:
        module = importlib.import_module(f"vcctl.cli.commands.{path.replace(' ', '.')}")
        settings = _SETTINGS | {"allow_extra_args": path in tree.IGNORE_ARGUMENTS}
        app = typer.Typer(add_completion=False, rich_markup_mode=None)
        app.command(path, cls=Command, context_settings=settings)(module.run)
        built = typer.main.get_command(app)
        assert isinstance(built, Command)
        command = built
    command.path = path
    own = {flag for param in command.params for flag in param.opts}
    command.params += [option for option in shared_options() if not own.issuperset(option.opts)]
    return command


def find(program: str, args: Sequence[str]) -> tuple[Command, str, list[str]]:
    """The command that a command line names, what to call it in messages, and the words for it to parse."""
    if program in tree.PROGRAMS:
        return load(program), program, list(args)
    path, words = parsing.find_command(args)
    if not path and words[:1] == ["help"]:
        path, words = parsing.find_command(words[1:])
        words = words if words and tree.children(path) else ["--help"]
    elif not path and words == ["--version"]:
        path, words = "version", []
    return load(path), f"{program} {path}".strip(), words

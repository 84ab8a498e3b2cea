"""The command tree as typer objects, built lazily from the table in `tree`."""

import importlib
from collections.abc import Callable
from typing import Any

import typer
from typer import _click
from typer._click import types
from typer.core import TyperCommand, TyperGroup, TyperOption

from vcctl.cli import names, options, tree
from vcctl.cli.env import Env

FORMATS = ("table", "wide", "json", "yaml", "name", "csv", "markdown")
_SETTINGS = {"help_option_names": ["-h", "--help"]}


def _shared(name: str, *flags: str, read: Callable[[Any], object] = lambda value: value, **more: Any) -> TyperOption:
    def store(ctx: typer.Context, _: object, value: object) -> None:
        if value:
            setattr(Env.of(ctx), name, read(value))

    return TyperOption(param_decls=[name, *flags], callback=store, expose_value=False, **more)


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
        _shared(
            "files", "--from", multiple=True, metavar="FILE", help="Read a snapshot or kubectl dump, not a cluster."
        ),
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
        _shared("verbosity", "-v", "--v", type=types.INT, metavar="LEVEL", help="Above 0, log requests on stderr."),
    ]


class Group(TyperGroup):
    def __init__(self, path: str = "") -> None:
        self.path = path
        super().__init__(
            name=path.rpartition(" ")[2] or "vcctl",
            help=tree.COMMANDS.get(path, "See, diagnose and make room on a GPU cluster scheduled by Volcano."),
            commands=[TyperCommand(name, short_help=summary) for name, summary in tree.children(path).items()],
            params=shared_options(),
            rich_markup_mode=None,
            context_settings=_SETTINGS,
            no_args_is_help=True,
        )

    def resolve_command(
        self, ctx: _click.Context, args: list[str]
    ) -> tuple[str | None, _click.Command | None, list[str]]:
        name, summary, rest = super().resolve_command(ctx, args)
        return name, summary and load(f"{self.path} {name}".strip()), rest


def load(path: str) -> _click.Command:
    """The group or command at `path`, such as `queue list`."""
    if tree.children(path):
        return Group(path)
    module = importlib.import_module(f"vcctl.cli.{path.replace(' ', '_')}")
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(path.rpartition(" ")[2], context_settings=_SETTINGS)(module.run)
    command = typer.main.get_command(app)
    command.params += shared_options()
    return command

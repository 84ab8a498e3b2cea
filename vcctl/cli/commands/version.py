import platform

import typer

import vcctl
from vcctl.cli.env import Env
from vcctl.views.render import text
from vcctl.views.render.view import Column, View


def run(ctx: typer.Context) -> None:
    """Print vcctl's version.

    \b
    Examples:
      vcctl version
      vcctl version -o json
    """
    facts = [
        ("apiVersion", "API Version", "v1alpha1"),
        ("version", "Version", vcctl.__version__),
        ("pythonVersion", "Python Version", platform.python_version()),
        ("platform", "OS/Arch", f"{platform.system()}/{platform.machine()}".lower()),
    ]
    view = View(
        rows=facts,
        columns=[Column("Name", lambda fact: fact[1]), Column("Value", lambda fact: fact[2])],
        name=lambda fact: f"{fact[0]}/{fact[2]}",
        data=lambda: {key: value for key, _, value in facts},
        screen=lambda _: [text.line(f"{label}: {value}") for _, label, value in facts],
    )
    Env.of(ctx).terminal.show(view)

import typer

import vcctl
from vcctl.cli.env import Env


def run(ctx: typer.Context) -> None:
    """Print vcctl's version."""
    Env.of(ctx).terminal.say(f"Version: {vcctl.__version__}")

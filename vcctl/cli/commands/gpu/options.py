"""Options of the commands that look at GPUs."""

import re
from typing import Annotated

import typer

from vcctl.cli import options
from vcctl.cli.completion import names


def _wait(text: str | float) -> float:
    if (seconds := options.seconds(text)) <= 0:
        raise typer.BadParameter("it must be above 0; --no-usage asks no exporter")
    return seconds


def label_key(text: str) -> str:
    if not re.fullmatch(r"([a-z0-9][-a-z0-9.]{0,252}/)?[A-Za-z0-9][-\w.]{0,62}", text, re.ASCII):
        raise typer.BadParameter(f"{text!r} is not the key of a label, such as team or example.com/user")
    return text


Nodes = Annotated[
    list[str] | None, typer.Argument(metavar="[NODE]...", help="Default: all.", autocompletion=names.nodes)
]
NoUsage = Annotated[bool, typer.Option("--no-usage", help="Show allocation alone, and ask no exporter.")]
ScrapeTimeout = Annotated[
    float,
    typer.Option("--scrape-timeout", metavar="DURATION", parser=_wait, help="How long to wait for each exporter."),
]
SCRAPE_SECONDS = 5.0

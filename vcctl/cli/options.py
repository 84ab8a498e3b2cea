"""Options that several commands take."""

from typing import Annotated

import typer

from vcctl.cli.completion import names


def seconds(text: str | float) -> float:
    """A typer parser for durations."""
    from vcctl.objects import clock

    try:
        return clock.duration(str(text))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error


def label_selector(text: str) -> str:
    from vcctl.objects.kubernetes import selectors

    try:
        selectors.parse(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error
    return text


Namespace = Annotated[
    str | None,
    typer.Option(
        "-n", "--namespace", metavar="NAME", help="Default: the context's namespace.", autocompletion=names.namespaces
    ),
]
AllNamespaces = Annotated[bool, typer.Option("-A", "--all-namespaces", help="Look in every namespace.")]
Labels = Annotated[
    str,
    typer.Option("-l", "--labels", metavar="SELECTOR", parser=label_selector, help="Only objects with these labels."),
]
InQueue = Annotated[
    str, typer.Option("-q", "--queue", metavar="NAME", help="Only jobs in this queue.", autocompletion=names.queues)
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would be done, and change nothing.")]
Yes = Annotated[bool, typer.Option("-y", "--yes", help="Do not ask for confirmation.")]
Timeout = Annotated[float, typer.Option("--timeout", metavar="DURATION", parser=seconds, help="How long to wait.")]
Watch = Annotated[bool, typer.Option("-w", "--watch", help="Keep running, and follow changes.")]
SortBy = Annotated[
    str, typer.Option("--sort-by", metavar="COLUMN", help="Sort by a column, such as age; by -age for the reverse.")
]
NoHeaders = Annotated[bool, typer.Option("--no-headers", help="Leave out the line that names the columns.")]

"""The options by which `queue create` and `queue operate` set a queue's spec."""

from typing import Annotated

import typer

from vcctl.cli.completion import names

Weight = Annotated[
    int | None,
    typer.Option("-w", "--weight", metavar="N", help="Its weight relative to other queues, from 1 to 65535."),
]
Parent = Annotated[
    str | None, typer.Option("--parent", metavar="NAME", help="The queue above it.", autocompletion=names.queues)
]
Capability = Annotated[
    str | None, typer.Option("--capability", metavar="LIST", help="The most it may use: cpu=64,nvidia.com/gpu=8.")
]
Deserved = Annotated[
    str | None, typer.Option("--deserved", metavar="LIST", help="Its share, which it may reclaim from other queues.")
]
Guarantee = Annotated[str | None, typer.Option("--guarantee", metavar="LIST", help="What is kept for it alone.")]
Priority = Annotated[int | None, typer.Option("--priority", metavar="N", help="Higher queues are served first.")]
Reclaimable = Annotated[
    bool | None,
    typer.Option(
        "--reclaimable/--no-reclaimable", show_default=False, help="Whether others may reclaim what it borrowed."
    ),
]
CommandNamespace = Annotated[
    str,
    typer.Option(
        "--command-namespace",
        metavar="NAME",
        help="Where to post the Command that opens or closes it.",
        autocompletion=names.namespaces,
    ),
]

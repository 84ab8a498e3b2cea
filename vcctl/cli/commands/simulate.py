import re
from typing import Annotated

import typer

from vcctl.cli import options
from vcctl.cli.completion import names
from vcctl.cli.env import Env
from vcctl.errors import UsageError

_MOST_NEW_NODES = 10_000


def _like(ctx: typer.Context, incomplete: str) -> list[str]:
    count, colon, start = incomplete.partition(":")
    return [f"{count}:{name}" for name in names.nodes(ctx, start)] if colon else []


def run(
    ctx: typer.Context,
    paths: Annotated[
        list[str] | None,
        typer.Option(
            "-f",
            "--filename",
            metavar="FILE",
            help="Queues, the scheduler's configuration, or jobs of any kind: a file, a folder, or - for stdin.",
        ),
    ] = None,
    add: Annotated[
        list[str] | None,
        typer.Option(
            "--add-nodes", metavar="N:LIKE", help="Add N empty copies of the node LIKE.", autocompletion=_like
        ),
    ] = None,
    remove: Annotated[
        list[str] | None,
        typer.Option(
            "--remove-nodes",
            metavar="NAME|SELECTOR",
            help="Lose these nodes, with their pods.",
            autocompletion=names.nodes,
        ),
    ] = None,
    namespace: options.Namespace = None,
) -> None:
    """Say what a change would do, without making it.

    It runs the scheduler model with the change and without it. It shows who would start, stall or may be evicted, each
    queue's share before and after, and the mistakes that `vcctl diagnose cluster` would then find. The options can be
    mixed and repeated. It only reads, and exits 0 whatever it finds.

    \b
    Examples:
      vcctl simulate --add-nodes 1:h100-1 --remove-nodes a100-1 --demo
      vcctl simulate -f queues.yaml -f volcano-scheduler.conf -f train.yaml
      vcctl simulate --remove-nodes topology.kubernetes.io/zone=b
    """
    if not (paths or add or remove):
        raise UsageError("there is no change to simulate", hint="Give -f, --add-nodes or --remove-nodes.")
    added = [_count_and_node(text) for text in add or ()]
    if sum(count for count, _ in added) > _MOST_NEW_NODES:
        raise UsageError(f"--add-nodes can add {_MOST_NEW_NODES:,} nodes at most")
    from vcctl.cli import simulating

    simulating.run(Env.of(ctx), paths or [], namespace, added, remove or [])


def _count_and_node(text: str) -> tuple[int, str]:
    if not (found := re.fullmatch(r"0*([1-9][0-9]{0,8}):(.+)", text.strip())):
        raise UsageError(f"--add-nodes takes a count and a node, such as 2:gpu-0, not {text!r}")
    return int(found[1]), found[2]

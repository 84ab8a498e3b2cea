from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from vcctl.cli import options
from vcctl.cli.completion import names
from vcctl.cli.env import Env
from vcctl.errors import NotFound

if TYPE_CHECKING:
    from vcctl.objects.snapshot import Snapshot


def run(
    ctx: typer.Context,
    target: Annotated[
        str | None,
        typer.Argument(
            metavar="[TARGET]", help="Such as job/NAME or pod/NAME. Default: every job.", autocompletion=names.targets
        ),
    ] = None,
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
) -> None:
    """Say who evicted a job and what it cost.

    It also says when evictions loop, helped nobody, or took far more than was needed. Reads Events, which expire (by
    default after an hour), and what is written on the pods that remain.

    \b
    Examples:
      vcctl diagnose evicted job/train -n ml
      vcctl diagnose evicted -A
      vcctl diagnose evicted pod/notebook-0 -o json
    """
    from vcctl.analysis.eviction import benefit, history
    from vcctl.sources import evictions
    from vcctl.views import evicted

    env = Env.of(ctx)
    scope = env.scope(namespace, all_namespaces)
    home = scope or env.source.namespace

    def read(where: str | None) -> "Snapshot":
        snapshot = evictions.read(env.source, where, home)
        with suppress(NotFound):
            found = snapshot.derived(history.every) if target is None else [history.of(snapshot, target, scope)]
            if not any(each.is_gone for each in found):
                return snapshot
        return evictions.with_jobs(env.source, snapshot, where, home)

    with env.terminal.progress(f"Reading {env.source.origin}"):
        snapshot = read(scope)
        if scope and benefit.is_open(snapshot):
            snapshot = read(None)
    benefit.judge(snapshot)
    warnings = history.warnings(snapshot, scope)
    if target is not None:
        found = history.of(snapshot, target, scope)
        env.terminal.show(evicted.of_job(snapshot, found, warnings))
    else:
        every = [each for each in snapshot.derived(history.every) if scope in (None, each.namespace)]
        env.terminal.show(evicted.listing(every, snapshot.now, warnings, namespaces=scope is None))

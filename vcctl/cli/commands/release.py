"""`vcctl release`."""

from typing import Annotated

import typer

from vcctl.cli import options
from vcctl.cli.completion import names
from vcctl.cli.env import Env


def run(
    ctx: typer.Context,
    targets: Annotated[list[str] | None, typer.Argument(metavar="[KIND/NAME]...", autocompletion=names.held)] = None,
    namespace: Annotated[
        str | None,
        typer.Option(
            "-n",
            "--namespace",
            metavar="NAME",
            help="Default: every namespace that you may read; for a name, the context's.",
            autocompletion=names.namespaces,
        ),
    ] = None,
    everywhere: options.AllNamespaces = False,
    dry_run: options.DryRun = False,
    yes: Annotated[bool, typer.Option("-y", "--yes", help="Accepted for scripts; release never asks.")] = False,
    stale_after: Annotated[
        float,
        typer.Option(
            metavar="DURATION",
            parser=options.seconds,
            help="How long a command may go without renewing its holds before it counts as crashed.",
        ),
    ] = 10,
) -> None:
    """Undo holds that a command left behind.

    With no argument it leaves alone deliberate holds (--hold, a cordon) and those of a command that is still running.
    A named hold is always released. A field that someone has changed since keeps its new value. A suspended job is
    resumed only once its old pods are gone. A hold that vcctl 0.2.0 or older left on a pod or podgroup of another
    namespace may need -A.

    \b
    Examples:
      vcctl release
      vcctl release job/train -n ml
      vcctl release node/gpu-7
    """
    from vcctl.actions.eviction import lifting, release
    from vcctl.objects.stored import holds
    from vcctl.sources.cluster import held
    from vcctl.views import holds as views

    env = Env.of(ctx)
    env.has_swept = not targets
    cluster = env.cluster if env.is_live or not dry_run else None
    scope = env.scope(namespace, everywhere) if namespace or targets else None
    if any(target.startswith("podgroup/") for target in targets or ()):  # the hold may be on its owner
        snapshot = env.source.read(*holds.wants(scope, fallback=env.source.namespace))
    else:
        snapshot = held.read(env.source, scope, everywhere=everywhere or namespace == "")
    with env.terminal.progress("Checking whether the commands that placed the holds still run"):
        results = release.release(
            cluster,
            snapshot,
            targets or (),
            stale_after=stale_after,
            dry_run=dry_run,
            patience=lifting.telling(env.terminal.note),
        )
    env.terminal.show(views.view(results, snapshot))
    release.raise_if_incomplete(results, snapshot)

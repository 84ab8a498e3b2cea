from typing import Annotated

import typer

from vcctl.cli import evicting, options
from vcctl.cli.completion import names
from vcctl.cli.env import Env


def run(
    ctx: typer.Context,
    target: Annotated[
        str, typer.Argument(metavar="TARGET", help="Such as job/NAME or pod/NAME.", autocompletion=names.targets)
    ],
    namespace: options.Namespace = None,
) -> None:
    """Say who evicted a job and what it cost.

    Reads Events, which expire (by default after an hour), and what is written on the pods that remain.

    \b
    Examples:
      vcctl diagnose evicted job/train -n ml
      vcctl diagnose evicted pod/notebook-0 -o json
    """
    from vcctl.analysis.eviction import history
    from vcctl.objects.kubernetes.core import EVENT
    from vcctl.objects.snapshot import Want
    from vcctl.views import evicted

    env = Env.of(ctx)
    space = env.namespace(namespace)
    snapshot = evicting.neighbourhood(env, space, Want(EVENT, space))
    env.terminal.show(evicted.view(history.of(snapshot, target, space), snapshot.now))

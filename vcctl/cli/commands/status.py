from functools import partial

import typer

from vcctl.cli import options
from vcctl.cli.env import Env


def run(ctx: typer.Context, namespace: options.Namespace = None) -> None:
    """Show Volcano's health, GPUs, queues and why jobs are pending.

    It covers the whole cluster. -n names your own namespace, in case you may read no other.

    \b
    Examples:
      vcctl status
      vcctl status --demo -o wide
    """
    from vcctl.analysis import status
    from vcctl.cli import second_look
    from vcctl.objects.kubernetes.dra import SLICE
    from vcctl.objects.snapshot import Snapshot, Want
    from vcctl.objects.stored import holds
    from vcctl.sources import evictions, reading
    from vcctl.sources.threads import side_by_side
    from vcctl.views.status import view

    env = Env.of(ctx)

    def examine() -> tuple[Snapshot, status.Status]:
        with env.terminal.progress(f"Reading {env.source.origin}"):
            source, own = env.source, env.namespace(namespace)
            also = [Want(SLICE), *holds.wants(None, own)]
            reads = [
                partial(reading.read_cluster, source, own, also=also),
                partial(source.read, evictions.events(None, own)),
            ]
            snapshot, events = side_by_side(reads) if env.is_live else (read() for read in reads)
        with env.terminal.progress("Replaying the scheduler"):
            return snapshot, status.of(snapshot, env.volcano_version, events)

    _, result = second_look.taken(env, examine)
    env.terminal.show(view(result))

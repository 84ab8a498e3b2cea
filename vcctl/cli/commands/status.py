import typer

from vcctl.cli.env import Env


def run(ctx: typer.Context) -> None:
    """Show Volcano's health, GPUs, queues and why jobs are pending.

    \b
    Examples:
      vcctl status
      vcctl status --demo -o wide
    """
    from vcctl.analysis import status
    from vcctl.objects.kubernetes.dra import SLICE
    from vcctl.objects.snapshot import Want
    from vcctl.objects.stored import holds
    from vcctl.sources import reading
    from vcctl.views.status import view

    env = Env.of(ctx)
    with env.terminal.progress(f"Reading {env.source.origin}"):
        snapshot = reading.read_cluster(env.source, also=[Want(SLICE), *holds.wants(None, env.source.namespace)])
    with env.terminal.progress("Replaying the scheduler"):
        result = status.of(snapshot, env.volcano_version)
    env.terminal.show(view(result))

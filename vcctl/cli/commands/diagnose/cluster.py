import typer

from vcctl.cli.env import Env


def run(ctx: typer.Context) -> None:
    """Find configuration mistakes that affect all jobs.

    It says which of Volcano's programs are down and why. It looks for a configuration, switch or argument that is
    ignored, shared GPUs or node groups that cannot be used, a broken queue tree, guarantees above the cluster's size,
    leaked podgroups, and plugin tiers that let eviction break gangs or go below a share. It also names bad nodes,
    held jobs, reservations and forgotten holds. It exits 0 whatever it finds.

    \b
    Examples:
      vcctl diagnose cluster
      vcctl diagnose cluster -o json
    """
    from vcctl.analysis import audit
    from vcctl.analysis.holds import status as hold_status
    from vcctl.objects.kubernetes.core import EVENT
    from vcctl.objects.snapshot import Want
    from vcctl.objects.volcano.scheduling import QUEUE
    from vcctl.sources import reading
    from vcctl.views import audit as views

    env = Env.of(ctx)
    with env.terminal.progress(f"Reading {env.source.origin}"):
        snapshot = reading.read_cluster(env.source, also=hold_status.wants(env.source.namespace))
        if any(queue.status.state in ("", "Unknown") for queue in snapshot.all(QUEUE)):
            snapshot = snapshot.merged(env.source.read(Want(EVENT, fields="involvedObject.kind=Queue,type=Warning")))
        result = audit.take(snapshot, version=env.volcano_version)
    env.terminal.show(views.view(result))
